"""The hints of errors about flags and selections work."""

import contextlib

import numpy as np
import pytest

from hints import cases, copy_fixtures, follow
from stores import save
from support import write


@pytest.fixture(scope="module", autouse=True)
def inputs(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("hints")):
        copy_fixtures("cube.zarr", "scene.zarr", "image.ome.zarr", "many/days")
        copy_fixtures("files/cube.nc", "files/scene.tif", "files/cells.ome.tif")
        arrays = {"n": [0, 1, 300], "f": [0.5, np.nan, 2], "m": [[1, 2], [3, 4]], "bands": np.ones((2, 3, 4))}
        for name, values in arrays.items():
            np.save(name, values)
        write("million", np.zeros(1_000_001, "u1"))
        save("named", {"b": (("k", "l"), np.eye(2, 3)), "c": (("n", "i", "j"), np.ones((4, 2, 3)))})
        yield


@cases("""
n.npy
  ! as in: zarr-convert in.zarr out.zarr --dtype f32
  ! to describe a store, add --info
  + out.zarr --dtype f32
  + --info -> int64
n.npy f.npy out
  ! need an --expr that combines them, or --concat DIM
  + --expr a+b
  + --concat member && --info out -> 2x3
'days/*.nc' out
  ! --concat
  + --concat time
days out
  ! give a pattern, as in: …
  > … out && --info out -> 2x4x6
cube.nc -
  ! give an array as IN, or name one with --expr
  > cube.nc/tas -
  + --expr tas
million -
  ! name a store, or --select a part
  > million out
  + --select 0:2 -> [0, 0]
n.npy - --format netcdf
  ! any other format needs a name as OUT
  > n.npy out --format netcdf
n.npy - --format csv --json
  ! give a file as OUT
  > n.npy out.csv --format csv --json -> out.csv
--compare days/2021-01-01.nc days/2021-01-02.nc cube.nc
  ! --concat DIM joins all but the last
  > 'days/*.nc' out --concat time && --compare days/2021-01-01.nc days/2021-01-02.nc out --concat time
named/b out && --compare named out
  ! name an array in it, as in in.nc/tas
  > --compare named/b out
n.npy out --max-memory lots
  ! write it like 512MiB or 2GB
  ~ lots => 512MiB
  ~ lots => 2GB
cube.nc out --chunks 5,big,5
  ! write 512,512 or time=-1,lat=32 or 8MiB
  > scene.zarr out --chunks 512,512
  ~ 5,big,5 => time=-1,lat=32
  ~ 5,big,5 => 8MiB
cube.nc out --chunks time=1,2,3
  ! give every extent a name, or none
  ~ 2,3 => lat=2,lon=3
  ~ time= =>
cube.nc/tas out --chunks 8000000
  ! a size needs a unit, as in 8MiB
  ~ 8000000 => 8MiB
f.npy out --dtype i16 --pack tight
  ! write auto, symmetric, scale=S, scale=S,offset=O or scale=S,zero-point=Z
  ~ tight => auto
  ~ tight => symmetric
  ~ tight => scale=0.5
  ~ tight => scale=0.5,offset=1
  ~ tight => scale=0.5,zero-point=1
n.npy out --dtype u8 --rescale wide
  ! write LO:HI, pLO:pHI for percentiles, or auto
  ~ wide => 0:300
  ~ wide => p2:p98
  ~ wide => auto
m.npy out --pyramid 0
  ! write auto, or a number of levels from 1 to 64
  ~ 0 => auto
  ~ 0 => 64
bands.npy out --pixel-size 2um
  ! as in z=2um,y=0.5um,x=0.5um
  ~ 2um => z=2um,y=0.5um,x=0.5um && --info out -> z 2 micrometer
bands.npy out --pixel-size z=2kg
  ! write angstrom, nm, um, mm, ms, s and so on
  ~ kg => nm
  ~ z=2kg => t=2ms --dims t,y,x
-i n.npy - --expr a
  ! write NAME=PATH
  ~ n.npy => a=n.npy
cube.nc out --rename tas
  ! write OLD=NEW
  ~ tas => tas=t
cube.nc out --rename tass=t
  ! did you mean "…"?
  ~ tass => …
cube.nc out --dims a,b,c
  ! --rename OLD=NEW changes a name
  ~ --dims a,b,c => --rename lat=b
cube.nc out --transpose lon
  ! list each, or write ... for the rest
  ~ lon => lon,lat,time
  ~ lon => lon,... && --info out -> (lon, time, lat)
cube.nc out --attr tas@scale_factor=2
  ! --pack sets it, --unpack removes it, and --in-attr corrects an input's
  ~ --attr => --in-attr && --info out -> scale 2
  ~ --attr tas@scale_factor=2 => --dtype i16 --pack scale=2 && --info out -> scale 2
  ~ --attr tas@scale_factor=2 => --unpack
cube.nc out --attr tas@_FillValue=-2
  ! --nodata sets it, and --in-nodata declares an input's
  ~ --attr tas@_FillValue= => --nodata= && --info out -> nodata -2
  ~ --attr tas@_FillValue= => --in-nodata=
cube.nc/tas out --attr tas@note=new
  ! write note=... with no VAR@
  ~ tas@ => && --info out -> note: new
""")
def test_flags(case):
    follow(case)


@cases("""
cube.nc out --select time=2021-06-01
  ! select by date with --sel time=2021-06-01, or put the date in quotes
  > days/2021-01-01.nc out --sel time=2021-01-01
  > days/2021-01-01.nc out --select 'time="2021-01-01"'
cube.nc out --select tim=0
  ! did you mean "…"?
  ~ tim => …
m.npy - --select y=0
  ! give positions in place of "y"
  ~ y= => -> [1, 2]
cube.nc out --sel 2021
  ! write time=2021-06, lat=30..60 or, for several labels, level=[500,850]
  ~ 2021 => time=2021-06
  ~ 2021 => lat=30..60
  ~ 2021 => lat=[15,45]
cube.nc out --sel lat=44
  ! --nearest would take 45
  ! zarr-convert …
  + --nearest
  > …
cube.nc out --sel lat=80..85,lon=0 --dtype f32
  ! zarr-convert …
  > … && --info out -> float32
cube.nc out --sel time=1990..1995
  ! zarr-convert …
  > … && --info out -> 24x6x12
cube.zarr out --sel time=1990..1995
  ! zarr-convert …
  > … && --info out -> 12x18x24
cube.nc out --sel time=2021-06-09
  ! zarr-convert …
  > …
cube.nc out --sel time.season=summer
  ! zarr-convert …
  > …
cube.zarr out --sel lat=31
  ! zarr-convert …
  > …
cube.zarr out --sel lon=0..-20
  ! zarr-convert …
  > …
scene.tif out --sel band=nri
  ! zarr-convert …
  > …
cells.ome.tif out --sel z=50um..60um
  ! zarr-convert …
  > …
cells.ome.tif out --sel z=3um
  ! zarr-convert …
  > …
cube.nc out --sel height=2
  ! zarr-convert …
  > … -> tas
m.npy out --sel x=1
  ! give positions in place of "x"
  ~ --sel x=1 => --select :,1
named out --sel k=1
  ! --select takes positions
  ~ --sel => --select
scene.zarr out --sel lat=42
  ! give ranges of degrees, or both a latitude and a longitude with --nearest
  ~ 42 => 41.99..42
  ~ 42 => 42,lon=15.01 --nearest
scene.zarr out --sel lat=north
  ! as in lat=30..60
  ~ north => 30..60
cube.nc out --sel time=2021 --expr "tas - mean(tas[time='2020':'2020'])"
  ! subscript the result instead, as in …
  > cube.nc/tas out --expr "…" && --info out -> 12x6x12
cube.nc out --expr 'tas[lon="300":"30"]'
  ! only --sel takes such
  > cube.nc out --expr tas --sel lon=300..30
named out --select 0:1,0:1,0:1
  ! name the dimensions, as in …, or convert one variable at a time, with --var
  ~ --select 0:1,0:1,0:1 => …
  + --var c
image.ome.zarr out --select 'y="2":"8"'
  ! labels other than channels' are for --sel
  ~ --select 'y="2":"8"' => --sel y=2..8
image.ome.zarr out --select y=3
  ! select N:N+1 in place of N
  ~ 3 => 3:4
""")
def test_selections(case):
    follow(case)

"""The hints of errors about operands that do not meet, joins and appends work."""

import contextlib
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
import xarray as xr
from rasterio import Affine

from hints import cases, copy_fixtures, follow
from maps import UTM, write_tiff
from series import PACKED, days, netcdf
from stores import save

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")


def plane(name, channel="A", size=0.5, **position):
    metadata = {"axes": "YX", "Channel": {"Name": [channel]}, "PhysicalSizeX": size, "PhysicalSizeY": size}
    metadata |= {"PhysicalSizeZ": 2, "TimeIncrement": 10, "Plane": {key: [at] for key, at in position.items()}}
    tifffile.imwrite(f"{name}.ome.tif", np.ones((4, 4), "u2"), metadata=metadata)


def series(name, start, values, dtype, **attributes):
    """Numbered steps of `v`, which has no marker."""
    coords = {"step": np.arange(start, start + len(values))}
    dataset = xr.Dataset({"v": ("step", np.array(values, dtype), attributes)}, coords)
    dataset.to_netcdf(name, encoding={"v": {"_FillValue": None}})


@pytest.fixture(scope="module", autouse=True)
def inputs(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("hints")):
        copy_fixtures("image.ome.zarr", "inputs/cycles")
        variants = {f"d{day}": days(day) for day in range(3)} | {"pair": days(0, 2), "next": days(2, 2)}
        variants |= {"lacks": days(1).drop_vars("t"), "extra": days(1).assign(u=days(1).t)}
        variants |= {"hill": days(1).assign(height=days(1).height + 1), "east": days(1).assign_coords(lon=range(1, 6))}
        variants |= {"celsius": days(1).assign(t=days(1).t.assign_attrs(units="degC")), "redo": days(0) + 1}
        for name, dataset in variants.items():
            netcdf(Path(f"{name}.nc"), dataset)
        netcdf(Path("repacked.nc"), days(1) + 0.125, t=PACKED | {"scale_factor": 0.125})
        netcdf(Path("noon.nc"), days(1).assign_coords(time=days(1).time + np.timedelta64(12, "h")), time={})
        for name, start in {"run0": 0, "run1": 2}.items():
            valid = {"valid": ("step", days(start, 2).time.values), "step": [0, 1]}
            save(name, {"v": ("step", [1.0 + start, 2])}, coords=valid)
            save(f"same{start}", {"v": ("n", [1.0, 2])}, coords={"valid": ("n", days(0, 2).time.values)})
            save(f"level{start}", {"v": ("x", [1.0, 2])}, coords={"time": days(0).time.values[0], "lev": start})
            bounds = {"bounds": (("time", "nv"), [[-start * 5, 10 - start * 5]])}
            time = ("time", [0], {"units": "days since 2020-01-01", "bounds": "bounds"})
            save(f"period{start}", {"v": ("time", [1.0])} | bounds, coords={"time": time})
        save("flat", {"v": (("a", "b"), np.eye(2))})
        series("small.nc", 0, [1, 2], "i2")
        series("wide.nc", 2, [70000], "i4")
        unmarked = {"v": {"_FillValue": None}}
        save("unmarked", {"v": ("step", [1.0, 2])}, coords={"step": [0, 1]}, zarr_format=2, encoding=unmarked)
        series("unwritten.nc", 2, [-32767], "i2")
        series("floats.nc", 0, [1, 2], "f4")
        series("ranged.nc", 0, [1, 2], "f4", valid_range=[0.0, 5.0])
        series("nine.nc", 2, [9], "f4", missing_value=np.float32(-1))
        series("missing.nc", 2, [-1], "f4", missing_value=np.float32(-1))
        series("metres.nc", 0, [1], "f4", units="m")
        series("km.nc", 1, [1], "f4", units="km")
        for name, start, meanings in [("codes", 0, "sea land"), ("recoded", 0, "land sea"), ("later", 2, "water soil")]:
            series(f"{name}.nc", start, [0, 1], "i1", flag_values=np.int8([0, 1]), flag_meanings=meanings)
        for name, bands in {"rg": ["red", "green"], "bn": ["blue", "nir"], "g": ["green"]}.items():
            save(name, {"v": ("band", np.ones(len(bands)))}, coords={"band": bands})
        ones = np.ones((4, 4), "i2")
        for name, shift in {"tile": 0, "beside": 4, "far": 8, "askew": 4.5}.items():
            write_tiff(f"{name}.tif", ones, UTM @ Affine.translation(shift, 0), nodata=0)
        write_tiff("plain.tif", ones - 1)
        write_tiff("lowest.tif", ones * -32768)
        with rasterio.open(write_tiff("masked.tif", ones), "r+") as file:
            file.write_mask(np.eye(4, dtype=bool))
        write_tiff("zone32.tif", ones, crs="EPSG:32632", nodata=0)
        write_tiff("bare.tif", ones, crs=None, nodata=0)
        write_tiff("coarse.tif", ones[:2, :2], UTM @ Affine.scale(2), nodata=0)
        write_tiff("rgba.tif", np.ones((4, 4, 4), "u1"), photometric="RGB", alpha="YES")
        write_tiff("rgb.tif", np.ones((4, 4, 4), "u1"), photometric="RGB", alpha="UNSPECIFIED")
        for number in range(2):
            np.save(f"n{number}", ones)
            np.save(f"cube_{number}_{number}", ones)
            plane(f"c{number}", "AB"[number])
            plane(f"x{number}", PositionX=100 + number / 100, PositionY=0)
            plane(f"stage{number}", PositionX=100 + number, PositionY=0)
        for number, z in enumerate([0, 4, 2]):
            plane(f"z{number}", PositionZ=z)
            plane(f"t{number}", DeltaT=10 * number)
        plane("uneven", DeltaT=25)
        yield


@cases("""
tile.tif zone32.tif out --expr a+b
  ! put them on one grid with --like or --to-crs. If they have one CRS, --crs names it
  + --like tile.tif
  + --to-crs EPSG:32633 --resolution 3000
  + --crs EPSG:32633
tile.tif bare.tif out --expr a+b
  ! if both have that one, --crs says so
  + --crs EPSG:32633
tile.tif coarse.tif out --expr a+b
  ! --resample nearest puts them on the finer grid, and --like on any
  + --resample nearest && --info out -> 4x4
  + --like coarse.tif && --info out -> 2x2
tile.tif coarse.tif out --expr p=a --expr q=b
  ! put maps on one grid with --resample
  + --resample nearest
d1.nc/t east.nc/t out --expr a-b
  ! add --like with one of them, or subscript them to the part that they share
  + --like d1.nc
  ~ a-b => 'a[lon=1:]-b[lon=:-1]'
d0.nc/t d1.nc/t out --expr a-b
  ! subscript them to those that they share
  ~ a-b => 'a[0]-b[0]'
d1.nc/t east.nc/t out --expr a-b --select lon=1
  ! use --sel, or subscript each operand
  ~ --select => --sel
  ~ a-b --select lon=1 => 'a[lon=4]-b[lon=-1]'
tile.tif coarse.tif out --expr a+b --sel x=500020..500060
  ! put them on one grid with --like
  + --like tile.tif
rg bn - --expr a/b
  ! as in a[0]/b[1]
  ~ a/b => a[0]/b[1] -> 1.0
rg g - --expr a/b
  ! take it out with a subscript
  ~ a/b => a/b[0] -> [1.0, 1.0]
codes.nc/v recoded.nc/v - --expr a==b
  ! recode one with where(), or add 0 to one
  ~ a==b => 'a==where(b==0, 1, 0)' -> [false, false]
  ~ a==b => a==b+0 -> [true, true]
period0 period2 - --expr a-b
  ! to go by their stamps alone, --drop the bounds
  + --drop bounds -> [0.0]
stage0.ome.tif stage1.ome.tif out --expr a-b
  ! add --like with one of them. To use one wherever it lies, write it as a plain array first, with --expr NAME=a
  + --like stage0.ome.tif
  > stage1.ome.tif out1 --expr flat=a && stage0.ome.tif out1 out --expr a-b
""")
def test_operands(case):
    follow(case)


@cases("""
d0.nc redo.nc out --concat time --var t
  ! to keep one, add --duplicates first or --duplicates last
  + --duplicates first && --compare out d0.nc --var t
  + --duplicates last
cycles/00z_f0.grib2 cycles/00z_f0.grib2 out --concat time
  ! add --duplicates first or last
  + --duplicates first
  + --duplicates last
run0 run1 out --concat step
  ! or keep all, and sort them by another time: …
  ~ --concat step => … && --info out -> 2020-01-01..2020-01-04
same0 same2 out --concat n
  ! or keep all, in the order given: …
  + …
$ cp d0.nc out_1.nc && $ cp d0.nc out_2.nc && 'out_{time}.nc' out
  ! call the field something other than {time}
  ~ {time} => {run}
$ for n in 1 2; do cp -r level0 out_${n}_a; cp -r level2 out_${n}_b; done && 'out_{lev}_{m}' out
  ! to go by the names, call the field something else
  ~ {lev} => {run}
d0.nc lacks.nc out --concat time
  ! add --allow-gaps to fill it with missing values there, or leave it out with --drop
  + --allow-gaps
  + --drop t
'cube_{i}_{j}.npy' out
  ! add --allow-gaps to fill it with missing values
  + --allow-gaps && --info out -> 2x2x4x4
tile.tif far.tif out --concat x
  ! add --allow-gaps to fill it with missing values
  + --allow-gaps && --info out -> 4x12
tile.tif askew.tif out --concat x
  ! --mosaic first in place of the join
  ~ --concat x => --mosaic first
d0.nc celsius.nc out --concat time
  ! --in-attr 't@units=...' says so
  + --in-attr t@units=K
d0.nc out --in-attr scale_factor=2
  ! name it, as in NAME@scale_factor=...
  ~ scale_factor => t@scale_factor
d0.nc hill.nc out --concat time
  ! to leave it out, add …
  + …
d0.nc east.nc out --concat time --var t
  ! add --like with one of them; for tiles, give --mosaic first in place of --concat
  ! to leave it out, add …
  + --like d0.nc
  + --mosaic first
  + …
d0.nc d1.nc out --concat member
  ! to join along it, use …; to leave it out, add --drop "time"
  ~ --concat member => …
  + --drop "time"
tile.tif beside.tif out --concat time
  ! add --like with one of them; for tiles, give --mosaic first in place of --concat
  + --like tile.tif
  ~ --concat time => --mosaic first
tile.tif zone32.tif out --concat time
  ! if they have one CRS, --crs names it
  + --crs EPSG:32633
tile.tif bare.tif out --concat time
  ! if both have it, --crs says so
  + --crs EPSG:32633
d0.nc repacked.nc out --concat time --var t --dtype i16
  ! add --pack auto to pack them again, or --unpack to round them
  + --pack auto
  + --unpack --nodata -1
$ cp d0.nc out_u.nc && 'out_{var}.nc' out
  ! leave the others out with --drop, or name one as in out_u.nc/NAME
  + --drop height
  ~ .nc => .nc/t
$ cp n0.npy out_2020.npy && 'out_{var:%Y}.npy' out
  ! give the field another name
  ~ var => time
$ cp -r flat out_1_1; cp -r flat out_1_2 && 'out_{a}_{b}' out
  ! give the field another name
  ~ {b} => {k}
$ for name in 1_p 1_q 2_p; do cp -r flat out_$name; done && 'out_{m}_*' out --concat a --allow-gaps
  ! write {a} in the pattern
  ~ * => {a}
'n{}.npy' out
  ! write {z} or {time:%Y%m%d}
  ~ {} => {z}
rgba.tif rgb.tif out --concat t
  ! first turn what it hides into missing values, with --each a --dtype f32
  > rgba.tif out0 --each a --dtype f32 && rgb.tif out1 --each a --dtype f32 && out0 out1 out --concat t
c0.ome.tif c1.ome.tif out --concat t
  ! to join them as channels, use --concat c
  ~ concat t => concat c && --info out -> channels: A, B
image.ome.zarr out1 --channels A,B && image.ome.zarr out1 out --concat t
  ! first write one again with --channels
  > image.ome.zarr out2 --channels A,B && out2 out1 out --concat t
image.ome.zarr image.ome.zarr out --concat run
  ! name the new dimension t, c or z; or, to join plain arrays, give each input's level, as in …
  ~ run => t
  ~ run => z
  ~ run => c --drop labels
  ~ image.ome.zarr => …
image.ome.zarr out1 --drop labels && image.ome.zarr out1 out --concat t
  ! leave it out with --drop
  + --drop labels
c0.ome.tif out1 --pyramid 2 && c0.ome.tif out1 out --concat t
  ! add --pyramid to make the levels again
  + --pyramid 2
image.ome.zarr out1 --pyramid 3 && image.ome.zarr out1 out --concat t
  ! that is under half a pixel; … puts both on the first one's pixels
  + …
image.ome.zarr image.ome.zarr out --concat c
  ! leave some out with --drop
  + --drop labels
'{var}.ome.zarr' out
  ! add its path to the pattern, or leave the others out with --drop
  ~ .zarr => .zarr/0
  + --drop labels
x0.ome.tif x1.ome.tif out --concat t
  ! that is under half a pixel; … puts both on the first one's pixels
  + …
'z{z}.ome.tif' out
  ! write * for {z} and add --concat z; to join plain arrays without positions, add /0 to each input
  > 'z*.ome.tif' out --concat z
  ~ .tif => .tif/0
t0.ome.tif t1.ome.tif uneven.ome.tif out --concat t
  ! add /0 to each input
  ~ .tif => .tif/0
""")
def test_joins(case):
    follow(case)


@cases("""
pair.nc next.nc out.nc --append time
  ! append to a Zarr store and convert that, or join all with --concat
  ~ out.nc => out && out out.nc
  ~ --append => --concat
d0.nc out && d1.nc/t out/t --append time
  ! give the group as OUT
  > d1.nc out --append time
d0.nc out && d1.nc out --append time --chunks time=9
  ! leave it out, or convert the store first
  ~ --chunks time=9 =>
  > out out --overwrite --chunks time=9 && AGAIN
d0.nc out && d1.nc out --append time --dtype f32
  ! leave out --dtype, --pack and --unpack, or give the store's own
  ~ --dtype f32 =>
d0.nc out --var t && d1.nc out --var t --append time --dtype i32
  ! or give the store's own
  ~ i32 => i16
d0.nc out --var t && d1.nc out --var t --append time --nodata 5
  ! leave it out
  ~ --nodata 5 =>
floats.nc out --append step --rescale auto --dtype u8
  ! give --rescale LO:HI
  ~ auto => 0:10
metres.nc out --append step --pack auto --dtype i16
  ! give --pack scale=...,offset=...
  ~ auto => scale=0.1,offset=0
d0.nc out && repacked.nc out --append time --var t
  ! accept that with --rounding nearest-even, or join the two into a new store with --concat
  + --rounding nearest-even
  > out repacked.nc out2 --concat time --var t
small.nc out && wide.nc out --append step
  ! so convert that first, with --unpack, --dtype or --nodata
  > out out --overwrite --dtype i32 && AGAIN && out/v - -> [1, 2, 70000]
ranged.nc out && nine.nc out --append step
  ! join the two into a new store with --concat
  > out nine.nc out2 --concat step && out2 - --expr v -> [1.0, 2.0, 9.0]
plain.tif out --append k --concat k && lowest.tif out --append k --concat k
  ! accept that with …, or join the two into a new store with --concat
  + …
  > out lowest.tif out2 --concat k
$ cp -r unmarked out && missing.nc out --append step
  ! convert the store first, with --nodata nan
  > out out --overwrite --nodata nan && AGAIN && out - --expr v -> [1.0, 2.0, NaN]
small.nc out --zarr-format 2 && unwritten.nc out --append step
  ! convert the store first, with --nodata and a value that it does not hold
  > out out --overwrite --nodata -1 && AGAIN && out - --expr v -> NaN]
d0.nc out && noon.nc out --append time
  ! join the two into a new one with --concat
  > out noon.nc out2 --concat time
d1.nc out && d0.nc out --append time
  ! write a new store with --concat
  > out d0.nc out2 --concat time
d0.nc out && lacks.nc out --append time
  ! add --allow-gaps to fill it with missing values there
  + --allow-gaps
d0.nc out && extra.nc out --append time
  ! leave it out with --drop
  + --drop u
d0.nc out && celsius.nc out --append time
  ! if they are in one unit, … says so
  + --attr 't@units=K'
metres.nc out && km.nc out --append step
  ! if only its attribute is wrong, --attr 'v@units=...' says so
  + --attr 'v@units=m'
d0.nc out && redo.nc out --append time --var t
  ! --update replaces them
  ~ --append => --update
d0.nc out && hill.nc out --append time
  ! so leave it out with --drop
  + --drop height
d0.nc out && east.nc out --append time --var t
  ! add --like with the store
  + --like out
d0.nc out && -i old=out/t out --expr t=old+1 --update time
  ! write the new values to a store of their own, and update from that
  > -i old=out/t out1 --expr t=old+1 --attr t@units=K && out1 out --update time
n0.npy out --dims t,x && n1.npy out --dims t,x --update t
  ! --append adds everything
  ~ --update => --append
tile.tif out --concat t --pyramid 2 && tile.tif out --concat t --append t --pyramid 3
  ! which --pyramid contradicts; leave it out
  ~ --pyramid 3 =>
tile.tif out --concat t --pyramid 2 --downsample max && tile.tif out --concat t --append t --downsample min
  ! which --downsample contradicts; leave it out
  ~ --downsample min =>
c0.ome.tif out --concat t && c1.ome.tif out --concat t --append t
  ! write a new store with --concat c
  > c0.ome.tif c1.ome.tif out1 --concat c
codes.nc out && later.nc out --append step
  ! --attr 'v@flag_meanings=...' says so
  + --attr 'v@flag_meanings=sea land'
run0 out && run1 out --append step
  ! to go by that, use …
  ~ --append step => … && --info out -> 2020-01-01..2020-01-04
tile.tif out --expr v=a --append time
  ! --concat time gives the inputs one
  + --concat time
'n{k}.npy' out --append k && n0.npy out --append k
  ! take them from its name, with {k} in a pattern
  ~ n0.npy => 'n{k}.npy'
'n*.npy' out --concat k && 'n{k}.npy' out --append k
  ! make it again with --append, or, to add everything, add --drop k, or in a pattern write * in place of {k}
  > $ rm -r out && AGAIN && AGAIN && --info out -> 2x4x4
  ~ {k} => * && --info out -> 4x4x4
t0.ome.tif out --append t && t2.ome.tif out --append t
  ! append the planes in order, each once, or join them with --concat t --allow-gaps
  > t1.ome.tif out --append t && AGAIN
  > t0.ome.tif t2.ome.tif out2 --concat t --allow-gaps && --info out2 -> 3x4x4
  > out t2.ome.tif out2 --concat t --allow-gaps && --info out2 -> 3x4x4
z0.ome.tif out --append z && z1.ome.tif out --append z
  ! append what lies between first, or write a new store with --concat and --allow-gaps
  > z2.ome.tif out --append z && AGAIN
  > out z1.ome.tif out2 --concat z --allow-gaps && --info out2 -> 3x4x4
x0.ome.tif out --append t && x1.ome.tif out --append t
  ! in a new store, --concat with … puts both
  > out x1.ome.tif out2 --concat t …
plain.tif out --concat t && masked.tif out --append t --concat t
  ! write a new store with --concat
  > out masked.tif out2 --concat t
pair.nc out --append time --each 'a[time=1:]'
  ! choose by label, as with --sel, or append the plain values, and compute from that store
  ~ --each 'a[time=1:]' => --sel time=2020-01-02..
  > pair.nc out1 --append time && out1 out --each 'a[time=1:]'
pair.nc out --append time --each 'cumsum(a, axis="time")'
  ! append the plain values, and compute from that store
  > pair.nc out1 --append time && out1 out --each 'cumsum(a, axis="time")'
pair.nc out --append time --expr 'd=t - mean(t, axis="time")'
  ! take it from a store of its own with -i
  > pair.nc out1 --expr 'mean(t, axis="time")' && pair.nc -i m=out1 out --append time --expr 'd=t - m'
d0.nc out --append time --each 'mean(a, axis="time", every=2)'
  ! give each run whole blocks
  ~ d0.nc => pair.nc
pair.nc out --update time --each 'mean(a, every="month")' && next.nc out --append time --each 'mean(a, every="month")'
  ! give all of it, with --update in place of --append
  > pair.nc next.nc out --concat time --update time --each 'mean(a, every="month")'
""")
def test_appends(case):
    follow(case)

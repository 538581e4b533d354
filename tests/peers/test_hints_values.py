"""The hints of errors about types and expressions work."""

import contextlib

import numpy as np
import pytest
import shapely
import xarray as xr

from hints import cases, copy_fixtures, follow
from polygons import write_geojson
from stores import save

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")


@pytest.fixture(scope="module", autouse=True)
def inputs(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("hints")):
        copy_fixtures("cube.zarr", "files/cube.nc", "many/days", "hdf5/links.h5")
        arrays = {"n": [0, 1, 300], "f": [0.5, np.nan, 2], "z": [3 + 4j], "huge": [2**62, 2**62 + 1, 2**62 + 1]}
        arrays |= {"f32": np.float32([1, np.finfo("f4").max]), "m": [[1, 2], [3, 4]], "bands": np.ones((2, 3, 4))}
        for name, values in (arrays | {"fine": np.ones((4, 4))}).items():
            np.save(name, values)
        save(
            "gap",
            {
                "v": ("x", np.int64([1, 2, -1]), {"_FillValue": -1}),
            }
            | {name: ("x", np.int64([2**63 - 1, 0, 0])) for name in "wu"},
        )
        save("void", {"v": (("y", "x"), [[np.nan, np.nan], [1, 2]])}, coords={"x": [10, 20]})
        unwritten = xr.Dataset({"v": ("x", np.int16([1, -32767]))})
        unwritten.to_netcdf("unwritten.nc", encoding={"v": {"_FillValue": None}})
        save("numbered", {"v": ("band", [10, 20, 30])}, coords={"band": ["1", "2", "3"]})
        save("twins", {"v": ("band", [10, 20])}, coords={"band": ["red", "red"]})
        save("odd", {"2m": ("x", [1, 2])})
        times = np.array(["2020-01-01", "2020-02-01"], "M8[ns]")
        save("runs", {"v": (("run", "time"), np.eye(2))}, coords={"run": times, "time": times})
        save("monthly", {"v": ("time", [1.0, 2]), "month": ("time", [5, 6])}, coords={"time": times})
        save("normals", {"v": (("month", "hour"), np.ones((2, 2)))}, coords={"month": [1, 2], "hour": [0, 12]})
        save("seasons", {"v": ("season", np.ones(4))})
        model = {"u": (("y", "x_stag"), np.ones((2, 4))), "t": (("y", "x"), np.ones((2, 3)))}
        save("model", model | {"p": (("lev", "x"), np.ones((2, 3))), "q": (("depth", "x"), np.ones((2, 3)))})
        named = {"a": (("i", "j"), np.eye(2, 3)), "b": (("k", "l"), np.eye(2, 3))}
        save("named", named | {"c": (("n", "i", "j"), np.ones((4, 2, 3)))})
        write_geojson("field.geojson", [shapely.box(-30, 35, 0, 50)])
        yield


@cases("""
m.npy out --dtype u2
  ! write uint16 or uint2
  ~ u2 => uint16
  > bands.npy out --dtype uint2
m.npy out --dtype f4
  ! write float32 or float4_e2m1fn
  ~ f4 => float32
  ~ f4 => float4_e2m1fn
m.npy out --dtype f8
  ! write float64 or a float8 type such as float8_e4m3fn
  ~ f8 => float64
  ~ f8 => float8_e4m3fn
f.npy out --nodata none
  ! write it like -9999, 1.5e-3 or nan
  ~ none => -9999
  ~ none => 1.5e-3
  ~ none => nan
n.npy - --dtype u8
  ! use a wider --dtype, or --out-of-range clamp or wrap
  ~ u8 => u16 -> [0, 1, 300]
  + --out-of-range clamp -> [0, 1, 255]
  + --out-of-range wrap -> [0, 1, 44]
n.npy out --dtype u8 --pack scale=0.5
  ! use a wider --dtype, or --out-of-range clamp
  ~ u8 => u16
  + --out-of-range clamp
n.npy out --dtype u16 --nodata 0 --expr a+0
  ! or --out-of-range clamp; if it means missing, --in-nodata 0
  + --out-of-range clamp
  + --in-nodata 0
n.npy out --nodata 1
  ! choose another with --nodata, move the value with --out-of-range clamp, or declare it missing with --in-nodata
  ~ 1 => 2
  + --out-of-range clamp
  + --in-nodata 1
f32.npy out --keepbits 3
  ! use more --keepbits, or --out-of-range clamp
  ~ bits 3 => bits 23
  + --out-of-range clamp
f.npy - --dtype u8
  ! name a marker for it with --nodata, or within an expression use nan_to_num
  + --nodata 9
  + --expr 'nan_to_num(a)' -> [0, 0, 2]
f.npy - --expr 'u8(a)'
  ! name a marker for it with --nodata, or within an expression use nan_to_num
  ~ (a) => (nan_to_num(a)) -> [0, 0, 2]
gap out --expr 'v > 0'
  ! add --dtype u8, or make it false, as in nan_to_num(a > 0)
  + --dtype u8
  > gap/v out --expr 'nan_to_num(a > 0)' && out - -> [true, true, false]
gap out --expr 'where(v > 0, w, u)' --dtype u8 --out-of-range clamp
  ! name one with --nodata
  + --nodata 7
gap out --var v --dtype u8
  ! choose another with --nodata
  + --nodata 255
cube.nc out --fill-value 7
  ! use --nodata to change the marker
  ~ --fill-value 7 => --nodata -7 && --info out -> nodata -7
unwritten.nc - --expr v+1
  ! add --in-nodata … to treat it as missing, or --raw to compute with it
  + --in-nodata … -> [2.0, NaN]
  + --raw -> [2, -32766]
z.npy - --dtype f32
  ! use --expr "real(a)" or "abs(a)", or drop it with --numpy
  + --expr "real(a)" -> [3.0]
  + --expr "abs(a)" -> [5.0]
  + --numpy -> [3.0]
huge.npy - --expr 'a * 4'
  ! compute in floats, as in float64(a), or wrap with --numpy
  ~ a * 4 => float64(a) * 4
  + --numpy -> [0, 4, 4]
huge.npy - --expr 'sum(a)'
  ! compute in floats, as in float64(a), or wrap with --numpy
  ~ (a) => (float64(a))
  + --numpy
n.npy n.npy - --expr 'a // b'
  ! divide by where(b == 0, 1, b), use floats, or get 0 with --numpy
  ~ // b => // where(b == 0, 1, b) -> [0, 1, 1]
  ~ a // => float64(a) //
  + --numpy -> [0, 1, 1]
m.npy - --expr 'a ** -a'
  ! compute in floats, as in float64(a)
  ~ a ** => float64(a) ** -> 0.25
m.npy - --expr 'a ** -1'
  ! as in a ** -1.0
  ~ -1 => -1.0 -> 0.25
m.npy - --expr 'a << -a'
  ! --numpy shifts every bit out
  + --numpy -> [0, 0]
f32.npy - --expr 'a * 1e39'
  ! widen the other operand, as in float64(a)
  ~ a * => float64(a) *
void - --expr 'nanargmax(v, axis="x")'
  ! idxmin and idxmax give NaN there
  ~ nanargmax => idxmax -> [NaN, 20.0]
huge.npy - --expr 'mode(a)'
  ! subtract their least first
  ~ (a) => (a - min(a)) -> 1
""")
def test_types(case):
    follow(case)


@cases("""
n.npy - --expr 'a ^ 2'
  ! write ** for a power, or bitwise_xor(a, b)
  ~ ^ => ** -> [0, 1, 90000]
  ~ a ^ 2 => bitwise_xor(a, 2) -> [2, 3, 302]
n.npy - --expr 'a > 0 and a < 2'
  ! write & in place of and, with each side in parentheses
  ~ a > 0 and a < 2 => (a > 0) & (a < 2) -> [false, true, false]
n.npy - --expr 'a < 1 or a > 2'
  ! write | in place of or, with each side in parentheses
  ~ a < 1 or a > 2 => (a < 1) | (a > 2) -> [true, false, true]
n.npy - --expr 'not (a > 0)'
  ! write ~ in place of not
  ~ not => ~ -> [true, false, false]
n.npy - --expr 'a if a > 0 else 7'
  ! write where(condition, a, b) in place of if
  ~ a if a > 0 else 7 => where(a > 0, a, 7) -> [7, 1, 300]
n.npy - --expr '(a = 1)'
  ! write == to compare
  ~ a = 1 => a == 1 -> [false, true, false]
m.npy - --expr 'a.mean()'
  ! write mean(a) in place of a.mean()
  ~ a.mean() => mean(a) -> 2.5
f.npy - --expr '0 < a < 1'
  ! write (0 < a) & (a < 1)
  ~ 0 < a < 1 => (0 < a) & (a < 1) -> [true, false, false]
cube.nc - --expr 'tas & 1'
  ! raw(a) gives a packed input's stored integers
  ~ tas => raw(tas)
n.npy - --expr 'a * (0,5)'
  ! write 0.5, not 0,5
  ~ 0,5 => 0.5 -> [0.0, 0.5, 150.0]
n.npy - --expr 'a + 1000000000000000000000000000000000000000000'
  ! write it as a float
  ~ 0' => 0.0'
n.npy - --expr 'a[a > 0]'
  ! use where(test, a, nan)
  ~ a[a > 0] => where(a > 0, a, nan) -> [NaN, 1.0, 300.0]
m.npy - --expr 'isin(a, a)'
  ! as in isin(a, [4, 5, 6])
  ~ a) => [4, 5, 6]) -> [false, true]
cube.nc - --expr 'month(time + 1)'
  ! as in month(time)
  ~ time + 1 => time
n.npy - --expr 'sqr(a)'
  ! did you mean …?
  ~ sqr => …
cube.nc - --expr 'tass'
  ! did you mean "…"?
  ~ tass => …
cube.nc - --expr 'tas[tim=0]'
  ! did you mean "…"?
  ~ tim => …
odd - --expr '2m'
  ! a name that starts with a digit goes in backticks
  ~ 2m => `2m` -> [1, 2]
links.h5 - --expr '"group/v"'
  ! an array's path goes in `backticks`
  ~ " => `
links.h5 - --expr 'v'
  ! write its path in `backticks`, or name it with -i NAME=PATH
  ~ 'v' => '`group/v`'
  + -i v=links.h5/group/v
days/2021-01-01.nc days/2021-01-02.nc - --expr 'mean(tas)'
  ! to join the inputs first, add --concat DIM
  + --concat time
-i 'v=days/*.nc' - --expr 'mean(v)'
  ! add --concat DIM to join them
  + --concat time
bands.npy out --expr 'nir - red'
  ! -i 'nir=…
  ~ bands.npy => -i 'nir=… && --info out -> 3x4
twins/v - --expr red
  ! pick one by position, as in a[0]
  ~ red => a[0] -> 10
numbered - --expr 'v[band=1]'
  ! write band="1" for the label, or -2 for the position
  ~ 1 => "1" -> 10
  ~ 1 => -2 -> 20
n.npy out --expr a --expr a+1
  ! each need a name, as in ndvi=(a-b)/(a+b)
  > n.npy n.npy out --expr 'ndvi=(a-b)/(a+b)' --expr c=a+1
n.npy - --let 'a==1' --expr a
  ! as in clear=(scl==4)
  > -i scl=n.npy - --let 'clear=(scl==4)' --expr clear
cube.nc out --expr lat=tas
  ! give the result another
  ~ lat= => t=
cube.nc out --expr 'p=tas[time=:2]' --expr q=tas
  ! compute them in separate runs
  ~ --expr q=tas =>
cube.nc cube.nc out --each a+1
  ! name other operands with -i, or join inputs with --concat
  > cube.nc -i b=cube.nc/tas out --each a+b
  + --concat member
m.npy - --expr 'max(a, 0)'
  ! write axis= to reduce an axis, or maximum(a, b) to compare
  ~ 0 => axis=0 -> [3, 4]
  ~ max => maximum -> [1, 2]
m.npy - --expr 'cumsum(a)'
  ! name it with axis=
  ~ (a) => (a, axis=0) -> [4, 6]
m.npy - --expr 'argmax(a, window=2)'
  ! give axis=
  ~ 2) => 2, axis=0)
void - --expr 'idxmax(v)'
  ! name it with axis=
  ~ (v) => (v, axis="x")
m.npy - --expr 'idxmax(a, axis=0)'
  ! argmin and argmax give the position
  ~ idx => arg -> [1, 1]
runs - --expr 'mean(v, by="month")'
  ! choose one with axis=
  ~ ") => ", axis="time")
cube.nc - --expr 'mean(tas, every="often")'
  ! or a multiple such as "6 hours"
  ~ often => 6 hours
cube.nc - --expr 'mean(tas, by="lat")'
  ! or an array's name without quotes
  ~ "lat" => lat
cube.nc - --expr 'mean(tas, by=tas)'
  ! make bins, as in floor(a/10)
  ~ =tas => =floor(tas/10)
monthly out --each 'mean(a, by="month")'
  ! --in-rename gives that another name
  + --in-rename month=m
monthly/v normals/v - --expr a-b
  ! subscript or reduce one
  ~ a-b => 'a-b[hour=0]'
  ~ a-b => 'a-mean(b, axis="hour")'
runs/v normals/v - --expr 'a-b[hour=0]'
  ! subscript all but one
  ~ 'a => 'a[run=0]
cube.nc out1 --expr 'mean(tas, by="season")' && cube.nc/tas out1 out --expr a-b
  ! write it with --each or --expr NAME=...
  > cube.nc out2 --each 'mean(a, by="season")' && cube.nc/tas out2 out --expr a-b
  > cube.nc out2 --expr 'n=mean(tas, by="season")' && cube.nc/tas out2 out --expr a-b
model - --expr 'u * t'
  ! average one to the other's points, as in …
  ~ 'u => '…
model - --expr 'p + q'
  ! subscript or reduce one of them; if they are one, give one operand a nameless axis: (a + b[None])[0]
  ~ q => q[0]
  ~ q => mean(q, axis=0)
  ~ p + q => (p + q[None])[0] -> [[2.0, 2.0, 2.0], [2.0, 2.0, 2.0]]
named - --expr 'a + b'
  ! give one a nameless axis: …
  ~ a + b => … -> [[2.0, 0.0, 0.0], [0.0, 2.0, 0.0]]
named/c named/b out --expr 'a + b'
  ! give one a nameless axis: …
  ~ a + b => … && --info out -> 4x2x3 (n, i, j)
fine.npy m.npy - --expr a+b
  ! --resample nearest puts them on the finer grid, and --like on any
  + --resample nearest -> [2.0, 2.0, 3.0, 3.0]
fine.npy m.npy - --expr 'mean(a+b, axis=0)' --resample nearest --select 0:2
  ! subscript inside it, as in mean((a+b)[x=0:10])
  > fine.npy m.npy - --dims y,x --expr 'mean((a+b)[x=0:10])' --resample nearest -> 3.5
cube.zarr -i z=field.geojson out --expr 'mean(rain, by=z, every=2)'
  ! name it with axis=
  ~ 2) => 2, axis="time")
cube.zarr -i z=field.geojson out --expr 'mean(rain[lat=::-1], by=z)'
  ! use --select or --sel
  > cube.zarr -i z=field.geojson out --expr 'mean(rain, by=z)' --select lat=2:
  > cube.zarr -i z=field.geojson out --expr 'mean(rain, by=z)' --sel lat=33..
cube.zarr cube.nc -i z=field.geojson out --expr 'p=mean(rain, by=z)' --expr 'q=mean(tas[0], by=z)'
  ! --resample nearest puts them on the finer grid, and --like on any
  + --like cube.zarr
  + --resample nearest
""")
def test_expressions(case):
    follow(case)

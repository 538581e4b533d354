"""The hints of errors about reading files, writing them, and laying out stores work."""

import contextlib
import json
import shutil
import zipfile
from pathlib import Path

import eccodes
import h5py
import numcodecs
import numpy as np
import pytest
import rasterio
import tifffile
import zarr

import servers
from grib_messages import lat_lon, message
from hints import cases, copy_fixtures, follow
from maps import lon_lat, write_tiff
from stores import FIXTURES, save
from support import make_group, write


def empty(name, shape, chunks, **options):
    zarr.create_array(name, shape=shape, chunks=chunks, dtype="u1", **options)


@pytest.fixture(scope="module", autouse=True)
def inputs(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("hints")):
        copy_fixtures("cube.zarr", "scene.zarr", "image.ome.zarr", "plate.ome.zarr", "files/cube.nc", "files/scene.tif")
        copy_fixtures("hdf5/strings.h5", "files/lzw.tif", "many/days", "inputs/cycles")
        ones = np.ones((4, 4), "i2")
        arrays = {"plane": ones, "long": ones.astype("i8"), "z": ones * 1j}
        arrays |= {"default": np.int64([-9223372036854775806]), "every": np.arange(2**16, dtype="u2")}
        for name, values in (arrays | {"records": np.zeros(2, "i2,(2,)f4")}).items():
            np.save(name, values)
        write("text", np.array(["a", "b"], np.dtypes.StringDType()))
        write("delta", ones, zarr_format=2, filters=[numcodecs.Delta("i2")])
        empty("vast", (60_000, 60_000), (1000, 1000))
        empty("roomy", (4000, 4000), (100, 100))
        write("six", np.ones((2, 2, 2, 2, 4, 4), "u1"), dims=["run", "time", "c", "z", "y", "x"])
        write(make_group(Path("dated")) / "when", ones.astype("M8[s]"), dims=["y", "x"])
        save("apart", {"p": ("x", [1, 2]), "q": ("y", [1, 2, 3])})
        save("unlisted", {"p": ("x", [1])})
        save("nul", {"v": ("x", [1]), "s": ("x", np.array(["a\0b"], object))})
        save("reserved", {"v": ("x", [1], {"CLASS": "mine"})})
        save("tabbed", {"v": ("x", [1], {"a\tb": 1})})
        save("tabbed_name", {"a\tb": ("x", [1])})
        small = lon_lat(np.arange(4.0), np.arange(3.0))
        small.assign(title=1).assign_attrs(title="map").to_netcdf("titled.nc")
        small.assign(u=lon_lat([0.0, 2], [0.0, 2]).t.rename(lon="longitude", lat="latitude")).to_netcdf("two.nc")
        mixed = small.assign(t=small.t.astype("i8"), u=small.t.astype("u8"))
        mixed.to_netcdf("mixed.nc")
        with h5py.File("odd.h5", "w") as file:
            file["v"] = ones
            file.create_dataset("ragged", (2,), h5py.vlen_dtype("i2"))
        with rasterio.open(write_tiff("marked.tif", np.ones((2, 4, 4), "c8")), "r+") as file:
            file.scales = [1, 2]
        xml = tifffile.OmeXml()
        xml.addimage("u1", (3, 4, 5), (3, 1, 1, 4, 5, 1), axes="ZYX")
        text = xml.tostring().replace('PlaneCount="3"', 'PlaneCount="2"')
        tifffile.imwrite("short.ome.tif", np.ones((2, 4, 5), "u1"), description=text, metadata=None)
        keys = [1, 1, 0, 4, 1024, 0, 1, 1, 2048, 0, 1, 4326, 3072, 0, 1, 32767, 3075, 0, 1, 99]
        tags = [(34735, "H", len(keys), keys), (33550, "d", 3, [1, 1, 0]), (33922, "d", 6, [0] * 6)]
        tifffile.imwrite("unknown_projection.tif", ones, extratags=tags)
        lon_lat([0.0, 1], [0.0, 1], np.ones((2**16, 2, 2), "u1")).to_netcdf("bands.nc")
        write_tiff("side.tif", ones)
        Path("side.tif.aux.xml").write_text("<PAMDataset><SRS>nowhere</SRS></PAMDataset>")
        Path("inner").mkdir()
        array = {"zarr_format": 2, "shape": [2], "chunks": [2], "dtype": "|u1", "compressor": None}
        array |= {"fill_value": None, "order": "C", "filters": None}
        Path("bytes").write_bytes(b"\1\2")
        references = {".zgroup": '{"zarr_format": 2}', "v/.zarray": json.dumps(array)}
        Path("inner/refs.json").write_text(json.dumps(references | {"v/0": [str(Path("bytes").resolve()), 0, 2]}))
        generated = [{"key": "v/{{i}}", "url": "bytes", "offset": "0", "length": "2", "dimensions": {"i": {"stop": 1}}}]
        Path("gen.json").write_text(json.dumps({"version": 1, "refs": references, "gen": generated}))
        with zipfile.ZipFile("lzma.zip", "w", zipfile.ZIP_LZMA) as file:
            for path in Path("delta").iterdir():
                file.write(path, path.name)
        wide = bytearray(
            message(np.linspace(0, 1000, 1200), grid=lat_lon(30, 40), packing="grid_second_order", bits=30)
        )
        wide[eccodes.codes_get(eccodes.codes_new_from_message(bytes(wide)), "offsetSection5") + 19] = 16
        Path("wide.grib2").write_bytes(wide)
        Path("spectral.grib2").write_bytes(
            eccodes.codes_get_message(eccodes.codes_grib_new_from_samples("sh_ml_grib2"))
        )
        shutil.copy(FIXTURES / "tiff/imagej_linear.tif", "linear.tif")
        write_tiff("plain.tif", ones)
        Path("log.grib2").write_bytes(message(np.arange(48) + 1, packing="grid_simple_log_preprocessing"))
        yield


@cases("""
plane.npy out && plane.npy out
  ! add --overwrite to replace it
  + --overwrite
plane.npy out.nc && plane.npy out.nc
  ! add --overwrite to replace it
  + --overwrite
plane.npy out.icechunk && plane.npy out.icechunk
  ! add --overwrite to replace it
  + --overwrite
plane.npy out.nc --format zarr && plane.npy out.nc --overwrite
  ! remove it, or add --format zarr if it is a store to replace
  > $ rm -r out.nc && AGAIN
  + --format zarr
$ touch out.tif.aux.xml && scene.tif out.tif
  ! add --overwrite to remove it
  + --overwrite && $ test ! -e out.tif.aux.xml
cube.nc out && cube.zarr/rain out/rain
  ! write it elsewhere
  ~ out/rain => out2
cube.nc out --part 0/2 && cube.nc out --finalize
  ! missing …
  > cube.nc out … && AGAIN && --compare cube.nc out
cube.nc 'out{time:%Y}.nc' --part 0/2 && cube.nc 'out{time:%Y}.nc' --finalize
  ! run each --part of this command again, with --resume
  ~ --finalize => --part 0/2 --resume && cube.nc 'out{time:%Y}.nc' --part 1/2 --resume && AGAIN
cube.nc out --part 0/1 --phase 0 && cube.nc out --part 0/1 --phase 1
  ! --finalize comes next
  > cube.nc out --finalize
cube.nc out --zarr-format 2 --shards 24,6,12
  ! add --zarr-format 3
  ~ format 2 => format 3
cube.zarr out --shards 2,18,24
  ! add --zarr-format 3
  + --zarr-format 3
cube.nc out --shards 7,4,12
  ! ; … would be
  ~ --shards 7,4,12 => …
vast out --chunks -1,-1 --codec blosc --dry-run
  ! ; … would work
  ~ --chunks -1,-1 => …
vast out --chunks 1,1 --dry-run
  ! use larger --chunks, or --shards
  ~ 1,1 => 100,100
  + --shards 100,100
roomy out --chunks -1,-1 --max-memory 40MiB
  ! the least that would do is …, or
  ~ --max-memory 40MiB => …
roomy out --chunks -1,-1 --max-memory 40MiB --dtype u16
  ! use smaller chunks: …
  ~ --chunks -1,-1 => …
plane.npy out --dtype uint4 --zarr-format 2
  ! write it with --zarr-format 3
  ~ format 2 => format 3
records.npy out --zarr-format 3
  ! keep it with --zarr-format 2
  ~ format 3 => format 2
plane.npy out --codec '[1]'
  ! is not a codec such as …
  ~ 1 => …
plane.npy out --codec '["packbits"]' --zarr-format 2
  ! use --zarr-format 3
  ~ format 2 => format 3
cube.zarr out --var rain --codec '[{"id": "bitround", "keepbits": 5}]'
  ! use --pack or --keepbits
  > cube.zarr out --var rain --keepbits 5
  > cube.zarr out --var rain --pack auto --dtype i16
plane.npy out --codec '[{"name": "sharding_indexed"}]'
  ! shards are made with --shards
  > plane.npy out --shards 4,4
scene.zarr out && scene.zarr/red out/other --crs EPSG:32632
  ! write it elsewhere
  ~ out/other => out2
lzw.tif out --codec keep
  ! choose another --codec
  ~ keep => zstd
""")
def test_stores(case):
    follow(case)


@cases("""
scene.tif out.h5
  ! write .nc, .tif, .ome.tif, .csv or .npy, or add --format zarr
  ~ .h5 => .nc
  ~ .h5 => .tif
  ~ .h5 => .ome.tif
  ~ .h5 => .csv
  ~ .h5 => .npy
  + --format zarr
plane.npy out.json
  ! an OUT of - prints JSON
  ~ out.json => - -> [1, 1, 1, 1]
cube.nc out.nc --fill-value -5
  ! --nodata sets the marker
  ~ --fill-value => --nodata && --info out.nc -> nodata -5
cube.nc 'out*.nc'
  ! as in {time} or {var}
  ~ * => {time}
  ~ * => {var}
cube.nc 'out{}.nc'
  ! as in {var} or {time:%Y%m%d}
  ~ {} => {time:%Y%m%d}
cube.nc 'out{time:%m}.nc'
  ! as in {time:%Y%m%d}
  ~ %m => %Y%m%d
cube.nc 'out{lat:%Y}.nc'
  ! whole numbers one such as 03d
  ~ %Y => 03d
cube.zarr out.npy
  ! choose with --var or --drop, or write a file for each with {var} in OUT
  + --var rain
  + --drop rain
  ~ out => out{var}
image.ome.zarr out.npy
  ! leave out the label images with --drop labels, write a file for each with {var} in OUT
  ! or give one as IN, as in IN/…
  + --drop labels
  ~ out => out{var}
  ~ .zarr => .zarr/…
apart out.csv
  ! choose with --var or --drop, or write a file for each with {var} in OUT
  + --var p
  + --drop p
  ~ out => out{var}
two.nc out.tif
  ! choose with --var or --drop, or write a file for each with {var} in OUT
  + --var t
  + --drop t
  ~ out => out{var}
mixed.nc out.tif
  ! add --dtype f64, or choose with --var or --drop
  + --dtype f64
  + --var t
cube.nc out.npy --dtype i16
  ! add --unpack for physical values, or --raw for the stored ones
  + --unpack
  + --raw
plane.npy out1 --dtype int4 && out1 out.npy
  ! add …
  + …
plane.npy out1 --dtype int4 && out1 out.nc
  ! add …
  + …
plane.npy out1 --dtype f16 && out1 out.nc
  ! add …
  + …
plane.npy out1 --dtype f16 && out1 out.tif
  ! add …
  + …
text out.npy
  ! write CSV or NetCDF
  ~ .npy => .csv
  ~ .npy => .nc
z.npy out.nc
  ! write its parts, as with …
  + …
strings.h5 out.nc
  ! leave it out with --drop
  + --drop '*_record'
strings.h5 'out{var}.csv'
  ! leave it out with --drop
  + --drop '*_record'
nul out.nc
  ! leave it out with --drop
  + --drop s
reserved out.nc
  ! remove it with …
  + …
tabbed out.nc
  ! remove it with --attr
  + --attr 'v@a\tb='
tabbed_name out.nc
  ! give it another with --rename
  + --rename 'a\tb=ab'
default.npy out.nc
  ! add … if it is missing, or name another marker with --nodata
  + …
  + --nodata 0
every.npy out.nc
  ! add a wider --dtype
  + --dtype u32
vast out.nc --chunks -1,-1 --dry-run
  ! ; … would work
  ~ --chunks -1,-1 => …
vast out.nc --chunks 2,2 --dry-run
  ! use larger --chunks, or write Zarr
  ~ 2,2 => 1000,1000
  ~ out.nc => out
vast out.csv --dry-run
  ! take a part with --sel, reduce it with --each, or write NetCDF
  + --each 'mean(a)'
  ~ .csv => .nc
apart out.geotiff
  ! write CSV or NetCDF
  ~ .geotiff => .nc
  ~ .geotiff => .csv --var p
dated out.tif
  ! write NetCDF, which stores times as numbers, and convert OUT.nc/when with --dtype i32
  ~ .tif => .nc && out.nc/when out.tif --dtype i32
long.npy out.tif
  ! add --dtype i32, u32 or f64
  + --dtype i32
  + --dtype u32
  + --dtype f64
six out.tif
  ! take one position of the others with --select, or write NetCDF
  + --select run=0
  ~ .tif => .nc
scene.tif out.tif --chunks 2,16,16
  ! as in --chunks 256,256
  ~ 2,16,16 => 256,256
bands.nc out.tif --dry-run
  ! as with {time} in OUT, or NetCDF
  > bands.nc out{time}.tif --select time=:2 && --info out1.tif
  ~ .tif => .nc
titled.nc out.tif
  ! give it another with --rename, or leave it out with --drop
  + --rename title=number
  + --drop title
""")
def test_writing(case):
    follow(case)


@cases("""
odd.h5 out
  ! to leave it out, add …
  + …
marked.tif out
  ! `gdal_translate -b` takes one band at a time
  > $ gdal_translate -b 2 marked.tif out.tif && out.tif out
short.ome.tif out
  ! add --allow-gaps
  + --allow-gaps
unknown_projection.tif out
  ! declare it with --crs, or drop it with --crs none
  + --crs EPSG:32633
  + --crs none
side.tif out
  ! give it with --crs
  + --crs EPSG:32633
inner/refs.json - --expr v
  ! to read it, add …
  + … -> [1, 2]
gen.json - --expr v
  ! fsspec's save_json writes them out
  > $ python -c 'import fsspec;
    fsspec.filesystem("reference", fo="gen.json", simple_templates=False).save_json("out.json")' &&
    out.json - --expr v -> [1, 2]
lzma.zip out
  ! unpack it first
  > $ python -m zipfile -e lzma.zip out1 && out1 out
wide.grib2 out
  ! `…` repacks it
  > $ … wide.grib2 out.grib2 && out.grib2 - --expr 'round(nanmax(t))' -> 1048576000.0
spectral.grib2 out
  ! `cdo sp2gp` puts them on a grid
  > $ cdo -s sp2gp spectral.grib2 out.grib2 && out.grib2 out
$ cp linear.tif out.tif && $ gdal_edit -scale 2 out.tif && out.tif out
  ! `gdal_edit -unsetmd` removes one of the two descriptions
  > $ gdal_edit -unsetmd out.tif && AGAIN
$ cp plain.tif out.tif; echo nonsense > out.tif.aux.xml && out.tif out
  ! correct that file, or remove it
  > $ rm out.tif.aux.xml && AGAIN
cycles/00z_f0.grib2/t2m cycles/00z_f3.grib2 out --concat step
  ! use --var
  ~ /t2m => && --info out
log.grib2 out
  ! `…` repacks it
  > $ … log.grib2 out.grib2 && out.grib2 - --expr 'round(nanmax(t))' -> 48.0
""")
def test_reading(case):
    follow(case)


@cases("""
URL/'days/*.nc' out --concat time
  ! name them in a file, and give that to --inputs-from
  > $ printf 'URL/days/%s\\n' $(ls days) > out.txt && --inputs-from out.txt out --concat time
URL/unlisted out
  ! name an array in it
  ~ unlisted => unlisted/p
""")
def test_web_servers(case):
    with servers.web(Path.cwd()) as server:
        follow([line.replace("URL", server.url) for line in case])


@cases("""
s3://days/2021-01-01.nc out
  ! add --anonymous for public data, or add --instance-credentials to use this machine's own role
  + --anonymous
  + --instance-credentials
""")
def test_buckets(case):
    with servers.rclone(Path.cwd(), signed=False) as port, servers.proxy(port) as proxy:
        with servers.metadata_service() as metadata:
            follow(case, env=servers.environment(proxy, metadata))

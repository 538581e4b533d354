"""The hints of errors about grids, shapes, images and pyramids work."""

import contextlib
from pathlib import Path

import numpy as np
import pytest
import shapely
import xarray as xr
import zarr
from rasterio import Affine
from rasterio.control import GroundControlPoint

from hints import cases, copy_fixtures, follow
from maps import UTM, lon_lat, write_tiff
from polygons import write_geojson
from stores import save
from support import write


def faulty_image(name, change):
    """The fixture image, whose `multiscales` are changed in place."""
    copy_fixtures("image.ome.zarr")
    Path("image.ome.zarr").rename(name)
    group = zarr.open_group(name)
    change(multiscales := group.attrs["multiscales"])
    group.attrs["multiscales"] = multiscales


def scale(multiscales, level):
    return multiscales[0]["datasets"][level]["coordinateTransformations"][0]["scale"]


def mirror(multiscales):
    for level in range(2):
        scale(multiscales, level)[2] *= -1


def place(multiscales):
    for level in multiscales[0]["datasets"]:
        level["coordinateTransformations"].append({"type": "translation", "translation": [0, 1, 1]})


@pytest.fixture(scope="module", autouse=True)
def inputs(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("hints")):
        faulty_image("mirrored", mirror)
        faulty_image("lower", lambda own: scale(own, 1).pop())
        faulty_image("unscaled", lambda own: scale(own, 0).pop())
        faulty_image("placed", place)
        faulty_image("twice", lambda own: own.append(own[0]))
        copy_fixtures("image.ome.zarr", "plate.ome.zarr", "shapes/countries.geojson", "files/cube.nc")
        copy_fixtures("tiff/two_maps.tif")
        ones = np.ones((4, 4), "i2")
        write_tiff("tile.tif", ones)
        write_tiff("beside.tif", ones, UTM @ Affine.translation(4, 0))
        write_tiff("askew.tif", ones, UTM @ Affine.translation(4.5, 0))
        write_tiff("bare.tif", ones, crs=None)
        write_tiff("huge.tif", np.full((4, 4), 2**60 + 1))
        write_tiff("complex.tif", ones.astype("c8"))
        corners = [GroundControlPoint(y, x, 15 + x, 45 - y) for y, x in [(0, 0), (0, 4), (4, 0)]]
        write_tiff("gcps.tif", ones, None, "EPSG:4326", gcps=corners)
        small = lon_lat(np.arange(4.0), np.arange(3.0))
        rows, columns = np.indices((3, 4), float)
        variants = {"small": small, "zonal": small.assign(mean=small.t.mean("lon"))}
        variants |= {"names": small.assign(name=small.t.astype(str)), "has_x": small.assign(x=1)}
        variants |= {"wind": small.assign(u=small.t.assign_attrs(standard_name="x_wind"))}
        variants |= {"holed": lon_lat([0.0, 1, 2, 20, 21, 22], np.arange(3.0))}
        variants |= {"uneven": lon_lat([0.0, 1, 2.5, 4], np.arange(3.0))}
        variants |= {f"level{n}": small.expand_dims(lev=[n]) for n in range(2)}
        variants |= {f"const{n}": small.assign(k=("n", [n])) for n in range(2)}
        variants |= {"two": small.assign(u=lon_lat([0.0, 2], [0.0, 2]).t.rename(lon="lon2", lat="lat2"))}
        coords = {"x": ("x", 5e5 + np.arange(4), {"units": "m"}), "y": ("y", 5e6 - np.arange(3), {"units": "m"})}
        variants["metres"] = xr.Dataset({"t": (("y", "x"), rows)}, coords)
        curved = {"lon": (("j", "i"), columns + rows / 4), "lat": (("j", "i"), rows + columns / 4)}
        variants["curved"] = xr.Dataset({"t": (("j", "i"), rows)}, curved)
        for name, dataset in variants.items():
            dataset.to_netcdf(f"{name}.nc")
        write_geojson("box.geojson", [shapely.box(-0.4, -0.4, 2.4, 2.4)])
        write_geojson("wide.geojson", [shapely.box(-20, -20, 20, 20)])
        write_geojson("speck.geojson", [shapely.box(0.1, 0.1, 0.2, 0.2)])
        write_geojson("point.geojson", [shapely.Point(1, 1)])
        Path("points.csv").write_text("lon,lat\n1,1\n")
        Path("xy.csv").write_text("x,y\n1,1\n")
        Path("comma.csv").write_text("lon,lat\n1,5,1,5\n")
        np.save("stack", np.ones((2, 4, 4), "u1"))
        np.save("plane", ones)
        write("cols", ones, dims=["row", "col"], attributes={"spatial:transform": [1, 0, 0, 0, -1, 4]})
        save("flags", {"f": (("p", "q"), ones, {"units": "days since 2020-01-01"})})
        save("taken", {"v": (("y", "x"), ones), "1": ((), 5)})
        save("ragged", {"v": ("obs", [1.0, 2, 3]), "count": ("station", [2, 1], {"sample_dimension": "obs"})})
        yield


@cases(r"""
tile.tif beside.tif out
  ! --mosaic first to join them
  + --mosaic first && --info out -> 4x8
small.nc out --resolution 1km
  ! as in 30 or 0.25,0.5
  ~ 1km => 30
  ~ 1km => 0.25,0.5
cube.nc out --bounds 1,2
  ! as in -10,35,40,70
  ~ 1,2 => -10,35,40,70
tile.tif out --to-crs EPSG:4326 --bounds 500010,5199900,500130,5200020
  ! write W,S,E,N in
  ~ 500010,5199900,500130,5200020 => 15,46.95,15.01,46.96
tile.tif out --resolution 0.00001
  ! if that is as meant, give smaller --bounds
  + --bounds 500010,5200000,500010.0001,5200000.0001
tile.tif out --to-crs ESRI:54009x
  ! `gdalsrsinfo -o wkt` prints the WKT of any CRS
  > $ gdalsrsinfo -o wkt ESRI:54009 > out.wkt && tile.tif out --to-crs out.wkt
tile.tif out --to-crs '+proj=longlat +ellps=bessel'
  ! give that CRS as an EPSG code, or as a PROJ string with +towgs84
  ~ '+proj=longlat +ellps=bessel' => EPSG:4314
  ~ bessel => bessel +towgs84=598,73,418
bare.tif out --to-crs EPSG:4326
  ! declare it with --crs
  + --crs EPSG:32633
metres.nc out --resolution 2 --crs EPSG:4326
  ! declare its CRS with --crs
  ~ 4326 => 32633
gcps.tif out --resolution 1
  ! rectify it first, as `gdalwarp` does
  > $ gdalwarp gcps.tif out.tif && out.tif out --resolution 1
plane.npy out --resolution 2
  ! to stretch plain arrays by whole numbers, use --resample nearest with an --expr
  > plane.npy out --resample nearest --expr a
holed.nc out --resolution 1
  ! has a hole after position 2; write each side on its own with --select, and --mosaic those
  > holed.nc out1 --select lon=:3 && holed.nc out2 --select lon=3: && out1 out2 out --mosaic first --resolution 1
zonal.nc out --resolution 2
  ! leave it out with …
  + …
names.nc out --resolution 2
  ! leave it out with …
  + …
has_x.nc out --to-crs EPSG:3857
  ! leave it out with …
  + …
wind.nc out --to-crs EPSG:3035
  ! leave it out with --drop
  + --drop u
small.nc out --like two.nc
  ! name one, as in …
  ~ two.nc => …
two_maps.tif/0 out --like two_maps.tif
  ! name one, as in …
  ~ like two_maps.tif => like …
complex.tif out --resolution 60 --resample mean
  ! take only --resample nearest
  ~ mean => nearest
huge.tif out --resolution 60 --resample mean
  ! only --resample nearest and --mosaic first or last keep it
  ~ mean => nearest
cube.nc out --resolution 60 --exact
  ! add --unpack
  + --unpack
tile.tif out --resolution 60 --resample mean --rounding towards-zero
  ! add a --dtype
  + --dtype i16
cube.nc out --resolution 70 --resample sum
  ! give a --resolution that divides the circle
  ~ 70 => 60
tile.tif askew.tif out --mosaic first --resample sum --resolution 60
  ! regrid each apart, and add them
  > tile.tif askew.tif out1 --mosaic first --resolution 60 &&
    tile.tif askew.tif out --like out1 --resample sum --expr 'nan_to_num(a) + nan_to_num(b)' &&
    out - --expr 'round(sum(a))' -> 32.0
tile.tif beside.tif out --mosaic first --concat time
  ! give them in a pattern, as {time}
  > $ cp tile.tif out1_a.tif && $ cp beside.tif out1_b.tif && 'out{time}_*.tif' out --mosaic first --concat time
level0.nc level1.nc out --mosaic first
  ! to keep them apart along it, add …
  + … && --info out -> 2x3x4
const0.nc const1.nc out --mosaic first
  ! leave it out with --drop
  + --drop k
placed placed out --mosaic first
  ! add --drop labels
  + --drop labels
plate.ome.zarr out --mosaic first
  ! such as "…"; give --mosaic the paths of its tiles
  ~ plate.ome.zarr => plate.ome.zarr/…
uneven.nc out.tif
  ! add --resolution to regrid it
  + --resolution 1
curved.nc out.tif
  ! add --resolution to regrid it
  + --resolution 1
metres.nc out.tif --crs EPSG:4326
  ! correct one with --crs or --attr
  ~ 4326 => 32633
cols out --transpose col,row
  ! call them y and x, with --rename
  > cols out1 --rename row=y --rename col=x && out1 out --transpose x,y
  > cols out --rename row=y --rename col=x --transpose x,y
ragged out --select obs=:2
  ! give one array as IN
  > ragged/v - --select obs=:2 -> [1.0, 2.0]
""")
def test_grids(case):
    follow(case)


@cases(r"""
two.nc out --clip box.geojson
  ! choose with --var, or add --resample to put them on one
  + --var t
  + --resample nearest
small.nc out --clip speck.geojson
  ! `by=` weighs pixels by the share that is covered
  > small.nc -i z=speck.geojson out --expr 'mean(t, by=z)'
small.nc out --clip point.geojson
  ! points are for --points
  ~ --clip => --points
small.nc -i z=box.geojson out --points point.geojson --expr 'mean(t, by=z)'
  ! to cut to them, use --clip
  > small.nc out --clip box.geojson --points point.geojson
curved.nc out --clip wide.geojson
  ! first give it a regular grid with --to-crs
  + --to-crs EPSG:4326
small.nc/t tile.tif out --points xy.csv --expr a+b
  ! give lon and lat
  ~ xy.csv => points.csv
small.nc out --points comma.csv
  ! a decimal comma needs quotes, or semicolons between the cells
  > $ printf 'lon,lat\n"1,5","1,5"\n' > out.csv && small.nc out --points out.csv
  > $ printf 'lon;lat\n1,5;1,5\n' > out.csv && small.nc out --points out.csv
$ ogr2ogr out.gpkg box.geojson && $ ogr2ogr -update out.gpkg wide.geojson && small.nc out --clip out.gpkg
  ! name one of its layers, as in out.gpkg/LAYER; they are: box, wide
  ~ .gpkg => .gpkg/box
$ ogr2ogr -a_srs None out.gpkg box.geojson && small.nc out --clip out.gpkg
  ! set it with `ogr2ogr -a_srs`
  > $ ogr2ogr -a_srs EPSG:4326 out2.gpkg out.gpkg && small.nc out --clip out2.gpkg
$ ogr2ogr -a_srs None out.shp box.geojson && small.nc out --clip out.shp
  ! write one with `gdalsrsinfo -o wkt1 EPSG:N`
  > $ gdalsrsinfo -o wkt1 EPSG:4326 > out.prj && AGAIN
$ ogr2ogr -lco ENCODING=CP1252 out.shp countries.geojson; rm out.cpg &&
    cube.nc -i 'z=out.shp[name]' - --format csv --expr 'm=nanmean(tas[0], by=z)'
  ! name that in a .cpg file, as in 1252
  > $ echo 1252 > out.cpg && AGAIN -> Südland
""")
def test_shapes(case):
    follow(case)


@cases(r"""
plane.npy out --downsample max
  ! add --pyramid
  + --pyramid 2
plane.npy out.tif --downsample max
  ! add --pyramid
  + --pyramid 2
complex.tif out --pyramid 2 --downsample mean
  ! takes only --downsample nearest
  ~ mean => nearest
image.ome.zarr out --transpose x,y,c
  ! give one level as IN
  ~ .zarr => .zarr/0
image.ome.zarr out --drop 1
  ! give the image or array that you want as IN
  > image.ome.zarr/0 out
image.ome.zarr out --each 'a[y=:8]'
  ! leave them out with …, or cut both with --select
  + …
  ~ --each 'a[y=:8]' => --select y=:8
image.ome.zarr out --channels GFP,DAPI
  ! give the names in its own order, "…", and choose another order with --sel
  > image.ome.zarr out --channels … --sel 'c=[GFP,DAPI]' && --info out -> channels: GFP, DAPI
stack.npy out --dims z,y,x --channels A,B
  ! --dims names its axes
  ~ z,y,x => c,y,x
mirrored out --select y=:8
  ! or copy one level, as IN/0, and convert the copy
  > mirrored/0 out0 --dims c,y,x && out0 out --select y=:8
lower out
  ! describe the image anew with --pyramid N
  + --pyramid 2
unscaled out
  ! give one level as IN
  ~ unscaled => unscaled/0
twice out --pyramid 2
  ! give one array as IN
  ~ twice => twice/0
$ cp -r image.ome.zarr out && out/0 out/0 --dtype f32 --overwrite
  ! write the result elsewhere, or convert all of out
  > out/0 out2 --dtype f32
  > out out --dtype f32 --overwrite
$ cp -r image.ome.zarr out && out out/labels/bright --expr 'DAPI / 2'
  ! add --dtype u8, u16 or u32
  + --dtype u16
  + --dtype u32
flags out --pyramid 2
  ! give IN/f as IN
  ~ flags => flags/f
taken out --pyramid 2
  ! give it another with --rename, or leave it out with --drop
  + --rename 1=one
  + --drop 1
tile.tif out1 --pyramid 2 && out1 out --each 'mean(a, every=2)'
  ! add --pyramid to make its levels again
  + --pyramid 2
tile.tif out1 --pyramid 2 && out1/1/band_data out1/1/extra && out1 out --pyramid 2
  ! leave it out with --drop, or give one level as IN
  + --drop 1/extra
  ~ out1 => out1/1
tile.tif out1 && tile.tif out1/inner --pyramid 2 && out1 out --pyramid 2
  ! --pyramid: … is a pyramid of its own; give it as IN
  ~ out1 => …
tile.tif out --pyramid 2 && out/0/band_data out/1/extra
  ! write it elsewhere
  ~ out/1/extra => out2
""")
def test_images(case):
    follow(case)

"""NetCDF files that netCDF4 writes at random, and HDF5 files that h5py does, read as their writers read them."""

import h5py
import hdf5plugin
import netCDF4
import numpy as np
import pytest
import xarray as xr

from stores import arrays, load, node
from support import DATA_AT_FAULT, assert_same, convert, fail, metadata, read

# If netCDF4 was imported first, h5py has found its filters, which are built for another HDF5 library.
hdf5plugin.register(force=True)

CLASSIC_TYPES = ["i1", "i2", "i4", "f4", "f8"]
ALL_TYPES = [*CLASSIC_TYPES, "u1", "u2", "u4", "i8", "u8"]
FORMATS = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA", "NETCDF4_CLASSIC", "NETCDF4"]


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def random_values(rng, shape, dtype):
    """Few enough levels for every filter to gain something."""
    values = rng.integers(1, 100, shape)
    return (values / 8 if np.dtype(dtype).kind in "fc" else values).astype(dtype)


@pytest.mark.filterwarnings("ignore:endian-ness of dtype")
@pytest.mark.parametrize("seed", range(60))
def test_random_netcdf(tmp_path, seed):
    rng, kind = np.random.default_rng(seed), FORMATS[seed % len(FORMATS)]
    sizes = {"time": int(rng.integers(1, 9)), "y": int(rng.integers(1, 40)), "x": int(rng.integers(1, 40))}
    with netCDF4.Dataset(tmp_path / "in.nc", "w", format=kind) as file:
        file.setncatts({"title": "Ærø, 5 °C", "numbers": np.array([1.5, 2.5]), "one": np.int16(3)})
        for name, size in sizes.items():
            file.createDimension(name, None if name == "time" and seed % 3 else size)
            if rng.random() < 0.6:
                file.createVariable(name, "f8", (name,))[:] = np.arange(size) * 0.5
        for number in range(rng.integers(1, 12)):
            dims = [name for name in sizes if rng.random() < 0.7]
            dtype = pick(rng, ALL_TYPES if kind in ("NETCDF3_64BIT_DATA", "NETCDF4") else CLASSIC_TYPES)
            options = {"fill_value": pick(rng, [None, 7])}
            if "NETCDF4" in kind and dims and rng.random() < 0.7:
                options |= {
                    "chunksizes": [int(rng.integers(1, sizes[name] + 1)) for name in dims],
                    "compression": pick(rng, [None, "zlib", "zstd"]),
                    "shuffle": rng.random() < 0.5,
                    "fletcher32": rng.random() < 0.3,
                    "endian": pick(rng, ["little", "big"]),
                }
            variable = file.createVariable(f"v{number}", dtype, dims, **options)
            variable[...] = random_values(rng, [sizes[name] for name in dims], dtype)
            if rng.random() < 0.3:
                variable.setncatts({"scale_factor": 0.5, "add_offset": 10.0, "units": "K"})
    convert(tmp_path / "in.nc", tmp_path / "out.zarr")
    xr.testing.assert_identical(load(tmp_path / "out.zarr", consolidated=True), xr.load_dataset(tmp_path / "in.nc"))


@pytest.mark.parametrize("kind", ["NETCDF3_CLASSIC", "NETCDF4"])
@pytest.mark.parametrize("calendar", ["360_day", "noleap", "standard"])
def test_times_text_and_bounds(tmp_path, kind, calendar):
    time = xr.date_range("2001-02-27", periods=5, calendar=calendar)
    data = xr.Dataset(
        {"tas": (("time", "station"), np.arange(10.0).reshape(5, 2)), "code": ("station", np.array([b"ab", b"c"]))},
        {"time": time, "station": ["Århus", "Oslo"], "height": 2.0},
    )
    data.to_netcdf(tmp_path / "in.nc", format=kind)
    convert(tmp_path / "in.nc", tmp_path / "out.zarr")
    xr.testing.assert_identical(load(tmp_path / "out.zarr"), xr.load_dataset(tmp_path / "in.nc"))
    convert(tmp_path / "in.nc/tas", tmp_path / "one.zarr", "--expr", "tas=a*2")
    assert load(tmp_path / "one.zarr").tas.values.tolist() == (data.tas * 2).values.tolist()


def test_groups_and_variables_that_stop_short(tmp_path):
    with netCDF4.Dataset(tmp_path / "in.nc", "w") as file:
        file.createDimension("time", None)
        file.createVariable("long", "f4", ("time",))[:] = np.arange(9)
        inner = file.createGroup("inner")
        inner.createVariable("short", "i2", ("time",), fill_value=-5, chunksizes=[2])[:3] = [1, 2, 3]
        inner.createVariable("never", "i4", ("time",))
    convert(tmp_path / "in.nc", tmp_path / "out.zarr")
    with netCDF4.Dataset(tmp_path / "in.nc") as file:
        file.set_auto_mask(False)
        for path in ["long", "inner/short", "inner/never"]:
            assert_same(read(tmp_path / "out.zarr" / path), file[path][:], path)
            assert metadata(tmp_path / "out.zarr" / path)["dimension_names"] == ["time"]


FILTERS = [
    {},
    {"compression": "gzip"},
    {"compression": "gzip", "shuffle": True, "fletcher32": True},
    {"fletcher32": True},
    {"compression": "lzf"},
    {"compression": "szip", "compression_opts": ("nn", 8)},
    {"compression": "szip", "compression_opts": ("ec", 4), "shuffle": True},
    {**hdf5plugin.Zstd(), "shuffle": True},
    {**hdf5plugin.LZ4()},
    {**hdf5plugin.LZ4(nbytes=64)},
    {**hdf5plugin.Blosc("lz4")},
    {**hdf5plugin.Blosc("zstd", shuffle=hdf5plugin.Blosc.BITSHUFFLE)},
]


@pytest.mark.parametrize("libver", ["earliest", ("v110", "v114"), "latest"])
@pytest.mark.parametrize("seed", range(12))
def test_random_hdf5(tmp_path, seed, libver):
    """The unlimited axes choose the index: none a fixed array, one an extensible array, more a B-tree."""
    rng, paths = np.random.default_rng(seed), []
    with h5py.File(tmp_path / "in.h5", "w", libver=libver, userblock_size=pick(rng, [0, 0, 1024])) as file:
        for number in range(24):
            shape = tuple(int(size) for size in rng.integers(8, pick(rng, [12, 70]), rng.integers(1, 4)))
            dtype = np.dtype(pick(rng, "<>") + pick(rng, [*ALL_TYPES, "f2"]))
            options = {"fillvalue": pick(rng, [None, 3])}
            if rng.random() < 0.85:
                chunks = tuple(int(rng.integers(2, size + 1)) for size in shape[:-1]) + (pick(rng, [8, shape[-1]]),)
                maxshape = tuple(pick(rng, [size, size, size + 30, None]) for size in shape)
                options |= {"chunks": chunks, "maxshape": maxshape, **pick(rng, FILTERS)}
            paths.append(pick(rng, ["", "g/", "g/h/"]) + f"v{number}")
            dataset = file.create_dataset(paths[-1], shape, dtype, **options)
            part = pick(rng, [np.s_[:], np.s_[:], np.s_[: shape[0] // 2], np.s_[:0]])
            dataset[part] = random_values(rng, shape, dtype)[part]
    convert(tmp_path / "in.h5", tmp_path / "out.zarr")
    assert set(arrays(tmp_path / "out.zarr")) == set(paths)
    with h5py.File(tmp_path / "in.h5") as file:
        for path in paths:
            want = file[path]
            what = f"{path} {want.dtype} {want.shape} {want.chunks} {want.maxshape} {want._filters}"
            assert_same(read(tmp_path / "out.zarr" / path), want[...].astype(want.dtype.newbyteorder("=")), what)


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_rare_layouts_and_types(tmp_path, libver):
    values = np.arange(5000, dtype="i4").reshape(50, 100)
    with h5py.File(tmp_path / "in.h5", "w", libver=libver) as file:
        compact, early = h5py.h5p.create(h5py.h5p.DATASET_CREATE), h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        compact.set_layout(h5py.h5d.COMPACT)
        early.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
        file.create_dataset("compact", data=values[:4].astype(">f8"), dcpl=compact)
        file.create_dataset("implicit", data=values, chunks=(7, 9), dcpl=early)
        file.create_dataset("single", data=values, chunks=values.shape, compression="gzip")
        file.create_dataset("paged", data=values, chunks=(1, 2))
        file.create_dataset("grown", data=values, chunks=(1, 1), maxshape=(50, None), compression="gzip")
        file.create_dataset("deep", data=values, chunks=(1, 1), maxshape=(None, None))
        file.create_dataset("shrunk", data=values, chunks=(8, 8), maxshape=(None, 100)).resize((13, 60))
        masked = file.create_dataset("masked", data=values, chunks=(25, 100), compression="gzip")
        masked.id.write_direct_chunk((25, 0), (-values[25:]).tobytes(), filter_mask=1)
        file["scalar"], file["flags"], file["complex"] = 2.5, values % 3 == 0, values * (1 + 2j)
        file["fixed"], file["empty"] = np.array([b"one", b"three"]), np.zeros((0, 3))
        file.create_dataset("text", data=["Ærø", "", "b" * 300], dtype=h5py.string_dtype())
        file.create_dataset("packed", data=["a", "bc", "def"], dtype=h5py.string_dtype(), chunks=2, compression="gzip")
        file["x"] = np.arange(100.0)
        file["x"].make_scale()
        file["single"].dims[1].attach_scale(file["x"])
        file["single"].attrs.update({"note": "é", "pair": [1, 2], "fixed": np.bytes_("abc")})
    convert(tmp_path / "in.h5", tmp_path / "out.zarr")
    with h5py.File(tmp_path / "in.h5") as file:
        for name, dataset in file.items():
            want = dataset.asstr()[...] if dataset.dtype == object else dataset[...]
            assert read(tmp_path / "out.zarr" / name).tolist() == want.tolist(), name
    assert metadata(tmp_path / "out.zarr/single")["dimension_names"] == [None, "x"]
    assert node(tmp_path / "out.zarr/single").attrs.asdict() == {"note": "é", "pair": [1, 2], "fixed": "abc"}


@pytest.mark.parametrize("kind", ["virtual", "references", "filter", "link", "storage"])
def test_what_cannot_be_read_is_named_and_can_be_dropped(tmp_path, kind):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["good"] = np.arange(64)
        if kind == "virtual":
            layout = h5py.VirtualLayout((64,), "i8")
            layout[:] = h5py.VirtualSource("other.h5", "x", (64,))
            file.create_virtual_dataset("odd", layout)
        elif kind == "references":
            file.create_dataset("odd", data=[file["good"].ref], dtype=h5py.ref_dtype)
        elif kind == "filter":
            file.create_dataset("odd", data=np.arange(64.0), **hdf5plugin.Zfp())
        elif kind == "link":
            file["odd"] = h5py.ExternalLink("other.h5", "/x")
        else:
            file.create_dataset("odd", data=np.arange(64), external=str(tmp_path / "raw.bin"))
    message = fail(tmp_path / "in.h5", tmp_path / "out.zarr", status=DATA_AT_FAULT)
    assert "in.h5/odd" in message and "--drop" in message
    convert(tmp_path / "in.h5", tmp_path / "out.zarr", "--drop", "odd")
    assert list(arrays(tmp_path / "out.zarr")) == ["good"]


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("order", "<>")
def test_codec_keep_copies_the_compressed_chunks(tmp_path, zarr_format, order):
    values = np.arange(3000, dtype=order + "i4").reshape(30, 100)
    with h5py.File(tmp_path / "in.h5", "w") as file:
        dataset = file.create_dataset("v", data=values, chunks=(16, 64), compression="gzip", shuffle=True)
        stored = dataset.id.read_direct_chunk((16, 64))[1]
    convert(tmp_path / "in.h5", tmp_path / "out.zarr", "--codec", "keep", "--zarr-format", zarr_format)
    assert (tmp_path / "out.zarr/v" / {2: "1.1", 3: "c/1/1"}[zarr_format]).read_bytes() == stored
    assert read(tmp_path / "out.zarr/v").tolist() == values.tolist()


def test_strings_with_a_marker_are_masked(tmp_path):
    with netCDF4.Dataset(tmp_path / "in.nc", "w") as file:
        file.createVariable("name", str, [file.createDimension("x", 3)], fill_value="NA")[0] = "Oslo"
    convert(tmp_path / "in.nc", tmp_path / "out.zarr")
    xr.testing.assert_identical(load(tmp_path / "out.zarr"), xr.load_dataset(tmp_path / "in.nc"))

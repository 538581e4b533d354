"""GRIB against ecCodes, which writes the messages, and against cfgrib's names."""

import bz2
import gzip
import json
import subprocess
from pathlib import Path

import numpy as np
import pyproj
import pytest
import xarray as xr

import servers
from buckets import new_bucket
from grib_messages import GRIDS, PACKINGS, assembled, changed, decoded, eccodes, lat_lon, message, random_grid, sections
from support import BINARY, DATA_AT_FAULT, convert, fail

pytestmark = pytest.mark.usefixtures("in_own_folder")
CASES = [(edition, grid, packing) for edition in PACKINGS for grid in GRIDS for packing in PACKINGS[edition]]


def converted(messages, *flags, **options):
    Path("in.grib").write_bytes(b"".join(messages))
    convert("in.grib", "out.zarr", "--overwrite", *flags)
    return xr.open_datatree("out.zarr", engine="zarr", decode_coords="all", **options).load()


def by_cfgrib(path="in.grib"):
    return xr.open_dataset(path, engine="cfgrib", indexpath="", decode_timedelta=True).load()


def positions(field):
    if "latitude" in field.coords:
        return [own.transpose(*field.dims).values for own in xr.broadcast(field.longitude, field.latitude)]
    crs = pyproj.CRS(field.spatial_ref.attrs["crs_wkt"])
    degrees = crs.source_crs if crs.is_geographic else crs.geodetic_crs
    return pyproj.Transformer.from_crs(crs, degrees, always_xy=True).transform(*np.meshgrid(field.x, field.y))


def terrain(rng):
    """Values with smooth, rough and constant stretches, which take each of the entropy coder's options."""

    def make(count):
        values = np.cumsum(rng.normal(0, rng.choice([1e-3, 0.05, 3]), count)) + rng.choice([-40, 0, 280, 1e5])
        values[rng.integers(count) :][: count // 2] = values.min()
        values[rng.integers(count, size=3)] = values.max() + rng.choice([0.01, 30])
        return np.where(rng.random(count) < rng.choice([0, 0.3]), np.nan, values)

    return make


@pytest.mark.parametrize(("edition", "grid", "packing"), CASES)
def test_random_messages_have_eccodes_values_and_positions(edition, grid, packing):
    rng = np.random.default_rng(CASES.index((edition, grid, packing)))
    sample, keys = random_grid(grid, edition, rng)
    widths = [8, 16, 24] if packing == "grid_png" else range(2, 25)
    # ecCodes fails on a PNG that is larger than the raw values, so those repeat.
    values = (lambda count: np.resize(terrain(rng)(9), count)) if packing == "grid_png" else terrain(rng)
    written = [message(values, sample, keys, packing, int(rng.choice(widths)), step=step) for step in range(6)]
    (field,) = converted(written).data_vars.values()
    for step, own in enumerate(written):
        np.testing.assert_array_equal(field[step].values.ravel(), decoded(own)[0].astype(field.dtype))
    (lon, lat), (_, lons, lats) = positions(field[0]), decoded(written[0], "longitudes", "latitudes")
    assert np.abs((lon.ravel() - lons + 180) % 360 - 180).max() < 2e-3 and np.abs(lat.ravel() - lats).max() < 1e-4


@pytest.mark.parametrize("grid", ["regular_ll", "lambert"])
@pytest.mark.parametrize("mode", range(16))
def test_every_scanning_mode_gives_the_same_map(grid, mode):
    """ecCodes does not place every mode, so the order of the points is the WMO's table 3.4."""
    westward, northward, by_columns, alternating = (mode >> bit & 1 for bit in (3, 2, 1, 0))
    sample, keys = random_grid(grid, 2, np.random.default_rng(1))
    keys = lat_lon(northward=1) if grid == "regular_ll" else keys
    shape = keys.get("Nj", keys.get("Ny")), keys.get("Ni", keys.get("Nx"))
    plain = np.arange(np.prod(shape), dtype="f8").reshape(shape)
    _, lons, lats = decoded(message(plain, sample, keys), "longitudes", "latitudes")
    stored = plain[:: 2 * northward - 1, :: 1 - 2 * westward]
    stored = (stored.T if by_columns else stored).copy()
    ends = {"First": int(stored[0, 0])} | ({"Last": int(stored[-1, -1])} if grid == "regular_ll" else {})
    for end, point in ends.items():
        keys[f"longitudeOf{end}GridPointInDegrees"] = lons[point]
        keys[f"latitudeOf{end}GridPointInDegrees"] = lats[point]
    if alternating:
        stored[1::2] = stored[1::2, ::-1]
    (field,) = converted([changed(message(stored, sample, keys), scanningMode=mode << 4)]).data_vars.values()
    (lon, lat), points = positions(field), field.values.astype(int)
    np.testing.assert_allclose([lon % 360, lat], [lons[points] % 360, lats[points]], atol=1e-5)


@pytest.mark.parametrize("packing", PACKINGS[1][1:])
def test_a_smooth_field_in_second_order_packing_keeps_its_bits(packing):
    written = message(np.linspace(0, 1000, 1200), "regular_ll_sfc_grib1", lat_lon(30, 40), packing, 30)
    (field,) = converted([written]).data_vars.values()
    np.testing.assert_array_equal(field.values.ravel(), decoded(written)[0])


def test_integers_wider_than_the_header_shows_are_not_rounded():
    written = bytearray(message(np.linspace(0, 1000, 1200), grid=lat_lon(30, 40), packing="grid_second_order", bits=30))
    handle = eccodes.codes_new_from_message(bytes(written))
    written[eccodes.codes_get(handle, "offsetSection5") + 19] = 16
    Path("in.grib").write_bytes(written)
    assert "float32 would round" in fail("in.grib", "out.zarr", status=DATA_AT_FAULT)


def test_wide_integers_keep_their_bits():
    written = [message(lambda count: 1e5 + np.arange(count) / 1000, bits=32)]
    np.testing.assert_array_equal(converted(written).t.values.ravel(), decoded(written[0])[0])


def test_constant_and_empty_fields():
    packings = ["grid_simple", "grid_ccsds", "grid_jpeg", "grid_complex"]
    written = [message(2.5, packing=packing, step=step) for step, packing in enumerate(packings)]
    found = converted([*written, message(np.nan, step=9)]).t
    assert (found[:4] == 2.5).all() and found[4].isnull().all()


def test_fields_of_one_message_share_a_bitmap():
    values = np.where(np.arange(48) % 5 == 0, np.nan, np.arange(48.0))
    u, v = (sections(message(own, shortName=name)) for own, name in [(values, "10u"), (-values, "10v")])
    found = converted([assembled([*u.values(), v[4], v[5], b"\0\0\0\6\6\xfe", v[7]])])
    np.testing.assert_array_equal([found.u10.values.ravel(), found.v10.values.ravel()], [values, -values])


@pytest.mark.parametrize("edition", [1, 2])
def test_a_cube_is_cfgribs(edition):
    rng = np.random.default_rng(edition)
    members = {"productDefinitionTemplateNumber": 1} if edition == 2 else {}
    written = [
        message(
            rng.random(48),
            f"regular_ll_pl_grib{edition}",
            **members,
            number=number,
            dataDate=date,
            step=step,
            level=level,
            shortName=name,
        )
        for number in (2, 1)
        for date in (20240229, 20231231)
        for step in (0, 36)
        for level in (500, 1000, 850)
        for name in ("t", "z")
    ]
    found, expected = converted(written[1:], decode_timedelta=True).to_dataset(), by_cfgrib()
    xr.testing.assert_equal(found, expected)
    for name, variable in expected.variables.items():
        for key in ["units", "long_name", "standard_name", "positive"]:
            assert found[name].attrs.get(key) == variable.attrs.get(key), (name, key)


@pytest.mark.parametrize(("edition", "centre"), [(1, 98), (1, 7), (1, 78), (1, 34), (2, 98), (2, 7), (2, 78), (2, 85)])
def test_parameters_and_levels_have_eccodes_names(edition, centre):
    rng, expected, written = np.random.default_rng(centre), [], []
    for number in range(400):
        if edition == 1:
            keys = {"table2Version": rng.choice([1, 2, 3, 128, 140, 200, 201, 228]), "P1": 3, "P2": 6}
            keys |= {"indicatorOfParameter": rng.integers(1, 255), "timeRangeIndicator": rng.choice([0, 1, 2, 3, 4])}
            keys["P2"] = 3 if keys["timeRangeIndicator"] < 2 else 6
            keys |= {
                "indicatorOfTypeOfLevel": rng.choice([1, 100, 102, 105, 109, 200]),
                "level": rng.choice([0, 2, 10]),
            }
        else:
            keys = {"tablesVersion": rng.choice([4, 33, 35]), "discipline": rng.choice([0, 0, 0, 2, 10])}
            if rng.integers(2):
                keys |= {"productDefinitionTemplateNumber": 8, "typeOfStatisticalProcessing": rng.integers(4)}
                keys |= {"lengthOfTimeRange": rng.choice([1, 3, 6])}
            keys |= {"parameterCategory": rng.integers(8), "parameterNumber": rng.choice([*range(30), 192, 193, 196])}
            keys |= {"typeOfFirstFixedSurface": rng.choice([1, 8, 10, 100, 101, 103, 103, 105, 200])}
            keys |= {"scaleFactorOfFirstFixedSurface": 0, "scaledValueOfFirstFixedSurface": rng.choice([2, 10, 100])}
        keys = {key: int(value) for key, value in keys.items()}
        written.append(message(number, f"regular_ll_sfc_grib{edition}", centre=centre, **keys))
        handle = eccodes.codes_new_from_message(written[-1])
        names = ["cfVarName", "units", "name", "cfName", "typeOfLevel", "stepType", "endStep", "level"]
        expected.append({key: eccodes.codes_get(handle, key) for key in names})
    found = {}
    for node in converted(written, decode_timedelta=False).subtree:
        for name, variable in node.data_vars.items():
            corner = variable.isel(latitude=0, longitude=0)
            fields = (corner[index] for index in np.ndindex(corner.shape))
            found |= {int(field): (name, field) for field in fields if field.notnull()}
    assert sorted(found) == list(range(400))
    for number, own in enumerate(expected):
        name, field = found[number]
        attributes = [field.attrs.get(key, "unknown") for key in ["units", "long_name", "standard_name"]]
        assert attributes == [own["units"], own["name"], own["cfName"]], (name, own)
        assert name == own["cfVarName"] or name.startswith(own["cfVarName"] + "_"), (name, own)
        assert [field.GRIB_typeOfLevel, field.GRIB_stepType] == [own["typeOfLevel"], own["stepType"]], own
        assert [field.step, field[own["typeOfLevel"]]] == [own["endStep"], own["level"]], own


def accumulation(value, start, end, **keys):
    return message(value, centre=7, stepType="accum", shortName="tp", stepRange=f"{start}-{end}", **keys)


def test_fields_that_fit_no_cube_go_into_groups():
    written = [
        message(1, shortName="2t"),
        message(2, shortName="10u"),
        message(3, shortName="sp"),
        message(4, shortName="sp", grid=lat_lon(rows=3)),
        *(message(level, "regular_ll_pl_grib2", level=level) for level in (500, 850)),
    ]
    found = {
        f"{node.path}/{name}": own.max() for node in converted(written).subtree for name, own in node.data_vars.items()
    }
    assert found == {
        "/heightAboveGround/level_2/t2m": 1,
        "/heightAboveGround/level_10/u10": 2,
        "/surface/regular_ll_6x8/sp": 3,
        "/surface/regular_ll_3x8/sp": 4,
        "/isobaricInhPa/t": 850,
    }
    assert converted(written, "--var", "t2m").t2m.max() == 1
    assert converted(written, "--expr", "w=u10*2").w.max() == 4
    for path in ["in.grib/regular_ll_3x8/sp", "in.grib/surface/regular_ll_3x8/sp"]:
        assert convert(path, "-", "--expr", "max(a)")["result"] == 4
    assert convert("in.grib/u10", "-", "--expr", "max(a)")["result"] == 2


def test_no_field_of_one_place_is_dropped():
    found = converted([accumulation(9, 0, 9), accumulation(3, 6, 9), accumulation(6, 0, 6), accumulation(6, 0, 6)])
    assert (found.tp.values[:, 0, 0].tolist(), found.tp.GRIB_stepRange) == ([6, 3], "0-6 6-9")
    assert (found.tp_2.values[:, 0, 0].tolist(), found.tp_2.GRIB_stepRange) == ([6, 9], "0-6 0-9")
    found = converted([message(own, productDefinitionTemplateNumber=6, percentileValue=own) for own in (10, 90)])
    assert (found.t_percentileValue_10.max(), found.t_percentileValue_90.max()) == (10, 90)


def test_a_probability_is_not_in_the_units_of_its_event():
    found = converted([message(30, productDefinitionTemplateNumber=5, probabilityType=1, scaledValueOfUpperLimit=7)])
    (field,) = found.data_vars.values()
    assert field.units == "%" and "standard_name" not in field.attrs


def test_a_total_that_is_given_once_is_in_both_series():
    found = converted([accumulation(3, 0, 3), accumulation(9, 0, 9), accumulation(6, 3, 9)])
    assert [found[name].values[:, 0, 0].tolist() for name in ("tp", "tp_2")] == [[3, 6], [3, 9]]


def test_the_two_editions_make_one_series_and_a_lacking_day_is_missing():
    written = [
        message(day, f"regular_ll_pl_grib{day}", shortName="t", level=500, dataDate=20240100 + day) for day in (1, 2)
    ]
    found = converted([*written, message(7, "regular_ll_pl_grib2", shortName="q", level=500, dataDate=20240102)])
    np.testing.assert_array_equal([found.t[:, 0, 0], found.q[:, 0, 0]], [[1, 2], [np.nan, 7]])


def test_a_mean_and_a_spread_are_never_joined():
    for kind in (0, 4):
        keys = {"productDefinitionTemplateNumber": 2, "derivedForecast": kind, "dataDate": 20240101 + kind}
        Path(f"{kind}.grib").write_bytes(message(1, **keys))
    assert "derivedForecast" in fail("{day}.grib", "out.zarr", status=DATA_AT_FAULT)
    convert("0.grib", "out.zarr", "--append", "time")
    assert "derivedForecast" in fail("4.grib", "out.zarr", "--append", "time", status=DATA_AT_FAULT)


def test_valid_time_makes_one_series_of_accumulations():
    """Rain of 1 in each hour, from cycles at 6 and 18, as in ERA5. The hour that ends at midnight is the earlier day's."""
    for hour in (6, 18):
        fields = (accumulation(1, step, step + 1, dataDate=20240101, hour=hour) for step in range(12))
        Path(f"{hour:02}.grib").write_bytes(b"".join(fields))
        convert(f"{hour:02}.grib", "series.zarr", "--append", "valid_time")
    convert("*.grib", "series.nc", "--concat", "valid_time")
    stamps = subprocess.check_output(["cdo", "-s", "showtimestamp", "series.nc"], text=True).split()
    assert (len(stamps), stamps[0], stamps[-1]) == (24, "2024-01-01T07:00:00", "2024-01-02T06:00:00")
    flags = ["--select", "latitude=0,longitude=0", "--expr", "sum(tp, every='day')"]
    assert convert("series.zarr", "-", *flags)["result"] == [18, 6]


def write_cycles():
    for day in (1, 2):
        for step in (0, 3, 6):
            value, date = 10 * day + step, {"dataDate": 20240100 + day, "dataTime": 0}
            fields = [message(value, centre=7, shortName="2t", step=step, **date)]
            fields += [accumulation(value, 0, step, **date)] * (step > 0)
            Path(f"run/{day}").mkdir(parents=True, exist_ok=True)
            Path(f"run/{day}/gfs.pgrb2.f{step:03}").write_bytes(b"".join(fields))
            Path(f"run/{day}/gfs.pgrb2.f{step:03}.idx").write_text("1:0:d=2024:TMP:\n")


@pytest.mark.parametrize("source", [["run"], ["run/*/gfs*", "--concat", "time"], ["run/*/gfs*", "--concat", "step"]])
def test_forecast_cycles_become_time_by_step(source):
    write_cycles()
    assert convert(*source, "out.zarr")["warnings"] == []
    found = xr.open_zarr("out.zarr", decode_timedelta=True).isel(latitude=0, longitude=0)
    assert found.valid_time.dims == ("time", "step") and (found.valid_time == found.time + found.step).all()
    np.testing.assert_array_equal(found.t2m, [[10, 13, 16], [20, 23, 26]])
    np.testing.assert_array_equal(found.tp, [[np.nan, 13, 16], [np.nan, 23, 26]])


def test_cycles_are_appended_and_regridded():
    write_cycles()
    for day in (1, 2):
        convert(f"run/{day}/gfs*", "appended.zarr", "--append", "time", "--resolution", 1)
    convert("run", "whole.zarr", "--resolution", 1)
    xr.testing.assert_equal(xr.open_zarr("appended.zarr"), xr.open_zarr("whole.zarr"))


def test_cycles_in_a_bucket(tmp_path):
    write_cycles()
    with new_bucket(tmp_path / "server") as bucket:
        Path("run").rename(bucket / "run")
        for source in [[bucket.url("run")], [bucket.url("run/*/gfs*"), "--concat", "time"]]:
            found = bucket.convert(*source, "-", "--expr", "max(t2m, axis=(2, 3))")["result"]
            assert found == [[10, 13, 16], [20, 23, 26]]


def test_a_missing_or_repeated_file_is_reported():
    write_cycles()
    Path("run/1/gfs.pgrb2.f003").rename("moved")
    assert "t2m has only 5 of 6 fields" in convert("run", "out.zarr")["warnings"][0]
    Path("run/z.grib").write_bytes(message(99, centre=7, shortName="2t", dataDate=20240101, dataTime=0))
    assert "--duplicates" in fail("run", "-", "--expr", "nanmax(t2m)", status=DATA_AT_FAULT)
    for choice, greatest in [("first", 26), ("last", 99)]:
        flags = ["--concat", "time", "--duplicates", choice, "--expr", "nanmax(t2m)"]
        assert convert("run/*/gfs*", "run/z.grib", "-", *flags)["result"] == greatest


@pytest.mark.parametrize("edition", [1, 2])
def test_a_cut_or_damaged_message_is_an_error_with_its_offset(edition):
    first, second, third = (message(np.arange(48), f"regular_ll_sfc_grib{edition}", step=step) for step in range(3))
    damaged = [second[:cut] for cut in (1, 3, 9, 60, len(second) - 1)]
    for own in [b"GRIC" + second[4:], bytes(40) + second[40:], second[:-1] + b"8", second[:100] + second[120:]]:
        damaged += [own, own + third]
    for rest in damaged:
        Path("in.grib").write_bytes(first + rest)
        assert f"at byte {len(first)}" in fail("in.grib", "out.zarr", status=DATA_AT_FAULT)


def test_headings_and_padding_are_skipped():
    parts = [b"****0000007777****\nYGAB00 KWBN 292156\r\r\n", message(1), bytes(5000), message(2, step=1), b"\r\r\n\3"]
    assert converted(parts).t.values[:, 0, 0].tolist() == [1, 2]


@pytest.mark.parametrize("edition", [1, 2])
def test_spectral_fields_are_refused_by_name(edition):
    spectral = eccodes.codes_get_message(eccodes.codes_grib_new_from_samples(f"sh_pl_grib{edition}"))
    Path("in.grib").write_bytes(message(1, shortName="2t") + spectral)
    assert "spectral" in fail("in.grib", "out.zarr", status=DATA_AT_FAULT)
    convert("in.grib", "out.zarr", "--var", "t2m")


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress])
def test_compressed_files_are_joined(compress):
    for step in (0, 1):
        Path(f"{step}.grib2.z").write_bytes(compress(message(step + 5, step=step)))
    assert convert("*.z", "-", "--concat", "step", "--expr", "max(t, axis=(1, 2))")["result"] == [5, 6]


@pytest.mark.parametrize("style", ["ncep", "ecmwf", "stale"])
def test_an_index_spares_the_other_variables(tmp_path, style):
    rng, grid, names = np.random.default_rng(0), lat_lon(300, 400, step=0.125), ["t", "z", "u", "v", "w", "r", "q"]
    fields = [(name, level) for level in (200, 500, 850) for name in names] + [("2t", 2)]
    written = [message(rng.random, "regular_ll_pl_grib2", grid, shortName=name, level=level) for name, level in fields]
    offsets = np.cumsum([0, *map(len, written)]).tolist()
    Path("in.grib2").write_bytes(b"".join(written))
    if style == "ecmwf":
        entries = [{"param": name, "_offset": offset} for (name, _), offset in zip(fields, offsets, strict=False)]
        Path("in.index").write_text("\n".join(map(json.dumps, entries)))
    else:
        lines = [
            f"{n + 1}:{offsets[n]}:d=2024:{name.strip('2').upper()}:{level}:\n"
            for n, (name, level) in enumerate(fields)
        ]
        Path("in.grib2.idx").write_text("".join(lines[: -3 if style == "stale" else None]))
    with servers.web(tmp_path) as web:
        respond, sizes = web.respond, []
        web.respond = lambda request: (answer := respond(request), sizes.append(len(answer[2])))[0]
        convert(f"{web.url}/in.grib2", "out.zarr", "--var", "t2m")
    np.testing.assert_array_equal(xr.open_zarr("out.zarr").t2m.values.ravel(), decoded(written[-1])[0].astype("f4"))
    assert (sum(sizes) < 1.1 * len(written[-1])) == (style != "stale")


def test_100000_messages_fit_in_256_mib():
    parts = sections(message(np.arange(48)))
    with open("in.grib", "wb") as file:
        for step in range(100_000):
            file.write(assembled((parts | {4: parts[4][:18] + step.to_bytes(4) + parts[4][22:]}).values()))
    command = ["/usr/bin/time", "-f", "%M", BINARY, "in.grib", "out.zarr", "--max-memory", "256MiB", "-q"]
    assert int(subprocess.run(command, capture_output=True, check=True).stderr) < 256 * 1024
    assert xr.open_zarr("out.zarr").t.shape == (100_000, 6, 8)


def test_a_header_cannot_take_more_than_the_budget():
    huge = changed(message(1), Ni=16000, Nj=16000, numberOfDataPoints=16000**2)
    parts = sections(huge)
    Path("in.grib").write_bytes(assembled((parts | {5: parts[5][:5] + (16000**2).to_bytes(4) + parts[5][9:]}).values()))
    assert "--max-memory" in fail("in.grib", "out.zarr", "--max-memory", "64MiB", status=2)

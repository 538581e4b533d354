"""GRIB messages that ecCodes writes, on each grid and in each packing."""

import numpy as np
import pyproj  # noqa: F401  (before ecCodes, whose wheel has another PROJ)
import rasterio  # noqa: F401

import eccodes  # isort: skip

MISSING = 1e30
PACKINGS = {
    1: ["grid_simple", "grid_second_order", "grid_second_order_SPD1", "grid_second_order_SPD3"],
    2: [
        "grid_simple",
        "grid_complex",
        "grid_complex_spatial_differencing",
        "grid_ccsds",
        "grid_jpeg",
        "grid_png",
        "grid_ieee",
        "grid_second_order",
    ],
}
GRIDS = ["regular_ll", "regular_gg", "reduced_gg", "rotated_ll", "lambert", "polar_stereographic", "mercator"]


def corners(first, last):
    names = ["longitudeOfFirst", "latitudeOfFirst", "longitudeOfLast", "latitudeOfLast"]
    return {f"{name}GridPointInDegrees": float(value) for name, value in zip(names, [*first, *last], strict=False)}


def lat_lon(rows=6, columns=8, west=10.0, south=40.0, step=0.5, westward=0, northward=0):
    lons, lats = [west, west + step * (columns - 1)], [south + step * (rows - 1), south]
    first, last = zip(lons[:: 1 - 2 * westward], lats[:: 1 - 2 * northward], strict=True)
    steps = {"iDirectionIncrementInDegrees": step, "jDirectionIncrementInDegrees": step}
    scanning = {"iScansNegatively": westward, "jScansPositively": northward}
    return {"Ni": columns, "Nj": rows} | scanning | corners(first, last) | steps


def random_grid(name, edition, rng):
    """A sample's name, and the keys to set. ecCodes places projected grids only if they run east and north."""
    rows, columns = int(rng.integers(16, 40)), int(rng.integers(16, 60))
    directions = {"westward": int(rng.integers(2)), "northward": int(rng.integers(2))}
    if name.endswith("gg"):
        return f"{name}_{'pl_32' if name == 'reduced_gg' else 'sfc'}_grib{edition}", {}
    if name.endswith("ll"):
        west, south = rng.integers(-170, 300) if name == "regular_ll" else -6, rng.integers(-30, 30)
        keys = lat_lon(rows, columns, float(west), float(south), 0.25, **directions)
        if name == "rotated_ll":
            keys |= {"latitudeOfSouthernPoleInDegrees": -40.0, "longitudeOfSouthernPoleInDegrees": 10.0}
        return f"{name}_sfc_grib{edition}", keys
    keys = {"gridType": name, "Nx": columns, "Ny": rows, "iScansNegatively": 0, "jScansPositively": 1}
    keys |= {"shapeOfTheEarth": int(rng.choice([0, 6] if name[0] == "p" else [0, 5, 6]))} if edition == 2 else {}
    steps = {"DxInMetres": 12000, "DyInMetres": 9000}
    if name == "lambert":
        keys |= steps | corners([240, 25], []) | {"LoVInDegrees": 262.5, "Latin1InDegrees": 33, "Latin2InDegrees": 45}
        keys |= {"LaDInDegrees": 33} if edition == 2 else {}
    elif name == "polar_stereographic":
        keys |= steps | corners([225, 40], []) | {"orientationOfTheGridInDegrees": 255, "projectionCentreFlag": 0}
        keys |= {"LaDInDegrees": 60} if edition == 2 else {}
    else:
        keys |= {"DiInMetres": 12000, "DjInMetres": 9000, "LaDInDegrees": 20} | corners([150, 10], [156, 13])
        keys |= {"orientationOfTheGrid": 0} if edition == 2 else {}
    return f"regular_ll_sfc_grib{edition}", keys


def message(values=None, sample="regular_ll_sfc_grib2", grid=None, packing=None, bits=16, **keys):
    """The bytes of a message. `values` is an array, or makes one of a length. NaN is missing."""
    handle = eccodes.codes_grib_new_from_samples(sample)
    grid = lat_lon() if grid is None else grid
    for key, value in (grid | keys).items():
        eccodes.codes_set(handle, key, value)
    count = grid.get("Ni", grid.get("Nx", 0)) * grid.get("Nj", grid.get("Ny", 0))
    count = count or eccodes.codes_get(handle, "numberOfPoints")
    values = np.ravel(values(count) if callable(values) else np.broadcast_to(np.ravel(values), count)).astype("f8")
    if np.isnan(values).any():
        eccodes.codes_set_key_vals(handle, {"missingValue": MISSING, "bitmapPresent": 1})
    eccodes.codes_set(handle, "bitsPerValue", bits)
    eccodes.codes_set_values(handle, np.nan_to_num(values, nan=MISSING))
    if packing:
        eccodes.codes_set(handle, "packingType", packing)
    written = eccodes.codes_get_message(handle)
    eccodes.codes_release(handle)
    return written


def decoded(written, *keys):
    """A message's values as ecCodes reads them, and then the arrays of these keys."""
    handle = eccodes.codes_new_from_message(written)
    eccodes.codes_set(handle, "missingValue", MISSING)
    values = eccodes.codes_get_values(handle)
    found = [np.where(values == MISSING, np.nan, values), *(eccodes.codes_get_array(handle, key) for key in keys)]
    eccodes.codes_release(handle)
    return found


def changed(written, **keys):
    handle = eccodes.codes_new_from_message(written)
    for key, value in keys.items():
        eccodes.codes_set(handle, key, value)
    written = eccodes.codes_get_message(handle)
    eccodes.codes_release(handle)
    return written


def sections(written):
    """The sections of a message of GRIB 2, by number."""
    found, place = {}, 16
    while place < len(written) - 4:
        end = place + int.from_bytes(written[place : place + 4])
        found[written[place + 4]], place = written[place:end], end
    return found


def assembled(parts, discipline=0):
    """A message of GRIB 2 with these sections."""
    body = b"".join(parts) + b"7777"
    return b"GRIB\0\0" + bytes([discipline, 2]) + (16 + len(body)).to_bytes(8) + body

"""Random polygons, and files of them."""

import json
from pathlib import Path

import numpy as np
import shapely


def star(rng, centre, radius):
    angles = np.sort(rng.uniform(0, 2 * np.pi, rng.integers(3, 14)))
    corners = centre + radius * rng.uniform(0.3, 1, (len(angles), 1)) * np.c_[np.cos(angles), np.sin(angles)]
    return shapely.make_valid(shapely.Polygon(corners), method="structure")


def random_polygons(bounds, pixel, count=60, seed=0):
    """Polygons that overlap and reach past the bounds: plain, with holes, in parts, slivers, and under a pixel."""
    rng, polygons = np.random.default_rng(seed), []
    for number in range(count):
        centre = rng.uniform(np.add(bounds[:2], pixel), np.subtract(bounds[2:], pixel))
        disc = shapely.Point(centre).buffer(pixel * rng.uniform(2, 9))
        kinds = [
            star(rng, centre, pixel * 12) | shapely.Point(centre).buffer(pixel / 3),
            disc - star(rng, centre, pixel * 1.5),
            disc | star(rng, centre + 14 * pixel, pixel * 4),
            shapely.Polygon(centre + pixel * np.array([[0, 0], [11, 7], [11, 7.002]])),
            shapely.Point(centre).buffer(pixel / 20),
        ]
        polygons.append(kinds[number % 5])
    return polygons


def features(polygons, **columns):
    columns = columns or {"id": range(len(polygons))}
    return [
        {
            "type": "Feature",
            "properties": {name: column[place] for name, column in columns.items()},
            "geometry": None if polygon is None else polygon.__geo_interface__,
        }
        for place, polygon in enumerate(polygons)
    ]


def write_geojson(path, polygons, epsg=None, **columns):
    crs = {"crs": {"type": "name", "properties": {"name": f"urn:ogc:def:crs:EPSG::{epsg}"}}} if epsg else {}
    Path(path).write_text(json.dumps({"type": "FeatureCollection", "features": features(polygons, **columns)} | crs))
    return path

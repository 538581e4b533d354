//! The keys are those that GDAL reads as the same CRS, and the parameters those that pyproj gives.

use serde_json::{Value, json};

use super::keys::*;
use super::{GeoKeyTags, geo_keys, wkt_of_code, wkt_of_proj_string, wkt_of_projjson};
use crate::conventions::crs::built_wkt;

fn tags(wkt: &str) -> GeoKeyTags {
    geo_keys(Some(wkt), false).unwrap()
}

fn key(tags: &GeoKeyTags, key: u16) -> Option<f64> {
    let &[_, tag, _, value] = tags.directory.as_chunks().0[1..].iter().find(|entry| entry[0] == key)?;
    Some(if tag == DOUBLE_PARAMETERS { tags.doubles[usize::from(value)] } else { value.into() })
}

#[track_caller]
fn assert_keys(wkt: &str, expected: &[(u16, f64)]) {
    let tags = tags(wkt);
    for &(id, value) in expected {
        assert_eq!(key(&tags, id), Some(value), "key {id} of {wkt}");
    }
}

#[track_caller]
fn assert_cited(wkt: &str) {
    assert_keys(wkt, &[(MODEL_TYPE, 32767.0)]);
    assert_eq!(tags(wkt).ascii, format!("{WKT_CITATION}{wkt}|"));
}

fn of_cf(mapping: &Value, unit: Option<f64>) -> Option<String> {
    built_wkt(mapping.as_object().unwrap(), unit)
}

#[test]
fn a_true_code_is_enough() {
    assert_eq!(geo_keys(None, true).unwrap().directory, [1, 1, 0, 1, 1025, 0, 1, 2]);
    assert_eq!(
        tags(&wkt_of_code(4326).unwrap()).directory,
        [1, 1, 0, 3, 1024, 0, 1, 2, 1025, 0, 1, 1, 2048, 0, 1, 4326]
    );
    for code in [32633, 3857, 3413, 2263, 27572, 2053] {
        assert_keys(&wkt_of_code(code).unwrap(), &[(MODEL_TYPE, 1.0), (PROJECTED_CRS, code.into())]);
    }
    assert_keys(&wkt_of_code(7415).unwrap(), &[(PROJECTED_CRS, 28992.0), (VERTICAL_CRS, 5709.0)]);
    assert_keys(&wkt_of_proj_string("+proj=utm +zone=19 +south +datum=WGS84").unwrap(), &[(PROJECTED_CRS, 32719.0)]);
}

#[test]
fn what_keys_cannot_say_is_cited() {
    let utm = wkt_of_code(32633).unwrap();
    assert_cited(&utm.replace("500000", "400000"));
    assert_cited(&utm.replace("\"7030\"]]", "\"7030\"]],TOWGS84[1,2,3,0,0,0,0]"));
    assert_cited(&format!("{utm},VERTCS[\"NAP\",VDATUM[\"NAP\"],UNIT[\"Meter\",1.0]]"));
    assert_cited(&wkt_of_proj_string("+proj=geos +h=35786023 +sweep=x +ellps=GRS80").unwrap());
    let long = wkt_of_proj_string("+proj=moll").unwrap().replace("unknown", &"x".repeat(2000));
    for wkt in [&long, "EPSG:4326"] {
        assert!(geo_keys(Some(wkt), false).unwrap_err().to_string().contains("--crs"));
    }
}

#[test]
fn parameters_keep_their_units_meridian_and_shift() {
    let text = "+proj=lcc +lat_1=40 +lat_0=40 +x_0=1000 +ellps=intl +pm=2.5 +towgs84=1,2,3,4,5,6,-20.489 +units=km";
    let wkt = wkt_of_proj_string(text).unwrap();
    assert_keys(&wkt, &[(METHOD, 9.0), (3081, 40.0), (3082, 1.0), (LINEAR_UNITS, 9036.0), (2061, 2.5), (2059, 297.0)]);
    assert!(tags(&wkt).doubles.windows(7).any(|terms| terms == [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, -20.489]));
}

#[test]
fn a_cf_false_origin_is_in_the_unit_of_the_coordinates() {
    let mapping = json!({
        "grid_mapping_name": "polar_stereographic", "latitude_of_projection_origin": -90, "standard_parallel": -71,
        "straight_vertical_longitude_from_pole": 100, "false_easting": 2, "earth_radius": 6371229,
    });
    let wkt = of_cf(&mapping, Some(1000.0)).unwrap();
    assert_keys(&wkt, &[(METHOD, 15.0), (3081, -71.0), (3095, 100.0), (3082, 2000.0), (SEMI_MINOR_AXIS, 6371229.0)]);
    assert_eq!(of_cf(&mapping, None), None);
    for (name, value) in [("standard_parallel", 71.0), ("earth_radius", 6371.229), ("grid_rotation", 5.0)] {
        let mut changed = mapping.clone();
        changed[name] = value.into();
        assert_eq!(of_cf(&changed, Some(1.0)), None, "{name}");
    }
}

#[test]
fn what_is_not_understood_gives_no_wkt() {
    for rest in
        ["+nadgrids=a.gsb", "+axis=wsu", "+lon_0=9d30", "+lat_ts=5", "+ellps=other", "+k=1 +k_0=2", "+units=rod"]
    {
        assert_eq!(wkt_of_proj_string(&format!("+proj=tmerc {rest}")), None, "{rest}");
    }
    let axis = |direction| json!({"name": "", "direction": direction, "unit": "degree"});
    let mut crs = json!({
        "type": "GeographicCRS", "name": "unknown",
        "datum": {"name": "unknown", "ellipsoid": {"name": "unknown", "radius": 1737400}},
        "coordinate_system": {"subtype": "ellipsoidal", "axis": [axis("east"), axis("north")]},
    });
    assert_keys(&wkt_of_projjson(&crs).unwrap(), &[(MODEL_TYPE, 2.0), (SEMI_MAJOR_AXIS, 1737400.0)]);
    crs["deformation_models"] = json!([{"name": "some"}]);
    assert_eq!(wkt_of_projjson(&crs), None);
}

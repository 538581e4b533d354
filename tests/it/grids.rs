//! A map's place on the Earth, and a variable's units and valid range, through chains of flags.

use std::fs;

use serde_json::json;

use crate::Desk;
use crate::support::{metadata, write_group};

/// A group of one map of 8 by 6 pixels of 10 m, which only the group's GeoZarr attributes place.
fn placed_by_its_group() -> Desk {
    let desk = Desk::new();
    write_group(&desk.path("in"));
    let mut root = metadata(&desk.path("in"));
    root["attributes"] = json!({"proj:code": "EPSG:32633", "spatial:transform": [10, 0, 1000, 0, -10, 5000]});
    fs::write(desk.path("in/zarr.json"), root.to_string()).unwrap();
    desk.array("in/v", &[("y", 8, 4), ("x", 6, 4)], json!({}), |at| (at[0] * 6 + at[1]) as u16);
    desk
}

#[test]
fn a_transform_from_the_group_follows_a_selection_into_a_result_and_a_pyramid() {
    let desk = placed_by_its_group();
    let moved = json!([10.0, 0.0, 1020.0, 0.0, -10.0, 4960.0]);
    desk.ok("in computed --select y=4:,x=2: --each a*2");
    assert_eq!(metadata(&desk.path("computed/v"))["attributes"]["spatial:transform"], moved);
    desk.ok("in levels --select y=4:,x=2: --pyramid 2");
    assert_eq!(metadata(&desk.path("levels"))["attributes"]["multiscales"]["layout"][0]["spatial:transform"], moved);
}

#[test]
fn every_spelling_of_a_transform_follows_a_selection_in_its_own_form() {
    let desk = Desk::new();
    let attributes = json!({
        "GeoTransform": "1000 10 0 5000 0 -10",
        "proj:transform": [10, 0, 1000, 0, -10, 5000, 0, 0, 1],
        "proj:shape": [8, 6],
        "proj:bbox": [1000, 4920, 1060, 5000],
    });
    desk.array("in", &[("y", 8, 4), ("x", 6, 4)], attributes, |_| 1);
    desk.ok("in out --select y=4:,x=2:5");
    let want = json!({
        "GeoTransform": "1020.0 10.0 0.0 4960.0 0.0 -10.0",
        "proj:transform": [10.0, 0.0, 1020.0, 0.0, -10.0, 4960.0, 0, 0, 1],
        "proj:shape": [4, 3],
        "proj:bbox": [1020.0, 4920.0, 1050.0, 4960.0],
        "spatial:transform": [10.0, 0.0, 1020.0, 0.0, -10.0, 4960.0],
    });
    let found = metadata(&desk.path("out"));
    for (key, value) in want.as_object().unwrap() {
        assert_eq!(&found["attributes"][key], value, "{key}");
    }
}

#[test]
fn an_attribute_that_is_set_by_hand_comes_after_the_changes_of_other_flags() {
    let desk = Desk::new();
    let attributes = json!({"units": "K", "scale_factor": 0.5, "add_offset": 100.0, "valid_range": [2, 10]});
    desk.array("in", &[("x", 4, 4)], attributes, |at| 2 + at[0] as u16);
    desk.ok("in unpacked --unpack --attr units=degC");
    let found = desk.read("unpacked").attributes;
    assert_eq!([&found["units"], &found["valid_range"]], [&json!("degC"), &json!([101.0, 105.0])]);
    assert!(found.get("scale_factor").is_none());
    desk.ok("in bare --unpack --attr units= --attr valid_range=");
    let found = desk.read("bare").attributes;
    assert!(found.get("units").is_none() && found.get("valid_range").is_none(), "{found:?}");
}

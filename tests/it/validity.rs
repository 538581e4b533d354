//! What is missing stays missing, each variable is treated by its role, and a result states its own grid.

use serde_json::{Value, json};

use crate::Desk;
use crate::support::{metadata, write_group};

const WGS_84: &str = "http://www.opengis.net/def/crs/EPSG/0/4326";

impl Desk {
    fn described_row(&self, path: &str, attributes: Value, values: &[u16]) {
        self.array(path, &[("i", values.len(), 2)], attributes, |at| values[at[0]]);
    }

    fn printed(&self, input: &str, expression: &str) -> String {
        self.ok(&format!("{input} - --expr '{expression}'")).trim().to_owned()
    }

    /// A group with the map `v`, whose coordinates are 10 apart and whose transform is that of another map.
    fn stale_map(&self, attributes: Value, value: impl Fn(&[usize]) -> u16) {
        write_group(&self.path("in"));
        self.array("in/v", &[("y", 2, 2), ("x", 4, 2)], attributes, value);
        self.array("in/y", &[("y", 2, 2)], json!({}), |at| [95, 85][at[0]]);
        self.array("in/x", &[("x", 4, 4)], json!({}), |at| 25 + 10 * at[0] as u16);
        self.array("in/spatial_ref", &[], json!({"crs_wkt": "EPSG:32633", "GeoTransform": "0 10 0 100 0 -10"}), |_| 0);
    }
}

#[test]
fn a_test_of_a_missing_element_is_missing() {
    let desk = Desk::new();
    desk.described_row("in", json!({"_FillValue": 9, "valid_max": 50}), &[9, 0, 5, 60]);
    for (expression, want) in [
        ("a > 0", "[NaN, false, true, NaN]"),
        ("where(a > 0, 1, 2)", "[NaN, 2, 1, NaN]"),
        ("(a > 0) & isfinite(a)", "[false, false, true, false]"),
        ("a & 4", "[NaN, 0, 4, NaN]"),
        ("nansum(a > 0)", "1"),
        ("sum(a > 0)", "NaN"),
        ("nanmean(a > 0)", "0.5"),
        ("any(a > 0)", "true"),
        ("any(a > 7)", "NaN"),
    ] {
        assert_eq!(desk.printed("in", expression), want, "{expression}");
    }
    assert_eq!(desk.printed("in --numpy", "a > 0"), "[false, false, true, false]");
}

#[test]
fn a_free_marker_is_declared_only_if_it_is_stored() {
    let desk = Desk::new();
    desk.described_row("in", json!({"_FillValue": 9}), &[9, 0, 5]);
    desk.refused("in out --expr a>0", 1, "--dtype u8");
    desk.ok("in gaps --expr a>0 --dtype u8");
    desk.ok("in whole --expr a[1:]>0 --dtype u8");
    let (gaps, whole) = (desk.read("gaps"), desk.read("whole"));
    assert_eq!((&gaps.attributes["_FillValue"], desk.values("gaps")), (&json!(255), vec![255.0, 0.0, 1.0]));
    assert_eq!((whole.attributes.get("_FillValue"), desk.values("whole")), (None, vec![0.0, 1.0]));
}

#[test]
fn a_cast_keeps_an_invalid_value_missing() {
    let desk = Desk::new();
    desk.described_row("in", json!({"valid_max": 255}), &[4, 3000]);
    desk.refused("in out --dtype u8 --out-of-range clamp", 1, "--nodata");
    desk.ok("in out --dtype u8 --nodata 0");
    assert_eq!(desk.printed("out", "a"), "[4.0, NaN]");
}

#[test]
fn an_alpha_band_hides_in_levels_and_becomes_a_mask_when_it_is_left_out() {
    let desk = Desk::new();
    write_group(&desk.path("in"));
    let attributes = json!({"color_interpretation": ["gray", "alpha"], "proj:code": "EPSG:32633"});
    let value = |at: &[usize]| [[0, 30, 60, 90], [0, 9, 9, 9]][at[0]][at[1] * 2 + at[2]];
    desk.array("in/v", &[("band", 2, 1), ("y", 2, 2), ("x", 2, 2)], attributes, value);
    desk.ok("in levels --pyramid 2");
    assert_eq!(desk.values("levels/1/v")[0], 60.0);
    desk.ok("in grey --select band=0");
    assert_eq!(desk.printed("grey", "v"), "[[NaN, 30.0], [60.0, 90.0]]");
    desk.refused("grey/v alone", 1, "--nodata");
    desk.ok("grey/v alone --nodata 7");
    assert_eq!(desk.values("alone"), [7.0, 30.0, 60.0, 90.0]);
}

#[test]
fn gdal_and_we_agree_on_what_a_fill_value_hides() {
    let desk = Desk::new();
    let value = |at: &[usize]| [0, 1, 2, 5][at[0] * 2 + at[1]];
    desk.array("in", &[("y", 2, 2), ("x", 2, 1)], json!({"_CRS": {"url": WGS_84}}), value);
    assert_eq!(desk.printed("in", "nanmin(a)"), "1.0");
    desk.ok("in out --expr 255-raw(a) --dtype u8");
    assert_eq!(metadata(&desk.path("out"))["fill_value"], 252);
    assert_eq!(desk.values("out"), [255.0, 254.0, 253.0, 250.0]);
}

#[test]
fn an_append_does_not_store_a_value_that_gdal_would_hide() {
    let desk = Desk::new();
    for (name, value) in [("first", 1), ("second", 255)] {
        desk.array(name, &[("t", 1, 1), ("y", 2, 2), ("x", 2, 2)], json!({"proj:code": "EPSG:4326"}), |_| value);
    }
    let flags = "out --expr a+0 --dtype u8 --append t";
    desk.ok(&format!("first {flags}"));
    desk.refused(&format!("second {flags}"), 1, "--fill-value 255");
    desk.ok(&format!("second {flags} --fill-value 255"));
    assert_eq!(desk.values("out"), [[1.0; 4], [255.0; 4]].concat());
}

#[test]
fn a_single_array_states_the_grid_that_its_coordinates_gave() {
    let desk = Desk::new();
    desk.stale_map(json!({"grid_mapping": "spatial_ref"}), |_| 1);
    for (out, command) in [("copy", "in/v copy"), ("result", "in result --expr v*0.5")] {
        desk.ok(command);
        let attributes = desk.read(out).attributes;
        assert_eq!(attributes["spatial:transform"], json!([10.0, 0.0, 20.0, 0.0, -10.0, 100.0]));
        assert_eq!((&attributes["proj:code"], attributes.get("grid_mapping")), (&json!("EPSG:32633"), None));
        assert!(attributes["_CRS"]["wkt"].as_str().unwrap().contains("UTM zone 33N"));
    }
}

#[test]
fn areas_are_summed_and_possible_classes_are_not_averaged() {
    let desk = Desk::new();
    desk.stale_map(json!({"cell_measures": "area: area"}), |at| 10 + 80 * (at[1] % 2) as u16);
    desk.array("in/area", &[("y", 2, 2), ("x", 4, 4)], json!({"units": "m2"}), |at| 1 + at[1] as u16);
    desk.ok("in levels --pyramid 2");
    assert_eq!((desk.values("levels/1/v"), desk.values("levels/1/area")), (vec![10.0, 10.0], vec![6.0, 14.0]));
    desk.ok("in blocks --each 'max(a - 1, axis=x, every=3)'");
    assert_eq!(desk.values("blocks/v"), [89.0; 4]);
    assert_eq!(desk.values("blocks/area"), [6.0, 4.0, 6.0, 4.0]);
}

#[test]
fn a_difference_keeps_its_units_and_units_are_text() {
    let desk = Desk::new();
    desk.described_row("in", json!({"units": "K"}), &[1, 2]);
    desk.ok("in out --expr d=a-mean(a) --expr c=a-273.15 --expr f=a/9 --attr f@units=1");
    let units = ["d", "c", "f"].map(|name| desk.read(&format!("out/{name}")).attributes.get("units").cloned());
    assert_eq!(units, [Some(json!("K")), None, Some(json!("1"))]);
}

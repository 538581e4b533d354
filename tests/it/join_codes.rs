//! Joins of codes, masks and bands.

use serde_json::{Value, json};

use crate::Desk;
use crate::support::{metadata, write_group};

/// Writes a group whose `v` holds 0 and 65535, and has a scalar `depth`.
fn input(desk: &Desk, name: &str, depth: u16, mut attributes: Value) {
    write_group(&desk.path(name));
    attributes["coordinates"] = "depth".into();
    desk.array(&format!("{name}/v"), &[("band", 2, 2)], attributes, |at| at[0] as u16 * u16::MAX);
    desk.array(&format!("{name}/depth"), &[], json!({}), |_| depth);
}

#[test]
fn integers_take_a_marker_that_no_input_holds() {
    let desk = Desk::new();
    input(&desk, "a", 1, json!({"_FillValue": 0}));
    input(&desk, "b", 2, json!({"_FillValue": 65535}));
    desk.ok("a b out --concat depth");
    let marker = f64::from(u32::MAX);
    assert_eq!(metadata(&desk.path("out/v"))["data_type"], "uint32");
    assert_eq!(desk.read("out/v").values, [marker, 65535.0, 0.0, marker]);
}

#[test]
fn an_input_without_a_mask_hides_nothing() {
    let desk = Desk::new();
    input(&desk, "a", 1, json!({"ancillary_variables": "mask"}));
    input(&desk, "b", 2, json!({}));
    let flags = json!({"flag_values": [0, 1], "flag_meanings": "nodata valid"});
    desk.array("a/mask", &[("band", 2, 2)], flags, |at| at[0] as u16);
    desk.ok("b a out --concat depth");
    assert_eq!(desk.read("out/mask").values, [0.0, 1.0, 1.0, 1.0]);
    assert_eq!(metadata(&desk.path("out/v"))["attributes"]["ancillary_variables"], "mask");
    for name in ["a", "b"] {
        desk.ok(&format!("{name} store --concat depth --append depth"));
    }
    assert_eq!(desk.read("store/mask").values, [0.0, 1.0, 1.0, 1.0]);
}

#[test]
fn bands_and_codes_of_other_meanings_are_refused() {
    for (key, one, other) in [
        ("color_interpretation", json!(["red", "blue"]), json!(["blue", "red"])),
        ("band_units", json!(["m", "K"]), json!(["ft", "K"])),
        ("category_names", json!(["sea"]), json!(["land"])),
        ("positive", json!("up"), json!("down")),
    ] {
        let desk = Desk::new();
        input(&desk, "a", 1, json!({key: one}));
        input(&desk, "b", 2, json!({key: other}));
        desk.refused("a b out --concat depth", 1, key);
    }
}

#[test]
fn an_inputs_scalar_coordinate_wins_over_its_name() {
    let desk = Desk::new();
    input(&desk, "in_1_a", 50, json!({}));
    input(&desk, "in_2_a", 25, json!({}));
    desk.ok("in_{depth}_a sorted");
    assert_eq!(desk.read("sorted/depth").values, [25.0, 50.0]);
    desk.ok("in_{depth}_{run} stacked");
    assert_eq!(desk.read("stacked/depth").values, [50.0, 25.0]);
}

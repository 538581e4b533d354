//! The formats of microscopes, plates, and their labels and tables.

use std::fs;

use serde_json::{Value, json};

use crate::Desk;
use crate::support::metadata;

fn counted(times: f64) -> impl Iterator<Item = f64> {
    (1..=48).map(move |value| f64::from(value) * times)
}

fn scale(desk: &Desk, image: &str) -> Value {
    let image = metadata(&desk.path(image));
    image["attributes"]["ome"]["multiscales"][0]["datasets"][0]["coordinateTransformations"][0]["scale"].clone()
}

#[test]
fn each_format_becomes_an_image_with_its_pixel_size() {
    for (name, channels, sizes) in [
        ("plane.mrc", &[1.0][..], json!([2.0, 3.0])),
        ("plane.n5", &[1.0], json!([2.0, 3.0])),
        ("plane.ims", &[1.0, 2.0], json!([1.0, 2.0, 3.0])),
        ("slide.svs", &[1.0; 3], json!([1.0, 0.25, 0.25])),
    ] {
        let desk = Desk::new();
        let report = desk.report(&format!("FIXTURES/inputs/{name} out --pyramid 2"));
        assert_eq!(
            desk.read("out/0").values,
            Vec::from_iter(channels.iter().flat_map(|&times| counted(times))),
            "{name}"
        );
        assert_eq!(scale(&desk, "out"), sizes, "{name}");
        assert_eq!(report["warnings"].to_string().contains("label (8 by 6)"), name == "slide.svs");
        desk.ok(&format!("--compare FIXTURES/inputs/{name} out"));
    }
    assert!(Desk::new().values("FIXTURES/inputs/arrays.npz/v").into_iter().eq(counted(1.0)));
}

#[test]
fn ome_06_is_read_and_a_copy_keeps_it() {
    let desk = Desk::new();
    desk.ok("FIXTURES/inputs/plane.mrc in");
    let (mut root, axes) =
        (metadata(&desk.path("in")), json!([{"name": "y", "type": "space"}, {"name": "x", "type": "space"}]));
    let steps = json!([{"type": "translation", "translation": [1, 1]}, {"type": "scale", "scale": [5, 7]}]);
    let transform =
        json!({"type": "sequence", "input": {"path": "0"}, "output": {"name": "own"}, "transformations": steps});
    let image = json!({"coordinateSystems": [{"name": "own", "axes": axes}], "datasets": [{"path": "0", "coordinateTransformations": [transform]}]});
    root["attributes"] = json!({"ome": {"version": "0.6", "multiscales": [image]}});
    fs::write(desk.path("in/zarr.json"), root.to_string()).unwrap();
    desk.ok("in copy");
    assert_eq!(metadata(&desk.path("copy"))["attributes"], root["attributes"]);
    desk.ok("in cut --sel y=5..5,x=14..21");
    assert_eq!((desk.read("cut/0").values, scale(&desk, "cut")), (vec![2.0, 3.0], json!([5.0, 7.0])));
}

#[test]
fn files_become_a_plate_with_labels_and_a_table() {
    let desk = Desk::new();
    for (name, base) in [("A01_1_a", 0), ("A01_1_b", 10), ("C02_3_a", 1), ("C02_3_b", 20)] {
        desk.array(&format!("in/{name}"), &[("y", 2, 2), ("x", 2, 2)], json!({}), |at| {
            base + (2 * at[0] + at[1]) as u16
        });
    }
    desk.ok("in/{well}_{field}_{c} plate --pyramid 2");
    let wells = &metadata(&desk.path("plate"))["attributes"]["ome"]["plate"]["wells"];
    assert_eq!(wells[1], json!({"path": "C/2", "rowIndex": 2, "columnIndex": 1}));
    desk.ok("plate labelled --each a[0]>1 --as-label bright");
    assert_eq!(desk.read("labelled/C/2/3/labels/bright/0").values, [0.0, 1.0, 1.0, 1.0]);
    assert_eq!(
        desk.ok("labelled - --format csv --each mean(b,by=bright)"),
        "well,field,channel,bright,data\nA1,1,b,0,10.5\nA1,1,b,1,12.5\nC2,3,b,0,20.0\nC2,3,b,1,22.0\n"
    );
    fs::remove_dir_all(desk.path("in/C02_3_b")).unwrap();
    desk.refused("in/{well}_{field}_{c} less", 1, "--allow-gaps");
}

//! 64-bit integers with a marker, which `float64` would round.

use std::fs;

use serde_json::{Value, json};

use crate::Desk;
use crate::support::{metadata, write_group};

/// Its nearest `float64` is 1 less, and the next is 256 more.
const BIG: i64 = 1_700_000_000_000_000_001;

impl Desk {
    /// Writes a group of `v(time)`, whose first time is `start`.
    fn series(&self, name: &str, start: u16, (dtype, bytes): (&str, Vec<u8>), marker: Option<i64>) {
        let (time, path) = (("time", bytes.len() / 8, bytes.len() / 8), self.path(name));
        write_group(&path);
        self.array(&format!("{name}/time"), &[time], json!({}), |at| start + at[0] as u16);
        self.array(&format!("{name}/v"), &[time], json!({}), |_| 1);
        let mut document = metadata(&path.join("v"));
        document["data_type"] = dtype.into();
        document["attributes"] = marker.map_or(json!({}), |marker| json!({"_FillValue": marker}));
        fs::write(path.join("v/zarr.json"), document.to_string()).unwrap();
        fs::write(path.join("v/c/0"), bytes).unwrap();
    }

    fn stored_integers(&self, array: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{array} - --raw --expr a"))).unwrap()
    }
}

fn integers(values: &[i64]) -> (&'static str, Vec<u8>) {
    ("int64", values.iter().flat_map(|value| value.to_le_bytes()).collect())
}

fn floats(values: &[f64]) -> (&'static str, Vec<u8>) {
    ("float64", values.iter().flat_map(|value| value.to_le_bytes()).collect())
}

#[test]
fn they_are_compared_exactly() {
    let desk = Desk::new();
    desk.series("one", 0, integers(&[BIG, -1, -BIG]), Some(-1));
    desk.series("same", 0, integers(&[BIG, -2, -BIG]), Some(-2));
    desk.series("near", 0, integers(&[BIG + 99, -1, -BIG - 1]), Some(-1));
    desk.series("rounded", 0, floats(&[BIG as f64, f64::NAN, -BIG as f64]), None);
    desk.ok("--compare one same");
    for (other, largest) in [("near", 99.0), ("rounded", 1.0)] {
        let outcome = desk.run(&format!("--compare one/v {other}/v --json"));
        let found = &serde_json::from_str::<Value>(&outcome.stdout).unwrap()["arrays"][0];
        assert_eq!((outcome.status, &found["differing"], found["max_error"].as_f64()), (1, &json!(2), Some(largest)));
    }
    desk.ok("--compare one near --tolerance 99");
    assert_eq!(desk.run("--compare one near --tolerance 98").status, 1);
    desk.refused("near one --append time", 1, "differ in 2 values");
}

#[test]
fn they_are_joined_exactly_or_not_at_all() {
    let desk = Desk::new();
    desk.series("first", 0, integers(&[BIG, -1]), Some(-1));
    desk.series("second", 2, integers(&[-2, BIG + 2]), Some(-2));
    desk.ok("first second joined --concat time");
    assert_eq!(desk.stored_integers("joined/v"), json!([BIG, -1, -1, BIG + 2]));
    assert_eq!(metadata(&desk.path("joined/v"))["attributes"]["_FillValue"], -1);
    desk.series("clashing", 2, integers(&[-2, -1]), Some(-2));
    desk.refused("first clashing other --concat time", 1, "marker");
    desk.series("fractions", 2, floats(&[0.5, 1.5]), None);
    desk.refused("first fractions other --concat time", 1, &BIG.to_string());
}

#[test]
fn they_are_appended_exactly_to_a_store_with_no_marker() {
    let desk = Desk::new();
    desk.series("store", 0, integers(&[1, 2]), None);
    desk.series("whole", 2, integers(&[BIG, BIG + 2]), Some(-1));
    desk.series("gappy", 4, integers(&[BIG, -1]), Some(-1));
    desk.ok("whole store --append time");
    desk.refused("gappy store --append time", 1, "NaN");
    assert_eq!(desk.stored_integers("store/v"), json!([1, 2, BIG, BIG + 2]));
}

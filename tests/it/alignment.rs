//! Operands and joined inputs meet only where they are known to line up.

use serde_json::{Value, json};

use crate::Desk;
use crate::support::{numbers, write_group};

/// A group with `v` along one dimension, and that dimension's coordinate.
fn along(desk: &Desk, name: &str, (dim, units): (&str, &str), labels: &[u16], values: &[u16]) {
    write_group(&desk.path(name));
    let dims = [(dim, labels.len(), 2)];
    desk.array(&format!("{name}/{dim}"), &dims, json!({"units": units}), |at| labels[at[0]]);
    desk.array(&format!("{name}/v"), &dims, json!({}), |at| values[at[0]]);
}

#[test]
fn longitudes_meet_under_any_name_and_in_any_order() {
    let desk = Desk::new();
    along(&desk, "one", ("longitude", "degrees_east"), &[0, 120, 240], &[10, 20, 30]);
    along(&desk, "back", ("lon", "degree_E"), &[240, 120, 0], &[3, 2, 1]);
    along(&desk, "turned", ("x", "degrees_east"), &[120, 240, 360], &[2, 3, 1]);
    along(&desk, "moved", ("lon", "degrees_east"), &[1, 121, 241], &[1, 2, 3]);
    for other in ["back", "turned"] {
        assert_eq!(numbers(&desk.ok(&format!("one {other} - --expr a+b"))), [11.0, 22.0, 33.0]);
        assert_eq!(numbers(&desk.ok(&format!("one {other} - --expr a+b --select longitude=0"))), [11.0]);
    }
    desk.refused("one moved - --expr a+b", 1, "--like");
    desk.ok("one back turned out --concat member");
    assert_eq!(desk.read("out/v").values, [10.0, 20.0, 30.0, 1.0, 2.0, 3.0, 1.0, 2.0, 3.0]);
}

#[test]
fn staggered_dimensions_meet_only_once_averaged() {
    let desk = Desk::new();
    desk.array("u", &[("west_east_stag", 3, 3)], json!({}), |at| 2 * at[0] as u16);
    desk.array("t", &[("west_east", 2, 2)], json!({}), |_| 10);
    desk.refused("u t - --expr a*b", 2, "staggered");
    assert_eq!(numbers(&desk.ok("u t - --expr (a[1:]+a[:-1])/2*b")), [10.0, 30.0]);
}

#[test]
fn a_stored_climatology_goes_back_to_each_time() {
    let desk = Desk::new();
    along(&desk, "days", ("time", "days since 2001-01-01"), &[0, 40, 365], &[10, 20, 30]);
    along(&desk, "normal", ("month", "1"), &[2, 1], &[2, 1]);
    assert_eq!(numbers(&desk.ok("days/v normal/v - --expr a-b")), [9.0, 18.0, 29.0]);
}

#[test]
fn joins_need_one_unit_and_one_meaning_for_each_flag() {
    let desk = Desk::new();
    let flags = |meanings: &str| json!({"flag_values": [0, 1], "flag_meanings": meanings});
    let inputs: [(&str, Value); 5] = [
        ("one", json!({"units": "m s**-1"})),
        ("other", json!({"units": "m/s"})),
        ("bare", json!({})),
        ("flags", flags("clear cloud")),
        ("swapped", flags("cloud clear")),
    ];
    for (name, attributes) in inputs {
        desk.array(name, &[("n", 1, 1)], attributes, |_| 1);
    }
    desk.ok("one other out --concat n");
    assert_eq!(desk.read("out").attributes["units"], "m s**-1");
    desk.refused("bare out --append n", 1, "units");
    desk.refused("flags swapped - --concat n", 1, "flag_meanings");
    desk.refused("flags swapped - --expr a==b", 1, "flag_meanings");
}

//! Appended values against the type and packing of the store.

use serde_json::json;

use crate::Desk;
use crate::support::{files, write_group};

impl Desk {
    /// Writes a group of `v(time)` for two times from `start`. `v` is `expression` of `v = [4, 26]`.
    fn two_times(&self, name: &str, start: u16, expression: &str, flags: &str) {
        let (time, source) = (("time", 2, 2), format!("{name}-source"));
        write_group(&self.path(&source));
        self.array(&format!("{source}/time"), &[time], json!({}), |at| start + at[0] as u16);
        self.array(&format!("{source}/v"), &[time], json!({}), |at| [4, 26][at[0]]);
        self.ok(&format!("{source} {name} --expr 'v={expression}' {flags}"));
    }
}

const TENTHS: &str = "float64(v)/10";

#[test]
fn a_store_that_would_round_stops_the_append() {
    for (store, new, new_flags) in [
        ("--dtype i16", TENTHS, ""),
        ("--dtype i16 --nodata -1", TENTHS, "--dtype f32"),
        ("--dtype f32", TENTHS, ""),
        ("--dtype f32", "float64(v)*1e-60", ""),
        ("--dtype i16 --pack scale=0.5", TENTHS, ""),
        ("--dtype i16 --pack scale=4", "v", ""),
        ("--dtype i16", TENTHS, "--dtype i16 --pack scale=0.1"),
        ("--dtype i16 --pack scale=0.5", TENTHS, "--dtype i16 --pack scale=0.1"),
        ("--dtype f32", "int64(v)+16777217", "--dtype i32"),
        ("--dtype f64", "int64(v)+1700000000000000001", ""),
    ] {
        let desk = Desk::new();
        desk.two_times("store", 0, "v", store);
        desk.two_times("new", 2, new, new_flags);
        let before = files(&desk.path("store"));
        desk.refused("new store --append time", 1, "--rounding nearest-even");
        desk.refused("new store --append time --out-of-range clamp", 1, "--rounding nearest-even");
        assert_eq!(files(&desk.path("store")), before);
    }
}

#[test]
fn values_that_the_store_holds_or_that_the_command_rounds_are_appended() {
    for (store, new, new_flags, flags, expected) in [
        ("--dtype i16", "float64(v)/2", "", "", [2.0, 13.0]),
        ("--dtype i16", TENTHS, "", "--rounding nearest-even", [0.0, 3.0]),
        ("--dtype i16", TENTHS, "", "--dtype i16", [0.0, 3.0]),
        ("--dtype f32", "float64(v)/8", "", "", [0.5, 3.25]),
        ("--dtype f64", "int64(v)<<50", "", "", [2f64.powi(52), 13.0 * 2f64.powi(51)]),
        // Stored values: 0.4 and 2.6 in `float32` are the nearest that it has to 4 and 26 tenths.
        ("--dtype i16 --pack scale=0.1", TENTHS, "--dtype f32", "", [4.0, 26.0]),
        ("--dtype i16 --pack scale=0.5", TENTHS, "", "--dtype i16 --pack scale=0.5", [1.0, 5.0]),
        ("--dtype f32", TENTHS, "--dtype i16 --pack scale=0.1", "", [0.4f32.into(), 2.6f32.into()]),
        ("--dtype f32", TENTHS, "--dtype i16 --pack scale=0.1", "--unpack", [0.4f32.into(), 2.6f32.into()]),
        // The scale is the `float32` nearest to 0.01.
        ("--dtype i16 --pack scale=0.009999999776482582", "v", "", "", [400.0, 2600.0]),
        ("--dtype i16", TENTHS, "", "--numpy", [0.0, 2.0]),
        ("--dtype f16", "int64(v)*10000", "", "--out-of-range clamp", [40000.0, 65504.0]),
        ("--dtype u8", "where(v>4, 255.7, -0.7)", "", "--out-of-range clamp", [0.0, 255.0]),
        ("--dtype u8", "float64(v)*20", "", "--out-of-range clamp", [80.0, 255.0]),
    ] {
        let desk = Desk::new();
        desk.two_times("store", 0, "v", store);
        desk.two_times("new", 2, new, new_flags);
        desk.ok(&format!("new store --append time {flags}"));
        let found = crate::support::numbers(&desk.ok("store/v - --raw --expr float64(a)"));
        assert_eq!(found[2..], expected, "{store}, {new}, {flags}");
    }
}

#[test]
fn a_type_or_packing_that_rounds_on_the_way_is_refused() {
    for (store, flags) in [
        ("--dtype f64", "--dtype i16"),
        ("--dtype f64", "--dtype f32"),
        ("--dtype f32", "--dtype f64"),
        ("--dtype i16 --pack scale=0.1", "--unpack"),
        ("--dtype i16", "--dtype i32"),
        ("--dtype i16", "--dtype i16 --pack auto"),
        ("--dtype i16 --pack scale=0.1", "--dtype i16"),
        ("--dtype i16 --pack scale=0.1", "--dtype i16 --pack scale=2"),
    ] {
        let desk = Desk::new();
        desk.two_times("store", 0, "v", store);
        desk.two_times("new", 2, TENTHS, "");
        desk.refused(&format!("new store --append time {flags}"), 2, "another type or packing");
    }
}

#[test]
fn values_that_a_join_unpacks_keep_their_step() {
    let desk = Desk::new();
    desk.two_times("store", 0, "v", "--dtype i16 --pack scale=0.1");
    desk.two_times("a", 2, "v", "--dtype i16 --pack scale=0.37");
    desk.two_times("b", 4, "v", "--dtype i16 --pack scale=0.41");
    desk.refused("a b out --concat time --dtype i16", 2, "--pack");
    desk.ok("a b store --append time");
}

#[test]
fn a_big_endian_store_grows() {
    let desk = Desk::new();
    let codec = r#"'[{"name":"bytes","configuration":{"endian":"big"}}]'"#;
    desk.two_times("store", 0, "v", &format!("--chunks time=3 --codec {codec}"));
    desk.two_times("new", 2, "v", "");
    desk.ok("new store --append time");
    assert_eq!(desk.read("store/v").values, [4.0, 26.0, 4.0, 26.0]);
}

#[test]
fn a_bit_rounded_store_takes_new_values_whole() {
    let desk = Desk::new();
    desk.two_times("store", 0, "v", "--dtype f32 --codec none --zarr-format 3");
    let mut document = crate::support::metadata(&desk.path("store/v"));
    let codec = json!({"name": "numcodecs.bitround", "configuration": {"keepbits": 4}});
    document["codecs"].as_array_mut().unwrap().insert(0, codec);
    std::fs::write(desk.path("store/v/zarr.json"), document.to_string()).unwrap();
    let mut group = crate::support::metadata(&desk.path("store"));
    group.as_object_mut().unwrap().remove("consolidated_metadata");
    std::fs::write(desk.path("store/zarr.json"), group.to_string()).unwrap();
    desk.two_times("new", 2, "v+1000", "--dtype f32");
    desk.ok("new store --append time");
    desk.ok("new store --append time");
    assert_eq!(crate::support::numbers(&desk.ok("store/v - --expr float64(a)")), [4.0, 26.0, 1004.0, 1026.0]);
}

#[test]
fn the_stores_valid_range_hides_no_new_value() {
    let desk = Desk::new();
    desk.two_times("store", 0, "v", "--dtype f32 --attr v@valid_max=30");
    desk.two_times("new", 2, "v*2", "--dtype f32");
    desk.refused("new store --append time", 1, "valid range");
}

#[test]
fn expressions_that_need_other_runs_are_refused() {
    let desk = Desk::new();
    desk.two_times("new", 0, "v", "");
    for (flags, saying) in [
        ("--expr 'd=v[1:]-v[:-1]'", "by position"),
        ("--let m=max(v) --expr d=v/m", "reduction along"),
        ("--expr 'd=mean(v,every=3)'", "whole blocks"),
        ("--expr d=v*0 --dtype i16 --pack auto", "--pack scale="),
    ] {
        desk.refused(&format!("new store --append time {flags}"), 2, saying);
    }
    desk.two_times("base", 8, "v", "");
    desk.ok("new store --append time -i b=base --expr d=v/max(b)");
}

#[test]
fn periods_continue_those_of_the_store() {
    let desk = Desk::new();
    let command = |input: &str| format!("{input} store --append time --each 'mean(a,every=\"2 days\")'");
    for (name, start) in [("first", 0), ("between", 3), ("next", 2)] {
        desk.two_times(name, start, "v", "--attr 'time@units=days since 2020-01-01'");
    }
    desk.ok(&command("first"));
    desk.refused(&command("between"), 1, "whole periods");
    desk.ok(&command("next"));
    assert_eq!(desk.values("store/v"), [15.0, 15.0]);
}

#[test]
fn a_reversed_axis_is_matched_before_positions_are_counted() {
    let desk = Desk::new();
    let (time, x) = (("time", 1, 1), ("x", 3, 3));
    for (name, day, order) in [("first", 0, [0, 1, 2]), ("reversed", 1, [2, 1, 0])] {
        write_group(&desk.path(name));
        desk.array(&format!("{name}/time"), &[time], json!({}), |_| day);
        desk.array(&format!("{name}/x"), &[x], json!({}), |at| order[at[0]]);
        desk.array(&format!("{name}/v"), &[time, x], json!({}), |at| 1 + order[at[1]]);
        desk.ok(&format!("{name} sums --append time --expr 'v=cumsum(v,axis=x)'"));
        desk.ok(&format!("{name} places --append time --expr 'v=argmax(v,axis=x)'"));
    }
    assert_eq!(desk.values("sums/v"), [1.0, 3.0, 6.0, 1.0, 3.0, 6.0]);
    assert_eq!(desk.values("places/v"), [2.0, 2.0]);
}

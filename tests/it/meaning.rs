//! Commands that could be misread get the right answer, a warning or a refusal.

use std::fs;

use serde_json::json;

use super::Desk;

#[test]
fn a_date_is_never_a_subtraction() {
    let desk = Desk::new();
    desk.row("in", &Vec::from_iter(0..3000));
    for date in ["2015-06-01", "2015-6-1", "2015-10", "01-06-2015", "2015-01:2016-01"] {
        desk.refused(&format!("in - --select {date}"), 2, "--sel");
        desk.refused(&format!("in - --expr a[{date}]"), 2, "--sel");
    }
    desk.refused("in - --expr 'a > 2015-06-01'", 2, "date");
    assert_eq!(desk.ok("in - --select '2015 - 10'"), "2005\n");
    assert_eq!(desk.ok("in - --expr 'a[1] * 2015-10'"), "2005\n");
}

#[test]
fn a_refusal_names_a_way_that_works() {
    let desk = Desk::new();
    desk.row("in", &[1, 2, 3]);
    desk.refused("in - --expr 'a[a > 1]'", 2, "where(test, a, nan)");
    desk.refused("in - --expr 'a * (0,5)'", 2, "write 0.5");
    desk.refused("in out --expr 'a * 85' --dtype u8 --nodata 255", 1, "--out-of-range clamp; if it means missing");
}

#[test]
fn only_a_bound_past_the_end_is_warned_of() {
    let desk = Desk::new();
    desk.row("in", &[1, 2, 3]);
    for (selection, warnings) in [("1:3", 0), ("-3:", 0), ("::-1", 0), ("1:4", 1), ("-4:", 1), ("5:9", 1)] {
        let report = desk.report(&format!("in - --select {selection}"));
        assert_eq!(report["warnings"].as_array().unwrap().len(), warnings, "{selection}");
    }
}

#[test]
fn netcdfs_shuffle_and_n5s_compressor_are_read() {
    let desk = Desk::new();
    fs::create_dir(desk.path("in")).unwrap();
    let document = json!({
        "zarr_format": 2, "shape": [2], "chunks": [2], "dtype": "<u2", "fill_value": 0, "order": "C",
        "filters": [{"id": "shuffle", "elementsize": "0"}], "compressor": {"type": "raw"},
    });
    fs::write(desk.path("in/.zarray"), document.to_string()).unwrap();
    fs::write(desk.path("in/0"), [1, 2, 3, 4]).unwrap();
    desk.ok("in out --zarr-format 3");
    assert_eq!([desk.values("in"), desk.values("out")], [[769.0, 1026.0]; 2]);
}

#[test]
fn a_dataset_of_one_variable_is_an_operand() {
    let desk = Desk::new();
    super::support::write_group(&desk.path("group"));
    desk.row("group/v", &[1, 2]);
    assert_eq!(desk.ok("group group - --expr a+b"), "[2, 4]\n");
    assert_eq!(desk.ok("-i v=group[1] group - --expr v*a"), "[2, 4]\n");
}

#[test]
fn another_writers_files_stay_behind() {
    let desk = Desk::new();
    super::support::write_group(&desk.path("group"));
    desk.row("group/v", &[1, 2]);
    fs::write(desk.path("group/zarr.0123.partial"), "{").unwrap();
    desk.ok("group out.TIF --format zarr");
    assert!(desk.path("out.TIF/v/zarr.json").exists());
    assert!(!desk.path("out.TIF/zarr.0123.partial").exists());
}

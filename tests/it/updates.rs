//! `--update`, pyramids that grow, and the flags that repair and arrange inputs.

use serde_json::json;

use crate::Desk;
use crate::cube::{COLUMNS, DAYS, MONTHS, ROWS, days, mean, present, tabulate, value};
use crate::reader::assert_close;

#[test]
fn an_update_replaces_its_labels_and_adds_the_rest() {
    let desk = Desk::new();
    desk.cube("old", 0..40);
    desk.cube("new", 30..70);
    desk.ok("old out --update time --var v --each a/2");
    desk.ok("new out --update time --var v --each a/4");
    let want = |at: &[usize]| value(at[0], at[1], at[2]) / if at[0] < 30 { 2.0 } else { 4.0 };
    assert_close(&desk.read("out/v").values, &tabulate(&[DAYS.end, ROWS, COLUMNS], want), 0.0);
}

#[test]
fn an_update_completes_a_month_only_from_its_start() {
    let (desk, flags) = (Desk::with_cube(), "--var v --each \"nanmean(a, every='month')\" --update time");
    desk.ok(&format!("in out --select time=:40 {flags}"));
    desk.refused(&format!("in out --select time=40: {flags}"), 1, "whole periods");
    desk.ok(&format!("in out --sel time=2020-02.. {flags}"));
    let want = |at: &[usize]| mean(&present(MONTHS[at[0]].clone().map(|day| value(day, at[1], at[2]))));
    assert_close(&desk.read("out/v").values, &tabulate(&[3, ROWS, COLUMNS], want), 1e-4);
}

#[test]
fn levels_follow_appends_and_updates() {
    let desk = Desk::with_cube();
    desk.ok("in out --select time=:30 --var v --crs EPSG:4326 --pyramid 2 --downsample max --append time");
    desk.ok("in out --select time=30:50 --var v --crs EPSG:4326 --each a*0+1 --attr v@units=K --append time");
    desk.ok("in out --select time=25: --var v --crs EPSG:4326 --update time");
    desk.ok("in whole --var v --crs EPSG:4326 --pyramid 2 --downsample max");
    assert_eq!(desk.read("out/0/v").values, days(DAYS));
    for array in ["1/v", "1/time"] {
        assert_eq!(desk.read(&format!("out/{array}")).values, desk.read(&format!("whole/{array}")).values);
    }
}

#[test]
fn inputs_that_drifted_are_repaired_and_joined() {
    let desk = Desk::with_cube();
    desk.ok("in early --select time=:20");
    desk.ok("in late --select time=20: --rename v=temp --attr temp@units=degrees");
    desk.refused("early late out --concat time --in-rename temp=v", 1, "--in-attr 'v@units=...'");
    desk.ok("early late out --concat time --in-rename temp=v --in-attr v@units=K");
    assert_eq!(desk.read("out/v").values, days(DAYS));
}

#[test]
fn pieces_are_joined_along_two_dimensions() {
    let desk = Desk::with_cube();
    for (name, region) in ["time=9:,lon=:2", "time=:9,lon=2:", "time=9:,lon=2:", "time=:9,lon=:2"].iter().enumerate() {
        desk.ok(&format!("in piece{name} --select {region}"));
    }
    desk.ok("piece* out --concat time,lon");
    assert_eq!(desk.read("out/v").values, days(DAYS));
}

#[test]
fn var_keeps_variables_beside_results_and_prints_as_expr_does() {
    let desk = Desk::with_cube();
    desk.ok("in out --var * --expr zone=zone*0+2");
    assert_eq!((desk.read("out/v").values, desk.read("out/zone").values), (days(DAYS), vec![2.0; ROWS * COLUMNS]));
    assert_eq!(desk.read("out/v").attributes["units"], json!("K"));
    assert_eq!(desk.ok("in - --var v"), desk.ok("in - --expr v"));
}

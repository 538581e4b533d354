//! `--concat` and `--append`.

use serde_json::json;

use crate::Desk;
use crate::cube::{COLUMNS, DAYS, MARKER, MONTHS, ROWS, days, present, tabulate, value};
use crate::reader::assert_close;
use crate::support::files;

fn months() -> Desk {
    let desk = Desk::new();
    ["jan", "feb", "mar"].into_iter().zip(MONTHS).for_each(|(name, days)| desk.cube(name, days));
    desk
}

#[test]
fn inputs_are_joined_in_the_order_of_their_coordinate() {
    let desk = months();
    desk.ok("mar jan feb out --concat time --codec gzip");
    assert_eq!(desk.read("out/v").values, days(DAYS));
    assert_eq!(desk.read("out/time").values, tabulate(&[DAYS.len()], |at| at[0] as f64));
    desk.refused("jan jan twice --concat time", 1, "--duplicates");
}

#[test]
fn a_patterns_fields_become_dimensions() {
    let desk = Desk::new();
    desk.ok("FIXTURES/many/planes/img_c{c}_z{z}.tif out");
    // What `fixtures/make_many.py` stores.
    let volume = desk.read("out");
    assert_eq!((volume.shape, volume.values), (vec![2, 3, 8, 10], tabulate(&[480], |at| at[0] as f64)));
}

#[test]
fn operands_joins_and_appends_all_refuse_another_grid() {
    let desk = months();
    desk.array("feb/lat", &[("lat", ROWS, 3)], json!({"units": "degrees_north"}), |at| 51 - 10 * at[0] as u16);
    desk.refused("jan/zone feb/zone out --expr a+b", 1, "differ at position 0");
    desk.refused("jan feb out --concat time", 1, "first at position 0");
    desk.refused("feb jan --append time", 1, "first at position 0");
    desk.refused("feb/zone jan/copy", 2, "not those of the group");
}

#[test]
fn appends_give_what_one_join_does() {
    // The months end inside a chunk or shard, and with chunks of one day at the end of one.
    for flags in ["", "--chunks time=1", "--chunks time=4 --shards time=8 --codec zstd", "--zarr-format 2"] {
        let desk = months();
        for month in ["jan", "feb", "mar", "feb"] {
            desk.ok(&format!("{month} out --append time {flags}"));
        }
        assert_eq!(desk.read("out/v").values, days(DAYS), "{flags}");
        assert_eq!(desk.read("out/time").values, tabulate(&[DAYS.len()], |at| at[0] as f64), "{flags}");
    }
}

#[test]
fn computed_values_are_appended_in_the_stores_packing() {
    for chunks in ["time=16", "time=1"] {
        let desk = months();
        let flags = format!("--append time --var v --each a/4 --chunks {chunks}");
        desk.ok(&format!("jan out {flags} --dtype i16 --pack scale=0.25,offset=100"));
        let report = desk.report(&format!("feb out {flags}"));
        let array = report["arrays"].as_array().unwrap().iter().find(|array| array["path"] == "v").unwrap();
        let missing = days(MONTHS[1].clone()).into_iter().filter(|&stored| stored == f64::from(MARKER)).count();
        assert_eq!([&array["shape"], &array["nodata"]], [&json!([60, ROWS, COLUMNS]), &json!(missing)]);
        let want = tabulate(&[60, ROWS, COLUMNS], |at| value(at[0], at[1], at[2]) / 4.0);
        assert_close(&desk.read("out/v").unpacked(i16::MIN.into()), &want, 0.0);
    }
}

#[test]
fn an_append_that_fails_leaves_the_store_as_it_was() {
    let desk = months();
    desk.ok("jan out --append time --var v --each a/4 --dtype u8 --nodata 255");
    let before = files(&desk.path(""));
    desk.refused("feb out --append time --var v", 1, "new values take the type, packing and marker of");
    desk.refused("jan out --append time --var v --each a/5 --dtype u8 --nodata 255", 1, "old values never change");
    assert!(files(&desk.path("")) == before);
}

#[test]
fn an_append_refuses_functions_that_would_start_afresh_in_each_run() {
    let desk = months();
    desk.ok("jan out --var v");
    for each in ["cumsum(a,axis=time)", "diff(a,axis=time)", "shift(a,1,axis=time)", "a-mean(a,axis=time,window=3)"] {
        desk.refused(&format!("feb out --append time --var v --each {each}"), 2, "start afresh");
        desk.refused(&format!("feb new --append day --var v --each {each} --rename time=day"), 2, "start afresh");
    }
    for month in ["jan", "feb"] {
        desk.ok(&format!("{month} across --append time --var v --each nancumsum(a,axis=lon)"));
    }
    let sum = |at: &[usize]| present((0..=at[2]).map(|column| value(at[0], at[1], column))).iter().sum();
    assert_close(&desk.read("across/v").values, &tabulate(&[60, ROWS, COLUMNS], sum), 0.0);
}

#[test]
fn one_level_of_a_pyramid_does_not_grow_alone() {
    let desk = months();
    desk.ok("jan out --var v --pyramid 2");
    let before = files(&desk.path("out"));
    desk.refused("feb out/0 --append time --var v", 2, "one level of the pyramid");
    assert!(files(&desk.path("out")) == before);
}

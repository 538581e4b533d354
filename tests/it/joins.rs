//! `--concat` and `--append`.

use serde_json::json;

use crate::Desk;
use crate::cube::{COLUMNS, DAYS, MARKER, MONTHS, ROWS, days, present, tabulate, value};
use crate::reader::assert_close;
use crate::support::{files, metadata, write_group};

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
    desk.ok("jan out --append time --var v --each a/4 --dtype u8 --nodata 255 --attr v@units=K");
    let before = files(&desk.path(""));
    desk.refused("feb out --append time --var v", 1, "new values take the type, packing and marker of");
    desk.refused(
        "jan out --append time --var v --each a/5 --dtype u8 --nodata 255 --attr v@units=K",
        1,
        "--append never changes those",
    );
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

impl Desk {
    /// Writes a group of `v(dimension)` and its coordinate `name`, which have the same values.
    fn labelled(&self, group: &str, [dimension, name]: [&str; 2], units: &str, labels: &[u16]) {
        let dims = [(dimension, labels.len(), labels.len())];
        write_group(&self.path(group));
        self.array(&format!("{group}/{name}"), &dims, json!({"units": units}), |at| labels[at[0]]);
        self.array(&format!("{group}/v"), &dims, json!({"coordinates": name}), |at| labels[at[0]]);
    }
}

#[test]
fn an_auxiliary_time_labels_its_dimension() {
    let desk = Desk::new();
    for (group, minutes) in [("a", [0, 60]), ("b", [120, 180]), ("c", [180, 240])] {
        desk.labelled(group, ["Time", "XTIME"], "minutes since 2020-01-01", &minutes);
    }
    desk.refused("b c out --concat Time", 1, "--duplicates");
    desk.ok("b a out --concat Time");
    desk.ok("c out --append Time");
    assert_eq!(desk.read("out/v").values, [0.0, 60.0, 120.0, 180.0, 240.0]);
}

#[test]
fn space_is_neither_interleaved_nor_closed_up() {
    let desk = Desk::new();
    for (group, x) in [("a", [10, 20]), ("between", [15, 25]), ("far", [40, 50])] {
        desk.labelled(group, ["x", "x"], "m", &x);
    }
    desk.refused("a between out --concat x", 1, "--mosaic");
    desk.refused("a far out --concat x", 1, "--allow-gaps");
    desk.refused("far a --append x", 1, "--allow-gaps");
    desk.ok("far a out --concat x --allow-gaps");
    assert_eq!(desk.read("out/x").values, [10.0, 20.0, 30.0, 40.0, 50.0]);
    assert_eq!(desk.read("out/v").values, [10.0, 20.0, u32::MAX.into(), 40.0, 50.0]);
    [1, 2, 4].into_iter().for_each(|z| desk.row(&format!("p{z}"), &[z]));
    desk.refused("p{z} stack", 1, "no input has z = 3");
}

#[test]
fn mingled_inputs_are_sorted() {
    let desk = Desk::new();
    for (group, first) in [("even", 0), ("odd", 1)] {
        desk.labelled(group, ["id", "id"], "1", &Vec::from_iter((0..100).map(|n| n * 37 % 100 * 2 + first)));
    }
    desk.ok("odd even out --concat id");
    assert_eq!(desk.read("out/v").values, tabulate(&[200], |at| at[0] as f64));
}

#[test]
fn scalars_follow_the_join() {
    let desk = months();
    desk.ok("jan north --select lat=0");
    desk.ok("feb south --select lat=1");
    desk.ok("south north out --concat time --var v");
    assert_eq!(desk.read("out/lat").values, tabulate(&[60], |at| if at[0] < 31 { 50.0 } else { 40.0 }));
    desk.ok("feb first --select time=0");
    desk.ok("first jan longer --concat time");
    assert_eq!(desk.read("longer/v").values, days(0..32));
    assert_eq!(desk.read("longer/zone").shape, [ROWS as u64, COLUMNS as u64]);
}

#[test]
fn joined_images_are_an_image() {
    let desk = Desk::new();
    desk.ok("FIXTURES/image.ome.zarr one --zarr-format 3 --pyramid 2");
    desk.ok("one one out --concat t");
    desk.ok("one out --append t");
    let [old, new] = ["one", "out"].map(|image| metadata(&desk.path(image))["attributes"]["ome"].clone());
    assert_eq!(new["multiscales"][0]["axes"][0]["type"], "time");
    assert_eq!(old["omero"]["channels"][0]["label"], new["omero"]["channels"][0]["label"]);
    assert_eq!(desk.read("out/1").values, desk.read("one/1").values.repeat(3));
    desk.ok("one one channels --concat c --drop labels/*");
    let count = |ome: &serde_json::Value| ome["omero"]["channels"].as_array().unwrap().len();
    assert_eq!(count(&metadata(&desk.path("channels"))["attributes"]["ome"]), 2 * count(&old));
}

#[test]
fn a_single_array_skips_repeats_by_the_labels_in_names() {
    let desk = Desk::new();
    for day in 1..4 {
        desk.row(&format!("d2020010{day}"), &[day]);
        desk.ok("d{time:%Y%m%d} out --append time");
    }
    assert_eq!(desk.read("out").values, [1.0, 2.0, 3.0]);
    desk.ok("d* bare --concat time");
    desk.refused("d{time:%Y%m%d} bare --append time", 2, "a repeat could not be skipped");
}

#[test]
fn layout_flags_that_contradict_the_store_are_refused() {
    let desk = months();
    desk.ok("jan out --append time --chunks time=4 --codec zstd");
    for flag in ["--chunks time=5", "--shards time=8", "--codec gzip", "--zarr-format 2", "--nodata 7"] {
        desk.refused(&format!("feb out --append time --var v {flag}"), 2, "contradicts");
    }
}

#[test]
fn a_budget_that_cannot_hold_the_labels_is_refused() {
    let desk = Desk::new();
    for group in ["a", "b"] {
        desk.labelled(
            group,
            ["id", "id"],
            "1",
            &Vec::from_iter((0..=u16::MAX).map(|n| n.wrapping_mul(n) ^ n.rotate_left(7))),
        );
    }
    desk.refused("a b out --concat id --duplicates first --max-memory 14MiB", 2, "the least that would do");
}

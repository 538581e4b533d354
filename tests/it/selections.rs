//! `--sel`.

use crate::Desk;
use crate::cube::{COLUMNS, ROWS, stored, tabulate};

#[test]
fn a_month_and_a_range_of_degrees_cut_the_data_and_its_coordinates() {
    let desk = Desk::with_cube();
    desk.ok("in out --sel time=2020-02,lat=20..40");
    assert_eq!(
        desk.read("out/v").values,
        tabulate(&[29, 3, COLUMNS], |at| stored(31 + at[0], 1 + at[1], at[2]).into())
    );
    assert_eq!(desk.read("out/time").values, tabulate(&[29], |at| 31.0 + at[0] as f64));
    assert_eq!(desk.read("out/lat").values, [40.0, 30.0, 20.0]);
}

#[test]
fn a_range_of_longitude_crosses_the_seam() {
    let desk = Desk::with_cube();
    desk.ok("in out --sel time=2020-01-03,lon=-120..60");
    assert_eq!(desk.read("out/lon").values, [-120.0, -60.0, 0.0, 60.0]);
    assert_eq!(desk.read("out/v").values, tabulate(&[ROWS, 4], |at| stored(2, at[0], (at[1] + 4) % 6).into()));
}

#[test]
fn a_list_of_labels_keeps_its_order() {
    let desk = Desk::with_cube();
    desk.ok("in out --sel time=[2020-03-01,2020-01-02,2020-01-09],lat=12 --nearest --codec zstd --shards 6,8");
    let want = tabulate(&[3, COLUMNS], |at| stored([60, 1, 8][at[0]], 4, at[1]).into());
    assert_eq!(desk.read("out/v").values, want);
    desk.refused("in other --sel lat=12", 2, "--nearest would take 10");
}

#[test]
fn a_maps_transform_follows_the_selection() {
    let desk = Desk::new();
    desk.ok("FIXTURES/scene.zarr out --sel x=500100..500200,y=4649000..4649500");
    assert_eq!(desk.read("out/crs").attributes["GeoTransform"], "500100.0 10.0 0.0 4649500.0 0.0 -10.0");
    assert_eq!(desk.read("out/nir").shape, [50, 10]);
}

#[test]
fn a_range_on_a_fine_grid_of_longitudes_takes_no_neighbours() {
    let (desk, lon) = (Desk::new(), ("lon", 60, 60));
    let step = 2f64.powi(-19);
    crate::support::write_group(&desk.path("fine"));
    let east = serde_json::json!({"units": "degrees_east", "scale_factor": step, "add_offset": 20.0});
    desk.array("fine/lon", &[lon], east, |at| at[0] as u16);
    desk.array("fine/v", &[lon], serde_json::json!({}), |at| at[0] as u16);
    for turn in [0.0, -360.0] {
        let [west, east] = [30.0, 31.0].map(|position| 20.0 + turn + position * step);
        assert_eq!(
            crate::support::numbers(&desk.ok(&format!("fine - --expr v --sel lon={west}..{east}"))),
            [30.0, 31.0]
        );
    }
}

#[test]
fn epochs_are_read_as_wrf_and_iso_8601_spell_them() {
    for (epoch, minutes) in [
        ("2000-01-01_06:30:00", 450.0),
        ("20000101T063000Z", 450.0),
        ("20000101T0630", 450.0),
        ("200001010630", 450.0),
        ("2000010106", 420.0),
        ("20000101T063000+0130", 360.0),
        ("2000-01-01 0015", 75.0),
    ] {
        let (desk, time) = (Desk::new(), ("time", 1, 1));
        crate::support::write_group(&desk.path("in"));
        desk.array("in/time", &[time], serde_json::json!({"units": format!("hours since {epoch}")}), |_| 1);
        desk.array("in/v", &[time], serde_json::json!({}), |_| 1);
        let found = desk.ok("in - --expr int64(hour(time))*60+minute(time)");
        assert_eq!(crate::support::numbers(&found), [minutes], "{epoch}");
    }
}

#[test]
fn a_date_that_could_be_read_in_two_ways_is_refused() {
    let desk = Desk::with_cube();
    for date in ["2020_06", "2020-01_02", "2020-01-02_00-00", "'2020 0000'"] {
        desk.refused(&format!("in out --sel time={date}.."), 2, "is not a date");
    }
}

#[test]
fn bounds_in_another_turn_find_their_float32_longitudes() {
    let (desk, lon) = (Desk::new(), ("lon", 50, 50));
    crate::support::write_group(&desk.path("fine"));
    desk.array("fine/lon", &[lon], serde_json::json!({"units": "degrees_east"}), |_| 1);
    desk.array("fine/v", &[lon], serde_json::json!({}), |at| at[0] as u16);
    let mut document = crate::support::metadata(&desk.path("fine/lon"));
    document["data_type"] = "float32".into();
    std::fs::write(desk.path("fine/lon/zarr.json"), document.to_string()).unwrap();
    let bytes = Vec::from_iter((-25..25).flat_map(|n| ((f64::from(n) * 1e-5) as f32).to_le_bytes()));
    std::fs::write(desk.path("fine/lon/c/0"), bytes).unwrap();
    for (range, expected) in [("359.99987..359.99989", [12.0, 13.0, 14.0]), ("359.99999..0.00001", [24.0, 25.0, 26.0])]
    {
        assert_eq!(crate::support::numbers(&desk.ok(&format!("fine - --expr v --sel lon={range}"))), expected);
    }
}

#[test]
fn a_selection_that_would_change_the_meaning_is_refused() {
    let desk = Desk::with_cube();
    desk.refused("in out --select 8:", 2, "zone whole");
    desk.refused("in out --select 8: --expr a=v+zone --expr b=zone", 2, "zone whole");
    desk.refused("in out --sel time=2020-02.. --expr \"d=v-mean(v[time='2020-01':'2020-02'])\"", 2, "29 of the 60");
    desk.refused("in out --sel lat=-11 --nearest", 2, "more than one step");
    desk.refused("in out --sel time=1999 --var zone", 2, "runs from 2020-01-01");
    desk.ok("in out --sel time=2020-02.. --expr \"d=v-mean(v[time='2020-02'])\"");
}

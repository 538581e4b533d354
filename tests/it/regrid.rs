//! New grids, mosaics and STAC items, against values that are worked out by hand or by pyproj.

use std::fs;

use serde_json::json;

use crate::Desk;
use crate::reader::assert_close;
use crate::support::write_group;

const NAN: f64 = f64::NAN;
/// The point 500305, 5000275 of UTM zone 33 in other CRSs, by pyproj, and a small part of a pixel in their units.
const PLACES: [(&str, [f64; 2], f64); 6] = [
    ("EPSG:4326", [15.00388035, 45.15595258], 1e-05),
    ("EPSG:3035", [4714783.325, 2462541.783], 1.0),
    ("EPSG:3857", [1670224.320, 5646106.533], 1.0),
    ("EPSG:4230", [15.00477314, 45.15684143], 1e-05),
    ("EPSG:3413", [4427294.247, -2555699.757], 1.0),
    ("EPSG:31259", [645537.902, 2648.960], 1.0),
];

impl Desk {
    /// Writes a group of one map `v`, in UTM zone 33 with pixels of 10 m, whose marker is 0.
    pub(crate) fn map(&self, name: &str, [left, top]: [u32; 2], rows: &[&[u16]]) {
        write_group(&self.path(name));
        let transform = json!([10, 0, 500_000 + left, 0, -10, 5_000_000 + top]);
        let attributes =
            json!({"proj:code": "EPSG:32633", "spatial:transform": transform, "_FillValue": 0, "units": "m"});
        self.array(&format!("{name}/v"), &[("y", rows.len(), 2), ("x", rows[0].len(), 2)], attributes, |at| {
            rows[at[0]][at[1]]
        });
    }

    /// The values of `v` after a job, as floats.
    pub(crate) fn moved(&self, inputs: &str, flags: &str) -> Vec<f64> {
        self.ok(&format!("{inputs} out {flags} --dtype f64 --nodata nan --overwrite"));
        self.read("out/v").values
    }
}

#[test]
fn each_method_gives_its_value() {
    let desk = Desk::new();
    desk.map("in", [0, 20], &[&[1, 3, 9, 9], &[5, 0, 9, 4]]);
    let over_areas =
        [("mean", [3.0, 7.75]), ("sum", [9.0, 31.0]), ("min", [1.0, 4.0]), ("max", [5.0, 9.0]), ("mode", [1.0, 9.0])];
    for (method, want) in over_areas {
        assert_close(&desk.moved("in", &format!("--resolution 20 --resample {method}")), &want, 1e-12);
    }
    // The points lie a quarter of a pixel below the centres of the upper row, and as far to their right.
    let shifted = "--resolution 10 --bounds 500002.5,5000007.5,500052.5,5000017.5 --resample";
    assert_close(&desk.moved("in", &format!("{shifted} nearest")), &[1.0, 3.0, 9.0, 9.0, NAN], 0.0);
    let want = [(9.0 + 9.0 + 15.0) / 15.0, (27.0 + 27.0 + 9.0) / 13.0, 139.0 / 16.0, 31.0 / 4.0, NAN];
    assert_close(&desk.moved("in", &format!("{shifted} bilinear")), &want, 1e-6);

    let squares: &[u16] = &[1, 4, 9, 16, 25];
    desk.map("squares", [0, 50], &[squares; 5]);
    let got = desk.moved("squares", "--bounds 500015,5000020,500035,5000030 --resample cubic");
    assert_close(&got, &[2.5 * 2.5, 3.5 * 3.5], 1e-6);
}

#[test]
fn each_rule_of_a_mosaic_prefers_a_value_to_none() {
    let desk = Desk::new();
    desk.map("a", [0, 0], &[&[1, 0, 8]]);
    desk.map("b", [10, 0], &[&[2, 4]]);
    desk.map("c", [20, 0], &[&[3, 0, 7]]);
    for (rule, shared) in [("first", 8.0), ("last", 3.0), ("mean", 5.0), ("median", 4.0), ("min", 3.0), ("max", 8.0)] {
        assert_close(&desk.moved("a b c", &format!("--mosaic {rule}")), &[1.0, 2.0, shared, NAN, 7.0], 0.0);
    }
    desk.ok("c difference -i w=a --like b --expr d=v-w");
    assert_close(&desk.read("difference/d").values, &[NAN, -5.0], 0.0);
}

#[test]
fn a_pixel_lands_where_pyproj_puts_it() {
    let desk = Desk::new();
    let rows = Vec::from_iter((0..40).map(|row| Vec::from_iter((0..40).map(|column| 1 + row * 100 + column))));
    desk.map("in", [0, 400], &Vec::from_iter(rows.iter().map(Vec::as_slice)));
    // The places are the centre of row 12 and column 30.
    for (crs, [x, y], size) in PLACES {
        let bounds = format!("{},{},{},{}", x - size, y - size, x + size, y + size);
        let got = desk.moved("in", &format!("--to-crs {crs} --bounds {bounds} --resolution {}", 2.0 * size));
        assert_close(&got, &[1231.0], 0.2);
    }
    desk.ok(&format!("in cut --sel lon={},lat={} --nearest", PLACES[0].1[0], PLACES[0].1[1]));
    assert_eq!(desk.read("cut/v").values, [1231.0]);
    for flags in ["--to-crs EPSG:3035 --resolution 27", "--to-crs EPSG:4326 --resolution 0.00004"] {
        let total: f64 = desk.moved("in", &format!("{flags} --resample sum")).iter().filter(|own| !own.is_nan()).sum();
        assert_close(&[total], &[rows.iter().flatten().map(|&own| f64::from(own)).sum()], 1.0);
    }
}

#[test]
fn longitudes_and_latitudes_of_two_dimensions_place_a_map() {
    let desk = Desk::new();
    write_group(&desk.path("in"));
    let dims = [("j", 8, 8), ("i", 8, 8)];
    // The rows run eastwards and the columns northwards, in steps of a hundredth of a degree.
    let degrees = |units| json!({"units": units, "scale_factor": 0.01, "add_offset": 0.005});
    desk.array("in/lon", &dims, degrees("degrees_east"), |at| at[0] as u16);
    desk.array("in/lat", &dims, degrees("degrees_north"), |at| at[1] as u16);
    desk.array("in/v", &dims, json!({"coordinates": "lon lat", "units": "m"}), |at| (10 * at[0] + at[1]) as u16);
    for (method, want) in [("bilinear", [27.5, 47.5]), ("mean", [27.5, 47.5]), ("sum", [110.0, 190.0])] {
        let flags = format!("--resolution 0.02 --bounds 0.02,0.02,0.06,0.04 --resample {method}");
        assert_close(&desk.moved("in", &flags), &want, 1e-3);
    }
}

#[test]
fn a_mean_on_the_globe_weighs_by_area_and_crosses_the_seam() {
    let desk = Desk::new();
    write_group(&desk.path("in"));
    let (lat, lon) = (("lat", 2, 2), ("lon", 4, 4));
    desk.array("in/lat", &[lat], json!({"units": "degrees_north"}), |at| 15 + 30 * at[0] as u16);
    desk.array("in/lon", &[lon], json!({"units": "degrees_east"}), |at| 45 + 90 * at[0] as u16);
    desk.array("in/v", &[lat, lon], json!({"units": "m"}), |at| (100 * at[0] + at[1]) as u16);
    let northern = 1.0 - 0.5 / 60f64.to_radians().sin();
    assert_close(&desk.moved("in", "--resolution 180,60 --bounds -90,0,90,60"), &[1.5 + 100.0 * northern], 1e-9);
}

#[test]
fn the_guides_items_become_variables_along_time() {
    let desk = Desk::new();
    let report = desk.report("FIXTURES/grids/items.json out --mosaic first --var red --var scl");
    assert_eq!(report["resampling"], json!({"red": "bilinear", "scl": "nearest"}));
    let red = desk.read("out/red");
    assert_eq!((red.shape[0], &red.attributes["scale_factor"]), (3, &json!(0.0001)));

    desk.map("data", [0, 0], &[&[5, 6]]);
    fs::create_dir(desk.path("catalogue")).unwrap();
    let item = json!({"type": "Feature", "properties": {"datetime": "2021-06-01T00:00:00Z"}, "assets": {"v": {"href": "../data"}}});
    fs::write(desk.path("catalogue/item.json"), item.to_string()).unwrap();
    desk.refused("catalogue/item.json out --overwrite", 2, "--follow");
    assert_eq!(desk.moved("catalogue/item.json", "--follow data"), [5.0, 6.0]);
}

#[test]
fn a_grid_that_cannot_be_meant_is_refused() {
    let desk = Desk::new();
    desk.map("in", [0, 0], &[&[1, 2]]);
    desk.refused("in out --resolution 0.00001", 2, "2000000 by 1000000 pixels");
    desk.refused("in out --bounds 15,45,16,46", 2, "in metres");
    desk.refused("in out --bounds 1,2,3", 2, "four numbers");
    desk.refused("in out --to-crs '+proj=longlat +ellps=bessel'", 2, "+towgs84");
    desk.row("row", &[1, 2]);
    desk.refused("row out --resolution 2", 2, "where its pixels lie");
}

//! Polygons and points, against areas and values that are worked out by hand.

use std::fs;

use serde_json::json;

use crate::Desk;
use crate::reader::assert_close;
use crate::support::write_group;

const NAN: f64 = f64::NAN;

impl Desk {
    /// Writes `zones.json`, with a polygon for each ring. Corners are in metres from those of [`Self::map`].
    fn polygons(&self, rings: &[&[[u32; 2]]]) {
        let feature = |ring: &&[[u32; 2]]| {
            let corners = Vec::from_iter(ring.iter().map(|[x, y]| [500_000 + x, 5_000_000 + y]));
            json!({"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [corners]}})
        };
        let (features, crs) =
            (Vec::from_iter(rings.iter().map(feature)), json!({"properties": {"name": "EPSG:32633"}}));
        let collection = json!({"type": "FeatureCollection", "crs": crs, "features": features});
        fs::write(self.path("zones.json"), collection.to_string()).unwrap();
    }
}

#[test]
fn a_pixel_counts_by_the_share_that_is_covered() {
    let desk = Desk::new();
    desk.map("in", [0, 20], &[&[1, 3, 9, 9], &[5, 0, 9, 4]]);
    let bow: &[[u32; 2]] = &[[0, 0], [10, 10], [10, 0], [0, 10]];
    desk.polygons(&[
        &[[15, 10], [30, 10], [30, 20], [15, 20]],
        bow,
        &[[0, 0], [20, 0], [20, 20]],
        &[[90, 0], [99, 0], [99, 9]],
    ]);
    for (call, want) in [
        ("sum(v", [10.5, 2.5, NAN, NAN]),
        ("nanmean(v", [7.0, 5.0, 4.0, NAN]),
        ("nanmean(2*v", [14.0, 10.0, 8.0, NAN]),
        ("nanvar(v", [8.0, 0.0, 1.0, NAN]),
        ("nanmin(v", [3.0, 5.0, 3.0, NAN]),
        ("nanmedian(v", [6.0, 5.0, 4.0, NAN]),
        ("nanmode(v", [3.0, 5.0, 3.0, NAN]),
        ("count(v", [2.0, 1.0, 2.0, 0.0]),
        ("nansum(v,weights=v", [85.5, 12.5, 17.0, NAN]),
    ] {
        assert_close(&desk.moved("in", &format!("-i zone=zones.json --expr v={call},by=zone)")), &want, 1e-6);
    }
}

#[test]
fn a_clip_and_an_operand_go_by_the_centres() {
    let desk = Desk::new();
    desk.map("in", [0, 20], &[&[1, 3, 9, 9], &[5, 7, 9, 4]]);
    desk.polygons(&[&[[11, 1], [33, 1], [11, 19]]]);
    assert_close(&desk.moved("in", "--clip zones.json"), &[3.0, NAN, NAN, 7.0, 9.0, NAN], 0.0);
    assert_close(&desk.moved("in", "-i zone=zones.json --each a+zone"), &[NAN, 3.0, NAN, NAN, NAN, 7.0, 9.0, NAN], 0.0);
    desk.refused("in other -i zone=zones.json --each mean(a[::-1],by=zone)", 2, "subscript");
}

#[test]
fn each_format_gives_the_same_shares() {
    let desk = Desk::new();
    // The pixels are 90 degrees by 45.
    let want = [(90.0 * 30.0 - 30.0 * 10.0) / 4050.0, 900.0 / 4050.0];
    for end in ["geojson", "shp", "gpkg"] {
        let shapes = format!("-i 'zone=FIXTURES/shapes/countries.{end}[name]' --expr 'v=sum(1+0.0*land,by=zone)'");
        assert_close(&desk.moved("FIXTURES/files/daily.nc", &shapes), &want, 1e-6);
        assert!(desk.ok(&format!("FIXTURES/files/daily.nc - --format csv {shapes}")).contains("\nSüdland,"));
    }
}

#[test]
fn points_get_their_pixel_or_lie_between_four() {
    let desk = Desk::new();
    desk.map("in", [0, 20], &[&[1, 3, 9, 9], &[5, 0, 9, 4]]);
    let table = "Wells\n\nName;X;Y\na;500022,5;5000015\n;;\nb;500012;5000003\nc;499000;5000003\nd;500007,5;5000012,5\n";
    fs::write(desk.path("wells.csv"), table).unwrap();
    assert_close(&desk.moved("in", "--points wells.csv"), &[9.0, NAN, NAN, 1.0], 0.0);
    assert_close(&desk.moved("in", "--points wells.csv --resample bilinear"), &[7.5, NAN, NAN, 33.0 / 15.0], 1e-6);
    desk.refused("in other --points wells.csv --resample mean", 2, "nearest or bilinear");
}

#[test]
fn two_grouped_results_go_back_to_their_elements_in_one_run() {
    let desk = Desk::new();
    write_group(&desk.path("in"));
    for (name, values) in [("u", [1, 2, 3, 4]), ("w", [10, 30, 50, 90]), ("z", [0, 0, 1, 1])] {
        desk.array(&format!("in/{name}"), &[("n", 4, 4)], json!({}), |at| values[at[0]]);
    }
    assert_eq!(desk.moved("in", "--expr v=(u-mean(u,by=z))+(w-mean(w,by=z))"), [-10.5, 10.5, -20.5, 20.5]);
}

//! `--pyramid`.

use serde_json::json;

use crate::Desk;
use crate::cube::{COLUMNS, DAYS, MARKER, ROWS, days, mean, present, tabulate};
use crate::support::{files, metadata, positions};

/// The next level of a stack of planes: `combine` of the values in each block of 2 by 2.
fn halved(values: &[f64], [planes, rows, columns]: [usize; 3], combine: impl Fn(Vec<f64>) -> f64) -> Vec<f64> {
    tabulate(&[planes, rows.div_ceil(2), columns.div_ceil(2)], |at| {
        let pixels = positions(&[2, 2]).into_iter().map(|step| [2 * at[1] + step[0], 2 * at[2] + step[1]]);
        let inside = pixels.filter(|&[row, column]| row < rows && column < columns);
        combine(inside.map(|[row, column]| values[(at[0] * rows + row) * columns + column]).collect())
    })
}

#[test]
fn a_maps_lower_level_has_the_means_of_the_values_that_are_not_missing() {
    let desk = Desk::new();
    desk.cube("in", DAYS);
    // Pixels of 10 by 10 degrees are halved both ways.
    desk.array("in/lon", &[("lon", COLUMNS, 4)], json!({"units": "degrees_east"}), |at| 10 * at[0] as u16);
    desk.ok("in out --pyramid 2");
    let marker = f64::from(MARKER);
    let rounded_mean = |block: Vec<f64>| {
        let values = present(block.into_iter().filter(|&value| value != marker));
        if values.is_empty() { marker } else { mean(&values).round_ties_even() }
    };
    assert_eq!(desk.read("out/0/v").values, days(DAYS));
    assert_eq!(desk.read("out/1/v").values, halved(&days(DAYS), [DAYS.len(), ROWS, COLUMNS], rounded_mean));
    assert_eq!(desk.read("out/1/lat").values, [45.0, 25.0, 5.0]);
    let layout = &metadata(&desk.path("out"))["attributes"]["multiscales"]["layout"];
    assert_eq!(layout[1]["spatial:transform"], json!([20.0, 0.0, -5.0, 0.0, -20.0, 55.0]));
}

#[test]
fn each_level_of_an_image_is_made_from_the_one_before_whatever_the_chunks() {
    let (desk, pixel) = (Desk::new(), |at: &[usize]| ((at[0] + 1) * (at[1] * 31 + at[2] * 17) % 251) as u16);
    desk.array("in", &[("c", 2, 1), ("y", 37, 8), ("x", 50, 16)], json!({}), pixel);
    let greatest = |block: Vec<f64>| block.into_iter().fold(0.0, f64::max);
    let second = halved(&tabulate(&[2, 37, 50], |at| pixel(at).into()), [2, 37, 50], greatest);
    let third = halved(&second, [2, 19, 25], greatest);
    for flags in ["", "--chunks 2,7,9", "--chunks 1,4,4 --shards 1,8,16 --codec blosc:zstd", "--zarr-format 2"] {
        desk.ok(&format!("in out --pyramid 3 --downsample max --overwrite {flags}"));
        assert_eq!([desk.read("out/1").values, desk.read("out/2").values], [&second[..], &third], "{flags}");
    }
}

#[test]
fn absent_chunks_stay_absent_in_the_lower_levels() {
    let desk = Desk::new();
    desk.array("in", &[("y", 32, 4), ("x", 32, 4)], json!({}), |at| if at[0] < 4 && at[1] < 4 { 8 } else { 0 });
    desk.ok("in out --pyramid 3");
    assert_eq!(files(&desk.path("out/1/c")).len(), 1);
    assert_eq!(desk.read("out/2").values, tabulate(&[8, 8], |at| if at == [0, 0] { 8.0 } else { 0.0 }));
}

#[test]
fn a_selection_cuts_every_level() {
    let desk = Desk::new();
    desk.array("in", &[("y", 16, 8), ("x", 16, 8)], json!({}), |at| (16 * at[0] + at[1]) as u16);
    desk.ok("in image --pyramid 2 --downsample min");
    desk.ok("image out --select y=4:12,x=8:");
    assert_eq!(desk.read("out/1").values, tabulate(&[4, 4], |at| (16 * (4 + 2 * at[0]) + 8 + 2 * at[1]) as f64));
}

#[test]
fn labels_that_are_appended_to_an_image_get_its_levels() {
    let (desk, label) = (Desk::new(), |at: &[usize]| (at[1] / 2 * 10 + at[2] / 2) as u16);
    desk.array("in", &[("t", 3, 1), ("y", 8, 4), ("x", 12, 4)], json!({}), label);
    desk.array("one", &[("t", 1, 1), ("y", 8, 4), ("x", 12, 4)], json!({}), label);
    desk.ok("in out --pyramid 2");
    desk.ok("one out/labels/cells --append t --chunks t=2");
    desk.ok("one out/labels/cells --append t");
    desk.ok("one out/labels/cells --append t --expr a//1 --dtype u16");
    assert_eq!(desk.read("out/labels/cells/1").values, tabulate(&[3, 4, 6], |at| (at[1] * 10 + at[2]) as f64));
}

#[test]
fn an_unnamed_expression_gives_an_image_only_of_the_image_itself() {
    let labels = "-i k=FIXTURES/image.ome.zarr/labels/nuclei/0";
    for (flags, is_image) in [
        ("--expr GFP*2".to_owned(), true),
        (format!("{labels} --expr where(k>0,GFP,0)"), true),
        (format!("{labels} --expr sum(GFP*(k>0),axis=x)"), false),
        (format!("{labels} --expr sum(GFP*(k>0))"), false),
        (format!("{labels} --expr k*2"), false),
        ("--expr '`0`+1'".to_owned(), false),
        ("--expr '`1`+1'".to_owned(), false),
    ] {
        let desk = Desk::new();
        desk.ok(&format!("FIXTURES/image.ome.zarr out {flags}"));
        assert_eq!(desk.path("out/0/zarr.json").exists() || desk.path("out/0/.zarray").exists(), is_image, "{flags}");
    }
}

#[test]
fn a_label_image_is_listed_though_a_killed_run_left_a_file_in_its_folder() {
    let desk = Desk::new();
    desk.ok("FIXTURES/image.ome.zarr image --drop labels --zarr-format 3");
    std::fs::create_dir(desk.path("image/labels")).unwrap();
    for name in [".tmpAbCdEf.zarr-convert", "notes.txt"] {
        std::fs::write(desk.path("image/labels").join(name), "").unwrap();
    }
    desk.ok("image image/labels/bright --expr DAPI>500");
    let listed = &crate::support::metadata(&desk.path("image/labels"))["attributes"]["ome"]["labels"];
    assert_eq!(*listed, serde_json::json!(["bright"]));
    assert!(!desk.path("image/labels/.tmpAbCdEf.zarr-convert").exists());
}

#[test]
fn metadata_that_lists_a_level_which_is_not_there_is_not_copied() {
    let desk = Desk::new();
    desk.ok("FIXTURES/image.ome.zarr in --drop labels");
    std::fs::remove_dir_all(desk.path("in/1")).unwrap();
    desk.refused("in out", 1, "lists the level \"1\", which is not there");
    desk.ok("in out --pyramid 2");
}

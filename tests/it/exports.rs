//! Outputs of one file. Other crates read them: `tiff-reader` and `hdf5-reader` under our own inputs.

use std::fs;

use serde_json::json;

use crate::Desk;
use crate::support::{files, write_group};

const CUBE: &str = "FIXTURES/files/cube.nc";
const SCENE: &str = "FIXTURES/files/scene.tif";

#[test]
fn each_format_reads_back_equal() {
    let desk = Desk::new();
    for (source, out) in [(CUBE, "a.nc"), ("FIXTURES/files/classic.nc", "b.nc"), (SCENE, "a.tif"), (SCENE, "c.nc")] {
        for codec in ["gzip", "zstd", "none"] {
            desk.ok(&format!("{source} {out} --codec {codec} --overwrite --verify --fsync"));
            assert_eq!(desk.ok(&format!("--compare {source} {out}")), "equal\n");
        }
    }
    desk.ok("FIXTURES/files/cells.ome.tif b.tif --pyramid 2 --codec lzw --dtype f32 --verify");
    desk.ok("FIXTURES/files/weights.npy a.npy --verify");
    assert_eq!(desk.values("b.tif/0"), desk.values("FIXTURES/files/cells.ome.tif/0"));
    assert_eq!(desk.report("--info b.tif")["images"], desk.report("--info FIXTURES/files/cells.ome.tif")["images"]);
    assert_eq!(desk.values("a.npy"), desk.values("FIXTURES/files/weights.npy"));
}

#[test]
fn a_cog_has_its_directories_first_and_its_levels_halved() {
    let desk = Desk::new();
    let report = desk.report(&format!("{SCENE} a.tif --chunks 16,16 --downsample max"));
    assert_eq!(report["arrays"][1]["shape"], json!([2, 10, 12]));
    let file = tiff_reader::TiffFile::open(desk.path("a.tif")).unwrap();
    let first_tile = |ifd: &tiff_reader::Ifd| ifd.tag(324).unwrap().value.as_u64_vec().unwrap()[0];
    let [full, half] = file.ifds() else { panic!("there are not two levels") };
    assert_eq!([full.width(), half.width()], [24, 12]);
    assert!(first_tile(half) < first_tile(full));
    assert!(fs::read(desk.path("a.tif")).unwrap()[8..].starts_with(b"GDAL_STRUCTURAL_METADATA_SIZE="));
}

#[test]
fn a_table_has_labels_and_physical_values() {
    let desk = Desk::new();
    write_group(&desk.path("in"));
    desk.array("in/time", &[("time", 2, 2)], json!({"units": "hours since 2020-02-29"}), |at| 18 * at[0] as u16);
    let packed = json!({"scale_factor": 0.5, "_FillValue": 3});
    desk.array("in/=v", &[("time", 2, 1), ("n", 2, 2)], packed, |at| (2 * at[0] + at[1]) as u16);
    let (first, second) = ("2020-02-29T00:00:00", "2020-02-29T18:00:00");
    let expected = format!("time,n,'=v\n{first},0,0.0\n{first},1,0.5\n{second},0,1.0\n{second},1,\n");
    assert_eq!(desk.ok("in - --format csv"), expected);
    desk.ok("in 'out/{n:02d}_{var}.csv'");
    assert_eq!(
        fs::read_to_string(desk.path("out/01_=v.csv")).unwrap(),
        format!("time,n,'=v\n{first},1,0.5\n{second},1,\n")
    );
}

#[test]
fn parts_and_a_resumed_run_give_the_files_of_one_run() {
    let desk = Desk::new();
    desk.ok(&format!("{CUBE} 'whole/{{time:%Y}}.nc'"));
    let line = |folder: &str, flags: &str| format!("{CUBE} '{folder}/{{time:%Y}}.nc' {flags}");
    desk.ok(&line("parts", "--part 1/2"));
    desk.refused(&line("parts", "--finalize"), 1, "2020.nc is not finished");
    desk.ok(&line("parts", "--part 0/2"));
    desk.ok(&line("parts", "--finalize"));
    desk.ok(&line("resumed", "--part 0/2"));
    assert_eq!(desk.report(&line("resumed", "--resume"))["files"], json!(["resumed/2021.nc"]));
    assert_eq!(files(&desk.path("whole")).len(), 2);
    assert!(["parts", "resumed"].iter().all(|folder| files(&desk.path(folder)) == files(&desk.path("whole"))));
}

#[test]
fn a_refused_job_leaves_what_was_there() {
    let desk = Desk::new();
    fs::write(desk.path("notes.nc"), "notes").unwrap();
    desk.ok(&format!("{CUBE} old.nc"));
    let before = files(&desk.path(""));
    for (rest, status, saying) in [
        ("notes.nc --overwrite", 2, "never replaced"),
        ("old.nc", 2, "--overwrite"),
        ("old.nc --overwrite --unpack --dtype i8", 1, "out of range"),
        ("a.png", 2, "--format zarr"),
        ("'*.nc'", 2, "{time}"),
        ("'{time:%m}.nc'", 2, "both be written"),
        ("a.nc --append time", 2, "is for Zarr"),
        ("a.csv --pyramid 2", 2, "no use for --pyramid"),
        ("- --format cog", 2, "--format csv"),
    ] {
        desk.refused(&format!("{CUBE} {rest}"), status, saying);
    }
    assert!(files(&desk.path("")) == before);
}

//! GRIB, JPEG 2000, references and Icechunk, in the files of `fixtures/make_inputs.py`.

use std::fs;
use std::path::Path;

use crate::Desk;
use crate::support::files;

fn counted() -> Vec<f64> {
    (1..=48).map(f64::from).collect()
}

fn fixture(name: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/inputs").join(name)).unwrap()
}

#[test]
fn each_packing_of_grib() {
    let desk = Desk::new();
    desk.ok("FIXTURES/inputs/packings.grib2 out.zarr");
    let (found, mut expected) = (desk.read("out.zarr/t"), counted().repeat(9));
    assert!(found.shape == [9, 6, 8] && found.values[8 * 48].is_nan());
    expected.remove(8 * 48);
    assert_eq!(Vec::from_iter(found.values.into_iter().filter(|value| !value.is_nan())), expected);
    assert_eq!(desk.read("out.zarr/latitude").values, [50.0, 49.0, 48.0, 47.0, 46.0, 45.0]);
}

#[test]
fn grib_on_several_grids_goes_into_groups() {
    let desk = Desk::new();
    desk.ok("FIXTURES/inputs/mixed.grib.bz2 out.zarr");
    for path in ["surface/t2m", "surface/msl", "heightAboveGround/u10"] {
        assert_eq!(desk.read(&format!("out.zarr/{path}")).values, counted(), "{path}");
    }
    assert!((desk.read("out.zarr/heightAboveGround/x").values[7] - 21_000.0).abs() < 1e-3);
    assert!((desk.read("out.zarr/isobaricInhPa/latitude").values[0] - 87.863_798_839).abs() < 1e-8);
    assert_eq!(desk.values("FIXTURES/inputs/mixed.grib.bz2/u10"), counted());
}

#[test]
fn forecast_cycles_become_time_by_step() {
    for source in ["FIXTURES/inputs/cycles", "FIXTURES/inputs/cycles/* --concat time"] {
        let desk = Desk::new();
        desk.ok(&format!("{source} out.zarr --select latitude=0,longitude=0"));
        let hours = [0.0, 3.0, 12.0, 15.0];
        assert_eq!((desk.read("out.zarr/t2m").shape, desk.read("out.zarr/t2m").values), (vec![2, 2], hours.to_vec()));
        assert_eq!(desk.read("out.zarr/valid_time").values, hours.map(|hour| 1_704_067_200.0 + 3600.0 * hour));
    }
}

#[test]
fn a_cut_message_is_an_error_with_its_offset() {
    let (desk, message) = (Desk::new(), fixture("cycles/00z_f0.grib2"));
    fs::write(desk.path("cut.grib2"), [&message[..], &message[..100]].concat()).unwrap();
    desk.refused("cut.grib2 out.zarr", 1, &format!("the message at byte {}", message.len()));
}

#[test]
fn damaged_files_never_cause_a_panic() {
    let (desk, mut random) = (Desk::new(), crate::support::Random(7));
    for name in ["packings.grib2", "geo.jp2", "links.h5"].repeat(25) {
        let mut bytes = fixture(name);
        for _ in 0..3 {
            let place = random.below(bytes.len());
            bytes[place] = random.pick(&[0, 1, 0x7f, 0xff]);
        }
        fs::write(desk.path("in"), bytes).unwrap();
        let outcome = desk.run("in --stats --max-memory 256MiB");
        assert!(outcome.status <= 2 && !outcome.stderr.contains("panicked"), "{name}: {}", outcome.stderr);
    }
}

#[test]
fn jpeg2000_is_a_map_by_either_box() {
    for name in ["geo.jp2", "gml.jp2"] {
        let desk = Desk::new();
        desk.ok(&format!("FIXTURES/inputs/{name} out.zarr --select y=7::8,x=7::8"));
        assert_eq!((desk.read("out.zarr/band_data").values, desk.read("out.zarr/x").values[0]), (counted(), 500_075.0));
        assert!(desk.ok("out.zarr --info").contains("EPSG:32633"));
    }
}

#[test]
fn jpeg2000_and_fax_inside_tiff() {
    let desk = Desk::new();
    assert_eq!(desk.values("FIXTURES/inputs/jpeg2000.tif"), counted());
    assert_eq!(desk.values("FIXTURES/inputs/fax.tif/band_data"), [1.0, 0.0].repeat(24));
}

#[test]
fn references_links_and_gzip() {
    let in_links = ["virtual", "linked", "bitshuffled", "rows"].map(|name| format!("links.h5/{name}"));
    for path in in_links.iter().map(String::as_str).chain(["references.json/v", "source.h5.gz/v"]) {
        assert_eq!(Desk::new().values(&format!("FIXTURES/inputs/{path}")), counted(), "{path}");
    }
}

#[test]
fn a_document_leaves_its_folder_only_with_follow() {
    let desk = Desk::new();
    fs::create_dir(desk.path("sub")).unwrap();
    fs::write(desk.path("source.h5"), fixture("source.h5")).unwrap();
    let document = String::from_utf8(fixture("references.json")).unwrap().replace("source.h5", "../source.h5");
    fs::write(desk.path("sub/references.json"), document).unwrap();
    desk.refused("sub/references.json out.zarr", 2, "--follow");
    assert_eq!(desk.values("--follow . sub/references.json/v"), counted());
}

#[test]
fn icechunk_is_read_by_branch_and_tag() {
    let desk = Desk::new();
    assert_eq!(desk.values("FIXTURES/inputs/repository@first/v"), counted());
    assert_eq!(desk.values("--expr a/2 FIXTURES/inputs/repository/v"), counted());
}

#[test]
fn each_run_is_one_commit_to_icechunk() {
    let desk = Desk::new();
    desk.ok("FIXTURES/inputs/repository@first out --format icechunk");
    desk.refused("FIXTURES/inputs/repository out", 2, "--overwrite");
    desk.ok("FIXTURES/inputs/repository out --append t");
    desk.ok("out/v out/more/w --expr a+1");
    let expected = Vec::from_iter(counted().into_iter().chain(counted().into_iter().map(|value| 2.0 * value)));
    assert_eq!((desk.values("out/v"), desk.values("--expr a-1 out/more/w")), (expected.clone(), expected));
    assert_eq!(files(&desk.path("out/snapshots")).len(), 4);
}

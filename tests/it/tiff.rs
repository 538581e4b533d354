//! The corners of TIFF and its dialects, in the files of `fixtures/make_tiff.py` and in files written here.

use std::fs;

use serde_json::{Value, json};

use crate::Desk;
use crate::reader::assert_close;
use crate::support::{Random, metadata};

/// Each file whose array holds 1 to 97 and again, that array, and its shape.
const COUNTED: [(&str, &str, &[u64]); 12] = [
    ("packbits_predictor.tif", "", &[12, 10]),
    ("packbits_float_predictor.tif", "", &[12, 10]),
    ("lerc_predictor.tif", "", &[12, 10]),
    ("12_bits_predictor.tif", "", &[12, 10]),
    ("24_bits_big_endian.tif", "band_data", &[12, 10]),
    ("tiles_as_strips.tif", "", &[20, 18]),
    ("volume.tif", "", &[3, 20, 18]),
    ("volume_strips.tif", "", &[3, 5, 6]),
    ("planes.stk", "", &[3, 5, 6]),
    ("axes.tif", "", &[2, 3, 4, 5, 1]),
    ("two_descriptions.tif", "", &[2, 3, 4, 5]),
    ("imagej_plane.tif", "0", &[2, 5]),
];

fn counted(len: u64) -> Vec<f64> {
    (0..len).map(|at| (at % 97 + 1) as f64).collect()
}

/// A tag's code, type, count and bytes.
struct Entry(u16, u16, usize, Vec<u8>);

fn shorts(code: u16, values: &[u16]) -> Entry {
    Entry(code, 3, values.len(), values.iter().flat_map(|value| value.to_le_bytes()).collect())
}

fn doubles(code: u16, values: &[f64]) -> Entry {
    Entry(code, 12, values.len(), values.iter().flat_map(|value| value.to_le_bytes()).collect())
}

fn text(code: u16, text: &str) -> Entry {
    Entry(code, 2, text.len() + 1, [text.as_bytes(), &[0]].concat())
}

/// Writes `in.tif`: a placed row of two `float32`, with more tags.
fn write_map(desk: &Desk, pixels: [f32; 2], more: Vec<Entry>) {
    let layout = [(256, 2), (257, 1), (258, 32), (273, 8), (279, 8), (339, 3)];
    let mut entries = Vec::from(layout.map(|(code, value)| shorts(code, &[value])));
    entries.extend([doubles(33550, &[1.0, 1.0, 0.0]), doubles(33922, &[0.0, 0.0, 0.0, 5.0, 5.0, 0.0])]);
    entries.extend(more);
    let bytes = pixels.map(f32::to_le_bytes).concat();
    write_tiff(desk, "in.tif", bytes.try_into().unwrap(), entries);
}

/// Writes a row of eight bytes, with more tags.
fn write_row(desk: &Desk, name: &str, pixels: [u8; 8], more: Vec<Entry>) {
    let layout = [(256, 8), (257, 1), (258, 8), (273, 8), (279, 8)].map(|(code, value)| shorts(code, &[value]));
    write_tiff(desk, name, pixels, layout.into_iter().chain(more).collect());
}

/// Writes a file with these bytes at the offset 8, and one directory.
fn write_tiff(desk: &Desk, name: &str, pixels: [u8; 8], entries: Vec<Entry>) {
    let mut file = [&b"II*\0\x10\0\0\0"[..], &pixels].concat();
    let (values_start, mut values) = (16 + 2 + 12 * entries.len() + 4, Vec::new());
    file.extend((entries.len() as u16).to_le_bytes());
    for Entry(code, kind, count, mut bytes) in entries {
        if bytes.len() > 4 {
            let offset = (values_start + values.len()) as u32;
            values.append(&mut bytes);
            bytes.extend(offset.to_le_bytes());
        }
        bytes.resize(4, 0);
        file.extend([&code.to_le_bytes()[..], &kind.to_le_bytes(), &(count as u32).to_le_bytes(), &bytes].concat());
    }
    fs::write(desk.path(name), [file, vec![0; 4], values].concat()).unwrap();
}

/// The WKT that a map with these GeoKeys gets.
fn wkt_of(codes: &[(u16, u16)], numbers: &[(u16, f64)]) -> String {
    let (desk, mut directory) = (Desk::new(), vec![1, 1, 1, (codes.len() + numbers.len()) as u16]);
    directory.extend(codes.iter().flat_map(|&(key, code)| [key, 0, 1, code]));
    directory.extend(numbers.iter().zip(0..).flat_map(|(&(key, _), place)| [key, 34736, 1, place]));
    let numbers = Vec::from_iter(numbers.iter().map(|&(_, number)| number));
    write_map(&desk, [1.0, 2.0], vec![shorts(34735, &directory), doubles(34736, &numbers)]);
    desk.ok("in.tif out.zarr");
    attributes(&desk, "out.zarr/spatial_ref")["crs_wkt"].as_str().unwrap().to_owned()
}

fn attributes(desk: &Desk, node: &str) -> Value {
    metadata(&desk.path(node))["attributes"].take()
}

#[track_caller]
fn assert_holds(wkt: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| wkt.contains(part)), "{wkt}");
}

#[test]
fn each_layout_gives_what_its_writer_stored() {
    let desk = Desk::new();
    for (file, array, shape) in COUNTED {
        desk.ok(&format!("FIXTURES/tiff/{file} out.zarr --overwrite"));
        let path = format!("out.zarr/{array}");
        assert_eq!(metadata(&desk.path(&path))["shape"], json!(shape), "{file}");
        assert_eq!(desk.values(&path), counted(shape.iter().product()), "{file}");
    }
}

#[test]
fn bands_that_share_a_jpeg_or_have_their_own_lerc_masks() {
    let desk = Desk::new();
    assert_close(&desk.values("FIXTURES/tiff/jpeg_two_bands.tif/band_data"), &counted(128), 2.0);
    desk.ok("FIXTURES/tiff/lerc_nans.tif out.zarr");
    let mut want = counted(24);
    (want[1], want[22]) = (f64::NAN, f64::NAN);
    assert_close(&desk.read("out.zarr/band_data").values, &want, 0.0);
}

#[test]
fn complex_integers_become_complex_floats() {
    let desk = Desk::new();
    let part = |name| {
        crate::support::numbers(&desk.ok(&format!("FIXTURES/tiff/complex_int16.tif - --expr '{name}(band_data)'")))
    };
    assert_eq!(part("real"), counted(12));
    assert_eq!(part("imag"), Vec::from_iter(counted(12).iter().map(|real| -2.0 * real)));
}

#[test]
fn tifffiles_axes_name_the_dimensions() {
    let desk = Desk::new();
    desk.ok("FIXTURES/tiff/axes.tif out.zarr");
    assert_eq!(metadata(&desk.path("out.zarr"))["dimension_names"], json!(["t", "z", "y", "x", "c"]));
}

#[test]
fn imagejs_order_and_calibration_count() {
    let desk = Desk::new();
    // Slices run fastest in this file, as they do in OME-Zarr.
    assert_eq!(desk.values("FIXTURES/tiff/imagej_order.tif/0"), counted(120));
    desk.ok("FIXTURES/tiff/imagej_linear.tif out.zarr");
    let stored = desk.read("out.zarr/0");
    assert_eq!((&stored.values, &stored.attributes["units"]), (&counted(24), &json!("HU")));
    assert_eq!(stored.unpacked(f64::NAN)[..2], [-998.0, -996.0]);
    let level = &attributes(&desk, "out.zarr")["ome"]["multiscales"][0]["datasets"][0];
    assert_eq!(level["coordinateTransformations"][1]["translation"], json!([0.0, 0.0, -1.5]));
    assert_eq!(desk.values("FIXTURES/tiff/imagej_square.tif/0")[..3], [1.5, 3.0, 5.5]);
}

#[test]
fn the_mask_of_a_plain_tiff_hides_its_pixels() {
    let total: f64 = counted(60).iter().enumerate().filter(|(at, _)| at % 20 % 3 != 2).map(|(_, value)| value).sum();
    let printed = Desk::new().ok("FIXTURES/tiff/masked.tif - --expr 'nansum(image)'");
    assert_eq!(printed.trim().parse(), Ok(total));
}

#[test]
fn each_image_of_a_geotiff_is_a_group() {
    let desk = Desk::new();
    desk.ok("FIXTURES/tiff/two_maps.tif out.zarr");
    for (group, len, code, x) in [(0, 20, "32633", 500005.0), (1, 6, "4326", 10.5)] {
        assert_eq!(desk.read(&format!("out.zarr/{group}/band_data")).values, counted(len));
        assert_eq!(desk.read(&format!("out.zarr/{group}/x")).values[0], x);
        assert_holds(attributes(&desk, &format!("out.zarr/{group}/spatial_ref"))["crs_wkt"].as_str().unwrap(), &[code]);
    }
}

#[test]
fn a_map_with_planes_that_have_no_directory_is_refused() {
    let desk = Desk::new();
    write_map(&desk, [1.0, 2.0], vec![text(270, r#"{"shape": [3, 1, 2], "truncated": true}"#)]);
    desk.refused("in.tif out.zarr", 1, "one directory for all its planes");
}

#[test]
fn nodata_is_read_in_every_spelling() {
    let desk = Desk::new();
    for (spelling, marker) in [("-1.#INF", f32::NEG_INFINITY), ("1.#QNAN", f32::NAN), ("-9999,5", -9999.5)] {
        write_map(&desk, [marker, 4.0], vec![text(42113, spelling)]);
        assert_eq!(desk.ok("in.tif - --expr 'nanmean(a)'").trim().parse(), Ok(4.0), "{spelling}");
    }
}

#[test]
fn a_repeated_tag_is_refused_only_if_it_leaves_the_layout_unknown() {
    let desk = Desk::new();
    write_map(&desk, [1.0, 2.0], vec![shorts(256, &[2]), text(305, "one"), text(305, "two"), text(305, "three")]);
    assert_eq!(desk.values("in.tif/band_data"), [1.0, 2.0]);
    write_map(&desk, [1.0, 2.0], vec![shorts(339, &[1])]);
    desk.refused("in.tif out.zarr", 1, "the tag 339 twice");
}

#[test]
fn geokeys_keep_their_units() {
    let utm = [(1024, 1), (3072, 32633)];
    let in_kilometres = wkt_of(&[utm[0], utm[1], (3076, 9036)], &[]);
    assert_holds(&in_kilometres, &["\"false_easting\",500]", "UNIT[\"kilometre\",1000]"]);
    assert!(!in_kilometres.contains("32633"));
    assert_holds(&wkt_of(&[utm[0], utm[1], (4096, 6358)], &[]), &["US survey foot", "DOWN", "\"6358\""]);
    assert_holds(&wkt_of(&[utm[0], utm[1], (4099, 9002)], &[]), &["VERT_CS", "UNIT[\"foot\",0.3048]"]);
    assert_holds(&wkt_of(&[(1024, 2), (2050, 6326), (2054, 9101)], &[]), &["WGS_1984", "UNIT[\"radian\",1]"]);
    let in_feet = wkt_of(&[(1024, 2), (2052, 9002)], &[(2057, 2e7), (2059, 300.0)]);
    assert_holds(&in_feet, &[",6096000,300]"]);
    let in_minutes = wkt_of(&[(1024, 1), (2048, 4326), (2054, 9103), (3075, 1)], &[(3080, 120.0)]);
    assert_holds(&in_minutes, &["\"central_meridian\",2]"]);
}

#[test]
fn sidecars_override_the_tags() {
    let desk = Desk::new();
    write_map(&desk, [3.0, 4.0], vec![text(42113, "4")]);
    let band = "<NoDataValue>3</NoDataValue><Scale>0.5</Scale><UnitType>K</UnitType><ColorInterp>Red</ColorInterp>";
    let xml = format!(
        "<PAMDataset><GeoTransform>9,2,0,7,0,-2</GeoTransform><PAMRasterBand band='1'>{band}</PAMRasterBand></PAMDataset>"
    );
    fs::write(desk.path("in.tif.aux.xml"), xml).unwrap();
    assert_eq!(desk.ok("in.tif - --expr 'nanmean(a)'").trim().parse(), Ok(2.0));
    desk.ok("in.tif out.zarr");
    assert_eq!(desk.read("out.zarr/x").values, [10.0, 12.0]);
    let own = attributes(&desk, "out.zarr/band_data");
    assert_eq!((&own["units"], &own["color_interpretation"]), (&json!("K"), &json!(["red"])));
    fs::write(desk.path("in.tif.aux.xml"), "<PAMDataset>").unwrap();
    desk.refused("in.tif --info", 1, "in.tif.aux.xml beside it");
}

#[test]
fn a_world_file_and_a_mask_file_make_a_masked_map() {
    let desk = Desk::new();
    let flags = "<GDALMetadata><Item name='INTERNAL_MASK_FLAGS_1'>2</Item></GDALMetadata>";
    write_row(&desk, "in.tif.msk", [0, 255, 255, 0, 0, 0, 0, 0], vec![text(42112, flags)]);
    write_row(&desk, "in.tif", [1, 2, 3, 4, 5, 6, 7, 8], Vec::new());
    fs::write(desk.path("in.tfw"), "2\n0\n0\n-2\n101\n199\n").unwrap();
    fs::write(desk.path("in.prj"), "EPSG:32633").unwrap();
    desk.ok("in.tif out.zarr");
    assert_eq!(desk.read("out.zarr/x").values[..2], [101.0, 103.0]);
    assert_holds(attributes(&desk, "out.zarr/spatial_ref")["crs_wkt"].as_str().unwrap(), &["32633"]);
    assert_eq!(desk.ok("in.tif - --expr 'nansum(a)'").trim().parse(), Ok(5.0));
}

#[test]
fn samples_become_channels_in_their_colours() {
    let desk = Desk::new();
    let layout = [(256, 2), (257, 1), (262, 2), (273, 8), (277, 4), (279, 8), (338, 2)];
    let entries = layout.into_iter().map(|(code, value)| shorts(code, &[value])).chain([shorts(258, &[8; 4])]);
    write_tiff(&desk, "in.tif", [240, 0, 120, 255, 240, 0, 120, 255], entries.collect());
    desk.ok("in.tif out.zarr --pyramid 2");
    assert_eq!(desk.read("out.zarr/1").values, [240.0, 0.0, 120.0, 255.0]);
    let channels = attributes(&desk, "out.zarr")["ome"]["omero"]["channels"].take();
    assert_eq!([0, 1, 2].map(|place| channels[place]["color"].clone()), ["FF0000", "00FF00", "0000FF"]);
}

#[test]
fn an_ome_tiff_keeps_its_stage_position_and_its_gaps() {
    let desk = Desk::new();
    let pixels =
        "SizeX='8' SizeY='1' SizeZ='2' PhysicalSizeX='0.5'><TiffData/><Plane PositionX='2' PositionXUnit='mm'/>";
    let xml = format!("<OME><Image><Pixels {pixels}</Pixels></Image></OME>");
    write_row(&desk, "in.tif", [1; 8], vec![text(270, &xml)]);
    desk.refused("in.tif out.zarr", 1, "--allow-gaps");
    desk.ok("in.tif out.zarr --allow-gaps");
    assert_close(&desk.read("out.zarr/0").values, &[[1.0; 8], [f64::NAN; 8]].concat(), 0.0);
    let level = &attributes(&desk, "out.zarr")["ome"]["multiscales"][0]["datasets"][0];
    assert_eq!(level["coordinateTransformations"][1]["translation"], json!([0.0, 0.0, 2000.0]));
}

#[test]
fn an_image_keeps_the_coordinates_that_its_axes_cannot_hold() {
    let desk = Desk::new();
    write_map(&desk, [3.0, 4.0], Vec::new());
    desk.ok("in.tif out.zarr --channels height --pyramid 2");
    assert_eq!((desk.read("out.zarr/x").values, desk.read("out.zarr/1").values), (vec![5.5, 6.5], vec![3.5]));
}

/// A changed byte may be a changed value, which no reader can notice.
#[test]
fn a_damaged_file_converts_or_is_named_in_an_error() {
    let (desk, mut random) = (Desk::new(), Random(26));
    for (name, whole) in crate::support::files(concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/tiff").as_ref()) {
        for round in 0..12 {
            let mut bytes = whole.clone();
            for _ in 0..2 {
                bytes[random.below(whole.len())] = random.pick(&[0, 1, 0x7f, 0xff]);
            }
            fs::write(desk.path("in.tif"), bytes).unwrap();
            let outcome = desk.run("in.tif out.zarr --overwrite --max-memory 128MiB");
            let is_named = outcome.stderr.contains("in.tif") && !outcome.stderr.contains("panicked");
            assert!(outcome.status == 0 || outcome.status <= 2 && is_named, "{name:?} {round}: {}", outcome.stderr);
        }
    }
}

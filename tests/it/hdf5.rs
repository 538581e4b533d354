//! Rare parts of HDF5 and NetCDF, in the files of `fixtures/make_hdf5.py`, and damage to them.

use std::fs;

use serde_json::json;

use crate::Desk;
use crate::support::metadata;

fn counted(len: u16) -> Vec<f64> {
    (1..=len).map(f64::from).collect()
}

/// A desk on which `file` has been converted to `out.zarr`.
fn converted(file: &str, flags: &str) -> Desk {
    let desk = Desk::new();
    desk.ok(&format!("FIXTURES/hdf5/{file} out.zarr {flags}"));
    desk
}

#[test]
fn layout_messages_of_versions_1_and_2() {
    for file in ["layout_1.h5", "layout_2.h5"] {
        let desk = converted(file, "");
        for name in ["contiguous", "chunked", "compact"] {
            assert_eq!(desk.read(&format!("out.zarr/{name}")).values, counted(8), "{file}/{name}");
        }
    }
}

#[test]
fn edge_chunks_may_skip_the_filters() {
    let desk = converted("edges.h5", "");
    for index in ["fixed", "extensible", "tree"] {
        for filter in ["shuffle", "gzip"] {
            assert_eq!(desk.read(&format!("out.zarr/{index}_{filter}")).values, counted(35), "{index}_{filter}");
        }
    }
}

#[test]
fn damage_to_an_index_or_a_length_is_named() {
    let desk = converted("tree.h5", "");
    assert_eq!(desk.read("out.zarr/v").values, counted(140));
    let whole = fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/hdf5/tree.h5")).unwrap();
    let find = |part: &[u8]| whole.windows(part.len()).position(|window| window == part).unwrap();
    let (root, leaf) = (find(b"TREE\x01\x01"), find(b"TREE\x01\x00"));
    let length = find(&[140u64.to_le_bytes(); 2].concat());
    for (at, byte, saying) in [
        (root + 4, 0, "wrong type"),
        (leaf + 4, 0, "wrong type"),
        (root + 5, 2, "out of place"),
        (leaf + 6, 0, "out of place"),
        (leaf + 32, 2, "out of order"),
        (leaf + 40, 1, "not valid"),
        (length, 200, "above its maximum"),
    ] {
        let mut bytes = whole.clone();
        bytes[at] = byte;
        fs::write(desk.path("in.h5"), bytes).unwrap();
        for words in [saying, "in.h5/v"] {
            desk.refused("in.h5 damaged.zarr", 1, words);
        }
    }
}

#[test]
fn unwritten_chunks_hold_the_fill_of_the_dataset() {
    for flags in ["", "--codec keep"] {
        let desk = converted("unwritten.h5", flags);
        assert_eq!(desk.values("out.zarr/zeros"), [1.0, -9.0, 0.0, 0.0, 0.0, 0.0]);
        assert_eq!(desk.values("out.zarr/threes"), [1.0, -9.0, 3.0, 3.0, 3.0, 3.0]);
        assert_eq!(desk.values("out.zarr/contiguous"), [0.0, 0.0]);
    }
    let desk = converted("unwritten.h5/text", "--codec none");
    assert!(fs::read(desk.path("out.zarr/c/0")).unwrap().ends_with(b"one\x04\0\0\0none\x04\0\0\0none"));
}

#[test]
fn a_short_variable_without_a_fill_ends_in_the_default_one() {
    let desk = converted("short.nc", "");
    let defaults = [("u1", 255.0), ("i2", -32767.0), ("i4", -2147483647.0), ("f4", 9.969209968386869e36)];
    for (name, fill) in defaults {
        assert_eq!(desk.read(&format!("out.zarr/{name}")).values, [1.0, 2.0, 3.0, fill, fill, fill], "{name}");
    }
}

#[test]
fn strings_lose_their_padding() {
    let desk = converted("strings.h5", "--codec none");
    for padding in ["spaces", "terminated"] {
        for layout in ["contiguous", "chunked", "compact", "record"] {
            let stored = fs::read(desk.path(&format!("out.zarr/{padding}_{layout}/c/0/0"))).unwrap();
            assert_eq!(stored, b"a b\0\0\0\0\0full", "{padding}_{layout}");
        }
    }
}

#[test]
fn attributes_may_have_a_committed_type() {
    for file in ["committed_old.h5", "committed_new.h5", "shared.h5"] {
        let desk = converted(file, "");
        for path in ["out.zarr", "out.zarr/group", "out.zarr/v"] {
            let attributes = &metadata(&desk.path(path))["attributes"];
            assert_eq!([&attributes["point"], &attributes["note"]], [&json!({"x": 1, "y": 2.5}), &json!("é")]);
        }
        let array = desk.read("out.zarr/v");
        assert_eq!((array.values, &array.attributes["n8"]), (counted(4), &json!([8, 7])));
    }
}

#[test]
fn strings_are_found_where_lengths_have_four_bytes() {
    let array = metadata(&converted("narrow.h5", "").path("out.zarr/v"));
    assert_eq!(array["attributes"], json!({"units": "K", "long_name": "temperature"}));
}

#[test]
fn soft_links_are_copies() {
    let desk = converted("links.h5", "");
    for path in ["absolute", "through", "group/relative", "alias/v"] {
        assert_eq!(desk.read(&format!("out.zarr/{path}")).values, counted(2), "{path}");
    }
}

#[test]
fn a_name_ends_at_its_terminator() {
    let array = metadata(&converted("names.nc", "").path("out.zarr/var"));
    assert_eq!([&array["dimension_names"], &array["attributes"]], [&json!(["dim"]), &json!({"att": "text"})]);
}

#[test]
fn characters_declare_their_marker_as_xarray_can_read_it() {
    for file in ["chars3.nc", "chars4.nc"] {
        let array = metadata(&converted(file, "").path("out.zarr/platform"));
        assert_eq!(array["attributes"], json!({"missing_value": "-"}));
        assert_eq!(array["fill_value"], json!("LQ=="));
    }
}

use zarr_convert_kernels::dtype::DType::{self, *};
use zarr_convert_kernels::error::ErrorKind;

use super::*;

/// The pipeline after a cast to `to`, and the count of warnings.
fn rewritten(meta: &ArrayMeta, to: DType, same_values: bool, format: Format) -> (ArrayMeta, usize) {
    let (element, mut warnings) = (ElementType::Number(to), Vec::new());
    let codecs =
        meta.codecs.rewritten(&meta.element, &element, &meta.chunks, same_values, format, &mut warnings).unwrap();
    (
        ArrayMeta { format, element, codecs, fill: None, keys: meta.keys.for_format(format), ..meta.clone() },
        warnings.len(),
    )
}

fn from_flag(flag: &str, dtype: DType, format: Format) -> Result<String> {
    Pipeline::from_flag(flag, &Pipeline::plain(), &ElementType::Number(dtype), &[8, 8], format)
        .map(|codecs| codecs.to_string())
}

#[test]
fn sizes_follow_the_new_type_and_bytes_become_little_endian() {
    let meta =
        v2(json!({"dtype": ">i2", "filters": [{"id": "shuffle", "elementsize": 2}], "compressor": {"id": "blosc"}}));
    let codecs = &written(&rewritten(&meta.unwrap(), Float64, false, Format::V3).0)["codecs"];
    assert_eq!(codecs[0], codec("bytes", json!({"endian": "little"})));
    assert_eq!(codecs[1], codec("numcodecs.shuffle", json!({"elementsize": 8})));
    assert_eq!(codecs[2]["configuration"]["typesize"], 8);
}

#[test]
fn lossy_filters_are_carried_but_never_encoded_with() {
    let filters = json!([{"id": "fixedscaleoffset", "scale": 10, "offset": 0.5, "dtype": "<f4", "astype": "<i2"}]);
    let meta = v2(json!({"dtype": "<f4", "filters": filters})).unwrap();
    let carried = meta.codecs.carried(&meta, Format::V3).unwrap();
    assert!(carried.same_encoding(&meta.codecs));
    assert_eq!(written(&meta)["filters"], filters);
    let (output, warnings) = rewritten(&meta, Float32, true, Format::V2);
    assert_eq!((output.codecs, warnings), (Pipeline::plain(), 1));
}

#[test]
fn integer_delta_stays_only_with_the_same_values() {
    let delta = |astype| v2(json!({"filters": [{"id": "delta", "dtype": "<i2", "astype": astype}]})).unwrap();
    for (astype, to, same_values, kept) in [
        ("<i2", Int16, true, "delta"),
        ("<i2", Int16, false, "none"),
        ("<i2", Int32, true, "none"),
        ("|i1", Int16, true, "none"),
    ] {
        assert_eq!(rewritten(&delta(astype), to, same_values, Format::V2).0.codecs.to_string(), kept);
    }
}

#[test]
fn packbits_comes_and_goes_with_the_type() {
    let (packed, _) = rewritten(&v3("float32", &[8], json!(["bytes", "gzip"])), UInt1, false, Format::V3);
    assert_eq!(packed.codecs.to_string(), "packbits + gzip:1");
    assert_eq!(ArrayMeta::from_v3(&written(&packed)).unwrap().element, ElementType::Number(UInt1));
    assert_eq!(packed.warnings().len(), 1);
    assert_eq!(packed.codecs.carried(&packed, Format::V2), None);
    assert_eq!(rewritten(&packed, UInt8, false, Format::V3).0.codecs.to_string(), "gzip:1");
    assert_eq!(rewritten(&v3("int4", &[8], json!(["bytes"])), Int4, false, Format::V3).0.codecs, Pipeline::plain());
}

#[test]
fn v2_keeps_only_the_orders_that_it_has() {
    let transposed = |order| v3("uint8", &[2, 3, 4], json!([codec("transpose", json!({"order": order})), "bytes"]));
    assert_eq!(written(&rewritten(&transposed([2, 1, 0]), UInt8, true, Format::V2).0)["order"], "F");
    let rotated = transposed([1, 2, 0]);
    assert_eq!((rotated.codecs.order(3), rotated.codecs.carried(&rotated, Format::V2)), (vec![1, 2, 0], None));
    let (output, warnings) = rewritten(&rotated, UInt8, true, Format::V2);
    assert_eq!((output.codecs.order(3), warnings), (vec![0, 1, 2], 1));
}

#[test]
fn a_nested_shard_is_flattened_where_it_no_longer_fits() {
    let meta = v3("uint8", &[8], json!([shard(&[4], json!([shard(&[2], json!(["bytes", "zstd"]))]))]));
    assert_eq!(rewritten(&meta, Int16, false, Format::V3).0.codecs.to_string(), "shard:2(zstd:0)");
    assert_eq!(rewritten(&meta, Int16, false, Format::V2).0.codecs.to_string(), "zstd:0");
    assert_eq!(
        rewritten(&ArrayMeta { chunks: vec![3], ..meta }, Int16, false, Format::V3).0.codecs.to_string(),
        "zstd:0"
    );
}

#[test]
fn the_flag_takes_short_forms_and_json() {
    for (flag, dtype, expected) in [
        ("None", Int16, "none"),
        ("ZSTD", Int16, "zstd:3"),
        ("zstd:-2", Int4, "packbits + zstd:-2"),
        ("blosc", Int16, "blosc:lz4:5:shuffle"),
        ("blosc:Zstd:9:BitShuffle", Int16, "blosc:zstd:9:bitshuffle"),
        (r#"{"id": "zlib", "level": 4}"#, Int16, "zlib:4"),
        (r#"["bytes", {"name": "crc32c"}]"#, Int4, "crc32c"),
        (r#"[{"id": "delta"}, "gzip"]"#, Int16, "delta + gzip:1"),
    ] {
        assert_eq!(from_flag(flag, dtype, Format::V3).unwrap(), expected);
    }
}

#[test]
fn a_bad_flag_says_what_to_do() {
    for (flag, words) in [
        ("lz5", "zstd[:LEVEL]"),
        ("zstd:3:1", "zstd[:LEVEL]"),
        ("zstd:23", "to 22"),
        ("gzip:fast", "level"),
        ("blosc:lz5", "lz4hc"),
        ("[", "JSON"),
        (r#"[{"id": "zfpy"}]"#, "zfpy"),
        (r#"{"id": "zstd", "levl": 3}"#, "levl"),
        (r#"{"id": "bitround", "keepbits": 3}"#, "--keepbits"),
        (r#"["sharding_indexed"]"#, "--shards"),
    ] {
        assert_eq!(Pipeline::check_flag(flag).unwrap_err().kind(), ErrorKind::Usage);
        assert_fails(Pipeline::check_flag(flag), words);
    }
    assert_fails(from_flag(r#"{"id": "delta"}"#, Float32, Format::V3), "--pack");
    assert_fails(from_flag(r#"["packbits"]"#, Int4, Format::V2), "--zarr-format 3");
}

#[test]
fn blosc_limits_a_chunk_to_two_gibibytes() {
    assert_eq!(v3("uint8", &[8], json!(["bytes", "blosc"])).codecs.max_chunk_bytes(), (1 << 31) - 17);
    assert_eq!(Pipeline::plain().max_chunk_bytes(), (1 << 63) - 1);
}

use base64::Engine;

use super::*;

/// What `vectors.py` had numcodecs write: the array, a chunk, and the checksum of its values.
fn vectors() -> impl Iterator<Item = (ArrayMeta, Vec<u8>, u32)> {
    include_str!("vectors.jsonl").lines().map(|line| {
        let case = json::parse(line.as_bytes()).unwrap();
        let chunk = base64::engine::general_purpose::STANDARD.decode(case["chunk"].as_str().unwrap()).unwrap();
        let sum = case["crc32c"].as_u64().unwrap() as u32;
        (v2(case).unwrap(), chunk, sum)
    })
}

fn with_flag(data_type: &str, len: u64, flag: &str) -> ArrayMeta {
    let meta = v3(data_type, &[len], json!(["bytes"]));
    ArrayMeta { codecs: Pipeline::from_flag(flag, &meta.codecs, &meta.element, &[len], Format::V3).unwrap(), ..meta }
}

/// Items whose low bytes are noise and whose high bytes change slowly.
fn field(len: usize, item: usize) -> Vec<u8> {
    let noise = |at: usize| ((at as u64 + 1).pow(2).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8;
    (0..len * item).map(|at| if at % item == 1 { noise(at / 300) } else { noise(at) >> (at % item * 2 % 8) }).collect()
}

#[test]
fn chunks_decode_to_what_numcodecs_gives() {
    for (meta, chunk, sum) in vectors() {
        assert_eq!(crc32c::crc32c(&decode(&meta, &chunk).unwrap()), sum, "{} {}", meta.element.name(), meta.codecs);
        Coder::default().check(&meta, &chunk).unwrap();
    }
}

#[test]
fn lossless_codecs_give_their_values_back() {
    for (meta, chunk, _) in vectors().filter(|(meta, ..)| !meta.codecs.codecs.iter().any(codec::Codec::is_lossy)) {
        let values = decode(&meta, &chunk).unwrap();
        let ours = encode(&meta, &values);
        assert_eq!(decode(&meta, &ours).unwrap(), values, "{}", meta.codecs);
        if !meta.codecs.codecs.iter().any(codec::Codec::is_compressor) {
            assert_eq!(ours, chunk, "{}", meta.codecs);
        }
    }
}

#[test]
fn a_chunk_of_the_wrong_length_is_refused() {
    let mut coder = Coder::default();
    for (meta, chunk, _) in vectors() {
        let longer = [&chunk[..], &[1]].concat();
        for wrong in (0..chunk.len()).map(|len| &chunk[..len]).chain([&longer[..]]) {
            assert!(decode(&meta, wrong).is_err(), "{} at {} bytes", meta.codecs, wrong.len());
            assert!(coder.check(&meta, wrong).is_err(), "{} at {} bytes", meta.codecs, wrong.len());
        }
        for (len, words) in [(meta.chunks[0] - 8, "oversized"), (meta.chunks[0] + 8, "truncated")] {
            let meta = ArrayMeta { chunks: vec![len], ..meta.clone() };
            assert_fails(decode(&meta, &chunk), words);
            assert_fails(coder.check(&meta, &chunk), words);
        }
    }
}

#[test]
fn a_flipped_bit_never_panics_and_a_checksum_sees_it() {
    let mut coder = Coder::default();
    for (meta, chunk, sum) in vectors() {
        let name = meta.codecs.to_string();
        let guarded = ["crc32", "adler", "fletcher", "checksum", "gzip", "bz2"].iter().any(|part| name.contains(part));
        for bit in (0..8 * chunk.len()).filter(|bit| bit % 7 == 0 || *bit < 200) {
            let mut damaged = chunk.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            let (decoded, checked) = (decode(&meta, &damaged), coder.check(&meta, &damaged));
            if guarded {
                assert_eq!(checked.is_ok(), decoded.is_ok(), "{name}, bit {bit}");
                assert!(decoded.ok().is_none_or(|values| crc32c::crc32c(&values) == sum), "{name}, bit {bit}");
            }
        }
    }
}

#[test]
fn blosc_round_trips_in_every_mode_whatever_came_before() {
    let (mut coder, mut out) = (Coder::default(), Buffer::default());
    for cname in ["blosclz", "lz4", "lz4hc", "snappy", "zlib", "zstd"] {
        for shuffle in ["noshuffle", "shuffle", "bitshuffle"] {
            for (data_type, item, len) in
                [("uint8", 1, 1), ("r24", 3, 999), ("float32", 4, 16_385), ("uint16", 2, 70_008)]
            {
                let (meta, values) =
                    (with_flag(data_type, len as u64, &format!("blosc:{cname}:1:{shuffle}")), field(len, item));
                let encoded = encode(&meta, &values);
                assert!(decode(&meta, &encoded).unwrap() == values, "{data_type} {}", meta.codecs);
                assert!(encoded.len() <= values.len() + 16);
                let again = coder.encode(&meta, &values, &mut out).unwrap();
                assert!(out[..again] == encoded, "{data_type} {}", meta.codecs);
            }
        }
    }
}

#[test]
fn noise_fits_every_bound() {
    for flag in
        ["zstd:-5", "gzip:0", "gzip:1", "blosc", r#"{"id":"lz4"}"#, r#"{"id":"bz2"}"#, r#"{"id":"lzma","format":2}"#]
    {
        let (meta, values) = (with_flag("uint8", 70_000, flag), field(70_000, 1));
        assert!(decode(&meta, &encode(&meta, &values)).unwrap() == values, "{flag}");
    }
}

#[test]
fn packbits_follows_its_specification() {
    let cases: [(&str, Value, &[i8], &[u8]); 6] = [
        ("int4", json!({}), &[-8, 7, -1], &[0x78, 0x0f]),
        ("int2", json!({"padding_encoding": "first_byte"}), &[-2, -1, 0, 1, -1], &[6, 0b0100_1110, 0b11]),
        ("uint2", json!({"padding_encoding": "last_byte"}), &[3, 0, 2], &[0b10_0011, 2]),
        ("uint8", json!({"last_bit": 0}), &[1, 0, 0, 1, 1, 0, 0, 0, 1], &[0b1_1001, 1]),
        ("bool", json!({}), &[0, 1, 1], &[0b110]),
        ("float6_e2m3fn", json!({}), &[0x3f, 1, 0x20], &[0x7f, 0, 2]),
    ];
    for (data_type, config, values, packed) in cases {
        let meta = v3(data_type, &[values.len() as u64], json!([codec("packbits", config)]));
        assert_eq!(decode(&meta, packed).unwrap(), bytemuck::cast_slice::<_, u8>(values), "{data_type}");
        assert_eq!(encode(&meta, bytemuck::cast_slice(values)), packed, "{data_type}");
        assert_eq!(ArrayMeta::from_v3(&written(&meta)).unwrap(), meta);
    }
    let middle = v3("int16", &[2], json!([codec("packbits", json!({"first_bit": 2, "last_bit": 6}))]));
    assert_eq!(decode(&middle, &[0b0111_1111, 0]).unwrap(), [-4i16, 12].map(i16::to_le_bytes).concat());
}

#[test]
fn narrow_integers_one_a_byte_are_stored_masked_and_read_signed() {
    let meta = v3("int4", &[2], json!(["bytes"]));
    assert!(!meta.codecs.is_raw(&meta.element));
    assert_eq!(encode(&meta, &[0xff, 1]), [0x0f, 1]);
    assert_eq!(decode(&meta, &[0x0f, 0xf8]).unwrap(), [0xff, 0xf8]);
}

#[test]
fn cast_value_and_scale_offset_decode_in_the_arrays_type() {
    let map = json!({"encode": [["NaN", 0]], "decode": [[0, "NaN"]]});
    let codecs = json!([
        codec("scale_offset", json!({"scale": 0.1, "offset": 5})),
        codec("cast_value", json!({"data_type": "uint16", "scalar_map": map})),
        codec("bytes", json!({"endian": "big"})),
    ]);
    let meta = v3("float32", &[2], codecs);
    let values = decode(&meta, &[0, 0, 1, 1]).unwrap();
    assert!(f32::from_le_bytes(values.as_chunks().0[0]).is_nan());
    assert_eq!(values[4..], (257.0 / 0.1f32 + 5.0).to_le_bytes());
    assert_eq!(ArrayMeta::from_v3(&written(&meta)).unwrap(), meta);

    let integers = v3("int8", &[1], json!([codec("scale_offset", json!({"scale": 2, "offset": -3})), "bytes"]));
    assert_eq!(decode(&integers, &[4]).unwrap(), [0xff]);
    assert_fails(decode(&integers, &[5]), "not a value of int8");
    let narrowing = v3("uint8", &[1], json!([codec("cast_value", json!({"data_type": "int16"})), "bytes"]));
    assert_fails(decode(&narrowing, &[0, 1]), "uint8");
}

#[test]
fn a_nested_shard_places_transposed_chunks_and_fills_absent_ones() {
    let inner = shard(&[2, 2], json!([codec("transpose", json!({"order": [1, 0]})), "bytes"]));
    let meta = ArrayMeta { fill: Some(vec![9]), ..v3("uint8", &[2, 4], json!([inner, "crc32c"])) };
    let mut stored = [vec![1, 3, 2, 4], Sharding::new(vec![]).encode_index(&[None, Some(0..4)])].concat();
    stored.extend(crc32c::crc32c(&stored).to_le_bytes());
    assert_eq!(meta.shards, None);
    assert_eq!(decode(&meta, &stored).unwrap(), [9, 9, 1, 2, 9, 9, 3, 4]);
    assert_eq!(encode(&meta, &[9, 9, 1, 2, 9, 9, 3, 4]), stored);
    assert!(!meta.codecs.same_encoding(&meta.codecs));
}

#[test]
fn a_shard_index_is_checked() {
    let (sharding, entries) = (Sharding::new(vec![2]), [Some(0..5), None]);
    let mut index = sharding.encode_index(&entries);
    assert_eq!(index[..32], [0, 5, u64::MAX, u64::MAX].map(u64::to_le_bytes).concat());
    assert_eq!(sharding.decode_index(&index, 2, 41).unwrap(), entries);
    assert_fails(sharding.decode_index(&index, 2, 40), "chunk 0");
    assert_fails(sharding.decode_index(&index[1..], 2, 35), "truncated");
    index[3] ^= 1;
    assert_fails(sharding.decode_index(&index, 2, 41), "checksum");
}

#[test]
fn strings_follow_their_lengths() {
    let (mut coder, meta) = (Coder::default(), v3("string", &[2], json!(["vlen-utf8"])));
    let stored = b"\x02\0\0\0\x02\0\0\0hi\0\0\0\0";
    assert_eq!(coder.encode_items(&meta, &[b"hi", b""]).unwrap(), stored);
    assert_eq!(coder.decode_items(&meta, stored).unwrap(), [&b"hi"[..], b""]);
    assert!((0..stored.len()).all(|len| coder.check(&meta, &stored[..len]).is_err()));
    assert_fails(coder.decode_items(&meta, b"\xff\xff\xff\xff"), "strings");

    // This string is far longer than the room that is first tried.
    let long = vec![b'x'; 1 << 20];
    for compressor in ["zstd", "gzip", "blosc", "numcodecs.lz4"] {
        let meta = v3("string", &[2], json!(["vlen-utf8", compressor]));
        let encoded = coder.encode_items(&meta, &[&long, b"y"]).unwrap();
        assert!(coder.decode_items(&meta, &encoded).unwrap() == [&long[..], b"y"]);
    }
}

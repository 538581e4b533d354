mod codecs;
mod inheritance;
mod metadata;
mod text;

use serde_json::{Value, json};
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::Buffer;

use super::*;

/// A one-dimensional array of one chunk, with `changes` laid over it.
fn v2(changes: Value) -> Result<ArrayMeta> {
    let usual = json!({"zarr_format": 2, "shape": [8], "chunks": [8], "dtype": "<i2", "order": "C"});
    ArrayMeta::from_v2(&overlaid(usual, changes), Attributes::new())
}

fn v3_doc(data_type: &str, chunks: &[u64], codecs: Value) -> Value {
    json!({
        "zarr_format": 3,
        "node_type": "array",
        "shape": chunks,
        "data_type": data_type,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunks}},
        "chunk_key_encoding": {"name": "default"},
        "fill_value": 0,
        "codecs": codecs,
    })
}

fn v3(data_type: &str, chunks: &[u64], codecs: Value) -> ArrayMeta {
    ArrayMeta::from_v3(&v3_doc(data_type, chunks, codecs)).unwrap()
}

fn overlaid(mut doc: Value, mut changes: Value) -> Value {
    doc.as_object_mut().unwrap().append(changes.as_object_mut().unwrap());
    doc
}

fn codec(name: &str, configuration: Value) -> Value {
    json!({"name": name, "configuration": configuration})
}

fn shard(chunks: &[u64], codecs: Value) -> Value {
    codec("sharding_indexed", json!({"chunk_shape": chunks, "codecs": codecs, "index_codecs": ["bytes", "crc32c"]}))
}

/// The document that makes the array open.
fn written(meta: &ArrayMeta) -> Value {
    meta.documents().unwrap().pop().unwrap().1
}

fn decode(meta: &ArrayMeta, encoded: &[u8]) -> Result<Vec<u8>> {
    let mut out = vec![0xaa; meta.element.size().unwrap() * meta.chunks.iter().product::<u64>() as usize];
    Coder::default().decode(meta, encoded, &mut out).map(|()| out)
}

fn encode(meta: &ArrayMeta, chunk: &[u8]) -> Vec<u8> {
    let mut out = Buffer::default();
    let len = Coder::default().encode(meta, chunk, &mut out).unwrap();
    assert!(len as u64 <= meta.codecs.encoded_bound(chunk.len() as u64));
    out[..len].to_vec()
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "{message:?} lacks {words:?}");
}

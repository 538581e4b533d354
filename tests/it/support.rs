//! Stores with no codec, written and read by hand, so that expected values owe nothing to the code under test.
#![allow(dead_code)]

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

/// SplitMix64.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) as usize % bound
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}

/// Every position of a shape, in C order.
pub fn positions(shape: &[usize]) -> Vec<Vec<usize>> {
    shape.iter().fold(vec![Vec::new()], |heads, &len| {
        heads.iter().flat_map(|head| (0..len).map(move |at| [&head[..], &[at]].concat())).collect()
    })
}

pub fn listed(numbers: &[usize]) -> String {
    numbers.iter().map(usize::to_string).collect::<Vec<_>>().join(",")
}

fn key(chunk: &[usize]) -> String {
    chunk.iter().fold("c".to_owned(), |key, at| format!("{key}/{at}"))
}

/// Writes a v3 `uint16` array with fill 0, whose chunks have their axes in `order`. Chunks of zeros
/// are left out, and padding is garbage.
pub fn write_u16(path: &Path, shape: &[usize], chunks: &[usize], order: &[usize], value: impl Fn(&[usize]) -> u16) {
    let mut codecs = vec![json!({"name": "bytes", "configuration": {"endian": "little"}})];
    if !order.is_sorted() {
        codecs.insert(0, json!({"name": "transpose", "configuration": {"order": order}}));
    }
    let document = json!({
        "zarr_format": 3, "node_type": "array", "shape": shape, "data_type": "uint16", "fill_value": 0, "codecs": codecs,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunks}},
        "chunk_key_encoding": {"name": "default"},
    });
    fs::create_dir_all(path).unwrap();
    fs::write(path.join("zarr.json"), document.to_string()).unwrap();
    let counts: Vec<_> = shape.iter().zip(chunks).map(|(len, chunk)| len.div_ceil(*chunk)).collect();
    let stored = positions(&order.iter().map(|&axis| chunks[axis]).collect::<Vec<_>>());
    for chunk in positions(&counts) {
        let element = |within: &Vec<usize>| {
            let mut at: Vec<_> = chunk.iter().zip(chunks).map(|(at, chunk)| at * chunk).collect();
            order.iter().zip(within).for_each(|(&axis, step)| at[axis] += step);
            at.iter().zip(shape).all(|(at, len)| at < len).then(|| value(&at))
        };
        let values: Vec<_> = stored.iter().map(element).collect();
        if values.iter().flatten().any(|&value| value != 0) {
            let file = path.join(key(&chunk));
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, values.iter().flat_map(|value| value.unwrap_or(0xffff).to_le_bytes()).collect::<Vec<_>>())
                .unwrap();
        }
    }
}

pub fn write_group(path: &Path) {
    fs::create_dir_all(path).unwrap();
    let consolidated = json!({"kind": "inline", "must_understand": false, "metadata": {}});
    let document = json!({"zarr_format": 3, "node_type": "group", "consolidated_metadata": consolidated});
    fs::write(path.join("zarr.json"), document.to_string()).unwrap();
}

pub fn metadata(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path.join("zarr.json")).unwrap()).unwrap()
}

/// Every file below a folder, by its relative path. Empty if there is no such folder.
pub fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let (mut found, mut pending) = (BTreeMap::new(), vec![folder.to_owned()]);
    while let Some(next) = pending.pop() {
        for path in fs::read_dir(next).into_iter().flatten().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                pending.push(path);
            } else {
                found.insert(path.strip_prefix(folder).unwrap().to_owned(), fs::read(path).unwrap());
            }
        }
    }
    found
}

/// The numbers of nested JSON lists, in order.
pub fn numbers(json: &str) -> Vec<f64> {
    json.split([',', '[', ']'])
        .map(str::trim)
        .filter(|part| !part.is_empty())
        .map(|part| part.parse().unwrap())
        .collect()
}

//! Reads outputs with zarrs, whose codec chain and shard index are not those of the writer under test.

use std::path::Path;
use std::sync::Arc;

use serde_json::{Map, Value};
use zarrs::array::{Array, data_type};
use zarrs::filesystem::FilesystemStore;

pub struct Stored {
    pub shape: Vec<u64>,
    /// Stored numbers in C order, neither unpacked nor masked.
    pub values: Vec<f64>,
    pub attributes: Map<String, Value>,
}

#[track_caller]
pub fn read(path: &Path) -> Stored {
    let array = Array::open(Arc::new(FilesystemStore::new(path).unwrap()), "/").unwrap();
    macro_rules! values {
        ($($name:ident: $rust:ty),*) => {
            match array.data_type() {
                $(own if *own == data_type::$name() => {
                    let values: Vec<$rust> = array.retrieve_array_subset(&array.subset_all()).unwrap();
                    values.into_iter().map(|value| value as f64).collect()
                })*
                other => panic!("{} holds {other}", path.display()),
            }
        };
    }
    let values = values!(uint8: u8, int16: i16, uint16: u16, int32: i32, uint32: u32, int64: i64, uint64: u64, float32: f32, float64: f64);
    Stored { shape: array.shape().to_vec(), values, attributes: array.attributes().clone() }
}

impl Stored {
    /// The values with the packing undone, and NaN for `marker`.
    pub fn unpacked(&self, marker: f64) -> Vec<f64> {
        let [scale, offset] = ["scale_factor", "add_offset"].map(|key| self.attributes[key].as_f64().unwrap());
        self.values.iter().map(|&value| if value == marker { f64::NAN } else { value * scale + offset }).collect()
    }
}

/// Passes if both are NaN at the same places, and elsewhere at most `tolerance` apart.
#[track_caller]
pub fn assert_close(got: &[f64], want: &[f64], tolerance: f64) {
    assert_eq!(got.len(), want.len());
    for (position, (got, want)) in got.iter().zip(want).enumerate() {
        let is_close = (got - want).abs() <= tolerance || (got.is_nan() && want.is_nan());
        assert!(is_close, "element {position} is {got}, not {want}");
    }
}

//! NumPy's `.npy` files.

use std::sync::Arc;

use serde_json::Value;
use zarr_convert_kernels::error::{Error, Result};

use super::file::{FileArray, FileTree, InputFile, Manifest};
use crate::zarr::format::NumpyType;

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";

pub(super) fn read(file: &Arc<InputFile>) -> Result<FileTree> {
    array(file, file).map(FileTree::of_array)
}

/// The array whose header is in `file`. Its values are read from `values`, which has the same bytes.
pub(super) fn array(file: &InputFile, values: &Arc<InputFile>) -> Result<FileArray> {
    let width = if file.header(6, 1)? == [1] { 2 } else { 4 };
    let len = file.header(8, width)?.iter().rev().fold(0, |len, &byte| len << 8 | u64::from(byte));
    let header = file.header(8 + width, len)?;
    let invalid = || Error::data("its header is not that of a NumPy array");
    let header: Value = serde_json::from_str(&as_json(&String::from_utf8_lossy(&header))).map_err(|_| invalid())?;
    let shape: Vec<u64> = serde_json::from_value(header["shape"].clone()).map_err(|_| invalid())?;
    let stored = NumpyType::parse(&header["descr"])?;
    if stored.element.size().is_none() {
        return Err(Error::data("it holds pickled Python objects, which are not read"));
    }
    let mut order = Vec::from_iter(0..shape.len());
    if header["fortran_order"] == true {
        order.reverse();
    }
    let manifest = Manifest::contiguous(values, stored, &shape, order, 8 + width + len, None)?;
    Ok(FileArray::new(manifest))
}

/// Converts the header to JSON. It is a Python literal: a dict of strings, booleans, tuples and lists.
fn as_json(literal: &str) -> String {
    let part = |(place, part): (usize, &str)| {
        if place % 2 == 1 {
            return Value::from(part).to_string();
        }
        let plain = part.replace([' ', 'L'], "").replace('(', "[").replace(')', "]").to_lowercase();
        plain.replace(",]", "]").replace(",}", "}")
    };
    literal.split('\'').enumerate().map(part).collect()
}

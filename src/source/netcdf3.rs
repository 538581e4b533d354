//! NetCDF's classic formats: CDF-1, CDF-2 with 64-bit offsets, and CDF-5 with 64-bit counts.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::Value;
use zarr_convert_kernels::error::{Error, Result};

use super::file::{FileArray, FileTree, InputFile, Manifest};
use crate::conventions::cf;
use crate::dataset::AttributeTypes;
use crate::region;
use crate::zarr::format::{Attributes, NumpyType};

/// NetCDF's types, in the order of their codes, which start at 1.
const TYPES: [&str; 11] = ["|i1", "|S1", ">i2", ">i4", ">f4", ">f8", "|u1", ">u2", ">u4", ">i8", ">u8"];
const DIMENSION_LIST: u64 = 10;
const VARIABLE_LIST: u64 = 11;
const ATTRIBUTE_LIST: u64 = 12;

struct HeaderReader<'a> {
    file: &'a InputFile,
    at: u64,
    /// The bytes of a count.
    width: u64,
}

struct VariableHeader {
    name: String,
    dimensions: Vec<usize>,
    attributes: Attributes,
    types: AttributeTypes,
    stored: NumpyType,
    start: u64,
}

fn damaged(what: &str) -> Error {
    Error::data(format!("its NetCDF header is damaged: {what}"))
}

impl HeaderReader<'_> {
    /// Reads `len` bytes, and skips their padding to a multiple of 4.
    fn bytes(&mut self, len: u64) -> Result<Vec<u8>> {
        let bytes = self.file.header(self.at, len)?;
        self.at += len.next_multiple_of(4);
        Ok(bytes)
    }

    fn number(&mut self, width: u64) -> Result<u64> {
        Ok(self.bytes(width)?.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    fn count(&mut self) -> Result<u64> {
        self.number(self.width)
    }

    fn name(&mut self) -> Result<String> {
        let len = self.count()?;
        // Some writers count a terminator, and netCDF-C takes a name up to the first.
        let bytes = self.bytes(len)?;
        let name = String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned();
        if name.is_empty() || name.contains('/') { Err(damaged("a name is not valid")) } else { Ok(name) }
    }

    fn list<T>(&mut self, tag: u64, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let (found, count) = (self.number(4)?, self.count()?);
        if found != tag && (found, count) != (0, 0) {
            return Err(damaged("a list has the wrong tag"));
        }
        (0..count).map(|_| item(self)).collect()
    }

    fn stored_type(&mut self) -> Result<NumpyType> {
        let code = TYPES.get((self.number(4)? as usize).wrapping_sub(1)).ok_or_else(|| damaged("a type is unknown"))?;
        NumpyType::parse(&Value::from(*code))
    }

    fn attributes(&mut self) -> Result<(Attributes, AttributeTypes)> {
        let attribute = |header: &mut Self| {
            let (name, stored, count) = (header.name()?, header.stored_type()?, header.count()?);
            let mut bytes = header.bytes(count.saturating_mul(stored.element.size().unwrap_or(1) as u64))?;
            stored.to_little_endian(&mut bytes);
            let value = match stored.element.dtype() {
                Some(dtype) => cf::numbers_attribute(dtype, &bytes),
                None => String::from_utf8_lossy(&bytes).replace('\0', "").into(),
            };
            Ok((name, value, stored.element.dtype()))
        };
        let all = self.list(ATTRIBUTE_LIST, attribute)?;
        let attributes = all.iter().map(|(name, value, _)| (name.clone(), value.clone())).collect();
        let types =
            AttributeTypes::new(&attributes, all.iter().filter_map(|(name, _, dtype)| Some((&**name, (*dtype)?))));
        Ok((attributes, types))
    }

    fn variable(&mut self, dimension_count: usize, offset_width: u64) -> Result<VariableHeader> {
        let (name, rank) = (self.name()?, self.count()?);
        let dimensions: Vec<usize> = (0..rank.min(1025)).map(|_| Ok(self.count()? as usize)).collect::<Result<_>>()?;
        if rank > 1024 || dimensions.iter().any(|&id| id >= dimension_count) {
            return Err(damaged("a variable has an unknown dimension"));
        }
        let ((attributes, types), stored) = (self.attributes()?, self.stored_type()?);
        // The stated size is skipped: it is wrong past 4 GiB, and follows from the shape.
        self.count()?;
        Ok(VariableHeader { name, dimensions, attributes, types, stored, start: self.number(offset_width)? })
    }
}

pub(super) fn read(file: &Arc<InputFile>) -> Result<FileTree> {
    let version = file.header(3, 1)?[0];
    let mut header = HeaderReader { file, at: 4, width: if version == 5 { 8 } else { 4 } };
    let stated_records = header.count()?;
    let dimensions = header.list(DIMENSION_LIST, |header| Ok((header.name()?, header.count()?)))?;
    let (attributes, types) = header.attributes()?;
    let variables =
        header.list(VARIABLE_LIST, |header| header.variable(dimensions.len(), if version == 1 { 4 } else { 8 }))?;
    if variables.iter().map(|variable| &variable.name).collect::<HashSet<_>>().len() < variables.len() {
        return Err(damaged("two variables have one name"));
    }

    // Variables along the dimension of length 0 take turns, one record each. Only a lone one has no padding.
    let has_records = |variable: &&VariableHeader| variable.dimensions.first().is_some_and(|&id| dimensions[id].1 == 0);
    let one_record = |variable: &VariableHeader| {
        let item = variable.stored.element.size().unwrap_or(1) as u64;
        region::product(variable.dimensions[1..].iter().map(|&id| dimensions[id].1)).saturating_mul(item)
    };
    let sizes = Vec::from_iter(variables.iter().filter(has_records).map(one_record));
    let padded = |&size: &u64| if sizes.len() == 1 { size } else { size.saturating_add(3) / 4 * 4 };
    let record_bytes = sizes.iter().map(padded).fold(0, u64::saturating_add);
    let records = match variables.iter().find(has_records) {
        // A file that was written as a stream does not state the count.
        Some(first) if stated_records == u64::MAX >> (64 - 8 * header.width) => {
            file.size.saturating_sub(first.start) / record_bytes.max(1)
        }
        _ => stated_records,
    };

    let mut tree = FileTree { groups: vec![(String::new(), attributes)], ..FileTree::default() };
    tree.attribute_types.insert(String::new(), types);
    for variable in variables {
        let record_bytes = has_records(&&variable).then_some(record_bytes);
        let (names, mut shape): (Vec<_>, Vec<_>) = variable.dimensions.iter().map(|&id| dimensions[id].clone()).unzip();
        if record_bytes.is_some() {
            shape[0] = records;
            tree.unlimited.insert(variable.name.clone(), vec![0]);
        }
        tree.attribute_types.insert(variable.name.clone(), variable.types);
        let manifest = Manifest::contiguous(
            file,
            variable.stored,
            &shape,
            (0..shape.len()).collect(),
            variable.start,
            record_bytes,
        )?;
        tree.arrays.push((variable.name, Ok(FileArray::new(manifest).named(&names, variable.attributes))));
    }
    Ok(tree)
}

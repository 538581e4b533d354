//! The values of a coordinate, read while planning.

use zarr_convert_kernels::dtype::{DType, Number, Scalar};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Buffer;

use super::Sources;
use super::view::SourceView;
use crate::dataset::Variable;
use crate::expr::{Node, Source};
use crate::region;
use crate::zarr::ChunkReader;
use crate::zarr::format::ElementType;

/// The most elements that are read while planning.
const MOST_ELEMENTS: u64 = 1 << 27;

/// The stored elements of a small variable, in C order.
#[derive(PartialEq)]
pub(crate) struct Column {
    pub element: ElementType,
    bytes: Vec<u8>,
    /// Where each element ends in `bytes`. Empty if all have one size.
    ends: Vec<usize>,
    len: u64,
}

impl Column {
    /// Reads a variable's elements. It must be a plain load, as every coordinate is.
    pub fn read(sources: &Sources, variable: &Variable) -> Result<Self> {
        let Node::Load { source: Source::Input(source), view, .. } = &variable.node else {
            return Err(Error::usage(format!("{} is computed, so it cannot serve as a coordinate", variable.subject)));
        };
        let (source, all) = (&*sources[*source], region::whole(&variable.shape()));
        let len = region::volume(&all);
        if len > MOST_ELEMENTS {
            return Err(Error::usage(format!("{} has more than 2^27 elements, too many for labels", variable.subject)));
        }
        let element =
            variable.cf.as_ref().map_or(variable.encoding.element.clone(), |cf| ElementType::Number(cf.dtype));
        let (layout, mut column) = (source.layout(), Self { element, bytes: Vec::new(), ends: Vec::new(), len });
        if let Some(item) = layout.item {
            column.bytes = vec![0; len as usize * item];
            let strides = region::strides(&variable.shape(), &region::c_order(all.len()), item);
            let part = SourceView { source, view, convert: None };
            part.read_into(&all, &strides, &mut ChunkReader::default(), &mut Buffer::default(), &mut column.bytes)?;
            return Ok(column);
        }
        let mut strings = vec![Vec::new(); len as usize];
        let strides = region::strides(&variable.shape(), &region::c_order(all.len()), 1);
        SourceView { source, view, convert: None }.read_strings_into(
            &all,
            &strides,
            &mut ChunkReader::default(),
            &mut strings,
        )?;
        for string in strings {
            column.bytes.extend(string);
            column.ends.push(column.bytes.len());
        }
        Ok(column)
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn dtype(&self) -> Option<DType> {
        self.element.dtype()
    }

    pub fn bytes(&self, i: u64) -> &[u8] {
        let i = i as usize;
        match self.element.size() {
            Some(item) => &self.bytes[i * item..][..item],
            None => &self.bytes[i.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[i]],
        }
    }

    /// Element `i` as a number. `None` unless the elements are numbers.
    pub fn number(&self, i: u64) -> Option<Number> {
        Some(Scalar::from_bytes(self.dtype()?, self.bytes(i)).number())
    }

    /// The bytes of element `i`: text as UTF-8 with no padding, and anything else as it is stored.
    pub fn content(&self, i: u64) -> Vec<u8> {
        self.text(i).map_or_else(|| self.bytes(i).to_vec(), String::into_bytes)
    }

    /// Element `i` as text. `None` unless the elements are text.
    pub fn text(&self, i: u64) -> Option<String> {
        self.element.text(self.bytes(i))
    }
}

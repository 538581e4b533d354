//! The values of a coordinate, read while planning.

use std::ops::Range;

use zarr_convert_kernels::dtype::{DType, Number, Scalar};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{Buffer, copy_strided};

use super::view::SourceView;
use super::{ChunkSource, Sources};
use crate::dataset::Variable;
use crate::expr::{AxisMap, Index, Node, Source, axis_of};
use crate::region;
use crate::zarr::ChunkReader;
use crate::zarr::format::ElementType;

/// The most elements that are read while planning.
const MOST_ELEMENTS: u64 = 1 << 27;
/// What a label of text takes in a column, with its end.
const LIKELY_TEXT_BYTES: u64 = 24;
const PIECE_ELEMENTS: usize = 1 << 14;

/// The stored elements of a small variable, in C order.
#[derive(PartialEq)]
pub(crate) struct Column {
    pub element: ElementType,
    bytes: Vec<u8>,
    /// Where each element ends in `bytes`. Empty if all have one size.
    ends: Vec<usize>,
    len: u64,
}

fn element_of(variable: &Variable) -> ElementType {
    variable.cf.as_ref().map_or(variable.encoding.element.clone(), |cf| ElementType::Number(cf.dtype))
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
        let element = element_of(variable);
        let mut column = Self { element, bytes: Vec::new(), ends: Vec::new(), len };
        let part = SourceView { source, view, convert: None };
        match source.layout().item.is_none() && variable.dims.len() == 1 {
            true => column.read_strings_in_order(part)?,
            false => column.read_view(part, &all, &variable.shape())?,
        }
        Ok(column)
    }

    /// Reads a box of a source whose elements are of this type.
    pub fn of_region(
        source: &(dyn ChunkSource + 'static),
        element: ElementType,
        region: &[Range<u64>],
    ) -> Result<Self> {
        let (shape, rank, len) = (region::extents(region), region.len(), region::volume(region));
        let view = Vec::from_iter((0..rank).map(|axis| Index::Along(axis_of(axis, rank), AxisMap::IDENTITY)));
        let mut column = Self { element, bytes: Vec::new(), ends: Vec::new(), len };
        column.read_view(SourceView { source, view: &view, convert: None }, region, &shape).map(|()| column)
    }

    /// Reads a box of this shape.
    fn read_view(&mut self, part: SourceView, region: &[Range<u64>], shape: &[u64]) -> Result<()> {
        let (item, reader) = (part.source.layout().item, &mut ChunkReader::default());
        let strides = region::strides(shape, &region::c_order(shape.len()), item.unwrap_or(1));
        if let Some(item) = item {
            self.bytes = vec![0; self.len as usize * item];
            return part.read_into(region, &strides, reader, &mut Buffer::default(), &mut self.bytes).map(drop);
        }
        let mut strings = vec![Vec::new(); self.len as usize];
        part.read_strings_into(region, &strides, reader, &mut strings)?;
        for string in strings {
            self.bytes.extend(string);
            self.ends.push(self.bytes.len());
        }
        Ok(())
    }

    /// The bytes of all the elements.
    pub fn all_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Reads a list of strings one chunk at a time.
    fn read_strings_in_order(&mut self, part: SourceView) -> Result<()> {
        let mut reader = ChunkReader::default();
        for overlap in part.overlaps(&region::whole(&[self.len])) {
            let strings = part.source.read_strings(&overlap.chunk, &mut reader)?;
            for i in 0..region::volume(&overlap.region) as isize {
                let index = overlap.offset.wrapping_add_signed(i * overlap.strides[0]);
                self.bytes.extend(strings.as_ref().map_or(&part.source.layout().fill, |strings| &strings[index]));
                self.ends.push(self.bytes.len());
            }
        }
        Ok(())
    }

    pub fn memory(&self) -> u64 {
        (self.bytes.len() + size_of_val(&self.ends[..])) as u64
    }

    /// What [`Self::memory`] is likely to be for a variable.
    pub fn estimated_memory(variable: &Variable) -> u64 {
        let item = element_of(variable).size().map_or(LIKELY_TEXT_BYTES, |item| item as u64);
        region::product(variable.shape()).saturating_mul(item)
    }

    /// The bytes that [`Self::read`] takes for a while, beside the column.
    pub fn reading_memory(sources: &Sources, variable: &Variable) -> u64 {
        let Node::Load { source: Source::Input(source), .. } = variable.node else { return 0 };
        sources[source].layout().chunk_bytes().saturating_add(sources[source].read_cost().decode_memory)
    }

    /// Hands `take` a variable's elements in order. A long one comes in pieces, and only one of its chunks is held.
    pub fn read_pieces(sources: &Sources, variable: &Variable, mut take: impl FnMut(Self)) -> Result<()> {
        let (len, item) = match (&variable.dims[..], &variable.cf) {
            ([dim], Some(cf)) => (dim.len, Some(cf.dtype.size())),
            ([dim], None) => (dim.len, variable.encoding.element.size()),
            _ => (0, None),
        };
        let is_long = (PIECE_ELEMENTS as u64..=MOST_ELEMENTS).contains(&len);
        let (Node::Load { source: Source::Input(source), view, .. }, Some(item), true) =
            (&variable.node, item, is_long)
        else {
            return Self::read(sources, variable).map(take);
        };
        let (source, mut reader, mut decoded) = (&*sources[*source], ChunkReader::default(), Buffer::default());
        for overlap in (SourceView { source, view, convert: None }).overlaps(&region::whole(&[len])) {
            let (from, offset, stride) = match source.read(&overlap.chunk, &mut reader, &mut decoded)? {
                true => (&decoded[..], overlap.offset, overlap.strides[0]),
                false => (&source.layout().fill[..], 0, 0),
            };
            let count = region::volume(&overlap.region) as usize;
            for first in (0..count).step_by(PIECE_ELEMENTS) {
                let (len, offset) =
                    (PIECE_ELEMENTS.min(count - first), offset.wrapping_add_signed(first as isize * stride));
                let mut bytes = vec![0; len * item];
                copy_strided(item, &[len], from, offset, &[stride], &mut bytes, 0, &[item as isize]);
                take(Self { element: element_of(variable), bytes, ends: Vec::new(), len: len as u64 });
            }
        }
        Ok(())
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

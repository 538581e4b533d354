//! The padding of strings of fixed length. HDF5 has three kinds, and Zarr only pads with zeros.

use std::ops::Range;

use hdf5_reader::{Datatype, StringPadding, StringSize};

/// The strings within an element whose padding may not be zeros, by their bytes.
pub(super) struct Padding(Vec<(Range<usize>, StringPadding)>);

impl Padding {
    pub fn of(datatype: &Datatype) -> Self {
        let mut padding = Self(Vec::new());
        padding.add(datatype, 0);
        padding
    }

    fn add(&mut self, datatype: &Datatype, start: usize) {
        match datatype {
            Datatype::String { padding: StringPadding::NullPad, .. } => {}
            // NetCDF's `char` has no room for anything after a terminator.
            Datatype::String { size: StringSize::Fixed(1), padding: StringPadding::NullTerminate, .. } => {}
            Datatype::String { size: StringSize::Fixed(size), padding, .. } => {
                self.0.push((start..start + *size as usize, *padding));
            }
            Datatype::Compound { fields, .. } => {
                for field in fields {
                    self.add(&field.datatype, start + field.byte_offset as usize);
                }
            }
            _ => {}
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Sets to zero what follows the end of each string, in elements of `item` bytes.
    pub fn clear(&self, elements: &mut [u8], item: usize) {
        for (bytes, padding) in &self.0 {
            for element in elements.chunks_exact_mut(item.max(1)) {
                let text = &mut element[bytes.clone()];
                let len = match padding {
                    StringPadding::SpacePad => text.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1),
                    _ => text.iter().position(|&byte| byte == 0).unwrap_or(text.len()),
                };
                text[len..].fill(0);
            }
        }
    }
}

//! The fax codings of bilevel images: TIFF's compressions 2, 3 and 4.

use hayro_ccitt::{DecodeSettings, EncodingMode};
use zarr_convert_kernels::error::{Error, Result};

/// Rows of bits, in which black is 1.
struct Rows<'a> {
    rows: std::slice::ChunksExactMut<'a, u8>,
    columns: u32,
    filled: usize,
}

impl hayro_ccitt::Decoder for Rows<'_> {
    fn push_row(&mut self, changes: &[u32]) {
        let Some(row) = self.rows.next() else { return };
        row.fill(0);
        for black in changes.chunks(2) {
            for column in black[0]..black.get(1).map_or(self.columns, |&end| end.min(self.columns)) {
                row[column as usize / 8] |= 0x80 >> (column % 8);
            }
        }
        self.filled += row.len();
    }
}

/// Decodes as many rows as `dst` holds, and returns their length. `options` is the tag T4Options or T6Options.
pub(super) fn decode(code: u16, options: u32, columns: u32, src: &[u8], dst: &mut [u8]) -> Result<usize> {
    let row_bytes = columns.div_ceil(8) as usize;
    let settings = DecodeSettings {
        columns,
        rows: (dst.len() / row_bytes) as u32,
        end_of_block: false,
        end_of_line: code == 3,
        rows_are_byte_aligned: code == 2,
        encoding: match code {
            4 => EncodingMode::Group4,
            3 if options & 1 == 1 => EncodingMode::Group3_2D,
            _ => EncodingMode::Group3_1D,
        },
        strict: true,
        cancel: None,
    };
    let mut rows = Rows { rows: dst.chunks_exact_mut(row_bytes), columns, filled: 0 };
    hayro_ccitt::decode(src, &mut rows, &settings)
        .map_err(|error| Error::data(format!("the chunk is corrupt: {error}")))?;
    Ok(rows.filled)
}

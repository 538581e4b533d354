//! TIFF's predictors, which replace each sample of a row by its difference from the pixel before.

/// The shape of a tile's rows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::output) struct Rows {
    /// The bytes of one sample.
    pub item: usize,
    /// The samples of one pixel.
    pub samples: usize,
    pub columns: usize,
}

/// Runs `$body` with `$word` as the unsigned integer of `$item` bytes, and `$size` as that number.
macro_rules! for_word {
    ($item:expr, $word:ident, $size:ident, $body:block) => {
        for_word!($item, $word, $size, $body, 1 u8, 2 u16, 4 u32, 8 u64)
    };
    ($item:expr, $word:ident, $size:ident, $body:block, $($bytes:literal $type:ty),*) => {
        match $item {
            $($bytes => {
                type $word = $type;
                const $size: usize = $bytes;
                $body
            })*
            _ => {}
        }
    };
}

impl Rows {
    fn bytes(self) -> usize {
        self.item * self.samples * self.columns
    }

    /// Predictor 2, for integers.
    pub(super) fn difference(self, src: &[u8], dst: &mut [u8]) {
        for (from, to) in src.chunks(self.bytes()).zip(dst.chunks_mut(self.bytes())) {
            for_word!(self.item, Word, SIZE, {
                let (from, to) = (from.as_chunks::<SIZE>().0, to.as_chunks_mut::<SIZE>().0);
                to[..self.samples].copy_from_slice(&from[..self.samples]);
                for ((to, own), before) in to[self.samples..].iter_mut().zip(&from[self.samples..]).zip(from) {
                    *to = Word::from_le_bytes(*own).wrapping_sub(Word::from_le_bytes(*before)).to_le_bytes();
                }
            });
        }
    }

    /// Undoes [`Self::difference`].
    pub(super) fn accumulate(self, data: &mut [u8]) {
        for row in data.chunks_mut(self.bytes()) {
            for_word!(self.item, Word, SIZE, {
                let row = row.as_chunks_mut::<SIZE>().0;
                for first in 0..self.samples {
                    let mut sum: Word = 0;
                    for sample in row[first..].iter_mut().step_by(self.samples) {
                        sum = sum.wrapping_add(Word::from_le_bytes(*sample));
                        *sample = sum.to_le_bytes();
                    }
                }
            });
        }
    }

    /// A row of byte planes, as a row of bytes.
    fn of_bytes(self) -> Self {
        Self { item: 1, columns: self.columns * self.item, ..self }
    }

    /// Predictor 3, for floats: each row becomes byte planes, the most significant first, and then their differences.
    pub(super) fn difference_planes(self, src: &[u8], dst: &mut [u8]) {
        let (mut planes, count) = (vec![0; self.bytes()], self.samples * self.columns);
        for (from, to) in src.chunks(self.bytes()).zip(dst.chunks_mut(self.bytes())) {
            for_word!(self.item, Word, SIZE, {
                for (byte, plane) in planes.chunks_mut(count).rev().enumerate() {
                    for (to, sample) in plane.iter_mut().zip(from.as_chunks::<SIZE>().0) {
                        *to = (Word::from_le_bytes(*sample) >> (8 * byte)).to_le_bytes()[0];
                    }
                }
            });
            self.of_bytes().difference(&planes, to);
        }
    }

    /// Undoes [`Self::difference_planes`].
    pub(super) fn accumulate_planes(self, data: &mut [u8]) {
        let (mut planes, count) = (vec![0; self.bytes()], self.samples * self.columns);
        for row in data.chunks_mut(self.bytes()) {
            planes.copy_from_slice(row);
            self.of_bytes().accumulate(&mut planes);
            for (byte, plane) in planes.chunks(count).rev().enumerate() {
                for (to, from) in row[byte..].iter_mut().step_by(self.item).zip(plane) {
                    *to = *from;
                }
            }
        }
    }
}

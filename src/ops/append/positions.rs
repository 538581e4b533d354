//! Positions along the dimension that a store grows along.

use std::ops::Range;

/// Positions along an axis, as runs of neighbours.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Positions(pub Vec<Range<u64>>);

impl Positions {
    pub fn of(range: Range<u64>) -> Self {
        Self(Vec::from_iter((!range.is_empty()).then_some(range)))
    }

    pub(super) fn push(&mut self, position: u64) {
        match self.0.last_mut() {
            Some(last) if last.end == position => last.end += 1,
            _ => self.0.push(position..position + 1),
        }
    }

    pub fn len(&self) -> u64 {
        self.0.iter().map(|range| range.end - range.start).sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = u64> + Clone {
        self.0.iter().cloned().flatten()
    }

    /// The numbers of the blocks of this length that ascending positions lie in.
    pub fn blocks(&self, len: u64) -> Self {
        let mut blocks = Vec::<Range<u64>>::new();
        for own in self.0.iter().map(|range| range.start / len..range.end.div_ceil(len)) {
            match blocks.last_mut() {
                Some(last) if last.end >= own.start => last.end = own.end,
                _ => blocks.push(own),
            }
        }
        Self(blocks)
    }

    /// Ascending positions with the others of their blocks of this length, up to `end`.
    pub fn widened(&self, len: u64, end: u64) -> Self {
        Self(self.blocks(len).0.into_iter().map(|blocks| blocks.start * len..end.min(blocks.end * len)).collect())
    }
}

impl FromIterator<u64> for Positions {
    fn from_iter<I: IntoIterator<Item = u64>>(all: I) -> Self {
        let mut positions = Self::default();
        all.into_iter().for_each(|position| positions.push(position));
        positions
    }
}

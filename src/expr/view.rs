//! How the position of a result's element leads to a position in an operand.

use std::ops::Range;

/// An axis of a value. Ordinary axes count from the last, so that broadcasting by position
/// renames nothing. Axes that a reduction runs over have higher numbers of their own.
pub(crate) type AxisId = u32;

/// The positions `(start + step * i) / repeat`, rounded down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct AxisMap {
    pub start: u64,
    pub step: i64,
    pub repeat: u64,
}

impl AxisMap {
    pub const IDENTITY: Self = Self { start: 0, step: 1, repeat: 1 };

    /// The map that takes `len` positions from the last to the first.
    pub fn reversed(len: u64) -> Self {
        Self { start: len.saturating_sub(1), step: -1, repeat: 1 }
    }

    /// The position before it is divided by `repeat`.
    fn fine(self, i: u64) -> u64 {
        self.start.wrapping_add_signed(self.step.wrapping_mul(i as i64))
    }

    pub fn at(self, i: u64) -> u64 {
        self.fine(i) / self.repeat
    }

    /// Whether the first `count` values of `i` lead to every position in `0..len`.
    pub fn covers(self, count: u64, len: u64) -> bool {
        let ends = [0, count.saturating_sub(1)].map(|i| self.at(i));
        len == 0 || (self.step.unsigned_abs() <= self.repeat && ends[0].abs_diff(ends[1]) == len - 1)
    }

    /// The map that gives `self.at(inner.at(i))`, if there is one.
    pub fn after(self, inner: Self) -> Option<Self> {
        if inner.repeat == 1 {
            return Some(Self { start: self.fine(inner.start), step: self.step.checked_mul(inner.step)?, ..self });
        }
        let base = self.start.checked_mul(inner.repeat)?;
        let start = match self.step {
            1 => base.checked_add(inner.start)?,
            -1 => base.checked_add(inner.repeat - 1)?.checked_sub(inner.start)?,
            _ => return None,
        };
        Some(Self { start, step: self.step * inner.step, repeat: self.repeat.checked_mul(inner.repeat)? })
    }

    /// The `i` in `0..len` whose position lies in `positions`.
    pub fn within(self, positions: Range<u64>, len: u64) -> Range<u64> {
        if self == Self::IDENTITY {
            return positions.start.min(len)..positions.end.min(len);
        }
        let (start, step) = (i128::from(self.start), i128::from(self.step));
        let [low, high] = [positions.start, positions.end].map(|edge| i128::from(edge) * i128::from(self.repeat));
        let [first, end] = if step > 0 {
            [low, high].map(|edge| (edge - start + step - 1).div_euclid(step))
        } else {
            [high, low].map(|edge| (start - edge).div_euclid(-step) + 1)
        }
        .map(|i| i.clamp(0, len.into()) as u64);
        first..end
    }
}

/// The position along one axis of an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Index {
    At(u64),
    Along(AxisId, AxisMap),
}

/// One index for each axis of an operand.
pub(crate) type View = Vec<Index>;

impl Index {
    /// An index along `axis`. An axis of length one becomes a fixed position, which broadcasts it.
    pub fn along(axis: AxisId, map: AxisMap, len: u64) -> Self {
        if len == 1 { Self::At(map.at(0)) } else { Self::Along(axis, map) }
    }

    /// This index, once each ordinary axis `n` has been replaced by `change[n]`.
    pub fn substitute(self, change: &[Self]) -> Option<Self> {
        let Self::Along(axis, map) = self else { return Some(self) };
        match change.get(axis as usize) {
            None => Some(self),
            Some(&Self::At(i)) => Some(Self::At(map.at(i))),
            Some(&Self::Along(axis, inner)) => map.after(inner).map(|map| Self::Along(axis, map)),
        }
    }
}

/// What a subscript takes from one dimension.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pick {
    At(u64),
    Slice { map: AxisMap, len: u64 },
}

impl Pick {
    pub fn all(len: u64) -> Self {
        Self::Slice { map: AxisMap::IDENTITY, len }
    }

    /// The positions taken, and how many.
    pub fn taken(self) -> (AxisMap, u64) {
        match self {
            Self::At(start) => (AxisMap { start, ..AxisMap::IDENTITY }, 1),
            Self::Slice { map, len } => (map, len),
        }
    }

    /// Python's `slice.indices`. The step is not zero.
    pub(super) fn slice([start, stop, step]: [Option<i128>; 3], len: u64) -> Self {
        let (len, step) = (i128::from(len), step.unwrap_or(1).clamp(-i128::from(i64::MAX), i64::MAX.into()));
        let (low, high) = if step > 0 { (0, len) } else { (-1, len - 1) };
        let place = |index: i128| if index < 0 { index + len } else { index }.clamp(low, high);
        let start = start.map_or(if step > 0 { low } else { high }, place);
        let stop = stop.map_or(if step > 0 { high } else { low }, place);
        match ((stop - start + step - step.signum()) / step).max(0) as u64 {
            0 => Self::all(0),
            1 => Self::Slice { map: AxisMap { start: start as u64, ..AxisMap::IDENTITY }, len: 1 },
            len => Self::Slice { map: AxisMap { start: start as u64, step: step as i64, repeat: 1 }, len },
        }
    }
}

pub(crate) fn axis_of(position: usize, rank: usize) -> AxisId {
    (rank - 1 - position) as AxisId
}

/// What each axis becomes under `picks`, indexed by [`AxisId`]. A new axis goes before each position in `inserted`.
pub(super) fn reindexing(picks: &[Pick], inserted: &[usize]) -> Vec<Index> {
    let mut kept = 0;
    let index = |(position, pick): (usize, &Pick)| match *pick {
        Pick::At(index) => Index::At(index),
        Pick::Slice { map, len } => {
            kept += 1;
            Index::along((kept - 1 + inserted.iter().filter(|&&before| before > position).count()) as AxisId, map, len)
        }
    };
    picks.iter().enumerate().rev().map(index).collect()
}

//! Moving windows of any fold, by van Herk's method. The axis is cut into blocks as long as the window, so each window
//! is the end of one block and the start of the next. Nothing is subtracted, so a value leaves no trace once it is passed.

use super::{InputBytes, Reducer};
use crate::error::Result;
use crate::kernel::element::{LaneValue, all_items, items_mut};
use crate::kernel::{Buffer, Isa};

/// The number of rows whose suffixes are kept at a time. Suffixes are made again from values, which are smaller than
/// states. The square root keeps the fewest rows.
fn checkpoint_rows(len: usize) -> usize {
    len.isqrt() + 1
}

/// The extents of a moving window over rows of columns.
#[derive(Clone, Copy)]
pub struct WindowShape {
    /// The rows of a window. With `None` the window reaches back to the row `first`.
    pub len: Option<usize>,
    pub columns: usize,
    /// The row that is pushed first: a multiple of `len`, if there is one.
    pub first: u64,
    /// Rows from this one on have no values.
    pub end: u64,
}

impl WindowShape {
    /// The rows of states and the rows of values that a window keeps.
    pub fn rows_kept(len: Option<usize>) -> [usize; 2] {
        len.map_or([1, 0], |len| [1 + checkpoint_rows(len) + len.div_ceil(checkpoint_rows(len)), len])
    }
}

/// A moving window of one fold.
pub trait Window: Send {
    /// Takes the next rows, and fills `out` with the result of the window that ends at each. `values` lacks the rows
    /// past the end. Returns the element of `out` that is the first to overflow.
    fn push(&mut self, values: &[u8], out: &mut [u8]) -> Option<usize>;
}

pub(super) struct Moving<R: Reducer> {
    reducer: R,
    isa: Isa,
    shape: WindowShape,
    /// The rows from one checkpoint to the next.
    spacing: usize,
    next: u64,
    /// The values of the current block so far, followed by what is left of the block before.
    values: Buffer,
    prefix: Vec<R::State>,
    /// The states of the block before, from after each of the next few rows to its end.
    suffixes: Vec<R::State>,
    /// The states of the block before, from after each multiple of `spacing` to its end.
    checkpoints: Vec<R::State>,
}

impl<R: Reducer> Moving<R> {
    pub fn new(reducer: R, isa: Isa, shape: WindowShape) -> Result<Self> {
        let (len, mut values) = (shape.len.unwrap_or(0), Buffer::default());
        let spacing = checkpoint_rows(len);
        values.resize(len * shape.columns * R::Input::SIZE)?;
        let [prefix, suffixes, checkpoints] =
            [1, spacing, len.div_ceil(spacing)].map(|rows| vec![reducer.empty(); rows * shape.columns]);
        Ok(Self { reducer, isa, shape, spacing, next: shape.first, values, prefix, suffixes, checkpoints })
    }

    #[inline(always)]
    fn add_row(reducer: R, states: &mut [R::State], values: &[InputBytes<R>]) {
        for (state, value) in states.iter_mut().zip(values) {
            *state = reducer.add(*state, LaneValue::load(value));
        }
    }

    /// Computes the suffixes for the next few rows. `block` is the first row of the block in `values`.
    #[inline(always)]
    fn make_suffixes(&mut self, len: usize, block: u64, place: usize) {
        let (columns, count) = (self.shape.columns, self.spacing.min(len - place));
        let checkpoint = &self.checkpoints[place / self.spacing * columns..][..columns];
        self.suffixes[(count - 1) * columns..][..columns].copy_from_slice(checkpoint);
        for row in (1..count).rev() {
            let (earlier, later) = self.suffixes[(row - 1) * columns..][..2 * columns].split_at_mut(columns);
            if block + (place + row) as u64 >= self.shape.end {
                earlier.copy_from_slice(later);
                continue;
            }
            let values = &all_items::<R::Input>(&self.values)[(place + row) * columns..][..columns];
            for ((earlier, later), value) in earlier.iter_mut().zip(&*later).zip(values) {
                *earlier = self.reducer.add(*later, LaneValue::load(value));
            }
        }
    }

    #[inline(always)]
    fn make_checkpoints(&mut self, len: usize, block: u64) {
        let (columns, stored) = (self.shape.columns, self.shape.end.saturating_sub(block).min(len as u64) as usize);
        for checkpoint in (1..len.div_ceil(self.spacing)).rev() {
            let (earlier, later) = self.checkpoints[(checkpoint - 1) * columns..][..2 * columns].split_at_mut(columns);
            earlier.copy_from_slice(later);
            for row in (checkpoint * self.spacing..stored.min((checkpoint + 1) * self.spacing)).rev() {
                Self::add_row(self.reducer, earlier, &all_items::<R::Input>(&self.values)[row * columns..][..columns]);
            }
        }
    }

    #[inline(always)]
    fn push_rows(&mut self, values: &[InputBytes<R>], out: &mut [<R::Output as LaneValue>::Bytes]) -> Option<usize> {
        let (reducer, WindowShape { len, columns, first, .. }) = (self.reducer, self.shape);
        let (mut values, mut overflow) = (values.chunks_exact(columns), None);
        let mut place = len.map_or(0, |len| (self.next % len as u64) as usize);
        for (row, out) in out.chunks_exact_mut(columns).enumerate() {
            let block = self.next - place as u64;
            if let Some(len) = len.filter(|_| block > first && place % self.spacing == 0) {
                self.make_suffixes(len, block - len as u64, place);
            }
            if let Some(values) = values.next() {
                Self::add_row(reducer, &mut self.prefix, values);
                if len.is_some() {
                    items_mut::<R::Input>(&mut self.values)[place * columns..][..columns].copy_from_slice(values);
                }
            }
            let suffix = &self.suffixes[place % self.spacing * columns..][..columns];
            for (column, ((out, &suffix), &prefix)) in out.iter_mut().zip(suffix).zip(&self.prefix).enumerate() {
                match reducer.finish(reducer.merge(suffix, prefix)) {
                    Some(result) => *out = result.store(),
                    None => overflow = overflow.or(Some(row * columns + column)),
                }
            }
            self.next += 1;
            place += usize::from(len.is_some());
            if Some(place) == len {
                self.make_checkpoints(place, block);
                self.prefix.fill(reducer.empty());
                place = 0;
            }
        }
        overflow
    }
}

impl<R: Reducer> Window for Moving<R> {
    fn push(&mut self, values: &[u8], out: &mut [u8]) -> Option<usize> {
        self.isa.run(
            (self, all_items::<R::Input>(values)),
            items_mut::<R::Output>(out),
            #[inline(always)]
            |(window, values), out| window.push_rows(values, out),
        )
    }
}

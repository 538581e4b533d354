//! Running states of reductions. The order of operations depends on the calls alone, never on the instruction set.

mod extreme;
mod float;
mod grouped;
mod integer;
mod mode;
mod quantile;
mod radix;
mod window;

use std::any::Any;
use std::ops::Range;

use super::element::{LaneValue, all_items, items_mut};
use super::{Buffer, Fold, Isa, fill};
use crate::dtype::{DType, Kind};
use crate::error::{Error, Result};
use extreme::{Least, OfComplex, OfFloats, OfIntegers};
pub use grouped::{GroupedSelect, Member, Selection, deal};
pub use mode::Mode;
pub use quantile::{Quantile, RowGroups, Selector, Table};
pub use radix::RadixSelect;
pub use window::{Window, WindowShape};

/// The state index of a value that belongs to no state.
pub const SKIPPED: u32 = u32::MAX;

/// The size of a partial result that another back end hands to [`Accumulator::fold_partials`].
pub const PARTIAL_BYTES: usize = 16;

/// One kind of reduction. Its methods are inlined into loops, and so must be `#[inline(always)]`.
trait Reducer: Copy + Send + Sync + 'static {
    type Input: LaneValue;
    type State: LaneValue;
    type Output: LaneValue;

    fn empty(self) -> Self::State;
    fn add(self, state: Self::State, value: Self::Input) -> Self::State;
    fn merge(self, left: Self::State, right: Self::State) -> Self::State;
    /// The result of a state. `None` for an overflow.
    fn finish(self, state: Self::State) -> Option<Self::Output>;

    #[inline(always)]
    fn add_all(self, mut state: Self::State, values: &[InputBytes<Self>]) -> Self::State {
        for value in values {
            state = self.add(state, LaneValue::load(value));
        }
        state
    }

    fn add_partial(self, state: Self::State, partial: [u8; PARTIAL_BYTES]) -> Self::State {
        self.add(state, LaneValue::load(&all_items::<Self::Input>(&partial)[0]))
    }
}

type InputBytes<R> = <<R as Reducer>::Input as LaneValue>::Bytes;

/// The states of one reducer, with its type hidden.
trait ErasedStates: Any + Send + Sync {
    fn state_bytes(&self) -> usize;
    fn resize(&mut self, len: usize) -> Result<(&mut [u8], Vec<u8>)>;
    fn fold_each(&mut self, first: usize, values: &[u8]);
    fn fold_all(&mut self, index: usize, values: &[u8]);
    fn fold_partials(&mut self, index: usize, partials: &[u8]);
    fn fold_scattered(&mut self, indices: &[u32], values: &[u8]);
    fn merge(&mut self, first: usize, other: &dyn Any, theirs: Range<usize>);
    fn save(&self, states: Range<usize>, out: &mut Vec<u8>);
    fn merge_saved(&mut self, states: Range<usize>, saved: &mut &[u8]) -> Option<()>;
    fn window(&self, shape: WindowShape) -> Result<Box<dyn Window>>;

    fn finish(&self, first: usize, out: &mut [u8]) -> Option<usize>;
}

struct Running<R: Reducer> {
    reducer: R,
    isa: Isa,
    states: Buffer,
}

impl<R: Reducer> Running<R> {
    fn merge_stored(&mut self, first: usize, others: &[<R::State as LaneValue>::Bytes]) {
        let states = &mut items_mut::<R::State>(&mut self.states)[first..first + others.len()];
        for (state, other) in states.iter_mut().zip(others) {
            *state = self.reducer.merge(LaneValue::load(state), LaneValue::load(other)).store();
        }
    }
}

impl<R: Reducer> ErasedStates for Running<R> {
    fn state_bytes(&self) -> usize {
        R::State::SIZE
    }

    fn resize(&mut self, len: usize) -> Result<(&mut [u8], Vec<u8>)> {
        self.states.resize(len.saturating_mul(R::State::SIZE))?;
        Ok((&mut self.states, bytemuck::bytes_of(&self.reducer.empty().store()).to_vec()))
    }

    fn fold_each(&mut self, first: usize, values: &[u8]) {
        let (reducer, values) = (self.reducer, all_items::<R::Input>(values));
        self.isa.run(
            values,
            &mut items_mut::<R::State>(&mut self.states)[first..first + values.len()],
            #[inline(always)]
            move |values, states| {
                for (state, value) in states.iter_mut().zip(values) {
                    *state = reducer.add(LaneValue::load(state), LaneValue::load(value)).store();
                }
            },
        );
    }

    fn fold_all(&mut self, index: usize, values: &[u8]) {
        let reducer = self.reducer;
        self.isa.run(
            all_items::<R::Input>(values),
            &mut items_mut::<R::State>(&mut self.states)[index],
            #[inline(always)]
            move |values, state| *state = reducer.add_all(LaneValue::load(state), values).store(),
        );
    }

    fn fold_partials(&mut self, index: usize, partials: &[u8]) {
        let state = &mut items_mut::<R::State>(&mut self.states)[index];
        for &partial in partials.as_chunks().0 {
            *state = self.reducer.add_partial(LaneValue::load(state), partial).store();
        }
    }

    fn fold_scattered(&mut self, indices: &[u32], values: &[u8]) {
        let states = items_mut::<R::State>(&mut self.states);
        for (&index, value) in indices.iter().zip(all_items::<R::Input>(values)) {
            if let Some(state) = states.get_mut(index as usize) {
                *state = self.reducer.add(LaneValue::load(state), LaneValue::load(value)).store();
            }
        }
    }

    fn merge(&mut self, first: usize, other: &dyn Any, theirs: Range<usize>) {
        let other: &Self = other.downcast_ref().expect("only accumulators of one fold and type are merged");
        let other = all_items::<R::State>(&other.states);
        self.merge_stored(first, &other[theirs.start..theirs.end.min(other.len())]);
    }

    fn save(&self, states: Range<usize>, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.states[states.start * R::State::SIZE..states.end * R::State::SIZE]);
    }

    fn merge_saved(&mut self, states: Range<usize>, saved: &mut &[u8]) -> Option<()> {
        self.merge_stored(states.start, all_items::<R::State>(saved.split_off(..states.len() * R::State::SIZE)?));
        Some(())
    }

    fn window(&self, shape: WindowShape) -> Result<Box<dyn Window>> {
        Ok(Box::new(window::Moving::new(self.reducer, self.isa, shape)?))
    }

    fn finish(&self, first: usize, out: &mut [u8]) -> Option<usize> {
        let out = items_mut::<R::Output>(out);
        let (states, mut overflow) = (&all_items::<R::State>(&self.states)[first..first + out.len()], None);
        for (index, (state, out)) in states.iter().zip(out).enumerate() {
            match self.reducer.finish(LaneValue::load(state)) {
                Some(result) => *out = result.store(),
                None => overflow = overflow.or(Some(index)),
            }
        }
        overflow
    }
}

/// An array of running states of one fold.
pub struct Accumulator(Box<dyn ErasedStates>);

impl Accumulator {
    /// An accumulator with no states yet.
    pub fn new(fold: Fold, input: DType, isa: Isa) -> Result<Self> {
        choose(fold, input, isa).map(Self).ok_or_else(|| Error::usage(format!("there is no {fold:?} of {input}")))
    }

    /// The memory of one state; 0 for a fold that `new` refuses.
    pub fn state_bytes(fold: Fold, input: DType) -> usize {
        choose(fold, input, Isa::PORTABLE).map_or(0, |states| states.state_bytes())
    }

    /// Makes `len` empty states.
    pub fn reset(&mut self, len: usize) -> Result<()> {
        self.resize(len).map(|(states, empty)| fill(states, &empty))
    }

    /// Makes `len` states, for several threads to empty. Returns their bytes, and those of one empty state.
    pub fn resize(&mut self, len: usize) -> Result<(&mut [u8], Vec<u8>)> {
        self.0.resize(len)
    }

    /// Adds value `i` to state `first + i`.
    pub fn fold_each(&mut self, first: usize, values: &[u8]) {
        self.0.fold_each(first, values);
    }

    /// Adds every value to one state.
    pub fn fold_all(&mut self, index: usize, values: &[u8]) {
        self.0.fold_all(index, values);
    }

    /// Adds partial results to one state. A float sum's is a `float64` and what its roundings lost, an
    /// integer sum's or a count's has 128 bits, and any other starts with a value of the input's type.
    pub fn fold_partials(&mut self, index: usize, partials: &[u8]) {
        self.0.fold_partials(index, partials);
    }

    /// Merges each state of `other`, which has the same fold and type, into the state with the same index.
    pub fn merge(&mut self, other: &Self) {
        self.merge_at(0, other, 0..usize::MAX);
    }

    /// Merges the states `theirs` of `other` into this accumulator's states from `first` on.
    pub fn merge_at(&mut self, first: usize, other: &Self, theirs: Range<usize>) {
        self.0.merge(first, other.0.as_ref(), theirs);
    }

    /// Appends some states to `out`, for another process to merge.
    pub fn save(&self, states: Range<usize>, out: &mut Vec<u8>) {
        self.0.save(states, out);
    }

    /// Reads one state for each of `states` from the front of `saved`, and merges them in. `None` if `saved` has too
    /// few.
    pub fn merge_saved(&mut self, states: Range<usize>, saved: &mut &[u8]) -> Option<()> {
        self.0.merge_saved(states, saved)
    }

    /// Adds each value to the state with its index, unless that is [`SKIPPED`].
    pub fn fold_scattered(&mut self, indices: &[u32], values: &[u8]) {
        self.0.fold_scattered(indices, values);
    }

    /// A moving window of the same fold.
    pub fn window(&self, shape: WindowShape) -> Result<Box<dyn Window>> {
        self.0.window(shape)
    }

    /// Fills `out` with the results from state `first` on. Returns the element of `out` that is the first to overflow.
    pub fn finish(&self, first: usize, out: &mut [u8]) -> Option<usize> {
        self.0.finish(first, out)
    }
}

fn choose(fold: Fold, input: DType, isa: Isa) -> Option<Box<dyn ErasedStates>> {
    use DType::{Bool, Complex128, Float32, Float64, Int64, UInt64};
    macro_rules! running {
        ($reducer:expr) => {
            Box::new(Running { reducer: $reducer, isa, states: Buffer::default() }) as Box<dyn ErasedStates>
        };
    }
    let signed = input.is_signed_integer();
    Some(match (fold, input) {
        (Fold::FloatSum, Float32) => running!(float::SingleSum),
        (Fold::FloatSum, Float64) => running!(float::CompensatedSum),
        (Fold::Spread { skip_nan }, _) => with_real!(input, |F| running!(float::FloatSpread::<F>::new(skip_nan))),
        (Fold::Product { .. }, Float64) => running!(float::FloatProduct),
        (Fold::Product { .. }, Complex128) => running!(float::ComplexProduct),
        (Fold::Product { wrap }, Int64 | UInt64) => running!(integer::IntegerProduct { signed, wrap }),
        (Fold::IntegerSum { wrap }, Int64 | UInt64) => running!(integer::Sum { signed, wrap }),
        (Fold::Count, Bool) => running!(integer::Count),
        (Fold::Min { skip_nan } | Fold::Max { skip_nan }, _) if input == input.ordinary() => {
            let greatest = matches!(fold, Fold::Max { .. });
            match input.kind() {
                Kind::Bool | Kind::Integer => {
                    with_unsigned!(input, |T| running!(Least(OfIntegers::<T>::new(input, greatest)?)))
                }
                Kind::Float => with_real!(input, |F| running!(Least(OfFloats::<F>::new(greatest, skip_nan)))),
                Kind::Complex => {
                    with_real!(input.part(), |F| running!(OfComplex(OfFloats::<F>::new(greatest, skip_nan))))
                }
            }
        }
        _ => return None,
    })
}

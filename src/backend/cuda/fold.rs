//! The kernel `(arena, len, row)` that reduces each row of a tape's outputs to a few partial results.
//!
//! A row is dealt round a number of threads that depends on its length alone, and the host merges
//! their results in order. So a sum does not depend on the card, or on what else is in the batch.

use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::kernel::Fold;

use super::element::{address, load};
use super::layout::ArenaLayout;
use super::ptx::{PtxBuilder, PtxKernel, PtxValue, Type};

/// The most elements that one thread folds.
const DEPTH: usize = 128;
/// Shorter rows are folded on the host, as their partial results would be no smaller than they are.
pub(super) const LEAST_ROW: usize = 16;
pub(super) use zarr_convert_kernels::kernel::PARTIAL_BYTES;

pub(super) fn threads_per_row(row: usize) -> usize {
    row.div_ceil(DEPTH)
}

/// Generates the kernel for these folds. `None` if one of them stays on the CPU.
pub(super) fn fold_kernel(folds: &[(Fold, DType)], layout: &ArenaLayout) -> Option<PtxKernel> {
    let builder = PtxBuilder::default();
    let (arena, len, row) =
        (builder.pointer("arena"), builder.parameter(Type::U32, "len"), builder.parameter(Type::U32, "row"));
    let (thread, threads) = builder.thread();
    let (task, width) = (thread.variable(), (row + (DEPTH as u32 - 1)) / DEPTH as u32);
    let tasks = len / row * width;
    builder.repeat(
        || task.lt(tasks),
        || {
            let start = task / width * row;
            for ((&(fold, dtype), &values), &partials) in folds.iter().zip(&layout.outputs).zip(&layout.partials) {
                let (index, end) = ((start + task % width).variable(), start + row);
                let next =
                    || load(arena, values, index, dtype).map(|x| if x.ty == Type::Pred { x.to(Type::U32) } else { x });
                let state = begin(fold, next()?)?;
                builder.repeat(
                    || index.lt(end),
                    || {
                        let added = next().map(|x| add(fold, state, x));
                        index.set(index + width);
                        added
                    },
                )?;
                for (offset, word) in [partials, partials + 8].into_iter().zip(state) {
                    address(arena, task, PARTIAL_BYTES).store(offset, 8, word.bits().to(Type::U64));
                }
            }
            task.set(task + threads);
            Some(())
        },
    )?;
    Some(builder.finish("fold"))
}

/// The two words of `Accumulator::fold_partials`, before any value from `first` on is added.
fn begin(fold: Fold, first: PtxValue<'_>) -> Option<[PtxValue<'_>; 2]> {
    let zero = |ty| first.builder.constant(ty, 0).variable();
    match fold {
        Fold::FloatSum => Some([zero(Type::F64), zero(Type::F64)]),
        Fold::IntegerSum { .. } | Fold::Count => Some([zero(Type::U64), zero(Type::U64)]),
        Fold::Min { .. } | Fold::Max { .. } => Some([first.variable(), zero(Type::U64)]),
        Fold::Product { .. } | Fold::Spread { .. } => None,
    }
}

fn add<'a>(fold: Fold, [state, extra]: [PtxValue<'a>; 2], x: PtxValue<'a>) {
    match fold {
        Fold::Min { skip_nan } => state.set(extreme(state, x, key(x).lt(key(state)), skip_nan)),
        Fold::Max { skip_nan } => state.set(extreme(state, x, key(x).gt(key(state)), skip_nan)),
        Fold::FloatSum if x.ty == Type::F64 => {
            // Knuth's two-sum.
            let next = state + x;
            let taken = next - state;
            extra.set(extra + ((state - (next - taken)) + (x - taken)));
            state.set(next);
        }
        Fold::IntegerSum { .. } => {
            let next = state + x;
            extra.set(extra + next.lt(state).to(Type::U64) - x.lt(0).to(Type::U64));
            state.set(next);
        }
        _ => state.set(state + x.to(state.ty)),
    }
}

/// An integer that orders as `x` does, with negative zero below zero.
fn key(x: PtxValue<'_>) -> PtxValue<'_> {
    if !x.ty.is_float() {
        return x;
    }
    let bits = x.read_as(x.ty.signed());
    bits ^ (bits >> (x.ty.width() - 1)).bits() >> 1
}

fn extreme<'a>(state: PtxValue<'a>, x: PtxValue<'a>, is_better: PtxValue<'a>, skip_nan: bool) -> PtxValue<'a> {
    let replaces = match (x.ty.is_float(), skip_nan) {
        (false, _) => is_better,
        (true, true) => state.is_nan() | is_better & !x.is_nan(),
        (true, false) => x.is_nan() | is_better & !state.is_nan(),
    };
    state.unless(replaces, x)
}

//! Runs a cast's tiers, each a chain of loops with blocks that stay in the L1 cache between them.

use std::cell::RefCell;
use std::sync::Arc;

use super::CastTarget;
use crate::dtype::{DType, Kind, Scalar};
use crate::kernel::dispatch::{Routine, routine};
use crate::kernel::element::Integer;
use crate::kernel::{Overflow, Tally};

/// The most elements that a step is given, so that it can count in 16 bits.
pub(super) const LONGEST_RUN: usize = 1 << 14;
const BUFFER_BYTES: usize = 4096;

#[repr(align(64))]
struct StepBuffers([[u8; BUFFER_BYTES]; 2]);

thread_local! {
    /// The blocks between steps. On the stack they would have to be cleared on every call.
    static BUFFERS: RefCell<StepBuffers> = const { RefCell::new(StepBuffers([[0; BUFFER_BYTES]; 2])) };
}

/// What a loop met, in counters as wide as its lanes.
#[derive(Clone, Copy)]
pub(super) struct Seen<C = u64> {
    /// Values out of range, which the loop clamped or wrapped.
    pub outside: C,
    /// NaNs that the loop replaced.
    pub nan: C,
    /// Values that the loop could not handle, and leaves to the next tier.
    pub doubtful: C,
    /// The bits of the largest packing error, which order as the errors do.
    pub error: i64,
}

impl<C: Integer> Seen<C> {
    #[inline(always)]
    pub fn zero() -> Self {
        Self { outside: C::wrap(0), nan: C::wrap(0), doubtful: C::wrap(0), error: 0 }
    }

    #[inline(always)]
    pub fn outside(&mut self, met: bool) {
        self.outside = C::wrap(self.outside.word() + u64::from(met));
    }

    #[inline(always)]
    pub fn nan(&mut self, met: bool) {
        self.nan = C::wrap(self.nan.word() + u64::from(met));
    }

    #[inline(always)]
    pub fn doubt(&mut self, met: bool) {
        self.doubtful = C::wrap(self.doubtful.word() + u64::from(met));
    }

    #[inline(always)]
    pub fn widen(self) -> Seen {
        Seen { outside: self.outside.word(), nan: self.nan.word(), doubtful: self.doubtful.word(), error: self.error }
    }
}

impl Seen {
    pub fn add(&mut self, other: Self) {
        self.outside += other.outside;
        self.nan += other.nan;
        self.doubtful += other.doubtful;
        self.error = self.error.max(other.error);
    }
}

type CastLoop = dyn Fn(&[u8], &mut [u8]) -> Seen + Send + Sync;

/// One loop of a chain.
#[derive(Clone)]
pub(super) struct CastStep {
    pub run: Arc<CastLoop>,
    /// The bytes that the step writes for each element.
    pub size: usize,
}

impl CastStep {
    pub fn new(size: usize, run: impl Fn(&[u8], &mut [u8]) -> Seen + Send + Sync + 'static) -> Self {
        Self { run: Arc::new(run), size }
    }

    pub fn copy(size: usize) -> Self {
        Self::new(size, |source, out| {
            out.copy_from_slice(source);
            Seen::zero()
        })
    }

    /// This step, changed to leave values out of range to the next tier.
    pub fn defer_out_of_range(self) -> Self {
        Self::new(self.size, move |source, out| {
            let seen = (self.run)(source, out);
            Seen { outside: 0, doubtful: seen.doubtful + seen.outside, ..seen }
        })
    }

    /// This step, run on both parts of complex numbers. The step must not count, as it would count parts.
    pub fn on_parts(self) -> Self {
        Self { size: 2 * self.size, ..self.defer_out_of_range() }
    }
}

/// A `CastStep` from a function of one element, vectorised for `$isa`.
macro_rules! cast_step {
    ($isa:expr, |$x:ident: $X:ty| -> $R:ty $body:block) => {
        cast_step!($isa, |$x: $X, _seen: Seen<u64>| -> $R $body)
    };
    ($isa:expr, |$x:ident: $X:ty, $seen:ident: $Seen:ty| -> $R:ty $body:block) => {
        CastStep::new(<$R as $crate::kernel::element::LaneValue>::SIZE, move |source, out| {
            $isa.run(source, out, #[inline(always)] move |source, out| {
                let $seen = &mut <$Seen>::zero();
                each!([source], out, |$x: $X| -> $R $body);
                $seen.widen()
            })
        })
    };
}

pub(super) type Tier = Vec<CastStep>;

fn run_tier(steps: &[CastStep], source: &[u8], source_size: usize, out: &mut [u8]) -> Seen {
    match steps {
        [] => Seen { doubtful: 1, ..Seen::zero() },
        [only] => (only.run)(source, out),
        [earlier @ .., last] => BUFFERS.with_borrow_mut(|StepBuffers([read, written])| {
            let (mut read, mut written, mut seen) = (read, written, Seen::zero());
            let stride = BUFFER_BYTES / earlier.iter().fold(1, |widest, step| step.size.max(widest));
            for (source, out) in source.chunks(stride * source_size).zip(out.chunks_mut(stride * last.size)) {
                let len = out.len() / last.size;
                let mut values = source;
                for step in earlier {
                    seen.add((step.run)(values, &mut written[..len * step.size]));
                    (read, written) = (written, read);
                    values = &read[..len * step.size];
                }
                seen.add((last.run)(values, out));
            }
            seen
        }),
    }
}

/// Adds `seen` to the tally. False if a later tier has to decide what becomes of those values.
fn settle(seen: Seen, target: &CastTarget, tally: &mut Tally) -> bool {
    let refused = (seen.outside > 0 && target.overflow == Overflow::Error)
        || (seen.nan > 0 && target.marker.is_none() && !target.is_numpy());
    if refused || seen.doubtful > 0 {
        return false;
    }
    if target.overflow == Overflow::Clamp {
        tally.clamped += seen.outside;
    } else if seen.outside > 0 && target.dtype.kind() == Kind::Integer {
        tally.wrapped += seen.outside;
    }
    if target.marker.is_some() {
        tally.nodata += seen.nan;
    }
    if seen.error > 0 {
        tally.max_error = tally.max_error.max(f64::from_bits(seen.error as u64));
    }
    true
}

/// Tries `tiers` in turn on each block, and as a last resort casts each element with `one`.
pub(super) fn run_tiers(
    from: DType,
    target: CastTarget,
    tiers: Vec<Tier>,
    one: impl Fn(Scalar, &mut Tally) -> u128 + Send + Sync + 'static,
) -> Routine {
    // Sizes are powers of two, and a division would be felt on a short block.
    let (source_shift, out_shift) = (from.size().ilog2(), target.dtype.size().ilog2());
    routine(move |[mut source, ..], out, tally| {
        for out in out.chunks_mut(LONGEST_RUN << out_shift) {
            let block;
            (block, source) = source.split_at(out.len() >> out_shift << source_shift);
            if !tiers.iter().any(|tier| settle(run_tier(tier, block, 1 << source_shift, out), &target, tally)) {
                for (value, out) in block.chunks_exact(1 << source_shift).zip(out.chunks_exact_mut(1 << out_shift)) {
                    out.copy_from_slice(&one(Scalar::from_bytes(from, value), tally).to_le_bytes()[..1 << out_shift]);
                }
            }
        }
    })
}

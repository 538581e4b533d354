//! Compiles one loop for every instruction set, and picks among them.

use std::sync::Arc;

use super::{Isa, Tally};

/// A whole operation on a block.
pub(super) type Routine = Arc<dyn Fn([&[u8]; 3], &mut [u8], &mut Tally) + Send + Sync>;

pub(super) fn routine(body: impl Fn([&[u8]; 3], &mut [u8], &mut Tally) + Send + Sync + 'static) -> Routine {
    Arc::new(body)
}

impl Isa {
    /// Calls `body` compiled for this instruction set. It must be `#[inline(always)]`, as must all that
    /// its loop calls. `out` is a parameter so that the optimiser knows that nothing else points into it.
    #[inline(always)]
    pub(super) fn run<A, O: ?Sized, R>(self, input: A, out: &mut O, body: impl FnOnce(A, &mut O) -> R) -> R {
        #[cfg(target_arch = "x86_64")]
        if self.has_avx512() {
            // SAFETY: an `Isa` exists only for features that the CPU has.
            return unsafe { body.with_avx512(input, out) };
        } else if self.has_avx2() {
            // SAFETY: an `Isa` exists only for features that the CPU has.
            return unsafe { body.with_avx2(input, out) };
        }
        body.portable(input, out)
    }
}

/// A loop body's copy for each instruction set. These are methods and not free functions, so that each copy is compiled
/// with the module that wrote the loop and the build can use several cores.
trait Compiled<A, O: ?Sized, R> {
    fn portable(self, input: A, out: &mut O) -> R;

    /// # Safety
    /// The CPU must have the features of `Isa::has_avx2`.
    #[cfg(target_arch = "x86_64")]
    unsafe fn with_avx2(self, input: A, out: &mut O) -> R;

    /// # Safety
    /// The CPU must have the features of `Isa::has_avx512`.
    #[cfg(target_arch = "x86_64")]
    unsafe fn with_avx512(self, input: A, out: &mut O) -> R;
}

impl<A, O: ?Sized, R, F: FnOnce(A, &mut O) -> R> Compiled<A, O, R> for F {
    #[inline(never)]
    fn portable(self, input: A, out: &mut O) -> R {
        self(input, out)
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2,lzcnt,popcnt")]
    unsafe fn with_avx2(self, input: A, out: &mut O) -> R {
        self(input, out)
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2,lzcnt,popcnt,avx512f,avx512bw,avx512dq,avx512vl")]
    unsafe fn with_avx512(self, input: A, out: &mut O) -> R {
        self(input, out)
    }
}

/// The loop itself: stores the body's value in each element of `$out`, with one parameter read
/// from each of `$args`.
macro_rules! each {
    ($args:expr, $out:expr, |$($x:ident: $X:ty),+| -> $R:ty $body:block) => {{
        use $crate::kernel::element::{LaneValue, items, items_mut};
        let out = items_mut::<$R>($out);
        let len = out.len();
        let [$($x,)+ ..] = $args;
        $(let $x = items::<$X>($x, len);)+
        let mut index = 0;
        while index < len {
            $(let $x = <$X as LaneValue>::load(&$x[index]);)+
            let result: $R = $body;
            out[index] = LaneValue::store(result);
            index += 1;
        }
    }};
}

/// A `Routine` from a function of one element of each argument, vectorised for `$isa`.
macro_rules! vector {
    ($isa:expr, $($function:tt)+) => {
        $crate::kernel::dispatch::routine(move |args, out, _| {
            $isa.run(args, out, #[inline(always)] move |args, out| each!(args, out, $($function)+))
        })
    };
}

/// As `vector`, compiled once: for a function that no instruction set would speed up.
macro_rules! scalar {
    ($($function:tt)+) => {
        $crate::kernel::dispatch::routine(move |args, out, _| each!(args, out, $($function)+))
    };
}

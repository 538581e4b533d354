//! Takes every second, third or fourth item of a row. A step that the compiler knows becomes wide loads and shuffles.

use super::Isa;
use super::buffer::CACHE_LINE;

/// The bytes of the source in one turn of the loop, for each unit of the step.
const TURN_BYTES: usize = 128;
/// How far ahead the source is fetched: far enough that memory stays busy while the caller works on a block.
const AHEAD_BYTES: usize = 8192;

/// Fills `out` with the items that start `stride` bytes apart in `src`. False, with nothing done, if there is no loop
/// for that stride or the row is short.
///
/// `upcoming` is memory that the caller writes next. Fetching it meanwhile keeps two streams in flight, as one loop that
/// both read and wrote would.
pub fn take_every(item: usize, stride: usize, src: &[u8], out: &mut [u8], upcoming: &[u8]) -> bool {
    fn of_item<const ITEM: usize>(stride: usize, src: &[u8], out: &mut [u8], upcoming: &[u8]) -> bool {
        match (stride / ITEM, stride % ITEM) {
            (2, 0) => take::<ITEM, 2>(src, out, upcoming),
            (3, 0) => take::<ITEM, 3>(src, out, upcoming),
            (4, 0) => take::<ITEM, 4>(src, out, upcoming),
            _ => return false,
        }
        true
    }
    match item {
        _ if out.len() < 32 * item => false,
        1 => of_item::<1>(stride, src, out, upcoming),
        2 => of_item::<2>(stride, src, out, upcoming),
        4 => of_item::<4>(stride, src, out, upcoming),
        8 => of_item::<8>(stride, src, out, upcoming),
        16 => of_item::<16>(stride, src, out, upcoming),
        _ => false,
    }
}

fn take<const ITEM: usize, const STEP: usize>(src: &[u8], out: &mut [u8], upcoming: &[u8]) {
    let (items, out) = (src.as_chunks::<ITEM>().0, out.as_chunks_mut::<ITEM>().0);
    // The source may end with the last item, which then has no whole step.
    let Some((last, out)) = out.split_last_mut() else { return };
    *last = items[out.len() * STEP];
    let (steps, turn) = (&items.as_chunks::<STEP>().0[..out.len()], TURN_BYTES / ITEM);
    let share = upcoming.len().div_ceil(out.len().div_ceil(turn));
    Isa::detect().unwrap_or(Isa::PORTABLE).run(
        steps,
        out,
        #[inline(always)]
        |steps, out| {
            let (mut fetched, mut due, whole) = (0, 0, out.len() / turn * turn);
            for (steps, out) in steps.chunks_exact(turn).zip(out.chunks_exact_mut(turn)) {
                due += share;
                while fetched < due {
                    prefetch(upcoming.as_ptr().wrapping_add(fetched));
                    fetched += CACHE_LINE;
                }
                for line in 0..STEP * TURN_BYTES / CACHE_LINE {
                    prefetch(steps.as_ptr().cast::<u8>().wrapping_add(AHEAD_BYTES + line * CACHE_LINE));
                }
                for index in 0..turn {
                    out[index] = steps[index][0];
                }
            }
            out[whole..].iter_mut().zip(&steps[whole..]).for_each(|(out, step)| *out = step[0]);
        },
    );
}

#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
fn prefetch(place: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has SSE, and a prefetch of any address changes no memory and never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(place.cast());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_item_is_the_one_that_its_step_leads_to() {
        for (item, step) in [1, 2, 4, 8, 16].into_iter().flat_map(|item| (1..6).map(move |step| (item, step))) {
            for len in [32, 33, 129, 257, 1000] {
                let src = Vec::from_iter((0..((len - 1) * step + 1) * item).map(|at| (at % 251) as u8));
                let (mut out, want) = (vec![0; len * item], src.chunks(item).step_by(step).flatten());
                let is_done = take_every(item, item * step, &src, &mut out, &src[..len]);
                assert_eq!(is_done, (2..=4).contains(&step));
                assert!(!is_done || out.iter().eq(want), "{len} items of {item}, {step} apart");
            }
        }
    }
}

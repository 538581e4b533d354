//! Running sums of integers that wrap, which undo TIFF's horizontal predictor.

use super::Isa;
use super::element::{Integer, items_mut};

/// Adds to each item of `row`, in turn, the one `distance` items before it. Items have 1, 2, 4 or 8 bytes.
pub fn prefix_sums(isa: Isa, item: usize, distance: usize, row: &mut [u8]) {
    match item {
        1 => sums::<u8, 1>(isa, distance, row),
        2 => sums::<u16, 2>(isa, distance, row),
        4 => sums::<u32, 4>(isa, distance, row),
        _ => sums::<u64, 8>(isa, distance, row),
    }
}

#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
fn sums<T: Integer, const ITEM: usize>(isa: Isa, distance: usize, row: &mut [u8]) {
    let done: usize = match () {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the instruction set has AVX2.
        () if isa.has_avx2() && distance == 1 => unsafe { sum_in_vectors::<ITEM>(row) },
        () => 0,
    };
    let rest = &mut items_mut::<T>(row)[done.saturating_sub(1)..];
    for first in 0..distance.min(rest.len()) {
        let mut sum = 0u64;
        for value in rest[first..].iter_mut().step_by(distance) {
            sum = sum.wrapping_add(T::load(value).word());
            *value = T::wrap(sum).store();
        }
    }
}

/// Computes running sums in vectors, and returns the number of items done.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn sum_in_vectors<const ITEM: usize>(row: &mut [u8]) -> usize {
    use std::arch::x86_64::*;
    let add = |a, b| match ITEM {
        1 => _mm_add_epi8(a, b),
        2 => _mm_add_epi16(a, b),
        4 => _mm_add_epi32(a, b),
        _ => _mm_add_epi64(a, b),
    };
    let last: __m128i = bytemuck::cast(std::array::from_fn::<u8, 16, _>(|at| (16 - ITEM + at % ITEM) as u8));
    let (vectors, mut before) = (row.as_chunks_mut::<16>().0, _mm_setzero_si128());
    for bytes in vectors.iter_mut() {
        let mut sums: __m128i = bytemuck::cast(*bytes);
        sums = if ITEM == 1 { add(sums, _mm_slli_si128::<1>(sums)) } else { sums };
        sums = if ITEM <= 2 { add(sums, _mm_slli_si128::<2>(sums)) } else { sums };
        sums = if ITEM <= 4 { add(sums, _mm_slli_si128::<4>(sums)) } else { sums };
        sums = add(sums, _mm_slli_si128::<8>(sums));
        *bytes = bytemuck::cast(add(sums, before));
        before = add(before, _mm_shuffle_epi8(sums, last));
    }
    vectors.len() * 16 / ITEM
}

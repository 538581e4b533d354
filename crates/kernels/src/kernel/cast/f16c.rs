//! `float16` to and from `float32` with F16C. The instructions make a signalling NaN quiet and say
//! nothing of overflow, so a block that has either is left to the generic loop, as is the tail.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::pipeline::CastStep;
use crate::dtype::DType;
use crate::kernel::Isa;

/// Wraps the step `generic` so that F16C converts its bulk, for the pairs of types and instruction sets that allow it.
pub(super) fn accelerate(generic: CastStep, from: DType, to: DType, isa: Isa) -> CastStep {
    let convert = match (from, to) {
        (DType::Float32, DType::Float16) if isa.has_avx2() => narrow,
        (DType::Float16, DType::Float32) if isa.has_avx2() => widen,
        _ => return generic,
    };
    let (source_size, size) = (from.size(), generic.size);
    CastStep::new(size, move |source, out| {
        // SAFETY: `has_avx2` vouches for AVX2 and F16C.
        let done = unsafe { convert(source, out) };
        (generic.run)(&source[done * source_size..], &mut out[done * size..])
    })
}

/// Converts `float32` to `float16`, and returns how many elements are done.
#[target_feature(enable = "avx2,f16c")]
fn narrow(source: &[u8], out: &mut [u8]) -> usize {
    const QUIET_NAN: u32 = 0x7fc0_0000;
    let least_overflowing = 65520f32.to_bits();
    let mut closest = _mm256_set1_epi32(-1);
    let (groups, _) = out.as_chunks_mut::<16>();
    for (values, out) in source.as_chunks::<32>().0.iter().zip(groups.iter_mut()) {
        let magnitudes = _mm256_and_si256(cast(*values), _mm256_set1_epi32(i32::MAX));
        closest = _mm256_min_epu32(closest, _mm256_sub_epi32(magnitudes, _mm256_set1_epi32(least_overflowing as i32)));
        *out = cast(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(*values)));
    }
    let plain = cast::<_, [u32; 8]>(closest).iter().all(|&past| past >= QUIET_NAN - least_overflowing);
    if plain { 8 * groups.len() } else { 0 }
}

/// Converts `float16` to `float32`, and returns how many elements are done.
#[target_feature(enable = "avx2,f16c")]
fn widen(source: &[u8], out: &mut [u8]) -> usize {
    let mut suspect = _mm256_setzero_si256();
    let (groups, _) = out.as_chunks_mut::<64>();
    for (codes, out) in source.as_chunks::<32>().0.iter().zip(groups.iter_mut()) {
        let exponent_and_quiet = _mm256_and_si256(cast(*codes), _mm256_set1_epi16(0x7e00));
        suspect = _mm256_or_si256(suspect, _mm256_cmpeq_epi16(exponent_and_quiet, _mm256_set1_epi16(0x7c00)));
        let [first, second]: [__m128i; 2] = cast(*codes);
        *out = cast([_mm256_cvtph_ps(first), _mm256_cvtph_ps(second)]);
    }
    if _mm256_movemask_epi8(suspect) == 0 { 16 * groups.len() } else { 0 }
}

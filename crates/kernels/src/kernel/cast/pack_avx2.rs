//! Packing `float32` into 16 bits or fewer, the common case, by hand: the compiler keeps every lane 64 bits
//! wide and will not vectorise a float maximum. A block with a value out of range is left to the generic loop.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::CastTarget;
use super::pack::ScaleOffset;
use super::pipeline::{CastStep, Seen};
use crate::dtype::DType;
use crate::kernel::Isa;
use crate::kernel::element::Real;

const GROUP: usize = 8;

/// Wraps the step `generic` so that AVX2 packs its bulk, for the types and instruction sets that allow it.
pub(super) fn accelerate(
    generic: CastStep,
    from: DType,
    packing: ScaleOffset,
    target: CastTarget,
    isa: Isa,
) -> CastStep {
    let ScaleOffset { scale, offset } = packing;
    let ordinary = scale.is_normal() && scale.recip().is_normal() && offset.is_finite();
    let size = generic.size;
    if !(isa.has_avx2() && from == DType::Float32 && size <= 2 && ordinary) {
        return generic;
    }
    let [multiplying, dividing] =
        if size == 1 { [pack::<1, false>, pack::<1, true>] } else { [pack::<2, false>, pack::<2, true>] };
    // Multiplying by the reciprocal can round the other way only beside a tie, where the error is half a step.
    let rounding_slack = (offset.abs() + scale.abs() * f64::power_of_two(17)) * f64::power_of_two(-48);
    let clear_of_ties = scale.abs() / 2.0 - rounding_slack;
    CastStep::new(size, move |source, out| {
        let bulk = out.len() / size / GROUP * GROUP;
        // SAFETY: `has_avx2` vouches for AVX2 and FMA.
        let seen = match unsafe { multiplying(&source[..4 * bulk], out, packing, &target) } {
            // SAFETY: `has_avx2` vouches for AVX2 and FMA.
            Some(seen) if f64::from_bits(seen.error as u64) >= clear_of_ties => unsafe {
                dividing(&source[..4 * bulk], out, packing, &target)
            },
            seen => seen,
        };
        let Some(mut seen) = seen else { return (generic.run)(source, out) };
        seen.add((generic.run)(&source[4 * bulk..], &mut out[size * bulk..]));
        seen
    })
}

#[target_feature(enable = "avx2,fma")]
fn pack<const SIZE: usize, const DIVIDE: bool>(
    source: &[u8],
    out: &mut [u8],
    packing: ScaleOffset,
    target: &CastTarget,
) -> Option<Seen> {
    let (scale, offset) = (_mm256_set1_pd(packing.scale), _mm256_set1_pd(packing.offset));
    let (reciprocal, rounder) = (_mm256_set1_pd(packing.scale.recip()), _mm256_set1_pd(f64::ROUNDER));
    let marker = _mm256_castsi256_ps(_mm256_set1_epi32(target.marker.unwrap_or(0) as i32));
    let low_bytes = _mm256_set1_epi64x(if SIZE == 1 { 0x0c08_0400 } else { 0x0d0c_0908_0504_0100 });
    let (mut least, mut greatest) = (_mm256_set1_ps(f32::INFINITY), _mm256_set1_ps(f32::NEG_INFINITY));
    let (mut error, mut nan_count) = (_mm256_setzero_pd(), _mm256_setzero_si256());

    for (group, out) in source.as_chunks::<{ 4 * GROUP }>().0.iter().zip(out.chunks_exact_mut(SIZE * GROUP)) {
        let mut four = |bytes: &[u8]| {
            let x = _mm256_cvtps_pd(bytemuck::pod_read_unaligned(bytes));
            let shifted = if DIVIDE {
                _mm256_add_pd(_mm256_div_pd(_mm256_sub_pd(x, offset), scale), rounder)
            } else {
                _mm256_fmadd_pd(_mm256_sub_pd(x, offset), reciprocal, rounder)
            };
            let back = _mm256_add_pd(_mm256_mul_pd(_mm256_sub_pd(shifted, rounder), scale), offset);
            // Given a NaN, a minimum or maximum is its second operand.
            error = _mm256_max_pd(_mm256_andnot_pd(_mm256_set1_pd(-0.0), _mm256_sub_pd(back, x)), error);
            _mm256_castpd_ps(shifted)
        };
        let (first, second) = (four(&group[..16]), four(&group[16..]));
        (least, greatest) = (_mm256_min_ps(cast(*group), least), _mm256_max_ps(cast(*group), greatest));
        // The codes are in the order 0, 1, 4, 5, 2, 3, 6, 7. The upper word of a quiet NaN is a `float32` NaN too.
        let codes = _mm256_shuffle_ps::<0b10_00_10_00>(first, second);
        let upper = _mm256_shuffle_ps::<0b11_01_11_01>(first, second);
        let nan = _mm256_cmp_ps::<_CMP_UNORD_Q>(upper, upper);
        nan_count = _mm256_sub_epi32(nan_count, cast(nan));
        let [front, back]: [__m128i; 2] =
            cast(_mm256_shuffle_epi8(cast(_mm256_blendv_ps(codes, marker, nan)), low_bytes));
        let codes = if SIZE == 1 { _mm_unpacklo_epi16(front, back) } else { _mm_unpacklo_epi32(front, back) };
        out.copy_from_slice(&bytemuck::bytes_of(&codes)[..SIZE * GROUP]);
    }
    // Scaling keeps or reverses the order, so only the extremes can be out of range. With no extremes, all values are
    // NaN.
    let least = cast::<_, [f32; 8]>(least).into_iter().fold(f32::INFINITY, Real::at_most);
    let greatest = cast::<_, [f32; 8]>(greatest).into_iter().fold(f32::NEG_INFINITY, Real::at_least);
    let range = f64::from(target.least as i32)..=f64::from(target.greatest as i32);
    let in_range =
        least > greatest || [least, greatest].iter().all(|&x| range.contains(&packing.steps(x.into()).rint()));
    in_range.then(|| Seen {
        nan: cast::<_, [u32; 8]>(nan_count).iter().sum::<u32>().into(),
        error: cast::<_, [i64; 4]>(error).into_iter().fold(0, i64::max),
        ..Seen::zero()
    })
}

//! Casts from wide types to integers of up to 32 bits, by hand: the compiler does not use the packing
//! instructions, and cannot use a conversion whose result may be undefined. These loops only watch the
//! extremes, so a block with anything to count or refuse is left to the generic loop, as is the tail.

use std::arch::x86_64::*;

use bytemuck::{cast, pod_read_unaligned as load};

use super::CastTarget;
use super::pipeline::CastStep;
use crate::dtype::DType;
use crate::kernel::Isa;

const GROUP: usize = 32;

/// The kinds of source element that a loop reads.
const WORD: u8 = 0;
const LONG: u8 = 1;
const SINGLE: u8 = 2;
const DOUBLE: u8 = 3;
const SINGLE_PAIR: u8 = 4;
const DOUBLE_PAIR: u8 = 5;

type NarrowingLoop = unsafe fn(&[u8], &mut [u8], Allowed) -> bool;

#[derive(Clone, Copy)]
struct Allowed {
    least: i32,
    greatest: i32,
    imaginary: bool,
}

/// Wraps the step `generic` so that AVX2 casts its bulk, for the types and instruction sets that allow it. Floats are
/// truncated, or else rounded to nearest.
pub(super) fn accelerate(generic: CastStep, from: DType, target: CastTarget, truncate: bool, isa: Isa) -> CastStep {
    fn loop_for_size<const FROM: u8, const TRUNCATE: bool>(size: usize) -> NarrowingLoop {
        [narrow::<FROM, TRUNCATE, 1>, narrow::<FROM, TRUNCATE, 2>, narrow::<FROM, TRUNCATE, 4>][size.ilog2() as usize]
    }
    fn loop_for_rounding<const FROM: u8>(size: usize, truncate: bool) -> NarrowingLoop {
        if truncate { loop_for_size::<FROM, true>(size) } else { loop_for_size::<FROM, false>(size) }
    }
    let (source_size, size) = (from.size(), generic.size);
    let convert = match from {
        _ if size > 4 || !isa.has_avx2() => return generic,
        DType::Int32 | DType::UInt32 if size < 4 => loop_for_size::<WORD, true>(size),
        DType::Int64 | DType::UInt64 if size < 4 => loop_for_size::<LONG, true>(size),
        DType::Float32 => loop_for_rounding::<SINGLE>(size, truncate),
        DType::Float64 => loop_for_rounding::<DOUBLE>(size, truncate),
        DType::Complex64 => loop_for_rounding::<SINGLE_PAIR>(size, truncate),
        DType::Complex128 => loop_for_rounding::<DOUBLE_PAIR>(size, truncate),
        _ => return generic,
    };
    // The least word is what a conversion gives for NaN and overflow, and a large unsigned value reads as negative.
    let floor = from.limits().map_or(i128::MIN, |(least, _)| least).max(i128::from(i32::MIN) + 1);
    let (least, greatest) = (target.least.max(floor) as i32, target.greatest.min(i32::MAX.into()) as i32);
    let allowed = Allowed { least, greatest, imaginary: target.is_numpy() };
    CastStep::new(size, move |source, out| {
        let bulk = (out.len() >> size.ilog2()) / GROUP * GROUP;
        // SAFETY: `has_avx2` vouches for AVX2.
        let done = if unsafe { convert(source, &mut out[..bulk * size], allowed) } { bulk } else { 0 };
        (generic.run)(&source[done * source_size..], &mut out[done * size..])
    })
}

/// Casts to integers of `SIZE` bytes, and returns whether every value was allowed.
#[target_feature(enable = "avx2")]
fn narrow<const FROM: u8, const TRUNCATE: bool, const SIZE: usize>(
    source: &[u8],
    out: &mut [u8],
    allowed: Allowed,
) -> bool {
    let eight = 8 * [4, 8, 4, 8, 8, 16][FROM as usize];
    let (least, mut furthest, mut lost) =
        (_mm256_set1_epi32(allowed.least), _mm256_setzero_si256(), _mm256_setzero_si256());
    let long_least = _mm256_set1_epi64x(allowed.least.into());
    for (group, out) in source.chunks_exact(4 * eight).zip(out.chunks_exact_mut(GROUP * SIZE)) {
        let mut four = [least; 4];
        for (n, vector) in four.iter_mut().enumerate() {
            let bytes = &group[n * eight..][..eight];
            *vector = words::<FROM, TRUNCATE>(bytes, &mut lost);
            if FROM == LONG {
                let [first, second] = load::<[__m256i; 2]>(bytes).map(|x| _mm256_sub_epi64(x, long_least));
                lost = _mm256_or_si256(lost, _mm256_or_si256(first, second));
            } else {
                furthest = _mm256_max_epu32(furthest, _mm256_sub_epi32(*vector, least));
            }
        }
        let [a, b, c, d] = four;
        // Packing saturates, so only the bits that are kept go into it.
        if SIZE == 1 {
            let low = |a, b| _mm256_and_si256(_mm256_packs_epi32(a, b), _mm256_set1_epi16(0xff));
            let bytes = _mm256_packus_epi16(low(a, b), low(c, d));
            let bytes = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
            out.copy_from_slice(bytemuck::bytes_of(&bytes));
        } else if SIZE == 2 {
            let low = |a| _mm256_and_si256(a, _mm256_set1_epi32(0xffff));
            let pack = |a, b| reorder_quarters(_mm256_packus_epi32(low(a), low(b)));
            out.copy_from_slice(bytemuck::bytes_of(&[pack(a, b), pack(c, d)]));
        } else {
            out.copy_from_slice(bytemuck::bytes_of(&four));
        }
    }
    let span = allowed.greatest.abs_diff(allowed.least);
    // The sign of an imaginary zero does not count.
    let counted = match FROM {
        SINGLE_PAIR | DOUBLE_PAIR if allowed.imaginary => 0,
        SINGLE_PAIR => 0x7fff_ffff_7fff_ffff,
        DOUBLE_PAIR => i64::MAX,
        // The greatest mask within the span.
        _ => -1 << (u64::from(span) + 1).ilog2(),
    };
    _mm256_testz_si256(lost, _mm256_set1_epi64x(counted)) == 1
        && cast::<_, [u32; 8]>(furthest).into_iter().fold(0, u32::max) <= span
}

/// Eight elements as words. The bits of imaginary parts are added to `lost`.
#[inline]
#[target_feature(enable = "avx2")]
fn words<const FROM: u8, const TRUNCATE: bool>(bytes: &[u8], lost: &mut __m256i) -> __m256i {
    let vector = |n: usize| load::<__m256i>(&bytes[32 * n..][..32]);
    let singles = |x: __m256| if TRUNCATE { _mm256_cvttps_epi32(x) } else { _mm256_cvtps_epi32(x) };
    let doubles = |x: __m256d| if TRUNCATE { _mm256_cvttpd_epi32(x) } else { _mm256_cvtpd_epi32(x) };
    match FROM {
        WORD => vector(0),
        SINGLE => singles(cast(vector(0))),
        DOUBLE => _mm256_set_m128i(doubles(cast(vector(1))), doubles(cast(vector(0)))),
        DOUBLE_PAIR => {
            let mut reals = |n: usize| {
                *lost = _mm256_or_si256(*lost, _mm256_unpackhi_epi64(vector(n), vector(n + 1)));
                doubles(cast(_mm256_unpacklo_epi64(vector(n), vector(n + 1))))
            };
            _mm256_shuffle_epi32::<0b11_01_10_00>(_mm256_set_m128i(reals(2), reals(0)))
        }
        _ => {
            let even = _mm256_shuffle_ps::<0b10_00_10_00>(cast(vector(0)), cast(vector(1)));
            if FROM == LONG {
                return reorder_quarters(cast(even));
            }
            *lost = _mm256_or_si256(*lost, cast(_mm256_shuffle_ps::<0b11_01_11_01>(cast(vector(0)), cast(vector(1)))));
            reorder_quarters(singles(even))
        }
    }
}

/// An instruction that joins two vectors works on each half apart, and leaves the middle quarters swapped.
#[inline]
#[target_feature(enable = "avx2")]
fn reorder_quarters(quarters: __m256i) -> __m256i {
    _mm256_permute4x64_epi64::<0b11_01_10_00>(quarters)
}

/// Wraps `generic`, a step from `complex128` to `float32` or `float64`, so that AVX2 casts its bulk.
pub(super) fn accelerate_reals(generic: CastStep, strict: bool, isa: Isa) -> CastStep {
    let size = generic.size;
    let convert = if size == 4 { reals::<4> } else { reals::<8> };
    if !isa.has_avx2() {
        return generic;
    }
    CastStep::new(size, move |source, out| {
        // SAFETY: `has_avx2` vouches for AVX2.
        let done = if unsafe { convert(source, out) } || !strict { source.len() / 64 * 4 } else { 0 };
        (generic.run)(&source[done * 16..], &mut out[done * size..])
    })
}

/// Takes the real parts. Returns true if no value had an imaginary part or became an infinity.
#[target_feature(enable = "avx2")]
fn reals<const SIZE: usize>(source: &[u8], out: &mut [u8]) -> bool {
    let (mut lost, mut infinite) = (_mm256_setzero_si256(), _mm_setzero_ps());
    for (group, out) in source.as_chunks::<64>().0.iter().zip(out.as_chunks_mut::<SIZE>().0.as_chunks_mut::<4>().0) {
        let [first, second]: [__m256i; 2] = load(group);
        lost = _mm256_or_si256(lost, _mm256_unpackhi_epi64(first, second));
        let doubles = reorder_quarters(_mm256_unpacklo_epi64(first, second));
        if SIZE == 4 {
            let singles = _mm256_cvtpd_ps(cast(doubles));
            let magnitudes = _mm_andnot_ps(_mm_set1_ps(-0.0), singles);
            infinite = _mm_or_ps(infinite, _mm_cmpeq_ps(magnitudes, _mm_set1_ps(f32::INFINITY)));
            out.as_flattened_mut().copy_from_slice(bytemuck::bytes_of(&singles));
        } else {
            out.as_flattened_mut().copy_from_slice(bytemuck::bytes_of(&doubles));
        }
    }
    _mm256_testz_si256(lost, _mm256_set1_epi64x(i64::MAX)) == 1 && _mm_movemask_ps(infinite) == 0
}

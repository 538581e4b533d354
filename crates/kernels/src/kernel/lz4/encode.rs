//! The encoder, for byte planes. Its time goes by the sequence, so it looks for long matches only:
//! it hashes more bytes than a match needs, and most of all in a plane made of runs.

use super::{LONG, MIN_MATCH};
use crate::kernel::Isa;

const HASH_BITS: u32 = 13;
/// The number of bytes that are hashed: usually, and in a plane of runs.
const USUAL_KEY: usize = 5;
const RUN_KEY: usize = 8;
/// A miss moves on by `STRIDE`, and by one more for each `2^GROWTH` literals, so noise is passed quickly. These are
/// the quickest settings that keep to the size that liblz4 gives under c-blosc.
const STRIDE: usize = 4;
const GROWTH: u32 = 4;
/// A plane up to this size has few matches to find, so its stride is one less.
const SMALL_PLANE: usize = 32 << 10;
/// The most bytes compared, or literals copied, at once.
const WINDOW: usize = 64;
const HALF: usize = WINDOW / 2;
/// The format wants this many literals at the end.
const LAST_LITERALS: usize = 5;
/// The places after a probe that are entered in the table too, outside planes of runs.
const NEIGHBOURS: usize = 2;
/// The longest skip, so that a stretch of noise does not hide what follows it.
const MAX_SKIP: usize = 2048;

/// Compares two windows' halves, and gives one bit for each byte, set where the two are equal.
trait ByteComparer: Fn(&[u8; HALF], &[u8; HALF]) -> u32 + Copy {}
impl<F: Fn(&[u8; HALF], &[u8; HALF]) -> u32 + Copy> ByteComparer for F {}

pub struct Encoder {
    /// The low 16 bits of the last place at which each hash was seen.
    table: Box<[u16; 1 << HASH_BITS]>,
}

impl Default for Encoder {
    fn default() -> Self {
        Self { table: Box::new([0; _]) }
    }
}

impl Encoder {
    /// Encodes a block, and returns its length, or `None` if it does not fit. Each step of `haste` looks at fewer
    /// places. Every instruction set gives the same bytes.
    #[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
    pub fn encode(&mut self, isa: Isa, haste: usize, src: &[u8], dst: &mut [u8]) -> Option<usize> {
        #[cfg(target_arch = "x86_64")]
        if isa.has_avx2() {
            // SAFETY: the instruction set has these features.
            return unsafe { self.encode_avx2(haste, src, dst) };
        }
        self.encode_with(haste, src, dst, |a, b| {
            let words = a.as_chunks().0.iter().zip(b.as_chunks().0);
            let differing = words.map(|(a, b)| u64::from_le_bytes(*a) ^ u64::from_le_bytes(*b));
            // Only the bits up to the first clear one are ever looked at.
            let first = (0..).zip(differing).find(|(_, bits)| *bits != 0);
            first.map_or(u32::MAX, |(word, bits)| !(1 << (8 * word + bits.trailing_zeros() / 8)))
        })
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,bmi1,bmi2,lzcnt")]
    fn encode_avx2(&mut self, haste: usize, src: &[u8], dst: &mut [u8]) -> Option<usize> {
        use std::arch::x86_64::{_mm256_cmpeq_epi8, _mm256_movemask_epi8};
        let compare = |a: &[u8; HALF], b: &[u8; HALF]| {
            _mm256_movemask_epi8(_mm256_cmpeq_epi8(bytemuck::cast(*a), bytemuck::cast(*b))) as u32
        };
        self.encode_with(haste, src, dst, compare)
    }

    #[inline(always)]
    fn encode_with(&mut self, haste: usize, src: &[u8], dst: &mut [u8], compare: impl ByteComparer) -> Option<usize> {
        if has_runs(src) {
            // Short runs of values that drift have few long matches. That shows as a poor ratio, and the plane is done again.
            let limit = dst.len().min(src.len() / 2);
            let found = self.sequences::<RUN_KEY>(STRIDE + haste, src, &mut dst[..limit], compare);
            if let Some(len) = found.and_then(|(anchor, len)| put_literals(&mut dst[..limit], len, 0, &src[anchor..])) {
                return Some(len);
            }
        }
        let stride = STRIDE - usize::from(src.len() <= SMALL_PLANE);
        let (anchor, len) = self.sequences::<USUAL_KEY>(stride + haste, src, dst, compare)?;
        put_literals(dst, len, 0, &src[anchor..])
    }

    /// Writes all but the last literals, and gives where those start in `src` and in `dst`.
    #[inline(always)]
    fn sequences<const KEY: usize>(
        &mut self,
        stride: usize,
        src: &[u8],
        dst: &mut [u8],
        compare: impl ByteComparer,
    ) -> Option<(usize, usize)> {
        // These bounds keep every entry in the table before the next probe, so no distance reaches before `src`.
        assert!(stride > NEIGHBOURS && MIN_MATCH > NEIGHBOURS);
        self.table.fill(0);
        let runs = KEY == RUN_KEY;
        let last = src.len().saturating_sub(WINDOW + LAST_LITERALS);
        // Every place given is at most `last`, which leaves a window's room.
        let window = |at: usize| -> &[u8; WINDOW] { &src[at..at + WINDOW].as_chunks().0[0] };
        let word = |at: usize| u64::from_le_bytes(window(at).as_chunks().0[0]);
        let half =
            |a: usize, b: usize, half: usize| compare(&window(a).as_chunks().0[half], &window(b).as_chunks().0[half]);
        let common = |a, b| (u64::from(half(a, b, 0)) | u64::from(half(a, b, 1)) << HALF).trailing_ones() as usize;
        let slot =
            |word: u64| (word.wrapping_mul(0x9e37_79b9_7f4a_7c15 << (64 - 8 * KEY)) >> (64 - HASH_BITS)) as usize;

        let (mut at, mut anchor, mut len) = (1, 0, 0);
        while at < last {
            let key = word(at);
            let seen = std::mem::replace(&mut self.table[slot(key)], at as u16);
            for after in (1..=NEIGHBOURS).filter(|_| !runs) {
                self.table[slot(key >> (8 * after))] = (at + after) as u16;
            }
            let distance = usize::from((at as u16).wrapping_sub(seen));
            let same = if runs {
                common(at, at - distance)
            } else {
                (key ^ word(at - distance)).trailing_zeros() as usize / 8
            };
            if same < MIN_MATCH || distance == 0 {
                at += stride + ((at - anchor) >> GROWTH).min(MAX_SKIP);
                continue;
            }
            let (mut end, mut open) = (at + same, same == if runs { WINDOW } else { 8 });
            while open {
                let from = end.min(last);
                end = from + common(from, from - distance);
                open = end == from + WINDOW && from < last;
            }
            if runs && at == anchor && end - at < MIN_MATCH + LONG + 255 {
                let extra = end - at - MIN_MATCH;
                let sequence = extra.min(LONG) | distance << 8 | extra.wrapping_sub(LONG) << 24;
                *dst.get_mut(len..)?.first_chunk_mut()? = (sequence as u32).to_le_bytes();
                len += 3 + usize::from(extra >= LONG);
            } else {
                // The match may have begun among the places that were skipped.
                if at >= distance + 8 {
                    at -= ((word(at - 8) ^ word(at - 8 - distance)).leading_zeros() as usize / 8).min(at - anchor);
                }
                let (literals, extra) = (at - anchor, end - at - MIN_MATCH);
                match dst.get_mut(len..).and_then(<[u8]>::first_chunk_mut::<{ WINDOW + 4 }>) {
                    Some(room) if literals <= WINDOW && extra < LONG => {
                        let start = 1 + usize::from(literals >= LONG);
                        (room[0], room[1]) =
                            ((literals.min(LONG) << 4 | extra) as u8, literals.wrapping_sub(LONG) as u8);
                        room[start..][..WINDOW].copy_from_slice(window(anchor));
                        room[start + literals..][..2].copy_from_slice(&(distance as u16).to_le_bytes());
                        len += start + literals + 2;
                    }
                    _ => {
                        len = put_literals(dst, len, extra, &src[anchor..at])?;
                        *dst.get_mut(len..)?.first_chunk_mut()? = (distance as u16).to_le_bytes();
                        len = put_length(dst, len + 2, extra)?;
                    }
                }
            }
            (at, anchor) = (end, end);
        }
        Some((anchor, len))
    }
}

/// Whether most bytes in a sample repeat the one before.
#[inline(always)]
fn has_runs(src: &[u8]) -> bool {
    const SAMPLES: usize = 32;
    // An odd step, so that the samples do not all fall in one column of the array.
    let samples = src.chunks(src.len().div_ceil(SAMPLES) | 1).filter_map(<[u8]>::first_chunk::<{ HALF + 1 }>);
    let repeats = |sample: &[u8; HALF + 1]| (0..HALF).map(|at| u8::from(sample[at] == sample[at + 1])).sum::<u8>();
    samples.map(|sample| usize::from(repeats(sample))).sum::<usize>() > SAMPLES * HALF * 2 / 3
}

/// Writes a token and its literals, and gives the place after them.
#[inline(always)]
fn put_literals(dst: &mut [u8], at: usize, extra: usize, literals: &[u8]) -> Option<usize> {
    *dst.get_mut(at)? = (literals.len().min(LONG) << 4 | extra.min(LONG)) as u8;
    let at = put_length(dst, at + 1, literals.len())?;
    dst.get_mut(at..at + literals.len())?.copy_from_slice(literals);
    Some(at + literals.len())
}

/// Writes what the token could not hold of `len`, and gives the place after it.
#[inline(always)]
fn put_length(dst: &mut [u8], mut at: usize, len: usize) -> Option<usize> {
    let Some(mut rest) = len.checked_sub(LONG) else { return Some(at) };
    if rest >= 255 {
        dst.get_mut(at..at + rest / 255)?.fill(255);
        (at, rest) = (at + rest / 255, rest % 255);
    }
    *dst.get_mut(at)? = rest as u8;
    Some(at + 1)
}

//! The decoder. It copies fixed widths whatever the lengths are, and lets later sequences overwrite the excess.

use std::arch::x86_64::*;

use super::{LONG, MIN_MATCH};

/// The bytes of a match that one step of the wide loop copies.
const WIDE: usize = 64;
/// Room for the widest copy after the longest lengths that take one further byte.
const MARGIN: usize = 2 * (LONG + 255) + MIN_MATCH + 2 * WIDE;

/// For a distance under 16, which of the first bytes each byte of a match repeats. From 16 up, each byte maps to
/// itself.
static REPEATS: [[u8; WIDE]; 17] = {
    let mut table = [[0; WIDE]; 17];
    let mut at = WIDE;
    while at < 17 * WIDE {
        table[at / WIDE][at % WIDE] = (at % WIDE % (at / WIDE)) as u8;
        at += 1;
    }
    table
};

/// Bytes of input read, and of output written.
type ShortOffsets = (usize, usize);

#[target_feature(enable = "avx2,bmi1,bmi2")]
pub(super) fn decode(src: &[u8], dst: &mut [u8]) -> Option<()> {
    let long_matches = src.len() < dst.len() / 2;
    let mut place = (0, 0);
    loop {
        place = if long_matches {
            decode_short_sequences::<WIDE>(src, dst, place)
        } else {
            decode_short_sequences::<16>(src, dst, place)
        };
        let (mut read, mut written) = place;
        let token = usize::from(*src.get(read)?);
        read += 1;
        let literals = length(src, &mut read, token >> 4)?;
        dst.get_mut(written..written + literals)?.copy_from_slice(src.get(read..read + literals)?);
        (read, written) = (read + literals, written + literals);
        if read == src.len() {
            return (written == dst.len()).then_some(());
        }
        let distance = usize::from(u16::from_le_bytes(*src[read..].first_chunk()?));
        read += 2;
        let end = written + MIN_MATCH + length(src, &mut read, token & LONG)?;
        let (from, window) = (written.checked_sub(distance).filter(|_| distance > 0)?, dst.get_mut(..end)?);
        if distance == 1 {
            let byte = window[from];
            window[written..].fill(byte);
            written = end;
        }
        // What has been copied repeats too, so each step can take twice as much.
        while written < end {
            let step = (written - from).min(end - written);
            window.copy_within(from..from + step, written);
            written += step;
        }
        place = (read, end);
    }
}

#[inline]
fn length(src: &[u8], read: &mut usize, short: usize) -> Option<usize> {
    let (mut len, mut more) = (short, short == LONG);
    while more {
        let part = *src.get(*read)?;
        (*read, len, more) = (*read + 1, len + usize::from(part), part == 255);
    }
    Some(len)
}

/// Decodes up to the first sequence that is very long, invalid or near an end.
#[target_feature(enable = "avx2,bmi1,bmi2")]
fn decode_short_sequences<const WIDTH: usize>(
    src: &[u8],
    dst: &mut [u8],
    (mut read, mut written): ShortOffsets,
) -> ShortOffsets {
    let (input, output) = (src.as_ptr(), dst.as_mut_ptr());
    // A sequence with few literals reads less than the margin that `read_limit` leaves.
    let (read_limit, write_limit) = (src.len().saturating_sub(32), dst.len().saturating_sub(MARGIN));
    while read < read_limit && written < write_limit {
        // SAFETY: reads end within 32 bytes of `read`, or of the literals' end where that is checked.
        // Each length is under `LONG + 255` and a copy overshoots by less than `WIDE`, so writes end
        // within `MARGIN` of `written`. A match is read from `1..=start` bytes before where it is written.
        unsafe {
            let token = usize::from(*input.add(read));
            let (mut literals, mut at) = (token >> 4, read + 1);
            if literals < LONG {
                _mm_storeu_si128(output.add(written).cast(), _mm_loadu_si128(input.add(at).cast()));
            } else {
                literals += usize::from(*input.add(at));
                at += 1;
                if literals == LONG + 255 || at + literals >= read_limit {
                    break;
                }
                let mut done = 0;
                while done < literals {
                    let bytes = _mm256_loadu_si256(input.add(at + done).cast());
                    _mm256_storeu_si256(output.add(written + done).cast(), bytes);
                    done += 32;
                }
            }
            let (at, start) = (at + literals, written + literals);
            let distance = usize::from(input.add(at).cast::<u16>().read_unaligned());
            let long = usize::from(token & LONG == LONG);
            let more = usize::from(*input.add(at + 2)) & long.wrapping_neg();
            if more == 255 || distance.wrapping_sub(1) >= start {
                break;
            }
            let len = MIN_MATCH + (token & LONG) + more;
            let (mut to, end) = (output.add(start), output.add(start + len));
            let repeats = REPEATS[distance.min(16)].as_ptr();
            let stride = std::hint::select_unpredictable(distance < 16, 0, 16);
            // Past its distance, a match repeats bytes that one step has not yet written.
            let step = std::hint::select_unpredictable(distance < 16, WIDTH, distance.min(WIDTH));
            loop {
                // Loading after a store that it overlaps would stall, so all the loads come first.
                let mut parts = [_mm_setzero_si128(); WIDE / 16];
                for (part, bytes) in parts.iter_mut().enumerate().take(WIDTH / 16) {
                    let loaded = _mm_loadu_si128(to.sub(distance).add(part * stride).cast());
                    *bytes = _mm_shuffle_epi8(loaded, _mm_loadu_si128(repeats.add(16 * part).cast()));
                }
                for (part, bytes) in parts.into_iter().enumerate().take(WIDTH / 16) {
                    _mm_storeu_si128(to.add(16 * part).cast(), bytes);
                }
                to = to.add(step);
                if to >= end {
                    break;
                }
            }
            (read, written) = (at + 2 + long, start + len);
        }
    }
    (read, written)
}

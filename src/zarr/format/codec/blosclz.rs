//! BloscLZ, Blosc's own compressor.
//!
//! A control byte under 32 precedes that many literals and one more. Any other holds a match's length
//! in its top three bits and the top of its distance in the rest. A stream starts and ends with literals.

const MAX_LITERALS: usize = 32;
const MIN_MATCH: usize = 3;
/// The length code that says that more length bytes follow.
const LONG: usize = 7;
/// The distance, less one, that says two more bytes of it follow.
const FAR: usize = 8191;
const HASH_BITS: u32 = 12;

/// Decodes a stream of exactly `dst`'s length. `None` if it is not one.
pub(super) fn decode(src: &[u8], dst: &mut [u8]) -> Option<()> {
    let (mut rest, mut written) = (src, 0);
    let next = |rest: &mut &[u8]| rest.split_off_first().map(|&byte| usize::from(byte));
    while let Some(control) = next(&mut rest) {
        // The top bits of the first byte mark the format's version.
        let (kind, low) = (if written == 0 { 0 } else { control >> 5 }, control & 31);
        if kind == 0 {
            dst.get_mut(written..=written + low)?.copy_from_slice(rest.split_off(..=low)?);
            written += low + 1;
            continue;
        }
        let (mut len, mut more) = (kind + MIN_MATCH - 1, kind == LONG);
        while more {
            let part = next(&mut rest)?;
            (len, more) = (len + part, part == 255);
        }
        let mut distance = low << 8 | next(&mut rest)?;
        if distance == FAR {
            distance += next(&mut rest)? << 8 | next(&mut rest)?;
        }
        let (from, end) = (written.checked_sub(distance + 1)?, written + len);
        let window = dst.get_mut(..end)?;
        // What has been copied repeats too, so each step can take twice as much.
        while written < end {
            let step = (written - from).min(end - written);
            window.copy_within(from..from + step, written);
            written += step;
        }
    }
    (written == dst.len()).then_some(())
}

/// Encodes a stream, and returns its length. `None` if it does not fit.
pub(super) fn encode(src: &[u8], dst: &mut [u8]) -> Option<usize> {
    let mut seen = [0u32; 1 << HASH_BITS];
    let mut out = StreamWriter { dst, len: 0 };
    let searched = &src[..src.len().checked_sub(1)?];
    let (mut anchor, mut at) = (0, 1);
    while let Some(word) = searched.get(at..).and_then(<[u8]>::first_chunk::<4>) {
        let slot = u32::from_le_bytes(*word).wrapping_mul(0x9e37_79b1) >> (32 - HASH_BITS);
        let from = std::mem::replace(&mut seen[slot as usize], at as u32) as usize;
        let len = searched[at..].iter().zip(&searched[from..]).take_while(|(a, b)| a == b).count();
        let distance = at - from - 1;
        if len < if distance < FAR { 4 } else { 6 } || distance > FAR + 0xffff {
            at += 1 + (at - anchor) / 64;
            continue;
        }
        out.literals(&src[anchor..at])?;
        out.repeat(len, distance)?;
        at += len;
        anchor = at;
    }
    out.literals(&src[anchor..])?;
    out.dst[0] |= 1 << 5;
    Some(out.len)
}

struct StreamWriter<'a> {
    dst: &'a mut [u8],
    len: usize,
}

impl StreamWriter<'_> {
    fn put(&mut self, bytes: &[u8]) -> Option<()> {
        self.len += super::copy(bytes, &mut self.dst[self.len..])?;
        Some(())
    }

    fn literals(&mut self, bytes: &[u8]) -> Option<()> {
        bytes.chunks(MAX_LITERALS).try_for_each(|run| self.put(&[run.len() as u8 - 1]).and_then(|()| self.put(run)))
    }

    fn repeat(&mut self, len: usize, distance: usize) -> Option<()> {
        let (kind, near) = (len + 1 - MIN_MATCH, distance.min(FAR));
        self.put(&[(kind.min(LONG) << 5 | near >> 8) as u8])?;
        if let Some(more) = kind.checked_sub(LONG) {
            (0..more / 255).try_for_each(|_| self.put(&[255]))?;
            self.put(&[(more % 255) as u8])?;
        }
        self.put(&[near as u8])?;
        if near == FAR { self.put(&((distance - FAR) as u16).to_be_bytes()) } else { Some(()) }
    }
}

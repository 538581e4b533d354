//! The adaptive entropy coding of CCSDS 121.0-B, for unsigned samples.

use super::{BitReader, MOST_BITS, Scaled};
use crate::error::{Error, Result};

const SIGNED: u8 = 1;
const PREDICTED: u8 = 8;
const RESTRICTED: u8 = 16;
const PADDED: u8 = 32;
/// The count of zero blocks that means all up to the end of a segment, and the blocks in a segment.
const REST_OF_SEGMENT: usize = 5;
const SEGMENT_BLOCKS: usize = 64;

pub struct Ccsds {
    pub width: u32,
    /// libaec's flags, which GRIB stores as they are.
    pub flags: u8,
    pub block_len: usize,
    /// The number of blocks from one reference sample to the next.
    pub interval: usize,
}

fn damaged() -> Error {
    Error::data("its CCSDS stream is damaged")
}

/// Reads unary codes, each of which is a run of zeros and then a one.
#[inline(always)]
fn unary_codes(bits: &mut BitReader, codes: &mut [u32]) -> Result<()> {
    let (mut word_start, mut code_start) = (bits.position, bits.position);
    let load = |start: usize| bits.word_at(start).reverse_bits() & ((1 << MOST_BITS) - 1);
    let mut ones = load(word_start);
    for code in codes {
        while ones == 0 {
            word_start += MOST_BITS as usize;
            BitReader { position: word_start, ..*bits }.check()?;
            ones = load(word_start);
        }
        let end = word_start + ones.trailing_zeros() as usize;
        (*code, code_start, ones) = ((end - code_start) as u32, end + 1, ones & (ones - 1));
    }
    bits.position = code_start;
    Ok(())
}

/// Appends `width` low bits to each sample.
#[inline(always)]
fn low_bits(bits: &mut BitReader, width: u32, samples: &mut [u32]) {
    let (fours, rest) = if 4 * width <= MOST_BITS { samples.as_chunks_mut::<4>() } else { (&mut [][..], samples) };
    let mask = (1 << width) - 1;
    for four in fours {
        let mut word = bits.take(4 * width);
        for sample in four.iter_mut().rev() {
            (*sample, word) = (*sample << width | (word as u32 & mask), word >> width);
        }
    }
    for sample in rest {
        *sample = *sample << width | bits.take(width) as u32;
    }
}

impl Ccsds {
    pub fn unpack(&self, bytes: &[u8], out: &mut Scaled) -> Result<()> {
        let is_usual = (1..=32).contains(&self.width) && (1..=4096).contains(&self.interval);
        if !is_usual || self.flags & SIGNED != 0 || self.block_len == 0 || self.block_len % 2 == 1 {
            return Err(Error::data("its CCSDS settings are not valid for GRIB"));
        }
        let (mut bits, mut samples) = (BitReader::new(bytes), vec![0; self.block_len * self.interval]);
        while out.remaining() > 0 {
            let (wanted, mut filled) = (out.remaining().min(samples.len()), 0);
            while filled < wanted {
                filled += self.block(&mut bits, filled, &mut samples[filled..])?;
            }
            bits.check()?;
            if self.flags & PADDED != 0 {
                bits.split_off(0, 0);
            }
            let samples = &mut samples[..wanted];
            if self.flags & PREDICTED != 0 {
                self.undo_prediction(samples);
            }
            if samples.iter().fold(0, |all, sample| all | sample) > self.greatest() {
                return Err(damaged());
            }
            out.extend(samples.iter().map(|&sample| f64::from(sample)));
        }
        Ok(())
    }

    fn greatest(&self) -> u32 {
        u32::MAX >> (32 - self.width)
    }

    /// Decodes the block that starts at sample `start` of its interval, or a run of zero blocks. Returns its length.
    fn block(&self, bits: &mut BitReader, start: usize, rest: &mut [u32]) -> Result<usize> {
        let option_width = match self.width {
            17.. => 5,
            9.. => 4,
            ..=2 if self.flags & RESTRICTED != 0 => 1,
            ..=4 if self.flags & RESTRICTED != 0 => 2,
            _ => 3,
        };
        let (option, len) = (bits.take(option_width) as u32, self.block_len);
        if option == (1 << option_width) - 1 {
            rest[..len].fill_with(|| bits.take(self.width) as u32);
            return Ok(len);
        }
        let is_paired = option == 0 && bits.take(1) == 1;
        let references = usize::from(start == 0 && self.flags & PREDICTED != 0);
        if references == 1 {
            rest[0] = bits.take(self.width) as u32;
        }
        if option > 0 {
            unary_codes(bits, &mut rest[references..len])?;
            low_bits(bits, option - 1, &mut rest[references..len]);
            return Ok(len);
        }
        let mut code = [0];
        if is_paired {
            for first in (0..len).step_by(2) {
                unary_codes(bits, &mut code)?;
                // The code is the pair's place in a count along diagonals.
                let sum = ((8 * u64::from(code[0]) + 1).isqrt() - 1) / 2;
                let second = u64::from(code[0]) - sum * (sum + 1) / 2;
                rest[first + 1] = second as u32;
                if first >= references {
                    rest[first] = (sum - second) as u32;
                }
            }
            return Ok(len);
        }
        unary_codes(bits, &mut code)?;
        let blocks = match code[0] as usize + 1 {
            REST_OF_SEGMENT => (rest.len() / len).min(SEGMENT_BLOCKS - start / len % SEGMENT_BLOCKS),
            count => count - usize::from(count > REST_OF_SEGMENT),
        };
        rest.get_mut(references..blocks * len).ok_or_else(damaged)?.fill(0);
        Ok(blocks * len)
    }

    /// Each code is a step from the sample before. Steps alternate in sign while both signs stay within the range.
    fn undo_prediction(&self, samples: &mut [u32]) {
        let (greatest, mut last) = (self.greatest(), samples[0]);
        for sample in &mut samples[1..] {
            let (code, near_end) = (*sample, if last > greatest / 2 { greatest } else { 0 });
            if code.div_ceil(2) <= last ^ near_end {
                last = last.wrapping_add((code / 2) ^ (code % 2).wrapping_neg());
            } else {
                std::hint::cold_path();
                last = code ^ near_end;
            }
            *sample = last;
        }
    }
}

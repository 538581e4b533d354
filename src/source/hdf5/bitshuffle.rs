//! The bitshuffle filter of X-ray detectors: blocks of elements in planes of bits, each perhaps under LZ4 or zstd.

use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{Isa, lz4, shuffle};

use crate::zarr::format::{Coder, Compressor};

const LZ4: u32 = 2;
const ZSTD: u32 = 3;

/// `settings` has the filter's version in two numbers, an element's size, a block's elements and the compressor.
pub(super) fn decode(settings: &[u32], coder: &mut Coder, mut src: &[u8], dst: &mut [u8]) -> Result<usize> {
    let damaged = || Error::data("the chunk is cut short or damaged");
    let [item, block, compressor] = [2, 3, 4].map(|place| settings.get(place).copied().unwrap_or(0));
    let (item, mut block, mut total, isa) = ((item as usize).max(1), block as usize, src.len(), Isa::detect()?);
    let mut take = |len: usize| src.split_off(..len).ok_or_else(damaged);
    let number = |bytes: &[u8]| bytes.iter().fold(0, |value, &byte| value << 8 | usize::from(byte));
    if compressor != 0 {
        (total, block) = (number(take(8)?), number(take(4)?) / item);
    }
    let block = if block == 0 { (8192 / item / 8 * 8).max(128) } else { block };
    let dst = dst.get_mut(..total).filter(|_| block % 8 == 0).ok_or_else(damaged)?;
    // The elements after the last eight are stored as they are.
    let (shuffled, rest) = dst.split_at_mut(total - total % (8 * item));
    let room = (block * item).min(total);
    let (mut planes, mut spare) = (vec![0; room], vec![0; room]);
    for out in shuffled.chunks_mut(block * item) {
        let (planes, len) = (&mut planes[..out.len()], if compressor == 0 { out.len() } else { number(take(4)?) });
        match compressor {
            0 => planes.copy_from_slice(take(len)?),
            LZ4 => lz4::decode(isa, take(len)?, planes).ok_or_else(damaged)?,
            ZSTD if coder.expand(Compressor::Zstd, take(len)?, planes)? == out.len() => {}
            _ => return Err(damaged()),
        }
        shuffle::bitunshuffle(isa, item, planes, &mut spare[..out.len()], out);
    }
    rest.copy_from_slice(take(rest.len())?);
    Ok(total)
}

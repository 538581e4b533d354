//! LZ4 blocks: bare for Blosc, and after their decoded length for numcodecs' `lz4`.

use std::ffi::c_int;

use super::{corrupt, read_u32, write_u32};
use crate::error::Result;

pub(super) const MAX_INPUT: usize = 0x7e00_0000;
pub(super) const ENCODE_MEMORY: u64 = 16 << 10;
pub(super) const HIGH_ENCODE_MEMORY: u64 = 256 << 10;

fn int(len: usize) -> c_int {
    c_int::try_from(len).unwrap_or(c_int::MAX)
}

/// Decodes a block of exactly `dst`'s length.
pub(super) fn decode(src: &[u8], dst: &mut [u8]) -> Result<()> {
    // SAFETY: the function keeps within the lengths given, which are no more than the slices'.
    let len = unsafe {
        lz4_sys::LZ4_decompress_safe(src.as_ptr().cast(), dst.as_mut_ptr().cast(), int(src.len()), int(dst.len()))
    };
    if usize::try_from(len) == Ok(dst.len()) { Ok(()) } else { Err(corrupt("an LZ4 block is cut short or invalid")) }
}

pub(super) fn decode_sized(src: &[u8], dst: &mut [u8]) -> Result<Option<usize>> {
    let len = read_u32(src, 0)?;
    if len / 255 > src.len() {
        return Err(corrupt(format!("{} bytes cannot decode to {len}", src.len())));
    }
    dst.get_mut(..len).map(|dst| decode(&src[4..], dst).map(|()| len)).transpose()
}

/// The slow, thorough encoder. `None` if the block does not fit.
pub(super) fn encode_high(level: u32, src: &[u8], dst: &mut [u8]) -> Option<usize> {
    let (from, to) = (src.as_ptr().cast(), dst.as_mut_ptr().cast());
    // SAFETY: the function keeps within the lengths given, which are no more than the slices'.
    let len = unsafe { lz4_sys::LZ4_compress_HC(from, to, int(src.len()), int(dst.len()), level as c_int) };
    (len > 0).then_some(len as usize)
}

#[derive(Default)]
pub(super) struct Encoder;

impl Encoder {
    /// `None` if the block does not fit.
    pub fn encode(&mut self, acceleration: i32, src: &[u8], dst: &mut [u8]) -> Result<Option<usize>> {
        let (from, to) = (src.as_ptr().cast(), dst.as_mut_ptr().cast());
        // SAFETY: the function keeps within the lengths given, which are no more than the slices'.
        let len = unsafe { lz4_sys::LZ4_compress_fast(from, to, int(src.len()), int(dst.len()), acceleration) };
        Ok((len > 0).then_some(len as usize))
    }

    pub fn encode_sized(&mut self, acceleration: i32, src: &[u8], dst: &mut [u8]) -> Result<Option<usize>> {
        write_u32(dst, 0, src.len());
        Ok(self.encode(acceleration, src, &mut dst[4..])?.map(|len| 4 + len))
    }
}

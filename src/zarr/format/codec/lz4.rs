//! LZ4 blocks: bare for Blosc, and after their decoded length for numcodecs' `lz4`.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int};

use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::{Isa, lz4};

use super::{corrupt, read_u32, write_u32};

pub(super) const MAX_INPUT: usize = 0x7e00_0000;
pub(super) const ENCODE_MEMORY: u64 = 16 << 10;
pub(super) const HIGH_ENCODE_MEMORY: u64 = 256 << 10;

/// Decodes a block of exactly `dst`'s length.
pub(super) fn decode(src: &[u8], dst: &mut [u8]) -> Result<()> {
    lz4::decode(Isa::detect()?, src, dst).ok_or_else(|| corrupt("an LZ4 block is cut short or invalid"))
}

pub(super) fn decode_sized(src: &[u8], dst: &mut [u8]) -> Result<Option<usize>> {
    let len = read_u32(src, 0)?;
    if len / 255 > src.len() {
        return Err(corrupt(format!("{} bytes cannot decode to {len}", src.len())));
    }
    dst.get_mut(..len).map(|dst| decode(&src[4..], dst).map(|()| len)).transpose()
}

/// Decodes HDF5's framing. After the decoded length and the length of a block, each block follows its stored length.
/// All are big-endian.
pub(super) fn decode_hdf5(mut src: &[u8], dst: &mut [u8]) -> Result<Option<usize>> {
    let mut take = |len: usize| src.split_off(..len).ok_or_else(|| corrupt("an LZ4 block is cut short"));
    let number = |bytes: &[u8]| bytes.iter().fold(0, |number, &byte| number << 8 | usize::from(byte));
    let (len, block_len) = (number(take(8)?), number(take(4)?));
    let Some(dst) = dst.get_mut(..len) else { return Ok(None) };
    for block in dst.chunks_mut(block_len.max(1)) {
        let stored_len = number(take(4)?);
        match take(stored_len)? {
            stored if stored_len == block.len() => block.copy_from_slice(stored),
            stored => decode(stored, block)?,
        }
    }
    Ok(Some(len))
}

/// Encodes a block. This and the other encoders return `None` if the block does not fit.
pub(super) fn encode(acceleration: i32, src: &[u8], dst: &mut [u8]) -> Option<usize> {
    call_encoder(lz4_sys::LZ4_compress_fast, acceleration, src, dst)
}

pub(super) fn encode_high(level: u32, src: &[u8], dst: &mut [u8]) -> Option<usize> {
    call_encoder(lz4_sys::LZ4_compress_HC, level as c_int, src, dst)
}

pub(super) fn encode_sized(acceleration: i32, src: &[u8], dst: &mut [u8]) -> Option<usize> {
    write_u32(dst, 0, src.len());
    encode(acceleration, src, &mut dst[4..]).map(|len| 4 + len)
}

type Compress = unsafe extern "C" fn(*const c_char, *mut c_char, c_int, c_int, c_int) -> c_int;

fn call_encoder(compress: Compress, effort: c_int, src: &[u8], dst: &mut [u8]) -> Option<usize> {
    let (len, room) = (src.len().try_into().ok()?, dst.len().try_into().unwrap_or(c_int::MAX));
    // SAFETY: liblz4's encoders keep within the lengths given, which are no more than the slices'.
    let written = unsafe { compress(src.as_ptr().cast(), dst.as_mut_ptr().cast(), len, room, effort) };
    (written > 0).then_some(written as usize)
}

//! Zstandard, in one call for a whole chunk, so that the output is the window and none is allocated.
#![allow(unsafe_code)]

use std::ops::RangeInclusive;

use zarr_convert_kernels::error::{Error, Result};
use zstd_safe::zstd_sys::{self, ZSTD_ErrorCode};
use zstd_safe::{CCtx, CParameter, DCtx};

use super::{corrupt, trailing, truncated};

pub(super) const DECODE_MEMORY: u64 = 96 << 10;
const MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
const HAS_CHECKSUM: u8 = 4;

pub(crate) fn levels() -> RangeInclusive<i64> {
    zstd_safe::min_c_level().into()..=zstd_safe::max_c_level().into()
}

pub(super) fn encode_memory(level: i32, len: u64) -> u64 {
    // SAFETY: both functions only compute with their arguments, and take any level and length.
    unsafe { zstd_sys::ZSTD_estimateCCtxSize_usingCParams(zstd_sys::ZSTD_getCParams(level, len.max(1), 0)) as u64 }
}

#[derive(Default)]
pub(super) struct ZstdContexts {
    encoder: Option<CCtx<'static>>,
    decoder: Option<DCtx<'static>>,
}

impl ZstdContexts {
    pub fn decode(&mut self, src: &[u8], dst: &mut [u8]) -> Result<Option<usize>> {
        match get_or_create(&mut self.decoder, DCtx::try_create)?.decompress(dst, src) {
            Ok(_) if src.is_empty() => Err(truncated()),
            Ok(len) => Ok(Some(len)),
            Err(code) if is_error_code(code, ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall) => Ok(None),
            // The frames tell a truncated chunk from one with bytes to spare; the code does not.
            Err(code) => Err(framed_len(src).err().unwrap_or_else(|| corrupt(zstd_safe::get_error_name(code)))),
        }
    }

    pub fn encode(&mut self, level: i32, checksum: bool, src: &[u8], dst: &mut [u8]) -> Result<Option<usize>> {
        let encoder = get_or_create(&mut self.encoder, CCtx::try_create)?;
        let encoded = encoder
            .reset(zstd_safe::ResetDirective::SessionOnly)
            .and_then(|_| encoder.set_parameter(CParameter::CompressionLevel(level)))
            .and_then(|_| encoder.set_parameter(CParameter::ChecksumFlag(checksum)))
            .and_then(|_| encoder.compress2(dst, src));
        match encoded {
            Ok(len) => Ok(Some(len)),
            Err(code) if is_error_code(code, ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall) => Ok(None),
            Err(code) => Err(Error::data(zstd_safe::get_error_name(code))),
        }
    }
}

/// The decoded length, from walking the blocks of every frame. `None` if a frame has a checksum or does not state its
/// size.
pub(super) fn framed_len(src: &[u8]) -> Result<Option<u64>> {
    let (mut rest, mut total) = (src, Some(0u64));
    loop {
        let len = zstd_safe::find_frame_compressed_size(rest).map_err(|code| match () {
            () if rest.len() < src.len() && !rest.starts_with(&MAGIC) => trailing(rest.len()),
            () if is_error_code(code, ZSTD_ErrorCode::ZSTD_error_srcSize_wrong) => truncated(),
            () => corrupt(zstd_safe::get_error_name(code)),
        })?;
        let stated = zstd_safe::get_frame_content_size(rest).ok().flatten();
        let unguarded = rest.strip_prefix(&MAGIC).and_then(<[u8]>::first).is_none_or(|flags| flags & HAS_CHECKSUM == 0);
        total = match (total, stated) {
            (Some(total), Some(stated)) if unguarded => Some(total.saturating_add(stated)),
            _ => None,
        };
        rest = rest.get(len..).ok_or_else(truncated)?;
        if rest.is_empty() {
            return Ok(total);
        }
    }
}

fn get_or_create<T>(slot: &mut Option<T>, make: fn() -> Option<T>) -> Result<&mut T> {
    if slot.is_none() {
        *slot = make();
    }
    slot.as_mut().ok_or_else(|| Error::data("cannot allocate a context"))
}

fn is_error_code(code: usize, error: ZSTD_ErrorCode) -> bool {
    code.wrapping_neg() == error as usize
}

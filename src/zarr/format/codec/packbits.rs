//! The two codecs called `packbits`: v3's, and numcodecs' for booleans, whose bits run the other way.

use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::{Isa, bits};

use super::{corrupt, trailing, truncated};

/// Where the count of padding bits is stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Padding {
    None,
    FirstByte,
    LastByte,
}

/// Keeps bits `first..=last` of each value, or of each part of a complex one.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PackBits {
    pub dtype: DType,
    pub first: u32,
    pub last: u32,
    pub padding: Padding,
}

impl PackBits {
    pub fn whole(dtype: DType) -> Self {
        Self { dtype, first: 0, last: dtype.part().bits() - 1, padding: Padding::None }
    }

    pub fn is_lossless(&self) -> bool {
        self.width() == self.dtype.part().bits()
    }

    fn width(&self) -> u32 {
        self.last - self.first + 1
    }

    fn bit_len(&self, len: u64) -> u128 {
        u128::from(len / self.dtype.part().size() as u64) * u128::from(self.width())
    }

    fn padding_bits(&self, len: usize) -> u8 {
        (self.bit_len(len as u64).wrapping_neg() % 8) as u8
    }

    pub(super) fn encoded_len(&self, len: u64) -> u64 {
        (self.bit_len(len).div_ceil(8) as u64).saturating_add(u64::from(self.padding != Padding::None))
    }

    fn has_kernel(&self) -> bool {
        self.is_lossless() && self.width() < 8
    }

    pub(super) fn decode(&self, src: &[u8], dst: &mut [u8]) -> Result<()> {
        let expected = self.encoded_len(dst.len() as u64) as usize;
        if src.len() != expected {
            return Err(if src.len() < expected { truncated() } else { trailing(src.len() - expected) });
        }
        let (stated, packed) = match (self.padding, src) {
            (Padding::FirstByte, [stated, packed @ ..]) | (Padding::LastByte, [packed @ .., stated]) => {
                (*stated, packed)
            }
            _ => (self.padding_bits(dst.len()), src),
        };
        if stated != self.padding_bits(dst.len()) {
            return Err(corrupt("its count of padding bits is wrong"));
        }
        let (width, signed) = (self.width(), self.dtype.is_signed_integer());
        if self.has_kernel() {
            bits::unpack(Isa::detect()?, width, signed, packed, dst);
            return Ok(());
        }
        let (mut packed, mut held, mut count) = (packed.iter(), 0u128, 0);
        for part in dst.chunks_exact_mut(self.dtype.part().size()) {
            while count < width {
                held |= u128::from(*packed.next().ok_or_else(truncated)?) << count;
                count += 8;
            }
            let top = held << (128 - width);
            let value = if signed { (top as i128 >> (128 - width)) as u128 } else { top >> (128 - width) };
            part.copy_from_slice(&(value << self.first).to_le_bytes()[..part.len()]);
            (held, count) = (held >> width, count - width);
        }
        Ok(())
    }

    /// Packs the values. The packing must be lossless.
    pub(super) fn encode(&self, src: &[u8], dst: &mut [u8]) -> Result<()> {
        if !self.is_lossless() {
            return Err(super::lossy());
        }
        let packed = match (self.padding, dst) {
            (Padding::FirstByte, [stated, packed @ ..]) | (Padding::LastByte, [packed @ .., stated]) => {
                *stated = self.padding_bits(src.len());
                packed
            }
            (_, packed) => packed,
        };
        if self.has_kernel() {
            bits::pack(Isa::detect()?, self.width(), src, packed);
        } else {
            packed.copy_from_slice(src);
        }
        Ok(())
    }
}

pub(super) fn unpack_bools(src: &[u8], dst: &mut [u8]) -> Result<Option<usize>> {
    let (&padding, packed) = src.split_first().ok_or_else(truncated)?;
    let len = (8 * packed.len()).checked_sub(padding.into()).filter(|_| padding < 8);
    let len = len.ok_or_else(|| corrupt("its count of padding bits is wrong"))?;
    let (Some(dst), isa) = (dst.get_mut(..len), Isa::detect()?) else { return Ok(None) };
    let mut mirrored = [0; 512];
    for (packed, values) in packed.chunks(mirrored.len()).zip(dst.chunks_mut(8 * mirrored.len())) {
        mirrored.iter_mut().zip(packed).for_each(|(out, byte)| *out = byte.reverse_bits());
        bits::unpack(isa, 1, false, &mirrored[..packed.len()], values);
    }
    Ok(Some(len))
}

pub(super) fn pack_bools(src: &[u8], dst: &mut [u8]) -> Result<()> {
    dst[0] = (src.len().wrapping_neg() % 8) as u8;
    bits::pack(Isa::detect()?, 1, src, &mut dst[1..]);
    dst[1..].iter_mut().for_each(|byte| *byte = byte.reverse_bits());
    Ok(())
}

//! Numbers in a section, by the octets that the WMO's manual gives, which count from 1.

use zarr_convert_kernels::error::{Error, Result};

#[derive(Clone, Copy)]
pub(super) struct Octets<'a>(pub &'a [u8]);

impl<'a> Octets<'a> {
    pub fn bytes(self, first: usize, len: usize) -> Result<&'a [u8]> {
        self.from(first).get(..len).ok_or_else(|| Error::data("a section is too short for what it holds"))
    }

    pub fn from(self, first: usize) -> &'a [u8] {
        self.0.get(first.wrapping_sub(1)..).unwrap_or_default()
    }

    pub fn unsigned(self, first: usize, len: usize) -> Result<i64> {
        Ok(self.bytes(first, len)?.iter().fold(0, |value, &byte| value << 8 | i64::from(byte)))
    }

    /// An integer whose first bit is its sign.
    pub fn signed(self, first: usize, len: usize) -> Result<i64> {
        let (value, sign) = (self.unsigned(first, len)?, 1 << (8 * len - 1));
        Ok(if value & sign == 0 { value } else { sign - value })
    }

    pub fn is_missing(self, first: usize, len: usize) -> Result<bool> {
        Ok(self.bytes(first, len)?.iter().all(|&byte| byte == u8::MAX))
    }

    pub fn ieee_float(self, first: usize) -> Result<f64> {
        Ok(f32::from_bits(self.unsigned(first, 4)? as u32).into())
    }

    /// GRIB 1's float, which has a sign, a power of 16 and a fraction of 24 bits.
    pub fn ibm_float(self, first: usize) -> Result<f64> {
        let (head, fraction) = (self.unsigned(first, 1)?, self.unsigned(first + 1, 3)?);
        let magnitude = fraction as f64 * 16_f64.powi((head & 0x7f) as i32 - 70);
        Ok(if head & 0x80 == 0 { magnitude } else { -magnitude })
    }
}

/// `value` divided by 10 to the power of `scale`.
pub(super) fn descaled(value: i64, scale: i64) -> f64 {
    let power = 10_f64.powi(scale.abs() as i32);
    if scale < 0 { value as f64 * power } else { value as f64 / power }
}

//! The codecs that add four bytes of checksum.

use std::ops::Range;

use zarr_convert_kernels::error::{Error, Result};

use super::truncated;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Algorithm {
    Crc32c,
    Crc32,
    Adler32,
    Fletcher32,
}

impl Algorithm {
    pub const ALL: [Self; 4] = [Self::Crc32c, Self::Crc32, Self::Adler32, Self::Fletcher32];

    pub fn name(self) -> &'static str {
        match self {
            Self::Crc32c => "crc32c",
            Self::Crc32 => "crc32",
            Self::Adler32 => "adler32",
            Self::Fletcher32 => "fletcher32",
        }
    }

    /// Whether numcodecs puts the checksum at the start by default.
    pub fn usually_at_start(self) -> bool {
        matches!(self, Self::Crc32 | Self::Adler32)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Checksum {
    pub algorithm: Algorithm,
    pub at_start: bool,
}

impl Checksum {
    pub const LEN: usize = 4;
    pub const CRC32C: Self = Self { algorithm: Algorithm::Crc32c, at_start: false };

    pub fn of(self, bytes: &[u8]) -> [u8; Self::LEN] {
        let sum = match self.algorithm {
            Algorithm::Crc32c => crc32c::crc32c(bytes),
            Algorithm::Crc32 => crc32(bytes),
            Algorithm::Adler32 => simd_adler32::adler32(&bytes),
            Algorithm::Fletcher32 => fletcher32(bytes),
        };
        sum.to_le_bytes()
    }

    /// Verifies the checksum, and returns the range of the bytes that it guards.
    pub fn verify(self, encoded: &[u8]) -> Result<Range<usize>> {
        let (body, sum) = self.layout(encoded.len().checked_sub(Self::LEN).ok_or_else(truncated)?);
        if self.of(&encoded[body.clone()]) != encoded[sum] {
            return Err(Error::data(format!("the {} checksum does not match", self.algorithm.name())));
        }
        Ok(body)
    }

    pub fn encode(self, src: &[u8], dst: &mut [u8]) -> usize {
        let (body, sum) = self.layout(src.len());
        dst[body].copy_from_slice(src);
        dst[sum].copy_from_slice(&self.of(src));
        src.len() + Self::LEN
    }

    fn layout(self, len: usize) -> (Range<usize>, Range<usize>) {
        if self.at_start { (Self::LEN..Self::LEN + len, 0..Self::LEN) } else { (0..len, len..len + Self::LEN) }
    }
}

pub(super) fn crc32(bytes: &[u8]) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum()
}

/// Fletcher-32 in HDF5's form: big-endian words, an odd last byte padded with zero, and 0 only for all zeros.
fn fletcher32(bytes: &[u8]) -> u32 {
    let reduce = |sum: u64| if sum == 0 { 0 } else { (sum - 1) % 0xffff + 1 };
    let (mut words, mut sums) = (0, 0);
    for run in bytes.chunks(1 << 20) {
        let (whole, odd) = run.as_chunks();
        for word in whole.iter().copied().chain(odd.iter().map(|&byte| [byte, 0])) {
            words += u64::from(u16::from_be_bytes(word));
            sums += words;
        }
        (words, sums) = (reduce(words), reduce(sums));
    }
    (sums << 16 | words) as u32
}

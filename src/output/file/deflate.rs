//! zlib streams for the chunks of files. A sample of each chunk shows where effort is worth its time.

use std::cell::RefCell;

use libdeflater::{CompressionError, CompressionLvl, Compressor};
use zarr_convert_kernels::error::{Error, Result};

/// The memory of a worker's compressors and samples.
pub(super) const MEMORY: u64 = 1200 << 10;
/// Deflate with a window of 32 KiB.
const ZLIB_HEADER: [u8; 2] = [0x78, 0x01];
const STORED_BLOCK_BYTES: usize = 0xffff;
/// Data that is shorter than this is deflated without a look at a sample.
const LEAST_SAMPLED_BYTES: usize = 32 << 10;
/// A sample has one run a little longer than the window, to show repeated rows, and short pieces from all over.
const RUN_BYTES: usize = 36 << 10;
const PIECE_BYTES: usize = 1 << 10;
const PIECES: usize = 12;
/// A byte plane is stored if deflate would keep more than this share of it.
const INCOMPRESSIBLE_SHARE: f64 = 0.975;
/// The fastest level is used unless the level that was asked for keeps less than this share of its result.
const WORTHWHILE_SHARE: f64 = 0.99;

thread_local! {
    static COMPRESSORS: RefCell<[Option<Compressor>; 10]> = RefCell::default();
}

fn compress(level: u32, src: &[u8], dst: &mut [u8]) -> Result<usize> {
    COMPRESSORS.with_borrow_mut(|compressors| {
        let known = CompressionLvl::new(level as i32).ok().zip(compressors.get_mut(level as usize));
        let (level, slot) = known.ok_or_else(|| Error::usage(format!("deflate has no level {level}")))?;
        let failed = |error: CompressionError| Error::data(error.to_string());
        slot.get_or_insert_with(|| Compressor::new(level)).deflate_compress(src, dst).map_err(failed)
    })
}

/// The room that [`zlib`] needs for `len` bytes.
pub(super) fn bound(len: u64) -> u64 {
    len.saturating_add(len / 512 + 1024)
}

fn sample(data: &[u8]) -> Vec<u8> {
    let (run, piece) = (RUN_BYTES.min(data.len() / 16), PIECE_BYTES.min(data.len() / 32 / PIECES));
    let mut sample = data[(data.len() - run) / 2..][..run].to_vec();
    for number in 0..PIECES {
        sample.extend_from_slice(&data[(data.len() - piece) / (PIECES - 1) * number..][..piece]);
    }
    sample
}

/// Deflates `src`, which is `planes` byte planes of equal length, as one zlib stream. Returns its length.
///
/// The low bytes of measured values are noise and come first, so they go into stored blocks. `level` is the most effort
/// that the rest gets.
pub(super) fn zlib(mut level: u32, planes: usize, src: &[u8], dst: &mut [u8]) -> Result<usize> {
    let (plane_len, mut stored) = (src.len() / planes, 0);
    while plane_len >= LEAST_SAMPLED_BYTES && stored + plane_len < src.len() {
        let sample = sample(&src[stored..][..plane_len]);
        if (compress(1, &sample, dst)? as f64) < sample.len() as f64 * INCOMPRESSIBLE_SHARE {
            break;
        }
        stored += plane_len;
    }
    let (noise, rest) = src.split_at(stored);
    if level > 1 && rest.len() >= 4 * LEAST_SAMPLED_BYTES {
        let sample = sample(rest);
        if compress(level, &sample, dst)? as f64 > compress(1, &sample, dst)? as f64 * WORTHWHILE_SHARE {
            level = 1;
        }
    }
    let mut end = put(dst, 0, &ZLIB_HEADER);
    for block in noise.chunks(STORED_BLOCK_BYTES) {
        let [low, high] = (block.len() as u16).to_le_bytes();
        end = put(dst, end, &[0, low, high, !low, !high]);
        end = put(dst, end, block);
    }
    // A stored block ends at a whole byte, so another stream's blocks can follow it.
    end += compress(level, rest, &mut dst[end..])?;
    Ok(put(dst, end, &libdeflater::adler32(src).to_be_bytes()))
}

fn put(dst: &mut [u8], at: usize, bytes: &[u8]) -> usize {
    dst[at..][..bytes.len()].copy_from_slice(bytes);
    at + bytes.len()
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn another_inflater_reads_noise_before_a_plane_that_shrinks() {
        let noise = |len: u64| (0..len).map(|i| xxhash_rust::xxh3::xxh3_64(&i.to_le_bytes()) as u8);
        for (plane, level) in [(0, 1), (100, 6), (70_000, 1), (200_000, 6)] {
            let src = Vec::from_iter(noise(2 * plane).chain((0..plane).map(|i| (i / 300) as u8)));
            let (mut dst, mut inflated) = (vec![0; bound(src.len() as u64) as usize], Vec::new());
            let len = zlib(level, 3, &src, &mut dst).unwrap();
            flate2::read::ZlibDecoder::new(&dst[..len]).read_to_end(&mut inflated).unwrap();
            assert!(inflated == src);
            assert!(len as u64 <= 2 * plane + plane / 20 + 60, "{len} for planes of {plane}");
        }
    }
}

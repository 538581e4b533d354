//! Times our LZ4 beside liblz4 on the byte planes in a file, for `bench/lz4_codec.py`.
//!
//! Usage: lz4 FILE PLANE_BYTES. Prints the seconds to encode, the bytes stored and the seconds to decode: ours, then
//! liblz4's. Both decoders read liblz4's blocks.
#![allow(unsafe_code)]

use std::error::Error;
use std::time::Instant;

use zarr_convert_kernels::kernel::{Isa, lz4};

/// The acceleration that c-blosc passes to liblz4 at level 5.
const ACCELERATION: i32 = 5;
const ROUNDS: usize = 15;

fn library_encode(src: &[u8], dst: &mut [u8]) -> Option<usize> {
    let (len, room) = (src.len().try_into().ok()?, dst.len().try_into().ok()?);
    // SAFETY: the function keeps within the lengths given, which are the slices'.
    let written =
        unsafe { lz4_sys::LZ4_compress_fast(src.as_ptr().cast(), dst.as_mut_ptr().cast(), len, room, ACCELERATION) };
    (written > 0).then_some(written as usize)
}

/// The shortest time of several rounds of `work`, and the last round's result.
fn fastest<T>(mut work: impl FnMut() -> T) -> (f64, T) {
    let mut timed = || {
        let (start, result) = (Instant::now(), work());
        (start.elapsed().as_secs_f64(), result)
    };
    (1..ROUNDS).fold(timed(), |(least, _), _| {
        let (seconds, result) = timed();
        (least.min(seconds), result)
    })
}

fn main() -> Result<(), Box<dyn Error>> {
    let [_, file, plane_bytes] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: lz4 FILE PLANE_BYTES".into());
    };
    let (bytes, len, isa) = (std::fs::read(file)?, plane_bytes.parse()?, Isa::detect()?);
    let (planes, mut room, mut encoder) = (bytes.chunks_exact(len), vec![0; len], lz4::Encoder::default());
    let blocks: Vec<Vec<u8>> =
        planes.clone().filter_map(|plane| library_encode(plane, &mut room).map(|len| room[..len].to_vec())).collect();
    // Below AVX2, `lz4::decode` calls liblz4.
    for (is_ours, decoder) in [(true, isa), (false, Isa::PORTABLE)] {
        let mut encode = |plane| match is_ours {
            true => encoder.encode(isa, 0, plane, &mut room),
            false => library_encode(plane, &mut room),
        };
        let (encoding, stored) = fastest(|| planes.clone().map(|plane| encode(plane).unwrap_or(len)).sum::<usize>());
        let (decoding, decoded) =
            fastest(|| blocks.iter().try_for_each(|block| lz4::decode(decoder, block, &mut room)));
        decoded.ok_or("a block did not decode")?;
        println!("{encoding} {stored} {decoding}");
    }
    Ok(())
}

//! Byte and bit shuffles: the first byte (or bit) of every item, then the second of every item, and so on.

use super::Isa;

/// The most planes that `interleave` takes.
pub const MAX_PLANES: usize = 16;

/// Shuffles the bytes of `src`. Bytes past the last whole item are copied as they are.
pub fn shuffle(isa: Isa, item: usize, src: &[u8], dst: &mut [u8]) {
    assert_eq!(src.len(), dst.len());
    let whole = src.len() - src.len() % item;
    dst[whole..].copy_from_slice(&src[whole..]);
    if whole > 0 {
        deinterleave(isa, &src[..whole], &mut dst[..whole].chunks_exact_mut(whole / item).collect::<PlanesMut>());
    }
}

pub type PlanesMut<'a> = smallvec::SmallVec<[&'a mut [u8]; MAX_PLANES]>;

/// Shuffles whole items into planes that need not lie together.
pub fn deinterleave(isa: Isa, src: &[u8], planes: &mut [&mut [u8]]) {
    assert!(planes.iter().all(|plane| plane.len() * planes.len() == src.len()));
    match planes.len() {
        1 => planes[0].copy_from_slice(src),
        2 => split::<2>(isa, src, planes),
        4 => split::<4>(isa, src, planes),
        8 => split::<8>(isa, src, planes),
        16 => split::<16>(isa, src, planes),
        item => {
            for (byte, plane) in planes.iter_mut().enumerate() {
                plane.iter_mut().zip(src.chunks_exact(item)).for_each(|(out, item)| *out = item[byte]);
            }
        }
    }
}

pub fn unshuffle(isa: Isa, item: usize, src: &[u8], dst: &mut [u8]) {
    assert_eq!(src.len(), dst.len());
    let count = src.len() / item;
    let (dst, rest) = dst.split_at_mut(count * item);
    rest.copy_from_slice(&src[count * item..]);
    if count > 0 {
        interleave(isa, &src.chunks_exact(count).take(item).collect::<Planes>(), dst);
    }
}

pub type Planes<'a> = smallvec::SmallVec<[&'a [u8]; MAX_PLANES]>;

/// Unshuffles planes that need not lie together.
pub fn interleave(isa: Isa, planes: &[&[u8]], dst: &mut [u8]) {
    assert!(planes.iter().all(|plane| plane.len() * planes.len() == dst.len()));
    match planes.len() {
        1 => dst.copy_from_slice(planes[0]),
        2 => join::<2>(isa, planes, dst),
        4 => join::<4>(isa, planes, dst),
        8 => join::<8>(isa, planes, dst),
        16 => join::<16>(isa, planes, dst),
        item => {
            for (byte, plane) in planes.iter().enumerate() {
                dst.chunks_exact_mut(item).zip(*plane).for_each(|(item, value)| item[byte] = *value);
            }
        }
    }
}

/// Blosc's bit shuffle, of a nonzero multiple of 8 items. `spare` is as long as the others.
pub fn bitshuffle(isa: Isa, item: usize, src: &[u8], spare: &mut [u8], dst: &mut [u8]) {
    shuffle(isa, item, src, spare);
    let count = src.len() / item;
    for (plane, rows) in spare.chunks_exact_mut(count).zip(dst.chunks_exact_mut(count)) {
        transpose_bits(plane);
        shuffle(isa, 8, plane, rows);
    }
}

pub fn bitunshuffle(isa: Isa, item: usize, src: &[u8], spare: &mut [u8], dst: &mut [u8]) {
    let count = src.len() / item;
    for (plane, rows) in spare.chunks_exact_mut(count).zip(src.chunks_exact(count)) {
        unshuffle(isa, 8, rows, plane);
        transpose_bits(plane);
    }
    unshuffle(isa, item, spare, dst);
}

/// Transposes each 8 bytes as a square of bits, by exchanging ever larger corners.
fn transpose_bits(bytes: &mut [u8]) {
    for square in bytes.as_chunks_mut().0 {
        let mut bits = u64::from_le_bytes(*square);
        for (distance, corner) in [(7, 0x00aa_00aa_00aa_00aa), (14, 0x0000_cccc_0000_cccc), (28, 0xf0f0_f0f0)] {
            let differing = (bits ^ bits >> distance) & corner;
            bits ^= differing | differing << distance;
        }
        *square = bits.to_le_bytes();
    }
}

#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
fn split<const N: usize>(isa: Isa, src: &[u8], planes: &mut [&mut [u8]]) {
    let items = src.as_chunks::<N>().0;
    let done = match () {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the instruction set has AVX2.
        () if isa.has_avx2() => unsafe { avx2::split::<N>(src, planes) },
        () => 0,
    };
    for (byte, plane) in planes.iter_mut().enumerate() {
        plane[done..].iter_mut().zip(&items[done..]).for_each(|(out, item)| *out = item[byte]);
    }
}

#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
fn join<const N: usize>(isa: Isa, planes: &[&[u8]], dst: &mut [u8]) {
    let count = dst.len() / N;
    let planes: [&[u8]; N] = std::array::from_fn(|byte| &planes[byte][..count]);
    let done = match () {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the instruction set has AVX2.
        () if isa.has_avx2() => unsafe { avx2::join(planes, dst) },
        () => 0,
    };
    for (index, item) in dst.as_chunks_mut::<N>().0.iter_mut().enumerate().skip(done) {
        *item = planes.map(|plane| plane[index]);
    }
}

/// Each function does 32 items at a time and gives the number of items that it did. The two halves
/// of a vector hold separate runs of 16 items, so that no step crosses between them.
#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    #[target_feature(enable = "avx2")]
    pub fn split<const N: usize>(src: &[u8], planes: &mut [&mut [u8]]) -> usize {
        let count = src.len() / N;
        let starts: [*mut u8; N] = std::array::from_fn(|byte| planes[byte][..count].as_mut_ptr());
        let low = _mm256_set1_epi16(0xff);
        for (step, items) in src.chunks_exact(32 * N).enumerate() {
            let mut vectors = [low; N];
            for (index, vector) in vectors.iter_mut().enumerate() {
                let half = |index: usize| items[16 * index..][..16].as_ptr().cast();
                // SAFETY: both pointers are to 16 bytes.
                *vector = unsafe { _mm256_loadu2_m128i(half(N + index), half(index)) };
            }
            // Dealing out even and odd bytes log2(N) times leaves each plane in its own vector.
            for _ in 0..N.ilog2() {
                let before = vectors;
                for (pair, &[a, b]) in before.as_chunks().0.iter().enumerate() {
                    vectors[pair] = _mm256_packus_epi16(_mm256_and_si256(a, low), _mm256_and_si256(b, low));
                    vectors[N / 2 + pair] = _mm256_packus_epi16(_mm256_srli_epi16(a, 8), _mm256_srli_epi16(b, 8));
                }
            }
            for (start, vector) in starts.into_iter().zip(vectors) {
                // SAFETY: `32 * (step + 1) <= count`, and each plane has `count` bytes.
                unsafe { _mm256_storeu_si256(start.add(32 * step).cast(), vector) };
            }
        }
        count - count % 32
    }

    #[target_feature(enable = "avx2")]
    pub fn join<const N: usize>(planes: [&[u8]; N], dst: &mut [u8]) -> usize {
        let count = dst.len() / N;
        assert!(planes.iter().all(|plane| plane.len() >= count));
        for (step, items) in dst.chunks_exact_mut(32 * N).enumerate() {
            let mut vectors = [_mm256_setzero_si256(); N];
            for (vector, plane) in vectors.iter_mut().zip(planes) {
                // SAFETY: `32 * (step + 1) <= count`, and each plane has `count` bytes.
                *vector = unsafe { _mm256_loadu_si256(plane.as_ptr().add(32 * step).cast()) };
            }
            for _ in 0..N.ilog2() {
                let before = vectors;
                for pair in 0..N / 2 {
                    vectors[2 * pair] = _mm256_unpacklo_epi8(before[pair], before[N / 2 + pair]);
                    vectors[2 * pair + 1] = _mm256_unpackhi_epi8(before[pair], before[N / 2 + pair]);
                }
            }
            for (pair, &[a, b]) in vectors.as_chunks().0.iter().enumerate() {
                let mut store = |index: usize, vector| {
                    // SAFETY: the pointer is to 32 bytes.
                    unsafe { _mm256_storeu_si256(items[32 * index..][..32].as_mut_ptr().cast(), vector) }
                };
                store(pair, _mm256_permute2x128_si256(a, b, 0x20));
                store(N / 2 + pair, _mm256_permute2x128_si256(a, b, 0x31));
            }
        }
        count - count % 32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn noise(len: usize) -> Vec<u8> {
        (0..len as u64).map(|index| ((index + 1).pow(2).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8).collect()
    }

    #[test]
    fn bytes_go_where_the_definition_says_and_come_back() {
        for isa in Isa::available() {
            for item in [1, 2, 3, 4, 8, 12, 16, 17] {
                for len in (0..70 * item).chain([1000 * item + 1]) {
                    let src = &noise(len + 1)[1..];
                    let (count, mut expected) = (len / item, src.to_vec());
                    (0..count * item).for_each(|at| expected[at % item * count + at / item] = src[at]);
                    let (mut shuffled, mut back) = (vec![0; len], vec![0; len]);
                    shuffle(isa, item, src, &mut shuffled);
                    unshuffle(isa, item, &shuffled, &mut back);
                    assert_eq!((&shuffled, &back[..]), (&expected, src), "{isa:?}, {len} bytes in items of {item}");
                }
            }
        }
    }

    #[test]
    fn bits_go_where_the_definition_says_and_come_back() {
        for isa in Isa::available() {
            for (item, count) in [(1, 8), (2, 264), (3, 40), (4, 520), (8, 16)] {
                let (src, len) = (noise(item * count), item * count);
                let mut expected = vec![0; len];
                for bit in 0..8 * len {
                    let to = bit % (8 * item) * count + bit / (8 * item);
                    expected[to / 8] |= (src[bit / 8] >> (bit % 8) & 1) << (to % 8);
                }
                let (mut shuffled, mut spare, mut back) = (vec![0; len], vec![0; len], vec![0; len]);
                bitshuffle(isa, item, &src, &mut spare, &mut shuffled);
                bitunshuffle(isa, item, &shuffled, &mut spare, &mut back);
                assert_eq!((shuffled, back), (expected, src));
            }
        }
    }
}

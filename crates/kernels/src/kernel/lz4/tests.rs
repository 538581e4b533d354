//! Our encoder and decoder, each against liblz4, which is also the decoder at the plain instruction set.

use super::*;

struct PlaneGenerator(u64);

impl PlaneGenerator {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % limit
    }

    /// Noise and repeats, of every length and distance up to the limits given.
    fn plane(&mut self, len: usize, symbols: usize, literals: usize, repeat: usize, distance: usize) -> Vec<u8> {
        let mut plane = vec![0];
        while plane.len() < len {
            (0..self.below(literals)).for_each(|_| plane.push(self.below(symbols) as u8));
            let distance = 1 + self.below(distance.min(plane.len()));
            (0..self.below(repeat)).for_each(|_| plane.push(plane[plane.len() - distance]));
        }
        plane.truncate(len);
        plane
    }

    fn planes(&mut self) -> Vec<Vec<u8>> {
        let kinds =
            [(1, 2, 9, 1), (2, 3, 60, 1), (5, 99, 2, 1), (256, 20, 90, 70), (256, 600, 900, 99_999), (256, 99, 1, 1)];
        let lengths = [0, 1, 69, 70, 71, 140, 777, 5000, 140_000];
        kinds.iter().flat_map(|kind| lengths.map(|len| self.plane(len, kind.0, kind.1, kind.2, kind.3))).collect()
    }
}

fn by_liblz4(plane: &[u8]) -> Vec<u8> {
    let mut block = vec![0u8; 2 * plane.len() + 16];
    let (len, room) = (plane.len() as i32, block.len() as i32);
    // SAFETY: the lengths are the slices'.
    let len = unsafe { lz4_sys::LZ4_compress_default(plane.as_ptr().cast(), block.as_mut_ptr().cast(), len, room) };
    block[..len as usize].to_vec()
}

fn decoded(isa: Isa, block: &[u8], len: usize) -> Option<Vec<u8>> {
    let mut plane = vec![0xaa; len];
    decode(isa, block, &mut plane).map(|()| plane)
}

#[test]
fn every_isa_writes_the_same_block_and_reads_both_encoders() {
    let mut encoder = Encoder::default();
    for plane in PlaneGenerator(1).planes() {
        let mut encode = |isa| {
            let mut block = vec![0; 2 * plane.len() + 16];
            encoder.encode(isa, 0, &plane, &mut block).map(|len| block[..len].to_vec()).unwrap()
        };
        let ours = encode(Isa::available()[0]);
        for isa in Isa::available() {
            assert!(encode(isa) == ours);
            for block in [&ours, &by_liblz4(&plane)] {
                assert!(decoded(isa, block, plane.len()).as_ref() == Some(&plane), "{isa:?}, {} bytes", plane.len());
            }
        }
    }
}

#[test]
fn planes_that_drift_shrink_about_as_under_liblz4() {
    let (mut random, mut encoder) = (PlaneGenerator(4), Encoder::default());
    for _ in 0..20 {
        let (period, phase) = (70.0 + random.below(60) as f32, random.below(70) as f32 / 10.0);
        let wave = |position: usize, period: f32| 25.0 * (position as f32 / period + phase).sin();
        let level = |at: usize| 100.0 + wave(at % 512, period) + wave(at / 512, 60.0);
        let plane = Vec::from_iter((0..1 << 17).map(|at| (level(at) + random.below(100) as f32 / 150.0) as u8));
        let ours = encoder.encode(Isa::PORTABLE, 0, &plane, &mut vec![0; 2 * plane.len()]).unwrap();
        assert!(ours < by_liblz4(&plane).len() * 5 / 4, "{ours} bytes at a period of {period}");
    }
}

#[test]
fn a_block_that_does_not_fit_is_given_up() {
    let (plane, mut encoder) = (PlaneGenerator(2).plane(2000, 2, 3, 60, 1), Encoder::default());
    for isa in Isa::available() {
        let mut encode = |room| {
            let mut block = vec![0; room];
            encoder.encode(isa, 0, &plane, &mut block).map(|len| block[..len].to_vec())
        };
        assert!(encode(50).is_none() && encode(2000).is_some());
        assert!((0..400).filter_map(encode).all(|block| decoded(isa, &block, plane.len()).as_ref() == Some(&plane)));
    }
}

#[test]
fn a_damaged_block_is_refused_or_read_as_liblz4_reads_it() {
    let (mut random, isas) = (PlaneGenerator(3), Isa::available());
    for plane in random.planes().into_iter().filter(|plane| (100..10_000).contains(&plane.len())) {
        let block = by_liblz4(&plane);
        for &isa in &isas {
            assert_eq!(decoded(isa, &block, plane.len() - 1), None);
            assert_eq!(decoded(isa, &block, plane.len() + 1), None);
            for _ in 0..50 {
                let (mut damaged, at) = (block.clone(), random.below(block.len()));
                assert_eq!(decoded(isa, &block[..at], plane.len()), None);
                damaged[at] ^= 1 << random.below(8);
                let [ours, theirs] = [isa, isas[0]].map(|isa| decoded(isa, &damaged, plane.len()));
                assert!(ours.zip(theirs).is_none_or(|(ours, theirs)| ours == theirs));
            }
        }
    }
}

//! Every kernel against a plain twin, at every instruction set that the CPU has.

mod accuracy;
mod aggregation;
mod arithmetic;
mod cast;
mod downsample;
mod exact;
mod fold;
mod lines;
mod memory;
mod resample;

use super::{Isa, Kernel, Op, Tally};
use crate::dtype::{DType, Number, Scalar};

/// SplitMix64.
struct Random(u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    fn below(&mut self, limit: usize) -> usize {
        self.next() as usize % limit
    }

    fn between(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * (self.next() >> 11) as f64 / (1u64 << 53) as f64
    }
}

fn bytes_of(dtype: DType, codes: impl IntoIterator<Item = u128>) -> Vec<u8> {
    let (size, mut bytes) = (dtype.size(), Vec::new());
    for code in codes {
        bytes.extend_from_slice(&code.to_le_bytes()[..size]);
    }
    bytes
}

fn codes_of(dtype: DType, bytes: &[u8]) -> Vec<u128> {
    bytes.chunks(dtype.size()).map(|item| Scalar::from_bytes(dtype, item).bits()).collect()
}

fn float(dtype: DType, value: f64) -> u128 {
    Scalar::nearest(dtype, Number::Float(value)).unwrap().bits()
}

/// One operation at every instruction set.
struct Kernels(Op, Vec<Kernel>);

impl Kernels {
    fn new(op: Op) -> Self {
        Self(op, Isa::available().into_iter().map(|isa| Kernel::new(op, isa).unwrap()).collect())
    }

    /// Writes `len` elements at an odd address. The instruction sets must agree.
    fn run(&self, args: &[&[u8]], len: usize) -> (Vec<u8>, Tally) {
        let shifted: Vec<_> = args.iter().map(|arg| [&[0][..], arg].concat()).collect();
        let args = std::array::from_fn(|index| shifted.get(index).map_or(&[][..], |arg| &arg[1..]));
        let mut results = self.1.iter().map(|kernel| {
            let (mut out, mut tally) = (vec![0xa5; 1 + len * self.0.dtype().size()], Tally::default());
            kernel.run(args, &mut out[1..], &mut tally);
            out.remove(0);
            (out, tally)
        });
        let first = results.next().unwrap();
        for other in results {
            assert!(other == first || (other.1.faults > 0 && first.1.faults > 0), "isas differ on {:?}", self.0);
        }
        first
    }
}

#[test]
fn a_cap_never_raises_the_level_and_nonsense_is_refused() {
    assert_eq!(Isa::capped("scalar").unwrap().name(), "scalar");
    assert_eq!(Isa::capped("").unwrap(), *Isa::available().last().unwrap());
    assert!(Isa::available().contains(&Isa::capped("AVX512").unwrap()));
    assert!(Isa::capped("sse9").unwrap_err().to_string().contains("ZARR_CONVERT_SIMD"));
}

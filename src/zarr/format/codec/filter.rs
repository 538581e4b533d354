//! The codecs that work on values, decoded with the roundings that NumPy makes on the way.

use serde_json::Value;
use smallvec::SmallVec;
use zarr_convert_kernels::dtype::{DType, Kind, Number, Scalar};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{Buffer, CastRule, Isa, Kernel, Op, Overflow, Tally};

use super::{corrupt, lossy};
use crate::zarr::format::element::{swap_words, widen};
use crate::zarr::format::json;

/// The elements that go through all the steps together.
const BLOCK: usize = 1024;
const WIDEST: usize = 16;
pub(super) const MEMORY: u64 = (2 * BLOCK * WIDEST) as u64;

/// A type as it is laid out between two codecs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Wire {
    pub dtype: DType,
    pub big: bool,
}

impl Wire {
    pub fn new(dtype: DType, big: bool) -> Self {
        Self { dtype, big: big && dtype.size() > 1 }
    }

    pub fn size(self) -> u64 {
        self.dtype.size() as u64
    }

    fn swap(self, bytes: &mut [u8]) {
        if self.big {
            swap_words(bytes, self.dtype.part().size());
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Filter {
    pub kind: FilterKind,
    pub decoded: Wire,
    pub encoded: Wire,
}

/// The kinds of filter. Settings that are only ever written back stay as JSON.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum FilterKind {
    Delta,
    AsType,
    Quantize {
        digits: Value,
    },
    BitRound {
        keepbits: Value,
    },
    FixedScaleOffset {
        scale: Value,
        offset: Value,
    },
    ScaleOffset {
        scale: Scalar,
        offset: Scalar,
    },
    /// `map` pairs an encoded value with the decoded one that it stands for.
    CastValue {
        config: Value,
        rule: CastRule,
        map: Vec<(Scalar, Scalar)>,
    },
}

enum FilterStep {
    Cast(Kernel, DType),
    /// Divides in `float64`, whose result rounds to that of any narrower float.
    Divide(f64),
    Add(f64),
    /// `x / scale + offset` in an integer type, where both must be exact.
    Unscale(i128, i128),
    /// A running sum, from block to block.
    Sum(u64),
}

impl Filter {
    pub fn name(&self) -> &'static str {
        match self.kind {
            FilterKind::Delta => "delta",
            FilterKind::AsType => "astype",
            FilterKind::Quantize { .. } => "quantize",
            FilterKind::BitRound { .. } => "bitround",
            FilterKind::FixedScaleOffset { .. } => "fixedscaleoffset",
            FilterKind::ScaleOffset { .. } => "scale_offset",
            FilterKind::CastValue { .. } => "cast_value",
        }
    }

    /// Whether every value survives the filter. Only differences of integers in their own type are lossless.
    pub fn is_lossless(&self) -> bool {
        self.kind == FilterKind::Delta
            && self.decoded.dtype.kind() == Kind::Integer
            && self.decoded.dtype == self.encoded.dtype
    }

    fn steps(&self) -> Result<SmallVec<[FilterStep; 8]>> {
        let mut steps = FilterSteps { list: SmallVec::new(), dtype: self.encoded.dtype, isa: Isa::detect()? };
        let (encoded, decoded) = (self.encoded.dtype, self.decoded.dtype);
        match &self.kind {
            FilterKind::Delta => {
                let integers = encoded.kind() <= Kind::Integer && decoded.kind() == Kind::Integer;
                steps.cast(if integers { decoded } else { decoded.promote(encoded) });
                steps.list.push(Ok(FilterStep::Sum(0)));
            }
            FilterKind::FixedScaleOffset { scale, offset } => {
                // Python's numbers take the type of a float array, and integers divide in `float64`.
                let work = if encoded.kind() == Kind::Float { encoded } else { DType::Float64 };
                let weak = |value| {
                    let number = json::number(value).unwrap_or(Number::Float(f64::NAN));
                    let rounded = Scalar::nearest(work, number);
                    rounded.map_or(number.to_f64() * f64::INFINITY, |scalar| scalar.number().to_f64())
                };
                steps.unscale(work, weak(scale), weak(offset));
            }
            FilterKind::ScaleOffset { scale, offset } => match (scale.number(), offset.number()) {
                (scale, offset) if scale.to_f64() == 1.0 && offset.to_f64() == 0.0 => {}
                (Number::Int(scale), Number::Int(offset)) => steps.list.push(Ok(FilterStep::Unscale(scale, offset))),
                (scale, offset) => steps.unscale(decoded, scale.to_f64(), offset.to_f64()),
            },
            FilterKind::CastValue { rule, .. } => steps.cast_by(decoded, *rule),
            FilterKind::AsType | FilterKind::Quantize { .. } | FilterKind::BitRound { .. } => {}
        }
        steps.cast(decoded);
        steps.list.into_iter().collect()
    }

    pub(super) fn decode(&self, [now, next]: &mut [Buffer; 2], src: &[u8], dst: &mut [u8]) -> Result<Option<usize>> {
        let (encoded, decoded) = (self.encoded.dtype, self.decoded.dtype);
        if !src.len().is_multiple_of(encoded.size()) {
            return Err(corrupt(format!("{} bytes are not a whole number of {encoded}", src.len())));
        }
        let Some(dst) = dst.get_mut(..src.len() / encoded.size() * decoded.size()) else { return Ok(None) };
        now.resize(BLOCK * WIDEST)?;
        next.resize(BLOCK * WIDEST)?;
        let (mut now, mut next) = (&mut now[..], &mut next[..]);
        let mut steps = self.steps()?;
        let mut mapped = SmallVec::<[(usize, &Scalar); 32]>::new();
        for (src, dst) in src.chunks(BLOCK * encoded.size()).zip(dst.chunks_mut(BLOCK * decoded.size())) {
            let (count, mut dtype) = (src.len() / encoded.size(), encoded);
            let values = &mut now[..src.len()];
            values.copy_from_slice(src);
            self.encoded.swap(values);
            widen(encoded, values);
            self.take_mapped(values, &mut mapped);
            for step in &mut steps {
                let values = &mut now[..count * dtype.size()];
                match step {
                    FilterStep::Cast(kernel, to) => {
                        let mut tally = Tally::default();
                        kernel.run([values, &[], &[]], &mut next[..count * to.size()], &mut tally);
                        if tally.faults > 0 {
                            return Err(Error::data(format!("a stored value is not one that {to} can hold")));
                        }
                        (now, next, dtype) = (next, now, *to);
                    }
                    FilterStep::Divide(by) => {
                        bytemuck::cast_slice_mut(values).iter_mut().for_each(|x: &mut f64| *x /= *by)
                    }
                    FilterStep::Add(term) => {
                        bytemuck::cast_slice_mut(values).iter_mut().for_each(|x: &mut f64| *x += *term)
                    }
                    FilterStep::Unscale(scale, offset) => unscale_integers(dtype, *scale, *offset, values)?,
                    FilterStep::Sum(total) => sum(dtype, total, values),
                }
            }
            dst.copy_from_slice(&now[..dst.len()]);
            for (index, value) in mapped.drain(..) {
                dst[index * decoded.size()..][..decoded.size()].copy_from_slice(value.bytes());
            }
            self.decoded.swap(dst);
        }
        Ok(Some(dst.len()))
    }

    /// Notes the values that `cast_value` maps, and leaves in their place one that every type holds.
    fn take_mapped<'a>(&'a self, values: &mut [u8], mapped: &mut impl Extend<(usize, &'a Scalar)>) {
        let dtype = self.encoded.dtype;
        let (FilterKind::CastValue { map, .. }, Some(one)) = (&self.kind, Scalar::nearest(dtype, Number::Int(1)))
        else {
            return;
        };
        if map.is_empty() {
            return;
        }
        mapped.extend(values.chunks_exact_mut(dtype.size()).enumerate().filter_map(|(index, value)| {
            let found = Scalar::from_bytes(dtype, value);
            let same =
                |key: &Scalar| *key == found || (dtype.kind() == Kind::Float && key.number().same(found.number()));
            let (_, decoded) = map.iter().find(|(key, _)| same(key))?;
            value.copy_from_slice(one.bytes());
            Some((index, decoded))
        }));
    }

    pub(super) fn encode(&self, src: &[u8], dst: &mut [u8]) -> Result<()> {
        if !self.is_lossless() {
            return Err(lossy());
        }
        dst.copy_from_slice(src);
        self.decoded.swap(dst);
        let mut last = 0;
        each_word(self.decoded.dtype.size(), dst, |word| word.wrapping_sub(std::mem::replace(&mut last, word)));
        self.encoded.swap(dst);
        Ok(())
    }
}

/// Steps so far, and the type that they end in.
struct FilterSteps {
    list: SmallVec<[Result<FilterStep>; 8]>,
    dtype: DType,
    isa: Isa,
}

impl FilterSteps {
    fn cast_by(&mut self, to: DType, rule: CastRule) {
        let from = std::mem::replace(&mut self.dtype, to);
        if from != to {
            self.list
                .push(Kernel::new(Op::Cast { from, to, rule }, self.isa).map(|kernel| FilterStep::Cast(kernel, to)));
        }
    }

    fn cast(&mut self, to: DType) {
        self.cast_by(to, CastRule { overflow: Overflow::Numpy, ..CastRule::default() });
    }

    /// `x / scale + offset`, each rounded to `work`.
    fn unscale(&mut self, work: DType, scale: f64, offset: f64) {
        for step in [FilterStep::Divide(scale), FilterStep::Add(offset)] {
            self.cast(DType::Float64);
            self.list.push(Ok(step));
            self.cast(work);
        }
    }
}

fn unscale_integers(dtype: DType, scale: i128, offset: i128, values: &mut [u8]) -> Result<()> {
    for value in values.chunks_exact_mut(dtype.size()) {
        let stored = Scalar::from_bytes(dtype, value);
        let whole = stored.number().whole().filter(|stored| stored.checked_rem(scale) == Some(0));
        let result = whole.and_then(|stored| Scalar::nearest(dtype, Number::Int(stored / scale + offset)));
        let result =
            result.ok_or_else(|| Error::data(format!("{stored} / {scale} + {offset} is not a value of {dtype}")))?;
        value.copy_from_slice(result.bytes());
    }
    Ok(())
}

/// Computes a running sum. `total` holds the bits of the sum so far. For floats its sign is flipped, so that it starts
/// as -0, the one value that leaves any other as it is.
fn sum(dtype: DType, total: &mut u64, values: &mut [u8]) {
    let mut run = |sign: u64, add: fn(u64, u64) -> u64| {
        each_word(dtype.size(), values, |word| {
            *total = add(*total ^ sign, word) ^ sign;
            *total ^ sign
        });
    };
    match dtype {
        DType::Float16 => {
            run(1 << 15, |a, b| (half::f16::from_bits(a as u16) + half::f16::from_bits(b as u16)).to_bits().into())
        }
        DType::Float32 => run(1 << 31, |a, b| (f32::from_bits(a as u32) + f32::from_bits(b as u32)).to_bits().into()),
        DType::Float64 => run(1 << 63, |a, b| (f64::from_bits(a) + f64::from_bits(b)).to_bits()),
        _ => each_word(dtype.size(), values, |word| {
            *total = total.wrapping_add(word);
            *total
        }),
    }
}

/// Replaces each little-endian word of `size` bytes.
fn each_word(size: usize, bytes: &mut [u8], map: impl FnMut(u64) -> u64) {
    fn sized<const N: usize>(bytes: &mut [u8], mut map: impl FnMut(u64) -> u64) {
        for word in bytes.as_chunks_mut::<N>().0 {
            let mut wide = [0; 8];
            wide[..N].copy_from_slice(word);
            word.copy_from_slice(&map(u64::from_le_bytes(wide)).to_le_bytes()[..N]);
        }
    }
    match size {
        1 => sized::<1>(bytes, map),
        2 => sized::<2>(bytes, map),
        4 => sized::<4>(bytes, map),
        _ => sized::<8>(bytes, map),
    }
}

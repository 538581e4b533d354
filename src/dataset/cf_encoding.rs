//! What stored numbers stand for: packing and missing values.

use zarr_convert_kernels::dtype::{DType, Kind, Number, Scalar};

use super::{Markers, Validity};

/// How a numeric array's stored values are to be read.
#[derive(Clone, Debug)]
pub(crate) struct CfEncoding {
    /// The stored type, with `_Unsigned` honoured.
    pub dtype: DType,
    pub validity: Validity,
    pub scale: Option<f64>,
    pub offset: Option<f64>,
    pub is_flags: bool,
}

impl CfEncoding {
    /// The encoding of values that are neither packed nor flags.
    pub fn plain(dtype: DType, marker: Option<Scalar>) -> Self {
        let validity = Validity { markers: Markers::one(marker), ..Validity::default() };
        Self { dtype, validity, scale: None, offset: None, is_flags: false }
    }

    /// A plain encoding of another type, with the same mask and valid range.
    pub fn retyped(&self, dtype: DType, marker: Option<Scalar>) -> Self {
        let validity = Validity { markers: Markers::one(marker), ..self.validity.clone() };
        Self { validity, ..Self::plain(dtype, None) }
    }

    /// The values that stand for missing ones, each once.
    pub fn markers(&self) -> Vec<Scalar> {
        self.validity.markers.all()
    }

    /// Whether both encodings have the same type, packing, flag status and markers, spelled the same way.
    pub fn is_identical(&self, other: &Self) -> bool {
        (self.dtype, self.scale, self.offset, self.is_flags) == (other.dtype, other.scale, other.offset, other.is_flags)
            && self.validity.markers == other.validity.markers
    }

    /// Whether the physical values are 64-bit integers, which `float64` does not all hold.
    pub fn is_wide_integer(&self) -> bool {
        matches!(self.dtype, DType::Int64 | DType::UInt64) && !self.is_packed()
    }

    pub fn is_packed(&self) -> bool {
        self.scale.is_some() || self.offset.is_some()
    }

    /// The scale and the offset, which are 1 and 0 where they are not stated.
    pub fn packing(&self) -> (f64, f64) {
        (self.scale.unwrap_or(1.0), self.offset.unwrap_or(0.0))
    }

    /// The distance between neighbouring physical values. `None` unless they are packed into integers.
    pub fn step(&self) -> Option<f64> {
        (self.is_packed() && self.dtype.kind() == Kind::Integer).then(|| self.packing().0.abs())
    }

    /// The type that xarray decodes to; `None` if it leaves the stored values alone.
    pub fn physical_type(&self) -> Option<DType> {
        if self.is_packed() {
            return Some(self.dtype.ordinary().promote(DType::Float64));
        }
        let is_masked = !self.markers().is_empty() && !self.is_flags && self.dtype != DType::Bool;
        is_masked.then(|| match self.dtype.ordinary() {
            dtype if dtype.kind() == Kind::Integer => dtype.promote(DType::Float32),
            dtype => dtype,
        })
    }

    /// Reads a limit of the valid range in the same type as the stored values. The types differ under `_Unsigned`.
    pub fn bound(&self, number: Number, stored: DType) -> Number {
        let same_bits = Scalar::exact(stored, number).filter(|_| stored != self.dtype);
        same_bits.map_or(number, |bound| Scalar::from_bytes(self.dtype, bound.bytes()).number())
    }
}

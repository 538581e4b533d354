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
        let Validity { range, mask, .. } = self.validity.clone();
        let validity = Validity { markers: Markers::one(marker), range, mask, ..Validity::default() };
        Self { validity, ..Self::plain(dtype, None) }
    }

    /// The encoding under which every missing element decodes to NaN: also in flags, and under an undeclared marker.
    pub fn masking(&self) -> Self {
        let mut masking = Self { is_flags: false, ..self.clone() };
        masking.declare_marker();
        masking
    }

    /// Makes the undeclared marker an ordinary one.
    pub fn declare_marker(&mut self) {
        let Some(marker) = self.validity.undeclared.take() else { return };
        match &mut self.validity.markers {
            Markers { fill: fill @ None, .. } => *fill = Some(marker),
            Markers { missing, .. } => missing.push(marker),
        }
    }

    /// Whether the valid range is in physical values, as one of floats on packed integers is.
    pub fn has_physical_range(&self) -> bool {
        let is_float = |end: &Number| matches!(end, Number::Float(_));
        self.step().is_some() && self.validity.range.ends().iter().flatten().any(is_float)
    }

    /// The least and the greatest valid stored value. An end that excludes no value of the type is `None`.
    pub fn limits(&self) -> [Option<Scalar>; 2] {
        let mut ends = self.validity.range.ends();
        if self.has_physical_range() {
            // The code nearest to a limit is what packing that limit gives, so it is valid.
            let (scale, offset) = self.packing();
            ends = ends.map(|end| Some(Number::Float(((end?.to_f64() - offset) / scale).round())));
            if scale < 0.0 {
                ends.reverse();
            }
        }
        let limits = match (self.dtype.kind(), self.dtype.limits()) {
            (Kind::Integer, Some(room)) => integer_limits(self.dtype, room, ends),
            (Kind::Float, _) => {
                ends.map(|end| Scalar::nearest(self.dtype, end.filter(|end| end.to_f64().is_finite())?))
            }
            _ => [None; 2],
        };
        match limits {
            // No writer means every value to be missing.
            [Some(least), Some(greatest)] if least.number().to_f64() > greatest.number().to_f64() => [None; 2],
            _ => limits,
        }
    }

    /// Whether a marker or the valid range can make a value missing.
    pub fn marks_missing(&self) -> bool {
        !self.markers().is_empty() || self.limits() != [None; 2]
    }

    /// Whether the same stored values are missing under both encodings, leaving aside their declared markers.
    pub fn has_same_limits(&self, other: &Self) -> bool {
        self.limits() == other.limits() && self.validity.undeclared == other.validity.undeclared
    }

    /// The values that stand for missing ones, each once.
    pub fn markers(&self) -> Vec<Scalar> {
        self.validity.markers.all()
    }

    /// Whether both encodings have the same type, packing, flag status and markers, spelled the same way.
    pub fn is_identical(&self, other: &Self) -> bool {
        (self.dtype, self.scale, self.offset, self.is_flags) == (other.dtype, other.scale, other.offset, other.is_flags)
            && self.validity.markers == other.validity.markers
            && self.has_same_limits(other)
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

    /// The type that xarray decodes a masked or packed variable to; `None` if the stored values are the physical ones.
    pub fn physical_type(&self) -> Option<DType> {
        if self.is_packed() {
            return Some(self.dtype.ordinary().promote(DType::Float64));
        }
        let has_default_fill = self.validity.undeclared.is_some() && self.dtype.has_nan();
        let is_masked = (self.marks_missing() || has_default_fill) && !self.is_flags && self.dtype != DType::Bool;
        is_masked.then(|| match self.dtype.ordinary() {
            dtype if dtype.kind() == Kind::Integer => {
                self.validity.decoded_type.unwrap_or(dtype.promote(DType::Float32))
            }
            dtype => dtype,
        })
    }

    /// Reads a limit of the valid range in the same type as the stored values. The types differ under `_Unsigned`.
    pub fn bound(&self, number: Number, stored: DType) -> Number {
        let same_bits = Scalar::exact(stored, number).filter(|_| stored != self.dtype);
        same_bits.map_or(number, |bound| Scalar::from_bytes(self.dtype, bound.bytes()).number())
    }
}

/// The ends of a valid range as values of an integer type, whose own range is `low` to `high`.
fn integer_limits(dtype: DType, (low, high): (i128, i128), ends: [Option<Number>; 2]) -> [Option<Scalar>; 2] {
    let whole = |end: Option<Number>, inward: fn(f64) -> f64| {
        end.filter(|end| !end.is_nan()).map(|end| end.whole().unwrap_or(inward(end.to_f64()) as i128))
    };
    let (mut least, mut greatest) = (whole(ends[0], f64::ceil), whole(ends[1], f64::floor));
    if low == 0 && greatest.is_some_and(|greatest| greatest < 0) {
        // Under `_Unsigned` the limits are spelled in the signed type.
        [least, greatest] = [least, greatest].map(|end| end.map(|end| end.rem_euclid(high + 1)));
    } else if dtype == DType::Int8 && least == Some(0) && greatest.is_some_and(|greatest| greatest > high) {
        // NetCDF's old way to say that bytes are unsigned. Negative ones are then valid.
        return [None; 2];
    }
    [least.filter(|&least| least > low), greatest.filter(|&greatest| greatest < high)]
        .map(|end| Scalar::exact(dtype, Number::Int(end?)))
}

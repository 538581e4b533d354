//! What stored numbers stand for: packing and missing values.

use zarr_convert_kernels::dtype::{DType, Kind, Number, Scalar};

/// The values that stand for missing ones.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Markers {
    /// `_FillValue`, or the v2 fill that stands for it.
    pub fill: Option<Scalar>,
    /// `missing_value`.
    pub missing: Vec<Scalar>,
}

impl Markers {
    pub fn one(marker: Option<Scalar>) -> Self {
        Self { fill: marker, missing: Vec::new() }
    }

    /// Each once.
    pub fn all(&self) -> Vec<Scalar> {
        let mut all: Vec<Scalar> = Vec::new();
        for &marker in self.fill.iter().chain(&self.missing) {
            if !all.iter().any(|known| known.number().same(marker.number())) {
                all.push(marker);
            }
        }
        all
    }
}

/// How a numeric array's stored values are to be read.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CfEncoding {
    /// The stored type, with `_Unsigned` honoured.
    pub dtype: DType,
    pub markers: Markers,
    pub scale: Option<f64>,
    pub offset: Option<f64>,
    pub is_flags: bool,
}

impl CfEncoding {
    /// Values that are neither packed nor flags.
    pub fn plain(dtype: DType, marker: Option<Scalar>) -> Self {
        Self { dtype, markers: Markers::one(marker), scale: None, offset: None, is_flags: false }
    }

    pub fn is_packed(&self) -> bool {
        self.scale.is_some() || self.offset.is_some()
    }

    /// The type that xarray decodes to; `None` if it leaves the stored values alone.
    pub fn physical_type(&self) -> Option<DType> {
        if self.is_packed() {
            return Some(self.dtype.ordinary().promote(DType::Float64));
        }
        let is_masked = !self.markers.all().is_empty() && !self.is_flags && self.dtype != DType::Bool;
        is_masked.then(|| match self.dtype.ordinary() {
            dtype if dtype.kind() == Kind::Integer => dtype.promote(DType::Float32),
            dtype => dtype,
        })
    }

    /// A `valid_*` bound as the stored values are read, which matters under `_Unsigned`.
    pub fn bound(&self, number: Number, stored: DType) -> Number {
        let same_bits = Scalar::exact(stored, number).filter(|_| stored != self.dtype);
        same_bits.map_or(number, |bound| Scalar::from_bytes(self.dtype, bound.bytes()).number())
    }
}

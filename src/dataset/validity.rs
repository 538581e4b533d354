//! Which stored values are missing.

use zarr_convert_kernels::dtype::{DType, Number, Scalar};

#[derive(Clone, Debug, Default)]
pub(crate) struct Validity {
    pub markers: Markers,
    pub range: ValidRange,
    /// The name of the variable that is 0 where the values are missing.
    pub mask: Option<String>,
    /// A marker that no attribute states, such as NetCDF's default fill. An output declares it only if it holds it.
    pub undeclared: Option<Scalar>,
    /// True for a computed integer or bool that can be missing. Until it is encoded, it is held as floats with NaN.
    pub is_nullable: bool,
    /// The floats that joined integers are decoded to. Their own type may be wider only to make room for a marker.
    pub decoded_type: Option<DType>,
    /// True for a mask that `--drop` has named. It stays until the values that it hides are encoded.
    pub is_dropped_mask: bool,
}

/// The stored values that an input declares valid. It may give each end alone, both as a pair, or all three.
#[derive(Clone, Debug, Default)]
pub(crate) struct ValidRange {
    pub least: Option<Number>,
    pub greatest: Option<Number>,
    pub pair: Option<[Number; 2]>,
    /// True if the attributes still spell an earlier range.
    pub is_changed: bool,
}

impl ValidRange {
    /// The least and the greatest valid value. As in netCDF4, the pair wins over the single ends.
    pub fn ends(&self) -> [Option<Number>; 2] {
        self.pair.map_or([self.least, self.greatest], |pair| pair.map(Some))
    }

    /// Replaces the range by one with these ends.
    pub fn set(&mut self, ends: [Option<Number>; 2]) {
        *self = match ends {
            [Some(least), Some(greatest)] => Self { pair: Some([least, greatest]), ..Self::default() },
            [least, greatest] => Self { least, greatest, ..Self::default() },
        };
        self.is_changed = true;
    }

    pub(super) fn map_limits(&mut self, change: impl Fn(Number) -> Option<Number>) {
        *self = Self {
            least: self.least.and_then(&change),
            greatest: self.greatest.and_then(&change),
            pair: self.pair.and_then(|[least, greatest]| Some([change(least)?, change(greatest)?])),
            is_changed: true,
        };
    }
}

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

    /// All markers, without duplicates.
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

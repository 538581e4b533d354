//! The type that a variable is resampled in, how its result is stored, and what marks the pixels that have no value.

use zarr_convert_kernels::dtype::{DType, Kind, Number, Scalar};
use zarr_convert_kernels::kernel::resample::Quantiser;

use super::Regrid;
use super::mosaic::Stacked;
use crate::conventions::bands::{self, Transparency};
use crate::conventions::classes;
use crate::dataset::{CfEncoding, Markers, Variable};
use crate::ops::concat::integers::common_encoding;
use crate::ops::concat::large::{Gaps, is_same};
use crate::ops::concat::pyramid::is_label;

/// What the methods and the grids make of a variable.
pub(super) struct Demands {
    /// True if each value is an input's, and the first that is found.
    pub only_picks: bool,
    pub makes_new_values: bool,
    pub sums: bool,
    /// True if the inputs may not cover the new grid.
    pub has_gaps: bool,
}

/// How a stored result says that a pixel has no value.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Absence {
    /// Every pixel has one.
    Never,
    Marker,
    /// `--nodata`, which no valid value may be.
    AskedMarker,
    /// The pixel is 0, in an alpha band too, or as the background of labels.
    Zero,
    /// The pixel is 0, and so is a new mask.
    Mask,
}

#[derive(Clone)]
pub(super) struct Coding {
    /// The result's encoding.
    pub cf: CfEncoding,
    pub absence: Absence,
    /// What a missing pixel is stored as.
    pub stored_gap: Scalar,
    /// What a missing pixel is while it is resampled: `stored_gap` if stored values are only moved, and else NaN.
    pub gap: Scalar,
    pub moves_stored: bool,
    /// True if the result holds physical values, whatever the inputs store.
    pub is_physical: bool,
}

fn zero(dtype: DType) -> Scalar {
    Scalar::from_bits(dtype, 0)
}

fn nan(dtype: DType) -> Scalar {
    Scalar::nan(dtype).unwrap_or(zero(dtype))
}

impl Coding {
    pub fn choose(flags: &Regrid, variable: &Variable, stacked: &Stacked, demands: &Demands) -> Self {
        let inputs = &stacked.encodings;
        let (is_packed, has_alpha) =
            (inputs.iter().any(CfEncoding::is_packed), Transparency::of(variable).is_some_and(|own| own.is_alpha));
        let is_rounded_later = flags.strict_flag.is_some() && flags.casts_to_integers && !is_packed;
        let wants_floats = flags.floats.is_some() || (flags.unpacks && is_packed) || is_rounded_later;
        let stored = if demands.sums || (demands.makes_new_values && wants_floats) {
            None
        } else {
            stored(flags, variable, stacked, demands)
        };
        let has_other_ranges = inputs.iter().any(|cf| cf.limits() != [None; 2] || cf.validity.undeclared.is_some());
        let Some((cf, absence)) = stored.filter(|(cf, absence)| {
            cf.dtype.ordinary() == cf.dtype || (demands.only_picks && *absence != Absence::Mask)
        }) else {
            let physical = |cf: &CfEncoding| match cf.masking().physical_type().unwrap_or(cf.dtype.ordinary()) {
                _ if (demands.sums || is_rounded_later) && cf.dtype.kind() <= Kind::Integer => DType::Float64,
                dtype => dtype.promote(flags.floats.unwrap_or(DType::Float32)),
            };
            let dtype = inputs.iter().map(physical).reduce(DType::promote).unwrap_or(DType::Float64);
            let can_be_missing = demands.has_gaps
                || stacked.has_mask
                || has_alpha
                || has_other_ranges
                || inputs.iter().any(CfEncoding::marks_missing);
            let cf = CfEncoding::plain(dtype, can_be_missing.then(|| nan(dtype)));
            return Self {
                cf,
                absence: Absence::Marker,
                stored_gap: nan(dtype),
                gap: nan(dtype),
                moves_stored: false,
                is_physical: true,
            };
        };
        let stored_gap = match absence {
            Absence::Zero | Absence::Mask => zero(cf.dtype),
            _ if cf.dtype.has_nan() => cf.markers().first().copied().unwrap_or(nan(cf.dtype)),
            _ => cf.masking().markers().first().copied().unwrap_or(zero(cf.dtype)),
        };
        let is_marked = matches!(absence, Absence::Marker | Absence::AskedMarker) || cf.dtype.has_nan();
        let is_alone = stacked.layers.len() == 1 && !stacked.has_mask && !has_alpha && absence != Absence::Mask;
        let moves_stored = demands.only_picks && (is_marked || is_alone);
        let is_small = |cf: &CfEncoding| cf.dtype.bits() <= 16 || cf.dtype == DType::Float32;
        let working = if inputs.iter().all(is_small) { DType::Float32 } else { DType::Float64 };
        Self {
            absence,
            stored_gap,
            gap: if moves_stored { stored_gap } else { nan(working) },
            moves_stored,
            is_physical: false,
            cf,
        }
    }

    /// What stores the resampled floats. `None` if they are stored as they are.
    pub fn quantiser(&self) -> Option<Quantiser> {
        let (dtype, limits) = (self.cf.dtype, self.cf.limits());
        let room = dtype
            .limits()
            .map_or([f64::NEG_INFINITY, f64::INFINITY], |(least, greatest)| [least as f64, greatest as f64]);
        let range = [0, 1].map(|end| limits[end].map_or(room[end], |limit| limit.number().to_f64()));
        let is_marker = self.cf.masking().markers().contains(&self.stored_gap) && !self.stored_gap.number().is_nan();
        let is_idle = self.moves_stored || (self.gap.dtype() == dtype && !is_marker && limits == [None; 2]);
        (!is_idle).then_some(Quantiser { gap: self.stored_gap, is_marker, range })
    }

    /// The coding of the variable's new mask, which is 255 wherever the variable has a value.
    pub fn mask_quantiser() -> Quantiser {
        Quantiser { gap: zero(DType::UInt8), is_marker: false, range: [255.0; 2] }
    }
}

/// The encoding that keeps the inputs' stored values. `None` if there is none, so that the result is physical.
fn stored(flags: &Regrid, variable: &Variable, stacked: &Stacked, demands: &Demands) -> Option<(CfEncoding, Absence)> {
    let all = Vec::from_iter(&stacked.encodings);
    let mut cf = all[0].clone();
    cf.validity.mask = None;
    let marked = |mut cf: CfEncoding, marker: Scalar, absence| {
        if cf.markers() != [marker] {
            cf.validity.markers = Markers::one(Some(marker));
        }
        cf.validity.undeclared = None;
        Some((cf, absence))
    };
    let has_alpha = Transparency::of(variable).is_some_and(|own| own.is_alpha);
    let is_limited = cf.limits() != [None; 2];
    let is_picture = variable.image_path().is_some() && !classes::is_classes(variable);
    let widened = |gaps| common_encoding(&all, gaps).map(|cf| (cf, Absence::Marker));
    if !all.iter().all(|own| is_same(own, &cf) && (cf.dtype.has_nan() || own.has_same_limits(&cf))) {
        let is_missing = demands.has_gaps
            || stacked.has_mask
            || has_alpha
            || all.iter().any(|own| own.validity.undeclared.is_some());
        let dtype = all.iter().map(|own| own.dtype.ordinary()).reduce(DType::promote)?;
        let is_plain = dtype.kind() == Kind::Integer && !all.iter().any(|own| own.is_packed());
        let plain = CfEncoding { is_flags: cf.is_flags, ..CfEncoding::plain(dtype, None) };
        return widened(if is_missing { Gaps::Missing } else { Gaps::None })
            .or(is_plain.then_some((plain, Absence::Never)));
    }
    let needs_marker = demands.has_gaps || stacked.has_mask || has_alpha || is_limited;
    let asked = flags.nodata.and_then(|number| Scalar::exact(cf.dtype, number));
    let (dtype, undeclared) = (cf.dtype, cf.validity.undeclared);
    match cf.markers().first().copied() {
        _ if is_label(variable) => Some((cf, Absence::Zero)),
        Some(marker) => marked(cf, marker, Absence::Marker),
        None if dtype.has_nan() && (needs_marker || undeclared.is_some()) => marked(cf, nan(dtype), Absence::Marker),
        None if dtype.has_nan() => Some((cf, Absence::Marker)),
        None if !needs_marker => Some((cf, if undeclared.is_some() { Absence::Marker } else { Absence::Never })),
        None if has_alpha && !is_limited => Some((cf, Absence::Zero)),
        None if stacked.has_mask && !is_limited && !is_picture => Some((cf, Absence::Mask)),
        None if let Some(marker) = asked => marked(cf, marker, Absence::AskedMarker),
        None if is_picture => None,
        None if bands::has_colours(variable) && !is_limited => Some((cf, Absence::Mask)),
        None if let Some(marker) = undeclared => marked(cf, marker, Absence::Marker),
        None if dtype == DType::Bool => {
            let marker = Scalar::exact(DType::UInt8, Number::Int(255))?;
            Some((CfEncoding::plain(DType::UInt8, Some(marker)), Absence::Marker))
        }
        None => widened(Gaps::Missing),
    }
}

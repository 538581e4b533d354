//! Which variables hold codes and not quantities.

use zarr_convert_kernels::dtype::{DType, Kind};

use super::{bands, cf};
use crate::dataset::{Role, Variable};

/// Whether a variable's values are codes, which must never be averaged: flags, palettes, labels and bools.
pub(crate) fn is_classes(variable: &Variable) -> bool {
    matches!(variable.role, Role::Classes | Role::Mask)
        || variable.cf.as_ref().is_some_and(|cf| cf.is_flags || cf.dtype == DType::Bool)
        || variable.text_attribute("dtype") == Some("bool")
        || cf::has_palette(variable)
}

/// Whether a map's variable may be classes that do not say so, as land cover and quality bits often are.
pub(crate) fn may_be_classes(variable: &Variable) -> bool {
    let is_plain_integer =
        variable.cf.as_ref().is_some_and(|cf| cf.dtype.kind() == Kind::Integer && cf.packing() == (1.0, 0.0));
    let has_units = variable.units.text().is_some_and(|units| {
        !matches!(units.trim().to_lowercase().as_str(), "" | "1" | "-" | "none" | "n/a" | "unitless" | "dimensionless")
    });
    is_plain_integer && !has_units && !bands::has_colours(variable)
}

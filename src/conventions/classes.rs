//! Which variables hold codes or bearings, which cannot be averaged as quantities are.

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
    let units = variable.units.text().unwrap_or_default().trim().to_lowercase();
    let has_units = !matches!(&*units, "" | "1" | "-" | "none" | "n/a" | "unitless" | "dimensionless");
    let is_code = |word: &str| matches!(word, "bit" | "bits" | "class" | "classes" | "code" | "flag" | "flags");
    let standard_name = variable.text_attribute("standard_name").unwrap_or_default();
    (is_plain_integer && !has_units && !bands::has_colours(variable))
        || units.split(|letter: char| !letter.is_alphabetic()).any(is_code)
        || ["_binary_mask", "_type", "_flag"].iter().any(|end| standard_name.ends_with(end))
}

/// Whether a variable holds bearings. They go round, so that the mean of 359 and 1 is not 180.
pub(crate) fn is_bearing(variable: &Variable) -> bool {
    let units = variable.units.text().unwrap_or_default().trim().to_lowercase();
    let names =
        ["standard_name", "long_name"].map(|key| variable.text_attribute(key).unwrap_or_default().to_lowercase());
    let is_named = |word: &str| matches!(word, "direction" | "azimuth" | "aspect" | "heading" | "bearing");
    units.ends_with("true")
        || (matches!(&*units, "deg" | "degree" | "degrees" | "°" | "rad" | "radian" | "radians")
            && names.iter().any(|name| name.split([' ', '_']).any(is_named)))
}

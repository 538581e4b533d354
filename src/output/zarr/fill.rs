//! An output's fill value, and the attributes that mark its missing values.
//!
//! The best fill value is the job applied to the inputs' fill values, because absent chunks then stay absent. But xarray
//! takes a v2 fill value for the marker, and GDAL takes any for nodata, so those needs come first.

use zarr_convert_kernels::dtype::{Kind, Number, Scalar};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Tally;

use super::describe::Draft;
use super::pending_fill::PendingFill;
use crate::conventions::{cf, geo};
use crate::dataset::{Markers, Provenance};
use crate::zarr::format::{ArrayMeta, Format};

/// Sets the fill value and the marker attributes. `asked` is `--fill-value`. Returns
/// [`crate::output::Description::absent`], and the choice that has to wait for the run.
pub(super) fn choose(
    asked: Option<Number>,
    draft: &Draft,
    meta: &mut ArrayMeta,
) -> Result<(Option<Tally>, Option<PendingFill>)> {
    let (variable, old) = (draft.variable, &draft.variable.encoding);
    let is_xarray_variable = cf::is_variable(meta, draft.in_image);
    let is_marker = meta.format == Format::V2 && is_xarray_variable;
    let was_marker = (old.format == Format::V2 && variable.is_xarray_variable) || cf::has_gdal_marker(old);
    let was_null = old.fill.is_none() && draft.inputs.len() == 1;
    let (Some(dtype), Some(encoding)) = (meta.element.dtype(), &variable.cf) else {
        meta.fill = old.fill.clone().filter(|_| !is_marker || was_marker);
        return Ok(((meta.fill == old.fill || was_null).then(Tally::default), None));
    };
    let fill_result = match draft.is_untouched {
        true => Some((Scalar::from_bytes(dtype, &old.fill_bytes()), Tally::default())),
        false => draft.request.fill_result,
    };
    // Under `_Unsigned` the markers were read in another type than the stored one.
    let as_stored = |marker: &Scalar| Scalar::from_bytes(dtype, marker.bytes());
    let markers = Markers {
        fill: encoding.validity.markers.fill.as_ref().map(as_stored),
        missing: encoding.validity.markers.missing.iter().map(as_stored).collect(),
    };
    let was_complex_v2 = old.format == Format::V2 && old.element.dtype().is_some_and(|old| old.kind() == Kind::Complex);
    let any_value = || Scalar::exact(dtype, Number::Int(0)).or(Scalar::nan(dtype));
    let needs_unused_fill = meta.format == Format::V3 && geo::is_on_earth(variable) && !keeps_fill(draft);
    let mut fill = match markers.fill {
        Some(marker) if is_marker || was_marker || variable.has_new_markers => Some(marker),
        _ if was_null && meta.format == Format::V2 && fill_result.is_some_and(|(fill, _)| fill.bits() == 0) => None,
        // GDAL opens a complex v2 array only if its fill value is null.
        None if meta.format == Format::V2 && dtype.kind() == Kind::Complex && !was_complex_v2 => None,
        // Any other value would make xarray mask real data.
        None if is_marker => Scalar::nan(dtype),
        // GDAL takes any v3 fill value for nodata, and NaN is the one that hides no value.
        None if was_null && is_xarray_variable && dtype.has_nan() => Scalar::nan(dtype),
        _ if needs_unused_fill => markers.all().first().copied().or(Scalar::nan(dtype)).or_else(any_value),
        _ => fill_result.map(|(fill, _)| fill).or(markers.all().first().copied()).or_else(any_value),
    };
    if let Some(number) = asked.filter(|_| variable.is_data()) {
        let asked = Scalar::nearest(dtype, number);
        let asked = asked.ok_or_else(|| Error::usage(format!("--fill-value {number} is not a value of {dtype}")))?;
        let masks = is_marker || (fill.is_some() && fill == markers.fill);
        if masks && !fill.is_some_and(|fill| fill.number().same(asked.number())) {
            let why = "this array's fill value marks missing values, so --fill-value would change what is masked";
            return Err(Error::usage(format!("{why}; use --nodata to change the marker")).at(&variable.subject));
        }
        fill = Some(asked);
    }
    let (is_free, mut pending) = (asked.is_none() || !variable.is_data(), None);
    if let Some(marker) = encoding.validity.undeclared.as_ref().map(as_stored) {
        let seeks_unused = needs_unused_fill && markers.all().is_empty() && !dtype.has_nan() && is_free;
        pending = Some(PendingFill::Marker {
            marker,
            is_fill: is_marker,
            unused_fill: if seeks_unused { Some(marker) } else { fill },
        });
        // A chunk that is left out reads as the fill value, so that value must be right with or without the marker.
        fill = if is_marker || (is_free && markers.all().is_empty()) { Some(marker) } else { fill };
    } else if needs_unused_fill && is_free && markers.all().is_empty() {
        pending = PendingFill::unused(dtype);
        // Under a null fill value every chunk is written.
        fill = fill.filter(|_| pending.is_none());
    }
    meta.fill = fill.map(|fill| fill.bytes().to_vec());
    let is_spelled_alike = meta.format == old.format && (is_marker || cf::has_gdal_marker(meta)) == was_marker;
    if !draft.is_untouched || variable.has_new_markers || !is_spelled_alike {
        cf::write_markers(&markers, &mut meta.attributes, meta.format, is_marker);
    }
    let stays_absent = |result: Scalar| fill.map_or(was_null && pending.is_none(), |fill| fill == result);
    Ok((fill_result.filter(|(result, _)| stays_absent(*result)).map(|(_, tally)| tally), pending))
}

/// Whether a variable is a copy or a cast of a Zarr array's, whose fill value hides the same elements from GDAL as before.
fn keeps_fill(draft: &Draft) -> bool {
    let variable = draft.variable;
    let is_recoded = variable.provenance == Provenance::Computed || (!draft.is_untouched && variable.has_new_markers);
    // A cast to narrower integers may give other elements the fill value.
    let (old, new) = (variable.encoding.element.dtype(), draft.request.dtype);
    let is_narrowed = !draft.is_untouched && !new.has_nan() && old.is_some_and(|old| !new.holds(old));
    !is_recoded
        && !is_narrowed
        && variable.encoding.fill.is_some()
        && draft.inputs.iter().all(|input| input.files().is_empty())
}

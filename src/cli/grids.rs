//! From the flags for grids to what the inputs are regridded by.

use zarr_convert_kernels::dtype::{DType, Kind, Rounding};
use zarr_convert_kernels::error::{Error, Result};

use super::flags::Flags;
use super::forms;
use super::resolve::parsed;
use super::shapes::Shapes;
use crate::job::inputs::Input;
use crate::ops::regrid::Regrid;
use crate::regrid::Method;
use crate::source::stac;

/// Whether `--resample` may be met by stretching operands by whole numbers, which needs no coordinates.
pub(super) fn stretches_operands(flags: &Flags, inputs: &[Input], has_shapes: bool) -> bool {
    let has_variables =
        |input: &Input| input.path.to_string_lossy().contains("{var}") || stac::is_document(&input.path);
    flags.resample == Some(Method::Nearest)
        && flags.computes()
        && !flags.names_grid()
        && !has_shapes
        && !inputs.iter().any(has_variables)
}

/// `None` if the inputs stay on their grids.
pub(super) fn regrid(flags: &Flags, inputs: &[Input], shapes: &Shapes) -> Result<Option<Regrid>> {
    let is_optional = stretches_operands(flags, inputs, shapes.digest.is_some());
    // A wrong --dtype or --nodata is reported where the result is encoded.
    let dtype =
        flags.dtype.as_ref().and_then(|text| text.parse::<DType>().ok()).filter(|dtype| dtype.kind() == Kind::Float);
    let wants_floats = (flags.computes() && !flags.raw) || dtype.is_some() || flags.pack.is_some();
    let regrid = Regrid {
        like: flags.like.clone(),
        crs: parsed("--to-crs", flags.to_crs.as_ref(), |text| {
            forms::crs(text)?.ok_or_else(|| Error::usage("give a CRS"))
        })?,
        resolution: parsed("--resolution", flags.resolution.as_ref(), resolution)?,
        bounds: parsed("--bounds", flags.bounds.as_ref(), bounds)?,
        method: flags.resample.filter(|_| flags.points.is_none() || flags.names_grid()),
        clip: shapes.clip.clone(),
        merge: flags.mosaic,
        is_optional,
        floats: wants_floats
            .then(|| dtype.filter(|dtype| *dtype == DType::Float64).unwrap_or(DType::Float32))
            .filter(|_| !flags.raw),
        unpacks: flags.unpack,
        strict_flag: flags
            .exact
            .then_some("--exact")
            .or(flags.rounding.filter(|own| *own != Rounding::default()).map(|_| "--rounding")),
        casts_to_integers: flags.dtype.is_some() && dtype.is_none(),
        nodata: flags.nodata.as_ref().and_then(|text| text.parse().ok()),
    };
    let is_asked = flags.names_grid() || regrid.method.is_some() || regrid.clip.is_some();
    // Several results may each have operands of one size, and must still share a grid.
    Ok(Some(regrid).filter(|_| is_asked && (!is_optional || flags.expr.len() > 1)))
}

fn numbers(text: &str) -> Result<Vec<f64>> {
    let parts = forms::unbracketed(text).split(|letter: char| letter == ',' || letter.is_whitespace());
    parts.filter(|part| !part.is_empty()).map(forms::finite).collect()
}

fn resolution(text: &str) -> Result<[f64; 2]> {
    let why =
        || Error::usage("give one plain number or two, in the unit of the CRS or the image, as in 30 or 0.25,0.5");
    match numbers(text).map_err(|_| why())?[..] {
        [side] if side > 0.0 => Ok([side; 2]),
        // A transform's height is negative.
        [width, height] if width > 0.0 && height != 0.0 => Ok([width, height.abs()]),
        _ => Err(why()),
    }
}

fn bounds(text: &str) -> Result<[f64; 4]> {
    numbers(text)?.try_into().map_err(|_| Error::usage("give four numbers, W,S,E,N, as in -10,35,40,70"))
}

//! `gaussian` and `gradient`: each element from those around it.

use zarr_convert_kernels::dtype::Kind;

use super::call::{Call, items};
use super::compile::Compiler;
use super::crossing::Reach;
use super::diagnostic::{Locate, Stop, mistake};
use super::lineage::Lineage;
use super::ruler::{Ruler, SECONDS_IN_DAY, Scale};
use super::shape::{AxisDirection, Dim, Value};
use crate::windowed::{Gaussian, Gradient};

const GREATEST_SIGMA: f64 = 10_000.0;

pub(super) fn gaussian(compiler: &mut Compiler, call: &Call) -> Result<Value, Stop> {
    let (value, given) = (compiler.lower(call.required("a")?)?, call.required("sigma")?);
    let (dims, trees) = (&value.dims, items(given));
    let axes = match call.get("axis") {
        Some(tree) => compiler.axes(dims, tree)?,
        None if trees.len() == dims.len() => (0..dims.len()).collect(),
        None => usual_axes(compiler, dims).ok_or_else(|| {
            mistake(call.span, "it is not clear along which axes to smooth; name them, as in axis=(-2, -1)")
        })?,
    };
    if trees.len() != axes.len() && (trees.len() != 1 || axes.is_empty()) {
        return Err(mistake(
            &given.span,
            format!("give one sigma, or one for each of the {} smoothed axes", axes.len()),
        ));
    }
    let mut sigmas = vec![0.0; dims.len()];
    for (axis, tree) in axes.into_iter().zip(trees.iter().cycle()) {
        sigmas[axis] = compiler.real_number(tree)?;
        if !(0.0..=GREATEST_SIGMA).contains(&sigmas[axis]) {
            return Err(mistake(&tree.span, format!("sigma counts elements, from 0 to {GREATEST_SIGMA}")));
        }
        if sigmas[axis] > 0.0 {
            compiler.cross(&dims[axis], Reach::Neighbours(call.name.to_owned()));
        }
    }
    let may_have_nan = value.missing.is_some() || compiler.builder.dtype(value.term).kind() > Kind::Integer;
    let value = compiler.as_floats(value, call.name).locate(call.span)?;
    let op = Gaussian::new(value.shape(), &sigmas, compiler.builder.dtype(value.term), may_have_nan);
    let term = op.and_then(|op| compiler.windowed(op, &[&value])).locate(call.span)?;
    Ok(Value { term, lineage: Lineage { is_blended: true, ..value.lineage }, ..value })
}

/// The axes of space: all but those of times and bands. `None` if a map or an image has another beside its `z`, such as
/// levels or members, which may or may not be meant.
fn usual_axes(compiler: &Compiler, dims: &[Dim]) -> Option<Vec<usize>> {
    use AxisDirection::{Band, Time, X, Y};
    let direction = |axis: usize| dims[axis].identity().and_then(|own| own.direction);
    let is_apart = |axis: usize| {
        dims[axis].is_band || matches!(direction(axis), Some(Time | Band)) || compiler.scope.has_times(&dims[axis])
    };
    let axes = Vec::from_iter((0..dims.len()).filter(|&axis| !is_apart(axis)));
    let is_on_plane = |&axis: &usize| matches!(direction(axis), Some(X | Y));
    let is_clear = |axis: &usize| {
        is_on_plane(axis)
            || dims[*axis].len == 1
            || dims[*axis].name.as_ref().is_none_or(|name| name.eq_ignore_ascii_case("z"))
    };
    let has_times = (0..dims.len()).any(is_apart);
    (!axes.is_empty() && (axes.iter().all(is_clear) || (!axes.iter().any(is_on_plane) && !has_times))).then_some(axes)
}

pub(super) fn gradient(compiler: &mut Compiler, call: &Call) -> Result<Value, Stop> {
    let value = compiler.lower(call.required("a")?)?;
    if call.get("axis").is_none() && value.dims.len() != 1 {
        return Err(mistake(call.span, "gradient runs along one axis; name it with axis="));
    }
    let axis = compiler.one_axis(&value.dims, call)?;
    if value.dims[axis].len < 2 {
        return Err(mistake(call.span, "a gradient needs at least two elements along its axis"));
    }
    compiler.cross(&value.dims[axis], Reach::Neighbours(call.name.to_owned()));
    let ruler = Ruler::of(compiler, &value.dims[axis]).and_then(Ruler::monotonic).locate(call.span)?;
    let (size, unit) =
        if let Scale::Times { .. } = ruler.scale { (SECONDS_IN_DAY, Some("day")) } else { (1.0, ruler.unit()) };
    let steps = Vec::from_iter(ruler.positions.windows(2).map(|pair| (pair[1] - pair[0]) / size));
    let value = compiler.as_floats(value, call.name).locate(call.span)?;
    let op = Gradient::new(value.shape(), axis, &steps, compiler.builder.dtype(value.term));
    let term = op.and_then(|op| compiler.windowed(op, &[&value])).locate(call.span)?;
    Ok(Value { term, lineage: value.lineage.of_slopes(unit), ..value })
}

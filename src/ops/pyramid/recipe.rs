//! How a level is made from the one above it.

use zarr_convert_kernels::dtype::{DType, Number};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{Binary, CastRule, Downsample, MOST_MEMBERS, Op, Overflow, Unary};

use crate::conventions::bands::Transparency;
use crate::conventions::classes::is_classes;
use crate::dataset::{CfEncoding, Dimension, Variable};
use crate::expr::derived::{self, WindowedArgument};
use crate::expr::{Graph, NodeId, axis_of, either, nodes};
use crate::ops::encode::{decode, reencode};
use crate::region;
use crate::windowed::Downsampling;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::ops) enum Method {
    Plain(Downsample),
    /// The total of a block, for areas and volumes.
    Sum,
    /// The mean of longitudes, which may lie on both sides of the seam.
    LongitudeMean,
}

impl From<Downsample> for Method {
    fn from(method: Downsample) -> Self {
        Self::Plain(method)
    }
}

impl Method {
    pub fn name(self) -> String {
        match self {
            Self::Plain(method) => method_name(method),
            Self::Sum => "sum".to_owned(),
            Self::LongitudeMean => method_name(Downsample::Mean),
        }
    }
}

pub(super) fn method_name(method: Downsample) -> String {
    format!("{method:?}").to_lowercase()
}

/// The downsampling method for a variable. Classes get one that makes no new values.
pub(super) fn method_for(variable: &Variable, asked: Option<Downsample>, is_label: bool) -> Downsample {
    // Under a negative scale the greatest stored value is the least physical value.
    let is_reversed = variable.cf.as_ref().is_some_and(|cf| cf.scale.is_some_and(|scale| scale < 0.0));
    match asked.unwrap_or(Downsample::Mean) {
        Downsample::Nearest => Downsample::Nearest,
        _ if is_label || is_classes(variable) => Downsample::Mode,
        _ if !variable.is_data() => Downsample::Nearest,
        Downsample::Min if is_reversed => Downsample::Max,
        Downsample::Max if is_reversed => Downsample::Min,
        method => method,
    }
}

pub(super) struct LevelRecipe {
    factors: Vec<u64>,
    pub method: Method,
    /// The mask of the level above, whose node loads it from the output.
    pub mask: Option<Variable>,
}

/// `variable` as the output stores it at `path`, where it has this shape.
pub(super) fn as_stored(graph: &mut Graph, variable: &Variable, path: &str, shape: &[u64]) -> Result<Variable> {
    let dims = variable.dims.iter().zip(shape).map(|(dim, &len)| Dimension { len, ..dim.clone() }).collect();
    Ok(Variable { node: derived::output(graph, path, variable.numeric()?.dtype, shape), dims, ..variable.clone() })
}

impl LevelRecipe {
    pub fn new(factors: Vec<u64>, method: impl Into<Method>) -> Result<Self> {
        if region::product(factors.iter().copied()) > MOST_MEMBERS {
            return Err(Error::usage(format!(
                "a level's pixel would stand for more than {MOST_MEMBERS} of the level before; give --pyramid"
            )));
        }
        Ok(Self { factors, method: method.into(), mask: None })
    }

    /// Makes `level` the downsampled values of the output at `path`, which has the shape `above`.
    pub fn apply(self, graph: &mut Graph, level: &mut Variable, (path, above): (&str, Vec<u64>)) -> Result<()> {
        let above = as_stored(graph, level, path, &above)?;
        self.apply_to(graph, level, &above)
    }

    /// Makes `level` the downsampled values of `above`, which has its encoding.
    pub fn apply_to(self, graph: &mut Graph, level: &mut Variable, above: &Variable) -> Result<()> {
        let stored = graph.add(above.node.clone());
        let (hidden, above) =
            (decode::hidden_by(graph, above, self.mask.as_ref())?, WindowedArgument::new(stored, above.shape()));
        let blocks = Blocks { above: &above.shape, level, factors: &self.factors };
        let node = blocks.values(graph, above.node, hidden, self.method).map_err(|error| error.at(&level.subject))?;
        let node = blocks.with_alpha(graph, above.node, node, self.method)?;
        level.node = graph.node(node).clone();
        Ok(())
    }
}

/// The blocks of the level above that become the elements of `level`.
struct Blocks<'a> {
    above: &'a [u64],
    level: &'a Variable,
    factors: &'a [u64],
}

impl Blocks<'_> {
    /// The stored values of the level. `hidden` is true where a mask hides an element of `stored`.
    fn values(&self, graph: &mut Graph, stored: NodeId, hidden: Option<NodeId>, method: Method) -> Result<NodeId> {
        let cf = self.level.numeric()?.masking();
        let outside = decode::is_outside(graph, stored, &cf)?;
        let values = match (method, either(graph, hidden, outside)) {
            // The kernel skips markers by itself, and the nearest element is missing just as it was.
            (Method::Plain(method), None) | (Method::Plain(method @ Downsample::Nearest), _) => {
                return self.downsampled(graph, stored, method, &cf);
            }
            (Method::Plain(method), Some(unmarked)) => {
                let marked = decode::is_missing(graph, stored, &cf)?;
                let missing = either(graph, marked, Some(unmarked));
                let floats = graph.convert(stored, cf.dtype.ordinary().promote(DType::Float32));
                let floats = decode::with_nan(graph, floats, missing)?;
                self.of_floats(graph, floats, method)?
            }
            (Method::Sum | Method::LongitudeMean, _) => {
                let physical = decode::physical(graph, stored, &cf)?;
                let physical = graph.convert(physical, DType::Float64);
                let values =
                    if method == Method::Sum { self.sum(graph, physical)? } else { self.longitude(graph, physical)? };
                let [scale, offset] =
                    <[f64; 2]>::from(cf.packing()).map(|term| graph.number(DType::Float64, Number::Float(term)));
                let shifted = nodes::binary(graph, Binary::Subtract, values, offset?)?;
                nodes::binary(graph, Binary::Divide, shifted, scale?)?
            }
        };
        // A block with no value takes one of its elements, which is missing for the same reason as before.
        let (is_empty, nearest) =
            (nodes::is_nan(graph, values)?, self.downsampled(graph, stored, Downsample::Nearest, &cf)?);
        let one = graph.number(graph.dtype(values), Number::Int(1))?;
        let present = nodes::select(graph, is_empty, one, values)?;
        // A mean lies within the type, so only one that falls on a marker is moved.
        let overflow = if method == Method::Sum { Overflow::Error } else { Overflow::Clamp };
        let (own, unpacked) =
            (CfEncoding::plain(graph.dtype(present), None), CfEncoding { scale: None, offset: None, ..cf.clone() });
        let encoded = reencode(graph, present, &own, &unpacked, CastRule { overflow, ..CastRule::default() })?;
        Ok(graph.apply(Op::Select(cf.dtype), &[is_empty, nearest, encoded]))
    }

    /// `values` with an alpha band that hides a block only if it hid all of it. No marker applies to that band.
    fn with_alpha(&self, graph: &mut Graph, stored: NodeId, values: NodeId, method: Method) -> Result<NodeId> {
        let alpha = Transparency::of(self.level).filter(|own| own.is_alpha && method != Downsample::Nearest.into());
        let Some(Transparency { axis, keys, .. }) = alpha else { return Ok(values) };
        let dtype = graph.dtype(values);
        let unmarked = &CfEncoding::plain(dtype, None);
        let mut opacity = self.downsampled(graph, stored, Downsample::Max, unmarked)?;
        if method == Downsample::Mean.into() {
            let (mean, one) =
                (self.downsampled(graph, stored, Downsample::Mean, unmarked)?, graph.number(dtype, Number::Int(1))?);
            let least = if dtype.has_nan() { mean } else { nodes::binary(graph, Binary::Minimum, opacity, one)? };
            opacity = nodes::binary(graph, Binary::Maximum, mean, least)?;
        }
        let is_alpha = (0..self.level.dims[axis].len).map(|band| Number::Int((band == keys[0].0).into()));
        let is_alpha = nodes::table(graph, axis_of(axis, self.factors.len()), DType::Bool, is_alpha)?;
        let opacity = graph.convert(opacity, dtype);
        Ok(graph.apply(Op::Select(dtype), &[is_alpha, opacity, values]))
    }

    fn downsampled(&self, graph: &mut Graph, node: NodeId, method: Downsample, cf: &CfEncoding) -> Result<NodeId> {
        let shapes = (self.above.to_vec(), self.level.shape());
        let op = Downsampling::new(shapes, self.factors.to_vec(), method, cf.dtype, &cf.markers())?;
        let node = derived::windowed(graph, op, vec![WindowedArgument::new(node, self.above.to_vec())]);
        Ok(graph.add(node))
    }

    /// Downsamples floats, leaving out NaN.
    fn of_floats(&self, graph: &mut Graph, floats: NodeId, method: Downsample) -> Result<NodeId> {
        self.downsampled(graph, floats, method, &CfEncoding::plain(graph.dtype(floats), None))
    }

    /// The total of each block's values: their mean, times their count.
    fn sum(&self, graph: &mut Graph, values: NodeId) -> Result<NodeId> {
        let is_missing = nodes::is_nan(graph, values)?;
        let is_present = nodes::not(graph, is_missing)?;
        let is_present = graph.convert(is_present, DType::Float64);
        let mut count = self.of_floats(graph, is_present, Downsample::Mean)?;
        for (axis, dim) in self.level.dims.iter().enumerate().filter(|(axis, _)| self.factors[*axis] > 1) {
            let (factor, len) = (self.factors[axis], self.above[axis]);
            let members = (0..dim.len).map(|block| Number::Int(factor.min(len - block * factor).into()));
            let members = nodes::table(graph, axis_of(axis, self.factors.len()), DType::Float64, members)?;
            count = nodes::binary(graph, Binary::Multiply, count, members)?;
        }
        let mean = self.of_floats(graph, values, Downsample::Mean)?;
        nodes::binary(graph, Binary::Multiply, mean, count)
    }

    /// The mean direction of each block's longitudes, within half a turn of the greatest of them.
    fn longitude(&self, graph: &mut Graph, degrees: NodeId) -> Result<NodeId> {
        let scaled = |graph: &mut Graph, node, factor: f64| {
            let factor = graph.number(DType::Float64, Number::Float(factor))?;
            nodes::binary(graph, Binary::Multiply, node, factor)
        };
        let radians = scaled(graph, degrees, 1f64.to_radians())?;
        let [sine, cosine] = [Unary::Sin, Unary::Cos].map(|op| {
            let part = graph.apply(Op::Unary(op, DType::Float64), &[radians]);
            self.of_floats(graph, part, Downsample::Mean)
        });
        let direction = nodes::binary(graph, Binary::Arctan2, sine?, cosine?)?;
        let (mean, greatest) =
            (scaled(graph, direction, 1f64.to_degrees())?, self.of_floats(graph, degrees, Downsample::Max)?);
        let distance = nodes::binary(graph, Binary::Subtract, greatest, mean)?;
        let turns = scaled(graph, distance, 1.0 / 360.0)?;
        let turns = graph.apply(Op::Unary(Unary::Rint, DType::Float64), &[turns]);
        let shift = scaled(graph, turns, 360.0)?;
        nodes::binary(graph, Binary::Add, mean, shift)
    }
}

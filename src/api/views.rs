//! Casts and expressions on `ndarray` views, on the calling thread.

use std::borrow::Cow;
use std::collections::HashMap;

use ndarray::{ArrayView, ArrayViewMut, Dimension, Slice};
use zarr_convert_kernels::dtype::{DType, Number, Rounding, Scalar};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{Accumulator, CastRule, Isa, Overflow, Tally};

use crate::backend::{Failure, Machine, Program, States, Strided};
use crate::expr::{
    AxisId, Builder, Compiler, Expression, Graph, Index, Node, NodeId, Scope, Source, Tape, Value, reduce_axes,
};
use crate::region::{self, Strides};
use crate::report::Counts;

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that kernels read and write: `bool`, the integers, `half`'s and Rust's floats, and
/// `num_complex`'s complex numbers.
pub trait Element: bytemuck::NoUninit + bytemuck::CheckedBitPattern + Default + sealed::Sealed {
    /// The element's Zarr type.
    const DTYPE: DType;

    #[doc(hidden)]
    fn bytes_mut(values: &mut [Self]) -> Option<&mut [u8]>;
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),*) => {$(
        impl sealed::Sealed for $rust {}
        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
            fn bytes_mut(values: &mut [Self]) -> Option<&mut [u8]> {
                Some(bytemuck::cast_slice_mut(values))
            }
        }
    )*};
}

elements!(
    i8 => Int8, i16 => Int16, i32 => Int32, i64 => Int64, u8 => UInt8, u16 => UInt16, u32 => UInt32, u64 => UInt64,
    half::f16 => Float16, half::bf16 => BFloat16, f32 => Float32, f64 => Float64,
    num_complex::Complex32 => Complex64, num_complex::Complex64 => Complex128
);

impl sealed::Sealed for bool {}
impl Element for bool {
    const DTYPE: DType = DType::Bool;

    fn bytes_mut(_: &mut [Self]) -> Option<&mut [u8]> {
        None
    }
}

/// What becomes of a value that the target type cannot hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum OutOfRange {
    /// Stop, and name the element
    #[default]
    Error,
    /// Take the nearest finite value
    Clamp,
    /// Reduce modulo 2^N; for integer types
    Wrap,
}

/// The rules of a cast. Each field means what the command's flag of that name does.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Options {
    pub rounding: Rounding,
    pub out_of_range: OutOfRange,
    pub exact: bool,
    /// Casts as NumPy does, which overrides the other rules.
    pub numpy: bool,
    /// What NaN becomes in a type that has none.
    pub nan: Option<i128>,
}

impl Options {
    pub(crate) fn rule(&self) -> CastRule {
        let overflow = match self.out_of_range {
            _ if self.numpy => return CastRule { overflow: Overflow::Numpy, ..CastRule::default() },
            OutOfRange::Error => Overflow::Error,
            OutOfRange::Clamp => Overflow::Clamp,
            OutOfRange::Wrap => Overflow::Wrap,
        };
        CastRule { rounding: self.rounding, overflow, exact: self.exact, ..CastRule::default() }
    }
}

/// An array that an expression can name.
pub struct Operand<'a> {
    dtype: DType,
    shape: Vec<u64>,
    values: Strided<Cow<'a, [u8]>>,
}

/// The offset of the first element in memory that holds exactly these strides' elements, and the strides in bytes.
fn layout<T>(shape: &[usize], strides: &[isize]) -> (usize, Strides) {
    let strides: Strides = strides.iter().map(|stride| stride * size_of::<T>() as isize).collect();
    (
        shape.iter().zip(&strides).map(|(len, stride)| len.saturating_sub(1) * stride.min(&0).unsigned_abs()).sum(),
        strides,
    )
}

impl<'a, T: Element, D: Dimension> From<ArrayView<'a, T, D>> for Operand<'a> {
    /// A view with gaps between its elements is copied, because the gaps may belong to someone else.
    fn from(view: ArrayView<'a, T, D>) -> Self {
        let shape = view.shape().iter().map(|&len| len as u64).collect();
        let mut distinct = view.into_dyn();
        distinct
            .slice_each_axis_inplace(|axis| Slice::from(..if axis.stride == 0 { axis.len.min(1) } else { axis.len }));
        let (bytes, (offset, mut strides)) = match distinct.to_slice_memory_order() {
            Some(values) => {
                (Cow::Borrowed(bytemuck::cast_slice(values)), layout::<T>(distinct.shape(), distinct.strides()))
            }
            None => {
                let mut bytes = Vec::with_capacity(distinct.len() * size_of::<T>());
                distinct.iter().for_each(|value| bytes.extend_from_slice(bytemuck::bytes_of(value)));
                let lengths: Vec<u64> = distinct.shape().iter().map(|&len| len as u64).collect();
                (Cow::Owned(bytes), (0, region::strides(&lengths, &region::c_order(lengths.len()), size_of::<T>())))
            }
        };
        strides.iter_mut().zip(distinct.shape()).filter(|(_, len)| **len == 1).for_each(|(stride, _)| *stride = 0);
        Self { dtype: T::DTYPE, shape, values: Strided { bytes, offset, strides } }
    }
}

struct Named<'a>(&'a [(&'a str, Operand<'a>)]);

impl Scope for Named<'_> {
    fn lookup(&self, name: &str, compiler: &mut Compiler) -> Result<Option<Value>> {
        let found = self.0.iter().enumerate().find(|(_, (known, _))| *known == name);
        Ok(found.map(|(n, (_, operand))| compiler.load(n, operand.dtype, &operand.shape)))
    }

    fn unknown(&self, name: &str) -> String {
        format!("unknown name {name:?}; the names are {:?}", self.0.iter().map(|(name, _)| name).collect::<Vec<_>>())
    }
}

/// Casts each element of `from` into `to`, which has the same shape. After an error `to` is partly written.
///
/// ```
/// use ndarray::{Array1, array};
/// use zarr_convert::{Options, OutOfRange, cast};
///
/// let (from, mut to) = (array![7u16, 1500], Array1::<u8>::zeros(2));
/// let mut options = Options::default();
/// assert!(cast(from.view(), to.view_mut(), &options).is_err());
/// options.out_of_range = OutOfRange::Clamp;
/// assert_eq!(cast(from.view(), to.view_mut(), &options)?.clamped, 1);
/// assert_eq!(to, array![7, 255]);
/// # Ok::<(), zarr_convert::Error>(())
/// ```
pub fn cast<S: Element, T: Element, D: Dimension>(
    from: ArrayView<S, D>,
    to: ArrayViewMut<T, D>,
    options: &Options,
) -> Result<Counts, Error> {
    evaluate("a", &[("a", from.into())], to, options)
}

/// Computes an expression into `out`, which has the result's shape. The result is cast to `out`'s type.
///
/// ```
/// use ndarray::{Array1, array};
/// use zarr_convert::{Options, evaluate};
///
/// let (nir, red, mut ndvi) = (array![1100u16], array![1400u16], Array1::<f32>::zeros(1));
/// let operands = [("a", nir.view().into()), ("b", red.view().into())];
/// evaluate("(a-b)/(a+b)", &operands, ndvi.view_mut(), &Options::default())?;
/// assert_eq!(ndvi[0], -0.12);
/// # Ok::<(), zarr_convert::Error>(())
/// ```
pub fn evaluate<T: Element, D: Dimension>(
    expression: &str,
    operands: &[(&str, Operand)],
    out: ArrayViewMut<T, D>,
    options: &Options,
) -> Result<Counts, Error> {
    let (scope, mut out) = (Named(operands), out.into_dyn());
    let mut graph = Graph::default();
    let mut compiler = Compiler::new(Builder { graph: &mut graph, rule: options.rule() }, &scope, false);
    let value = compiler.compile(&Expression::parse(expression)?)?;
    let shape: Vec<u64> = value.dims.iter().map(|dim| dim.len).collect();
    if !shape.iter().map(|&len| len as usize).eq(out.shape().iter().copied()) {
        return Err(Error::usage(format!("the result has the shape {shape:?}, and the output {:?}", out.shape())));
    }
    let marker = |nan: i128| {
        Scalar::exact(T::DTYPE, Number::Int(nan))
            .ok_or_else(|| Error::usage(format!("{nan} is not a value of {}", T::DTYPE)))
    };
    let rule = CastRule { nan: options.nan.filter(|_| !T::DTYPE.has_nan()).map(marker).transpose()?, ..options.rule() };
    let root = compiler.node_of(&value)?;
    let root = compiler.builder.cast(root, T::DTYPE, rule);
    if graph.ancestors([root]).into_iter().any(|id| graph.derived_of(graph.node(id)).is_some()) {
        return Err(Error::usage(
            "groups, windows, quantiles, positions, cumsum and shift are computed by convert, and not on views",
        ));
    }
    let domain: Vec<(AxisId, u64)> = (0..shape.len() as AxisId).rev().zip(shape.iter().copied()).collect();
    let mut evaluator = Evaluator {
        graph: &graph,
        operands,
        reduced: HashMap::new(),
        machine: Machine::default(),
        tally: Tally::default(),
    };
    let (offset, strides) = layout::<T>(out.shape(), out.strides());
    if let Some(bytes) = out.as_slice_memory_order_mut().and_then(T::bytes_mut) {
        evaluator.store(root, &domain, Strided { bytes, offset, strides })?;
    } else {
        let mut bytes = vec![0; out.len() * size_of::<T>()];
        let strides = region::strides(&shape, &region::c_order(shape.len()), size_of::<T>());
        evaluator.store(root, &domain, Strided { bytes: &mut bytes, offset: 0, strides })?;
        let mut values = bytes.chunks_exact(size_of::<T>()).map(bytemuck::checked::pod_read_unaligned);
        out.iter_mut().for_each(|element| *element = values.next().unwrap_or_default());
    }
    Ok(evaluator.tally.into())
}

/// A reduction's result, with the stride of each axis that it varies along.
type Reduced = (Vec<u8>, Vec<(AxisId, isize)>);

struct Evaluator<'a> {
    graph: &'a Graph,
    operands: &'a [(&'a str, Operand<'a>)],
    reduced: HashMap<NodeId, Reduced>,
    machine: Machine,
    tally: Tally,
}

impl Evaluator<'_> {
    fn store(&mut self, root: NodeId, domain: &[(AxisId, u64)], out: Strided<&mut [u8]>) -> Result<()> {
        let mut order = region::c_order(domain.len());
        order.sort_by_key(|&axis| std::cmp::Reverse(out.strides[axis].abs()));
        let out = Strided { strides: order.iter().map(|&axis| out.strides[axis]).collect(), ..out };
        let walked: Vec<_> = order.iter().map(|&axis| domain[axis]).collect();
        let outcome = self.run_program(root, &walked, |machine, program, shape, inputs, tallies| {
            machine.store(program, shape, inputs, &mut [out], tallies)
        })?;
        outcome.map_err(|mut failure| {
            let walked = failure.position.clone();
            order.iter().zip(walked).for_each(|(&axis, at)| failure.position[axis] = at);
            failure.error()
        })
    }

    fn reduce(&mut self, id: NodeId, around: &[(AxisId, u64)]) -> Result<()> {
        let graph = self.graph;
        let Node::Fold { fold, arg, over } = graph.node(id).clone() else { return Ok(()) };
        let (free, item) = (reduce_axes(graph, arg, &over).free, graph.dtype(id).size());
        let kept: Vec<(AxisId, u64)> = around.iter().copied().filter(|(axis, _)| free.contains(axis)).collect();
        let lengths: Vec<u64> = kept.iter().map(|(_, len)| *len).collect();
        let (count, mut strides) = (
            region::product(lengths.iter().copied()) as usize,
            region::strides(&lengths, &region::c_order(kept.len()), 1),
        );
        let byte_strides =
            kept.iter().zip(&strides).map(|((axis, _), stride)| (*axis, stride * item as isize)).collect();
        let mut accumulators = [Accumulator::new(fold, graph.dtype(arg), Isa::detect()?)?];
        accumulators[0].reset(count)?;
        strides.resize(kept.len() + over.len(), 0);
        let states = States { layout: Strided { bytes: &mut accumulators, offset: 0, strides }, row_axes: over.len() };
        let outcome = self.run_program(arg, &[kept, over].concat(), |machine, program, shape, inputs, tallies| {
            machine.fold(program, shape, inputs, states, tallies)
        })?;
        outcome.map_err(|failure| failure.error())?;
        let mut bytes = vec![0; count * item];
        if let Some(at) = accumulators[0].finish(0, &mut bytes) {
            return Err(Failure::overflow(region::nth(&region::whole(&lengths), at as u64)).error());
        }
        self.reduced.insert(id, (bytes, byte_strides));
        Ok(())
    }

    /// Does the reductions that `root` reads, then hands `work` its program and inputs over `domain`.
    fn run_program<T>(
        &mut self,
        root: NodeId,
        domain: &[(AxisId, u64)],
        work: impl FnOnce(&mut Machine, &Program, &[usize], &[Strided<&[u8]>], &mut [Tally]) -> Result<T>,
    ) -> Result<T> {
        let (tape, leaves) = Tape::compile(self.graph, &[root]);
        leaves.iter().try_for_each(|&leaf| self.reduce(leaf, domain))?;
        let input = |leaf: &NodeId| {
            let (bytes, offset, moves) = match self.graph.node(*leaf) {
                Node::Load { source: Source::Input(n), view, .. } => {
                    let values = &self.operands[*n].1.values;
                    let (mut offset, mut moves) = (values.offset, Vec::new());
                    for (index, stride) in view.iter().zip(&values.strides) {
                        let (Index::At(start) | Index::Along(_, crate::expr::AxisMap { start, .. })) = *index;
                        offset = offset.wrapping_add_signed(start as isize * stride);
                        if let Index::Along(axis, map) = index {
                            moves.push((*axis, map.step as isize * stride));
                        }
                    }
                    (&values.bytes[..], offset, moves)
                }
                _ => (&self.reduced[leaf].0[..], 0, self.reduced[leaf].1.clone()),
            };
            let stride = |(axis, _): &(AxisId, u64)| {
                moves.iter().find(|(moved, _)| moved == axis).map_or(0, |(_, stride)| *stride)
            };
            Strided { bytes, offset, strides: domain.iter().map(stride).collect() }
        };
        let (inputs, shape): (Vec<_>, Vec<_>) =
            (leaves.iter().map(input).collect(), domain.iter().map(|(_, len)| *len as usize).collect());
        work(
            &mut self.machine,
            &Program::new(tape, Isa::detect()?)?,
            &shape,
            &inputs,
            std::slice::from_mut(&mut self.tally),
        )
    }
}

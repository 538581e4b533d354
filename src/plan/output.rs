//! An array that the job stores, as the passes and the journal know it.

use std::sync::Arc;

use zarr_convert_kernels::dtype::Scalar;
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::{Event, Op, Tally};

use super::Settings;
use super::lower::PassBuilder;
use crate::backend::{Machine, Program, Strided};
use crate::dataset::{Edges, Provenance, Variable};
use crate::expr::derived::Derived;
use crate::expr::{Graph, Node, NodeId, Tape};
use crate::output::{ArrayLayout, ArrayRequest, Description, OutputArray, OutputFormat, ReadBack};
use crate::region::{self, Coords, Region};

pub(crate) struct Output {
    /// The array's path in the output.
    pub path: String,
    /// The name of the array's inputs in errors.
    pub subject: Arc<str>,
    pub array: Arc<dyn OutputArray>,
    /// The source through which a later pass reads the array.
    pub read_back: Arc<ReadBack>,
    pub input_dtypes: Vec<String>,
    pub intermediate: String,
    pub is_packed: bool,
    /// Set if the output may be absent wherever every input is. Holds the tally that each absent element adds.
    pub absent: Option<Tally>,
    /// True if the input's encoded chunks are the output's.
    pub moves: bool,
    /// The value whose count the format needs, to settle the array's marker or fill value.
    pub watched: Option<Scalar>,
    /// True if the array is computed from other outputs, so that it has to wait for all of their parts.
    pub reads_outputs: bool,
}

impl Output {
    pub fn layout(&self) -> &ArrayLayout {
        self.array.layout()
    }

    pub fn shape(&self) -> &[u64] {
        &self.layout().grid.shape
    }

    pub fn chunk_shape(&self) -> Coords {
        self.layout().grid.chunks.iter().map(Edges::longest).collect()
    }

    pub fn object_shape(&self) -> Coords {
        self.layout().grid.objects.iter().map(Edges::longest).collect()
    }

    pub fn object_grid(&self) -> Region {
        self.layout().grid.object_grid()
    }

    /// The number of chunks of these objects that lie within the array.
    pub fn chunks_in(&self, objects: &roaring::RoaringTreemap) -> u64 {
        let (all, grid) = (region::whole(self.shape()), self.object_grid());
        let (chunk_shape, object_shape) = (self.chunk_shape(), self.object_shape());
        let inside =
            |object| region::intersection(&region::cell_region(&region::nth(&grid, object), &object_shape), &all);
        objects.iter().map(|object| region::volume(&region::covering(&inside(object), &chunk_shape))).sum()
    }

    /// `root`, which also counts the elements that hold the watched value. Chunks that move undecoded are not counted.
    pub(super) fn counting_watched(&self, graph: &mut Graph, root: NodeId) -> Result<NodeId> {
        let Some(watched) = self.watched.filter(|_| !self.moves) else { return Ok(root) };
        let watched = Scalar::from_bytes(graph.dtype(root), watched.bytes());
        let is_held = crate::ops::is_marked(graph, root, &[watched])?;
        Ok(is_held.map_or(root, |is_held| graph.note(Event::Unmasked, is_held, root)))
    }

    pub fn chunk_count(&self) -> u64 {
        region::volume(&region::covering(&region::whole(self.shape()), &self.chunk_shape()))
    }
}

/// The output for the variable at `path`, whose node in the builder's graph is `node`.
pub(super) fn describe(
    builder: &mut PassBuilder,
    format: &dyn OutputFormat,
    path: &str,
    variable: &Variable,
    node: NodeId,
) -> Result<Output> {
    let values = reported_values(&builder.graph, node);
    let sources = builder.graph.sources(&[values]).into_iter().filter_map(|source| builder.source(source));
    let inputs = &Vec::from_iter(sources.filter(|source| source.input().is_some()).cloned());
    let is_changed = variable.provenance != Provenance::Stored;
    let fill_result = if is_changed { fill_result(builder, node)? } else { None };
    let request = ArrayRequest { path, variable, dtype: builder.graph.dtype(node), inputs, fill_result };
    let Description { array, absent, moves, watched } = format.describe(&request, &mut builder.warnings)?;
    let tape = Tape::compile(&builder.graph, &[values]).0;
    let intermediate = match tape.intermediate() {
        Some(dtype) if is_changed => dtype.name().to_owned(),
        _ => array.layout().type_name.clone(),
    };
    Ok(Output {
        path: path.to_owned(),
        subject: variable.subject.clone(),
        read_back: Arc::new(ReadBack::new(array.clone(), builder.settings.writes_remotely())),
        input_dtypes: inputs.iter().filter_map(|source| Some(source.input()?.1.element.name())).collect(),
        intermediate,
        is_packed: tape.steps.iter().any(|step| matches!(step.op, Op::Pack { .. })),
        array,
        absent,
        moves,
        watched,
        reads_outputs: false,
    })
}

/// The node whose inputs and arithmetic a report describes.
fn reported_values(graph: &Graph, node: NodeId) -> NodeId {
    match graph.derived_of(graph.node(node)) {
        Some(Derived::Windowed { op, args }) => op.0.copied_argument().map_or(node, |number| args[number].node),
        _ => node,
    }
}

/// The output for a variable that is computed from the output `model`, and is stored like it.
pub(super) fn describe_like(
    settings: &Settings,
    format: &dyn OutputFormat,
    path: &str,
    variable: &Variable,
    model: &Output,
) -> Result<Output> {
    let array = format.describe_like(path, variable, &model.path)?;
    Ok(Output {
        path: path.to_owned(),
        subject: variable.subject.clone(),
        read_back: Arc::new(ReadBack::new(array.clone(), settings.writes_remotely())),
        input_dtypes: vec![model.layout().type_name.clone()],
        intermediate: array.layout().type_name.clone(),
        is_packed: false,
        array,
        absent: model.absent.map(|_| Tally::default()),
        moves: false,
        watched: None,
        reads_outputs: true,
    })
}

/// The result where every input has its fill value. `None` if that is an error, or varies with the place.
fn fill_result(builder: &PassBuilder, node: NodeId) -> Result<Option<(Scalar, Tally)>> {
    let (tape, leaves) = Tape::compile(&builder.graph, &[node]);
    let fill = |&leaf: &NodeId| {
        let Node::Load { source, .. } = builder.graph.node(leaf) else { return None };
        let source = builder.source(*source)?;
        source.input().map(|_| Strided { bytes: &source.layout().fill[..], offset: 0, strides: Default::default() })
    };
    let Some(inputs) = leaves.iter().map(fill).collect::<Option<Vec<_>>>() else { return Ok(None) };
    let (mut out, mut tally) = ([0; 16], [Tally::default()]);
    let outputs = &mut [Strided { bytes: &mut out[..], offset: 0, strides: Default::default() }];
    let program = Program::new(tape, builder.settings.isa)?;
    let outcome = Machine::default().store(&program, &[], &inputs, outputs, &mut tally)?;
    Ok(outcome.ok().map(|()| (Scalar::from_bytes(builder.graph.dtype(node), &out), tally[0])))
}

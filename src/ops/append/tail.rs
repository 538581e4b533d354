//! The objects that an append writes: those of the store that are not full yet, and the new ones.

use std::sync::Arc;

use zarr_convert_kernels::dtype::{DType, Scalar};
use zarr_convert_kernels::error::{Error, Result};

use super::labels::Positions;
use super::take_positions;
use crate::dataset::{Dataset, Provenance, Variable, VariablePath};
use crate::expr::derived::{self, WindowedArgument};
use crate::expr::{AxisMap, Node, Source};
use crate::ops::Context;
use crate::ops::concat::Axes;
use crate::ops::coordinates::values;
use crate::source::{Arrangement, Concatenated, InputRun, InputSet, Piece};
use crate::store::Location;
use crate::windowed::Splice;
use crate::zarr::format::ArrayMeta;

/// One of the store's variables, from the start of its first object that is not full to the end of the new values.
pub(crate) struct Tail {
    pub path: VariablePath,
    pub variable: Arc<Variable>,
    pub axis: usize,
    /// The tail's first position along the axis.
    pub start: u64,
}

/// The tail of each of the store's variables along the dimension. `fresh` has `fresh_len` positions there.
pub(crate) fn tails(
    context: &mut Context,
    store: &Dataset,
    fresh: &Dataset,
    fresh_len: u64,
    axes: &Axes,
) -> Result<Vec<Tail>> {
    let sources = context.sources.clone();
    let (inputs, mut tails) = (Arc::new(InputSet::new(move |_| Ok(sources.clone()))), Vec::new());
    for (path, old) in store.members() {
        let Some(axis) = axes.axis_in(old) else { continue };
        let (mut dims, kept) = (old.dims.clone(), old.dims[axis].len % old.dims[axis].object);
        let start = old.dims[axis].len - kept;
        dims[axis].len = kept + fresh_len;
        let encoding = Arc::new(writable(values::reshaped(&old.encoding, &dims), &old.subject)?);
        let mut variable = Variable { dims, encoding, provenance: Provenance::Stored, ..(**old).clone() };
        let parts = TailParts { old, axis, start, kept, fresh_len };
        match fresh.variables.get(path) {
            Some(new) if !matches!(new.node, Node::Load { source: Source::Input(_), .. }) => {
                variable.node = parts.spliced(context, new, &variable.encoding)?;
                (variable.subject, variable.provenance) = (new.subject.clone(), new.provenance);
            }
            new => {
                let (location, new) = (store.location.join(path), new.map(|new| &**new));
                variable.node = parts.concatenated(context, new, &variable.encoding, (location, inputs.clone()))?;
            }
        }
        tails.push(Tail { path: path.clone(), variable: Arc::new(variable), axis, start });
    }
    // Results of expressions share a pass only where they follow each other.
    tails.sort_by_key(|tail| tail.variable.provenance != Provenance::Computed);
    Ok(tails)
}

/// `meta` with the codecs that write its chunks. Fails if one of its own is only read.
fn writable(meta: ArrayMeta, subject: &str) -> Result<ArrayMeta> {
    let Some(codecs) = meta.codecs.for_more_chunks() else {
        let why = format!("{subject} has the codecs {}, which are read and not written", meta.codecs);
        return Err(Error::data(format!("{why}; convert the store first")));
    };
    Ok(ArrayMeta { codecs, ..meta })
}

/// A tail is `kept` rows of `old` from `start` on, and then `fresh_len` new ones.
struct TailParts<'a> {
    old: &'a Variable,
    axis: usize,
    start: u64,
    kept: u64,
    fresh_len: u64,
}

impl TailParts<'_> {
    /// The tail whose new rows are computed.
    fn spliced(&self, context: &mut Context, new: &Variable, meta: &ArrayMeta) -> Result<Node> {
        if self.kept == 0 {
            return Ok(new.node.clone());
        }
        let kept = take_positions(context, self.old, self.axis, &Positions::of(self.start..self.start + self.kept))?;
        let graph = &mut context.graph;
        let kept = WindowedArgument::new(graph.add(kept.node.clone()), kept.shape());
        // The new rows use the store's chunks, so that a chunk of the tail reads no temporary data that it has no use
        // for.
        let fresh = WindowedArgument {
            is_fused: false,
            node: graph.add(new.node.clone()),
            shape: new.shape(),
            chunks: Some(meta.chunks.clone()),
        };
        let (shape, dtype, tile) = (meta.shape.clone(), self.old.numeric()?.dtype, meta.chunks[..].into());
        let splice = Splice { shape, dtype, axis: self.axis, first_len: self.kept, tile };
        Ok(derived::windowed(graph, splice, vec![kept, fresh]))
    }

    /// The tail whose new rows are a plain load, or a gap where there is no `new`.
    fn concatenated(
        &self,
        context: &mut Context,
        new: Option<&Variable>,
        meta: &ArrayMeta,
        (location, inputs): (Location, Arc<InputSet>),
    ) -> Result<Node> {
        let (old, mut arrangement) = (self.old, Arrangement { along: Some(self.axis), ..Arrangement::default() });
        let runs = [(Some(old), 0, self.kept, self.start), (new, self.kept, self.fresh_len, 0)];
        for (input, (variable, start, len, first)) in runs.into_iter().enumerate() {
            if let Some(Node::Load { source: Source::Input(source), view, .. }) =
                variable.map(|variable| &variable.node)
                && len > 0
            {
                arrangement.pieces.insert(input, Piece::new(&context.sources, *source, view.clone()));
                let map = AxisMap { start: first, ..AxisMap::IDENTITY };
                arrangement.runs.entry(0).or_default().push(InputRun { start, len, input, map });
            }
        }
        let mut read_as = meta.clone();
        if let (Some(cf), None) = (&old.cf, new) {
            let marker = cf.markers().first().copied().or(Scalar::nan(cf.dtype));
            let marker = marker.ok_or_else(|| {
                Error::data("it has no marker for missing values, so it cannot have a gap").at(&old.subject)
            })?;
            read_as.fill = Some(marker.bytes().to_vec());
        }
        let dtype = old.cf.as_ref().map_or(DType::UInt8, |cf| cf.dtype);
        let node = Node::load(Source::Input(context.sources.len()), dtype, &meta.shape);
        context.sources.push(Arc::new(Concatenated::new(location, Arc::new(read_as), inputs, arrangement)));
        Ok(node)
    }
}

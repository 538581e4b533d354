//! The objects that an append or an update writes: those of the store that get new values, and the new ones.

use std::sync::Arc;

use indexmap::IndexMap;
use zarr_convert_kernels::dtype::{DType, Number, Scalar};
use zarr_convert_kernels::error::{Error, Result};

use super::{Addition, Positions};
use crate::dataset::{CfEncoding, Dataset, Provenance, Variable, VariablePath};
use crate::expr::derived::{self, WindowedArgument};
use crate::expr::{AxisMap, Node, Source};
use crate::ops::Context;
use crate::ops::concat::Axes;
use crate::ops::concat::pyramid::is_label;
use crate::ops::coordinates::values;
use crate::source::{Arrangement, Concatenated, InputRun, InputSet, Piece};
use crate::windowed::{Splice, SpliceRun};
use crate::zarr::format::ArrayMeta;

/// Values for some positions of one of the store's variables.
#[derive(Clone)]
pub(crate) struct Rows {
    /// The positions in the store, ascending.
    pub positions: Positions,
    /// Their values, one after another. `None` for a gap.
    pub values: Option<Arc<Variable>>,
}

/// The whole objects of one of the store's variables that are written, one after another.
pub(crate) struct Tail {
    pub variable: Arc<Variable>,
    pub axis: usize,
    /// The positions in the store that the objects hold, and the variable's length along the axis afterwards.
    pub positions: Positions,
    pub len: u64,
}

/// The tail of each of the store's variables that changes. `length` is the store's along the dimension.
pub(crate) fn tails(
    context: &mut Context,
    (store, length): (&Dataset, u64),
    addition: &Addition,
    axes: &Axes,
) -> Result<IndexMap<VariablePath, Tail>> {
    let (added, label_path) = (length..length + addition.fresh_len, axes.label_path(store));
    let (mut tails, mut changed) = (IndexMap::new(), IndexMap::new());
    for (path, old) in store.members().filter(|(path, _)| !addition.levels.has(path)) {
        let Some(axis) = axes.axis_in(old) else { continue };
        let values = addition.fresh.variables.get(path).cloned();
        let replaced = addition.replaced.iter().filter(|_| values.is_some() && label_path.as_ref() != Some(path));
        let rows = Rows { positions: replaced.chain(added.clone()).collect(), values };
        if rows.positions.len() > 0 {
            tails.insert(path.clone(), Tail::new(context, old, axis, &rows, added.end)?);
            changed.insert(path.clone(), rows.positions);
        }
    }
    // Results of expressions share a pass only where they follow each other.
    tails.sort_by_key(|_, tail| tail.variable.provenance != Provenance::Computed);
    for level in addition.levels.iter() {
        let (Some(above), Some(positions)) = (tails.get(&level.above), changed.get(&level.above)) else { continue };
        let (axis, factor) = (above.axis, level.factors[above.axis]);
        let (wanted, len) = (positions.widened(factor, above.len), above.len.div_ceil(factor));
        // The level above is read back from its tail, so that the inputs are read once.
        let mut current = |path: &VariablePath| {
            let old = &store.variables[path];
            let rows = tails.get(path).map(|tail| tail.as_stored(context, path)).transpose()?;
            match axes.axis_in(old) {
                Some(axis) => rows
                    .unwrap_or(Rows { positions: Positions::default(), values: None })
                    .over(context, old, axis, &wanted),
                None => Ok((**old).clone()),
            }
        };
        let (above, mask) = (current(&level.above)?, level.mask.as_ref().map(current).transpose()?);
        let (old, positions) = (&store.variables[&level.path], positions.blocks(factor));
        let mut values = Variable { provenance: Provenance::Converted, ..(**old).clone() };
        values.dims[axis].len = positions.len();
        level.make(context, &mut values, &above, mask)?;
        let rows = Rows { positions, values: Some(Arc::new(values)) };
        tails.insert(level.path.clone(), Tail::new(context, old, axis, &rows, len)?);
        changed.insert(level.path.clone(), rows.positions);
    }
    Ok(tails)
}

impl Tail {
    fn new(context: &mut Context, old: &Variable, axis: usize, rows: &Rows, len: u64) -> Result<Self> {
        let positions = rows.positions.widened(old.dims[axis].object, len);
        let variable = rows.over(context, old, axis, &positions)?;
        let encoding = Arc::new(writable(&variable.encoding, &old.subject)?);
        Ok(Self { variable: Arc::new(Variable { encoding, ..variable }), axis, positions, len })
    }

    /// The tail's rows, as they are read once it is written at `path`.
    fn as_stored(&self, context: &mut Context, path: &str) -> Result<Rows> {
        let own = &self.variable;
        let node = derived::output(&mut context.graph, path, own.numeric()?.dtype, &own.shape());
        Ok(Rows { positions: self.positions.clone(), values: Some(Arc::new(Variable { node, ..(**own).clone() })) })
    }
}

/// `meta` with the codecs that write its chunks. Fails if one of its own is only read.
fn writable(meta: &ArrayMeta, subject: &str) -> Result<ArrayMeta> {
    let Some(codecs) = meta.codecs.for_more_chunks() else {
        let why = format!("{subject} has the codecs {}, which are read and not written", meta.codecs);
        return Err(Error::data(format!("{why}; convert the store first")));
    };
    Ok(ArrayMeta { codecs, ..meta.clone() })
}

const OLD: usize = 0;
const NEW: usize = 1;

impl Rows {
    /// Where each of the `wanted` positions comes from: these rows, or else the old variable.
    fn runs(&self, wanted: &Positions) -> Vec<SpliceRun> {
        let (mut runs, mut own, mut passed, mut start) = (Vec::new(), self.positions.0.iter().peekable(), 0, 0);
        for range in &wanted.0 {
            let mut next = range.start;
            while next < range.end {
                while let Some(before) = own.next_if(|own| own.end <= next) {
                    passed += before.end - before.start;
                }
                let (argument, first, end) = match own.peek() {
                    Some(own) if own.start <= next => (NEW, passed + next - own.start, own.end),
                    later => (OLD, next, later.map_or(u64::MAX, |own| own.start)),
                };
                let len = end.min(range.end) - next;
                runs.push(SpliceRun { start, len, argument, first });
                (start, next) = (start + len, next + len);
            }
        }
        runs
    }

    /// The variable `old` at the `wanted` positions, one after another, with these rows in their places.
    fn over(&self, context: &mut Context, old: &Variable, axis: usize, wanted: &Positions) -> Result<Variable> {
        let (mut dims, runs) = (old.dims.clone(), self.runs(wanted));
        dims[axis].len = wanted.len();
        let encoding = Arc::new(values::reshaped(&old.encoding, &dims));
        let variable = Variable { dims, encoding, provenance: Provenance::Stored, ..old.clone() };
        let Some(new) =
            self.values.as_deref().filter(|new| !matches!(new.node, Node::Load { source: Source::Input(_), .. }))
        else {
            return Ok(Variable {
                node: self.concatenated(context, (old, axis), &runs, &variable.encoding)?,
                ..variable
            });
        };
        let node = match runs[..] {
            _ if self.positions == *wanted => new.node.clone(),
            [SpliceRun { argument: NEW, first, len, .. }] => {
                super::take_positions(context, new, axis, &Positions::of(first..first + len))?.node.clone()
            }
            _ => {
                let (graph, meta) = (&mut context.graph, &variable.encoding);
                let kept = WindowedArgument::new(graph.add(old.node.clone()), old.shape());
                // The new rows use the store's chunks, so that a chunk of the tail reads no temporary data that it has no
                // use for.
                let fresh = WindowedArgument::new(graph.add(new.node.clone()), new.shape());
                let fresh = WindowedArgument { chunks: Some(meta.chunks.clone()), ..fresh };
                let (shape, dtype, tile) = (meta.shape.clone(), old.numeric()?.dtype, meta.chunks[..].into());
                derived::windowed(graph, Splice { shape, dtype, axis, runs, tile }, vec![kept, fresh])
            }
        };
        Ok(Variable { node, subject: new.subject.clone(), provenance: new.provenance, ..variable })
    }

    /// The runs as one source, where these rows are a plain load or a gap.
    fn concatenated(
        &self,
        context: &mut Context,
        (old, axis): (&Variable, usize),
        runs: &[SpliceRun],
        meta: &ArrayMeta,
    ) -> Result<Node> {
        let (mut arrangement, mut read_as) =
            (Arrangement { along: Some(axis), ..Arrangement::default() }, meta.clone());
        let mut sources = Vec::new();
        for (input, variable) in [(OLD, Some(old)), (NEW, self.values.as_deref())] {
            if let Some(Node::Load { source: Source::Input(source), view, .. }) = variable.map(|own| &own.node)
                && runs.iter().any(|run| run.argument == input)
            {
                sources.push(context.sources[*source].clone());
                arrangement.pieces.insert(input, Piece::new(&sources, sources.len() - 1, view.clone()));
            }
        }
        for &SpliceRun { start, len, argument: input, first } in runs {
            if arrangement.pieces.contains_key(&input) {
                let map = AxisMap { start: first, ..AxisMap::IDENTITY };
                arrangement.runs.entry(0).or_default().push(InputRun { start, len, input, map });
            } else if let Some(cf) = &old.cf {
                let why = "it has no marker for missing values, so it cannot have a gap";
                let value = gap_value(old, cf).ok_or_else(|| Error::data(why).at(&old.subject))?;
                read_as.fill = Some(value.bytes().to_vec());
            }
        }
        let stored = if let Node::Load { source: Source::Input(own), .. } = old.node {
            context.sources[own].input()
        } else {
            None
        };
        let (location, _) = stored.ok_or_else(|| Error::usage("it is not an array of the store").at(&old.subject))?;
        let location = location.clone();
        let (dtype, inputs) =
            (old.cf.as_ref().map_or(DType::UInt8, |cf| cf.dtype), InputSet::new(move |_| Ok(sources.clone())));
        let node = Node::load(Source::Input(context.sources.len()), dtype, &meta.shape);
        context.sources.push(Arc::new(Concatenated::new(location, Arc::new(read_as), Arc::new(inputs), arrangement)));
        Ok(node)
    }
}

/// What a stored variable holds where no input has a value. In a label image that is 0, which labels nothing.
pub(super) fn gap_value(variable: &Variable, cf: &CfEncoding) -> Option<Scalar> {
    let background = || Scalar::exact(cf.dtype, Number::Int(0)).filter(|_| is_label(variable));
    cf.markers().first().copied().or(Scalar::nan(cf.dtype)).or_else(background)
}

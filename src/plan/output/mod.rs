//! A variable's metadata as it is written: chunks, codecs and fill value. What no flag changes is kept.

mod chunks;
mod fill;

use std::sync::Arc;

use zarr_convert_kernels::dtype::Number;
use zarr_convert_kernels::error::{Error, Result, printable};
use zarr_convert_kernels::kernel::{Op, Tally};

pub(crate) use self::chunks::{Sizing, listed};
use super::lower::PassBuilder;
use crate::dataset::{Dataset, Provenance, Variable};
use crate::expr::{AxisMap, Index, Node, NodeId, Tape};
use crate::ops::check_dimensions;
use crate::region;
use crate::source::{ChunkSource, Written};
use crate::zarr::format::{ArrayMeta, Element, Format, KeyEncoding, Pipeline, Sharding};

const MAX_OBJECTS: u64 = 1_000_000_000;

/// The flags that say how values are stored.
#[derive(Default)]
pub(crate) struct Layout {
    pub chunks: Option<Sizing>,
    pub shards: Option<Sizing>,
    pub codec: Option<String>,
    pub format: Option<Format>,
    pub fill: Option<Number>,
}

impl Layout {
    fn sizings(&self) -> impl Iterator<Item = (&'static str, &Sizing)> {
        [("--chunks", &self.chunks), ("--shards", &self.shards)]
            .into_iter()
            .filter_map(|(flag, sizing)| Some((flag, sizing.as_ref()?)))
    }

    /// Refuses chunks or shards that would apply to nothing, in a job's inputs or in its result.
    pub fn check(&self, inputs: &[Dataset], result: &Dataset, converts_group: bool) -> Result<()> {
        let datasets = &Vec::from_iter(inputs.iter().chain([result]));
        for (flag, sizing) in self.sizings() {
            match sizing {
                Sizing::Named(named) => check_dimensions(flag, named.iter().map(|(name, _)| name.as_str()), datasets)?,
                Sizing::Extents(extents) if converts_group && extents != &[None] => {
                    let (mut data, count) =
                        (datasets.iter().flat_map(|dataset| dataset.data_variables()), extents.len());
                    if !data.any(|(_, variable)| variable.dims.len() == count) {
                        return Err(Error::usage(format!(
                            "{flag} has {count} extents, and no data variable has that many dimensions"
                        )));
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }
}

pub(crate) struct Output {
    /// Its path in the output.
    pub path: String,
    /// What errors call its inputs.
    pub subject: Arc<str>,
    pub meta: Arc<ArrayMeta>,
    /// What a later pass reads it through.
    pub written: Arc<Written>,
    pub input_dtypes: Vec<String>,
    pub intermediate: String,
    pub is_packed: bool,
    /// Set if the output may be absent wherever every input is. Each such element counts as this.
    pub absent: Option<Tally>,
    /// True if the input's encoded chunks are the output's.
    pub moves: bool,
    /// True if it is made from another output, so that it has to wait for all the parts of that one.
    pub is_lower_level: bool,
}

impl Output {
    /// The chunks of these objects that lie within the array.
    pub fn chunks_in(&self, objects: &roaring::RoaringTreemap) -> u64 {
        let (meta, all, grid) = (&self.meta, region::whole(&self.meta.shape), self.meta.object_grid());
        let inside =
            |object| region::intersection(&region::cell_region(&region::nth(&grid, object), meta.object_shape()), &all);
        objects.iter().map(|object| region::volume(&region::covering(&inside(object), &meta.chunks))).sum()
    }

    pub fn chunk_count(&self) -> u64 {
        region::volume(&region::covering(&region::whole(&self.meta.shape), &self.meta.chunks))
    }
}

/// What all the outputs of a job share.
#[derive(Clone, Copy)]
pub(super) struct Storage<'a> {
    pub layout: &'a Layout,
    pub format: Format,
    /// True if some variable is one of xarray's, so that the whole group is meant to open there.
    pub is_for_xarray: bool,
}

/// One variable on its way to being an output.
struct Draft<'a> {
    variable: &'a Variable,
    node: NodeId,
    /// The inputs that it is made from.
    inputs: Vec<Arc<dyn ChunkSource>>,
    /// True if every bit is the input's.
    is_untouched: bool,
    in_group: bool,
    /// True if it is a level of an OME image that is converted whole.
    in_image: bool,
}

/// The output for the variable at `path`, whose node in the builder's graph is `node`.
pub(super) fn describe(
    builder: &mut PassBuilder,
    storage: Storage,
    path: &str,
    variable: &Variable,
    node: NodeId,
) -> Result<Output> {
    let sources = builder.graph.sources(&[node]).into_iter().filter_map(|source| builder.source(source));
    let draft = &Draft {
        variable,
        node,
        inputs: sources.filter(|source| source.input().is_some()).cloned().collect(),
        is_untouched: variable.provenance == Provenance::Stored,
        in_group: !path.is_empty(),
        in_image: !path.is_empty() && variable.level.is_some(),
    };
    for (flag, sizing) in
        storage.layout.sizings().filter(|_| draft.in_group && variable.is_data && !variable.dims.is_empty())
    {
        if matches!(sizing, Sizing::Extents(extents) if extents.len() != variable.dims.len() && extents != &[None]) {
            let name = printable(path);
            builder
                .warnings
                .push(format!("{flag} by position leaves out {name}, which has another number of dimensions"));
        }
    }
    let mut meta = grid_and_names(builder, storage, draft)?;
    let absent = fill::choose(builder, storage.layout.fill, draft, &mut meta)?;
    let has_new_fill = storage.layout.fill.is_some() && meta.fill != variable.encoding.fill;
    let may_move = !has_new_fill && keeps_chunks(draft, &meta, absent.is_some())?;
    let moves = choose_codecs(builder, storage.layout.codec.as_deref(), draft, &mut meta, may_move)?;
    check_limits(&meta)?;
    builder.warnings.extend(meta.warnings());
    let (meta, tape) = (Arc::new(meta), Tape::compile(&builder.graph, &[node]).0);
    let intermediate = tape.intermediate().filter(|_| !draft.is_untouched);
    let is_remote = builder.settings.store.is_some_and(|store| store.is_remote());
    Ok(Output {
        path: path.to_owned(),
        subject: variable.subject.clone(),
        written: Arc::new(Written::new(meta.clone(), is_remote)),
        input_dtypes: draft.inputs.iter().filter_map(|source| Some(source.input()?.1.element.name())).collect(),
        intermediate: intermediate.map_or_else(|| meta.element.name(), |dtype| dtype.name().to_owned()),
        is_packed: tape.steps.iter().any(|step| matches!(step.op, Op::Pack { .. })),
        meta,
        absent,
        moves,
        is_lower_level: false,
    })
}

/// The metadata, less the fill value and the codecs.
fn grid_and_names(builder: &PassBuilder, storage: Storage, draft: &Draft) -> Result<ArrayMeta> {
    let (variable, old, format) = (draft.variable, &draft.variable.encoding, storage.format);
    let element =
        if draft.is_untouched { old.element.clone() } else { Element::Number(builder.graph.dtype(draft.node)) };
    let request = chunks::Request {
        flags: storage.layout,
        dims: &variable.dims,
        item: element.size().unwrap_or(64) as u64,
        format,
        is_data: variable.is_data,
        in_group: draft.in_group,
    };
    let (chunks, shards) = request.resolve(old.shards.is_some())?;
    let mut meta = ArrayMeta {
        format,
        shape: variable.shape(),
        chunks,
        shards: shards.map(|shape| match &old.shards {
            Some(old) => old.with_shape(shape),
            None => Sharding::new(shape),
        }),
        element,
        fill: None,
        codecs: Pipeline::plain(),
        keys: if draft.in_image && format != old.format {
            KeyEncoding::nested(format)
        } else {
            old.keys.for_format(format)
        },
        dimensions: lists_dimensions(storage, draft)
            .then(|| variable.dims.iter().map(|dim| dim.name.clone()).collect()),
        attributes: variable.attributes.clone(),
    };
    // Some v3 writers repeat the names as an attribute, which must not go stale.
    if format == Format::V2 || meta.dimensions != old.dimensions {
        meta.attributes.shift_remove("_ARRAY_DIMENSIONS");
    }
    Ok(meta)
}

/// Whether the metadata names the dimensions.
fn lists_dimensions(storage: Storage, draft: &Draft) -> bool {
    let (old, format) = (&draft.variable.encoding, storage.format);
    if draft.variable.dims.is_empty() {
        // In v2, xarray wants even a scalar to list its dimensions, which a v3 scalar never does.
        let is_new = !draft.is_untouched || (format == Format::V2 && old.format != format);
        return old.dimensions.is_some() || (is_new && draft.in_group && storage.is_for_xarray);
    }
    // OME 0.5 repeats the image's axes in each level, and 0.4 does not.
    let is_wanted = if draft.in_image { format == Format::V3 } else { draft.in_group && !draft.is_untouched };
    (old.dimensions.is_some() || is_wanted) && draft.variable.dimension_names().next().is_some()
}

/// Whether each chunk of the output holds just what one chunk of the input does.
fn keeps_chunks(draft: &Draft, meta: &ArrayMeta, may_be_absent: bool) -> Result<bool> {
    let (Node::Load { view, .. }, [source]) = (&draft.variable.node, &draft.inputs[..]) else { return Ok(false) };
    let in_place = |(index, axis): (&Index, u32)| [Index::At(0), Index::Along(axis, AxisMap::IDENTITY)].contains(index);
    let is_same_grid = source.input().is_some_and(|(_, old)| old.shape == meta.shape && old.chunks == meta.chunks);
    if !(draft.is_untouched && source.has_encoded_chunks() && is_same_grid && view.iter().rev().zip(0..).all(in_place))
    {
        return Ok(false);
    }
    // Under another fill value an absent chunk has to be written out.
    Ok(may_be_absent || source.list(u64::MAX).map(|()| source.is_dense())?)
}

/// Sets the codecs, and tells whether encoded chunks can move as they are.
fn choose_codecs(
    builder: &mut PassBuilder,
    flag: Option<&str>,
    draft: &Draft,
    meta: &mut ArrayMeta,
    may_move: bool,
) -> Result<bool> {
    let old = &draft.variable.encoding;
    let carried = old.codecs.carried(old, meta.format).filter(|_| may_move);
    if let (None, Some(carried)) = (flag, &carried) {
        meta.codecs = carried.clone();
        return Ok(true);
    }
    let mut dropped = Vec::new();
    meta.codecs = old.codecs.rewritten(
        &old.element,
        &meta.element,
        &meta.chunks,
        draft.is_untouched,
        meta.format,
        &mut dropped,
    )?;
    match flag {
        Some(flag) => meta.codecs = Pipeline::from_flag(flag, &meta.codecs, &meta.element, &meta.chunks, meta.format)?,
        None => builder.warnings.extend(dropped),
    }
    Ok(carried.is_some_and(|carried| carried.same_encoding(&meta.codecs)))
}

fn check_limits(meta: &ArrayMeta) -> Result<()> {
    let limit = meta.codecs.max_chunk_bytes().min(i64::MAX as u64);
    if meta.chunk_bytes() > limit {
        let item = meta.element.size().unwrap_or(64) as u64;
        let smaller = chunks::listed(&region::resized(&meta.chunks, &meta.shape, item, limit.min(256 << 20)));
        let why = format!("a chunk of {:?} is too large for {}, which takes {limit} bytes", meta.chunks, meta.codecs);
        return Err(Error::usage(format!("{why}; --chunks {smaller} would work")));
    }
    if region::product(meta.object_shape().iter().copied()) > i64::MAX as u64 {
        return Err(Error::usage("a shard would have more than 2^63 elements"));
    }
    match region::volume(&meta.object_grid()) {
        objects if objects > MAX_OBJECTS => Err(Error::data(format!(
            "the output would have {objects} objects, and the limit is 10^9; use larger --chunks, or --shards"
        ))),
        _ => Ok(()),
    }
}

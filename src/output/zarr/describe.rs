//! A variable's metadata as it is written: chunks, codecs and fill value. What no flag changes is kept.

use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result, printable};
use zarr_convert_kernels::kernel::Tally;

use super::pending_fill::PendingFill;
use super::{Zarr, chunks, fill};
use crate::conventions::cf;
use crate::dataset::{Provenance, Variable};
use crate::expr::{AxisMap, Index, Node, Source};
use crate::output::{ArrayRequest, Sizing, listed};
use crate::region;
use crate::source::ChunkSource;
use crate::zarr::format::{ArrayMeta, ElementType, Format, KeyEncoding, Pipeline, Sharding};

const MAX_OBJECTS: u64 = 1_000_000_000;

/// A variable whose array metadata is being chosen.
pub(super) struct Draft<'a> {
    pub variable: &'a Variable,
    pub request: &'a ArrayRequest<'a>,
    /// The inputs that the variable is made from.
    pub inputs: &'a [Arc<dyn ChunkSource>],
    /// True if every bit is the input's.
    pub is_untouched: bool,
    pub in_group: bool,
    /// True if the variable belongs to an OME image that is converted whole.
    pub in_image: bool,
}

/// An array's metadata, and the shortcuts that it allows, as in [`crate::output::Description`].
pub(super) struct Described {
    pub meta: ArrayMeta,
    pub absent: Option<Tally>,
    pub moves: bool,
    pub pending: Option<PendingFill>,
}

pub(super) fn describe(zarr: &Zarr, request: &ArrayRequest, warnings: &mut Vec<String>) -> Result<Described> {
    let (path, variable, layout) = (request.path, request.variable, &zarr.layout);
    let draft = &Draft {
        variable,
        request,
        inputs: request.inputs,
        is_untouched: variable.provenance == Provenance::Stored,
        in_group: !path.is_empty(),
        in_image: !path.is_empty() && variable.image_path().is_some(),
    };
    for (flag, sizing) in layout.sizings().filter(|_| draft.in_group && variable.is_data() && !variable.dims.is_empty())
    {
        if matches!(sizing, Sizing::Extents(extents) if extents.len() != variable.dims.len() && extents != &[None]) {
            let name = printable(path);
            warnings.push(format!("{flag} by position leaves out {name}, which has another number of dimensions"));
        }
    }
    let mut meta = grid_and_names(zarr, draft)?;
    let (absent, pending) = fill::choose(layout.fill, draft, &mut meta)?;
    let has_new_fill = layout.fill.is_some() && meta.fill != variable.encoding.fill;
    let may_move = !has_new_fill && keeps_chunks(draft, &meta, absent.is_some())?;
    let moves = choose_codecs(warnings, layout.codec.as_deref(), draft, &mut meta, may_move)?;
    check_limits(&meta)?;
    warnings.extend(meta.warnings());
    Ok(Described { meta, absent, moves, pending })
}

/// The metadata of a variable that is stored like `model`, in chunks and shards no longer than it needs.
pub(super) fn like(model: &ArrayMeta, variable: &Variable) -> ArrayMeta {
    let mut meta = ArrayMeta { shape: variable.shape(), attributes: variable.attributes.clone(), ..model.clone() };
    let fitted = |extents: &[u64], axis: usize| extents[axis].min(variable.dims[axis].len).max(1);
    meta.chunks = (0..meta.shape.len()).map(|axis| fitted(&model.chunks, axis)).collect();
    let shard = |axis: usize| fitted(model.object_shape(), axis).next_multiple_of(meta.chunks[axis]);
    meta.shards = model.shards.as_ref().map(|shards| shards.with_shape((0..meta.shape.len()).map(shard).collect()));
    cf::copy_markers(&model.attributes, &mut meta.attributes);
    meta
}

/// The metadata of a region of an array that exists, which is the variable's encoding.
pub(super) fn existing(variable: &Variable) -> Result<ArrayMeta> {
    let meta = ArrayMeta { shape: variable.shape(), ..(*variable.encoding).clone() };
    check_limits(&meta).map(|()| meta)
}

/// The metadata, less the fill value and the codecs.
fn grid_and_names(zarr: &Zarr, draft: &Draft) -> Result<ArrayMeta> {
    let (variable, old, format) = (draft.variable, &draft.variable.encoding, zarr.format);
    let element = if draft.is_untouched { old.element.clone() } else { ElementType::Number(draft.request.dtype) };
    let request = chunks::ChunkRequest {
        flags: &zarr.layout,
        dims: &variable.dims,
        item: element.size().unwrap_or(64) as u64,
        format,
        is_data: variable.is_data(),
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
        dimensions: lists_dimensions(zarr, draft).then(|| variable.dims.iter().map(|dim| dim.name.clone()).collect()),
        attributes: variable.attributes.clone(),
    };
    // Some v3 writers repeat the names as an attribute, which must not go stale.
    if format == Format::V2 || meta.dimensions != old.dimensions {
        meta.attributes.shift_remove("_ARRAY_DIMENSIONS");
    }
    Ok(meta)
}

/// Whether the metadata names the dimensions.
fn lists_dimensions(zarr: &Zarr, draft: &Draft) -> bool {
    let (old, format) = (&draft.variable.encoding, zarr.format);
    if draft.variable.dims.is_empty() {
        // In v2, xarray wants even a scalar to list its dimensions, which a v3 scalar never does.
        let is_new = !draft.is_untouched || (format == Format::V2 && old.format != format);
        return old.dimensions.is_some() || (is_new && draft.in_group && zarr.is_for_xarray);
    }
    // OME 0.5 repeats the image's axes in each array, and 0.4 does not.
    let is_wanted = if draft.in_image { format == Format::V3 } else { draft.in_group && !draft.is_untouched };
    (old.dimensions.is_some() || is_wanted) && draft.variable.dimension_names().next().is_some()
}

/// Whether each chunk of the output holds just what one chunk of the input does.
fn keeps_chunks(draft: &Draft, meta: &ArrayMeta, may_be_absent: bool) -> Result<bool> {
    let (Node::Load { source: Source::Input(_), view, .. }, [source]) = (&draft.variable.node, draft.inputs) else {
        return Ok(false);
    };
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
    warnings: &mut Vec<String>,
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
        None => warnings.extend(dropped),
    }
    Ok(carried.is_some_and(|carried| carried.same_encoding(&meta.codecs)))
}

fn check_limits(meta: &ArrayMeta) -> Result<()> {
    let limit = meta.codecs.max_chunk_bytes().min(i64::MAX as u64);
    if meta.chunk_bytes() > limit {
        let item = meta.element.size().unwrap_or(64) as u64;
        let smaller = listed(&region::resized(&meta.chunks, &meta.shape, item, limit.min(256 << 20)));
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

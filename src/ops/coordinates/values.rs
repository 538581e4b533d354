//! Variables whose values an operation works out while planning.

use std::sync::Arc;

use zarr_convert_kernels::dtype::{DType, Number};
use zarr_convert_kernels::error::Result;

use crate::conventions::cf;
use crate::dataset::{CfEncoding, Dimension, Provenance, Role, Variable};
use crate::expr::{Node, Source, derived};
use crate::ops::Context;
use crate::source::{ChunkSource, ElementList, Packed};
use crate::store::Location;
use crate::zarr::format::{ArrayMeta, ElementType, Pipeline};

/// A variable of these numbers in C order, neither packed nor masked, that is otherwise described and stored like
/// `template`. `origin` is the input that they are worked out from.
pub(crate) fn of_numbers(
    context: &mut Context,
    origin: &Location,
    template: &Variable,
    dims: Vec<Dimension>,
    dtype: DType,
    numbers: impl IntoIterator<Item = Number>,
) -> Result<Variable> {
    let bits = Arc::new(derived::packed(dtype, numbers).map_err(|error| error.at(&template.subject))?);
    of_elements(context, origin, template, dims, ElementType::Number(dtype), |location, meta| {
        Arc::new(Packed::new(bits, &meta.shape, dtype.size()).described(location, meta))
    })
}

/// A variable of elements of any type, otherwise described and stored like `template`.
fn of_elements(
    context: &mut Context,
    origin: &Location,
    template: &Variable,
    dims: Vec<Dimension>,
    element: ElementType,
    source_of: impl FnOnce(Location, Arc<ArrayMeta>) -> Arc<dyn ChunkSource>,
) -> Result<Variable> {
    let (shape, old, dtype) = (Vec::from_iter(dims.iter().map(|dim| dim.len)), &template.encoding, element.dtype());
    let mut meta = ArrayMeta::new(shape.clone(), shape.iter().map(|&len| len.max(1)).collect(), element)?;
    (meta.format, meta.keys, meta.dimensions) =
        (old.format, old.keys.clone(), Some(dims.iter().map(|dim| dim.name.clone()).collect()));
    if dtype.is_some() && old.element.dtype().is_some() {
        meta.codecs =
            old.codecs.rewritten(&old.element, &meta.element, &meta.chunks, false, old.format, &mut Vec::new())?;
    }
    let (encoding, source) = (Arc::new(meta), Source::Input(context.sources.len()));
    // Each new variable gets its own location, because coordinates at one location are taken to be equal.
    context.sources.push(source_of(origin.join(&format!("#{}", context.sources.len())), encoding.clone()));
    let mut variable = Variable {
        node: Node::load(source, dtype.unwrap_or(DType::UInt8), &shape),
        dims,
        provenance: Provenance::Stored,
        has_new_markers: false,
        pyramid: None,
        encoding,
        ..template.clone()
    };
    cf::replace_encoding(&mut variable, dtype.map(|dtype| CfEncoding::plain(dtype, None)));
    variable.attributes.shift_remove(cf::ACTUAL_RANGE);
    Ok(variable)
}

/// A variable of these stored elements in C order, with the type, packing and markers of `template`.
pub(crate) fn stored_like(
    context: &mut Context,
    origin: &Location,
    template: &Variable,
    dims: Vec<Dimension>,
    elements: ElementList,
) -> Variable {
    let shape = Vec::from_iter(dims.iter().map(|dim| dim.len));
    let encoding = Arc::new(reshaped(&template.encoding, &dims));
    let source = Source::Input(context.sources.len());
    context.sources.push(elements.source(origin.join(&format!("#{}", context.sources.len())), encoding.clone()));
    let node = Node::load(source, template.cf.as_ref().map_or(DType::UInt8, |cf| cf.dtype), &shape);
    Variable { node, dims, encoding, ..template.clone() }
}

/// The metadata `old`, adapted to other dimensions.
pub(crate) fn reshaped(old: &ArrayMeta, dims: &[Dimension]) -> ArrayMeta {
    let mut meta = ArrayMeta {
        shape: dims.iter().map(|dim| dim.len).collect(),
        chunks: dims.iter().map(|dim| dim.chunk).collect(),
        ..old.clone()
    };
    meta.shards = old.shards.as_ref().map(|shards| shards.with_shape(dims.iter().map(|dim| dim.object).collect()));
    meta.dimensions = (old.dimensions.is_some() || dims.iter().any(|dim| dim.name.is_some()))
        .then(|| dims.iter().map(|dim| dim.name.clone()).collect());
    if dims.len() != old.shape.len() {
        meta.codecs = old
            .codecs
            .rewritten(&old.element, &old.element, &meta.chunks, true, old.format, &mut Vec::new())
            .unwrap_or(Pipeline::plain());
    }
    meta
}

/// A coordinate that no input has, with no attributes, in the format of `template`.
pub(crate) fn blank(template: &Variable, name: &str) -> Variable {
    let (attributes, inherited, units, georeference, bounds) = Default::default();
    let encoding = Arc::new(ArrayMeta {
        codecs: Pipeline::plain(),
        element: ElementType::Number(DType::Int64),
        ..(*template.encoding).clone()
    });
    Variable {
        attributes,
        inherited,
        units,
        georeference,
        bounds,
        encoding,
        subject: name.into(),
        role: Role::Coordinate,
        is_masked: false,
        pyramid: None,
        ..template.clone()
    }
}

/// A coordinate of text.
pub(crate) fn of_text(
    context: &mut Context,
    origin: &Location,
    template: &Variable,
    dims: Vec<Dimension>,
    texts: ElementList,
) -> Result<Variable> {
    of_elements(context, origin, template, dims, ElementType::TEXT, |location, meta| texts.source(location, meta))
}

//! An operand that has a number for each pixel of a map, and lies where the map does.

use std::sync::Arc;

use zarr_convert_kernels::dtype::{DType, Scalar};
use zarr_convert_kernels::error::Result;

use super::locate::Located;
use crate::conventions::{self, regridded, roles};
use crate::dataset::{ARRAY, CfEncoding, Dataset, Role, Variable, VariablePath};
use crate::expr::{Node, Source};
use crate::ops::Context;
use crate::ops::coordinates::values;
use crate::source::ChunkSource;
use crate::zarr::format::{ArrayMeta, ElementType, Pipeline};

/// The longest side of a chunk of the array.
const CHUNK_SIDE: u64 = 1024;

/// A source of `float64` in place of the map `model`, with those of its coordinates that place it. `source` is given the
/// rows and columns of a chunk.
pub(in crate::ops) fn plane_operand(
    context: &mut Context,
    (mut model, located): (Dataset, &Located),
    source: impl FnOnce([u64; 2]) -> Arc<dyn ChunkSource>,
    subject: &str,
) -> Result<Dataset> {
    let old = model.variables[ARRAY].clone();
    let (mut dims, nan) = (located.dims(&old).map(Clone::clone), Scalar::nan(DType::Float64));
    for dim in &mut dims {
        dim.chunk = dim.chunk.min(dim.len).min(CHUNK_SIDE);
        (dim.object, dim.pyramid) = (dim.chunk, Default::default());
    }
    let [columns, rows] = dims;
    let mut node = Node::load(Source::Input(context.sources.len()), DType::Float64, &[rows.len, columns.len]);
    context.sources.push(source([rows.chunk, columns.chunk]));
    let mut dims = vec![rows, columns];
    if located.axes[0] < located.axes[1] {
        dims.reverse();
        node = context.graph.transpose(&node, &[1, 0])?;
    }
    let is_other = |name: &str| {
        old.dimension_names().any(|own| own == name) && dims.iter().all(|dim| dim.name.as_deref() != Some(name))
    };
    let places = |path: &VariablePath, own: &Variable| {
        located.coordinates.contains(path)
            || (!own.dimension_names().any(is_other)
                && (!own.dims.is_empty() || conventions::mappings::is_mapping(&model, path)))
    };
    let gone = Vec::from_iter(
        model
            .variables
            .iter()
            .filter(|(path, own)| !path.is_array() && !places(path, own))
            .map(|(path, _)| path.clone()),
    );
    model.variables.retain(|path, _| !gone.contains(path));
    let (element, fill) = (ElementType::Number(DType::Float64), nan.map(|own| own.bytes().to_vec()));
    let encoding = ArrayMeta { element, fill, codecs: Pipeline::plain(), ..values::reshaped(&old.encoding, &dims) };
    let mut array = Variable {
        node,
        dims,
        subject: subject.into(),
        role: Role::Data,
        pyramid: None,
        unpacked: None,
        ..(*old).clone()
    };
    (array.encoding, array.cf, array.units) =
        (Arc::new(encoding), Some(CfEncoding::plain(DType::Float64, nan)), Default::default());
    conventions::edit(&mut array, |attributes| {
        regridded::keep_only_place(attributes);
        roles::drop_references(attributes, |name| gone.contains(&VariablePath::member(name)));
    });
    model.variables.insert(VariablePath::Array, Arc::new(array));
    Ok(model)
}

//! `-i NAME=SHAPES[PROPERTY]`: polygons as an array on the grid of the other operands.

use std::sync::Arc;

use zarr_convert_kernels::dtype::{DType, Scalar};
use zarr_convert_kernels::error::{Error, Result};

use crate::conventions::{self, extract, regridded, roles};
use crate::dataset::{ARRAY, Binding, CfEncoding, Dataset, Role, Variable, VariablePath};
use crate::expr::{Node, Source};
use crate::ops::coordinates::values;
use crate::ops::regrid::locate::{Located, Locator, NO_MAP};
use crate::ops::{Context, Operation, Outcome};
use crate::shapes::Features;
use crate::source::Burned;
use crate::store::split;
use crate::zarr::format::{ArrayMeta, ElementType, Pipeline};

/// The longest side of a chunk of the array.
const CHUNK_SIDE: u64 = 1024;

pub(crate) struct ShapeOperands {
    pub named: Vec<(String, Arc<Features>)>,
    /// The names in the expressions and in `--var`. The first that is a map's decides the grid.
    pub used: Vec<String>,
}

impl Operation for ShapeOperands {
    fn apply(&self, context: &mut Context, mut inputs: Vec<Dataset>) -> Result<Outcome> {
        let (locator, mut maps) = (Locator::default(), Vec::new());
        for input in &inputs {
            let (is_main, given) = (input.main_data_test(), input.binding.as_ref().map(|own| own.name.as_str()));
            for (path, located) in locator.maps(&context.sources, input) {
                let variable = &input.variables[&path];
                let place = self.used.iter().position(|name| split(name).1 == split(&path).1 || given == Some(name));
                // An input without a name stands for `a`, or for its bands.
                let rank = (variable.is_overview(), given.is_some(), place.unwrap_or(usize::MAX), !is_main(variable));
                maps.push((rank, input, path, located));
            }
        }
        let (_, input, path, located) = maps
            .into_iter()
            .min_by_key(|(rank, ..)| *rank)
            .ok_or_else(|| Error::usage(NO_MAP.lines().next().unwrap_or_default()))?;
        let (model, located) = (extract(input, &path)?, located?);
        for (name, features) in &self.named {
            inputs.push(operand(context, (name, features), model.clone(), &located)?);
            context.warnings.extend(features.warning.clone());
            context.features.insert(name.clone(), (features.clone(), located.grid.clone()));
        }
        Ok(Outcome::Ready(inputs))
    }
}

/// The features in place of the map `model`, with those of its coordinates that place it.
fn operand(
    context: &mut Context,
    (name, features): (&str, &Arc<Features>),
    mut model: Dataset,
    located: &Located,
) -> Result<Dataset> {
    let old = model.variables[ARRAY].clone();
    let (mut dims, nan) = (located.dims(&old).map(Clone::clone), Scalar::nan(DType::Float64));
    for dim in &mut dims {
        dim.chunk = dim.chunk.min(dim.len).min(CHUNK_SIDE);
        (dim.object, dim.pyramid) = (dim.chunk, Default::default());
    }
    let [columns, rows] = dims;
    let mut node = Node::load(Source::Input(context.sources.len()), DType::Float64, &[rows.len, columns.len]);
    context.sources.push(Arc::new(Burned::new(features.clone(), located.grid.clone(), [rows.chunk, columns.chunk])));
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
        subject: features.file.as_str().into(),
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
    Ok(Dataset { binding: Some(Binding { name: name.to_owned(), subscript: None, is_band: false }), ..model })
}

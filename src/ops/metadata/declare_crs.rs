//! `--crs`: says what CRS the inputs are in, in place of their own. It never reprojects.

use std::sync::Arc;

use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::error::{Error, Result};

use crate::conventions::{StoredArray, crs, decode_array};
use crate::dataset::{Dataset, USUAL_GRID_MAPPINGS, VariablePath};
use crate::ops::{Context, Operation, Outcome};
use crate::source::Inline;
use crate::store::{join, split};
use crate::zarr::format::{ArrayMeta, Attributes, ElementType};

/// The declared CRS as WKT, or `None` for no CRS.
pub(crate) struct DeclareCrs(pub Option<String>);

impl Operation for DeclareCrs {
    fn before_joining(&self, context: &mut Context, mut dataset: Dataset) -> Result<Dataset> {
        let maps = dataset.members().filter(|(_, variable)| variable.is_on_map());
        let maps = Vec::from_iter(maps.map(|(path, _)| path.clone()));
        if maps.is_empty() {
            return Err(Error::usage(format!("--crs: {} has no map of two or more dimensions", dataset.location)));
        }
        dataset.groups.values_mut().for_each(|group| crs::drop_all(&mut Arc::make_mut(group).attributes));
        for path in maps {
            self.declare(context, &mut dataset, &path)?;
        }
        Ok(dataset)
    }

    fn apply(&self, context: &mut Context, datasets: Vec<Dataset>) -> Result<Outcome> {
        datasets
            .into_iter()
            .map(|dataset| self.before_joining(context, dataset))
            .collect::<Result<_>>()
            .map(Outcome::Ready)
    }
}

impl DeclareCrs {
    fn declare(&self, context: &mut Context, dataset: &mut Dataset, path: &VariablePath) -> Result<()> {
        let name = dataset.grid_mapping_name(path).unwrap_or(USUAL_GRID_MAPPINGS[0]).to_owned();
        let mut mapping = dataset.resolve(path, &name);
        if mapping.is_none() && self.0.is_some() {
            add_grid_mapping(context, dataset, mapping.insert(VariablePath::Member(join(split(path).0, &name))))?;
        }
        if let Some(mapping) = mapping.and_then(|mapping| dataset.variables.get_mut(&mapping)) {
            crs::declare_in_mapping(Arc::make_mut(mapping), self.0.as_deref());
        }
        crs::declare_in_map(Arc::make_mut(&mut dataset.variables[path]), &name, self.0.as_deref(), path.is_array());
        Ok(())
    }
}

fn add_grid_mapping(context: &mut Context, dataset: &mut Dataset, path: &VariablePath) -> Result<()> {
    let meta = Arc::new(ArrayMeta {
        dimensions: Some(Vec::new()),
        ..ArrayMeta::new(Vec::new(), Vec::new(), ElementType::Number(DType::Int64))?
    });
    let location = dataset.location.join(path);
    let array = StoredArray {
        path: path.to_string(),
        subject: location.to_string(),
        source: context.sources.len(),
        meta: meta.clone(),
    };
    context.sources.push(Inline::of_bytes(vec![0; 8]).source(location, meta, Vec::new()));
    decode_array(dataset, &array, None, Attributes::new());
    Ok(())
}

//! `--crs`: says what CRS the inputs are in, in place of their own. It never reprojects.

use std::sync::Arc;

use serde_json::json;
use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::error::{Error, Result};

use crate::conventions::{StoredArray, crs, decode_array, geo, roles};
use crate::dataset::{Dataset, Variable, VariablePath};
use crate::ops::{Context, Operation};
use crate::source::Inline;
use crate::store::{join, split};
use crate::zarr::format::{ArrayMeta, Attributes, Element};

/// WKT, or `None` for no CRS.
pub(crate) struct DeclareCrs(pub Option<String>);

impl Operation for DeclareCrs {
    fn before_joining(&self, context: &mut Context, dataset: Dataset) -> Result<Dataset> {
        Ok(self.apply(context, vec![dataset])?.remove(0))
    }

    fn apply(&self, context: &mut Context, mut datasets: Vec<Dataset>) -> Result<Vec<Dataset>> {
        for dataset in &mut datasets {
            let maps = dataset.members().filter(|(_, variable)| geo::is_on_map(variable));
            let maps = Vec::from_iter(maps.map(|(path, _)| path.clone()));
            if maps.is_empty() {
                return Err(Error::usage(format!("--crs: {} has no map of two or more dimensions", dataset.location)));
            }
            dataset.groups.values_mut().for_each(|group| crs::drop_all(&mut Arc::make_mut(group).attributes));
            for path in maps {
                self.declare(context, dataset, &path)?;
            }
        }
        Ok(datasets)
    }
}

impl DeclareCrs {
    fn declare(&self, context: &mut Context, dataset: &mut Dataset, path: &VariablePath) -> Result<()> {
        let name = roles::grid_mapping_name(dataset, path).unwrap_or(roles::USUAL_GRID_MAPPINGS[0]).to_owned();
        let mut mapping = dataset.resolve(path, &name);
        if mapping.is_none() && self.0.is_some() {
            add_grid_mapping(context, dataset, mapping.insert(VariablePath::Member(join(split(path).0, &name))))?;
        }
        if let Some(mapping) = mapping.and_then(|mapping| dataset.variables.get_mut(&mapping)) {
            // All else in a grid mapping spells out the old CRS.
            let attributes = &mut Arc::make_mut(mapping).attributes;
            attributes.retain(|key, _| matches!(key.as_str(), "GeoTransform" | "gcps" | "rpcs"));
            attributes.extend(self.0.iter().flat_map(|wkt| crs::grid_mapping_attributes(wkt)));
        }
        let (is_array, variable): (bool, &mut Variable) =
            (dataset.is_array(), Arc::make_mut(&mut dataset.variables[path]));
        crs::drop_all(&mut variable.attributes);
        crs::drop_all(Arc::make_mut(&mut variable.inherited));
        if let Some(wkt) = &self.0 {
            variable.attributes.insert("grid_mapping".to_owned(), name.as_str().into());
            roles::add_coordinate(&mut variable.attributes, &name);
            // An array is written without its grid mapping, so it carries the CRS itself, as GDAL would have it.
            variable.attributes.extend(is_array.then(|| ("_CRS".to_owned(), json!({"wkt": wkt}))));
        }
        Ok(())
    }
}

fn add_grid_mapping(context: &mut Context, dataset: &mut Dataset, path: &VariablePath) -> Result<()> {
    let meta = Arc::new(ArrayMeta {
        dimensions: Some(Vec::new()),
        ..ArrayMeta::new(Vec::new(), Vec::new(), Element::Number(DType::Int64))?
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

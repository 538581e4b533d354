//! One variable out of a dataset.

use std::sync::Arc;

use zarr_convert_kernels::error::Result;

use super::cf::axes;
use super::{geo, georeference, multiscales, roles};
use crate::dataset::{AxisKind, Dataset, Dimension, Georeference, Role, Variable, VariablePath};
use crate::store::split;

/// One variable as a dataset of its own, with its coordinates and its group.
pub(crate) fn extract(dataset: &Dataset, path: &VariablePath) -> Result<Dataset> {
    let mut operand =
        Dataset { file_format: dataset.file_format, ..Dataset::new(dataset.location.clone(), dataset.format) };
    let Some(array) = dataset.get(path)? else { return Ok(operand) };
    let in_role = |variable: &Arc<Variable>, role: Role| match variable.is_data() == role.is_data() {
        true => variable.clone(),
        false => Arc::new(Variable { role, ..(**variable).clone() }),
    };
    let mut own = in_role(array, Role::Data);
    if !own.inherited.is_empty() && own.axis_of_kind(AxisKind::Y).is_some() {
        geo::adopt_inherited(Arc::make_mut(&mut own));
    }
    operand.variables.insert(VariablePath::Array, own);
    // A group above may hold a coordinate of the same name for another grid.
    let fits =
        |dim: &Dimension| array.dims.iter().all(|own| own.name.is_none() || own.name != dim.name || own.len == dim.len);
    let mut pending: Vec<&str> = roles::coordinate_names(array.dimension_names(), &array.attributes).collect();
    pending.extend(dataset.mask(path).map(|(name, _)| name));
    pending.extend(axes::topology_name(array));
    while let Some(name) = pending.pop() {
        let is_new = !name.contains('/') && operand.member(name).is_none();
        let Some(found) = dataset.resolve(path, name).filter(|_| is_new) else { continue };
        match dataset.get(&found) {
            Ok(Some(coordinate)) if coordinate.dims.iter().all(fits) => {
                pending.extend(roles::describing(&coordinate.attributes));
                operand.variables.insert(VariablePath::member(name), in_role(coordinate, Role::Coordinate));
            }
            Ok(_) => {}
            Err(error) => drop(operand.unreadable.insert(VariablePath::member(name), error)),
        }
    }
    if let Some(mut group) = dataset.groups.get(split(path).0).cloned() {
        if !group.is_consolidated && dataset.groups.get("").is_some_and(|root| root.is_consolidated) {
            Arc::make_mut(&mut group).is_consolidated = true;
        }
        if !multiscales::levels(&group.attributes).is_empty() {
            let attributes = &mut Arc::make_mut(&mut group).attributes;
            multiscales::drop_all(attributes);
            georeference::change_group(attributes, Georeference::drop_transforms);
        }
        operand.groups.insert(String::new(), group);
    }
    if let Some(unselected) = &dataset.unselected {
        operand.unselected = Some(Arc::new(extract(unselected, path)?));
    }
    Ok(operand)
}

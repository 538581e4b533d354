//! The meaning that a variable takes from others: its coordinates, bounds, grid mapping and mask.

use std::sync::Arc;

use zarr_convert_kernels::error::Result;

use super::{Dataset, Dimension, Grid, Role, Variable, VariablePath};
use crate::store::split;
use crate::time::units::TimeUnits;

/// What grid mappings are called where no attribute names them.
pub(crate) const USUAL_GRID_MAPPINGS: [&str; 2] = ["spatial_ref", "crs"];

impl Dataset {
    /// A test for the variables whose values the flags change. Cell measures and the terms of a formula describe other
    /// data, so they count only where there is none.
    pub fn main_data_test(&self) -> fn(&Variable) -> bool {
        match self.members().any(|(_, variable)| variable.role == Role::Data) {
            true => |variable| variable.role == Role::Data,
            false => Variable::is_data,
        }
    }

    /// The coordinate of one dimension of the variable at `path`.
    pub fn coordinate(&self, path: &str, dim: &Dimension) -> Result<Option<&Arc<Variable>>> {
        let Some(found) = dim.name.as_ref().and_then(|name| self.resolve(path, name)) else { return Ok(None) };
        Ok(self.get(&found)?.filter(|coordinate| matches!(&coordinate.dims[..], [only] if only.len == dim.len)))
    }

    /// The variable that `name` refers to, as seen from the variable at `path`.
    fn linked(&self, path: &VariablePath, name: &str) -> Option<&Variable> {
        self.variables.get(&self.resolve(path, name)?).map(|found| &**found)
    }

    /// The path of the bounds of the coordinate at `path`, if they run along its dimensions and one more.
    pub fn bounds(&self, path: &VariablePath) -> Option<VariablePath> {
        let coordinate = self.variables.get(path)?;
        let found = self.resolve(path, coordinate.bounds.first()?)?;
        let shape = self.variables.get(&found)?.shape();
        (shape.split_last()?.1 == coordinate.shape()).then_some(found)
    }

    /// The units of time of the variable at `path`. Bounds that have no units use the units of their coordinate.
    pub fn time_units(&self, path: &VariablePath) -> Option<TimeUnits> {
        let variable = self.variables.get(path)?;
        let of_coordinate = || {
            let coordinate = self.coordinate(path, variable.dims.first()?).ok()??;
            let is_its_bounds = coordinate.bounds.iter().any(|name| name == split(path).1);
            coordinate.time_units().filter(|_| is_its_bounds && variable.units.text().is_none())
        };
        variable.time_units().or_else(of_coordinate)
    }

    /// The name of the grid mapping of the variable at `path`: the name that it states, or else a usual name that
    /// exists.
    pub fn grid_mapping_name(&self, path: &VariablePath) -> Option<&str> {
        let named = self.variables.get(path)?.georeference.mapping.as_deref();
        named.or_else(|| USUAL_GRID_MAPPINGS.into_iter().find(|name| self.resolve(path, name).is_some()))
    }

    pub fn grid_mapping(&self, path: &VariablePath) -> Option<&Variable> {
        self.linked(path, self.grid_mapping_name(path)?)
    }

    /// The grid of the variable at `path`, from its own attributes, its grid mapping and the groups above it.
    pub fn grid(&self, path: &VariablePath) -> Grid {
        let mapping = self.grid_mapping(path).map(|mapping| &mapping.georeference);
        self.variables.get(path).map(|variable| variable.georeference.grid(mapping)).unwrap_or_default()
    }

    /// The path of the mask of the variable at `path`.
    pub fn mask_path(&self, path: &VariablePath) -> Option<VariablePath> {
        self.resolve(path, self.mask(path)?.0)
    }

    /// The mask of the variable at `path`, and its name.
    pub fn mask(&self, path: &VariablePath) -> Option<(&str, &Variable)> {
        let name = self.variables.get(path)?.cf.as_ref()?.validity.mask.as_deref()?;
        Some((name, self.linked(path, name)?))
    }
}

//! A lazy dataset: variables, coordinates, attributes and subgroups. Nothing here reads a chunk.

mod attribute_types;
mod axis;
mod cf_encoding;
mod chunk_grid;
mod grid;
mod links;
mod path;
pub(crate) mod pyramid;
mod role;
mod units;
mod validity;
mod variable;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use attribute_types::AttributeTypes;
pub(crate) use axis::{Axis, AxisKind, Spacing};
pub(crate) use cf_encoding::CfEncoding;
pub(crate) use chunk_grid::{ChunkGrid, Edges};
pub(crate) use grid::{Affine, Georeference, Grid, GridChange, GridCut, Notation, Transform};
use indexmap::IndexMap;
pub(crate) use links::USUAL_GRID_MAPPINGS;
pub(crate) use path::{ARRAY, VariablePath, candidates};
pub(crate) use role::Role;
pub(crate) use units::Units;
pub(crate) use validity::{Markers, ValidRange, Validity};
pub(crate) use variable::{Dimension, Provenance, Variable};
use zarr_convert_kernels::error::{Error, Result};

use crate::expr::Selection;
use crate::store::{Location, split};
use crate::zarr::Group;
use crate::zarr::format::Format;

/// A tree of groups, or one array.
///
/// A single array is the variable at [`VariablePath::Array`]. The other variables are then its coordinates, and the
/// root group is the group that it was found in. The coordinates and the group describe the array, and are not written.
#[derive(Clone)]
pub(crate) struct Dataset {
    /// The input that the dataset comes from.
    pub location: Location,
    /// How many more inputs are joined to the input at `location`.
    pub joined: usize,
    pub format: Format,
    /// The name of the input's format, if that is not Zarr.
    pub file_format: Option<&'static str>,
    /// The groups by path. The root's path is empty.
    pub groups: BTreeMap<String, Arc<Group>>,
    /// The types of the groups' attributes, by path, where the input is a file.
    pub attribute_types: Arc<BTreeMap<String, AttributeTypes>>,
    pub variables: IndexMap<VariablePath, Arc<Variable>>,
    /// Arrays whose metadata cannot be used, which matters only if they are wanted.
    pub unreadable: BTreeMap<VariablePath, Error>,
    /// The paths below `location` of files that are not Zarr.
    pub files: Vec<String>,
    pub binding: Option<Binding>,
    /// The dataset as it was before `--select` and `--sel` cut it.
    pub unselected: Option<Arc<Dataset>>,
    /// Warnings from reading the input.
    pub warnings: Vec<String>,
}

/// A variable with its path.
pub(crate) type Member<'a> = (&'a VariablePath, &'a Variable);

/// The name that a dataset has in expressions.
#[derive(Clone)]
pub(crate) struct Binding {
    pub name: String,
    /// The subscript from `-i NAME=PATH[SUBSCRIPT]`.
    pub subscript: Option<Arc<Selection>>,
    /// True if the name is the label of one of the array's bands, and stands for that band alone.
    pub is_band: bool,
}

impl Dataset {
    pub fn new(location: Location, format: Format) -> Self {
        let (groups, variables, unreadable, files) = Default::default();
        Self {
            location,
            joined: 0,
            format,
            file_format: None,
            groups,
            attribute_types: Arc::default(),
            variables,
            unreadable,
            files,
            binding: None,
            unselected: None,
            warnings: Vec::new(),
        }
    }

    /// The dataset's name in reports.
    pub fn title(&self) -> String {
        match self.joined {
            0 => self.location.to_string(),
            more => format!("{} and {more} more", self.location),
        }
    }

    pub fn is_array(&self) -> bool {
        self.variables.contains_key(ARRAY)
    }

    /// Whether the dataset is a group whose arrays are those of its input, and not the results of expressions.
    pub fn is_converted_group(&self) -> bool {
        !self.is_array() && self.variables.values().all(|variable| variable.provenance != Provenance::Computed)
    }

    /// The variable at a path below the root group.
    pub fn member(&self, path: &str) -> Option<&Arc<Variable>> {
        self.variables.get(&VariablePath::member(path))
    }

    /// The dataset's own variables: all those of a group, or the single array without its coordinates.
    pub fn members(&self) -> impl DoubleEndedIterator<Item = (&VariablePath, &Arc<Variable>)> {
        let is_array = self.is_array();
        self.variables.iter().filter(move |(path, _)| !is_array || path.is_array())
    }

    pub fn data_variables(&self) -> impl DoubleEndedIterator<Item = (&VariablePath, &Arc<Variable>)> {
        self.members().filter(|(_, variable)| variable.is_data())
    }

    /// The variable at `path`, if there is one. Fails if that array is unreadable.
    pub fn get(&self, path: &VariablePath) -> Result<Option<&Arc<Variable>>> {
        self.unreadable.get(path).map_or_else(|| Ok(self.variables.get(path)), |error| Err(error.clone()))
    }

    /// The path of the array that the variable at `path` means by `name`.
    pub fn resolve(&self, path: &str, name: &str) -> Option<VariablePath> {
        self.resolve_in(split(path).0, name)
    }

    /// The path of the array that `name` means in the group at `folder`.
    pub fn resolve_in(&self, folder: &str, name: &str) -> Option<VariablePath> {
        let exists = |path: &VariablePath| self.variables.contains_key(path) || self.unreadable.contains_key(path);
        candidates(folder, name).find(exists).filter(|_| !name.is_empty())
    }
}

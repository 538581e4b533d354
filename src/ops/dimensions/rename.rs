//! `--rename` and `--in-rename`: renames variables and dimensions, and every attribute that refers to them.

use std::collections::HashSet;
use std::sync::Arc;

use indexmap::IndexMap;
use parking_lot::Mutex;
use zarr_convert_kernels::error::{Error, Result};

use crate::conventions::{geo, references};
use crate::dataset::{AxisKind, Dataset, Role, VariablePath};
use crate::expr::nearest;
use crate::ops::pyramid::FixedNames;
use crate::ops::{Context, Operation, Outcome};
use crate::store::{join, split};

/// A map from old names to new ones, all applied at once. An old name may be the path of one array.
pub(crate) struct Rename(pub IndexMap<String, String>);

impl Operation for Rename {
    fn apply(&self, context: &mut Context, datasets: Vec<Dataset>) -> Result<Outcome> {
        context.growth.rename(&self.0);
        datasets.iter().map(|dataset| self.renamed(dataset)).collect::<Result<_>>().map(Outcome::Ready)
    }
}

/// The paths, names and dimensions of a dataset's variables.
fn names(dataset: &Dataset) -> indexmap::IndexSet<&str> {
    let paths = dataset.variables.keys().flat_map(|path| [&**path, split(path).1]);
    let dimensions = dataset.variables.values().flat_map(|variable| variable.dimension_names());
    paths.chain(dimensions).filter(|name| !name.is_empty()).collect()
}

/// `--in-rename`: renames what each input has of some names.
pub(crate) struct RenameInputs {
    renames: IndexMap<String, String>,
    /// The old names that no input has had yet.
    unseen: Mutex<Vec<String>>,
}

impl RenameInputs {
    pub fn new(renames: IndexMap<String, String>) -> Self {
        Self { unseen: Mutex::new(renames.keys().cloned().collect()), renames }
    }

    pub fn apply(&self, input: Dataset) -> Result<Dataset> {
        let known = if self.renames.is_empty() { Default::default() } else { names(&input) };
        let own = self.renames.iter().filter(|(old, _)| known.contains(old.as_str()));
        let own = Rename(own.map(|(old, new)| (old.clone(), new.clone())).collect());
        if own.0.is_empty() {
            return Ok(input);
        }
        self.unseen.lock().retain(|old| !own.0.contains_key(old));
        let mut input = own.with_new_names(&input).map_err(|error| error.at(&input.location).at("--in-rename"))?;
        // A variable that now has the name of its dimension labels it.
        for (path, variable) in input.variables.iter_mut().filter(|(_, variable)| variable.is_data()) {
            if variable.dims.len() == 1 && variable.dimension_names().eq([split(path).1]) {
                Arc::make_mut(variable).role = Role::Coordinate;
            }
        }
        Ok(input)
    }

    pub fn warnings(&self) -> Vec<String> {
        self.unseen.lock().iter().map(|old| format!("--in-rename: no input has {old:?}")).collect()
    }
}

impl Rename {
    fn new_name(&self, path: &str) -> Option<&String> {
        self.0.get(path).or(self.0.get(split(path).1))
    }

    fn check_known(&self, dataset: &Dataset) -> Result<()> {
        let known = names(dataset);
        let Some(old) = self.0.keys().find(|old| !known.contains(old.as_str())) else { return Ok(()) };
        let hint =
            nearest(old, known.iter().copied()).map_or(String::new(), |near| format!("; did you mean {near:?}?"));
        Err(Error::usage(format!("the result has no variable or dimension {old:?}{hint}")))
    }

    pub(in crate::ops) fn renamed(&self, old: &Dataset) -> Result<Dataset> {
        self.with_new_names(old).map_err(|error| error.at("--rename"))
    }

    fn with_new_names(&self, old: &Dataset) -> Result<Dataset> {
        self.check_known(old)?;
        let dimension = |name: &str| self.0.get(name).cloned();
        // A reference may be a path, of which only the end changes.
        let array = |folder: &str, name: &str| {
            let new = self.new_name(&old.resolve_in(folder, name)?)?;
            Some(format!("{}{new}", name.strip_suffix(split(name).1)?))
        };
        let fixed = FixedNames::of(old);
        let mut dataset = Dataset { variables: IndexMap::new(), ..old.clone() };
        for (path, before) in &old.variables {
            let (mut variable, new) = ((**before).clone(), self.new_name(path));
            if new.is_some() {
                fixed.check(path, &variable)?;
            }
            let mapping = old.grid_mapping_name(path).filter(|_| variable.is_data());
            references::rename_in_variable(&mut variable, mapping, &|name| array(split(path).0, name), &dimension);
            for dim in &mut variable.dims {
                dim.name = dim.name.take().map(|name| dimension(&name).unwrap_or(name));
            }
            let names = Vec::from_iter(variable.dimension_names());
            if HashSet::<_>::from_iter(&names).len() < HashSet::<_>::from_iter(before.dimension_names()).len() {
                return Err(Error::usage(format!("{} would have the dimensions {names:?}", variable.subject)));
            }
            let plane = [AxisKind::Y, AxisKind::X].map(|kind| variable.axis_of_kind(kind));
            let found = geo::named_plane(&variable.dims).or(variable.dims.len().checked_sub(2).map(|y| [y, y + 1]));
            if let [Some(y), Some(x)] = plane
                && found != Some([y, x])
                && old.grid(path).transform.is_some()
            {
                let names = [y, x].map(|axis| variable.dims[axis].name.clone());
                variable.attributes.entry(geo::DIMENSIONS).or_insert(names.to_vec().into());
            }
            let path = new.map_or(path.clone(), |new| VariablePath::Member(join(split(path).0, new)));
            if dataset.groups.contains_key(&*path) && !path.is_array()
                || dataset.variables.insert(path.clone(), Arc::new(variable)).is_some()
            {
                return Err(Error::usage(format!("two members would be called {path:?}")));
            }
        }
        check_lengths(old, &dataset)?;
        for (folder, group) in &mut dataset.groups {
            references::rename(&mut Arc::make_mut(group).attributes, &|name| array(folder, name), &dimension);
        }
        Ok(dataset)
    }
}

/// Refuses to make one dimension of two that differ in length.
fn check_lengths(old: &Dataset, new: &Dataset) -> Result<()> {
    let mut seen = std::collections::HashMap::new();
    for ((path, variable), before) in new.variables.iter().zip(old.variables.values()) {
        for (dim, was) in variable.dims.iter().zip(&before.dims) {
            let first = *seen.entry((split(path).0, &dim.name)).or_insert(was);
            if let Some(name) = dim.name.as_ref().filter(|_| first.name != was.name && first.len != was.len) {
                return Err(Error::usage(format!("{name:?} would have the lengths {} and {}", first.len, was.len)));
            }
        }
    }
    Ok(())
}

//! `--each`: one expression on every data variable, in its place.

mod companions;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result, printable};

use self::companions::Guide;
use super::result::Evaluated;
use super::{Compute, bind};
use crate::conventions::{extract, roles};
use crate::dataset::{ARRAY, AxisKind, Binding, Dataset, Role, Variable, VariablePath};
use crate::expr::{AxisMap, Dim, Expression};
use crate::ops::coordinates::functions;
use crate::ops::coordinates::labelling::as_times;
use crate::ops::selection::keep::ArrayGlob;
use crate::ops::selection::leave_out::leave_out;
use crate::ops::{Context, Operation, Outcome, pyramid};
use crate::store::{ancestors, join, split};

/// The name of each variable in the expression.
pub(in crate::ops) const NAME: &str = "a";

/// The `--each` operation. Only the last of its expressions is stored.
pub(crate) struct Each {
    pub compute: Compute,
    /// The patterns of `--var`. The selection also keeps the expression's other operands, so they are left out here.
    pub variables: Vec<String>,
    /// True if the results are printed, so that they need not be an image or a pyramid.
    pub is_printed: bool,
    /// True if the output is not Zarr, so that an image may be reduced to a plain array.
    pub is_exported: bool,
}

/// What the expression does to a dimension.
#[derive(Clone, Copy, PartialEq)]
enum DimensionChange {
    Removed,
    Altered,
}

/// The changed dimensions, keyed by a variable's folder and the dimension's name.
type DimensionChanges = HashMap<(String, String), DimensionChange>;

/// The result for one variable.
struct VariableResult {
    dataset: Dataset,
    evaluated: Evaluated,
    operands: Vec<Dataset>,
    /// The variable's dimensions that have changed.
    changed: Vec<(String, DimensionChange)>,
    /// The band that the expression names, if it uses only that band of the variable.
    band: Option<String>,
}

impl Operation for Each {
    fn apply(&self, context: &mut Context, inputs: Vec<Dataset>) -> Result<Outcome> {
        let (named, own): (Vec<_>, Vec<_>) = inputs.into_iter().partition(|input| input.binding.is_some());
        let Ok([dataset]) = <[Dataset; 1]>::try_from(own) else {
            return Err(Error::usage("--each takes one IN; name other operands with -i, or join inputs with --concat"));
        };
        if named.iter().flat_map(|input| &input.binding).any(|binding| binding.name == NAME) {
            return Err(Error::usage("--each calls every variable a, so -i needs another name"));
        }
        if dataset.is_array() {
            let part = self.compute(context, &dataset, ARRAY, &named)?;
            return Ok(context.scans.outcome(part.map(|part| vec![part.dataset])));
        }
        context.computes_apart = true;
        let mut is_waiting = false;
        let (mut result, mut changes, mut replaced) = (dataset.clone(), DimensionChanges::new(), HashSet::new());
        let (mut regridded, mut measured, mut guides) = (Vec::new(), Vec::new(), Vec::<Guide>::new());
        for path in self.variables(&dataset)? {
            let part = self.compute(context, &dataset, path, &named).map_err(|error| error.at(printable(path)))?;
            let Some(VariableResult { dataset: part, changed, evaluated, operands, band }) = part else {
                // The other variables ask for their scans too, so that one round answers all.
                is_waiting = true;
                continue;
            };
            let folder = split(path).0;
            for (name, variable) in &part.variables {
                let place = dataset.resolve(path, name).unwrap_or_else(|| VariablePath::Member(join(folder, name)));
                let place = if name.is_array() { path.to_owned() } else { place };
                if !name.is_array() && dataset.variables.get(&place).is_some_and(|old| old.is_data()) {
                    return Err(Error::usage(format!(
                        "the result's coordinate {name:?} would replace a variable; --in-rename gives that another name"
                    )));
                }
                result.variables.insert(place.clone(), variable.clone());
                replaced.insert(place);
            }
            let old = &dataset.variables[path];
            let changes_any = |is_wanted: fn(AxisKind) -> bool| {
                old.dims.iter().any(|dim| {
                    is_wanted(dim.axis.kind) && changed.iter().any(|(name, _)| dim.name.as_ref() == Some(name))
                })
            };
            if self.is_printed {
                // Only the values are wanted.
            } else if let Some(image) =
                old.full_image_path().filter(|image| self.is_exported && !pyramid::stays_image(&result, path, image))
            {
                pyramid::record_channel(&mut result, (path, old), band.as_deref());
                measured.push((path.clone(), image));
            } else if let Some(image) = old.full_image_path() {
                pyramid::update_image(&mut result, path, old, (&evaluated.dims, &evaluated.lineage), band.as_deref())
                    .map_err(|error| error.at(&old.subject))?;
                regridded.extend(changes_any(|kind| kind != AxisKind::Channel).then_some(image));
            } else {
                let changes_grid = changes_any(|kind| matches!(kind, AxisKind::Y | AxisKind::X));
                pyramid::check_computed(context, old, changes_grid)?;
                if changes_grid && let (Some(old), Some(new)) = (result.groups.get_mut(folder), part.groups.get("")) {
                    Arc::make_mut(old).attributes.clone_from(&new.attributes);
                }
            }
            let names = Vec::from_iter(changed.iter().map(|(name, _)| name.clone()));
            if !names.is_empty()
                && guides.iter().all(|guide| guide.before.shape() != old.shape() || guide.changed != names)
            {
                let (before, after) = (old.clone(), part.variables[ARRAY].clone());
                guides.push(Guide { operands, before, after, evaluated, changed: names });
            }
            changes.extend(changed.into_iter().map(|(name, change)| ((folder.to_owned(), name), change)));
        }
        if is_waiting {
            return Ok(context.scans.outcome(None));
        }
        pyramid::leave_out_labels(context, &mut result, &regridded)?;
        self.leave_out_operands(context, &mut result, &changes, &replaced)?;
        update_stale(context, (&dataset, &mut result), &changes, &replaced, &guides)?;
        pyramid::dissolve_images(&mut result, &measured);
        Ok(Outcome::Ready(vec![result]))
    }
}

impl Each {
    /// The names that the expressions use for arrays, beside `a`.
    pub fn other_names(expressions: &[Expression]) -> Vec<&str> {
        let is_own =
            |name: &&str| *name == NAME || expressions.iter().any(|defined| defined.name.as_deref() == Some(name));
        let names = expressions.iter().flat_map(Expression::names).map(|name| functions::of_name(name).0);
        names.filter(|name| !is_own(name)).collect()
    }

    /// The paths of the data variables that have every dimension that the expression needs, and are not its operands.
    fn variables<'a>(&self, dataset: &'a Dataset) -> Result<Vec<&'a VariablePath>> {
        let expressions = &self.compute.expressions;
        let all_names: HashSet<&str> =
            dataset.variables.values().flat_map(|variable| variable.dimension_names()).collect();
        // Any other name is one that the expression makes itself, or a mistake that compiling it will show.
        let needed =
            Vec::from_iter(expressions.iter().flat_map(Expression::dimensions).filter(|name| all_names.contains(name)));
        let (others, needs_times) = (Self::other_names(expressions), expressions.iter().any(Expression::groups_times));
        let has_times = |path: &VariablePath, variable: &Variable| {
            variable.dims.iter().any(|dim| as_times(dataset, path, dim).is_some())
        };
        let suits = |path: &VariablePath, variable: &Variable| {
            needed.iter().all(|name| variable.dimension_names().any(|own| own == *name))
                && (!needs_times || has_times(path, variable))
        };
        let is_main = dataset.main_data_test();
        let data = || {
            dataset.data_variables().filter(|(path, variable)| is_main(variable) && !is_named(dataset, path, &others))
        };
        let suited = Vec::from_iter(data().filter(|(path, variable)| suits(path, variable)).map(|(path, _)| path));
        match data().next() {
            None => Ok(vec![dataset.label_image().ok_or_else(|| Error::usage("--each finds no data variable"))?]),
            Some((first, _)) if suited.is_empty() => Ok(vec![first]),
            _ => Ok(suited),
        }
    }

    /// Leaves out the data variables that were only operands, if `--var` omits them or they no longer fit the results.
    fn leave_out_operands(
        &self,
        context: &mut Context,
        result: &mut Dataset,
        changes: &DimensionChanges,
        replaced: &HashSet<VariablePath>,
    ) -> Result<()> {
        let (others, mut chosen, mut gone) =
            (Self::other_names(&self.compute.expressions), HashSet::new(), HashSet::new());
        for text in &self.variables {
            chosen.extend(ArrayGlob::new("--var", text)?.arrays(result));
        }
        let operands =
            result.data_variables().filter(|(path, _)| !replaced.contains(*path) && is_named(result, path, &others));
        let is_main = result.main_data_test();
        for (path, variable) in operands.filter(|(_, variable)| is_main(variable)) {
            let is_altered = |name: &&str| {
                changes.get(&(split(path).0.to_owned(), (*name).to_owned())) == Some(&DimensionChange::Altered)
            };
            if !self.variables.is_empty() && !chosen.contains(path) {
                gone.insert(path.clone());
            } else if let Some(name) = variable.dimension_names().find(is_altered) {
                let why = format!("it is an operand, and the expression changes its dimension {name:?}");
                context.warn(format!("{} is left out: {why}", printable(path)));
                gone.insert(path.clone());
            }
        }
        if gone.is_empty() { Ok(()) } else { leave_out(result, &gone) }
    }

    /// Computes the expression for the variable at `path`. `None` if the expression has asked for a scan.
    fn compute(
        &self,
        context: &mut Context,
        dataset: &Dataset,
        path: &VariablePath,
        named: &[Dataset],
    ) -> Result<Option<VariableResult>> {
        let bound = |name: &str, path: &VariablePath| {
            let binding = Some(Binding { name: name.to_owned(), subscript: None, is_band: false });
            extract(dataset, path).map(|operand| Dataset { binding, ..operand })
        };
        let mut inputs = vec![bound(NAME, path)?];
        for name in Self::other_names(&self.compute.expressions) {
            let is_known = inputs[0].member(name).is_some()
                || inputs.iter().chain(named).flat_map(|input| &input.binding).any(|binding| binding.name == name);
            inputs.extend(
                dataset
                    .resolve(path, name)
                    .or_else(|| pyramid::label_named(dataset, path, name))
                    .filter(|_| !is_known)
                    .map(|found| bound(name, &found))
                    .transpose()?,
            );
        }
        inputs.extend(named.iter().cloned());
        let operands = bind::operands(context, &inputs, &self.compute.expressions)?;
        let old = &inputs[0].variables[ARRAY];
        let is_own = |operand: usize| operands[operand].variables[ARRAY].node == old.node;
        let Some(mut results) = self.compute.results(context, &operands)? else { return Ok(None) };
        let result = results.pop().filter(|_| (0..operands.len()).any(is_own));
        let (_, evaluated, dataset) = result.ok_or_else(|| Error::usage("--each needs an expression that uses a"))?;
        let change = |(name, len): (&String, u64)| {
            let is_same = |dim: &Dim| {
                let is_whole =
                    dim.origins.iter().all(|origin| !is_own(origin.operand) || origin.map == AxisMap::IDENTITY);
                dim.len == len && dim.grouping.is_none() && is_whole && !dim.origins.is_empty()
            };
            match evaluated.dims.iter().find(|dim| dim.name.as_ref() == Some(name)) {
                Some(dim) => (!is_same(dim)).then(|| (name.clone(), DimensionChange::Altered)),
                None => Some((name.clone(), DimensionChange::Removed)),
            }
        };
        let changed = old.dims.iter().filter_map(|dim| change((dim.name.as_ref()?, dim.len))).collect();
        let band = match Vec::from_iter((0..operands.len()).filter(|&operand| is_own(operand)))[..] {
            [only] => {
                operands[only].binding.as_ref().filter(|binding| binding.is_band).map(|binding| binding.name.clone())
            }
            _ => None,
        };
        Ok(Some(VariableResult { dataset, evaluated, operands, changed, band }))
    }
}

/// Whether one of these names means the variable at `path`.
fn is_named(dataset: &Dataset, path: &VariablePath, names: &[&str]) -> bool {
    names.iter().any(|name| dataset.resolve(path, name).as_ref() == Some(path))
}

/// Makes the other variables along dimensions that have changed follow the data, and leaves out those that cannot.
/// Refuses data that still has such a dimension.
fn update_stale(
    context: &mut Context,
    (input, result): (&Dataset, &mut Dataset),
    changes: &DimensionChanges,
    replaced: &HashSet<VariablePath>,
    guides: &[Guide],
) -> Result<()> {
    let (mut still_used, is_main) = (HashSet::new(), input.main_data_test());
    for (path, variable) in result.data_variables().filter(|(_, variable)| is_main(variable)) {
        for name in variable.dimension_names() {
            let change = changes.get(&(split(path).0.to_owned(), name.to_owned()));
            if change == Some(&DimensionChange::Altered) && !replaced.contains(path) {
                let path = printable(path);
                let why = format!("{path} would be carried over, but the expression changes its dimension {name:?}");
                return Err(Error::usage(format!("{why}; leave it out with --drop {path}")));
            }
            still_used.extend(
                ancestors(split(path).0)
                    .filter(|_| change != Some(&DimensionChange::Altered))
                    .map(|folder| (folder, name)),
            );
        }
    }
    let changed: HashSet<_> = changes
        .keys()
        .flat_map(|(folder, name)| ancestors(folder).map(move |folder| (folder, name.as_str())))
        .collect();
    let is_stale = |path: &VariablePath, variable: &Variable| {
        let mut keys = variable.dimension_names().map(|name| (split(path).0, name));
        !is_main(variable)
            && !replaced.contains(path)
            && keys.any(|key| changed.contains(&key) && !still_used.contains(&key))
    };
    let mut stale: HashSet<VariablePath> = result
        .variables
        .iter()
        .filter(|(path, variable)| is_stale(path, variable))
        .map(|(path, _)| path.clone())
        .collect();
    let bounds: HashSet<VariablePath> = stale.iter().filter_map(|path| result.bounds(path)).collect();
    let mut followers = Vec::new();
    for (path, variable) in input.variables.iter().filter(|(path, _)| stale.contains(*path)) {
        let is_changed = |name: &&str| changed.contains(&(split(path).0, *name));
        let leads = |guide: &&Guide| {
            variable.dimension_names().filter(is_changed).all(|name| guide.changed.iter().any(|own| own == name))
        };
        if let Some(guide) = guides.iter().find(leads).filter(|_| variable.role != Role::Structure) {
            followers.extend(guide.lead(context, input, path)?.map(|follower| (path.clone(), Arc::new(follower))));
        }
    }
    stale.retain(|path| followers.iter().all(|(follower, _)| follower != path));
    for (path, _) in followers.iter().filter(|(_, follower)| follower.role == Role::Coordinate) {
        // The coordinate of a lost dimension stays one only if the data names it.
        let name = split(path).1;
        let is_along = |data: &&VariablePath| {
            input.variables.get(*data).is_some_and(|old| old.is_data() && old.dimension_names().any(|own| own == name))
        };
        for data in replaced.iter().filter(is_along) {
            roles::add_coordinate(&mut Arc::make_mut(&mut result.variables[data]).attributes, name);
        }
    }
    result.variables.extend(followers);
    for path in stale.difference(&bounds).filter(|path| result.variables[*path].dimension_names().ne([split(path).1])) {
        context.warn(format!(
            "{} is left out: it is not data, and the expression changes its dimensions",
            printable(path)
        ));
    }
    result.variables.retain(|path, _| !stale.contains(path));
    let is_gone = |folder: &str, name: &str| crate::dataset::candidates(folder, name).any(|path| stale.contains(&path));
    for (path, variable) in result.variables.iter_mut().filter(|_| !stale.is_empty()) {
        roles::drop_links(variable, |name| is_gone(split(path).0, name));
    }
    for (path, group) in result.groups.iter_mut().filter(|_| !stale.is_empty()) {
        roles::drop_references(&mut Arc::make_mut(group).attributes, |name| is_gone(path, name));
    }
    Ok(())
}

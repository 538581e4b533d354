//! `--select`: works out which positions a selection takes from each variable.

mod partial;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};

use self::partial::Selected;
use super::by_label;
use crate::dataset::{ARRAY, Dataset, Dimension, Variable, VariablePath};
use crate::expr::{self, AxisMap, Dim, Expression, LabelQuery, Origin, Pick, Picks, Scope, Selection, nearest};
use crate::ops::Context;
use crate::ops::coordinates::names;
use crate::source::Sources;

/// Refuses a name that is not a dimension of any of the datasets.
pub(crate) fn check_dimensions<'a>(
    flag: &str,
    names: impl IntoIterator<Item = &'a str>,
    datasets: &[&Dataset],
) -> Result<()> {
    let variables = datasets.iter().flat_map(|dataset| dataset.members());
    let known: BTreeSet<&str> = variables.flat_map(|(_, variable)| variable.dimension_names()).collect();
    let Some(name) = names.into_iter().find(|name| !known.contains(name)) else { return Ok(()) };
    Err(Error::usage(match nearest(name, known.iter().copied()) {
        Some(near) => format!("{flag}: there is no dimension {name:?}; did you mean {near:?}?"),
        None if known.is_empty() => {
            format!("{flag}: the dimensions have no names, so give positions in place of {name:?}")
        }
        None => format!("{flag}: there is no dimension {name:?}, only {known:?}"),
    }))
}

pub(crate) struct PositionSelector<'a> {
    selection: &'a Selection,
    /// The dimensions that a selection by position is written for: those of the first data variable that has the most.
    positional: Vec<Dimension>,
    /// The dimensions chosen like `positional`, but only among variables with dimension names. An operand without names
    /// borrows these, lined up at the end.
    named: Vec<Dimension>,
}

/// A variable's dimensions as a selection counts them, which in a pyramid is at full size.
fn counted(variable: &Variable) -> Vec<Dimension> {
    variable.dims.iter().map(Dimension::counted).cloned().collect()
}

fn has_names(dims: &[Dimension]) -> bool {
    dims.iter().any(|dim| dim.name.is_some())
}

impl<'a> PositionSelector<'a> {
    pub fn new(selection: &'a Selection, inputs: &[Dataset]) -> Result<Self> {
        check_dimensions("--select", selection.names(), &Vec::from_iter(inputs))?;
        let widest = |among: fn(&&Variable) -> bool| {
            let variables = inputs.iter().flat_map(Dataset::members).map(|(_, variable)| &**variable).filter(among);
            variables
                .rev()
                .max_by_key(|variable| (variable.is_data(), variable.dims.len()))
                .map(counted)
                .unwrap_or_default()
        };
        Ok(Self { selection, positional: widest(|_| true), named: widest(|variable| has_names(&variable.dims)) })
    }

    /// What the selection takes from each dimension of each variable of each dataset. The datasets are the operands of
    /// `expressions`, if there are any.
    pub fn all_picks(
        &self,
        context: &mut Context,
        datasets: &[Dataset],
        expressions: &[Expression],
    ) -> Result<Vec<Vec<Vec<Pick>>>> {
        let (lengths, mut all, mut operands) = (OperandLengths::of(datasets), Vec::new(), Vec::new());
        for dataset in datasets {
            let Some(array) = dataset.variables.get(ARRAY) else {
                let selected = dataset.variables.keys().map(|path| self.picks(context, dataset, path, &lengths));
                let selected = selected.collect::<Result<Vec<_>>>()?;
                if dataset.binding.is_none() {
                    partial::check_group(dataset, &selected)?;
                }
                all.push(selected.into_iter().map(|selected| selected.picks).collect());
                continue;
            };
            // An array's coordinates follow it by name.
            let own = self.picks(context, dataset, ARRAY, &lengths)?;
            let follow = |dim: &Dimension| {
                let same = |other: &Dimension| dim.name.is_some() && (&other.name, other.len) == (&dim.name, dim.len);
                array.dims.iter().position(same).map_or(Pick::all(dim.len), |axis| own.picks[axis])
            };
            let picks = |(path, variable): (&VariablePath, &Arc<Variable>)| match path.is_array() {
                true => own.picks.clone(),
                false => variable.dims.iter().map(follow).collect(),
            };
            all.push(dataset.variables.iter().map(picks).collect());
            operands.extend(dataset.binding.as_ref().map(|binding| (binding.name.as_str(), &**array, own)));
        }
        partial::check_results(expressions, operands.iter().map(|(name, array, own)| (*name, *array, own)))?;
        Ok(all)
    }

    /// What the selection takes from each dimension of the variable at `path`.
    fn picks(
        &self,
        context: &mut Context,
        dataset: &Dataset,
        path: &VariablePath,
        lengths: &OperandLengths,
    ) -> Result<Selected> {
        let (variable, is_operand) = (&dataset.variables[path], dataset.binding.is_some());
        let own = counted(variable);
        let (frame, is_own) = match (self.selection.is_positional(), is_operand && !has_names(&own)) {
            (true, _) => (&self.positional, false),
            (false, true) if !self.named.is_empty() => (&self.named, false),
            (false, _) => (&own, true),
        };
        // Each own dimension's place in the frame: by name, else one to one, else for an operand lined up at the end.
        let by_name = !is_own && own.iter().chain(frame).all(|dim| dim.name.is_some());
        let place = |axis: usize| match by_name {
            true if frame.get(axis).is_some_and(|dim| dim.name == own[axis].name) => Some(axis),
            true => frame.iter().position(|dim| dim.name == own[axis].name),
            false if own.len() == frame.len() || is_operand => (axis + frame.len()).checked_sub(own.len()),
            false => None,
        };
        let places: Vec<_> = (0..own.len()).map(place).collect();
        // The selection is read against the variable's own lengths, but where it is broadcast against the others'.
        let stretched = |(axis, dim): (usize, &Dimension)| {
            let len = if dim.len == 1 { lengths.longest(frame, axis) } else { dim.len };
            Dim::new(len, dim.name.clone())
        };
        let mut dims: Vec<Dim> = frame.iter().enumerate().map(stretched).collect();
        for (axis, place) in places.iter().enumerate() {
            let Some(dim) = place.map(|place| &mut dims[place]) else { continue };
            dim.len = if own[axis].len == 1 { dim.len.max(lengths.longest(&own, axis)) } else { own[axis].len };
            if dim.len == own[axis].len {
                dim.origins.push(Origin { operand: 0, axis, map: AxisMap::IDENTITY });
            }
        }
        let scope = VariableLabels { sources: &context.sources, dataset, path, dims: &own };
        let Picks { picks, clipped } =
            expr::picks(&scope, &dims, self.selection).map_err(|error| error.at("--select"))?;
        for (place, (Dim { name, len, .. }, pick)) in dims.iter().zip(&picks).enumerate() {
            let name = || name.as_ref().map_or("an axis".to_owned(), |name| format!("{name:?}"));
            let what = match pick.taken().1 {
                0 if *len > 0 => format!("takes nothing along {}, of length {len}", name()),
                count if clipped.contains(&place) => {
                    format!("goes past the end of {}, of length {len}, and takes {count}", name())
                }
                _ => continue,
            };
            context.warn(format!("--select {what}; it counts positions, not coordinate values"));
        }
        let cuts = |place: usize| picks[place] != Pick::all(dims[place].len);
        let is_passed_over = self.selection.is_positional()
            && (0..dims.len()).any(cuts)
            && !places.iter().flatten().any(|&place| cuts(place));
        let pick = |(dim, place): (&Dimension, Option<usize>)| {
            let Some(place) = place.filter(|&place| cuts(place)) else {
                return Pick::all(dim.len);
            };
            match picks[place] {
                pick if dim.is_scaled() => dim.covering(pick),
                pick if dim.len == dims[place].len => pick,
                Pick::At(_) => Pick::At(0),
                Pick::Slice { .. } => Pick::all(1),
            }
        };
        Ok(Selected { picks: variable.dims.iter().zip(places).map(pick).collect(), is_passed_over })
    }
}

/// The greatest length that the operands of the expressions have along each dimension.
#[derive(Default)]
struct OperandLengths<'a> {
    by_name: HashMap<&'a str, u64>,
    /// The lengths by the distance from the last dimension: among all operands, and among those that lack a name for
    /// some dimension.
    from_end: HashMap<usize, u64>,
    unnamed_from_end: HashMap<usize, u64>,
}

impl<'a> OperandLengths<'a> {
    fn of(datasets: &'a [Dataset]) -> Self {
        let mut lengths = Self::default();
        let raise = |known: &mut u64, len: u64| *known = len.max(*known);
        for (_, array) in datasets.iter().filter(|dataset| dataset.binding.is_some()).flat_map(Dataset::members) {
            let is_named = array.dims.iter().all(|dim| dim.name.is_some());
            for (distance, dim) in array.dims.iter().rev().enumerate() {
                raise(lengths.from_end.entry(distance).or_default(), dim.len);
                match dim.name.as_deref().filter(|_| is_named) {
                    Some(name) => raise(lengths.by_name.entry(name).or_default(), dim.len),
                    None => raise(lengths.unnamed_from_end.entry(distance).or_default(), dim.len),
                }
            }
        }
        lengths
    }

    /// The length that one of `dims` would be broadcast to.
    fn longest(&self, dims: &[Dimension], axis: usize) -> u64 {
        let (distance, is_named) = (dims.len() - 1 - axis, dims.iter().all(|dim| dim.name.is_some()));
        let lengths = match dims[axis].name.as_deref().filter(|_| is_named) {
            Some(name) => [self.by_name.get(name), self.unnamed_from_end.get(&distance)],
            None => [self.from_end.get(&distance), None],
        };
        lengths.into_iter().flatten().copied().fold(1, u64::max)
    }
}

struct VariableLabels<'a> {
    sources: &'a Sources,
    dataset: &'a Dataset,
    path: &'a VariablePath,
    dims: &'a [Dimension],
}

impl Scope for VariableLabels<'_> {
    fn labels(&self, _operand: usize, axis: usize) -> Result<Arc<[String]>> {
        names::labels(self.sources, self.dataset, self.path, &self.dims[axis])
    }

    fn find_labels(&self, dim: &Dim, query: LabelQuery) -> Result<Option<Pick>> {
        let Some(origin) = dim.origins.first() else { return Ok(None) };
        if self.dataset.variables[self.path].is_scaled() {
            return Err(Error::usage("in a pyramid, labels other than channels' are for --sel"));
        }
        let labelling = by_label::labelling_along(self.sources, (self.dataset, self.path), &self.dims[origin.axis])?;
        labelling.map(|labelling| by_label::find_subscript(&labelling, query)).transpose()
    }
}

//! Scalar coordinates that differ between the inputs. Each gets the dimensions along which it varies.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use indexmap::IndexMap;
use zarr_convert_kernels::error::{Error, Result};

use super::JoinMode;
use super::assemble::Assembly;
use super::input::spread;
use super::label::{Labels, SortedLabels};
use super::small::Elements;
use crate::dataset::{Dataset, Dimension, Role, Variable, VariablePath};
use crate::expr::AxisMap;
use crate::ops::Context;
use crate::ops::coordinates::compare::Coordinate;
use crate::region;
use crate::source::InputRun;

/// Whether the coordinate at `path` is a scalar, or holds the bounds of one.
pub(super) fn is_scalar(dataset: &Dataset, path: &VariablePath) -> bool {
    let variable = &dataset.variables[path];
    let is_bounded = |(own, _): (&VariablePath, _)| dataset.bounds(own).as_ref() == Some(path);
    match variable.dims.len() {
        0 => matches!(variable.role, Role::Coordinate | Role::Other) && variable.georeference.crs.is_none(),
        1 => dataset.variables.iter().filter(|(_, own)| own.dims.is_empty()).any(is_bounded),
        _ => false,
    }
}

/// Makes the inputs' own scalar `name`, once it is joined, the coordinate of the `len` positions of the pattern's field
/// of that name. Returns false if they have none.
pub(super) fn label_field(
    context: &Context,
    variables: &mut IndexMap<VariablePath, Arc<Variable>>,
    (name, len): (&str, u64),
) -> Result<bool> {
    let Some(own) = variables.get(&VariablePath::member(name)).cloned() else { return Ok(false) };
    if own.dims.is_empty() && len == 1 {
        let is_own = |path: &VariablePath| **path == *name || own.bounds.iter().any(|bounds| **path == **bounds);
        variables.iter_mut().filter(|(path, _)| is_own(path)).for_each(|(_, variable)| spread(variable, name, 1));
        return Ok(true);
    }
    if own.dimension_names().eq([name])
        && let Ok(labels) = SortedLabels::new(Labels::Read(Coordinate::read(&context.sources, &own)?.into(), None))
        && BTreeSet::from_iter((0..len).map(|position| labels.at(position))).len() as u64 == len
    {
        return Ok(true);
    }
    Err(Error::data(format!(
        "the inputs have their own {name:?}, and it does not have one value for each {{{name}}} in their names; \
         to go by the names, call the field something else"
    )))
}

impl Assembly<'_> {
    /// The stacked dimensions, and then the joined one.
    fn join_dimensions(&self) -> Vec<Dimension> {
        let stacked = self.join.stacked.iter().map(|(name, labels)| (name, labels.len() as u64));
        let joined = self.join.axes.dimension.iter().map(|name| (name, self.order.len));
        stacked.chain(joined).map(|(name, len)| Dimension::new(Some(name.clone()), len)).collect()
    }

    /// A scalar's values along the join's dimensions for which `varies` is true. Fails with the numbers of two inputs
    /// if they differ along another.
    fn scalar_elements(&self, place: usize, varies: &[bool]) -> Result<Elements<'_>, [usize; 2]> {
        let (cells, is_along) = (self.join.cells(), varies.get(self.join.stacked.len()) == Some(&true));
        let kept: region::Region =
            cells.iter().zip(varies).map(|(all, &varies)| if varies { all.clone() } else { 0..1 }).collect();
        let len = if is_along { self.order.len } else { 1 };
        let runs = self.runs(place).filter_map(|(cell, run)| {
            let index =
                region::nth(&cells, cell).into_iter().zip(varies).map(|(at, &varies)| if varies { at } else { 0 });
            let first = region::ordinal(&kept, &Vec::from_iter(index)) * len;
            let (start, len) = if is_along { (first + run.start, run.len) } else { (first, 1) };
            let map = AxisMap { start: 0, step: 0, repeat: 1 };
            Some((InputRun { start, len, input: run.input, map }, self.values(run.input, place)?))
        });
        let own = region::product(self.join.references[place].variable.shape());
        Elements::new([1, region::volume(&kept) * len, own], runs)
    }

    /// The dimensions and the elements of each scalar that varies, with the index of its reference.
    pub(super) fn stacked_scalars(&self) -> Result<Vec<(usize, Vec<Dimension>, Elements<'_>)>> {
        let (dims, references) = (self.join_dimensions(), &self.join.references);
        let is_scalar = |&place: &usize| self.join.modes[place] == JoinMode::Scalar;
        // Bounds get the dimensions of their coordinate.
        let bounds: HashMap<usize, usize> = (0..references.len())
            .filter_map(|place| {
                Some((place, references.get_index_of(&self.first.bounds(references.get_index(place)?.0)?)?))
            })
            .filter(|(place, bounds)| is_scalar(place) && is_scalar(bounds))
            .collect();
        let mut stacked = Vec::new();
        for place in (0..references.len()).filter(is_scalar).filter(|place| bounds.values().all(|own| own != place)) {
            let places = Vec::from_iter(std::iter::once(place).chain(bounds.get(&place).copied()));
            let fits = |varies: &[bool]| places.iter().all(|&place| self.scalar_elements(place, varies).is_ok());
            if fits(&vec![false; dims.len()]) {
                continue;
            }
            let mut varies = vec![true; dims.len()];
            for axis in 0..dims.len() {
                varies[axis] = false;
                varies[axis] = !fits(&varies);
            }
            for &place in &places {
                let elements =
                    self.scalar_elements(place, &varies).map_err(|inputs| self.conflict_error(place, inputs))?;
                let new = dims.iter().zip(&varies).filter(|(_, varies)| **varies).map(|(dim, _)| dim);
                stacked.push((place, new.chain(&references[place].variable.dims).cloned().collect(), elements));
            }
        }
        Ok(stacked)
    }
}

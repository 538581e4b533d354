//! What `--select` takes from each array.

use super::Planner;
use super::inputs::Input;
use crate::conventions::{geo, ome};
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::expr::{Compiler, Dim, Pick, Selection, Value, nearest};

impl Planner<'_> {
    /// A whole array's stored values, read as `dtype`.
    pub(super) fn load(&self, compiler: &mut Compiler, input: usize, dtype: DType) -> Value {
        compiler.load(input, dtype, &self.inputs[input].array.meta.shape, &self.inputs[input].dimensions)
    }

    /// Refuses a name that is no dimension of any input.
    pub(super) fn check_dimensions<'n>(&self, flag: &str, names: impl IntoIterator<Item = &'n str>) -> Result<()> {
        let known = || self.inputs.iter().flat_map(|input| input.dimensions.iter().flatten()).map(String::as_str);
        let Some(name) = names.into_iter().find(|name| !known().any(|known| known == *name)) else { return Ok(()) };
        let known = std::collections::BTreeSet::from_iter(known());
        Err(Error::usage(match nearest(name, known.iter().copied()) {
            Some(near) => format!("{flag}: there is no dimension {name:?}; did you mean {near:?}?"),
            None if known.is_empty() => {
                format!("{flag}: the dimensions have no names, so give positions in place of {name:?}")
            }
            None => format!("{flag}: there is no dimension {name:?}, only {known:?}"),
        }))
    }

    /// The array that a selection by position is written for: the first data variable of the most dimensions.
    pub(super) fn reference(&self) -> usize {
        self.foremost(|_| true).unwrap_or(0)
    }

    fn foremost(&self, among: impl Fn(&usize) -> bool) -> Option<usize> {
        (0..self.inputs.len())
            .rev()
            .filter(among)
            .max_by_key(|&n| (self.inputs[n].is_data, self.inputs[n].dimensions.len()))
    }

    /// The y and x axes of an array, unless it is no map and others are.
    pub(super) fn plane_axes(&self, input: usize) -> Option<[usize; 2]> {
        let is_map = |input: &Input| geo::is_map(&input.dimensions, &input.array.meta.attributes);
        let source = &self.inputs[input];
        geo::plane(&source.dimensions)
            .filter(|_| is_map(source) || self.inputs.iter().all(|other| !other.is_data || !is_map(other)))
    }

    /// Level 0 of the image that a level, or a label image's level, belongs to.
    fn finest(&self, input: usize) -> Option<usize> {
        let level = self.inputs[input].level.as_ref().filter(|_| !self.inputs[input].path.is_empty())?;
        let dataset = self.datasets.iter().find(|dataset| dataset.inputs.contains(&input))?;
        let members = &self.inputs[dataset.inputs.clone()];
        let labelled =
            level.image.rsplit_once("labels/").filter(|_| level.is_label).map(|(image, _)| image.trim_end_matches('/'));
        let finest = labelled.and_then(|image| dataset.images.get(image)).unwrap_or(&level.finest);
        members.binary_search_by(|member| member.path.cmp(finest)).ok().map(|n| dataset.inputs.start + n)
    }

    pub(super) fn picks(&self, compiler: &mut Compiler, input: usize, selection: &Selection) -> Result<Vec<Pick>> {
        let finest = self.finest(input);
        // An operand without names takes those of a named one that it lines up with.
        let is_named = |n: &usize| self.inputs[*n].dimensions.iter().any(Option::is_some);
        let borrows = !self.job.expressions.is_empty() && !is_named(&input);
        let lender = borrows.then(|| self.foremost(is_named)).flatten();
        let basis = finest.unwrap_or(if selection.is_positional() { self.reference } else { lender.unwrap_or(input) });
        let (own, mut dims) =
            (self.load(compiler, input, DType::Bool).dims, self.load(compiler, basis, DType::Bool).dims);
        let by_name = own.iter().chain(&dims).all(|dim| dim.name.is_some());
        let same_rank = own.len() == dims.len();
        // Each axis's place in the basis. Without names, an operand of fewer dimensions lines up at the end.
        let place = |axis: usize| match by_name && basis != input {
            true => dims.iter().position(|dim| dim.name == own[axis].name),
            false if same_rank => Some(axis),
            false if self.job.expressions.is_empty() => None,
            false => (axis + dims.len()).checked_sub(own.len()),
        };
        let places: Vec<_> = (0..own.len()).map(place).collect();
        for (dim, place) in own.iter().zip(&places).filter(|(dim, _)| finest.is_none() && dim.len != 1) {
            place.iter().for_each(|&place| dims[place] = Dim { name: dims[place].name.clone(), ..dim.clone() });
        }
        let picks = compiler.picks(&dims, selection).map_err(|error| error.at("--select"))?;
        for (dim, _) in dims.iter().zip(&picks).filter(|(dim, pick)| dim.len > 0 && pick.taken().1 == 0) {
            let name = dim.name.as_ref().map_or("an axis".to_owned(), |name| format!("{name:?}"));
            self.warn(format!(
                "--select takes nothing along {name}, of length {}; it counts positions, not coordinate values",
                dim.len
            ));
        }
        let scale = |input: usize, axis: usize| self.inputs[input].level.as_ref()?.scale.as_ref()?.get(axis).copied();
        let pick = |(axis, place): (usize, Option<usize>)| {
            let len = own[axis].len;
            let Some(place) = place.filter(|&place| picks[place] != Pick::all(dims[place].len)) else {
                return Pick::all(len);
            };
            if finest.is_some_and(|finest| finest == input) || (finest.is_none() && len == dims[place].len) {
                return picks[place];
            }
            let stated = scale(input, axis).zip(scale(basis, place)).map(|(own, finest)| own / finest);
            let factor = stated.filter(|factor| factor.is_normal() && *factor > 0.0);
            ome::coarsen(picks[place], factor.unwrap_or(dims[place].len as f64 / len as f64), len)
        };
        Ok(places.into_iter().enumerate().map(pick).collect())
    }
}

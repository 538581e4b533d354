//! Refuses to line up operands that lie in different places.

use std::collections::{HashMap, HashSet};

use zarr_convert_kernels::error::{Error, Result};

use super::{Meeting, Mismatch, Placement, align, start_and_step};
use crate::dataset::{ARRAY, Dataset, Dimension, Grid, Variable};
use crate::expr::{Alignment, Locator, Origin};
use crate::ops::coordinates::compare::{Coordinate, are_one_array};
use crate::source::Sources;

pub(crate) struct Aligner<'a> {
    sources: &'a Sources,
    operands: &'a [Dataset],
    grids: &'a [Grid],
    /// For each axis, the operand that others were last aligned with, and its coordinate. A long sum aligns every
    /// operand with the first, whose coordinates are then read only once.
    cache: HashMap<usize, (usize, Coordinate)>,
}

impl<'a> Aligner<'a> {
    pub fn new(sources: &'a Sources, operands: &'a [Dataset], grids: &'a [Grid]) -> Self {
        Self { sources, operands, grids, cache: HashMap::new() }
    }

    /// Checks the alignments, and returns each operand and axis along which slices of one grid meet at different
    /// places, as in `a[1:] - a[:-1]`.
    pub fn check(&mut self, alignments: impl IntoIterator<Item = Alignment>) -> Result<HashSet<(usize, usize)>> {
        let mut shifted = HashSet::new();
        for alignment @ Alignment { kept, other, .. } in alignments {
            let is_one_grid = match alignment.reference {
                Locator::Crs => self.check_crs(alignment).map(|()| false),
                Locator::Coordinate => self.check_coordinates(alignment),
                Locator::Transform => self.check_transforms(alignment),
            }?;
            if is_one_grid && kept.map != other.map && kept.map.repeat == other.map.repeat {
                shifted.insert((kept.operand, kept.axis));
            }
        }
        Ok(shifted)
    }

    fn array(&self, origin: Origin) -> &'a Variable {
        &self.operands[origin.operand].variables[ARRAY]
    }

    fn dimension(&self, origin: Origin) -> &'a Dimension {
        &self.array(origin).dims[origin.axis]
    }

    fn coordinate(&self, origin: Origin) -> Result<Option<&'a Variable>> {
        Ok(self.operands[origin.operand].coordinate(ARRAY, self.dimension(origin))?.map(|found| &**found))
    }

    fn meeting(&self, Alignment { len, kept, other, .. }: Alignment) -> Meeting {
        Meeting::Along { kind: self.dimension(kept).axis.kind, maps: [kept.map, other.map], len }
    }

    fn check_crs(&self, Alignment { kept, other, .. }: Alignment) -> Result<()> {
        let [one, two] = [kept, other].map(|origin| Placement::of_crs(self.grids[origin.operand].crs.clone()));
        let Err(Mismatch::Crs([first, second])) = align(&one, &two, Meeting::WHOLE) else { return Ok(()) };
        Err(Error::data(format!(
            "{} has the CRS {first} and {} has {second}, so their pixels are in different places; reproject one first",
            self.array(kept).subject,
            self.array(other).subject
        )))
    }

    /// Refuses coordinates that differ. Returns true if both operands have the same stored coordinate.
    fn check_coordinates(&mut self, alignment @ Alignment { kept, other, .. }: Alignment) -> Result<bool> {
        let (Some(first), Some(second)) = (self.coordinate(kept)?, self.coordinate(other)?) else { return Ok(false) };
        if are_one_array(self.sources, first, second) {
            return Ok(true);
        }
        if self.cache.get(&kept.axis).is_none_or(|(operand, _)| *operand != kept.operand) {
            self.cache.insert(kept.axis, (kept.operand, Coordinate::read(self.sources, first)?));
        }
        let theirs = Coordinate::read(self.sources, second)?;
        let [one, two] = [&self.cache[&kept.axis].1, &theirs].map(Placement::of_values);
        match align(&one, &two, self.meeting(alignment)) {
            Err(Mismatch::Values { position }) => Err(grid_mismatch(format!(
                "the coordinates {} and {} differ at position {position}",
                first.subject, second.subject
            ))),
            _ => Ok(false),
        }
    }

    /// Refuses transforms that put pixels in different places. Returns true if both operands have the same transform.
    /// Where both have coordinates, the coordinates decide.
    fn check_transforms(&self, alignment @ Alignment { kept, other, .. }: Alignment) -> Result<bool> {
        let transforms = [kept, other].map(|origin| self.grids[origin.operand].transform);
        let kind = self.dimension(kept).axis.kind;
        let have_coordinates = self.coordinate(kept)?.is_some() && self.coordinate(other)?.is_some();
        if have_coordinates || kind != self.dimension(other).axis.kind {
            return Ok(false);
        }
        let [first, second] = transforms.map(|transform| transform.map(|transform| start_and_step(transform, kind)));
        if first == second {
            return Ok(true);
        }
        let [one, two] =
            transforms.map(|transform| Placement { grid: Grid { crs: None, transform }, ..Placement::default() });
        if align(&one, &two, self.meeting(alignment)).is_err() {
            let (first, second) = (&self.array(kept).subject, &self.array(other).subject);
            return Err(grid_mismatch(format!(
                "the transforms of {first} and {second} put their pixels in different places"
            )));
        }
        Ok(false)
    }
}

fn grid_mismatch(why: String) -> Error {
    Error::data(format!(
        "{why}, so the operands are not on one grid; regrid one, or subscript them to the part that they share"
    ))
}

//! Refuses to line up operands that lie in different places.

use std::collections::{HashMap, HashSet};

use zarr_convert_kernels::error::{Error, Result};

use crate::conventions::crs::Crs;
use crate::conventions::geo::{self, Affine};
use crate::dataset::{ARRAY, AxisKind, Dataset, Dimension, Variable};
use crate::expr::{Alignment, Origin, Reference};
use crate::ops::coordinates::compare::{Coordinate, are_one_array};
use crate::source::Sources;

/// Two pixels are in one place if their centres are closer than this share of a pixel.
const PIXEL_TOLERANCE: f64 = 0.01;

/// Where an operand lies on the Earth.
pub(crate) struct Placement {
    pub crs: Option<Crs>,
    pub transform: Option<Affine>,
}

impl Placement {
    pub fn of(operand: &Dataset) -> Self {
        Self { crs: Crs::of(operand, ARRAY), transform: geo::transform(operand, ARRAY) }
    }
}

pub(crate) struct Aligner<'a> {
    sources: &'a Sources,
    operands: &'a [Dataset],
    placements: &'a [Placement],
    /// By axis. A long sum lines up every operand with the first, whose coordinates are read once.
    kept: HashMap<usize, (usize, Coordinate)>,
}

impl<'a> Aligner<'a> {
    pub fn new(sources: &'a Sources, operands: &'a [Dataset], placements: &'a [Placement]) -> Self {
        Self { sources, operands, placements, kept: HashMap::new() }
    }

    /// Gives each operand and axis along which slices of one grid meet at different places, as in `a[1:] - a[:-1]`.
    pub fn check(&mut self, alignments: impl IntoIterator<Item = Alignment>) -> Result<HashSet<(usize, usize)>> {
        let mut shifted = HashSet::new();
        for alignment @ Alignment { kept, other, .. } in alignments {
            let is_one_grid = match alignment.reference {
                Reference::Crs => self.check_crs(alignment).map(|()| false),
                Reference::Coordinate => self.check_coordinates(alignment),
                Reference::Transform => self.check_transforms(alignment),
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

    fn check_crs(&self, Alignment { kept, other, .. }: Alignment) -> Result<()> {
        let [first, second] = [kept, other].map(|origin| self.placements[origin.operand].crs.as_ref());
        let Some((first, second)) = first.zip(second).filter(|(first, second)| first.differs(second)) else {
            return Ok(());
        };
        Err(Error::data(format!(
            "{} has the CRS {first} and {} has {second}, so their pixels are in different places; reproject one first",
            self.array(kept).subject,
            self.array(other).subject
        )))
    }

    /// True if both have the same stored coordinate.
    fn check_coordinates(&mut self, Alignment { len, kept, other, .. }: Alignment) -> Result<bool> {
        let (Some(first), Some(second)) = (self.coordinate(kept)?, self.coordinate(other)?) else { return Ok(false) };
        if are_one_array(self.sources, first, second) {
            return Ok(true);
        }
        if self.kept.get(&kept.axis).is_none_or(|(operand, _)| *operand != kept.operand) {
            self.kept.insert(kept.axis, (kept.operand, Coordinate::read(self.sources, first)?));
        }
        let theirs = Coordinate::read(self.sources, second)?;
        match self.kept[&kept.axis].1.first_difference(&theirs, [kept.map, other.map], len) {
            Some(at) => Err(not_one_grid(format!(
                "the coordinates {} and {} differ at position {at}",
                first.subject, second.subject
            ))),
            None => Ok(false),
        }
    }

    /// True if both have the same transform. Where both have coordinates, those decide.
    fn check_transforms(&self, Alignment { len, kept, other, .. }: Alignment) -> Result<bool> {
        let [first, second] = [kept, other].map(|origin| self.placements[origin.operand].transform.unwrap_or_default());
        let kind = self.dimension(kept).kind;
        if (self.coordinate(kept)?.is_some() && self.coordinate(other)?.is_some()) || kind != self.dimension(other).kind
        {
            return Ok(false);
        }
        // The map coordinate that changes most along this axis, at its start and for each pixel.
        let along = |[a, _, c, _, e, f]: Affine| if kind == AxisKind::X { (c, a) } else { (f, e) };
        if along(first) == along(second) {
            return Ok(true);
        }
        let centre =
            |transform, origin: Origin, i| along(transform).0 + along(transform).1 * (origin.map.at(i) as f64 + 0.5);
        let tolerance = along(second).1.abs() * if other.map.repeat > kept.map.repeat { 0.5 } else { PIXEL_TOLERANCE };
        let is_apart = |i| (centre(first, kept, i) - centre(second, other, i)).abs() > tolerance;
        if len > 0 && [0, len - 1].into_iter().any(is_apart) {
            let (first, second) = (&self.array(kept).subject, &self.array(other).subject);
            return Err(not_one_grid(format!(
                "the transforms of {first} and {second} put their pixels in different places"
            )));
        }
        Ok(false)
    }
}

fn not_one_grid(why: String) -> Error {
    Error::data(format!(
        "{why}, so the operands are not on one grid; regrid one, or subscript them to the part that they share"
    ))
}

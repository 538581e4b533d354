//! The pyramid metadata of variables and dimensions. Only the readers and the modules for pyramids look inside these
//! types. Other code asks the methods here.

use std::sync::Arc;

use super::{Dataset, Dimension, Variable, VariablePath};
use crate::expr::{AxisMap, Pick};

/// The OME image that a variable is a level of.
#[derive(Clone, Debug)]
pub(crate) struct ImageLevel {
    /// The path of the image's group.
    pub image: String,
    pub is_level_zero: bool,
    pub is_label: bool,
    /// The number of lower levels that the image had. Set on level 0 once they are dropped or the image's axes change.
    pub old_levels: Option<usize>,
    /// True if the image's display windows are to be measured from the result.
    pub needs_windows: bool,
}

impl ImageLevel {
    pub fn new(image: String, is_level_zero: bool) -> Self {
        Self { image, is_level_zero, is_label: false, old_levels: None, needs_windows: false }
    }
}

/// How a dimension differs between the levels.
#[derive(Clone, Debug, Default)]
pub(crate) struct DimensionLevels {
    /// The link to level 0. Set on the lower levels, because a selection is written in level 0's indices.
    pub level_zero: Option<LevelZero>,
    /// How each lower level shrank this dimension. Set on level 0 if the lower levels are to be made again.
    pub steps: Arc<[LevelStep]>,
}

impl DimensionLevels {
    /// A copy without the link to level 0, for a dimension whose positions no longer follow level 0's.
    pub fn unscaled(&self) -> Self {
        Self { level_zero: None, steps: self.steps.clone() }
    }
}

/// What one level of a pyramid does to a dimension of the level before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LevelStep {
    pub factor: u64,
    /// The dimension's lengths before and after the step. Other writers may round an odd length down.
    pub from: u64,
    pub to: u64,
    /// True if both levels start at one position, as where a writer states no translations.
    pub keeps_start: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct LevelZero {
    /// The same dimension in level 0.
    pub dimension: Arc<Dimension>,
    /// How many elements of level 0 one element of the lower level spans.
    pub factor: f64,
}

impl Dimension {
    /// Whether selections count this dimension's positions at another resolution, that of [`Self::counted`].
    pub fn is_scaled(&self) -> bool {
        self.pyramid.level_zero.is_some()
    }

    /// How many positions of [`Self::counted`] one position stands for.
    pub fn block_len(&self) -> u64 {
        self.pyramid.level_zero.as_ref().map_or(1, |level_zero| level_zero.factor.round().max(1.0) as u64)
    }

    /// The dimension that selections are written for: the same one in level 0.
    pub fn counted(&self) -> &Self {
        self.pyramid.level_zero.as_ref().map_or(self, |level_zero| &level_zero.dimension)
    }

    /// The positions of this dimension that cover `pick`, which is a pick along [`Self::counted`].
    pub fn covering(&self, pick: Pick) -> Pick {
        self.pyramid.level_zero.as_ref().map_or(pick, |level_zero| coarsen(pick, level_zero.factor, self.len))
    }
}

impl Variable {
    /// Whether the variable is a lower level of an input's pyramid, or a label image.
    pub fn is_scaled(&self) -> bool {
        self.dims.iter().any(Dimension::is_scaled)
    }

    /// The path of the OME image that the variable belongs to.
    pub fn image_path(&self) -> Option<&str> {
        self.pyramid.as_ref().map(|level| &level.image[..])
    }

    /// The path of the variable's OME image, if the variable is its level 0.
    pub fn full_image_path(&self) -> Option<&str> {
        self.level_zero().map(|level| &level.image[..])
    }

    /// Whether the variable shows an OME image at less than full size.
    pub fn is_overview(&self) -> bool {
        self.pyramid.as_ref().is_some_and(|level| !level.is_level_zero)
    }

    /// The variable's pyramid metadata, if it is level 0 of an OME image.
    pub fn level_zero(&self) -> Option<&ImageLevel> {
        self.pyramid.as_ref().filter(|level| level.is_level_zero)
    }
}

impl Dataset {
    /// The path of the full level, if the whole dataset is one label image.
    pub fn label_image(&self) -> Option<&VariablePath> {
        let is_root_label = |level: &ImageLevel| level.is_label && level.image.is_empty();
        self.members().find(|(_, variable)| variable.level_zero().is_some_and(is_root_label)).map(|(path, _)| path)
    }
}

/// The elements of a level that cover `pick` of level 0, where each spans `factor` elements of level 0.
fn coarsen(pick: Pick, factor: f64, len: u64) -> Pick {
    // Scales are decimal fractions, so a whole ratio may come out slightly too small.
    let place = |index: u64| ((index as f64 / factor + 1e-6) as u64).min(len.saturating_sub(1));
    match pick {
        Pick::At(index) => Pick::At(place(index)),
        Pick::Slice { len: count, .. } if count == 0 || len == 0 => Pick::all(0),
        Pick::Slice { map, len: count } => {
            // In a finer level, the greater end takes all the elements that it spans.
            let end = |index: u64| {
                if factor < 1.0 { (((index + 1) as f64 / factor - 1e-6) as u64).min(len - 1) } else { place(index) }
            };
            let (first, last) = (map.at(0), map.at(count - 1));
            let (first, last) = if map.step > 0 { (place(first), end(last)) } else { (end(first), place(last)) };
            let len = first.abs_diff(last) / map.step.unsigned_abs() + 1;
            Pick::Slice { map: AxisMap { start: first, ..map }, len }
        }
    }
}

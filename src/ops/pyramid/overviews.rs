//! The lower levels of a TIFF, each half as high and half as wide as the one before.

use std::sync::Arc;

use zarr_convert_kernels::dtype::Kind;
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Downsample;

use super::recipe::{LevelRecipe, Method, as_stored, method_for};
use super::{Levels, coarser, map};
use crate::dataset::{Dataset, Variable, VariablePath};
use crate::ops::Context;
use crate::store::join;

pub(crate) struct Overviews {
    pub(in crate::ops) methods: Vec<(VariablePath, Method)>,
    /// The mask of all those variables.
    pub mask: Option<VariablePath>,
    /// The number of levels, the full one included.
    pub levels: usize,
}

impl Overviews {
    /// The path at which a level of the variable at `path` is stored.
    pub fn path(level: usize, path: &str) -> String {
        if level == 0 { path.to_owned() } else { join(&format!("overview {level}"), path) }
    }

    /// The method of each of a map's variables.
    pub(in crate::ops) fn methods(
        dataset: &Dataset,
        paths: &[VariablePath],
        asked: Option<Downsample>,
    ) -> Vec<(VariablePath, Method)> {
        // Complex values have no other method, and a COG has overviews without being asked for them.
        let is_complex = |path: &VariablePath| {
            dataset.variables[path].cf.as_ref().is_some_and(|cf| cf.dtype.kind() == Kind::Complex)
        };
        let method = |path| map::method_of(dataset, path, asked.or(is_complex(path).then_some(Downsample::Nearest)));
        paths.iter().map(|path| (path.clone(), method(path))).collect()
    }

    pub(in crate::ops) fn image_methods(image: &Variable, asked: Option<Downsample>) -> Method {
        let is_label = image.level_zero().is_some_and(|level| level.is_label) || !image.is_data();
        method_for(image, asked, is_label).into()
    }

    /// Adds the lower levels to a dataset that has the full one.
    pub(in crate::ops) fn add_to(mut self, context: &mut Context, dataset: &mut Dataset) -> Result<()> {
        // A block has a value if any of its pixels has, unless one pixel stands for it.
        let takes_one = self.methods.iter().any(|(_, method)| *method == Downsample::Nearest.into());
        let of_mask = if takes_one { Downsample::Nearest } else { Downsample::Max };
        self.methods.splice(0..0, self.mask.clone().map(|mask| (mask, of_mask.into())));
        for level in 1..self.levels {
            let above = |dataset: &Dataset, path: &str| {
                let path = Self::path(level - 1, path);
                let found = dataset.member(&path).cloned();
                found.map(|variable| (path, variable)).ok_or_else(|| Error::usage("a level has none above it"))
            };
            for (path, method) in &self.methods {
                let (above_path, variable) = above(dataset, path)?;
                let halved = |dim: &crate::dataset::Dimension| if dim.axis.is_on_map() && dim.len > 1 { 2 } else { 1 };
                let factors = Vec::from_iter(variable.dims.iter().map(halved));
                let dims = variable.dims.iter().zip(&factors).map(|(dim, &by)| coarser(dim, by, dim.len.div_ceil(by)));
                let mut lower = Variable { dims: dims.collect(), ..(*variable).clone() };
                let mut recipe = LevelRecipe::new(factors, *method)?;
                if let Some(mask) = self.mask.as_ref().filter(|mask| *mask != path) {
                    let (mask_path, mask) = above(dataset, mask)?;
                    recipe.mask = Some(as_stored(&mut context.graph, &mask, &mask_path, &mask.shape())?);
                }
                recipe.apply(&mut context.graph, &mut lower, (&above_path, variable.shape()))?;
                let place = Self::path(level, path);
                context.methods.insert(place.clone(), method.name());
                if dataset.variables.insert(VariablePath::member(&place), Arc::new(lower)).is_some() {
                    return Err(Error::usage(format!(
                        "{place:?} is the name of a level; give it another with --rename"
                    )));
                }
            }
        }
        Ok(())
    }
}

impl Levels {
    /// As many levels as the image had in its input.
    pub fn as_before(image: &Variable) -> Self {
        Self::Count(1 + image.level_zero().and_then(|level| level.old_levels).unwrap_or(0))
    }

    /// The number of levels of a TIFF. `Auto` ends with the first that fits in `tile`, and none follows a single pixel.
    pub fn count_for(self, full: &Variable, tile: [u64; 2]) -> usize {
        let shape = full.plane().map_or([1; 2], |plane| plane.map(|axis| full.dims[axis].len));
        let until = |most: [u64; 2]| {
            1 + (0..63).take_while(|level| (0..2).any(|axis| shape[axis].div_ceil(1 << level) > most[axis])).count()
        };
        match self {
            Self::Count(count) => count.min(until([1; 2])),
            Self::Auto => until(tile),
        }
    }
}

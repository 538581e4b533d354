//! `--pyramid`: the lower levels of images and maps, and what makes an array an OME image.

mod as_label;
mod checks;
mod compared;
mod computed;
mod describe;
mod image;
mod label;
mod map;
mod old_levels;
mod overviews;
mod plate;
mod preview;
mod recipe;
mod stored;
mod windows;

use std::any::Any;

use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Downsample;

pub(crate) use self::as_label::{AsLabel, MissingAsBackground};
pub(crate) use self::checks::{FIXED_AXES, FixedNames, check_images, is_plate};
pub(crate) use self::compared::comparable;
pub(crate) use self::computed::{
    check_computed, dissolve_images, label_named, leave_out_labels, record_channel, stays_image, update_image,
};
pub(crate) use self::describe::DescribeImage;
pub(crate) use self::label::LabelledImage;
pub(crate) use self::old_levels::DropLevels;
pub(crate) use self::overviews::Overviews;
pub(crate) use self::plate::Plate;
pub(crate) use self::preview::preview_level;
use self::recipe::{LevelRecipe, Method, method_for, method_name};
pub(crate) use self::stored::{LowerLevels, StoredPyramid};
pub(crate) use self::windows::display_windows;
use super::{Context, Operation, Outcome};
use crate::conventions::multiscales;
use crate::dataset::{Dataset, Dimension, Variable};
use crate::expr::derived::Derived;
use crate::expr::{AxisMap, Graph, Node};
use crate::windowed::Downsampling;

/// `auto` stops once no space axis is longer than this.
const AUTO_SIDE: u64 = 256;

#[derive(Clone, Copy)]
pub(crate) enum Levels {
    /// The number of levels, including level 0.
    Count(usize),
    Auto,
}

/// The `--pyramid` operation. It comes last, because a lower level is made from the values as they are stored.
#[derive(Clone, Copy)]
pub(crate) struct Pyramid {
    pub levels: Option<Levels>,
    pub method: Option<Downsample>,
    /// True if flags have said that the input is an image.
    pub is_image: bool,
    /// True under `--codec keep`.
    pub keeps_chunks: bool,
}

impl Operation for Pyramid {
    fn apply(&self, context: &mut Context, datasets: Vec<Dataset>) -> Result<Outcome> {
        let is_pyramid = |dataset: &Dataset| {
            dataset.groups.get("").is_some_and(|root| !multiscales::levels(&root.attributes).is_empty())
        };
        let flags = |dataset: &Dataset, stored: Option<StoredPyramid>| match stored {
            // A result takes the form of the store that it is added to, unless it has that already.
            Some(own) if (has_images(dataset) && !own.renames(dataset)) || is_pyramid(dataset) => {
                Self { method: None, levels: None, ..*self }
            }
            Some(own) => {
                Self { levels: Some(Levels::Count(own.levels)), method: None, is_image: own.is_image, ..*self }
            }
            None => *self,
        };
        let stored = context.growth.pyramid.filter(|_| context.labelled.is_none());
        datasets
            .into_iter()
            .map(|mut dataset| {
                let flags = flags(&dataset, stored);
                if stored.is_some_and(|own| own.renames(&dataset)) {
                    old_levels::drop_image_levels(&mut dataset, true)?;
                }
                flags.build(context, dataset)
            })
            .collect::<Result<_>>()
            .map(Outcome::Ready)
    }
}

impl Pyramid {
    fn build(&self, context: &mut Context, mut dataset: Dataset) -> Result<Dataset> {
        let has_images = has_images(&dataset);
        if let Some(labelled) = context.labelled.clone() {
            dataset = labelled.label_image(context, &dataset, self.levels.is_some())?;
        } else if let Some(levels) = self.levels.filter(|_| !has_images && !self.is_image && map::is_map(&dataset)) {
            return map::pyramid(context, dataset, levels, self.method);
        } else if !has_images && (self.levels.is_some() || self.is_image) {
            dataset = image::from_arrays(context, &dataset)?;
        }
        if dataset.file_format.is_some() && !self.keeps_chunks {
            image::chunk_by_planes(&mut dataset);
        }
        image::add_levels(context, &mut dataset, self.levels, self.method)?;
        record_methods(context, &dataset);
        if self.method.is_some()
            && self.levels.is_none()
            && !dataset.variables.values().any(|variable| is_new_overview(&context.graph, variable))
        {
            return Err(Error::usage(
                "--downsample says how lower levels are made, and this job makes none; add --pyramid",
            ));
        }
        Ok(dataset)
    }
}

fn has_images(dataset: &Dataset) -> bool {
    !dataset.is_array() && dataset.variables.values().any(|variable| variable.pyramid.is_some())
}

/// Whether a dataset has a map and no OME image.
pub(crate) fn is_map(dataset: &Dataset) -> bool {
    !has_images(dataset) && map::is_map(dataset)
}

/// The dataset with each of its plain arrays as an OME image of one level, unless it has images.
pub(super) fn as_images(context: &mut Context, dataset: Dataset) -> Result<Dataset> {
    if has_images(&dataset) { Ok(dataset) } else { image::from_arrays(context, &dataset) }
}

/// Notes for the report which method made each new level of an image.
fn record_methods(context: &mut Context, dataset: &Dataset) {
    for (path, variable) in dataset.variables.iter().filter(|(_, variable)| variable.is_overview()) {
        let root = context.graph.add(variable.node.clone());
        let mut nodes = context.graph.ancestors([root]).into_iter();
        let method = nodes.find_map(|id| Some(downsampling(&context.graph, context.graph.node(id))?.method));
        context.methods.extend(method.map(|method| (path.to_string(), method_name(method))));
    }
}

fn downsampling<'g>(graph: &'g Graph, node: &Node) -> Option<&'g Downsampling> {
    let Derived::Windowed { op, .. } = graph.derived_of(node)? else { return None };
    (&*op.0 as &dyn Any).downcast_ref()
}

impl Levels {
    /// Whether a level follows the `count`th, whose space axes have these lengths.
    fn has_next_level(self, count: usize, mut lengths: impl Iterator<Item = u64>) -> bool {
        match self {
            Self::Count(all) => count < all,
            Self::Auto => lengths.any(|len| len > AUTO_SIDE),
        }
    }
}

/// The downsampling factor of each space axis: 2 if its pixel is less than twice as long as the finest pixel, and else
/// 1. `axes` has each axis's length and pixel size. An axis of one pixel is ignored.
fn halvings(axes: &[(u64, f64)]) -> Vec<u64> {
    let finest = axes.iter().filter(|(len, _)| *len > 1).map(|(_, size)| size.abs()).fold(f64::INFINITY, f64::min);
    // Sizes that were meant as a ratio of two are seldom exact after a change of unit.
    let is_halved =
        |&(len, size): &(u64, f64)| len > 1 && (size.abs() < 2.0 * finest * (1.0 - 1e-9) || size.abs() <= finest);
    axes.iter().map(|axis| if is_halved(axis) { 2 } else { 1 }).collect()
}

/// A dimension in blocks of `factor`, of which there are `len`.
fn coarser(dim: &Dimension, factor: u64, len: u64) -> Dimension {
    let mut new = dim.along(AxisMap { step: factor as i64, ..AxisMap::IDENTITY }, len);
    if let (Some(new), Some(old)) = (&mut new.axis.spacing, &dim.axis.spacing) {
        new.start += old.step * (factor - 1) as f64 / 2.0;
    }
    new
}

/// Whether a variable is a lower level that this job makes.
pub(crate) fn is_new_overview(graph: &Graph, variable: &Variable) -> bool {
    graph.output_under(&variable.node).is_some()
}

//! What an image's display windows are measured from: a sample of its coarsest level, as that is stored.

use std::collections::HashMap;

use zarr_convert_kernels::dtype::Kind;
use zarr_convert_kernels::error::Result;

use super::is_new_overview;
use crate::conventions::ome_axes::AxisType;
use crate::conventions::omero::{self, WINDOW_QUANTILES};
use crate::dataset::{CfEncoding, Dataset};
use crate::expr::{AxisMap, Pick, derived, nodes};
use crate::ops::Context;
use crate::ops::encode::decode;
use crate::plan::Measurement;

/// A sample has at most this many planes along each other axis, and [`SIDE`] rows and columns in each plane.
const PLANES: u64 = 3;
const SIDE: u64 = 256;
/// A plate has one window for each channel, from at most this many of its images.
const PLATE_IMAGES: usize = 32;

pub(crate) fn display_windows(context: &mut Context, dataset: &Dataset) -> Result<Vec<Measurement>> {
    let mut coarsest = HashMap::new();
    for (place, (path, variable)) in dataset.members().enumerate() {
        let Some(level) = variable.pyramid.as_ref().filter(|_| !dataset.is_array()) else { continue };
        if level.needs_windows || (is_new_overview(&context.graph, variable) && coarsest.contains_key(&level.image)) {
            coarsest.insert(&level.image, (place, path, variable));
        }
    }
    let mut coarsest = Vec::from_iter(coarsest);
    coarsest.sort_by_key(|(_, (place, ..))| *place);
    let (mut measurements, step) =
        (Vec::new(), if super::is_plate(dataset) { coarsest.len().div_ceil(PLATE_IMAGES) } else { 1 });
    for (image, (_, path, variable)) in coarsest.into_iter().step_by(step.max(1)) {
        let (cf, shape, graph) = (variable.numeric()?, variable.shape(), &mut context.graph);
        let Some(group) = dataset.groups.get(image).filter(|_| cf.dtype.kind() != Kind::Complex && !shape.contains(&0))
        else {
            continue;
        };
        if omero::is_true_colour(variable) && omero::has_byte_windows(&group.attributes) {
            continue;
        }
        let channels = variable.dims.iter().position(|dim| AxisType::of(&group.attributes, dim) == AxisType::Channel);
        let pick = |(axis, &len): (usize, &u64)| {
            let most = if Some(axis) == channels {
                len
            } else if axis + 2 >= shape.len() {
                SIDE
            } else {
                PLANES
            };
            let step = len.div_ceil(most);
            Pick::Slice {
                map: AxisMap { start: (len - 1) % step / 2, step: step as i64, repeat: 1 },
                len: len.div_ceil(step),
            }
        };
        let picks = Vec::from_iter(shape.iter().enumerate().map(pick));
        let whole = derived::output(graph, path, cf.dtype, &shape);
        let sample = graph.take(&whole, &picks)?;
        let stored = graph.add(sample);
        // A viewer shows stored numbers, so they are masked and not unpacked.
        let values = decode::physical(graph, stored, &CfEncoding { scale: None, offset: None, ..cf.masking() })?;
        let lengths = Vec::from_iter(picks.iter().map(|pick| pick.taken().1));
        let quantiles = nodes::finite_quantiles(graph, values, &lengths, channels, &WINDOW_QUANTILES)?;
        let nodes = quantiles.into_iter().map(|id| graph.node(id).clone()).collect();
        measurements.push(Measurement {
            subject: image[..].into(),
            shape: Vec::from_iter(channels.map(|axis| shape[axis])),
            nodes,
        });
    }
    Ok(measurements)
}

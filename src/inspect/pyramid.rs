//! What `--info` says of OME images and their levels.

use serde::Serialize;

use crate::dataset::{AxisKind, Dataset};

#[derive(Serialize)]
pub(crate) struct ImageInfo {
    pub path: String,
    pub axes: Vec<AxisInfo>,
    pub channels: Vec<String>,
    /// The paths of the image's arrays.
    pub levels: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct AxisInfo {
    pub name: Option<String>,
    /// The pixel size in level 0.
    pub pixel_size: Option<f64>,
    pub unit: Option<String>,
}

pub(super) fn images(dataset: &Dataset) -> Vec<ImageInfo> {
    let mut images = indexmap::IndexMap::new();
    for (path, variable) in dataset.members() {
        let Some(level) = &variable.pyramid else { continue };
        let new =
            || ImageInfo { path: level.image.clone(), axes: Vec::new(), channels: Vec::new(), levels: Vec::new() };
        let image = images.entry(&level.image).or_insert_with(new);
        image.levels.push(path.to_string());
        if level.is_level_zero || dataset.is_array() {
            for dim in &variable.dims {
                let (pixel_size, unit) =
                    dim.axis.spacing.as_ref().map(|spacing| (spacing.step, spacing.unit.as_deref())).unzip();
                image.axes.push(AxisInfo {
                    name: dim.name.clone(),
                    pixel_size,
                    unit: unit.flatten().map(str::to_owned),
                });
                image.channels.extend(dim.axis.labels.iter().filter(|_| dim.axis.kind == AxisKind::Channel).cloned());
            }
        }
    }
    images.into_values().collect()
}

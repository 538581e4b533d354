//! `--info`: what an input holds. Only metadata and coordinates are read.

use rayon::prelude::*;
use serde::Serialize;
use zarr_convert_kernels::error::Result;

use super::pyramid::{ImageInfo, images};
use super::{Findings, each_input};
use crate::dataset::{Affine, Dataset, USUAL_GRID_MAPPINGS, Variable, VariablePath};
use crate::exec::Monitor;
use crate::expr::{Node, Source};
use crate::job::Job;
use crate::ops::CoordinateLabels;
use crate::source::Sources;
use crate::store::split;
use crate::zarr::format::{Attributes, Format, json};

/// Text coordinates up to this long have their labels listed.
const MOST_LABELS: usize = 64;

#[derive(Serialize)]
pub(crate) struct Info {
    pub path: String,
    pub format: &'static str,
    /// The Zarr version. `None` for a file of another format.
    pub zarr_format: Option<u8>,
    pub groups: Vec<String>,
    /// The attributes of the top group.
    pub attributes: Attributes,
    pub arrays: Vec<ArrayInfo>,
    pub images: Vec<ImageInfo>,
    /// Arrays that cannot be read, each with the reason.
    pub unreadable: Vec<(String, String)>,
}

#[derive(Serialize)]
pub(crate) struct ArrayInfo {
    pub path: String,
    pub shape: Vec<u64>,
    pub dimensions: Vec<Option<String>>,
    pub dtype: String,
    /// The shape of a chunk. It is the whole shape if a file holds the array in one piece.
    pub chunks: Vec<u64>,
    pub shards: Option<Vec<u64>>,
    pub codecs: String,
    pub scale_factor: Option<f64>,
    pub add_offset: Option<f64>,
    /// The markers of missing values. They are text, because JSON has no NaN.
    pub nodata: Vec<String>,
    pub is_data: bool,
    pub units: Option<String>,
    pub crs: Option<String>,
    /// The affine transform from pixel corners, in rasterio's order.
    pub transform: Option<Affine>,
    /// A coordinate's two ends, as `--sel` takes them.
    pub extent: Option<[String; 2]>,
    pub calendar: Option<&'static str>,
    pub labels: Option<Vec<String>>,
    pub attributes: Attributes,
}

pub(crate) fn info(job: &Job, monitor: &Monitor) -> Result<Vec<Findings<Info>>> {
    each_input(job, false, monitor, |open, mut inputs| {
        let unreadable = std::mem::take(&mut inputs[0].unreadable);
        let dataset = open.apply(inputs)?;
        let (sources, members) = (&open.context.sources, Vec::from_iter(dataset.members()));
        let described = members.par_iter().map(|(path, variable)| describe(sources, &dataset, path, variable));
        let (arrays, failures): (Vec<_>, Vec<_>) = described.unzip();
        open.context.warnings.extend(failures.into_iter().flatten());
        let groups = || dataset.groups.iter().filter(|_| !dataset.is_array());
        Ok(Info {
            path: dataset.title(),
            format: dataset.file_format.unwrap_or("Zarr"),
            zarr_format: dataset.file_format.is_none().then_some(if dataset.format == Format::V2 { 2 } else { 3 }),
            groups: groups().map(|(path, _)| path.clone()).collect(),
            attributes: groups().next().map(|(_, root)| standard(&root.attributes)).unwrap_or_default(),
            arrays,
            images: images(&dataset),
            unreadable: unreadable.into_iter().map(|(path, error)| (path.to_string(), error.to_string())).collect(),
        })
    })
}

fn standard(attributes: &Attributes) -> Attributes {
    attributes.iter().map(|(key, value)| (key.clone(), json::standard(value))).collect()
}

/// Describes one array. Also returns the reason if a coordinate's values could not be read.
fn describe(
    sources: &Sources,
    dataset: &Dataset,
    path: &VariablePath,
    variable: &Variable,
) -> (ArrayInfo, Option<String>) {
    let (meta, cf) = (&variable.encoding, variable.cf.as_ref());
    let in_file = if let Node::Load { source: Source::Input(source), .. } = variable.node {
        sources[source].stored()
    } else {
        None
    };
    let is_mapping = variable.georeference.crs.is_some() || USUAL_GRID_MAPPINGS.contains(&split(path).1);
    let is_coordinate = !variable.is_data() && variable.dims.len() <= 1 && !is_mapping;
    let labels = if is_coordinate { CoordinateLabels::read(sources, variable) } else { Ok(None) };
    let (failure, labels) = (labels.as_ref().err().map(ToString::to_string), labels.ok().flatten());
    let is_map = variable.is_on_map();
    let info = ArrayInfo {
        path: path.to_string(),
        shape: variable.shape(),
        dimensions: variable.dims.iter().map(|dim| dim.name.clone()).collect(),
        dtype: meta.element.name(),
        chunks: in_file
            .as_ref()
            .map_or(meta.chunks.clone(), |stored| stored.chunks.clone().unwrap_or(meta.shape.clone())),
        shards: meta.shards.as_ref().map(|shards| shards.shape.clone()),
        codecs: match in_file {
            Some(stored) => stored.codecs,
            None if dataset.file_format.is_some() => "none".to_owned(),
            None => meta.codecs.to_string(),
        },
        scale_factor: cf.and_then(|cf| cf.scale),
        add_offset: cf.and_then(|cf| cf.offset),
        nodata: cf.iter().flat_map(|cf| cf.markers()).map(|marker| marker.to_string()).collect(),
        is_data: variable.is_data(),
        units: variable.units.text().map(str::to_owned),
        crs: dataset.grid(path).crs.filter(|_| is_map).map(|crs| crs.to_string()),
        transform: dataset.grid(path).transform.filter(|_| is_map),
        extent: labels.as_ref().and_then(|labels| Some(labels.ends()?.map(|end| labels.text(end)))),
        calendar: if let Some(CoordinateLabels::Times(calendar, _)) = labels { Some(calendar.name()) } else { None },
        labels: if let Some(CoordinateLabels::Text(labels)) = labels {
            (labels.len() <= MOST_LABELS).then_some(labels)
        } else {
            None
        },
        attributes: standard(&variable.attributes),
    };
    (info, failure)
}

//! A lazy array: a node of the graph, with its dimensions, attributes and encoding.

use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Downsample;

use super::CfEncoding;
use crate::expr::{AxisMap, Node, Pick};
use crate::zarr::format::{ArrayMeta, Attributes};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AxisKind {
    /// The rows and columns of a map, which its transforms describe.
    Y,
    X,
    /// The channels of an OME image.
    Channel,
    Other,
}

#[derive(Clone, Debug)]
pub(crate) struct Dimension {
    pub name: Option<String>,
    pub len: u64,
    pub kind: AxisKind,
    /// An OME image's channel names. Other labels are in a coordinate.
    pub labels: Arc<[String]>,
    /// Where an OME image's elements are along it.
    pub spacing: Option<Spacing>,
    /// The lengths of a chunk and of a stored object, which an output keeps unless a flag changes them.
    pub chunk: u64,
    pub object: u64,
    /// Set on the lower levels of a pyramid, where a selection is written in level 0's indices.
    pub level_zero: Option<LevelZero>,
    /// Set on level 0 where the lower levels are to be made again: what each of them did to this dimension.
    pub steps: Arc<[LevelStep]>,
}

/// What one level of a pyramid does to a dimension of the level before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LevelStep {
    pub factor: u64,
    /// The lengths before and after. Other writers may round an odd length down.
    pub from: u64,
    pub to: u64,
}

/// How a variable is made from another of its dataset, once that has been stored.
#[derive(Debug)]
pub(crate) struct Downsampling {
    pub of: String,
    pub factors: Vec<u64>,
    pub method: Downsample,
}

/// Element `i` has its centre at `start + i * step`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Spacing {
    pub start: f64,
    pub step: f64,
    pub unit: Option<Arc<str>>,
}

#[derive(Clone, Debug)]
pub(crate) struct LevelZero {
    /// The same dimension in level 0.
    pub dimension: Arc<Dimension>,
    /// How many of its elements one of the lower level's spans.
    pub factor: f64,
}

impl Dimension {
    /// A dimension in one chunk.
    pub fn new(name: Option<String>, len: u64) -> Self {
        let (kind, labels) = (AxisKind::Other, Arc::default());
        Self {
            name,
            len,
            kind,
            labels,
            spacing: None,
            chunk: len.max(1),
            object: len.max(1),
            level_zero: None,
            steps: Arc::default(),
        }
    }

    /// The `len` positions that `map` picks.
    pub fn along(&self, map: AxisMap, len: u64) -> Self {
        let label = |i| self.labels.get(map.at(i) as usize).cloned();
        let labels = if self.labels.is_empty() { Arc::default() } else { (0..len).map_while(label).collect() };
        // Chunks shrink to fit a selection, but one that was stored longer than the whole axis stays so.
        let fitted = |extent: u64| if len < self.len { extent.min(len.max(1)) } else { extent };
        let (chunk, object) = (fitted(self.chunk), fitted(self.object));
        let spacing = self.spacing.clone().filter(|_| map.repeat == 1).map(|Spacing { start, step, unit }| Spacing {
            start: start + step * map.start as f64,
            step: step * map.step as f64,
            unit,
        });
        Self {
            name: self.name.clone(),
            len,
            kind: self.kind,
            labels,
            spacing,
            chunk,
            object,
            level_zero: None,
            steps: self.steps.clone(),
        }
    }
}

/// How a variable's values came about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Provenance {
    /// Every bit is the input's.
    Stored,
    /// Cast, packed or rescaled.
    Converted,
    /// The result of an expression. Such variables are computed together, so that they share their reads.
    Computed,
}

impl Spacing {
    /// Halfway between the first and the last of `len` positions.
    pub fn middle(&self, len: u64) -> f64 {
        self.start + self.step * len.saturating_sub(1) as f64 / 2.0
    }

    /// Mirrored about `middle` if it descends. OME has no negative scale, so a reversed image is a mirror image.
    pub fn ascending(self, middle: f64) -> Self {
        if self.step < 0.0 { Self { start: 2.0 * middle - self.start, step: -self.step, ..self } } else { self }
    }
}

/// The OME image that a variable is a level of.
#[derive(Clone, Debug)]
pub(crate) struct ImageLevel {
    /// The path of the image's group.
    pub image: String,
    pub is_level_zero: bool,
    pub is_label: bool,
    /// Set on level 0 where the image's lower levels have been taken away, or its axes changed: how many it had.
    pub old_levels: Option<usize>,
    /// True if the image's display windows are to be measured from the result.
    pub needs_windows: bool,
}

impl ImageLevel {
    pub fn new(image: String, is_level_zero: bool) -> Self {
        Self { image, is_level_zero, is_label: false, old_levels: None, needs_windows: false }
    }
}

#[derive(Clone)]
pub(crate) struct Variable {
    /// Held by value, so that a variable that is only loaded needs no entry in the graph.
    pub node: Node,
    pub dims: Vec<Dimension>,
    pub attributes: Attributes,
    /// The GeoZarr attributes that the groups above gave it in the input, and that it does not override.
    pub inherited: Arc<Attributes>,
    /// What messages call it: the inputs that it comes from.
    pub subject: Arc<str>,
    /// False for coordinates, grid mappings, flags and the like, which flags that change values pass over.
    pub is_data: bool,
    pub provenance: Provenance,
    /// `None` unless it holds numbers.
    pub cf: Option<CfEncoding>,
    /// True if the markers in `cf` are not the input's own.
    pub has_new_markers: bool,
    /// True if a NaN in a computed variable means missing, so that a float output should mark with it.
    pub is_masked: bool,
    pub level: Option<ImageLevel>,
    /// Where this is set, it gives the values, and `node` is only that of level 0.
    pub downsampling: Option<Arc<Downsampling>>,
    /// The stored array whose codecs, keys and fill value an output keeps unless a flag changes them.
    pub encoding: Arc<ArrayMeta>,
    /// True if xarray opens that array as a variable, and so takes a v2 fill value as its marker.
    pub is_xarray_variable: bool,
}

impl Variable {
    pub fn shape(&self) -> Vec<u64> {
        self.dims.iter().map(|dim| dim.len).collect()
    }

    pub fn dimension_names(&self) -> impl Iterator<Item = &str> {
        self.dims.iter().filter_map(|dim| dim.name.as_deref())
    }

    pub fn axis_of_kind(&self, kind: AxisKind) -> Option<usize> {
        self.dims.iter().position(|dim| dim.kind == kind)
    }

    /// Whether it is a lower level of a pyramid, or a label image.
    pub fn follows_level_zero(&self) -> bool {
        self.dims.iter().any(|dim| dim.level_zero.is_some())
    }

    /// Its image, if it is the full level of one.
    pub fn image(&self) -> Option<&ImageLevel> {
        self.level.as_ref().filter(|level| level.is_level_zero)
    }

    /// The picks that take all of it.
    pub fn all(&self) -> Vec<Pick> {
        self.dims.iter().map(|dim| Pick::all(dim.len)).collect()
    }

    pub fn text_attribute(&self, key: &str) -> Option<&str> {
        self.attributes.get(key)?.as_str()
    }

    /// Fails unless it holds numbers.
    pub fn numeric(&self) -> Result<&CfEncoding> {
        let why = || format!("{} holds {}, not numbers", self.subject, self.encoding.element.name());
        self.cf.as_ref().ok_or_else(|| Error::usage(why()))
    }
}

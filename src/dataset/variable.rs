//! A lazy array: a node of the graph, with its dimensions, attributes and encoding.

use std::sync::Arc;

use zarr_convert_kernels::dtype::Number;
use zarr_convert_kernels::error::{Error, Result};

use super::pyramid::{DimensionLevels, ImageLevel};
use super::{AttributeTypes, Axis, AxisKind, CfEncoding, Georeference, GridCut, Notation, Role, Units};
use crate::expr::{AxisMap, Node, Pick};
use crate::time::units::TimeUnits;
use crate::zarr::format::{ArrayMeta, Attributes};

#[derive(Clone, Debug)]
pub(crate) struct Dimension {
    pub name: Option<String>,
    pub len: u64,
    pub axis: Axis,
    /// The lengths of a chunk and of a stored object, which an output keeps unless a flag changes them.
    pub chunk: u64,
    pub object: u64,
    pub pyramid: DimensionLevels,
    /// True if the dimension can grow in its NetCDF file.
    pub is_unlimited: bool,
}

impl Dimension {
    /// A dimension in one chunk.
    pub fn new(name: Option<String>, len: u64) -> Self {
        Self {
            name,
            len,
            axis: Axis::default(),
            chunk: len.max(1),
            object: len.max(1),
            pyramid: DimensionLevels::default(),
            is_unlimited: false,
        }
    }

    /// The dimension cut to the `len` positions that `map` picks.
    pub fn along(&self, map: AxisMap, len: u64) -> Self {
        // Chunks shrink to fit a selection, but one that was stored longer than the whole axis stays so.
        let fitted = |extent: u64| if len < self.len { extent.min(len.max(1)) } else { extent };
        let (chunk, object) = (fitted(self.chunk), fitted(self.object));
        Self {
            name: self.name.clone(),
            len,
            axis: self.axis.along(map, len),
            chunk,
            object,
            pyramid: self.pyramid.unscaled(),
            is_unlimited: self.is_unlimited,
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

/// What is known of values that were packed in their input, and are physical now.
#[derive(Clone, Copy)]
pub(crate) struct Unpacked {
    /// The distance between neighbouring values in the finest input. It is 0 if some were not packed into integers.
    pub step: f64,
    /// False if a join had to unpack them, and no flag has asked for that.
    pub is_asked: bool,
}

#[derive(Clone)]
pub(crate) struct Variable {
    /// The variable's graph node. It is held by value, so that a variable that is only loaded needs no entry in the
    /// graph.
    pub node: Node,
    pub dims: Vec<Dimension>,
    /// The attributes as the input spells them. Where a typed field disagrees, the field wins, and
    /// `conventions::encode` rewrites the attribute.
    pub attributes: Attributes,
    pub attribute_types: Arc<AttributeTypes>,
    /// The GeoZarr attributes that the variable inherits from its groups in the input, and does not override.
    pub inherited: Arc<Attributes>,
    /// The variable's name in messages: the inputs that it comes from.
    pub subject: Arc<str>,
    pub role: Role,
    pub units: Units,
    pub georeference: Georeference,
    /// The names of the variables that may hold the edges of this variable's cells.
    pub bounds: Vec<String>,
    pub provenance: Provenance,
    /// How the stored numbers are read. `None` unless the variable holds numbers.
    pub cf: Option<CfEncoding>,
    /// Set if the values were unpacked. It says nothing of the result of an expression.
    pub unpacked: Option<Unpacked>,
    /// True if the markers in `cf` are not the input's own.
    pub has_new_markers: bool,
    /// True if a NaN in a computed variable means missing, so that a float output should use NaN as its marker.
    pub is_masked: bool,
    pub pyramid: Option<ImageLevel>,
    /// The stored array whose codecs, keys and fill value an output keeps unless a flag changes them.
    pub encoding: Arc<ArrayMeta>,
    /// True if xarray opens the array of `encoding` as a variable, and so takes a v2 fill value as its marker.
    pub is_xarray_variable: bool,
}

impl Variable {
    pub fn shape(&self) -> Vec<u64> {
        self.dims.iter().map(|dim| dim.len).collect()
    }

    pub fn is_data(&self) -> bool {
        self.role.is_data()
    }

    /// The units of time. `None` unless the variable holds times, in units and a calendar that are known.
    pub fn time_units(&self) -> Option<TimeUnits> {
        match self.encoding.element.datetime_unit().filter(|_| self.cf.is_none()) {
            Some((unit, count)) => TimeUnits::of_datetime(unit, count.into()),
            None => self.units.time(),
        }
    }

    pub fn dimension_names(&self) -> impl Iterator<Item = &str> {
        self.dims.iter().filter_map(|dim| dim.name.as_deref())
    }

    pub fn axis_of_kind(&self, kind: AxisKind) -> Option<usize> {
        self.dims.iter().position(|dim| dim.axis.kind == kind)
    }

    /// The axis numbers of the y and x dimensions.
    pub fn plane(&self) -> Option<[usize; 2]> {
        Some([self.axis_of_kind(AxisKind::Y)?, self.axis_of_kind(AxisKind::X)?])
    }

    /// Whether the variable has values on a map: data and flags do, and bounds do not.
    pub fn is_on_map(&self) -> bool {
        self.axis_of_kind(AxisKind::Y).is_some() && (self.is_data() || self.cf.as_ref().is_some_and(|cf| cf.is_flags))
    }

    /// The cut that `picks` makes in the y and x dimensions. `None` if both stay whole.
    pub fn grid_cut(&self, picks: &[Pick]) -> Option<GridCut> {
        let axes = self.plane()?;
        axes.iter().any(|&axis| picks[axis] != Pick::all(self.dims[axis].len)).then(|| GridCut {
            taken: axes.map(|axis| picks[axis].taken()),
            offset: [0.0; 2],
            transform: self.georeference.affine_in(Notation::GeoZarr),
            is_node: self.georeference.is_node == Some(true),
        })
    }

    /// The picks that take the whole variable.
    pub fn all(&self) -> Vec<Pick> {
        self.dims.iter().map(|dim| Pick::all(dim.len)).collect()
    }

    pub fn text_attribute(&self, key: &str) -> Option<&str> {
        self.attributes.get(key)?.as_str()
    }

    /// Records that the variable holds the physical values of inputs with these encodings.
    pub fn record_unpacking<'a>(&mut self, inputs: impl IntoIterator<Item = &'a CfEncoding>, is_asked: bool) {
        let (step, is_packed) = inputs.into_iter().fold((f64::INFINITY, false), |(step, is_packed), cf| {
            (step.min(cf.step().unwrap_or(0.0)), is_packed || cf.is_packed())
        });
        self.unpacked = is_packed.then_some(Unpacked { step, is_asked }).or(self.unpacked);
    }

    /// Makes the valid range follow a change of the stored values. A limit that has no new value is dropped.
    pub fn map_valid_range(&mut self, change: impl Fn(Number) -> Option<Number>) {
        if let Some(cf) = &mut self.cf {
            cf.validity.range.map_limits(change);
        }
    }

    /// The variable's CF encoding. Fails unless the variable holds numbers.
    pub fn numeric(&self) -> Result<&CfEncoding> {
        let why = || format!("{} holds {}, not numbers", self.subject, self.encoding.element.name());
        self.cf.as_ref().ok_or_else(|| Error::usage(why()))
    }
}

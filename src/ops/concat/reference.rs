//! A variable's reference: what the first input that has the variable states of it. Later inputs are checked against
//! it.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use zarr_convert_kernels::error::{Error, Result};

use super::Concat;
use super::descriptions::keeps_band;
use crate::conventions::cf::flags;
use crate::conventions::legend::{self, Legend, LegendDifference};
use crate::conventions::{cf, roles, structure};
use crate::dataset::{ARRAY, AxisKind, Dataset, Dimension, Notation, Role, Spacing, Variable, VariablePath};
use crate::expr::{AxisMap, LabelOrder, Pick};
use crate::ops::align::arrange::{self, Reordering};
use crate::ops::align::labels::{AxisLabels, LabelSource};
use crate::ops::align::stored::{BLOCK, StoredValues};
use crate::ops::{Context, Meeting, Mismatch, Placement, align};
use crate::region;
use crate::source::{Column, Sources};
use crate::store::split;
use crate::time::units::TimeUnits;
use crate::units::UnitFormula;

pub(crate) struct Reference {
    pub variable: Arc<Variable>,
    pub time: Option<TimeUnits>,
    placement: Placement,
    legend: Legend,
    /// What labels each dimension.
    labels: Vec<Option<LabelSource>>,
    /// The variable's values, if every input must have the same.
    fixed: Option<FixedValues>,
    /// True for a variable of a store that is appended to. A store may have no place for labels that its inputs had.
    is_stored: bool,
    /// The dimensions that `--pixel-size` names. Along those, an image may lie a part of a pixel aside.
    sized_dimensions: Vec<String>,
}

struct FixedValues {
    stored: StoredValues,
    /// The values, if they are few or label a dimension. Others are read again for each input, a block at a time.
    loaded: Option<AxisLabels>,
}

/// The reference of each variable, by path.
pub(crate) type References = IndexMap<VariablePath, Reference>;

/// A grid mapping or a mesh, whose one value means nothing.
fn is_container(variable: &Variable) -> bool {
    let stated = &variable.georeference;
    variable.dims.is_empty()
        && (stated.crs.is_some()
            || variable.role == Role::GridMapping
            || stated.stated_in(Notation::Gdal).is_some()
            || structure::is_structure(&variable.attributes))
}

fn is_loaded(variable: &Variable) -> bool {
    variable.dims.len() == 1 || region::product(variable.shape()) <= BLOCK
}

/// The bytes that the reference of a fixed variable keeps, and those that comparing an input with it takes.
pub(crate) fn fixed_memory(sources: &Sources, variable: &Variable) -> (u64, u64) {
    let (whole, reading) = (Column::estimated_memory(variable), Column::reading_memory(sources, variable));
    if is_loaded(variable) {
        return (whole, whole + reading);
    }
    let block = region::product(variable.dims.iter().map(|dim| dim.chunk.min(dim.len))).max(BLOCK);
    (0, 2 * block * (whole / region::product(variable.shape())) + reading)
}

fn stored_values(context: &Context, dataset: &Dataset, path: &VariablePath) -> StoredValues {
    let mut stored = StoredValues::at(&context.sources, dataset, path);
    stored.is_coordinate = matches!(dataset.variables[path].role, Role::Coordinate | Role::Bounds);
    stored
}

impl Reference {
    /// The reference for the variable at `path`. With `is_fixed`, the values are compared too.
    pub fn new(context: &Context, dataset: &Dataset, path: &VariablePath, is_fixed: bool) -> Result<Self> {
        let variable = dataset.variables[path].clone();
        let (mut placement, mut fixed) = (Placement::of(dataset, path), None);
        if is_fixed && !is_container(&variable) {
            let stored = stored_values(context, dataset, path);
            // Coordinates are compared in their units, so that equal ones need not both state them.
            placement.units.take_if(|_| stored.is_coordinate);
            fixed = Some(FixedValues { loaded: is_loaded(&variable).then(|| stored.read()).transpose()?, stored });
        }
        placement.units.take_if(|_| is_container(&variable));
        let labels = variable.dims.iter().map(|dim| LabelSource::of(&context.sources, dataset, path, dim));
        let labels = labels.collect::<Result<_>>()?;
        let (time, legend) = (dataset.time_units(path), Legend::of(dataset, path));
        Ok(Self { time, placement, legend, labels, fixed, is_stored: false, sized_dimensions: Vec::new(), variable })
    }

    /// The reference with the leeway that the command gives.
    pub fn under(self, concat: &Concat) -> Self {
        Self { sized_dimensions: concat.sized_dimensions.clone(), ..self }
    }

    /// The reference for a variable of a store that is appended to.
    pub fn of_store(context: &Context, store: &Dataset, path: &VariablePath, is_fixed: bool) -> Result<Self> {
        Ok(Self { is_stored: true, ..Self::new(context, store, path, is_fixed)? })
    }

    fn differs(&self, other: &Variable, what: String) -> Error {
        Error::data(format!("{} and {} differ in {what}", self.variable.subject, other.subject))
    }

    /// A line that says how to make maps or planes meet.
    fn grid_remedy(&self) -> &'static str {
        match self.is_stored {
            true => "\nto put it on the store's grid, add --like with the store",
            false => {
                "\nto put them on one grid, add --like with one of them; for tiles, give --mosaic first in place of --concat"
            }
        }
    }

    /// Refuses the variable at `path` unless it can continue the reference along `dimension`.
    pub fn check(
        &self,
        context: &Context,
        dataset: &Dataset,
        path: &VariablePath,
        dimension: Option<&str>,
    ) -> Result<()> {
        let (own, other) = (&self.variable, &dataset.variables[path]);
        let is_joined = |dim: &Dimension| dimension.is_some() && dim.name.as_deref() == dimension;
        let shape = |variable: &Variable| {
            let shown = |dim: &Dimension| {
                let len = if is_joined(dim) { String::new() } else { dim.len.to_string() };
                format!("{} {len}", dim.name.as_deref().unwrap_or("")).trim().to_owned()
            };
            Vec::from_iter(variable.dims.iter().map(shown)).join(", ")
        };
        if shape(own) != shape(other) {
            let differs_on_map = own.dims.iter().zip(&other.dims).any(|(own, theirs)| {
                own.len != theirs.len
                    && matches!(own.name.as_deref(), Some("x" | "y" | "lon" | "lat" | "longitude" | "latitude"))
            });
            let remedy = if differs_on_map { self.grid_remedy().to_owned() } else { String::new() };
            return Err(
                self.differs(other, format!("their dimensions: ({}) and ({}){remedy}", shape(own), shape(other)))
            );
        }
        // Inputs that are joined along a map lie side by side, so their transforms differ.
        let plane = own.plane().filter(|axes| axes.iter().all(|&axis| !is_joined(&own.dims[axis])));
        let plane = plane.map(|axes| axes.map(|axis| ([AxisMap::IDENTITY; 2], own.dims[axis].len)));
        let mut placement = Placement::of(dataset, path);
        if self.is_stored && path.is_array() && !self.placement.grid.is_stated() {
            placement.grid = Default::default();
        }
        if let Err(mismatch) = align(&self.placement, &placement, Meeting { is_join: true, plane }) {
            return Err(self.differs(other, self.describe(mismatch, other, split(path).1)));
        }
        for (axis, dim) in other.dims.iter().enumerate() {
            let labels = LabelSource::of(&context.sources, dataset, path, dim)?;
            self.check_labels(other, axis, labels, is_joined(dim))?;
        }
        self.check_legend(dataset, path, dimension)?;
        self.check_values(context, dataset, path, dimension)
    }

    /// Refuses a variable whose bands or codes stand for other things.
    fn check_legend(&self, dataset: &Dataset, path: &VariablePath, dimension: Option<&str>) -> Result<()> {
        let other = &dataset.variables[path];
        let remedy = |key: &str| self.attribute_remedy(split(path).1, key);
        let descriptions = [&self.variable, other].map(|side| legend::band_description(dataset, path, side));
        let what = match (self.legend.difference(&Legend::of(dataset, path), dimension, self.is_stored), descriptions) {
            (Some(LegendDifference::Attribute(key, how)), _) => {
                format!("their {key}: {how}\nif their values mean the same, {}", remedy(key))
            }
            (Some(LegendDifference::ChannelColours(how)), _) => format!(
                "the order of their channels' colours: {how}\nchannels are matched by name; first write each again with --channels"
            ),
            (Some(LegendDifference::OnlyChannel(how)), _) => {
                format!("their channel: {how}\nto keep both, write a new store with --concat c")
            }
            (Some(LegendDifference::LabelProperty(how)), _) => {
                format!("what their labels stand for: {how}\nleave the label image out with --drop")
            }
            // A join compares descriptions itself, as some of its dimensions may run over bands.
            (None, [Some(one), Some(two)])
                if self.is_stored && dimension.is_some_and(keeps_band) && !legend::is_same_band(one, two) =>
            {
                format!(
                    "the description of their band: {one:?} and {two:?}\nif they are one band, {}",
                    remedy("long_name")
                )
            }
            (None, _) => return Ok(()),
        };
        Err(self.differs(other, what))
    }

    /// How to change an attribute of the variable called `name`.
    fn attribute_remedy(&self, name: &str, key: &str) -> String {
        let flag = if self.is_stored { "--attr" } else { "--in-attr" };
        let target = if name.is_empty() { String::new() } else { format!("{name}@") };
        format!("{flag} '{target}{key}=...' says so")
    }

    fn describe(&self, mismatch: Mismatch, other: &Variable, name: &str) -> String {
        let remedy = |key: &str| self.attribute_remedy(name, key);
        let gaps = if self.is_stored { " --allow-gaps" } else { "" };
        let drop =
            if name.is_empty() { String::new() } else { format!("; to leave it out, add --drop {name:?}{gaps}") };
        match mismatch {
            Mismatch::Calendars([one, other]) => format!("their calendars: {} and {}", one.name(), other.name()),
            Mismatch::Units => {
                let shown = |side: &Variable| side.units.text().map_or("none".to_owned(), |text| format!("{text:?}"));
                let remedy = remedy("units");
                let [own, theirs] = [&*self.variable, other].map(|side| side.units.text().map(UnitFormula::parse));
                let factor =
                    own.zip(theirs).filter(|(own, _)| own.is_physical()).and_then(|(own, theirs)| theirs.size_in(&own));
                let remedy = match factor {
                    Some(factor) => format!(
                        "the second's values would have to be multiplied by {factor} first{drop}\nif only its attribute is wrong, {remedy}"
                    ),
                    None => format!("if they are in one unit, {remedy}"),
                };
                format!("their units: {} and {}\n{remedy}", shown(&self.variable), shown(other))
            }
            Mismatch::Flags([one, other]) => {
                let remedy = remedy("flag_meanings");
                format!("their flag_meanings: {one} against {other}\nif their codes mean the same, {remedy}{drop}")
            }
            Mismatch::Crs([one, other]) => {
                format!("their CRS: {one} and {other}\nif they have one CRS, --crs names it")
            }
            Mismatch::NoCrs(crs) => {
                format!("their CRS: one has {crs}, and the other none\nif both have it, --crs says so")
            }
            Mismatch::ControlPoints => format!("the control points that place them{}", self.grid_remedy()),
            Mismatch::Transforms(transforms) => {
                let [one, other] = transforms.map(|side| side.map_or("none".to_owned(), |side| format!("{side:?}")));
                format!("where they lie: their transforms are {one} and {other}{}", self.grid_remedy())
            }
        }
    }

    /// Compares what labels one dimension, unless both sides have a coordinate, which has its own reference.
    fn check_labels(&self, other: &Variable, axis: usize, labels: Option<LabelSource>, is_joined: bool) -> Result<()> {
        let (own, dim) = (&self.variable.dims[axis], &other.dims[axis]);
        let along = dim.name.as_ref().map_or(format!("axis {axis}"), |name| format!("{name:?}"));
        let is_off_plane =
            matches!(labels, Some(LabelSource::Image(_))) && !matches!(dim.axis.kind, AxisKind::Y | AxisKind::X);
        let mut remedy = if is_off_plane {
            "\nonly rows and columns can be regridded; to join them wherever they lie, first write each as a plain array, with --expr NAME=a"
                .to_owned()
        } else if dim.axis.labels.is_empty() && own.axis.labels.is_empty() {
            self.grid_remedy().to_owned()
        } else if dim.axis.kind != AxisKind::Channel && other.pyramid.is_some() {
            String::new()
        } else {
            let way =
                if self.is_stored { "--channels names them anew" } else { "first write one again with --channels" };
            format!("\nchannels are matched by name; {way}")
        };
        let (one, two) = match (&self.labels[axis], &labels) {
            (None, None) | (Some(LabelSource::Coordinate(_)), Some(LabelSource::Coordinate(_))) => return Ok(()),
            // Along the joined dimension only the pixel size has to be the same.
            (Some(LabelSource::Image(one)), Some(LabelSource::Image(two))) if is_joined && own.len.min(dim.len) > 1 => {
                let [one, two] = [one, two].map(|spacing| Spacing { start: 0.0, ..spacing.clone() });
                (LabelSource::Image(one), LabelSource::Image(two))
            }
            _ if is_joined => return Ok(()),
            (None, Some(_)) if self.is_stored => return Ok(()),
            (Some(one), Some(two)) => (one.clone(), two.clone()),
            (Some(only), None) | (None, Some(only)) => {
                return Err(
                    self.differs(other, format!("their {} along {along}, which only one has{remedy}", only.noun()))
                );
            }
        };
        let (first, second) = (one.read()?, two.read()?);
        let Some(position) = first.first_difference(&second, [AxisMap::IDENTITY; 2], dim.len) else { return Ok(()) };
        let (noun, mut first, mut second) = (one.noun(), first.shown(position), second.shown(position));
        if let (LabelSource::Image(own), LabelSource::Image(theirs)) = (&one, &two) {
            let moved = LabelSource::Image(Spacing { start: own.start, ..theirs.clone() }).read()?;
            let is_near = own.unit == theirs.unit
                && (own.start - theirs.start).abs() < own.step.abs() / 2.0
                && one.read()?.first_difference(&moved, [AxisMap::IDENTITY; 2], dim.len).is_none();
            if is_near && dim.name.as_ref().is_some_and(|name| self.sized_dimensions.contains(name)) {
                return Ok(());
            }
            if let Some(name) = dim.name.as_ref().filter(|_| is_near) {
                let size = format!(
                    "{name}={}{}",
                    dim.counted().axis.spacing.as_ref().map_or(own.step, |full| full.step),
                    own.unit.as_deref().unwrap_or("")
                );
                let join = if self.is_stored { "in a new store, --concat with " } else { "" };
                remedy = format!(
                    "\nthat is under half a pixel; {join}--pixel-size {size} puts both on the first one's pixels"
                );
            } else if is_joined {
                remedy = "\none step has to describe the joined axis".to_owned();
            }
            for (text, spacing) in [(&mut first, own), (&mut second, theirs)] {
                text.extend(spacing.unit.iter().map(|unit| format!(" {unit}")));
            }
        }
        let place = if matches!(one, LabelSource::Transform { .. }) { "where they lie, by " } else { "" };
        Err(self.differs(
            other,
            format!("{place}their {noun}: position {position} of {along} is {first} and {second}{remedy}"),
        ))
    }

    fn check_values(
        &self,
        context: &Context,
        dataset: &Dataset,
        path: &VariablePath,
        dimension: Option<&str>,
    ) -> Result<()> {
        let Some(FixedValues { stored, loaded }) = &self.fixed else { return Ok(()) };
        let (own, theirs) = (&self.variable, stored_values(context, dataset, path));
        let difference = |theirs: &StoredValues| match loaded {
            Some(loaded) => Ok(stored.first_difference_from(loaded, &theirs.read()?)),
            None => stored.find_difference(theirs),
        };
        let Some(position) = difference(&theirs)? else { return Ok(()) };
        // Reversing an axis leaves its bounds with the two ends of each cell swapped.
        if let [cells, Dimension { len: 2, .. }] = &own.dims[..]
            && !own.is_data()
        {
            let swapped = [Pick::all(cells.len), Pick::Slice { map: AxisMap::reversed(2), len: 2 }];
            if difference(&theirs.picked(&swapped)?)?.is_none() {
                return Ok(());
            }
        }
        let along = dimension.map_or(String::new(), |name| format!(", and it does not run along {name:?}"));
        let name = split(path).1;
        let may_be_meant = !own.is_data() && own.dims.len() <= 1 && (self.time.is_some() || dimension.is_none());
        let join = if may_be_meant { format!("to join along it, use --concat {name}; ") } else { String::new() };
        let is_of_grid = stored.is_coordinate
            && self.time.is_none()
            && !own.dims.is_empty()
            && !["quantile", "percentile"].contains(&name);
        let grid = if is_of_grid { self.grid_remedy().to_owned() } else { String::new() };
        let why = format!("their values, first at position {position}{along}{grid}");
        let gaps = if self.is_stored && own.is_data() { " --allow-gaps" } else { "" };
        // The store's own coordinate still applies to what is added.
        let drop = match self.is_stored && is_of_grid {
            true => String::new(),
            false => format!("\n{join}to leave it out, add --drop {name:?}{gaps}"),
        };
        Err(self.differs(&dataset.variables[path], format!("{why}{drop}")))
    }
}

/// The order in which one dimension of the variable at `path` has the labels of its reference.
fn order(
    context: &Context,
    (dataset, path): (&Dataset, &VariablePath),
    dim: &Dimension,
    reference: &Reference,
) -> Result<LabelOrder> {
    let axis = reference
        .variable
        .dims
        .iter()
        .position(|own| own.name.is_some() && (&own.name, own.len) == (&dim.name, dim.len));
    let labels = LabelSource::of(&context.sources, dataset, path, dim)?;
    let (Some(one), Some(other)) = (axis.and_then(|axis| reference.labels[axis].as_ref()), labels) else {
        return Ok(LabelOrder::Same);
    };
    let (other, all) = (other.read()?, (AxisMap::IDENTITY, dim.len));
    let found = match reference
        .fixed
        .as_ref()
        .and_then(|fixed| fixed.loaded.as_ref())
        .filter(|_| reference.variable.dims.len() == 1)
    {
        Some(loaded) if reference.variable.dimension_names().eq([split(path).1]) => loaded.order_in(all, &other, all),
        _ => one.read()?.order_in(all, &other, all),
    };
    Ok(found.unwrap_or(LabelOrder::Same))
}

/// The input with its dimensions, and the positions along all but `dimension`, in the references' order.
pub(crate) fn reorient(
    context: &mut Context,
    dataset: Dataset,
    references: &References,
    dimension: Option<&str>,
) -> Result<(Dataset, Reordering)> {
    let (mut orders, mut of_coordinates) = (Vec::new(), HashMap::new());
    for (path, variable) in &dataset.variables {
        let mut own = vec![LabelOrder::Same; variable.dims.len()];
        for (dim, slot) in
            variable.dims.iter().zip(&mut own).filter(|(dim, _)| dim.len > 1 && dim.name.as_deref() != dimension)
        {
            // Every variable along a coordinate follows that coordinate.
            let coordinate = dim.name.as_ref().and_then(|name| dataset.resolve(path, name));
            let has_coordinate = dataset.coordinate(path, dim)?.is_some();
            let coordinate = coordinate.filter(|found| has_coordinate && references.contains_key(found));
            let leader = coordinate.as_ref().unwrap_or(path);
            if let Some(known) = of_coordinates.get(leader) {
                slot.clone_from(known);
            } else if let Some(reference) = references.get(leader) {
                *slot = order(context, (&dataset, leader), dim, reference)?;
                if *slot == LabelOrder::Reversed && coordinate.is_some() {
                    let (own, first) = (&dataset.variables[leader].subject, &reference.variable.subject);
                    context.warn(format!("{own} runs the other way, and is reversed to match {first}"));
                }
                of_coordinates.extend(coordinate.map(|path| (path, slot.clone())));
            }
        }
        orders.push(own);
    }
    // A store that is one array has no coordinates, so those of its addition follow the array.
    if let Some((place, _, array)) = dataset.variables.get_full(ARRAY) {
        let of_array = orders[place].clone();
        let follow = |dim: &Dimension| {
            let axis =
                array.dims.iter().position(|own| own.name.is_some() && (&own.name, own.len) == (&dim.name, dim.len));
            axis.map_or(LabelOrder::Same, |axis| of_array[axis].clone())
        };
        for ((_, variable), own) in
            dataset.variables.iter().zip(&mut orders).filter(|((path, _), _)| !references.contains_key(*path))
        {
            *own = variable.dims.iter().map(follow).collect();
        }
    }
    let (mut dataset, reordering) = arrange::reordered(context, dataset, &orders)?;
    for (path, variable) in &mut dataset.variables {
        let Some(reference) =
            references.get(path).filter(|reference| reference.variable.dims.len() == variable.dims.len())
        else {
            continue;
        };
        let place = |name: &str| variable.dims.iter().position(|dim| dim.name.as_deref() == Some(name));
        let order = indexmap::IndexSet::<usize>::from_iter(reference.variable.dimension_names().filter_map(place));
        if order.len() == variable.dims.len() && !order.iter().is_sorted() {
            let (variable, order) = (Arc::make_mut(variable), Vec::from_iter(order));
            variable.node = context.graph.transpose(&variable.node, &order)?;
            variable.dims = order.iter().map(|&axis| variable.dims[axis].clone()).collect();
        }
    }
    Ok((dataset, reordering))
}

/// Whether [`Reference::check`], or the joining itself, decide an attribute, so that inputs need not spell it alike.
pub(crate) fn is_checked(key: &str, is_time: bool) -> bool {
    cf::is_encoding(key)
        || roles::is_locating(key)
        || flags::is_flag_attribute(key)
        || ["_ARRAY_DIMENSIONS", "units"].contains(&key)
        || (is_time && cf::is_time_units(key))
}

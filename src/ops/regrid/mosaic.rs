//! Opens the inputs that become one dataset, checks each against the first, and keeps the little that is needed of it.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use rayon::prelude::*;
use zarr_convert_kernels::error::{Error, Result, printable};

use super::Regridder;
use super::inputs::OpenInput;
use super::locate::{Located, is_same_dimension};
use super::values;
use crate::conventions::bands::Transparency;
use crate::conventions::legend::{self, Legend};
use crate::conventions::{cf, mappings, ome, ome_join};
use crate::dataset::{CfEncoding, Dimension, Role, Variable, VariablePath};
use crate::expr::{Node, Source};
use crate::ops::concat::BATCH;
use crate::ops::concat::large::is_same;
use crate::ops::concat::pyramid::is_label;
use crate::ops::concat::reference::is_checked;
use crate::ops::coordinates::compare::agree;
use crate::regrid::PixelGrid;
use crate::source::Sources;
use crate::source::regridded::{InputCost, Origins};
use crate::store::split;
use crate::zarr::Group;
use crate::zarr::format::Attributes;

/// Warnings about single inputs past this many are left out.
const MOST_WARNINGS: usize = 10;

/// What is known of one map from all its inputs.
pub(super) struct Stacked {
    /// Each input's path and grid.
    pub layers: Vec<(Arc<Path>, Arc<PixelGrid>)>,
    /// The encodings that the inputs have, each once.
    pub encodings: Vec<CfEncoding>,
    /// The attributes that all the inputs share.
    pub attributes: Attributes,
    /// True if a mask or a colour of nodata hides pixels in any input, and if one does so in each band apart.
    pub has_mask: bool,
    pub has_band_masks: bool,
    pub cost: InputCost,
}

pub(super) struct Gathered {
    pub first: Arc<OpenInput>,
    pub maps: IndexMap<VariablePath, Stacked>,
    pub groups: BTreeMap<String, Arc<Group>>,
    /// The scalar coordinates on which the inputs differ, and which so are not true of the mosaic.
    pub differing: HashSet<VariablePath>,
    pub origins: Origins,
    pub warnings: Vec<String>,
    pub count: usize,
}

/// The maps that are moved: all that have a place and hold numbers, but for the masks of others.
pub(in crate::ops) fn moved_maps(input: &OpenInput) -> impl Iterator<Item = (&VariablePath, &Located)> {
    let masks = HashSet::<_>::from_iter(input.maps.keys().filter_map(|path| input.dataset.mask_path(path)));
    let located = input.maps.iter().filter_map(|(path, located)| Some((path, located.as_ref().ok()?)));
    located.filter(move |(path, _)| input.dataset.variables[*path].cf.is_some() && !masks.contains(*path))
}

/// Whether a variable runs along the rows or the columns of any of an input's maps.
pub(super) fn is_on_grid(input: &OpenInput, path: &VariablePath, variable: &Variable) -> bool {
    input.maps.iter().any(|(map, located)| {
        let dims = located.iter().flat_map(|located| located.dims(&input.dataset.variables[map]));
        let is_in_reach = crate::store::ancestors(map).any(|folder| folder == split(path).0);
        map == path || (is_in_reach && { dims }.any(|dim| variable.dims.iter().any(|own| is_same_dimension(own, dim))))
    })
}

pub(super) fn gather(regridder: &Regridder, paths: &[PathBuf]) -> Result<Gathered> {
    let first = regridder.inputs.get(&paths[0])?;
    let (groups, count) = (first.dataset.groups.clone(), paths.len());
    let (maps, differing, origins, warnings) = Default::default();
    let mut all = Gathered { first: first.clone(), maps, groups, differing, origins, warnings, count };
    for batch in paths.chunks(BATCH) {
        let open = |path: &PathBuf| {
            let input = regridder.inputs.get(path)?;
            Ok((if count > 1 { compare(&first, &input)? } else { Vec::new() }, input))
        };
        for (path, outcome) in batch.iter().zip(batch.par_iter().map(open).collect::<Vec<Result<_>>>()) {
            let (differing, input) = outcome?;
            all.differing.extend(differing);
            all.add(path.as_path().into(), &input, regridder.dataset_count > 1)?;
        }
    }
    Ok(all)
}

impl Gathered {
    fn add(&mut self, place: Arc<Path>, input: &OpenInput, is_joined: bool) -> Result<()> {
        let dataset = &input.dataset;
        for (path, located) in moved_maps(input) {
            let (variable, cost) = (&dataset.variables[path], values::cost(input, path, located)?);
            let known = self.maps.entry(path.clone()).or_insert_with(|| Stacked {
                layers: Vec::new(),
                encodings: Vec::new(),
                attributes: variable.attributes.clone(),
                has_mask: false,
                has_band_masks: false,
                cost: cost.clone(),
            });
            let (cf, mask) = (variable.numeric()?, dataset.mask(path).map(|(_, mask)| mask));
            if !known.encodings.iter().any(|own| is_same(own, cf) && own.has_same_limits(cf)) {
                known.encodings.push(cf.clone());
            }
            known.layers.push((place.clone(), located.grid.clone()));
            known.attributes.retain(|key, value| {
                is_checked(key, true) || cf::is_valid_range(key) || variable.attributes.get(key) == Some(value)
            });
            known.has_mask |= mask.is_some() || Transparency::of(variable).is_some_and(|own| !own.is_alpha);
            known.has_band_masks |= mask.is_some_and(|mask| mask.dims.len() == variable.dims.len());
            known.cost = cost.worst(&known.cost);
        }
        for (path, group) in &mut self.groups {
            let Some(other) = dataset.groups.get(path).filter(|other| other.attributes != group.attributes) else {
                continue;
            };
            let group = Arc::make_mut(group);
            dataset.location.join(path).blame(ome_join::retain_shared(group, other))?;
            // A join still needs the position of the plane, which only the XML has.
            let is_kept = |key: &str| {
                is_checked(key, false) || ome_join::is_document(key) || (is_joined && key == ome::XML_ATTRIBUTE)
            };
            group.attributes.retain(|key, value| is_kept(key) || other.attributes.get(key) == Some(value));
        }
        let files =
            input.sources.iter().map(|source| source.files()).max_by_key(|files| files.len()).unwrap_or_default();
        self.origins.files.extend(files.iter().cloned());
        self.origins.stores.extend(files.is_empty().then(|| dataset.location.clone()));
        if self.warnings.len() < MOST_WARNINGS {
            self.warnings.extend(input.warnings.iter().cloned());
        }
        Ok(())
    }
}

/// Refuses an input that does not hold what the first does. Returns the scalar coordinates on which they differ.
fn compare(first: &OpenInput, other: &OpenInput) -> Result<Vec<VariablePath>> {
    let differ =
        |why: String| Error::data(format!("--mosaic: {} and {} {why}", first.dataset.location, other.dataset.location));
    if let Some(error) = other.maps.values().find_map(|located| located.as_ref().err()) {
        return Err(error.clone());
    }
    if moved_maps(other).next().is_none() {
        return Err(Error::usage(format!("--mosaic: {} does not say where it lies", other.dataset.location)));
    }
    let mut differing = Vec::new();
    for (one, two) in [(first, other), (other, first)] {
        for (path, variable) in &one.dataset.variables {
            let is_shared = match (moved_maps(one).any(|(own, _)| own == path), two.dataset.variables.get(path)) {
                (true, _) => moved_maps(two).any(|(own, _)| own == path),
                _ if is_on_grid(one, path, variable) || mappings::is_mapping(&one.dataset, path) => true,
                (_, Some(_)) if std::ptr::eq(one, other) => true,
                (_, Some(theirs)) => are_equal((&one.sources, variable), (&two.sources, theirs))?,
                (_, None) => false,
            };
            // Scenes of other dates and names make one mosaic, but other heights or wavelengths do not.
            let is_level = variable.units.text().is_some_and(|units| !units.starts_with("deg"))
                && variable.time_units().is_none()
                && variable.role == Role::Coordinate;
            match is_shared {
                true => {}
                false if variable.dims.is_empty() && !variable.is_data() && !is_level => differing.push(path.clone()),
                false if variable.role == Role::Coordinate && two.dataset.variables.contains_key(path) => {
                    return Err(differ(format!(
                        "differ in {path:?}; to keep them apart along it, add --concat {}",
                        split(path).1
                    )));
                }
                false => return Err(differ(format!("do not have the same {path:?}; leave it out with --drop"))),
            }
        }
    }
    for (path, located) in moved_maps(first) {
        let (Some(Ok(theirs)), [one, two]) =
            (other.maps.get(path), [first, other].map(|side| &*side.dataset.variables[path]))
        else {
            continue;
        };
        let [own_dims, their_dims] =
            [(one, located), (two, theirs)].map(|(variable, located)| values::other_dims(variable, located));
        let is_stated = |variable: &Variable, located: &Located| {
            located.dims(variable).iter().all(|dim| dim.axis.spacing.is_none() || dim.axis.has_position)
        };
        let why = match Legend::of(&first.dataset, path).difference(&Legend::of(&other.dataset, path), None, false) {
            _ if is_label(one) => {
                "are label images, whose numbers would stand for several objects; add --drop labels".to_owned()
            }
            _ if !is_stated(two, theirs) => {
                return Err(Error::data(format!("--mosaic: {} states no stage position", other.dataset.location)));
            }
            _ if own_dims.len() != their_dims.len()
                || !own_dims.iter().zip(&their_dims).all(|(own, theirs)| are_alike(own, theirs)) =>
            {
                let [own, theirs] =
                    [&own_dims, &their_dims].map(|dims| Vec::from_iter(dims.iter().map(|dim| shown(dim))).join("; "));
                format!("differ in the other dimensions of {}: ({own}) and ({theirs})", described(path))
            }
            _ if let [Some(own), Some(theirs)] = [(first, one), (other, two)]
                .map(|(input, map)| legend::band_description(&input.dataset, path, map))
                && !legend::is_same_band(own, theirs) =>
            {
                format!("hold different bands, {own:?} and {theirs:?}; a {{var}} in a pattern keeps them apart")
            }
            _ if !one.units.is_same(&two.units) => {
                format!(
                    "have {} in {:?} and in {:?}",
                    described(path),
                    one.units.text().unwrap_or("no unit"),
                    two.units.text().unwrap_or("no unit")
                )
            }
            _ if Transparency::of(one).filter(|own| own.is_alpha)
                != Transparency::of(two).filter(|own| own.is_alpha) =>
            {
                "do not both have the same alpha band".to_owned()
            }
            _ if one.attributes.iter().chain(&two.attributes).any(|(key, _)| {
                cf::flags::is_flag_attribute(key) && one.attributes.get(key) != two.attributes.get(key)
            }) =>
            {
                format!("give the codes of {} different meanings", described(path))
            }
            Some(_) => format!("differ in the names, colours or units of the bands or classes of {}", described(path)),
            None => continue,
        };
        return Err(differ(why));
    }
    Ok(differing)
}

fn described(path: &VariablePath) -> String {
    if path.is_array() { "their array".to_owned() } else { format!("{path:?}") }
}

/// A dimension's name and length, with its channels or positions.
fn shown(dim: &Dimension) -> String {
    let spacing = dim
        .axis
        .spacing
        .as_ref()
        .map(|own| format!("from {} by {} {}", own.start, own.step, own.unit.as_deref().unwrap_or("")));
    let labels = spacing.unwrap_or_else(|| printable(&dim.axis.labels.join(", ")).to_string());
    format!("{} {} {labels}", dim.name.as_deref().unwrap_or(""), dim.len).trim().to_owned()
}

/// Whether two dimensions have the same name, length, labels and positions.
fn are_alike(one: &Dimension, other: &Dimension) -> bool {
    let is_spaced_alike = match (&one.axis.spacing, &other.axis.spacing) {
        (Some(own), Some(theirs)) => {
            let ends = [0.0, (one.len - 1) as f64].map(|i| own.start + i * own.step - theirs.start - i * theirs.step);
            // The stage takes its tiles one after another, so their clocks start apart.
            let is_time = one.name.as_deref() == Some("t");
            own.unit == theirs.unit && (is_time || ends.iter().all(|apart| apart.abs() < own.step.abs() / 2.0))
        }
        (own, theirs) => own.is_none() && theirs.is_none(),
    };
    one.name == other.name && one.len == other.len && one.axis.labels == other.axis.labels && is_spaced_alike
}

fn are_equal((own, one): (&Sources, &Variable), (theirs, other): (&Sources, &Variable)) -> Result<bool> {
    let (mut sources, mut other) = (own.clone(), other.clone());
    graft(&mut other, theirs, &mut sources);
    Ok((one.units.is_same(&other.units) || one.time_units().and(other.time_units()).is_some())
        && agree(&sources, one, &other)?)
}

/// Makes a variable that loads from `own` load the same from `sources`.
pub(crate) fn graft(variable: &mut Variable, own: &Sources, sources: &mut Sources) {
    if let Node::Load { source: Source::Input(source), .. } = &mut variable.node {
        sources.push(own[*source].clone());
        *source = sources.len() - 1;
    }
}

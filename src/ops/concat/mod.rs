//! `--concat` and patterns with fields: many inputs as one dataset. They are opened a batch at a time, checked against
//! the first, and closed again.

mod assemble;
mod axes;
mod descriptions;
pub(crate) mod holes;
pub(crate) mod input;
pub(super) mod integers;
pub(crate) mod label;
pub(super) mod large;
mod masks;
mod order;
mod planes;
mod plate;
pub(crate) mod pyramid;
mod ranks;
pub(crate) mod reference;
mod scalars;
mod several;
mod small;
mod unit_change;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;

use parking_lot::RwLock;
use rayon::prelude::*;
use zarr_convert_kernels::dtype::Number;
use zarr_convert_kernels::error::{Error, Result};

pub(crate) use self::axes::Axes;
use self::holes::HoleFinder;
use self::input::{AlongJoin, Kept, StoredPiece};
use self::label::{Label, Labels, SortedLabels};
pub(crate) use self::large::is_same;
use self::masks::MaskLink;
pub(crate) use self::masks::match_masks;
use self::ranks::InputRanks;
use self::reference::{Reference, References, is_checked, reorient};
use super::Context;
use super::align::arrange::{self, Reordering};
use super::append::PlaneTimes;
use super::coordinates::compare::Coordinate;
use crate::conventions::{cf, legend, ome_join};
use crate::dataset::{ARRAY, Dataset, Variable, VariablePath};
use crate::expr::{Node, Source};
use crate::region;
use crate::source::pattern::{FieldValue, Match};
use crate::source::{Column, InputSet, PlanePosition, omitted_position};
use crate::store::Location;
use crate::zarr::Group;
use crate::zarr::format::Attributes;

/// The field that names a variable, and not a dimension.
pub(crate) const VARIABLE_FIELD: &str = "var";
/// How many inputs are open at once while they are compared.
pub(crate) const BATCH: usize = 64;
/// A coordinate of more elements than this is long. Such are read one at a time, and written in chunks of this length.
const LONG: u64 = 1 << 16;
const MOST_CELLS: u64 = 10_000_000;
/// Warnings about single inputs past this many are only counted.
const MOST_WARNINGS: usize = 10;

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Duplicates {
    First,
    Last,
}

#[derive(Clone, Default)]
pub(crate) struct Concat {
    /// The dimension to join along. Without one, inputs are joined only by a pattern's fields.
    pub dimension: Option<String>,
    /// The dimensions that `--concat` names before that one.
    pub others: Vec<String>,
    /// How many such joins are open together, which share the limit on open inputs. 0 counts as 1.
    pub siblings: usize,
    /// For each field, the values that it has in the other joins of a plate. One that this join lacks is a gap.
    pub expected: Arc<[Vec<FieldValue>]>,
    pub allows_gaps: bool,
    pub duplicates: Option<Duplicates>,
    /// False if `--dims` names the inputs' axes.
    pub names_axes: bool,
    /// True if the last input is what the others are compared with.
    pub spares_last: bool,
    /// The dimensions that `--pixel-size` names.
    pub sized_dimensions: Vec<String>,
}

/// Opens one input on its own, and gives the same sources each time.
pub(crate) type Open = Arc<dyn Fn(&Path) -> Result<(Context, Dataset)> + Send + Sync>;

#[derive(Clone, Copy, PartialEq)]
enum JoinMode {
    /// The variable is the same in every input.
    Fixed,
    /// A scalar coordinate or its bounds, which are stacked if the inputs differ.
    Scalar,
    /// The variable is read and joined while planning.
    Small,
    Large,
}

/// What is kept of an input.
struct JoinedInput {
    location: Location,
    /// The input's index in C order along the stacked dimensions.
    cell: u64,
    /// The name that the pattern gives the input's variable.
    variable: Option<String>,
    /// The input's place among those that have no labels.
    rank: usize,
    /// The label that the input's name has for the joined dimension.
    name_label: Option<Label>,
    labels: SortedLabels,
    /// What is kept of each of the input's variables, keyed by the index of the variable's reference.
    kept: HashMap<usize, Kept>,
    images: pyramid::Images,
    /// Where the input's one plane lies along the joined dimension, and along each stacked one.
    plane: Option<PlanePosition>,
    stacked_planes: Vec<Option<PlanePosition>>,
}

struct Concatenation<'a> {
    concat: &'a Concat,
    axes: Axes,
    /// The name and the labels of each dimension that a field makes.
    stacked: Vec<(String, Vec<Label>)>,
    references: References,
    /// `modes` and `attributes` have one entry for each reference.
    modes: Vec<JoinMode>,
    attributes: Vec<Attributes>,
    /// A variable that is stacked, and not joined, must be the same within each cell. This holds the reference for each
    /// cell, keyed by the index of the variable's reference and the cell.
    in_cells: HashMap<(usize, u64), Reference>,
    groups: BTreeMap<String, Arc<Group>>,
    inputs: Vec<JoinedInput>,
    /// True if the inputs' labels are the positions of their planes, which no image's spacing starts from.
    has_plane_labels: bool,
    /// The bytes of the values that every input is compared with, and the most that reading one batch takes beside.
    fixed_memory: u64,
    reading_memory: u64,
}

/// A field's label in each input: whole numbers if all are, dates, or text.
fn field_labels<'a>(values: impl Iterator<Item = &'a FieldValue> + Clone) -> Vec<Label> {
    let label = |value: &FieldValue, as_number: bool| match value {
        FieldValue::Date(instant) => Some(Label::Time(*instant)),
        FieldValue::Text(text) if as_number => {
            text.parse::<i64>().ok().map(|number| Label::number(Number::Int(number.into())))
        }
        FieldValue::Text(text) => Some(Label::text(text.clone())),
    };
    let all = |as_number| values.clone().map(|value| label(value, as_number)).collect::<Option<_>>();
    all(true).or_else(|| all(false)).unwrap_or_default()
}

/// The inputs, and what their names say of them.
struct Listing<'a> {
    fields: &'a [String],
    matches: Vec<Match>,
    open: Open,
    /// The first input, whose names for its dimensions the others take.
    first: Dataset,
    axes: Axes,
    /// Each field's label for each input.
    from_names: Vec<Vec<Label>>,
    stacked: Vec<(String, Vec<Label>)>,
    cells: Vec<u64>,
    ranks: InputRanks,
}

impl Concat {
    /// The dimensions to join along, as they were named.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.others.iter().chain(&self.dimension).map(String::as_str)
    }

    /// Joins the inputs into one dataset. `fields` are the fields of the pattern that found `matches`. `progress` is
    /// told how many inputs are done.
    pub fn join(
        &self,
        context: &mut Context,
        fields: &[String],
        matches: Vec<Match>,
        open: Open,
        progress: &dyn Fn(usize) -> Result<()>,
    ) -> Result<Dataset> {
        if plate::is_plate(fields, &matches[0], &open)? {
            return self.join_plate(context, (fields, matches), open, progress);
        }
        if !self.others.is_empty() {
            return self.join_along_several(context, (fields, matches), open, progress);
        }
        let (listing, mut along) = (self.list(fields, matches, open)?, AlongJoin::default());
        loop {
            if let Some(joined) = self.read(context, &listing, &mut along, progress)? {
                return Ok(joined);
            }
        }
    }

    fn list<'a>(&self, fields: &'a [String], matches: Vec<Match>, open: Open) -> Result<Listing<'a>> {
        let mut first = open(&matches[0].path)?.1;
        if let Some(name) = self.dimension.as_ref().filter(|name| !fields.contains(name))
            && let Some(own) = arrange::only_time_dimension(&first, name)
        {
            first = arrange::renamed(first, [(own, name.clone())].into())?;
        }
        let axes = Axes::of(self, fields, &first)?;
        let labels = |field: usize| {
            let own = matches.iter().map(move |found| &found.values[field]);
            field_labels(own.chain(self.expected.get(field).into_iter().flatten()))
        };
        let from_names = Vec::from_iter((0..fields.len()).map(labels));
        let distinct = |&field: &usize| {
            let name = &fields[field];
            let holes = HoleFinder { name, continuity: self.continuity(name, None), allows_gaps: self.allows_gaps };
            Ok((name.clone(), holes.filled(Vec::from_iter(BTreeSet::from_iter(from_names[field].iter().cloned())))?))
        };
        let stacked: Vec<(String, Vec<Label>)> = axes.stacked.iter().map(distinct).collect::<Result<_>>()?;
        let cells: region::Region = stacked.iter().map(|(_, labels)| 0..labels.len() as u64).collect();
        if region::volume(&cells) > MOST_CELLS {
            return Err(Error::usage(
                "the pattern's fields have more than ten million combinations; use * for what labels nothing",
            ));
        }
        let cell = |number: usize| {
            let place = |(&field, (_, labels)): (&usize, &(String, Vec<Label>))| {
                labels.partition_point(|label| *label < from_names[field][number]) as u64
            };
            region::ordinal(&cells, &Vec::from_iter(axes.stacked.iter().zip(&stacked).map(place)))
        };
        let cells = Vec::from_iter((0..matches.len()).map(cell));
        let ranks = InputRanks::of(&axes, fields, &matches, &from_names, &cells);
        Ok(Listing { fields, matches, open, first, axes, from_names, stacked, cells, ranks })
    }

    /// Reads and joins the inputs. `None` if one has shown that earlier ones gave the joined dimension to the wrong
    /// variables. `along` then knows better, and they are to be read again.
    fn read(
        &self,
        context: &mut Context,
        listing: &Listing,
        along: &mut AlongJoin,
        progress: impl Fn(usize) -> Result<()>,
    ) -> Result<Option<Dataset>> {
        let Listing { fields, matches, axes, cells, .. } = listing;
        let (paths, reopen) = (Vec::from_iter(matches.iter().map(|found| found.path.clone())), listing.open.clone());
        let reorderings = Arc::new(RwLock::new(HashMap::<usize, Reordering>::new()));
        let known = reorderings.clone();
        let mut set = InputSet::new(move |number| {
            let (mut context, _) = reopen(&paths[number])?;
            known.read().get(&number).map(|reordering| reordering.repeat(&mut context)).transpose()?;
            Ok(context.sources)
        });
        set.share_limit(self.siblings);
        let mut all = Concatenation::new(self, listing);
        let (mut first, mut warnings) = (None, Vec::new());
        for batch in matches.chunks(BATCH) {
            let start = all.inputs.len();
            progress(start)?;
            let open = |found: &Match| {
                let (mut own, dataset) = (listing.open)(&found.path)?;
                let dataset = arrange::renamed_like(dataset, &listing.first)?;
                input::apply_fields(&mut own, dataset, axes, fields, found).map(|dataset| (own, dataset))
            };
            let mut opened = batch.par_iter().map(open).collect::<Vec<_>>().into_iter().collect::<Result<Vec<_>>>()?;
            let news = Vec::from_iter(opened.iter().flat_map(|(_, dataset)| along.record(dataset, axes)));
            let was_along = |path| all.references.get(path).map(|known| axes.axis_in(&known.variable).is_some());
            if news.iter().any(|(path, is_along)| was_along(path) == Some(!is_along)) {
                return Ok(None);
            }
            for (number, (own, dataset)) in (start..).zip(&mut opened) {
                along.add_dimension(dataset, axes);
                all.add_references(context, own, dataset, cells[number])?;
                first.get_or_insert_with(|| dataset.clone());
            }
            let is_long = |variable: &Arc<Variable>| matches!(&variable.dims[..], [only] if only.len > LONG);
            let are_long = opened.iter().any(|(_, dataset)| dataset.variables.values().any(is_long));
            let readers = if are_long { 1 } else { rayon::current_num_threads().min(opened.len()) as u64 };
            let each = opened.iter().map(|(own, dataset)| all.reading_memory(own, dataset)).max().unwrap_or(0);
            all.reading_memory = all.reading_memory.max(readers * each);
            let reduce = |(n, (mut own, dataset)): (usize, (Context, Dataset))| {
                let (dataset, reordering) = reorient(&mut own, dataset, &all.references, axes.dimension.as_deref())?;
                if !reordering.is_empty() {
                    reorderings.write().insert(start + n, reordering);
                }
                all.reduce(&own, &dataset, listing, start + n).map(|input| (own, dataset, input))
            };
            let tasks = opened.into_par_iter().enumerate().with_min_len(if are_long { BATCH } else { 1 });
            for reduced in tasks.map(reduce).collect::<Vec<_>>() {
                let ((own, dataset, input), number) = (reduced?, all.inputs.len());
                all.retain_shared_attributes(&dataset)?;
                all.inputs.push(input);
                warnings.extend(dataset.warnings.into_iter().chain(own.warnings));
                let files =
                    own.sources.iter().map(|source| source.files()).max_by_key(|files| files.len()).unwrap_or_default();
                files.iter().for_each(|file| file.release());
                set.files.extend(files.iter().cloned());
                match dataset.joined {
                    0 => set.stores.extend(files.is_empty().then_some(dataset.location)),
                    _ => {
                        let stores = own.sources.iter().map(|source| source.stores()).max_by_key(Vec::len);
                        set.stores.extend(stores.into_iter().flatten().cloned());
                    }
                }
                set.offer(number, own.sources);
            }
        }
        progress(matches.len())?;
        ranks::settle_labels(&mut all.axes, &mut all.inputs)?;
        all.has_plane_labels = all.place_planes()?;
        if all.axes.name() == "t" {
            context.growth.plane_times = PlaneTimes::of(all.inputs.iter().map(|input| input.plane.as_ref()));
        }
        all.check_named_planes()?;
        all.check_descriptions()?;
        listing.ranks.check(&all.axes, &all.inputs)?;
        context.warnings.extend(
            (warnings.len() > MOST_WARNINGS)
                .then(|| format!("there are {} more warnings about single inputs", warnings.len() - MOST_WARNINGS)),
        );
        context.warnings.extend(warnings.into_iter().take(MOST_WARNINGS));
        assemble::assemble(context, all, set, first.ok_or_else(|| Error::usage("there is no input"))?).map(Some)
    }
}

impl<'a> Concatenation<'a> {
    fn new(concat: &'a Concat, listing: &Listing) -> Self {
        let (axes, stacked) = (listing.axes.clone(), listing.stacked.clone());
        let (references, modes, attributes, in_cells, groups, inputs) = Default::default();
        Self {
            concat,
            axes,
            stacked,
            references,
            modes,
            attributes,
            in_cells,
            groups,
            inputs,
            has_plane_labels: false,
            fixed_memory: 0,
            reading_memory: 0,
        }
    }

    /// The positions along the stacked dimensions.
    fn cells(&self) -> region::Region {
        self.stacked.iter().map(|(_, labels)| 0..labels.len() as u64).collect()
    }

    /// How the variable at `path` is joined. `is_coordinate` is true if it describes the others.
    fn mode(&self, dataset: &Dataset, path: &VariablePath, is_coordinate: bool) -> JoinMode {
        let is_small =
            || input::is_read_early(dataset, path, is_coordinate) && (is_coordinate || self.stacked.is_empty());
        match self.axes.axis_in(&dataset.variables[path]) {
            Some(_) if is_small() || (is_coordinate && self.axes.label_path(dataset).as_ref() == Some(path)) => {
                JoinMode::Small
            }
            None if is_coordinate && scalars::is_scalar(dataset, path) => JoinMode::Scalar,
            None if is_coordinate || (self.stacked.is_empty() && self.axes.dimension.is_some()) => JoinMode::Fixed,
            _ => JoinMode::Large,
        }
    }

    /// Makes a reference of each variable that no earlier input has. `own` is the input's context.
    fn add_references(&mut self, context: &mut Context, own: &Context, dataset: &Dataset, cell: u64) -> Result<()> {
        if let Some(first) =
            self.references.values().next().filter(|_| self.references.contains_key(ARRAY) != dataset.is_array())
        {
            return Err(Error::data(format!(
                "of {} and {}, one is an array and the other a group",
                first.variable.subject, dataset.location
            )));
        }
        let mut coordinates = None;
        for (path, variable) in &dataset.variables {
            if !self.references.contains_key(path) {
                let is_coordinate = coordinates.get_or_insert_with(|| input::unstacked_paths(dataset)).contains(path);
                let mode = self.mode(dataset, path, is_coordinate);
                let mut reference = Reference::new(own, dataset, path, mode == JoinMode::Fixed)?.under(self.concat);
                if let Node::Load { source: Source::Input(source), .. } =
                    &mut Arc::make_mut(&mut reference.variable).node
                    && matches!(mode, JoinMode::Fixed | JoinMode::Scalar)
                {
                    context.sources.push(own.sources[*source].clone());
                    *source = context.sources.len() - 1;
                }
                if mode == JoinMode::Fixed {
                    self.fixed_memory += reference::fixed_memory(&own.sources, variable).0;
                }
                self.references.insert(path.clone(), reference);
                self.modes.push(mode);
                self.attributes.push(variable.attributes.clone());
            }
            let place = self.references.get_index_of(path).unwrap_or(0);
            let is_per_cell = self.modes[place] == JoinMode::Large
                && self.axes.dimension.is_some()
                && self.axes.axis_in(variable).is_none();
            if is_per_cell && !self.in_cells.contains_key(&(place, cell)) {
                self.in_cells.insert((place, cell), Reference::new(own, dataset, path, true)?);
            }
        }
        for (path, group) in &dataset.groups {
            self.groups.entry(path.clone()).or_insert_with(|| group.clone());
        }
        Ok(())
    }

    /// The most memory that [`Self::reduce`] takes for an input, beside what it keeps.
    fn reading_memory(&self, own: &Context, dataset: &Dataset) -> u64 {
        let memory = |(path, variable): (&VariablePath, &Arc<Variable>)| match self.references.get_index_of(path) {
            Some(place) if self.modes[place] == JoinMode::Fixed => reference::fixed_memory(&own.sources, variable).1,
            Some(place) if self.modes[place] == JoinMode::Small => Column::reading_memory(&own.sources, variable),
            _ => 0,
        };
        dataset.variables.iter().map(memory).max().unwrap_or(0)
    }

    /// Checks an input against the references, and returns what has to be kept of it.
    fn reduce(&self, own: &Context, dataset: &Dataset, listing: &Listing, number: usize) -> Result<JoinedInput> {
        let (rank, cell) = (listing.ranks.of_inputs[number], listing.cells[number]);
        let (mut kept, labels) = (HashMap::new(), input::labels(own, dataset, &self.axes, rank)?);
        let label_path = self.axes.label_path(dataset);
        for (path, variable) in &dataset.variables {
            let Some((place, _, reference)) = self.references.get_full(path) else { continue };
            for reference in [reference].into_iter().chain(self.in_cells.get(&(place, cell))) {
                reference.check(own, dataset, path, self.axes.dimension.as_deref())?;
            }
            input::check_alpha(&reference.variable, variable, &self.axes)?;
            input::check_recorded_labels(&reference.variable, variable, &self.axes)?;
            if self.axes.axis_in(variable).is_some_and(|axis| variable.dims[axis].len != labels.len()) {
                return Err(Error::data("its length is not that of its coordinate").at(&variable.subject));
            }
            let mode = self.modes[place];
            let values = match &labels.labels {
                _ if matches!(mode, JoinMode::Fixed | JoinMode::Large) => None,
                Labels::Read(values, _) if label_path.as_ref() == Some(path) => Some(values.clone()),
                _ => Some(Arc::new(Coordinate::read_path(&own.sources, dataset, path)?)),
            };
            let is_along = matches!(mode, JoinMode::Small | JoinMode::Large);
            let stored = is_along.then(|| StoredPiece::new(own, variable, dataset.time_units(path))).transpose()?;
            let mask = dataset.mask(path).and_then(|(name, _)| {
                Some(MaskLink {
                    name: name.to_owned(),
                    place: self.references.get_index_of(&dataset.resolve(path, name)?)?,
                })
            });
            let description = legend::band_description(dataset, path, variable).map(str::to_owned);
            kept.insert(place, Kept { values, stored, mask, description });
        }
        let field = |name: &str| listing.fields.iter().position(|field| field == name);
        let variable = field(VARIABLE_FIELD).and_then(|field| match &listing.matches[number].values[field] {
            FieldValue::Text(name) => Some(name.clone()),
            FieldValue::Date(_) => None,
        });
        let name_label =
            self.axes.dimension.as_deref().and_then(field).map(|field| listing.from_names[field][number].clone());
        let (location, images) = (dataset.location.clone(), pyramid::Images::of(dataset, &self.stacked));
        let plane = self.axes.dimension.as_ref().and_then(|name| omitted_position(dataset, name));
        let stacked_planes = self.stacked.iter().map(|(name, _)| omitted_position(dataset, name)).collect();
        Ok(JoinedInput { location, cell, variable, rank, name_label, labels, kept, images, plane, stacked_planes })
    }

    /// Drops the attributes that this input does not share.
    fn retain_shared_attributes(&mut self, dataset: &Dataset) -> Result<()> {
        for (path, variable) in &dataset.variables {
            if let Some((place, _, reference)) = self.references.get_full(path) {
                self.attributes[place].retain(|key, value| {
                    is_checked(key, reference.time.is_some())
                        || cf::is_valid_range(key)
                        || variable.attributes.get(key) == Some(value)
                });
            }
        }
        let has_images = pyramid::has_images(dataset);
        for (path, group) in &mut self.groups {
            let Some(other) = dataset.groups.get(path).filter(|other| other.attributes != group.attributes) else {
                continue;
            };
            let group = Arc::make_mut(group);
            dataset.location.join(path).blame(ome_join::retain_shared(group, other))?;
            let is_kept = |key: &str| is_checked(key, false) || (has_images && ome_join::is_document(key));
            group.attributes.retain(|key, value| is_kept(key) || other.attributes.get(key) == Some(value));
        }
        Ok(())
    }
}

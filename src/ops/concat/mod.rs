//! `--concat` and patterns with fields: many inputs as one dataset. They are opened a batch at a time, checked against
//! the first, and closed again.

mod assemble;
mod input;
pub(crate) mod label;
mod large;
mod order;
mod ranks;
pub(crate) mod reference;
mod small;
mod unit_change;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use rayon::prelude::*;
use zarr_convert_kernels::dtype::Number;
use zarr_convert_kernels::error::{Error, Result};

pub(crate) use self::input::Axes;
use self::input::Kept;
use self::label::Label;
pub(crate) use self::large::is_same;
use self::ranks::InputRanks;
use self::reference::{Reference, References, is_checked, reorient};
use super::Context;
use super::coordinates::compare::Coordinate;
use crate::dataset::{ARRAY, Dataset};
use crate::expr::{Node, Source};
use crate::region;
use crate::source::InputSet;
use crate::source::pattern::{FieldValue, Match};
use crate::store::Location;
use crate::zarr::Group;
use crate::zarr::format::Attributes;

/// The field that names a variable, and not a dimension.
pub(crate) const VARIABLE_FIELD: &str = "var";
/// How many inputs are open at once while they are compared.
pub(crate) const BATCH: usize = 64;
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
    pub allows_gaps: bool,
    pub duplicates: Option<Duplicates>,
    /// False if `--dims` names the inputs' axes.
    pub names_axes: bool,
    /// True if the last input is what the others are compared with.
    pub spares_last: bool,
}

/// Opens one input on its own, and gives the same sources each time.
pub(crate) type Open = Arc<dyn Fn(&Path) -> Result<(Context, Dataset)> + Send + Sync>;

#[derive(Clone, Copy, PartialEq)]
enum JoinMode {
    /// The variable is the same in every input.
    Fixed,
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
    labels: Vec<Label>,
    /// What is kept of each of the input's variables, keyed by the index of the variable's reference.
    kept: HashMap<usize, Option<Kept>>,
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
}

/// A field's label in each input: whole numbers if all are, dates, or text.
fn field_labels(matches: &[Match], field: usize) -> Vec<Label> {
    let label = |found: &Match, as_number: bool| match &found.values[field] {
        FieldValue::Date(instant) => Some(Label::Time(*instant)),
        FieldValue::Text(text) if as_number => {
            text.parse::<i64>().ok().map(|number| Label::number(Number::Int(number.into())))
        }
        FieldValue::Text(text) => Some(Label::text(text.clone())),
    };
    let all = |as_number| matches.iter().map(|found| label(found, as_number)).collect::<Option<_>>();
    all(true).or_else(|| all(false)).unwrap_or_default()
}

impl Concat {
    /// Joins the inputs into one dataset. `fields` are the fields of the pattern that found `matches`. `progress` is
    /// told how many inputs are done.
    pub fn join(
        &self,
        context: &mut Context,
        fields: &[String],
        matches: Vec<Match>,
        open: Open,
        progress: impl Fn(usize) -> Result<()>,
    ) -> Result<Dataset> {
        let open_one = |found: &Match| {
            open(&found.path).and_then(|(context, dataset)| Ok((context, input::without_image(dataset)?)))
        };
        let axes = Axes::of(self, fields, &open_one(&matches[0])?.1)?;
        let from_names = Vec::from_iter((0..fields.len()).map(|field| field_labels(&matches, field)));
        let distinct = |&field: &usize| {
            (
                fields[field].clone(),
                Vec::from_iter(std::collections::BTreeSet::from_iter(from_names[field].iter().cloned())),
            )
        };
        let stacked: Vec<(String, Vec<Label>)> = axes.stacked.iter().map(distinct).collect();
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
        let (paths, reopen) = (Vec::from_iter(matches.iter().map(|found| found.path.clone())), open.clone());
        let mut set = InputSet::new(move |number| reopen(&paths[number]).map(|(context, _)| context.sources));
        let (references, modes, attributes, in_cells, groups, inputs) = Default::default();
        let mut all =
            Concatenation { concat: self, axes, stacked, references, modes, attributes, in_cells, groups, inputs };
        let (mut first, mut warnings) = (None, Vec::new());
        for batch in matches.chunks(BATCH) {
            let start = all.inputs.len();
            progress(start)?;
            let prepare = |found: &Match| {
                let (own, dataset) = open_one(found)?;
                input::prepare(dataset, &all.axes, fields, found).map(|dataset| (own, dataset))
            };
            let opened = batch.par_iter().map(prepare).collect::<Vec<_>>().into_iter().collect::<Result<Vec<_>>>()?;
            for (number, (own, dataset)) in (start..).zip(&opened) {
                all.add_references(context, own, dataset, cells[number])?;
                first.get_or_insert_with(|| dataset.clone());
            }
            let reduce = |(n, (mut own, dataset)): (usize, (Context, Dataset))| {
                let dataset = reorient(&mut own, dataset, &all.references)?;
                all.reduce(&own, &dataset, ranks.of_inputs[start + n], cells[start + n])
                    .map(|input| (own, dataset, input))
            };
            for reduced in opened.into_par_iter().enumerate().map(reduce).collect::<Vec<_>>() {
                let ((own, dataset, mut input), number) = (reduced?, all.inputs.len());
                for (place, field) in fields.iter().enumerate() {
                    match (&matches[number].values[place], &input.labels[..]) {
                        (FieldValue::Text(name), _) if field == VARIABLE_FIELD => input.variable = Some(name.clone()),
                        (_, [Label::Place(..)]) if Some(field) == all.axes.dimension.as_ref() => {
                            input.labels = vec![from_names[place][number].clone()]
                        }
                        _ => {}
                    }
                }
                all.retain_shared_attributes(context, &dataset);
                all.inputs.push(input);
                warnings.extend(dataset.warnings.into_iter().chain(own.warnings));
                let files =
                    own.sources.iter().map(|source| source.files()).max_by_key(|files| files.len()).unwrap_or_default();
                files.iter().for_each(|file| file.release());
                set.files.extend(files.iter().cloned());
                set.stores.extend(files.is_empty().then_some(dataset.location));
                set.offer(number, own.sources);
            }
        }
        progress(matches.len())?;
        ranks.check(&all.axes, &all.inputs)?;
        context.warnings.extend(
            (warnings.len() > MOST_WARNINGS)
                .then(|| format!("there are {} more warnings about single inputs", warnings.len() - MOST_WARNINGS)),
        );
        context.warnings.extend(warnings.into_iter().take(MOST_WARNINGS));
        assemble::assemble(context, all, set, first.ok_or_else(|| Error::usage("there is no input"))?)
    }
}

impl Concatenation<'_> {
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
                let is_coordinate = coordinates.get_or_insert_with(|| input::coordinate_paths(dataset)).contains(path);
                let mode = match self.axes.axis_in(variable) {
                    Some(_)
                        if input::is_read_early(dataset, path, is_coordinate)
                            && (is_coordinate || self.stacked.is_empty()) =>
                    {
                        JoinMode::Small
                    }
                    None if is_coordinate || (self.stacked.is_empty() && self.axes.dimension.is_some()) => {
                        JoinMode::Fixed
                    }
                    _ => JoinMode::Large,
                };
                let mut reference = Reference::new(own, dataset, path, mode == JoinMode::Fixed)?;
                if let Node::Load { source: Source::Input(source), .. } =
                    &mut Arc::make_mut(&mut reference.variable).node
                    && mode == JoinMode::Fixed
                {
                    context.sources.push(own.sources[*source].clone());
                    *source = context.sources.len() - 1;
                }
                self.references.insert(path.clone(), reference);
                self.modes.push(mode);
                self.attributes.push(variable.attributes.clone());
            }
            let place = self.references.get_index_of(path).unwrap_or(0);
            self.references[place].record_stated(dataset, path);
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

    /// Checks an input against the references, and returns what has to be kept of it.
    fn reduce(&self, own: &Context, dataset: &Dataset, rank: usize, cell: u64) -> Result<JoinedInput> {
        let (mut kept, labels) = (HashMap::new(), input::labels(own, dataset, &self.axes, rank)?);
        for (path, variable) in &dataset.variables {
            let Some((place, _, reference)) = self.references.get_full(path) else { continue };
            for reference in [reference].into_iter().chain(self.in_cells.get(&(place, cell))) {
                reference.check(own, dataset, path, self.axes.dimension.as_deref())?;
            }
            if self.axes.axis_in(variable).is_some_and(|axis| variable.dims[axis].len != labels.len() as u64) {
                return Err(Error::data("its length is not that of its coordinate").at(&variable.subject));
            }
            kept.insert(
                place,
                match self.modes[place] {
                    JoinMode::Fixed => None,
                    JoinMode::Small => Some(Kept::Values(Coordinate::read_path(&own.sources, dataset, path)?)),
                    JoinMode::Large => Some(Kept::piece(own, variable, dataset.time_units(path))?),
                },
            );
        }
        Ok(JoinedInput { location: dataset.location.clone(), cell, variable: None, labels, kept })
    }

    /// Drops the attributes that this input does not share.
    fn retain_shared_attributes(&mut self, context: &mut Context, dataset: &Dataset) {
        for (path, variable) in &dataset.variables {
            if let Some((place, _, reference)) = self.references.get_full(path) {
                self.attributes[place].retain(|key, value| {
                    let stays =
                        is_checked(key, reference.time.is_some()) || variable.attributes.get(key) == Some(value);
                    if !stays && key.starts_with("flag_") {
                        let (one, other) = (&reference.variable.subject, &variable.subject);
                        context.warn(format!("{one} and {other} differ in {key}, so one code may have two meanings"));
                    }
                    stays
                });
            }
        }
        for (path, group) in &mut self.groups {
            let Some(other) = dataset.groups.get(path).filter(|other| other.attributes != group.attributes) else {
                continue;
            };
            Arc::make_mut(group)
                .attributes
                .retain(|key, value| is_checked(key, false) || other.attributes.get(key) == Some(value));
        }
    }
}

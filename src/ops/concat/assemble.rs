//! The joined dataset, from what was kept of each input.

use std::collections::HashMap;
use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};

use super::input::Kept;
use super::label::{Label, hole_warning};
use super::order::{Order, order};
use super::reference::Reference;
use super::{Concatenation, JoinMode, large, small};
use crate::conventions::georeference;
use crate::dataset::{Axis, Dataset, Dimension, Georeference, Variable, VariablePath};
use crate::ops::Context;
use crate::ops::coordinates::times::TimeEncoding;
use crate::source::{Arrangement, InputRun, InputSet};
use crate::store::split;
use crate::time::calendar::Calendar;
use crate::time::dates::Instant;
use crate::{conventions, region};

/// A file's chunks that are smaller than this grow along the new axes, up to [`GROWN_CHUNK_BYTES`].
const SMALL_CHUNK_BYTES: u64 = 256 << 10;
const GROWN_CHUNK_BYTES: u64 = 4 << 20;

/// A concatenation whose inputs have all been read and sorted.
struct Assembly<'a> {
    join: Concatenation<'a>,
    order: Order,
    calendar: Calendar,
    inputs: Arc<InputSet>,
    first: Dataset,
}

pub(super) fn assemble(
    context: &mut Context,
    join: Concatenation,
    inputs: InputSet,
    first: Dataset,
) -> Result<Dataset> {
    let label_path = join.axes.label_path(&first);
    let time = label_path.as_ref().and_then(|path| join.references[path].time);
    let calendar = time.map_or(Calendar::ProlepticGregorian, |time| time.calendar);
    let name = join.axes.sorted_by.clone().or(join.axes.dimension.clone()).unwrap_or_default();
    let order = order(&join.inputs, join.concat.duplicates, &name, calendar).map_err(|error| {
        match other_time(&join, label_path.as_ref()) {
            Some(other) => {
                error.reword(|why| format!("{why}\nor keep all, and sort them by another time: --concat {other}"))
            }
            None => error,
        }
    })?;
    context.warnings.extend(hole_warning(&name, &order.labels, 0, calendar));
    let mut assembly = Assembly { join, order, calendar, inputs: Arc::new(inputs), first };
    let mut variables = indexmap::IndexMap::new();
    let small = assembly.small_variables(context)?;
    for (place, path) in assembly.join.references.keys().enumerate() {
        let template = assembly.with_shared_attributes(place);
        variables.insert(path.clone(), small.get(&place).cloned().unwrap_or(Arc::new(template)));
    }
    for (place, variable) in variables.values_mut().enumerate() {
        match assembly.join.modes[place] {
            JoinMode::Large => *variable = Arc::new(assembly.large_variable(context, place, variable)?),
            JoinMode::Fixed => assembly.check_present(place)?,
            JoinMode::Small => {}
        }
    }
    let Assembly { join, order, first, .. } = assembly;
    let template =
        variables.values().next().cloned().ok_or_else(|| Error::data("it holds no array").at(&first.location))?;
    let from_names = label_path.is_none() && !matches!(order.labels.first(), Some(Label::Place(..)) | None);
    for (name, labels) in
        join.stacked.iter().map(|(name, labels)| (name, labels)).chain(from_names.then_some((&name, &order.labels)))
    {
        context.warnings.extend(hole_warning(name, labels, 0, Calendar::ProlepticGregorian));
        variables
            .insert(VariablePath::member(name), small::of_labels(context, &first.location, &template, name, labels)?);
    }
    variables.sort_keys();
    let mut joined = Dataset {
        variables,
        groups: join.groups,
        joined: join.inputs.len() - 1,
        files: Vec::new(),
        warnings: Vec::new(),
        ..first
    };
    let is_along_map = |variable: &Arc<Variable>| {
        variable.is_on_map() && join.axes.axis_in(variable).is_some_and(|axis| variable.dims[axis].axis.is_on_map())
    };
    if let Some((path, _)) = joined.variables.iter().find(|(_, variable)| is_along_map(variable)) {
        // The transform is the first input's alone, and the coordinates say where all of them lie.
        if label_path.is_none() && joined.grid(path).transform.is_some() {
            return Err(Error::usage(format!("--concat: maps are joined along {name:?} only if it has a coordinate")));
        }
        joined.variables.values_mut().for_each(|variable| Arc::make_mut(variable).georeference.drop_transforms());
        joined.groups.values_mut().for_each(|group| {
            georeference::change_group(&mut Arc::make_mut(group).attributes, Georeference::drop_transforms)
        });
    }
    Ok(joined)
}

/// The name of a coordinate of times along the joined dimension, besides the one that gives the labels.
fn other_time<'a>(join: &'a Concatenation, label_path: Option<&VariablePath>) -> Option<&'a str> {
    let found = join.references.iter().find(|(path, Reference { variable, time, .. })| {
        let is_along = variable.dims.len() == 1 && join.axes.axis_in(variable).is_some();
        is_along && time.is_some() && !variable.is_data() && Some(*path) != label_path
    });
    found.map(|(path, _)| split(path).1)
}

impl Assembly<'_> {
    /// The first input's variable, with the attributes that all the inputs share.
    fn with_shared_attributes(&self, place: usize) -> Variable {
        let mut variable = (*self.join.references[place].variable).clone();
        conventions::edit(&mut variable, |attributes| attributes.clone_from(&self.join.attributes[place]));
        variable
    }

    fn missing_variable_error(&self, input: usize, place: usize) -> Error {
        let (path, reference) = self
            .join
            .references
            .get_index(place)
            .map(|(path, reference)| (split(path).1, &reference.variable.subject))
            .unzip();
        let why = format!(
            "{} has no {:?}, unlike {}",
            self.join.inputs[input].location,
            path.unwrap_or(""),
            reference.map_or("", |subject| subject)
        );
        Error::data(format!(
            "{why}\nadd --allow-gaps to fill it with missing values there, or leave it out with --drop"
        ))
    }

    fn check_present(&self, place: usize) -> Result<()> {
        let lacking =
            self.join.inputs.iter().position(|input| input.variable.is_none() && !input.kept.contains_key(&place));
        lacking
            .filter(|_| !self.join.concat.allows_gaps)
            .map_or(Ok(()), |input| Err(self.missing_variable_error(input, place)))
    }

    fn cells(&self) -> region::Region {
        self.join.stacked.iter().map(|(_, labels)| 0..labels.len() as u64).collect()
    }

    /// The runs of each cell whose inputs have the variable.
    fn runs(&self, place: usize) -> impl Iterator<Item = (u64, InputRun)> {
        let all = self.order.runs.iter().flat_map(|((cell, _), runs)| runs.iter().map(|run| (*cell, *run)));
        all.filter(move |(_, run)| self.join.inputs[run.input].kept.contains_key(&place))
    }

    /// The error for a position of a cell at which no input has the variable.
    fn gap_error(&self, place: usize, cell: u64, position: u64) -> Error {
        let runs = self.order.runs.get(&(cell, None)).into_iter().flatten();
        if let Some(run) = { runs }.find(|run| (run.start..run.start + run.len).contains(&position)) {
            return self.missing_variable_error(run.input, place);
        }
        let stacked = self
            .join
            .stacked
            .iter()
            .zip(region::nth(&self.cells(), cell))
            .map(|((name, labels), index)| (name, &labels[index as usize]));
        let along = self.join.axes.dimension.as_ref().zip(self.order.labels.get(position as usize));
        let labels = stacked.chain(along).map(|(name, label)| format!("{name} = {}", label.shown(self.calendar)));
        let path = self
            .join
            .references
            .get_index(place)
            .map(|(path, _)| path)
            .filter(|_| self.join.inputs[0].variable.is_some());
        let place = Vec::from_iter(path.map(|path| format!("var = {path:?}")).into_iter().chain(labels)).join(", ");
        Error::data(format!("no input has {place}; add --allow-gaps to fill it with missing values"))
    }

    /// The dimensions of a variable with the joined dimension at its full length.
    fn joined_dims(&self, variable: &Variable) -> Vec<Dimension> {
        let mut dims = variable.dims.clone();
        if let Some(axis) = self.join.axes.axis_in(variable) {
            let own = &dims[axis];
            // Each input names only its own channels.
            dims[axis] = Dimension {
                len: self.order.labels.len() as u64,
                axis: Axis { labels: Arc::default(), ..own.axis.clone() },
                pyramid: own.pyramid.unscaled(),
                ..own.clone()
            };
        }
        dims
    }

    /// Joins the variables that were read while planning, keyed by the index of their reference. All the times get one
    /// encoding if any has to change, as bounds must have their coordinate's.
    fn small_variables(&self, context: &mut Context) -> Result<HashMap<usize, Arc<Variable>>> {
        let mut found = Vec::new();
        for (place, reference) in
            self.join.references.values().enumerate().filter(|(place, _)| self.join.modes[*place] == JoinMode::Small)
        {
            let (mut dims, axis) =
                (self.joined_dims(&reference.variable), self.join.axes.axis_in(&reference.variable).unwrap_or(0));
            (dims[axis].chunk, dims[axis].object) =
                (dims[axis].len.clamp(1, 1 << 20), dims[axis].len.clamp(1, 1 << 20));
            let values = |(_, run): (u64, InputRun)| {
                if let Some(Kept::Values(values)) = &self.join.inputs[run.input].kept[&place] {
                    Some((run, values))
                } else {
                    None
                }
            };
            let shape = Vec::from_iter(dims.iter().map(|dim| dim.len));
            let elements = small::elements(&shape, axis, self.runs(place).filter_map(values)).map_err(|inputs| {
                let [one, other] = inputs.map(|input| &self.join.inputs[input].location);
                Error::data(format!(
                    "{one} and {other} differ in {:?} at one label; to leave it out, use --drop",
                    split(&reference.variable.subject).1
                ))
            })?;
            if let Some(gap) = elements.iter().position(Option::is_none).filter(|_| !self.join.concat.allows_gaps) {
                return Err(self.gap_error(place, 0, region::nth(&region::whole(&shape), gap as u64)[axis]));
            }
            let template = self.with_shared_attributes(place);
            found.push((place, template, reference.time, dims, elements));
        }
        let instants = |elements: &small::Elements| -> Vec<Option<Instant>> {
            elements.iter().map(|element| element.and_then(|(values, index)| values.time_at(index))).collect()
        };
        let (origin, mut variables) = (&self.first.location, HashMap::new());
        for (place, template, time, dims, elements) in &found {
            let same_units = || found.iter().filter(|(_, _, other, ..)| time.is_some() && other == time);
            let is_kept =
                same_units().all(|(_, template, time, _, elements)| small::is_stored_like(elements, template, *time));
            let variable = match time {
                _ if is_kept && small::is_stored_like(elements, template, *time) => {
                    small::stored(context, origin, template, dims.clone(), elements)
                }
                Some(units) => {
                    let all = Vec::from_iter(same_units().flat_map(|(.., elements)| instants(elements)).flatten());
                    let holds = |template: &Variable| {
                        TimeEncoding::holding(&all, TimeEncoding::of(template, *time), units.calendar)
                    };
                    let changed =
                        same_units().map(|(_, template, ..)| holds(template)).find(|encoding| encoding.text.is_some());
                    changed.unwrap_or_else(|| holds(template)).variable(
                        context,
                        origin,
                        template,
                        dims.clone(),
                        &instants(elements),
                    )?
                }
                None => small::converted(context, origin, template, dims.clone(), elements)?,
            };
            variables.insert(*place, Arc::new(variable));
        }
        Ok(variables)
    }

    fn large_variable(&mut self, context: &mut Context, place: usize, template: &Variable) -> Result<Variable> {
        let (stacked, own_axis) = (self.join.stacked.len(), self.join.axes.axis_in(template));
        let mut arrangement =
            Arrangement { stacked, along: own_axis.map(|axis| axis + stacked), ..Arrangement::default() };
        let len = if own_axis.is_some() { self.order.labels.len() as u64 } else { 1 };
        for (cell, run) in self.runs(place) {
            let runs = arrangement.runs.entry(cell).or_default();
            match own_axis {
                Some(_) if runs.last().is_none_or(|last| last.start + last.len <= run.start) => runs.push(run),
                None if runs.is_empty() => runs.push(InputRun { start: 0, len, ..run }),
                _ => {}
            }
        }
        let first_gap = |cell: u64| {
            let runs = arrangement.runs.get(&cell).map_or(&[][..], Vec::as_slice);
            let end = runs.iter().fold(0, |end, run| if run.start == end { end + run.len } else { end });
            (end < len).then_some((cell, end))
        };
        let gap = (0..region::volume(&self.cells())).find_map(first_gap);
        if let Some((cell, position)) = gap.filter(|_| !self.join.concat.allows_gaps) {
            return Err(self.gap_error(place, cell, position));
        }
        let new = self.join.stacked.iter().map(|(name, labels)| Dimension {
            chunk: 1,
            object: 1,
            ..Dimension::new(Some(name.clone()), labels.len() as u64)
        });
        let mut dims = Vec::from_iter(new.chain(self.joined_dims(template)));
        if self.first.file_format.is_some() {
            grow_chunks(
                &mut dims,
                (0..stacked).chain(arrangement.along),
                template.encoding.element.size().unwrap_or(64) as u64,
            );
        }
        let used =
            std::collections::HashSet::<usize>::from_iter(arrangement.runs.values().flatten().map(|run| run.input));
        let mut stored = Vec::new();
        for (number, input) in self.join.inputs.iter_mut().enumerate().filter(|(number, _)| used.contains(number)) {
            if let Some(Some(Kept::Piece { piece, cf, element, time })) = input.kept.get_mut(&place).map(Option::take) {
                arrangement.pieces.insert(number, piece);
                stored.push(large::InputEncoding { input: number, location: &input.location, cf, element, time });
            }
        }
        let location = self.first.location.join(&format!("#{}", context.sources.len()));
        large::variable(context, (location, &self.inputs), template.clone(), dims, arrangement, &stored, gap.is_some())
    }
}

/// Enlarges small chunks along `axes`. Many small files would otherwise give as many small chunks.
fn grow_chunks(dims: &mut [Dimension], axes: impl Iterator<Item = usize>, item: u64) {
    let bytes = region::product(dims.iter().map(|dim| dim.chunk)).saturating_mul(item).max(1);
    let mut room = if bytes < SMALL_CHUNK_BYTES { GROWN_CHUNK_BYTES / bytes } else { 1 };
    for axis in Vec::from_iter(axes).into_iter().rev() {
        let dim = &mut dims[axis];
        let times = room.min(dim.len.div_ceil(dim.chunk)).max(1);
        dim.chunk = (dim.chunk * times).min(dim.len.max(dim.chunk));
        (dim.object, room) = (dim.chunk, room / times);
    }
}

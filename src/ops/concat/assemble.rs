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

/// Chunks of files that are smaller than the first size grow along the new axes, up to the second.
const SMALL_CHUNK_BYTES: u64 = 256 << 10;
const GROWN_CHUNK_BYTES: u64 = 4 << 20;

/// A concatenation whose inputs are all in, and in order.
struct Assembly<'a> {
    all: Concatenation<'a>,
    order: Order,
    calendar: Calendar,
    inputs: Arc<InputSet>,
    first: Dataset,
}

pub(super) fn assemble(context: &mut Context, all: Concatenation, inputs: InputSet, first: Dataset) -> Result<Dataset> {
    let label_path = all.axes.label_path(&first);
    let time = label_path.as_ref().and_then(|path| all.references[path].time);
    let calendar = time.map_or(Calendar::ProlepticGregorian, |time| time.calendar);
    let name = all.axes.sorted_by.clone().or(all.axes.dimension.clone()).unwrap_or_default();
    let order = order(&all.inputs, all.concat.duplicates, &name, calendar).map_err(|error| {
        match other_time(&all, label_path.as_ref()) {
            Some(other) => {
                error.reword(|why| format!("{why}\nor keep all, and sort them by another time: --concat {other}"))
            }
            None => error,
        }
    })?;
    context.warnings.extend(hole_warning(&name, &order.labels, 0, calendar));
    let mut assembly = Assembly { all, order, calendar, inputs: Arc::new(inputs), first };
    let mut variables = indexmap::IndexMap::new();
    let small = assembly.small_variables(context)?;
    for (place, path) in assembly.all.references.keys().enumerate() {
        let like = assembly.agreed(place);
        variables.insert(path.clone(), small.get(&place).cloned().unwrap_or(Arc::new(like)));
    }
    for (place, variable) in variables.values_mut().enumerate() {
        match assembly.all.modes[place] {
            JoinMode::Large => *variable = Arc::new(assembly.large_variable(context, place, variable)?),
            JoinMode::Fixed => assembly.check_present(place)?,
            JoinMode::Small => {}
        }
    }
    let Assembly { all, order, first, .. } = assembly;
    let like =
        variables.values().next().cloned().ok_or_else(|| Error::data("it holds no array").at(&first.location))?;
    let from_names = label_path.is_none() && !matches!(order.labels.first(), Some(Label::Place(..)) | None);
    for (name, labels) in
        all.stacked.iter().map(|(name, labels)| (name, labels)).chain(from_names.then_some((&name, &order.labels)))
    {
        context.warnings.extend(hole_warning(name, labels, 0, Calendar::ProlepticGregorian));
        variables.insert(VariablePath::member(name), small::of_labels(context, &first.location, &like, name, labels)?);
    }
    variables.sort_keys();
    let mut joined = Dataset {
        variables,
        groups: all.groups,
        joined: all.inputs.len() - 1,
        files: Vec::new(),
        warnings: Vec::new(),
        ..first
    };
    let is_along_map = |variable: &Arc<Variable>| {
        variable.is_on_map() && all.axes.axis_in(variable).is_some_and(|axis| variable.dims[axis].axis.is_on_map())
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
fn other_time<'a>(all: &'a Concatenation, label_path: Option<&VariablePath>) -> Option<&'a str> {
    let found = all.references.iter().find(|(path, Reference { variable, time, .. })| {
        let is_along = variable.dims.len() == 1 && all.axes.axis_in(variable).is_some();
        is_along && time.is_some() && !variable.is_data() && Some(*path) != label_path
    });
    found.map(|(path, _)| split(path).1)
}

impl Assembly<'_> {
    /// The first input's variable, with the attributes that all the inputs share.
    fn agreed(&self, place: usize) -> Variable {
        let mut variable = (*self.all.references[place].variable).clone();
        conventions::edit(&mut variable, |attributes| attributes.clone_from(&self.all.attributes[place]));
        variable
    }

    fn lacks(&self, input: usize, place: usize) -> Error {
        let (path, reference) = self
            .all
            .references
            .get_index(place)
            .map(|(path, reference)| (split(path).1, &reference.variable.subject))
            .unzip();
        let why = format!(
            "{} has no {:?}, unlike {}",
            self.all.inputs[input].location,
            path.unwrap_or(""),
            reference.map_or("", |subject| subject)
        );
        Error::data(format!(
            "{why}\nadd --allow-gaps to fill it with missing values there, or leave it out with --drop"
        ))
    }

    fn check_present(&self, place: usize) -> Result<()> {
        let lacking =
            self.all.inputs.iter().position(|input| input.variable.is_none() && !input.kept.contains_key(&place));
        lacking.filter(|_| !self.all.concat.allows_gaps).map_or(Ok(()), |input| Err(self.lacks(input, place)))
    }

    fn cells(&self) -> region::Region {
        self.all.stacked.iter().map(|(_, labels)| 0..labels.len() as u64).collect()
    }

    /// The runs of each cell whose inputs have the variable.
    fn runs(&self, place: usize) -> impl Iterator<Item = (u64, InputRun)> {
        let all = self.order.runs.iter().flat_map(|((cell, _), runs)| runs.iter().map(|run| (*cell, *run)));
        all.filter(move |(_, run)| self.all.inputs[run.input].kept.contains_key(&place))
    }

    /// The error for a position of a cell at which no input has the variable.
    fn gap(&self, place: usize, cell: u64, position: u64) -> Error {
        let runs = self.order.runs.get(&(cell, None)).into_iter().flatten();
        if let Some(run) = { runs }.find(|run| (run.start..run.start + run.len).contains(&position)) {
            return self.lacks(run.input, place);
        }
        let stacked = self
            .all
            .stacked
            .iter()
            .zip(region::nth(&self.cells(), cell))
            .map(|((name, labels), at)| (name, &labels[at as usize]));
        let along = self.all.axes.dimension.as_ref().zip(self.order.labels.get(position as usize));
        let labels = stacked.chain(along).map(|(name, label)| format!("{name} = {}", label.shown(self.calendar)));
        let path = self
            .all
            .references
            .get_index(place)
            .map(|(path, _)| path)
            .filter(|_| self.all.inputs[0].variable.is_some());
        let place = Vec::from_iter(path.map(|path| format!("var = {path:?}")).into_iter().chain(labels)).join(", ");
        Error::data(format!("no input has {place}; add --allow-gaps to fill it with missing values"))
    }

    /// The dimensions of a variable with the joined one at its whole length.
    fn joined_dims(&self, variable: &Variable) -> Vec<Dimension> {
        let mut dims = variable.dims.clone();
        if let Some(axis) = self.all.axes.axis_in(variable) {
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

    /// By their places. All the times get one encoding if any has to change, as bounds must have their coordinate's.
    fn small_variables(&self, context: &mut Context) -> Result<HashMap<usize, Arc<Variable>>> {
        let mut found = Vec::new();
        for (place, reference) in
            self.all.references.values().enumerate().filter(|(place, _)| self.all.modes[*place] == JoinMode::Small)
        {
            let (mut dims, axis) =
                (self.joined_dims(&reference.variable), self.all.axes.axis_in(&reference.variable).unwrap_or(0));
            (dims[axis].chunk, dims[axis].object) =
                (dims[axis].len.clamp(1, 1 << 20), dims[axis].len.clamp(1, 1 << 20));
            let values = |(_, run): (u64, InputRun)| {
                if let Some(Kept::Values(values)) = &self.all.inputs[run.input].kept[&place] {
                    Some((run, values))
                } else {
                    None
                }
            };
            let shape = Vec::from_iter(dims.iter().map(|dim| dim.len));
            let elements = small::elements(&shape, axis, self.runs(place).filter_map(values)).map_err(|inputs| {
                let [one, other] = inputs.map(|input| &self.all.inputs[input].location);
                Error::data(format!(
                    "{one} and {other} differ in {:?} at one label; to leave it out, use --drop",
                    split(&reference.variable.subject).1
                ))
            })?;
            if let Some(gap) = elements.iter().position(Option::is_none).filter(|_| !self.all.concat.allows_gaps) {
                return Err(self.gap(place, 0, region::nth(&region::whole(&shape), gap as u64)[axis]));
            }
            let like = self.agreed(place);
            found.push((place, like, reference.time, dims, elements));
        }
        let instants = |elements: &small::Elements| -> Vec<Option<Instant>> {
            elements.iter().map(|element| element.and_then(|(values, at)| values.time_at(at))).collect()
        };
        let (origin, mut variables) = (&self.first.location, HashMap::new());
        for (place, like, time, dims, elements) in &found {
            let same_units = || found.iter().filter(|(_, _, other, ..)| time.is_some() && other == time);
            let is_kept = same_units().all(|(_, like, time, _, elements)| small::is_stored_like(elements, like, *time));
            let variable = match time {
                _ if is_kept && small::is_stored_like(elements, like, *time) => {
                    small::stored(context, origin, like, dims.clone(), elements)
                }
                Some(units) => {
                    let all = Vec::from_iter(same_units().flat_map(|(.., elements)| instants(elements)).flatten());
                    let holds =
                        |like: &Variable| TimeEncoding::holding(&all, TimeEncoding::of(like, *time), units.calendar);
                    let changed =
                        same_units().map(|(_, like, ..)| holds(like)).find(|encoding| encoding.text.is_some());
                    changed.unwrap_or_else(|| holds(like)).variable(
                        context,
                        origin,
                        like,
                        dims.clone(),
                        &instants(elements),
                    )?
                }
                None => small::converted(context, origin, like, dims.clone(), elements)?,
            };
            variables.insert(*place, Arc::new(variable));
        }
        Ok(variables)
    }

    fn large_variable(&mut self, context: &mut Context, place: usize, like: &Variable) -> Result<Variable> {
        let (stacked, own_axis) = (self.all.stacked.len(), self.all.axes.axis_in(like));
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
        if let Some((cell, position)) = gap.filter(|_| !self.all.concat.allows_gaps) {
            return Err(self.gap(place, cell, position));
        }
        let new = self.all.stacked.iter().map(|(name, labels)| Dimension {
            chunk: 1,
            object: 1,
            ..Dimension::new(Some(name.clone()), labels.len() as u64)
        });
        let mut dims = Vec::from_iter(new.chain(self.joined_dims(like)));
        if self.first.file_format.is_some() {
            grow_chunks(
                &mut dims,
                (0..stacked).chain(arrangement.along),
                like.encoding.element.size().unwrap_or(64) as u64,
            );
        }
        let used =
            std::collections::HashSet::<usize>::from_iter(arrangement.runs.values().flatten().map(|run| run.input));
        let mut stored = Vec::new();
        for (number, input) in self.all.inputs.iter_mut().enumerate().filter(|(number, _)| used.contains(number)) {
            if let Some(Some(Kept::Piece { piece, cf, element, time })) = input.kept.get_mut(&place).map(Option::take) {
                arrangement.pieces.insert(number, piece);
                stored.push(large::InputEncoding { input: number, location: &input.location, cf, element, time });
            }
        }
        let location = self.first.location.join(&format!("#{}", context.sources.len()));
        large::variable(context, (location, &self.inputs), like.clone(), dims, arrangement, &stored, gap.is_some())
    }
}

/// Many small files would otherwise give as many small chunks.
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

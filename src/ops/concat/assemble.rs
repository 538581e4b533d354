//! The joined dataset, from what was kept of each input.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use zarr_convert_kernels::dtype::{DType, Number};
use zarr_convert_kernels::error::{Error, Result};

use super::holes::{Continuity, Hole, HoleFinder, time_warning};
use super::input::StoredPiece;
use super::label::{Label, Labels};
use super::large::Gaps;
use super::order::{Order, Ordering};
use super::reference::Reference;
use super::small::Elements;
use super::{Concatenation, JoinMode, JoinedInput, LONG, large, pyramid, scalars, small};
use crate::conventions::masks;
use crate::dataset::{Axis, AxisKind, Dataset, Dimension, Variable, VariablePath};
use crate::ops::Context;
use crate::ops::coordinates::compare::Coordinate;
use crate::ops::coordinates::times::TimeEncoding;
use crate::ops::coordinates::values;
use crate::ops::metadata::transforms;
use crate::source::{Arrangement, InputRun, InputSet};
use crate::store::split;
use crate::time::calendar::Calendar;
use crate::{conventions, region};

/// A file's chunks that are smaller than this grow along the new axes, up to [`GROWN_CHUNK_BYTES`].
const SMALL_CHUNK_BYTES: u64 = 256 << 10;
const GROWN_CHUNK_BYTES: u64 = 4 << 20;

/// A concatenation whose inputs have all been read and sorted.
pub(super) struct Assembly<'a> {
    pub join: Concatenation<'a>,
    pub order: Order,
    calendar: Calendar,
    inputs: Arc<InputSet>,
    pub first: Dataset,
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
    let order = ordered(&join, &first, calendar)?;
    context.warnings.extend(time_warning(join.axes.name(), order.labels(&join.inputs), 0, calendar));
    let links = join.mask_links()?;
    let mask_places = HashSet::<usize>::from_iter(links.values().map(|link| link.place));
    let mut assembly = Assembly { join, order, calendar, inputs: Arc::new(inputs), first };
    context.record_planning_memory(assembly.memory());
    let mut variables = indexmap::IndexMap::new();
    let mut small = assembly.small_variables(context)?;
    for (place, path) in Vec::from_iter(assembly.join.references.keys().cloned()).into_iter().enumerate() {
        let mut template = assembly.with_shared_attributes(place);
        assembly.join_band_lists(&mut template);
        let mode = assembly.join.modes[place];
        if matches!(mode, JoinMode::Fixed | JoinMode::Scalar) || template.image_path().is_some() {
            assembly.check_present(place)?;
        }
        let mut variable = match (small.remove(&place), mode) {
            (Some(variable), _) => variable,
            (None, JoinMode::Fixed | JoinMode::Scalar) => template,
            (None, JoinMode::Large) => {
                assembly.large_variable(context, place, &template, mask_places.contains(&place))?
            }
            (None, JoinMode::Small) => {
                template.dims = assembly.small_dims(&template);
                assembly.large_variable(context, place, &template, false)?
            }
        };
        if let Some(link) =
            links.get(&place).filter(|_| variable.cf.as_ref().is_some_and(|cf| cf.validity.mask.is_none()))
        {
            masks::link_mask(&mut variable, &link.name);
        }
        variables.insert(path, Arc::new(variable));
    }
    let Assembly { mut join, order, first, .. } = assembly;
    let template =
        variables.values().next().cloned().ok_or_else(|| Error::data("it holds no array").at(&first.location))?;
    let is_listed = matches!(join.inputs[0].labels.labels, Labels::Listed(_));
    let listed = is_listed.then(|| (join.axes.name().to_owned(), Vec::from_iter(order.labels(&join.inputs))));
    for (field, (name, labels)) in join.stacked.iter().chain(&listed).enumerate() {
        if field < join.stacked.len() && scalars::label_field(context, &mut variables, (name, labels.len() as u64))? {
            continue;
        }
        context.warnings.extend(time_warning(name, labels.iter().cloned(), 0, Calendar::ProlepticGregorian));
        record_labels(variables.values_mut(), name, labels);
        variables
            .insert(VariablePath::member(name), small::of_labels(context, &first.location, &template, name, labels)?);
    }
    variables.sort_keys();
    let mut joined = Dataset {
        variables,
        groups: std::mem::take(&mut join.groups),
        joined: join.inputs.len() - 1,
        files: Vec::new(),
        warnings: Vec::new(),
        ..first
    };
    pyramid::describe(context, &mut joined, &join, &order)?;
    let name = join.axes.name();
    let is_along_map = |variable: &Arc<Variable>| {
        variable.is_on_map() && join.axes.axis_in(variable).is_some_and(|axis| variable.dims[axis].axis.is_on_map())
    };
    if let Some((path, _)) = joined.variables.iter().find(|(_, variable)| is_along_map(variable)) {
        // The transform is the first input's alone, and the coordinates say where all of them lie.
        if label_path.is_none() && joined.grid(path).transform.is_some() {
            return Err(Error::usage(format!("--concat: maps are joined along {name:?} only if it has a coordinate")));
        }
        transforms::follow_coordinates(&context.sources, &mut joined)?;
    }
    Ok(joined)
}

/// Puts the inputs in order along the joined dimension, with room for the holes that are to be filled.
fn ordered(join: &Concatenation, first: &Dataset, calendar: Calendar) -> Result<Order> {
    let (name, continuity) = (join.axes.name(), join.axes.continuity(join.concat, first));
    let ordering = Ordering { name, calendar, continuity, duplicates: join.concat.duplicates };
    let mut order = ordering.order(&join.inputs).map_err(|error| {
        let advice = match other_time(join, join.axes.label_path(first).as_ref()) {
            _ if join.axes.is_auxiliary => format!("or keep all, in the order given: --drop {name}"),
            _ if join.inputs[0].name_label.is_some()
                && join.axes.label_path(first).is_some()
                && join.axes.len_in(first) == Some(1) =>
            {
                format!("or, to go by the inputs' names, call the field something other than {{{name}}}")
            }
            _ if continuity != Continuity::Free => return error,
            Some(other) => format!("or keep all, and sort them by another time: --concat {other}"),
            None => return error,
        };
        error.reword(|why| format!("{why}\n{advice}"))
    })?;
    let finder = HoleFinder { name, continuity, allows_gaps: join.concat.allows_gaps };
    let holes = match join.inputs[0].labels.are_places() {
        true if continuity != Continuity::Free => missing_slabs(join, &order, finder)?,
        true => Vec::new(),
        false => finder.between_inputs(&order, &join.inputs)?,
    };
    order.open(&holes);
    Ok(order)
}

/// The holes between inputs that have several positions each, and no labels but the numbers in their names.
fn missing_slabs(join: &Concatenation, order: &Order, finder: HoleFinder) -> Result<Vec<Hole>> {
    let named = order.labelled.iter().filter_map(|run| Some((join.inputs[run.input].name_label.clone()?, run.start)));
    let (labels, starts): (Vec<Label>, Vec<u64>) = BTreeMap::from_iter(named.rev()).into_iter().unzip();
    let offset = |(label, &start): (&Label, &u64)| Some(label.as_number()?.to_f64() - start as f64);
    let offsets = Vec::from_iter(labels.iter().zip(&starts).map(offset));
    // Names may give each input's first position, and the inputs may then differ in length.
    if offsets.windows(2).all(|pair| pair[0] == pair[1]) {
        return Ok(Vec::new());
    }
    let in_positions = |Hole { before, len }| {
        let [left, right] = [before - 1, before].map(|slab| starts[slab as usize]);
        Hole { before: right, len: len * right.saturating_sub(left) }
    };
    let holes = HoleFinder { continuity: Continuity::Vertical, ..finder }.between_names(&labels)?;
    Ok(holes.into_iter().map(in_positions).collect())
}

/// Keeps labels from the inputs' names on the variables too, for an output that has no place for coordinates.
fn record_labels<'a>(variables: impl Iterator<Item = &'a mut Arc<Variable>>, name: &str, labels: &[Label]) {
    let texts: Arc<[String]> = labels.iter().map(|label| label.written(Calendar::ProlepticGregorian)).collect();
    for variable in variables.filter(|variable| variable.is_data()) {
        for dim in Arc::make_mut(variable).dims.iter_mut().filter(|dim| dim.name.as_deref() == Some(name)) {
            if dim.axis.kind != AxisKind::Channel {
                dim.axis.labels = texts.clone();
            }
        }
    }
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

    /// Extends the lists with a value for each band, which all inputs share, if they are joined along their bands.
    fn join_band_lists(&self, variable: &mut Variable) {
        let (dims, joined) = (variable.dims.clone(), self.join.axes.axis_in(variable));
        let positions = || self.order.labelled.iter().flat_map(|run| (0..run.len).map(|i| run.map.at(i))).collect();
        conventions::bands::follow(variable, &dims, |axis| (Some(axis) == joined).then(positions));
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
            "{why}\nadd --allow-gaps to fill it with missing values there, or leave it out with --drop\nif it has another name there, --in-rename OLD=NEW gives both one"
        ))
    }

    /// Refuses a variable that an input lacks, unless gaps are allowed. A level of an image is never a gap.
    fn check_present(&self, place: usize) -> Result<()> {
        let (inputs, variable) = (&self.join.inputs, &self.join.references[place].variable);
        match inputs.iter().position(|input| input.variable.is_none() && !input.kept.contains_key(&place)) {
            Some(input) if variable.image_path().is_some() => {
                Err(pyramid::uneven_levels(&inputs[input].location.to_string(), variable))
            }
            Some(input) if !self.join.concat.allows_gaps => Err(self.missing_variable_error(input, place)),
            _ => Ok(()),
        }
    }

    /// The bytes that the inputs' coordinates and their order take until the join is planned.
    fn memory(&self) -> u64 {
        let of_input = |input: &JoinedInput| {
            let values = input.kept.values().filter_map(|kept| kept.values.as_ref());
            values.map(|values| values.column.memory()).sum::<u64>() + input.labels.memory()
        };
        // Each list of runs may have grown to twice its length, and the variables that are joined now sort their own.
        let copies = 2 + self.join.modes.iter().filter(|mode| **mode == JoinMode::Small).count() as u64;
        let runs = self.order.run_count() * size_of::<InputRun>() as u64 * copies;
        self.join.inputs.iter().map(of_input).sum::<u64>() + runs + self.join.fixed_memory + self.join.reading_memory
    }

    /// An input's values of a variable that is joined while planning.
    pub fn values(&self, input: usize, place: usize) -> Option<&Coordinate> {
        self.join.inputs[input].kept.get(&place)?.values.as_deref()
    }

    /// The error for two inputs that have one label, and different values there.
    pub fn conflict_error(&self, place: usize, inputs: [usize; 2]) -> Error {
        let [one, other] = inputs.map(|input| &self.join.inputs[input].location);
        let name = split(&self.join.references[place].variable.subject).1;
        Error::data(format!("{one} and {other} differ in {name:?} at one label; to leave it out, add --drop {name:?}"))
    }

    /// The runs of each cell whose inputs have the variable.
    pub fn runs(&self, place: usize) -> impl Iterator<Item = (u64, InputRun)> {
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
            .zip(region::nth(&self.join.cells(), cell))
            .map(|((name, labels), index)| (name, &labels[index as usize]));
        let label = self.order.label(&self.join.inputs, position);
        let along = self.join.axes.dimension.as_ref().map(|name| (name, &label));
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
                len: self.order.len,
                axis: Axis { labels: Arc::default(), ..own.axis.clone() },
                pyramid: own.pyramid.unscaled(),
                ..own.clone()
            };
        }
        dims
    }

    /// The dimensions of a variable that is joined while planning.
    fn small_dims(&self, variable: &Variable) -> Vec<Dimension> {
        let mut dims = self.joined_dims(variable);
        if let Some(dim) = self.join.axes.axis_in(variable).map(|axis| &mut dims[axis]) {
            (dim.chunk, dim.object) = (dim.len.clamp(1, LONG), dim.len.clamp(1, LONG));
        }
        dims
    }

    /// The dimensions and the elements of a variable that runs along the joined dimension.
    fn small_elements(&self, place: usize) -> Result<(usize, Vec<Dimension>, Elements<'_>)> {
        let variable = &self.join.references[place].variable;
        let (dims, axis) = (self.small_dims(variable), self.join.axes.axis_in(variable).unwrap_or(0));
        let shape = [&dims[..axis], &dims[axis..=axis], &dims[axis + 1..]]
            .map(|dims| region::product(dims.iter().map(|dim| dim.len)));
        let runs = self.runs(place).filter_map(|(_, run)| Some((run, self.values(run.input, place)?)));
        let elements = Elements::new(shape, runs).map_err(|inputs| self.conflict_error(place, inputs))?;
        match elements.first_gap().filter(|_| !self.join.concat.allows_gaps) {
            Some(gap) => Err(self.gap_error(place, 0, gap)),
            None => Ok((place, dims, elements)),
        }
    }

    /// The coordinate of a space axis, with the positions of the holes in it.
    fn filled_coordinate(&self, context: &mut Context, template: &Variable, dims: Vec<Dimension>) -> Result<Variable> {
        let numbers = self.order.labels(&self.join.inputs).filter_map(|label| label.as_number());
        let own = template.numeric()?;
        let holds = |number: Number| own.dtype.has_nan() || number.whole().is_some();
        let dtype = if !own.is_packed() && numbers.clone().all(holds) { own.dtype } else { DType::Float64 };
        values::of_numbers(context, &self.first.location, template, dims, dtype, numbers)
    }

    /// Joins the variables that were read while planning, keyed by the index of their reference. All the times get one
    /// encoding if any has to change, as bounds must have their coordinate's. A long variable that needs no change is
    /// left out, and is copied from the inputs as data is.
    fn small_variables(&self, context: &mut Context) -> Result<HashMap<usize, Variable>> {
        let along = (0..self.join.modes.len()).filter(|&place| self.join.modes[place] == JoinMode::Small);
        let mut found = Vec::new();
        for outcome in along.map(|place| self.small_elements(place)).chain(self.stacked_scalars()?.into_iter().map(Ok))
        {
            let (place, dims, elements) = outcome?;
            found.push((place, self.with_shared_attributes(place), self.join.references[place].time, dims, elements));
        }
        let labels = self.join.axes.label_path(&self.first).and_then(|path| self.join.references.get_index_of(&path));
        let has_holes = self.order.labelled.windows(2).any(|pair| pair[0].end() < pair[1].start);
        let (origin, mut variables) = (&self.first.location, HashMap::new());
        for (place, template, time, dims, elements) in &found {
            let same_units = || found.iter().filter(|(_, _, other, ..)| time.is_some() && other == time);
            let is_kept = elements.is_stored_like(template, *time)
                && same_units().all(|(_, template, time, _, elements)| elements.is_stored_like(template, *time));
            // Strings take several times more room in an input's chunks than in a list.
            let is_copied = self.join.modes[*place] == JoinMode::Small
                && self.join.stacked.is_empty()
                && template.encoding.element.size().is_some();
            let variable = match time {
                _ if has_holes && labels == Some(*place) => self.filled_coordinate(context, template, dims.clone())?,
                _ if is_kept && is_copied && self.order.runs.len() == 1 && elements.len() > LONG => continue,
                _ if is_kept => small::stored(context, origin, template, dims.clone(), elements),
                Some(units) => {
                    let all = same_units().flat_map(|(.., elements)| elements.instants()).flatten();
                    let holds = |template: &Variable| {
                        TimeEncoding::holding(all.clone(), TimeEncoding::of(template, *time), units.calendar)
                    };
                    let changed =
                        same_units().map(|(_, template, ..)| holds(template)).find(|encoding| encoding.text.is_some());
                    let encoding = changed.unwrap_or_else(|| holds(template));
                    encoding.variable(context, origin, template, dims.clone(), elements.instants())?
                }
                None => small::converted(context, origin, template, dims.clone(), elements)?,
            };
            variables.insert(*place, variable);
        }
        Ok(variables)
    }

    fn large_variable(
        &mut self,
        context: &mut Context,
        place: usize,
        template: &Variable,
        is_mask: bool,
    ) -> Result<Variable> {
        let (stacked, own_axis) = (self.join.stacked.len(), self.join.axes.axis_in(template));
        let mut arrangement =
            Arrangement { stacked, along: own_axis.map(|axis| axis + stacked), ..Arrangement::default() };
        let len = if own_axis.is_some() { self.order.len } else { 1 };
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
        let gap = (0..region::volume(&self.join.cells())).find_map(first_gap);
        if let Some((cell, position)) = gap.filter(|_| !self.join.concat.allows_gaps && !is_mask) {
            return Err(self.gap_error(place, cell, position));
        }
        let gaps = match gap {
            None => Gaps::None,
            // An input without a mask hides nothing, and where there is no input the masked variable has a marker.
            Some(_) if is_mask => Gaps::Filled(masks::valid_code(template)?.number()),
            Some(_) if pyramid::is_label(template) => Gaps::Filled(Number::Int(0)),
            Some(_) if pyramid::is_picture(&self.first, template) => Gaps::InPicture,
            Some(_) => Gaps::Missing,
        };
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
        let used = HashSet::<usize>::from_iter(arrangement.runs.values().flatten().map(|run| run.input));
        let mut stored = Vec::new();
        for (number, input) in self.join.inputs.iter_mut().enumerate().filter(|(number, _)| used.contains(number)) {
            if let Some(StoredPiece { piece, cf, element, time }) =
                input.kept.get_mut(&place).and_then(|kept| kept.stored.take())
            {
                arrangement.pieces.insert(number, piece);
                stored.push(large::InputEncoding { input: number, location: &input.location, cf, element, time });
            }
        }
        let location = self.first.location.join(&format!("#{}", context.sources.len()));
        large::variable(context, (location, &self.inputs), template.clone(), dims, arrangement, &stored, gaps)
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

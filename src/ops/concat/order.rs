//! Which input has each label, in each cell of the stacked dimensions.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use zarr_convert_kernels::dtype::Number;
use zarr_convert_kernels::error::{Error, Result};

use super::holes::{Continuity, Hole};
use super::label::{Direction, Label};
use super::{Duplicates, JoinedInput};
use crate::expr::AxisMap;
use crate::source::InputRun;
use crate::time::calendar::Calendar;

/// Positions in space are equal within this share of their step.
const SAME_PLACE: f64 = 1e-3;

pub(super) struct Order {
    /// The length of the joined dimension.
    pub len: u64,
    /// For each position, one input that has its label. Only holes that are to be filled lie between the runs.
    pub labelled: Vec<InputRun>,
    /// The runs of input positions, keyed by the cell and by the variable that the pattern names.
    pub runs: BTreeMap<(u64, Option<String>), Vec<InputRun>>,
}

/// What ordering needs to know of the joined dimension.
pub(super) struct Ordering<'a> {
    /// The labels' name in messages.
    pub name: &'a str,
    pub calendar: Calendar,
    pub continuity: Continuity,
    pub duplicates: Option<Duplicates>,
}

/// How far the merge has got in one input.
#[derive(Clone, Default)]
struct Cursor {
    /// The index of the input's list of runs.
    owner: usize,
    taken: u64,
    /// The joined position after the input's last label so far.
    end: u64,
}

impl Ordering<'_> {
    /// Merges the inputs' labels, and assigns each to an input.
    pub fn order(&self, inputs: &[JoinedInput]) -> Result<Order> {
        self.check_kinds(inputs)?;
        let mut owners = indexmap::IndexSet::new();
        let owner = |input: &JoinedInput| owners.insert_full((input.cell, input.variable.clone())).0;
        let mut cursors = Vec::from_iter(inputs.iter().map(owner).map(|owner| Cursor { owner, ..Cursor::default() }));
        let (mut runs, mut labelled, mut len) = (vec![Vec::new(); owners.len()], Vec::new(), 0);
        let head = |number: usize, taken: u64| {
            let labels = &inputs[number].labels;
            (taken < labels.len()).then(|| Reverse((labels.nth_least(taken), number)))
        };
        let mut heads = BinaryHeap::from_iter((0..inputs.len()).filter_map(|number| head(number, 0)));
        let (is_same, mut sharing) = (self.equality(inputs), Vec::new());
        while let Some(Reverse((label, first))) = heads.pop() {
            sharing.clear();
            sharing.push(first);
            while heads.peek().is_some_and(|Reverse((next, _))| is_same(&label, next)) {
                sharing.extend(heads.pop().map(|Reverse((_, number))| number));
            }
            sharing.sort_unstable();
            if matches!(self.duplicates, Some(Duplicates::Last)) {
                sharing.reverse();
            }
            let mut count = 1;
            for &number in &sharing {
                let (labels, cursor) = (&inputs[number].labels, &mut cursors[number]);
                if self.continuity != Continuity::Free && cursor.taken > 0 && cursor.end != len {
                    return Err(self.interleaving_error(inputs, number, labelled.last()));
                }
                let (mut nth, mut end) = (cursor.taken, cursor.taken + 1);
                if matches!(labels.direction, Direction::Mixed(_)) {
                    end = labels.count_less(end, |own| is_same(&label, own));
                    match self.duplicates {
                        None if end > nth + 1 => return Err(self.duplicate_error(inputs, [number; 2], &label)),
                        Some(Duplicates::Last) => nth = end - 1,
                        _ => {}
                    }
                } else if sharing.len() == 1 {
                    // All the labels before the next input's are taken at once.
                    let next = heads.peek().map(|Reverse((next, _))| next);
                    end = labels.count_less(end, |own| next.is_none_or(|next| own < next && !is_same(own, next)));
                    count = end - nth;
                }
                let step = if labels.direction == Direction::Descending { -1 } else { 1 };
                let map = AxisMap { start: labels.position(nth), step, repeat: 1 };
                let run = InputRun { start: len, len: count, input: number, map };
                match runs[cursor.owner].last().filter(|last: &&InputRun| last.end() > len) {
                    None => run.push_to(&mut runs[cursor.owner]),
                    Some(_) if self.duplicates.is_some() => {}
                    Some(last) => return Err(self.duplicate_error(inputs, [last.input, number], &label)),
                }
                if number == sharing[0] {
                    run.push_to(&mut labelled);
                }
                (cursor.taken, cursor.end) = (end, len + count);
            }
            heads.extend(sharing.iter().filter_map(|&number| head(number, cursors[number].taken)));
            len += count;
        }
        let mut order = Order { len, labelled, runs: owners.into_iter().zip(runs).collect() };
        // Inputs that all descend, as latitudes may, are joined that way.
        let is_long = |input: &&JoinedInput| input.labels.len() > 1 && input.labels.at(0).as_number().is_some();
        let mut long = inputs.iter().filter(is_long).peekable();
        if long.peek().is_some() && long.all(|input| input.labels.direction == Direction::Descending) {
            order.reverse();
        }
        Ok(order)
    }

    fn check_kinds(&self, inputs: &[JoinedInput]) -> Result<()> {
        let mut firsts = inputs.iter().filter_map(|input| Some((input.labels.first()?, &input.location)));
        let Some((kind, first)) = firsts.next() else { return Ok(()) };
        let Some((_, other)) = firsts.find(|(label, _)| !label.is_same_kind(&kind)) else { return Ok(()) };
        let name = self.name;
        Err(Error::data(format!("{first} and {other} have labels of different kinds for {name}, or only one has any")))
    }

    /// The test of whether two labels are one. Positions in space may differ by their rounding.
    fn equality(&self, inputs: &[JoinedInput]) -> impl Fn(&Label, &Label) -> bool + use<> {
        let value = |label: &Label| label.as_number().map(Number::to_f64);
        let step = |input: &JoinedInput| {
            let labels = Some(&input.labels).filter(|labels| labels.len() > 1)?;
            Some(value(&labels.nth_least(1))? - value(&labels.nth_least(0))?)
        };
        let least = inputs.iter().filter_map(step).reduce(f64::min).filter(|_| self.continuity != Continuity::Free);
        move |one, other| match least.and_then(|least| Some((least, value(one)? - value(other)?))) {
            Some((least, distance)) => distance.abs() <= least * SAME_PLACE,
            None => one == other,
        }
    }

    fn duplicate_error(&self, inputs: &[JoinedInput], numbers: [usize; 2], label: &Label) -> Error {
        let ([first, second], name) = (numbers.map(|number| &inputs[number].location), self.name);
        let what = match label {
            Label::Place(..) => format!("{first} and {second} have the same values of the pattern's fields"),
            _ if numbers[0] == numbers[1] => format!("{first} has {name} = {} twice", label.shown(self.calendar)),
            _ => format!("{first} and {second} both have {name} = {}", label.shown(self.calendar)),
        };
        Error::data(format!("{what}; to keep one, add --duplicates first or --duplicates last"))
    }

    fn interleaving_error(&self, inputs: &[JoinedInput], number: usize, between: Option<&InputRun>) -> Error {
        let [one, other] = [number, between.map_or(number, |run| run.input)].map(|number| &inputs[number].location);
        super::holes::off_grid_error(&format!("{other} has positions along {} between those of {one}", self.name))
    }
}

impl Order {
    fn lists(&mut self) -> impl Iterator<Item = &mut Vec<InputRun>> {
        self.runs.values_mut().chain([&mut self.labelled])
    }

    fn reverse(&mut self) {
        let len = self.len;
        for runs in self.lists() {
            runs.reverse();
            for run in runs {
                run.map = AxisMap { start: run.map.at(run.len - 1), step: -run.map.step, repeat: 1 };
                run.start = len - run.end();
            }
        }
    }

    /// Makes room for the holes, which are in order and lie between inputs.
    pub fn open(&mut self, holes: &[Hole]) {
        let mut shifts = vec![0];
        holes.iter().for_each(|hole| shifts.push(shifts[shifts.len() - 1] + hole.len));
        for run in self.lists().flatten() {
            run.start += shifts[holes.partition_point(|hole| hole.before <= run.start)];
        }
        self.len += shifts[holes.len()];
    }

    /// The label at a position. In a hole it is interpolated.
    pub fn label(&self, inputs: &[JoinedInput], position: u64) -> Label {
        let at = |run: &InputRun, i: u64| inputs[run.input].labels.at(run.map.at(i));
        let place = self.labelled.partition_point(|run| run.end() <= position);
        match (self.labelled[..place].last(), self.labelled.get(place)) {
            (_, Some(run)) if run.start <= position => at(run, position - run.start),
            (Some(left), Some(right)) => {
                let (nth, len) = (position - left.end(), right.start - left.end());
                super::holes::between([&at(left, left.len - 1), &at(right, 0)], nth, len)
            }
            _ => Label::Place(0, position),
        }
    }

    pub fn labels<'a>(&'a self, inputs: &'a [JoinedInput]) -> impl Iterator<Item = Label> + Clone + 'a {
        (0..self.len).map(|position| self.label(inputs, position))
    }

    /// How many runs the order has.
    pub fn run_count(&self) -> u64 {
        self.runs.values().chain([&self.labelled]).map(|runs| runs.len() as u64).sum()
    }
}

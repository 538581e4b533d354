//! Finds the order in which operands line up, and refuses those that lie in different places.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use indexmap::IndexMap;
use zarr_convert_kernels::error::{Error, Result, printable};

use super::labels::{AxisLabels, LabelSource, Taken};
use super::{Meeting, Mismatch, Placement, align, arrange, auxiliary};
use crate::conventions::cf::flags::FlagMeanings;
use crate::dataset::{ARRAY, AxisKind, Dataset, Dimension, Spacing, Variable};
use crate::expr::{Alignment, AxisDirection, AxisMap, AxisPair, Dim, LabelOrder, Locator, Origin};
use crate::ops::coordinates::labelling::Labelling;
use crate::source::Sources;
use crate::time::dates::{Instant, SECOND};

/// Two periods are one if their middles are this close. Some writers end a day a second or a minute early.
const PERIOD_TOLERANCE: Instant = 60 * SECOND;
/// The most labels that are kept. A long sum aligns every operand with the first, whose labels are then read once.
const MOST_CACHED: usize = 16;

pub(crate) struct Aligner<'a> {
    sources: &'a Sources,
    operands: &'a [Dataset],
    /// Labels by their operand and axis.
    cache: RefCell<HashMap<(usize, usize), Rc<AxisLabels>>>,
    /// The axes that [`Self::order`] has found to line up.
    aligned: RefCell<HashSet<AxisPair>>,
}

impl<'a> Aligner<'a> {
    pub fn new(sources: &'a Sources, operands: &'a [Dataset]) -> Self {
        Self { sources, operands, cache: RefCell::default(), aligned: RefCell::default() }
    }

    fn array(&self, origin: Origin) -> &'a Variable {
        &self.operands[origin.operand].variables[ARRAY]
    }

    fn dimension(&self, origin: Origin) -> &'a Dimension {
        &self.array(origin).dims[origin.axis]
    }

    pub fn label_source(&self, origin: Origin) -> Result<Option<LabelSource>> {
        LabelSource::of(self.sources, &self.operands[origin.operand], ARRAY, self.dimension(origin))
    }

    fn labels(&self, origin: Origin, source: &LabelSource) -> Result<Rc<AxisLabels>> {
        let (mut cache, key) = (self.cache.borrow_mut(), (origin.operand, origin.axis));
        if let Some(known) = cache.get(&key) {
            return Ok(known.clone());
        }
        if cache.len() >= MOST_CACHED {
            let first = cache.keys().map(|(operand, _)| *operand).min();
            cache.retain(|(operand, _), _| Some(*operand) == first);
        }
        let labels = Rc::new(source.read()?);
        cache.insert(key, labels.clone());
        Ok(labels)
    }

    /// The origin again, for each [`Locator`] that its axis has.
    pub fn references(&self, origin: Origin) -> Result<[Option<Origin>; Locator::ALL.len()]> {
        let (operand, dim) = (&self.operands[origin.operand], self.dimension(origin));
        let (grid, has_coordinate) = (operand.grid(ARRAY), operand.coordinate(ARRAY, dim)?.is_some());
        let is_along = |(_, coordinate): auxiliary::Named| coordinate.dims.iter().any(|own| own.name == dim.name);
        let has_labels = self.label_source(origin)?.is_some();
        Ok(Locator::ALL.map(|locator| {
            let is_stated = match locator {
                Locator::Crs => dim.axis.is_on_map() && grid.is_stated(),
                Locator::Coordinate => has_coordinate,
                Locator::Labels => has_labels,
                Locator::Transform => dim.axis.is_on_map() && (grid.transform.is_some() || has_coordinate),
                Locator::Geolocation => [AxisDirection::Y, AxisDirection::X]
                    .into_iter()
                    .filter_map(|own| auxiliary::geolocation(operand, own))
                    .any(is_along),
                Locator::Auxiliary => auxiliary::others(operand).any(is_along),
            };
            is_stated.then_some(origin)
        }))
    }

    /// The order in which `other` has the labels of `leader`. Where it does not have them, [`Self::check`] says why.
    pub fn order(&self, (leader, len): (Origin, u64), (other, their_len): (Origin, u64)) -> Result<LabelOrder> {
        let (Some(one), Some(two)) = (self.label_source(leader)?, self.label_source(other)?) else {
            return Ok(LabelOrder::Same);
        };
        // The subscripts of one grid say what is to meet.
        if one.is_one_grid(&two) || len.min(their_len) == 0 || (len.min(their_len) == 1 && !self.may_be_names(&one)) {
            return Ok(LabelOrder::Same);
        }
        let (one, two) = (self.labels(leader, &one)?, self.labels(other, &two)?);
        let (own, theirs): (Taken, Taken) = ((leader.map, len), (other.map, their_len));
        if len == their_len {
            let order = one.order_in(own, &two, theirs);
            self.aligned.borrow_mut().extend((order == Some(LabelOrder::Same)).then_some(AxisPair {
                len,
                kept: leader,
                other,
            }));
            return Ok(order.unwrap_or(LabelOrder::Same));
        }
        if !one.are_names() {
            return Ok(if is_reversed_once_resampled([(&one, own), (&two, theirs)]) {
                LabelOrder::Reversed
            } else {
                LabelOrder::Same
            });
        }
        // One band that a subscript has taken is meant for all the other's. An operand's only band is not.
        let is_cut_to_one = |origin: Origin, len: u64| len == 1 && self.dimension(origin).len > 1;
        if is_cut_to_one(leader, len) || is_cut_to_one(other, their_len) {
            return Ok(LabelOrder::Same);
        }
        if their_len == 1 && two.order_in(theirs, &one, own).is_some() {
            let (name, subject) = (printable(&two.shown(other.map.at(0))), &self.array(other).subject);
            return Err(Error::data(format!(
                "{subject} has only {name} of the labels of {}; to use it for all of them, take it out with a subscript",
                self.array(leader).subject
            )));
        }
        Ok(one.order_in(own, &two, theirs).unwrap_or(LabelOrder::Same))
    }

    fn may_be_names(&self, source: &LabelSource) -> bool {
        match source {
            LabelSource::Coordinate(stored) => stored.variable().cf.is_none(),
            other => matches!(other, LabelSource::Names(_)),
        }
    }

    /// Refuses to compare or to mix the codes of two operands if they stand for different things.
    pub fn check_codes(&self, operands: [usize; 2]) -> Result<()> {
        let [one, other] = operands.map(|operand| &self.operands[operand].variables[ARRAY]);
        let [first, second] =
            [one, other].map(|side| Placement { flags: Some(FlagMeanings::of(side)), ..Placement::default() });
        let Err(Mismatch::Flags([own, theirs])) = align(&first, &second, Meeting::WHOLE) else { return Ok(()) };
        Err(Error::data(format!(
            "{} and {} differ in their flag_meanings: {own} against {theirs}\n\
             recode one with where(), or add 0 to one to use its codes as plain numbers",
            one.subject, other.subject
        )))
    }

    /// Checks the alignments, and returns each operand and axis along which slices of one grid meet at different
    /// places, as in `a[1:] - a[:-1]`.
    pub fn check(&self, alignments: impl IntoIterator<Item = Alignment>) -> Result<HashSet<(usize, usize)>> {
        let mut shifted = HashSet::new();
        for Alignment { locator, axes } in alignments {
            let Some(&first) = axes.first() else { continue };
            let mut on_one_grid = Vec::new();
            match locator {
                Locator::Crs => self.check_crs(first)?,
                Locator::Coordinate => {}
                Locator::Labels => {
                    for &pair in &axes {
                        on_one_grid.extend(self.check_labels(pair)?.then_some(pair));
                        self.check_periods(pair)?;
                    }
                }
                Locator::Transform if self.check_transforms(&axes)? => on_one_grid = axes,
                Locator::Transform => {}
                Locator::Geolocation => self.check_geolocation(&axes)?,
                Locator::Auxiliary => self.check_auxiliary(&axes)?,
            }
            on_one_grid.retain(|AxisPair { kept, other, .. }| {
                kept.map != other.map
                    && kept.map.repeat == other.map.repeat
                    && self.dimension(*kept).axis.kind != AxisKind::Channel
            });
            shifted.extend(on_one_grid.iter().map(|pair| (pair.kept.operand, pair.kept.axis)));
        }
        Ok(shifted)
    }

    fn datasets(&self, pair: AxisPair) -> [&'a Dataset; 2] {
        [pair.kept, pair.other].map(|origin| &self.operands[origin.operand])
    }

    fn subjects(&self, pair: AxisPair) -> [&'a str; 2] {
        [pair.kept, pair.other].map(|origin| &*self.array(origin).subject)
    }

    fn check_crs(&self, pair: AxisPair) -> Result<()> {
        let [one, other] = self.datasets(pair).map(|operand| Placement::of_map(operand, ARRAY));
        let [first, second] = self.subjects(pair);
        let shares_coordinate = || -> Result<bool> {
            let (own, theirs) = (self.label_source(pair.kept)?, self.label_source(pair.other)?);
            Ok(
                matches!((own, theirs), (Some(own @ LabelSource::Coordinate(_)), Some(theirs)) if own.is_one_grid(&theirs)),
            )
        };
        match align(&one, &other, Meeting::WHOLE) {
            Err(Mismatch::Crs([own, theirs])) => Err(Error::data(format!(
                "{first} has the CRS {own} and {second} has {theirs}, so their pixels are in different places; \
                 put them on one grid with --like or --to-crs. If they have one CRS, --crs names it"
            ))),
            Err(Mismatch::ControlPoints) => {
                Err(grid_mismatch(format!("the control points of {first} and {second} differ")))
            }
            Err(Mismatch::NoCrs(crs)) if !shares_coordinate()? => {
                let (placed, bare) = if one.grid.crs.is_some() { (first, second) } else { (second, first) };
                Err(Error::data(format!(
                    "{placed} has the CRS {crs}, and {bare} has a transform with no CRS; if both have that one, --crs says so"
                )))
            }
            _ => Ok(()),
        }
    }

    /// Refuses labels that differ. Returns true if both operands are on one grid.
    fn check_labels(&self, pair @ AxisPair { len, kept, other }: AxisPair) -> Result<bool> {
        let (Some(one), Some(two)) = (self.label_source(kept)?, self.label_source(other)?) else { return Ok(false) };
        let is_known =
            [pair, AxisPair { len, kept: other, other: kept }].iter().any(|pair| self.aligned.borrow().contains(pair));
        if is_known || one.is_one_grid(&two) {
            return Ok(!is_known && kept.map.repeat == other.map.repeat);
        }
        let are_positioned = [kept, other].iter().all(|&origin| self.dimension(origin).axis.has_position);
        let (first, second, kept, other) = match (&one, &two) {
            // An image that states no position, such as a flat field, takes the other's.
            (LabelSource::Image(own), LabelSource::Image(theirs)) if !are_positioned => {
                let read = |spacing: &Spacing| {
                    LabelSource::Image(Spacing { start: 0.0, ..spacing.clone() }).read().map(Rc::new)
                };
                let from_start = |origin: Origin| Origin {
                    map: AxisMap { start: 0, step: origin.map.step.abs(), ..origin.map },
                    ..origin
                };
                (read(own)?, read(theirs)?, from_start(kept), from_start(other))
            }
            _ => (self.labels(kept, &one)?, self.labels(other, &two)?, kept, other),
        };
        let Some(position) = first.first_difference(&second, [kept.map, other.map], len) else { return Ok(false) };
        let (own, theirs) = (first.shown(kept.map.at(position)), second.shown(other.map.at(position)));
        let named = match (&one, &two, self.subjects(pair)) {
            (LabelSource::Coordinate(one), LabelSource::Coordinate(two), _) => {
                format!("coordinates {} and {}", one.variable().subject, two.variable().subject)
            }
            (.., [first, second]) if one.noun() == two.noun() => format!("{} of {first} and {second}", one.noun()),
            (.., [first, second]) => format!("{} of {first} and the {} of {second}", one.noun(), two.noun()),
        };
        let why = printable(&format!("the {named} differ at position {position}, with {own} and {theirs}"));
        Err(match first.are_names() || second.are_names() {
            true => Error::data(format!(
                "{why}; labels are matched by name, so take single ones by subscript, as in a[0]/b[1]"
            )),
            false if matches!(one, LabelSource::Image(_)) => Error::data(format!(
                "{why}, so the images are not on one grid; if that is along y or x, add --like with one of them. \
                 To use one wherever it lies, write it as a plain array first, with --expr NAME=a"
            )),
            false if first.are_times() => Error::data(format!(
                "{why}, so the operands are not at the same times; subscript them to those that they share"
            )),
            false => grid_mismatch(why.to_string()),
        })
    }

    /// Refuses times that have the same stamps, but bounds that make them other periods.
    fn check_periods(&self, pair @ AxisPair { len, kept, other }: AxisPair) -> Result<()> {
        let (Some(own), Some(theirs)) = (self.label_source(kept)?, self.label_source(other)?) else { return Ok(()) };
        let has_bounds = |origin: Origin| {
            let (operand, name) = (&self.operands[origin.operand], self.dimension(origin).name.as_deref());
            name.and_then(|name| operand.bounds(&operand.resolve(ARRAY, name)?)).is_some()
        };
        if own.is_one_grid(&theirs) || !has_bounds(kept) || !has_bounds(other) {
            return Ok(());
        }
        let [one, two] = [kept, other].map(|origin| {
            let labelling =
                Labelling::along(self.sources, (&self.operands[origin.operand], ARRAY), self.dimension(origin), true)?;
            Ok::<_, Error>(labelling.and_then(Labelling::into_instants))
        });
        let (Some((_, one)), Some((_, two))) = (one?, two?) else { return Ok(()) };
        let is_apart = |&i: &u64| match (one.get(kept.map.at(i) as usize), two.get(other.map.at(i) as usize)) {
            (Some(one), Some(two)) => (one - two).abs() > PERIOD_TOLERANCE,
            _ => false,
        };
        let (Some(position), [first, second]) = ((0..len).find(is_apart), self.subjects(pair)) else { return Ok(()) };
        Err(Error::data(format!(
            "the times of {first} and {second} have bounds that make them other periods, first at position {position}; \
             to go by their stamps alone, --drop the bounds"
        )))
    }

    /// Refuses rotated transforms that put pixels in different places. Returns true if both have the same transform.
    fn check_transforms(&self, axes: &[AxisPair]) -> Result<bool> {
        let [one, other] = self.datasets(axes[0]).map(|operand| {
            let mut placement = Placement::of_map(operand, ARRAY);
            placement.grid.crs = None;
            placement
        });
        if one.grid.transform == other.grid.transform {
            return Ok(one.grid.transform.is_some() && self.label_source(axes[0].kept)?.is_none());
        }
        let along = |kind: AxisKind| match axes.iter().find(|pair| self.dimension(pair.kept).axis.kind == kind) {
            Some(pair) => ([pair.kept.map, pair.other.map], pair.len),
            None => ([AxisMap::IDENTITY; 2], 1),
        };
        let meeting = Meeting { is_join: false, plane: Some([AxisKind::Y, AxisKind::X].map(along)) };
        let [first, second] = self.subjects(axes[0]);
        align(&one, &other, meeting).map(|()| false).map_err(|_| {
            grid_mismatch(format!("the transforms of {first} and {second} put their pixels in different places"))
        })
    }

    fn check_geolocation(&self, axes: &[AxisPair]) -> Result<()> {
        let operands = self.datasets(axes[0]);
        for direction in [AxisDirection::Y, AxisDirection::X] {
            let [Some(one), Some(other)] = operands.map(|operand| auxiliary::geolocation(operand, direction)) else {
                continue;
            };
            // The coordinates of two dimensions are compared as their labels.
            if [one, other].iter().any(|(name, coordinate)| coordinate.dimension_names().ne([*name])) {
                self.check_coordinates([one, other], axes)?;
            }
        }
        Ok(())
    }

    /// Compares coordinates of one name, if they are all that labels one of their dimensions.
    fn check_auxiliary(&self, axes: &[AxisPair]) -> Result<()> {
        let [first, second] = self.datasets(axes[0]);
        let is_labelled = |origin: Origin| matches!(self.label_source(origin), Ok(Some(_)));
        for one @ (name, coordinate) in auxiliary::others(first) {
            let pair =
                |dim: &Dimension| axes.iter().find(|pair| Some(pair.kept.axis) == auxiliary::axis_in(first, dim));
            let Some(pairs) = coordinate.dims.iter().map(pair).collect::<Option<Vec<_>>>() else { continue };
            if pairs.iter().any(|pair| !is_labelled(pair.kept) || !is_labelled(pair.other))
                && let Some(other) = auxiliary::others(second).find(|(theirs, _)| *theirs == name)
            {
                self.check_coordinates([one, other], axes)?;
            }
        }
        Ok(())
    }

    fn check_coordinates(&self, [one, other]: [auxiliary::Named; 2], axes: &[AxisPair]) -> Result<()> {
        let [first, second] = self.datasets(axes[0]);
        match auxiliary::differ(self.sources, [(first, one), (second, other)], axes)? {
            true => Err(grid_mismatch(format!("the coordinates {} and {} differ", one.1.subject, other.1.subject))),
            false => Ok(()),
        }
    }
}

/// Whether the second axis runs against the first, where one is a whole number of times as long as the other.
fn is_reversed_once_resampled(sides: [(&AxisLabels, Taken); 2]) -> bool {
    let [(one, (own, len)), (other, (theirs, their_len))] = sides;
    let longest = len.max(their_len);
    let stretched = |map: AxisMap, len: u64| map.after(AxisMap { repeat: longest / len, ..AxisMap::IDENTITY });
    let backwards = theirs.after(AxisMap::reversed(their_len)).and_then(|map| stretched(map, their_len));
    match (stretched(own, len), backwards) {
        _ if !longest.is_multiple_of(len.min(their_len)) => false,
        (Some(own), Some(theirs)) if len > their_len => one.first_difference(other, [own, theirs], longest).is_none(),
        (Some(own), Some(theirs)) => other.first_difference(one, [theirs, own], longest).is_none(),
        _ => false,
    }
}

/// The operands with their dimensions called as a result with `dims` calls them. `None` if all are called so already.
pub(crate) fn with_names_of(dims: &[Dim], operands: &[Dataset]) -> Result<Option<Vec<Dataset>>> {
    let mut names = HashMap::<usize, IndexMap<String, String>>::new();
    for dim in dims {
        for origin in &dim.origins {
            if let (Some(own), Some(given)) =
                (&operands[origin.operand].variables[ARRAY].dims[origin.axis].name, &dim.name)
                && own != given
            {
                names.entry(origin.operand).or_default().insert(own.clone(), given.clone());
            }
        }
    }
    if names.is_empty() {
        return Ok(None);
    }
    let renamed =
        |(n, operand): (usize, &Dataset)| arrange::renamed(operand.clone(), names.remove(&n).unwrap_or_default());
    operands.iter().enumerate().map(renamed).collect::<Result<_>>().map(Some)
}

fn grid_mismatch(why: String) -> Error {
    Error::data(format!(
        "{why}, so the operands are not on one grid; add --like with one of them, or subscript them to the part that they share"
    ))
}

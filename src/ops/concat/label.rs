//! The labels by which inputs are put in order. A long coordinate is held as it is stored, and its labels are made one
//! at a time.

use std::cmp::Ordering;
use std::sync::Arc;

use zarr_convert_kernels::dtype::{DType, Number, Scalar};
use zarr_convert_kernels::error::{Error, Result};

use crate::ops::coordinates::compare::Coordinate;
use crate::source::pattern::natural_order;
use crate::time::calendar::Calendar;
use crate::time::dates::{self, Instant};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Label {
    /// The bits of the nearest `float64`, changed so that they sort, and the number itself if it is whole.
    Number(i64, Option<i128>),
    Time(Instant),
    Text(NaturalText),
    /// A label for an input without a coordinate: the input's rank, and the position in the input.
    Place(usize, u64),
}

/// Text that sorts with `z9` before `z10`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NaturalText(pub String);

impl Ord for NaturalText {
    fn cmp(&self, other: &Self) -> Ordering {
        natural_order(&self.0, &other.0)
    }
}

impl PartialOrd for NaturalText {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

fn sortable(bits: i64) -> i64 {
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}

impl Label {
    pub fn number(number: Number) -> Self {
        Self::Number(sortable((number.to_f64() + 0.0).to_bits() as i64), number.whole())
    }

    pub fn text(text: String) -> Self {
        Self::Text(NaturalText(text))
    }

    pub fn as_number(&self) -> Option<Number> {
        let Self::Number(bits, whole) = *self else { return None };
        Some(whole.map_or(Number::Float(f64::from_bits(sortable(bits) as u64)), Number::Int))
    }

    pub fn as_instant(&self) -> Option<Instant> {
        if let Self::Time(instant) = *self { Some(instant) } else { None }
    }

    pub fn is_same_kind(&self, other: &Self) -> bool {
        std::mem::discriminant(self) == std::mem::discriminant(other)
    }

    /// The label as an array records it.
    pub fn written(&self, calendar: Calendar) -> String {
        match self {
            Self::Number(_, Some(whole)) => whole.to_string(),
            Self::Number(bits, None) => f64::from_bits(sortable(*bits) as u64).to_string(),
            Self::Time(instant) => dates::format(*instant, calendar),
            Self::Text(NaturalText(text)) => text.clone(),
            Self::Place(_, position) => position.to_string(),
        }
    }

    /// The label as a message shows it.
    pub fn shown(&self, calendar: Calendar) -> String {
        match self {
            Self::Text(NaturalText(text)) => format!("{text:?}"),
            _ => self.written(calendar),
        }
    }
}

/// One input's labels along a dimension.
#[derive(Clone)]
pub(crate) enum Labels {
    /// A coordinate's values. With a float type they are rounded to it.
    Read(Arc<Coordinate>, Option<DType>),
    Listed(Arc<[Label]>),
    /// The positions of an image's pixels.
    Spaced {
        start: f64,
        step: f64,
        len: u64,
    },
    /// An input with no labels, which `rank` places among the others.
    Places {
        rank: usize,
        len: u64,
    },
}

impl Labels {
    /// Reads what [`Label::written`] wrote: numbers or dates if all are, and else text.
    pub fn parse(texts: &[String], calendar: Calendar) -> Self {
        let number = |text: &String| {
            let float = || text.parse().ok().filter(|value: &f64| value.is_finite()).map(Number::Float);
            text.parse().ok().map(Number::Int).or_else(float).map(Label::number)
        };
        let time = |text: &String| dates::parse_period(text, calendar).map(|period| Label::Time(period.start));
        let all = |parse: &dyn Fn(&String) -> Option<Label>| -> Option<Arc<[Label]>> {
            texts.iter().map(|text| parse(text).filter(|label| label.written(calendar) == *text)).collect()
        };
        all(&number).or_else(|| all(&time)).map_or_else(|| Self::of_texts(texts), Self::Listed)
    }

    pub fn of_texts(texts: &[String]) -> Self {
        Self::Listed(texts.iter().cloned().map(Label::text).collect())
    }

    pub fn len(&self) -> u64 {
        match self {
            Self::Read(coordinate, _) => coordinate.column.len(),
            Self::Listed(labels) => labels.len() as u64,
            Self::Spaced { len, .. } | Self::Places { len, .. } => *len,
        }
    }

    /// The label at a position. `None` where a coordinate's value is missing.
    fn get(&self, i: u64) -> Option<Label> {
        match self {
            Self::Read(coordinate, _) if coordinate.time.is_some() => coordinate.time_at(i).map(Label::Time),
            Self::Read(coordinate, _) if coordinate.is_missing(i) => None,
            Self::Read(coordinate, narrow) => match coordinate.number(i) {
                Some(number) => {
                    let narrowed = narrow.and_then(|dtype| Scalar::nearest(dtype, number));
                    Some(Label::number(narrowed.map_or(number, Scalar::number)))
                }
                None => coordinate.column.text(i).map(Label::text),
            },
            Self::Listed(labels) => labels.get(i as usize).cloned(),
            Self::Spaced { start, step, .. } => Some(Label::number(Number::Float(start + step * i as f64))),
            Self::Places { rank, .. } => Some(Label::Place(*rank, i)),
        }
    }

    /// Whether the labels were stored as `float32`, whose rounding makes even steps look uneven.
    pub fn are_coarse(&self) -> bool {
        matches!(self, Self::Read(coordinate, narrow) if narrow.or(coordinate.column.dtype()) == Some(DType::Float32))
    }
}

/// Labels of which none is missing, and their order.
pub(crate) struct SortedLabels {
    pub labels: Labels,
    pub direction: Direction,
}

#[derive(PartialEq)]
pub(crate) enum Direction {
    /// Each label is greater than the one before.
    Ascending,
    Descending,
    /// The positions, from that of the least label on. Equal labels keep their order.
    Mixed(Vec<u32>),
}

impl SortedLabels {
    pub fn new(labels: Labels) -> Result<Self> {
        let (mut rises, mut falls, mut last) = (true, true, None);
        let checked = if matches!(labels, Labels::Places { .. }) { 0 } else { labels.len() };
        for i in 0..checked {
            let label = labels.get(i).ok_or_else(|| Error::data(format!("position {i} has no label")))?;
            if let Some(step) = last.as_ref().map(|last| label.cmp(last)) {
                (rises, falls) = (rises && step.is_gt(), falls && step.is_lt());
            }
            last = Some(label);
        }
        let direction = match (rises, falls) {
            (true, _) => Direction::Ascending,
            (_, true) => Direction::Descending,
            _ => {
                let mut positions = Vec::from_iter(0..labels.len() as u32);
                positions.sort_unstable_by_key(|&position| (labels.get(position.into()), position));
                Direction::Mixed(positions)
            }
        };
        Ok(Self { labels, direction })
    }

    /// The labels of an input that has none of its own.
    pub fn places(rank: usize, len: u64) -> Self {
        Self { labels: Labels::Places { rank, len }, direction: Direction::Ascending }
    }

    pub fn len(&self) -> u64 {
        self.labels.len()
    }

    pub fn are_places(&self) -> bool {
        matches!(self.labels, Labels::Places { .. })
    }

    pub fn at(&self, position: u64) -> Label {
        self.labels.get(position).unwrap_or(Label::Place(0, position))
    }

    pub fn first(&self) -> Option<Label> {
        (self.len() > 0).then(|| self.at(0))
    }

    /// The position of the `nth` least label.
    pub fn position(&self, nth: u64) -> u64 {
        match &self.direction {
            Direction::Ascending => nth,
            Direction::Descending => self.len() - 1 - nth,
            Direction::Mixed(positions) => positions[nth as usize].into(),
        }
    }

    pub fn nth_least(&self, nth: u64) -> Label {
        self.at(self.position(nth))
    }

    /// How many labels `is_less` accepts. It accepts the `from` least, and no label after one that it rejects.
    pub fn count_less(&self, from: u64, is_less: impl Fn(&Label) -> bool) -> u64 {
        // The search gallops, because the answer is often near `from`.
        let (mut low, mut reach) = (from, 1);
        while low + reach <= self.len() && is_less(&self.nth_least(low + reach - 1)) {
            (low, reach) = (low + reach, reach * 2);
        }
        let mut high = (low + reach - 1).min(self.len());
        while low < high {
            let middle = low.midpoint(high);
            if is_less(&self.nth_least(middle)) { low = middle + 1 } else { high = middle }
        }
        low
    }

    /// The first position that has this label.
    pub fn find(&self, label: &Label) -> Option<u64> {
        let nth = self.count_less(0, |known| known < label);
        (nth < self.len() && self.nth_least(nth) == *label).then(|| self.position(nth))
    }

    /// The bytes that the order takes, beside the labels.
    pub fn memory(&self) -> u64 {
        if let Direction::Mixed(positions) = &self.direction { size_of_val(&positions[..]) as u64 } else { 0 }
    }
}

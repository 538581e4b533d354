//! The labels by which inputs are put in order.

use zarr_convert_kernels::dtype::{DType, Number, Scalar};
use zarr_convert_kernels::error::{Error, Result};

use crate::ops::coordinates::compare::Coordinate;
use crate::source::pattern::natural_order;
use crate::time::calendar::Calendar;
use crate::time::dates::{self, DAY, Instant};

/// A warning names at most this many holes, and counts the rest.
const MOST_NAMED: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Label {
    /// The bits of the nearest `float64`, changed so that they sort, and the number itself if it is whole.
    Number(i64, Option<i128>),
    Time(Instant),
    /// The sort key, and the text itself.
    Text(Vec<(usize, Vec<u8>)>, String),
    /// A label for an input without a coordinate: the input's rank, and the position in the input.
    Place(usize, u64),
}

fn sortable(bits: i64) -> i64 {
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}

impl Label {
    pub fn number(number: Number) -> Self {
        Self::Number(sortable((number.to_f64() + 0.0).to_bits() as i64), number.whole())
    }

    pub fn text(text: String) -> Self {
        Self::Text(natural_order(&text), text)
    }

    /// All the labels of a coordinate.
    pub fn all(coordinate: &Coordinate) -> Result<Vec<Self>> {
        let label = |i| match coordinate.time {
            Some(_) => coordinate.time_at(i).map(Self::Time),
            None if coordinate.is_missing(i) => None,
            None => coordinate.number(i).map(Self::number).or_else(|| coordinate.column.text(i).map(Self::text)),
        };
        (0..coordinate.column.len())
            .map(|i| label(i).ok_or_else(|| Error::data(format!("position {i} has no label"))))
            .collect()
    }

    /// The label, rounded to a float of this type.
    pub fn narrowed(&self, dtype: DType) -> Self {
        let Self::Number(bits, _) = self else { return self.clone() };
        let narrow = Scalar::nearest(dtype, Number::Float(f64::from_bits(sortable(*bits) as u64)));
        narrow.map_or(self.clone(), |narrow| Self::number(narrow.number()))
    }

    pub fn shown(&self, calendar: Calendar) -> String {
        match self {
            Self::Number(_, Some(whole)) => whole.to_string(),
            Self::Number(bits, None) => f64::from_bits(sortable(*bits) as u64).to_string(),
            Self::Time(instant) => dates::format(*instant, calendar),
            Self::Text(_, text) => format!("{text:?}"),
            Self::Place(_, position) => position.to_string(),
        }
    }
}

/// A warning if times that are otherwise evenly spaced skip a step. Months count as even. Holes before position `from`
/// are already known, and are left out.
pub(crate) fn hole_warning(name: &str, labels: &[Label], from: usize, calendar: Calendar) -> Option<String> {
    let times: Vec<Instant> = labels
        .iter()
        .map(|label| if let Label::Time(time) = label { Some(*time) } else { None })
        .collect::<Option<_>>()?;
    let mut steps = Vec::from_iter(times.windows(2).map(|pair| (pair[1] - pair[0]).abs()));
    steps.sort_unstable();
    let usual = *steps.get(steps.len().checked_sub(1)? / 2)?;
    let slack = if usual >= 28 * DAY { 3 * DAY } else { usual / 100 };
    let is_hole = |step: i128| step > usual + usual / 2;
    if steps.iter().any(|&step| (step - usual).abs() > slack && !is_hole(step)) {
        return None;
    }
    let holes = Vec::from_iter(times[from..].windows(2).filter(|pair| is_hole((pair[1] - pair[0]).abs())));
    let named = holes
        .iter()
        .take(MOST_NAMED)
        .map(|pair| format!("between {} and {}", dates::format(pair[0], calendar), dates::format(pair[1], calendar)));
    let more = if holes.len() > MOST_NAMED {
        format!(", and in {} more places", holes.len() - MOST_NAMED)
    } else {
        String::new()
    };
    (!holes.is_empty())
        .then(|| format!("{name} is evenly spaced, but has a hole {}{more}", Vec::from_iter(named).join(", ")))
}

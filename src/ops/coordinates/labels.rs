//! The coordinate values along a dimension, wherever they come from: an array, a transform or OME's metadata.

use std::cmp::Ordering;

use zarr_convert_kernels::dtype::{DType, Number, Scalar};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::PackedInts;

use super::compare::Coordinate;
use crate::conventions::geo;
use crate::dataset::{AxisKind, Dataset, Dimension, Spacing, Variable, VariablePath};
use crate::expr::AxisMap;
use crate::source::{Column, Sources};
use crate::time::calendar::Calendar;
use crate::time::dates;

/// The longest dimension whose values are worked out from a spacing.
const MOST_SPACED: u64 = 1 << 27;
/// Values that are worked out are equal within this share of their step.
const ROUNDING: f64 = 1e-6;

#[derive(Clone)]
pub(crate) enum CoordinateLabels {
    Numbers(Numbers),
    /// Instants in a calendar, any of which may be missing.
    Times(Calendar, PackedInts),
    Text(Vec<String>),
}

#[derive(Clone)]
pub(crate) struct Numbers {
    /// The label values. NaN is a missing value.
    pub values: NumberList,
    pub dtype: DType,
    /// How far a label may be from a value and still mean it.
    pub tolerance: f64,
    pub unit: Option<String>,
    pub is_longitude: bool,
}

/// Integers and real floats, packed.
#[derive(Clone, Default)]
pub(crate) struct NumberList(PackedInts);

impl NumberList {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// NaN past the end.
    pub fn get(&self, i: usize) -> Number {
        match self.0.get(i) {
            Some(tagged) if tagged & 1 == 0 => Number::Int(tagged >> 1),
            Some(tagged) => Number::Float(f64::from_bits((tagged >> 1) as u64)),
            None => Number::Float(f64::NAN),
        }
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Number> + ExactSizeIterator + Clone {
        (0..self.len()).map(|i| self.get(i))
    }

    /// The lowest bit tells a float's bits from an integer.
    fn push(&mut self, number: Number) {
        self.0.push(match number {
            Number::Int(value) => Some(value << 1),
            _ if number.is_nan() => None,
            _ => Some(i128::from(number.to_f64().to_bits()) << 1 | 1),
        });
    }
}

impl FromIterator<Number> for NumberList {
    fn from_iter<I: IntoIterator<Item = Number>>(numbers: I) -> Self {
        let mut list = Self::default();
        numbers.into_iter().for_each(|number| list.push(number));
        list
    }
}

/// Whether a variable holds text as rows of characters. NetCDF-3 has no strings, so it keeps labels as characters along
/// a second dimension.
pub(crate) fn is_rows_of_characters(variable: &Variable) -> bool {
    let element = &variable.encoding.element;
    variable.dims.len() == 2 && element.size() == Some(1) && element.text(b"a").is_some()
}

impl CoordinateLabels {
    /// The values of a coordinate, in C order. `None` if they are neither numbers, times nor text.
    pub fn read(sources: &Sources, variable: &Variable) -> Result<Option<Self>> {
        let mut labels = match (variable.time_units(), &variable.cf) {
            (Some(time), _) => Self::Times(time.calendar, PackedInts::default()),
            (None, Some(cf)) => Self::Numbers(Numbers {
                values: NumberList::default(),
                dtype: if cf.is_packed() { DType::Float64 } else { cf.dtype },
                tolerance: cf.scale.map_or(0.0, |scale| scale.abs() / 4.0),
                unit: variable.units.text().map(str::to_owned),
                is_longitude: geo::is_longitude(variable),
            }),
            (None, None) => {
                let column = Column::read(sources, variable)?;
                return Ok((0..column.len()).map(|i| column.text(i)).collect::<Option<_>>().map(Self::Text));
            }
        };
        Column::read_pieces(sources, variable, |column| {
            let (all, piece) = (0..column.len(), Coordinate::of_column(variable, column));
            let number = |i| piece.number(i).filter(|_| !piece.is_missing(i)).unwrap_or(Number::Float(f64::NAN));
            match &mut labels {
                Self::Times(_, times) => all.for_each(|i| times.push(piece.time_at(i))),
                Self::Numbers(numbers) => all.for_each(|i| numbers.values.push(number(i))),
                Self::Text(_) => {}
            }
        })?;
        Ok(Some(labels))
    }

    /// The text in rows of characters.
    pub fn of_rows(sources: &Sources, rows: &Variable) -> Result<Self> {
        let (column, width) = (Column::read(sources, rows)?, rows.dims[1].len);
        let row = |row: u64| {
            let bytes = Vec::from_iter((row * width..(row + 1) * width).map(|i| column.bytes(i)[0]));
            String::from_utf8_lossy(&bytes).trim_end_matches(['\0', ' ']).to_owned()
        };
        Ok(Self::Text((0..rows.dims[0].len).map(row).collect()))
    }

    /// Exact numbers with no unit.
    pub fn of_numbers(numbers: impl IntoIterator<Item = Number>) -> Self {
        let values = NumberList::from_iter(numbers);
        let dtype = if values.iter().all(|own| matches!(own, Number::Int(_))) { DType::Int64 } else { DType::Float64 };
        Self::Numbers(Numbers { values, dtype, tolerance: 0.0, unit: None, is_longitude: false })
    }

    /// The values along one dimension of the variable at `path`. `None` if nothing gives any.
    pub fn along(sources: &Sources, dataset: &Dataset, path: &VariablePath, dim: &Dimension) -> Result<Option<Self>> {
        if let Some(coordinate) = dataset.coordinate(path, dim)? {
            return Self::read(sources, coordinate);
        }
        let named = dim.name.as_ref().and_then(|name| dataset.variables.get(&dataset.resolve(path, name)?));
        if let Some(rows) = named.filter(|rows| is_rows_of_characters(rows) && rows.dims[0].len == dim.len) {
            return Self::of_rows(sources, rows).map(Some);
        }
        if dim.axis.kind == AxisKind::Channel {
            let labels = &dim.axis.labels[..dim.axis.labels.len().min(dim.len as usize)];
            return Ok((!labels.is_empty()).then(|| Self::Text(labels.to_vec())));
        }
        // The labels that an image has from its files' names say more than a count of its planes.
        let is_image = || dataset.variables.get(path).is_some_and(|own| own.pyramid.is_some());
        let only_counts = dim.axis.spacing.as_ref().map_or_else(is_image, |own| own.unit.is_none());
        if let Some(recorded) = only_counts.then(|| Self::recorded(dim)).flatten() {
            return Ok(Some(recorded));
        }
        let by_transform = || match (dataset.grid(path).transform?, dim.axis.kind) {
            ([step, 0.0, corner, ..], AxisKind::X) | ([.., 0.0, step, corner], AxisKind::Y) => {
                Some(Spacing { start: corner + step / 2.0, step, unit: None })
            }
            _ => None,
        };
        let Some(Spacing { start, step, unit }) = dim.axis.spacing.clone().or_else(by_transform) else {
            return Ok(None);
        };
        if dim.len > MOST_SPACED {
            return Err(Error::usage("a dimension of more than 2^27 elements is too long for labels"));
        }
        Ok(Some(Self::Numbers(Numbers {
            values: (0..dim.len).map(|i| Number::Float(start + step * i as f64)).collect(),
            dtype: DType::Float64,
            tolerance: step.abs() * ROUNDING,
            unit: unit.as_deref().map(str::to_owned),
            is_longitude: dim.axis.kind == AxisKind::X && dataset.grid(path).crs.is_some_and(|crs| crs.is_geographic()),
        })))
    }

    /// The labels that a dimension records as text.
    pub fn recorded(dim: &Dimension) -> Option<Self> {
        let texts = Some(&dim.axis.labels).filter(|texts| !texts.is_empty() && texts.len() as u64 == dim.len)?;
        let numbers: Option<Vec<Number>> =
            texts.iter().map(|text| text.parse().ok().filter(|own: &Number| own.to_string() == *text)).collect();
        let calendar = Calendar::ProlepticGregorian;
        let time = |text: &String| {
            let start = dates::parse_period(text, calendar).map(|own| own.start);
            start.filter(|&time| dates::format(time, calendar) == *text)
        };
        Some(match (numbers, texts.iter().map(time).collect::<Option<Vec<_>>>()) {
            (Some(numbers), _) => Self::of_numbers(numbers),
            (_, Some(times)) => Self::Times(calendar, times.into_iter().map(Some).collect()),
            _ => Self::Text(texts.to_vec()),
        })
    }

    /// The labels at the `len` positions that `map` picks.
    pub fn picked(self, map: AxisMap, len: u64) -> Self {
        let all = self.len();
        if map == AxisMap::IDENTITY && len == all as u64 {
            return self;
        }
        let positions = (0..len).map(|i| map.at(i) as usize).take_while(|&position| position < all);
        match self {
            Self::Numbers(numbers) => {
                Self::Numbers(Numbers { values: positions.map(|i| numbers.values.get(i)).collect(), ..numbers })
            }
            Self::Times(calendar, times) => Self::Times(calendar, positions.map(|i| times.get(i)).collect()),
            Self::Text(labels) => Self::Text(positions.map(|i| labels[i].clone()).collect()),
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Numbers(numbers) => numbers.values.len(),
            Self::Times(_, times) => times.len(),
            Self::Text(labels) => labels.len(),
        }
    }

    /// The bytes that the labels take.
    pub fn memory(&self) -> u64 {
        match self {
            Self::Numbers(Numbers { values: NumberList(list), .. }) | Self::Times(_, list) => list.memory(),
            Self::Text(labels) => labels.iter().map(|label| (size_of::<String>() + label.len().max(32)) as u64).sum(),
        }
    }

    /// One value, as `--sel` takes it.
    pub fn text(&self, i: usize) -> String {
        match self {
            Self::Numbers(Numbers { values, dtype, tolerance, .. }) => match values.get(i) {
                // Digits below the tolerance are rounding noise.
                Number::Float(value) if *tolerance > 0.0 => {
                    let text = format!("{value:.*}", (1.0 - tolerance.log10()).clamp(1.0, 30.0) as usize);
                    text.trim_end_matches('0').trim_end_matches('.').to_owned()
                }
                value => Scalar::nearest(*dtype, value).map_or(value.to_string(), |value| value.to_string()),
            },
            Self::Times(calendar, times) => {
                times.get(i).map_or("NaT".to_owned(), |time| dates::format(time, *calendar))
            }
            Self::Text(labels) => labels[i].clone(),
        }
    }

    /// Compares the values at two positions. Text is in the order in which it comes.
    pub fn order(&self, one: usize, other: usize) -> Ordering {
        match self {
            Self::Numbers(Numbers { values, .. }) => values.get(one).to_f64().total_cmp(&values.get(other).to_f64()),
            Self::Times(_, times) => times.get(one).cmp(&times.get(other)),
            Self::Text(_) => one.cmp(&other),
        }
    }

    /// The positions of the least and the greatest value, in the order in which they come. For text, the first and the
    /// last.
    pub fn ends(&self) -> Option<[usize; 2]> {
        let mut ends = match self {
            Self::Numbers(numbers) => {
                let known =
                    || numbers.values.iter().map(|value| value.to_f64()).zip(0..).filter(|(value, _)| !value.is_nan());
                let order = |one: &(f64, usize), other: &(f64, usize)| one.0.total_cmp(&other.0);
                [known().min_by(order)?.1, known().max_by(order)?.1]
            }
            Self::Times(_, times) => {
                let known = || times.iter().zip(0..).filter(|(time, _)| time.is_some());
                [known().min()?.1, known().max()?.1]
            }
            Self::Text(labels) => [0, labels.len().checked_sub(1)?],
        };
        ends.sort_unstable();
        Some(ends)
    }
}

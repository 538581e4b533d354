//! Numbers in one unit as numbers in another.

use super::UnitFormula;

/// The base units that are multiples of others. Spellings are compared without these, as a model's year is not the
/// Earth's. The year and the month are UDUNITS'.
#[rustfmt::skip]
const MULTIPLES: [(&str, f64, &str); 5] = [
    ("celsius", 1.0, "kelvin"), ("fahrenheit", 5.0 / 9.0, "kelvin"), ("deg", std::f64::consts::PI / 180.0, "radian"),
    ("year", 31_556_925.974_7, "second"), ("month", 31_556_925.974_7 / 12.0, "second"),
];
/// Where water freezes on each scale of temperature.
const FREEZING_POINTS: [(&str, f64); 3] = [("kelvin", 273.15), ("celsius", 0.0), ("fahrenheit", 32.0)];

/// A value `x` becomes `(x - from) * factor + to`, and a difference `x * factor`.
#[derive(Clone, Copy)]
pub(crate) struct Conversion {
    pub factor: f64,
    pub from: f64,
    pub to: f64,
}

/// The nearest number of 14 digits, if that is within rounding error. Sizes are products of decimal fractions.
fn tidied(number: f64) -> f64 {
    let short = format!("{number:.13e}").parse().unwrap_or(number);
    if (short - number).abs() <= 4.0 * f64::EPSILON * number.abs() { short } else { number }
}

impl UnitFormula {
    fn freezing_point(&self) -> Option<f64> {
        let (base, size) = self.only_base()?;
        FREEZING_POINTS.iter().find(|(name, _)| *name == base).map(|(_, point)| point / size)
    }

    /// Whether the unit is a temperature and nothing else.
    pub fn is_temperature(&self) -> bool {
        self.freezing_point().is_some()
    }

    /// How values in this unit become values in `other`. `None` if the two measure different quantities.
    pub fn conversion_to(&self, other: &Self) -> Option<Conversion> {
        let reduced = |unit: &Self| MULTIPLES.iter().fold(unit.clone(), |unit, &multiple| unit.with_base_as(multiple));
        let factor = tidied(reduced(self).size_in(&reduced(other))?);
        let points = self.freezing_point().zip(other.freezing_point());
        let (from, to) = points.filter(|(from, to)| tidied(from * factor) != tidied(*to)).unwrap_or_default();
        Some(Conversion { factor, from, to }).filter(|_| factor.is_normal())
    }
}

/// A number in the unit `from`, in the unit `to`. `None` unless both measure one quantity.
pub(crate) fn in_unit(number: f64, from: &str, to: &str) -> Option<f64> {
    let Conversion { factor, from, to } = UnitFormula::parse(from).conversion_to(&UnitFormula::parse(to))?;
    Some(tidied((number - from) * factor + to))
}

/// The text of one unit divided by another.
pub(crate) fn per(above: &str, below: &str) -> String {
    let is_word = |text: &str| text.chars().all(|letter| letter.is_alphabetic() || letter == '_');
    match (above.trim(), below.trim()) {
        (above, "" | "1") => above.to_owned(),
        ("" | "1", below) if is_word(below) => format!("{below}-1"),
        (above, below) if is_word(below) => format!("{above} {below}-1"),
        (above, below) => format!("{above} ({below})-1"),
    }
}

/// Splits text such as `2.5um` into its number and its unit.
pub(crate) fn split_unit(text: &str) -> (&str, &str) {
    let ends = text.char_indices().map(|(index, _)| index).chain([text.len()]).rev();
    let end = ends.into_iter().find(|&end| text[..end].parse::<f64>().is_ok()).unwrap_or(0);
    (&text[..end], text[end..].trim())
}

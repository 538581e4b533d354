//! Units as UDUNITS, ECMWF and people spell them, reduced to a size and powers of base units.

use std::collections::BTreeMap;

/// The base units, which no other row of [`UNITS`] defines.
const BASE: &str = "";

/// For each unit: its symbols, its names in the singular and in lower case, and its definition.
#[rustfmt::skip]
const UNITS: [(&[&str], &[&str], &str); 36] = [
    (&["m"], &["meter", "metre"], BASE),
    (&["g"], &["gram", "gramme"], BASE),
    (&["s"], &["second", "sec"], BASE),
    (&["K"], &["kelvin", "degk", "degkelvin"], BASE),
    (&["℃"], &["celsius", "degc", "degcelsius", "degcentigrade", "centigrade"], BASE),
    (&["℉"], &["fahrenheit", "degf", "degfahrenheit"], BASE),
    (&["mol"], &["mole"], BASE),
    (&["rad"], &["radian"], BASE),
    (&["sr"], &["steradian"], BASE),
    (&["°"], &["deg", "arcdeg", "degn", "dege", "degt", "degnorth", "degeast", "degtrue"], BASE),
    (&["yr"], &["year"], BASE),
    (&[], &["month", "mon"], BASE),
    (&[], &["psu"], BASE),
    (&[], &["decade"], "10 yr"),
    (&["min"], &["minute"], "60 s"),
    (&["h"], &["hour", "hr"], "3600 s"),
    (&["d"], &["day"], "86400 s"),
    (&["Hz"], &["hertz"], "s-1"),
    (&["N"], &["newton"], "kg m s-2"),
    (&["Pa"], &["pascal", "pa"], "N m-2"),
    (&[], &["hpa", "mb"], "100 Pa"),
    (&["bar"], &["bar"], "100000 Pa"),
    (&["J"], &["joule"], "N m"),
    (&["W"], &["watt"], "J s-1"),
    (&["L", "l"], &["liter", "litre"], "0.001 m3"),
    (&[], &["micron"], "um"),
    (&["Å"], &["angstrom"], "1e-10 m"),
    (&["ft"], &["foot", "feet"], "0.3048 m"),
    (&["in"], &["inch", "inches"], "0.0254 m"),
    (&["kt", "kts", "kn"], &["knot"], "1852 m h-1"),
    (&["ha"], &["hectare"], "10000 m2"),
    (&["%"], &["percent", "percentage"], "0.01"),
    (&[], &["ppm"], "1e-6"),
    (&[], &["ppb"], "1e-9"),
    (&[], &["dimensionless", "unitless", "nondimensional", "none"], "1"),
    (&[], &["fraction"], "1"),
];

#[rustfmt::skip]
const PREFIXES: [(&[&str], &str, f64); 10] = [
    (&["p"], "pico", 1e-12), (&["n"], "nano", 1e-9), (&["u", "µ", "μ"], "micro", 1e-6), (&["m"], "milli", 1e-3),
    (&["c"], "centi", 1e-2), (&["d"], "deci", 1e-1), (&["h"], "hecto", 1e2), (&["k"], "kilo", 1e3),
    (&["M"], "mega", 1e6), (&["G"], "giga", 1e9),
];

/// Whole texts that stand for a pure number.
const PURE_NUMBERS: [&str; 5] = ["", "-", "~", "(0 - 1)", "0-1"];
/// Text that is longer than this is no formula, and is compared as it is.
const LONGEST: usize = 200;

#[derive(Clone, Debug)]
pub(crate) struct UnitFormula {
    size: f64,
    /// The powers of each base unit above and below the fraction bar. A word that is not known is a base unit.
    powers: BTreeMap<String, [u32; 2]>,
    is_known: bool,
}

impl UnitFormula {
    pub fn parse(text: &str) -> Self {
        let text = text.trim();
        if PURE_NUMBERS.contains(&text) {
            return Self::number(1.0);
        }
        let plain = (text.len() <= LONGEST).then(|| with_plain_signs(text));
        let parsed = plain.as_deref().and_then(product).filter(|(_, rest)| rest.is_empty());
        parsed.map_or_else(|| Self::base(text, false), |(unit, _)| unit)
    }

    fn number(size: f64) -> Self {
        Self { size, powers: BTreeMap::new(), is_known: true }
    }

    fn base(name: &str, is_known: bool) -> Self {
        Self { size: 1.0, powers: [(name.to_owned(), [1, 0])].into(), is_known }
    }

    fn of_word(word: &str) -> Self {
        let lower = word.to_lowercase().replace('_', "");
        let lower = ["degrees", "degree", "°"].iter().fold(lower, |text, degree| text.replacen(degree, "deg", 1));
        let by_symbol = |symbol: &str| UNITS.iter().find(|(symbols, ..)| symbols.contains(&symbol));
        let by_name = |name: &str| {
            // `degrees_S` and `pas` are not plurals.
            let singular = name.strip_suffix('s').filter(|word| word.len() > 3 || ["day", "sec", "bar"].contains(word));
            UNITS.iter().find(|(_, names, _)| names.contains(&name) || singular.is_some_and(|one| names.contains(&one)))
        };
        let prefixed = PREFIXES.iter().find_map(|(symbols, name, size)| {
            let short = symbols.iter().find_map(|prefix| by_symbol(word.strip_prefix(prefix)?));
            Some((short.or_else(|| by_name(lower.strip_prefix(name)?))?, *size))
        });
        let plain = by_symbol(word).or_else(|| by_name(&lower)).map(|row| (row, 1.0));
        let Some(((_, names, definition), size)) = plain.or(prefixed) else {
            // Case tells short symbols apart, and means nothing in words.
            return Self::base(if word.len() > 3 { &lower } else { word }, false);
        };
        let unit = if *definition == BASE { Self::base(names[0], true) } else { Self::parse(definition) };
        Self { size: unit.size * size, ..unit }
    }

    /// This unit times a power of `other`. `None` if an exponent overflows.
    fn times(mut self, other: Self, power: i32) -> Option<Self> {
        self.size *= other.size.powi(power);
        self.is_known &= other.is_known;
        for (base, [above, below]) in other.powers {
            let added = if power < 0 { [below, above] } else { [above, below] };
            for (own, added) in self.powers.entry(base).or_default().iter_mut().zip(added) {
                *own = own.checked_add(added.checked_mul(power.unsigned_abs())?)?;
            }
        }
        Some(self)
    }

    fn net_powers(&self) -> impl Iterator<Item = (&String, i64)> {
        let net = self.powers.iter().map(|(base, [above, below])| (base, i64::from(*above) - i64::from(*below)));
        net.filter(|(_, power)| *power != 0)
    }

    /// The name of the one base unit that this is a multiple of, and its size in that.
    pub(super) fn only_base(&self) -> Option<(&str, f64)> {
        let (base, powers) = self.powers.first_key_value()?;
        (self.powers.len() == 1 && *powers == [1, 0]).then_some((base, self.size))
    }

    /// The same unit, with the base unit `old` counted as `size` of `new`.
    pub(super) fn with_base_as(mut self, (old, size, new): (&str, f64, &str)) -> Self {
        if let Some([above, below]) = self.powers.remove(old) {
            self.size *= size.powf(f64::from(above) - f64::from(below));
            let own = self.powers.entry(new.to_owned()).or_default();
            *own = [own[0].saturating_add(above), own[1].saturating_add(below)];
        }
        self
    }

    /// Whether every word is known, and the unit is not a pure number.
    pub fn is_physical(&self) -> bool {
        self.is_known && self.net_powers().next().is_some()
    }

    /// How many of `other` make one of this unit. `None` if the two measure different quantities.
    pub fn size_in(&self, other: &Self) -> Option<f64> {
        // A ratio of masses and a ratio of moles are both pure numbers, and yet differ.
        let are_ratios = [self, other].iter().all(|unit| !unit.powers.is_empty() && unit.net_powers().next().is_none());
        if !self.net_powers().eq(other.net_powers()) || (are_ratios && !self.powers.keys().eq(other.powers.keys())) {
            return None;
        }
        let ratio = if self.size == other.size { 1.0 } else { self.size / other.size };
        Some(if (ratio - 1.0).abs() < 1e-12 { 1.0 } else { ratio })
    }
}

/// The text with ASCII exponents, `/` for "per", and `degrees Celsius` and the like as one word.
fn with_plain_signs(text: &str) -> String {
    let plain = |letter: char| match "⁰¹²³⁴⁵⁶⁷⁸⁹⁻".chars().zip("0123456789-".chars()).find(|(high, _)| *high == letter)
    {
        Some((_, low)) => low,
        None if letter == '·' => ' ',
        None => letter,
    };
    let text =
        String::from_iter(text.chars().map(plain)).replace("**", "^").replace(" per ", "/").replace("_per_", "/");
    let mut joined = String::new();
    for word in text.split_whitespace() {
        let is_degree = |word: &str| ["deg", "deg.", "degree", "degrees", "°"].contains(&word.to_lowercase().as_str());
        let continues = joined.rsplit([' ', '/']).next().is_some_and(is_degree)
            && ["c", "k", "f", "n", "e", "celsius", "kelvin", "fahrenheit", "centigrade", "north", "east", "true"]
                .contains(&word.split(['/', '^', '-']).next().unwrap_or("").to_lowercase().as_str());
        if continues {
            joined.truncate(joined.trim_end_matches('.').len());
        } else if !joined.is_empty() {
            joined.push(' ');
        }
        joined.push_str(word);
    }
    joined
}

/// Reads factors up to a closing bracket, and gives the text from there on. As in UDUNITS, `/` divides by one factor.
fn product(mut text: &str) -> Option<(UnitFormula, &str)> {
    let mut unit = UnitFormula::number(1.0);
    loop {
        text = text.trim_start();
        if text.is_empty() || text.starts_with(')') {
            return Some((unit, text));
        }
        let sign = if text.starts_with('/') { -1 } else { 1 };
        let is_point = text.starts_with('.') && text[1..].starts_with(|next: char| next.is_ascii_digit());
        let (base, rest) =
            factor(text.strip_prefix(['/', '*', '.']).filter(|_| !is_point).unwrap_or(text).trim_start())?;
        let (power, rest) = exponent(rest)?;
        (unit, text) = (unit.times(base, power.checked_mul(sign)?)?, rest);
    }
}

fn factor(text: &str) -> Option<(UnitFormula, &str)> {
    if let Some(inside) = text.strip_prefix('(') {
        let (unit, rest) = product(inside)?;
        return Some((unit, rest.strip_prefix(')')?));
    }
    if text.starts_with(|first: char| first.is_ascii_digit() || first == '.') {
        let longest = text.find(|letter: char| !letter.is_ascii_digit() && !".eE+-".contains(letter));
        let number = |end: usize| Some((UnitFormula::number(text[..end].parse().ok()?), &text[end..]));
        return (1..=longest.unwrap_or(text.len())).rev().find_map(number);
    }
    let end = text.find(|letter: char| !letter.is_alphabetic() && !"_%°℃℉".contains(letter)).unwrap_or(text.len());
    (end > 0).then(|| (UnitFormula::of_word(&text[..end]), &text[end..]))
}

/// The exponent in `2`, `-1`, `^-1`, `^(-1)` or `^{-1}`, or else 1.
fn exponent(text: &str) -> Option<(i32, &str)> {
    let raised = text.strip_prefix('^');
    if let Some(inside) = raised.and_then(|raised| raised.strip_prefix(['(', '{'])) {
        let (number, rest) = inside.split_once([')', '}'])?;
        return Some((number.parse().ok()?, rest));
    }
    let number = raised.unwrap_or(text);
    let digits = number.strip_prefix(['-', '+']).unwrap_or(number);
    let rest = digits.trim_start_matches(|letter: char| letter.is_ascii_digit());
    if raised.is_none() && rest.len() == number.len() {
        return Some((1, text));
    }
    let is_fraction = rest.strip_prefix('.').is_some_and(|after| after.starts_with(|next: char| next.is_ascii_digit()));
    Some((number[..number.len() - rest.len()].parse().ok().filter(|_| !is_fraction)?, rest))
}

#[cfg(test)]
mod tests {
    use super::UnitFormula;

    #[test]
    fn spellings_are_equal_within_a_row_and_nowhere_else() {
        #[rustfmt::skip]
        let rows: &[&[&str]] = &[
            &["m s**-1", "m/s", "m.s-1", "m s-1", "m s^-1", "m*s^(-1)", "meters per second", "Metre/sec", "m·s⁻¹"],
            &["ms-1", "1/ms"],
            &["degC", "Celsius", "degrees_C", "deg C", "°C", "degree_Celsius", "degrees Celsius", "deg. C"],
            &["K", "kelvin", "degK", "degrees_K", "Kelvin"],
            &["degF"], &["m", "metre", "meters"], &["mm", "millimetres", "1e-3 m", "L/m2"], &["Mm"], &["M"],
            &["kg m-2 s-1", "kg/m2/s", "kg/(m^2 s)", "kg m**-2 s**-1"], &["kg/m2 s"], &["mm/day", "mm d-1"], &["mm/s"],
            &["hPa", "mbar", "millibars", "mb", "100 Pa"], &["Pa", "N/m2"], &["W m-2", "W/m²", "J s-1 m-2"],
            &["degrees_north", "degree_N", "degrees"], &["degrees_south"], &["degrees_S"],
            &["%", "percent"], &["kg kg**-1", "kg/kg", "g/g"], &["mol/mol"], &["g/kg"], &["m3 m-3"],
            &["m of water equivalent"], &["DN"], &["m^0.5"], &["m^1.5"], &["((("], &["m^99999999999"],
        ];
        for (row, spellings) in rows.iter().enumerate() {
            for (other_row, others) in rows.iter().enumerate() {
                for (one, other) in spellings.iter().flat_map(|one| others.iter().map(move |other| (one, other))) {
                    let is_equal = UnitFormula::parse(one).size_in(&UnitFormula::parse(other)) == Some(1.0);
                    assert_eq!(is_equal, row == other_row, "{one} and {other}");
                }
            }
        }
    }
}

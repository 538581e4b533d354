//! The units of length and time that OME names, and their usual symbols.

/// For each unit: OME's name, the other spellings, the quantity, and the size in nanometres or nanoseconds.
const UNITS: [(&str, &[&str], Quantity, f64); 16] = [
    ("picometer", &["pm"], Quantity::Length, 1e-3),
    ("angstrom", &["Å"], Quantity::Length, 0.1),
    ("nanometer", &["nm"], Quantity::Length, 1.0),
    ("micrometer", &["um", "µm", "μm", "micron"], Quantity::Length, 1e3),
    ("millimeter", &["mm"], Quantity::Length, 1e6),
    ("centimeter", &["cm"], Quantity::Length, 1e7),
    ("inch", &["in", "inches"], Quantity::Length, 2.54e7),
    ("meter", &["m"], Quantity::Length, 1e9),
    ("kilometer", &["km"], Quantity::Length, 1e12),
    ("nanosecond", &["ns"], Quantity::Time, 1.0),
    ("microsecond", &["us", "µs", "μs"], Quantity::Time, 1e3),
    ("millisecond", &["ms", "msec"], Quantity::Time, 1e6),
    ("second", &["s", "sec"], Quantity::Time, 1e9),
    ("minute", &["min"], Quantity::Time, 6e10),
    ("hour", &["h", "hr"], Quantity::Time, 3.6e12),
    ("day", &["d"], Quantity::Time, 8.64e13),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Quantity {
    Length,
    Time,
}

#[derive(Clone, Copy)]
pub(crate) struct Unit {
    /// The unit's name as OME spells it.
    pub name: &'static str,
    pub quantity: Quantity,
    size: f64,
}

impl Unit {
    /// The unit's symbol in OME-XML.
    pub fn symbol(self) -> &'static str {
        match UNITS.iter().find(|(name, ..)| *name == self.name).map_or("", |(_, symbols, ..)| symbols[0]) {
            "um" => "µm",
            "us" => "µs",
            symbol => symbol,
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim().replace("metre", "meter");
        let singular = text.strip_suffix('s').filter(|word| word.len() > 2).unwrap_or(&text);
        let found = UNITS
            .iter()
            .find(|(name, symbols, ..)| *name == singular || symbols.contains(&singular) || symbols.contains(&&*text));
        found.map(|&(name, _, quantity, size)| Self { name, quantity, size })
    }

    /// Converts a value to the unit `other`. `None` if `other` measures another quantity.
    pub fn convert(self, value: f64, other: Self) -> Option<f64> {
        (self.quantity == other.quantity)
            .then(|| if self.size == other.size { value } else { value * self.size / other.size })
    }
}

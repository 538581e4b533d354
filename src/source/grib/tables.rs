//! ecCodes' tables, which name parameters and levels and give the layout of each product template.
//! `fixtures/make_grib_tables.py` writes them.

use std::sync::LazyLock;

/// The value of a key that is stated as missing.
pub(super) const MISSING: i64 = i32::MAX as i64;
const PACKED: &[u8] = include_bytes!("tables.zst");

static TEXT: LazyLock<String> = LazyLock::new(|| {
    let mut text = Vec::with_capacity(zstd_safe::get_frame_content_size(PACKED).ok().flatten().unwrap_or(0) as usize);
    zstd_safe::decompress(&mut text, PACKED).expect("the built-in tables are a zstd frame");
    String::from_utf8(text).expect("the built-in tables are text")
});
static LINES: LazyLock<Vec<&str>> = LazyLock::new(|| TEXT.lines().collect());

/// A message's numbers, under ecCodes' names. A key in a list comes several times.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Keys(pub Vec<(&'static str, i64)>);

impl Keys {
    pub fn all(&self, key: &str) -> impl Iterator<Item = i64> {
        self.0.iter().filter(move |(own, _)| *own == key).map(|(_, value)| *value)
    }

    pub fn get(&self, key: &str) -> Option<i64> {
        self.all(key).last()
    }

    /// The number of a rule's conditions, if all of them hold.
    fn weight_of(&self, conditions: &str) -> Option<usize> {
        let weight = |condition: &str| {
            let (key, wanted) = condition.split_once('=')?;
            let values = wanted.split(',').map(|value| value.parse().ok());
            let holds = if wanted.contains(',') {
                values.clone().eq(self.all(key).map(Some))
            } else {
                self.get(key) == Some(wanted.parse().ok()?)
            };
            holds.then(|| values.count())
        };
        conditions.split_whitespace().map(weight).sum()
    }
}

/// The table, the conditions and the values of each row that has this key.
fn rows(key: &str) -> impl Iterator<Item = [&'static str; 3]> {
    let key_of = |line: &'static str| line.split('\t').next().unwrap_or_default();
    let first = LINES.partition_point(|line| key_of(line) < key);
    LINES[first..].iter().take_while(move |line| key_of(line) == key).map(|line| {
        let mut columns = line.splitn(4, '\t').skip(1);
        [(); 3].map(|()| columns.next().unwrap_or_default())
    })
}

/// The values of a row that has no conditions, such as `centre.98`.
pub(super) fn entry(table: &str, code: i64) -> Option<&'static str> {
    rows(&format!("{table}.{code}")).next().map(|[.., values]| values)
}

/// Every short name and CF name that some centre gives to a parameter with these numbers.
pub(super) fn possible_names(parameter: &str) -> impl Iterator<Item = &'static str> {
    rows(parameter).filter_map(|[table, _, values]| values.split('\t').nth(usize::from(table.contains("paramId"))))
}

/// What the tables say of one field.
pub(super) struct Concepts<'a> {
    pub edition: u8,
    /// The parameter's numbers, joined by dots.
    pub parameter: &'a str,
    pub keys: &'a Keys,
}

impl Concepts<'_> {
    /// The values of the rule with the most conditions, among a centre's and the WMO's. Of equals, the WMO's counts.
    pub fn find(&self, centre: &str, file: &str) -> Option<&'static str> {
        let tables = [centre, ""].map(|folder| format!("{}/{folder}/{file}", self.edition));
        let concept = file.split('.').next().unwrap_or(file);
        let numbers = self.parameter.split('.').count();
        let rules = rows(self.parameter).map(|row| (row, numbers)).chain(rows(concept).map(|row| (row, 0)));
        let ranked = rules.filter_map(|([table, conditions, values], implied)| {
            let rank = tables.iter().position(|own| own == table)?;
            Some(((implied + self.keys.weight_of(conditions)?, rank), values))
        });
        ranked.max_by_key(|(rank, _)| *rank).map(|(_, values)| values)
    }

    /// As `find`, and then among ECMWF's present and former rules, as many centres use those.
    pub fn find_anywhere(&self, centre: &str, concept: &str, variant: &str) -> Option<&'static str> {
        let tries = [(centre, variant), ("ecmf", variant), ("ecmf", ".legacy")];
        tries.into_iter().find_map(|(centre, variant)| self.find(centre, &format!("{concept}{variant}")))
    }
}

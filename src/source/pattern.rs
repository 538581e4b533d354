//! Patterns of inputs: `*` and `**`, and fields that label each input from its name.

use std::cmp::Ordering;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;
use regex::Regex;
use zarr_convert_kernels::error::{Error, Result};

use super::stac::Asset;
use crate::store::{Depth, Opener, is_stray, is_url, join, without_secrets};
use crate::time::calendar::{Calendar, Date};
use crate::time::dates::{DAY, HOUR, Instant, MINUTE, SECOND};

const MOST_MATCHES: usize = 1_000_000;
/// The deepest folder that is searched. Links can make a tree of folders endless.
const MOST_DEPTH: usize = 32;
const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum FieldValue {
    Text(String),
    /// A date in the proleptic Gregorian calendar.
    Date(Instant),
}

#[derive(Clone)]
pub(crate) struct Match {
    pub path: PathBuf,
    /// One value for each field of the pattern.
    pub values: Vec<FieldValue>,
    /// What a STAC item says of the input, if it is an asset.
    pub asset: Option<Arc<Asset>>,
    /// Further GRIB files, which are one input with the first.
    pub companions: Arc<[PathBuf]>,
}

impl Match {
    pub fn of(path: PathBuf) -> Self {
        Self { path, values: Vec::new(), asset: None, companions: Arc::default() }
    }
}

/// A field's place, and the letter of its part of a date.
type Capture = (usize, Option<char>);

/// The part of a pattern that matches one name of a path.
#[derive(Default)]
struct Component {
    typed: String,
    expression: String,
    captures: Vec<Capture>,
    is_wild: bool,
}

pub(crate) struct Pattern {
    typed: String,
    pub fields: Vec<String>,
    components: Vec<Component>,
    /// A URL's query, which each match keeps.
    query: String,
}

/// A path so far, and the text of each capture so far.
type Partial = (String, Vec<String>);

impl Pattern {
    /// Parses a pattern. `None` if the text has no `*` or field, or is the name of something that exists.
    pub fn parse(path: &Path) -> Result<Option<Self>> {
        let Some(typed) =
            path.to_str().filter(|_| is_url(path) || !path.ancestors().any(|above| is_wild(above) && above.exists()))
        else {
            return Ok(None);
        };
        let (text, query) = typed.split_at(typed.find('?').filter(|_| is_url(path)).unwrap_or(typed.len()));
        if !is_wild(Path::new(text)) {
            return Ok(None);
        }
        // A shell expands ~ only outside quotes, and a pattern needs quotes.
        let home = match (text.strip_prefix("~/"), std::env::home_dir()) {
            (Some(rest), Some(home)) => Some(format!("{}/{rest}", home.display())),
            _ => None,
        };
        let mut pattern = Self {
            typed: without_secrets(typed),
            fields: Vec::new(),
            components: vec![Component::default()],
            query: query.to_owned(),
        };
        let mut rest = home.as_deref().unwrap_or(text).trim_end_matches('/');
        while let Some(next) = rest.chars().next() {
            rest = &rest[next.len_utf8()..];
            match (next, rest.split_once('}')) {
                ('*', _) => pattern.push("*", ".*", None),
                ('{', Some((field, after))) => {
                    pattern.push_field(field).map_err(|error| error.at(without_secrets(typed)))?;
                    rest = after;
                }
                _ => pattern.push_literal(next),
            }
        }
        Ok(Some(pattern))
    }

    fn push(&mut self, typed: &str, expression: &str, capture: Option<Capture>) {
        if let Some(last) = self.components.last_mut() {
            last.typed += typed;
            last.expression += expression;
            last.is_wild |= capture.is_some() || expression == ".*";
            last.captures.extend(capture);
        }
    }

    fn push_literal(&mut self, character: char) {
        match character.to_string() {
            slash if slash == "/" => self.components.push(Component::default()),
            text => self.push(&text, &regex::escape(&text), None),
        }
    }

    fn push_field(&mut self, field: &str) -> Result<()> {
        let (name, format) = field.split_once(':').unwrap_or((field, ""));
        if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || c == '_') {
            return Err(Error::usage(format!("{{{field}}} is no field; write {{z}} or {{time:%Y%m%d}}")));
        }
        let place = self.fields.iter().position(|known| known == name).unwrap_or(self.fields.len());
        self.fields.extend((place == self.fields.len()).then(|| name.to_owned()));
        // Python's formats for a whole number are accepted, as in {z:03d}.
        let is_whole = format.strip_suffix('d').is_some_and(|width| width.chars().all(|c| c.is_ascii_digit()));
        if format.is_empty() || is_whole {
            // A stated width decides where more digits follow the field.
            let expression = match format.trim_end_matches('d').parse::<u8>() {
                Ok(width @ 1..) => format!("(-?(?:[0-9]{{{width}}}|[0-9]+))"),
                _ if is_whole => "(-?[0-9]+)".to_owned(),
                _ => "(.+?)".to_owned(),
            };
            self.push("{}", &expression, Some((place, None)));
            return Ok(());
        }
        let wrong =
            || Error::usage(format!("{{{field}}}: a date is made of %Y or %y, and of %m, %b, %d, %j, %H, %M and %S"));
        let mut characters = format.chars();
        while let Some(next) = characters.next() {
            if next != '%' {
                self.push_literal(next);
                continue;
            }
            let letter = characters.next().ok_or_else(wrong)?;
            let expression = match letter {
                'Y' => "([0-9]{4})",
                'j' => "([0-9]{3})",
                'y' | 'm' | 'd' | 'H' | 'M' | 'S' => "([0-9]{2})",
                'b' => "([A-Za-z]{3})",
                _ => return Err(wrong()),
            };
            self.push("{}", expression, Some((place, Some(letter))));
        }
        Ok(())
    }

    /// The pattern's matches, sorted by name, with numbers compared by value. It is an error if there are none.
    pub fn expand(&self, opener: &Opener) -> Result<Vec<Match>> {
        let fixed = self.components.iter().take_while(|component| !component.is_wild).count();
        let root = Vec::from_iter(self.components[..fixed].iter().map(|component| component.typed.as_str())).join("/");
        let mut found: Vec<Partial> =
            vec![(if root.is_empty() && fixed > 0 { "/".to_owned() } else { root }, Vec::new())];
        for component in &self.components[fixed..] {
            let matcher = Regex::new(&format!("(?s)^{}$", component.expression))
                .map_err(|error| Error::usage(error.to_string()))?;
            let step = |partial: &Partial| match component.typed.as_str() {
                "**" => self.folders_below(opener, partial, 0),
                _ => self.step(opener, partial, component, &matcher),
            };
            found = found.par_iter().map(step).collect::<Result<Vec<_>>>()?.concat();
            if found.len() > MOST_MATCHES {
                return Err(Error::usage("it matches more than a million inputs").at(&self.typed));
            }
        }
        found.sort_by(|(one, _), (other, _)| natural_order(one, other));
        found.dedup();
        let mut matches = Vec::new();
        for (path, texts) in found {
            let values = (0..self.fields.len()).map(|field| self.value(field, &texts)).collect::<Result<Option<_>>>();
            matches.extend(
                values
                    .map_err(|error| error.at(without_secrets(&path)))?
                    .map(|values| Match { values, ..Match::of((path + &self.query).into()) }),
            );
        }
        if matches.is_empty() { Err(Error::data("nothing matches this pattern").at(&self.typed)) } else { Ok(matches) }
    }

    /// Each name in a folder, and whether it is a folder too.
    fn children(&self, opener: &Opener, folder: &str) -> Result<Vec<(String, bool)>> {
        let (location, mut children) = (
            opener
                .input(Path::new(&format!("{}{}", if folder.is_empty() { "." } else { folder }, self.query)), None)?,
            Vec::new(),
        );
        let is_listed = location.path().is_some_and(|path| !path.is_dir())
            || location.list(Depth::Children, |entry| {
                children.extend((!is_stray(entry.key)).then(|| (entry.key.to_owned(), entry.is_folder)));
                Ok(true)
            })?;
        let why = "this server cannot list its files; name them in a file, and give that to --inputs-from";
        if is_listed { Ok(children) } else { Err(Error::usage(why).at(&self.typed)) }
    }

    fn folders_below(&self, opener: &Opener, partial: &Partial, depth: usize) -> Result<Vec<Partial>> {
        let mut found = vec![partial.clone()];
        for (name, _) in self
            .children(opener, &partial.0)?
            .iter()
            .filter(|(name, is_folder)| *is_folder && depth < MOST_DEPTH && !name.starts_with('.'))
        {
            found.extend(self.folders_below(opener, &(child(&partial.0, name), partial.1.clone()), depth + 1)?);
        }
        Ok(found)
    }

    fn step(
        &self,
        opener: &Opener,
        (folder, texts): &Partial,
        component: &Component,
        matcher: &Regex,
    ) -> Result<Vec<Partial>> {
        let (children, path) = (self.children(opener, folder)?, Path::new(folder));
        // A path with no children is a file or a group in one, and the rest of the pattern names a variable there.
        let is_file = || children.is_empty() && (is_url(path) || path.ancestors().any(Path::is_file));
        if !component.is_wild && is_file() {
            return Ok(vec![(child(folder, &component.typed), texts.clone())]);
        }
        let matched = |(name, _): &(String, bool)| {
            let captures =
                matcher.captures(name).filter(|_| !name.starts_with('.') || component.typed.starts_with('.'))?;
            let own = captures.iter().skip(1).flatten().map(|text| text.as_str().to_owned());
            Some((child(folder, name), texts.iter().cloned().chain(own).collect()))
        };
        Ok(children.iter().filter_map(matched).collect())
    }

    /// A field's value in one match. `None` if the field occurs twice, and differs.
    fn value(&self, field: usize, texts: &[String]) -> Result<Option<FieldValue>> {
        let captures = self.components.iter().flat_map(|component| &component.captures).zip(texts);
        let own = Vec::from_iter(
            captures.filter(|((place, _), _)| *place == field).map(|((_, letter), text)| (*letter, text)),
        );
        let text = |letter: Option<char>| own.iter().find(|(known, _)| *known == letter).map(|(_, text)| *text);
        if own.iter().any(|(letter, own)| text(*letter) != Some(own)) {
            return Ok(None);
        }
        if let Some(text) = text(None) {
            return Ok(Some(FieldValue::Text(text.clone())));
        }
        let number = |letter| text(Some(letter)).and_then(|text| text.parse::<i64>().ok());
        let year = number('Y').or(number('y').map(|year| year + if year < 69 { 2000 } else { 1900 }));
        let year = year.ok_or_else(|| Error::usage(format!("the date {{{}}} has no year", self.fields[field])))?;
        let named = text(Some('b')).map(|name| {
            MONTHS.iter().position(|month| name.eq_ignore_ascii_case(month)).map_or(0, |place| place as i64 + 1)
        });
        let (calendar, month) = (Calendar::ProlepticGregorian, number('m').or(named).unwrap_or(1));
        let day = match number('j') {
            Some(day) => calendar
                .start_of_month(12 * year)
                .map(|start| start + day - 1)
                .filter(|&day| calendar.date(day).year == year),
            None => calendar.day_number(Date { year, month, day: number('d').unwrap_or(1) }),
        };
        let term = |(letter, unit, most)| {
            Some(number(letter).unwrap_or(0)).filter(|&count| count < most).map(|count| i128::from(count) * unit)
        };
        let clock: Option<i128> = [('H', HOUR, 24), ('M', MINUTE, 60), ('S', SECOND, 61)].into_iter().map(term).sum();
        match (day, clock) {
            (Some(day), Some(clock)) => Ok(Some(FieldValue::Date(i128::from(day) * DAY + clock))),
            _ => Err(Error::data(format!("its name has no valid date for {{{}}}", self.fields[field]))),
        }
    }
}

fn is_wild(path: &Path) -> bool {
    path.to_str()
        .is_some_and(|text| text.contains('*') || text.split_once('{').is_some_and(|(_, rest)| rest.contains('}')))
}

fn child(folder: &str, name: &str) -> String {
    if folder.ends_with('/') { format!("{folder}{name}") } else { join(folder, name) }
}

/// The order in which `z9` comes before `z10`. Only equal texts are equal in it.
pub(crate) fn natural_order(one: &str, other: &str) -> Ordering {
    fn keys(text: &str) -> impl Iterator<Item = (usize, &[u8])> {
        text.as_bytes().chunk_by(|one, other| one.is_ascii_digit() == other.is_ascii_digit()).map(|run| {
            let digits = &run[run.iter().take_while(|&&byte| byte == b'0').count()..];
            if run[0].is_ascii_digit() { (digits.len(), digits) } else { (usize::MAX, run) }
        })
    }
    keys(one).cmp(keys(other)).then_with(|| one.cmp(other))
}

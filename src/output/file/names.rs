//! The names of the files that an `OUT` with `{fields}` stands for.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use zarr_convert_kernels::dtype::Number;
use zarr_convert_kernels::error::{Error, Result};

use crate::dataset::Dataset;
use crate::ops::concat::VARIABLE_FIELD;
use crate::ops::{Context, CoordinateLabels, export};
use crate::region;
use crate::store::{is_array_name, is_url, without_secrets};
use crate::time::dates::{self, DAY, HOUR, Instant, MINUTE, SECOND, TimePart};

const MOST_FILES: u64 = 1_000_000;
const MONTHS: [&str; 12] = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];

/// One file of an output.
#[derive(Clone)]
pub(crate) struct FileName {
    /// The file's path below the pattern's folder.
    pub path: String,
    /// The positions that the file has along each dimension that the files divide.
    pub ranges: Vec<(String, Range<u64>)>,
}

#[derive(Clone)]
enum Piece {
    Text(String),
    Field { name: String, format: String },
}

#[derive(Clone)]
pub(crate) struct NamePattern {
    /// `OUT` up to its first name with a field, with that name made harmless. The files lie below its folder.
    pub anchor: PathBuf,
    pieces: Vec<Piece>,
}

impl NamePattern {
    /// `None` if `out` has no field. Braces and stars in the name of something that exists are plain text.
    pub fn parse(out: &Path) -> Result<Option<Self>> {
        let Some(typed) = out.to_str() else { return Ok(None) };
        let (text, query) = typed.split_at(typed.find('?').filter(|_| is_url(out)).unwrap_or(typed.len()));
        let existing = Path::new(text).ancestors().find(|above| !is_url(out) && above.exists());
        let fixed = existing.map_or(0, |existing| existing.as_os_str().len());
        let refuse = |why: &str| Error::usage(format!("{}: {why}", without_secrets(typed)));
        if text[fixed..].contains('*') {
            return Err(refuse("* matches inputs; to write a file for each label, name it, as in {time} or {var}"));
        }
        let Some(first) = text[fixed..].find('{').map(|at| fixed + at) else { return Ok(None) };
        let (folder, mut rest) = text.split_at(text[..first].rfind('/').map_or(0, |slash| slash + 1));
        if rest.split('/').any(|name| matches!(name, "" | "." | "..")) {
            return Err(refuse("after a field, each part of the path must be a name"));
        }
        let anchor = format!("{folder}files-{:016x}{query}", xxhash_rust::xxh3::xxh3_64(rest.as_bytes())).into();
        let mut pieces = Vec::new();
        while let Some((before, after)) = rest.split_once('{') {
            let (field, after) = after.split_once('}').ok_or_else(|| refuse("a { has no }"))?;
            let (name, format) = field.split_once(':').unwrap_or((field, ""));
            if name.is_empty() || name.contains('{') {
                return Err(refuse("a field has a name, as in {var} or {time:%Y%m%d}"));
            }
            pieces.push(Piece::Text(before.to_owned()));
            pieces.push(Piece::Field { name: name.to_owned(), format: format.to_owned() });
            rest = after;
        }
        pieces.push(Piece::Text(rest.to_owned()));
        Ok(Some(Self { anchor, pieces }))
    }

    fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        self.pieces.iter().filter_map(|piece| match piece {
            Piece::Field { name, format } => Some((&**name, &**format)),
            Piece::Text(_) => None,
        })
    }

    /// Whether each variable gets files of its own.
    pub fn divides_variables(&self) -> bool {
        self.fields().any(|(name, _)| name == VARIABLE_FIELD)
    }

    /// The files of `dataset`, in C order over the dimensions that they divide. `variable` fills `{var}`.
    pub fn files(&self, context: &Context, dataset: &Dataset, variable: &str) -> Result<Vec<FileName>> {
        // For each field: the dimension that it runs along, and its text at each position.
        let mut texts = Vec::<(Option<String>, Vec<String>)>::new();
        let mut along = IndexMap::<String, Vec<(usize, Option<CoordinateLabels>)>>::new();
        for (number, (name, format)) in self.fields().enumerate() {
            if name == VARIABLE_FIELD && format.is_empty() {
                texts.push((None, vec![harmless(variable)]));
                continue;
            }
            let (dimension, labels) = export::labels_named(context, dataset, name)?;
            let own = formatted(&labels, format).map_err(|error| error.at(format!("{{{name}}} in OUT")))?;
            if let Some(dimension) = &dimension {
                let gathers = matches!(labels, CoordinateLabels::Times(..)) && !format.is_empty();
                along.entry(dimension.clone()).or_default().push((number, Some(labels).filter(|_| !gathers)));
            }
            texts.push((dimension, own));
        }
        let runs = along.values().map(|fields| runs(&texts, fields)).collect::<Result<Vec<_>>>()?;
        let grid = region::whole(&Vec::from_iter(runs.iter().map(|runs| runs.len() as u64)));
        match region::volume(&grid) {
            0 => return Err(Error::usage("the result is empty, so OUT stands for no file")),
            count if count > MOST_FILES => {
                return Err(Error::usage(format!("OUT stands for {count} files, and the limit is a million")));
            }
            _ => {}
        }
        let file = |cell: region::Coords| {
            let ranges = along.keys().zip(&runs).zip(&cell).map(|((name, runs), &at)| (name, &runs[at as usize]));
            let ranges = Vec::from_iter(ranges.map(|(name, range)| (name.clone(), range.clone())));
            let starts = HashMap::<_, _>::from_iter(ranges.iter().map(|(name, range)| (name, range.start as usize)));
            let mut labels =
                texts.iter().map(|(dimension, own)| &own[dimension.as_ref().map_or(0, |name| starts[name])]);
            let text = |piece: &Piece| match piece {
                Piece::Text(text) => text.clone(),
                Piece::Field { .. } => labels.next().cloned().unwrap_or_default(),
            };
            let path = String::from_iter(self.pieces.iter().map(text));
            match path.split('/').all(is_array_name) {
                true => Ok(FileName { path, ranges }),
                false => Err(Error::usage(format!("a label makes {path:?} of OUT, which no file can be called"))),
            }
        };
        region::positions(&grid).map(file).collect()
    }

    /// Refuses names that stand for two files.
    pub fn check_distinct<'a>(mut files: impl Iterator<Item = &'a FileName>) -> Result<()> {
        let mut seen = HashSet::new();
        let Some(FileName { path, .. }) = files.find(|file| !seen.insert(&file.path)) else { return Ok(()) };
        let why = format!("two parts of the result would both be written to {path:?}");
        Err(Error::usage(format!("{why}; give OUT a field that tells them apart, as in {{time:%Y%m%d}}")))
    }
}

/// The runs of positions that share a file. Only the format of a date gathers labels that differ.
fn runs(
    texts: &[(Option<String>, Vec<String>)],
    fields: &[(usize, Option<CoordinateLabels>)],
) -> Result<Vec<Range<u64>>> {
    let (len, mut runs) = (fields.first().map_or(0, |(field, _)| texts[*field].1.len()), Vec::<Range<u64>>::new());
    for at in 0..len {
        let is_same = |(field, labels): &(usize, Option<CoordinateLabels>)| {
            texts[*field].1[at] == texts[*field].1[at - 1]
                && labels.as_ref().is_none_or(|labels| labels.text(at) == labels.text(at - 1))
        };
        match runs.last_mut() {
            Some(run) if fields.iter().all(is_same) => run.end += 1,
            _ => runs.push(at as u64..at as u64 + 1),
        }
    }
    Ok(runs)
}

/// A label as a part of a name that stays in its folder on any system.
fn harmless(label: &str) -> String {
    let is_special = |letter: char| letter.is_control() || "/\\:*?\"<>|{}".contains(letter);
    let text = label.replace(is_special, "_");
    match text.strip_prefix('.') {
        Some(rest) => format!("_{rest}"),
        None if text.is_empty() => "_".to_owned(),
        None => text,
    }
}

fn formatted(labels: &CoordinateLabels, format: &str) -> Result<Vec<String>> {
    let width = format.strip_suffix('d').filter(|width| width.len() < 3 && width.bytes().all(|b| b.is_ascii_digit()));
    let wrong = |what: &str| Error::usage(format!("{format:?} is no format for {what}"));
    match (labels, width) {
        (CoordinateLabels::Times(calendar, times), _) => {
            let times: Option<Vec<Instant>> = times.iter().collect();
            let times = times.ok_or_else(|| Error::data("a time is missing, so it can name no file"))?;
            let usual = match times.iter().map(|time| time.rem_euclid(DAY)).any(|clock| clock != 0) {
                false => "%Y-%m-%d",
                true => "%Y-%m-%dT%H%M%S",
            };
            let format = if format.is_empty() { usual } else { format };
            let text = |&time: &Instant| {
                date(format, |part| part.of(time, *calendar), time)
                    .ok_or_else(|| wrong("a date, which is made of %Y, %y, %m, %b, %d, %j, %H, %M and %S"))
            };
            times.iter().map(text).collect()
        }
        _ if format.is_empty() => Ok((0..labels.len()).map(|i| harmless(&labels.text(i))).collect()),
        (CoordinateLabels::Numbers(numbers), Some(width)) => {
            let whole = |value: Number| value.whole().ok_or_else(|| wrong(&format!("{value}, which is not whole")));
            let width = width.parse().unwrap_or(0);
            numbers.values.iter().map(|value| Ok(format!("{:0width$}", whole(value)?))).collect()
        }
        _ => Err(wrong("these labels; times take one such as %Y%m%d, and whole numbers one such as 03d")),
    }
}

/// A time under a format of `strftime`'s. `None` for a format that has no part of a date, or an unknown one.
fn date(format: &str, part: impl Fn(TimePart) -> i64, time: Instant) -> Option<String> {
    let mut pieces = format.split('%');
    let mut text = pieces.next().filter(|_| format.contains('%'))?.to_owned();
    for piece in pieces {
        let (letter, after) = piece.split_at_checked(1)?;
        text += &match letter {
            "Y" => format!("{:04}", part(TimePart::Year)),
            "y" => format!("{:02}", part(TimePart::Year).rem_euclid(100)),
            "m" => format!("{:02}", part(TimePart::Month)),
            "b" => (*MONTHS.get(part(TimePart::Month) as usize - 1)?).to_owned(),
            "d" => format!("{:02}", part(TimePart::Day)),
            "j" => format!("{:03}", part(TimePart::DayOfYear)),
            "H" => format!("{:02}", time.rem_euclid(dates::DAY) / HOUR),
            "M" => format!("{:02}", part(TimePart::Minute)),
            "S" => format!("{:02}", time.rem_euclid(MINUTE) / SECOND),
            _ => return None,
        };
        text += after;
    }
    Some(text)
}

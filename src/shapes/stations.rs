//! A table of stations, as spreadsheets save one.

use std::sync::Arc;

use csv::{Reader, ReaderBuilder, StringRecord, Trim};
use indexmap::IndexMap;
use zarr_convert_kernels::error::{Error, Result, printable};

use super::{Column, Points};
use crate::regrid::Space;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// The header is among this many first rows. Those above it are a title.
const MOST_TITLE_ROWS: usize = 100;
const IN_DEGREES: [&[&str]; 2] = [&["lon", "longitude", "long", "lng"], &["lat", "latitude"]];
#[rustfmt::skip]
const DEGREE_WORDS: &[&str] = &["deg", "degree", "degrees", "dd", "decimal", "e", "east", "n", "north", "wgs", "84", "wgs84", "epsg", "4326"];
const METRE_WORDS: &[&str] = &["m", "metre", "metres", "meter", "meters"];
const ON_GRID: [&[&str]; 2] = [&["x"], &["y"]];

/// The columns that have each of two names. A unit may follow a name, as in `Lat (deg)`.
fn columns_named(header: &StringRecord, names: [&[&str]; 2]) -> Option<[Vec<usize>; 2]> {
    let bare =
        Vec::from_iter(header.iter().map(|cell| cell.split(['(', '[']).next().unwrap_or(cell).trim().to_lowercase()));
    let found = names.map(|names| Vec::from_iter((0..bare.len()).filter(|&place| names.contains(&&*bare[place]))));
    found.iter().all(|own| !own.is_empty()).then_some(found)
}

/// The reader of the rows below the header, the header, and the separator.
fn find_header(text: &str) -> Result<(Reader<&[u8]>, StringRecord, u8)> {
    let with = |separator: u8| {
        let mut builder = ReaderBuilder::new();
        let mut reader =
            builder.delimiter(separator).has_headers(false).flexible(true).trim(Trim::All).from_reader(text.as_bytes());
        let is_header = |row: &StringRecord| columns_named(row, IN_DEGREES).or(columns_named(row, ON_GRID)).is_some();
        let header = reader.records().take(MOST_TITLE_ROWS).map_while(Result::ok).find(is_header)?;
        Some((reader, header, separator))
    };
    let why = "no row names the columns lon and lat, longitude and latitude, or x and y";
    SEPARATORS.into_iter().find_map(with).ok_or_else(|| Error::data(why))
}

/// The text of a number with a point for its decimal comma, if it is one.
fn with_point(cell: &str) -> Option<String> {
    Some(cell.replace('\u{2212}', "-").replace(',', ".")).filter(|text| text.parse().is_ok_and(f64::is_finite))
}

/// Whether a number's only mark may as well part its thousands, as in 500,000 or 5.250.
fn may_be_grouped(cell: &str, mark: char) -> bool {
    let parts = cell.trim_start_matches(['-', '+']).split_once(mark);
    parts.is_some_and(|(whole, rest)| (1..=3).contains(&whole.len()) && !whole.starts_with('0') && rest.len() == 3)
}

pub(super) fn read(file: String, text: &str) -> Result<Points> {
    let (mut reader, header, separator) = find_header(text)?;
    let in_degrees = columns_named(&header, IN_DEGREES);
    let space = in_degrees.is_some().then(|| Arc::new(Space::degrees()));
    let axes = match in_degrees.or(columns_named(&header, ON_GRID)).as_ref().map(|[x, y]| (&x[..], &y[..])) {
        Some((&[x], &[y])) => [x, y],
        _ => return Err(Error::data("several of its columns are named for one coordinate")),
    };
    let units = axes.map(|place| header[place].split_once(['(', '[']).map_or("", |(_, unit)| unit).to_lowercase());
    let known = if space.is_some() { DEGREE_WORDS } else { METRE_WORDS };
    for (place, unit) in axes.iter().zip(&units) {
        if !unit.split(|letter: char| !letter.is_alphanumeric()).all(|word| word.is_empty() || known.contains(&word)) {
            let wanted = if space.is_some() { "degrees east and north" } else { "the map's own unit" };
            return Err(Error::data(format!(
                "its column {:?} must be in {wanted}; convert it, and remove that unit",
                &header[*place]
            )));
        }
    }
    let is_in_metres = space.is_none() && units.iter().any(|unit| !unit.is_empty());
    let (mut columns, mut places) = (Vec::from_iter(header.iter().map(|_| Column::default())), Vec::new());
    let (mut row, mut has_commas) = (StringRecord::new(), false);
    while reader.read_record(&mut row).map_err(|error| Error::data(error.to_string()))? {
        if row.iter().all(str::is_empty) || row == header {
            continue;
        }
        let fault = |why: String| Error::data(format!("line {}: {why}", row.position().map_or(0, csv::Position::line)));
        if row.iter().enumerate().any(|(place, cell)| !cell.is_empty() && place >= header.len()) {
            return Err(fault(
                "it has more cells than the header; a decimal comma needs quotes, or semicolons between the cells"
                    .to_owned(),
            ));
        }
        if row
            .get(0)
            .is_some_and(|cell| ["total", "totals", "sum"].contains(&&*cell.trim_end_matches(':').to_lowercase()))
        {
            return Err(fault("this looks like a row of totals, and not a point; remove it".to_owned()));
        }
        let mut number = |place: usize| {
            let (name, cell) = (printable(&header[place]), row.get(place).unwrap_or_default());
            if space.is_none() && may_be_grouped(cell, if separator == b';' { '.' } else { ',' }) {
                return Err(fault(format!("the mark in the {name} {cell:?} may be for decimals or for thousands")));
            }
            has_commas |= cell.contains(',');
            let number =
                cell.parse().ok().filter(|own: &f64| own.is_finite()).or_else(|| with_point(cell)?.parse().ok());
            number.ok_or_else(|| fault(format!("its {name} is {cell:?}, and not a number such as -33.92")))
        };
        let is_placed = axes.iter().any(|&place| row.get(place).is_some_and(|cell| !cell.is_empty()));
        places.push(if is_placed { [number(axes[0])?, number(axes[1])?] } else { [f64::NAN; 2] });
        for (place, column) in columns.iter_mut().enumerate().filter(|(place, _)| !axes.contains(place)) {
            column.push(row.get(place).unwrap_or_default(), false);
        }
    }
    let mut named = IndexMap::new();
    for (place, (name, column)) in header.iter().zip(columns).enumerate() {
        if axes.contains(&place) || (name.is_empty() && column.cells().all(str::is_empty)) {
            continue;
        }
        let name = if name.is_empty() { format!("column_{}", place + 1) } else { name.to_owned() };
        if named.insert(name.clone(), as_typed(column, has_commas)).is_some() {
            return Err(Error::data(format!("two of its columns are called {name:?}")));
        }
    }
    Points { file, space, is_in_metres, places, columns: named }.checked()
}

/// A column with points for its decimal commas. One whose marks may mean two things stays the text that it is.
fn as_typed(column: Column, has_commas: bool) -> Column {
    let is_ambiguous = column.cells().any(|cell| may_be_grouped(cell, if has_commas { '.' } else { ',' }));
    let is_number = |cell: &str| cell.is_empty() || with_point(cell).is_some();
    let has_marks = column.cells().any(|cell| cell.contains([',', '\u{2212}'])) && column.cells().all(is_number);
    if !is_ambiguous && !has_marks {
        return column;
    }
    let mut typed = Column::default();
    for cell in column.cells() {
        typed.push(with_point(cell).as_deref().filter(|_| !is_ambiguous).unwrap_or(cell), is_ambiguous);
    }
    typed
}

//! OME's plates: the names of wells, the documents that list them, and where in a plate each image lies.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::ome;
use crate::dataset::Dataset;
use crate::store::{join, split};
use crate::zarr::format::Attributes;

/// The attributes that say which image of a plate a group of measurements is of.
pub(crate) const WELL: &str = "well";
pub(crate) const FIELD: &str = "field";
pub(crate) const CHANNEL: &str = "channel";

/// A well, by its row and its column. Both count from 1, so that row 1 is A.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Well {
    row: u16,
    column: u16,
}

fn row_name(row: u16) -> String {
    let letter = char::from(b'A' + ((row - 1) % 26) as u8);
    if row > 26 { format!("{}{letter}", row_name((row - 1) / 26)) } else { letter.to_string() }
}

impl Well {
    /// A row is one or two letters or a number, and a column is a number.
    pub fn new(row: &str, column: &str) -> Option<Self> {
        let is_lettered = (1..=2).contains(&row.len()) && row.bytes().all(|letter| letter.is_ascii_alphabetic());
        let by_letters = || row.to_ascii_uppercase().bytes().fold(0, |row, letter| 26 * row + u16::from(letter - b'@'));
        let well =
            Self { row: if is_lettered { by_letters() } else { row.parse().ok()? }, column: column.parse().ok()? };
        [well.row, well.column].iter().all(|own| (1..1000).contains(own)).then_some(well)
    }

    /// A name such as `B3`, `b03` or `B - 03`.
    pub fn parse(name: &str) -> Option<Self> {
        let (row, column) = name.split_at(name.find(|letter: char| !letter.is_ascii_alphabetic())?);
        Self::new(row, column.trim_start_matches([' ', '-', '_']))
    }

    pub fn path(self) -> String {
        format!("{}/{}", row_name(self.row), self.column)
    }
}

/// The groups of a plate with these fields in each well, above the images. Rows and columns are listed from A1 on.
pub(crate) fn groups(wells: &BTreeMap<Well, Vec<String>>) -> Vec<(String, Attributes)> {
    let document =
        |key: &str, value: Value| Attributes::from_iter([("ome".to_owned(), json!({"version": "0.5", key: value}))]);
    let named = |last: Option<u16>, name: fn(u16) -> String| {
        Value::from_iter((1..=last.unwrap_or(0)).map(|own| json!({"name": name(own)})))
    };
    let entry = |well: &Well| json!({"path": well.path(), "rowIndex": well.row - 1, "columnIndex": well.column - 1});
    let plate = json!({
        "version": "0.5",
        "rows": named(wells.keys().map(|well| well.row).max(), row_name),
        "columns": named(wells.keys().map(|well| well.column).max(), |column| column.to_string()),
        "wells": Value::from_iter(wells.keys().map(entry)),
        "field_count": wells.values().map(Vec::len).max(),
    });
    let rows = BTreeSet::from_iter(wells.keys().map(|well| row_name(well.row)))
        .into_iter()
        .map(|row| (row, Attributes::new()));
    let well = |(well, fields): (&Well, &Vec<String>)| {
        let images = Value::from_iter(fields.iter().map(|field| json!({"path": field})));
        (well.path(), document("well", json!({"images": images})))
    };
    [(String::new(), document("plate", plate))].into_iter().chain(rows).chain(wells.iter().map(well)).collect()
}

/// For each image of a plate, in the plate's order: its path, and its well and field as attributes.
pub(crate) fn places(dataset: &Dataset) -> Vec<(String, Attributes)> {
    let plate = dataset.groups.get("").filter(|root| ome::is_plate(&root.attributes));
    let fields = |well: &str| {
        let listed = Vec::from_iter(dataset.groups.get(well).into_iter().flat_map(|well| ome::listed_groups(well)));
        if !listed.is_empty() {
            return listed;
        }
        // Some writers leave out the well's own list.
        let below = dataset.groups.range(format!("{well}/")..format!("{well}0")).map(|(_, group)| group);
        let images = below.filter(|group| split(&group.path).0 == well && ome::is_image(&group.attributes));
        images.map(|image| split(&image.path).1).collect()
    };
    let place = |well: &str, field: &str| {
        let (row, column) = split(well);
        // Two numbers would run together.
        let name = if row.ends_with(|letter: char| letter.is_ascii_digit()) {
            well.to_owned()
        } else {
            format!("{row}{column}")
        };
        (join(well, field), Attributes::from_iter([(WELL.to_owned(), name.into()), (FIELD.to_owned(), field.into())]))
    };
    let wells = plate.into_iter().flat_map(|plate| ome::listed_groups(plate));
    wells.flat_map(|well| fields(well).into_iter().map(|field| place(well, field))).collect()
}

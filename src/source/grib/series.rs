//! Sorts fields into variables, so that each field has a place of its own.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::grid::Grid;
use super::product::{Details, Quantity};
use super::scan::Field;

/// The dimensions before those of the grid, in cfgrib's order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub(super) enum Dimension {
    Member,
    Time,
    Step,
    Level,
    Direction,
    Frequency,
}

pub(super) const DIMENSIONS: [Dimension; 6] =
    [Dimension::Member, Dimension::Time, Dimension::Step, Dimension::Level, Dimension::Direction, Dimension::Frequency];

/// A position along a dimension, and the other side of a layer. Times and steps are in seconds.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) struct Label(pub f64, pub Option<f64>);

impl Eq for Label {}

#[expect(clippy::derive_ord_xor_partial_ord, reason = "labels are made of integers, so none is NaN")]
impl Ord for Label {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.partial_cmp(other).unwrap_or(std::cmp::Ordering::Equal)
    }
}

impl Field {
    pub fn label(&self, dimension: Dimension) -> Option<Label> {
        let labels = &self.labels;
        let value = match dimension {
            Dimension::Member => labels.member?.into(),
            Dimension::Time => labels.time as f64,
            Dimension::Step => labels.period[1] as f64,
            Dimension::Level => return self.product.level.map(|(value, other)| Label(value, other)),
            Dimension::Direction => labels.wave?[0].into(),
            Dimension::Frequency => labels.wave?[1].into(),
        };
        Some(Label(value, None))
    }

    fn place(&self) -> [Option<u64>; 6] {
        DIMENSIONS.map(|dimension| self.label(dimension).map(|label| label.0.to_bits()))
    }
}

/// What to do with a field that several files have.
#[derive(Clone, Copy)]
pub(crate) enum Repeats {
    Refuse,
    KeepFirst,
    KeepLast,
}

/// The fields of one variable.
pub(super) struct Series {
    pub name: String,
    pub quantity: Quantity,
    /// The number of the grid among the file's different ones.
    pub grid_number: usize,
    /// The quantity's details, and those that it took to tell this variable from another.
    pub details: Details,
    pub fields: Vec<Field>,
    /// The sorted labels of each dimension that the fields have.
    pub axes: BTreeMap<Dimension, Vec<Label>>,
}

impl Series {
    pub fn grid(&self) -> &Arc<Grid> {
        &self.fields[0].grid
    }
}

type Part = (Details, Vec<Field>);

fn split((details, fields): Part, by: impl Fn(&Field) -> Details) -> Vec<Part> {
    let mut parts = BTreeMap::<Details, Vec<Field>>::new();
    fields.into_iter().for_each(|field| parts.entry(by(&field)).or_default().push(field));
    parts.into_iter().map(|(own, fields)| ([details.clone(), own].concat(), fields)).collect()
}

/// Parts layers that start at one level and end at different ones.
fn by_layer(part: Part) -> Vec<Part> {
    let layers = Vec::from_iter(BTreeSet::from_iter(part.1.iter().filter_map(|field| field.label(Dimension::Level))));
    let is_mixed = layers.array_windows().any(|[one, next]| one.0 == next.0 || one.1.is_some() != next.1.is_some());
    let other_side = |field: &Field| Some(("bottomLevel", field.product.level?.1?.to_string()));
    if is_mixed { split(part, |field| Vec::from_iter(other_side(field))) } else { vec![part] }
}

/// Parts fields by the keys in which those of one place differ, such as an analysis and a forecast.
fn by_provenance(mut part: Part) -> Vec<Part> {
    part.1.sort_by_key(Field::place);
    let mut telling = BTreeSet::new();
    for [one, next] in part.1.array_windows().filter(|[one, next]| one.place() == next.place()) {
        let [one, next] = [one, next].map(|field| BTreeSet::from_iter(&field.product.provenance));
        telling.extend(one.symmetric_difference(&next).map(|(key, _)| *key));
    }
    split(part, |field| field.product.provenance.iter().filter(|(key, _)| telling.contains(key)).cloned().collect())
}

/// Gives each further field of one place a further variable, the shortest period first. Fails with two fields that
/// repeat each other in different files.
fn by_occurrence((details, mut fields): Part, repeats: Repeats) -> Result<Vec<Part>, Box<[Field; 2]>> {
    let file_order = |field: &Field| if matches!(repeats, Repeats::KeepLast) { !field.file } else { field.file };
    fields.sort_by_key(|field| (field.place(), -field.labels.period[0], file_order(field), field.packed.bytes.start));
    let (mut parts, mut occurrence) = (Vec::<Vec<Field>>::new(), 0);
    for field in fields {
        let last = parts.get(occurrence).and_then(|part| part.last()).filter(|last| last.place() == field.place());
        if last.is_some_and(|last| last.file != field.file && last.labels.period == field.labels.period) {
            match parts[occurrence].pop_if(|_| matches!(repeats, Repeats::Refuse)) {
                Some(last) => return Err(Box::new([last, field])),
                None => continue,
            }
        }
        occurrence = if last.is_some() { occurrence + 1 } else { 0 };
        parts.resize_with(parts.len().max(occurrence + 1), Vec::new);
        parts[occurrence].push(field);
    }
    let numbered = |(number, fields)| {
        let own = (number > 1).then(|| ("", format!("{number}")));
        (details.iter().cloned().chain(own).collect(), fields)
    };
    Ok((1..).zip(parts).map(numbered).collect())
}

/// Adds to the names of variables that would share one, as in `tp_percentileValue_90` and `tp_2`.
fn name_apart(namesakes: &mut [Series]) {
    let is_shared = |detail: &(&str, String)| namesakes.iter().all(|other| other.details.contains(detail));
    let shared = Vec::from_iter(namesakes[0].details.iter().filter(|detail| is_shared(detail)).cloned());
    let mut counts = HashMap::new();
    for series in namesakes {
        for (key, value) in series.details.iter().filter(|detail| !shared.contains(detail)) {
            let words = [&series.name[..], key, value].into_iter().filter(|word| !word.is_empty());
            series.name = Vec::from_iter(words).join("_").replace([' ', '.'], "_").replace('-', "minus");
        }
        while let count @ 2.. = *counts.entry(series.name.clone()).and_modify(|count| *count += 1).or_insert(1) {
            series.name = format!("{}_{count}", series.name);
        }
    }
}

pub(super) fn of_fields(fields: Vec<Field>, repeats: Repeats) -> Result<Vec<Series>, Box<[Field; 2]>> {
    let (mut identities, mut grid_numbers) = (indexmap::IndexSet::new(), HashMap::new());
    let (mut quantities, mut quantity_numbers) = (indexmap::IndexSet::new(), HashMap::new());
    let mut alike = BTreeMap::<_, Vec<Field>>::new();
    for field in fields {
        let grid = *grid_numbers
            .entry(Arc::as_ptr(&field.grid))
            .or_insert_with(|| identities.insert_full(field.grid.identity()).0);
        let quantity = *quantity_numbers
            .entry(Arc::as_ptr(&field.product))
            .or_insert_with(|| quantities.insert_full(field.product.quantity.clone()).0);
        let form = (field.place().map(|label| label.is_some()), field.grid.has_grid_winds && is_vector(&field));
        alike.entry((quantity, grid, form)).or_default().push(field);
    }
    let mut all = Vec::new();
    for ((quantity, grid_number, _), fields) in alike {
        let quantity: &Quantity = &quantities[quantity];
        for part in by_layer((quantity.details.clone(), fields)).into_iter().flat_map(by_provenance) {
            for (details, fields) in by_occurrence(part, repeats)? {
                let axis = |dimension| {
                    let labels = fields.iter().map(|field| field.label(dimension)).collect::<Option<BTreeSet<_>>>()?;
                    Some((dimension, Vec::from_iter(labels)))
                };
                let axes = DIMENSIONS.into_iter().filter_map(axis).collect();
                all.push(Series {
                    name: quantity.name.clone(),
                    quantity: quantity.clone(),
                    grid_number,
                    details,
                    fields,
                    axes,
                });
            }
        }
    }
    let kind =
        |own: &Series| (own.name.clone(), own.quantity.level_type.clone(), own.quantity.statistic, own.grid_number);
    all.sort_by_cached_key(|own| (kind(own), own.quantity.parameter, own.details.clone()));
    all.chunk_by_mut(|one, next| kind(one) == kind(next)).for_each(name_apart);
    Ok(all)
}

/// Whether a field may be a component of a vector, by the letters that name those.
fn is_vector(field: &Field) -> bool {
    field.product.quantity.name.contains(['u', 'v', 'U', 'V'])
}

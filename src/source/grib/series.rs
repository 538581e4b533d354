//! Sorts fields into variables, so that each field has a place of its own.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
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
            Dimension::Time if labels.is_by_valid_time => {
                let [start, end] = labels.period.map(|step| (labels.time + step) as f64);
                return Some(Label(end, Some(start).filter(|&start| start != end)));
            }
            Dimension::Time => labels.time as f64,
            Dimension::Step if labels.is_by_valid_time => return None,
            Dimension::Step => labels.period[1] as f64,
            Dimension::Level => return self.product.level.map(|(value, other)| Label(value, other)),
            Dimension::Direction => labels.wave?[0].into(),
            Dimension::Frequency => labels.wave?[1].into(),
        };
        Some(Label(value, None))
    }

    /// The length of the field's period.
    fn length(&self) -> i64 {
        self.labels.period[1] - self.labels.period[0]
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
    /// Whether only a number tells this variable from another of its parameter.
    pub fn is_twin(&self) -> bool {
        self.details.iter().any(|(key, _)| key.is_empty())
    }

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
    fields.sort_by_key(|field| (field.place(), field.length(), file_order(field), field.packed.bytes.start));
    let (mut parts, mut occurrence) = (Vec::<Vec<Field>>::new(), 0);
    for field in fields {
        let last = parts.get(occurrence).and_then(|part| part.last()).filter(|last| last.place() == field.place());
        if last.is_some_and(|last| last.file != field.file && last.length() == field.length()) {
            match parts[occurrence].pop_if(|_| matches!(repeats, Repeats::Refuse)) {
                Some(last) => return Err(Box::new([last, field])),
                None => continue,
            }
        }
        occurrence = if last.is_some() { occurrence + 1 } else { 0 };
        parts.resize_with(parts.len().max(occurrence + 1), Vec::new);
        parts[occurrence].push(field);
    }
    // A total since the start is given once where it is also the shortest period, and belongs to both series.
    if let [shortest, .., totals] = &mut parts[..]
        && totals.iter().all(|own| own.labels.period[0] == 0 && own.length() > 0)
    {
        let taken = HashSet::<_>::from_iter(totals.iter().map(Field::place));
        let is_total = |own: &&Field| own.labels.period[0] == 0 && !taken.contains(&own.place());
        if shortest.iter().any(|own| own.labels.period[0] != 0) {
            totals.extend(shortest.iter().filter(is_total).cloned());
        }
    }
    let numbered = |(number, fields)| {
        let own = (number > 1).then(|| ("", format!("{number}")));
        (details.iter().cloned().chain(own).collect(), fields)
    };
    Ok((1..).zip(parts).map(numbered).collect())
}

/// Adds to the names of variables that would share one, as in `tp_percentileValue_90` and `tp_2`.
fn name_apart(namesakes: &mut [Series]) {
    let all = Vec::from_iter(namesakes.iter().map(|own| own.details.clone()));
    let values_of =
        |key: &str| Vec::from_iter(all.iter().flatten().filter(|(own, _)| *own == key).map(|(_, value)| value));
    let mut counts = HashMap::new();
    for series in namesakes {
        // Of the details that the others only lack, one is enough.
        let mut telling = Vec::from_iter(
            series
                .details
                .iter()
                .filter(|(key, value)| key.is_empty() || values_of(key).iter().any(|own| *own != value)),
        );
        let lacking = series.details.iter().filter(|(key, _)| values_of(key).len() < all.len());
        telling.extend(lacking.take(usize::from(telling.is_empty())));
        for (key, value) in telling {
            let words = [&series.name[..], key, value].into_iter().filter(|word| !word.is_empty());
            series.name = Vec::from_iter(words).join("_").replace([' ', '.'], "_").replace('-', "minus");
        }
        while let count @ 2.. = *counts.entry(series.name.clone()).and_modify(|count| *count += 1).or_insert(1) {
            series.name = format!("{}_{count}", series.name);
            series.details.push(("", count.to_string()));
        }
    }
}

/// ECMWF's GRIB 1 calls a single forecast member 0, and its GRIB 2 gives it no number.
fn unify_members(fields: &mut [Field]) {
    if fields.iter().all(|own| own.labels.member.unwrap_or(0) == 0)
        && fields.iter().any(|own| own.labels.member.is_some())
    {
        fields.iter_mut().for_each(|own| own.labels.member = Some(0));
    }
}

pub(super) fn of_fields(mut fields: Vec<Field>, repeats: Repeats) -> Result<Vec<Series>, Box<[Field; 2]>> {
    unify_members(&mut fields);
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

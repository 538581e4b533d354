//! Separates the labels that a store already has from the new ones, reading only as much of its coordinate as that
//! takes.

use std::collections::{HashMap, HashSet};

use zarr_convert_kernels::error::{Error, Result};

use super::take_positions;
use crate::dataset::Dataset;
use crate::ops::Context;
use crate::ops::concat::Axes;
use crate::ops::concat::label::{Label, hole_warning};
use crate::ops::coordinates::compare::Coordinate;
use crate::time::calendar::Calendar;

/// How many of the store's last labels are read at first. They also show how its labels are spaced.
const FIRST_READ: u64 = 8;

/// Returns three lists of positions: of the repeated labels in the store, of the same labels in the result, and of the
/// result's new labels.
pub(super) fn partition_labels(
    context: &mut Context,
    store: &Dataset,
    result: &Dataset,
    axes: &Axes,
    landed: Option<u64>,
) -> Result<(Vec<u64>, Vec<u64>, Vec<u64>)> {
    let Some(path) = axes.label_path(store).filter(|_| !store.is_array()) else {
        let [old, new] = [store, result].map(|side| {
            side.members().find_map(|(_, variable)| Some(variable.dims[axes.axis_in(variable)?].len)).unwrap_or(0)
        });
        if let Some(path) = axes.label_path(result) {
            context.warn(format!(
                "{} has no place for the labels in {path:?}, so a repeated job appends again",
                store.location
            ));
        }
        return Ok(match landed.filter(|start| start + new == old) {
            Some(start) => ((start..old).collect(), (0..new).collect(), Vec::new()),
            None => (Vec::new(), Vec::new(), (0..new).collect()),
        });
    };
    let (old, time) = (&store.variables[&path], store.time_units(&path));
    let calendar = time.map_or(Calendar::Standard, |time| time.calendar);
    let new = result.variables.get(&path).ok_or_else(|| {
        Error::data(format!("{} has no coordinate {path:?}, unlike {}", result.location, store.location))
    })?;
    let narrow = old.cf.as_ref().map(|cf| cf.dtype).filter(|dtype| time.is_none() && dtype.has_nan());
    let labels = Label::all(&Coordinate::read(&context.sources, new)?).map_err(|error| error.at(&new.subject))?;
    let labels =
        Vec::from_iter(labels.into_iter().map(|label| narrow.map_or(label.clone(), |dtype| label.narrowed(dtype))));
    let (len, mut count) = (old.dims[0].len, FIRST_READ);
    let (start, known, descends) = loop {
        let start = len.saturating_sub(count);
        let last = take_positions(context, old, 0, &Vec::from_iter(start..len))?;
        let known = Label::all(&Coordinate::read(&context.sources, &last)?).map_err(|error| error.at(&old.subject))?;
        let descends = matches!(&known[..], [.., before @ Label::Number(..), last] if before > last);
        // Text has no order, so all text labels are read.
        let covers = |label: &Label| {
            !matches!(label, Label::Text(..)) && if descends { *label <= known[0] } else { *label >= known[0] }
        };
        if start == 0 || labels.iter().all(covers) {
            break (start, known, descends);
        }
        count = count.saturating_mul(16);
    };
    let places = HashMap::<&Label, u64>::from_iter(known.iter().zip(start..));
    let (mut in_store, mut repeated, mut fresh, mut all) = (Vec::new(), Vec::new(), Vec::new(), known.clone());
    let mut added = HashSet::new();
    for (label, position) in labels.iter().zip(0..) {
        let follows = |last: &Label| match label {
            Label::Text(..) => !added.contains(label),
            _ => {
                (std::mem::discriminant(last) == std::mem::discriminant(label))
                    && if descends { label < last } else { label > last }
            }
        };
        match (places.get(label), all.last()) {
            (Some(&place), _) => {
                in_store.push(place);
                repeated.push(position);
            }
            (None, Some(last)) if !follows(last) => {
                let why = format!(
                    "{} has {}, which is new to {} and does not come after {}",
                    new.subject,
                    label.shown(calendar),
                    store.location,
                    last.shown(calendar)
                );
                return Err(Error::data(format!("{why}; to put it in its place, write a new store with --concat")));
            }
            (None, _) => {
                fresh.push(position);
                added.extend(matches!(label, Label::Text(..)).then_some(label));
                all.push(label.clone());
            }
        }
    }
    if !fresh.is_empty() {
        context.warnings.extend(hole_warning(&path, &all, known.len().saturating_sub(1), calendar));
    }
    Ok((in_store, repeated, fresh))
}

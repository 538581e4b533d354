//! Which input has each label, in each cell of the stacked dimensions.

use std::collections::BTreeMap;

use zarr_convert_kernels::error::{Error, Result};

use super::label::Label;
use super::{Duplicates, JoinedInput};
use crate::expr::AxisMap;
use crate::source::InputRun;
use crate::time::calendar::Calendar;

pub(super) struct Order {
    /// The sorted labels along the joined dimension.
    pub labels: Vec<Label>,
    /// The runs of input positions, keyed by the cell and by the variable that the pattern names.
    pub runs: BTreeMap<(u64, Option<String>), Vec<InputRun>>,
}

/// Sorts the labels, and assigns each to an input. `name` is the labels' name in messages.
pub(super) fn order(
    inputs: &[JoinedInput],
    duplicates: Option<Duplicates>,
    name: &str,
    calendar: Calendar,
) -> Result<Order> {
    let is_other_kind = |input: &&JoinedInput| match (input.labels.first(), inputs[0].labels.first()) {
        (Some(own), Some(first)) => std::mem::discriminant(own) != std::mem::discriminant(first),
        _ => false,
    };
    if let Some(mismatched) = inputs.iter().find(is_other_kind) {
        return Err(Error::data(format!(
            "{} and {} have labels of different kinds for {name}, or only one has any",
            inputs[0].location, mismatched.location
        )));
    }
    let mut labels = Vec::from_iter(inputs.iter().flat_map(|input| input.labels.iter().cloned()));
    labels.sort_unstable();
    labels.dedup();
    // Inputs that all descend, as latitudes may, are joined that way.
    let mut long = inputs.iter().filter(|input| matches!(input.labels[..], [Label::Number(..), _, ..])).peekable();
    let descends = long.peek().is_some() && long.all(|input| input.labels.is_sorted_by(|one, other| one > other));
    let place = |label: &Label| {
        let place = labels.partition_point(|known| known < label);
        (if descends { labels.len() - 1 - place } else { place }) as u64
    };
    let mut owners = BTreeMap::<_, BTreeMap<u64, (usize, u64)>>::new();
    for (number, input) in inputs.iter().enumerate() {
        let owners = owners.entry((input.cell, input.variable.clone())).or_default();
        for (label, position) in input.labels.iter().zip(0..) {
            let owner = owners.entry(place(label)).or_insert((number, position));
            match duplicates {
                _ if *owner == (number, position) => {}
                Some(Duplicates::First) => {}
                Some(Duplicates::Last) => *owner = (number, position),
                None => {
                    let (first, second) = (&inputs[owner.0].location, &input.location);
                    let what = match label {
                        Label::Place(..) => {
                            format!("{first} and {second} have the same values of the pattern's fields")
                        }
                        _ if owner.0 == number => format!("{first} has {name} = {} twice", label.shown(calendar)),
                        _ => format!("{first} and {second} both have {name} = {}", label.shown(calendar)),
                    };
                    return Err(Error::data(format!(
                        "{what}; to keep one, add --duplicates first or --duplicates last"
                    )));
                }
            }
        }
    }
    if descends {
        labels.reverse();
    }
    Ok(Order { labels, runs: owners.into_iter().map(|(cell, owners)| (cell, runs(owners))).collect() })
}

fn runs(owners: BTreeMap<u64, (usize, u64)>) -> Vec<InputRun> {
    let mut runs: Vec<InputRun> = Vec::new();
    for (place, (input, position)) in owners {
        match runs.last_mut().filter(|run| run.input == input && run.start + run.len == place) {
            Some(run) if run.len == 1 => (run.map.step, run.len) = (position.wrapping_sub(run.map.start) as i64, 2),
            Some(run) if run.map.at(run.len) == position => run.len += 1,
            _ => runs.push(InputRun {
                start: place,
                len: 1,
                input,
                map: AxisMap { start: position, ..AxisMap::IDENTITY },
            }),
        }
    }
    runs
}

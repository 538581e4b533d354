//! Puts variables into groups, in each of which they share their grid and their coordinates.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::grid::Layout;
use super::series::{Dimension, Label, Series};
use crate::store::join;

/// The dimensions along which a variable may lack some of another's labels, as accumulations lack the first step.
const PADDED: [Dimension; 2] = [Dimension::Time, Dimension::Step];

/// The labels of the variable that has the most along a dimension.
fn longest(all: &[Series], dimension: Dimension) -> Option<&Vec<Label>> {
    all.iter().filter_map(|series| series.axes.get(&dimension)).max_by_key(|labels| labels.len())
}

fn fit_together(all: &[Series]) -> bool {
    let (mut names, mut axes, longest) = (HashSet::new(), BTreeMap::new(), PADDED.map(|own| longest(all, own)));
    all.iter().all(|series| {
        let mut agrees = |dimension: Dimension, labels| {
            let level_type = series.quantity.level_type.as_ref().filter(|_| dimension == Dimension::Level);
            *axes.entry((dimension, level_type.map(|own| own.name))).or_insert((level_type, labels))
                == (level_type, labels)
        };
        let fits =
            series.axes.iter().all(|(&dimension, labels)| match PADDED.iter().position(|own| *own == dimension) {
                Some(own) => {
                    labels.iter().all(|label| longest[own].is_some_and(|all| all.binary_search(label).is_ok()))
                }
                None => agrees(dimension, labels),
            });
        fits && names.insert(&series.name) && series.grid_number == all[0].grid_number
    })
}

fn level_name(series: &Series) -> String {
    match &series.quantity.level_type {
        Some(own) => own.code.map_or(own.name.to_owned(), |[code, _]| format!("levelType_{code}")),
        None => "noLevel".to_owned(),
    }
}

fn grid_name(series: &Series) -> String {
    let grid = series.grid();
    match &grid.layout {
        Layout::Regular { rows, columns, .. } => format!("{}_{}x{}", grid.name, rows.len, columns.len),
        Layout::Refused(_) => grid.name.clone(),
        _ => format!("{}_{}", grid.name, grid.points),
    }
}

fn levels_name(series: &Series) -> String {
    match series.axes.get(&Dimension::Level).map(Vec::as_slice) {
        Some([only]) => format!("level_{}", only.0),
        Some([first, .., last]) => format!("levels_{}_{}", first.0, last.0),
        _ => "noLevel".to_owned(),
    }
}

/// The parts that one step of the splitting makes, each with the name of its group.
fn parts(all: Vec<Series>, step: usize) -> Vec<(String, Vec<Series>)> {
    fn by<K: Ord>(
        all: Vec<Series>,
        key: impl Fn(&Series) -> K,
        name: impl Fn(&Series) -> String,
    ) -> Vec<(String, Vec<Series>)> {
        let mut parts = BTreeMap::<K, Vec<Series>>::new();
        all.into_iter().for_each(|series| parts.entry(key(&series)).or_default().push(series));
        parts.into_values().map(|part| (name(&part[0]), part)).collect()
    }
    match step {
        0 => by(all, |own| own.quantity.level_type.clone(), level_name),
        1 => by(all, |own| own.quantity.statistic, |own| own.quantity.statistic.to_owned()),
        2 => by(all, |own| own.grid_number, grid_name),
        3 => by(all, |own| own.axes.get(&Dimension::Level).cloned(), levels_name),
        4 => by(all, |own| own.axes.clone(), |own| own.name.clone()),
        _ => all.into_iter().map(|own| (own.name.clone(), vec![own])).collect(),
    }
}

/// The groups by their paths. Variables that do not fit together are parted by type of level, then by statistic, grid,
/// levels, and last by their other labels. A step that parts nothing adds no group.
pub(super) fn arrange(path: String, all: Vec<Series>, step: usize) -> Vec<(String, Vec<Series>)> {
    if fit_together(&all) {
        return vec![(path, all)];
    }
    let (parts, mut counts) = (parts(all, step), HashMap::new());
    let is_parted = parts.len() > 1;
    let below = |(name, part): (String, Vec<Series>)| {
        let name = match *counts.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1) {
            _ if !is_parted => String::new(),
            1 => name,
            count => format!("{name}-{count}"),
        };
        arrange(join(&path, &name), part, step + 1)
    };
    parts.into_iter().flat_map(below).collect()
}

/// Gives each variable of a group the labels of all along a dimension.
pub(super) fn share_labels(all: &mut [Series], dimension: Dimension) {
    let Some(labels) = longest(all, dimension).cloned() else { return };
    for series in all {
        series.axes.insert(dimension, labels.clone());
    }
}

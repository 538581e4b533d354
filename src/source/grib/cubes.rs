//! Puts variables into groups, in each of which they share their grid and their coordinates.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::grid::Layout;
use super::series::{Dimension, Label, Series};
use crate::store::join;

/// Whether the variables can be in one group. Some may lack steps that another has, as accumulations lack the first.
fn fit_together(all: &[Series]) -> bool {
    let (mut names, mut axes) = (HashSet::new(), BTreeMap::new());
    let longest = all.iter().map(|series| &series.axes[&Dimension::Step]).max_by_key(|steps| steps.len());
    all.iter().all(|series| {
        let level_type = series.quantity.level_type.as_ref();
        let agrees = |(&dimension, labels): (&Dimension, &Vec<Label>)| {
            let level_type = level_type.filter(|_| dimension == Dimension::Level);
            match dimension {
                Dimension::Step => labels.iter().all(|step| longest.is_some_and(|all| all.binary_search(step).is_ok())),
                _ => {
                    *axes
                        .entry((dimension, level_type.map(|own| own.name)))
                        .or_insert((level_type.cloned(), labels.clone()))
                        == (level_type.cloned(), labels.clone())
                }
            }
        };
        names.insert(&series.name) && series.grid_number == all[0].grid_number && series.axes.iter().all(agrees)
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

/// Gives each variable of a group the steps of all.
pub(super) fn share_steps(all: &mut [Series]) {
    let steps =
        Vec::from_iter(BTreeSet::from_iter(all.iter().flat_map(|series| series.axes[&Dimension::Step].clone())));
    for series in all {
        series.axes.insert(Dimension::Step, steps.clone());
    }
}

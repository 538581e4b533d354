//! Finds which outputs are made from each intermediate result, so that each report counts only its own values.

use std::collections::{BTreeSet, HashMap};

use crate::plan::pass::{Pass, Target};

/// For each operand of a pass, the targets that depend on it. An operand past the end of the list affects every target.
pub(crate) type Dependents = Vec<Vec<usize>>;

/// Sets `counted_in` for passes in their order, of which the last writes the outputs.
pub(super) fn attribute(passes: &mut [Pass], dependents: &[Dependents]) {
    let outputs = passes.last().map_or(0, |last| last.targets.len());
    let mut by_source: HashMap<usize, BTreeSet<usize>> = HashMap::new();
    for (from_last, (pass, dependents)) in passes.iter_mut().zip(dependents).rev().enumerate() {
        let outputs_of = |(number, target): (usize, &Target)| match by_source.remove(&target.source().id()) {
            _ if from_last == 0 => vec![number],
            Some(found) => Vec::from_iter(found),
            None => Vec::from_iter(0..outputs),
        };
        pass.counted_in = pass.targets.iter().enumerate().map(outputs_of).collect();
        let all = Vec::from_iter(0..pass.targets.len());
        for (number, operand) in pass.operands.iter().enumerate().filter(|(_, operand)| !operand.is_input()) {
            for id in operand.source.base_ids() {
                let targets = dependents.get(number).unwrap_or(&all).iter();
                by_source.entry(id).or_default().extend(targets.flat_map(|&n| &pass.counted_in[n]));
            }
        }
    }
}

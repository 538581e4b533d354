//! Chooses variables, by `--var` or by the names in the expressions, and then a region of them.

use std::collections::BTreeSet;
use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};

use super::by_label::ByLabel;
use super::by_position::PositionSelector;
use super::keep;
use super::keep::ArrayGlob;
use super::take::take;
use crate::dataset::Dataset;
use crate::expr::{Expression, Selection};
use crate::ops::align::selection::{SharedAxes, cut_dimensions};
use crate::ops::compute::bind;
use crate::ops::coordinates::functions;
use crate::ops::{Context, Operation, Outcome};
use crate::store::split;

/// Chooses variables and a region in one operation, because a selection is written for the dimensions of the inputs as
/// they were given.
#[derive(Default)]
pub(crate) struct Choose {
    /// The patterns of `--var`.
    pub variables: Vec<String>,
    /// The variables that `--each` uses besides `variables`, where they exist.
    pub operands: Vec<String>,
    pub expressions: Arc<[Expression]>,
    pub selection: Option<Selection>,
    pub by_label: Option<ByLabel>,
}

impl Choose {
    /// The patterns of the variables to keep from an input. An input that `-i` names is kept whole.
    fn patterns(&self, input: &Dataset) -> Vec<String> {
        if self.variables.is_empty() || input.binding.is_some() {
            return Vec::new();
        }
        let exists = |name: &&String| input.variables.keys().any(|path| split(path).1 == **name);
        self.variables.iter().chain(self.operands.iter().filter(exists)).cloned().collect()
    }

    /// What `--var` keeps of each group. A pattern may also match only a result.
    fn kept_beside_results(&self, groups: &[&Dataset]) -> Result<Vec<Dataset>> {
        let mut patterns = vec![Vec::new(); groups.len()];
        for text in self.patterns(groups[0]) {
            let pattern = ArrayGlob::new("--var", &text)?;
            let matching = Vec::from_iter((0..groups.len()).filter(|&group| !pattern.arrays(groups[group]).is_empty()));
            if matching.is_empty()
                && !self.expressions.iter().flat_map(|own| &own.name).any(|name| pattern.is_match(name))
            {
                return Err(pattern.no_match(groups[0]));
            }
            matching.into_iter().for_each(|group| patterns[group].push(text.clone()));
        }
        let kept = groups.iter().zip(patterns).filter(|(_, patterns)| !patterns.is_empty());
        kept.map(|(&group, patterns)| keep::keep(group.clone(), &patterns)).collect()
    }
}

impl Operation for Choose {
    fn narrow_names(&self, names: &mut BTreeSet<String>) -> Result<()> {
        let patterns = self.variables.iter().map(|text| ArrayGlob::new("--var", text)).collect::<Result<Vec<_>>>()?;
        let used = Vec::from_iter(
            self.expressions.iter().flat_map(Expression::names).map(|name| split(functions::of_name(name).0).1),
        );
        let is_wanted = |name: &String| {
            patterns.iter().any(|pattern| pattern.is_match(name))
                || used.iter().any(|used| used.strip_suffix("_mask").unwrap_or(used) == name || used == name)
        };
        // A --var that matches none of the names means a variable within the inputs, which any of them may have.
        let are_all_names = patterns.iter().all(|pattern| names.iter().any(|name| pattern.is_match(name)));
        if are_all_names && names.iter().any(is_wanted) {
            names.retain(is_wanted);
        }
        Ok(())
    }

    fn before_joining(&self, _: &mut Context, dataset: Dataset) -> Result<Dataset> {
        let mut patterns = self.patterns(&dataset);
        if !patterns.is_empty() {
            let used = self.expressions.iter().flat_map(Expression::names);
            patterns.extend(used.map(|name| functions::of_name(name).0.to_owned()));
        }
        keep::keep_any(dataset, &patterns)
    }

    fn apply(&self, context: &mut Context, inputs: Vec<Dataset>) -> Result<Outcome> {
        let selector =
            self.selection.as_ref().map(|selection| PositionSelector::new(selection, &inputs)).transpose()?;
        let split =
            self.by_label.as_ref().map(|by_label| by_label.split_degrees(&context.sources, &inputs)).transpose()?;
        let (labels, degrees) = split.unzip();
        let targets = labels.as_ref().map(|by_label| by_label.targets(&inputs)).transpose()?;
        let groups = || inputs.iter().filter(|input| input.binding.is_none() && !input.is_array());
        let has_array = inputs.iter().any(|input| input.is_array() && input.binding.is_none());
        if !self.variables.is_empty() && (groups().next().is_none() || (has_array && self.expressions.is_empty())) {
            return Err(Error::usage("--var chooses among a group's variables, so it needs a group as IN"));
        }
        let mut chosen = match &self.expressions[..] {
            [] => inputs.iter().map(|input| keep::keep(input.clone(), &self.patterns(input))).collect(),
            expressions => bind::operands(context, &inputs, expressions),
        }?;
        if !self.variables.is_empty() && !self.expressions.is_empty() {
            chosen.extend(self.kept_beside_results(&Vec::from_iter(groups()))?);
        }
        // Only named results are written with the group that their operand was in.
        if self.expressions.first().is_none_or(|first| first.name.is_none()) {
            chosen.iter_mut().filter(|dataset| dataset.is_array()).for_each(|array| array.groups.clear());
        }
        // Operands may call the selected axes otherwise, and have their positions in another order.
        let mut cut = Default::default();
        if let Some(selector) = selector.as_ref().filter(|_| chosen.len() > 1) {
            cut = cut_dimensions(&chosen, &selector.all_picks(context, &chosen, &self.expressions)?);
        }
        let by_label = targets.iter().flatten().map(|target| &target.dimension);
        let shared = SharedAxes::new(&mut chosen, cut.keys().chain(by_label).map(String::as_str))?;
        shared.match_orders(context, &mut chosen, &cut)?;
        if targets.is_some() {
            shared.share_coordinates(context, &mut chosen)?;
        }
        let mut picks = match selector {
            Some(selector) => selector.all_picks(context, &chosen, &self.expressions)?,
            None if targets.is_none() && !chosen.iter().any(is_climatology) => return Ok(Outcome::Ready(chosen)),
            None => chosen
                .iter()
                .map(|dataset| dataset.variables.values().map(|variable| variable.all()).collect())
                .collect(),
        };
        let unselected = chosen.clone();
        if let Some(degrees) = degrees.flatten() {
            degrees.narrow(&context.sources, &chosen, &mut picks)?;
        }
        if let (Some(by_label), Some(targets)) = (&labels, targets) {
            by_label.narrow(context, &targets, (&inputs, &mut chosen), &mut picks)?;
        }
        bind::follow_selected_time(&context.sources, &chosen, &mut picks)?;
        let mut selected = Vec::new();
        for ((dataset, picks), whole) in chosen.iter().zip(&picks).zip(unselected) {
            selected.push(Dataset { unselected: Some(Arc::new(whole)), ..take(&mut context.graph, dataset, picks)? });
        }
        shared.restore(selected).map(Outcome::Ready)
    }
}

/// Whether an operand has the dimension of a stored climatology, which an operand of one time selects from.
fn is_climatology(dataset: &Dataset) -> bool {
    let mut names = dataset.data_variables().flat_map(|(_, variable)| variable.dimension_names());
    dataset.binding.is_some() && names.any(|name| crate::expr::TimeGrouper::STORED_PARTS.contains(&name))
}

//! What a value still has in common with its operands, which decides the attributes of a result.

use std::collections::BTreeSet;

use super::reductions::{ReductionRequest, Statistic};

#[derive(Clone, Debug, Default)]
pub(crate) struct Lineage {
    /// The operands whose values the value is made of. The condition of a `where` is left out.
    pub operands: BTreeSet<usize>,
    /// True once the value is another quantity than its operands, so that their units and names no longer apply.
    pub is_new_quantity: bool,
    /// True once the operands' `cell_methods` no longer apply.
    pub has_lost_methods: bool,
    /// The entries of `cell_methods` for the reductions applied since the operands were read or their methods were
    /// lost.
    pub methods: Vec<String>,
    /// True if a NaN in the value stands for a missing value.
    pub is_masked: bool,
    /// The units of the values, if they are the labels of a coordinate.
    pub label_units: Option<LabelUnits>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct LabelUnits {
    pub text: String,
    /// The calendar, if the labels are times.
    pub calendar: Option<&'static str>,
}

impl Lineage {
    /// The lineage of a value whose every element is one of these values' elements.
    pub(super) fn chosen_from(all: impl IntoIterator<Item = Self>) -> Self {
        all.into_iter().reduce(Self::merged).unwrap_or_default()
    }

    /// The lineage of arithmetic on these values.
    pub(super) fn computed_from(all: impl IntoIterator<Item = Self>) -> Self {
        Self {
            is_new_quantity: true,
            has_lost_methods: true,
            methods: Vec::new(),
            label_units: None,
            ..Self::chosen_from(all)
        }
    }

    fn merged(self, other: Self) -> Self {
        // Moving the smaller set keeps a long sum linear.
        let (mut large, small) =
            if self.operands.len() >= other.operands.len() { (self, other) } else { (other, self) };
        large.is_masked |= small.is_masked;
        if small.operands.is_empty() {
            return large;
        }
        large.operands.extend(small.operands);
        if large.label_units != small.label_units {
            large.label_units = None;
        }
        large.is_new_quantity |= small.is_new_quantity;
        if large.methods != small.methods || large.has_lost_methods != small.has_lost_methods {
            (large.has_lost_methods, large.methods) = (true, Vec::new());
        }
        large
    }

    /// The lineage of a reduction over these dimensions.
    pub(super) fn reduced(mut self, request: &ReductionRequest, dimensions: Option<Vec<&str>>) -> Self {
        if !matches!(request.statistic, Statistic::Min | Statistic::Max | Statistic::Mean | Statistic::Quantile) {
            (self.is_new_quantity, self.label_units) = (true, None);
        }
        match (request.statistic.cell_method(request.fraction), dimensions) {
            (Some(_), Some(names)) if names.is_empty() => {}
            (Some(method), Some(names)) => self.methods.push(format!("{}: {method}", names.join(": "))),
            _ => (self.has_lost_methods, self.methods) = (true, Vec::new()),
        }
        self
    }
}

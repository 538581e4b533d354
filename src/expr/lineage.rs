//! What a value still has in common with its operands, which decides the attributes of a result.

use std::collections::BTreeSet;

use super::reductions::{ReductionRequest, Statistic};

#[derive(Clone, Debug, Default)]
pub(crate) struct Lineage {
    /// The operands whose values it is made of. One that only chooses among others, in `where`, is not among them.
    pub operands: BTreeSet<usize>,
    /// True once it is another quantity than theirs, so that their units and names are untrue of it.
    pub is_new_quantity: bool,
    /// True once their `cell_methods` are untrue of it.
    pub has_lost_methods: bool,
    /// The reductions since then, as entries of `cell_methods`.
    pub methods: Vec<String>,
    /// True if a NaN in it stands for a missing value.
    pub is_masked: bool,
    /// Where its values are the labels of a coordinate: what they count.
    pub label_units: Option<LabelUnits>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct LabelUnits {
    pub text: String,
    /// Set for times.
    pub calendar: Option<&'static str>,
}

impl Lineage {
    /// That of a value whose every element is one of these values' elements.
    pub(super) fn chosen_from(all: impl IntoIterator<Item = Self>) -> Self {
        all.into_iter().reduce(Self::merged).unwrap_or_default()
    }

    /// That of arithmetic on these values.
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

    /// That of a reduction over these dimensions.
    pub(super) fn reduced(mut self, request: &ReductionRequest, dimensions: Option<Vec<&str>>) -> Self {
        if !matches!(request.statistic, Statistic::Min | Statistic::Max | Statistic::Mean | Statistic::Quantile) {
            (self.is_new_quantity, self.label_units) = (true, None);
        }
        match request.statistic.cell_method(request.fraction).zip(dimensions) {
            Some((_, names)) if names.is_empty() => {}
            Some((method, names)) => self.methods.push(format!("{}: {method}", names.join(": "))),
            None => (self.has_lost_methods, self.methods) = (true, Vec::new()),
        }
        self
    }
}

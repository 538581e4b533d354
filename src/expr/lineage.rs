//! What a value still has in common with its operands, which decides the attributes of a result.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::reductions::{ReductionRequest, Statistic};
use crate::units::{UnitFormula, per};

#[derive(Clone, Debug, Default)]
pub(crate) struct Lineage {
    /// The operands whose values the value is made of. The condition of a `where` is left out.
    pub operands: BTreeSet<usize>,
    /// True once the value is another quantity than its operands, so that their names no longer apply.
    pub is_new_quantity: bool,
    /// True once the operands' units no longer apply. A difference or a sum is a new quantity in the same units.
    pub has_lost_units: bool,
    /// The text of the value's units, unless they are lost.
    pub units: Option<Arc<str>>,
    /// True once `units` need not be the operands' own.
    pub has_new_units: bool,
    /// How many times the zero of its scale counts in the value: 1 in a temperature, and 0 in a difference of two.
    /// `None` if that is not known, as in a sum.
    pub zero_points: Option<i32>,
    /// True once the value is the operands' quantity, and yet not their numbers, as after smoothing.
    pub is_blended: bool,
    /// True once the operands' `cell_methods` no longer apply.
    pub has_lost_methods: bool,
    /// The entries of `cell_methods` for the reductions applied since the operands were read or their methods were
    /// lost.
    pub methods: Vec<String>,
    /// True if a NaN in the value stands for a missing value.
    pub is_masked: bool,
    /// True if an operand declares missing values, so that a test of a NaN in the value is missing too.
    pub has_marker: bool,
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
        Self { has_lost_units: true, ..Self::chosen_from(all).in_same_units() }
    }

    /// The lineage of a new quantity that has this value's units, such as its differences.
    pub(super) fn in_same_units(self) -> Self {
        let zero_points = self.zero_points.filter(|&count| count == 0);
        Self {
            is_new_quantity: true,
            has_lost_methods: true,
            methods: Vec::new(),
            label_units: None,
            zero_points,
            ..self
        }
    }

    /// The lineage of differences between this value's elements.
    pub(super) fn of_differences(self) -> Self {
        Self { zero_points: Some(0), ..self.in_same_units() }
    }

    /// The lineage of this value's change for each unit of a coordinate.
    pub(super) fn of_slopes(self, coordinate_unit: Option<&str>) -> Self {
        let units = self.known_units().zip(coordinate_unit).map(|(own, other)| per(own, other).into());
        Self { units, has_new_units: true, ..self.of_differences() }
    }

    pub fn known_units(&self) -> Option<&str> {
        self.units.as_deref().filter(|_| !self.has_lost_units && self.label_units.is_none())
    }

    /// The lineage of an operator's result. Arrays that are added or subtracted keep the units that they share. A number
    /// that is added may change the units, as 273.15 does.
    pub(super) fn of_operator(symbol: &str, sides: impl IntoIterator<Item = Self>) -> Self {
        let sides = Vec::from_iter(sides);
        let is_in_units = |side: &Self| !side.operands.is_empty() && side.label_units.is_none();
        match matches!(symbol, "+" | "-") && sides.iter().all(is_in_units) {
            true => {
                let counts = sides[0].zero_points.zip(sides[1].zero_points);
                let combine = if symbol == "+" { i32::checked_add } else { i32::checked_sub };
                let zero_points = counts.and_then(|(left, right)| combine(left, right));
                Self { zero_points, ..Self::chosen_from(sides).in_same_units() }
            }
            false => Self::computed_from(sides),
        }
    }

    /// Whether each of the value's elements is an element of an operand, or a number from the expression.
    pub fn is_chosen(&self) -> bool {
        !self.operands.is_empty()
            && !self.is_new_quantity
            && !self.is_blended
            && !self.has_lost_methods
            && self.methods.is_empty()
    }

    fn merged(self, other: Self) -> Self {
        // Moving the smaller set keeps a long sum linear.
        let (mut large, small) =
            if self.operands.len() >= other.operands.len() { (self, other) } else { (other, self) };
        large.is_masked |= small.is_masked;
        large.has_marker |= small.has_marker;
        if small.operands.is_empty() {
            return large;
        }
        large.operands.extend(small.operands);
        if large.label_units != small.label_units {
            large.label_units = None;
        }
        let are_one_unit = |(one, other): (&str, &str)| {
            one == other || UnitFormula::parse(one).size_in(&UnitFormula::parse(other)) == Some(1.0)
        };
        if !large.units.as_deref().zip(small.units.as_deref()).is_some_and(are_one_unit) {
            large.units = None;
        }
        large.zero_points = large.zero_points.filter(|_| large.zero_points == small.zero_points);
        large.has_new_units |= small.has_new_units;
        large.is_blended |= small.is_blended;
        large.is_new_quantity |= small.is_new_quantity;
        large.has_lost_units |= small.has_lost_units;
        if large.methods != small.methods || large.has_lost_methods != small.has_lost_methods {
            (large.has_lost_methods, large.methods) = (true, Vec::new());
        }
        large
    }

    /// The lineage of a reduction over these dimensions.
    pub(super) fn reduced(mut self, request: &ReductionRequest, dimensions: Option<Vec<&str>>) -> Self {
        if !matches!(
            request.statistic,
            Statistic::Min | Statistic::Max | Statistic::Mean | Statistic::Quantile | Statistic::Mode
        ) {
            self.has_lost_units |= self.label_units.take().is_some()
                || !matches!(request.statistic, Statistic::Sum | Statistic::Deviation);
            self.is_new_quantity = true;
            let is_difference = self.zero_points == Some(0) || request.statistic == Statistic::Deviation;
            self.zero_points = is_difference.then_some(0);
        }
        match (request.statistic.cell_method(request.fraction), dimensions) {
            (Some(_), Some(names)) if names.is_empty() => {}
            (Some(method), Some(names)) => self.methods.push(format!("{}: {method}", names.join(": "))),
            _ => (self.has_lost_methods, self.methods) = (true, Vec::new()),
        }
        self
    }
}

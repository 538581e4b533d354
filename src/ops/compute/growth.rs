//! Tells `--append` how each result depends on the extent and the order of its inputs' dimensions.

use std::ops::Range;

use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::PackedInts;

use super::result::Evaluated;
use super::scope::Operands;
use crate::dataset::{ARRAY, Dataset};
use crate::expr::{AxisMap, Crossing, Dim, Grouper, Origin, Reach, Scope, TimeGrouper};
use crate::ops::append::{Growth, Periods};
use crate::ops::coordinates::labelling::{Labelling, as_times};
use crate::time::dates::{DAY, Instant};

const FROM_STORE: &str = "append the plain values, and compute from that store";

/// Whether `crossed` grows as the result's dimension `own` does: it is of the same input, or has the same times. Any
/// other operand, such as a baseline, is the same in every run.
fn grows_with(scope: &Operands, operands: &[Dataset], crossed: &Dim, own: &Dim) -> bool {
    let times = |Origin { operand, axis, .. }: Origin| {
        let origin = Origin { operand, axis, map: AxisMap::IDENTITY };
        let len = operands[operand].variables[ARRAY].dims[axis].len;
        let (_, times) = scope.times(&Dim { origins: vec![origin], ..Dim::new(len, None) }).ok()?;
        Some((len, times.get(0)))
    };
    let is_alike = |one: Origin, other: Origin| {
        operands[one.operand].location.absolute() == operands[other.operand].location.absolute()
            || times(one).is_some_and(|one| Some(one) == times(other))
    };
    let roots = own.roots();
    crossed.is_one_axis_with(own) && crossed.roots().iter().any(|&one| roots.iter().any(|&other| is_alike(one, other)))
}

/// All the times that a dimension's first operand had before any selection.
fn input_times(scope: &Operands, operands: &[Dataset], dim: &Dim) -> Result<PackedInts> {
    let Some(origin) = dim.roots().into_iter().next() else { return Ok(PackedInts::default()) };
    let operand = &operands[origin.operand];
    let (input, name) =
        (operand.unselected.as_deref().unwrap_or(operand), &operand.variables[ARRAY].dims[origin.axis].name);
    let own = input.variables[ARRAY].dims.iter().find(|own| own.name == *name);
    let Some(named) = own.and_then(|own| as_times(input, ARRAY, own)) else { return Ok(PackedInts::default()) };
    let instants = Labelling::along(scope.sources, (input, ARRAY), &named, true)?.and_then(Labelling::into_instants);
    Ok(instants.map(|(_, times)| times).unwrap_or_default())
}

/// Whether the times from `first` to `last` leave none out at either end of the periods that span `start..end`. Where the
/// input has no time beyond an end, one `step` must reach it.
fn are_ends_whole(
    input: &PackedInts,
    [start, end]: [Instant; 2],
    [first, last]: [Instant; 2],
    step: Instant,
) -> [bool; 2] {
    let has = |times: Range<Instant>| input.present().any(|time| times.contains(&time));
    // Months differ in length by a ninth.
    let reaches_end = end - last <= step + step / 8;
    [
        !has(start..first) && (has(Instant::MIN..start) || first - start < step),
        !has(last + step..end) && (has(end..Instant::MAX) || reaches_end),
    ]
}

pub(super) fn record(
    growth: &mut Growth,
    (scope, operands): (&Operands, &[Dataset]),
    result: &Evaluated,
    crossings: Vec<Crossing>,
) -> Result<()> {
    let by_position = |name: &str| {
        let why = format!("a subscript by position along {name:?} would count afresh in each run");
        format!("{why}; choose by label, as with --sel, or {FROM_STORE}")
    };
    for (dim, _) in result.dims.iter().zip(&result.shifted).filter(|(_, is_shifted)| **is_shifted) {
        dim.name.iter().for_each(|name| growth.forbid(name, by_position(name)));
    }
    for Crossing { dim, reach } in crossings {
        let Some(crossed) = &dim.name else { continue };
        if !matches!(reach, Reach::Whole | Reach::Periods { .. } | Reach::Blocks(1)) {
            growth.depend_on_order(crossed);
        }
        if let Reach::Neighbours(function) = &reach {
            let why = format!("{function} along {crossed:?} needs the values of earlier runs");
            growth.forbid(crossed, format!("{why}, and would start afresh in each; {FROM_STORE}"));
        }
        let Some(own) = result.dims.iter().find(|own| grows_with(scope, operands, &dim, own)) else { continue };
        let Some(name) = &own.name else { continue };
        match reach {
            Reach::Positions => growth.forbid(name, by_position(name)),
            Reach::Whole => {
                let why = format!("a reduction along {name:?} goes back to each position, and would see only one run");
                growth.forbid(name, format!("{why}; take it from a store of its own with -i, or {FROM_STORE}"));
            }
            Reach::Blocks(block) if !dim.len.is_multiple_of(block) => {
                let why = format!("{} positions along {name:?} do not fill blocks of {block}", dim.len);
                let advice = format!("give each run whole blocks, or {FROM_STORE}");
                growth.forbid(name, format!("{why}, and the next run could not complete the last; {advice}"));
            }
            Reach::Periods { text, period, accumulates } => {
                let (calendar, times) = scope.times(&dim)?;
                let Some(first) = times.present().min() else { continue };
                let last = times.present().max().unwrap_or(first);
                let Some(start) = period.edges(first, first, calendar)?.get(0) else { continue };
                let are_labels = own.grouping.as_ref().is_some_and(|(grouping, _)| {
                    matches!(grouping.grouper, Grouper::Times(TimeGrouper::Periods { .. }))
                });
                if !are_labels && period.depends_on_start() {
                    let why = format!("periods of {text:?} along {name:?} would start afresh in each run");
                    growth.forbid(name, format!("{why}; {FROM_STORE}"));
                }
                let steps = times.present().zip(times.present().skip(1)).map(|(one, next)| (next - one).abs());
                let may_add = accumulates && first - start >= steps.clone().max().unwrap_or(DAY).max(1);
                let end = period.edges(first, last, calendar)?.present().next_back().unwrap_or(last);
                let span = [start, end].map(|edge| edge + i128::from(period.is_closed_right));
                let step = steps.filter(|&step| step > 0).min().unwrap_or(DAY);
                let are_ends_whole = are_ends_whole(&input_times(scope, operands, &dim)?, span, [first, last], step);
                growth
                    .group(name, Periods { text, period, calendar, start, first, are_labels, may_add, are_ends_whole });
            }
            _ => {}
        }
    }
    Ok(())
}

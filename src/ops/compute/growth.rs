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
/// sorted input has no time beyond an end, one `step` must reach it.
fn are_ends_whole(
    input: &[Instant],
    [start, end]: [Instant; 2],
    [first, last]: [Instant; 2],
    step: Instant,
) -> [bool; 2] {
    let has = |times: Range<Instant>| {
        input.get(input.partition_point(|time| *time < times.start)).is_some_and(|time| *time < times.end)
    };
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
            Reach::Blocks(2..) => growth.group_in_blocks(name),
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
                let (edges, shift) = (period.edges(first, last, calendar)?, i128::from(period.is_closed_right));
                let (edges, input) = (Vec::from_iter(edges.present()), input_times(scope, operands, &dim)?);
                let step = steps.filter(|&step| step > 0).min().unwrap_or(DAY);
                // The least and the greatest time of each period.
                let mut spans = vec![None::<[Instant; 2]>; edges.len().saturating_sub(1)];
                for time in times.present() {
                    let place = edges.partition_point(|edge| edge + shift <= time).saturating_sub(1);
                    if let Some(span) = spans.get_mut(place) {
                        *span = Some(span.map_or([time; 2], |[least, most]| [least.min(time), most.max(time)]));
                    }
                }
                let end = edges.last().copied().unwrap_or(last);
                let mut all = Vec::from_iter(input.present());
                all.sort_unstable();
                let is_cut = |place: usize| {
                    let Some(span) = spans[place] else { return false };
                    let whole = are_ends_whole(&all, [edges[place] + shift, edges[place + 1] + shift], span, step);
                    let is_empty = |other: Option<usize>| other.and_then(|other| spans.get(other)) == Some(&None);
                    (!whole[0] && is_empty(place.checked_sub(1))) || (!whole[1] && is_empty(Some(place + 1)))
                };
                let periods = Periods {
                    are_ends_whole: are_ends_whole(&all, [start + shift, end + shift], [first, last], step),
                    are_inner_whole: !(0..spans.len()).any(is_cut),
                    empty: edges
                        .iter()
                        .zip(&spans)
                        .filter(|(_, span)| are_labels && span.is_none())
                        .map(|(edge, _)| *edge)
                        .collect(),
                    text,
                    period,
                    calendar,
                    start,
                    first,
                    last,
                    end,
                    are_labels,
                    may_add,
                };
                growth.group(name, periods);
            }
            _ => {}
        }
    }
    Ok(())
}

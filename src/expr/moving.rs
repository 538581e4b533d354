//! The argument `window=`: a number of elements along each axis, or a duration along the times.

use std::ops::Range;
use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::PackedInts;

use super::call::Call;
use super::compile::Compiler;
use super::crossing::Reach;
use super::diagnostic::{Locate, Stop, mistake};
use super::frame::{Membership, Spans};
use super::parse::{Syntax, SyntaxTree};
use super::periods::time_axis;
use super::reduction_call::sizes;
use super::reductions::Groups;
use super::shape::{AxisDirection, Dim};
use crate::time::dates::date_of;
use crate::time::durations::Duration;

/// The most members that all windows together may have where each is listed.
const MOST_LISTED: u64 = 1 << 27;

/// A moving window along one axis.
#[derive(Clone)]
pub(super) enum Window {
    /// `before` is the number of elements before its own. An even window that is centred has one more before than after.
    Even {
        len: u64,
        before: u64,
    },
    Uneven(Arc<Spans>),
}

impl Window {
    fn of_len(len: u64, is_centred: bool) -> Self {
        Self::Even { len, before: if is_centred { len / 2 } else { len - 1 } }
    }

    fn membership(&self, axis_len: u64) -> Membership {
        match *self {
            Self::Even { len, before } => {
                Membership::Window { before: before.min(axis_len), after: (len - 1 - before).min(axis_len) }
            }
            Self::Uneven(ref spans) => Membership::Spans(spans.clone()),
        }
    }

    /// The members of every window on an axis of `len` positions, and the position whose window each is in. They go by
    /// their distance from that, so that the axis is read in order once for each distance.
    pub fn members(&self, len: u64) -> Result<(PackedInts, PackedInts)> {
        let reach = match self.membership(len) {
            Membership::Window { before, after } => [before, after],
            Membership::Spans(spans) => spans.reach,
            _ => [0; 2],
        };
        if len.saturating_mul(reach[0] + reach[1] + 1) > MOST_LISTED {
            return Err(Error::usage(
                "with by=, the number of times multiplied by the window's length is at most 2^27",
            ));
        }
        let span = |own: u64| if let Self::Uneven(spans) = self { spans.of(own) } else { 0..len };
        let pairs = (-(reach[0] as i64)..=reach[1] as i64).flat_map(|distance| {
            (0..len).filter_map(move |own| {
                Some((own.checked_add_signed(distance).filter(|at| span(own).contains(at))?, own))
            })
        });
        Ok((pairs.clone().map(|(member, _)| member).collect(), pairs.map(|(_, own)| own).collect()))
    }
}

/// The window along each dimension. Unless `center` or `is_centred` says otherwise, it trails in time, which has a past,
/// and is centred in space, so that a map stays in its place.
pub(super) fn windows(
    compiler: &mut Compiler,
    (dims, named): (&[Dim], Option<&[usize]>),
    (call, tree): (&Call, &SyntaxTree),
    is_centred: Option<bool>,
) -> Result<Vec<Option<Window>>, Stop> {
    use AxisDirection::{X, Y, Z};
    let (stated, mut windows) = (call.flag("center")?.or(is_centred), vec![None; dims.len()]);
    if let Syntax::Text(text) = &tree.syntax {
        let time = time_axis(compiler, dims, named, text).locate(&tree.span)?;
        if named.is_some_and(|named| named.len() > 1) {
            return Err(mistake(&tree.span, "a window of a duration runs along the times alone"));
        }
        windows[time] = Some(of_duration(compiler, &dims[time], text, stated.unwrap_or(false)).locate(&tree.span)?);
    } else {
        let sizes = sizes(compiler, dims, named, tree)?;
        // Without names, only a window over both of the last two axes is known to be on a plane.
        let is_plain = |axis: usize| dims[axis].name.is_none() && sizes[axis].is_some();
        let plane = dims.len().checked_sub(2).filter(|&y| is_plain(y) && is_plain(y + 1));
        for (axis, dim) in dims.iter().enumerate() {
            let direction = dim.identity().and_then(|identity| identity.direction);
            let is_in_space = matches!(direction, Some(X | Y | Z)) || plane.is_some_and(|y| axis >= y);
            windows[axis] = sizes[axis].map(|len| Window::of_len(len, stated.unwrap_or(is_in_space)));
        }
    }
    for (dim, window) in dims.iter().zip(&windows) {
        if !matches!(window, None | Some(Window::Even { len: 1, .. })) {
            compiler.cross(dim, Reach::Neighbours("window=".to_owned()));
        }
    }
    Ok(windows)
}

/// The window of the times that are less than a duration before each, or that are within half of it.
fn of_duration(compiler: &Compiler, dim: &Dim, text: &str, is_centred: bool) -> Result<Window> {
    let (calendar, mut times) = compiler.scope.times(dim)?;
    let rises =
        |times: &PackedInts| times.iter().is_sorted_by(|one, next| one < next) && times.iter().all(|own| own.is_some());
    if !rises(&times) {
        return Err(Error::usage("a window of a duration needs times that ascend, with none missing or repeated"));
    }
    let duration = match Duration::parse(text)? {
        Duration::Nanoseconds(duration) => duration,
        Duration::Months(months) => {
            let month = |time| Some(date_of(time, calendar)).map(|date| i128::from(12 * date.year + date.month));
            times = times.present().map(month).collect();
            if !rises(&times) {
                return Err(Error::usage(
                    "months have no one length, and these times are not monthly; write \"30 days\" or the like",
                ));
            }
            months.into()
        }
    };
    if duration <= 0 {
        return Err(Error::usage("a window's duration is greater than 0"));
    }
    // How far the window reaches before a time, and after it.
    let reach = if is_centred { [duration / 2, (duration - 1) / 2] } else { [duration - 1, 0] };
    let mut steps = times.present().zip(times.present().skip(1)).map(|(one, next)| next - one);
    if let Some(step) = steps.next().filter(|first| steps.all(|step| step == *first)) {
        let [before, after] = reach.map(|reach| (reach / step).min(1 << 47) as u64);
        return Ok(Window::Even { len: before + 1 + after, before });
    }
    let span = |time: i128| -> Range<u64> {
        times.count_up_to(time - reach[0] - 1) as u64..times.count_up_to(time + reach[1]) as u64
    };
    Ok(Window::Uneven(Arc::new(Spans::new(times.present().map(span)))))
}

pub(super) fn groups(
    compiler: &mut Compiler,
    dims: &[Dim],
    windows: &[Option<Window>],
    call: &Call,
) -> Result<Groups, Stop> {
    let len = |window: &Window| if let Window::Even { len, .. } = window { Some(*len) } else { None };
    let all = windows.iter().flatten().map(len).collect::<Option<Vec<_>>>().map(crate::region::product);
    let min_count = match (call.get("min_count"), all) {
        (Some(tree), _) => {
            let most = all.unwrap_or(u64::MAX);
            let count = u64::try_from(compiler.whole_number(tree)?).ok().filter(|count| (1..=most).contains(count));
            let range = all.map_or("1 or more".to_owned(), |all| format!("from 1 to the window's {all}"));
            count.ok_or_else(|| mistake(&tree.span, format!("min_count is {range}")))?
        }
        (None, Some(all)) => all,
        (None, None) => {
            let why = "the times are not evenly spaced, so windows differ in their number of values";
            return Err(mistake(call.span, format!("{why}; say how many a result needs, as with min_count=1")));
        }
    };
    let membership = |(dim, window): (&Dim, &Option<Window>)| {
        window.as_ref().map_or(Membership::Kept, |own| own.membership(dim.len))
    };
    Ok(Groups::new(dims, dims.iter().zip(windows).map(membership), min_count))
}

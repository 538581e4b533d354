//! The arguments that group times: `every="month"` with its `closed` and `offset`, and `by="month"`.

use zarr_convert_kernels::error::{Error, Result};

use super::call::Call;
use super::compile::Compiler;
use super::diagnostic::{Locate, Stop, mistake};
use super::parse::{Syntax, SyntaxTree};
use super::shape::Dim;
use crate::time::durations::Duration;
use crate::time::periods::Period;

/// The periods of `every=`, with their text. `None` unless that is text.
pub(super) fn of_call<'a>(call: &Call<'a>) -> Result<Option<(&'a str, Period)>, Stop> {
    let (closed, offset) = (call.text("closed", "right")?, call.text("offset", "9 hours")?);
    let Some(SyntaxTree { syntax: Syntax::Text(text), span }) = call.get("every") else {
        let stray =
            closed.or(offset).map(|(_, span)| mistake(span, "closed and offset go with periods, as in every=\"day\""));
        return stray.map_or(Ok(None), Err);
    };
    let mut period = Period::parse(text).locate(span)?;
    if let Some((text, span)) = offset {
        period = Duration::parse(text).and_then(|offset| period.moved(offset)).locate(span)?;
    }
    period.is_closed_right = match closed {
        None | Some(("left", _)) => false,
        Some(("right", _)) => true,
        Some((_, span)) => return Err(mistake(span, "closed is \"left\" or \"right\"")),
    };
    Ok(Some((text, period)))
}

/// The one axis with times among those that are `named`, or among all. `text` is what needs it.
pub(super) fn time_axis(compiler: &Compiler, dims: &[Dim], named: Option<&[usize]>, text: &str) -> Result<usize> {
    let mut timed = (0..dims.len())
        .filter(|axis| named.is_none_or(|named| named.contains(axis)) && compiler.scope.has_times(&dims[*axis]));
    match (timed.next(), timed.next()) {
        (Some(only), None) => Ok(only),
        (None, _) => Err(Error::usage(format!(
            "{text:?} needs an axis whose coordinate is times, with units such as \"days since 2000-01-01\""
        ))),
        _ => Err(Error::usage("several dimensions have times; choose one with axis=")),
    }
}

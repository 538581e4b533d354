//! What `--sel` asks for, as it was typed. What a label means depends on the coordinate.

use zarr_convert_kernels::error::{Error, Result};

/// One `NAME=LABELS`.
#[derive(Clone)]
pub(super) struct Criterion {
    /// A dimension or a coordinate, perhaps with a part of a time after a dot.
    pub name: String,
    pub labels: String,
    /// The whole criterion as it was typed, so that a message can suggest a replacement.
    pub typed: String,
}

/// The parts between commas that are outside brackets and quotes.
fn items(text: &str) -> Vec<&str> {
    let (mut depth, mut quote) = (0i32, None);
    let is_separator = |c: char| {
        match (quote, c) {
            (Some(open), _) => quote = (c != open).then_some(open),
            (None, '"' | '\'') => quote = Some(c),
            (None, '[' | '(') => depth += 1,
            (None, ']' | ')') => depth -= 1,
            _ => {}
        }
        c == ',' && depth == 0 && quote.is_none()
    };
    text.split(is_separator).map(str::trim).filter(|item| !item.is_empty()).collect()
}

pub(super) fn unquoted(text: &str) -> &str {
    let (text, quotes) = (text.trim(), [('"', '"'), ('\'', '\''), ('\u{201c}', '\u{201d}'), ('\u{2018}', '\u{2019}')]);
    quotes.iter().find_map(|&(open, close)| text.strip_prefix(open)?.strip_suffix(close)).unwrap_or(text)
}

/// The items of `[a, b]`, or `None` if the text is not a list.
pub(super) fn list(text: &str) -> Option<Vec<&str>> {
    [('[', ']'), ('(', ')')].iter().find_map(|&(open, close)| text.strip_prefix(open)?.strip_suffix(close)).map(items)
}

pub(super) fn parse(text: &str) -> Result<Vec<Criterion>> {
    let criterion = |item: &str| match item.split_once('=') {
        Some((name, labels)) if !name.trim().is_empty() && !labels.trim().is_empty() => Ok(Criterion {
            name: unquoted(name).to_owned(),
            labels: labels.trim().replace('\u{2212}', "-"),
            typed: item.to_owned(),
        }),
        _ => Err(Error::usage(format!(
            "{item:?} is not NAME=LABELS; write time=2021-06, lat=30..60 or, for several labels, level=[500,850]"
        ))),
    };
    let items = items(text);
    if items.is_empty() { criterion(text).map(|one| vec![one]) } else { items.into_iter().map(criterion).collect() }
}

//! Errors that point at a place in an expression.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use zarr_convert_kernels::error::Error;

pub(super) type TextSpan = Range<usize>;

/// Why compiling ends early.
pub(super) enum Stop {
    /// An error with its position, not yet joined to the expression's text.
    Mistake { span: TextSpan, error: Error },
    /// The shape of a result depends on labels that have not been scanned yet.
    AwaitsLabels,
}

pub(super) fn mistake(span: &TextSpan, message: impl Into<String>) -> Stop {
    Stop::Mistake { span: span.clone(), error: Error::usage(message) }
}

pub(super) trait Locate<T> {
    fn locate(self, span: &TextSpan) -> Result<T, Stop>;
}

impl<T> Locate<T> for Result<T, Error> {
    fn locate(self, span: &TextSpan) -> Result<T, Stop> {
        self.map_err(|error| Stop::Mistake { span: span.clone(), error })
    }
}

impl Stop {
    /// Builds the error: the message's first line, the text with the place underlined, then the other lines.
    pub fn underline(self, text: &str) -> Error {
        let Self::Mistake { span, error } = self else {
            return Error::usage("a subscript cannot depend on the values of an array");
        };
        let snippet = Snippet::source(text).annotation(AnnotationKind::Primary.span(span));
        let picture = Renderer::plain().render(&[Group::with_level(Level::ERROR).element(snippet)]);
        error.reword(|message| match message.split_once('\n') {
            Some((first, rest)) => format!("{first}\n{picture}\n{rest}"),
            None => format!("{message}\n{picture}"),
        })
    }
}

/// The candidate that `name` is most likely a misspelling of.
pub(crate) fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let allowed = name.chars().count().div_ceil(3);
    candidates
        .into_iter()
        .filter(|candidate| candidate.len().abs_diff(name.len()) <= 4 * allowed)
        .map(|candidate| (strsim::osa_distance(&name, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= allowed && *distance < name.chars().count())
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}

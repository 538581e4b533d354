//! Labels in a subscript.

use zarr_convert_kernels::error::{Error, Result};

use super::find::{Found, Searched, find};
use crate::dataset::{Dataset, Dimension, VariablePath};
use crate::expr::{LabelQuery, Pick};
use crate::ops::coordinates::labelling::Labelling;
use crate::source::Sources;

/// What a search needs of one dimension of the variable at `path`: its labels, and the bounds of times.
pub(crate) fn labelling_along(
    sources: &Sources,
    (dataset, path): (&Dataset, &VariablePath),
    dim: &Dimension,
) -> Result<Option<Labelling>> {
    let has_times = dataset.coordinate(path, dim)?.is_some_and(|coordinate| coordinate.time_units().is_some());
    Labelling::along(sources, (dataset, path), dim, has_times)
}

fn search(labelling: &Labelling, query: LabelQuery) -> Result<Found> {
    let middles = labelling.middles();
    let searched = Searched { labels: &labelling.labels, middles: middles.as_ref() };
    find(searched, query, false).map_err(|miss| Error::usage(miss.why))
}

/// Resolves the labels in a subscript to a pick.
pub(crate) fn find_subscript(labelling: &Labelling, query: LabelQuery) -> Result<Pick> {
    let why = "these labels are not evenly spaced, or lie across the seam, and only --sel takes such";
    search(labelling, query)?.as_pick().ok_or_else(|| Error::usage(why))
}

/// Fails if a selection has taken away labels that `query` names. An open end of a range names none.
pub(crate) fn check_uncut(selected: &Labelling, input: &Labelling, query: LabelQuery) -> Result<()> {
    let Ok(all) = search(input, query) else { return Ok(()) };
    let left = search(selected, query).unwrap_or_default();
    let is_cut = match query {
        LabelQuery::Range([first, last]) if first.is_none() || last.is_none() => {
            let end = |labelling: &Labelling, found: &Found| {
                let (labels, positions) = (&labelling.labels, found.positions.positions().map(|at| at as usize));
                let order = |&one: &usize, &other: &usize| labels.order(one, other);
                if first.is_some() { positions.min_by(order) } else { positions.max_by(order) }
                    .map(|at| labels.text(at))
            };
            first.or(last).is_some() && end(input, &all) != end(selected, &left)
        }
        _ => left.positions.len() < all.positions.len(),
    };
    if !is_cut {
        return Ok(());
    }
    Err(Error::usage(format!(
        "--sel or --select comes first, and leaves only {} of the {} labels that this takes; drop that flag for this \
         dimension and subscript the result instead, as in (a - mean(a[time='1991':'2020']))[time='2021':]",
        left.positions.len(),
        all.positions.len()
    )))
}

//! The objects that an append writes: those of the store that are not full yet, and the new ones.

use std::sync::Arc;

use zarr_convert_kernels::dtype::{DType, Scalar};
use zarr_convert_kernels::error::{Error, Result};

use crate::dataset::{Dataset, Provenance, Variable};
use crate::expr::{AxisMap, Node, Source};
use crate::ops::Context;
use crate::ops::concat::Axes;
use crate::ops::coordinates::values;
use crate::source::{Arrangement, Concatenated, InputSet, Piece, Run};

/// Where a tail lies in its array.
pub(crate) struct Tail {
    pub axis: usize,
    pub start: u64,
}

/// Each of the store's variables along the dimension, from the start of its first object that is not full to the end of
/// `fresh`, whose variables are plain loads of `fresh_len` positions.
pub(crate) fn tails(
    context: &mut Context,
    store: &Dataset,
    fresh: &Dataset,
    fresh_len: u64,
    axes: &Axes,
) -> Result<(Dataset, Vec<Tail>)> {
    let sources = context.sources.clone();
    let inputs = Arc::new(InputSet::new(move |_| Ok(sources.clone())));
    let (mut dataset, mut tails) =
        (Dataset { variables: Default::default(), files: Vec::new(), ..store.clone() }, Vec::new());
    for (path, old) in store.members() {
        let Some(axis) = axes.axis_in(old) else { continue };
        let (mut dims, kept) = (old.dims.clone(), old.dims[axis].len % old.dims[axis].object);
        let (start, mut arrangement) =
            (old.dims[axis].len - kept, Arrangement { along: Some(axis), ..Arrangement::default() });
        dims[axis].len = kept + fresh_len;
        let runs = [(Some(old), 0, kept, start), (fresh.variables.get(path), kept, fresh_len, 0)];
        for (input, (variable, start, len, first)) in runs.into_iter().enumerate() {
            if let Some(Node::Load { source: Source::Input(source), view, .. }) =
                variable.filter(|_| len > 0).map(|variable| &variable.node)
            {
                arrangement.pieces.insert(input, Piece::new(&context.sources, *source, view.clone()));
                arrangement.runs.entry(0).or_default().push(Run {
                    start,
                    len,
                    input,
                    map: AxisMap { start: first, ..AxisMap::IDENTITY },
                });
            }
        }
        let encoding = Arc::new(values::reshaped(&old.encoding, &dims));
        let mut read_as = (*encoding).clone();
        if let Some(cf) = old.cf.as_ref().filter(|_| !fresh.variables.contains_key(path)) {
            let marker = cf.markers().first().copied().or(Scalar::nan(cf.dtype));
            let marker = marker.ok_or_else(|| {
                Error::data("it has no marker for missing values, so it cannot have a gap").at(&old.subject)
            })?;
            read_as.fill = Some(marker.bytes().to_vec());
        }
        let node = Node::load(
            Source::Input(context.sources.len()),
            old.cf.as_ref().map_or(DType::UInt8, |cf| cf.dtype),
            &read_as.shape,
        );
        context.sources.push(Arc::new(
            Concatenated::new(store.location.join(path), Arc::new(read_as), inputs.clone(), arrangement)
                .without_absent_chunks(),
        ));
        dataset.variables.insert(
            path.clone(),
            Arc::new(Variable { node, dims, encoding, provenance: Provenance::Stored, ..(**old).clone() }),
        );
        tails.push(Tail { axis, start });
    }
    Ok((dataset, tails))
}

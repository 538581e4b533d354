//! A result as one array that needs no metadata to be read.

use std::sync::Arc;

use zarr_convert_kernels::dtype::{DType, Kind};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{Event, Fault};

use super::{SEPARATE, full_level, main_variables, only};
use crate::conventions::bands::Transparency;
use crate::dataset::{CfEncoding, Dataset, Provenance, Variable};
use crate::ops::Context;
use crate::ops::encode::{apply_mask, decode};

/// What becomes of packed and missing values where nothing can describe them.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Missing {
    /// They become physical values and NaN.
    Decoded,
    /// As `Decoded`, but a flag has fixed the type.
    Typed,
    /// A flag has named the marker, so it stays.
    Marked,
    /// A flag has asked for the stored values.
    Stored,
}

/// The dataset's one main variable.
pub(crate) fn plain_array(context: &mut Context, dataset: Dataset, missing: Missing) -> Result<Dataset> {
    let mut dataset = full_level(context, dataset)?;
    let path = match &main_variables(&dataset)[..] {
        [(path, _)] => (*path).clone(),
        all => {
            let names = Vec::from_iter(all.iter().take(10).map(|(path, _)| path));
            return Err(Error::usage(format!("a .npy file holds one array, and the result has {names:?}; {SEPARATE}")));
        }
    };
    let Some(cf) = dataset.variables[&path].cf.clone() else {
        return Ok(only(&dataset, [(path.clone(), dataset.variables[&path].clone())]));
    };
    let is_fixed_integer = missing != Missing::Decoded && cf.dtype.kind() <= Kind::Integer;
    if cf.is_packed() && is_fixed_integer && missing != Missing::Stored {
        let why = format!("{} is packed, and a .npy file cannot say how", dataset.variables[&path].subject);
        return Err(Error::usage(format!("{why}; add --unpack for physical values, or --raw for the stored ones")));
    }
    let is_decoded = cf.marks_missing() || cf.is_packed() || cf.dtype.has_nan() || dataset.mask(&path).is_some();
    let keeps_marker = missing == Missing::Stored || (missing == Missing::Marked && !cf.is_packed());
    if missing == Missing::Marked {
        apply_mask(&mut context.graph, &mut dataset, &path)?;
    }
    let (graph, array) = (&mut context.graph, &dataset.variables[&path]);
    let stored = graph.add(array.node.clone());
    // An alpha band is written with the rest, so it goes on saying what it hides.
    let has_alpha = Transparency::of(array).is_some_and(|own| own.is_alpha) && dataset.mask(&path).is_none();
    let hidden = if has_alpha { None } else { decode::is_hidden(graph, &dataset, &path)? };
    let node = if keeps_marker {
        stored
    } else if is_fixed_integer || !(is_decoded || hidden.is_some()) {
        let marked = decode::is_missing(graph, stored, &cf)?;
        let any = crate::expr::either(graph, marked, hidden);
        any.map_or(stored, |any| graph.note(Event::Fault(Fault::NoMarker), any, stored))
    } else {
        let physical = decode::exact_physical(graph, stored, &cf.masking())?;
        let values = decode::with_nan(graph, physical, hidden)?;
        if missing == Missing::Decoded { values } else { graph.convert(values, cf.dtype) }
    };
    let (dtype, is_same): (DType, _) =
        (graph.dtype(node), node == stored && array.encoding.element.dtype() == Some(cf.dtype));
    let provenance =
        if is_same || array.provenance == Provenance::Computed { array.provenance } else { Provenance::Converted };
    let (node, cf) = (graph.node(node).clone(), Some(CfEncoding::plain(dtype, None)));
    Ok(only(&dataset, [(path.clone(), Arc::new(Variable { node, cf, provenance, ..(**array).clone() }))]))
}

//! Writes the metadata of an output's arrays and groups.

use std::collections::BTreeMap;
use std::sync::Arc;

use rayon::prelude::*;
use zarr_convert_kernels::error::Result;

use crate::conventions::omero;
use crate::output::Attachments;
use crate::store::Location;
use crate::zarr::format::ArrayMeta;
use crate::zarr::{Document, Group, consolidate};

/// Writes every node's metadata, the root's last.
pub(super) fn write(
    arrays: &BTreeMap<String, Arc<ArrayMeta>>,
    groups: &[Group],
    attachments: &Attachments,
    data: &Location,
) -> Result<()> {
    let arrays = arrays.iter().map(|(path, meta)| Document::of_array(path, meta));
    let group = |group: &Group| match attachments.display_windows.get(&group.path[..]) {
        Some(quantiles) => {
            let mut group = group.clone();
            omero::set_windows(&mut group.attributes, quantiles);
            group.document()
        }
        None => group.document(),
    };
    let mut nodes = arrays.chain(groups.iter().map(group).map(Ok)).collect::<Result<Vec<_>>>()?;
    nodes.sort_by(|one, other| one.path.cmp(&other.path));
    let write = |node: &Document| {
        consolidate(node, &nodes)
            .iter()
            .try_for_each(|(name, bytes)| data.join(&node.path).join(name).put(bytes, false))
    };
    // In a bucket each node opens as soon as it is written, so its members come before it.
    let depth = |node: &&Document| node.path.split_terminator('/').count();
    let mut deepest_first: Vec<&Document> = nodes.iter().rev().collect();
    deepest_first.sort_by_key(|node| std::cmp::Reverse(depth(node)));
    deepest_first
        .chunk_by(|one, other| depth(one) == depth(other))
        .try_for_each(|nodes| nodes.par_iter().copied().try_for_each(write))
}

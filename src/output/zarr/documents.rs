//! Writes the metadata of an output's arrays and groups.

use std::collections::BTreeMap;
use std::sync::Arc;

use rayon::prelude::*;
use zarr_convert_kernels::error::Result;

use crate::conventions::{ome, omero};
use crate::output::Attachments;
use crate::store::Location;
use crate::zarr::format::ArrayMeta;
use crate::zarr::{Document, Group, consolidate};

enum Node<'a> {
    Array(&'a str, &'a ArrayMeta),
    Group(&'a Group),
}

impl<'a> Node<'a> {
    fn path(&self) -> &'a str {
        match self {
            Self::Array(path, _) => path,
            Self::Group(group) => &group.path,
        }
    }
}

/// Writes every node's metadata, the root's last.
pub(super) fn write(
    arrays: &BTreeMap<String, Arc<ArrayMeta>>,
    groups: &[Group],
    attachments: &Attachments,
    data: &Location,
) -> Result<()> {
    let of_plate = groups.iter().any(|group| group.path.is_empty() && ome::is_plate(&group.attributes));
    let measured = |group: &Group| attachments.display_windows.get(&group.path[..]);
    let mut pooled = omero::PooledQuantiles::default();
    for (group, quantiles) in groups.iter().filter(|_| of_plate).filter_map(|group| Some((group, measured(group)?))) {
        pooled.add(&group.attributes, quantiles);
    }
    let document = |node: &Node| match *node {
        Node::Array(path, meta) => Document::of_array(path, meta),
        Node::Group(group) => {
            let shared = of_plate.then(|| pooled.of(&group.attributes));
            let mut group = group.clone();
            if let Some(quantiles) = shared.as_ref().or(measured(&group)) {
                omero::set_windows(&mut group.attributes, quantiles);
            }
            Ok(group.document())
        }
    };
    let mut nodes =
        Vec::from_iter(arrays.iter().map(|(path, meta)| Node::Array(path, meta)).chain(groups.iter().map(Node::Group)));
    nodes.sort_by_key(Node::path);
    // Only consolidated metadata needs all the documents at once.
    let listed = nodes.iter().take(if groups.iter().any(|group| group.is_consolidated) { nodes.len() } else { 0 });
    let listed = listed.map(document).collect::<Result<Vec<_>>>()?;
    let write = |node: &Node| {
        consolidate(&document(node)?, &listed)
            .iter()
            .try_for_each(|(name, bytes)| data.join(node.path()).join(name).put(bytes, false))
    };
    // In a bucket each node opens as soon as it is written, so its members come before it.
    let depth = |node: &Node| node.path().split_terminator('/').count();
    nodes.reverse();
    nodes.sort_by_key(|node| std::cmp::Reverse(depth(node)));
    nodes.chunk_by(|one, other| depth(one) == depth(other)).try_for_each(|nodes| nodes.par_iter().try_for_each(write))
}

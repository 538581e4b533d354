//! Writes an output's metadata, and the files of its input that are not Zarr.

use std::collections::HashMap;
use std::io::Read;

use rayon::prelude::*;
use zarr_convert_kernels::error::{Error, Result};

use crate::conventions::omero;
use crate::plan::{InMemory, PhysicalPlan};
use crate::store::Location;
use crate::zarr::{Document, Group, consolidate};

pub(super) fn copy_file(from: &Location, to: &Location) -> Result<()> {
    let (mut stream, _) =
        from.blame(from.store.stream(&from.key, u64::MAX))?.ok_or_else(|| Error::data("not found").at(from))?;
    let (mut sink, mut buffer) = (to.blame(to.store.create(&to.key, false))?, Vec::new());
    while from.blame(stream.by_ref().take(1 << 20).read_to_end(&mut buffer).map_err(Error::from))? > 0 {
        to.blame(sink.write(&buffer))?;
        buffer.clear();
    }
    to.blame(sink.finish(&[]))
}

/// Writes the other files and the metadata, the root's last.
pub(super) fn write_metadata(plan: &PhysicalPlan, data: &Location) -> Result<()> {
    plan.files.iter().try_for_each(|(from, path)| copy_file(from, &data.join(path)))?;
    let arrays = plan.outputs.iter().map(|output| Document::of_array(&output.path, &output.meta));
    let windows: HashMap<&str, _> = plan.windows.iter().map(|measured| (&measured[0].name[..], measured)).collect();
    let group = |group: &Group| match windows.get(&group.path[..]) {
        Some(measured) => {
            let mut group = group.clone();
            omero::set_windows(&mut group.attributes, &Vec::from_iter(measured.iter().map(InMemory::floats)));
            group.document()
        }
        None => group.document(),
    };
    let mut nodes = arrays.chain(plan.groups.iter().map(group).map(Ok)).collect::<Result<Vec<_>>>()?;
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

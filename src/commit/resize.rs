//! What an append changes in a store's shapes and attributes.

use std::sync::Arc;

use crate::store::Location;
use crate::zarr::Document;
use crate::zarr::format::{ArrayMeta, Attributes, Format};

pub(crate) struct Resize {
    /// The store's location, for messages.
    pub store: Location,
    /// Committed length along the append axis.
    pub length: u64,
    /// From the first position that gets new values to after the last, if any does.
    pub replaced: Option<[u64; 2]>,
    /// The changes to nodes. The coordinate's change comes last, because its shape says that all else is in place.
    pub changes: Vec<NodeChange>,
    /// Set if an append was stopped: the changes that shrink the arrays that grew alone back to their old length.
    pub rollback: Option<Vec<NodeChange>>,
    /// The paths of the groups with consolidated metadata, the outermost first.
    pub consolidated: Vec<String>,
}

impl Resize {
    pub fn writes_objects(&self) -> bool {
        self.changes.iter().any(|change| change.tail.is_some())
    }

    /// Advice to add to a cast's error, whose own advice may name flags that change nothing in an existing store.
    pub(super) fn encoding_advice(&self) -> String {
        let advice = "so convert that first, with --unpack, --dtype or --nodata";
        format!("new values take the type, packing and marker of {}, {advice}", self.store)
    }
}

/// The objects of an array that are written, staged as an array of their own.
pub(crate) struct StagedTail {
    pub meta: Arc<ArrayMeta>,
    pub axis: usize,
    /// For each staged object along the axis, its number in the store.
    pub objects: Vec<u64>,
}

/// The change that an append makes to one node of the store.
#[derive(Default)]
pub(crate) struct NodeChange {
    pub path: String,
    /// An axis of an array, and its new length.
    pub length: Option<(usize, u64)>,
    pub tail: Option<StagedTail>,
    /// The attributes to set, and with `None` to remove.
    pub attributes: Vec<(String, Option<serde_json::Value>)>,
}

impl NodeChange {
    /// Edits the node's main document, and returns its attributes, which Zarr v2 stores apart.
    pub(super) fn apply_to(&self, document: &mut Document) -> Attributes {
        let mut all = document.attributes();
        for (key, value) in &self.attributes {
            match value {
                Some(value) => all.insert(key.clone(), value.clone()),
                None => all.shift_remove(key),
            };
        }
        if document.format == Format::V3 && !self.attributes.is_empty() {
            document.main["attributes"] = all.clone().into();
        }
        if let Some((axis, length)) = self.length {
            document.main["shape"][axis] = length.into();
        }
        all
    }
}

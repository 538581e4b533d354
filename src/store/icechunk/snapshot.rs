//! One snapshot of a repository, as a Zarr store.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use icechunk_format::format_constants::{FileTypeBin as FileType, SpecVersionBin as Spec};
use icechunk_format::manifest::{Checksum, ChunkPayload, Manifest, ManifestRef};
use icechunk_format::snapshot::{ManifestFileInfo, NodeData, NodeSnapshot, Snapshot};
use icechunk_format::{ChunkIndices, IcechunkFormatErrorKind, ManifestId, NodeId, SnapshotId, serializers};
use serde_json::Value;
use zarr_convert_kernels::error::{Error, Result};

use super::RepositoryPath;
use super::repository::{Pointer, Repository, library_error};
use crate::store::references::{Expected, Reference, References, Table, Target};
use crate::store::{Links, Location, Opener, ancestors, join, relative};

pub(super) const DOCUMENT: &str = "zarr.json";

type LazyManifest = OnceLock<Result<Arc<Manifest>>>;

/// A snapshot's nodes, with its manifests as they are needed.
#[derive(Clone)]
pub(crate) struct Tree(pub(super) Arc<Contents>);

pub(super) struct Contents {
    repository: Repository,
    pub id: SnapshotId,
    /// The snapshot before this one, in version 1.
    pub parent: Option<SnapshotId>,
    pub spec: Spec,
    /// The nodes by their paths, which have no slash at the start.
    pub nodes: BTreeMap<String, NodeSnapshot>,
    pub manifests: HashMap<ManifestId, (ManifestFileInfo, LazyManifest)>,
    /// The start of the URLs in each named container of virtual chunks.
    containers: HashMap<String, String>,
}

pub(super) fn manifests_of(node: &NodeSnapshot) -> &[ManifestRef] {
    match &node.node_data {
        NodeData::Array { manifests, .. } => manifests,
        NodeData::Group => &[],
    }
}

impl Tree {
    /// The first snapshot of a repository that is yet to be made. Version 1 is what every release of Icechunk reads.
    pub fn empty(repository: &Repository) -> Self {
        let (nodes, manifests, containers) = Default::default();
        let (repository, id) = (repository.clone(), Snapshot::INITIAL_SNAPSHOT_ID);
        Self(Arc::new(Contents { repository, id, parent: None, spec: Spec::V1, nodes, manifests, containers }))
    }

    pub(super) fn load(repository: &Repository, id: &SnapshotId, pointer: &Pointer) -> Result<Self> {
        let snapshot =
            repository.load(&format!("snapshots/{id}"), FileType::Snapshot, serializers::deserialize_snapshot)?;
        let nodes = snapshot
            .iter()
            .map(|node| node.map(|node| (node.path.to_string().trim_start_matches('/').to_owned(), node)));
        let manifests =
            snapshot.manifest_files().map(|info| info.map(|info| (info.id.clone(), (info, OnceLock::new()))));
        let config = pointer.info.as_ref().and_then(|info| info.config::<Value>().ok()?).unwrap_or_default();
        let container = |own: &Value| Some((own["name"].as_str()?.to_owned(), own["url_prefix"].as_str()?.to_owned()));
        Ok(Self(Arc::new(Contents {
            repository: repository.clone(),
            id: id.clone(),
            #[expect(deprecated, reason = "version 1 has its history nowhere else")]
            parent: snapshot.parent_id(),
            spec: if pointer.info.is_some() { Spec::V2 } else { Spec::V1 },
            nodes: nodes.collect::<Result<_, _>>().map_err(library_error)?,
            manifests: manifests.collect::<Result<_, _>>().map_err(library_error)?,
            containers: config["virtual_chunk_containers"]
                .as_object()
                .into_iter()
                .flat_map(|all| all.values())
                .filter_map(container)
                .collect(),
        })))
    }

    /// The root of the snapshot's store.
    pub fn store(&self, opener: &Opener, path: &RepositoryPath) -> Result<Location> {
        let root = &self.0.repository.root;
        let names = [path.shown(), format!("{}@{}", root.absolute(), self.0.id)];
        Ok(References::root(self.clone(), names, 0, Links::within(opener, root)?))
    }

    pub fn id(&self) -> String {
        self.0.id.to_string()
    }

    /// The metadata of the node at `path`.
    pub fn document(&self, path: &str) -> Option<&[u8]> {
        self.0.nodes.get(path).map(|node| &node.user_data[..])
    }

    fn manifest(&self, id: &ManifestId) -> Result<Arc<Manifest>> {
        let (_, known) = self
            .0
            .manifests
            .get(id)
            .ok_or_else(|| Error::data(format!("its snapshot does not list the manifest {id}")))?;
        let load = || {
            self.0.repository.load(&format!("manifests/{id}"), FileType::Manifest, serializers::deserialize_manifest)
        };
        known.get_or_init(|| load().map(Arc::new)).clone()
    }

    /// Visits an array's chunks in these manifests while `visit` gives true.
    pub(super) fn visit_chunks(
        &self,
        node: &NodeId,
        manifests: &[ManifestRef],
        mut visit: impl FnMut(ChunkIndices, ChunkPayload) -> Result<bool>,
    ) -> Result<bool> {
        for ManifestRef { object_id, extents } in manifests {
            for chunk in self.manifest(object_id)?.iter(node.clone()).map_err(library_error)? {
                let (coords, payload) = chunk.map_err(library_error)?;
                if extents.contains(&coords.0) && !visit(coords, payload)? {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    fn reference(&self, payload: ChunkPayload) -> Result<Reference> {
        Ok(match payload {
            ChunkPayload::Inline(bytes) => Reference::Inline(bytes.to_vec()),
            ChunkPayload::Ref(own) => Reference::Part(
                Target::Own(self.0.repository.root.join(&format!("chunks/{}", own.id))),
                Some([own.offset, own.length]),
            ),
            ChunkPayload::Virtual(own) => {
                let in_container = own.location.parse_vcc().and_then(|(name, rest)| {
                    Some(format!("{}/{rest}", self.0.containers.get(name)?.trim_end_matches('/')))
                });
                let expected = own.checksum.map(|checksum| match checksum {
                    Checksum::LastModified(time) => Expected::UnchangedSince(time.0.into()),
                    Checksum::ETag(tag) => Expected::Tag(tag.0),
                });
                let name = in_container.as_deref().unwrap_or(own.location.url());
                Reference::Part(Target::Named(name.into(), expected), Some([own.offset, own.length]))
            }
            _ => return Err(Error::data("it has a kind of chunk that is not read")),
        })
    }
}

/// The key of a chunk in its array. Icechunk knows only Zarr's default keys.
fn chunk_key(coords: &[u32]) -> String {
    coords.iter().fold("c".to_owned(), |key, place| format!("{key}/{place}"))
}

/// A node's metadata with the keys that the store has.
fn with_default_keys(document: &[u8]) -> Vec<u8> {
    use crate::zarr::format::json;
    let mut parsed = json::parse(document).unwrap_or_default();
    match parsed.get_mut("chunk_key_encoding") {
        Some(keys) if keys["name"] != "default" || keys["configuration"]["separator"] == "." => {
            *keys = serde_json::json!({"name": "default"});
            json::to_bytes(&parsed)
        }
        _ => document.to_vec(),
    }
}

impl Table for Tree {
    fn get(&self, key: &str) -> Result<Option<Reference>> {
        let Some((path, node)) = ancestors(key).find_map(|path| self.0.nodes.get_key_value(path)) else {
            return Ok(None);
        };
        let rest = relative(key, path).unwrap_or_default();
        if rest == DOCUMENT {
            return Ok(Some(Reference::Inline(with_default_keys(&node.user_data))));
        }
        let coords = rest.split('/').skip(1).map(|place| place.parse().ok()).collect::<Option<Vec<u32>>>();
        let Some(coords) = coords.filter(|coords| chunk_key(coords) == rest).map(ChunkIndices) else { return Ok(None) };
        let Some(holder) = manifests_of(node).iter().find(|own| own.extents.contains(&coords.0)) else {
            return Ok(None);
        };
        match self.manifest(&holder.object_id)?.get_chunk_payload(&node.id, &coords) {
            Ok(payload) => self.reference(payload).map(Some),
            Err(error) if matches!(error.kind, IcechunkFormatErrorKind::ChunkCoordinatesNotFound { .. }) => Ok(None),
            Err(error) => Err(library_error(error)),
        }
    }

    fn visit(
        &self,
        folder: &str,
        is_deep: bool,
        visit: &mut dyn FnMut(&str, &Reference) -> Result<bool>,
    ) -> Result<bool> {
        let nodes = &self.0.nodes;
        let holder = ancestors(folder).skip(1).find_map(|path| nodes.get_key_value(path));
        let onward = nodes.range(folder.to_owned()..).take_while(|(path, _)| path.starts_with(folder));
        for (path, node) in holder.into_iter().chain(onward) {
            let (is_below, document) = (relative(path, folder).is_some(), Reference::Inline(node.user_data.to_vec()));
            if is_below && !visit(&join(path, DOCUMENT), &document)? {
                return Ok(false);
            }
            let of_chunk = |coords: ChunkIndices, payload| match join(path, &chunk_key(&coords.0)) {
                key if relative(&key, folder).is_some_and(|rest| !rest.is_empty()) => {
                    visit(&key, &self.reference(payload)?)
                }
                _ => Ok(true),
            };
            if (relative(folder, path).is_some() || (is_below && is_deep))
                && !self.visit_chunks(&node.id, manifests_of(node), of_chunk)?
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn memory(&self) -> u64 {
        let loaded = self.0.manifests.values().filter_map(|(_, known)| Some(known.get()?.as_ref().ok()?.bytes().len()));
        self.0.nodes.values().map(|node| node.user_data.len()).chain(loaded).sum::<usize>() as u64
    }
}

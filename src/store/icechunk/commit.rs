//! Makes a snapshot of changes, and moves a branch to it. Nothing that a reader sees changes before that last step.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use icechunk_format::format_constants::{FileTypeBin as FileType, SpecVersionBin as Spec};
use icechunk_format::manifest::{ChunkInfo, ChunkPayload, ChunkRef, Manifest, ManifestExtents, ManifestRef};
use icechunk_format::repo_info::{RepoAvailability, UpdateType};
use icechunk_format::snapshot::{
    ArrayShape, DimensionName, ManifestFileInfo, NodeData, NodeSnapshot, Snapshot, SnapshotInfo,
};
use icechunk_format::transaction_log::TransactionLog;
use icechunk_format::{ChunkId, ChunkIndices, ManifestId, NodeId, Path, SnapshotId};
use rayon::prelude::*;
use zarr_convert_kernels::error::{Error, Result};

use super::repository::{INFO, Pointer, Repository, library_error, wrapped};
use super::snapshot::{Tree, manifests_of};
use crate::store::{Location, relative};

/// Icechunk's own limit on the entries of its log in one file.
const UPDATES_PER_FILE: u16 = 1000;
/// An array that grows is cut along that axis into bands of about this many chunks, each with a manifest of its own. A
/// commit then costs the same at any length.
const BAND_CHUNKS: u64 = 1024;
const MOST_TRIES: usize = 100;
const REQUESTS_IN_FLIGHT: usize = 32;

/// Objects that are to become chunks: each one's coordinates, place and size.
pub(crate) type ChunkSet = Vec<(Vec<u32>, Location, u64)>;

pub(crate) struct ArrayChunks {
    /// The length and the number of chunks along each axis.
    pub shape: Vec<(u64, u32)>,
    pub dimensions: Option<Vec<Option<String>>>,
    /// For an array that keeps its other chunks: an axis, and the ascending numbers along it of those that are replaced.
    pub replaced: Option<(usize, Vec<u32>)>,
    pub staged: ChunkSet,
}

pub(crate) struct Changes {
    /// The node at which the run writes. Another commit that changes anything in it conflicts with this one.
    pub path: String,
    /// True if all that is at `path` is replaced.
    pub replaces: bool,
    /// The new metadata by path, and for each array whose chunks change those.
    pub nodes: BTreeMap<String, (Vec<u8>, Option<ArrayChunks>)>,
    pub message: String,
}

/// The changed nodes, once their chunks and manifests are stored.
#[derive(Default)]
struct Written {
    nodes: BTreeMap<String, NodeSnapshot>,
    manifests: HashMap<ManifestId, ManifestFileInfo>,
    chunks: BTreeMap<NodeId, BTreeSet<ChunkIndices>>,
}

fn node(path: &str, old: Option<&NodeSnapshot>, document: Vec<u8>) -> Result<NodeSnapshot> {
    let own = Path::new(&format!("/{path}")).map_err(|error| Error::data(error.to_string()))?;
    let (id, node_data) =
        old.map_or_else(|| (NodeId::random(), NodeData::Group), |old| (old.id.clone(), old.node_data.clone()));
    Ok(NodeSnapshot { id, path: own, user_data: document.into(), node_data })
}

/// Fails if a commit between `base` and `tip` has changed what the run read or writes. New nodes beside it may come.
fn check_rebase(base: &Tree, tip: &Tree, path: &str) -> Result<()> {
    let (before, now, group) = (&base.0.nodes, &tip.0.nodes, crate::store::split(path).0);
    let is_sibling_array = |own: &str| {
        crate::store::split(own).0 == group && before.get(own).is_some_and(|node| node.node_data != NodeData::Group)
    };
    let conflicts = |own: &&String| match (before.get(*own), now.get(*own)) {
        (old, new) if relative(own, path).is_some() || is_sibling_array(own) => old != new,
        (old, new) if relative(path, own).is_some() => {
            new.map_or(old.is_some(), |new| new.node_data != NodeData::Group)
        }
        _ => false,
    };
    match before.keys().chain(now.keys()).find(conflicts) {
        Some(changed) => Err(Error::data(format!(
            "another commit has changed /{changed} since this run began, so nothing was committed; run it again"
        ))),
        None => Ok(()),
    }
}

impl ArrayChunks {
    /// The axis that the array is cut along, and the number of chunks along it in a band.
    fn bands(&self) -> Option<(usize, u32)> {
        let (axis, _) = self.replaced.as_ref()?;
        let others = self.shape.iter().enumerate().filter(|(own, _)| own != axis).map(|(_, &(_, count))| count.into());
        Some((*axis, (BAND_CHUNKS / crate::region::product(others).max(1)).max(1) as u32))
    }

    /// Splits `old` into the manifests that have to be written again, and those that stay.
    fn split(&self, old: &[ManifestRef]) -> [Vec<ManifestRef>; 2] {
        let (Some((axis, len)), Some((_, replaced))) = (self.bands(), &self.replaced) else {
            return [old.to_vec(), Vec::new()];
        };
        let bands_of =
            |own: &ManifestRef| own.extents.iter().nth(axis).map_or(0..0, |own| own.start / len..own.end.div_ceil(len));
        let (mut bands, mut kept) = (BTreeSet::from_iter(replaced.iter().map(|number| number / len)), old.to_vec());
        let mut rewritten = Vec::new();
        // Another writer's manifest may reach into further bands, and no two may overlap.
        while let Some(place) = kept.iter().position(|own| bands.range(bands_of(own)).next().is_some()) {
            bands.extend(bands_of(&kept[place]));
            rewritten.push(kept.remove(place));
        }
        [rewritten, kept]
    }
}

impl Repository {
    fn put(&self, key: &str, content: &[u8], spec: Spec, file_type: FileType) -> Result<u64> {
        let file = wrapped(content, spec, file_type)?;
        self.root.join(key).put(&file, true).map(|()| file.len() as u64)
    }

    /// Gives staged objects their names as chunks.
    fn adopt(&self, staged: ChunkSet) -> Result<Vec<(ChunkIndices, ChunkPayload)>> {
        let adopt = |(coords, from, length): (Vec<u32>, Location, u64)| {
            let id = ChunkId::random();
            from.transfer_to(&self.root.join(&format!("chunks/{id}")), length)?;
            Ok((ChunkIndices(coords), ChunkPayload::Ref(ChunkRef { id, offset: 0, length })))
        };
        let threads = if self.root.store.is_remote() { REQUESTS_IN_FLIGHT.min(staged.len()).max(1) } else { 1 };
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().map_err(std::io::Error::other)?;
        pool.install(|| staged.into_par_iter().map(adopt).collect())
    }

    fn write_array(
        &self,
        base: &Tree,
        node: &mut NodeSnapshot,
        array: ArrayChunks,
        written: &mut Written,
    ) -> Result<()> {
        let ([rewritten, mut manifests], bands) = (array.split(manifests_of(node)), array.bands());
        let mut chunks = self.adopt(array.staged)?;
        let changed = written.chunks.entry(node.id.clone()).or_default();
        changed.extend(chunks.iter().map(|(coords, _)| coords.clone()));
        base.visit_chunks(&node.id, &rewritten, |coords, payload| {
            match &array.replaced {
                Some((axis, numbers)) if numbers.binary_search(&coords.0[*axis]).is_err() => {
                    chunks.push((coords, payload))
                }
                _ => drop(changed.insert(coords)),
            }
            Ok(true)
        })?;
        let mut by_band = BTreeMap::<u32, Vec<ChunkInfo>>::new();
        chunks.sort_by(|one, other| one.0.cmp(&other.0));
        for (coord, payload) in chunks {
            let band = bands.map_or(0, |(axis, len)| coord.0[axis] / len);
            by_band.entry(band).or_default().push(ChunkInfo { node: node.id.clone(), coord, payload });
        }
        for (band, chunks) in by_band {
            let Some(manifest) =
                Manifest::from_sorted_vec(&ManifestId::random(), chunks, None).map_err(library_error)?
            else {
                continue;
            };
            let size =
                self.put(&format!("manifests/{}", manifest.id()), manifest.bytes(), base.0.spec, FileType::Manifest)?;
            written.manifests.insert(manifest.id(), ManifestFileInfo::new(&manifest, size));
            let extent = |(own, &(_, count)): (usize, &(u64, u32))| match bands {
                Some((axis, len)) if axis == own => band * len..count.min((band * len).saturating_add(len)),
                _ => 0..count,
            };
            let extents = ManifestExtents::from_ranges_iter(array.shape.iter().enumerate().map(extent));
            manifests.push(ManifestRef { object_id: manifest.id(), extents });
        }
        let name = |name: Option<String>| name.map_or(DimensionName::NotSpecified, DimensionName::Name);
        node.node_data = NodeData::Array {
            shape: ArrayShape::new(array.shape)
                .ok_or_else(|| Error::data("Icechunk cannot hold an array of this shape"))?,
            dimension_names: array.dimensions.map(|names| names.into_iter().map(name).collect()),
            manifests,
        };
        Ok(())
    }

    /// Writes the snapshot that follows `tip`, and its log.
    fn write_snapshot(
        &self,
        tip: &Tree,
        nodes: BTreeMap<String, NodeSnapshot>,
        written: &Written,
        message: &str,
    ) -> Result<Snapshot> {
        let (spec, old) = (tip.0.spec, &tip.0.nodes);
        let used = BTreeSet::from_iter(nodes.values().flat_map(manifests_of).map(|own| &own.object_id));
        let info = |id| written.manifests.get(id).or(tip.0.manifests.get(id).map(|(info, _)| info)).cloned();
        // Readers search the nodes in the order of their paths as text, which is that of `nodes`.
        let sorted = nodes.values().cloned();
        let (parent, manifests) =
            ((spec == Spec::V1).then(|| tip.0.id.clone()), used.into_iter().filter_map(info).collect());
        let snapshot = Snapshot::from_iter(None, parent, spec, message, None, manifests, None, sorted.map(Ok))
            .map_err(library_error)?;

        // The ids of the groups or the arrays in `one` that `other` lacks, or that it has with other metadata.
        let ids = |[one, other]: [&BTreeMap<String, NodeSnapshot>; 2], is_updated: bool, is_group: bool| {
            let counts =
                |(path, node): &(&String, &NodeSnapshot)| match other.get(*path).filter(|own| own.id == node.id) {
                    _ if is_group != (node.node_data == NodeData::Group) => false,
                    Some(own) => is_updated && own.user_data != node.user_data,
                    None => !is_updated,
                };
            BTreeSet::from_iter(one.iter().filter(counts).map(|(_, node)| node.id.clone())).into_iter()
        };
        let (forward, back) = ([&nodes, old], [old, &nodes]);
        let log = TransactionLog::new_from_parts(
            &snapshot.id(),
            ids(forward, false, true),
            ids(forward, false, false),
            ids(back, false, true),
            ids(back, false, false),
            ids(forward, true, true),
            ids(forward, true, false),
            written.chunks.iter().map(|(id, coords)| (id.clone(), coords.iter().cloned())),
            std::iter::empty(),
        );
        self.put(&format!("transactions/{}", snapshot.id()), log.bytes(), spec, FileType::TransactionLog)?;
        self.put(&format!("snapshots/{}", snapshot.id()), snapshot.bytes(), spec, FileType::Snapshot)?;
        Ok(snapshot)
    }

    /// The content of the pointer once the branch is at `snapshot`. Version 2 also keeps a copy of the old one.
    fn moved(&self, pointer: &Pointer, branch: &str, tip: &Tree, snapshot: &Snapshot) -> Result<Vec<u8>> {
        /// The year 3000 in milliseconds. The copies are numbered back from it, so that the latest is listed first.
        const FAR_FUTURE: i64 = 32_503_680_000_000;
        let (Some(info), Some(content)) = (&pointer.info, &pointer.content) else {
            return Ok(serde_json::json!({"snapshot": snapshot.id().to_string()}).to_string().into());
        };
        let status = info.status().map_err(library_error)?;
        if status.availability != RepoAvailability::Online {
            return Err(Error::data("the repository is set to be read-only"));
        }
        let own = SnapshotInfo {
            parent_id: Some(tip.0.id.clone()),
            ..SnapshotInfo::from_snapshot_file(snapshot).map_err(library_error)?
        };
        let copy = format!("{INFO}.{:014}.{}", FAR_FUTURE - own.flushed_at.timestamp_millis(), ChunkId::random());
        let update = UpdateType::NewCommitUpdate { branch: branch.to_owned(), new_snap_id: snapshot.id() };
        let info = info
            .add_snapshot(Spec::V2, own, Some(branch), update, None, &copy, UPDATES_PER_FILE)
            .map_err(library_error)?;
        self.root.join(&format!("overwritten/{copy}")).put(content, true)?;
        wrapped(info.bytes(), Spec::V2, FileType::RepoInfo)
    }

    /// Makes a repository whose branch `main` is empty, unless another run has done so.
    fn create(&self, pointer: &Pointer, sync: &dyn Fn() -> Result<()>) -> Result<()> {
        let first = Snapshot::initial(Spec::V1).map_err(library_error)?;
        let file = self.root.join(&format!("snapshots/{}", first.id()));
        file.swap(None, &wrapped(first.bytes(), Spec::V1, FileType::Snapshot)?)?;
        sync()?;
        self.root.join(&pointer.key).swap(None, &self.moved(pointer, "", &Tree::empty(self), &first)?).map(drop)
    }

    /// Whether one of these snapshots lies between `base` and `tip`.
    fn descends_from(&self, pointer: &Pointer, tip: &Tree, base: &Tree, ids: &[SnapshotId]) -> Result<bool> {
        if let Some(info) = &pointer.info {
            return Ok(ids.iter().any(|id| info.find_snapshot(id).is_ok()));
        }
        let mut next = Some(tip.0.id.clone()).filter(|_| !ids.is_empty());
        while let Some(id) = next.filter(|id| *id != base.0.id) {
            if ids.contains(&id) {
                return Ok(true);
            }
            next = Tree::load(self, &id, pointer)?.0.parent.clone();
        }
        Ok(false)
    }

    /// Commits changes that were made against `base`. `around` gives the groups above them, as the tip needs them.
    /// `take_turn` gives what keeps other runs from committing for as long as it lives.
    pub fn commit<Turn>(
        &self,
        (branch, base): (&str, &Tree),
        Changes { path, replaces, nodes, message }: Changes,
        around: impl Fn(&Tree) -> Result<Vec<(String, Vec<u8>)>>,
        take_turn: impl FnOnce() -> Result<Turn>,
        fsync: bool,
    ) -> Result<()> {
        let sync = || if fsync { self.root.blame(self.root.store.sync()) } else { Ok(()) };
        let mut written = Written::default();
        for (path, (document, array)) in nodes {
            let mut node = node(&path, base.0.nodes.get(&path).filter(|_| !replaces), document)?;
            if let Some(array) = array {
                self.write_array(base, &mut node, array, &mut written)?;
            }
            written.nodes.insert(path, node);
        }
        let (_turn, mut attempts) = (take_turn()?, Vec::new());
        for _ in 0..MOST_TRIES {
            let pointer = self.pointer(branch)?;
            let tip = match self.tip_at(&pointer, branch)? {
                // A request that is repeated after its answer was lost finds its own work.
                Some(tip) if self.descends_from(&pointer, &tip, base, &attempts)? => return Ok(()),
                Some(tip) => tip,
                None if branch == super::address::MAIN && pointer.info.is_none() => {
                    self.create(&pointer, &sync)?;
                    continue;
                }
                None => return Err(Error::data(format!("the branch {branch:?} has gone, so nothing was committed"))),
            };
            check_rebase(base, &tip, &path)?;
            let mut nodes = tip.0.nodes.clone();
            nodes.retain(|own, _| !replaces || relative(own, &path).is_none());
            for (path, document) in around(&tip)? {
                nodes.insert(path.clone(), node(&path, tip.0.nodes.get(&path), document)?);
            }
            nodes.extend(written.nodes.clone());
            let snapshot = self.write_snapshot(&tip, nodes, &written, &message)?;
            let moved = self.moved(&pointer, branch, &tip, &snapshot)?;
            attempts.push(snapshot.id());
            sync()?;
            if self.root.join(&pointer.key).swap(pointer.content.as_deref(), &moved)? {
                return sync();
            }
        }
        Err(Error::data(format!("other commits came first {MOST_TRIES} times, so nothing was committed; run it again")))
    }
}

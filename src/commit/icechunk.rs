//! An output in an Icechunk repository. Its objects are staged as plain Zarr, and then become one commit.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use serde_json::json;
use zarr_convert_kernels::error::{Error, Result};

use super::bucket::keys_in;
use super::lease::Lease;
use super::{Commit, Destination, NodeChange, Resize, Share, Transaction, for_output};
use crate::conventions::ome;
use crate::exec::Monitor;
use crate::store::icechunk::{ArrayChunks, Changes, Repository, RepositoryPath, Tree};
use crate::store::{Depth, Location, Opener, WORK_DIR_SUFFIX, ancestors, is_stray, join, relative, split};
use crate::zarr::format::{ArrayMeta, Attributes, Format, json};
use crate::zarr::{Document, Group};

const STAGING_PREFIX: &str = "staging-";
/// After this long, a run that waits to commit asks whether the runs ahead of it are alive.
const CALM_WAIT: Duration = Duration::from_secs(3);
const LONGEST_WAIT: Duration = Duration::from_secs(600);
const DOCUMENT: &str = "zarr.json";
/// The folders that a run makes before a new repository has its first snapshot.
const OWN_FOLDERS: [&str; 4] = ["chunks", "manifests", "snapshots", "refs"];

pub(super) struct IcechunkCommit {
    repository: Repository,
    branch: String,
    /// The branch as the run found it, which `destination` shows.
    base: Tree,
    destination: Destination,
    /// The transaction of a Zarr output in the repository's folder. It holds the lock and the work, and never publishes.
    staging: Box<dyn Transaction>,
    /// The folder of the leases by which runs in a bucket take turns to commit.
    leases: Location,
    appends: bool,
    warnings: Vec<String>,
}

type Nodes = BTreeMap<String, (Vec<u8>, Option<ArrayChunks>)>;

fn array_chunks(meta: &ArrayMeta, replaced: Option<(usize, Vec<u32>)>) -> Result<ArrayChunks> {
    let count = |range: &std::ops::Range<u64>| {
        u32::try_from(range.end).map_err(|_| Error::data("Icechunk holds under 2^32 chunks along an axis"))
    };
    let counts = meta.object_grid().iter().map(count).collect::<Result<Vec<_>>>()?;
    Ok(ArrayChunks {
        shape: meta.shape.iter().copied().zip(counts).collect(),
        dimensions: meta.dimensions.clone(),
        replaced,
        staged: Vec::new(),
    })
}

/// Refuses a new repository in a Zarr group, as replacing that group would remove it.
fn check_outside_zarr(opener: &Opener, path: &RepositoryPath) -> Result<()> {
    let mut plain = for_output(opener.output(&path.typed(""))?);
    plain.find_parent_groups()?;
    match plain.destination().parents.first() {
        Some(parent) => {
            Err(Error::usage(format!("a repository cannot be made inside the Zarr group {}", parent.location)))
        }
        None => Ok(()),
    }
}

impl IcechunkCommit {
    /// Waits until no other run commits. Some servers ignore the conditions of a write, so those alone are not enough.
    fn take_turn(&self) -> Result<Option<Lease>> {
        let (started, monitor) = (Instant::now(), Monitor::default());
        while self.leases.store.is_remote() {
            let lease = Lease::announce(&self.leases, None, &monitor)?;
            if lease.is_alone(&self.leases)?
                || (started.elapsed() > CALM_WAIT && lease.wait_for_others(&self.leases, None, &monitor)?)
            {
                return Ok(Some(lease));
            }
            drop(lease);
            if started.elapsed() > LONGEST_WAIT {
                return Err(super::busy(&self.destination));
            }
            // Runs that have met wait for different times.
            std::thread::sleep(Duration::from_millis(
                RandomState::new().hash_one(0) % 500 + started.elapsed().as_millis() as u64 / 8,
            ));
        }
        Ok(None)
    }

    /// Where the first part of a job records the snapshot that it found.
    fn base_record(&self, digest: &str) -> Location {
        self.destination.work_dir.join(&format!("base-{digest}"))
    }

    /// The snapshot that the job began with, which for parts may be older than this run's.
    fn first_base(&self, digest: &str) -> Result<Tree> {
        match self.base_record(digest).get(64)?.map(|id| String::from_utf8_lossy(&id).into_owned()) {
            Some(id) if id != self.base.id() => self.repository.resolve(&id),
            _ => Ok(self.base.clone()),
        }
    }

    pub fn open(opener: &Opener, path: &RepositoryPath, is_append: bool) -> Result<Self> {
        let (reader, branch) = (opener.of_output(), path.reference().to_owned());
        let name =
            format!("{STAGING_PREFIX}{:016x}", xxhash_rust::xxh3::xxh3_64(join(&branch, &path.inside).as_bytes()));
        let (staging, repository) = (for_output(opener.output(&path.typed(&name))?), Repository::open(&reader, path)?);
        let root = &repository.root;
        let is_ours = |name: &str| name.starts_with(STAGING_PREFIX) || is_stray(name) || OWN_FOLDERS.contains(&name);
        let base = match root.blame(repository.tip(&branch))? {
            Some(tip) => tip,
            None if branch != "main" => {
                return Err(Error::usage(format!(
                    "it has no branch {branch:?}; only branches are written to, and icechunk makes them"
                ))
                .at(root));
            }
            None if root.path().is_some_and(|own| own.is_file())
                || !root.list(Depth::Children, |entry| Ok(is_ours(entry.key)))? =>
            {
                return Err(Error::usage(format!(
                    "{root} exists and is not an Icechunk repository, so it is never replaced"
                )));
            }
            None => {
                check_outside_zarr(opener, path)?;
                Tree::empty(&repository)
            }
        };
        let leases = root.join(&format!("{STAGING_PREFIX}commit"));
        let out = base.store(&reader, path)?.join(&path.inside);
        let destination = Destination {
            work_dir: staging.destination().work_dir.clone(),
            is_versioned: true,
            ..Destination::new(out, String::new())
        };
        let appends = is_append && destination.holds(|name| name != DOCUMENT)?;
        Ok(Self { repository, branch, base, destination, staging, leases, appends, warnings: Vec::new() })
    }

    /// Adds the staged objects in `data` to their arrays. `metas` has each array's path in `data`.
    fn add_chunks(&mut self, data: &Location, metas: &BTreeMap<String, ArrayMeta>, nodes: &mut Nodes) -> Result<()> {
        data.list(Depth::AllWithStamps, |entry| {
            let (folder, name) = split(entry.key);
            if entry.is_folder || is_stray(entry.key) || name == DOCUMENT {
                return Ok(true);
            }
            let chunk = ancestors(folder).find_map(|path| metas.get_key_value(path)).and_then(|(path, meta)| {
                let coords = meta.keys.parse(relative(entry.key, path)?, meta.shape.len())?;
                Some((nodes.get_mut(&join(&self.destination.out.key, path))?.1.as_mut()?, coords))
            });
            match (chunk, entry.stamp) {
                (Some((array, coords)), Some(stamp)) => {
                    let mut coords = Vec::from_iter(coords.iter().map(|&place| place as u32));
                    if let Some((axis, numbers)) = &array.replaced {
                        coords[*axis] = numbers[coords[*axis] as usize];
                    }
                    array.staged.push((coords, data.join(entry.key), stamp.size));
                }
                _ => self.warnings.push(format!("the file {} is no array, and is left out", entry.key)),
            }
            Ok(true)
        })?;
        Ok(())
    }

    /// The nodes of a whole output, which is finished in `data`.
    fn whole(&mut self, data: &Location) -> Result<Nodes> {
        let (mut paths, mut nodes, mut metas) = (Vec::new(), Nodes::new(), BTreeMap::new());
        data.list(Depth::All, |entry| {
            paths.extend(Some(split(entry.key)).filter(|(_, name)| *name == DOCUMENT).map(|(path, _)| path.to_owned()));
            Ok(true)
        })?;
        for (path, found) in
            paths.iter().zip(Document::read_each(&Vec::from_iter(paths.iter().map(|path| data.join(path)))))
        {
            let Document { mut main, is_array, .. } =
                found?.ok_or_else(|| Error::data("it has gone").at(data.join(path)))?;
            let meta = is_array.then(|| ArrayMeta::from_v3(&main)).transpose()?;
            // Icechunk has its own index of nodes, and one form of keys.
            if let Some(keys) = main.get_mut("chunk_key_encoding") {
                *keys = json!({"name": "default", "configuration": {"separator": "/"}});
            }
            main.as_object_mut().map(|own| own.shift_remove("consolidated_metadata"));
            let array = meta.as_ref().map(|meta| array_chunks(meta, None)).transpose()?;
            nodes.insert(join(&self.destination.out.key, path), (json::to_bytes(&main), array));
            metas.extend(meta.map(|meta| (path.clone(), meta)));
        }
        self.add_chunks(data, &metas, &mut nodes).map(|()| nodes)
    }

    /// The nodes that an append changes. Their new objects are in `data`.
    fn grown(&mut self, data: &Location, resize: &Resize) -> Result<Nodes> {
        let (mut nodes, mut metas) = (Nodes::new(), BTreeMap::new());
        for change @ NodeChange { path, tail, .. } in &resize.changes {
            let node = self.destination.out.join(path);
            let mut document = Document::read(&node)?.ok_or_else(|| Error::data("it has gone").at(&node))?;
            change.apply_to(&mut document);
            let replaced = tail.as_ref().map(|tail| (tail.axis, tail.objects.iter().map(|&own| own as u32).collect()));
            let array =
                replaced.map(|own| array_chunks(&ArrayMeta::from_v3(&document.main)?, Some(own))).transpose()?;
            nodes.insert(node.key, (json::to_bytes(&document.main), array));
            metas.extend(tail.as_ref().map(|tail| (path.clone(), (*tail.meta).clone())));
        }
        self.add_chunks(data, &metas, &mut nodes).map(|()| nodes)
    }

    /// The groups above the output that `tip` lacks, and the list of an image's labels if the output is one.
    fn groups_above(&self, tip: &Tree, is_image: bool) -> Result<Vec<(String, Vec<u8>)>> {
        let (path, mut groups) = (&self.destination.out.key, Vec::new());
        for above in ancestors(path).skip(1) {
            let lists_output = is_image && above == split(path).0 && self.destination.labelled_image().is_some();
            let attributes = match tip.document(above) {
                Some(_) if !lists_output => continue,
                Some(document) => json::parse(document)?["attributes"].as_object().cloned().unwrap_or_default(),
                None => Attributes::new(),
            };
            let mut group = Group {
                path: String::new(),
                format: Format::V3,
                attributes: attributes.into(),
                is_consolidated: false,
            };
            if lists_output {
                ome::list_label(&mut group, split(path).1);
            }
            groups.push((above.to_owned(), json::to_bytes(&group.document().main)));
        }
        Ok(groups)
    }

    /// Removes the staged objects, and then the work folder with the lock.
    fn clean_up(&mut self) -> Result<()> {
        let Destination { out, work_dir, .. } = self.staging.destination();
        if out.store.is_remote() {
            out.remove_each(&keys_in(out, |key| relative(key, WORK_DIR_SUFFIX).is_none())?)?;
            work_dir.remove_all()?;
        }
        self.staging.abandon(true);
        Ok(())
    }
}

impl Transaction for IcechunkCommit {
    fn destination(&self) -> &Destination {
        &self.destination
    }

    fn appends(&self) -> bool {
        self.appends
    }

    fn find_parent_groups(&mut self) -> Result<()> {
        self.destination.find_parent_groups(|_| true)
    }

    /// A commit destroys nothing.
    fn check_input_survives(&self, _input: &Location) -> Result<()> {
        Ok(())
    }

    fn check_free(&self, overwrite: bool) -> Result<bool> {
        let out = &self.destination.out;
        let is_taken = match Document::read(out)? {
            Some(node) => {
                node.is_array || !node.attributes().is_empty() || self.destination.holds(|name| name != DOCUMENT)?
            }
            None => false,
        };
        if is_taken && !self.appends && !overwrite {
            return Err(Error::usage(format!("{out} exists; add --overwrite to replace it in a new commit")));
        }
        Ok(is_taken && !self.appends)
    }

    fn lock(&mut self, team: Option<&str>, monitor: &Monitor) -> Result<()> {
        self.staging.lock(team, monitor).map_err(|error| {
            let (own, shown) = (self.staging.destination().out.to_string(), self.destination.out.to_string());
            error.reword(|why| why.replace(&own, &shown))
        })
    }

    /// Runs on different nodes meet only in their commits.
    fn lock_for_member(&mut self, _monitor: &Monitor) -> Result<()> {
        Ok(())
    }

    fn data(&self, digest: &str) -> Location {
        self.staging.data(digest)
    }

    fn keeps_work(&self) -> bool {
        !self.appends
    }

    fn shares_keys(&self) -> bool {
        self.staging.shares_keys()
    }

    fn begin(&self, share: Share, digest: &str, _may_replace: bool) -> Result<()> {
        self.staging.begin(share, digest, true)?;
        let record = self.base_record(digest);
        match share {
            Share::Whole => record.remove(),
            _ if record.get(64)?.is_some() => Ok(()),
            _ => record.put(self.base.id().as_bytes(), true),
        }
    }

    fn clear(&self) -> Result<()> {
        self.staging.clear()
    }

    fn finish_part(&self, journal: &super::journal::Journal, done: &Location) -> Result<()> {
        self.staging.finish_part(journal, done)
    }

    fn check_held(&self) -> Result<()> {
        self.staging.check_held()
    }

    fn publish(&mut self, commit: &Commit) -> Result<()> {
        let path = self.destination.out.key.clone();
        let (nodes, verb) = match commit.resize {
            Some(resize) => (
                self.grown(&self.data(&commit.identity.digest), resize)?,
                if resize.replaced.is_some() { "Update" } else { "Append to" },
            ),
            None => (self.whole(&(commit.finish)()?)?, "Write"),
        };
        self.check_held()?;
        let top = nodes.get(&path).map(|(document, _)| json::parse(document)).transpose()?.unwrap_or_default();
        let is_image = commit.resize.is_none() && top["attributes"].as_object().is_some_and(ome::is_image);
        if !nodes.is_empty() {
            let message = format!("{verb} /{path} with zarr-convert {}", env!("CARGO_PKG_VERSION"));
            let changes = Changes { path, replaces: commit.resize.is_none(), nodes, message };
            let done = self.repository.commit(
                (&self.branch, &self.first_base(&commit.identity.digest)?),
                changes,
                |tip| self.groups_above(tip, is_image),
                || self.take_turn(),
                commit.fsync,
            );
            if let Err(error) = self.destination.out.blame(done) {
                self.clean_up().ok();
                return Err(error);
            }
        }
        let leftover = self.clean_up().err();
        self.warnings
            .extend(leftover.map(|why| format!("the commit is made, but its work folder could not be removed: {why}")));
        Ok(())
    }

    fn abandon(&mut self, has_written: bool) {
        self.staging.abandon(has_written);
    }

    fn warnings(&self) -> Vec<String> {
        [self.warnings.clone(), self.staging.warnings()].concat()
    }

    fn displacement(&self) -> Option<Error> {
        self.staging.displacement()
    }
}

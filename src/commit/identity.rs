//! What makes two runs the same job on the same inputs, so that one may use the other's work.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::time::UNIX_EPOCH;

use xxhash_rust::xxh3::{Xxh3, xxh3_128};
use zarr_convert_kernels::error::Result;

use crate::dataset::Dataset;
use crate::expr::{Node, Source};
use crate::plan::PhysicalPlan;
use crate::source::{InputFile, Sources};
use crate::store::{Depth, Location};
use crate::zarr::format::json;

pub(crate) struct Identity {
    /// The flags that decide the result, as typed.
    pub command: String,
    /// A digest of the command, the inputs' metadata, which of their objects exist, and the outputs' metadata.
    pub digest: String,
    /// When planning began, in nanoseconds since 1970.
    pub started: i64,
    /// The arrays, stores and files that are read.
    pub inputs: Vec<Location>,
    /// The inputs that are Zarr, whose chunks can change with no trace in the digest.
    folders: Vec<Location>,
    /// True if any change to an input shows in the digest or in [`Self::changed_since`]. A remote file has no age, and a
    /// store that is not listed may lose a chunk unseen.
    pub shows_every_change: bool,
}

/// The size of a file, and on a disk when it last changed.
fn file_stamp(file: &InputFile) -> String {
    let found = file.location.path().and_then(|path| path.metadata().ok());
    format!("{} {:?}", file.size, found.map(|found| (found.ctime(), found.ctime_nsec())))
}

impl Identity {
    pub fn new(command: &str, has_history: bool, plan: &PhysicalPlan, started: i64) -> Self {
        let (mut hash, mut inputs, mut files, mut folders) =
            (Xxh3::new(), BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        for source in &plan.operands {
            let Some((location, meta)) = source.input() else { continue };
            // Locations are hashed in the order of use, because inputs of one name may change places.
            hash.update(location.absolute().as_bytes());
            inputs.insert(location.absolute(), (location, meta, source.listing()));
            files.extend(source.files().iter().map(|file| (file.location.absolute(), file)));
            folders.extend(source.stores().into_iter().map(|store| (store.absolute(), store.clone())));
        }
        for file in files.values() {
            hash.update(file_stamp(file).as_bytes());
        }
        // The stores that a concatenation is made of are hashed too.
        folders.keys().filter(|store| !inputs.contains_key(*store)).for_each(|store| hash.update(store.as_bytes()));
        hash.update(command.as_bytes());
        for (location, _, listing) in inputs.values() {
            // Putting another store in an input's place changes no file in it, but its metadata is of another age.
            let age = |name| location.join(name).path()?.metadata().ok()?.modified().ok();
            if let Some(age) = ["zarr.json", ".zarray"].into_iter().find_map(age) {
                hash.update(&age.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos().to_le_bytes());
            }
            listing.iter().flat_map(|listing| &listing.objects).for_each(|object| hash.update(&object.to_le_bytes()));
        }
        inputs.values().for_each(|(_, meta, _)| hash.update(&meta.fingerprint(has_history)));
        plan.outputs.iter().for_each(|output| hash.update(&output.array.fingerprint(has_history)));
        // Work that did not count a watched value cannot tell whether the output holds it.
        plan.outputs.iter().filter_map(|output| output.watched).for_each(|watched| hash.update(watched.bytes()));
        let is_listed = |store: &String| inputs.get(store).is_some_and(|(.., listing)| listing.is_some());
        let shows_every_change =
            folders.keys().all(is_listed) && files.values().all(|file| file.location.path().is_some());
        // Joined inputs have a location of their own making, so what is read is listed in its place.
        let inputs = folders.values().chain(files.values().map(|file| &file.location)).cloned().collect();
        Self {
            command: command.to_owned(),
            digest: format!("{:032x}", hash.digest128()),
            started,
            shows_every_change,
            inputs,
            folders: folders.into_values().collect(),
        }
    }

    /// The identity of the job under one version of the rules of meaning, if its values depend on them.
    pub fn under_rules(self, version: Option<u32>) -> Self {
        let Some(version) = version else { return self };
        Self { digest: format!("{:032x}", xxh3_128(format!("{} {version}", self.digest).as_bytes())), ..self }
    }

    /// The identity of a scan. Which values it sees also depends on what planning has read: the metadata of all the
    /// inputs, and their coordinates, as under `--sel`.
    pub fn with_descriptions(&self, datasets: &[Dataset], sources: &Sources) -> Self {
        let (mut hash, mut folders, mut shows_every_change) =
            (Xxh3::new(), self.folders.clone(), self.shows_every_change);
        hash.update(self.digest.as_bytes());
        for group in datasets.iter().flat_map(|dataset| dataset.groups.values()) {
            hash.update(&json::to_bytes(&(*group.attributes).clone().into()));
        }
        for (_, variable) in datasets.iter().flat_map(|dataset| &dataset.variables) {
            hash.update(&variable.encoding.fingerprint(false));
            hash.update(&json::to_bytes(&(*variable.inherited).clone().into()));
            let Node::Load { source: Source::Input(source), .. } = variable.node else { continue };
            for file in sources[source].files() {
                hash.update(file_stamp(file).as_bytes());
                shows_every_change &= file.location.path().is_some();
            }
            // Labels in NetCDF-3's rows of characters have two dimensions.
            if variable.dims.len() <= 1 || (variable.dims.len() == 2 && variable.cf.is_none()) {
                folders.extend(sources[source].stores().into_iter().cloned());
            }
        }
        let (command, inputs, digest) =
            (self.command.clone(), self.inputs.clone(), format!("{:032x}", hash.digest128()));
        Self { command, digest, started: self.started, inputs, folders, shows_every_change }
    }

    /// An input that has changed since `moment`. Asking each file's age is slow, so only a run that
    /// builds on another's work does it.
    pub fn changed_since(&self, moment: i64) -> Result<Option<String>> {
        let mut changed = None;
        for input in &self.folders {
            input.list(Depth::AllWithStamps, |entry| {
                if !entry.is_folder
                    && !crate::store::is_stray(entry.key)
                    && entry.stamp.is_some_and(|stamp| stamp.changed > moment)
                {
                    changed = Some(input.join(entry.key).to_string());
                }
                Ok(changed.is_none())
            })?;
        }
        Ok(changed)
    }
}

//! An output of whole files in one folder. On a disk each is made in a work folder and renamed into place. In a bucket
//! an upload appears only when it is complete.
//!
//! A record lists each batch of files from before the first of them appears until the job ends. It lets the same command
//! replace them after a kill, and tells `--resume` and `--finalize` which are finished.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Buffer;

use super::destination::JOURNALS;
use super::folder::Folder;
use super::staging::TemporaryFolder;
use super::{Identity, Safety, Share, Transaction};
use crate::exec::Monitor;
use crate::output::FileRegistration;
use crate::store::{ByteRange, Depth, Location, Opener, Probe, WORK_DIR_SUFFIX, join, split};

/// The version of the record's format, which docs/safety.md describes.
const VERSION: u64 = 1;
const RECORD_SUFFIX: &str = ".files.json";
const MOST_RECORD_BYTES: u64 = 1 << 28;
/// The bytes at the start of a file that show its format.
const MAGIC_BYTES: u64 = 512;

#[derive(Serialize, Deserialize)]
struct BatchRecord {
    version: u64,
    command: String,
    digest: String,
    /// When the run began, in nanoseconds since 1970.
    started: i64,
    files: Vec<String>,
    /// The size of each file. Empty until all are in place.
    sizes: Vec<u64>,
    /// The inode of the new file, if it replaces an input.
    in_place: Option<u64>,
}

pub(crate) struct FileSet {
    /// The folder that the files' paths start from.
    pub folder: Location,
    /// The one file, or a name in `folder` that stands for all.
    anchor: Location,
    work_dir: Location,
    /// The lock, on a disk.
    lock: Option<Folder>,
    format: &'static FileRegistration,
    command: String,
    safety: Safety,
    share: Share,
    /// False for one file in a bucket, of which no run can leave a part.
    keeps_records: bool,
    /// The records of this command's earlier runs and other parts.
    records: Vec<BatchRecord>,
    /// For a bucket: a folder on a disk, and what removes it.
    temporary: Option<(Location, TemporaryFolder)>,
}

fn size_of(file: &Location) -> Result<Option<u64>> {
    Ok(match file.probe(ByteRange::Range(0..0), &mut Buffer::default())? {
        Probe::Found(size) => Some(size),
        _ => None,
    })
}

impl FileSet {
    pub fn new(
        anchor: Location,
        is_pattern: bool,
        format: &'static FileRegistration,
        (command, safety, share): (&str, Safety, Share),
    ) -> Self {
        let (folder, name) = split(&anchor.key);
        let lock = anchor.store.disk().map(|_| Folder::new(anchor.clone()));
        let beside =
            || Location { store: anchor.store.clone(), key: join(folder, &format!(".{name}{WORK_DIR_SUFFIX}")) };
        Self {
            folder: Location { store: anchor.store.clone(), key: folder.to_owned() },
            work_dir: lock.as_ref().map_or_else(beside, |lock| lock.destination().work_dir.clone()),
            keeps_records: lock.is_some() || is_pattern || share != Share::Whole,
            anchor,
            lock,
            format,
            command: command.to_owned(),
            safety,
            share,
            records: Vec::new(),
            temporary: None,
        }
    }

    /// The path in the folder of an output that is one file.
    pub fn only_name(&self) -> &str {
        split(&self.anchor.key).1
    }

    /// The folder on a disk for temporary data, unless a flag names another.
    pub fn temp_dir(&self) -> Option<PathBuf> {
        self.work_dir.path()
    }

    /// Keeps other runs out, and reads what this command's earlier runs recorded.
    pub fn lock(&mut self, monitor: &Monitor) -> Result<()> {
        if let Some(lock) = &mut self.lock {
            lock.lock(matches!(self.share, Share::Part { .. }).then_some(&self.command), monitor)?;
        }
        self.read_records()?;
        self.staging().map_or(Ok(()), |staging| staging.remove_all())
    }

    fn record_keys(&self) -> Result<Vec<String>> {
        let mut keys = Vec::new();
        if self.keeps_records {
            self.work_dir.join(JOURNALS).list(Depth::Children, |entry| {
                keys.extend(entry.key.ends_with(RECORD_SUFFIX).then(|| entry.key.to_owned()));
                Ok(true)
            })?;
        }
        Ok(keys)
    }

    pub fn read_records(&mut self) -> Result<()> {
        let journals = self.work_dir.join(JOURNALS);
        let read = |key: &String| {
            let bytes = journals.join(key).get(MOST_RECORD_BYTES)?;
            match bytes.and_then(|bytes| serde_json::from_slice::<BatchRecord>(&bytes).ok()) {
                Some(record) if record.version != VERSION => {
                    Err(Error::data("a later release wrote it").at(journals.join(key)))
                }
                record => Ok(record),
            }
        };
        let own = Vec::from_iter(self.record_keys()?.into_iter().filter(|key| key.starts_with(&self.record_prefix())));
        self.records = own.par_iter().map(read).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
        Ok(())
    }

    fn record_prefix(&self) -> String {
        format!("{:016x}.", xxh3_64(self.command.as_bytes()))
    }

    /// Whether a killed run of this command has already put its result in the place of its input.
    pub fn has_converted_input(&self) -> Result<bool> {
        let is_converted =
            self.records.iter().any(|record| record.in_place.is_some() && record.in_place == self.anchor.inode());
        self.sidecars(self.only_name()).filter(|_| is_converted).try_for_each(|sidecar| sidecar.remove())?;
        Ok(is_converted)
    }

    fn sidecars(&self, name: &str) -> impl Iterator<Item = Location> {
        self.format.sidecars.iter().map(move |ending| self.folder.join(&format!("{name}{ending}")))
    }

    /// The files that runs of this job have finished, from inputs that have not changed since.
    pub fn finished(&self, identity: &Identity) -> Result<HashSet<String>> {
        let own = Vec::from_iter(self.records.iter().filter(|record| record.digest == identity.digest));
        let Some(started) = own.iter().map(|record| record.started).min() else { return Ok(HashSet::new()) };
        if identity.changed_since(started)?.is_some() {
            return Ok(HashSet::new());
        }
        let sizes = HashMap::<_, _>::from_iter(own.iter().flat_map(|record| record.files.iter().zip(&record.sizes)));
        let is_whole = |(name, size): (&String, &u64)| {
            Ok((size_of(&self.folder.join(name))? == Some(*size)).then(|| name.clone()))
        };
        Ok(sizes.into_par_iter().map(is_whole).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }

    /// Refuses to replace an input, but for the one file of an output on a disk. Returns true for that.
    pub fn check_inputs_survive(&self, names: &[&str], inputs: &[Location]) -> Result<bool> {
        let places = HashSet::<String>::from_iter(names.iter().map(|name| self.folder.join(name).absolute()));
        let is_replaced = |input: &&Location| {
            std::path::Path::new(&input.absolute())
                .ancestors()
                .any(|above| above.to_str().is_some_and(|own| places.contains(own)))
        };
        match inputs.iter().find(is_replaced) {
            None => Ok(false),
            Some(_) if self.lock.is_some() && names == [self.only_name()] && self.share == Share::Whole => Ok(true),
            Some(input) => {
                Err(Error::usage(format!("the output would replace the input {input}; choose another place")))
            }
        }
    }

    /// Refuses to replace what is there, unless it is of the output's format and that is asked for.
    pub fn check_free(&self, names: &[&str]) -> Result<()> {
        let own = HashSet::<&str>::from_iter(self.records.iter().flat_map(|record| &record.files).map(String::as_str));
        let check = |name: &&str| {
            let (file, may_replace) = (self.folder.join(name), self.safety.overwrite || own.contains(name));
            if file.path().is_some_and(|path| path.is_dir()) {
                return Err(Error::usage(format!(
                    "{file} is a folder; remove it, or add --format zarr if it is a store to replace"
                )));
            }
            let Some(size) = size_of(&file)? else {
                // Readers would take an old sidecar to describe the new file.
                for sidecar in self.sidecars(name).filter(|_| !may_replace) {
                    if size_of(&sidecar)?.is_some() {
                        return Err(Error::usage(format!(
                            "{sidecar} describes an earlier {file}; add --overwrite to remove it"
                        )));
                    }
                }
                return Ok(());
            };
            let mut start = Buffer::default();
            file.read(ByteRange::Range(0..size.min(MAGIC_BYTES)), &mut start)?;
            match (size == 0 || (self.format.recognises)(&start), may_replace) {
                (false, _) => {
                    Err(Error::usage(format!("{file} exists and is not {}, so it is never replaced", self.format.name)))
                }
                (_, false) => Err(Error::usage(format!("{file} exists; add --overwrite to replace it"))),
                _ => Ok(()),
            }
        };
        names.par_iter().map(check).collect::<Vec<_>>().into_iter().collect()
    }

    fn share_name(&self) -> String {
        match self.share {
            Share::Part { index, count, .. } => format!("files.{index}.{count}"),
            _ => "files".to_owned(),
        }
    }

    /// On a disk: the folder in which this run's files are made.
    fn staging(&self) -> Option<Location> {
        self.lock.as_ref().map(|_| self.work_dir.join(&self.share_name()))
    }

    /// Where a format is to write its files, and a folder on a disk for what it needs on the way.
    pub fn begin(&mut self, opener: &Opener, temp_dir: &std::path::Path) -> Result<[Location; 2]> {
        // This command's files are about to make the records of any other untrue.
        let others =
            Vec::from_iter(self.record_keys()?.into_iter().filter(|key| !key.starts_with(&self.record_prefix())));
        self.work_dir.join(JOURNALS).remove_each(&others)?;
        if let Some(staging) = self.staging() {
            return Ok([staging, self.work_dir.clone()]);
        }
        if self.folder.store.is_remote() {
            let folder = TemporaryFolder::create(temp_dir, &self.anchor.join(&self.share_name()))?;
            let inside = opener.output(&folder.path().join(self.share_name()))?;
            self.temporary = Some((Location { key: String::new(), ..inside }, folder));
        }
        Ok([self.folder.clone(), self.temporary.as_ref().map_or(&self.folder, |(own, _)| own).clone()])
    }

    /// Has `write` make a batch of files, and puts them in place.
    pub fn publish(
        &mut self,
        (names, identity, replaces_input): (&[&str], &Identity, bool),
        write: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let key = format!("{}{:016x}{RECORD_SUFFIX}", self.record_prefix(), xxh3_64(names.join("\n").as_bytes()));
        let mut record = BatchRecord {
            version: VERSION,
            command: self.command.clone(),
            digest: identity.digest.clone(),
            started: identity.started,
            files: names.iter().map(|name| (*name).to_owned()).collect(),
            sizes: Vec::new(),
            in_place: None,
        };
        let save = |record: &BatchRecord| match self.keeps_records {
            true => self
                .work_dir
                .join(JOURNALS)
                .join(&key)
                .put(&serde_json::to_vec(record).map_err(std::io::Error::from)?, true),
            false => Ok(()),
        };
        let sync = |is_wanted: bool| if is_wanted { self.anchor.blame(self.folder.store.sync()) } else { Ok(()) };
        let remove_sidecars = || {
            let may_have_some = self.safety.overwrite || !self.records.is_empty();
            let sidecars = names.iter().filter(|_| may_have_some).flat_map(|name| self.sidecars(name));
            Vec::from_iter(sidecars).par_iter().try_for_each(|own| size_of(own)?.map_or(Ok(()), |_| own.remove()))
        };
        if let (Some(staging), Some(disk)) = (self.staging(), self.folder.store.disk()) {
            write()?;
            self.check_free(names)?;
            record.in_place = staging.join(names[0]).inode().filter(|_| replaces_input);
            save(&record)?;
            sync(self.safety.fsync || replaces_input)?;
            for name in names {
                let file = self.folder.join(name);
                file.blame(disk.replace(&staging.join(name).key, &file.key))?;
            }
            remove_sidecars()?;
            // Another machine may build on a part's record, so its files must be on the disk first.
            sync(self.safety.fsync || self.share != Share::Whole)?;
        } else {
            self.check_free(names)?;
            save(&record).and_then(|()| write()).and_then(|()| remove_sidecars())?;
        }
        if self.keeps_records {
            let sizes = names.par_iter().map(|name| Ok(size_of(&self.folder.join(name))?.unwrap_or(0)));
            record.sizes = sizes.collect::<Result<_>>()?;
        }
        save(&record)?;
        self.records.push(record);
        Ok(())
    }

    /// Removes every trace of the job, once all its files are in place.
    pub fn finish(&mut self) -> Result<()> {
        match &mut self.lock {
            Some(lock) => lock.clear().map(|()| lock.abandon(false)),
            None => self.work_dir.join(JOURNALS).remove_each(&self.record_keys()?),
        }
    }

    /// Removes this run's unfinished files. The records stay if there are any, for the next run or the other parts.
    pub fn abandon(&mut self) {
        self.staging().map(|staging| staging.remove_all());
        if self.share == Share::Whole && self.record_keys().is_ok_and(|keys| keys.is_empty()) {
            self.finish().ok();
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        self.lock.as_ref().map(Folder::warnings).unwrap_or_default()
    }
}

//! An output of whole files in one folder. On a disk each is made in a work folder and renamed into place. In a bucket
//! an upload appears only when it is complete.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Buffer;

use super::batch_records::{BatchRecord, BatchRecords};
use super::destination::JOURNALS;
use super::folder::Folder;
use super::staging::TemporaryFolder;
use super::{Identity, Safety, Share, Transaction};
use crate::exec::Monitor;
use crate::host;
use crate::output::FileRegistration;
use crate::store::{ByteRange, Location, Opener, Probe, WORK_DIR_SUFFIX, join, split};

/// The bytes at the start of a file that show its format.
const MAGIC_BYTES: u64 = 512;

/// Files that are published together.
#[derive(Clone, Copy)]
pub(crate) struct Batch<'a> {
    pub paths: &'a [&'a str],
    pub identity: &'a Identity,
}

/// Dropping it before [`Self::finish`] removes this run's unfinished files.
pub(crate) struct FileSet {
    /// The folder that the files' paths start from.
    pub folder: Location,
    /// The one file, or a name in `folder` that stands for all.
    anchor: Location,
    work_dir: Location,
    /// The lock, on a disk.
    lock: Option<Folder>,
    is_locked: bool,
    format: &'static FileRegistration,
    safety: Safety,
    share: Share,
    records: BatchRecords,
    replaces_input: bool,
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
        let at = |key: String| Location { store: anchor.store.clone(), key };
        let lock = anchor.store.disk().map(|_| Folder::new(anchor.clone()));
        let beside = || at(join(folder, &format!(".{name}{WORK_DIR_SUFFIX}")));
        let work_dir = lock.as_ref().map_or_else(beside, |lock| lock.destination().work_dir.clone());
        // No run can leave a part of one file in a bucket.
        let keeps_records = lock.is_some() || is_pattern || share != Share::Whole;
        Self {
            folder: at(folder.to_owned()),
            records: BatchRecords::new(keeps_records.then(|| work_dir.join(JOURNALS)), command),
            work_dir,
            anchor,
            lock,
            is_locked: false,
            format,
            safety,
            share,
            replaces_input: false,
            temporary: None,
        }
    }

    /// The path in the folder of an output that is one file.
    pub fn only_name(&self) -> &str {
        split(&self.anchor.key).1
    }

    /// The folder for temporary data, if the output is on a disk.
    pub fn temp_dir(&self) -> Option<PathBuf> {
        self.work_dir.path()
    }

    /// Tidies up after a killed run. Returns true if that had this command, and had already replaced its input.
    pub fn recover(&mut self, monitor: &Monitor) -> Result<bool> {
        if self.temp_dir().is_some_and(|work_dir| work_dir.exists()) {
            self.lock(monitor)?;
        }
        let is_converted =
            self.records.own.iter().any(|own| own.in_place.is_some() && own.in_place == self.anchor.inode());
        if is_converted {
            self.remove_sidecars(&[self.only_name()])?;
            self.finish()?;
        }
        Ok(is_converted)
    }

    /// Keeps other runs out, and reads what this command's earlier runs recorded.
    pub fn lock(&mut self, monitor: &Monitor) -> Result<()> {
        if self.is_locked {
            return Ok(());
        }
        if let Some(lock) = &mut self.lock {
            lock.lock(matches!(self.share, Share::Part { .. }).then_some(&self.records.command), monitor)?;
        }
        self.is_locked = true;
        self.read_records()?;
        self.staging().map_or(Ok(()), |staging| staging.remove_all())
    }

    pub fn read_records(&mut self) -> Result<()> {
        self.records.read()
    }

    /// The files that runs of this job have finished, from inputs that have not changed since.
    pub fn finished(&self, identity: &Identity) -> Result<HashSet<String>> {
        let is_whole =
            |(path, size): (&str, u64)| Ok((size_of(&self.folder.join(path))? == Some(size)).then(|| path.to_owned()));
        let found = self.records.sizes(identity)?.into_par_iter().map(is_whole).collect::<Result<Vec<_>>>()?;
        Ok(found.into_iter().flatten().collect())
    }

    /// Refuses to replace an input, but for the one file of an output on a disk.
    pub fn check_inputs_survive<'a>(
        &mut self,
        paths: &[&str],
        mut inputs: impl Iterator<Item = &'a Location>,
    ) -> Result<()> {
        let places = HashSet::<PathBuf>::from_iter(paths.iter().map(|path| self.folder.join(path).absolute().into()));
        let Some(input) = inputs.find(|input| Path::new(&input.absolute()).ancestors().any(|own| places.contains(own)))
        else {
            return Ok(());
        };
        self.replaces_input = self.lock.is_some() && paths == [self.only_name()] && self.share == Share::Whole;
        match self.replaces_input {
            true => Ok(()),
            false => Err(Error::usage(format!("the output would replace the input {input}; choose another place"))),
        }
    }

    fn sidecars(&self, path: &str) -> impl Iterator<Item = Location> {
        self.format.sidecars.iter().map(move |ending| self.folder.join(&format!("{path}{ending}")))
    }

    fn remove_sidecars(&self, paths: &[&str]) -> Result<()> {
        let may_have_some = self.safety.overwrite || !self.records.own.is_empty();
        let sidecars = Vec::from_iter(paths.iter().filter(|_| may_have_some).flat_map(|path| self.sidecars(path)));
        sidecars.par_iter().try_for_each(|own| size_of(own)?.map_or(Ok(()), |_| own.remove()))
    }

    /// Refuses to replace what is there, unless it is of the output's format and that is asked for.
    pub fn check_free(&self, paths: &[&str]) -> Result<()> {
        let own =
            HashSet::<&str>::from_iter(self.records.own.iter().flat_map(|record| &record.files).map(String::as_str));
        let check = |path: &&str| self.check_replaceable(path, self.safety.overwrite || own.contains(path));
        paths.par_iter().map(check).collect::<Vec<_>>().into_iter().collect()
    }

    fn check_replaceable(&self, path: &str, may_replace: bool) -> Result<()> {
        let (file, mut start) = (self.folder.join(path), Buffer::default());
        let refuse = |why: String| Err(Error::usage(why));
        if file.path().is_some_and(|path| path.is_dir()) {
            return refuse(format!("{file} is a folder; remove it, or add --format zarr if it is a store to replace"));
        }
        let Some(size) = size_of(&file)? else {
            // Readers would take an old sidecar to describe the new file.
            for sidecar in self.sidecars(path).filter(|_| !may_replace) {
                if size_of(&sidecar)?.is_some() {
                    return refuse(format!("{sidecar} describes an earlier {file}; add --overwrite to remove it"));
                }
            }
            return Ok(());
        };
        if size > 0 {
            file.read(ByteRange::Range(0..size.min(MAGIC_BYTES)), &mut start)?;
        }
        match (size == 0 || (self.format.recognises)(&start), may_replace) {
            (false, _) => refuse(format!("{file} exists and is not {}, so it is never replaced", self.format.name)),
            (_, false) => refuse(format!("{file} exists; add --overwrite to replace it")),
            _ => Ok(()),
        }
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

    /// Prepares for the first batch.
    pub fn begin(&mut self, opener: &Opener, temp_dir: &Path) -> Result<()> {
        self.records.remove_others()?;
        if self.folder.store.is_remote() {
            let folder = TemporaryFolder::create(temp_dir, &self.anchor.join(&self.share_name()))?;
            let inside = opener.output(&folder.path().join(self.share_name()))?;
            self.temporary = Some((Location { key: String::new(), ..inside }, folder));
        }
        Ok(())
    }

    /// Has `write` make a batch of files, and puts them in place. `write` is given the folder to write them to, and a
    /// folder on a disk for what it needs on the way.
    pub fn publish(&mut self, batch: Batch, write: impl FnOnce(&Location, &Location) -> Result<()>) -> Result<()> {
        let (paths, mut record) = (batch.paths, BatchRecord::new(batch.paths, batch.identity));
        let sync = |is_wanted: bool| if is_wanted { self.anchor.blame(self.folder.store.sync()) } else { Ok(()) };
        if let (Some(staging), Some(disk)) = (self.staging(), self.folder.store.disk()) {
            write(&staging, &self.work_dir)?;
            self.check_free(paths)?;
            record.in_place = staging.join(paths[0]).inode().filter(|_| self.replaces_input);
            self.records.save(&record)?;
            sync(self.safety.fsync || self.replaces_input)?;
            for path in paths {
                let file = self.folder.join(path);
                file.blame(disk.replace(&staging.join(path).key, &file.key))?;
            }
            self.remove_sidecars(paths)?;
            // Another machine may build on a part's record, so its files must be on the disk first.
            let is_synced = self.safety.fsync || self.share != Share::Whole;
            sync(is_synced)?;
            record.boot = (!is_synced).then(|| host::boot_id().unwrap_or_default());
        } else {
            self.check_free(paths)?;
            self.records.save(&record)?;
            write(&self.folder, self.temporary.as_ref().map_or(&self.folder, |(own, _)| own))?;
            self.remove_sidecars(paths)?;
        }
        if self.records.are_kept() {
            let sizes = paths.par_iter().map(|path| Ok(size_of(&self.folder.join(path))?.unwrap_or(0)));
            record.sizes = sizes.collect::<Result<_>>()?;
        }
        self.records.save(&record)
    }

    /// Ends a run whose files are all in place, and gives its warnings. Unless it is a part, no trace of it is left.
    pub fn finish(&mut self) -> Result<Vec<String>> {
        let mut warnings = self.lock.as_ref().map(Folder::warnings).unwrap_or_default();
        match &self.lock {
            _ if matches!(self.share, Share::Part { .. }) => {}
            Some(lock) => lock.clear()?,
            None => {
                let warning = |why| format!("the output is complete, but its work folder could not be removed: {why}");
                warnings.extend(self.records.remove_all().err().map(warning));
            }
        }
        Ok(warnings)
    }
}

impl Drop for FileSet {
    /// Records stay, for the next run or the other parts. What cannot be removed now is removed by the next run.
    fn drop(&mut self) {
        let (Some(staging), true) = (self.staging(), self.is_locked) else { return };
        let is_alone = !matches!(self.share, Share::Part { .. });
        if let (Ok(()), true, Some(lock)) =
            (staging.remove_all(), is_alone && self.records.are_absent(), &mut self.lock)
        {
            lock.abandon(true);
        }
    }
}

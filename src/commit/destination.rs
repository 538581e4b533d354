//! Where an output goes, and the groups that it joins there.

use std::fs::File;
use std::iter::successors;
use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};

use crate::conventions::ome;
use crate::dataset::Dataset;
use crate::output::{self, FormatOptions, Layout, OutputFormat, Registration, WholeShapes};
use crate::store::{Depth, Location, is_temporary, join, split};
use crate::zarr::format::Format;
use crate::zarr::{Document, Group, ParentGroup, consolidate, refresh_consolidated};

/// Names in the work folder. The lock is a file on a disk, and in a bucket the folder of the leases.
pub(super) const LOCK: &str = "lock";
pub(super) const JOURNALS: &str = "journal";
pub(super) const PHASES: &str = "phases";

pub(crate) struct Destination {
    pub out: Location,
    /// The folder that holds the lock and the journals, and on a disk the unfinished output.
    pub work_dir: Location,
    /// The groups that the output joins, innermost first.
    pub parents: Vec<ParentGroup>,
    /// Folders between the output and the innermost group, which must become groups for it to be found.
    pub between: Vec<Location>,
    /// True in an Icechunk repository, which holds only Zarr v3, and where runs meet only in their commits.
    pub is_versioned: bool,
}

impl Destination {
    pub(super) fn new(out: Location, work_dir: String) -> Self {
        let work_dir = Location { store: out.store.clone(), key: work_dir };
        Self { out, work_dir, parents: Vec::new(), between: Vec::new(), is_versioned: false }
    }

    /// Where the phases of a job leave what later ones read. `job` tells it from other jobs.
    pub fn phase_folder(&self, job: &str) -> Location {
        self.work_dir.join(PHASES).join(job)
    }

    /// Finds the groups above, and refuses a place inside an array. `is_new` says whether a folder that is no Zarr node
    /// is there only for the output's sake.
    pub(super) fn find_parent_groups(&mut self, is_new: impl Fn(&Location) -> bool) -> Result<()> {
        (self.parents, self.between) = Default::default();
        let (folders, names): (Vec<_>, Vec<_>) = successors(self.out.parent(), |(below, _)| below.parent()).unzip();
        let is_labels = |folder: &Location| folder.parent().is_some_and(|(_, name)| name == ome::LABELS);
        let (mut path, mut missing, mut joined) = (String::new(), Vec::new(), true);
        for ((above, name), node) in folders.iter().zip(&names).zip(Document::read_each(&folders)) {
            path = join(name, &path);
            match node {
                Ok(Some(node)) if node.is_array => {
                    return Err(Error::usage(format!(
                        "{} is inside the array {above}; choose another place",
                        self.out
                    )));
                }
                Ok(Some(node)) if joined => {
                    self.between.append(&mut missing);
                    self.parents.push(ParentGroup {
                        location: above.clone(),
                        group: node.group(),
                        path: path.clone(),
                        is_nczarr: node.is_nczarr(),
                    });
                }
                Ok(None) if self.parents.is_empty() && (is_new(above) || is_labels(above)) => {
                    missing.push(above.clone())
                }
                // We may lack permission for a folder further up, but the output's own folder must be readable.
                Err(error) if joined && !above.store.is_remote() && !path.contains('/') => return Err(error),
                _ => joined = false,
            }
        }
        Ok(())
    }

    /// The format that the output's name asks for.
    pub fn output_format(&self) -> &'static Registration {
        if self.is_versioned { &output::FOLDER } else { output::registration(&self.out) }
    }

    /// The format, set up to write `dataset` here.
    pub fn format_for(&self, dataset: &Dataset, layout: &Layout, shapes: WholeShapes) -> Result<Arc<dyn OutputFormat>> {
        (self.output_format().create)(dataset, FormatOptions { layout, parent_format: self.format(), shapes })
    }

    /// The Zarr version of the group that the output joins.
    pub fn format(&self) -> Option<Format> {
        self.parents.first().map(|parent| parent.group.format).or(self.is_versioned.then_some(Format::V3))
    }

    /// The image in whose `labels` the output is.
    pub fn labelled_image(&self) -> Option<&ParentGroup> {
        self.parents
            .iter()
            .find(|parent| split(&parent.path).0 == ome::LABELS && ome::is_image(&parent.group.attributes))
    }

    /// Lists the output among its image's labels, if it is a label image.
    pub(super) fn list_label(&self) -> Result<()> {
        let Some(image) = self.labelled_image() else { return Ok(()) };
        if !Document::read(&self.out)?.is_some_and(|node| ome::is_image(&node.attributes())) {
            return Ok(());
        }
        let folder = image.location.join(ome::LABELS);
        edit_group(&folder, || {
            let blank = Group {
                path: String::new(),
                format: image.group.format,
                attributes: Default::default(),
                is_consolidated: false,
            };
            let mut group = Document::read(&folder)?.map_or(blank, |node| node.group());
            ome::list_label(&mut group, split(&image.path).1);
            let files = consolidate(&group.document(), &[]);
            files.iter().try_for_each(|(name, bytes)| folder.join(name).put(bytes, true))
        })
    }

    /// Whether the output's folder has a child for which `wanted` is true.
    pub(super) fn holds(&self, mut wanted: impl FnMut(&str) -> bool) -> Result<bool> {
        Ok(!self.out.list(Depth::Children, |entry| Ok(!wanted(entry.key)))?)
    }

    /// Refuses to replace what is at the output unless it is empty or of the output's format, and that is asked for.
    pub(super) fn check_replaceable(&self, has_format: Result<bool>, is_empty: bool, overwrite: bool) -> Result<()> {
        let (out, format) = (&self.out, self.output_format().name);
        match has_format {
            Ok(false) if !is_empty => {
                Err(Error::usage(format!("{out} exists and is not {format}, so it is never replaced")))
            }
            Err(error) => Err(error
                .reword(|why| format!("{out} exists and is not replaced, as it cannot be read as {format}: {why}"))),
            _ if overwrite => Ok(()),
            _ => Err(Error::usage(format!("{out} exists; add --overwrite to replace it"))),
        }
    }

    /// Makes groups of the folders between the output and the group that it joins.
    pub(super) fn create_groups_between(&self) -> Result<()> {
        let Some(format) = self.format() else { return Ok(()) };
        let group = Group { path: String::new(), format, attributes: Default::default(), is_consolidated: false };
        for folder in &self.between {
            let files = consolidate(&group.document(), &[]);
            // Another run may have made the group meanwhile, and listed a label image in it.
            edit_group(folder, || match Document::read(folder)? {
                Some(_) => Ok(()),
                None => files.iter().try_for_each(|(name, bytes)| folder.join(name).put(bytes, true)),
            })?;
        }
        Ok(())
    }

    /// Rewrites the consolidated metadata of the groups that the output is in, with or without it.
    pub(super) fn refresh_groups(&self, with_output: bool) -> Result<()> {
        for ParentGroup { location, path, .. } in self.parents.iter().filter(|parent| parent.group.is_consolidated) {
            edit_group(location, || refresh_consolidated(location, (!with_output).then_some(path)))?;
        }
        Ok(())
    }
}

/// Runs `edit` on a group's metadata. Two runs may be joining one group, and the second must see the first's array, so
/// on a disk they take turns.
pub(super) fn edit_group(group: &Location, edit: impl FnOnce() -> Result<()>) -> Result<()> {
    let lock = group.path().and_then(|path| File::open(path).ok()).filter(|folder| folder.lock().is_ok());
    if lock.is_some() {
        // Whoever wrote a temporary file here held this lock, and so has been killed.
        let mut stale = Vec::new();
        group.list(Depth::Children, |entry| {
            stale.extend((!entry.is_folder && is_temporary(entry.key)).then(|| entry.key.to_owned()));
            Ok(true)
        })?;
        group.remove_each(&stale)?;
    }
    edit()
}

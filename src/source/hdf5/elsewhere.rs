//! Objects that a file shows by name: those behind external links, and the sources of virtual datasets.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};

use super::{OpenHdf5, library_error, read_object};
use crate::source::ChunkSource;
use crate::source::file::{FileTree, InputFile};
use crate::store::{Links, Location, Opener, split};

/// The most objects that one path may go through, as in the HDF5 library, and the most that a file may lead to.
const MOST_IN_CHAIN: usize = 16;
const MOST_OBJECTS: usize = 100_000;

pub(super) struct Elsewhere<'a> {
    opener: &'a Opener,
    /// The file that was given as the input.
    input: Location,
    /// The objects that are being read, each as its file and its path.
    chain: Vec<(String, String)>,
    count: usize,
    files: HashMap<String, Arc<OpenHdf5>>,
    sources: HashMap<(String, String), Arc<dyn ChunkSource>>,
}

impl<'a> Elsewhere<'a> {
    pub fn new(opener: &'a Opener, input: Location) -> Self {
        Self { opener, input, chain: Vec::new(), count: 0, files: HashMap::new(), sources: HashMap::new() }
    }

    fn file(&mut self, from: &Arc<OpenHdf5>, name: &str) -> Result<Arc<OpenHdf5>> {
        if name == "." {
            return Ok(from.clone());
        }
        // As in HDF5, a file that has gone from its absolute path is looked for beside the one that names it.
        let has_moved = from.file.location.path().is_some() && name.starts_with('/') && !Path::new(name).exists();
        let links = Links::beside(self.opener, &from.file.location)?.after(&Links::beside(self.opener, &self.input)?);
        let location = links.open(if has_moved { split(name).1 } else { name })?;
        if let Some(known) = self.files.get(&location.absolute()) {
            return Ok(known.clone());
        }
        let file = InputFile::open(location.clone())?.ok_or_else(|| Error::data("not found").at(&location))?;
        let opened = Arc::new(location.blame(OpenHdf5::open(&file).map_err(library_error))?);
        Ok(self.files.entry(location.absolute()).or_insert(opened).clone())
    }

    /// The object at `path` in the file that `from` calls `name`, as a tree whose root it is.
    pub fn tree(&mut self, from: &Arc<OpenHdf5>, name: &str, path: &str) -> Result<FileTree> {
        let opened = self.file(from, name)?;
        let link = (opened.file.location.absolute(), path.to_owned());
        self.count += 1;
        if self.chain.contains(&link) || self.chain.len() >= MOST_IN_CHAIN || self.count > MOST_OBJECTS {
            return Err(Error::data("its links to other files go round in a circle, or are too many"));
        }
        self.chain.push(link);
        let tree = opened.file.location.join(path.trim_matches('/')).blame(read_object(&opened, path, self));
        self.chain.pop();
        opened.file.release();
        tree.map(|(_, tree)| tree)
    }

    /// The dataset at `path` in the file that `from` calls `name`.
    pub fn source(&mut self, from: &Arc<OpenHdf5>, name: &str, path: &str) -> Result<Arc<dyn ChunkSource>> {
        let file = self.file(from, name)?.file.clone();
        let (key, location) = ((file.location.absolute(), path.to_owned()), file.location.join(path.trim_matches('/')));
        if let Some(known) = self.sources.get(&key) {
            return Ok(known.clone());
        }
        let array = self.tree(from, name, path)?.arrays.into_iter().find(|(path, _)| path.is_empty());
        let (_, array) = array.ok_or_else(|| Error::data("it is no dataset").at(&location))?;
        let source = location.blame(array)?.into_source(location, &[file], false)?.1;
        Ok(self.sources.entry(key).or_insert(source).clone())
    }
}

//! Opens the store that a typed path or URL names.

use std::collections::hash_map::{Entry, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Buffer;

use super::address::{Address, Provider, is_url};
use super::local::{Local, resolve};
use super::remote::Remote;
use super::spool::Spool;
use super::zip::{Zip, is_zip_name};
use super::{ByteRange, Location, Probe, Store, StoreAccess, relative};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Side {
    #[default]
    Input,
    Output,
}

#[derive(Clone, Default)]
pub(crate) struct Opener {
    in_access: StoreAccess,
    out_access: StoreAccess,
    /// The side whose stores `input` opens.
    reads: Side,
    /// The open remote stores. Inputs and an output that reach one bucket in one way share its connections.
    remotes: Arc<Mutex<HashMap<(Address, StoreAccess), Remote>>>,
    /// The prefixes outside its own folder to which a document may lead.
    pub(super) follow: Arc<[String]>,
    pub spool: Arc<Spool>,
    #[cfg(test)]
    pub faults: Option<Arc<super::faulty::Faults>>,
}

fn url(text: &Path) -> Result<Option<(Address, String)>> {
    text.to_str().filter(|_| is_url(text)).map(Address::parse).transpose()
}

fn is_zip_path(path: &Path) -> bool {
    path.to_str().is_some_and(is_zip_name)
}

impl Opener {
    pub fn new(in_access: StoreAccess, out_access: StoreAccess, follow: &[String], temp_dir: Option<PathBuf>) -> Self {
        Self { in_access, out_access, follow: follow.into(), spool: Arc::new(Spool::new(temp_dir)), ..Self::default() }
    }

    /// The opener with which to read what is already at the output.
    pub fn of_output(&self) -> Self {
        Self { reads: Side::Output, ..self.clone() }
    }

    /// Opens an input. Links in it that lead into `replaced` are refused when they are met.
    pub fn input(&self, text: &Path, replaced: Option<PathBuf>) -> Result<Location> {
        if let Some((address, key)) = url(text)? {
            return self.remote_input(&address, key);
        }
        let local = |path: &Path| -> Result<_> {
            let store = Local { root: resolve(path)?, shown: path.to_owned(), replaced: replaced.clone() };
            Ok(self.location(Arc::new(store), String::new()))
        };
        // Read part by part, a path loses a slash at its end, with which a file would not be found.
        let mut zips = text.ancestors().map(|path| path.components().as_path()).filter(|path| is_zip_path(path));
        let Some((zip, found)) =
            zips.find_map(|path| Some((path, path.metadata().ok().filter(|found| found.is_file())?)))
        else {
            return local(text);
        };
        Zip::open(&local(zip)?, found.len(), &text.strip_prefix(zip).unwrap_or(text).to_string_lossy())
    }

    /// The root of a zip file of `size` bytes, whatever its name.
    pub fn zip(file: &Location, size: u64) -> Result<Location> {
        Zip::open(file, size, "").map(|inside| Location { key: String::new(), ..inside })
    }

    fn remote_input(&self, address: &Address, key: String) -> Result<Location> {
        let root = self.remote(address, String::new(), self.reads)?;
        let ends = key.match_indices('/').map(|(at, _)| at).chain([key.len()]);
        for name in ends.map(|end| &key[..end]).filter(|name| is_zip_name(name)) {
            let file = root.join(name);
            if let Probe::Found(size) = file.probe(ByteRange::Range(0..1), &mut Buffer::default())? {
                return Zip::open(&file, size, relative(&key, name).unwrap_or(""));
            }
        }
        Ok(root.join(&key))
    }

    /// Opens the folder that holds an output, so that its work folder is in the same store.
    pub fn output(&self, text: &Path) -> Result<Location> {
        let zip = |shown: &dyn std::fmt::Display| {
            Err(Error::usage(format!(
                "{shown}: a zip file is written only whole, on a disk, and with a name that ends in .zip"
            )))
        };
        match url(text)? {
            Some((address, key)) if address.provider == Provider::Web => {
                let why = "a web server can be an input only; write to a folder, s3://, gs:// or az://";
                return Err(Error::usage(format!("{}/{key}: {why}", address.root())));
            }
            Some((address, key)) if is_zip_name(&key) => return zip(&format!("{}/{key}", address.root())),
            Some((address, key)) => return self.remote(&address, key, Side::Output),
            None => {}
        }
        let path = resolve(text)?;
        let is_ozx = path.extension().is_some_and(|end| end.eq_ignore_ascii_case("ozx")) && !path.is_dir();
        if is_ozx || path.ancestors().skip(1).any(|path| is_zip_path(path) && path.is_file()) {
            return zip(&text.display());
        }
        let (Some(root), Some(name)) = (path.parent(), path.file_name().and_then(|name| name.to_str())) else {
            return Err(Error::usage(format!("{} cannot be an output: it needs a name in UTF-8", text.display())));
        };
        let shown = text.parent().filter(|_| text.ends_with(name)).unwrap_or(root);
        let store = Local { root: root.to_owned(), shown: shown.to_owned(), replaced: None };
        Ok(self.location(Arc::new(store), name.to_owned()))
    }

    fn remote(&self, address: &Address, key: String, side: Side) -> Result<Location> {
        let access = if side == Side::Input { &self.in_access } else { &self.out_access };
        let store = match self.remotes.lock().entry((address.clone(), access.clone())) {
            Entry::Occupied(known) => known.get().store(side),
            Entry::Vacant(new) => {
                new.insert(Remote::open(address, access).map_err(|error| error.at(address.root()))?).store(side)
            }
        };
        Ok(self.location(store, key))
    }

    fn location(&self, store: Arc<dyn Store>, key: String) -> Location {
        #[cfg(test)]
        let store = super::faulty::wrap(store, self.faults.clone());
        Location { store, key }
    }
}

//! Where bytes live. A key is a path with `/` between its parts.

#[cfg_attr(not(feature = "cloud"), allow(dead_code))]
mod access;
#[cfg_attr(not(feature = "cloud"), allow(dead_code))]
mod address;
#[cfg(test)]
pub(crate) mod faulty;
mod file_sink;
pub(crate) mod icechunk;
pub(crate) mod kerchunk;
mod links;
mod local;
mod open;
mod probe;
mod range_reader;
mod references;
#[cfg_attr(not(feature = "cloud"), path = "no_remote.rs")]
mod remote;
mod shares;
mod spool;
mod stdout;
mod versioned;
mod zip;

use std::fmt;
use std::io::{Cursor, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) use access::{Credentials, StoreAccess};
#[cfg(feature = "fuzzing")]
pub(crate) use address::Address;
pub(crate) use address::{is_url, without_secrets};
pub(crate) use links::Links;
pub(crate) use open::Opener;
pub(crate) use probe::Probe;
use range_reader::RangeReader;
use rayon::prelude::*;
pub(crate) use shares::{ShareName, Shares};
pub(crate) use stdout::stdout;
pub(crate) use versioned::Version;
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Buffer;

/// The memory of the runtime, connections and certificates of a client for a remote store.
pub(crate) const CLIENT_BYTES: u64 = 24 << 20;
/// The end of the name of the folder in which a run works.
pub(crate) const WORK_DIR_SUFFIX: &str = ".zarr-convert";
/// The end of the name of the file that says how far a run got in publishing.
pub(crate) const COMMIT_SUFFIX: &str = ".zarr-convert-commit";
/// The start of the name of a file that will be renamed once it is whole. It ends as a work folder's does.
const TEMPORARY_PREFIX: &str = ".tmp";

pub(crate) fn is_temporary(name: &str) -> bool {
    name.starts_with(TEMPORARY_PREFIX) && name.ends_with(WORK_DIR_SUFFIX)
}

/// The files that describe a Zarr node. A path or URL that ends in one means the node.
pub(crate) const METADATA_NAMES: [&str; 5] = ["zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata"];

/// NFS keeps a removed file under such a name for as long as it is open.
fn is_kept_by_nfs(name: &str) -> bool {
    name.strip_prefix(".nfs").is_some_and(|id| id.len() >= 16 && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// Whether a file manager, NFS or an unfinished run left this key, so that it is no part of the store.
pub(crate) fn is_stray(key: &str) -> bool {
    key.split('/').any(|name| {
        matches!(name, ".DS_Store" | "Thumbs.db" | "desktop.ini" | "__MACOSX" | ".ipynb_checkpoints")
            || name.starts_with("._")
            || is_kept_by_nfs(name)
            || name.ends_with(WORK_DIR_SUFFIX)
            || name.ends_with(COMMIT_SUFFIX)
    })
}

/// Whether an array or group may have this name, in a folder as in a bucket.
pub(crate) fn is_array_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..")
        && !name.contains(['/', '\\'])
        && !name.contains(char::is_control)
        && !METADATA_NAMES.contains(&name)
        && !is_stray(name)
}

/// Which bytes of an object to read.
#[derive(Clone, Debug)]
pub(crate) enum ByteRange {
    /// The whole object. One over the limit is an error, before any room is made for it.
    Whole {
        limit: u64,
    },
    Range(Range<u64>),
    /// This many bytes at the end of the object.
    Tail(u64),
}

impl ByteRange {
    /// The bytes meant in an object of `size` bytes.
    pub fn within(&self, size: u64) -> Result<Range<u64>> {
        match *self {
            Self::Whole { limit } if size <= limit => Ok(0..size),
            Self::Whole { limit } => Err(Error::data(format!("oversized: {size} bytes, where {limit} is the most"))),
            Self::Range(ref range) if range.end <= size => Ok(range.clone()),
            Self::Tail(len) if len <= size => Ok(size - len..size),
            Self::Range(Range { end, .. }) | Self::Tail(end) => {
                Err(Error::data(format!("truncated: {size} bytes, where at least {end} are needed")))
            }
        }
    }
}

/// One thing that a listing found.
pub(crate) struct ListEntry<'a> {
    /// The key, relative to the folder that was listed.
    pub key: &'a str,
    pub is_folder: bool,
    /// The size and time: always there if asked for, and wherever they cost nothing.
    pub stamp: Option<Stamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Stamp {
    pub size: u64,
    /// When the object last changed, in nanoseconds since 1970 by the store's clock.
    pub changed: i64,
}

impl Stamp {
    fn of(file: &std::fs::Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        Self { size: file.len(), changed: file.ctime() * 1_000_000_000 + file.ctime_nsec() }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Depth {
    Children,
    /// Everything below the folder. Stores that have no folders report none.
    All,
    AllWithStamps,
}

/// An object being written. One that is dropped unfinished may be left in part, or not at all.
pub(crate) trait Sink: Send {
    fn write(&mut self, bytes: &[u8]) -> Result<()>;

    /// Leaves room for a head, before anything is written.
    fn reserve(&mut self, len: u64) -> Result<()> {
        self.write(&vec![0; len as usize])
    }

    /// Closes what the sink holds open, until it is next needed.
    fn rest(&mut self) -> Result<()> {
        Ok(())
    }

    /// Abandons the object, and gives the bytes that finishing it with `head` would have left.
    fn take_back(self: Box<Self>, _head: &[u8]) -> Result<Box<dyn Read>> {
        Err(Error::data("this store cannot take back an object"))
    }

    /// Completes the object. `head` fills the room that was reserved.
    fn finish(self: Box<Self>, head: &[u8]) -> Result<()>;
}

fn read_only<T>() -> Result<T> {
    Err(Error::usage("it lies in a store that cannot be written to"))
}

/// A store of objects by key, which by default is only read. Its errors do not name the key; [`Location`] adds it.
pub(crate) trait Store: Send + Sync {
    /// The key as the user would write it, without secrets.
    fn describe(&self, key: &str) -> String;

    /// The key as a text that is the same for the same place, however it was typed.
    fn absolute(&self, key: &str) -> String {
        self.disk().map_or_else(|| self.describe(key), |disk| disk.path(key).to_string_lossy().into_owned())
    }

    /// Fills `buffer` with the span and gives the object's size, or `None` if it is not found.
    fn read(&self, key: &str, span: ByteRange, buffer: &mut Buffer) -> Result<Option<u64>>;

    /// As `read`, for an object that is only looked for. Never for a chunk, where a refusal must not pass for absence.
    fn probe(&self, key: &str, span: ByteRange, buffer: &mut Buffer) -> Result<Probe<u64>> {
        self.read(key, span, buffer).map(Probe::from)
    }

    /// The sizes of objects that are most likely absent, with 0 for each that is absent or cannot be seen.
    fn sizes(&self, keys: &[String]) -> Result<Vec<u64>> {
        let size = |key: &String| match self.disk() {
            Some(disk) => Ok(disk.path(key).metadata().ok().filter(|found| found.is_file()).map(|found| found.len())),
            None => self.read(key, ByteRange::Range(0..0), &mut Buffer::default()),
        };
        keys.iter().map(|key| Ok(size(key)?.unwrap_or(0))).collect()
    }

    /// A view of this store for objects that are gzip streams, if the store could mistake their gzip for
    /// `Content-Encoding`.
    fn of_gzip_streams(&self) -> Option<Arc<dyn Store>> {
        None
    }

    /// The object and its size, to be read as a stream.
    fn stream(&self, key: &str, limit: u64) -> Result<Option<(Box<dyn Read>, u64)>> {
        let mut buffer = Buffer::default();
        let size = self.read(key, ByteRange::Whole { limit }, &mut buffer)?;
        Ok(size.map(|size| (Box::new(Cursor::new(buffer.to_vec())) as Box<dyn Read>, size)))
    }

    /// Visits what is in `folder` while `visit` gives true. False if the visit is not complete,
    /// because it was stopped or because the store cannot list. A missing folder is empty.
    fn list(&self, folder: &str, depth: Depth, visit: &mut dyn FnMut(ListEntry) -> Result<bool>) -> Result<bool>;

    /// Starts an object, replacing any other. With `atomic`, it appears whole or not at all.
    fn create(&self, _key: &str, _atomic: bool) -> Result<Box<dyn Sink>> {
        read_only()
    }

    /// As `create`, for a file that is a whole output. Nothing stays of an earlier try that was killed.
    fn create_output(&self, key: &str) -> Result<Box<dyn Sink>> {
        self.create(key, false)
    }

    /// The object's version, or `None` if it is not found.
    fn version(&self, key: &str) -> Result<Option<Version>> {
        let disk = self.disk().ok_or_else(|| Error::data("its version cannot be found out"))?;
        Ok(Version::of_file(&disk.path(key)))
    }

    /// [`Location::swap`] for a store that is no disk.
    fn swap(&self, _key: &str, _expected: Option<&[u8]>, _content: &[u8]) -> Result<bool> {
        read_only()
    }

    /// Copies an object within a bucket.
    fn copy(&self, _from: &str, _to: &str) -> Result<()> {
        read_only()
    }

    /// Removes an object if it is there.
    fn remove(&self, _key: &str) -> Result<()> {
        read_only()
    }

    /// Removes these objects, in any order.
    fn remove_each(&self, keys: &[String]) -> Result<()> {
        keys.par_iter().try_for_each(|key| self.remove(key))
    }

    /// Removes a folder and all in it, if it is there.
    fn remove_all(&self, _folder: &str) -> Result<()> {
        read_only()
    }

    /// Whether requests wait on a network, so that many should be in flight.
    fn is_remote(&self) -> bool {
        false
    }

    /// The bytes of memory that the store holds for as long as it is open.
    fn memory(&self) -> u64 {
        0
    }

    /// The most bytes that a [`Sink`] holds while an object of `size` bytes is written.
    fn sink_memory(&self, _size: u64) -> u64 {
        0
    }

    /// Makes all that has been written durable.
    fn sync(&self) -> Result<()> {
        self.disk().map_or(Ok(()), |disk| disk.sync(""))
    }

    /// The operations that only a file system has, if this store is one.
    fn disk(&self) -> Option<&dyn Disk> {
        None
    }
}

pub(crate) trait Disk {
    fn path(&self, key: &str) -> PathBuf;

    /// The store of the folder above this one's root, and the root's name in it.
    fn above(&self) -> Option<(Arc<dyn Store>, String)>;

    /// As `above`, but for a root that is a link it gives the link's folder and name.
    fn above_as_typed(&self) -> Result<Option<(Arc<dyn Store>, String)>> {
        Ok(self.above())
    }

    /// Renames, unless something is at `to`.
    fn rename(&self, from: &str, to: &str) -> Result<()>;

    /// Renames a file, over any that is at `to`. A file that replaces another is made durable first.
    fn replace(&self, from: &str, to: &str) -> Result<()>;

    /// Swaps two folders in one step. False if the file system cannot.
    fn exchange(&self, one: &str, other: &str) -> Result<bool>;

    /// Makes all that has been written to this key's file system durable.
    fn sync(&self, key: &str) -> Result<()>;
}

/// A folder or an object in a store.
#[derive(Clone)]
pub(crate) struct Location {
    pub store: Arc<dyn Store>,
    pub key: String,
}

pub(crate) fn join(folder: &str, name: &str) -> String {
    let separator = if folder.is_empty() || name.is_empty() { "" } else { "/" };
    [folder, separator, name].concat()
}

/// A path's folder and last part.
pub(crate) fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

/// `path`, each folder above it, and last the empty path.
pub(crate) fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |folder| (!folder.is_empty()).then(|| split(folder).0))
}

/// `path` relative to `folder`, if it is that folder or in it.
pub(crate) fn relative<'a>(path: &'a str, folder: &str) -> Option<&'a str> {
    match path.strip_prefix(folder)? {
        rest if folder.is_empty() || rest.is_empty() => Some(rest),
        rest => rest.strip_prefix('/'),
    }
}

fn first_object(store: &dyn Store, folder: &str) -> Result<Option<(String, Option<Stamp>)>> {
    let mut first = None;
    store.list(folder, Depth::AllWithStamps, &mut |entry| {
        first = (!is_stray(entry.key)).then(|| (entry.key.to_owned(), entry.stamp));
        Ok(first.is_none())
    })?;
    Ok(first)
}

impl Location {
    pub fn join(&self, name: &str) -> Self {
        Self { store: self.store.clone(), key: join(&self.key, name) }
    }

    /// The folder above this location, and the location's name in it.
    pub fn parent(&self) -> Option<(Self, String)> {
        if self.key.is_empty() {
            return self.store.disk()?.above().map(|(store, name)| (Self { store, key: String::new() }, name));
        }
        let (folder, name) = split(&self.key);
        Some((Self { store: self.store.clone(), key: folder.to_owned() }, name.to_owned()))
    }

    /// As `parent`, but a link counts where it is, and not where it leads.
    pub fn typed_parent(&self) -> Result<Option<(Self, String)>> {
        let Some(disk) = self.store.disk().filter(|_| self.key.is_empty()) else { return Ok(self.parent()) };
        Ok(disk.above_as_typed()?.map(|(store, name)| (Self { store, key: String::new() }, name)))
    }

    pub fn path(&self) -> Option<PathBuf> {
        self.store.disk().map(|disk| disk.path(&self.key))
    }

    pub fn inode(&self) -> Option<u64> {
        self.path()?.metadata().ok().map(|metadata| std::os::unix::fs::MetadataExt::ino(&metadata))
    }

    pub fn absolute(&self) -> String {
        self.store.absolute(&self.key)
    }

    /// Whether this location is `folder` or lies in it. True when in doubt.
    pub fn is_within(&self, folder: &Self) -> bool {
        let is_below = |place: String, folder: String| Path::new(&place).starts_with(folder);
        if is_below(self.absolute(), folder.absolute()) {
            return true;
        }
        if !folder.store.is_remote() || !is_below(self.to_string(), folder.to_string()) {
            return false;
        }
        // Buckets of one name at two endpoints count as two only if they are seen to differ, as one server may have two
        // addresses.
        match [&folder.store, &self.store].map(|store| first_object(&**store, &folder.key)) {
            [Ok(None), _] => false,
            [Ok(Some(there)), Ok(Some(here))] => there == here,
            _ => true,
        }
    }

    /// Names this key in an error.
    pub fn blame<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| error.at(self))
    }

    pub fn read(&self, span: ByteRange, buffer: &mut Buffer) -> Result<Option<u64>> {
        self.blame(self.store.read(&self.key, span, buffer))
    }

    pub fn probe(&self, span: ByteRange, buffer: &mut Buffer) -> Result<Probe<u64>> {
        Ok(match self.blame(self.store.probe(&self.key, span, buffer))? {
            Probe::Refused(error) => Probe::Refused(error.at(self)),
            answer => answer,
        })
    }

    pub fn get(&self, limit: u64) -> Result<Option<Buffer>> {
        let mut buffer = Buffer::default();
        Ok(self.read(ByteRange::Whole { limit }, &mut buffer)?.map(|_| buffer))
    }

    pub fn put(&self, bytes: &[u8], atomic: bool) -> Result<()> {
        self.blame(self.store.create(&self.key, atomic).and_then(|mut sink| {
            sink.write(bytes)?;
            sink.finish(&[])
        }))
    }

    /// Copies the object as a stream, so that it is never in memory whole.
    pub fn copy_to(&self, to: &Self) -> Result<()> {
        let stream = self.blame(self.store.stream(&self.key, u64::MAX))?;
        let (mut stream, _) = stream.ok_or_else(|| Error::data("not found").at(self))?;
        let (mut sink, mut buffer) = (to.blame(to.store.create(&to.key, false))?, Vec::new());
        while self.blame(stream.by_ref().take(1 << 20).read_to_end(&mut buffer).map_err(Error::from))? > 0 {
            to.blame(sink.write(&buffer))?;
            buffer.clear();
        }
        to.blame(sink.finish(&[]))
    }

    pub fn list(&self, depth: Depth, mut visit: impl FnMut(ListEntry) -> Result<bool>) -> Result<bool> {
        self.blame(self.store.list(&self.key, depth, &mut visit))
    }

    pub fn remove(&self) -> Result<()> {
        self.blame(self.store.remove(&self.key))
    }

    /// Removes these objects below this folder.
    pub fn remove_each(&self, keys: &[String]) -> Result<()> {
        self.blame(self.store.remove_each(&keys.iter().map(|key| join(&self.key, key)).collect::<Vec<_>>()))
    }

    pub fn remove_all(&self) -> Result<()> {
        self.blame(self.store.remove_all(&self.key))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&zarr_convert_kernels::error::printable(&self.store.describe(&self.key)))
    }
}

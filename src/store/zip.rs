//! A zip file in another store, for reading.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::ops::{Bound, Range};
use std::sync::{Arc, OnceLock};

use rawzip::{CompressionMethod, ReaderAt, ZipArchive, ZipArchiveEntryWayfinder, ZipLocator};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Buffer;

use super::{ByteRange, Depth, ListEntry, Location, METADATA_NAMES, RangeReader, Stamp, Store, is_stray, join};

/// How much of the table of contents is read at once.
const DIRECTORY_RANGE_BYTES: usize = 1 << 20;
/// What a member takes in memory, beside its name.
const MEMBER_BYTES: u64 = 200;

/// Whether a name is a zip file's. `.ozx` is OME-Zarr's name for a zip.
pub(super) fn is_zip_name(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, end)| end.eq_ignore_ascii_case("zip") || end.eq_ignore_ascii_case("ozx"))
}

struct Container {
    file: Location,
    size: u64,
}

impl ReaderAt for Container {
    fn read_at(&self, out: &mut [u8], offset: u64) -> io::Result<usize> {
        let (range, mut buffer) = (offset..self.size.min(offset.saturating_add(out.len() as u64)), Buffer::default());
        if !range.is_empty() {
            self.file.read_known(range, self.size, &mut buffer).map_err(io::Error::other)?;
        }
        (&buffer[..]).read(out)
    }
}

struct ZipMember {
    place: ZipArchiveEntryWayfinder,
    method: CompressionMethod,
    crc: u32,
    /// Where the member's bytes are. Finding that takes a read.
    data: OnceLock<Range<u64>>,
}

impl ZipMember {
    fn size(&self) -> u64 {
        self.place.uncompressed_size_hint()
    }
}

pub(super) struct Zip {
    archive: ZipArchive<Container>,
    members: BTreeMap<String, ZipMember>,
}

fn damaged(error: rawzip::Error) -> Error {
    Error::data(format!("cannot be read as a zip file: {error}"))
}

impl Zip {
    /// Opens the place `inside` the zip `file` of `size` bytes. A folder that holds all else need not be named.
    pub fn open(file: &Location, size: u64, inside: &str) -> Result<Location> {
        let zip = file.blame(Self::read_directory(Container { file: file.clone(), size }))?;
        let mut tops = zip.members.keys().map(|key| key.split_once('/').map(|(top, _)| top));
        let top = tops.next().flatten().filter(|first| tops.all(|top| top == Some(first))).unwrap_or("");
        let is_node = METADATA_NAMES.iter().any(|name| zip.members.contains_key(&join(inside, name)));
        let key = if is_node { inside.to_owned() } else { join(top, inside) };
        Ok(Location { store: Arc::new(zip), key })
    }

    fn read_directory(container: Container) -> Result<Self> {
        let (mut buffer, size) = (vec![0; DIRECTORY_RANGE_BYTES], container.size);
        let located = ZipLocator::new().locate_in_reader(container, &mut buffer, size);
        let archive = located.map_err(|(_, error)| damaged(error))?;
        let (mut entries, mut members, mut count) = (archive.entries(&mut buffer), BTreeMap::new(), 0);
        while let Some(entry) = entries.next_entry().map_err(damaged)? {
            count += 1;
            let name = String::from_utf8_lossy(entry.file_path().as_ref()).replace('\\', "/");
            let parts: Vec<_> = name.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
            if parts.contains(&"..") {
                return Err(Error::data(format!("the member {name:?} leads outside the zip file")));
            }
            if entry.flags().is_encrypted() {
                return Err(Error::data("it is encrypted; unpack it first"));
            }
            if !name.ends_with('/') && !parts.is_empty() && !is_stray(&name) {
                let (place, method, crc) = (entry.wayfinder(), entry.compression_method(), entry.crc32());
                // A zip is changed by adding to it, so the last member of a name is the one that counts.
                members.insert(parts.join("/"), ZipMember { place, method, crc, data: OnceLock::new() });
            }
        }
        // A member that is lost would read as fill values.
        if count < archive.entries_hint() {
            return Err(Error::data("its table of contents is truncated"));
        }
        Ok(Self { archive, members })
    }

    fn file(&self) -> &Location {
        &self.archive.get_ref().file
    }

    fn data(&self, member: &ZipMember) -> Result<Range<u64>> {
        if let Some(data) = member.data.get() {
            return Ok(data.clone());
        }
        let (start, end) = self.archive.get_entry(member.place).map_err(damaged)?.compressed_data_range();
        if member.method == CompressionMethod::STORE && end - start != member.size() {
            return Err(Error::data("corrupt: the zip file gives it two sizes"));
        }
        Ok(member.data.get_or_init(|| start..end).clone())
    }

    fn unpacked(&self, member: &ZipMember) -> Result<Checked> {
        let stored = RangeReader::new(self.file().clone(), self.data(member)?, self.archive.get_ref().size);
        let bytes: Box<dyn Read> = match member.method {
            CompressionMethod::STORE => Box::new(stored),
            CompressionMethod::DEFLATE => Box::new(flate2::read::DeflateDecoder::new(stored)),
            CompressionMethod::BZIP2 => Box::new(bzip2::read::BzDecoder::new(stored)),
            other => return Err(Error::data(format!("the zip method {other} is not supported; unpack it first"))),
        };
        Ok(Checked { bytes, left: member.size(), crc: flate2::Crc::new(), expected: member.crc })
    }
}

fn check_crc(found: &flate2::Crc, expected: u32) -> io::Result<()> {
    if found.sum() == expected { Ok(()) } else { Err(io::Error::other("corrupt: it fails the zip file's checksum")) }
}

/// A member's bytes, up to its declared size. The read that reaches the end checks them all.
struct Checked {
    bytes: Box<dyn Read>,
    left: u64,
    crc: flate2::Crc,
    expected: u32,
}

impl Read for Checked {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let len = self.left.min(out.len() as u64) as usize;
        self.bytes.read_exact(&mut out[..len])?;
        self.crc.update(&out[..len]);
        self.left -= len as u64;
        if self.left == 0 { check_crc(&self.crc, self.expected).map(|()| len) } else { Ok(len) }
    }
}

impl Store for Zip {
    fn describe(&self, key: &str) -> String {
        join(&self.file().store.describe(&self.file().key), key)
    }

    fn absolute(&self, key: &str) -> String {
        join(&self.file().absolute(), key)
    }

    fn read(&self, key: &str, span: ByteRange, buffer: &mut Buffer) -> Result<Option<u64>> {
        let Some(member) = self.members.get(key) else { return Ok(None) };
        let range = span.within(member.size())?;
        if member.method == CompressionMethod::STORE {
            let start = self.data(member)?.start;
            self.file().read_known(start + range.start..start + range.end, self.archive.get_ref().size, buffer)?;
            if range == (0..member.size()) {
                let mut crc = flate2::Crc::new();
                crc.update(buffer);
                check_crc(&crc, member.crc)?;
            }
        } else {
            let mut bytes = self.unpacked(member)?;
            io::copy(&mut bytes.by_ref().take(range.start), &mut io::sink())?;
            buffer.resize((range.end - range.start) as usize)?;
            bytes.read_exact(buffer)?;
        }
        Ok(Some(member.size()))
    }

    fn stream(&self, key: &str, _limit: u64) -> Result<Option<(Box<dyn Read>, u64)>> {
        let Some(member) = self.members.get(key) else { return Ok(None) };
        Ok(Some((Box::new(self.unpacked(member)?), member.size())))
    }

    fn list(&self, folder: &str, depth: Depth, visit: &mut dyn FnMut(ListEntry) -> Result<bool>) -> Result<bool> {
        let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        // Any member may have changed when the file did.
        let changed =
            self.file().path().and_then(|path| path.metadata().ok()).map_or(0, |found| Stamp::of(&found).changed);
        let mut last_folder = None;
        for (key, member) in self.members.range::<str, _>((Bound::Included(prefix.as_str()), Bound::Unbounded)) {
            let Some(key) = key.strip_prefix(&prefix) else { break };
            let entry = match key.split_once('/').filter(|_| depth == Depth::Children) {
                Some((key, _)) if last_folder.replace(key) == Some(key) => continue,
                Some((key, _)) => ListEntry { key, is_folder: true, stamp: None },
                None => ListEntry { key, is_folder: false, stamp: Some(Stamp { size: member.size(), changed }) },
            };
            if !visit(entry)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn is_remote(&self) -> bool {
        self.file().store.is_remote()
    }

    fn memory(&self) -> u64 {
        self.members.keys().map(|key| key.len() as u64 + MEMBER_BYTES).sum()
    }
}

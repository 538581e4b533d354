//! Where one file's bytes go.

use std::io::Read;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use xxhash_rust::xxh3::Xxh3;
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Buffer;

use crate::store::{ByteRange, Location, Sink};

/// Small writes are gathered up to this size, and a file is read in pieces of it.
pub(super) const BATCH_BYTES: usize = 1 << 20;

pub(in crate::output) struct Target<'a> {
    pub(super) location: Location,
    /// Where the file will be once it is published, for messages.
    pub(super) published: Location,
    /// A folder on a disk, for a file that cannot be written as a stream.
    pub(super) work_dir: &'a Location,
    pub(super) is_stopped: &'a AtomicBool,
    pub verifies: bool,
}

impl Target<'_> {
    /// Fails once the run has been told to stop.
    pub fn check_running(&self) -> Result<()> {
        if self.is_stopped.load(Relaxed) { Err(Error::interrupted()) } else { Ok(()) }
    }

    pub fn stream(&self) -> Result<FileStream<'_>> {
        let sink = self.published.blame(self.location.store.create_output(&self.location.key))?;
        Ok(FileStream { target: self, sink, batch: Vec::new(), len: 0, digest: self.verifies.then(Xxh3::new) })
    }

    /// Has `write` make the file at a path, and uploads it if its place is a bucket.
    pub fn write_by_path(&self, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        if let Some(path) = self.location.path() {
            path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
            return self.published.blame(write(&path));
        }
        let local = self.work_dir.join("upload");
        let path = local.path().ok_or_else(|| Error::usage("there is no folder to make the file in"))?;
        local.blame(write(&path))?;
        let (mut file, mut stream, mut piece) = (std::fs::File::open(&path)?, self.stream()?, Vec::new());
        local.remove()?;
        while file.by_ref().take(BATCH_BYTES as u64).read_to_end(&mut piece)? > 0 {
            stream.write(&piece)?;
            piece.clear();
        }
        stream.finish()
    }
}

/// A file that is written from its start to its end.
pub(in crate::output) struct FileStream<'a> {
    target: &'a Target<'a>,
    sink: Box<dyn Sink>,
    batch: Vec<u8>,
    len: u64,
    /// The digest of what has been written, if that is to be read back.
    digest: Option<Xxh3>,
}

impl FileStream<'_> {
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.len += bytes.len() as u64;
        if let Some(digest) = &mut self.digest {
            digest.update(bytes);
        }
        let is_large = bytes.len() >= BATCH_BYTES / 8;
        if is_large || self.batch.len() + bytes.len() > BATCH_BYTES {
            self.flush()?;
        }
        if is_large {
            return self.target.published.blame(self.sink.write(bytes));
        }
        self.batch.extend_from_slice(bytes);
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.target.check_running()?;
        let written = self.sink.write(&self.batch);
        self.batch.clear();
        self.target.published.blame(written)
    }

    pub fn finish(mut self) -> Result<()> {
        self.flush()?;
        let location = &self.target.location;
        self.target.published.blame(self.sink.finish(&[]))?;
        let Some(written) = self.digest else { return Ok(()) };
        let (mut found, mut piece, mut has_size) = (Xxh3::new(), Buffer::default(), true);
        for start in (0..self.len).step_by(4 * BATCH_BYTES) {
            let range = start..self.len.min(start + 4 * BATCH_BYTES as u64);
            has_size &= location.read(ByteRange::Range(range), &mut piece)? == Some(self.len);
            found.update(&piece);
        }
        if has_size && found.digest() == written.digest() {
            return Ok(());
        }
        location.remove()?;
        Err(Error::data("--verify: what was read back is not what was written").at(&self.target.published))
    }
}

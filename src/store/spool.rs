//! Files under gzip or bzip2, and the members of an `.npz`. Such a stream cannot be read by byte range, so it is first expanded into a temporary file.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Buffer;

use super::Location;

const BLOCK_BYTES: u64 = 1 << 20;

/// One nameless file for all the inputs of a job, so that nothing is left after a kill, and few files are open.
#[derive(Default)]
pub(crate) struct Spool {
    folder: Option<PathBuf>,
    file: OnceLock<Result<Arc<File>>>,
    end: AtomicU64,
    /// The expanded inputs by their absolute names, as a join opens each several times.
    known: Mutex<HashMap<String, Arc<Expanded>>>,
}

/// The content of one compressed file.
pub(crate) struct Expanded {
    pub size: u64,
    spool: Arc<File>,
    /// Where each block of the content starts in the spool.
    starts: Vec<u64>,
}

impl Expanded {
    pub fn read(&self, range: Range<u64>, buffer: &mut Buffer) -> Result<()> {
        buffer.resize((range.end - range.start) as usize)?;
        let (mut place, mut rest) = (range.start, &mut buffer[..]);
        while let Some(out @ [_, ..]) =
            rest.split_off_mut(..rest.len().min((BLOCK_BYTES - place % BLOCK_BYTES) as usize))
        {
            self.spool.read_exact_at(out, self.starts[(place / BLOCK_BYTES) as usize] + place % BLOCK_BYTES)?;
            place += out.len() as u64;
        }
        Ok(())
    }
}

impl Spool {
    pub fn new(folder: Option<PathBuf>) -> Self {
        Self { folder, ..Self::default() }
    }

    /// The content of a file with these first bytes, if they are those of a compressed stream.
    pub fn expand(&self, file: &Location, start: &[u8]) -> Result<Option<Arc<Expanded>>> {
        let is_gzip = match start {
            [0x1f, 0x8b, ..] => true,
            [b'B', b'Z', b'h', b'1'..=b'9', ..] => false,
            _ => return Ok(None),
        };
        if let Some(known) = self.known.lock().get(&file.absolute()) {
            return Ok(Some(known.clone()));
        }
        let store = file.store.of_gzip_streams().unwrap_or_else(|| file.store.clone());
        let (stored, _) = store.stream(&file.key, u64::MAX)?.ok_or_else(|| Error::data("not found"))?;
        let content = match is_gzip {
            true => self.keep(flate2::read::MultiGzDecoder::new(stored)),
            false => self.keep(bzip2::read::MultiBzDecoder::new(stored)),
        }?;
        Ok(Some(self.known.lock().entry(file.absolute()).or_insert(Arc::new(content)).clone()))
    }

    /// The content of a file that its store can give only as a stream.
    pub fn copy(&self, file: &Location) -> Result<Arc<Expanded>> {
        if let Some(known) = self.known.lock().get(&file.absolute()) {
            return Ok(known.clone());
        }
        let (stream, _) = file.store.stream(&file.key, u64::MAX)?.ok_or_else(|| Error::data("not found"))?;
        let content = Arc::new(self.keep(stream)?);
        Ok(self.known.lock().entry(file.absolute()).or_insert(content).clone())
    }

    fn keep(&self, mut stream: impl Read) -> Result<Expanded> {
        let folder = self.folder.clone().unwrap_or_else(std::env::temp_dir);
        let no_room = |error| {
            Error::data(format!("it cannot be expanded in {}: {error}; give another --temp-dir", folder.display()))
        };
        let spool = self.file.get_or_init(|| tempfile::tempfile_in(&folder).map(Arc::new).map_err(no_room)).clone()?;
        let (mut starts, mut size, mut block) = (Vec::new(), 0, Vec::new());
        let damaged = |error| Error::data(format!("its compressed stream is damaged or cut short: {error}"));
        while stream.by_ref().take(BLOCK_BYTES).read_to_end(&mut block).map_err(damaged)? > 0 {
            let start = self.end.fetch_add(block.len() as u64, Relaxed);
            spool.write_all_at(&block, start).map_err(no_room)?;
            starts.push(start);
            size += block.len() as u64;
            block.clear();
        }
        Ok(Expanded { size, spool, starts })
    }
}

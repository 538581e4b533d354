//! A file while it is written.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use zarr_convert_kernels::error::Result;

use super::{METADATA_NAMES, Sink, TEMPORARY_PREFIX, WORK_DIR_SUFFIX};

pub(super) struct FileSink {
    /// The open file. `None` after `rest` has closed it.
    file: Option<File>,
    path: PathBuf,
    /// The temporary path of an atomic file, until it is finished.
    temporary: Option<tempfile::TempPath>,
    len: u64,
}

impl FileSink {
    /// Creates the file. An atomic file is written under another name in `folder`.
    pub fn create(path: &Path, folder: &Path, atomic: bool) -> io::Result<Self> {
        let (file, temporary) = if atomic {
            let named = tempfile::Builder::new()
                .prefix(TEMPORARY_PREFIX)
                .suffix(WORK_DIR_SUFFIX)
                .make_in(folder, |path| File::create_new(path))?;
            let (file, temporary) = named.into_parts();
            (file, Some(temporary))
        } else {
            (File::create(path)?, None)
        };
        Ok(Self { file: Some(file), path: path.to_owned(), temporary, len: 0 })
    }

    fn current_path(&self) -> &Path {
        self.temporary.as_deref().unwrap_or(&self.path)
    }

    fn write_at(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        if self.file.is_none() && !bytes.is_empty() {
            self.file = Some(File::options().write(true).open(self.current_path())?);
        }
        self.file.iter().try_for_each(|file| file.write_all_at(bytes, offset))
    }
}

impl Sink for FileSink {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.write_at(bytes, self.len)?;
        self.len += bytes.len() as u64;
        Ok(())
    }

    fn rest(&mut self) -> Result<()> {
        // A network file system may report a full disk only when the file is closed.
        Ok(self.file.take().map_or(Ok(()), nix::unistd::close).map_err(io::Error::from)?)
    }

    fn take_back(mut self: Box<Self>, head: &[u8]) -> Result<Box<dyn Read>> {
        self.write_at(head, 0)?;
        self.rest()?;
        let file = File::open(self.current_path())?;
        fs::remove_file(self.current_path())?;
        Ok(Box::new(file))
    }

    fn finish(mut self: Box<Self>, head: &[u8]) -> Result<()> {
        self.write_at(head, 0)?;
        self.rest()?;
        // After a power cut, a document that was renamed before it reached the disk would be empty, and the old one gone.
        let is_document = self.path.file_name().is_some_and(|name| METADATA_NAMES.iter().any(|known| name == *known));
        if let Some(temporary) = self.temporary.as_ref().filter(|_| is_document && self.path.exists()) {
            File::open(temporary)?.sync_data()?;
        }
        let Self { temporary, path, .. } = *self;
        Ok(temporary.map_or(Ok(()), |temporary| temporary.persist(path)).map_err(|failed| failed.error)?)
    }
}

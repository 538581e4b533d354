//! Packs a finished Zarr folder into one zip file.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use rawzip::{CompressionMethod, ZipArchiveWriter};
use zarr_convert_kernels::error::{Error, Result};

use crate::store::{Depth, Location, Opener};
use crate::zarr::Document;

/// The zip file's name in the work folder.
const PACKED: &str = "packed.zip";

pub(super) fn holds_zarr(zip: &Path) -> Result<bool> {
    Ok(Document::read(&Opener::default().input(zip, None)?)?.is_some())
}

/// Packs `folder`, and returns the zip file. Members are stored as they are: chunks are compressed already, and shards
/// are read by byte range.
pub(super) fn pack(folder: &Location, work_dir: &Location) -> Result<Location> {
    let (zip, mut keys) = (work_dir.join(PACKED), Vec::new());
    folder.list(Depth::All, |entry| {
        keys.extend((!entry.is_folder).then(|| entry.key.to_owned()));
        Ok(true)
    })?;
    keys.sort();
    let write = || -> Result<(), rawzip::Error> {
        let mut archive =
            ZipArchiveWriter::new(BufWriter::with_capacity(1 << 20, File::create(zip.path().unwrap_or_default())?));
        for key in &keys {
            let (mut entry, config) =
                archive.new_file(key.as_str()).compression_method(CompressionMethod::STORE).start()?;
            let mut member = config.wrap(&mut entry);
            io::copy(&mut File::open(folder.join(key).path().unwrap_or_default())?, &mut member)?;
            let (_, descriptor) = member.finish()?;
            entry.finish(descriptor)?;
        }
        Ok(archive.finish()?.flush()?)
    };
    write().map_err(|error| Error::data(error.to_string()).at(&zip))?;
    Ok(zip)
}

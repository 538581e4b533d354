//! JPEG 2000. A file is shown to the TIFF reader as a tiled GeoTIFF, whose tiles are those of the codestream.

mod boxes;
mod codestream;
mod directory;
mod gml;

use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};

use self::boxes::Boxes;
use self::codestream::{MainHeader, START};
pub(super) use self::codestream::{WORK_BYTES_PER_SAMPLE, decode, tile_alone};
use self::directory::Directory;
use super::file::{FileTree, InputFile};
use super::{OpenOptions, tiff};

const SIGNATURE: &[u8] = b"\0\0\0\x0cjP  ";

pub(super) fn is_jpeg2000(start: &[u8]) -> bool {
    start.starts_with(SIGNATURE) || start.starts_with(START)
}

pub(super) fn read(file: &Arc<InputFile>, options: &OpenOptions) -> Result<FileTree> {
    let boxes = match file.start()?.starts_with(START) {
        true => Boxes { codestream: 0..file.size, ..Boxes::default() },
        false => Boxes::read(file)?,
    };
    let header = MainHeader::read(file, &boxes.codestream)?;
    let tiles = header.tile_parts(file, &boxes.codestream)?;
    file.release();
    let lengths = Vec::from_iter(tiles.iter().map(|parts| parts.iter().map(|part| part.end - part.start).sum()));
    let mut directory = Directory::of_image(&header, &boxes, &lengths)?;
    // As in GDAL, GeoJP2 counts before GMLJP2.
    let tags = boxes.geotiff.map(|range| tiff::georeferencing_tags(&file.rearranged(Vec::new(), vec![range])));
    let tags = tags.transpose().map_err(|error: Error| error.at("its GeoJP2 box"))?.unwrap_or_default();
    directory.add_georeferencing(tags);
    if let Some(text) = boxes.gml.filter(|_| !directory.has_transform() || !directory.has_crs()) {
        gml::add_placement(&text, &mut directory, options.has_declared_crs)
            .map_err(|error| error.at("its GMLJP2 box"))?;
    }
    tiff::read(&file.rearranged(directory.into_bytes(), tiles.concat()), options, true)
}

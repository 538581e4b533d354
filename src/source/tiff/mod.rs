//! TIFF and BigTIFF, and what is built on them: GeoTIFF, OME-TIFF, ImageJ's stacks and Aperio's slides.

mod aux_xml;
mod calibration;
mod ccitt;
mod colours;
mod decode;
mod descriptive;
mod directories;
mod gdal;
mod geokeys;
mod geotiff;
mod imagej;
mod mask;
mod microscopy;
mod ome_xml;
mod page;
mod plain;
mod sidecars;
mod stack;
mod stage;
mod svs;

use std::sync::Arc;

use tiff_reader::{Ifd, OpenOptions, ParseBudgets, TagValue, TiffError, TiffFile};
use zarr_convert_kernels::error::{Error, Result};

use self::directories::DirectorySource;
pub(super) use self::gdal::GDAL_METADATA;
pub(super) use self::geotiff::{TIE_POINTS, TRANSFORMATION};
pub(crate) use self::ome_xml::{omitted_position, omitted_spacing};
pub(super) use self::page::JPEG_2000;
use self::page::PageFormat;
use self::sidecars::Sidecars;
use self::stack::{Page, Stack};
pub(crate) use self::stage::PlanePosition;
use super::file::{FileTree, InputFile};

const MAX_PAGES: usize = 1_000_000;

fn library_error(error: TiffError) -> Error {
    match error {
        TiffError::Io(error, _) => error.into(),
        other => Error::data(other.to_string()),
    }
}

/// A file and its directories.
struct Tiff {
    file: Arc<InputFile>,
    directories: TiffFile,
}

impl Tiff {
    fn open(file: &Arc<InputFile>) -> Result<Self> {
        // Pages may share a value, but a file whose values add up to far more than its size is damaged.
        let most = (file.size as usize).saturating_mul(8).saturating_add(1 << 20).min(512 << 20);
        let parse_budgets =
            ParseBudgets { max_ifds: MAX_PAGES, max_metadata_value_bytes: most, ..ParseBudgets::default() };
        let options =
            OpenOptions { block_cache_bytes: 0, block_cache_slots: 0, parse_budgets, ..OpenOptions::default() };
        let directories = TiffFile::from_source_with_options(Arc::new(DirectorySource::new(file)?), options)
            .map_err(library_error)?;
        file.release();
        if directories.ifds().is_empty() {
            return Err(Error::data("it holds no image"));
        }
        Ok(Self { file: file.clone(), directories })
    }

    fn first(&self) -> &Ifd {
        &self.directories.ifds()[0]
    }

    /// The first page's description that is of a kind. Micro-Manager writes both OME's and ImageJ's.
    fn description(&self, is_of_kind: impl Fn(&str) -> bool) -> Option<&str> {
        page::descriptions(self.first()).find(|text| is_of_kind(text))
    }

    fn format(&self, ifd: &Ifd) -> Result<PageFormat> {
        PageFormat::of(ifd, self.directories.byte_order())
    }

    /// The first directory, and the others that are not overviews or masks.
    fn images(&self) -> impl Iterator<Item = &Ifd> {
        let others = self.directories.ifds()[1..].iter().filter(|ifd| page::is_image(ifd));
        std::iter::once(self.first()).chain(others)
    }

    /// Stacks these pages along a first axis, with the samples where the file has them. An axis of length 1 is left
    /// out.
    fn stack(&self, ifds: &[&Ifd]) -> Result<Stack> {
        let format = self.format(ifds[0])?;
        let page = |ifd: &&Ifd| match self.format(ifd)? == format {
            true => Ok(Some(Page { file: 0, blocks: format.blocks(ifd)? })),
            false => Err(Error::data("its pages differ in size, type or compression")),
        };
        let pages = ifds.iter().map(page).collect::<Result<Vec<_>>>()?;
        let mut stack =
            Stack { files: vec![self.file.clone()], format, shape: Vec::new(), row_axis: 0, sample_axis: None, pages };
        stack.arrange(if ifds.len() > 1 { vec![ifds.len() as u64] } else { Vec::new() });
        Ok(stack)
    }
}

/// The tags that place the first image of a TIFF.
pub(super) fn georeferencing_tags(file: &Arc<InputFile>) -> Result<Vec<(u16, TagValue)>> {
    let tiff = Tiff::open(file)?;
    Ok(geotiff::PLACING_TAGS
        .into_iter()
        .filter_map(|code| Some((code, tiff.first().tag(code)?.value.clone())))
        .collect())
}

/// With `is_map`, the file is read as a GeoTIFF even if nothing places it.
pub(super) fn read(file: &Arc<InputFile>, options: &super::OpenOptions, is_map: bool) -> Result<FileTree> {
    let tiff = Tiff::open(file)?;
    let has_transform = tiff.images().all(geotiff::has_transform);
    let sidecars = Sidecars::of(&tiff, has_transform, options.has_declared_crs || geotiff::has_crs(tiff.first()))?;
    let tree = if is_map || tiff.images().any(geotiff::is_placed) || sidecars.place_image() {
        geotiff::read(&tiff, &sidecars, options.has_declared_crs)
    } else if let Some(description) = tiff.description(ome_xml::is_ome) {
        ome_xml::read(&tiff, &sidecars, description, options.allows_gaps)
    } else if let Some(description) = tiff.description(|text| text.starts_with("ImageJ=")) {
        imagej::read(&tiff, &sidecars, description)
    } else if let Some(description) = tiff.description(svs::is_svs).filter(|_| tiff.first().is_tiled()) {
        svs::read(&tiff, &sidecars, description)
    } else {
        plain::read(&tiff, &sidecars, options.names_axes)
    }?;
    Ok(FileTree { sidecars: sidecars.files, ..tree })
}

//! TIFF and BigTIFF, and what is built on them: GeoTIFF, OME-TIFF and ImageJ's stacks.

mod decode;
mod gdal;
mod geokeys;
mod geotiff;
mod imagej;
mod microscopy;
mod ome_xml;
mod page;
mod sidecars;
mod stack;

use std::sync::Arc;

use serde_json::Value;
use tiff_reader::source::TiffSource;
use tiff_reader::{Ifd, OpenOptions, ParseBudgets, TiffError, TiffFile};
use zarr_convert_kernels::error::{Error, Result};

use self::page::PageFormat;
use self::sidecars::Sidecars;
use self::stack::{Page, Stack};
use super::file::{FileArray, FileTree, InputFile};
use crate::region;
use crate::zarr::format::Attributes;

const IMAGE_DESCRIPTION: u16 = 270;
const MAX_PAGES: usize = 1_000_000;

fn library_error(error: TiffError) -> Error {
    match error {
        TiffError::Io(error, _) => error.into(),
        other => Error::data(other.to_string()),
    }
}

struct TiffInput(Arc<InputFile>);

impl TiffSource for TiffInput {
    fn len(&self) -> u64 {
        self.0.size
    }

    fn read_exact_at(&self, offset: u64, len: usize) -> tiff_reader::error::Result<Vec<u8>> {
        self.0.header(offset, len as u64).map_err(|error| TiffError::Io(std::io::Error::other(error), String::new()))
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
        let directories =
            TiffFile::from_source_with_options(Arc::new(TiffInput(file.clone())), options).map_err(library_error)?;
        file.release();
        if directories.ifds().is_empty() {
            return Err(Error::data("it holds no image"));
        }
        Ok(Self { file: file.clone(), directories })
    }

    fn first(&self) -> &Ifd {
        &self.directories.ifds()[0]
    }

    fn description(&self) -> &str {
        page::text(self.first(), IMAGE_DESCRIPTION).unwrap_or("")
    }

    fn format(&self, ifd: &Ifd) -> Result<PageFormat> {
        PageFormat::of(ifd, self.directories.byte_order())
    }

    /// The first directory, and the others that are not overviews or masks.
    fn images(&self) -> impl Iterator<Item = &Ifd> {
        let others = self.directories.ifds()[1..].iter().filter(|ifd| !page::is_overview(ifd) && !page::is_mask(ifd));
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
        arrange(&mut stack, if ifds.len() > 1 { vec![ifds.len() as u64] } else { Vec::new() });
        Ok(stack)
    }
}

/// Puts the axes of a page after `leading`, as tifffile does.
fn arrange(stack: &mut Stack, mut leading: Vec<u64>) {
    let PageFormat { shape, samples, is_planar, .. } = stack.format;
    stack.sample_axis = (samples > 1).then(|| leading.len() + if is_planar { 0 } else { 2 });
    leading.extend(is_planar.then_some(samples));
    stack.row_axis = leading.len();
    stack.shape = leading.into_iter().chain(shape).chain((samples > 1 && !is_planar).then_some(samples)).collect();
}

pub(super) fn read(file: &Arc<InputFile>, options: super::OpenOptions) -> Result<FileTree> {
    let tiff = Tiff::open(file)?;
    let sidecars = Sidecars::of(&file.location, geotiff::transform(tiff.first(), false).is_some())?;
    let mut tree = if geotiff::is_placed(tiff.first()) || sidecars.wkt.is_some() {
        geotiff::read(&tiff, sidecars.wkt, options.has_declared_crs)
    } else if ome_xml::is_ome(tiff.description()) {
        ome_xml::read(&tiff)
    } else if tiff.description().starts_with("ImageJ=") {
        imagej::read(&tiff)
    } else {
        read_plain(&tiff, options.names_axes)
    }?;
    tree.warnings.extend(sidecars.warnings);
    Ok(tree)
}

/// `y` and `x`, with `band` for the samples of a pixel and `page` for what comes before them.
fn axis_names(stack: &Stack) -> Vec<Option<String>> {
    let page_axes = stack.sample_axis.map_or(stack.row_axis, |axis| axis.min(stack.row_axis));
    let name = |axis: usize| match axis {
        _ if Some(axis) == stack.sample_axis => "band".to_owned(),
        _ if axis >= stack.row_axis => ["y", "x"][axis - stack.row_axis].to_owned(),
        _ if page_axes == 1 => "page".to_owned(),
        _ => format!("page_{axis}"),
    };
    (0..stack.shape.len()).map(name).map(Some).collect()
}

/// Reads a plain TIFF as one array, or as a numbered array for each run of pages that are stored alike.
fn read_plain(tiff: &Tiff, names_axes: bool) -> Result<FileTree> {
    // tifffile states the shape of each array in its first page.
    let stated_shape = |ifd: &Ifd| {
        let description: Value = serde_json::from_str(page::text(ifd, IMAGE_DESCRIPTION)?).ok()?;
        serde_json::from_value::<Vec<u64>>(description.get("shape")?.clone()).ok()
    };
    let images = Vec::from_iter(tiff.images());
    let runs =
        images.chunk_by(|one, other| stated_shape(other).is_none() && tiff.format(one).ok() == tiff.format(other).ok());
    let mut tree = FileTree::default();
    for (number, ifds) in runs.enumerate() {
        let array = |warnings: &mut Vec<String>| {
            let mut stack = tiff.stack(ifds)?;
            let page_shape = stack.shape[usize::from(ifds.len() > 1)..].to_vec();
            if let Some(leading) =
                stated_shape(ifds[0]).as_deref().and_then(|shape| shape.strip_suffix(&page_shape[..]))
            {
                stack.extend_contiguous(region::product(leading.iter().copied()))?;
                if stack.pages.len() as u64 == region::product(leading.iter().copied()) {
                    arrange(&mut stack, leading.to_vec());
                }
            }
            // Several arrays in one file would give one name to axes of different lengths.
            let dimensions = (names_axes && ifds.len() == images.len()).then(|| axis_names(&stack));
            Ok(FileArray { dimensions, ..gdal::Metadata::of(ifds[0])?.array(stack, warnings)? })
        };
        let array: Result<FileArray> = array(&mut tree.warnings);
        tree.arrays.push((number.to_string(), array));
    }
    match &mut tree.arrays[..] {
        [(path, _)] => path.clear(),
        _ => tree.groups.push((String::new(), Attributes::new())),
    }
    Ok(tree)
}

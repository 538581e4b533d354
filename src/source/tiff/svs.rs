//! Aperio's slides. The first page is the whole slide, and the others are lower levels and small pictures.

use zarr_convert_kernels::error::Result;

use super::calibration::Calibration;
use super::microscopy::{self, Image};
use super::sidecars::Sidecars;
use super::{Tiff, gdal, mask, page};
use crate::source::file::FileTree;
use crate::source::image::AxisStep;

pub(super) fn is_svs(description: &str) -> bool {
    description.starts_with("Aperio ")
}

/// The value of one of the items `KEY = VALUE` that follow the description's first part.
fn item<'a>(description: &'a str, key: &str) -> Option<&'a str> {
    let mut items = description.split('|').skip(1).filter_map(|item| item.split_once('='));
    items.find(|(own, _)| own.trim() == key).map(|(_, value)| value.trim())
}

pub(super) fn read(tiff: &Tiff, sidecars: &Sidecars, description: &str) -> Result<FileTree> {
    mask::expect_none(tiff, sidecars)?;
    let (first, others) = (tiff.first(), &tiff.directories.ifds()[1..]);
    let is_plane =
        |ifd: &&tiff_reader::Ifd| ifd.is_tiled() && (ifd.width(), ifd.height()) == (first.width(), first.height());
    let planes = Vec::from_iter([first].into_iter().chain(others.iter().filter(is_plane)));
    let stack = tiff.stack(&planes)?;
    // Scanners write numbers in their computer's locale.
    let size = item(description, "MPP").and_then(|text| text.replace(',', ".").parse().ok());
    let (step, none) = (AxisStep::new(size, "um"), AxisStep::default());
    let image = Image {
        name: item(description, "Filename").map(str::to_owned),
        lengths: [1, stack.format.samples, planes.len() as u64],
        stack,
        spacings: [none, none, none, step, step],
        channels: Vec::new(),
        metadata: gdal::Metadata::of(first, sidecars)?,
        calibration: Calibration::None,
        units: None,
    };
    let mut tree = microscopy::tree(vec![image], ("aperio_description", description))?;
    let picture = |ifd: &tiff_reader::Ifd| {
        let is_named = |name: &&str| page::descriptions(ifd).flat_map(str::lines).any(|line| line.starts_with(name));
        let name = ["label", "macro"].into_iter().find(is_named).unwrap_or("thumbnail");
        format!("{name} ({} by {})", ifd.width(), ifd.height())
    };
    let pictures = Vec::from_iter(others.iter().filter(|ifd| !ifd.is_tiled()).map(picture));
    tree.warnings
        .extend((!pictures.is_empty()).then(|| format!("these pictures are left out: {}", pictures.join(", "))));
    Ok(tree)
}

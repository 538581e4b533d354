//! Transparency masks, which are directories of their own after the image that they belong to, or in a `.msk` file.

use serde_json::json;
use tiff_reader::Ifd;
use zarr_convert_kernels::error::{Error, Result};

use super::sidecars::Sidecars;
use super::stack::Stack;
use super::{Tiff, gdal, page};
use crate::conventions::roles;
use crate::source::file::FileArray;
use crate::zarr::format::Attributes;

/// The bit of GDAL's mask flags which says that one mask serves all bands.
const PER_DATASET: u8 = 2;

/// A mask's file and directory.
pub(super) type Mask<'a> = (&'a Tiff, &'a Ifd);

/// The mask of an image at full resolution. As in GDAL, one within the file counts before a `.msk`.
pub(super) fn of<'a>(tiff: &'a Tiff, sidecars: &'a Sidecars, image: &Ifd) -> Result<Option<Mask<'a>>> {
    let later = tiff.directories.ifds().iter().skip(image.index.unwrap_or(0) + 1);
    let mut own = later.take_while(|ifd| !page::is_image(ifd)).filter(|ifd| !page::is_overview(ifd));
    let (file, mask) = match (own.next(), &sidecars.mask) {
        (Some(mask), _) => (tiff, mask),
        (None, Some(file)) if image.index == Some(0) && is_declared(file.first(), image)? => (file, file.first()),
        _ => return Ok(None),
    };
    let fits = (mask.height(), mask.width()) == (image.height(), image.width())
        && [1, image.samples_per_pixel()].contains(&mask.samples_per_pixel());
    if !fits || own.next().is_some() {
        return Err(Error::data("an image has several masks, or a mask of another size"));
    }
    Ok(Some((file, mask)))
}

/// Whether a `.msk` has the flags without which GDAL takes it for no mask.
fn is_declared(mask: &Ifd, image: &Ifd) -> Result<bool> {
    let items = gdal::Metadata::of_tags(mask)?.of_file;
    let flags = |band| items.get(&format!("INTERNAL_MASK_FLAGS_{band}"))?.as_str()?.trim().parse::<u8>().ok();
    let all = Vec::from_iter((1..=image.samples_per_pixel()).filter_map(flags));
    let is_shared = mask.samples_per_pixel() == 1 && all.iter().any(|flags| flags & PER_DATASET != 0);
    match all.len() {
        0 => Ok(false),
        count if is_shared || count == usize::from(image.samples_per_pixel()) => Ok(true),
        _ => Err(Error::data("its .msk file has masks for only some bands; `gdal_translate -b` takes one at a time")),
    }
}

/// Refuses a file with a mask, for the formats that become OME images.
pub(super) fn expect_none(tiff: &Tiff, sidecars: &Sidecars) -> Result<()> {
    if tiff.directories.ifds().iter().any(page::is_mask) || of(tiff, sidecars, tiff.first())?.is_some() {
        let why = "it has a mask, for which an OME-Zarr image has no place";
        return Err(Error::data(format!(
            "{why}; `gdal_translate -b 1 -b mask -mo TIFFTAG_IMAGEDESCRIPTION=` makes a plane's mask a band"
        )));
    }
    Ok(())
}

/// The masks as an array of flags with these dimensions.
pub(super) fn array(stack: Stack, names: &[impl AsRef<str>]) -> Result<FileArray> {
    let valid = (1u64 << stack.format.bits.min(8)) - 1;
    let flags = [("flag_values", json!([0, valid])), ("flag_meanings", roles::MASK_MEANINGS.into())];
    Ok(stack.array(None)?.named(names, Attributes::from_iter(flags.map(|(key, value)| (key.to_owned(), value)))))
}

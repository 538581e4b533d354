//! Transparency masks, which are directories of their own after the image that they belong to.

use serde_json::json;
use tiff_reader::Ifd;
use zarr_convert_kernels::error::{Error, Result};

use super::stack::Stack;
use super::{Tiff, page};
use crate::conventions::roles;
use crate::source::file::FileArray;
use crate::zarr::format::Attributes;

/// The mask of an image at full resolution.
pub(super) fn of<'a>(tiff: &'a Tiff, image: &Ifd) -> Result<Option<&'a Ifd>> {
    let later = tiff.directories.ifds().iter().skip(image.index.unwrap_or(0) + 1);
    let mut masks = later.take_while(|ifd| !page::is_image(ifd)).filter(|ifd| !page::is_overview(ifd));
    let Some(mask) = masks.next() else { return Ok(None) };
    let fits = (mask.height(), mask.width()) == (image.height(), image.width())
        && [1, image.samples_per_pixel()].contains(&mask.samples_per_pixel());
    if !fits || masks.next().is_some() {
        return Err(Error::data("an image has several masks, or a mask of another size"));
    }
    Ok(Some(mask))
}

/// The masks as an array of flags with these dimensions.
pub(super) fn array(stack: Stack, names: &[impl AsRef<str>]) -> Result<FileArray> {
    let valid = (1u64 << stack.format.bits.min(8)) - 1;
    let flags = [("flag_values", json!([0, valid])), ("flag_meanings", roles::MASK_MEANINGS.into())];
    Ok(stack.array(None)?.named(names, Attributes::from_iter(flags.map(|(key, value)| (key.to_owned(), value)))))
}

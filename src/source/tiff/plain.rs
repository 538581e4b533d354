//! A TIFF that is neither a map nor a microscope's image: one array, or a numbered array for each run of pages that
//! are stored alike.

use std::collections::HashMap;

use serde::Deserialize;
use tiff_reader::Ifd;
use zarr_convert_kernels::error::{Error, Result};

use super::mask::Mask;
use super::sidecars::Sidecars;
use super::stack::Stack;
use super::{Tiff, colours, gdal, mask, page};
use crate::region;
use crate::source::file::{FileArray, FileTree};
use crate::zarr::format::Attributes;

/// MetaMorph's tag with an item for each plane of an STK file, whose planes follow the first with no directories.
const STK_PLANES: u16 = 33629;

/// What tifffile states in the first page of each array.
#[derive(Deserialize)]
struct StatedShape {
    shape: Vec<u64>,
    /// A letter for each axis.
    #[serde(default)]
    axes: serde_json::Value,
    /// True if only the first page has a directory.
    #[serde(default)]
    truncated: bool,
}

impl StatedShape {
    fn of(ifd: &Ifd) -> Option<Self> {
        page::descriptions(ifd).filter(|text| text.starts_with('{')).find_map(|text| serde_json::from_str(text).ok())
    }

    /// The axes before those of a page, and the number of axes of length 1 after them.
    fn around(&self, page_shape: &[u64]) -> Option<(&[u64], usize)> {
        let ones = self.shape.iter().rev().take_while(|&&len| len == 1).count();
        (0..=ones).find_map(|after| Some((self.shape[..self.shape.len() - after].strip_suffix(page_shape)?, after)))
    }

    /// The letters in lower case, with `band` for the samples of a pixel. `None` unless each axis has one.
    fn axis_names(&self, stack: &Stack) -> Option<Vec<String>> {
        let letters = self.axes.as_str()?.to_ascii_lowercase();
        let name = |(axis, letter): (usize, char)| match letter {
            _ if letters.matches(letter).count() > 1 => format!("{letter}_{axis}"),
            's' => "band".to_owned(),
            _ => letter.to_string(),
        };
        let fits = self.shape == stack.shape && letters.len() == self.shape.len();
        (fits && letters.bytes().all(|letter| letter.is_ascii_lowercase()))
            .then(|| letters.chars().enumerate().map(name).collect())
    }
}

/// True if tifffile or MetaMorph stored more planes after this page's own, with no directories.
pub(super) fn has_unlisted_planes(ifd: &Ifd) -> bool {
    let is_truncated = StatedShape::of(ifd).is_some_and(|stated| {
        let samples = [ifd.height(), ifd.width(), ifd.samples_per_pixel().into()].map(u64::from);
        stated.truncated && region::product(stated.shape) > region::product(samples)
    });
    is_truncated || ifd.tag(STK_PLANES).is_some_and(|tag| tag.count > 1)
}

/// Stacks a run of pages, in the shape that its first page states.
fn stack_run(tiff: &Tiff, ifds: &[&Ifd], stated: Option<&StatedShape>) -> Result<Stack> {
    let mut stack = tiff.stack(ifds)?;
    let page_shape = stack.shape[usize::from(ifds.len() > 1)..].to_vec();
    let is_stale = |stated: &StatedShape| !stated.truncated && ifds.len() == 1 && page::is_rewritten(ifds[0]);
    if let Some((leading, after)) = stated.and_then(|stated| stated.around(&page_shape)) {
        let count = region::product(leading.iter().copied());
        if !stated.is_some_and(is_stale) {
            stack.extend_contiguous(count)?;
        }
        if stack.pages.len() as u64 == count {
            stack.arrange(leading.to_vec());
            stack.shape.extend(std::iter::repeat_n(1, after));
        }
    } else if let Some(planes @ 2..) = ifds[0].tag(STK_PLANES).map(|tag| tag.count) {
        stack.extend_contiguous(planes)?;
        stack.arrange(vec![stack.pages.len() as u64]);
    }
    Ok(stack)
}

/// `y` and `x`, with `z` for a page's depth, `band` for the samples of a pixel and `page` for the other axes.
fn usual_axis_names(stack: &Stack) -> Vec<String> {
    let page_axes = stack.page_axes();
    let name = |axis: usize| match axis {
        _ if Some(axis) == stack.sample_axis => "band".to_owned(),
        _ if Some(axis) == stack.depth_axis() => "z".to_owned(),
        _ if axis == stack.row_axis => "y".to_owned(),
        _ if axis == stack.row_axis + 1 => "x".to_owned(),
        0 if page_axes == 1 => "page".to_owned(),
        _ => format!("page_{axis}"),
    };
    (0..stack.shape.len()).map(name).collect()
}

/// The masks of a run's pages as one array, along the axes of `image`.
fn masks(masks: &[Mask], image: &Stack, names: &[String]) -> Result<FileArray> {
    let mut stack = masks[0].0.stack(&Vec::from_iter(masks.iter().map(|(_, ifd)| *ifd)))?;
    let is_in_one_file = masks.iter().all(|(file, _)| std::ptr::eq(*file, masks[0].0));
    if masks.len() != image.pages.len() || stack.format.depth != image.format.depth || !is_in_one_file {
        return Err(Error::data("only some planes of an image have a mask"));
    }
    stack.arrange(image.shape[..image.page_axes()].to_vec());
    let name = |axis: usize| match image.sample_axis {
        Some(samples) if Some(axis) == stack.sample_axis => &names[samples],
        _ if axis < stack.page_axes() => &names[axis],
        _ => &names[axis + image.row_axis - stack.row_axis],
    };
    let names = Vec::from_iter((0..stack.shape.len()).map(name));
    mask::array(stack, &names)
}

pub(super) fn read(tiff: &Tiff, sidecars: &Sidecars, names_axes: bool) -> Result<FileTree> {
    let images = Vec::from_iter(tiff.images());
    let runs = images
        .chunk_by(|one, other| StatedShape::of(other).is_none() && tiff.format(one).ok() == tiff.format(other).ok());
    let (mut tree, mut axis_lengths) = (FileTree::default(), HashMap::new());
    for (number, ifds) in runs.enumerate() {
        let is_alone = ifds.len() == images.len();
        let own_masks =
            ifds.iter().filter_map(|ifd| mask::of(tiff, sidecars, ifd).transpose()).collect::<Result<Vec<_>>>()?;
        let (path, mask_path) = match (is_alone, own_masks.is_empty()) {
            (true, true) => (String::new(), String::new()),
            (true, false) => ("image".to_owned(), "mask".to_owned()),
            (false, _) => (number.to_string(), format!("mask_{number}")),
        };
        let mut array = || {
            let stated = StatedShape::of(ifds[0]);
            let stack = stack_run(tiff, ifds, stated.as_ref())?;
            let metadata = gdal::Metadata::of(ifds[0], sidecars)?;
            // Only a name tells which axis the colours run along.
            let has_colours = colours::are_stated(&metadata.colours());
            let needs_names = (names_axes && is_alone) || !own_masks.is_empty() || has_colours;
            let stated_names = stated.and_then(|stated| stated.axis_names(&stack));
            let mut names = stated_names.or_else(|| needs_names.then(|| usual_axis_names(&stack)));
            // The arrays of a group cannot give one name to axes of different lengths.
            for (name, len) in names.iter_mut().flatten().zip(&stack.shape) {
                if axis_lengths.entry(name.clone()).or_insert(*len) != len {
                    *name = format!("{name}_of_{number}");
                }
            }
            let mask = match &names {
                Some(names) if !own_masks.is_empty() => Some(masks(&own_masks, &stack, names)?),
                _ => None,
            };
            let mut array = metadata.array(stack, &mut tree.warnings)?;
            for (key, value) in metadata.description_attribute().into_iter().chain(metadata.file_items()) {
                array.attributes.entry(key).or_insert(value);
            }
            array.dimensions = names.map(|names| names.into_iter().map(Some).collect());
            if let Some(mask) = mask {
                array.attributes.insert("ancillary_variables".to_owned(), mask_path.clone().into());
                tree.arrays.push((mask_path.clone(), Ok(mask)));
            }
            Ok(array)
        };
        let array: Result<FileArray> = array();
        tree.arrays.push((path, array));
    }
    if tree.arrays.iter().any(|(path, _)| !path.is_empty()) {
        tree.groups.push((String::new(), Attributes::new()));
    }
    Ok(tree)
}

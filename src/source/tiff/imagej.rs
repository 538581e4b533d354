//! ImageJ's hyperstacks, whose pages run over channels, slices and frames.

use zarr_convert_kernels::error::{Error, Result};

use super::calibration::Calibration;
use super::microscopy::{self, Image};
use super::sidecars::Sidecars;
use super::{Tiff, gdal, mask, page};
use crate::region;
use crate::source::file::FileTree;
use crate::source::image::{AxisStep, Channel};

const METADATA_LENGTHS: u16 = 50838;
const METADATA: u16 = 50839;

/// The pages from one frame, channel and slice to the next. `order` has their letters, the fastest first.
fn page_strides(order: Option<&str>, counts: [u64; 3]) -> Result<[u64; 3]> {
    let order =
        order.map(str::to_ascii_lowercase).filter(|order| order != "default").unwrap_or_else(|| "czt".to_owned());
    let axes = Vec::from_iter(order.trim_start_matches("xy").chars().map(|letter| "tcz".find(letter)));
    if axes.len() != 3 || !(0..3).all(|axis| axes.contains(&Some(axis))) {
        return Err(Error::data(format!("the order {order:?} of its ImageJ planes is not known")));
    }
    let (mut strides, mut stride) = ([0; 3], 1);
    for axis in axes.into_iter().flatten() {
        (strides[axis], stride) = (stride, stride * counts[axis]);
    }
    Ok(strides)
}

pub(super) fn read(tiff: &Tiff, sidecars: &Sidecars, description: &str) -> Result<FileTree> {
    let setting = |key: &str| description.lines().find_map(|line| line.trim().strip_prefix(key)?.strip_prefix('='));
    let count = |key| setting(key).and_then(|text| text.parse::<u64>().ok()).filter(|&count| count > 0);
    let ifds = Vec::from_iter(tiff.images());
    mask::expect_none(tiff, sidecars)?;
    let mut stack = tiff.stack(&ifds)?;
    if ifds.len() > 1 || !page::is_rewritten(ifds[0]) {
        stack.extend_contiguous(count("images").unwrap_or(1))?;
    }
    let mut counts = ["frames", "channels", "slices"].map(|key| count(key).unwrap_or(1));
    let pages = stack.pages.len() as u64;
    // Bio-Formats counts the samples of a pixel as channels.
    if counts[1] == stack.format.samples && region::product([counts[0], counts[2]]) == pages {
        counts[1] = 1;
    }
    // As in ImageJ, counts that do not add up leave a plain stack.
    if region::product(counts) != pages {
        counts = [1, 1, pages];
    }
    let ([frames, channels, slices], strides) = (counts, page_strides(setting("order"), counts)?);
    let mut stored = std::mem::take(&mut stack.pages);
    stack.pages = region::positions(&region::whole(&counts))
        .map(|at| stored[(at[0] * strides[0] + at[1] * strides[1] + at[2] * strides[2]) as usize].take())
        .collect();

    let number = |key| setting(key).and_then(|text| text.parse::<f64>().ok());
    let [width, height] = page::resolutions(tiff.first())
        .map(|ratio| ratio.filter(|_| setting("unit").is_some()).map(|[pixels, length]| length / pixels));
    let unit = |key| setting(key).or(setting("unit")).unwrap_or("");
    let spacings = [
        AxisStep::new(number("finterval"), setting("tunit").unwrap_or("s")),
        AxisStep::default(),
        AxisStep::new(number("spacing").or(setting("unit").map(|_| 1.0)), unit("zunit")).with_origin(number("zorigin")),
        AxisStep::new(height, unit("yunit")).with_origin(number("yorigin")),
        AxisStep::new(width, unit("unit")).with_origin(number("xorigin")),
    ];
    let (labels, tables) = (items(tiff, b"labl"), items(tiff, b"luts"));
    let channel = |place: usize| Channel {
        label: labels.get(place * strides[1] as usize).filter(|_| channels > 1).map(|item| label(tiff, item)),
        rgb: None,
        light: Default::default(),
        lookup_table: tables.get(place).map_or_else(|| page::palette(tiff.first()), |item| lookup_table(item)),
    };
    let image = Image {
        name: None,
        lengths: [frames, channels * stack.format.samples, slices],
        spacings,
        channels: (0..channels as usize).filter(|_| stack.format.samples == 1).map(channel).collect(),
        metadata: gdal::Metadata::of(tiff.first(), sidecars)?,
        calibration: Calibration::of(
            setting,
            stack.format.stored.element.dtype().filter(|_| stack.format.samples == 1),
            page::is_white_at_zero(tiff.first()),
        )?,
        // ImageJ's name for having no unit.
        units: setting("vunit")
            .filter(|name| !name.is_empty() && !name.eq_ignore_ascii_case("gray value"))
            .map(str::to_owned),
        stack,
    };
    microscopy::tree(vec![image], ("imagej_description", description))
}

/// The items of one kind in ImageJ's tag. It has a list of kinds and counts, and then those items, whose lengths are in
/// another tag.
fn items<'a>(tiff: &'a Tiff, wanted: &[u8; 4]) -> Vec<&'a [u8]> {
    let mut bytes = tiff.first().tag(METADATA).and_then(|tag| tag.value.as_bytes()).unwrap_or_default();
    let lengths = page::numbers(tiff.first(), METADATA_LENGTHS);
    let mut items = lengths.iter().map_while(|&len| bytes.split_off(..len as usize));
    let kinds = items.next().and_then(|list| list.get(4..)).unwrap_or_default();
    for entry in kinds.as_chunks::<4>().0.as_chunks::<2>().0 {
        let [kind, count] = entry.map(|word| tiff.directories.byte_order().read_u32(word));
        let of_kind = Vec::from_iter(items.by_ref().take(count as usize));
        if kind.to_be_bytes() == *wanted {
            return of_kind;
        }
    }
    Vec::new()
}

/// The first line of a page's label.
fn label(tiff: &Tiff, item: &[u8]) -> String {
    let units = Vec::from_iter(item.as_chunks().0.iter().map(|&unit| tiff.directories.byte_order().read_u16(unit)));
    String::from_utf16_lossy(&units).lines().next().unwrap_or("").to_owned()
}

/// A channel's table has all the reds, then the greens and the blues.
fn lookup_table(item: &[u8]) -> Vec<[u8; 3]> {
    let count = item.len() / 3;
    (0..count).map(|level| [0, 1, 2].map(|part| item[part * count + level])).collect()
}

//! ImageJ's hyperstacks, whose pages run over channels, slices and frames.

use tiff_reader::{ByteOrder, TagValue};
use zarr_convert_kernels::error::{Error, Result};

use super::calibration::Calibration;
use super::microscopy::{self, AxisStep, Channel, Image};
use super::{Tiff, colours, mask, page};
use crate::region;
use crate::source::file::FileTree;

const X_RESOLUTION: u16 = 282;
const Y_RESOLUTION: u16 = 283;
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

pub(super) fn read(tiff: &Tiff, description: &str) -> Result<FileTree> {
    let setting = |key: &str| description.lines().find_map(|line| line.trim().strip_prefix(key)?.strip_prefix('='));
    let count = |key| setting(key).and_then(|text| text.parse::<u64>().ok()).filter(|&count| count > 0);
    let ifds = Vec::from_iter(tiff.images());
    for ifd in &ifds {
        if mask::of(tiff, ifd)?.is_some() {
            return Err(Error::data("an OME-Zarr image has no place for the mask of an ImageJ image"));
        }
    }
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
    let pixel = |code| match &tiff.first().tag(code).filter(|_| setting("unit").is_some())?.value {
        TagValue::Rational(ratios) => ratios.first().map(|&[pixels, length]| f64::from(length) / f64::from(pixels)),
        _ => None,
    };
    let unit = |key| setting(key).or(setting("unit")).unwrap_or("");
    let spacings = [
        AxisStep::new(number("finterval"), setting("tunit").unwrap_or("s")),
        AxisStep::default(),
        AxisStep::new(number("spacing").or(setting("unit").map(|_| 1.0)), unit("zunit")).with_origin(number("zorigin")),
        AxisStep::new(pixel(Y_RESOLUTION), unit("yunit")).with_origin(number("yorigin")),
        AxisStep::new(pixel(X_RESOLUTION), unit("unit")).with_origin(number("xorigin")),
    ];
    let labels = labels(tiff)
        .unwrap_or_default()
        .into_iter()
        .step_by(strides[1] as usize)
        .take(channels as usize)
        .filter(|_| channels > 1 && stack.format.samples == 1);
    let image = Image {
        name: None,
        lengths: [frames, channels * stack.format.samples, slices],
        spacings,
        channels: labels.map(|label| Channel { label: Some(label), rgb: None }).collect(),
        sample_colours: colours::of_tags(tiff.first()),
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
    microscopy::tree(vec![image], ("imagej_description", description), Vec::new())
}

/// Each page's label. The tag has a list of kinds and counts, and then those items, whose lengths are in another tag.
fn labels(tiff: &Tiff) -> Option<Vec<String>> {
    let (mut bytes, lengths) =
        (tiff.first().tag(METADATA)?.value.as_bytes()?, page::numbers(tiff.first(), METADATA_LENGTHS));
    let mut items = lengths.iter().map_while(|&len| bytes.split_off(..len as usize));
    let order: ByteOrder = tiff.directories.byte_order();
    for entry in items.next()?.get(4..)?.as_chunks::<4>().0.as_chunks::<2>().0 {
        let [kind, count] = entry.map(|word| order.read_u32(word));
        let of_kind = Vec::from_iter(items.by_ref().take(count as usize));
        if kind.to_be_bytes() == *b"labl" {
            let text = |item: &[u8]| {
                String::from_utf16_lossy(&Vec::from_iter(item.as_chunks().0.iter().map(|&unit| order.read_u16(unit))))
            };
            return Some(of_kind.into_iter().map(|item| text(item).lines().next().unwrap_or("").to_owned()).collect());
        }
    }
    None
}

//! ImageJ's hyperstacks, whose pages run over channels, then slices, then frames.

use tiff_reader::{ByteOrder, TagValue};
use zarr_convert_kernels::error::Result;

use super::microscopy::{self, AxisStep, Channel, Image};
use super::{Tiff, page};
use crate::region;
use crate::source::file::FileTree;

const X_RESOLUTION: u16 = 282;
const Y_RESOLUTION: u16 = 283;
const METADATA_LENGTHS: u16 = 50838;
const METADATA: u16 = 50839;

pub(super) fn read(tiff: &Tiff) -> Result<FileTree> {
    let setting =
        |key: &str| tiff.description().lines().find_map(|line| line.trim().strip_prefix(key)?.strip_prefix('='));
    let count = |key| setting(key).and_then(|text| text.parse::<u64>().ok()).filter(|&count| count > 0);
    let mut stack = tiff.stack(&Vec::from_iter(tiff.images()))?;
    stack.extend_contiguous(count("images").unwrap_or(1))?;
    let mut counts = ["frames", "channels", "slices"].map(|key| count(key).unwrap_or(1));
    // As in ImageJ, counts that do not add up leave a plain stack.
    if region::product(counts) != stack.pages.len() as u64 {
        counts = [1, 1, stack.pages.len() as u64];
    }
    let [frames, channels, slices] = counts;
    let mut stored = std::mem::take(&mut stack.pages);
    stack.pages = region::positions(&region::whole(&counts))
        .map(|at| stored[((at[0] * slices + at[2]) * channels + at[1]) as usize].take())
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
        AxisStep::new(number("spacing").or(setting("unit").map(|_| 1.0)), unit("zunit")),
        AxisStep::new(pixel(Y_RESOLUTION), unit("yunit")),
        AxisStep::new(pixel(X_RESOLUTION), unit("unit")),
    ];
    let labels = labels(tiff)
        .unwrap_or_default()
        .into_iter()
        .take(channels as usize)
        .filter(|_| channels > 1 && stack.format.samples == 1);
    let image = Image {
        name: None,
        lengths: [frames, channels * stack.format.samples, slices],
        spacings,
        channels: labels.map(|label| Channel { label: Some(label), rgb: None }).collect(),
        stack,
    };
    microscopy::tree(vec![image], ("imagej_description", tiff.description()), Vec::new())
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

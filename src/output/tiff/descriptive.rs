//! The items of a file that TIFF has tags for, such as its date and its copyright.

use super::directory::Tag;
use crate::conventions::raster::{RESOLUTION_TAGS, RESOLUTION_UNIT_TAG, TEXT_TAGS};

/// The tag for the item that GDAL calls `name`. `None` if there is none, or if it cannot hold `text`.
pub(super) fn tag(name: &str, text: &str) -> Option<(u16, Tag)> {
    let code_in = |tags: &[(u16, &str)]| tags.iter().find(|(_, own)| *own == name).map(|(code, _)| *code);
    if let Some(code) = code_in(&TEXT_TAGS) {
        return (!text.contains('\0')).then(|| (code, Tag::Text(text.to_owned())));
    }
    if let Some(code) = code_in(&RESOLUTION_TAGS) {
        return Some((code, ratio(text.parse().ok()?)?));
    }
    let code = code_in(&[RESOLUTION_UNIT_TAG])?;
    let unit = text.split(' ').next()?.parse().ok().filter(|unit| (1..=3).contains(unit))?;
    Some((code, Tag::Shorts(vec![unit])))
}

/// The ratio of the least power of ten that reads back as `value`.
fn ratio(value: f32) -> Option<Tag> {
    (0..10).map(|digits| 10u32.pow(digits)).find_map(|denominator| {
        let numerator = (f64::from(value) * f64::from(denominator)).round() as u32;
        let is_same = (f64::from(numerator) / f64::from(denominator)) as f32 == value;
        is_same.then_some(Tag::Ratio([numerator, denominator]))
    })
}

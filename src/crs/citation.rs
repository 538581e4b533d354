//! WKT as the text of a GeoTIFF citation, for a CRS that keys cannot say.

use super::keys::WKT_CITATION;
use super::wkt::{IDS, REMARKS};

/// GDAL reads a citation into a buffer of 2400 bytes, and finds no CRS in one that it has cut.
const MAX_BYTES: usize = 2399;
/// The nodes that their names and numbers define without a code.
const DEFINED: &[&str] = &["UNIT", "LENGTHUNIT", "ANGLEUNIT", "SCALEUNIT", "ELLIPSOID", "SPHEROID", "PRIMEM", "MEMBER"];

/// `None` if the WKT is too long even without the nodes that define nothing.
pub(super) fn citation(wkt: &str) -> Option<String> {
    let shorter: [fn(&str, &str) -> bool; 3] = [
        |_, _| false,
        |_, node| REMARKS.contains(&node),
        |parent, node| REMARKS.contains(&node) || node == "ORDER" || (IDS.contains(&node) && DEFINED.contains(&parent)),
    ];
    let mut texts = shorter.into_iter().map(|is_dropped| format!("{WKT_CITATION}{}", compact(wkt, is_dropped)));
    texts.find(|text| text.len() < MAX_BYTES)
}

/// WKT on one line, without the nodes that `is_dropped` picks by their parents' keywords and their own.
fn compact(wkt: &str, is_dropped: fn(&str, &str) -> bool) -> String {
    let (mut text, mut is_quoted) = (String::new(), false);
    // The keyword of each open node, and where the comma before it is.
    let mut open: Vec<(String, usize)> = Vec::new();
    for letter in wkt.chars() {
        is_quoted ^= letter == '"';
        match letter {
            _ if is_quoted => text.push(letter),
            '[' | '(' => {
                let before = text.trim_end_matches(|letter: char| letter.is_ascii_alphanumeric() || letter == '_');
                open.push((text[before.len()..].to_ascii_uppercase(), before.trim_end_matches(',').len()));
                text.push(letter);
            }
            ']' | ')' => match (open.pop(), open.last()) {
                (Some((node, start)), Some((parent, _))) if is_dropped(parent, &node) => text.truncate(start),
                _ => text.push(letter),
            },
            _ if letter.is_whitespace() => {}
            _ => text.push(letter),
        }
    }
    text
}

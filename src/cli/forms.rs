//! Parsers for the values of flags.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use zarr_convert_kernels::dtype::Number;
use zarr_convert_kernels::error::{Error, Result};

use crate::commit::Share;
use crate::conventions::ome_units::Unit;
use crate::dataset::Binding;
use crate::expr::Selection;
use crate::job::inputs::Input;
use crate::ops::{Levels, Pack, Rescale};
use crate::output::Sizing;
use crate::store::is_array_name;
use crate::units::split_unit;

/// Parses a size such as `512MiB`, `2GB` or `2G`.
pub(super) fn size(text: &str) -> Result<u64> {
    let bytes = parse_size::parse_size(text.trim()).ok().filter(|&bytes| bytes > 0);
    bytes.ok_or_else(|| Error::usage(format!("{text:?} is not a size; write it like 512MiB or 2GB")))
}

/// The inside of brackets, as shapes are pasted from Python.
pub(super) fn unbracketed(text: &str) -> &str {
    let inside = |[open, close]: [char; 2]| text.trim().strip_prefix(open)?.strip_suffix(close);
    [['(', ')'], ['[', ']'], ['{', '}']].into_iter().find_map(inside).unwrap_or(text).trim()
}

pub(super) fn sizing(text: &str, may_be_none: bool) -> Result<Sizing> {
    let text = unbracketed(text).trim_end_matches(',');
    let extent = |part: &str| match part.parse::<Number>().ok().and_then(Number::whole) {
        Some(-1) => Ok(None),
        Some(extent @ 1..=0x3fff_ffff_ffff_ffff) => Ok(Some(extent as u64)),
        _ => Err(Error::usage(format!("{:?} is not an extent; write 512,512 or time=-1,lat=32 or 8MiB", part.trim()))),
    };
    if may_be_none && text.eq_ignore_ascii_case("none") {
        return Ok(Sizing::None);
    }
    if !text.contains(['=', ':']) {
        let is_size = text.ends_with(char::is_alphabetic) && !text.contains(',');
        return if is_size {
            size(text).map(Sizing::Bytes)
        } else {
            text.split([',', 'x']).map(extent).collect::<Result<_>>().map(Sizing::Extents)
        };
    }
    let mut named: Vec<(String, Option<u64>)> = Vec::new();
    for part in text.split(',') {
        let (name, value) =
            part.rsplit_once(['=', ':']).ok_or_else(|| Error::usage("give every extent a name, or none"))?;
        let name = name.trim().trim_matches(['"', '\'']);
        if named.iter().any(|(known, _)| known == name) {
            return Err(Error::usage(format!("{name:?} is given twice")));
        }
        named.push((name.to_owned(), extent(value)?));
    }
    Ok(Sizing::Named(named))
}

pub(super) fn finite(text: &str) -> Result<f64> {
    Some(text.parse::<Number>()?.to_f64())
        .filter(|value| value.is_finite())
        .ok_or_else(|| Error::usage(format!("{text:?} is not finite")))
}

pub(super) fn pack(text: &str) -> Result<Pack> {
    let text = text.trim().to_ascii_lowercase();
    let wrong = || Error::usage("write auto, symmetric, scale=S, scale=S,offset=O or scale=S,zero-point=Z");
    let (mut scale, mut offset, mut zero_point) = (None, None, None);
    match text.as_str() {
        "auto" => return Ok(Pack::Auto),
        "symmetric" => return Ok(Pack::Symmetric),
        _ => {}
    }
    for part in text.split(',') {
        let (key, value) = part.split_once('=').ok_or_else(wrong)?;
        let place = match key.trim() {
            "scale" | "scale_factor" => &mut scale,
            "offset" | "add_offset" => &mut offset,
            "zero-point" | "zero_point" => &mut zero_point,
            _ => return Err(wrong()),
        };
        place.replace(finite(value)?).map_or(Ok(()), |_| Err(wrong()))?;
    }
    match (scale, offset, zero_point) {
        (Some(0.0), ..) => Err(Error::usage("the scale cannot be zero")),
        (Some(scale), offset, None) => Ok(Pack::Fixed { scale, offset: offset.unwrap_or(0.0) }),
        (Some(scale), None, Some(zero_point)) => Ok(Pack::Fixed { scale, offset: 0.0 - zero_point * scale }),
        _ => Err(wrong()),
    }
}

pub(super) fn rescale(text: &str) -> Result<Rescale> {
    if text.trim().eq_ignore_ascii_case("auto") {
        return Ok(Rescale::Auto);
    }
    let (low, high) =
        text.split_once(':').ok_or_else(|| Error::usage("write LO:HI, pLO:pHI for percentiles, or auto"))?;
    if let [Some(low), Some(high)] = [low, high].map(|end| end.trim().strip_prefix(['p', 'P'])) {
        return match [finite(low)?, finite(high)?] {
            [low, high] if 0.0 <= low && low < high && high <= 100.0 => {
                Ok(Rescale::Percentiles([low / 100.0, high / 100.0]))
            }
            _ => Err(Error::usage("percentiles go from 0 to 100, the lower first")),
        };
    }
    match (finite(low)?, finite(high)?) {
        (low, high) if low == high => Err(Error::usage("LO and HI must differ")),
        (low, high) => Ok(Rescale::Fixed(low, high)),
    }
}

pub(super) fn levels(text: &str) -> Result<Levels> {
    match text.trim().parse() {
        _ if text.trim().eq_ignore_ascii_case("auto") => Ok(Levels::Auto),
        Ok(count @ 1..=64) => Ok(Levels::Count(count)),
        _ => Err(Error::usage("write auto, or a number of levels from 1 to 64 with the full one included")),
    }
}

/// Parses sizes such as `z=2um,y=0.5um,x=0.5um`.
pub(super) fn pixel_sizes(text: &str) -> Result<Vec<(String, f64, Option<Unit>)>> {
    let one = |item: &str| {
        let (name, size) =
            item.split_once('=').ok_or_else(|| Error::usage("write each axis by name, as in z=2um,y=0.5um,x=0.5um"))?;
        let (number, symbol) = split_unit(size.trim());
        let unknown = || {
            Error::usage(format!(
                "{symbol:?} is no unit of length or time; write angstrom, nm, um, mm, ms, s and so on"
            ))
        };
        let unit = (!symbol.is_empty()).then(|| Unit::parse(symbol).ok_or_else(unknown)).transpose()?;
        match finite(number)? {
            size if size > 0.0 => Ok((name.trim().to_owned(), size, unit)),
            _ => Err(Error::usage("a size is greater than 0")),
        }
    };
    text.split(',').filter(|item| !item.trim().is_empty()).map(one).collect()
}

pub(super) fn part(text: &str, phase: Option<usize>) -> Result<Share> {
    let numbers =
        text.split_once('/').and_then(|(index, count)| Some((index.trim().parse().ok()?, count.trim().parse().ok()?)));
    match numbers {
        Some((index, count)) if index < count && count <= 1_000_000 => Ok(Share::Part { index, count, phase }),
        _ => Err(Error::usage(format!("{text:?} is not I/N with I from 0 to N-1, and N at most a million"))),
    }
}

/// Parses `NAME=PATH` or `NAME=PATH[SUBSCRIPT]`. Brackets belong to the path where such a path exists.
pub(super) fn named_input(text: &str) -> Result<Input> {
    let (name, path, subscript) = named_path(text)?;
    let subscript = subscript.map(Selection::parse).transpose()?.map(Into::into);
    Ok(Input { path, binding: Some(Binding { name: name.to_owned(), subscript, is_band: false }) })
}

/// The name, the path and the text between the brackets of `NAME=PATH[...]`.
pub(super) fn named_path(text: &str) -> Result<(&str, PathBuf, Option<&str>)> {
    let (name, path) = text
        .split_once('=')
        .filter(|(name, _)| !name.trim().is_empty() && !name.contains("://"))
        .ok_or_else(|| Error::usage("write NAME=PATH"))?;
    // A shell expands ~ only at the start of a word.
    let expanded = |path: &str| match (path.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => PathBuf::from(path),
    };
    let (path, subscript) = match path.strip_suffix(']').and_then(|rest| rest.rsplit_once('[')) {
        Some((before, inside)) if !Path::exists(&expanded(path)) => (before, Some(inside)),
        _ => (path, None),
    };
    Ok((name.trim(), expanded(path), subscript))
}

/// The WKT for `--crs`, or `None` for `none`.
pub(super) fn crs(text: &str) -> Result<Option<String>> {
    if text.trim().eq_ignore_ascii_case("none") {
        return Ok(None);
    }
    let from_file = std::path::Path::new(text).is_file().then(|| std::fs::read_to_string(text)).transpose()?;
    let text = from_file.as_deref().unwrap_or(text);
    let wkt =
        crate::crs::wkt_of_text(text).or_else(|| crate::crs::wkt_of_proj_string(text.trim_start_matches('\u{feff}')));
    let why =
        "give a known EPSG:N, WKT, a PROJ string, or a file of one; `gdalsrsinfo -o wkt` prints the WKT of any CRS";
    wkt.map(Some).ok_or_else(|| Error::usage(why))
}

pub(super) fn tolerance(text: &str) -> Result<f64> {
    Some(finite(text)?).filter(|value| *value >= 0.0).ok_or_else(|| Error::usage("a distance cannot be negative"))
}

fn name(text: &str) -> &str {
    text.trim().trim_matches(['"', '\''])
}

/// Parses names between commas, and refuses a repeated one.
pub(super) fn names(text: &str) -> Result<Vec<String>> {
    let names = Vec::from_iter(
        unbracketed(text).trim_end_matches(',').split(',').map(|part| name(part).replace('\u{2026}', "...")),
    );
    match names.iter().enumerate().find(|(n, name)| name.is_empty() || names[..*n].contains(name)) {
        Some((_, name)) => Err(Error::usage(format!("the name {name:?} is empty or given twice"))),
        None => Ok(names),
    }
}

/// Parses renames. Each text is `OLD=NEW`, or several between commas.
pub(super) fn renames(texts: &[String]) -> Result<IndexMap<String, String>> {
    let mut renames = IndexMap::new();
    for pair in texts.iter().flat_map(|text| text.split(',')) {
        let (old, new) = pair
            .split_once('=')
            .map(|(old, new)| (name(old), name(new)))
            .ok_or_else(|| Error::usage("write OLD=NEW"))?;
        if !is_array_name(new) || new.starts_with('.') || new.starts_with("__") {
            return Err(Error::usage(format!("{new:?} cannot be the name of an array")));
        }
        if renames.insert(old.trim_matches('/').to_owned(), new.to_owned()).is_some() {
            return Err(Error::usage(format!("{old:?} is renamed twice")));
        }
    }
    Ok(renames)
}

/// One path or URL a line, from a file or from `-`, which is stdin. Empty lines are passed over.
pub(super) fn listed_paths(file: &Path) -> Result<Vec<PathBuf>> {
    let text =
        if file == Path::new("-") { std::io::read_to_string(std::io::stdin()) } else { std::fs::read_to_string(file) }?;
    let paths = Vec::from_iter(
        text.trim_start_matches('\u{feff}').lines().map(str::trim).filter(|line| !line.is_empty()).map(PathBuf::from),
    );
    if paths.is_empty() { Err(Error::usage("it lists no input")) } else { Ok(paths) }
}

//! What `--info`, `--stats` and `--compare` find, as text.

use indexmap::{IndexMap, IndexSet};
use serde_json::Value;
use zarr_convert_kernels::dtype::Number;
use zarr_convert_kernels::error::printable;

use super::show::{aligned, extents};
use crate::conventions;
use crate::inspect::{ArrayComparison, ArrayInfo, Comparison, ImageInfo, Info, Statistics, Stats};
use crate::store::split;
use crate::zarr::format::Attributes;

/// A tree of more nodes than this is summed up, and a list is cut here.
const MOST_ROWS: usize = 40;
/// Up to this many arrays each get a line of attributes.
const MOST_WITH_ATTRIBUTES: usize = 16;
const MOST_ATTRIBUTES: usize = 10;
const LINE_WIDTH: usize = 110;

fn clipped(line: &str) -> String {
    let line = printable(line);
    line.char_indices().nth(LINE_WIDTH).map_or(line.clone(), |(end, _)| format!("{}...", &line[..end])) + "\n"
}

fn and_more(count: usize, what: &str) -> String {
    if count > 0 { format!("  ... and {count} more {what}; --json lists them all\n") } else { String::new() }
}

/// Each `key: value` that no other part of the description shows.
fn other_attributes(attributes: &Attributes) -> Vec<String> {
    let text = |value: &Value| {
        value.as_str().map_or(value.to_string(), |text| Vec::from_iter(text.split_whitespace()).join(" "))
    };
    attributes
        .iter()
        .filter(|(key, _)| !conventions::is_described(key))
        .map(|(key, value)| format!("{key}: {}", text(value)))
        .collect()
}

/// The cells of an array's row, after its name.
fn array_cells(array: &ArrayInfo) -> Vec<String> {
    let names: Option<Vec<_>> = array.dimensions.iter().map(|name| name.as_deref()).collect();
    let names =
        names.filter(|names| !names.is_empty()).map_or(String::new(), |names| format!(" ({})", names.join(", ")));
    let shards = array.shards.as_ref().map_or(String::new(), |shards| format!(" in shards {}", extents(shards)));
    let mut notes = Vec::new();
    notes.extend(match (&array.labels, &array.extent) {
        (Some(labels), _) if labels.len() <= 16 => Some(labels.join(" ")),
        (_, Some([first, last])) => Some(if first == last { first.clone() } else { format!("{first}..{last}") }),
        _ => None,
    });
    notes.extend(array.units.clone().filter(|units| !units.is_empty()));
    notes.extend(array.calendar.filter(|name| !["standard", "proleptic_gregorian"].contains(name)).map(str::to_owned));
    notes.extend(array.scale_factor.map(|scale| format!("scale {scale}")));
    notes.extend(array.add_offset.map(|offset| format!("offset {offset}")));
    notes.extend((!array.nodata.is_empty()).then(|| format!("nodata {}", array.nodata.join(" "))));
    let chunks =
        if array.shape.is_empty() { String::new() } else { format!("chunks {}{shards}", extents(&array.chunks)) };
    [extents(&array.shape) + &names, array.dtype.clone(), chunks, array.codecs.clone(), notes.join(", ")]
        .map(|cell| printable(&cell))
        .into()
}

fn tree(info: &Info) -> String {
    let indent = |path: &str| "  ".repeat(path.split('/').count());
    let name = |path: &str| indent(path) + &printable(if path.is_empty() { "array" } else { split(path).1 });
    let mut rows = Vec::from_iter(info.groups.iter().skip(1).map(|path| (path, vec![name(path) + "/"], None)));
    rows.extend(
        info.unreadable
            .iter()
            .map(|(path, why)| (path, vec![name(path), printable(why.lines().next().unwrap_or(""))], None)),
    );
    for array in &info.arrays {
        let attributes = other_attributes(&array.attributes).join("; ");
        let is_shown = !attributes.is_empty() && array.is_data && info.arrays.len() <= MOST_WITH_ATTRIBUTES;
        let line = is_shown.then(|| clipped(&format!("{}  {attributes}", indent(&array.path))));
        rows.push((&array.path, [vec![name(&array.path)], array_cells(array)].concat(), line));
    }
    rows.sort_by(|one, other| one.0.split('/').cmp(other.0.split('/')));
    let table = aligned(&Vec::from_iter(rows.iter().map(|(_, cells, _)| cells.clone())));
    table
        .lines()
        .zip(rows)
        .map(|(line, (.., attributes))| format!("{line}\n{}", attributes.unwrap_or_default()))
        .collect()
}

/// One row for all the arrays of one name that are stored alike.
fn summary(info: &Info) -> String {
    let mut alike = IndexMap::new();
    for array in &info.arrays {
        let name = if info.groups.len() > 1 { split(&array.path).1 } else { "" };
        alike.entry((name, array_cells(array))).or_insert((&array.path, 0)).1 += 1;
    }
    let row = |((_, cells), (path, count)): (&(_, Vec<String>), &(&String, usize))| {
        let others = if *count > 1 { format!(" and {} like it", count - 1) } else { String::new() };
        [vec![format!("  {}{others}", printable(path))], cells.clone()].concat()
    };
    let unreadable =
        info.unreadable.iter().take(MOST_ATTRIBUTES).map(|(_, why)| clipped(&format!("  unreadable: {why}")));
    format!("  {} arrays in {} groups\n", info.arrays.len(), info.groups.len())
        + &aligned(&Vec::from_iter(alike.iter().take(MOST_ROWS).map(row)))
        + &and_more(alike.len().saturating_sub(MOST_ROWS), "kinds of array")
        + &String::from_iter(unreadable)
}

fn image_text(image: &ImageInfo) -> String {
    let axes = image.axes.iter().map(|axis| match (axis.name.as_deref().unwrap_or("?"), axis.pixel_size, &axis.unit) {
        (name, Some(size), Some(unit)) => format!("{name} {size} {unit}"),
        (name, Some(size), None) if size != 1.0 => format!("{name} {size}"),
        (name, ..) => name.to_owned(),
    });
    let mut text = clipped(&format!("  axes: {}", Vec::from_iter(axes).join(", ")));
    if !image.channels.is_empty() {
        text += &clipped(&format!("  channels: {}", image.channels.join(", ")));
    }
    text + &format!("  levels: {}\n", image.levels.len())
}

pub(super) fn info(info: &Info) -> String {
    let format = info.zarr_format.map_or(info.format.to_owned(), |version| format!("Zarr v{version}"));
    let mut text = format!("{}: {format} {}\n", info.path, if info.groups.is_empty() { "array" } else { "group" });
    // In one group each name tells something, so more of them are listed.
    let most = if info.groups.len() > 1 { MOST_ROWS } else { 10 * MOST_ROWS };
    text += &if info.arrays.len() + info.groups.len() > most { summary(info) } else { tree(info) };
    let place = |array: &ArrayInfo| {
        let grid = array.transform.map(|[a, _, c, _, e, f]| format!("corner {c}, {f}; pixel {a} by {e}"));
        let crs = array.crs.clone().or(grid.as_ref().map(|_| "none".to_owned()));
        Vec::from_iter(crs.into_iter().chain(grid)).join("; ")
    };
    let places: IndexSet<String> = info.arrays.iter().map(place).filter(|place| !place.is_empty()).collect();
    text.extend(places.iter().take(MOST_ATTRIBUTES).map(|place| clipped(&format!("CRS: {place}"))));
    let mut images = IndexMap::new();
    info.images.iter().for_each(|image| images.entry(image_text(image)).or_insert((&image.path, 0)).1 += 1);
    for (described, (path, count)) in images.iter().take(4) {
        let others = if *count > 1 { format!(" and {} like it", count - 1) } else { String::new() };
        text += &format!("{}{others}:\n{described}", format!("image {}", printable(path)).trim_end());
    }
    text += &and_more(images.len().saturating_sub(4), "kinds of image");
    let attributes = other_attributes(&info.attributes);
    if !attributes.is_empty() {
        text += "attributes:\n";
        text.extend(attributes.iter().take(MOST_ATTRIBUTES).map(|line| clipped(&format!("  {line}"))));
    }
    text + &and_more(attributes.len().saturating_sub(MOST_ATTRIBUTES), "attributes")
}

/// Formats a number to seven significant digits, which is all that a `float32` has.
fn figure(number: Option<Number>) -> String {
    match number {
        None => "-".to_owned(),
        Some(Number::Float(0.0)) => "0".to_owned(),
        Some(Number::Float(value)) if value.is_finite() => {
            let rounded: f64 = format!("{value:.6e}").parse().unwrap_or(value);
            if (1e-4..1e10).contains(&rounded.abs()) { rounded.to_string() } else { format!("{rounded:e}") }
        }
        Some(other) => other.to_string(),
    }
}

fn array_name(path: &str) -> String {
    if path.is_empty() { "array".to_owned() } else { printable(path) }
}

pub(super) fn stats(stats: &Stats) -> String {
    let mut rows =
        vec![["variable", "count", "missing", "min", "max", "mean", "std", "units"].map(str::to_owned).to_vec()];
    for array in &stats.arrays {
        let row = |one: &Statistics| {
            let channel = one.channel.as_ref().map_or(String::new(), |label| format!("[{}]", printable(label)));
            let counts = [
                array_name(array.path.as_deref().unwrap_or("")) + &channel,
                one.count.to_string(),
                one.missing.to_string(),
            ];
            let figures = [one.min, one.max, one.mean, one.std].map(figure);
            counts.into_iter().chain(figures).chain([printable(array.units.as_deref().unwrap_or(""))]).collect()
        };
        rows.extend(
            if array.channels.is_empty() { std::slice::from_ref(array) } else { &array.channels }.iter().map(row),
        );
    }
    format!("{}\n{}", stats.path, aligned(&rows))
}

pub(super) fn comparison(comparison: &Comparison) -> String {
    if comparison.equal {
        let worst =
            comparison.arrays.iter().filter_map(|array| array.max_error).map(Number::to_f64).fold(0.0, f64::max);
        let within = if worst > 0.0 {
            format!(", with a largest error of {}", figure(Some(Number::Float(worst))))
        } else {
            String::new()
        };
        return format!("equal{within}\n");
    }
    let of_array = |array: &ArrayComparison| {
        let values = array.differing.zip(array.first.as_ref()).map(|(count, first)| {
            let error = array.max_error.filter(|error| error.to_f64() > 0.0);
            let error = error.map_or(String::new(), |error| format!("; the largest error is {}", figure(Some(error))));
            format!(
                "{count} {}, first at {first:?}{error}",
                if count == 1 { "element differs" } else { "elements differ" }
            )
        });
        Vec::from_iter(
            values.iter().chain(&array.differences).map(|line| format!("{}: {line}", array_name(&array.path))),
        )
    };
    let lines =
        Vec::from_iter(comparison.arrays.iter().flat_map(of_array).chain(comparison.differences.iter().cloned()));
    String::from_iter(lines.iter().take(MOST_ROWS).map(|line| printable(line) + "\n"))
        + &and_more(lines.len().saturating_sub(MOST_ROWS), "differences")
}

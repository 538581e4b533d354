//! The attributes in which two arrays or groups differ, less those that only say how values are stored.

use serde_json::Value;

use crate::conventions::{cf, ome, ome_systems, omero};
use crate::zarr::Group;
use crate::zarr::format::{Attributes, Format, json};

/// Values longer than this are cut short in a message.
const MOST_SHOWN: usize = 60;

fn is_storage(key: &str) -> bool {
    // The values that a range makes missing are compared instead of the range.
    cf::is_encoding(key)
        || cf::is_valid_range(key)
        || ["_ARRAY_DIMENSIONS", "_Encoding", "_ChunkSizes", "_NCProperties", "dtype"].contains(&key)
        || key.starts_with("_Quantize")
}

/// Whether two values are equal. 1 equals 1.0, and a list of one equals its item, as formats do not keep those apart.
fn is_same(one: &Value, other: &Value) -> bool {
    let expanded = [one, other].map(json::expanded);
    let (one, other) = (expanded[0].as_ref().unwrap_or(one), expanded[1].as_ref().unwrap_or(other));
    match (one, other) {
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(one, other)| is_same(one, other))
        }
        (Value::Array(list), item) | (item, Value::Array(list)) => matches!(&list[..], [only] if is_same(only, item)),
        (Value::Object(one), Value::Object(other)) => {
            one.len() == other.len()
                && one.iter().all(|(key, one)| other.get(key).is_some_and(|other| is_same(one, other)))
        }
        _ => {
            one == other
                || matches!((json::number(one), json::number(other)), (Some(one), Some(other)) if one.same(other))
        }
    }
}

fn shown(value: Option<&Value>) -> String {
    let text = value.map_or("absent".to_owned(), |value| json::standard(value).to_string());
    text.char_indices().nth(MOST_SHOWN).map_or(text.clone(), |(end, _)| format!("{}...", &text[..end]))
}

/// The first part in which two documents differ, and its path, if they are too long to be shown whole.
fn narrowed(path: String, values: [Option<&Value>; 2]) -> (String, [Option<&Value>; 2]) {
    let parts = match values {
        _ if values.iter().all(|own| shown(*own).chars().count() <= MOST_SHOWN) => Vec::new(),
        [Some(Value::Object(one)), Some(Value::Object(other))] => {
            one.keys().chain(other.keys()).map(|key| (format!(".{key}"), [one.get(key), other.get(key)])).collect()
        }
        [Some(Value::Array(one)), Some(Value::Array(other))] => {
            (0..one.len().max(other.len())).map(|n| (format!("[{n}]"), [one.get(n), other.get(n)])).collect()
        }
        _ => Vec::new(),
    };
    match parts.into_iter().find(|(_, [one, other])| one.zip(*other).is_none_or(|(one, other)| !is_same(one, other))) {
        Some((step, part)) => narrowed(path + &step, part),
        None => (path, values),
    }
}

/// A line for each difference, but for the keys that `is_ignored` accepts.
pub(super) fn differences([one, other]: [&Attributes; 2], is_ignored: impl Fn(&str) -> bool) -> Vec<String> {
    let keys: indexmap::IndexSet<&String> = one.keys().chain(other.keys()).collect();
    let names = |value: &Value| {
        value.as_str().map(|text| text.split_whitespace().map(str::to_owned).collect::<std::collections::BTreeSet<_>>())
    };
    let differs = |key: &&String| match (one.get(*key), other.get(*key)) {
        (Some(one), Some(other)) if *key == "coordinates" && one.is_string() => names(one) != names(other),
        (Some(one), Some(other)) => !is_same(one, other),
        _ => true,
    };
    let differing = keys.into_iter().filter(|key| !is_storage(key) && !is_ignored(key)).filter(differs);
    let line = |key: &String| {
        let (path, [one, other]) = narrowed(key.clone(), [one.get(key), other.get(key)]);
        format!("the attribute {path} is {} and {}", shown(one), shown(other))
    };
    differing.map(line).collect()
}

/// The differences between two groups' attributes. OME's version depends on the Zarr format, so both groups are
/// compared as v3. A file has no display windows of its own, so `has_file` leaves windows out.
pub(super) fn group_differences(groups: [&Group; 2], has_file: bool) -> Vec<String> {
    let mut in_v3 = groups.map(|group| {
        let mut translated = group.clone();
        ome::translate(&mut translated, Format::V3)
            .map_or((*group.attributes).clone(), |()| (*translated.attributes).clone())
    });
    for ome in in_v3.iter_mut().filter_map(|own| own.get_mut("ome")?.as_object_mut()) {
        ome::versioned(ome).for_each(|part| drop(part.shift_remove("version")));
    }
    in_v3.iter_mut().filter(|_| has_file).for_each(omero::drop_windows);
    differences(in_v3.each_ref(), |key| key == ome_systems::ORIGINAL && groups[0].format != groups[1].format)
}

//! kerchunk's references in JSON, of versions 0 and 1, as a store.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::value::RawValue;
use zarr_convert_kernels::error::{Error, Result};

use super::references::{Reference, References, Table, Target, changed_at};
use super::{Links, Location, Opener};

/// The bytes at the start of a document that tell references from other JSON.
pub(crate) const TELLING_BYTES: u64 = 16 << 10;
/// The memory of an entry, besides its key and its bytes.
const ENTRY_BYTES: usize = 160;

type Entries<'a> = BTreeMap<String, &'a RawValue>;

#[derive(Deserialize)]
#[serde(untagged)]
enum Listed {
    Whole([String; 1]),
    Part(String, u64, u64),
}

struct Kerchunk(BTreeMap<String, Reference>);

/// Whether the start of a JSON document is that of kerchunk's references.
pub(crate) fn is_kerchunk(start: &[u8]) -> bool {
    let start = String::from_utf8_lossy(start);
    let is_object = start.trim_start_matches('\u{feff}').trim_start().starts_with('{');
    let first = |words: &[&str]| words.iter().filter_map(|word| start.find(word)).min().unwrap_or(usize::MAX);
    is_object
        && first(&["\"refs\"", "\"templates\"", "\"gen\"", ".zgroup\"", ".zarray\"", "zarr.json\":"])
            < first(&["\"stac_version\"", "\"assets\""])
}

fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| Error::data(format!("these are not kerchunk's references: {error}")))
}

/// Fills in the templates that are only a name, as in `{{u}}`.
fn expanded(mut rest: &str, templates: &HashMap<String, String>) -> Result<String> {
    let mut url = String::new();
    while let Some((before, (name, after))) =
        rest.split_once("{{").and_then(|(before, own)| Some((before, own.split_once("}}")?)))
    {
        let why = || Error::data(format!("the template {name:?} is not a plain name, and is not read"));
        url += before;
        url += templates.get(name.trim()).ok_or_else(why)?;
        rest = after;
    }
    Ok(url + rest)
}

fn table(text: &str) -> Result<Kerchunk> {
    let (mut entries, mut templates) = (parse::<Entries>(text)?, HashMap::new());
    if let Some(version) = entries.get("version") {
        if version.get() != "1" {
            return Err(Error::data(format!("version {version} of kerchunk's references is not read")));
        }
        if entries.get("gen").is_some_and(|own| parse::<Vec<&RawValue>>(own.get()).is_ok_and(|own| !own.is_empty())) {
            return Err(Error::data("generated references (gen) are not read; fsspec's save_json writes them out"));
        }
        templates = entries.get("templates").map(|own| parse(own.get())).transpose()?.unwrap_or_default();
        entries = entries.get("refs").map(|own| parse(own.get())).transpose()?.unwrap_or_default();
    }
    let mut names = HashMap::<String, Arc<str>>::new();
    let mut reference = |value: &str| {
        let (name, part) = match value.as_bytes() {
            [b'{', ..] => return Ok(Reference::Inline(value.into())),
            [b'"', ..] => {
                let text: String = parse(value)?;
                let Some(coded) = text.strip_prefix("base64:") else { return Ok(Reference::Inline(text.into())) };
                return STANDARD.decode(coded).map(Reference::Inline).map_err(|_| Error::data("its base64 is damaged"));
            }
            _ => match parse(value).map_err(|_| Error::data("it is no text, no [URL] and no [URL, start, length]"))? {
                Listed::Whole([name]) => (name, None),
                Listed::Part(name, start, len) => (name, Some([start, len])),
            },
        };
        let name = names.entry(expanded(&name, &templates)?).or_insert_with_key(|name| name[..].into());
        Ok(Reference::Part(Target::Named(name.clone(), None), part))
    };
    let entry = |(key, value): (String, &RawValue)| match key.split('/').any(|part| matches!(part, "" | "." | "..")) {
        true => Err(Error::data(format!("{key:?} is not the key of an object"))),
        false => reference(value.get()).map_err(|error| error.at(format!("{key:?}"))).map(|own| (key, own)),
    };
    entries.into_iter().map(entry).collect::<Result<_>>().map(Kerchunk)
}

/// The root of the store that `bytes`, the content of `document`, describe.
pub(crate) fn open(opener: &Opener, document: &Location, bytes: &[u8]) -> Result<Location> {
    let text = str::from_utf8(bytes).map_err(|_| Error::data("it is not in UTF-8"))?;
    let (table, links) = (table(text.trim_start_matches('\u{feff}'))?, Links::beside(opener, document)?);
    let names = [document.store.describe(&document.key), document.absolute()];
    Ok(References::root(table, names, changed_at(document), links))
}

impl Table for Kerchunk {
    fn get(&self, key: &str) -> Result<Option<Reference>> {
        Ok(self.0.get(key).cloned())
    }

    fn visit(&self, folder: &str, _: bool, visit: &mut dyn FnMut(&str, &Reference) -> Result<bool>) -> Result<bool> {
        let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        let onward = self.0.range::<str, _>((Bound::Included(&prefix[..]), Bound::Unbounded));
        for (key, reference) in onward.take_while(|(key, _)| key.starts_with(&prefix)) {
            if !visit(key, reference)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn memory(&self) -> u64 {
        let inline = |own: &Reference| if let Reference::Inline(bytes) = own { bytes.len() } else { 0 };
        self.0.iter().map(|(key, own)| (key.len() + inline(own) + ENTRY_BYTES) as u64).sum()
    }
}

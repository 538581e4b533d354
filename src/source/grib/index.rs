//! The `.idx` or `.index` beside a remote file, which spares reading the header of every message in turn.
//!
//! An index gives only offsets, and which messages share a parameter. Names and labels still come from the headers.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use serde_json::Value;
use zarr_convert_kernels::error::Result;

use super::scan::{Catalog, Field, Scanner};
use super::tables;
use super::{Wanted, product};
use crate::source::file::InputFile;

const MOST_BYTES: u64 = 64 << 20;
const REQUESTS_IN_FLIGHT: usize = 16;

/// The index's names for the parameters of each message, by the message's offset.
type Index = BTreeMap<u64, BTreeSet<String>>;

/// A line of NCEP's inventory, as in `5:1234:d=2024010100:TMP:...`, or of ECMWF's, which is JSON.
fn entry(line: &str) -> Option<(u64, String)> {
    if let Ok(entry) = serde_json::from_str::<Value>(line) {
        return Some((entry["_offset"].as_u64()?, entry["param"].as_str()?.to_owned()));
    }
    let mut parts = line.split(':');
    Some((parts.nth(1)?.parse().ok()?, parts.nth(1)?.to_owned()))
}

fn find(file: &InputFile) -> Result<Option<Index>> {
    let Some((folder, name)) = file.location.parent().filter(|_| file.is_fetched()) else { return Ok(None) };
    let stem = name.rsplit_once('.').map_or(&name[..], |(stem, _)| stem);
    let found = file.find_beside(&folder, &[format!("{name}.idx"), format!("{stem}.index")])?;
    let Some(found) = found.into_iter().flatten().find(|own| own.size <= MOST_BYTES.min(file.size)) else {
        return Ok(None);
    };
    Ok(parse(&found.header(0, found.size)?))
}

pub(crate) fn parse(text: &[u8]) -> Option<Index> {
    let mut index = Index::new();
    for line in String::from_utf8_lossy(text).lines().filter(|line| !line.trim().is_empty()) {
        let (offset, name) = entry(line)?;
        index.entry(offset).or_default().insert(name);
    }
    Some(index).filter(|index| index.contains_key(&0))
}

/// The fields of these messages. `None` unless each message ends where the index has the next, or the file ends.
fn fetch(file: &InputFile, number: u32, catalog: &Catalog, index: &Index, offsets: &[u64]) -> Option<Vec<Field>> {
    let (next, fields) = (AtomicUsize::new(0), Mutex::new(Some(Vec::new())));
    let work = || {
        let mut scanner = Scanner::new(file, number, catalog, false);
        while let Some(&start) = offsets.get(next.fetch_add(1, Relaxed)).filter(|_| fields.lock().is_some()) {
            let expected = index.range(start.saturating_add(1)..).next().map_or(file.size, |(&next, _)| next);
            if scanner.message(start).ok() != Some(expected) {
                *fields.lock() = None;
            }
        }
        if let Some(fields) = &mut *fields.lock() {
            fields.append(&mut scanner.fields);
        }
    };
    std::thread::scope(|scope| (0..REQUESTS_IN_FLIGHT.min(offsets.len())).for_each(|_| drop(scope.spawn(work))));
    fields.into_inner()
}

/// The file's fields, less some that are not wanted. `None` if it has no index that agrees with it.
pub(super) fn read(
    file: &InputFile,
    number: u32,
    catalog: &Catalog,
    wanted: Option<&Wanted>,
) -> Result<Option<Vec<Field>>> {
    let Some(index) = find(file)? else { return Ok(None) };
    // One message of each name gives that name's parameter. The last one shows that the index is whole.
    let samples = HashMap::<&String, u64>::from_iter(
        index.iter().flat_map(|(&start, names)| names.iter().map(move |name| (name, start))),
    );
    let sampled = BTreeSet::from_iter(samples.values().copied());
    let Some(mut fields) = fetch(file, number, catalog, &index, &Vec::from_iter(sampled.clone())) else {
        return Ok(None);
    };
    let may_be_wanted = |field: &&Field| {
        let own = [&field.product.quantity.name[..], product::UNKNOWN];
        wanted.is_none_or(|wanted| {
            own.iter().any(|name| wanted.has(name))
                || tables::possible_names(&field.product.numbers).any(|name| wanted.has(name))
        })
    };
    let promising = BTreeSet::from_iter(fields.iter().filter(may_be_wanted).map(|field| field.packed.message));
    let is_needed = |(start, names): &(&u64, &BTreeSet<String>)| {
        !sampled.contains(start) && names.iter().any(|name| promising.contains(&samples[name]))
    };
    let others = Vec::from_iter(index.iter().filter(is_needed).map(|(&start, _)| start));
    let Some(others) = fetch(file, number, catalog, &index, &others) else { return Ok(None) };
    fields.extend(others);
    fields.sort_by_key(|field| field.packed.bytes.start);
    Ok(Some(fields))
}

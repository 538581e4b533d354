//! Looks for several objects that are most likely absent, in one round trip.

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::list::PaginatedListOptions;
use zarr_convert_kernels::kernel::Buffer;

use super::failure::{Cause, RequestFailure};
use super::retry::Tries;
use super::{PATIENCE, Remote, path};
use crate::store::ByteRange;

/// A page of a listing that is cheap to get. If more keys share the prefix, each is asked for instead.
const MOST_LISTED: usize = 100;

/// The outcome, with `None` for a refusal. Public buckets refuse a key that is absent, and a signed URL is good for
/// one key alone. A server that is failing has not said that the object is absent.
fn unless_refused<T>(outcome: Result<T, RequestFailure>) -> Result<Option<T>, RequestFailure> {
    match outcome {
        Err(failure) if matches!(failure.cause, Cause::Busy | Cause::Connection) => Err(failure),
        outcome => Ok(outcome.ok()),
    }
}

fn common_prefix(keys: &[String]) -> &str {
    let first = keys.first().map_or("", String::as_str);
    let ends = first.char_indices().map(|(end, _)| end).chain([first.len()]);
    ends.map(|end| &first[..end]).rfind(|prefix| keys.iter().all(|key| key.starts_with(prefix))).unwrap_or("")
}

async fn by_listing(remote: &Remote, keys: &[String]) -> Result<Option<Vec<u64>>, RequestFailure> {
    let Some(bucket) = &remote.bucket else { return Ok(None) };
    let options =
        PaginatedListOptions { max_keys: Some(MOST_LISTED), delimiter: Some("/".into()), ..Default::default() };
    let request = || bucket.list_paginated(Some(common_prefix(keys)), options.clone());
    let page = unless_refused(remote.retried(PATIENCE, request).await)?;
    Ok(page.filter(|page| page.page_token.as_ref().is_none_or(String::is_empty)).map(|page| {
        let listed = |key: &String| page.result.objects.iter().find(|object| object.location.as_ref() == key);
        keys.iter().map(|key| listed(key).map_or(0, |object| object.size)).collect()
    }))
}

async fn by_reading(remote: &Remote, key: &str) -> Result<u64, RequestFailure> {
    let (path, mut tries, mut buffer) = (path(key)?, Tries::new(&remote.has_answered), Buffer::default());
    loop {
        if let Some(outcome) = tries.settle(remote.fetch(&path, &ByteRange::Range(0..1), &mut buffer).await).await {
            return Ok(unless_refused(outcome)?.unwrap_or(0));
        }
    }
}

/// Each object's size, or 0. One listing gives them all, where the store allows it.
pub(super) async fn of(remote: &Remote, keys: &[String]) -> Result<Vec<u64>, RequestFailure> {
    match by_listing(remote, keys).await? {
        Some(sizes) => Ok(sizes),
        None => stream::iter(keys).map(|key| by_reading(remote, key)).buffered(keys.len().max(1)).try_collect().await,
    }
}

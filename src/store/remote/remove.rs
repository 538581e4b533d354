//! Removes objects: many in one request where the server takes that, and otherwise one by one.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;

use super::failure::{Cause, RequestFailure};
use super::retry::{Tries, within};
use super::{PATIENCE, Remote};

/// The most keys that S3 removes in one request.
const IN_ONE_REQUEST: usize = 1000;
const SINGLE_REQUESTS_IN_FLIGHT: usize = 64;

/// Sends a plain DELETE, which `object_store` has no call for where a provider also removes in bulk.
#[async_trait::async_trait]
pub(super) trait RemoveOne: Send + Sync {
    async fn remove(&self, path: &Path) -> object_store::Result<()>;
}

pub(super) struct Remover {
    single: Box<dyn RemoveOne>,
    /// Whether to try bulk removal. The first bulk request that the server turns down clears it for good.
    has_bulk: AtomicBool,
}

impl Remover {
    pub fn new(single: impl RemoveOne + 'static, has_bulk: bool) -> Self {
        Self { single: Box::new(single), has_bulk: has_bulk.into() }
    }

    pub async fn remove(&self, remote: &Remote, paths: &[Path]) -> Result<(), RequestFailure> {
        for paths in paths.chunks(IN_ONE_REQUEST) {
            if self.has_bulk.load(Relaxed) {
                match in_bulk(remote, paths).await {
                    Ok(()) => continue,
                    // This failure may be temporary, though Azurite answers 500 to every batch that has an account's
                    // signature.
                    Err(failure) if matches!(failure.cause, Cause::Busy | Cause::Connection) => {}
                    // Servers without bulk removal answer 400, 403, 404, 405 or 501. A real refusal will come again.
                    Err(_) => self.has_bulk.store(false, Relaxed),
                }
            }
            let one = |path| async move {
                match remote.retried(PATIENCE, || self.single.remove(path)).await {
                    Err(failure) if failure.cause == Cause::NotFound => Ok(()),
                    outcome => outcome,
                }
            };
            stream::iter(paths).map(Ok).try_for_each_concurrent(SINGLE_REQUESTS_IN_FLIGHT, one).await?;
        }
        Ok(())
    }
}

async fn in_bulk(remote: &Remote, paths: &[Path]) -> Result<(), RequestFailure> {
    let mut tries = Tries::with_few_retries(&remote.has_answered);
    loop {
        if let Some(outcome) = tries.settle(within(4 * PATIENCE, try_in_bulk(remote, paths)).await).await {
            return outcome;
        }
    }
}

async fn try_in_bulk(remote: &Remote, paths: &[Path]) -> object_store::Result<()> {
    let paths = Vec::from(paths);
    let mut outcomes = remote.objects.delete_stream(stream::iter(paths).map(Ok).boxed());
    while let Some(outcome) = outcomes.next().await {
        if !matches!(outcome, Err(object_store::Error::NotFound { .. })) {
            outcome?;
        }
    }
    Ok(())
}

//! Tries a failed request again.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::failure::{Cause, RequestFailure};

const RETRIES: u32 = 10;
/// The retries for a server that has never answered, which is more likely mistyped than busy.
const RETRIES_OF_SILENCE: u32 = 4;
const FEW_RETRIES: u32 = 2;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);

/// Waits for a step of a request, but no longer than `limit`.
pub(super) async fn within<T>(
    limit: Duration,
    step: impl Future<Output = object_store::Result<T>>,
) -> Result<T, RequestFailure> {
    let silence = |_| RequestFailure::new(Cause::Connection, format!("no answer in {} s", limit.as_secs()));
    Ok(tokio::time::timeout(limit, step).await.map_err(silence)??)
}

/// Counts the tries of one request. `has_answered` is shared by all that go to one server.
pub(super) struct Tries<'a> {
    has_answered: &'a AtomicBool,
    failed: u32,
    most_retries: u32,
}

impl<'a> Tries<'a> {
    pub fn new(has_answered: &'a AtomicBool) -> Self {
        Self { has_answered, failed: 0, most_retries: RETRIES }
    }

    /// Allows only a few tries, for a request whose work can be done in another way.
    pub fn with_few_retries(has_answered: &'a AtomicBool) -> Self {
        Self { most_retries: FEW_RETRIES, ..Self::new(has_answered) }
    }

    /// Returns the outcome if it is final. Otherwise pauses and returns `None`.
    pub async fn settle<T>(&mut self, outcome: Result<T, RequestFailure>) -> Option<Result<T, RequestFailure>> {
        let cause = outcome.as_ref().err().map(|failure| failure.cause);
        let has_answered = self.has_answered.fetch_or(cause != Some(Cause::Connection), Relaxed);
        let allowed = match cause {
            Some(Cause::Connection) if !has_answered => RETRIES_OF_SILENCE,
            Some(Cause::Connection | Cause::Busy) => RETRIES,
            _ => return Some(outcome),
        };
        if self.failed >= allowed.min(self.most_retries) {
            let why = |failure: &RequestFailure| format!("{} (tried {} times)", failure.why, self.failed + 1);
            return Some(outcome.map_err(|failure| RequestFailure { why: why(&failure), ..failure }));
        }
        // A random pause keeps the workers from all coming back at once.
        let share = 0.5 + (RandomState::new().hash_one(()) % 512) as f64 / 1024.0;
        tokio::time::sleep((FIRST_PAUSE * (1 << self.failed)).min(LONGEST_PAUSE).mul_f64(share)).await;
        self.failed += 1;
        None
    }
}

//! The requests that a versioned repository needs: an object's version, a write that depends on it, and a copy.

use std::time::Duration;

use object_store::{CopyOptions, ObjectMeta, PutMode, UpdateVersion};
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::Buffer;

use super::failure::Cause;
use super::{Remote, body, path};
use crate::store::{ByteRange, Version};

/// Each of these requests moves a whole object.
const LONG_PATIENCE: Duration = Duration::from_secs(300);

impl Remote {
    /// The object's metadata, and its bytes in the span. `None` if it is not found.
    fn described(&self, key: &str, span: ByteRange) -> Result<Option<(ObjectMeta, Buffer)>> {
        let path = path(key)?;
        let request = || async {
            let (answer, mut buffer) = (self.get(&path, &span).await?, Buffer::default());
            let meta = answer.meta.clone();
            body::read(answer, &span, false, &mut buffer).await?;
            Ok((meta, buffer))
        };
        match self.runtime.block_on(self.retried(LONG_PATIENCE, request)) {
            Err(failure) if failure.cause == Cause::NotFound => Ok(None),
            found => Ok(Some(found?)),
        }
    }

    pub(super) fn version_of(&self, key: &str) -> Result<Option<Version>> {
        let found = self.described(key, ByteRange::Range(0..1))?;
        Ok(found.map(|(meta, _)| Version { tag: meta.e_tag, modified: meta.last_modified.timestamp() }))
    }

    pub(super) fn put_if(&self, key: &str, expected: Option<&[u8]>, content: &[u8]) -> Result<bool> {
        let mode = match (self.described(key, ByteRange::Whole { limit: u64::MAX })?, expected) {
            (None, None) => PutMode::Create,
            (Some((ObjectMeta { e_tag, version, .. }, found)), Some(expected)) if *found == *expected => {
                PutMode::Update(UpdateVersion { e_tag, version })
            }
            _ => return Ok(false),
        };
        let path = path(key)?;
        let write = || self.objects.put_opts(&path, content.to_vec().into(), mode.clone().into());
        match self.runtime.block_on(self.retried(LONG_PATIENCE, write)) {
            Err(failure) if failure.cause == Cause::Conflict => Ok(false),
            done => Ok(done.map(|_| true)?),
        }
    }

    pub(super) fn copy_object(&self, from: &str, to: &str) -> Result<()> {
        let (from, to) = (path(from)?, path(to)?);
        let request = || self.objects.copy_opts(&from, &to, CopyOptions::default());
        Ok(self.runtime.block_on(self.retried(LONG_PATIENCE, request))?)
    }
}

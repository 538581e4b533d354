//! The requests that a versioned repository needs: an object's version, a write that depends on it, and a copy.

use object_store::{CopyOptions, GetOptions, PutMode, UpdateVersion};
use zarr_convert_kernels::error::Result;

use super::failure::{Cause, RequestFailure};
use super::{PATIENCE, Remote, path};
use crate::store::Version;

/// A copy takes as long as the server needs for the whole object.
const COPY_PATIENCE: u32 = 20;

impl Remote {
    fn unless_missing<T>(found: Result<T, RequestFailure>) -> Result<Option<T>> {
        match found {
            Err(failure) if failure.cause == Cause::NotFound => Ok(None),
            found => Ok(Some(found?)),
        }
    }

    pub(super) fn version_of(&self, key: &str) -> Result<Option<Version>> {
        let path = path(key)?;
        let request = || self.objects.get_opts(&path, GetOptions { head: true, ..GetOptions::default() });
        let found = Self::unless_missing(self.runtime.block_on(self.retried(PATIENCE, request)))?;
        Ok(found.map(|found| Version { tag: found.meta.e_tag, modified: found.meta.last_modified.timestamp() }))
    }

    pub(super) fn put_if(&self, key: &str, expected: Option<&[u8]>, content: &[u8]) -> Result<bool> {
        let path = path(key)?;
        let read = || async {
            let found = self.objects.get_opts(&path, GetOptions::default()).await?;
            let version = UpdateVersion { e_tag: found.meta.e_tag.clone(), version: found.meta.version.clone() };
            Ok((version, found.bytes().await?))
        };
        let mode = match (Self::unless_missing(self.runtime.block_on(self.retried(PATIENCE, read)))?, expected) {
            (None, None) => PutMode::Create,
            (Some((version, found)), Some(expected)) if found == expected => PutMode::Update(version),
            _ => return Ok(false),
        };
        let write = || async {
            match self.objects.put_opts(&path, content.to_vec().into(), mode.clone().into()).await {
                Err(object_store::Error::Precondition { .. } | object_store::Error::AlreadyExists { .. }) => Ok(false),
                done => done.map(|_| true),
            }
        };
        Ok(self.runtime.block_on(self.retried(PATIENCE, write))?)
    }

    pub(super) fn copy_object(&self, from: &str, to: &str) -> Result<()> {
        let (from, to) = (path(from)?, path(to)?);
        let request = || self.objects.copy_opts(&from, &to, CopyOptions::default());
        Ok(self.runtime.block_on(self.retried(COPY_PATIENCE * PATIENCE, request))?)
    }
}

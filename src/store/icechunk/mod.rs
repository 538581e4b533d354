//! Icechunk repositories, of versions 1 and 2. `icechunk-format` reads and writes their files, and all requests go
//! through this project's stores and credentials.

mod address;
#[cfg(feature = "icechunk")]
mod commit;
#[cfg(feature = "icechunk")]
mod repository;
#[cfg(feature = "icechunk")]
mod snapshot;

pub(crate) use address::RepositoryPath;
#[cfg(feature = "icechunk")]
pub(crate) use commit::{ArrayChunks, Changes};
#[cfg(feature = "icechunk")]
pub(crate) use repository::Repository;
#[cfg(feature = "icechunk")]
pub(crate) use snapshot::Tree;
use zarr_convert_kernels::error::Result;

use super::{Location, Opener};

#[cfg(not(feature = "icechunk"))]
pub(crate) fn lacking<T>(path: &RepositoryPath) -> Result<T> {
    Err(zarr_convert_kernels::error::Error::usage("this build lacks the cargo feature icechunk").at(path.shown()))
}

/// The node that `path` names, in its snapshot.
#[cfg(feature = "icechunk")]
pub(crate) fn open(opener: &Opener, path: &RepositoryPath) -> Result<Location> {
    let repository = Repository::open(opener, path)?;
    let snapshot = repository.root.blame(repository.resolve(path.reference()))?;
    Ok(snapshot.store(opener, path)?.join(&path.inside))
}

#[cfg(not(feature = "icechunk"))]
pub(crate) fn open(_: &Opener, path: &RepositoryPath) -> Result<Location> {
    lacking(path)
}

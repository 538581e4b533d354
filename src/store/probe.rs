//! Looking for an object that need not be there.

use zarr_convert_kernels::error::{Error, Result};

pub(crate) enum Probe<T> {
    Found(T),
    Absent,
    /// The server answered 403 and would not list. S3 and many web servers say that of a missing key too.
    Refused(Error),
}

impl<T> From<Option<T>> for Probe<T> {
    fn from(found: Option<T>) -> Self {
        found.map_or(Self::Absent, Self::Found)
    }
}

impl<T> Probe<T> {
    /// The object if it was found, with a refusal turned into an error.
    pub fn certain(self) -> Result<Option<T>> {
        match self {
            Self::Found(found) => Ok(Some(found)),
            Self::Absent => Ok(None),
            Self::Refused(error) => Err(error),
        }
    }

    pub fn try_map<U>(self, change: impl FnOnce(T) -> Result<U>) -> Result<Probe<U>> {
        Ok(match self {
            Self::Found(found) => Probe::Found(change(found)?),
            Self::Absent => Probe::Absent,
            Self::Refused(error) => Probe::Refused(error),
        })
    }
}

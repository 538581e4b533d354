//! Where a variable is in its dataset.

use std::fmt;
use std::ops::Deref;

use crate::store::{ancestors, join};

/// The key of a variable. No name that a user or an attribute gives can stand for [`Self::Array`].
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum VariablePath {
    /// The one array of a dataset that is not a group.
    Array,
    /// A path below the root group.
    Member(String),
}

/// The key of a dataset's one array, for lookups.
pub(crate) static ARRAY: &VariablePath = &VariablePath::Array;

impl VariablePath {
    pub fn member(path: impl Into<String>) -> Self {
        Self::Member(path.into())
    }

    /// The key of the variable that is stored at `path` below the root of a store, or at the root itself.
    pub fn stored_at(path: &str) -> Self {
        if path.is_empty() { Self::Array } else { Self::member(path) }
    }

    pub fn is_array(&self) -> bool {
        *self == Self::Array
    }
}

/// The path from the root of the store.
impl Deref for VariablePath {
    type Target = str;

    fn deref(&self) -> &str {
        match self {
            Self::Array => "",
            Self::Member(path) => path,
        }
    }
}

impl fmt::Debug for VariablePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}

impl fmt::Display for VariablePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self)
    }
}

/// The paths that `name` may mean from within `folder`: CF looks in each group up to the root.
pub(crate) fn candidates<'a>(folder: &'a str, name: &'a str) -> impl Iterator<Item = VariablePath> {
    let first = if name.starts_with('/') { "" } else { folder };
    let name = name.trim_start_matches('/').trim_start_matches("../");
    ancestors(first).map(move |folder| VariablePath::Member(join(folder, name)))
}

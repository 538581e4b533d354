//! From what the user typed to a store.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::local::{Local, resolve};
use super::{Location, Store};
use crate::error::{Error, Result};

/// Whose name requests to a bucket are made in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Credentials {
    /// Those in the provider's usual variables.
    #[default]
    Environment,
    Anonymous,
    /// Those of the environment, or else the machine's own role.
    Instance,
}

pub(crate) fn is_url(text: &Path) -> bool {
    let scheme = text.to_str().and_then(|text| text.split_once("://")).map(|(scheme, _)| scheme);
    scheme.is_some_and(|scheme| scheme.bytes().all(|byte| byte.is_ascii_alphanumeric()))
}

#[derive(Clone, Default)]
pub(crate) struct Opener {
    pub credentials: Credentials,
    #[cfg(test)]
    pub faults: Option<Arc<super::faulty::Faults>>,
}

impl Opener {
    /// Opens an input. Links in it that lead into `replaced` are refused when they are met.
    pub fn input(&self, text: &Path, replaced: Option<PathBuf>) -> Result<Location> {
        let store = Local { root: resolve(text)?, shown: text.to_owned(), replaced };
        Ok(self.location(Arc::new(store), String::new()))
    }

    /// Opens the folder that holds an output, so that its staging folder is in the same store.
    pub fn output(&self, text: &Path) -> Result<Location> {
        let path = resolve(text)?;
        let (Some(root), Some(name)) = (path.parent(), path.file_name().and_then(|name| name.to_str())) else {
            return Err(Error::usage(format!("{} cannot be an output: it needs a name in UTF-8", text.display())));
        };
        let shown = text.parent().filter(|_| text.ends_with(name)).unwrap_or(root);
        let store = Local { root: root.to_owned(), shown: shown.to_owned(), replaced: None };
        Ok(self.location(Arc::new(store), name.to_owned()))
    }

    fn location(&self, store: Arc<dyn Store>, key: String) -> Location {
        #[cfg(test)]
        let store = super::faulty::wrap(store, self.faults.clone());
        Location { store, key }
    }
}

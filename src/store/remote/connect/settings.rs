//! A provider's settings, under the names that `object_store` gives its variables.

use std::collections::BTreeMap;

use object_store::ClientOptions;
use zarr_convert_kernels::error::{Error, Result};

use super::options;
use crate::store::access::{endpoint_url, parse_bool};
use crate::store::{Credentials, StoreAccess};

/// The settings that are not empty, by their names in lower case.
pub(super) struct ProviderSettings(BTreeMap<String, String>);

/// Refuses a value with a control character. Values go into headers, and object_store panics on a bad one.
pub(super) fn check_one_line(name: &str, value: &str) -> Result<()> {
    if value.contains(char::is_control) {
        return Err(Error::usage(format!("{name} holds a line break or another control character")));
    }
    Ok(())
}

impl ProviderSettings {
    /// Reads the environment variables that start with one of `prefixes`.
    pub fn read(prefixes: &[&str]) -> Result<Self> {
        let mut settings = BTreeMap::new();
        for (name, value) in std::env::vars_os() {
            let (Some(name), Some(value)) = (name.to_str(), value.to_str().map(str::trim)) else { continue };
            if value.is_empty() || !prefixes.iter().any(|prefix| name.starts_with(prefix)) {
                continue;
            }
            // Keys, certificates and connection strings have lines.
            if !value.starts_with(['{', '-']) && !name.ends_with("CONNECTION_STRING") {
                check_one_line(name, value)?;
            }
            settings.insert(name.to_ascii_lowercase(), value.to_owned());
        }
        Ok(Self(settings))
    }

    pub fn first(&self, names: &[&str]) -> Option<&str> {
        names.iter().find_map(|name| self.0.get(*name)).map(String::as_str)
    }

    pub fn has(&self, names: &[&str]) -> bool {
        self.first(names).is_some()
    }

    pub fn is_true(&self, name: &str) -> bool {
        self.first(&[name]).and_then(parse_bool) == Some(true)
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.0.insert(name.to_owned(), value.to_owned());
    }

    /// Removes the settings with these names, and returns the first value that was there.
    pub fn take(&mut self, names: &[&str]) -> Option<String> {
        names.iter().fold(None, |first, name| first.or(self.0.remove(*name)))
    }

    /// Replaces a setting that has several names.
    pub fn replace(&mut self, names: &[&str], value: &str) {
        self.take(names);
        self.set(names[0], value);
    }

    /// Whether nothing is to be signed. `variable` asks for that, and is left saying what was decided.
    pub fn settle_anonymous(&mut self, variable: &str, access: &StoreAccess) -> bool {
        let is_anonymous =
            access.anonymous.unwrap_or(access.credentials == Credentials::Anonymous || self.is_true(variable));
        self.set(variable, &is_anonymous.to_string());
        is_anonymous
    }

    /// Options that allow plain HTTP only where the user's own endpoint asks for it.
    pub fn options(&self, endpoints: &[&str]) -> Result<ClientOptions> {
        let Some(name) = endpoints.iter().find(|name| self.has(&[name])) else { return Ok(options(false)) };
        match self.first(&[name]).and_then(endpoint_url) {
            Some(url) => Ok(options(url.scheme() == "http")),
            None => Err(Error::usage(format!("{} must be a URL like https://host:port", name.to_uppercase()))),
        }
    }

    pub fn apply<Builder, Key: std::str::FromStr>(
        self,
        builder: Builder,
        with: impl Fn(Builder, Key, String) -> Builder,
    ) -> Builder {
        let known = self.0.into_iter().filter_map(|(name, value)| Some((name.parse().ok()?, value)));
        known.fold(builder, |builder, (key, value)| with(builder, key, value))
    }
}

//! A profile in AWS's shared `config` and `credentials` files.

use std::collections::HashMap;
use std::fmt;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use configparser::ini::{Ini, IniDefault};
use zarr_convert_kernels::error::{Error, Result, printable};

use super::settings::ProviderSettings;
use crate::store::access::{endpoint_url, is_region};

pub(super) type Section = HashMap<String, String>;

/// One profile's settings. It has no `Debug`, as it holds secrets.
pub(super) struct Profile {
    name: String,
    /// Whether the user named the profile. False for `default` when nothing asked for it.
    pub is_named: bool,
    pub region: Option<String>,
    pub endpoint: Option<String>,
    /// The settings of both files together.
    values: Section,
    /// The sections of `credentials` and of `config`. Keys and a token count only if they are in the same one.
    of_credentials: Section,
    of_config: Section,
}

/// Where a profile's credentials come from.
pub(super) enum Source<'a> {
    Program(Vec<String>),
    WebIdentity,
    /// The section that has the keys.
    Keys(&'a Section),
    None,
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the AWS profile {}", printable(&self.name))
    }
}

fn path(settings: &ProviderSettings, variable: &str, name: &str) -> PathBuf {
    let home = std::env::home_dir().unwrap_or_else(|| "~".into());
    match settings.first(&[variable]) {
        Some(path) => path.strip_prefix("~/").map_or_else(|| path.into(), |rest| home.join(rest)),
        None => home.join(".aws").join(name),
    }
}

/// A file's sections, by their headings with single spaces and no quotes.
fn read(path: &Path, is_needed: bool) -> Result<HashMap<String, Section>> {
    let blame = |why: &dyn fmt::Display| Error::usage(why.to_string()).at(path.display());
    let text = match std::fs::read(path) {
        Ok(bytes) => String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned(),
        // In a container the home folder may be another user's.
        Err(error) if error.kind() == ErrorKind::NotFound || !is_needed => return Ok(HashMap::new()),
        Err(error) => return Err(blame(&error)),
    };
    // The files are read as the AWS command line reads them: indented lines nest, and a # within a line is part of the
    // value.
    let mut rules = IniDefault::default();
    (rules.case_sensitive, rules.multiline, rules.enable_inline_comments) = (true, true, false);
    let sections = Ini::new_from_defaults(rules).read(text).map_err(|why| blame(&why))?;
    let tidy = |(heading, values): (String, HashMap<String, Option<String>>)| {
        let values = values.into_iter().filter_map(|(key, value)| Some((key.to_lowercase(), value?)));
        (shlex::split(&heading).map_or(heading, |words| words.join(" ")), values.collect())
    };
    Ok(sections.into_iter().map(tidy).collect())
}

/// A setting that is nested under a section's `s3`.
fn under_s3<'a>(section: &'a Section, name: &str) -> Option<&'a str> {
    let mut pairs = section.get("s3")?.lines().filter_map(|line| line.split_once('='));
    pairs.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
}

pub(super) fn setting<'a>(section: &'a Section, key: &str) -> Option<&'a str> {
    section.get(key).map(|value| value.trim()).filter(|value| !value.is_empty())
}

impl Profile {
    /// The profile that an `option` or a variable names, which must exist, or else `default`, which may be empty.
    pub fn find(option: Option<&str>, settings: &ProviderSettings) -> Result<Self> {
        let named = option.or(settings.first(&["aws_default_profile", "aws_profile"]));
        let (name, is_named) = (named.unwrap_or("default"), named.is_some());
        let config_path = path(settings, "aws_config_file", "config");
        let keys_path = path(settings, "aws_shared_credentials_file", "credentials");
        let (config, keys) = (read(&config_path, is_named)?, read(&keys_path, is_named)?);
        let bare = config.get(name).filter(|_| name == "default");
        let sections = [bare, config.get(&format!("profile {name}")), keys.get(name)];
        // Where these sections set the same key, the later section wins.
        let values = sections.into_iter().flatten().flat_map(Section::clone).collect();
        let [of_config, of_credentials] =
            [sections[1].or(bare), sections[2]].map(|section| section.cloned().unwrap_or_default());
        let mut profile =
            Self { name: name.to_owned(), is_named, region: None, endpoint: None, values, of_credentials, of_config };
        if sections == [None; 3] && name != "default" {
            let (config, keys) = (config_path.display(), keys_path.display());
            return Err(Error::usage(format!("{profile} is in neither {config} nor {keys}")));
        }
        let services = profile.get("services").and_then(|name| config.get(&format!("services {name}")));
        let nested =
            services.into_iter().chain([&profile.values]).find_map(|section| under_s3(section, "endpoint_url"));
        let endpoint = nested.or(profile.get("endpoint_url")).map(|url| url.trim_end_matches('/').to_owned());
        (profile.endpoint, profile.region) = (endpoint, profile.get("region").map(str::to_owned));
        if profile.endpoint.as_ref().is_some_and(|url| endpoint_url(url).is_none()) {
            return Err(Error::usage("endpoint_url must be a URL like https://host:port").at(profile));
        }
        if profile.region.as_ref().is_some_and(|region| !is_region(region)) {
            return Err(Error::usage("region must be a name like us-west-2").at(profile));
        }
        Ok(profile)
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        setting(&self.values, key)
    }

    pub fn addressing_style(&self) -> Option<&str> {
        under_s3(&self.values, "addressing_style")
    }

    /// Whether the profile assumes a role with other credentials than a web identity.
    pub fn assumes_role(&self) -> bool {
        self.get("role_arn").is_some() && self.get("web_identity_token_file").is_none()
    }

    /// The first source of credentials that the profile has, in botocore's order.
    pub fn source(&self, allows_instance: bool) -> Result<Source<'_>> {
        let (has, has_keys) =
            (|key| self.get(key).is_some(), |section| setting(section, "aws_access_key_id").is_some());
        if self.get("credential_source").is_some_and(|source| source != "Environment") && !allows_instance {
            return Err(Error::usage("it uses this machine's own role; add --instance-credentials").at(self));
        }
        // Logins and chains of roles keep their state in the caches of AWS's own command.
        let export = ["aws", "configure", "export-credentials", "--format", "process", "--profile", &self.name];
        let unclosed = || Error::usage("its credential_process has a quote that is not closed").at(self);
        Ok(match self.get("credential_process") {
            _ if has("web_identity_token_file") => Source::WebIdentity,
            _ if has("role_arn") || has("sso_account_id") => Source::Program(export.map(str::to_owned).into()),
            _ if has_keys(&self.of_credentials) => Source::Keys(&self.of_credentials),
            _ if has("login_session") => Source::Program(export.map(str::to_owned).into()),
            Some(line) => Source::Program(shlex::split(line).ok_or_else(unclosed)?),
            None if has_keys(&self.of_config) => Source::Keys(&self.of_config),
            None => Source::None,
        })
    }
}

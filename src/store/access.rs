//! How one side of a job reaches its buckets.

use std::path::Path;

use url::Url;
use zarr_convert_kernels::error::{Error, Result};

use super::address::{Address, Provider, is_url};

/// The credentials with which requests to a bucket are signed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Credentials {
    /// The credentials in the provider's usual variables and files.
    #[default]
    Environment,
    Anonymous,
    /// The environment's credentials, or else the machine's own role.
    Instance,
}

/// What `--in-option` or `--out-option` says. It overrides the environment, and holds no secret.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct StoreAccess {
    pub credentials: Credentials,
    pub endpoint: Option<String>,
    pub region: Option<String>,
    pub profile: Option<String>,
    pub anonymous: Option<bool>,
    /// True under `credentials=env`.
    trusts_endpoint: bool,
    other_endpoint: OtherEndpoint,
}

/// The endpoint of the job's other side, against the one that this side's option names.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
enum OtherEndpoint {
    /// It is the same, or one side has none.
    #[default]
    Same,
    /// It is the one that the environment has for this provider.
    OfEnvironment(Provider),
    Different,
}

/// The providers of the buckets among these paths.
fn providers<'a>(paths: impl IntoIterator<Item = &'a Path>) -> Result<Vec<Provider>> {
    let urls = paths.into_iter().filter(|path| is_url(path)).filter_map(Path::to_str);
    let providers = urls.map(|url| Ok(Address::parse(url)?.0.provider)).collect::<Result<Vec<_>>>()?;
    Ok(providers.into_iter().filter(|provider| *provider != Provider::Web).collect())
}

fn is_same_endpoint(one: &str, other: &str) -> bool {
    endpoint_url(one.trim_end_matches('/')) == endpoint_url(other.trim_end_matches('/'))
}

/// The URL, if it is one that an endpoint may be: with no login, query or fragment.
pub(super) fn endpoint_url(text: &str) -> Option<Url> {
    let is_clean = text.bytes().all(|byte| byte.is_ascii_graphic() && !b"@?#<>\"`".contains(&byte));
    Url::parse(text).ok().filter(|url| is_clean && matches!(url.scheme(), "http" | "https"))
}

pub(super) fn is_region(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

pub(super) fn parse_bool(text: &str) -> Option<bool> {
    match &*text.to_ascii_lowercase() {
        "1" | "true" | "on" | "yes" | "y" => Some(true),
        "0" | "false" | "off" | "no" | "n" => Some(false),
        _ => None,
    }
}

impl StoreAccess {
    /// Reads the `KEY=VALUE` options of the side that has these `paths`. An error never quotes one, as a user may have
    /// put a secret there.
    pub fn parse<'a>(
        credentials: Credentials,
        options: &[String],
        paths: impl IntoIterator<Item = &'a Path>,
    ) -> Result<Self> {
        let mut access = Self { credentials, ..Self::default() };
        if options.is_empty() {
            return Ok(access);
        }
        options.iter().try_for_each(|option| access.set(option))?;
        let providers = providers(paths)?;
        if providers.is_empty() {
            return Err(Error::usage("it is for s3://, gs:// and az://, and this side of the job has no such URL"));
        }
        if (access.region.is_some() || access.profile.is_some()) && !providers.contains(&Provider::Amazon) {
            return Err(Error::usage("region and profile are for s3://, and this side of the job has no such URL"));
        }
        if access.trusts_endpoint && (access.profile.is_some() || access.anonymous == Some(true)) {
            return Err(Error::usage("credentials=env excludes profile and anonymous=true"));
        }
        // To name a profile is to ask for its keys, whatever `--anonymous` says of the other side.
        let is_signed =
            access.anonymous.map_or(access.profile.is_some() || access.trusts_endpoint, |anonymous| !anonymous);
        if access.anonymous == Some(true) {
            access.credentials = Credentials::Anonymous;
        } else if is_signed {
            access.anonymous = Some(false);
            if credentials == Credentials::Anonymous {
                access.credentials = Credentials::Environment;
            }
        }
        Ok(access)
    }

    /// Notes where the job's other side, which has these paths, keeps its buckets.
    pub fn beside<'a>(self, other: &Self, paths: impl IntoIterator<Item = &'a Path>) -> Self {
        let other_endpoint = match (&self.endpoint, &other.endpoint, &providers(paths).unwrap_or_default()[..]) {
            (None, ..) | (_, _, []) => OtherEndpoint::Same,
            (Some(own), Some(other), _) if is_same_endpoint(own, other) => OtherEndpoint::Same,
            (_, None, [first, rest @ ..]) if other.profile.is_none() && rest.iter().all(|next| next == first) => {
                OtherEndpoint::OfEnvironment(*first)
            }
            _ => OtherEndpoint::Different,
        };
        Self { other_endpoint, ..self }
    }

    /// Refuses to send the environment's credentials to this side's named endpoint if they may be the other side's.
    /// `usual_endpoint` is the one that the environment has for the provider.
    pub(super) fn check_may_sign(&self, provider: Provider, usual_endpoint: Option<&str>) -> Result<()> {
        let is_same = match (self.other_endpoint, &self.endpoint, usual_endpoint) {
            (OtherEndpoint::OfEnvironment(other), Some(own), Some(usual)) => {
                other == provider && is_same_endpoint(own, usual)
            }
            (other, ..) => other == OtherEndpoint::Same,
        };
        if is_same || self.trusts_endpoint {
            return Ok(());
        }
        Err(Error::usage(
            "the two sides have different endpoints, so the environment's credentials may not be meant for this one; \
             add credentials=env, profile=NAME or anonymous=true to its --in-option or --out-option",
        ))
    }

    fn set(&mut self, option: &str) -> Result<()> {
        let (key, value) = option.split_once('=').unwrap_or((option, if option == "anonymous" { "true" } else { "" }));
        let given = Some(value.to_owned()).filter(|value| !value.is_empty());
        let needs = |what: &str| Error::usage(format!("{key} must be {what}"));
        match key {
            "endpoint" => {
                let url = given.filter(|text| endpoint_url(text).is_some());
                let url = url.ok_or_else(|| needs("a URL like https://host:port, with no login or query"))?;
                self.endpoint = Some(url.trim_end_matches('/').to_owned());
            }
            "region" => {
                self.region = Some(given.filter(|text| is_region(text)).ok_or_else(|| needs("a name like us-west-2"))?);
            }
            "profile" => self.profile = Some(given.ok_or_else(|| needs("the name of an AWS profile"))?),
            "anonymous" => self.anonymous = Some(parse_bool(value).ok_or_else(|| needs("true or false"))?),
            "credentials" => self.trusts_endpoint = (value == "env").then_some(true).ok_or_else(|| needs("env"))?,
            _ => {
                return Err(Error::usage(
                    "give endpoint=URL, region=NAME, profile=NAME, credentials=env or anonymous=true; \
                     keys and tokens come from the environment or a profile",
                ));
            }
        }
        Ok(())
    }
}

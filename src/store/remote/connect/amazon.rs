//! The client for `s3://`.

use std::sync::{Arc, OnceLock};

use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path;
use object_store::{Certificate, ClientOptions, ObjectStoreExt};
use url::{Host, Url};
use zarr_convert_kernels::error::{Error, Result, printable};

use super::aws_process::Process;
use super::aws_profile::{Profile, Source, setting};
use super::settings::{ProviderSettings, check_one_line};
use super::{Client, no_credentials, no_retries, on_first_use, settings_error};
use crate::store::access::is_region;
use crate::store::address::{Address, Provider};
use crate::store::remote::remove::{RemoveOne, Remover};
use crate::store::remote::transport::Transport;
use crate::store::{Credentials, StoreAccess};

const ENDPOINTS: [&str; 3] = ["aws_endpoint_url_s3", "aws_endpoint_url", "aws_endpoint"];
const REGIONS: [&str; 2] = ["aws_region", "aws_default_region"];
const KEYS: [&str; 2] = ["aws_access_key_id", "aws_secret_access_key"];
/// The names of the keys' token, in botocore's order. The last is object_store's.
const TOKENS: [&str; 3] = ["aws_security_token", "aws_session_token", "aws_token"];
const IDENTITY: [&str; 3] = ["aws_web_identity_token_file", "aws_role_arn", "aws_role_session_name"];
const VIRTUAL_HOSTED: &str = "aws_virtual_hosted_style_request";

fn has_all(settings: &ProviderSettings, names: &[&str]) -> bool {
    names.iter().all(|name| settings.has(&[name]))
}

/// Whether the variables' credentials come before the profile's, as they do in botocore.
fn prefers_variables(settings: &ProviderSettings, profile: &Profile) -> Result<bool> {
    if settings.has(&KEYS[..1]) && !has_all(settings, &KEYS) {
        return Err(no_credentials("AWS_SECRET_ACCESS_KEY with AWS_ACCESS_KEY_ID"));
    }
    Ok(has_all(settings, &KEYS) || (has_all(settings, &IDENTITY[..2]) && !profile.assumes_role()))
}

pub(super) fn connect(address: &Address, access: &StoreAccess) -> Result<Client> {
    let mut settings = ProviderSettings::read(&["AWS_", "REQUESTS_CA_BUNDLE"])?;
    let profile = Profile::find(access.profile.as_deref(), &settings)?;
    let usual_endpoint = settings.first(&ENDPOINTS).map(str::to_owned).or(profile.endpoint.clone());
    // A side's own profile comes before the environment, which both sides share. Any other comes after it.
    let mut choose = |names: &[&str], option: &Option<String>, of_profile: &Option<String>| {
        let of_profile = of_profile.clone().filter(|_| access.profile.is_some() || !settings.has(names));
        option.clone().or(of_profile).inspect(|value| settings.replace(names, value))
    };
    choose(&REGIONS, &access.region, &profile.region);
    let endpoint = choose(&ENDPOINTS, &access.endpoint, &profile.endpoint);
    choose(&["aws_ca_bundle"], &None, &profile.get("ca_bundle").map(str::to_owned));
    if !is_region(settings.first(&REGIONS).unwrap_or("")) {
        return Err(Error::usage("AWS_REGION must be a name like us-west-2"));
    }
    let mut builder = AmazonS3Builder::new()
        .with_http_connector(Transport(Provider::Amazon))
        .with_client_options(with_ca_bundle(settings.options(&ENDPOINTS)?, &settings)?)
        .with_retry(no_retries());
    if let Some(style) =
        profile.addressing_style().filter(|_| access.profile.is_some() || !settings.has(&[VIRTUAL_HOSTED]))
    {
        set_addressing_style(&mut settings, style, &address.host).map_err(|error| error.at(&profile))?;
    }
    if settings.settle_anonymous("aws_skip_signature", access) {
        KEYS.iter().for_each(|name| settings.set(name, "unused"));
    } else {
        let uses_profile = access.profile.is_some() || !prefers_variables(&settings, &profile)?;
        // A side's own profile can fall back on the machine's role, which is the environment's too.
        let allows_instance = access.credentials == Credentials::Instance;
        if access.profile.is_none() || matches!(profile.source(allows_instance)?, Source::None if allows_instance) {
            access.check_may_sign(Provider::Amazon, usual_endpoint.as_deref())?;
        }
        if uses_profile && let Some(process) = use_profile(&profile, &mut settings, allows_instance)? {
            builder = builder.with_credentials(Arc::new(process));
        }
    }
    if let Some(token) = settings.take(&TOKENS) {
        settings.set(TOKENS[1], &token);
    }
    let builder = settings.apply(builder, AmazonS3Builder::with_config).with_bucket_name(&address.host);
    let store = builder.clone().build().map_err(settings_error)?;
    let builder = builder.with_credentials(store.credentials().clone()).with_disable_bulk_delete(true);
    Ok(Client::of_bucket(store, Remover::new(S3Remover { builder, store: OnceLock::new() }, true), endpoint))
}

/// Trusts only the certificates of the bundle, if one is named.
fn with_ca_bundle(options: ClientOptions, settings: &ProviderSettings) -> Result<ClientOptions> {
    let is_plain = settings.first(&ENDPOINTS).is_some_and(|url| url.starts_with("http:"));
    let Some(path) = settings.first(&["aws_ca_bundle", "requests_ca_bundle"]).filter(|_| !is_plain) else {
        return Ok(options);
    };
    let blame = |why: String| Error::usage(format!("the CA bundle {} {why}", printable(path)));
    let bytes = std::fs::read(path).map_err(|error| blame(format!("cannot be read: {error}")))?;
    let certificates = Certificate::from_pem_bundle(&bytes).ok().filter(|all| !all.is_empty());
    let certificates = certificates.ok_or_else(|| blame("holds no certificate in PEM".to_owned()))?;
    Ok(certificates.into_iter().fold(options.with_no_system_certificates(true), ClientOptions::with_root_certificate))
}

/// Under `virtual` the bucket's name goes before the endpoint's host, where that gives a name which can be used.
fn set_addressing_style(settings: &mut ProviderSettings, style: &str, bucket: &str) -> Result<()> {
    if !["virtual", "path", "auto"].contains(&style) {
        return Err(Error::usage("addressing_style must be virtual, path or auto"));
    }
    let endpoint = settings.first(&ENDPOINTS).and_then(|url| Url::parse(url).ok());
    // A certificate for *.host does not cover a bucket's name with dots.
    let allows_dots = endpoint.as_ref().is_some_and(|url| url.scheme() == "http");
    let is_label = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-') || (byte == b'.' && allows_dots);
    let has_domain = endpoint.as_ref().is_none_or(|url| matches!(url.host(), Some(Host::Domain(_))));
    let is_virtual = style == "virtual" && bucket.bytes().all(is_label) && has_domain;
    settings.set(VIRTUAL_HOSTED, &is_virtual.to_string());
    if let Some(url) = endpoint.filter(|_| is_virtual) {
        settings.replace(
            &ENDPOINTS,
            url.as_str().trim_end_matches('/').replacen("://", &format!("://{bucket}."), 1).as_str(),
        );
    }
    Ok(())
}

/// Puts the profile's credentials in place of the environment's, or gives the program that has them.
fn use_profile(profile: &Profile, settings: &mut ProviderSettings, allows_instance: bool) -> Result<Option<Process>> {
    settings.take(&[&KEYS[..], &TOKENS, &IDENTITY].concat());
    let values = match profile.source(allows_instance)? {
        Source::Program(words) => {
            return Process::start(words, allows_instance).map(Some).map_err(|error| error.at(profile));
        }
        Source::WebIdentity => {
            Vec::from_iter(IDENTITY.map(|name| (name, profile.get(name.trim_start_matches("aws_")))))
        }
        Source::Keys(section) => KEYS.into_iter().chain(TOKENS).map(|name| (name, setting(section, name))).collect(),
        Source::None => Vec::new(),
    };
    for (name, value) in values {
        let Some(value) = value else { continue };
        check_one_line(name, value).map_err(|error| error.at(profile))?;
        settings.set(name, value);
    }
    match has_all(settings, &KEYS) || has_all(settings, &IDENTITY[..2]) || allows_instance {
        true => Ok(None),
        false if profile.is_named => Err(no_credentials("its aws_access_key_id and aws_secret_access_key").at(profile)),
        false => Err(no_credentials("AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE")),
    }
}

/// A copy of the S3 client that removes objects one by one, never in bulk.
struct S3Remover {
    builder: AmazonS3Builder,
    store: OnceLock<AmazonS3>,
}

#[async_trait::async_trait]
impl RemoveOne for S3Remover {
    async fn remove(&self, path: &Path) -> object_store::Result<()> {
        on_first_use(&self.store, || self.builder.clone().build())?.delete(path).await
    }
}

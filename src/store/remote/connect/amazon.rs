//! The client for `s3://`.

use std::sync::{Arc, OnceLock};

use object_store::ObjectStoreExt;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path;
use zarr_convert_kernels::error::{Error, Result};

use super::aws_process::Process;
use super::aws_profile::Profile;
use super::settings::{ProviderSettings, check_one_line};
use super::{Client, no_credentials, no_retries, on_first_use, settings_error};
use crate::store::access::is_region;
use crate::store::address::{Address, Provider};
use crate::store::remote::remove::{RemoveOne, Remover};
use crate::store::remote::transport::Transport;
use crate::store::{Credentials, StoreAccess};

const ENDPOINTS: [&str; 3] = ["aws_endpoint_url_s3", "aws_endpoint_url", "aws_endpoint"];
const REGIONS: [&str; 2] = ["aws_region", "aws_default_region"];
const KEYS: [&str; 4] = ["aws_access_key_id", "aws_secret_access_key", "aws_session_token", "aws_token"];
const IDENTITY: [&str; 3] = ["aws_web_identity_token_file", "aws_role_arn", "aws_role_session_name"];

fn has_credentials(settings: &ProviderSettings) -> bool {
    [&KEYS[..2], &IDENTITY[..2]].iter().any(|pair| pair.iter().all(|name| settings.has(&[name])))
}

pub(super) fn connect(address: &Address, access: &StoreAccess) -> Result<Client> {
    let mut settings = ProviderSettings::read(&["AWS_"])?;
    let profile = Profile::find(access.profile.as_deref(), &settings)?;
    // A side's own profile comes before the environment, which both sides share. Any other comes after it.
    let mut choose = |names: &[&str], option: &Option<String>, of_profile: &Option<String>| {
        let of_profile = of_profile.clone().filter(|_| access.profile.is_some() || !settings.has(names));
        option.clone().or(of_profile).inspect(|value| settings.replace(names, value))
    };
    choose(&REGIONS, &access.region, &profile.region);
    let endpoint = choose(&ENDPOINTS, &access.endpoint, &profile.endpoint);
    if !is_region(settings.first(&REGIONS).unwrap_or("")) {
        return Err(Error::usage("AWS_REGION must be a name like us-west-2"));
    }
    let mut builder = AmazonS3Builder::new()
        .with_http_connector(Transport(Provider::Amazon))
        .with_client_options(settings.options(&ENDPOINTS)?)
        .with_retry(no_retries());
    if settings.settle_anonymous("aws_skip_signature", access) {
        settings.set("aws_access_key_id", "unused");
        settings.set("aws_secret_access_key", "unused");
    } else if (access.profile.is_some() || !has_credentials(&settings))
        && let Some(process) = use_profile(&profile, &mut settings, access)?
    {
        builder = builder.with_credentials(Arc::new(process));
    }
    let builder = settings.apply(builder, AmazonS3Builder::with_config).with_bucket_name(&address.host);
    let store = builder.clone().build().map_err(settings_error)?;
    let builder = builder.with_credentials(store.credentials().clone()).with_disable_bulk_delete(true);
    Ok(Client::of_bucket(store, Remover::new(S3Remover { builder, store: OnceLock::new() }, true), endpoint))
}

/// Puts the profile's credentials in place of the environment's, or gives the program that has them.
fn use_profile(profile: &Profile, settings: &mut ProviderSettings, access: &StoreAccess) -> Result<Option<Process>> {
    let allows_instance = access.credentials == Credentials::Instance;
    settings.take(&KEYS);
    settings.take(&IDENTITY);
    if let Some(command) = profile.command(allows_instance)? {
        return Process::start(command, allows_instance).map(Some).map_err(|error| error.at(profile));
    }
    let names = if profile.get("web_identity_token_file").is_some() { &IDENTITY[..] } else { &KEYS[..] };
    for name in names {
        // In a profile the keys have the variables' names, and the rest have them without the prefix.
        if let Some(value) = profile.get(name).or_else(|| profile.get(name.trim_start_matches("aws_"))) {
            check_one_line(name, value).map_err(|error| error.at(profile))?;
            settings.set(name, value);
        }
    }
    match has_credentials(settings) || allows_instance {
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

//! Builds each provider's client from the environment and a side's options.
//!
//! Left with no credentials, `object_store` asks the machine's metadata service. So each builder
//! here is given credentials, or is refused, unless the user has allowed that.

mod amazon;
mod aws_process;
mod aws_profile;
mod azure;
mod connection_string;
mod google;
mod settings;

use std::sync::{Arc, OnceLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use object_store::http::HttpBuilder;
use object_store::list::PaginatedListStore;
use object_store::multipart::MultipartStore;
use object_store::{ClientOptions, HeaderMap, HeaderValue, ObjectStore, RetryConfig};
use url::Url;
use zarr_convert_kernels::error::{Error, Result};

use super::failure::RequestFailure;
use super::remove::Remover;
use super::transport::Transport;
use crate::store::StoreAccess;
use crate::store::address::{Address, Provider};

/// What a bucket can do and a web server cannot.
pub(super) trait BucketClient: MultipartStore + PaginatedListStore {}

impl<T: MultipartStore + PaginatedListStore> BucketClient for T {}

pub(super) struct Client {
    pub objects: Arc<dyn ObjectStore>,
    /// The bucket's own operations. `bucket` and `remover` are `None` for a web server.
    pub bucket: Option<Arc<dyn BucketClient>>,
    pub remover: Option<Arc<Remover>>,
    /// The server, if an option or a profile chose it, so that the other side of the job may have another.
    pub endpoint: Option<String>,
}

impl Client {
    fn of_bucket(store: impl ObjectStore + BucketClient, remover: Remover, endpoint: Option<String>) -> Self {
        let store = Arc::new(store);
        Self { objects: store.clone(), bucket: Some(store), remover: Some(Arc::new(remover)), endpoint }
    }
}

/// Client options with no time limit. One limit would be too long for a stalled read or too short for an upload, so
/// requests bring their own.
fn options(allow_http: bool) -> ClientOptions {
    let agent = HeaderValue::from_static(concat!("zarr-convert/", env!("CARGO_PKG_VERSION")));
    ClientOptions::new().with_timeout_disabled().with_allow_http(allow_http).with_user_agent(agent)
}

/// Turns off the client's own retries. They do not cover bodies that end early, so all retrying is in `retry.rs`.
fn no_retries() -> RetryConfig {
    RetryConfig { max_retries: 0, ..RetryConfig::default() }
}

fn no_credentials(variables: &str) -> Error {
    Error::usage(format!(
        "no credentials: set {variables}, add --anonymous for public data, \
         or add --instance-credentials to use this machine's own role"
    ))
}

fn settings_error(error: object_store::Error) -> Error {
    Error::usage(format!("the settings for this store cannot be used: {}", RequestFailure::from(error).why))
}

/// Builds a client on first use. It is for clients that few runs need, as each loads the system's certificates.
fn on_first_use<T>(cell: &OnceLock<T>, make: impl FnOnce() -> object_store::Result<T>) -> object_store::Result<&T> {
    cell.get().map_or_else(|| make().map(|made| cell.get_or_init(|| made)), Ok)
}

pub(super) fn connect(address: &Address, access: &StoreAccess) -> Result<Client> {
    // Installing fails only where the program around the library has chosen a provider, which then serves.
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds far sooner than aws-lc")]
    rustls::crypto::ring::default_provider().install_default().ok();
    match address.provider {
        Provider::Amazon => amazon::connect(address, access),
        Provider::Google => google::connect(address, access),
        Provider::Azure => azure::connect(address, access),
        Provider::Web => connect_web(address),
    }
}

fn connect_web(address: &Address) -> Result<Client> {
    let mut url = Url::parse(&address.root()).map_err(|error| Error::usage(format!("not a URL: {error}")))?;
    url.set_query(address.query.as_deref());
    let mut headers = HeaderMap::new();
    let basic = address.login.as_ref().map(|login| format!("Basic {}", BASE64_STANDARD.encode(login)));
    if let Some(mut value) = basic.and_then(|text| HeaderValue::from_str(&text).ok()) {
        value.set_sensitive(true);
        headers.insert("authorization", value);
    }
    let options = options(url.scheme() == "http").with_default_headers(headers);
    let builder = HttpBuilder::new().with_url(url).with_client_options(options).with_retry(no_retries());
    let store = builder.with_http_connector(Transport(Provider::Web)).build().map_err(settings_error)?;
    Ok(Client { objects: Arc::new(store), bucket: None, remover: None, endpoint: None })
}

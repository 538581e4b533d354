//! The client for `gs://`.

use object_store::ObjectStoreExt;
use object_store::gcp::{GoogleCloudStorage, GoogleCloudStorageBuilder};
use object_store::path::Path;
use zarr_convert_kernels::error::Result;

use super::settings::ProviderSettings;
use super::{Client, no_credentials, no_retries, settings_error};
use crate::store::address::{Address, Provider};
use crate::store::remote::remove::{RemoveOne, Remover};
use crate::store::remote::transport::Transport;
use crate::store::{Credentials, StoreAccess};

const SOURCES: [&str; 5] = [
    "google_application_credentials",
    "google_service_account",
    "google_service_account_path",
    "google_service_account_key",
    "google_bearer_token",
];

pub(super) fn connect(address: &Address, access: &StoreAccess) -> Result<Client> {
    let mut settings = ProviderSettings::read(&["GOOGLE_", "STORAGE_EMULATOR_HOST"])?;
    let emulator = settings.take(&["storage_emulator_host"]);
    let emulator = emulator.map(|host| if host.contains("://") { host } else { format!("http://{host}") });
    let is_anonymous = settings.settle_anonymous("google_skip_signature", access);
    if !is_anonymous {
        access.check_may_sign(Provider::Google, emulator.as_deref().or(settings.first(&["google_base_url"])))?;
    }
    if let Some(url) = access.endpoint.clone().or(emulator) {
        settings.set("google_base_url", url.trim_end_matches('/'));
    }
    let mut builder = GoogleCloudStorageBuilder::new()
        .with_http_connector(Transport(Provider::Google))
        .with_client_options(settings.options(&["google_base_url"])?)
        .with_retry(no_retries());
    let login = std::env::home_dir().map(|home| home.join(".config/gcloud/application_default_credentials.json"));
    if is_anonymous {
        settings.take(&SOURCES);
        builder = builder.with_bearer_token("unused");
    } else if let Some(token) = settings.first(&["google_bearer_token"]) {
        builder = builder.with_bearer_token(token);
    } else if !settings.has(&SOURCES) {
        match login.filter(|path| path.exists()) {
            Some(path) => builder = builder.with_application_credentials(path.to_string_lossy()),
            None if access.credentials == Credentials::Instance => {}
            None => return Err(no_credentials("GOOGLE_APPLICATION_CREDENTIALS")),
        }
    }
    let builder = settings.apply(builder, GoogleCloudStorageBuilder::with_config).with_bucket_name(&address.host);
    let store = builder.build().map_err(settings_error)?;
    Ok(Client::of_bucket(store.clone(), Remover::new(store, false), access.endpoint.clone()))
}

#[async_trait::async_trait]
impl RemoveOne for GoogleCloudStorage {
    async fn remove(&self, path: &Path) -> object_store::Result<()> {
        self.delete(path).await
    }
}

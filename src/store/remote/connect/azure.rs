//! The client for `az://`.

use std::sync::OnceLock;

use object_store::ClientOptions;
use object_store::azure::{AzureAuthorizer, AzureCredentialProvider, MicrosoftAzureBuilder};
use object_store::client::{HttpClient, HttpConnector, HttpRequest, HttpRequestBody};
use object_store::path::Path;
use url::Url;
use zarr_convert_kernels::error::{Error, Result};

use super::connection_string::{ConnectionString, EMULATOR_URL, account_at};
use super::settings::ProviderSettings;
use super::{Client, no_credentials, no_retries, on_first_use, settings_error};
use crate::store::address::{Address, Provider};
use crate::store::remote::failure::RequestFailure;
use crate::store::remote::remove::{RemoveOne, Remover};
use crate::store::remote::transport::Transport;
use crate::store::{Credentials, StoreAccess};

// Azure's own tools and object_store have different names for these variables.
const ACCOUNTS: [&str; 2] = ["azure_storage_account_name", "azure_storage_account"];
const KEYS: [&str; 3] = ["azure_storage_account_key", "azure_storage_access_key", "azure_storage_key"];
const SIGNATURES: [&str; 2] = ["azure_storage_sas_token", "azure_storage_sas_key"];
const ENDPOINTS: [&str; 3] = ["azure_storage_endpoint", "azure_storage_service_endpoint", "azure_endpoint"];

pub(super) fn connect(address: &Address, access: &StoreAccess) -> Result<Client> {
    let mut settings = ProviderSettings::read(&["AZURE_", "IDENTITY_ENDPOINT", "AZURITE_BLOB_STORAGE_URL"])?;
    let connection = ConnectionString::parse(&settings.take(&["azure_storage_connection_string"]).unwrap_or_default())?;
    for (names, field) in [
        (&ACCOUNTS[..], connection.account()),
        (&KEYS[..], connection.key()),
        (&SIGNATURES[..], connection.signature()),
    ] {
        if let Some(value) = settings.take(names).or(field) {
            settings.set(names[0], &value);
        }
    }
    let is_anonymous = settings.settle_anonymous("azure_skip_signature", access);
    if !is_anonymous && address.query.is_none() {
        access.check_may_sign(Provider::Azure, settings.first(&ENDPOINTS))?;
    }
    let kind = credential_type(&mut settings, address, is_anonymous, access.credentials)?;
    settings.set("azure_credential_type", kind);
    let endpoint = access.endpoint.as_deref().or(settings.first(&ENDPOINTS)).map(str::to_owned);
    let Some(account) = settings.take(&ACCOUNTS).or_else(|| account_at(endpoint.as_deref()?)) else {
        return Err(Error::usage("set AZURE_STORAGE_ACCOUNT_NAME to the account that holds this container"));
    };
    settings.set(ACCOUNTS[0], &account);
    let endpoint = match endpoint {
        Some(endpoint) => endpoint,
        None if settings.is_true("azure_storage_use_emulator") => {
            let url = settings.first(&["azurite_blob_storage_url"]).unwrap_or(EMULATOR_URL);
            format!("{}/{account}", url.trim_end_matches('/'))
        }
        None if settings.is_true("azure_use_fabric_endpoint") => format!("https://{account}.blob.fabric.microsoft.com"),
        None => connection.endpoint(&account)?,
    };
    // A slash at the end of an emulator's path would be doubled.
    let endpoint = endpoint.trim_end_matches('/');
    settings.replace(&ENDPOINTS, endpoint);
    settings.take(&["azure_storage_use_emulator"]);
    let options = settings.options(&ENDPOINTS)?;
    let container = Url::parse(&format!("{endpoint}/{}", address.host)).map_err(|why| Error::usage(why.to_string()))?;
    let builder = MicrosoftAzureBuilder::new()
        .with_http_connector(Transport(Provider::Azure))
        .with_client_options(options.clone())
        .with_retry(no_retries());
    let builder = settings.apply(builder, MicrosoftAzureBuilder::with_config).with_container_name(&address.host);
    let store = builder.build().map_err(settings_error)?;
    let credentials = (!is_anonymous).then(|| store.credentials().clone());
    let single = AzureRemover { account, container, credentials, options, client: OnceLock::new() };
    Ok(Client::of_bucket(store, Remover::new(single, true), access.endpoint.clone()))
}

/// object_store's name for the kind of credentials that there are.
fn credential_type(
    settings: &mut ProviderSettings,
    address: &Address,
    is_anonymous: bool,
    credentials: Credentials,
) -> Result<&'static str> {
    let has_client = settings.has(&["azure_client_id"]) && settings.has(&["azure_tenant_id"]);
    Ok(if is_anonymous {
        settings.set("azure_storage_token", "unused");
        "bearer_token"
    } else if let Some(signature) = &address.query {
        settings.replace(&SIGNATURES, signature);
        "sas_token"
    } else if settings.has(&["azure_storage_token"]) {
        "bearer_token"
    } else if settings.has(&KEYS) {
        "access_key"
    } else if settings.has(&SIGNATURES) {
        "sas_token"
    } else if has_client && settings.has(&["azure_federated_token_file"]) {
        "workload_identity"
    } else if has_client && settings.has(&["azure_client_secret"]) {
        "client_secret"
    } else if settings.is_true("azure_use_azure_cli") {
        "azure_cli"
    } else if credentials == Credentials::Instance {
        "managed_identity"
    } else {
        return Err(no_credentials("AZURE_STORAGE_ACCOUNT_KEY or AZURE_STORAGE_SAS_TOKEN"));
    })
}

/// Removes one blob with a request of its own, because object_store removes from Azure only in batches.
struct AzureRemover {
    account: String,
    container: Url,
    credentials: Option<AzureCredentialProvider>,
    options: ClientOptions,
    client: OnceLock<HttpClient>,
}

#[async_trait::async_trait]
impl RemoveOne for AzureRemover {
    async fn remove(&self, path: &Path) -> object_store::Result<()> {
        let (mut url, mut request) = (self.container.clone(), HttpRequest::new(HttpRequestBody::empty()));
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.extend(path.parts());
        }
        *request.method_mut() = reqwest::Method::DELETE;
        *request.uri_mut() = url.as_str().parse().map_err(|error| RequestFailure::of_error(&error))?;
        if let Some(credentials) = &self.credentials {
            AzureAuthorizer::new(&*credentials.get_credential().await?, &self.account).try_authorize(&mut request)?;
        }
        let client = on_first_use(&self.client, || Transport(Provider::Azure).connect(&self.options))?;
        Ok(client.execute(request).await.map(drop).map_err(|error| RequestFailure::of_error(&error))?)
    }
}

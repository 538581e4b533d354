//! Azure's connection strings.

use std::collections::HashMap;

use zarr_convert_kernels::error::{Error, Result};

use super::settings::check_one_line;
use crate::store::access::{endpoint_url, parse_bool};

const VARIABLE: &str = "AZURE_STORAGE_CONNECTION_STRING";

/// The account, key and address that Microsoft publishes for its emulator.
const EMULATOR_ACCOUNT: &str = "devstoreaccount1";
const EMULATOR_KEY: &str = "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw==";
pub(super) const EMULATOR_URL: &str = "http://127.0.0.1:10000";

/// The account that an endpoint names: first in its host, or for an emulator in its path.
pub(super) fn account_at(endpoint: &str) -> Option<String> {
    let url = endpoint_url(endpoint)?;
    let in_path = url.path_segments()?.find(|segment| !segment.is_empty());
    in_path.or(url.host_str()?.split('.').next()).map(str::to_owned)
}

/// The fields, by their names in lower case. It has no `Debug`, as it holds secrets.
pub(super) struct ConnectionString(HashMap<String, String>);

impl ConnectionString {
    pub fn parse(text: &str) -> Result<Self> {
        let mut fields = HashMap::new();
        for field in text.split(';').map(str::trim).filter(|field| !field.is_empty()) {
            check_one_line(VARIABLE, field)?;
            let (name, value) = field
                .split_once('=')
                .ok_or_else(|| Error::usage(format!("{VARIABLE} must be like AccountName=NAME;AccountKey=KEY")))?;
            fields.insert(name.trim().to_ascii_lowercase(), value.trim().to_owned());
        }
        fields.retain(|_, value| !value.is_empty());
        if fields.get("usedevelopmentstorage").and_then(|value| parse_bool(value)) == Some(true) {
            let endpoint = format!("{EMULATOR_URL}/{EMULATOR_ACCOUNT}");
            for (name, value) in [("accountkey", EMULATOR_KEY), ("blobendpoint", &endpoint)] {
                fields.entry(name.to_owned()).or_insert(value.to_owned());
            }
        }
        Ok(Self(fields))
    }

    fn get(&self, name: &str) -> Option<String> {
        self.0.get(name).cloned()
    }

    /// The account's name. A string with a signature lacks it, but its endpoint has it.
    pub fn account(&self) -> Option<String> {
        self.get("accountname").or_else(|| account_at(&self.get("blobendpoint")?))
    }

    pub fn key(&self) -> Option<String> {
        self.get("accountkey")
    }

    pub fn signature(&self) -> Option<String> {
        self.get("sharedaccesssignature")
    }

    /// The endpoint of `account`. An empty connection string gives Azure's public cloud.
    pub fn endpoint(&self, account: &str) -> Result<String> {
        let protocol = self.get("defaultendpointsprotocol").unwrap_or("https".into());
        let suffix = self.get("endpointsuffix").unwrap_or("core.windows.net".into());
        let endpoint = self.get("blobendpoint").unwrap_or(format!("{protocol}://{account}.blob.{suffix}"));
        let why = "the account's name, or the BlobEndpoint, DefaultEndpointsProtocol or EndpointSuffix of";
        match endpoint_url(&endpoint) {
            Some(_) => Ok(endpoint),
            None => Err(Error::usage(format!("{why} {VARIABLE}, gives no URL like https://host:port"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_gives_its_account_and_endpoint() {
        for (text, account, endpoint) in [
            ("AccountName=a;AccountKey=k==", "a", "https://a.blob.core.windows.net"),
            ("accountname=a; EndpointSuffix=core.chinacloudapi.cn;", "a", "https://a.blob.core.chinacloudapi.cn"),
            ("BlobEndpoint=https://a.blob.example;\nSharedAccessSignature=sv=1&sig=x", "a", "https://a.blob.example"),
            ("UseDevelopmentStorage=true", "devstoreaccount1", "http://127.0.0.1:10000/devstoreaccount1"),
        ] {
            let parsed = ConnectionString::parse(text).unwrap();
            assert_eq!(parsed.account().as_deref(), Some(account));
            assert_eq!(parsed.endpoint(account).unwrap(), endpoint);
        }
    }
}

//! AWS credentials that a program prints, renewed before they expire.

use std::fmt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use serde::Deserialize;
use zarr_convert_kernels::error::{Error, Result, printable};

use super::settings::check_one_line;
use crate::store::remote::failure::RequestFailure;
use crate::time::calendar::Calendar;
use crate::time::dates::{SECOND, parse_period};

/// How long before they expire credentials are renewed. Short-lived ones are renewed at half their life.
const MARGIN: Duration = Duration::from_secs(300);
/// Keeps a program that fails, or gives stale credentials, from being run for every request.
const SOONEST_RENEWAL: Duration = Duration::from_secs(1);

/// AWS's format for a `credential_process`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Printed {
    version: u64,
    access_key_id: String,
    secret_access_key: String,
    session_token: Option<String>,
    expiration: Option<String>,
}

struct CachedCredentials {
    credential: Arc<AwsCredential>,
    expiry: Option<SystemTime>,
    renewal: Option<SystemTime>,
}

impl CachedCredentials {
    fn new(credential: Arc<AwsCredential>, expiry: Option<SystemTime>) -> Self {
        let now = SystemTime::now();
        let life = expiry.map(|expiry| expiry.duration_since(now).unwrap_or_default());
        let renewal = life.map(|life| now + life.saturating_sub(MARGIN).max(life / 2).max(SOONEST_RENEWAL));
        Self { credential, expiry, renewal }
    }
}

/// A time in any spelling of ISO 8601, as botocore takes it. One with no zone is in UTC.
fn time_of(text: &str) -> Option<SystemTime> {
    let seconds = parse_period(text, Calendar::ProlepticGregorian)?.start / SECOND;
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds.max(0).try_into().ok()?))
}

#[derive(Clone)]
struct CredentialProgram {
    words: Vec<String>,
    allows_instance: bool,
}

impl CredentialProgram {
    /// Runs the program. No error quotes the arguments or the output, either of which may hold a secret.
    fn run(&self) -> Result<CachedCredentials> {
        let (name, args) = self.words.split_first().ok_or_else(|| Error::usage("its credential_process is empty"))?;
        let blame = |why: String| Error::usage(format!("its credentials come from `{}`, which {why}", printable(name)));
        let mut command = Command::new(name);
        if !self.allows_instance {
            command.env("AWS_EC2_METADATA_DISABLED", "true");
        }
        let output = command.args(args).stdin(Stdio::null()).stderr(Stdio::inherit()).output();
        let output = output.map_err(|error| blame(format!("cannot be run: {error}")))?;
        if !output.status.success() {
            return Err(blame(format!("failed ({})", output.status)));
        }
        let printed = serde_json::from_slice::<Printed>(&output.stdout).ok().filter(|printed| printed.version == 1);
        let Printed { access_key_id: key_id, secret_access_key: secret_key, session_token: token, expiration, .. } =
            printed
                .ok_or_else(|| blame("did not print JSON with Version 1, AccessKeyId and SecretAccessKey".into()))?;
        [&key_id].into_iter().chain(&token).try_for_each(|value| check_one_line("a key or token", value))?;
        let unread = || blame("printed an Expiration that is not like 2030-01-31T12:00:00Z".into());
        let expiry = expiration.map(|text| time_of(&text).ok_or_else(unread)).transpose()?;
        Ok(CachedCredentials::new(Arc::new(AwsCredential { key_id, secret_key, token }), expiry))
    }
}

pub(super) struct Process {
    program: CredentialProgram,
    held: tokio::sync::Mutex<CachedCredentials>,
}

impl Process {
    /// Runs the program for the first time, with no limit on time, as it may wait for a login.
    pub fn start(words: Vec<String>, allows_instance: bool) -> Result<Self> {
        let program = CredentialProgram { words, allows_instance };
        Ok(Self { held: program.run()?.into(), program })
    }
}

impl fmt::Debug for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Process")
    }
}

#[async_trait::async_trait]
impl CredentialProvider for Process {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut held = self.held.lock().await;
        if held.renewal.is_some_and(|renewal| renewal <= SystemTime::now()) {
            let program = self.program.clone();
            let renewed = tokio::task::spawn_blocking(move || program.run()).await;
            *held = match renewed.unwrap_or_else(|error| Err(Error::data(error.to_string()))) {
                Ok(renewed) => renewed,
                Err(_) if held.expiry > Some(SystemTime::now()) => {
                    CachedCredentials::new(held.credential.clone(), held.expiry)
                }
                Err(error) => return Err(RequestFailure::from(error.at("the AWS profile has expired")).into()),
            };
        }
        Ok(held.credential.clone())
    }
}

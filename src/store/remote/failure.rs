//! What a failed request means. That follows from its status, its error code or its error's type, and never from prose.

use std::error::Error as StdError;
use std::{fmt, io};

use object_store::client::HttpError;
use reqwest::StatusCode;
use zarr_convert_kernels::error::Error;

use crate::store::without_secrets;

/// The codes with which a 403 rejects the credentials themselves, and so says nothing of the key.
const BAD_CREDENTIALS: [&str; 9] = [
    "AuthenticationFailed",
    "ExpiredToken",
    "InvalidAccessKeyId",
    "InvalidAuthenticationInfo",
    "InvalidClientTokenId",
    "InvalidSecurity",
    "InvalidToken",
    "RequestTimeTooSkewed",
    "SignatureDoesNotMatch",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    NotFound,
    /// The credentials are not allowed to make this request.
    Denied,
    /// The server does not give this byte range.
    Unsupported,
    /// The object is not in the state that the request depends on.
    Conflict,
    /// The server has asked for another try.
    Busy,
    /// No answer came, or only part of one.
    Connection,
    Lasting,
}

#[derive(Clone, Debug)]
pub(super) struct RequestFailure {
    pub cause: Cause,
    /// The reason, free of secrets.
    pub why: String,
}

impl fmt::Display for RequestFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.why)
    }
}

impl StdError for RequestFailure {}

impl From<Error> for RequestFailure {
    fn from(error: Error) -> Self {
        Self::new(Cause::Lasting, error)
    }
}

impl From<RequestFailure> for Error {
    fn from(failure: RequestFailure) -> Self {
        Self::data(failure.why)
    }
}

impl From<RequestFailure> for object_store::Error {
    fn from(failure: RequestFailure) -> Self {
        Self::Generic { store: "zarr-convert", source: Box::new(failure) }
    }
}

impl From<object_store::Error> for RequestFailure {
    fn from(error: object_store::Error) -> Self {
        let failure = Self::of_error(&error);
        match error {
            object_store::Error::NotSupported { .. } => Self { cause: Cause::Unsupported, ..failure },
            _ => failure,
        }
    }
}

/// The error within `error`. The `source` of an `io::Error` would skip the error that it wraps.
fn inner<'a>(error: &&'a (dyn StdError + 'static)) -> Option<&'a (dyn StdError + 'static)> {
    match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as _),
        None => (*error).source(),
    }
}

impl RequestFailure {
    pub fn new(cause: Cause, why: impl ToString) -> Self {
        Self { cause, why: why.to_string() }
    }

    /// The failure for a library's error. That has the URL, which may hold a secret, so only its innermost cause is
    /// shown.
    pub fn of_error(error: &(dyn StdError + 'static)) -> Self {
        let causes = || std::iter::successors(Some(error), inner);
        if let Some(failure) = causes().find_map(|cause| cause.downcast_ref::<Self>()) {
            return failure.clone();
        }
        let is_lasting = causes().any(|cause| {
            matches!(cause.downcast_ref(), Some(rustls::Error::InvalidCertificate(_)))
                || cause.downcast_ref::<reqwest::Error>().is_some_and(|error| error.is_builder() || error.is_redirect())
        });
        let is_connection = causes().any(|cause| cause.is::<HttpError>()) && !is_lasting;
        let why = scrubbed(&causes().last().unwrap_or(error).to_string());
        Self::new(if is_connection { Cause::Connection } else { Cause::Lasting }, why)
    }

    /// The failure for a server's answer. Of the `body` only S3's and Azure's name for the error is kept, because the
    /// rest may quote the request. A 404 means an absent object only if the request `is_about_object`, and not if it
    /// was for a token.
    pub fn of_answer(status: StatusCode, body: &str, is_about_object: bool) -> Self {
        let code = body.split_once("<Code>").and_then(|(_, rest)| rest.split_once("</Code>")).map(|(code, _)| code);
        let code = code.filter(|code| code.len() < 64 && code.bytes().all(|byte| byte.is_ascii_alphabetic()));
        let check = "; check the credentials and what they allow";
        let (cause, advice) = match (status.as_u16(), code) {
            (404, Some("NoSuchBucket" | "ContainerNotFound")) => (Cause::Lasting, "; the bucket must exist"),
            (404, _) if is_about_object => (Cause::NotFound, ""),
            // How Azure refuses to list a container of which only the blobs are public.
            (404, Some("ResourceNotFound")) | (401, Some("NoAuthenticationInformation")) => (Cause::Denied, check),
            (412, _) | (409, Some("BlobAlreadyExists" | "ConditionalRequestConflict")) => (Cause::Conflict, ""),
            (408 | 429 | 500 | 502..=599, _) => (Cause::Busy, ""),
            (200 | 400, Some("RequestTimeout" | "InternalError" | "ServiceUnavailable" | "SlowDown")) => {
                (Cause::Busy, "")
            }
            (403, code) if code.is_none_or(|code| !BAD_CREDENTIALS.contains(&code)) => (Cause::Denied, check),
            (401 | 403, _) => (Cause::Lasting, check),
            _ => (Cause::Lasting, ""),
        };
        let code = code.map_or(String::new(), |code| format!(" ({})", scrubbed(code)));
        Self::new(cause, format!("the server answered {status}{code}{advice}"))
    }
}

/// Text from a library, less the secrets of URLs and of the environment.
fn scrubbed(text: &str) -> String {
    let mut text = text.split(' ').map(without_secrets).collect::<Vec<_>>().join(" ");
    for (name, value) in std::env::vars_os() {
        let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
        let is_secret = ["KEY", "KEY_ID", "SECRET", "TOKEN", "STRING"].iter().any(|end| name.ends_with(end));
        if is_secret && value.trim().len() >= 8 {
            text = text.replace(value.trim(), &format!("${name}"));
        }
    }
    text
}

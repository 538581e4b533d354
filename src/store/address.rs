//! Parses URLs as they are typed, and shows them without their secrets.

use std::path::Path;

use percent_encoding::percent_decode_str;
use zarr_convert_kernels::error::{Error, Result};

use super::{METADATA_NAMES, split};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Provider {
    Amazon,
    Google,
    Azure,
    Web,
}

/// A bucket or a web server. It has no `Debug`, as it may hold secrets.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    pub provider: Provider,
    pub scheme: String,
    /// The bucket, or the host and port.
    pub host: String,
    /// `USER:PASSWORD`, decoded.
    pub login: Option<Vec<u8>>,
    pub query: Option<String>,
}

pub(crate) fn is_url(text: &Path) -> bool {
    let scheme = text.to_str().and_then(|text| text.split_once("://")).map(|(scheme, _)| scheme);
    scheme.is_some_and(|scheme| scheme.bytes().all(|byte| byte.is_ascii_alphanumeric()))
}

/// Splits what follows `://` into the login, the host, the path and the query.
fn components(rest: &str) -> (Option<&str>, &str, &str, Option<&str>) {
    let (rest, query) = rest.split_once('?').map_or((rest, None), |(rest, query)| (rest, Some(query)));
    // A secret key may hold a slash. A path may hold an @, but then what is before the slash is a host.
    let is_host = |text: &str| text.rsplit_once(':').is_none_or(|(_, port)| port.parse::<u16>().is_ok());
    let part_end = |from: usize| rest[from..].find('/').map_or(rest.len(), |len| from + len);
    let login_end = rest.find('@').filter(|&at| at < part_end(0) || !is_host(&rest[..part_end(0)]));
    let at = login_end.and_then(|at| rest[..part_end(at)].rfind('@'));
    let (login, rest) = at.map_or((None, rest), |at| (Some(&rest[..at]), &rest[at + 1..]));
    let (host, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    (login, host, path, query)
}

/// Text that may end in a URL, less that URL's login and query.
pub(crate) fn without_secrets(text: &str) -> String {
    let Some((start, rest)) = text.split_once("://") else { return text.to_owned() };
    let (_, host, path, query) = components(rest);
    // What -i takes may end in a subscript, which is no part of the query.
    let subscript = query.filter(|query| query.ends_with(']')).and_then(|query| Some(&query[query.rfind('[')?..]));
    format!("{start}://{host}{path}{}", subscript.unwrap_or(""))
}

impl Address {
    /// Parses a URL into the store's address and the key in it.
    pub fn parse(text: &str) -> Result<(Self, String)> {
        let refuse = |why: &str| Err(Error::usage(format!("{}: {why}", without_secrets(text))));
        let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
        let (scheme, (login, host, path, query)) = (scheme.to_ascii_lowercase(), components(rest));
        let provider = match scheme.as_str() {
            "s3" | "s3a" => Provider::Amazon,
            "gs" | "gcs" => Provider::Google,
            "az" | "abfs" => Provider::Azure,
            "http" | "https" => Provider::Web,
            _ => return refuse("a URL starts with s3://, gs://, az://, http:// or https://"),
        };
        let is_bucket = host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._$".contains(&byte));
        let path = match provider {
            Provider::Web => percent_decode_str(path.split('#').next().unwrap_or(path)).decode_utf8_lossy(),
            _ if login.is_some() || (query.is_some() && provider != Provider::Azure) => {
                return refuse("a bucket's URL takes no login or query; credentials come from the environment");
            }
            _ if host.is_empty() || !is_bucket => return refuse("the name of a bucket must follow ://"),
            _ => path.into(),
        };
        let parts: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        if parts.iter().any(|part| *part == ".." || part.contains(char::is_control)) {
            return refuse("a URL's path cannot hold .. or a control character");
        }
        let key = parts.join("/");
        let key = if METADATA_NAMES.contains(&split(&key).1) { split(&key).0.to_owned() } else { key };
        let login =
            login.map(|login| percent_decode_str(login).chain((!login.contains(':')).then_some(b':')).collect());
        Ok((Self { provider, scheme, host: host.to_owned(), login, query: query.map(str::to_owned) }, key))
    }

    /// The root, as one text however it was typed.
    pub fn root(&self) -> String {
        let scheme = match self.provider {
            Provider::Amazon => "s3",
            Provider::Google => "gs",
            Provider::Azure => "az",
            Provider::Web => &self.scheme,
        };
        format!("{scheme}://{}", self.host)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logins_and_queries_are_left_out() {
        for (typed, shown) in [
            ("https://me:pw@host:8/a.zarr?sig=x/y@z", "https://host:8/a.zarr"),
            ("s3://KEY:se/cret@bucket/a.zarr", "s3://bucket/a.zarr"),
            ("https://me:p/a@ss@host/a.zarr", "https://host/a.zarr"),
            ("nir=https://host/a.zarr?token=x[band=3]", "nir=https://host/a.zarr[band=3]"),
            ("http://host:80/repo@main/a.zarr", "http://host:80/repo@main/a.zarr"),
            ("what?.zarr", "what?.zarr"),
        ] {
            assert_eq!(without_secrets(typed), shown);
        }
    }

    #[test]
    fn a_key_names_the_node_however_it_is_typed() {
        let key = |text| Address::parse(text).map(|(_, key)| key).ok();
        assert_eq!(key("https://host//a%20b.zarr/zarr.json?x=1").as_deref(), Some("a b.zarr"));
        assert_eq!(key("s3://bucket/a%20b.zarr/").as_deref(), Some("a%20b.zarr"));
        assert_eq!(key("s3://bucket/a/../b"), None);
    }
}

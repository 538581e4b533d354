//! The paths and URLs that a document names, and whether it may lead there.

use std::path::{Component, Path, PathBuf};

use url::Url;
use zarr_convert_kernels::error::{Error, Result, printable};

use super::{Location, Opener, is_url, without_secrets};

/// Where a document may lead: into its own folder, and under each prefix of `--follow`.
pub(crate) struct Links {
    opener: Opener,
    location: Location,
    folder: Url,
    allowed: Vec<Url>,
}

/// A path or a URL as a URL, with no `..` and on a disk no link left in it.
fn normal(text: &Path) -> Option<Url> {
    if is_url(text) {
        let url = Url::parse(text.to_str()?).ok()?;
        return if url.scheme() == "file" { normal(&url.to_file_path().ok()?) } else { Some(url) };
    }
    let whole = std::path::absolute(text).ok()?;
    let (real, rest) =
        whole.ancestors().find_map(|above| Some((above.canonicalize().ok()?, whole.strip_prefix(above).ok()?)))?;
    rest.components().all(|part| matches!(part, Component::Normal(_))).then_some(())?;
    Url::from_file_path(real.join(rest).components().as_path()).ok()
}

fn shown(url: &Url) -> String {
    url.to_file_path()
        .ok()
        .filter(|_| url.scheme() == "file")
        .map_or(url.to_string(), |path| path.display().to_string())
}

impl Links {
    /// The links of a document that is one file. If the file is a symbolic link, they start where that is.
    pub fn beside(opener: &Opener, document: &Location) -> Result<Self> {
        Self::within(opener, &document.typed_parent()?.ok_or_else(|| Error::data("its folder cannot be found"))?.0)
    }

    /// The links of a document that is the folder `location`.
    pub fn within(opener: &Opener, location: &Location) -> Result<Self> {
        let folder = match (location.path(), location.store.describe("")) {
            (Some(path), _) => normal(&path),
            (None, root) => normal(Path::new(&root)).and_then(|mut url| {
                url.path_segments_mut().ok()?.pop_if_empty().extend(location.key.split('/'));
                Some(url)
            }),
        };
        let folder = folder.and_then(|url| Url::parse(&format!("{}/", url.as_str().trim_end_matches('/'))).ok());
        let folder = folder.ok_or_else(|| Error::data("its folder cannot be found"))?;
        let prefix = |text: &String| {
            normal(Path::new(text.trim()))
                .ok_or_else(|| Error::usage("--follow takes a folder, or the start of a URL such as s3://bucket/"))
        };
        let allowed = opener.follow.iter().map(prefix).chain([Ok(folder.clone())]).collect::<Result<_>>()?;
        Ok(Self { opener: opener.clone(), location: location.clone(), folder, allowed })
    }

    /// Also allows what `first` does: the links of the document that has led to this one.
    pub fn after(mut self, first: &Self) -> Self {
        self.allowed.extend(first.allowed.iter().cloned());
        self
    }

    pub(super) fn may_reach_network(&self) -> bool {
        self.allowed.iter().any(|prefix| prefix.scheme() != "file")
    }

    /// The object that `href` stands for. One in the document's folder is reached as the document is, with its login.
    pub fn open(&self, href: &str) -> Result<Location> {
        let (path, refusal) = self.resolve(href);
        refusal.map_or(Ok(()), Err)?;
        let url = normal(&path).filter(|url| url.scheme() != "file" && url.query().is_none());
        match url.as_ref().and_then(|url| url.as_str().strip_prefix(self.folder.as_str())) {
            Some(rest) => Ok(self.location.join(&percent_encoding::percent_decode_str(rest).decode_utf8_lossy())),
            None => self.opener.input(&path, None),
        }
    }

    /// The path or URL that `href` stands for, and the error for using it, if that is not allowed.
    pub fn resolve(&self, href: &str) -> (PathBuf, Option<Error>) {
        let target = match self.folder.to_file_path() {
            Ok(folder) if self.folder.scheme() == "file" && !is_url(Path::new(href)) => normal(&folder.join(href)),
            _ => self.folder.join(href).ok().and_then(|url| normal(Path::new(url.as_str()))),
        };
        let Some(target) = target else {
            let why = format!("the link {:?} leads nowhere", printable(&without_secrets(href)).to_string());
            return (PathBuf::from(href), Some(Error::data(why)));
        };
        // An encoded slash or dot would be decoded only after this check.
        let path = percent_encoding::percent_decode_str(target.path()).decode_utf8_lossy();
        let is_under = |prefix: &Url| {
            let start = percent_encoding::percent_decode_str(prefix.path()).decode_utf8_lossy();
            let rest = path.strip_prefix(start.trim_end_matches('/'));
            (prefix.scheme(), prefix.host(), prefix.port()) == (target.scheme(), target.host(), target.port())
                && rest.is_some_and(|rest| {
                    (rest.is_empty() || rest.starts_with('/')) && rest.split('/').all(|part| part != "..")
                })
        };
        let refusal = (!self.allowed.iter().any(is_under)).then(|| {
            let prefix = target.join(if target.scheme() == "file" { "." } else { "/" }).unwrap_or(target.clone());
            let [shown, prefix] = [&target, &prefix].map(|url| printable(&without_secrets(&shown(url))).to_string());
            let flag = shlex::try_quote(&prefix).unwrap_or_default();
            Error::usage(format!(
                "{shown} lies outside the folder of the document that names it; to read it, add --follow {flag}"
            ))
        });
        // A bucket's keys are typed as they are, and a web server's as URLs.
        let is_bucket = !matches!(target.scheme(), "file" | "http" | "https");
        let typed = if is_bucket { format!("{}{path}", &target[..url::Position::BeforePath]) } else { shown(&target) };
        (typed.into(), refusal)
    }
}

//! Finds the repository in a path such as `archive@v1/group/array`.

use std::path::{Path, PathBuf};

use rayon::prelude::*;
use zarr_convert_kernels::kernel::Buffer;

use crate::store::{ByteRange, Location, Opener, Probe, is_url, without_secrets};

pub(super) const MAIN: &str = "main";
const ENDING: &str = ".icechunk";
/// Every repository has the snapshot of this name, unless it was made before Icechunk 1.0.
const FIRST_SNAPSHOT: &str = "snapshots/1CECHNKREP0F1RSTCMT0";
const MAIN_REF: &str = "refs/branch.main/ref.json";

#[derive(Clone)]
pub(crate) struct RepositoryPath {
    /// The repository as it was typed, and the query of its URL.
    root: String,
    query: String,
    /// A branch, a tag or a snapshot's id.
    reference: Option<String>,
    /// The path of a node in the repository.
    pub inside: String,
}

fn holds(folder: &Location, key: &str) -> bool {
    matches!(folder.join(key).probe(ByteRange::Range(0..1), &mut Buffer::default()), Ok(Probe::Found(_)))
}

/// A web server may answer for any name, so the file's first bytes count too.
fn is_repository(folder: &Location, may_be_old: bool) -> bool {
    let starts_with = |key: &str, start: &[u8]| {
        let mut buffer = Buffer::default();
        holds(folder, key)
            && folder.join(key).read(ByteRange::Range(0..start.len() as u64), &mut buffer).is_ok()
            && *buffer == *start
    };
    starts_with(FIRST_SNAPSHOT, b"ICE") || (may_be_old && starts_with(MAIN_REF, b"{\"snapshot\""))
}

impl RepositoryPath {
    /// The ways to read `typed` as a path in a repository, the deepest repository first.
    fn readings(typed: &Path) -> Vec<Self> {
        let Some(text) = typed.to_str() else { return Vec::new() };
        let (text, query) = text.split_at(text.find('?').filter(|_| is_url(typed)).unwrap_or(text.len()));
        let text = text.trim_end_matches('/');
        let host = text.find("://").filter(|_| is_url(typed)).map(|at| at + 3);
        let mut readings = Vec::new();
        for end in [text.len()]
            .into_iter()
            .chain(text.rmatch_indices('/').map(|(at, _)| at))
            .filter(|&end| end > host.unwrap_or(0))
        {
            let inside = Vec::from_iter(text[end..].split('/').filter(|part| !matches!(*part, "" | "."))).join("/");
            if inside.split('/').any(|part| part == "..") {
                break;
            }
            let whole = Self { root: text[..end].to_owned(), query: query.to_owned(), reference: None, inside };
            let name_start = text[..end].rfind('/').map_or(0, |at| at + 1);
            // In a web server's name an @ ends a login.
            let is_login = Some(name_start) == host && text.starts_with("http");
            let marks = text[..end].match_indices('@').map(|(at, _)| at).filter(|&at| at > name_start && !is_login);
            readings.push(whole.clone());
            readings.extend(marks.map(|at| Self {
                root: text[..at].to_owned(),
                reference: Some(text[at + 1..end].to_owned()),
                ..whole.clone()
            }));
        }
        readings
    }

    /// The repository that `typed` lies in. For an output in a bucket the search takes one request for each folder.
    pub fn find(opener: &Opener, typed: &Path, is_input: bool) -> Option<Self> {
        let is_found = |own: &Self| {
            opener
                .input(&own.typed(""), None)
                .is_ok_and(|root| is_repository(&root, is_input || !root.store.is_remote()))
        };
        // Every output is looked for, so on a disk one call for each folder comes first. An input may lie in a zip.
        let is_likely = |own: &Self| is_input || own.typed("snapshots").is_dir();
        match is_url(typed) {
            true => Self::readings(typed).into_par_iter().find_first(is_found),
            // The working directory may lie in a repository.
            false => [typed, &std::path::absolute(typed).ok()?]
                .into_iter()
                .flat_map(Self::readings)
                .filter(is_likely)
                .find(is_found),
        }
    }

    /// The repository to make for an output: the part of `typed` that ends in `.icechunk`, or if one `is_asked` all of it.
    pub fn to_create(typed: &Path, is_asked: bool) -> Option<Self> {
        let readings = Self::readings(typed);
        let named = readings.iter().find(|own| own.root.to_lowercase().ends_with(ENDING));
        named.or(readings.iter().rfind(|own| is_asked && own.inside.is_empty())).cloned()
    }

    /// The path or URL of an object of the repository.
    pub fn typed(&self, key: &str) -> PathBuf {
        format!("{}{}", crate::store::join(&self.root, key), self.query).into()
    }
}

#[cfg_attr(not(feature = "icechunk"), expect(dead_code))]
impl RepositoryPath {
    pub fn reference(&self) -> &str {
        self.reference.as_deref().unwrap_or(MAIN)
    }

    /// The repository and the reference, for messages.
    pub fn shown(&self) -> String {
        without_secrets(&self.root) + &self.reference.as_ref().map_or(String::new(), |own| format!("@{own}"))
    }
}

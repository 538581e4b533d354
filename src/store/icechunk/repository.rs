//! A repository's files, branches and tags.

use std::io::Read;

use icechunk_format::format_constants::{
    self as constants, CompressionAlgorithmBin as Compression, FileTypeBin as FileType, SpecVersionBin as Spec,
};
use icechunk_format::repo_info::RepoInfo;
use icechunk_format::{IcechunkFormatError, SnapshotId, serializers};
use serde_json::Value;
use zarr_convert_kernels::error::{Error, Result, guarded};

use super::RepositoryPath;
use super::snapshot::Tree;
use crate::store::{Location, Opener};

/// The most that a file of metadata may hold, which is the limit of its encoding.
const MOST_BYTES: u64 = 1 << 31;
pub(super) const INFO: &str = "repo";

pub(super) fn library_error(error: IcechunkFormatError) -> Error {
    Error::data(error.kind.to_string())
}

#[derive(Clone)]
pub(crate) struct Repository {
    pub root: Location,
}

/// The version and the content of a file of metadata.
pub(super) fn unwrapped(file: &[u8], file_type: FileType) -> Result<(Spec, Vec<u8>)> {
    let header = constants::parse_file_header(file).map_err(library_error)?;
    let (stored, mut content) = (&file[constants::ICECHUNK_FILE_HEADER_LEN..], Vec::new());
    match header.compression {
        Compression::None => content = stored.to_vec(),
        Compression::Zstd => {
            let read = zstd::Decoder::with_buffer(stored)?.take(MOST_BYTES).read_to_end(&mut content);
            read.map_err(|error| Error::data(format!("it is damaged or cut short: {error}")))?;
        }
    }
    // The library reads a large file unchecked, which is sound only if it is whole.
    serializers::verify_buffer(file_type, &content).map_err(library_error)?;
    Ok((header.spec_version, content))
}

pub(super) fn wrapped(content: &[u8], spec: Spec, file_type: FileType) -> Result<Vec<u8>> {
    let writer =
        format!("{:1$}", concat!("zarr_convert-", env!("CARGO_PKG_VERSION")), constants::ICECHUNK_IMPL_NAME_LEN);
    let codes = [spec as u8, file_type as u8, Compression::Zstd as u8];
    Ok([constants::ICECHUNK_FORMAT_MAGIC_BYTES, writer.as_bytes(), &codes, &zstd::bulk::compress(content, 3)?].concat())
}

pub(super) fn info_of(file: &[u8]) -> Result<RepoInfo> {
    RepoInfo::from_buffer(unwrapped(file, FileType::RepoInfo)?.1).map_err(library_error)
}

/// The key of a branch or a tag in version 1.
pub(super) fn ref_key(kind: &str, name: &str) -> String {
    format!("refs/{kind}.{name}/ref.json")
}

fn id_in_ref(file: &[u8]) -> Result<SnapshotId> {
    let id =
        serde_json::from_slice::<Value>(file).ok().and_then(|own| SnapshotId::try_from(own["snapshot"].as_str()?).ok());
    id.ok_or_else(|| Error::data("the file of a branch or tag is damaged"))
}

/// The object that says where a branch is, as it was read. A commit replaces it.
pub(super) struct Pointer {
    pub key: String,
    /// `None` if the repository is yet to be made.
    pub content: Option<Vec<u8>>,
    /// Set in version 2, where one file has all branches.
    pub info: Option<RepoInfo>,
}

impl Repository {
    pub fn open(opener: &Opener, path: &RepositoryPath) -> Result<Self> {
        Ok(Self { root: opener.input(&path.typed(""), None)? })
    }

    fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        let mut buffer = Default::default();
        let found = self.root.join(key).probe(crate::store::ByteRange::Whole { limit: MOST_BYTES }, &mut buffer)?;
        Ok(matches!(found, crate::store::Probe::Found(_)).then(|| buffer.to_vec()))
    }

    /// Reads and parses a file of metadata, which must be there.
    pub(super) fn load<T>(
        &self,
        key: &str,
        file_type: FileType,
        parse: fn(Spec, Vec<u8>) -> Result<T, IcechunkFormatError>,
    ) -> Result<T> {
        let file = self.root.join(key);
        let bytes = file.get(MOST_BYTES)?.ok_or_else(|| Error::data("not found").at(&file))?;
        file.blame(guarded(|| {
            let (spec, content) = unwrapped(&bytes, file_type)?;
            parse(spec, content).map_err(library_error)
        }))
    }

    pub(super) fn pointer(&self, branch: &str) -> Result<Pointer> {
        if let Some(content) = self.get(INFO)? {
            let info = self.root.join(INFO).blame(info_of(&content))?;
            return Ok(Pointer { key: INFO.to_owned(), content: Some(content), info: Some(info) });
        }
        let key = ref_key("branch", branch);
        Ok(Pointer { content: self.get(&key)?, key, info: None })
    }

    /// The snapshot at the tip of a branch. `None` if there is no such branch.
    pub(super) fn tip_at(&self, pointer: &Pointer, branch: &str) -> Result<Option<Tree>> {
        let id = match (&pointer.info, &pointer.content) {
            (Some(info), _) => info.resolve_branch(branch).ok(),
            (None, content) => content.as_deref().map(id_in_ref).transpose()?,
        };
        id.map(|id| Tree::load(self, &id, pointer)).transpose()
    }

    pub fn tip(&self, branch: &str) -> Result<Option<Tree>> {
        self.tip_at(&self.pointer(branch)?, branch)
    }

    /// The snapshot of a branch, or else of a tag, or else of an id.
    pub fn resolve(&self, reference: &str) -> Result<Tree> {
        let pointer = self.pointer(reference)?;
        if let Some(tip) = self.tip_at(&pointer, reference)? {
            return Ok(tip);
        }
        let tagged = match (&pointer.info, ref_key("tag", reference)) {
            (Some(info), _) => info.resolve_tag(reference).ok(),
            (None, key) if self.get(&format!("{key}.deleted"))?.is_some() => None,
            (None, key) => self.get(&key)?.as_deref().map(id_in_ref).transpose()?,
        };
        let id = tagged.or_else(|| SnapshotId::try_from(reference).ok());
        Tree::load(
            self,
            &id.ok_or_else(|| Error::data(format!("it has no branch, tag or snapshot {reference:?}")))?,
            &pointer,
        )
    }
}

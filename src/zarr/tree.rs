//! Finds the nodes and other files of a hierarchy.

use std::path::Path;

use rayon::prelude::*;
use serde_json::Value;
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Buffer;

use super::format::{ArrayMeta, Attributes, Format, check_extension, json};
use super::group::consolidated_documents;
use super::listing::is_writers_file;
use crate::store::{ByteRange, Depth, Location, METADATA_NAMES, Probe, is_stray, join};

/// The files that make a folder a node, in their order of precedence.
const NODE_NAMES: &[&str] = METADATA_NAMES.split_at(3).0;

const MAX_DOCUMENT_BYTES: u64 = 256 << 20;
const MAX_GROUP_DEPTH: usize = 64;
const V3_GROUP_KEYS: [&str; 4] = ["zarr_format", "node_type", "attributes", "consolidated_metadata"];

/// Strips the name of a metadata file from a path, because the path of a node's metadata means the node.
pub(crate) fn strip_metadata_name(path: &Path) -> &Path {
    match path.parent() {
        Some(parent) if METADATA_NAMES.iter().any(|name| path.ends_with(name)) => {
            if parent.as_os_str().is_empty() {
                Path::new(".")
            } else {
                parent
            }
        }
        _ => path,
    }
}

fn probe_bytes(location: &Location) -> Result<Probe<Buffer>> {
    let mut bytes = Buffer::default();
    location.probe(ByteRange::Whole { limit: MAX_DOCUMENT_BYTES }, &mut bytes)?.try_map(|_| Ok(bytes))
}

fn probe_json(location: &Location) -> Result<Probe<Value>> {
    let parse = if location.key.ends_with(".zattrs") { json::parse_attributes } else { json::parse };
    probe_bytes(location)?.try_map(|bytes| location.blame(parse(&bytes)))
}

pub(super) fn read_json(location: &Location) -> Result<Option<Value>> {
    probe_json(location)?.certain()
}

/// One node's metadata as it is stored.
#[derive(Clone)]
pub(crate) struct Document {
    /// The node's path, relative to the root of the tree.
    pub path: String,
    pub format: Format,
    pub is_array: bool,
    /// The content of `zarr.json`, `.zarray` or `.zgroup`.
    pub main: Value,
    /// The content of `.zattrs`.
    pub zattrs: Option<Value>,
    pub is_consolidated: bool,
    /// True if the server refused `.zattrs` just as it refuses a missing key.
    pub is_zattrs_refused: bool,
}

impl Document {
    /// The node at `location`, if there is one.
    pub fn read(location: &Location) -> Result<Option<Self>> {
        Self::probe(location)?.certain()
    }

    pub fn probe(location: &Location) -> Result<Probe<Self>> {
        Self::at(location, "")
    }

    /// The node at each location. Where most have none, asking for every file at once saves a remote store's round trips.
    pub fn read_each(locations: &[Location]) -> Vec<Result<Option<Self>>> {
        let at_once = |location: &Location| {
            let probes: Vec<_> = NODE_NAMES.par_iter().map(|name| probe_json(&location.join(name))).collect();
            Self::first_found(location, "", probes.into_iter())?.certain()
        };
        match locations.first().is_some_and(|first| first.store.is_remote()) {
            true => locations.par_iter().map(at_once).collect(),
            false => locations.iter().map(Self::read).collect(),
        }
    }

    fn at(location: &Location, path: &str) -> Result<Probe<Self>> {
        Self::first_found(location, path, NODE_NAMES.iter().map(|name| probe_json(&location.join(name))))
    }

    /// The node of the first metadata file that is found. `probes` has a probe for each of `NODE_NAMES`.
    fn first_found(
        location: &Location,
        path: &str,
        probes: impl Iterator<Item = Result<Probe<Value>>>,
    ) -> Result<Probe<Self>> {
        let (mut refusal, mut has_absent) = (None, false);
        for (name, probe) in NODE_NAMES.iter().zip(probes) {
            match probe? {
                Probe::Found(main) => {
                    return Self::complete(location, path, name, main, refusal.is_some()).map(Probe::Found);
                }
                Probe::Absent => has_absent = true,
                Probe::Refused(error) => drop(refusal.get_or_insert(error)),
            }
        }
        match refusal {
            // This server reports missing keys as missing, so its refusal is a real one.
            Some(refusal) if has_absent => Err(refusal),
            refusal => Ok(refusal.map_or(Probe::Absent, Probe::Refused)),
        }
    }

    /// Adds the files that go with the file `name`. A file that is refused counts as absent only if the server has
    /// shown that it `refuses_missing` keys.
    fn complete(location: &Location, path: &str, name: &str, main: Value, refuses_missing: bool) -> Result<Self> {
        let zattrs = if name == "zarr.json" { Probe::Absent } else { probe_json(&location.join(".zattrs"))? };
        let is_zattrs_refused = refuses_missing && matches!(zattrs, Probe::Refused(_));
        let zattrs = if is_zattrs_refused { None } else { zattrs.certain()? };
        let mut document =
            Self { is_zattrs_refused, ..location.join(name).blame(Self::new(path, name, main, zattrs))? };
        if name == ".zgroup" {
            document.is_consolidated = match probe_bytes(&location.join(".zmetadata"))? {
                Probe::Refused(_) if refuses_missing => false,
                found => found.certain()?.is_some(),
            };
        }
        Ok(document)
    }

    /// The warning for a node that may have attributes that could not be read.
    pub fn attributes_warning(&self, location: &Location) -> Option<String> {
        let why = "is taken to be absent: the server answered 403, as it does for a missing key";
        self.is_zattrs_refused.then(|| format!("{} {why}", location.join(".zattrs")))
    }

    pub(super) fn new(path: &str, name: &str, main: Value, zattrs: Option<Value>) -> Result<Self> {
        let (format, is_array) = match (name, main["zarr_format"].as_u64(), main["node_type"].as_str()) {
            ("zarr.json", Some(3), Some(kind @ ("array" | "group"))) => (Format::V3, kind == "array"),
            ("zarr.json", ..) => return Err(Error::data("it needs zarr_format 3, and node_type array or group")),
            (_, Some(2), _) => (Format::V2, name == ".zarray"),
            _ => return Err(Error::data("it needs zarr_format 2")),
        };
        if !matches!(zattrs.as_ref().unwrap_or(&main["attributes"]), Value::Object(_) | Value::Null) {
            return Err(Error::data("its attributes are not a JSON object"));
        }
        if format == Format::V3 && !is_array {
            let mut unknown =
                main.as_object().into_iter().flatten().filter(|(key, _)| !V3_GROUP_KEYS.contains(&key.as_str()));
            unknown.try_for_each(|(key, value)| check_extension(key, value))?;
        }
        let is_consolidated = main["consolidated_metadata"].is_object();
        Ok(Self { path: path.to_owned(), format, is_array, main, zattrs, is_consolidated, is_zattrs_refused: false })
    }

    pub fn file_name(&self) -> &'static str {
        match self.format {
            Format::V3 => "zarr.json",
            Format::V2 if self.is_array => ".zarray",
            Format::V2 => ".zgroup",
        }
    }

    pub fn attributes(&self) -> Attributes {
        self.zattrs.as_ref().unwrap_or(&self.main["attributes"]).as_object().cloned().unwrap_or_default()
    }

    pub fn array_meta(&self, location: &Location) -> Result<ArrayMeta> {
        location.join(self.file_name()).blame(match self.format {
            Format::V2 => ArrayMeta::from_v2(&self.main, self.attributes()),
            Format::V3 => ArrayMeta::from_v3(&self.main),
        })
    }
}

/// A hierarchy, in the order of its paths, so that a group comes before what is in it.
#[derive(Default)]
pub(crate) struct Tree {
    pub nodes: Vec<Document>,
    /// The files in the groups' folders that are not Zarr.
    pub files: Vec<String>,
}

impl Tree {
    /// Reads the hierarchy by listing it. Consolidated metadata may be stale, so it serves only where the store cannot
    /// list.
    pub fn read(root: &Location, top: Document) -> Result<Self> {
        let mut tree = if top.is_array { None } else { Self::walk(root, "")? }.unwrap_or_default();
        if tree.nodes.is_empty() {
            tree.nodes = if top.is_array { Vec::new() } else { consolidated_documents(root, &top)? };
            tree.nodes.push(top);
        }
        tree.nodes.sort_by(|one, other| one.path.cmp(&other.path));
        tree.files.sort();
        Ok(tree)
    }

    fn walk(root: &Location, path: &str) -> Result<Option<Self>> {
        let location = root.join(path);
        if path.split('/').count() > MAX_GROUP_DEPTH {
            return Err(Error::data(format!("{location}: groups nest more than {MAX_GROUP_DEPTH} deep")));
        }
        // An array's folder may hold a million chunks, so it is not listed here.
        let document = match Document::at(&location, path)? {
            Probe::Refused(_) => return Ok(None),
            found => found.certain()?,
        };
        if document.as_ref().is_some_and(|document| document.is_array) {
            return Ok(Some(Self { nodes: Vec::from_iter(document), files: Vec::new() }));
        }
        let (mut folders, mut files) = (Vec::new(), Vec::new());
        let listed = location.list(Depth::Children, |entry| {
            let is_left_out = is_stray(entry.key) || (!entry.is_folder && is_writers_file(entry.key));
            if !is_left_out && (document.is_none() || !METADATA_NAMES.contains(&entry.key)) {
                if entry.is_folder { &mut folders } else { &mut files }.push(join(path, entry.key));
            }
            Ok(true)
        })?;
        let mut tree = Self { nodes: Vec::from_iter(document), files };
        for below in folders.par_iter().map(|folder| Self::walk(root, folder)).collect::<Result<Vec<_>>>()? {
            // With one folder unlisted, the tree would lack members and not show it.
            let Some(below) = below else { return Ok(None) };
            tree.nodes.extend(below.nodes);
            tree.files.extend(below.files);
        }
        Ok(listed.then_some(tree))
    }
}

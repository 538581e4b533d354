//! HDF5, and NetCDF-4, which is HDF5 with dimension scales.

mod attributes;
mod chunks;
mod filters;
mod types;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use hdf5_reader::group::Group;
use hdf5_reader::messages::HdfMessage;
use hdf5_reader::messages::link::LinkTarget;
use hdf5_reader::{Attribute, Dataset, ExternalLinkResolver, Hdf5File, OpenOptions, RangeRequestStorage};
use parking_lot::Mutex;
use zarr_convert_kernels::error::{Error, Result};

use super::file::{FileArray, FileTree, InputFile};
use crate::store::{join, split};
use crate::zarr::format::Attributes;

const MAGIC: &[u8] = b"\x89HDF\r\n\x1a\n";
const MAX_GROUP_DEPTH: usize = 64;
/// The most nodes that are visited. Links can make a small file a tree of any size.
const MAX_NODES: usize = 1_000_000;
/// The start of the `NAME` of a scale that only gives a dimension its length.
const BARE_DIMENSION: &str = "This is a netCDF dimension but not a netCDF variable";
/// NetCDF's prefix for a variable that has a dimension's name and is not its coordinate.
const NOT_COORDINATE: &str = "_nc4_non_coord_";

/// An object header of version 1 with no messages.
const EMPTY_HEADER: [u8; 16] = [1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];

fn library_error(error: hdf5_reader::error::Error) -> Error {
    Error::data(error.to_string())
}

/// Whether the file has HDF5's signature: at the start, or after a user block of 512 bytes times a power of two.
pub(super) fn is_hdf5(file: &InputFile) -> Result<bool> {
    let starts = std::iter::once(0).chain((9..32).map(|bits| 1 << bits));
    for start in starts.take_while(|start| start + MAGIC.len() as u64 <= file.size) {
        if file.header(start, MAGIC.len() as u64)? == MAGIC {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Records each link to another file, which the library would skip silently.
#[derive(Default)]
struct ExternalLinks(Mutex<Vec<String>>);

impl ExternalLinkResolver for ExternalLinks {
    fn resolve_external_link(&self, filename: &str) -> hdf5_reader::error::Result<Option<Hdf5File>> {
        self.0.lock().push(filename.to_owned());
        Ok(None)
    }
}

/// A file that is open both as bytes and in the library.
struct OpenHdf5 {
    file: Arc<InputFile>,
    library_error: Hdf5File,
}

struct DatasetNode {
    path: String,
    dataset: Dataset,
    attributes: Vec<Attribute>,
}

impl DatasetNode {
    fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name == name)
    }

    fn text(&self, name: &str) -> Option<String> {
        self.attribute(name)?.read_string().ok()
    }

    fn is_scale(&self) -> bool {
        self.text("CLASS").is_some_and(|class| class == "DIMENSION_SCALE")
    }

    fn integers(&self, name: &str) -> Vec<i32> {
        self.attribute(name).and_then(|attribute| attribute.read_1d().ok()).unwrap_or_default()
    }
}

struct GroupWalker {
    opened: Arc<OpenHdf5>,
    links: Arc<ExternalLinks>,
    /// The places in the file of the headers that the library is shown as empty.
    hidden: Arc<Mutex<HashSet<u64>>>,
    tree: FileTree,
    members: Vec<DatasetNode>,
    /// The addresses of the groups above the one in hand.
    above: Vec<u64>,
}

impl GroupWalker {
    fn group(&mut self, group: &Group, path: &str) -> Result<()> {
        if self.above.contains(&group.address()) {
            self.tree.warnings.push(format!("the link {path:?} leads to a group above it, and is left out"));
            return Ok(());
        }
        if self.above.len() > MAX_GROUP_DEPTH || self.tree.groups.len() + self.members.len() > MAX_NODES {
            return Err(Error::data(format!(
                "groups nest more than {MAX_GROUP_DEPTH} deep, or hold more than a million members"
            )));
        }
        let attributes =
            attributes::to_json(&group.attributes().map_err(library_error)?, false, path, &mut self.tree.warnings);
        self.tree.groups.push((path.to_owned(), attributes));
        self.links.0.lock().clear();
        let (groups, datasets) = self.member_names(group, path)?;
        self.external_links(group, path)?;
        if let Some(name) = groups.iter().chain(&datasets).find(|name| name.is_empty() || name.contains('/')) {
            return Err(Error::data(format!("{name:?} is not a valid name")));
        }
        for name in datasets {
            let path = join(path, name.strip_prefix(NOT_COORDINATE).unwrap_or(&name));
            match group.dataset(&name) {
                Ok(dataset) => self.members.push(DatasetNode { path, attributes: dataset.attributes(), dataset }),
                Err(error) => self.tree.arrays.push((path, Err(library_error(error)))),
            }
        }
        self.above.push(group.address());
        for name in groups {
            self.group(&group.group(&name).map_err(library_error)?, &join(path, &name))?;
        }
        self.above.pop();
        Ok(())
    }

    /// Lists a group's members. The library lists none if it cannot parse one, as with a virtual dataset. So that
    /// member is noted as unreadable and hidden, and the listing is tried again.
    fn member_names(&mut self, group: &Group, path: &str) -> Result<(Vec<String>, Vec<String>)> {
        loop {
            let (child, cause) = match group.member_names() {
                Err(hdf5_reader::error::Error::Context { path, source }) => (path, source.to_string()),
                listed => return listed.map_err(library_error),
            };
            let base = self.opened.library_error.superblock().base_address;
            let found = child.strip_prefix("child '").and_then(|rest| rest.rsplit_once("' at 0x"));
            let found = found.and_then(|(name, address)| Some((name, u64::from_str_radix(address, 16).ok()?)));
            let Some((name, _)) = found.filter(|(_, address)| self.hidden.lock().insert(base.saturating_add(*address)))
            else {
                return Err(Error::data(cause).at(child));
            };
            let why =
                if cause.ends_with("layout class 3") { "it is a virtual dataset, which is not read" } else { &cause };
            self.tree.arrays.push((join(path, name), Err(Error::data(why))));
        }
    }

    /// Lists the group's links to other files as unreadable: by their own names, or in a large group by the files'.
    fn external_links(&mut self, group: &Group, path: &str) -> Result<()> {
        let mut files = std::mem::take(&mut *self.links.0.lock());
        let mut names = Vec::new();
        for message in &self.opened.library_error.get_or_parse_header(group.address()).map_err(library_error)?.messages
        {
            if let HdfMessage::Link(link) = message
                && let LinkTarget::External { filename, .. } = &link.target
            {
                files.retain(|file| file != filename);
                names.push((link.name.clone(), filename.clone()));
            }
        }
        for (name, file) in names.into_iter().chain(files.into_iter().map(|file| (split(&file).1.to_owned(), file))) {
            let why = format!("it is a link to the file {file:?}, and such links are not followed");
            self.tree.arrays.push((join(path, &name), Err(Error::data(why))));
        }
        Ok(())
    }
}

pub(super) fn read(file: &Arc<InputFile>) -> Result<(&'static str, FileTree)> {
    let (bytes, links) = (file.clone(), Arc::new(ExternalLinks::default()));
    let hidden = Arc::new(Mutex::new(HashSet::new()));
    let to_hide = hidden.clone();
    let read = move |start, len| {
        let mut bytes =
            bytes.header(start, len as u64).map_err(|error| hdf5_reader::error::Error::Other(error.to_string()))?;
        if to_hide.lock().contains(&start) {
            bytes.iter_mut().zip(EMPTY_HEADER).for_each(|(byte, empty)| *byte = empty);
        }
        Ok(bytes)
    };
    let options = OpenOptions::default()
        .with_chunk_cache_bytes(0)
        .with_chunk_cache_slots(1)
        .with_external_link_resolver(links.clone());
    let opened = Hdf5File::from_storage_with_options(Arc::new(RangeRequestStorage::new(file.size, read)), options)
        .map_err(library_error)?;
    file.check(0, opened.superblock().eof_address)?;
    let root = opened.root_group().map_err(library_error)?;
    let opened = Arc::new(OpenHdf5 { file: file.clone(), library_error: opened });
    let mut walk = GroupWalker {
        opened: opened.clone(),
        links,
        hidden,
        tree: FileTree::default(),
        members: Vec::new(),
        above: Vec::new(),
    };
    walk.group(&root, "")?;
    let GroupWalker { mut tree, members, .. } = walk;

    let scales = Scales::of(&members);
    let is_netcdf = members.iter().any(|member| member.attribute("_Netcdf4Dimid").is_some())
        || root.attribute("_NCProperties").is_ok();
    let all_scales = Vec::from_iter(members.iter().map(|member| scales.along(member)));
    // In NetCDF a variable may stop short of an unlimited dimension's length, and reads as its fill value from there.
    let mut lengths: HashMap<u64, u64> = HashMap::new();
    for (member, scales) in members.iter().zip(&all_scales).filter(|_| is_netcdf) {
        for (scale, &len) in scales.iter().zip(member.dataset.shape()) {
            if let Some(scale) = scale {
                lengths.entry(scale.dataset.address()).and_modify(|known| *known = len.max(*known)).or_insert(len);
            }
        }
    }
    for (member, scales) in members.iter().zip(all_scales) {
        if member.text("NAME").is_some_and(|name| name.starts_with(BARE_DIMENSION)) {
            continue;
        }
        let length = |(scale, &own): (&Option<&DatasetNode>, &u64)| {
            scale.and_then(|scale| lengths.get(&scale.dataset.address()).copied()).unwrap_or(own)
        };
        let shape = Vec::from_iter(scales.iter().zip(member.dataset.shape()).map(length));
        let array = chunks::array(&opened, &member.dataset, shape).map(|array| {
            let mut attributes: Attributes =
                attributes::to_json(&member.attributes, member.is_scale(), &member.path, &mut tree.warnings);
            attributes.extend(array.attributes.clone());
            FileArray { dimensions: dimension_names(member, &scales), attributes, ..array }
        });
        tree.arrays.push((member.path.clone(), array));
    }
    Ok((if is_netcdf { "NetCDF-4" } else { "HDF5" }, tree))
}

/// The names of the scales, or else the labels that h5py gives to dimensions.
fn dimension_names(member: &DatasetNode, scales: &[Option<&DatasetNode>]) -> Option<Vec<Option<String>>> {
    let labels =
        member.attribute("DIMENSION_LABELS").and_then(|labels| labels.decoded_strings.as_deref()).unwrap_or_default();
    let name = |(axis, scale): (usize, &Option<&DatasetNode>)| {
        scale
            .map(|scale| split(&scale.path).1.to_owned())
            .or_else(|| labels.get(axis).filter(|label| !label.is_empty()).cloned())
    };
    let names = Vec::from_iter(scales.iter().enumerate().map(name));
    (names.is_empty() || names.iter().any(Option::is_some)).then_some(names)
}

/// The datasets that name dimensions.
struct Scales<'a> {
    by_address: HashMap<u64, &'a DatasetNode>,
    by_netcdf_id: HashMap<i32, &'a DatasetNode>,
}

impl<'a> Scales<'a> {
    fn of(members: &'a [DatasetNode]) -> Self {
        let scales = || members.iter().rev().filter(|member| member.is_scale());
        Self {
            by_address: scales().map(|scale| (scale.dataset.address(), scale)).collect(),
            by_netcdf_id: scales()
                .filter_map(|scale| Some((*scale.integers("_Netcdf4Dimid").first()?, scale)))
                .collect(),
        }
    }

    /// The scale along each axis of a dataset. A scale is its own along the first.
    fn along(&self, member: &'a DatasetNode) -> Vec<Option<&'a DatasetNode>> {
        let (dataset, ids) = (&member.dataset, member.integers("_Netcdf4Coordinates"));
        let width = dataset.vlen_reference_size();
        let listed = |axis: usize| {
            let reference = member.attribute("DIMENSION_LIST")?.raw_data.chunks_exact(width).nth(axis)?;
            let addresses = dataset.resolve_vlen_reference_bytes(reference, width - 8).ok()?;
            let address =
                addresses.get(..width - 8)?.iter().rev().fold(0, |address, &byte| address << 8 | u64::from(byte));
            self.by_address.get(&address).copied()
        };
        let scale = |axis| {
            let own = (axis == 0 && member.is_scale()).then_some(member);
            own.or_else(|| listed(axis)).or_else(|| self.by_netcdf_id.get(ids.get(axis)?).copied())
        };
        (0..dataset.ndim()).map(scale).collect()
    }
}

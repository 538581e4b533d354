//! HDF5, and NetCDF-4, which is HDF5 with dimension scales.

mod attribute_messages;
mod attributes;
mod bitshuffle;
mod btree;
mod chunks;
mod dataset;
mod elsewhere;
mod filters;
mod global_heap;
mod links;
mod object;
mod padding;
mod selection;
mod types;
mod virtual_dataset;

use std::collections::HashMap;
use std::sync::Arc;

use hdf5_reader::error::{Error as LibraryError, Result as LibraryResult};
use hdf5_reader::io::Cursor;
use hdf5_reader::messages::link::LinkTarget;
use hdf5_reader::messages::{
    MSG_ATTRIBUTE, MSG_ATTRIBUTE_INFO, MSG_DATA_LAYOUT, MSG_DATASPACE, MSG_DATATYPE, MSG_GROUP_INFO, MSG_LINK,
    MSG_LINK_INFO, MSG_SYMBOL_TABLE,
};
use hdf5_reader::{Attribute, Hdf5File, OpenOptions, RangeRequestStorage};
use zarr_convert_kernels::error::{Error, Result};

use self::dataset::DatasetHeader;
use self::elsewhere::Elsewhere;
use self::global_heap::GlobalHeap;
use self::links::{Links, Target};
use self::object::ObjectHeader;
use super::file::{FileArray, FileTree, InputFile};
use crate::store::{Opener, join, split};
use crate::zarr::format::Attributes;

pub(super) const MAGIC: &[u8] = b"\x89HDF\r\n\x1a\n";
const MAX_GROUP_DEPTH: usize = 64;
/// The most nodes that are visited. Links can make a small file a tree of any size.
const MAX_NODES: usize = 1_000_000;
/// The start of the `NAME` of a scale that only gives a dimension its length.
const BARE_DIMENSION: &str = "This is a netCDF dimension but not a netCDF variable";
/// NetCDF's prefix for a variable that has a dimension's name and is not its coordinate.
const NOT_COORDINATE: &str = "_nc4_non_coord_";
/// The messages that only a group has.
const GROUP_MESSAGES: [u16; 4] = [MSG_SYMBOL_TABLE, MSG_LINK, MSG_LINK_INFO, MSG_GROUP_INFO];

fn library_error(error: LibraryError) -> Error {
    Error::data(error.to_string())
}

fn damaged(what: &str) -> LibraryError {
    LibraryError::Other(format!("the file is damaged: {what}"))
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

/// A file that is open both as bytes and in the library.
struct OpenHdf5 {
    file: Arc<InputFile>,
    library: Hdf5File,
    /// The address of the root group.
    root: u64,
    heap: GlobalHeap,
    /// The bytes of an address.
    offset_size: u8,
    /// The bytes of a length.
    length_size: u8,
}

impl OpenHdf5 {
    fn open(file: &Arc<InputFile>) -> LibraryResult<Self> {
        let bytes = file.clone();
        let read =
            move |start, len| bytes.header(start, len as u64).map_err(|error| LibraryError::Other(error.to_string()));
        let options = OpenOptions::default().with_chunk_cache_bytes(0).with_chunk_cache_slots(1);
        let library =
            Hdf5File::from_storage_with_options(Arc::new(RangeRequestStorage::new(file.size, read)), options)?;
        let (offset_size, length_size) = (library.superblock().offset_size, library.superblock().length_size);
        Ok(Self {
            file: file.clone(),
            root: library.root_group()?.address(),
            heap: GlobalHeap::default(),
            library,
            offset_size,
            length_size,
        })
    }

    /// The place in the file of an address, which counts from the end of the user block.
    fn position(&self, address: u64) -> u64 {
        self.library.superblock().base_address.saturating_add(address)
    }

    fn bytes(&self, address: u64, len: u64) -> LibraryResult<Vec<u8>> {
        self.file.header(self.position(address), len).map_err(|error| LibraryError::Other(error.to_string()))
    }

    fn is_defined(&self, address: u64) -> bool {
        !Cursor::is_undefined_offset(address, self.offset_size)
    }

    /// The bytes of a reference to a string or list in the file's heap.
    fn reference_size(&self) -> usize {
        8 + usize::from(self.offset_size)
    }

    /// The string that a reference leads to.
    fn text(&self, reference: &[u8]) -> LibraryResult<Vec<u8>> {
        let mut text = self.heap.list(self, reference, 1)?;
        text.truncate(text.iter().position(|&byte| byte == 0).unwrap_or(text.len()));
        Ok(text)
    }
}

struct DatasetNode {
    path: String,
    address: u64,
    dataset: DatasetHeader,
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

/// What a link leads to.
enum Member {
    Group(ObjectHeader),
    Dataset(Box<DatasetNode>),
    /// An object of another file: that file's name, and the path in it.
    External(String, String),
    /// A committed type, or nothing.
    NoData,
}

struct GroupWalker<'a> {
    opened: &'a OpenHdf5,
    links: Links<'a>,
    tree: FileTree,
    members: Vec<DatasetNode>,
    /// Each external link's own path, its file, and the path there.
    external: Vec<[String; 3]>,
    /// The addresses of the groups above the one in hand.
    above: Vec<u64>,
}

impl GroupWalker<'_> {
    fn group(&mut self, group: &ObjectHeader, attributes: &[Attribute], path: &str) -> Result<()> {
        if self.above.contains(&group.address) {
            self.tree.warnings.push(format!("the link {path:?} leads to a group above it, and is left out"));
            return Ok(());
        }
        let nodes = self.tree.groups.len() + self.tree.arrays.len() + self.members.len();
        if self.above.len() > MAX_GROUP_DEPTH || nodes > MAX_NODES {
            return Err(Error::data(format!(
                "groups nest more than {MAX_GROUP_DEPTH} deep, or hold more than a million members"
            )));
        }
        let converted = attributes::to_json(attributes, false, path, &mut self.tree.warnings);
        self.tree.attribute_types.insert(path.to_owned(), attributes::types(attributes, &converted));
        self.tree.groups.push((path.to_owned(), converted));
        let mut groups = Vec::new();
        for (name, link) in self.links.of(group.address).map_err(library_error)?.iter() {
            if name.is_empty() || name.contains('/') {
                return Err(Error::data(format!("{name:?} is not a valid name")));
            }
            let path = join(path, name.strip_prefix(NOT_COORDINATE).unwrap_or(name));
            match self.links.follow(group.address, link).and_then(|target| self.member(target, &path)) {
                Ok(Member::Group(header)) => groups.push((header, path)),
                Ok(Member::Dataset(node)) => self.members.push(*node),
                Ok(Member::External(file, there)) => self.external.push([path, file, there]),
                Ok(Member::NoData) => {}
                Err(error) => self.tree.arrays.push((path, Err(library_error(error)))),
            }
        }
        self.above.push(group.address);
        for (header, path) in groups {
            match attribute_messages::read(self.opened, &header) {
                Ok(attributes) => self.group(&header, &attributes, &path)?,
                Err(error) => self.tree.arrays.push((path, Err(library_error(error)))),
            }
        }
        self.above.pop();
        Ok(())
    }

    fn member(&self, target: Target, path: &str) -> LibraryResult<Member> {
        let header = match target {
            Target::Object(address) => ObjectHeader::read(self.opened, address)?,
            Target::Dangling => return Ok(Member::NoData),
            Target::External(file, path) => return Ok(Member::External(file, path)),
        };
        if header.has_any(&GROUP_MESSAGES) {
            Ok(Member::Group(header))
        } else if header.has_any(&[MSG_DATASPACE, MSG_DATA_LAYOUT]) {
            Ok(Member::Dataset(Box::new(DatasetNode {
                path: path.to_owned(),
                address: header.address,
                dataset: DatasetHeader::read(self.opened, &header)?,
                attributes: attribute_messages::read(self.opened, &header)?,
            })))
        } else if !header.has_any(&[MSG_DATATYPE]) {
            Err(damaged("it is no group, dataset or type"))
        } else if header.has_any(&[MSG_ATTRIBUTE, MSG_ATTRIBUTE_INFO]) {
            // An empty group keeps the attributes of a committed type.
            Ok(Member::Group(header))
        } else {
            Ok(Member::NoData)
        }
    }
}

/// Returns the name of the file's format, and its tree.
pub(super) fn read(opener: &Opener, file: &Arc<InputFile>) -> Result<(&'static str, FileTree)> {
    read_object(
        &Arc::new(OpenHdf5::open(file).map_err(library_error)?),
        "/",
        &mut Elsewhere::new(opener, file.location.clone()),
    )
}

/// As [`read`], for the tree whose root is the object at `path`.
fn read_object(opened: &Arc<OpenHdf5>, path: &str, elsewhere: &mut Elsewhere) -> Result<(&'static str, FileTree)> {
    opened.file.check(0, opened.library.superblock().eof_address)?;
    let (tree, members, external, above) = Default::default();
    let mut walk = GroupWalker { opened, links: Links::new(opened), tree, members, external, above };
    let (target, mut root_attributes) =
        (walk.links.follow(opened.root, &LinkTarget::Soft { path: path.to_owned() }), Vec::new());
    match target.and_then(|target| walk.member(target, "")).map_err(library_error)? {
        Member::Group(root) if root.has_any(&GROUP_MESSAGES) => {
            root_attributes = attribute_messages::read(opened, &root).map_err(library_error)?;
            walk.group(&root, &root_attributes, "")?;
        }
        _ if path == "/" => return Err(library_error(damaged("its root is no group"))),
        Member::Dataset(node) => walk.members.push(*node),
        Member::External(file, there) => walk.external.push([String::new(), file, there]),
        Member::Group(_) | Member::NoData => return Err(Error::data("there is no group or dataset here")),
    }
    let GroupWalker { mut tree, members, external, .. } = walk;
    for [path, file, there] in external {
        match elsewhere.tree(opened, &file, &there) {
            Ok(other) => tree.graft(&path, other),
            Err(error) => tree.arrays.push((path, Err(error))),
        }
    }

    let scales = Scales::of(&members);
    let is_netcdf = members.iter().any(|member| member.attribute("_Netcdf4Dimid").is_some())
        || root_attributes.iter().any(|attribute| attribute.name == "_NCProperties");
    let all_scales = Vec::from_iter(members.iter().map(|member| scales.along(opened, member)));
    // In NetCDF a variable may stop short of an unlimited dimension's length, and reads as its fill value from there.
    let mut lengths: HashMap<u64, u64> = HashMap::new();
    for (member, scales) in members.iter().zip(&all_scales).filter(|_| is_netcdf) {
        for (scale, &len) in scales.iter().zip(&member.dataset.shape) {
            if let Some(scale) = scale {
                lengths.entry(scale.address).and_modify(|known| *known = len.max(*known)).or_insert(len);
            }
        }
    }
    for (member, scales) in members.iter().zip(all_scales) {
        if member.text("NAME").is_some_and(|name| name.starts_with(BARE_DIMENSION)) {
            continue;
        }
        let length = |(scale, &own): (&Option<&DatasetNode>, &u64)| {
            scale.and_then(|scale| lengths.get(&scale.address).copied()).unwrap_or(own)
        };
        let shape = Vec::from_iter(scales.iter().zip(&member.dataset.shape).map(length));
        let array = chunks::array(opened, &member.dataset, shape, elsewhere).map(|array| {
            let mut attributes: Attributes =
                attributes::to_json(&member.attributes, member.is_scale(), &member.path, &mut tree.warnings);
            tree.attribute_types.insert(member.path.clone(), attributes::types(&member.attributes, &attributes));
            attributes.extend(array.attributes.clone());
            let mut dimensions = dimension_names(member, &scales);
            // An array in each element adds axes.
            if let Some(names) = &mut dimensions {
                names.resize(array.shape.len(), None);
            }
            FileArray {
                dimensions: dimensions.filter(|names| names.is_empty() || names.iter().any(Option::is_some)),
                attributes,
                ..array
            }
        });
        if is_netcdf {
            let is_unlimited = |axis: &usize| member.dataset.max_shape.get(*axis) == Some(&u64::MAX);
            tree.unlimited.insert(member.path.clone(), (0..scales.len()).filter(is_unlimited).collect());
        }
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
            by_address: scales().map(|scale| (scale.address, scale)).collect(),
            by_netcdf_id: scales()
                .filter_map(|scale| Some((*scale.integers("_Netcdf4Dimid").first()?, scale)))
                .collect(),
        }
    }

    /// The scale along each axis of a dataset. A scale is its own along the first.
    fn along(&self, opened: &OpenHdf5, member: &'a DatasetNode) -> Vec<Option<&'a DatasetNode>> {
        let (ids, width) = (member.integers("_Netcdf4Coordinates"), opened.reference_size());
        let listed = |axis: usize| {
            let reference = member.attribute("DIMENSION_LIST")?.raw_data.chunks_exact(width).nth(axis)?;
            let addresses = opened.heap.list(opened, reference, width - 8).ok()?;
            let address =
                addresses.get(..width - 8)?.iter().rev().fold(0, |address, &byte| address << 8 | u64::from(byte));
            self.by_address.get(&address).copied()
        };
        let scale = |axis| {
            let own = (axis == 0 && member.is_scale()).then_some(member);
            own.or_else(|| listed(axis)).or_else(|| self.by_netcdf_id.get(ids.get(axis)?).copied())
        };
        (0..member.dataset.shape.len()).map(scale).collect()
    }
}

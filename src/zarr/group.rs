//! Groups' documents, and consolidated metadata.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use serde_json::{Map, Value, json};
use zarr_convert_kernels::error::{Error, Result};

use super::format::json::to_bytes;
use super::format::{ArrayMeta, Attributes, Format, nczarr};
use super::tree::{Document, Tree, read_json};
use crate::store::{Location, join, relative, split};

const INLINE: &str = "consolidated_metadata";

#[derive(Clone)]
pub(crate) struct Group {
    pub path: String,
    pub format: Format,
    pub attributes: SharedAttributes,
    pub is_consolidated: bool,
}

/// Attributes that are copied when they change. The thousands of images of a plate mostly have the same.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct SharedAttributes(Arc<Attributes>);

impl SharedAttributes {
    /// Tells apart those that are not one in memory.
    pub fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

impl From<Attributes> for SharedAttributes {
    fn from(attributes: Attributes) -> Self {
        Self(Arc::new(attributes))
    }
}

impl Deref for SharedAttributes {
    type Target = Attributes;

    fn deref(&self) -> &Attributes {
        &self.0
    }
}

impl DerefMut for SharedAttributes {
    fn deref_mut(&mut self) -> &mut Attributes {
        Arc::make_mut(&mut self.0)
    }
}

/// The last few attributes that were met.
#[derive(Default)]
pub(crate) struct AttributePool(Vec<SharedAttributes>);

impl AttributePool {
    const SIZE: usize = 8;

    /// Makes `attributes` one in memory with earlier ones that are written alike.
    pub fn share(&mut self, attributes: &mut SharedAttributes) {
        let is_same = |known: &SharedAttributes| {
            known == attributes && to_bytes(&json!(**known)) == to_bytes(&json!(**attributes))
        };
        if let Some(place) = self.0.iter().position(is_same) {
            *attributes = self.0.remove(place);
        }
        self.0.truncate(Self::SIZE - 1);
        self.0.insert(0, attributes.clone());
    }
}

/// A group above an output.
pub(crate) struct ParentGroup {
    pub location: Location,
    pub group: Group,
    /// The output's path in the group.
    pub path: String,
    /// True if the group has netCDF-C's own list of its arrays and dimensions.
    pub is_nczarr: bool,
}

impl Group {
    pub fn document(&self) -> Document {
        let (main, zattrs) = match self.format {
            Format::V2 => (json!({"zarr_format": 2}), Some(Value::Object((*self.attributes).clone()))),
            Format::V3 => (json!({"attributes": *self.attributes, "zarr_format": 3, "node_type": "group"}), None),
        };
        let Self { format, is_consolidated, .. } = *self;
        Document {
            path: self.path.clone(),
            format,
            is_array: false,
            main,
            zattrs,
            is_consolidated,
            is_zattrs_refused: false,
        }
    }
}

impl Document {
    pub fn of_array(path: &str, meta: &ArrayMeta) -> Result<Self> {
        let mut files = meta.documents()?.into_iter().map(|(_, content)| content);
        let (main, zattrs) = (files.next_back().unwrap_or_default(), files.next());
        Ok(Self {
            path: path.to_owned(),
            format: meta.format,
            is_array: true,
            main,
            zattrs,
            is_consolidated: false,
            is_zattrs_refused: false,
        })
    }

    pub fn group(&self) -> Group {
        let Self { format, is_consolidated, .. } = *self;
        let mut attributes = self.attributes();
        nczarr::drop_keys(&mut attributes);
        Group { path: self.path.clone(), format, attributes: attributes.into(), is_consolidated }
    }

    pub fn is_nczarr(&self) -> bool {
        [Some(&self.main), self.zattrs.as_ref()].into_iter().flatten().any(nczarr::has_group_key)
    }
}

/// The files of `node`, by name, with the one that makes it open last. If it is consolidated, that
/// covers whichever of `nodes` are in it.
pub(crate) fn consolidate(node: &Document, nodes: &[Document]) -> Vec<(&'static str, Vec<u8>)> {
    let mut files = Vec::from_iter(node.zattrs.as_ref().map(|zattrs| (".zattrs", to_bytes(zattrs))));
    let mut main = node.main.clone();
    if node.is_consolidated {
        let inline =
            |members: Map<String, Value>| json!({"kind": "inline", "must_understand": false, "metadata": members});
        let mut members = Map::new();
        let mut in_order = Vec::from_iter(nodes.iter().filter(|member| member.format == node.format));
        // GDAL finds a grid mapping only if it is listed before its maps, and zarr-python needs siblings side by side.
        in_order.sort_by_key(|member| (split(&member.path).0, member.main["shape"] != json!([])));
        for member in in_order {
            match (relative(&member.path, &node.path), node.format) {
                (None, _) | (Some(""), Format::V3) => {}
                (Some(path), Format::V2) => {
                    members.extend(member.zattrs.clone().map(|zattrs| (join(path, ".zattrs"), zattrs)));
                    members.insert(join(path, member.file_name()), member.main.clone());
                }
                (Some(path), Format::V3) => {
                    let mut main = member.main.clone();
                    if !member.is_array {
                        main[INLINE] = inline(Map::new());
                    }
                    members.insert(path.to_owned(), main);
                }
            }
        }
        match node.format {
            Format::V2 => {
                files.push((".zmetadata", to_bytes(&json!({"metadata": members, "zarr_consolidated_format": 1}))))
            }
            Format::V3 => main[INLINE] = inline(members),
        }
    }
    files.push((node.file_name(), to_bytes(&main)));
    files
}

/// Rewrites a group's consolidated metadata from what is there now, less the node at `without`.
pub(crate) fn refresh_consolidated(group: &Location, without: Option<&str>) -> Result<()> {
    let Some(top) = Document::read(group)?.filter(|top| top.is_consolidated) else { return Ok(()) };
    let mut nodes = Tree::read(group, top.clone())?.nodes;
    nodes.retain(|node| without.is_none_or(|without| relative(&node.path, without).is_none()));
    let holder = if top.format == Format::V2 { ".zmetadata" } else { "zarr.json" };
    let files = consolidate(&top, &nodes);
    files.iter().filter(|(name, _)| *name == holder).try_for_each(|(name, bytes)| group.join(name).put(bytes, true))
}

/// The nodes below `top`, as its consolidated metadata has them.
pub(super) fn consolidated_documents(root: &Location, top: &Document) -> Result<Vec<Document>> {
    let holder = match top.format {
        Format::V2 if top.is_consolidated => read_json(&root.join(".zmetadata"))?.unwrap_or_default(),
        Format::V2 => Value::Null,
        Format::V3 => top.main[INLINE].clone(),
    };
    let Some(members) = holder["metadata"].as_object() else {
        let why = "this store cannot be listed, and the group has no consolidated metadata; name an array in it";
        return root.blame(Err(Error::data(why)));
    };
    let mut nodes = Vec::new();
    for (key, main) in members {
        let (path, name) = if top.format == Format::V2 { split(key) } else { (key.as_str(), "zarr.json") };
        if path.is_empty() || name == ".zattrs" {
            continue;
        }
        if path.split('/').any(|part| matches!(part, "" | "." | "..")) {
            return root.blame(Err(Error::data(format!("the consolidated path {path:?} leads outside the group"))));
        }
        let zattrs = members.get(&join(path, ".zattrs")).cloned();
        let node = root.join(key).blame(Document::new(path, name, main.clone(), zattrs))?;
        nodes.push(Document { is_consolidated: false, ..node });
    }
    Ok(nodes)
}

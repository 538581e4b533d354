//! An array's metadata, read from and written to either format.

use serde_json::{Value, json};
use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::error::{Error, Result};
use zarrs::metadata::v3::{ArrayMetadataV3, MetadataV3};

use super::element::ByteOrder;
use super::json::{brief, number, to_bytes};
use super::{Attributes, ElementType, Format, KeyEncoding, Pipeline, Sharding, fill, nczarr, type_names};
use crate::region::{self, Coords, Region};

const MAX_RANK: usize = 32;
const V2_DIMENSIONS: &str = "_ARRAY_DIMENSIONS";
/// The keys that zarrs checks. It is not shown the others, which writers take liberties with.
const V3_CHECKED: [&str; 5] = ["data_type", "chunk_grid", "chunk_key_encoding", "codecs", "storage_transformers"];
const V3_OTHERS: [&str; 6] = ["zarr_format", "node_type", "shape", "fill_value", "attributes", "dimension_names"];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ArrayMeta {
    pub format: Format,
    pub shape: Vec<u64>,
    /// The shape of a chunk: of an inner chunk, where there are shards.
    pub chunks: Vec<u64>,
    pub shards: Option<Sharding>,
    pub element: ElementType,
    /// The fill value, as one element in memory. `None` reads as zeros.
    pub fill: Option<Vec<u8>>,
    /// The codecs of one chunk.
    pub codecs: Pipeline,
    pub keys: KeyEncoding,
    pub dimensions: Option<Vec<Option<String>>>,
    pub attributes: Attributes,
}

impl ArrayMeta {
    /// A v3 array with no attributes, no names and no fill value.
    pub fn new(shape: Vec<u64>, chunks: Vec<u64>, element: ElementType) -> Result<Self> {
        if shape.len() > MAX_RANK {
            return Err(Error::data(format!("it has {} dimensions; the limit is {MAX_RANK}", shape.len())));
        }
        let (format, codecs, attributes) = (Format::V3, Pipeline::plain_for(&element), Attributes::new());
        let keys = KeyEncoding::default_for(format);
        Self { format, shape, chunks, shards: None, element, fill: None, codecs, keys, dimensions: None, attributes }
            .within_limits()
    }

    pub fn from_v2(zarray: &Value, mut attributes: Attributes) -> Result<Self> {
        expect(zarray, "zarr_format", 2.into())?;
        let shape = lengths("shape", &zarray["shape"])?;
        let chunks = chunk_shape("chunks", &zarray["chunks"], &shape)?;
        let (mut element, order) = type_names::read_v2(&zarray["dtype"])?;
        let codecs = Pipeline::read_v2(zarray, &mut element, order.clone(), shape.len())?;
        let dimensions =
            xarray_dimensions(&attributes, shape.len()).or_else(|| nczarr::dimensions(zarray, &attributes, &shape));
        nczarr::drop_keys(&mut attributes);
        if dimensions.is_some() {
            attributes.shift_remove(V2_DIMENSIONS);
        }
        let fill = fill::read(&element, &order, &zarray["fill_value"])?;
        let keys = KeyEncoding::read_v2(&zarray["dimension_separator"])?;
        Self { format: Format::V2, shape, chunks, shards: None, element, fill, codecs, keys, dimensions, attributes }
            .within_limits()
    }

    pub fn from_v3(doc: &Value) -> Result<Self> {
        let known = checked_v3(doc)?;
        let shape = known.shape;
        let grid = chunk_shape("chunk_shape", regular_grid(&known.chunk_grid)?, &shape)?;
        let mut element = type_names::read_v3(&doc["data_type"])?;
        let pipeline = Pipeline::read_v3(&known.codecs, &element, &grid)?;
        let (shards, chunks, mut codecs) = pipeline.lift_shards(grid);
        let fill = fill::read(&element, &ByteOrder::Little, &doc["fill_value"])?;
        if matches!(fill.as_deref(), None | Some([0 | 1])) && codecs.adopt_uint1() {
            element = ElementType::Number(DType::UInt1);
        }
        let attributes = match &doc["attributes"] {
            Value::Object(attributes) => attributes.clone(),
            Value::Null => Attributes::new(),
            other => return Err(Error::data(format!("attributes is {}, not an object", brief(other)))),
        };
        let dimensions = dimension_names(&doc["dimension_names"], shape.len())?
            .or_else(|| xarray_dimensions(&attributes, shape.len()));
        let keys = KeyEncoding::read_v3(&known.chunk_key_encoding)?;
        Self { format: Format::V3, shape, chunks, shards, element, fill, codecs, keys, dimensions, attributes }
            .within_limits()
    }

    /// Each file's name and content. The one that makes the array open comes last.
    pub fn documents(&self) -> Result<Vec<(&'static str, Value)>> {
        match self.format {
            Format::V2 => Ok(vec![(".zattrs", self.zattrs()), (".zarray", self.zarray()?)]),
            Format::V3 => Ok(vec![("zarr.json", self.zarr_json()?)]),
        }
    }

    /// The bytes of its documents, for a job's digest. Under `--history` each run writes its own time in `history`,
    /// which must then be skipped.
    pub fn fingerprint(&self, skips_history: bool) -> Vec<u8> {
        if skips_history {
            let mut meta = self.clone();
            meta.attributes.shift_remove("history");
            return meta.fingerprint(false);
        }
        let documents = self.documents().into_iter().flatten();
        Vec::from_iter(documents.map(|(_, document)| to_bytes(&document))).concat()
    }

    /// What would keep zarr-python 3 from opening the array.
    pub fn warnings(&self) -> Vec<String> {
        let mut unknown = self.codecs.beyond_zarr_python();
        if !type_names::is_in_zarr_python(&self.element, self.format) {
            unknown.insert(0, format!("the type {}", self.element.name()));
        }
        let warning = || format!("zarr-python 3.1 cannot open an array with {}", unknown.join(" or "));
        (!unknown.is_empty()).then(warning).into_iter().collect()
    }

    /// The shape that one stored object covers: a shard, or else a chunk.
    pub fn object_shape(&self) -> &[u64] {
        self.shards.as_ref().map_or(&self.chunks, |shards| &shards.shape)
    }

    pub fn object_grid(&self) -> Region {
        region::covering(&region::whole(&self.shape), self.object_shape())
    }

    /// The place in C order of the object with this key.
    pub fn object_at(&self, key: &str, objects: &Region) -> Option<u64> {
        let coords = self.keys.parse(key, self.shape.len())?;
        coords.iter().zip(objects).all(|(at, range)| range.contains(at)).then(|| region::ordinal(objects, &coords))
    }

    /// The decoded bytes of one chunk. A string counts as the handle that it takes in memory.
    pub fn chunk_bytes(&self) -> u64 {
        region::product(self.chunks.iter().copied()).saturating_mul(self.element.size().unwrap_or(64) as u64)
    }

    pub fn chunks_per_object(&self) -> u64 {
        region::product(self.object_shape().iter().zip(&self.chunks).map(|(object, chunk)| object / chunk))
    }

    /// What one shard's index takes while it is read or written.
    pub fn index_memory(&self) -> u64 {
        self.shards.as_ref().map_or(0, |_| self.chunks_per_object().saturating_mul(40))
    }

    /// What an absent element reads as.
    pub fn fill_bytes(&self) -> Vec<u8> {
        self.fill.clone().unwrap_or_else(|| vec![0; self.element.size().unwrap_or(0)])
    }

    /// The object that holds a chunk, and the chunk's place in it.
    pub fn locate(&self, chunk: &[u64]) -> (Coords, u64) {
        let Some(shards) = &self.shards else { return (chunk.into(), 0) };
        let per_object: Coords = shards.shape.iter().zip(&self.chunks).map(|(object, chunk)| object / chunk).collect();
        let object: Coords = chunk.iter().zip(&per_object).map(|(at, count)| at / count).collect();
        let place = region::ordinal(&region::cell_region(&object, &per_object), chunk);
        (object, place)
    }

    fn within_limits(self) -> Result<Self> {
        let object = self.shards.as_ref().map_or(&self.chunks, |shards| &shards.shape);
        let item = self.element.size().unwrap_or(1) as u64;
        if product(&self.shape) > 1 << 63 || self.shape.iter().any(|&len| len > 1 << 63) {
            return Err(Error::data(format!("the shape {:?} has more than 2^63 elements", self.shape)));
        }
        if product(object).saturating_mul(item) >= 1 << 63 {
            return Err(Error::data(format!("a chunk or shard of {object:?} has 2^63 bytes or more")));
        }
        Ok(self)
    }

    fn zattrs(&self) -> Value {
        let mut attributes = self.attributes.clone();
        if let Some(names) = self.dimensions.as_ref().filter(|names| names.iter().all(Option::is_some)) {
            attributes.insert(V2_DIMENSIONS.into(), json!(names));
        }
        Value::Object(attributes)
    }

    fn zarray(&self) -> Result<Value> {
        let order = self.codecs.byte_order();
        let dtype = type_names::write_v2(&self.element, order)?;
        let codecs = self.codecs.write_v2(&self.element).filter(|_| self.shards.is_none());
        let codecs = codecs.ok_or_else(|| {
            let what = if self.shards.is_some() { "shards".into() } else { format!("the codecs {}", self.codecs) };
            Error::usage(format!("Zarr v2 cannot have {what}; use --zarr-format 3"))
        })?;
        Ok(json!({
            "zarr_format": 2,
            "shape": self.shape,
            "chunks": self.chunks,
            "dtype": dtype,
            "fill_value": fill::write(&self.element, order, self.fill.as_deref(), Format::V2)?,
            "order": codecs.order,
            "filters": codecs.filters,
            "compressor": codecs.compressor,
            "dimension_separator": self.keys.write_v2()?,
        }))
    }

    fn zarr_json(&self) -> Result<Value> {
        let data_type = type_names::write_v3(&self.element)?;
        let codecs = match &self.shards {
            Some(shards) => self.codecs.write_sharded(&self.element, &self.chunks, &shards.index).map(|one| vec![one]),
            None => self.codecs.write_v3(&self.element),
        };
        let codecs = codecs.ok_or_else(|| {
            Error::usage(format!("Zarr v3 cannot have the codecs {}; use --codec or --zarr-format 2", self.codecs))
        })?;
        let grid = self.shards.as_ref().map_or(&self.chunks, |shards| &shards.shape);
        let mut doc = json!({
            "zarr_format": 3,
            "node_type": "array",
            "shape": self.shape,
            "data_type": data_type,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": grid}},
            "chunk_key_encoding": self.keys.write_v3(),
            "fill_value": fill::write(&self.element, &ByteOrder::Little, self.fill.as_deref(), Format::V3)?,
            "codecs": codecs,
            "attributes": self.attributes,
        });
        if let Some(names) = &self.dimensions {
            doc["dimension_names"] = json!(names);
        }
        Ok(doc)
    }
}

/// The product of the lengths: saturating, and 0 if any length is.
pub(super) fn product(lengths: &[u64]) -> u64 {
    lengths.iter().fold(1, |count, &len| count.saturating_mul(len))
}

fn expect(doc: &Value, key: &str, expected: Value) -> Result<()> {
    match doc.get(key) {
        Some(found) if *found == expected => Ok(()),
        Some(found) => Err(Error::data(format!("{key} is {}, not {expected}", brief(found)))),
        None => Err(Error::data(format!("{key} is missing"))),
    }
}

fn lengths(key: &str, value: &Value) -> Result<Vec<u64>> {
    let length = |value| u64::try_from(number(value)?.whole()?).ok();
    let lengths: Option<Vec<_>> = value.as_array().and_then(|values| values.iter().map(length).collect());
    match lengths {
        Some(lengths) if lengths.len() <= MAX_RANK => Ok(lengths),
        Some(lengths) => Err(Error::data(format!("{key} has {} dimensions; the limit is {MAX_RANK}", lengths.len()))),
        None => Err(Error::data(format!("{key} is {}, not a list of lengths", brief(value)))),
    }
}

/// Reads a chunk shape. A length of 0 on an empty axis, which some writers leave, becomes 1.
pub(super) fn chunk_shape(key: &str, value: &Value, shape: &[u64]) -> Result<Vec<u64>> {
    let chunks = lengths(key, value)?;
    if chunks.len() != shape.len() {
        return Err(Error::data(format!("{key} {chunks:?} does not have the dimensions of {shape:?}")));
    }
    if chunks.iter().zip(shape).any(|(&chunk, &len)| chunk == 0 && len > 0) {
        return Err(Error::data(format!("{key} {chunks:?} has a length of 0")));
    }
    Ok(chunks.into_iter().map(|len| len.max(1)).collect())
}

/// Refuses an unknown key of a v3 document, unless it says that it may be ignored, or says nothing.
pub(crate) fn check_extension(key: &str, value: &Value) -> Result<()> {
    if value.is_null() || value["must_understand"] == false || *value == json!([]) {
        return Ok(());
    }
    Err(Error::data(format!("the extension {key:?} must be understood, and is not supported")))
}

fn checked_v3(doc: &Value) -> Result<ArrayMetadataV3> {
    expect(doc, "zarr_format", 3.into())?;
    expect(doc, "node_type", "array".into())?;
    let mut core = json!({"zarr_format": 3, "node_type": "array", "fill_value": 0});
    core["shape"] = lengths("shape", &doc["shape"])?.into();
    for (key, value) in doc.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        if V3_CHECKED.contains(&key.as_str()) {
            core[key] = value.clone();
        } else if !V3_OTHERS.contains(&key.as_str()) {
            check_extension(key, value)?;
        }
    }
    let known: ArrayMetadataV3 =
        serde_json::from_value(core).map_err(|error| Error::data(format!("not valid array metadata: {error}")))?;
    match known.storage_transformers.iter().find(|transformer| transformer.must_understand()) {
        Some(first) => Err(Error::data(format!("the storage transformer {:?} is not supported", first.name()))),
        None => Ok(known),
    }
}

fn regular_grid(grid: &MetadataV3) -> Result<&Value> {
    if grid.name() != "regular" {
        return Err(Error::data(format!(
            "the chunk grid {:?} is not supported, only \"regular\" and \"rectilinear\"",
            grid.name()
        )));
    }
    Ok(grid.configuration().and_then(|config| config.get("chunk_shape")).unwrap_or(&Value::Null))
}

fn dimension_names(value: &Value, rank: usize) -> Result<Option<Vec<Option<String>>>> {
    match serde_json::from_value::<Option<Vec<Option<String>>>>(value.clone()) {
        Ok(names) if names.as_ref().is_none_or(|names| names.len() == rank) => {
            Ok(names.filter(|names| rank == 0 || names.iter().any(Option::is_some)))
        }
        _ => Err(Error::data(format!("dimension_names is {}, not a list of {rank} names", brief(value)))),
    }
}

fn xarray_dimensions(attributes: &Attributes, rank: usize) -> Option<Vec<Option<String>>> {
    let names = attributes.get(V2_DIMENSIONS)?.as_array().filter(|names| names.len() == rank)?;
    names.iter().map(|name| Some(Some(name.as_str()?.to_owned()))).collect()
}

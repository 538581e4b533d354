//! The types that a file gave its numeric attributes, which JSON does not have.

use serde_json::Value;
use zarr_convert_kernels::dtype::DType;

use crate::zarr::format::Attributes;

/// Each attribute's name, its value in the file, and its type there.
#[derive(Clone, Default)]
pub(crate) struct AttributeTypes(Vec<(String, Value, DType)>);

impl AttributeTypes {
    pub fn new<'a>(attributes: &Attributes, types: impl IntoIterator<Item = (&'a str, DType)>) -> Self {
        let entry = |(key, dtype): (&str, DType)| Some((key.to_owned(), attributes.get(key)?.clone(), dtype));
        Self(types.into_iter().filter_map(entry).collect())
    }

    /// The type of an attribute that still has its file's value.
    pub fn of(&self, key: &str, value: &Value) -> Option<DType> {
        self.0.iter().find(|(own, stated, _)| own == key && stated == value).map(|(.., dtype)| *dtype)
    }
}

//! Types as NumPy describes them, for files that are not Zarr.

use serde_json::{Value, json};
use zarr_convert_kernels::error::Result;

use super::element::ByteOrder;
use super::{ElementType, Pipeline, type_names};

/// An element and the order of its bytes in a file.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct NumpyType {
    pub element: ElementType,
    order: ByteOrder,
}

impl NumpyType {
    /// Parses text such as `>f4`, or a list of fields.
    pub fn parse(description: &Value) -> Result<Self> {
        type_names::read_v2(description).map(|(element, order)| Self { element, order })
    }

    pub fn to_little_endian(&self, items: &mut [u8]) {
        self.order.swap(&self.element, items);
    }

    /// The Zarr codecs of chunks that have their axes in `order`, and went through these codecs of numcodecs'.
    pub fn pipeline(&self, order: &[usize], codecs: &[Value]) -> Result<Pipeline> {
        let (zarray, mut element) = (json!({"filters": codecs}), self.element.clone());
        let mut pipeline = Pipeline::read_v2(&zarray, &mut element, self.order.clone(), order.len())?;
        pipeline.transpose(order);
        Ok(pipeline)
    }
}

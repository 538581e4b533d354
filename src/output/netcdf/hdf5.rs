//! The calls into the HDF5 library that differ by type, or between groups and datasets.

use rust_hdf5::{DatatypeMessage, H5Dataset, H5File, H5Group, H5Type, Hdf5Error, VarLenUnicode};
use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::error::{Error, Result};

use crate::conventions::netcdf::TypedValue;

pub(super) fn library_error(error: Hdf5Error) -> Error {
    Error::data(error.to_string())
}

/// Runs `$body` with `$type` as the Rust type of `$dtype`. Gives `None` for a type that NetCDF lacks.
macro_rules! for_type {
    ($dtype:expr, $type:ident, $body:expr) => {
        for_type!($dtype, $type, $body, Bool i8, Int8 i8, Int16 i16, Int32 i32, Int64 i64, UInt8 u8, UInt16 u16,
            UInt32 u32, UInt64 u64, Float32 f32, Float64 f64)
    };
    ($dtype:expr, $type:ident, $body:expr, $($name:ident $rust:ty),*) => {
        match $dtype {
            $(DType::$name => {
                type $type = $rust;
                Some($body)
            })*
            _ => None,
        }
    };
}

pub(super) fn number_type(dtype: DType) -> Option<DatatypeMessage> {
    for_type!(dtype, Number, Number::hdf5_type())
}

/// NetCDF's `char`, or `len` of them as one text.
pub(super) fn text_type(len: usize, is_ascii: bool) -> DatatypeMessage {
    DatatypeMessage::FixedString { size: len as u32, padding: 0, charset: u8::from(!is_ascii) }
}

/// What has attributes.
#[derive(Clone, Copy)]
pub(super) enum Owner<'a> {
    Root(&'a H5File),
    Group(&'a H5Group),
    Dataset(&'a H5Dataset),
}

impl Owner<'_> {
    pub fn set(self, key: &str, value: &TypedValue) -> Result<()> {
        let done = match value {
            TypedValue::Text(text) => {
                let bytes = if text.is_empty() { vec![0] } else { text.clone().into_bytes() };
                self.set_scalar(key, text_type(bytes.len(), text.is_ascii()), bytes)
            }
            TypedValue::Texts(texts) => self.set_texts(key, &Vec::from_iter(texts.iter().map(String::as_str))),
            TypedValue::Numbers(numbers) => {
                let (dtype, bytes) =
                    (numbers[0].dtype(), Vec::from_iter(numbers.iter().flat_map(|own| own.bytes().to_vec())));
                let done =
                    for_type!(dtype, Number, self.set_numbers::<Number>(key, &bytemuck::pod_collect_to_vec(&bytes)));
                done.ok_or_else(|| Error::usage(format!("NetCDF has no attributes of {dtype}")))?
            }
        };
        done.map_err(|error| library_error(error).at(format!("the attribute {key:?}")))
    }

    pub fn set_scalar(self, key: &str, datatype: DatatypeMessage, bytes: Vec<u8>) -> rust_hdf5::Result<()> {
        match self {
            Self::Root(file) => file.set_attr_typed(key, datatype, bytes),
            Self::Group(group) => group.set_attr_typed(key, datatype, bytes),
            Self::Dataset(dataset) => dataset.set_attr_typed(key, datatype, bytes),
        }
    }

    fn set_texts(self, key: &str, texts: &[&str]) -> rust_hdf5::Result<()> {
        match self {
            Self::Root(file) => file.set_attr_string_array(key, texts),
            Self::Group(group) => group.set_attr_string_array(key, texts),
            Self::Dataset(dataset) => {
                dataset.new_attr::<VarLenUnicode>().shape([texts.len() as u64]).create(key)?.write_string_array(texts)
            }
        }
    }

    pub fn set_numbers<T: H5Type>(self, key: &str, numbers: &[T]) -> rust_hdf5::Result<()> {
        match self {
            Self::Root(file) => file.set_attr_array_numeric(key, numbers),
            Self::Group(group) => group.set_attr_array_numeric(key, numbers),
            Self::Dataset(dataset) => {
                dataset.new_attr::<T>().shape([numbers.len() as u64]).create(key)?.write_array(numbers)
            }
        }
    }
}

//! Compressors of numbers that are read and never written: zfp and pcodec.

use bytemuck::Pod;
use serde_json::Value;
use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::error::{Error, Result, guarded};
use zfp_rs::{ZfpBitStream, ZfpConfig, ZfpFieldMut, ZfpHeaderMask, ZfpScalar, ZfpScalarType, ZfpStreamAlignment};

use super::corrupt;

const NAMES: [&str; 3] = ["zfp", "zfpy", "pcodec"];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Foreign {
    pub name: &'static str,
    pub config: Value,
    dtype: DType,
    /// The chunk's lengths from the fastest axis to the slowest. Only `zfp` needs them, as it has no header.
    lengths: Vec<usize>,
}

impl Foreign {
    /// The codec with this name. `None` if the name is not that of zfp or pcodec.
    pub fn new(name: &str, config: &Value, dtype: Option<DType>, shape: &[u64]) -> Option<Self> {
        let name = NAMES.into_iter().find(|known| name.rsplit('.').next() == Some(known))?;
        let lengths = shape.iter().rev().map(|&len| len as usize).collect();
        Some(Self { name, config: config.clone(), dtype: dtype?, lengths })
    }

    pub fn decode(&self, src: &[u8], dst: &mut [u8]) -> Result<()> {
        use DType::*;
        guarded(|| match (self.name, self.dtype) {
            ("pcodec", Int8) => pcodec::<i8>(src, dst),
            ("pcodec", Int16) => pcodec::<i16>(src, dst),
            ("pcodec", Int32) => pcodec::<i32>(src, dst),
            ("pcodec", Int64) => pcodec::<i64>(src, dst),
            ("pcodec", UInt8) => pcodec::<u8>(src, dst),
            ("pcodec", UInt16) => pcodec::<u16>(src, dst),
            ("pcodec", UInt32) => pcodec::<u32>(src, dst),
            ("pcodec", UInt64) => pcodec::<u64>(src, dst),
            ("pcodec", Float16) => pcodec::<half::f16>(src, dst),
            ("pcodec", Float32) => pcodec::<f32>(src, dst),
            ("pcodec", Float64) => pcodec::<f64>(src, dst),
            (_, Float32) => self.zfp::<f32>(ZfpScalarType::F32, src, dst),
            (_, Float64) => self.zfp::<f64>(ZfpScalarType::F64, src, dst),
            (_, Int32 | UInt32) => self.zfp::<i32>(ZfpScalarType::I32, src, dst),
            (_, Int64 | UInt64) => self.zfp::<i64>(ZfpScalarType::I64, src, dst),
            ("zfp", Int8 | UInt8 | Int16 | UInt16) => self.zfp_promoted(src, dst),
            (_, dtype) => Err(Error::data(format!("{dtype} is not supported"))),
        })
    }

    fn zfp<T: ZfpScalar + Pod>(&self, scalar: ZfpScalarType, src: &[u8], dst: &mut [u8]) -> Result<()> {
        let (mut stream, mut lengths) = (ZfpBitStream::from_bytes(src).map_err(corrupt)?, [0; 4]);
        let mut header_config = None;
        if self.name == "zfpy" {
            let header = stream.read_header(ZfpHeaderMask::FULL).map_err(corrupt)?;
            let field = header.metadata.filter(|field| field.scalar_type == scalar);
            (lengths, header_config) = (field.ok_or_else(|| corrupt("it holds another type"))?.dims, header.config);
        } else {
            let room =
                lengths.get_mut(..self.lengths.len()).ok_or_else(|| Error::data("zfp has at most 4 dimensions"))?;
            room.copy_from_slice(&self.lengths);
            lengths[0] = lengths[0].max(1);
        }
        let mut values = vec![T::zeroed(); dst.len() / size_of::<T>()];
        if lengths.iter().try_fold(1usize, |count, &len| count.checked_mul(len.max(1))) != Some(values.len()) {
            return Err(corrupt("it has another shape"));
        }
        let mut field = ZfpFieldMut::new(&mut values, lengths).map_err(corrupt)?;
        let config = header_config.map_or_else(|| self.zfp_config(scalar, &field), Ok)?;
        // The stream gives zeros past its end, so only the count of bytes read shows a chunk that is cut short.
        if stream.decompress(&config, &mut field).map_err(corrupt)? > src.len().next_multiple_of(8) {
            return Err(super::truncated());
        }
        dst.copy_from_slice(bytemuck::cast_slice(&values));
        Ok(())
    }

    fn zfp_config(&self, scalar: ZfpScalarType, field: &ZfpFieldMut) -> Result<ZfpConfig> {
        let number = |key: &str| self.config[key].as_f64().ok_or_else(|| Error::data(format!("{key} is not a number")));
        let invalid = |error| Error::data(format!("its settings are not valid: {error}"));
        match self.config["mode"].as_str() {
            Some("reversible") => Ok(ZfpConfig::reversible()),
            Some("fixed_accuracy") => Ok(ZfpConfig::fixed_accuracy(number("tolerance")?)),
            Some("fixed_precision") => Ok(ZfpConfig::fixed_precision(number("precision")? as u32)),
            Some("fixed_rate") => {
                ZfpConfig::fixed_rate(number("rate")?, scalar, field.dimensionality(), ZfpStreamAlignment::Unaligned)
                    .map_err(invalid)
            }
            Some("expert") => {
                let [least, most, precision] =
                    [number("minbits")?, number("maxbits")?, number("maxprec")?].map(|bits| bits as u32);
                ZfpConfig::expert(least, most, precision, number("minexp")? as i32).map_err(invalid)
            }
            _ => Err(Error::data("its mode is not supported")),
        }
    }

    /// Decodes narrow integers, which zfp holds in the top bits of an `int32`, with unsigned ones moved to lie around
    /// zero.
    fn zfp_promoted(&self, src: &[u8], dst: &mut [u8]) -> Result<()> {
        let (size, bits) = (self.dtype.size(), self.dtype.bits());
        let mut wide = vec![0i32; dst.len() / size];
        self.zfp::<i32>(ZfpScalarType::I32, src, bytemuck::cast_slice_mut(&mut wide))?;
        let (half, is_signed) = (1 << (bits - 1), self.dtype.is_signed_integer());
        for (item, value) in dst.chunks_exact_mut(size).zip(wide) {
            let value = (value >> (31 - bits)).clamp(-half, half - 1) + if is_signed { 0 } else { half };
            item.copy_from_slice(&value.to_le_bytes()[..size]);
        }
        Ok(())
    }
}

fn pcodec<T: pco::data_types::Number + Pod>(src: &[u8], dst: &mut [u8]) -> Result<()> {
    let mut values = vec![T::zeroed(); dst.len() / size_of::<T>()];
    let progress = pco::standalone::simple_decompress_into(src, &mut values).map_err(corrupt)?;
    if !progress.finished || progress.n_processed != values.len() {
        return Err(corrupt("it holds another number of values"));
    }
    dst.copy_from_slice(bytemuck::cast_slice(&values));
    Ok(())
}

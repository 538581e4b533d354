//! From a strip's or a tile's bytes to its pixels.

use std::io::Cursor;

use lerc_core::PixelData;
use serde_json::{Value, json};
use tiff_reader::{ByteOrder, filters};
use zarr_convert_kernels::dtype::{DType, Number, Scalar};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{Buffer, Isa, prefix_sums};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use super::library_error;
use super::page::{Compression, PageFormat};
use crate::source::file::{Decoder, Extent, Workspace};
use crate::source::jpeg2000;
use crate::zarr::format::{Coder, Compressor};

const PACKBITS: u16 = 32773;

fn corrupt(why: impl std::fmt::Display) -> Error {
    Error::data(format!("the chunk is corrupt: {why}"))
}

pub(super) struct BlockDecoder {
    pub format: PageFormat,
    /// The axes of the array along which the rows and the samples run.
    pub row_axis: usize,
    pub sample_axis: Option<usize>,
    /// How to unpack samples that one scale and offset do not describe, and so are read as `float64`.
    pub unpacking: Option<Unpacking>,
}

pub(super) enum Unpacking {
    /// Each band's scale and offset, and its stored value that is missing.
    Bands(Vec<((f64, f64), Option<Scalar>)>),
    /// The integers as floats of this type, which has NaN for what is missing.
    Float(DType),
    /// The value of each integer of 8 or 16 bits.
    Table(Vec<f64>),
}

impl BlockDecoder {
    /// Decompresses one block, and returns the length written.
    fn decompress(&self, coder: &mut Coder, src: &[u8], spare: &mut Buffer, dst: &mut [u8]) -> Result<usize> {
        let copied = |bytes: &[u8], dst: &mut [u8]| {
            dst.get_mut(..bytes.len()).ok_or_else(|| corrupt("it is too long"))?.copy_from_slice(bytes);
            Ok(bytes.len())
        };
        match self.format.compression {
            Compression::None => copied(&src[..src.len().min(dst.len())], dst),
            Compression::Deflate => coder.expand(Compressor::Zlib, src, dst),
            Compression::Zstd => coder.expand(Compressor::Zstd, src, dst),
            Compression::PackBits => {
                copied(&filters::decompress(PACKBITS, src, 0, None, dst.len()).map_err(library_error)?, dst)
            }
            Compression::Lzw => lzw(src, dst),
            Compression::Jpeg => self.jpeg(src, dst),
            Compression::Webp => self.webp(src, dst),
            Compression::Jpeg2000 => self.jpeg2000(src, dst),
            Compression::Ccitt(code, options) => {
                super::ccitt::decode(code, options, self.format.block[1] as u32, src, dst)
            }
            Compression::Lerc(0) => self.lerc(src, dst),
            Compression::Lerc(outer) => {
                spare.resize(2 * dst.len() + 1024)?;
                let len = coder.expand(if outer == 1 { Compressor::Zlib } else { Compressor::Zstd }, src, spare)?;
                self.lerc(&spare[..len], dst)
            }
        }
    }

    /// The bytes of an image of this size, if it is a block or the first rows of one.
    fn image_len(&self, (columns, rows): (usize, usize), samples: usize) -> Result<usize> {
        let format = &self.format;
        if columns as u64 != format.block[1]
            || rows as u64 > format.block[0]
            || samples as u64 != format.samples_in_block()
        {
            return Err(corrupt(format!("it holds {rows} by {columns} pixels of {samples} samples")));
        }
        Ok(rows * format.row_bytes() as usize)
    }

    fn jpeg(&self, src: &[u8], dst: &mut [u8]) -> Result<usize> {
        if self.format.bits != 8 {
            return Err(Error::data("JPEG is read only with 8 bits"));
        }
        // The shared tables are a stream of their own: its end and the block's start are left out.
        let stream = match self.format.jpeg_tables.strip_suffix(&[0xff, 0xd9]) {
            Some(tables) => [tables, src.get(2..).unwrap_or_default()].concat(),
            None => src.to_vec(),
        };
        let options = DecoderOptions::default().set_max_width(1 << 16).set_max_height(1 << 16).set_strict_mode(true);
        // Strict mode refuses a header with two components, so it starts after the header.
        let lenient = options.set_strict_mode(self.format.samples_in_block() != 2);
        let mut probe = JpegDecoder::new_with_options(Cursor::new(&stream), lenient);
        probe.decode_headers().map_err(corrupt)?;
        let (Some(size), Some(own)) = (probe.dimensions(), probe.input_colorspace()) else {
            return Err(corrupt("it has no header"));
        };
        // TIFF says what the components mean, and the decoder's guess does not count. But JFIF is always YCbCr, and some
        // scanners of slides call it RGB.
        let is_ycbcr = self.format.is_ycbcr || src.get(6..11) == Some(b"JFIF\0");
        let colours = if is_ycbcr && own == ColorSpace::YCbCr { ColorSpace::RGB } else { own };
        let len = self.image_len(size, colours.num_components())?;
        let mut decoder = JpegDecoder::new_with_options(Cursor::new(&stream), lenient.jpeg_set_out_colorspace(colours));
        decoder.decode_headers().map_err(corrupt)?;
        decoder.set_options(options.jpeg_set_out_colorspace(colours));
        decoder.decode_into(&mut dst[..len]).map_err(corrupt).map(|()| len)
    }

    fn jpeg2000(&self, src: &[u8], dst: &mut [u8]) -> Result<usize> {
        let (format, item) = (&self.format, self.format.item() as usize);
        let alone =
            (!format.jpeg_tables.is_empty()).then(|| jpeg2000::tile_alone(&format.jpeg_tables, src)).transpose()?;
        // The tiles of a JPEG 2000 file end with its image, while those of a TIFF are whole.
        let fits = |[columns, rows]: [u64; 2], samples: usize| {
            (columns == format.block[1] || (alone.is_some() && columns < format.block[1]))
                && rows <= format.block[0]
                && samples as u64 == format.samples_in_block()
        };
        let mut image = jpeg2000::decode(alone.as_deref().unwrap_or(src), fits)?;
        let (pixel, row_bytes) = (item * image.components.len(), format.row_bytes() as usize);
        // As in GDAL, an alpha of one bit beside colours of eight is 0 or 255.
        if let [(8, _), (8, _), (8, _), (1, alpha)] = &mut image.components[..] {
            alpha.iter_mut().for_each(|value| *value *= 255);
        }
        for (sample, (bits, samples)) in image.components.iter().enumerate() {
            if u64::from(*bits) > format.bits {
                return Err(corrupt("it holds another type"));
            }
            for (row, values) in dst.chunks_exact_mut(row_bytes).zip(samples.chunks_exact(image.columns)) {
                let pairs = row[sample * item..].chunks_mut(pixel).zip(values);
                match item {
                    1 => pairs.for_each(|(to, &value)| to[0] = value as u8),
                    2 => pairs.for_each(|(to, &value)| to[..2].copy_from_slice(&(value as u16).to_le_bytes())),
                    _ => pairs.for_each(|(to, value)| to[..4].copy_from_slice(&value.to_le_bytes())),
                }
            }
        }
        Ok(image.components[0].1.len() / image.columns * row_bytes)
    }

    fn webp(&self, src: &[u8], dst: &mut [u8]) -> Result<usize> {
        let mut decoder = image_webp::WebPDecoder::new(Cursor::new(src)).map_err(corrupt)?;
        let ((columns, rows), own) = (decoder.dimensions(), 3 + usize::from(decoder.has_alpha()));
        let wanted = (self.format.samples_in_block() as usize).clamp(3, 4);
        let len = self.image_len((columns as usize, rows as usize), wanted)?;
        let mut pixels = vec![0; columns as usize * rows as usize * own];
        decoder.read_image(&mut pixels).map_err(corrupt)?;
        // The encoder leaves out an alpha channel that is all opaque.
        for (to, from) in dst[..len].chunks_exact_mut(wanted).zip(pixels.chunks_exact(own)) {
            to.iter_mut().zip(from.iter().chain([&u8::MAX])).for_each(|(to, from)| *to = *from);
        }
        Ok(len)
    }

    fn lerc(&self, src: &[u8], dst: &mut [u8]) -> Result<usize> {
        let info = lerc_reader::inspect_first(src).map_err(corrupt)?;
        let (item, samples) = (self.format.item() as usize, self.format.samples_in_block() as usize);
        if info.data_type.byte_len() != item {
            return Err(corrupt("it holds another type"));
        }
        if info.depth == 1 && samples > 1 && lerc_reader::get_band_count(src).map_err(corrupt)? == samples {
            let len = self.image_len((info.width as usize, info.height as usize), samples)?;
            return self.lerc_bands(src, &mut dst[..len]).map(|()| len);
        }
        if info.remaining_band_count > 0 {
            return Err(corrupt("it holds several LERC bands"));
        }
        // libtiff stores an alpha band that is all 0 or 255 as the mask.
        let is_alpha_masked = item == 1 && samples > 1 && info.depth as usize == samples - 1;
        let len = self.image_len(
            (info.width as usize, info.height as usize),
            info.depth as usize + usize::from(is_alpha_masked),
        )?;
        let decoded = lerc_reader::decode_first(src).map_err(corrupt)?;
        if is_alpha_masked {
            let PixelData::U8(colours) = &decoded.pixels else { return Err(corrupt("it holds another type")) };
            for (n, (pixel, colour)) in
                dst[..len].chunks_exact_mut(samples).zip(colours.chunks_exact(samples - 1)).enumerate()
            {
                pixel[..samples - 1].copy_from_slice(colour);
                pixel[samples - 1] = if decoded.mask.as_ref().is_none_or(|mask| mask[n] != 0) { u8::MAX } else { 0 };
            }
            return Ok(len);
        }
        dst[..len].copy_from_slice(lerc_bytes(&decoded.pixels));
        // libtiff masks the NaNs of a float image.
        if let Some(mask) = decoded.mask
            && let Some(nan) = self.format.stored.element.dtype().and_then(Scalar::nan)
        {
            let hidden = dst[..len].chunks_exact_mut(item * samples).zip(mask).filter(|(_, is_valid)| *is_valid == 0);
            hidden.for_each(|(pixel, _)| zarr_convert_kernels::kernel::fill(pixel, nan.bytes()));
        }
        Ok(len)
    }

    /// Interleaves a LERC band for each sample. libtiff writes those where the samples have their NaNs apart.
    fn lerc_bands(&self, src: &[u8], dst: &mut [u8]) -> Result<()> {
        let (item, samples) = (self.format.item() as usize, self.format.samples_in_block() as usize);
        let decoded = lerc_reader::decode_band_set(src).map_err(corrupt)?;
        let nan = self.format.stored.element.dtype().and_then(Scalar::nan);
        for (sample, (band, mask)) in decoded.bands().iter().zip(decoded.band_masks()).enumerate() {
            let values = lerc_bytes(band);
            if values.len() * samples != dst.len() {
                return Err(corrupt("its LERC bands differ in size or type"));
            }
            for (n, (pixel, value)) in dst.chunks_exact_mut(item * samples).zip(values.chunks_exact(item)).enumerate() {
                let hidden = nan.as_ref().filter(|_| mask.as_ref().is_some_and(|mask| mask.get(n) == Some(&0)));
                pixel[sample * item..][..item].copy_from_slice(hidden.map_or(value, |nan| nan.bytes()));
            }
        }
        Ok(())
    }

    /// Widens one stored row to whole elements, and undoes its predictor.
    fn widen(&self, stored: &mut [u8], row: &mut [u8]) -> Result<()> {
        let format = &self.format;
        let (bits, item, samples) = (format.bits as usize, format.item() as usize, format.samples_in_block() as usize);
        let is_big = format.byte_order == ByteOrder::BigEndian;
        if format.is_complex_integer {
            // libtiff's predictor swaps and sums both parts as one integer.
            let word = if format.predictor == 2 { bits / 8 } else { bits / 16 };
            stored.chunks_exact_mut(word).filter(|_| is_big).for_each(<[u8]>::reverse);
            if format.predictor == 2 {
                prefix_sums(Isa::detect()?, word, samples, stored);
            }
            integers_to_floats(stored, bits / 16, row);
            return Ok(());
        }
        // GDAL packs 24 bits like any odd width, and libtiff then swaps them in a big-endian file.
        if bits == 24 && is_big {
            stored.chunks_exact_mut(3).for_each(<[u8]>::reverse);
        }
        unpack_bits(stored, bits, item, row);
        if format.predictor == 2 {
            prefix_sums(Isa::detect()?, item, samples, row);
            // Differences wrap at the stored width.
            let kept = ((1u64 << bits) - 1).to_le_bytes();
            row.iter_mut().zip(kept[..item].iter().cycle()).for_each(|(byte, kept)| *byte &= kept);
        }
        Ok(())
    }

    /// Fills `out` with the samples of the block whose first row is `first_row`.
    fn pixels(
        &self,
        first_row: u64,
        encoded: &[u8],
        coder: &mut Coder,
        spare: &mut Buffer,
        out: &mut [u8],
    ) -> Result<()> {
        let format = &self.format;
        let (row_bytes, item, samples) =
            (format.row_bytes() as usize, format.item() as usize, format.samples_in_block() as usize);
        let reversed: Vec<u8> =
            encoded.iter().take_while(|_| format.is_bit_reversed).map(|byte| byte.reverse_bits()).collect();
        let encoded = if format.is_bit_reversed { &reversed } else { encoded };
        let rows = match format.depth[1] {
            1 => format.chunk_rows().min(format.shape[0] - first_row),
            planes => planes * format.block[0],
        } as usize;
        // A fax has no count of its rows.
        let room = if matches!(format.compression, Compression::Ccitt(..)) { rows * row_bytes } else { out.len() };
        if self.decompress(coder, encoded, spare, &mut out[..room])? < rows * row_bytes {
            return Err(Error::data("the chunk is truncated"));
        }
        if format.bits != 8 * item as u64 {
            let mut packed = out[..rows * row_bytes].to_vec();
            let rows = out.chunks_exact_mut(format.block[1] as usize * samples * item);
            return rows.zip(packed.chunks_exact_mut(row_bytes)).try_for_each(|(row, packed)| self.widen(packed, row));
        }
        let used = &mut out[..rows * row_bytes];
        if format.predictor == 3 {
            let undo = |row| {
                filters::fix_endianness_and_predict(row, format.bits as u16, samples as u16, format.byte_order, 3)
            };
            return used.chunks_exact_mut(row_bytes).try_for_each(undo).map_err(library_error);
        }
        format.stored.to_little_endian(used);
        for row in used.chunks_exact_mut(row_bytes).filter(|_| format.predictor == 2) {
            prefix_sums(Isa::detect()?, item, samples, row);
        }
        Ok(())
    }
}

fn lerc_bytes(pixels: &PixelData) -> &[u8] {
    match pixels {
        PixelData::I8(values) => bytemuck::cast_slice(values),
        PixelData::U8(values) => values,
        PixelData::I16(values) => bytemuck::cast_slice(values),
        PixelData::U16(values) => bytemuck::cast_slice(values),
        PixelData::I32(values) => bytemuck::cast_slice(values),
        PixelData::U32(values) => bytemuck::cast_slice(values),
        PixelData::F32(values) => bytemuck::cast_slice(values),
        PixelData::F64(values) => bytemuck::cast_slice(values),
    }
}

/// Converts little-endian signed integers of 2 or 4 bytes to floats of twice that size, which hold them exactly.
fn integers_to_floats(integers: &[u8], size: usize, floats: &mut [u8]) {
    if size == 2 {
        for (to, from) in floats.as_chunks_mut().0.iter_mut().zip(integers.as_chunks().0) {
            *to = f32::from(i16::from_le_bytes(*from)).to_le_bytes();
        }
    } else {
        for (to, from) in floats.as_chunks_mut().0.iter_mut().zip(integers.as_chunks().0) {
            *to = f64::from(i32::from_le_bytes(*from)).to_le_bytes();
        }
    }
}

/// Decodes LZW. Some writers leave out the end code, so decoding stops at the end of `dst` or of the input.
fn lzw(mut src: &[u8], dst: &mut [u8]) -> Result<usize> {
    let (mut decoder, mut len) = (weezl::decode::Decoder::with_tiff_size_switch(weezl::BitOrder::Msb, 8), 0);
    while len < dst.len() {
        let step = decoder.decode_bytes(src, &mut dst[len..]);
        (src, len) = (&src[step.consumed_in..], len + step.consumed_out);
        if len < dst.len()
            && (matches!(step.status.map_err(corrupt)?, weezl::LzwStatus::Done)
                || step.consumed_in + step.consumed_out == 0)
        {
            break;
        }
    }
    Ok(len)
}

/// Unpacks samples of an odd width, which follow each other with no gaps, the highest bit first.
fn unpack_bits(packed: &[u8], bits: usize, item: usize, row: &mut [u8]) {
    let (mut bytes, mut held, mut count) = (packed.iter(), 0u64, 0);
    for sample in row.chunks_exact_mut(item) {
        while count < bits {
            (held, count) = (held << 8 | u64::from(bytes.next().copied().unwrap_or(0)), count + 8);
        }
        count -= bits;
        sample.copy_from_slice(&(held >> count & ((1 << bits) - 1)).to_le_bytes()[..item]);
    }
}

impl Decoder for BlockDecoder {
    fn decode(&self, chunk: &[u64], _: &Extent, encoded: &[u8], work: Workspace, out: &mut [u8]) -> Result<()> {
        let (Workspace { coder, spare: [stored, spare] }, format) = (work, &self.format);
        let first_row = chunk[self.row_axis] * format.chunk_rows();
        let (Some(unpacking), Some(dtype)) = (&self.unpacking, format.stored.element.dtype()) else {
            return self.pixels(first_row, encoded, coder, spare, out);
        };
        stored.resize(out.len() / unpacking.dtype().size() * dtype.size())?;
        self.pixels(first_row, encoded, coder, spare, stored)?;
        let bands = match unpacking {
            Unpacking::Bands(bands) => bands,
            Unpacking::Float(float) => {
                for (to, from) in out.chunks_exact_mut(float.size()).zip(stored.chunks_exact(dtype.size())) {
                    let value = Scalar::from_bytes(dtype, from).number().to_f64();
                    match float {
                        DType::Float32 => to.copy_from_slice(&(value as f32).to_le_bytes()),
                        _ => to.copy_from_slice(&value.to_le_bytes()),
                    }
                }
                return Ok(());
            }
            Unpacking::Table(values) => {
                for (to, from) in out.as_chunks_mut().0.iter_mut().zip(stored.chunks_exact(dtype.size())) {
                    *to = values[from.iter().rfold(0, |level, &byte| level << 8 | usize::from(byte))].to_le_bytes();
                }
                return Ok(());
            }
        };
        let bands = bands
            .iter()
            .skip(self.sample_axis.map_or(0, |axis| chunk[axis] as usize))
            .take(format.samples_in_block() as usize);
        for ((to, from), ((scale, offset), nodata)) in
            out.chunks_exact_mut(size_of::<f64>()).zip(stored.chunks_exact(dtype.size())).zip(bands.cycle())
        {
            let number = Scalar::from_bytes(dtype, from).number();
            let is_missing = nodata.is_some_and(|nodata| Number::same(nodata.number(), number));
            to.copy_from_slice(&if is_missing { f64::NAN } else { number.to_f64() * scale + offset }.to_le_bytes());
        }
        Ok(())
    }

    fn memory(&self, chunk_bytes: u64) -> u64 {
        let copies = match self.format.compression {
            Compression::Lerc(_) => 12,
            Compression::Jpeg2000 => jpeg2000::WORK_BYTES_PER_SAMPLE / self.format.item() + 2,
            Compression::Jpeg | Compression::Webp | Compression::PackBits => 4,
            _ => u64::from(self.format.bits != 8 * self.format.item() || self.format.is_bit_reversed),
        };
        chunk_bytes.saturating_mul(copies + u64::from(self.unpacking.is_some())).saturating_add(256 << 10)
    }

    fn name(&self) -> String {
        let name = match self.format.compression {
            Compression::Lerc(_) => "lerc".to_owned(),
            Compression::Ccitt(..) => "ccitt".to_owned(),
            other => format!("{other:?}").to_lowercase(),
        };
        if self.format.predictor == 1 { name } else { format!("predictor {} + {name}", self.format.predictor) }
    }

    fn as_codecs(&self) -> Result<Vec<Value>, String> {
        let format = &self.format;
        let id = match format.compression {
            Compression::None => return Ok(Vec::new()),
            Compression::Deflate if format.predictor == 1 => "zlib",
            Compression::Zstd if format.predictor == 1 => "zstd",
            Compression::Jpeg2000 => return Err("it lacks JPEG 2000".to_owned()),
            _ => return Err(format!("it lacks TIFF's {}", self.name())),
        };
        if format.bits != 8 * format.item() || format.is_bit_reversed || self.unpacking.is_some() {
            return Err("their samples have to be unpacked".to_owned());
        }
        if !format.is_tiled && !format.shape[0].is_multiple_of(format.block[0]) {
            return Err("the last strip is shorter than the others".to_owned());
        }
        Ok(vec![json!({"id": id})])
    }
}

impl Unpacking {
    /// The type of the unpacked values.
    pub fn dtype(&self) -> DType {
        if let Self::Float(float) = self { *float } else { DType::Float64 }
    }
}

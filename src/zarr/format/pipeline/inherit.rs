//! What an output keeps of its input's codecs.

use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::error::{Error, Result};

use super::settings::CodecInput;
use super::{Nested, Pipeline, Serializer};
use crate::zarr::format::codec::{Codec, Filter, FilterKind, PackBits, Wire};
use crate::zarr::format::element::{ByteOrder, ElementType, Fixed, is_narrow};
use crate::zarr::format::meta::product;
use crate::zarr::format::{ArrayMeta, Format};

impl Pipeline {
    /// The very same encoding in `format`, so that chunks move without being decoded.
    pub fn carried(&self, meta: &ArrayMeta, format: Format) -> Option<Self> {
        let is_foreign = self.codecs.iter().any(|codec| matches!(codec, Codec::Foreign(_)));
        (self.nested().is_none()
            && !is_foreign
            && (format == meta.format || self.is_portable_in(&meta.element, format)))
        .then(|| self.clone())
    }

    /// The codecs that write more chunks for an array that has these. `None` if one is only read. `bitround` is left
    /// out, because decoding it does nothing, and so readers get the new values with all their bits.
    pub fn for_more_chunks(&self) -> Option<Self> {
        let codecs = Vec::from_iter(self.codecs.iter().filter(|codec| codec.kept_bits().is_none()).cloned());
        (self.nested().is_none() && !codecs.iter().any(Codec::is_lossy)).then(|| Self { codecs, ..self.clone() })
    }

    /// The mantissa bits that a `bitround` codec keeps.
    pub fn kept_bits(&self) -> Option<u32> {
        self.codecs.iter().find_map(Codec::kept_bits)
    }

    /// The codecs for chunks that are encoded afresh. They never change a value.
    pub fn rewritten(
        &self,
        from: &ElementType,
        to: &ElementType,
        chunks: &[u64],
        same_values: bool,
        format: Format,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        if to.is_opaque() {
            return if format == Format::V2 { Ok(self.clone()) } else { Err(opaque_error()) };
        }
        let mut pipeline = Self::plain_for(to);
        pipeline.order = self.order.clone().filter(|order| order.len() == chunks.len());

        if let Some(nested) = self.nested() {
            let shape = pipeline.arrange(chunks);
            let divides =
                shape.len() == nested.chunks.len() && shape.iter().zip(&nested.chunks).all(|(a, b)| a % b == 0);
            match to.size() {
                Some(size) if divides && format == Format::V3 => {
                    let codecs = nested.codecs.rewritten(from, to, &nested.chunks, same_values, format, warnings)?;
                    let chunk_bytes = product(&nested.chunks).saturating_mul(size as u64);
                    pipeline.serializer = Serializer::Shard(Box::new(Nested { codecs, chunk_bytes, ..nested.clone() }));
                }
                _ => return self.flattened(nested).rewritten(from, to, chunks, same_values, format, warnings),
            }
        }
        if format == Format::V2 && pipeline.order.take_if(|order| !order.iter().rev().is_sorted()).is_some() {
            warnings.push("the codec transpose is dropped: Zarr v2 has only C and F order".into());
        }

        let was_packed = matches!(self.codecs.first(), Some(Codec::PackBits(_)));
        let mut unchanged = same_values && from == to;
        for (index, codec) in self.codecs.iter().enumerate() {
            let is_first = index == 0;
            let kept = match codec {
                Codec::Foreign(_) => {
                    warnings.push(format!("the codec {} is only read, so zstd takes its place", codec.name()));
                    Ok(Some(Codec::Zstd { level: 3, checksum: false }))
                }
                _ if codec.is_lossy() => Err("it would change the values"),
                Codec::Filter(filter) if is_first && unchanged && to.dtype() == Some(filter.decoded.dtype) => {
                    let wire = Wire::new(filter.decoded.dtype, false);
                    Ok(Some(Codec::Filter(Filter { decoded: wire, encoded: wire, ..filter.clone() })))
                }
                Codec::Filter(_) => Err("it is bound to the old values"),
                Codec::PackBools => Ok((is_first && to.dtype() == Some(DType::Bool)).then_some(codec.clone())),
                Codec::PackBits(_) if format == Format::V2 && from == to => Err("Zarr v2 does not have it"),
                Codec::PackBits(_) => Ok((is_first && from == to).then_some(codec.clone())),
                _ => Ok(Some(codec.clone())),
            };
            unchanged &= matches!(kept, Ok(Some(_)));
            match kept {
                Ok(kept) => pipeline.codecs.extend(kept),
                Err(why) => warnings.push(format!("the codec {} is dropped: {why}", codec.name())),
            }
        }
        if (from != to || was_packed) && pipeline.nested().is_none() {
            pipeline.pack_narrow(to, format);
        }
        if !unchanged {
            pipeline.follow_type(to);
        }
        while let Some(index) = pipeline.uneven_shuffle(to, chunks) {
            pipeline.codecs.remove(index);
            warnings.push("the codec shuffle is dropped: its element size does not divide the new chunks".into());
        }
        Ok(pipeline)
    }

    pub fn plain_for(element: &ElementType) -> Self {
        Self {
            serializer: if element.size().is_some() { Self::plain().serializer } else { Serializer::Items },
            ..Self::plain()
        }
    }

    /// Whether `format` can express this pipeline in a way that its readers agree on.
    pub(super) fn is_portable_in(&self, element: &ElementType, format: Format) -> bool {
        if format == Format::V2 {
            return self.write_v2(element).is_some();
        }
        // zarr-python ignores v3's byte order in a structure, and gives filters the bytes unswapped.
        let big_structure =
            matches!(element, ElementType::Fixed(Fixed::Struct(_))) && *self.byte_order() != ByteOrder::Little;
        let mut input = CodecInput::of(element, false);
        let typed = self.codecs.iter().all(|codec| {
            let given = input.wire;
            input = input.after(codec);
            match codec {
                // zarr-python also takes the result of `quantize` to have the type that went in.
                Codec::Filter(filter) if matches!(filter.kind, FilterKind::Quantize { .. }) => {
                    given == Some(filter.decoded) && filter.encoded == filter.decoded
                }
                Codec::Filter(filter) => given == Some(filter.decoded) && !filter.encoded.big,
                Codec::PackBools => given.is_some_and(|wire| wire.dtype == DType::Bool),
                _ => true,
            }
        });
        typed && !big_structure && self.write_v3(element).is_some()
    }

    /// Puts `packbits` in front for a type narrower than a byte.
    fn pack_narrow(&mut self, element: &ElementType, format: Format) {
        let packed = matches!(self.codecs.first(), Some(Codec::PackBits(_)));
        if let Some(dtype) = element.dtype().filter(|&dtype| is_narrow(dtype) && format == Format::V3 && !packed) {
            self.codecs.insert(0, Codec::PackBits(PackBits::whole(dtype)));
        }
    }

    /// The first `shuffle` that numcodecs would refuse, because it is not given whole elements.
    pub(super) fn uneven_shuffle(&self, element: &ElementType, chunks: &[u64]) -> Option<usize> {
        let decoded = product(chunks).saturating_mul(element.size().unwrap_or(1) as u64);
        self.codecs.iter().enumerate().position(|(index, codec)| {
            let size = self.size_before(index, decoded);
            matches!(*codec, Codec::Shuffle(item @ 2..) if !size.exact || !size.len.is_multiple_of(item as u64))
        })
    }

    fn follow_type(&mut self, element: &ElementType) {
        let mut input = CodecInput::of(element, false);
        for codec in &mut self.codecs {
            match codec {
                Codec::Blosc(blosc) => blosc.typesize = input.item,
                Codec::Shuffle(item) => *item = input.item,
                _ => input = input.after(codec),
            }
        }
    }

    /// The codecs within a shard and those around it, without the shard.
    fn flattened(&self, nested: &Nested) -> Self {
        let mut flat = Self { order: self.order.clone(), ..nested.codecs.clone() };
        flat.transpose(&nested.codecs.order(nested.chunks.len()));
        flat.codecs.extend(self.codecs.iter().cloned());
        flat
    }
}

impl Codec {
    fn kept_bits(&self) -> Option<u32> {
        let Self::Filter(Filter { kind: FilterKind::BitRound { keepbits }, decoded, encoded }) = self else {
            return None;
        };
        keepbits.as_u64().and_then(|bits| bits.try_into().ok()).filter(|_| decoded == encoded)
    }
}

pub(super) fn opaque_error() -> Error {
    Error::usage("an array of Python objects can only be copied as it is, in Zarr v2; leave it out with --var")
}

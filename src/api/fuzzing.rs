//! What the fuzz targets call. Any input may be refused, and none may panic.
#![allow(missing_docs)]

use std::io::Read;

use ndarray::{ArrayD, arr0, array};
use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::kernel::Buffer;

use crate::conventions::{cf, crs, georeference, multiscales, ome};
use crate::dataset::GridCut;
use crate::expr::{AxisMap, Expression};
use crate::source::{self, OpenOptions, Sources};
use crate::store::{Address, ByteRange, Depth, Opener, without_secrets};
use crate::zarr::format::{ArrayMeta, BlockReader, Coder, Format, has_blocks, json};
use crate::zarr::{ChunkReader, Group};
use crate::{Job, Options, evaluate};

/// Fuzzes the parser, the compiler and the kernels, and gives the same text as the value of a flag.
pub fn expression(data: &[u8]) {
    let Ok(text) = str::from_utf8(data) else { return };
    let flags = [
        "--select",
        "--chunks",
        "--shards",
        "--codec",
        "--pack",
        "--rescale",
        "--part",
        "--nodata",
        "--max-memory",
        "--input",
    ];
    Job::from_args(["in", "out", "--expr=a", "--dtype=i16", &format!("{}={text}", flags[data.len() % flags.len()])])
        .ok();
    if Expression::parse(text).is_err() {
        return;
    }
    let (a, b, c, d) =
        (array![[0u8, 1, 255], [2, 3, 4]], array![i64::MIN, 0, i64::MAX], array![[f32::NAN], [-1.5]], arr0(u64::MAX));
    let operands = [("a", a.view().into()), ("b", b.view().into()), ("c", c.view().into()), ("d", d.view().into())];
    let options = Options { numpy: data.len() % 2 == 1, ..Options::default() };
    for shape in [&[2, 3][..], &[3], &[2], &[2, 1], &[]] {
        evaluate(text, &operands, ArrayD::<f64>::zeros(shape).view_mut(), &options).ok();
    }
}

fn array(text: &[u8]) -> Option<ArrayMeta> {
    let document = json::parse(text).ok()?;
    let attributes = document["attributes"].as_object().cloned().unwrap_or_default();
    ArrayMeta::from_v3(&document).or_else(|_| ArrayMeta::from_v2(&document, attributes)).ok()
}

/// Fuzzes JSON, array metadata of both formats, and the conventions in attributes.
pub fn metadata(data: &[u8]) {
    let Ok(document) = json::parse(data) else { return };
    assert!(json::parse(&json::to_bytes(&document)).is_ok());
    let attributes = document["attributes"].as_object().cloned().unwrap_or_default();
    let mut group =
        Group { path: String::new(), format: Format::V3, attributes: attributes.into(), is_consolidated: false };
    let levels = ome::levels(std::slice::from_ref(&group));
    let picks = [crate::expr::Pick::At(0), crate::expr::Pick::all(3), crate::expr::Pick::all(3)];
    ome::select(&mut group, |path| Some((levels.get(path)?.channel_axis, &picks[..]))).ok();
    ome::translate(&mut group, Format::V2).and_then(|()| ome::translate(&mut group, Format::V3)).ok();
    let plane = GridCut { offset: [0.0; 2], taken: [(AxisMap::IDENTITY, 2); 2], transform: None, is_node: false };
    georeference::cut_group(&mut group.attributes, plane).ok();
    multiscales::select(&mut group.attributes, "", |_| Some(plane)).ok();
    assert!(crs::read(&group.attributes).is_none_or(|crs| !crs.to_string().is_empty()));
    let Some(meta) = array(data) else { return };
    cf::read(&meta, meta.element.dtype().unwrap_or(DType::Int8), false).ok();
    meta.documents().ok();
    meta.codecs.stored_limit(meta.chunk_bytes());
    for format in [Format::V2, Format::V3] {
        meta.codecs.carried(&meta, format);
        meta.codecs.rewritten(&meta.element, &meta.element, &meta.chunks, true, format, &mut Vec::new()).ok();
    }
}

/// Fuzzes codecs. The input is an array's metadata, a zero byte, and a stored chunk or shard index. What decodes must
/// also encode and come back.
pub fn chunk(data: &[u8]) {
    let Some(split) = data.iter().position(|&byte| byte == 0) else { return };
    let (Some(meta), stored) = (array(&data[..split]), &data[split + 1..]) else { return };
    if meta.chunk_bytes() > 1 << 18 || meta.chunks_per_object() > 1 << 12 {
        return;
    }
    let coder = &mut Coder::default();
    if let Some(shards) = &meta.shards {
        let index = &stored[stored.len().saturating_sub(shards.index_len(meta.chunks_per_object()) as usize)..];
        shards.decode_index(index, meta.chunks_per_object() as usize, stored.len() as u64).ok();
    }
    coder.check(&meta, stored).ok();
    if meta.element.size().is_none() {
        coder.decode_items(&meta, stored).ok();
        return;
    }
    let (mut decoded, mut encoded) = (vec![0; meta.chunk_bytes() as usize], Buffer::default());
    let stream = Box::new(std::io::Cursor::new(stored.to_vec()));
    if let Some(mut blocks) = BlockReader::open(&meta, stream, stored.len() as u64).filter(|_| has_blocks(&meta)) {
        while blocks.next(coder, &mut encoded, &mut Buffer::default()).is_ok() {}
    }
    let rewritten =
        meta.codecs.rewritten(&meta.element, &meta.element, &meta.chunks, true, meta.format, &mut Vec::new());
    if let (Ok(()), Ok(codecs)) = (coder.decode(&meta, stored, &mut decoded), rewritten) {
        let (meta, mut again) = (ArrayMeta { codecs, ..meta }, decoded.clone());
        if let Ok(len) = coder.encode(&meta, &decoded, &mut encoded) {
            assert!(coder.decode(&meta, &encoded[..len], &mut again).is_ok());
            assert!(again == decoded || meta.element.dtype().is_some_and(|dtype| dtype.bits() < 8));
        }
    }
}

/// Fuzzes a zip file: its table of contents, and each member whole, in part and as a stream.
pub fn zip(data: &[u8]) {
    const LIMIT: u64 = 1 << 18;
    let file = tempfile::Builder::new().suffix(".zip").tempfile().expect("a temporary file");
    std::fs::write(&file, data).expect("room for the input");
    let Ok(root) = Opener::default().input(file.path(), None) else { return };
    root.list(Depth::Children, |_| Ok(true)).ok();
    let read = root.list(Depth::AllWithStamps, |entry| {
        assert!(entry.key.split('/').all(|part| !matches!(part, "" | "." | "..")));
        let member = root.join(entry.key);
        let Ok(Some(whole)) = member.get(LIMIT) else { return Ok(true) };
        let (mut tail, mut streamed, half) = (Buffer::default(), Vec::new(), whole.len() / 2);
        member.read(ByteRange::Tail(half as u64), &mut tail)?;
        member
            .store
            .stream(&member.key, LIMIT)?
            .map(|(mut stream, _)| stream.read_to_end(&mut streamed))
            .transpose()?;
        assert!(*tail == whole[whole.len() - half..] && streamed == *whole);
        Ok(true)
    });
    read.ok();
}

/// Fuzzes a URL, whose key never leads outside its store.
pub fn url(data: &[u8]) {
    let Ok(text) = str::from_utf8(data) else { return };
    assert!(without_secrets(text).len() <= text.len());
    let Ok((address, key)) = Address::parse(text) else { return };
    assert!(!address.root().contains(['@', '?']));
    assert!(key.is_empty() || key.split('/').all(|part| !matches!(part, "" | "." | "..")));
}

/// Fuzzes a file of any format that is read: its header, and the first chunks of each small array.
pub fn file(data: &[u8]) {
    let file = tempfile::NamedTempFile::new().expect("a temporary file");
    std::fs::write(&file, data).expect("room for the input");
    let options = OpenOptions::PLAIN;
    let (mut sources, mut reader) = (Sources::new(), ChunkReader::default());
    source::open(&mut sources, &Opener::default(), file.path(), None, &options, None).ok();
    for source in sources.iter().filter(|source| source.layout().chunk_bytes() < 1 << 22) {
        for chunk in crate::region::positions(&source.layout().object_grid()).take(4) {
            match source.layout().item {
                Some(_) => drop(source.read(&chunk, &mut reader, &mut Buffer::default())),
                None => drop(source.read_strings(&chunk, &mut reader)),
            }
        }
    }
}

/// Fuzzes the sections of one message of GRIB 2, which gets a start and an end that fit, and then GRIB 1 as it is.
pub fn grib(data: &[u8]) {
    file(&[&b"GRIB\0\0\0\x02"[..], &(data.len() as u64 + 20).to_be_bytes(), data, b"7777"].concat());
    file(&[&b"GRIB"[..], &(data.len() as u32 + 12).to_be_bytes()[1..], &[1], data, b"7777"].concat());
}

/// Fuzzes the index beside a GRIB file.
pub fn grib_index(data: &[u8]) {
    assert!(source::grib::parse_index(data).is_none_or(|index| index.contains_key(&0)));
}

/// Fuzzes what follows the signature of a JP2 file, and of a bare codestream.
pub fn jpeg2000(data: &[u8]) {
    file(&[b"\0\0\0\x0cjP  \r\n\x87\n", data].concat());
    file(&[b"\xff\x4f\xff\x51", data].concat());
}

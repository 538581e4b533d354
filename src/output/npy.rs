//! NumPy's `.npy`: one array in C order, with no metadata.

use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::error::{Error, Result};

use super::file::{
    Arranged, ChunkEncoding, FileContents, FileFormat, FileOptions, FileRegistration, FileWriter, Storage,
    StorageRequest, Target, slabs,
};
use crate::dataset::Dataset;
use crate::ops::{Context, export};
use crate::zarr::format::{ElementType, numpy_name};

const MAGIC: &[u8] = b"\x93NUMPY";
const SLAB_BYTES: u64 = 2 << 20;
/// The values begin at a multiple of this.
const ALIGNMENT: usize = 64;

pub(super) const NPY: FileRegistration = FileRegistration {
    flag: "npy",
    name: "a .npy file",
    endings: &[".npy"],
    sidecars: &[],
    recognises: |start| start.starts_with(MAGIC),
    arrange,
};

fn arrange(context: &mut Context, dataset: Dataset, options: &FileOptions) -> Result<Arranged> {
    options.expect_flat(NPY.name)?;
    let stored = export::plain_array(context, dataset, options.flags.missing)?;
    Ok(Arranged { format: Box::new(Npy { single: options.single.to_vec() }), described: stored.clone(), stored })
}

struct Npy {
    /// The dimensions that the file's name stands for.
    single: Vec<String>,
}

fn type_name(element: &ElementType) -> Result<String> {
    let is_in_numpy = element.dtype().is_none_or(|dtype| dtype == DType::Float16 || dtype.ordinary() == dtype);
    numpy_name(element).filter(|_| is_in_numpy && element.size().is_some()).ok_or_else(|| {
        let way =
            element.dtype().map_or("write CSV or NetCDF".to_owned(), |own| format!("add --dtype {}", own.ordinary()));
        Error::usage(format!("a .npy file cannot hold {}; {way}", element.name()))
    })
}

fn slab_elements(element: &ElementType) -> u64 {
    SLAB_BYTES / element.size().unwrap_or(1).max(1) as u64
}

impl FileFormat for Npy {
    fn storage(&self, request: &StorageRequest) -> Result<Storage> {
        type_name(&request.element)?;
        let chunks = slabs(&request.dims, slab_elements(&request.element));
        Ok(Storage { element: request.element.clone(), chunks, fill: None, encoding: ChunkEncoding::RAW })
    }

    fn writer(&self, _: &Context, dataset: &Dataset) -> Result<Box<dyn FileWriter>> {
        let (path, array) = dataset.variables.first().ok_or_else(|| Error::usage("there is no array"))?;
        let kept = array.dims.iter().filter(|dim| dim.name.as_ref().is_none_or(|name| !self.single.contains(name)));
        Ok(Box::new(NpyFile { path: path.to_string(), shape: kept.map(|dim| dim.len).collect() }))
    }

    fn memory(&self, _chunks: u64, chunk_bytes: u64) -> u64 {
        SLAB_BYTES + chunk_bytes
    }
}

struct NpyFile {
    path: String,
    shape: Vec<u64>,
}

impl FileWriter for NpyFile {
    fn write(&self, contents: &FileContents, target: &Target) -> Result<()> {
        let (array, mut stream) = (contents.array(&self.path)?, target.stream()?);
        let (name, shape) =
            (type_name(&array.storage().element)?, String::from_iter(self.shape.iter().map(|len| format!("{len},"))));
        let header = format!("{{'descr': '{name}', 'fortran_order': False, 'shape': ({shape}), }}");
        // The magic is followed by two bytes of version, and two of the header's length.
        let len = (MAGIC.len() + 4 + header.len() + 1).next_multiple_of(ALIGNMENT) - MAGIC.len() - 4;
        stream.write(
            &[MAGIC, &[1, 0], &(len as u16).to_le_bytes(), format!("{header:0$}\n", len - 1).as_bytes()].concat(),
        )?;
        for slab in array.slabs(slab_elements(&array.storage().element)) {
            stream.write(array.read(&slab)?.all_bytes())?;
        }
        stream.finish()
    }
}

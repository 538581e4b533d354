//! Zarr v2 and v3, as a folder or as one zip file.

mod array;
mod block_writer;
mod chunks;
mod describe;
mod documents;
mod fill;
mod object_writer;
mod pending_fill;
mod zip;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use zarr_convert_kernels::error::{Error, Result, printable};

pub(crate) use self::array::ZarrArray;
#[cfg(feature = "netcdf")]
pub(super) use self::chunks::ChunkRequest;
use self::describe::Described;
use self::pending_fill::PendingFill;
use super::{
    ArrayRequest, Attachments, Description, FormatOptions, Layout, OutputArray, OutputFormat, Registration, WholeShapes,
};
use crate::conventions::ome;
use crate::dataset::{Dataset, Variable};
use crate::store::Location;
use crate::zarr::Group;
use crate::zarr::format::{ArrayMeta, Format};

pub(crate) const FOLDER: Registration = Registration {
    name: "Zarr",
    endings: &[],
    recognises_file: None,
    create: |dataset, options| Ok(Arc::new(Zarr::new(dataset, options)?)),
};

pub(super) const ZIP: Registration = Registration {
    name: "Zarr",
    endings: &[".zip"],
    recognises_file: Some(zip::holds_zarr),
    create: |dataset, options| Ok(Arc::new(Zarr { is_zipped: true, ..Zarr::new(dataset, options)? })),
};

struct Zarr {
    layout: Layout,
    format: Format,
    /// True if some variable is one of xarray's, so that the whole group is meant to open there.
    is_for_xarray: bool,
    is_zipped: bool,
    shapes: WholeShapes,
    groups: Vec<Group>,
    /// The arrays that have been described, by path.
    arrays: Mutex<BTreeMap<String, Arc<ArrayMeta>>>,
    /// By the path of an array whose fill value waits for the run: the path of the array that is watched, and the choice.
    pending: Mutex<BTreeMap<String, (String, PendingFill)>>,
}

impl Zarr {
    fn new(dataset: &Dataset, options: FormatOptions) -> Result<Self> {
        let format = options.layout.format.or(options.parent_format).unwrap_or(dataset.format);
        let (mut groups, mut pool) = (Vec::new(), crate::zarr::AttributePool::default());
        for (path, group) in dataset.groups.iter().filter(|_| !dataset.is_array()) {
            let mut group = (**group).clone();
            dataset.location.join(path).blame(ome::translate(&mut group, format))?;
            pool.share(&mut group.attributes);
            groups.push(group);
        }
        let is_for_xarray = dataset.members().any(|(_, variable)| variable.is_xarray_variable);
        let (layout, arrays) = (options.layout.clone(), Mutex::default());
        Ok(Self {
            layout,
            format,
            is_for_xarray,
            is_zipped: false,
            shapes: options.shapes,
            groups,
            arrays,
            pending: Mutex::default(),
        })
    }

    /// The array for a variable that is some objects of one that exists.
    fn tail(&self, path: &str, variable: &Variable) -> Result<Option<Arc<dyn OutputArray>>> {
        let Some(whole) = self.shapes.get(path) else { return Ok(None) };
        Ok(Some(Arc::new(ZarrArray::within(whole.clone(), Arc::new(describe::existing(variable)?)))))
    }

    fn add_array(&self, path: &str, meta: ArrayMeta) -> Arc<dyn OutputArray> {
        let meta = Arc::new(meta);
        self.arrays.lock().insert(path.to_owned(), meta.clone());
        Arc::new(ZarrArray::new(meta))
    }
}

impl OutputFormat for Zarr {
    fn describe(&self, request: &ArrayRequest, warnings: &mut Vec<String>) -> Result<Description> {
        if let Some(array) = self.tail(request.path, request.variable)? {
            // An absent chunk of the input need not read as the array's fill value.
            return Ok(Description { array, absent: None, moves: false, watched: None });
        }
        let Described { meta, absent, moves, pending } = describe::describe(self, request, warnings)?;
        let watched = pending.as_ref().map(PendingFill::watched);
        self.pending
            .lock()
            .extend(pending.map(|pending| (request.path.to_owned(), (request.path.to_owned(), pending))));
        Ok(Description { array: self.add_array(request.path, meta), absent, moves, watched })
    }

    fn describe_like(&self, path: &str, variable: &Variable, model: &str) -> Result<Arc<dyn OutputArray>> {
        if let Some(array) = self.tail(path, variable)? {
            return Ok(array);
        }
        let meta = self.arrays.lock().get(model).cloned();
        let meta = meta.ok_or_else(|| Error::usage(format!("{} is not stored", printable(model))))?;
        let mut pending = self.pending.lock();
        if let Some(of_model) = pending.get(model).cloned() {
            pending.insert(path.to_owned(), of_model);
        }
        Ok(self.add_array(path, describe::like(&meta, variable)))
    }

    fn finish(&self, attachments: &Attachments, data: &Location, work_dir: &Location) -> Result<Location> {
        attachments.files.iter().try_for_each(|(from, path)| from.copy_to(&data.join(path)))?;
        let mut arrays = self.arrays.lock().clone();
        pending_fill::settle(&mut arrays, &self.pending.lock(), attachments, data)?;
        documents::write(&arrays, &self.groups, attachments, data)?;
        if self.is_zipped { zip::pack(data, work_dir) } else { Ok(data.clone()) }
    }
}

//! The inputs that are regridded, each opened again whenever it is needed and not among the last that were.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use indexmap::IndexMap;
use lru::LruCache;
use parking_lot::Mutex;
use zarr_convert_kernels::error::Result;

use super::locate::{Located, Locator};
use crate::dataset::{Dataset, VariablePath};
use crate::ops::concat::Open;
use crate::ops::{Context, DropLevels, applied};
use crate::source::Sources;
use crate::source::regridded::{MOST_OPEN, OPEN_BYTES};

pub(in crate::ops) struct OpenInput {
    pub sources: Sources,
    /// The input without the lower levels of its pyramids.
    pub dataset: Dataset,
    /// Where each map lies, or why that is not known.
    pub maps: IndexMap<VariablePath, Result<Located>>,
    pub warnings: Vec<String>,
}

type Slot = Arc<OnceLock<Result<Arc<OpenInput>>>>;

pub(crate) struct Inputs {
    open: Open,
    locator: Locator,
    recent: Mutex<LruCache<PathBuf, Slot>>,
}

impl Inputs {
    pub fn new(open: Open) -> Self {
        let recent = LruCache::new(NonZeroUsize::new(MOST_OPEN).unwrap_or(NonZeroUsize::MIN));
        Self { open, locator: Locator::default(), recent: Mutex::new(recent) }
    }

    pub(super) fn get(&self, path: &Path) -> Result<Arc<OpenInput>> {
        let slot = self.recent.lock().get_or_insert_ref(path, Slot::default).clone();
        // Opening may run other tasks of the pool meanwhile, so nobody waits for it.
        if let Some(known) = slot.get() {
            return known.clone();
        }
        let opened = (self.open)(path).and_then(|opened| self.locate(opened)).map(Arc::new);
        slot.get_or_init(|| opened).clone()
    }

    pub(super) fn locate(&self, (mut context, dataset): (Context, Dataset)) -> Result<OpenInput> {
        let mut dataset = applied(&DropLevels { with_labels: true, with_maps: true }, &mut context, dataset)?;
        let warnings = std::mem::take(&mut dataset.warnings).into_iter().chain(context.warnings).collect();
        let maps = self.locator.maps(&context.sources, &dataset);
        context.sources.iter().flat_map(|source| source.files()).for_each(|file| file.release());
        Ok(OpenInput { sources: context.sources, dataset, maps, warnings })
    }

    /// The bytes that are held of so many inputs.
    pub(super) fn memory(&self, count: u64) -> u64 {
        count.min(MOST_OPEN as u64) * OPEN_BYTES + self.locator.memory()
    }
}

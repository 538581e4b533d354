//! What an operation has to know of the values before it can describe its result, such as the labels that an array has.
//!
//! The operation asks for a scan and stops. The job runs the scan, and applies the operations again.

use std::any::Any;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use zarr_convert_kernels::error::{Error, Result};

use crate::expr::derived::{self, Aggregate, Identical, Method, Observer};
use crate::expr::{Frame, Graph, Node, NodeId, Span};

const MOST_LABELS: usize = 1 << 24;

#[derive(Default)]
pub(crate) struct Scans {
    /// The observers of earlier scans, by a key that is the same each time the operations are applied.
    observers: Mutex<HashMap<String, Arc<dyn Any + Send + Sync>>>,
    /// Scalars whose computation is a scan, each with what errors call it.
    wanted: Mutex<Vec<(Arc<str>, Node)>>,
    /// Their observers, by address.
    asking: Mutex<HashMap<usize, Arc<dyn Observer>>>,
}

impl Scans {
    /// The observer with this key, and whether it is new.
    pub fn observer<T: Observer + Any>(&self, key: String, new: impl FnOnce() -> T) -> (Arc<T>, bool) {
        let mut observers = self.observers.lock();
        if let Some(known) = observers.get(&key).and_then(|known| known.clone().downcast().ok()) {
            return (known, false);
        }
        let observer = Arc::new(new());
        observers.insert(key, observer.clone());
        (observer, true)
    }

    /// Asks that `observer` be shown every value of `arg`.
    pub fn ask(
        &self,
        graph: &mut Graph,
        subject: Arc<str>,
        (arg, shape): (NodeId, &[u64]),
        observer: Arc<dyn Observer>,
    ) {
        let frame = Arc::new(Frame::new(shape.iter().copied(), std::iter::repeat(Span::All)));
        self.asking.lock().insert(Arc::as_ptr(&observer).addr(), observer.clone());
        let method = Method::Observe(Identical(observer));
        let scan = derived::aggregate(graph, Aggregate { method, arg, frame, labels: None });
        self.wanted.lock().push((subject, graph.node(scan).clone()));
    }

    /// The error with which an operation stops until its scans have run.
    pub fn waiting() -> Error {
        Error::usage("the values have to be scanned first")
    }

    pub fn is_waiting(&self) -> bool {
        !self.wanted.lock().is_empty()
    }

    /// To be called once the scans that were wanted have run.
    pub fn end_round(&mut self) {
        self.asking.get_mut().drain().for_each(|(_, observer)| observer.end_round());
    }

    pub fn take_wanted(&mut self) -> Vec<(Arc<str>, Node)> {
        std::mem::take(self.wanted.get_mut())
    }
}

/// The bits of the distinct values of a 64-bit array.
#[derive(Default)]
pub(crate) struct Distinct(pub Mutex<HashSet<u64>>);

impl Observer for Distinct {
    fn observe(&self, values: &[u8]) -> Result<()> {
        let mut own = Vec::from_iter(values.as_chunks().0.iter().copied().map(u64::from_le_bytes));
        own.dedup();
        let mut all = self.0.lock();
        all.extend(own);
        match all.len() > MOST_LABELS {
            true => Err(Error::usage("by= takes at most 2^24 different labels")),
            false => Ok(()),
        }
    }
}

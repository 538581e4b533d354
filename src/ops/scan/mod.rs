//! Passes over the values that an operation needs before it can describe its result, such as a range or a set of
//! labels.
//!
//! The operation returns [`Outcome::Needs`]. The job finds the answers, and applies the operations again.

mod labels;

use std::any::Any;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::kernel::LabelIndex;

use self::labels::DistinctValues;
use crate::dataset::Dataset;
use crate::expr::derived::{self, Aggregate, Identical, Method, Observer};
use crate::expr::{Frame, Graph, Membership, Node, NodeId};

/// What applying an operation gives.
pub(crate) enum Outcome {
    Ready(Vec<Dataset>),
    Needs {
        scans: Vec<Scan>,
        /// The result with estimates for the answers, if its shapes and types do not depend on them. A job is checked
        /// and planned on a draft, so that it fails before it reads every value.
        draft: Option<Vec<Dataset>>,
    },
}

/// What scans have found, by their keys. An answer is bits, which the operation that asked knows how to read.
pub(crate) type Answers = BTreeMap<String, Vec<u64>>;

/// Values to compute in memory. Scans with the same key share one answer.
pub(crate) struct Scan {
    /// The key of the scan's answer. It is the same each time that the operations are applied.
    pub key: String,
    /// The name of the scan's inputs in errors.
    pub subject: Arc<str>,
    pub nodes: Vec<Node>,
    /// The shape of each node.
    pub shape: Vec<u64>,
    /// The observer that receives the values. Without one, the nodes are the least and the greatest `float64` of each
    /// channel.
    observer: Option<Arc<dyn Observer>>,
}

impl Scan {
    /// Whether the scan is a reduction, and has no observer.
    pub fn is_range(&self) -> bool {
        self.observer.is_none()
    }
}

/// The observers of these scans, each once, in the order of their keys.
pub(crate) fn observers(scans: &[Scan]) -> impl Iterator<Item = &Arc<dyn Observer>> {
    BTreeMap::from_iter(scans.iter().filter_map(|scan| Some((&scan.key, scan.observer.as_ref()?)))).into_values()
}

/// The answers of scans that have run. `results` has the values of each scan's nodes. An observer that needs to see
/// the values again gives none.
pub(crate) fn answers(scans: &[Scan], results: impl IntoIterator<Item = Vec<Vec<f64>>>) -> Answers {
    let (mut observers, mut ranges) = (BTreeMap::new(), BTreeMap::<_, Vec<[f64; 2]>>::new());
    for (scan, result) in scans.iter().zip(results) {
        match (&scan.observer, &result[..]) {
            (Some(observer), _) => drop(observers.insert(&scan.key, observer)),
            (None, [least, greatest]) => {
                let known = ranges.entry(&scan.key).or_default();
                known.resize(known.len().max(least.len()), [f64::NAN; 2]);
                for (known, (&least, &greatest)) in known.iter_mut().zip(least.iter().zip(greatest)) {
                    *known = [known[0].min(least), known[1].max(greatest)];
                }
            }
            (None, _) => {}
        }
    }
    let observed = observers.into_iter().filter_map(|(key, observer)| Some((key.clone(), observer.end_round()?)));
    observed
        .chain(ranges.into_iter().map(|(key, ranges)| (key.clone(), bytemuck::cast_slice(&ranges).to_vec())))
        .collect()
}

/// The type of labels that have been asked for, and their index once they are found.
type AskedLabels = (DType, Option<Arc<LabelIndex>>);

/// The scans of one job: those that have been answered, and those that the current operation is asking for.
#[derive(Default)]
pub(crate) struct Scans {
    answers: Answers,
    /// The observers by key. An observer that needs several rounds keeps its state here.
    observers: Mutex<HashMap<String, Arc<dyn Any + Send + Sync>>>,
    asked: Mutex<Vec<Scan>>,
    /// The labels by key. Each set is kept only once, as it may have millions.
    labels: Mutex<HashMap<String, AskedLabels>>,
}

/// The prefix of the key of each range.
const RANGE: &str = "range ";

impl Scans {
    pub fn learn(&mut self, answers: Answers) {
        self.observers.get_mut().retain(|key, _| !answers.contains_key(key));
        for (key, answer) in answers {
            match self.labels.get_mut().get_mut(&key) {
                Some((dtype, index)) => *index = Some(Arc::new(LabelIndex::new(*dtype, answer))),
                None => drop(self.answers.insert(key, answer)),
            }
        }
    }

    /// The distinct values of the 64-bit node `arg`. `None` if they have yet to be found, and are now asked for.
    pub(super) fn labels(
        &self,
        graph: &mut Graph,
        (key, subject): (String, Arc<str>),
        (arg, shape): (NodeId, &[u64]),
    ) -> Option<Arc<LabelIndex>> {
        let dtype = graph.dtype(arg);
        let known = self.labels.lock().entry(key.clone()).or_insert((dtype, None)).1.clone();
        if known.is_none() {
            self.ask_to_observe(graph, (key, subject), (arg, shape), || DistinctValues::new(dtype));
        }
        known
    }

    pub(super) fn answer(&self, key: &str) -> Option<&[u64]> {
        self.answers.get(key).map(Vec::as_slice)
    }

    /// The least and the greatest finite value of each channel.
    pub(super) fn range(&self, key: &str) -> Option<Vec<(f64, f64)>> {
        let pairs: &[[f64; 2]] = bytemuck::try_cast_slice(self.answer(&format!("{RANGE}{key}"))?).ok()?;
        Some(pairs.iter().map(|&pair| pair.into()).collect())
    }

    /// Whether the job's ranges have been measured. All are measured in one round.
    pub fn has_ranges(&self) -> bool {
        self.answers.keys().any(|key| key.starts_with(RANGE))
    }

    /// Asks for a range. `ends` are the nodes of the least and the greatest value, and `channels` is their length if
    /// they are not scalars.
    pub(super) fn ask_range(&self, key: &str, subject: Arc<str>, ends: [Node; 2], channels: Option<u64>) {
        let (key, shape) = (format!("{RANGE}{key}"), Vec::from_iter(channels));
        self.asked.lock().push(Scan { key, subject, nodes: ends.into(), shape, observer: None });
    }

    /// Asks that the observer with this key be shown every value of `arg`. `new` makes it if there is none yet.
    pub(super) fn ask_to_observe<T: Observer + Any>(
        &self,
        graph: &mut Graph,
        (key, subject): (String, Arc<str>),
        (arg, shape): (NodeId, &[u64]),
        new: impl FnOnce() -> T,
    ) {
        let observer: Arc<dyn Observer> = self.observer(&key, new);
        let frame = Arc::new(Frame::new(shape.iter().copied(), std::iter::repeat(Membership::All)));
        let method = Method::Observe(Identical(observer.clone()));
        let node = derived::aggregate(graph, Aggregate { method, arg, frame, labels: None });
        let nodes = vec![graph.node(node).clone()];
        self.asked.lock().push(Scan { key, subject, nodes, shape: Vec::new(), observer: Some(observer) });
    }

    /// The observer with this key. `new` makes it if there is none yet.
    pub(super) fn observer<T: Observer + Any>(&self, key: &str, new: impl FnOnce() -> T) -> Arc<T> {
        let mut observers = self.observers.lock();
        observers.get(key).and_then(|known| known.clone().downcast().ok()).unwrap_or_else(|| {
            let observer = Arc::new(new());
            observers.insert(key.to_owned(), observer.clone());
            observer
        })
    }

    /// The outcome of an operation that has got as far as `result`, with the scans that it asked for on the way.
    pub(super) fn outcome(&mut self, result: Option<Vec<Dataset>>) -> Outcome {
        match (std::mem::take(self.asked.get_mut()), result) {
            (scans, Some(datasets)) if scans.is_empty() => Outcome::Ready(datasets),
            (scans, draft) => Outcome::Needs { scans, draft },
        }
    }
}

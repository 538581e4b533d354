//! A bucket or a web server. Each request blocks the worker that makes it, and there are many workers.

mod body;
mod conditional;
mod connect;
mod failure;
mod remove;
mod retry;
mod sizes;
mod transport;
mod upload;

use std::io::Read;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use object_store::list::PaginatedListOptions;
use object_store::path::Path;
use object_store::{GetOptions, GetRange, GetResult, ObjectStore};
use tokio::runtime::{Builder, Runtime};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Buffer;

use self::connect::{BucketClient, Client};
use self::failure::{Cause, RequestFailure};
use self::remove::Remover;
use self::retry::{Tries, within};
use self::transport::ObjectRead;
use self::upload::Upload;
use super::address::Address;
use super::open::Side;
use super::{
    ByteRange, Depth, ListEntry, Location, Probe, RangeReader, Sink, Stamp, Store, StoreAccess, Version, join, relative,
};

/// How long a server may be silent.
const PATIENCE: Duration = Duration::from_secs(30);
/// The threads that move bytes, however many cores there are.
const MOST_NETWORK_THREADS: usize = 8;

/// The async runtime. The first URL starts it, so that a local job pays nothing for it.
static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    let threads = crate::host::cores().min(MOST_NETWORK_THREADS);
    Builder::new_multi_thread().worker_threads(threads).max_blocking_threads(threads).enable_all().build()
});

#[derive(Clone)]
pub(super) struct Remote {
    root: Arc<str>,
    objects: Arc<dyn ObjectStore>,
    /// The bucket's own operations. `bucket` and `remover` are `None` for a web server.
    bucket: Option<Arc<dyn BucketClient>>,
    remover: Option<Arc<Remover>>,
    /// The server, if the other side of the job may have another.
    endpoint: Option<Arc<str>>,
    runtime: &'static Runtime,
    has_answered: Arc<AtomicBool>,
    side: Side,
    /// True if the store's objects are themselves gzip streams.
    holds_gzip: bool,
}

fn read_only() -> Error {
    Error::usage("a web server cannot be written to")
}

fn path(key: &str) -> Result<Path> {
    Path::parse(key).map_err(|_| Error::data("a key in a bucket cannot hold .. or a control character"))
}

impl Remote {
    /// Builds the client for an address, and sends no request.
    pub fn open(address: &Address, access: &StoreAccess) -> Result<Self> {
        let Client { objects, bucket, remover, endpoint } = connect::connect(address, access)?;
        Ok(Self {
            root: address.root().into(),
            objects,
            bucket,
            remover,
            endpoint: endpoint.map(Arc::from),
            runtime: RUNTIME.as_ref().map_err(|error| Error::data(format!("cannot start the network: {error}")))?,
            has_answered: Arc::default(),
            side: Side::Output,
            holds_gzip: false,
        })
    }

    /// The store for one side of a job. All such stores share their connections.
    pub fn store(&self, side: Side) -> Arc<dyn Store> {
        Arc::new(Self { side, ..self.clone() })
    }

    async fn retried<T, Request>(&self, limit: Duration, request: impl Fn() -> Request) -> Result<T, RequestFailure>
    where
        Request: Future<Output = object_store::Result<T>>,
    {
        let mut tries = Tries::new(&self.has_answered);
        loop {
            if let Some(outcome) = tries.settle(within(limit, request()).await).await {
                return outcome;
            }
        }
    }

    /// Asks for the span, or for the least around it that the server will give.
    async fn get(&self, path: &Path, span: &ByteRange) -> Result<GetResult, RequestFailure> {
        let get = |range| {
            let mut options = GetOptions { range, ..GetOptions::default() };
            options.extensions.insert(ObjectRead);
            within(PATIENCE, self.objects.get_opts(path, options))
        };
        let is_unsupported =
            |answer: &Result<_, RequestFailure>| matches!(answer, Err(failure) if failure.cause == Cause::Unsupported);
        let mut answer = match span {
            ByteRange::Range(range) if !range.is_empty() => get(Some(GetRange::Bounded(range.clone()))).await,
            ByteRange::Tail(len @ 1..) => get(Some(GetRange::Suffix(*len))).await,
            _ => return get(None).await,
        };
        // Azure counts only from the start, so the size has to come first.
        if matches!(span, ByteRange::Tail(_)) && is_unsupported(&answer) {
            answer = match get(Some(GetRange::Bounded(0..1))).await {
                Ok(first) => get(Some(GetRange::Bounded(span.within(first.meta.size)?))).await,
                failed => failed,
            };
        }
        if is_unsupported(&answer) { get(None).await } else { answer }
    }

    /// Reads the span in one try, with no retry.
    async fn fetch(&self, path: &Path, span: &ByteRange, buffer: &mut Buffer) -> Result<u64, RequestFailure> {
        let answer = self.get(path, span).await?;
        self.has_answered.store(true, Relaxed);
        let holds_gzip = self.holds_gzip || matches!(path.extension(), Some("gz" | "tgz"));
        body::read(answer, span, holds_gzip, buffer).await
    }

    fn read_retried(&self, key: &str, span: &ByteRange, buffer: &mut Buffer) -> Result<Option<u64>, RequestFailure> {
        let (path, mut tries) = (path(key)?, Tries::new(&self.has_answered));
        self.runtime.block_on(async {
            loop {
                match tries.settle(self.fetch(&path, span, buffer).await).await {
                    Some(Err(failure)) if failure.cause == Cause::NotFound => return Ok(None),
                    Some(outcome) => return outcome.map(Some),
                    None => {}
                }
            }
        })
    }

    /// Whether the key is in the bucket's listing. `None` if no listing can be had.
    fn is_listed(&self, key: &str) -> Result<Option<bool>> {
        let Some(bucket) = &self.bucket else { return Ok(None) };
        // A key sorts before all others that start with it.
        let options = PaginatedListOptions { max_keys: Some(1), ..PaginatedListOptions::default() };
        match self.runtime.block_on(self.retried(PATIENCE, || bucket.list_paginated(Some(key), options.clone()))) {
            Ok(page) => Ok(match page.result.objects.first() {
                Some(first) => Some(first.location.as_ref() == key),
                None => page.page_token.is_none_or(|token| token.is_empty()).then_some(false),
            }),
            Err(failure) if failure.cause == Cause::Denied => Ok(None),
            Err(failure) => Err(failure.into()),
        }
    }

    fn size(&self, key: &str) -> Result<Option<u64>> {
        self.read(key, ByteRange::Range(0..0), &mut Buffer::default())
    }
}

impl Store for Remote {
    fn describe(&self, key: &str) -> String {
        join(&self.root, key)
    }

    fn absolute(&self, key: &str) -> String {
        match &self.endpoint {
            Some(endpoint) => join(&format!("{} (at {endpoint})", self.root), key),
            None => self.describe(key),
        }
    }

    fn read(&self, key: &str, span: ByteRange, buffer: &mut Buffer) -> Result<Option<u64>> {
        Ok(self.read_retried(key, &span, buffer)?)
    }

    fn probe(&self, key: &str, span: ByteRange, buffer: &mut Buffer) -> Result<Probe<u64>> {
        match self.read_retried(key, &span, buffer) {
            Err(failure) if failure.cause == Cause::Denied => match self.is_listed(key)? {
                Some(true) => Err(failure.into()),
                Some(false) => Ok(Probe::Absent),
                None => Ok(Probe::Refused(failure.into())),
            },
            outcome => Ok(outcome?.into()),
        }
    }

    fn sizes(&self, keys: &[String]) -> Result<Vec<u64>> {
        Ok(self.runtime.block_on(sizes::of(self, keys))?)
    }

    fn of_gzip_streams(&self) -> Option<Arc<dyn Store>> {
        Some(Arc::new(Self { holds_gzip: true, ..self.clone() }))
    }

    fn stream(&self, key: &str, _limit: u64) -> Result<Option<(Box<dyn Read>, u64)>> {
        let object = Location { store: Arc::new(self.clone()), key: key.to_owned() };
        Ok(self.size(key)?.map(|size| (Box::new(RangeReader::new(object, 0..size, size)) as Box<dyn Read>, size)))
    }

    fn list(&self, folder: &str, depth: Depth, visit: &mut dyn FnMut(ListEntry) -> Result<bool>) -> Result<bool> {
        let Some(bucket) = &self.bucket else { return Ok(false) };
        let prefix = (!folder.is_empty()).then(|| format!("{folder}/"));
        let delimiter = (depth == Depth::Children).then_some("/".into());
        let mut options = PaginatedListOptions { delimiter, ..PaginatedListOptions::default() };
        loop {
            let request = || bucket.list_paginated(prefix.as_deref(), options.clone());
            let may_be_unlisted = self.side == Side::Input && options.page_token.is_none();
            let page = match self.runtime.block_on(self.retried(2 * PATIENCE, request)) {
                // An input that may be read and not listed is treated as a web server.
                Err(failure) if failure.cause == Cause::Denied && may_be_unlisted => return Ok(false),
                page => page?,
            };
            let (folders, objects) = (&page.result.common_prefixes, &page.result.objects);
            let below = |path| relative(Path::as_ref(path), folder).filter(|key| !key.is_empty());
            for key in folders.iter().filter_map(below) {
                if !visit(ListEntry { key, is_folder: true, stamp: None })? {
                    return Ok(false);
                }
            }
            for (n, object) in objects.iter().enumerate() {
                let Some(key) = below(&object.location) else { continue };
                // Some tools mark a folder with an empty object, whose closing slash object_store drops.
                let is_parent =
                    || objects.get(n + 1).is_some_and(|next| next.location.prefix_matches(&object.location));
                if object.size == 0 && (is_parent() || self.size(object.location.as_ref())?.is_none()) {
                    continue;
                }
                let stamp =
                    Stamp { size: object.size, changed: object.last_modified.timestamp_nanos_opt().unwrap_or(0) };
                if !visit(ListEntry { key, is_folder: false, stamp: Some(stamp) })? {
                    return Ok(false);
                }
            }
            options.page_token = page.page_token.filter(|token| !token.is_empty());
            if options.page_token.is_none() {
                return Ok(true);
            }
        }
    }

    fn create(&self, key: &str, _atomic: bool) -> Result<Box<dyn Sink>> {
        Ok(Box::new(Upload::new(self.clone(), self.bucket.clone().ok_or_else(read_only)?, path(key)?)))
    }

    fn create_output(&self, key: &str) -> Result<Box<dyn Sink>> {
        let (upload, (folder, name)) =
            (Upload::new(self.clone(), self.bucket.clone().ok_or_else(read_only)?, path(key)?), super::split(key));
        Ok(Box::new(upload.noted_at(join(folder, &format!(".{name}.upload{}", super::WORK_DIR_SUFFIX)))))
    }

    fn version(&self, key: &str) -> Result<Option<Version>> {
        self.version_of(key)
    }

    fn swap(&self, key: &str, expected: Option<&[u8]>, content: &[u8]) -> Result<bool> {
        self.put_if(key, expected, content)
    }

    fn copy(&self, from: &str, to: &str) -> Result<()> {
        self.copy_object(from, to)
    }

    fn remove(&self, key: &str) -> Result<()> {
        self.remove_each(&[key.to_owned()])
    }

    fn remove_each(&self, keys: &[String]) -> Result<()> {
        let remover = self.remover.as_ref().ok_or_else(read_only)?;
        let paths = keys.iter().map(|key| path(key)).collect::<Result<Vec<_>>>()?;
        Ok(self.runtime.block_on(remover.remove(self, &paths))?)
    }

    fn remove_all(&self, folder: &str) -> Result<()> {
        let mut keys = Vec::new();
        self.list(folder, Depth::All, &mut |entry| {
            keys.push(join(folder, entry.key));
            Ok(true)
        })?;
        self.remove_each(&keys)
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn sink_memory(&self, size: u64) -> u64 {
        upload::memory(size)
    }
}

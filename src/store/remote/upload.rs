//! Writes one object to a bucket: in one request if it is small, and otherwise in parts.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use object_store::multipart::PartId;
use object_store::path::Path;
use object_store::{MultipartId, PutOptions, PutPayload};
use tokio::task::JoinHandle;
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Buffer;

use super::connect::BucketClient;
use super::failure::RequestFailure;
use super::retry::within;
use super::{PATIENCE, Remote};
use crate::store::{ByteRange, Probe, Sink, Store};

const MOST_ID_BYTES: u64 = 4096;
const FIRST_PART_BYTES: u64 = 8 << 20;
/// The number of parts after which their size doubles. S3 takes 10,000 parts, and the object's size is not known ahead.
const PARTS_OF_ONE_SIZE: u64 = 1000;
/// The slowest upload that is allowed for, in bytes a second. A slow line is shared by all the uploads in flight.
const SLOWEST_RATE: u64 = 8 << 10;

/// The most that is held for an object of `size` bytes: the first part, one being sent and one being filled.
pub(super) fn memory(size: u64) -> u64 {
    let doublings = (size / (FIRST_PART_BYTES * PARTS_OF_ONE_SIZE) + 1).ilog2();
    size.saturating_add(size / 64).min(FIRST_PART_BYTES + ((2 * FIRST_PART_BYTES) << doublings))
}

fn time_for(payload: &PutPayload) -> Duration {
    PATIENCE + Duration::from_secs(payload.content_length() as u64 / SLOWEST_RATE)
}

pub(super) struct Upload {
    remote: Remote,
    bucket: Arc<dyn BucketClient>,
    path: Path,
    /// The multipart upload's id, set from the first part until the object is complete.
    id: Option<MultipartId>,
    /// The key of an object that holds that id meanwhile, so that the next upload can abort one that was killed.
    note: Option<String>,
    /// The part being filled, its length and its place.
    buffers: Vec<Bytes>,
    len: u64,
    place: usize,
    has_head: bool,
    /// The first part, less the head for which it waits.
    held: Option<Vec<Bytes>>,
    sending: Option<JoinHandle<Result<PartId, RequestFailure>>>,
    sent: Vec<PartId>,
}

impl Upload {
    pub fn new(remote: Remote, bucket: Arc<dyn BucketClient>, path: Path) -> Self {
        let (buffers, sent) = (Vec::new(), Vec::new());
        Self {
            remote,
            bucket,
            path,
            id: None,
            note: None,
            buffers,
            len: 0,
            place: 0,
            has_head: false,
            held: None,
            sending: None,
            sent,
        }
    }

    pub fn noted_at(mut self, key: String) -> Self {
        self.note = Some(key);
        self
    }

    /// Aborts a multipart upload, whose parts would be kept and charged for. A failure changes nothing for this run.
    fn abort(&self, id: &MultipartId) {
        self.remote.runtime.block_on(within(PATIENCE, self.bucket.abort_multipart(&self.path, id))).ok();
    }

    fn start_parts(&mut self) -> Result<MultipartId> {
        let (remote, mut earlier) = (&self.remote, Buffer::default());
        if let Some(note) = &self.note
            && let Probe::Found(_) = remote.probe(note, ByteRange::Whole { limit: MOST_ID_BYTES }, &mut earlier)?
        {
            self.abort(&String::from_utf8_lossy(&earlier).into_owned());
        }
        let id = remote.runtime.block_on(remote.retried(PATIENCE, || self.bucket.create_multipart(&self.path)))?;
        self.id = Some(id.clone());
        // Azure has no ids, and drops old parts by itself.
        self.note.take_if(|_| id.is_empty());
        if let Some(note) = &self.note {
            let mut sink = remote.create(note, true)?;
            sink.write(id.as_bytes()).and_then(|()| sink.finish(&[]))?;
        }
        Ok(id)
    }

    /// Removes the note of an upload that has ended. One that may not be removed does no harm.
    fn remove_note(&self) {
        self.note.as_ref().map(|note| self.remote.remove(note));
    }

    fn await_part(&mut self) -> Result<()> {
        let Some(sending) = self.sending.take() else { return Ok(()) };
        self.sent.push(self.remote.runtime.block_on(sending).map_err(std::io::Error::from)??);
        Ok(())
    }

    /// Starts to send a part, once the one before it has arrived.
    fn send(&mut self, place: usize, buffers: Vec<Bytes>) -> Result<()> {
        self.await_part()?;
        let (remote, bucket, path) = (self.remote.clone(), self.bucket.clone(), self.path.clone());
        let id = match &self.id {
            Some(id) => id.clone(),
            None => self.start_parts()?,
        };
        let payload = PutPayload::from_iter(buffers);
        self.sending = Some(self.remote.runtime.spawn(async move {
            remote.retried(time_for(&payload), || bucket.put_part(&path, &id, place, payload.clone())).await
        }));
        Ok(())
    }

    fn close_part(&mut self) -> Result<()> {
        let (place, buffers) = (self.place, std::mem::take(&mut self.buffers));
        (self.place, self.len) = (place + 1, 0);
        if place > 0 || !self.has_head {
            return self.send(place, buffers);
        }
        self.held = Some(buffers);
        Ok(())
    }
}

impl Sink for Upload {
    fn reserve(&mut self, len: u64) -> Result<()> {
        (self.has_head, self.len) = (true, len);
        Ok(())
    }

    fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let room = (FIRST_PART_BYTES << (self.place as u64 / PARTS_OF_ONE_SIZE)).saturating_sub(self.len);
            if room == 0 {
                self.close_part()?;
                continue;
            }
            let (buffer, rest) = bytes.split_at(bytes.len().min(room as usize));
            self.buffers.push(Bytes::copy_from_slice(buffer));
            (self.len, bytes) = (self.len + buffer.len() as u64, rest);
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>, head: &[u8]) -> Result<()> {
        let headed = |buffers: Vec<Bytes>| {
            std::iter::once(Bytes::copy_from_slice(head)).chain(buffers).filter(|buffer| !buffer.is_empty())
        };
        let (remote, path) = (self.remote.clone(), self.path.clone());
        if self.place == 0 {
            let payload = PutPayload::from_iter(headed(std::mem::take(&mut self.buffers)));
            let put = || remote.objects.put_opts(&path, payload.clone(), PutOptions::default());
            return remote.runtime.block_on(remote.retried(time_for(&payload), put)).map(drop).map_err(Error::from);
        }
        self.close_part()?;
        if let Some(first) = self.held.take() {
            self.send(0, headed(first).collect())?;
        }
        self.await_part()?;
        self.sent.rotate_right(usize::from(self.has_head));
        let id = self.id.clone().unwrap_or_default();
        let complete = || self.bucket.complete_multipart(&path, &id, self.sent.clone());
        // Joining the parts of a large object takes S3 minutes.
        remote.runtime.block_on(remote.retried(20 * PATIENCE, complete))?;
        self.id = None;
        self.remove_note();
        Ok(())
    }
}

impl Drop for Upload {
    /// Aborts an unfinished upload. It tries once, as the run has already failed.
    fn drop(&mut self) {
        if let Some(sending) = &self.sending {
            sending.abort();
        }
        if let Some(id) = &self.id {
            self.abort(id);
            self.remove_note();
        }
    }
}

//! The calls to NVIDIA's driver, which is loaded at run time.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::{CString, c_void};
use std::ops::Range;
use std::sync::OnceLock;

use cudarc::driver::result::{self, DriverError};
use cudarc::driver::sys;
use parking_lot::Mutex;
use zarr_convert_kernels::error::{Error, Result};

use super::batch::{DeviceQueue, Launch};
use super::layout::ARENA_BYTES;
use super::ptx::{HEADER, PtxKernel};

const BLOCK_THREADS: usize = 256;

/// The first visible device. Its context and compiled kernels last as long as the process.
struct Gpu {
    context: sys::CUcontext,
    functions: Mutex<HashMap<String, sys::CUfunction>>,
}

// SAFETY: the driver lets any thread use a context and its functions, and these are never freed.
unsafe impl Send for Gpu {}
// SAFETY: the driver lets any thread use a context and its functions, and these are never freed.
unsafe impl Sync for Gpu {}

fn describe(error: DriverError) -> String {
    error
        .error_string()
        .map_or_else(|_| format!("error {}", error.0 as u32), |text| text.to_string_lossy().into_owned())
}

fn driver_error(action: &str) -> impl Fn(DriverError) -> Error {
    move |error| Error::data(format!("the GPU failed to {action}: {}; --device cpu needs no GPU", describe(error)))
}

/// Fails unless there is a driver and a device.
pub(crate) fn require_gpu() -> Result<()> {
    Gpu::get().map(|_| ())
}

pub(super) fn open_queue() -> Result<Box<dyn DeviceQueue>> {
    Ok(Box::new(Stream::open()?))
}

impl Gpu {
    fn get() -> Result<&'static Self> {
        static GPU: OnceLock<Result<Gpu>> = OnceLock::new();
        GPU.get_or_init(Self::open).as_ref().map_err(Error::clone)
    }

    fn open() -> Result<Self> {
        let unusable =
            |why: String| Error::usage(format!("--device cuda needs an NVIDIA GPU, but {why}; use --device cpu"));
        // Any other call would panic where the library is missing.
        // SAFETY: this only loads the driver's library, whose initialisers ask nothing of the caller.
        if !unsafe { sys::is_culib_present() } {
            return Err(unusable("no CUDA driver (libcuda) was found".to_owned()));
        }
        let context = result::init().and_then(|()| result::device::get(0)).and_then(|device| {
            // SAFETY: the driver has just given this device.
            unsafe { result::primary_ctx::retain(device) }
        });
        let context = context.map_err(|error| unusable(format!("the CUDA driver says: {}", describe(error))))?;
        Ok(Self { context, functions: Mutex::default() })
    }

    /// Makes the context current. Workers move between threads, and each thread has its own current context.
    fn bind(&self) -> Result<(), DriverError> {
        // SAFETY: the context is never released.
        unsafe { result::ctx::set_current(self.context) }
    }

    fn function(&self, entry: &PtxKernel) -> Result<sys::CUfunction> {
        let mut functions = self.functions.lock();
        if let Some(&function) = functions.get(&entry.name) {
            return Ok(function);
        }
        let c_string = |text: String| CString::new(text).map_err(std::io::Error::from);
        let (text, name) = (c_string(format!("{HEADER}{}", entry.text))?, c_string(entry.name.clone())?);
        // SAFETY: the text ends in a zero byte, and the module is never unloaded.
        let function = unsafe {
            result::module::load_data(text.as_ptr().cast())
                .and_then(|module| result::module::get_function(module, name))
        };
        Ok(*functions.entry(entry.name.clone()).or_insert(function.map_err(driver_error("compile the kernel"))?))
    }
}

/// A stream with a pinned arena and one on the device. Nothing is in flight between calls.
struct Stream {
    gpu: &'static Gpu,
    stream: sys::CUstream,
    host: *mut u8,
    device: sys::CUdeviceptr,
}

// SAFETY: a `Stream` owns its handle and memory, and binds the context to whichever thread uses them.
unsafe impl Send for Stream {}

impl Stream {
    fn open() -> Result<Self> {
        // The fields are filled in one by one, so that `drop` frees whatever was acquired before a failure.
        let mut this = Self { gpu: Gpu::get()?, stream: std::ptr::null_mut(), host: std::ptr::null_mut(), device: 0 };
        this.gpu.bind().map_err(driver_error("start"))?;
        this.stream =
            result::stream::create(result::stream::StreamKind::NonBlocking).map_err(driver_error("open a stream"))?;
        // SAFETY: both allocations are `ARENA_BYTES` long. The host's is zeroed before it is ever a slice.
        unsafe {
            this.device = result::malloc_sync(ARENA_BYTES).map_err(driver_error("allocate its memory"))?;
            this.host = result::malloc_host(ARENA_BYTES, 0).map_err(driver_error("pin host memory"))?.cast();
            this.host.write_bytes(0, ARENA_BYTES);
        }
        Ok(this)
    }

    /// # Safety
    /// The stream must be waited for before the host's arena is touched or freed.
    unsafe fn enqueue(
        &mut self,
        upload: &[Range<usize>],
        launches: &[Launch],
        download: &[Range<usize>],
    ) -> Result<()> {
        let (stream, host, mut device) = (self.stream, self.host, self.device);
        if upload.iter().chain(download).any(|range| range.start > range.end || range.end > ARENA_BYTES) {
            return Err(Error::data("a batch does not fit the GPU's arena"));
        }
        // The driver uses the arena until the stream is waited for, so no reference to it is made here.
        for range in upload {
            let (from, to) = (host.wrapping_add(range.start), device + range.start as u64);
            // SAFETY: the range is within both arenas.
            unsafe { sys::cuMemcpyHtoDAsync_v2(to, from.cast(), range.len(), stream) }
                .result()
                .map_err(driver_error("copy a batch in"))?;
        }
        for launch in launches {
            let (function, mut args) = (self.gpu.function(launch.entry)?, launch.args.to_vec());
            let mut parameters: Vec<*mut c_void> = vec![(&raw mut device).cast()];
            parameters.extend(args.iter_mut().map(|arg| std::ptr::from_mut(arg).cast()));
            let blocks = launch.tasks.div_ceil(BLOCK_THREADS).max(1) as u32;
            let block = (BLOCK_THREADS as u32, 1, 1);
            // SAFETY: every kernel takes the arena and then `args`, which the driver copies during the
            // call. With at most a batch of elements, its layout keeps it within the arena.
            unsafe { result::launch_kernel(function, (blocks, 1, 1), block, 0, stream, &mut parameters) }
                .map_err(driver_error("launch the kernel"))?;
        }
        for range in download {
            let (from, to) = (device + range.start as u64, host.wrapping_add(range.start));
            // SAFETY: the range is within both arenas.
            unsafe { sys::cuMemcpyDtoHAsync_v2(to.cast(), from, range.len(), stream) }
                .result()
                .map_err(driver_error("copy a batch out"))?;
        }
        Ok(())
    }
}

impl DeviceQueue for Stream {
    fn host(&mut self) -> &mut [u8] {
        // SAFETY: `open` allocated and zeroed this much, and only `self` can reach it.
        unsafe { std::slice::from_raw_parts_mut(self.host, ARENA_BYTES) }
    }

    fn run(&mut self, upload: &[Range<usize>], launches: &[Launch], download: &[Range<usize>]) -> Result<()> {
        self.gpu.bind().map_err(driver_error("start"))?;
        // SAFETY: the stream is open, and is waited for even if only part of the work was queued.
        let (queued, finished) =
            unsafe { (self.enqueue(upload, launches, download), result::stream::synchronize(self.stream)) };
        queued.and(finished.map_err(driver_error("run the kernel")))
    }
}

impl Drop for Stream {
    /// Ignores failures: they lose no result, and there is no caller to tell.
    fn drop(&mut self) {
        if self.gpu.bind().is_err() {
            return;
        }
        // SAFETY: nothing is in flight, and each handle is freed once, if `open` got it.
        unsafe {
            if !self.host.is_null() {
                result::free_host(self.host.cast()).ok();
            }
            if self.device != 0 {
                result::free_sync(self.device).ok();
            }
            if !self.stream.is_null() {
                result::stream::destroy(self.stream).ok();
            }
        }
    }
}

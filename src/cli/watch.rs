//! The progress bar and the signals, while a job runs.

use std::io::IsTerminal;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, mpsc};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::flag;
use zarr_convert_kernels::error::{Error, Result};

use crate::exec::Monitor;

const TICK: Duration = Duration::from_millis(20);
/// How long a signalled run may take to save its journal. Ending sooner is as safe as a kill, and loses as little.
const GRACE: Duration = Duration::from_millis(1500);
const BAR: &str = "{wide_bar} {binary_bytes}/{binary_total_bytes}  {binary_bytes_per_sec}  {eta} left";
const OPENING_BAR: &str = "{wide_bar} {pos}/{len} inputs opened  {eta} left";

static SIGNAL: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

/// The signal that asked the run to stop.
pub(super) fn signal() -> Option<u8> {
    Some(SIGNAL.load(Ordering::Relaxed) as u8).filter(|&signal| signal != 0)
}

/// Runs `job` until it ends or a signal halts it. If it is planning or waits on a server, and so does not halt, the
/// process ends. A second signal ends the process at once.
pub(super) fn watched<T>(shows_bar: bool, job: impl FnOnce(&Monitor) -> Result<T>) -> Result<T> {
    let (monitor, signalled) = (&Monitor::default(), Arc::new(AtomicBool::new(false)));
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_shutdown(signal, 128 + signal, signalled.clone())?;
        flag::register(signal, signalled.clone())?;
        flag::register_usize(signal, SIGNAL.clone(), signal as usize)?;
        flag::register(signal, monitor.stop_flag())?;
    }
    // With SIGXFSZ caught, a file size limit is an error from the write, with the file's name.
    flag::register(SIGXFSZ, Arc::default())?;
    let shows_bar = shows_bar && std::io::stderr().is_terminal();
    let (running, ended) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        std::thread::Builder::new().spawn_scoped(scope, move || {
            let (mut bar, mut shown, mut signalled_at) = (None::<ProgressBar>, "", None);
            while ended.recv_timeout(TICK) == Err(mpsc::RecvTimeoutError::Timeout) {
                if let Some(signal) = signal()
                    && signalled_at.get_or_insert_with(Instant::now).elapsed() > GRACE
                {
                    if let Some(bar) = bar {
                        bar.finish_and_clear();
                    }
                    super::complain("error", anstyle::AnsiColor::Red, &Error::interrupted().to_string());
                    std::process::exit((128 + signal).into());
                }
                let (template, (done, total)) =
                    monitor.opening().map_or((BAR, monitor.progress()), |counts| (OPENING_BAR, counts.into()));
                if shows_bar && total > 0 {
                    let bar = bar.get_or_insert_with(|| ProgressBar::new(total));
                    if std::mem::replace(&mut shown, template) != template {
                        bar.set_style(
                            ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()),
                        );
                        bar.reset();
                    }
                    bar.set_length(total);
                    bar.set_position(done);
                }
            }
            if let Some(bar) = bar {
                bar.finish_and_clear();
            }
        })?;
        let result = job(monitor);
        drop(running);
        result
    })
}

//! What the machine has, and what this process has used of it.

use std::time::{SystemTime, UNIX_EPOCH};

#[cfg(not(target_os = "linux"))]
use nix::sys::resource::UsageWho;
#[cfg(not(target_os = "linux"))]
use nix::sys::resource::getrusage;
use sysinfo::{MemoryRefreshKind, System};

/// The free memory assumed of a machine that does not report it.
const ASSUMED_FREE_BYTES: u64 = 4 << 30;

/// The cores that affinity and the cgroup allow.
pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The bytes that are free on the machine, or under the limits of this process's cgroup if that is less.
pub(crate) fn free_memory() -> u64 {
    let Ok(mut system) = System::new() else { return ASSUMED_FREE_BYTES };
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    let own = sysinfo::get_current_pid().ok().and_then(|pid| {
        let only = sysinfo::ProcessesToUpdate::Some(&[pid]);
        system.refresh_processes_specifics(only, false, sysinfo::ProcessRefreshKind::nothing().without_tasks());
        system.process(pid)?.cgroup_limits()
    });
    // A cgroup's page cache counts as used, but is given up on demand.
    let limited = own.map_or(u64::MAX, |limits| limits.total_memory.saturating_sub(limits.rss));
    system.available_memory().min(limited)
}

/// How many files the process may have open.
pub(crate) fn open_file_limit() -> u64 {
    rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap_or(u64::MAX)
}

pub(crate) fn peak_memory() -> u64 {
    // Linux's `ru_maxrss` starts from the parent's figure, and its status file does not.
    #[cfg(target_os = "linux")]
    return proc_figure("VmHWM:");
    #[cfg(not(target_os = "linux"))]
    return getrusage(UsageWho::RUSAGE_SELF).map_or(0, |usage| usage.max_rss() as u64);
}

#[cfg(target_os = "linux")]
fn proc_figure(label: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix(label));
    line.and_then(|line| line.split_whitespace().next()?.parse::<u64>().ok()).unwrap_or(0) * 1024
}

/// The time in nanoseconds since 1970.
pub(crate) fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as i64)
}

/// An id that changes when the machine restarts, and so may have lost what had not reached the disk.
pub(crate) fn boot_id() -> Option<String> {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()
}

//! Reports and plans as text.

use indicatif::HumanBytes;
use zarr_convert_kernels::error::printable;

use crate::report::{ArrayReport, Report};

/// Arrays and passes past this many are only counted.
const MOST_SHOWN: usize = 20;

pub(super) fn extents(extents: &[u64]) -> String {
    if extents.is_empty() {
        "scalar".to_owned()
    } else {
        extents.iter().map(u64::to_string).collect::<Vec<_>>().join("x")
    }
}

/// Rows of cells, with each column as wide as its widest.
pub(super) fn aligned(rows: &[Vec<String>]) -> String {
    let mut widths = vec![0; rows.iter().map(Vec::len).max().unwrap_or(0)];
    for row in rows {
        widths
            .iter_mut()
            .zip(&row[..row.len().saturating_sub(1)])
            .for_each(|(width, cell)| *width = cell.chars().count().max(*width));
    }
    let line = |row: &Vec<String>| {
        row.iter()
            .zip(&widths)
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect::<String>()
            .trim_end()
            .to_owned()
            + "\n"
    };
    rows.iter().map(line).collect()
}

fn array_row(array: &ArrayReport) -> Vec<String> {
    let is_direct = array.intermediate == array.dtype || array.input_dtypes == [array.intermediate.as_str()];
    let via =
        if is_direct && array.counts.is_some() { String::new() } else { format!(" (via {})", array.intermediate) };
    let mut notes = vec![format!("{} chunks read, {} written", array.chunks_read, array.chunks_written)];
    let counts = array.counts.unwrap_or_default();
    let counted = [
        (array.chunks_skipped, "left absent"),
        (counts.clamped, "values clamped"),
        (counts.wrapped, "values wrapped"),
        (counts.nodata, "values missing"),
    ];
    notes.extend(counted.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")));
    notes.extend(array.method.iter().map(|method| format!("by {method}")));
    notes.extend(array.max_error.map(|error| format!("largest error {error:.3e}")));
    let name = if array.path.is_empty() { "array".to_owned() } else { printable(&array.path) };
    vec![
        name,
        extents(&array.shape),
        format!("{} -> {}{via}", array.input_dtypes.join(", "), array.dtype),
        notes.join(", "),
    ]
}

fn shortened(mut rows: Vec<Vec<String>>, what: &str) -> String {
    let more = rows.len().saturating_sub(MOST_SHOWN);
    rows.truncate(MOST_SHOWN);
    aligned(&rows)
        + &if more > 0 { format!("... and {more} more {what}; --json lists them all\n") } else { String::new() }
}

pub(super) fn report(report: &Report) -> String {
    // Arrays in which values changed come first, so that a long list cannot hide them.
    let mut arrays: Vec<_> = report.arrays.iter().collect();
    arrays.sort_by_key(|array| array.counts.is_none_or(|counts| counts.clamped + counts.wrapped == 0));
    let mut text = shortened(arrays.into_iter().map(array_row).collect(), "arrays");
    if let [first, .., last] = &report.files[..] {
        text += &format!("{} files, from {first} to {last}\n", report.files.len());
    }
    let passes = report.passes.iter().zip(1..).map(|(pass, n)| {
        let reads = if pass.reads_per_chunk > 1.005 {
            format!("re-reads each chunk {:.2} times", pass.reads_per_chunk)
        } else {
            "reads each chunk once".to_owned()
        };
        let writes = match pass.temporary_bytes {
            0 => format!("{} objects", pass.objects),
            bytes => format!("{} of temporary data", HumanBytes(bytes)),
        };
        vec![
            format!("pass {n}"),
            format!("{} {}", pass.kind, printable(&pass.array)),
            format!("tile {}", extents(&pass.tile)),
            reads,
            writes,
        ]
    });
    text += &shortened(passes.collect(), "passes");
    if let Some(phases) = report.phases.filter(|&phases| phases > 1) {
        text += &format!("phases  {phases}, for parts that are to share all the work\n");
    }
    let machine = format!("{} threads, {}, {}", report.threads, report.simd, report.device);
    let (Some(seconds), Some(bytes)) = (report.seconds, report.bytes) else {
        return text + &format!("memory  {} planned; {machine}\n", HumanBytes(report.memory.planned));
    };
    let stage = |name: &str, seconds: f64, bytes: u64| {
        let rate = if seconds > 0.0 {
            format!("{}/s a thread", HumanBytes((bytes as f64 / seconds) as u64))
        } else {
            String::new()
        };
        vec![name.to_owned(), format!("{seconds:7.3} s"), format!("{:>11}", HumanBytes(bytes).to_string()), rate]
    };
    let peak = format!("{:>11}", HumanBytes(report.memory.peak.unwrap_or(0)).to_string());
    text + &aligned(&[
        stage("read", seconds.read, bytes.read),
        stage("process", seconds.process, bytes.processed),
        stage("write", seconds.write, bytes.written),
        vec!["wall".to_owned(), format!("{:7.3} s", seconds.wall), peak, format!("peak memory; {machine}")],
    ])
}

//! The command: flags to a job, and progress, reports and errors to the terminal.

mod findings;
mod flags;
mod forms;
mod grids;
mod operations;
mod output;
mod preview;
mod resolve;
mod shapes;
mod show;
mod watch;

use std::io::{self, Write};
use std::process::ExitCode;

use anstyle::{AnsiColor, Style};
use clap::{ArgMatches, CommandFactory, FromArgMatches};
use zarr_convert_kernels::error::{Error, ErrorKind, Result, printable};

use self::flags::Flags;
use crate::inspect::{self, Findings};
use crate::ops::CommandLine;
use crate::report::Report;

/// Runs the command, and returns its exit status.
pub fn main() -> ExitCode {
    // Other threads may be waiting on the one that failed, so the process ends here.
    std::panic::set_hook(Box::new(|panic| {
        if zarr_convert_kernels::error::is_guarded() {
            return;
        }
        complain(
            "error",
            AnsiColor::Red,
            &format!("a bug in zarr-convert stopped the run, and nothing was published: {panic}"),
        );
        std::process::exit(1);
    }));
    let matches = Flags::command().get_matches();
    let flags = Flags::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    if flags.short_help {
        return print(flags::short_help()).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    if std::env::args_os().len() == 1 {
        write!(io::stderr(), "{}", flags::short_help()).ok();
        return ExitCode::from(2);
    }
    let typed = CommandLine::new(std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()));
    let outcome = match flags.inspects() {
        true => inspection(&flags, &matches, &typed),
        false => command(&flags, &matches, &typed).map(|()| ExitCode::SUCCESS),
    };
    let error = match outcome {
        Ok(status) => return status,
        Err(error) => error,
    };
    complain("error", AnsiColor::Red, &error.to_string());
    ExitCode::from(match (watch::signal(), error.kind()) {
        (Some(signal), _) => 128 + signal,
        (None, ErrorKind::Usage) => 2,
        (None, _) => 1,
    })
}

/// Writes to stderr. If that is closed there is nowhere left to say so.
fn complain(label: &str, colour: AnsiColor, message: &str) {
    let style = Style::new().bold().fg_color(Some(colour.into()));
    let lines: Vec<_> = message.trim_end().lines().map(printable).collect();
    writeln!(anstream::stderr(), "{style}{label}:{style:#} {}", lines.join("\n")).ok();
}

fn print(text: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = io::stdout().lock();
    stdout
        .write_all(text.as_ref())
        .and_then(|()| stdout.flush())
        .map_err(|error| Error::from(error).at("cannot write to stdout"))
}

fn json(value: &impl serde::Serialize) -> Result<String> {
    Ok(serde_json::to_string(value).map_err(io::Error::from)? + "\n")
}

fn inspection(flags: &Flags, matches: &ArgMatches, typed: &CommandLine) -> Result<ExitCode> {
    fn report<T: serde::Serialize>(flags: &Flags, all: &[Findings<T>], text: fn(&T) -> String) -> Result<ExitCode> {
        for findings in all {
            findings.warnings.iter().for_each(|warning| complain("warning", AnsiColor::Yellow, warning));
            print(if flags.json { json(findings)? } else { text(&findings.found) })?;
        }
        Ok(ExitCode::SUCCESS)
    }
    let job = resolve::job(flags, matches, typed)?;
    if flags.info {
        return report(flags, &watch::watched(!flags.quiet, |monitor| inspect::info(&job, monitor))?, findings::info);
    }
    if flags.stats {
        let stats = watch::watched(!flags.quiet, |monitor| inspect::stats(&job, flags.computes(), flags.raw, monitor))?;
        return report(flags, &stats, findings::stats);
    }
    let tolerance = resolve::parsed("--tolerance", flags.tolerance.as_ref(), forms::tolerance)?.unwrap_or(0.0);
    let comparisons = watch::watched(!flags.quiet, |monitor| inspect::compare(&job, tolerance, monitor))?;
    if flags.json || !flags.quiet {
        report(flags, &comparisons, findings::comparison)?;
    }
    Ok(ExitCode::from(u8::from(comparisons.iter().any(|findings| !findings.found.equal))))
}

fn command(flags: &Flags, matches: &ArgMatches, typed: &CommandLine) -> Result<()> {
    let mut text = Vec::new();
    if let Some(shell) = flags.completions {
        clap_complete::generate(shell, &mut Flags::command(), "zarr-convert", &mut text);
        return print(text);
    }
    if flags.man {
        let summary = "convert, rechunk and compute on Zarr stores";
        let command = Flags::command();
        let examples = command.get_about().cloned().unwrap_or_default();
        clap_mangen::Man::new(command.about(summary).long_about(examples)).render(&mut text)?;
        return print(text);
    }
    let job = resolve::job(flags, matches, typed)?;
    if flags.dry_run {
        let report = crate::plan(&job)?;
        if let (Some(path), Some(ptx)) = (&flags.emit_ptx, &report.ptx) {
            std::fs::write(path, ptx)
                .map_err(|error| Error::from(error).at(format!("--emit-ptx {}", path.display())))?;
        }
        return present(flags, &report);
    }
    let mut report = watch::watched(!flags.quiet, |monitor| crate::convert(&job, monitor))?;
    let drawn = match (report.sample.take(), &flags.preview) {
        (Some(sample), Some(file)) => preview::write(file, sample, flags.each.as_ref().or(flags.expr.last())),
        _ => Ok(()),
    };
    present(flags, &report)?;
    drawn.map_err(|error| error.at("the result is complete, but --preview failed"))
}

/// A JSON object of values that are JSON text already.
fn object(members: &[(String, String)]) -> String {
    let member = |(name, text): &(String, String)| format!("{}: {text}", serde_json::Value::from(name.as_str()));
    format!("{{{}}}", members.iter().map(member).collect::<Vec<_>>().join(", "))
}

fn present(flags: &Flags, report: &Report) -> Result<()> {
    report.warnings.iter().for_each(|warning| complain("warning", AnsiColor::Yellow, warning));
    match &report.result {
        // A result is already JSON, but may hold a NaN, which no JSON library will pass on.
        Some(result) if flags.json => {
            let named = if report.results.is_empty() {
                String::new()
            } else {
                format!(",\"results\":{}", object(&report.results))
            };
            print(format!(
                "{}{named},\"result\":{result}}}\n",
                json(report)?.trim_end().strip_suffix('}').unwrap_or("{")
            ))
        }
        Some(_) if report.results.len() > 1 => print(object(&report.results) + "\n"),
        Some(result) => print(format!("{result}\n")),
        None if flags.json => print(json(report)?),
        None if flags.dry_run => print(show::report(report)),
        None if flags.quiet || flags.paths.last().is_some_and(|out| out.as_os_str() == "-") => Ok(()),
        // The output is complete, so a closed stderr is no failure.
        None => io::stderr().write_all(show::report(report).as_bytes()).or(Ok(())),
    }
}

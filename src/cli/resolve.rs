//! From flags to a job, refusing those that contradict each other.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::{ArgMatches, CommandFactory, FromArgMatches};
use zarr_convert_kernels::error::{Error, Result};

use super::flags::{Device, Effect, Flags, deciding_ids, is_given};
use super::operations::Gridding;
use super::shapes::Shapes;
use super::{forms, grids, operations, output, preview, shapes};
use crate::commit::{Safety, Share};
use crate::dataset::Binding;
use crate::job::Job;
use crate::job::inputs::Input;
use crate::ops::concat::{Concat, Duplicates};
use crate::ops::{CommandLine, RenameInputs};
use crate::output::ICECHUNK;
use crate::output::Layout;
use crate::source::grib::{GribOptions, Repeats};
use crate::source::{AttributeRepair, OpenOptions, Surroundings};
use crate::store::{Credentials, Opener, StoreAccess, without_secrets};
use crate::zarr::format::{Format, Pipeline};

const GIVE_PATHS: &str =
    "give IN and OUT, as in: zarr-convert in.zarr out.zarr --dtype f32\nto describe a store, add --info";

impl Job {
    /// Reads the command's arguments, without the program's name.
    pub fn from_args(args: impl IntoIterator<Item = impl Into<OsString>>) -> Result<Self, Error> {
        let args: Vec<OsString> = args.into_iter().map(Into::into).collect();
        let typed = CommandLine::new(args.iter().map(|word| word.to_string_lossy().into_owned()));
        let args = std::iter::once("zarr-convert".into()).chain(args);
        let usage = |error: clap::Error| Error::usage(error.to_string().trim_start_matches("error: "));
        let matches = Flags::command().try_get_matches_from(args).map_err(usage)?;
        let flags = Flags::from_arg_matches(&matches).map_err(usage)?;
        if Effect::CommandOnly.applies(&matches) {
            return Err(Error::usage(
                "--dry-run, --info, --stats, --compare, --preview, --man and --completions are no jobs; for a dry run call plan()",
            ));
        }
        job(&flags, &matches, &typed)
    }
}

pub(super) fn parsed<T>(flag: &str, text: Option<&String>, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
    text.map(|text| parse(text).map_err(|error| error.at(flag))).transpose()
}

fn opener(flags: &Flags, inputs: &[Input], output: Option<&Path>) -> Result<Opener> {
    let credentials = match (flags.anonymous, flags.instance_credentials) {
        (true, _) => Credentials::Anonymous,
        (_, true) => Credentials::Instance,
        _ => Credentials::Environment,
    };
    let named = shapes::paths(flags);
    let others = flags.like.iter().chain(&named).map(PathBuf::as_path).chain(flags.follow.iter().map(Path::new));
    let paths = || inputs.iter().map(|input| input.path.as_path()).chain(others.clone());
    let of_inputs =
        StoreAccess::parse(credentials, &flags.in_option, paths()).map_err(|error| error.at("--in-option"))?;
    let of_output =
        StoreAccess::parse(credentials, &flags.out_option, output).map_err(|error| error.at("--out-option"))?;
    Ok(Opener::new(
        of_inputs.clone().beside(&of_output, output),
        of_output.beside(&of_inputs, paths()),
        &flags.follow,
        flags.temp_dir.clone(),
    ))
}

/// The output, unless nothing is stored, and the inputs that `-i` does not name.
fn paths(flags: &Flags) -> Result<(Option<PathBuf>, &[PathBuf])> {
    let (output, inputs) = match flags.paths.split_last() {
        Some((output, inputs)) if !flags.inspects() => {
            (Some(output).filter(|output| *output != Path::new("-")), inputs)
        }
        _ => (None, &flags.paths[..]),
    };
    Err(Error::usage(match inputs.len() + flags.input.len() + flags.inputs_from.len() {
        0 if flags.inspects() => "give a store or a file to describe",
        _ if flags.paths.is_empty() && !flags.inspects() => GIVE_PATHS,
        0 => GIVE_PATHS,
        _ => return Ok((output.cloned(), inputs)),
    }))
}

/// The inputs without names: `paths`, then those listed by `--inputs-from`.
fn unnamed_inputs(flags: &Flags, paths: &[PathBuf]) -> Result<Vec<Input>> {
    let mut inputs: Vec<Input> = paths.iter().map(|path| Input { path: path.clone(), binding: None }).collect();
    for file in &flags.inputs_from {
        let paths = forms::listed_paths(file).map_err(|error| error.at(format!("--inputs-from {}", file.display())))?;
        inputs.extend(paths.into_iter().map(|path| Input { path, binding: None }));
    }
    Ok(inputs)
}

/// Adds the arrays that `-i` names.
fn with_named(mut inputs: Vec<Input>, shapes: &Shapes) -> Result<Vec<Input>> {
    let mut names = HashSet::new();
    if let Some((name, _)) = shapes.named.iter().find(|(name, _)| !names.insert(name.clone())) {
        return Err(Error::usage(format!("-i names {name:?} twice")));
    }
    for text in &shapes.arrays {
        let input = forms::named_input(text).map_err(|error| error.at("-i"))?;
        if let Some(Binding { name, .. }) = input.binding.as_ref().filter(|binding| !names.insert(binding.name.clone()))
        {
            return Err(Error::usage(format!("-i names {name:?} twice")));
        }
        inputs.push(input);
    }
    Ok(inputs)
}

/// The text by which a journal recognises its job: the deciding flags as typed, and the inputs' names.
fn command_identity(
    flags: &Flags,
    matches: &ArgMatches,
    paths: &[PathBuf],
    (inputs, shapes): (&[Input], Option<u128>),
) -> String {
    // The command is stored, and a token may be renewed between two runs of one job.
    let public = |text: &OsStr| without_secrets(&text.to_string_lossy());
    let raw = |id| (id, matches.get_raw(id).into_iter().flatten().map(public).collect::<Vec<_>>());
    let mut names: Vec<_> = paths
        .iter()
        .map(|path| crate::zarr::strip_metadata_name(Path::new(&public(path.as_os_str()))).file_name().map(public))
        .collect();
    // A list may be very long, so its digest stands for it.
    names.extend((!flags.inputs_from.is_empty()).then(|| {
        let listed = Vec::from_iter(inputs.iter().map(|input| public(input.path.as_os_str())));
        Some(format!("{:x}", xxhash_rust::xxh3::xxh3_128(listed.join("\n").as_bytes())))
    }));
    names.extend(shapes.map(|digest| Some(format!("{digest:x}"))));
    let deciding = Vec::from_iter(deciding_ids().filter(|id| is_given(matches, id)).map(raw));
    serde_json::json!([deciding, names]).to_string()
}

/// How much of its group is opened with an input that is a single array.
fn surroundings(matches: &ArgMatches) -> Surroundings {
    if Effect::ReadsCoordinates.applies(matches) {
        Surroundings::Coordinates
    } else if Effect::ReadsGroup.applies(matches) {
        Surroundings::Group
    } else {
        Surroundings::None
    }
}

pub(super) fn job(flags: &Flags, matches: &ArgMatches, typed: &CommandLine) -> Result<Job> {
    let (output, paths) = paths(flags)?;
    let inputs = unnamed_inputs(flags, paths)?;
    let opener = opener(flags, &inputs, output.as_deref())?;
    let shapes = shapes::read(flags, &opener)?;
    let inputs = with_named(inputs, &shapes)?;
    let files = if flags.inspects() { None } else { output::files(flags, output.as_deref())? };
    // Inputs are joined along the dimension of --append, unless the flags make that dimension themselves.
    let dimensions = match parsed("--concat", flags.concat.as_ref(), forms::names)? {
        None if !Effect::MakesDimensions.applies(matches) => Vec::from_iter(flags.growth().cloned()),
        names => names.unwrap_or_default(),
    };
    let (dimension, others) =
        dimensions.split_last().map_or((None, &[][..]), |(last, others)| (Some(last.clone()), others));
    let renames = forms::renames(&flags.in_rename).map_err(|error| error.at("--in-rename"))?;
    let edits = flags.in_attr.iter().map(|text| AttributeRepair::parse(text, &renames)).collect::<Result<_>>();
    if inputs.len() > 1 && !flags.computes() && !flags.inspects() && dimension.is_none() && flags.mosaic.is_none() {
        return Err(Error::usage(format!(
            "{} inputs need an --expr that combines them, or --concat DIM or --mosaic first to join them; a path with spaces needs quotes",
            inputs.len()
        )));
    }
    if output.is_none() && Effect::NeedsOutput.applies(matches) && !flags.info {
        return Err(Error::usage("an OUT of - stores nothing, so it takes no flag for layout, safety or parts"));
    }
    if let Some(folder) = flags.temp_dir.as_ref().filter(|folder| !folder.is_dir()) {
        return Err(Error::usage(format!("--temp-dir {} is not a folder", folder.display())));
    }
    let uses_gpu = flags.device == Some(Device::Cuda);
    if flags.emit_ptx.is_some() && !uses_gpu {
        return Err(Error::usage("--emit-ptx writes the GPU's kernels, so it needs --device cuda"));
    }
    let command = command_identity(flags, matches, paths, (&inputs, shapes.digest));
    flags.preview.as_deref().map(preview::check_path).transpose()?;
    let surroundings = if files.is_some() { Surroundings::Coordinates } else { surroundings(matches) };
    let keeps_codecs =
        files.is_none() && flags.codec.as_ref().is_some_and(|text| text.trim().eq_ignore_ascii_case("keep"));
    let regrid = grids::regrid(flags, &inputs, &shapes)?;
    let gridding = Gridding {
        stretches: grids::stretches_operands(flags, &inputs, shapes.digest.is_some()),
        moves: regrid.as_ref().is_some_and(|own| !own.is_optional),
    };
    Ok(Job {
        opener,
        inputs,
        regrid,
        opening: OpenOptions {
            surroundings,
            keeps_codecs,
            has_declared_crs: flags.crs.is_some(),
            names_axes: false,
            allows_gaps: flags.allow_gaps,
            repairs: edits.map_err(|error| error.at("--in-attr"))?,
            grib: GribOptions {
                wanted: operations::wanted_variables(flags, matches, output.is_some()),
                dimensions: dimensions.clone(),
                repeats: match flags.duplicates {
                    None => Repeats::Refuse,
                    Some(Duplicates::First) => Repeats::KeepFirst,
                    Some(Duplicates::Last) => Repeats::KeepLast,
                },
            },
        },
        is_icechunk: flags.format.as_ref().map(|format| format.eq_ignore_ascii_case(ICECHUNK)),
        append: flags.growth().cloned(),
        updates: flags.update.is_some(),
        renames: Arc::new(RenameInputs::new(renames)),
        fit: operations::fit(flags)?,
        pyramid: operations::pyramid(flags)?,
        concat: Concat {
            dimension,
            others: others.to_vec(),
            siblings: 1,
            allows_gaps: flags.allow_gaps,
            duplicates: flags.duplicates,
            names_axes: flags.dims.is_none(),
            expected: Default::default(),
            spares_last: flags.compare,
            sized_dimensions: parsed("--pixel-size", flags.pixel_size.as_ref(), forms::pixel_sizes)?
                .into_iter()
                .flatten()
                .map(|(name, ..)| name)
                .collect(),
        },
        operations: operations::operations(
            flags,
            matches,
            (output.as_deref(), files.as_ref()),
            (gridding, shapes),
            typed,
        )?
        .into(),
        output,
        // Parts and --finalize share one command line, and only the latter has a result to draw.
        preview_side: (flags.preview.is_some() && flags.part.is_none()).then_some(preview::SAMPLE_SIDE),
        layout: Layout {
            chunks: parsed("--chunks", flags.chunks.as_ref(), |text| forms::sizing(text, false))?,
            shards: parsed("--shards", flags.shards.as_ref(), |text| forms::sizing(text, true))?,
            codec: flags
                .codec
                .as_ref()
                .filter(|_| !keeps_codecs)
                .map(|text| if files.is_some() { Ok(()) } else { Pipeline::check_flag(text) }.map(|()| text.clone()))
                .transpose()?,
            format: flags.zarr_format.map(|version| if version == 2 { Format::V2 } else { Format::V3 }),
            fill: parsed("--fill-value", flags.fill_value.as_ref(), str::parse)?,
        },
        threads: flags.threads.map_or_else(crate::host::cores, usize::from),
        uses_gpu,
        max_memory: parsed("--max-memory", flags.max_memory.as_ref(), forms::size)?,
        temp_dir: flags.temp_dir.clone(),
        safety: Safety { overwrite: flags.overwrite, resume: flags.resume, fsync: flags.fsync, verify: flags.verify },
        share: parsed("--part", flags.part.as_ref(), |text| forms::part(text, flags.phase))?
            .unwrap_or(if flags.finalize { Share::Finalize } else { Share::Whole }),
        files,
        command,
        has_history: flags.history,
    })
}

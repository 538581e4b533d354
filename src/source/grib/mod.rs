//! GRIB 1 and 2. The fields of one or many files become variables with cfgrib's names, and each field is a chunk.

mod coordinates;
mod cubes;
mod grid;
mod header;
mod index;
mod octets;
mod packing;
mod product;
mod scan;
mod series;
mod tables;
mod variable;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use rayon::prelude::*;
use serde_json::json;
use zarr_convert_kernels::error::{Error, Result, guarded};

use self::coordinates::{Axis, VALID_TIME};
use self::grid::Layout;
#[cfg(feature = "fuzzing")]
pub(crate) use self::index::parse as parse_index;
use self::scan::{Catalog, Field, Scanner};
pub(crate) use self::series::Repeats;
use self::series::{Dimension, Series};
use super::file::{FileTree, InputFile, attributes};
use crate::region;
use crate::store::{ancestors, join, split};
use crate::zarr::format::Attributes;

/// The dimensions along which GRIB files are joined by sorting all their fields at once.
pub(crate) const JOINED_DIMENSIONS: [&str; 4] = ["time", "step", "number", VALID_TIME];
/// A bulletin's heading is no longer than this.
const HEADING_BYTES: u64 = 256;

/// The variables that a job names. Leaving the others out first spares their headers, and may spare subgroups.
#[derive(Clone)]
pub(crate) struct Wanted {
    pub names: Vec<String>,
    /// True if a name that is no variable's may be a group's or a coordinate's, so that all are kept.
    pub needs_all: bool,
}

/// Whether the last part of `wanted` is a parameter's name, or that with something added to tell two variables apart.
fn is_named(wanted: &str, name: &str) -> bool {
    split(wanted).1.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('_'))
}

impl Wanted {
    fn has(&self, name: &str) -> bool {
        self.names.iter().any(|wanted| is_named(wanted, name))
    }

    fn is_met_by(&self, fields: &[Field]) -> bool {
        let present = HashSet::<&str>::from_iter(fields.iter().map(|field| &field.product.quantity.name[..]));
        let mut found = self.names.iter().map(|wanted| present.iter().any(|name| is_named(wanted, name)));
        if self.needs_all { found.all(|is_found| is_found) } else { found.any(|is_found| is_found) }
    }
}

#[derive(Clone)]
pub(crate) struct GribOptions {
    pub wanted: Option<Wanted>,
    /// The dimensions along which the result is joined or appended, which it has even for one label.
    pub dimensions: Vec<String>,
    pub repeats: Repeats,
}

impl GribOptions {
    pub const PLAIN: Self = Self { wanted: None, dimensions: Vec::new(), repeats: Repeats::Refuse };
}

pub(super) fn is_grib(file: &InputFile) -> Result<bool> {
    Ok(file.start()?.starts_with(scan::MAGIC) || scan::has_message(&file.header(0, file.size.min(HEADING_BYTES))?))
}

/// Whether a name is that of an index beside a GRIB file.
pub(crate) fn is_index_name(name: &str) -> bool {
    [".idx", ".index"].iter().any(|end| name.ends_with(end))
}

#[derive(Default)]
struct Scan {
    fields: Vec<Field>,
    /// True if an index has left some fields unread.
    is_partial: bool,
    warnings: Vec<String>,
}

fn scan_file(file: &InputFile, number: u32, catalog: &Catalog, wanted: Option<&Wanted>) -> Result<Scan> {
    if let Some(fields) = index::read(file, number, catalog, wanted)? {
        return Ok(Scan { fields, is_partial: wanted.is_some(), ..Scan::default() });
    }
    let mut scanner = Scanner::new(file, number, catalog, true);
    scanner.read_all()?;
    file.release();
    if scanner.fields.is_empty() {
        return Err(Error::data("it holds no GRIB message"));
    }
    let name = if number == 0 { String::new() } else { format!(" of {}", file.location) };
    let warning = |start| format!("what follows the last message{name}, from byte {start} on, is not GRIB");
    Ok(Scan { warnings: Vec::from_iter(scanner.leftover.map(warning)), fields: scanner.fields, is_partial: false })
}

fn scan_files(files: &[Arc<InputFile>], wanted: Option<&Wanted>) -> Result<Scan> {
    let (catalog, mut all) = (Catalog::default(), Scan::default());
    let of_file = |(number, file): (usize, &Arc<InputFile>)| {
        file.location.blame(guarded(|| scan_file(file, number as u32, &catalog, wanted)))
    };
    for own in files.par_iter().enumerate().map(of_file).collect::<Result<Vec<_>>>()? {
        all.fields.extend(own.fields);
        all.warnings.extend(own.warnings);
        all.is_partial |= own.is_partial;
    }
    match wanted {
        Some(wanted) if wanted.is_met_by(&all.fields) => {
            all.fields.retain(|field| wanted.has(&field.product.quantity.name))
        }
        _ if all.is_partial => return scan_files(files, None),
        _ => {}
    }
    Ok(all)
}

/// `inside` is the path that follows the file's name.
pub(super) fn read(files: &[Arc<InputFile>], inside: &str, options: &GribOptions) -> Result<FileTree> {
    let named = (!inside.is_empty()).then(|| Wanted { names: vec![inside.to_owned()], needs_all: true });
    let wanted = named.as_ref().or(options.wanted.as_ref());
    let tree = read_wanted(files, wanted, options)?;
    // A path may be that among the wanted variables, or that among all.
    let is_absent = |path: &String| path.contains('/') && tree.arrays.iter().all(|(own, _)| own != path);
    if wanted.is_some_and(|wanted| wanted.names.iter().any(is_absent)) {
        read_wanted(files, None, options)
    } else {
        Ok(tree)
    }
}

fn read_wanted(files: &[Arc<InputFile>], wanted: Option<&Wanted>, options: &GribOptions) -> Result<FileTree> {
    let Scan { mut fields, warnings, .. } = scan_files(files, wanted)?;
    for field in &mut fields {
        field.labels.is_by_valid_time = options.dimensions.iter().any(|name| name == VALID_TIME);
    }
    let mut root = attributes(json!({"Conventions": "CF-1.7"}));
    let centre = Some(fields[0].product.centre).filter(|&first| fields.iter().all(|own| own.product.centre == first));
    if let Some((name, title)) = centre.and_then(|code| tables::entry("centre", code)?.split_once('\t')) {
        root.extend(attributes(json!({"GRIB_centre": name, "institution": title})));
    }
    let all = series::of_fields(fields, options.repeats).map_err(|pair| {
        let [one, other] =
            pair.each_ref().map(|own| format!("byte {} of {}", own.packed.message, files[own.file as usize].location));
        let name = &pair[0].product.quantity.name;
        Error::data(format!(
            "the messages at {one} and at {other} are the same field of {name}; add --duplicates first or last"
        ))
    })?;
    let (mut tree, mut groups) = (FileTree { warnings, ..FileTree::default() }, BTreeSet::new());
    for (path, mut members) in cubes::arrange(String::new(), all, 0) {
        groups.extend(ancestors(&path).map(str::to_owned));
        cubes::share_labels(&mut members, Dimension::Time);
        tree.warnings.extend(members.iter().find_map(gaps));
        tree.warnings.extend(members.iter().filter(|own| own.is_twin()).map(|own| {
            format!(
                "{} has several fields for one time and level; further ones are in {}",
                own.quantity.name,
                join(&path, &own.name)
            )
        }));
        cubes::share_labels(&mut members, Dimension::Step);
        add_group(&mut tree, &path, members, files, &options.dimensions);
    }
    tree.groups = groups
        .into_iter()
        .map(|path| (path.clone(), if path.is_empty() { root.clone() } else { Attributes::new() }))
        .collect();
    Ok(tree)
}

/// A warning if a variable lacks combinations of its own labels, which may mean that a file is missing.
fn gaps(series: &Series) -> Option<String> {
    let (places, found) =
        (region::product(series.axes.values().map(|labels| labels.len() as u64)), series.fields.len() as u64);
    (found < places)
        .then(|| format!("{} has only {found} of {places} fields, and the others become missing values", series.name))
}

fn add_group(tree: &mut FileTree, path: &str, members: Vec<Series>, files: &[Arc<InputFile>], kept: &[String]) {
    let grid = members[0].grid().clone();
    let (mut coordinates, mut known) = (coordinates::of_grid(&grid), HashSet::new());
    if matches!(grid.layout, Layout::Unplaced) {
        let name = &members[0].name;
        tree.warnings.push(format!(
            "the grid of {name} ({}) gives no positions that are read, so it has no coordinates",
            grid.name
        ));
    }
    let mut variables = Vec::new();
    for mut series in members {
        let level_type = series.quantity.level_type.as_ref();
        let axes = Vec::from_iter(
            std::mem::take(&mut series.axes).into_iter().map(|(own, labels)| Axis::new(own, level_type, labels, kept)),
        );
        coordinates.extend(axes.iter().filter(|axis| known.insert(axis.name)).flat_map(Axis::arrays));
        let [time, step] = [Dimension::Time, Dimension::Step].map(|own| axes.iter().find(|axis| axis.dimension == own));
        if let (Some(time), Some(step)) = (time, step)
            && known.insert(VALID_TIME)
        {
            coordinates.push((VALID_TIME.to_owned(), coordinates::valid_time(time, step)));
        }
        variables.push((series.name.clone(), variable::array(&series, &axes, files)));
    }
    // Some parameters have the name of a coordinate, such as `latitude` and `unknown`.
    for (name, array) in variables {
        let is_taken = coordinates.iter().any(|(own, _)| *own == name) || name == "values";
        tree.arrays.push((join(path, &if is_taken { format!("{name}_field") } else { name }), array));
    }
    tree.arrays.extend(coordinates.into_iter().map(|(name, array)| (join(path, &name), Ok(array))));
}

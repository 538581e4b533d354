//! Reads the files that `--clip`, `--points` and `-i` name for their shapes.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};

use super::flags::Flags;
use super::forms;
use crate::regrid::Method;
use crate::shapes::{Features, Points, ShapeFiles};
use crate::store::Opener;

#[derive(Default)]
pub(super) struct Shapes {
    pub named: Vec<(String, Arc<Features>)>,
    pub clip: Option<Arc<Features>>,
    pub points: Option<Points>,
    /// The other values of `-i`.
    pub arrays: Vec<String>,
    /// A digest of the files, if there are any.
    pub digest: Option<u128>,
}

/// Every path that may be that of shapes.
pub(super) fn paths(flags: &Flags) -> Vec<PathBuf> {
    let named = flags.input.iter().filter_map(|text| forms::named_path(text).ok()).map(|(_, path, _)| path);
    named.chain(flags.clip.clone()).chain(flags.points.clone()).collect()
}

pub(super) fn read(flags: &Flags, opener: &Opener) -> Result<Shapes> {
    let (mut files, mut shapes) = (ShapeFiles::new(opener), Shapes::default());
    for text in &flags.input {
        let (name, path, property) = forms::named_path(text).map_err(|error| error.at("-i"))?;
        if !files.holds_shapes(&path) {
            shapes.arrays.push(text.clone());
            continue;
        }
        if flags.points.is_some() {
            return Err(Error::usage(format!(
                "-i {name}: polygons need a map, and --points leaves none; to cut to them, use --clip"
            )));
        }
        let property = property.map(|own| own.trim().trim_matches(['"', '\'']));
        shapes.named.push((name.to_owned(), Arc::new(files.features(&path, property)?)));
    }
    let clip = |path: &Path| files.features(path, None).map(Arc::new).map_err(|error| error.at("--clip"));
    shapes.clip = flags.clip.as_deref().map(clip).transpose()?;
    if flags.points.is_some()
        && !flags.names_grid()
        && flags.resample.is_some_and(|own| !matches!(own, Method::Nearest | Method::Bilinear))
    {
        return Err(Error::usage("--points takes --resample nearest or bilinear"));
    }
    shapes.points =
        flags.points.as_deref().map(|path| files.points(path).map_err(|error| error.at("--points"))).transpose()?;
    Ok(Shapes { digest: files.digest(), ..shapes })
}

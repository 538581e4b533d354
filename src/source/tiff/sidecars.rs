//! The files that GDAL reads beside a TIFF: its `.aux.xml`, its mask, and a world file with its `.prj`.

use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};

use super::aux_xml::AuxXml;
use super::{Tiff, gdal};
use crate::dataset::Affine;
use crate::source::file::InputFile;

/// A CRS as a sidecar spells it. It is parsed only if it is used.
#[derive(Clone)]
pub(super) struct CrsText {
    pub text: String,
    pub file: String,
}

impl CrsText {
    pub fn wkt(&self) -> Result<String> {
        let why =
            || Error::data(format!("the CRS in {} is not WKT or a known EPSG code; give it with --crs", self.file));
        crate::crs::wkt_of_text(&self.text).ok_or_else(why)
    }
}

#[derive(Default)]
pub(super) struct Sidecars {
    /// What the `.aux.xml` says of the first image. It overrides the TIFF's tags.
    pub aux_xml: AuxXml,
    /// The world file's transform, for an image that has no other.
    pub world: Option<Affine>,
    /// The CRS of the `.prj` file, for an image that has no other.
    pub prj: Option<CrsText>,
    pub mask: Option<Tiff>,
    /// The files that these come from.
    pub files: Vec<Arc<InputFile>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    AuxXml,
    Mask,
    World,
    Prj,
}

/// The names that the sidecars of `name` may have. Those of one kind are in GDAL's order of preference.
fn candidates(name: &str, has_transform: bool, has_crs: bool) -> Vec<(Kind, String)> {
    let (stem, end) = name.rsplit_once('.').unwrap_or((name, ""));
    let mut ends = Vec::new();
    if !has_transform {
        if let (Some(first), Some(last)) = (end.chars().next(), end.chars().skip(1).last()) {
            ends.extend([(Kind::World, stem, format!("{first}{last}w")), (Kind::World, stem, format!("{end}w"))]);
        }
        ends.push((Kind::World, stem, "wld".to_owned()));
    }
    ends.extend((!has_crs).then(|| (Kind::Prj, stem, "prj".to_owned())));
    let both_cases = ends.into_iter().flat_map(|(kind, start, end)| {
        [end.to_lowercase(), end.to_uppercase()].map(|end| (kind, format!("{start}.{end}")))
    });
    // These cost a request for every TIFF on a web server, so capitals are tried only beside a name that has them.
    let masks = ["msk"].into_iter().chain(end.contains(char::is_uppercase).then_some("MSK"));
    let always =
        masks.map(|end| (Kind::Mask, format!("{name}.{end}"))).chain([(Kind::AuxXml, format!("{name}.aux.xml"))]);
    always.chain(both_cases).collect()
}

/// True for what a web server may answer with 200 for any name: a page, a message in JSON, or the image again.
fn is_stand_in(kind: Kind, file: &InputFile) -> Result<bool> {
    let start = file.header(0, file.size.min(256))?.trim_ascii_start().to_ascii_lowercase();
    let is_page = start.starts_with(b"<") && (kind != Kind::AuxXml || start.windows(4).any(|word| word == b"html"));
    let is_image = kind != Kind::Mask && (start.starts_with(b"ii") || start.starts_with(b"mm"));
    Ok(file.location.store.is_remote() && (is_page || is_image || start.starts_with(b"{")))
}

fn text(file: &InputFile) -> Result<String> {
    Ok(String::from_utf8_lossy(&file.header(0, file.size)?).trim_start_matches('\u{feff}').trim().to_owned())
}

/// A world file has a term on each of six lines, and places the centre of the first pixel.
fn world_transform(text: &str) -> Result<Affine> {
    let term = |line: &str| line.split_whitespace().next().map(|word| Some(gdal::number(word).ok()?.to_f64()));
    let terms = text.split(['\r', '\n']).filter_map(term).take(6).collect::<Option<Vec<_>>>().unwrap_or_default();
    match terms[..] {
        [a, d, b, e, x, y] if (a * e - b * d).is_normal() && (x + y).is_finite() => {
            Ok([a, b, x - 0.5 * a - 0.5 * b, d, e, y - 0.5 * d - 0.5 * e])
        }
        _ => Err(Error::data("it does not have the six numbers of a world file")),
    }
}

impl Sidecars {
    /// Reads a TIFF's sidecars. The files that could only repeat what its tags have are not looked for.
    pub fn of(tiff: &Tiff, has_transform: bool, has_crs: bool) -> Result<Self> {
        let (mut sidecars, mut kinds_read) = (Self::default(), Vec::new());
        let Some((folder, name)) = tiff.file.location.typed_parent()? else { return Ok(sidecars) };
        let (kinds, names): (Vec<_>, Vec<_>) = candidates(&name, has_transform, has_crs).into_iter().unzip();
        let files = tiff.file.find_beside(&folder, &names)?;
        for ((kind, name), file) in kinds.into_iter().zip(names).zip(files) {
            let Some(file) = file.filter(|_| !kinds_read.contains(&kind)) else { continue };
            if is_stand_in(kind, &file).map_err(|error| error.reword(|why| format!("{name} beside it: {why}")))? {
                continue;
            }
            let blame = |why: &str| format!("{name} beside it: {why}; correct that file, or remove it");
            sidecars.read(kind, &name, &file, tiff).map_err(|error| error.reword(blame))?;
            file.release();
            kinds_read.push(kind);
            sidecars.files.push(file);
        }
        Ok(sidecars)
    }

    fn read(&mut self, kind: Kind, name: &str, file: &Arc<InputFile>, tiff: &Tiff) -> Result<()> {
        match kind {
            Kind::AuxXml => self.aux_xml = AuxXml::parse(&text(file)?, name, tiff.first())?,
            Kind::Mask => self.mask = Some(Tiff::open(file)?),
            Kind::World => self.world = Some(world_transform(&text(file)?)?),
            Kind::Prj => self.prj = Some(CrsText { text: text(file)?, file: name.to_owned() }),
        }
        Ok(())
    }

    /// Whether the sidecars make the TIFF a map.
    pub fn place_image(&self) -> bool {
        let AuxXml { transform, crs, control_points, rpcs, .. } = &self.aux_xml;
        self.world.or(*transform).is_some() || crs.is_some() || !control_points.is_empty() || !rpcs.is_empty()
    }
}

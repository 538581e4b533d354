//! OME-TIFF: its XML says which page of which file each plane is.

use std::collections::HashSet;
use std::sync::Arc;

use indexmap::IndexMap;
use roxmltree::{Document, Node};
use tiff_reader::Ifd;
use zarr_convert_kernels::error::{Error, Result};

use super::microscopy::{self, Image};
use super::sidecars::Sidecars;
use super::stack::{Page, Stack};
use super::{MAX_PAGES, Tiff, gdal, mask, page, stage};
use crate::dataset::{Dataset, Spacing};
use crate::region;
use crate::source::file::{FileTree, InputFile};
use crate::source::image::Channel;

/// The attribute that keeps the file's XML.
const ATTRIBUTE: &str = crate::conventions::ome::XML_ATTRIBUTE;

/// What `read` finds in the OME-XML of a file of one image, if its axis `t` or `z` has one position and so is left out
/// of the image. It is given the image, its pixels and the axis's number.
fn of_omitted_axis<T>(dataset: &Dataset, name: &str, read: impl Fn(Node, Node, usize) -> Option<T>) -> Option<T> {
    let (axis, length) = [("t", (0, "SizeT")), ("z", (2, "SizeZ"))].into_iter().find(|(own, _)| *own == name)?.1;
    let document = parse(dataset.groups.get("")?.attributes.get(ATTRIBUTE)?.as_str()?).ok()?;
    let [image] = Vec::from_iter(children(document.root_element(), "Image"))[..] else { return None };
    let pixels = children(image, "Pixels").next().filter(|pixels| pixels.attribute(length) == Some("1"))?;
    read(image, pixels, axis)
}

/// The spacing that a file states along an axis that is left out of its image.
pub(crate) fn omitted_spacing(dataset: &Dataset, name: &str) -> Option<Spacing> {
    of_omitted_axis(dataset, name, |image, pixels, axis| stage::steps(image, pixels)[axis].spacing())
}

/// The position that a file states along an axis that is left out of its image. A plain array has none.
pub(crate) fn omitted_position(dataset: &Dataset, name: &str) -> Option<stage::PlanePosition> {
    of_omitted_axis(Some(dataset).filter(|dataset| !dataset.is_array())?, name, |image, pixels, axis| {
        stage::plane_position(image, pixels, axis == 0)
    })
}

pub(super) fn is_ome(description: &str) -> bool {
    description.trim_end().ends_with("OME>")
}

fn parse(text: &str) -> Result<Document<'_>> {
    Document::parse(text.trim_start_matches('\u{feff}').trim())
        .map_err(|error| Error::data(format!("its OME-XML is not XML: {error}")))
}

pub(super) fn children<'a, 'text>(node: Node<'a, 'text>, name: &'static str) -> impl Iterator<Item = Node<'a, 'text>> {
    node.children().filter(move |child| child.tag_name().name() == name)
}

fn count(node: Node, name: &str) -> Result<Option<u64>> {
    let number =
        |text: &str| text.trim().parse().map_err(|_| Error::data(format!("{name} in its OME-XML is not a count")));
    node.attribute(name).map(number).transpose()
}

fn invalid(what: &str) -> Error {
    Error::data(format!("its OME-XML {what}"))
}

/// The error for what `--allow-gaps` lets pass.
fn gap(why: String) -> Error {
    Error::data(format!("{why}\nadd --allow-gaps to fill those planes with missing values"))
}

/// The files of one dataset, opened as they are named.
struct Files<'a> {
    own: &'a Tiff,
    own_uuid: Option<String>,
    /// The other files by name. `None` is one that is not there.
    others: IndexMap<String, Option<Tiff>>,
    allows_gaps: bool,
}

impl Files<'_> {
    /// Opens a file in the same folder. A name in the XML never leads out of that folder.
    fn open_sibling(&self, name: &str) -> Result<Option<Arc<InputFile>>> {
        let folder = self
            .own
            .file
            .location
            .parent()
            .filter(|_| !name.contains(['/', '\\', '\0']) && !matches!(name, "" | "." | ".."));
        let (folder, _) =
            folder.ok_or_else(|| Error::data(format!("it names the file {name:?}, which is not in its folder")))?;
        InputFile::open(folder.join(name))
    }

    /// The file that holds these planes, and its number, which is 0 for the one that was given.
    fn of(&mut self, planes: Node) -> Result<Option<(u32, &Tiff)>> {
        // A file may have been renamed since, so its UUID counts and not its name.
        let uuid = children(planes, "UUID")
            .next()
            .filter(|uuid| self.own_uuid.is_none() || uuid.text().map(str::trim) != self.own_uuid.as_deref());
        let is_own = |name: &str| self.own.file.location.parent().is_some_and(|(_, own)| own == name);
        let name = uuid.and_then(|uuid| uuid.attribute("FileName")).filter(|name| !is_own(name));
        let Some(name) = name else { return Ok(Some((0, self.own))) };
        if !self.others.contains_key(name) {
            let open = |file: Arc<InputFile>| {
                let tiff = file.location.blame(Tiff::open(&file))?;
                file.location.blame(mask::expect_none(&tiff, &Sidecars::default())).map(|()| tiff)
            };
            let tiff = self.open_sibling(name)?.map(open).transpose()?;
            if tiff.is_none() && !self.allows_gaps {
                return Err(gap(absent(name)));
            }
            self.others.insert(name.to_owned(), tiff);
        }
        let place = self.others.get_index_of(name).unwrap_or(0);
        Ok(self.others[place].as_ref().map(|tiff| (place as u32 + 1, tiff)))
    }

    /// Each file by its number. No page refers to one that is not there.
    fn all(&self) -> Vec<Arc<InputFile>> {
        let others = self.others.values().map(|tiff| tiff.as_ref().unwrap_or(self.own));
        std::iter::once(self.own).chain(others).map(|tiff| tiff.file.clone()).collect()
    }
}

fn absent(name: &str) -> String {
    format!("it needs the file {name:?} beside it, which is not there")
}

pub(super) fn read(tiff: &Tiff, sidecars: &Sidecars, description: &str, allows_gaps: bool) -> Result<FileTree> {
    mask::expect_none(tiff, sidecars)?;
    let own = parse(description)?;
    let own_uuid = own.root_element().attribute("UUID").map(str::to_owned);
    let mut files = Files { own: tiff, own_uuid, others: IndexMap::new(), allows_gaps };
    let text = match children(own.root_element(), "BinaryOnly").find_map(|node| node.attribute("MetadataFile")) {
        None => description.to_owned(),
        Some(name) => match files.open_sibling(name)?.ok_or_else(|| Error::data(absent(name)))? {
            file if name.to_lowercase().ends_with(".ome") || name.to_lowercase().ends_with(".xml") => {
                String::from_utf8_lossy(&file.header(0, file.size)?).into_owned()
            }
            file => file.location.blame(Tiff::open(&file))?.description(is_ome).unwrap_or("").to_owned(),
        },
    };
    let (document, mut described) = (parse(&text)?, HashSet::new());
    let mut images = children(document.root_element(), "Image")
        .map(|node| image(node, &mut files, sidecars, &mut described))
        .collect::<Result<Vec<_>>>()?;
    if images.is_empty() {
        return Err(Error::data("its OME-XML describes no image"));
    }
    let others = Vec::from_iter(tiff.images().filter(|ifd| !described.contains(&ifd.index)));
    for ifds in others.chunk_by(|one, other| tiff.format(one).ok() == tiff.format(other).ok()) {
        images.push(undescribed_image(tiff, ifds)?);
    }
    microscopy::tree(images, (ATTRIBUTE, &text))
}

/// Pages that the XML leaves out, as a stack.
fn undescribed_image(tiff: &Tiff, ifds: &[&Ifd]) -> Result<Image> {
    let stack = tiff.stack(ifds)?;
    Ok(Image {
        name: None,
        lengths: [1, stack.format.samples, ifds.len() as u64],
        spacings: Default::default(),
        channels: Vec::new(),
        metadata: gdal::Metadata::of_tags(ifds[0])?,
        calibration: Default::default(),
        units: None,
        stack,
    })
}

/// One `Image` of the XML. The numbers of its pages in the given file are added to `described`.
fn image(node: Node, files: &mut Files, sidecars: &Sidecars, described: &mut HashSet<Option<usize>>) -> Result<Image> {
    let pixels = children(node, "Pixels").next().ok_or_else(|| invalid("has an image with no Pixels"))?;
    let size = |name| Ok::<_, Error>(count(pixels, name)?.unwrap_or(1).max(1));
    let lengths = [size("SizeT")?, size("SizeC")?, size("SizeZ")?];
    let mut first = None;
    for planes in children(pixels, "TiffData") {
        let (page, Some((file, tiff))) = (count(planes, "IFD")?.unwrap_or(0), files.of(planes)?) else { continue };
        let Some(ifd) = tiff.directories.ifds().get(page as usize) else { continue };
        let metadata = if file == 0 { gdal::Metadata::of(ifd, sidecars) } else { gdal::Metadata::of_tags(ifd) };
        first = Some((tiff.format(ifd)?, metadata?, page::palette(ifd)));
        break;
    }
    let (format, metadata, palette) = first.ok_or_else(|| invalid("has an image of which no page is there"))?;
    let counts = [lengths[0], lengths[1] / format.samples, lengths[2]];
    let total = region::product(counts);
    if format.shape != [size("SizeY")?, size("SizeX")?]
        || !lengths[1].is_multiple_of(format.samples)
        || total > 16 * MAX_PAGES as u64
    {
        return Err(invalid("gives sizes that its pages do not have"));
    }

    // The places among time, channel and z of the axes that pages run over, from the slowest to the fastest.
    let order = pixels.attribute("DimensionOrder").unwrap_or("XYZCT");
    let order = Vec::from_iter(order.chars().rev().filter_map(|letter| "TCZ".find(letter)));
    if order.len() != 3 || !(0..3).all(|axis| order.contains(&axis)) {
        return Err(invalid("has no valid DimensionOrder"));
    }
    let (stored, wanted) =
        (region::whole(&Vec::from_iter(order.iter().map(|&axis| counts[axis]))), region::whole(&counts));
    let mut pages = Vec::from_iter((0..total).map(|_| None));
    for planes in children(pixels, "TiffData") {
        let firsts = [count(planes, "FirstT")?, count(planes, "FirstC")?, count(planes, "FirstZ")?]
            .map(|first| first.unwrap_or(0));
        if firsts.iter().zip(counts).any(|(&first, count)| first >= count) {
            return Err(invalid("places a plane outside its image"));
        }
        let start = region::ordinal(&stored, &Vec::from_iter(order.iter().map(|&axis| firsts[axis])));
        let (first_page, Some((file, tiff))) = (count(planes, "IFD")?, files.of(planes)?) else { continue };
        let usual = if first_page.is_some() { 1 } else { total };
        let stated = count(planes, "PlaneCount")?.or(count(planes, "NumPlanes")?).unwrap_or(usual);
        // An acquisition that was stopped names pages that it never wrote.
        let ifds = tiff.directories.ifds().iter().skip(first_page.unwrap_or(0) as usize);
        for (plane, ifd) in (0..stated.min(total - start)).zip(ifds) {
            if tiff.format(ifd)? != format {
                return Err(Error::data("the pages of one image differ in size, type or compression"));
            }
            described.extend((file == 0).then_some(ifd.index));
            let (mut at, blocks) = ([0; 3], format.blocks(ifd)?);
            order.iter().zip(region::nth(&stored, start + plane)).for_each(|(&axis, position)| at[axis] = position);
            let is_written = blocks.iter().any(|&(_, len)| len > 0);
            pages[region::ordinal(&wanted, &at) as usize] = is_written.then_some(Page { file, blocks });
        }
    }
    if let (missing @ 1.., false) = (pages.iter().filter(|page| page.is_none()).count(), files.allows_gaps) {
        return Err(gap(format!("{missing} of an image's {total} planes were never written")));
    }

    let channel = |node: Node| {
        let rgb = node.attribute("Color").and_then(|colour| colour.parse::<i64>().ok()).map(|rgba| rgba as u32 >> 8);
        let label = |sample| {
            node.attribute("Name")
                .map(|name| if format.samples > 1 { format!("{name} {sample}") } else { name.to_owned() })
        };
        let lookup_table = if counts[1] == 1 { &palette[..] } else { &[] };
        let stated = |key: &str| Some((key.to_owned(), node.attribute(key)?.into()));
        let light = || crate::conventions::omero::LIGHT_KEYS.into_iter().filter_map(stated).collect();
        let sample =
            |sample| Channel { label: label(sample), rgb, lookup_table: lookup_table.to_vec(), light: light() };
        Vec::from_iter((0..format.samples).map(sample))
    };
    Ok(Image {
        name: node.attribute("Name").map(str::to_owned),
        lengths,
        metadata,
        calibration: Default::default(),
        units: None,
        spacings: stage::steps(node, pixels),
        channels: children(pixels, "Channel").take(counts[1] as usize).flat_map(channel).collect(),
        stack: Stack { files: files.all(), format, shape: Vec::new(), row_axis: 0, sample_axis: None, pages },
    })
}

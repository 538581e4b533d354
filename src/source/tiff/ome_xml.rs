//! OME-TIFF: its XML says which page of which file each plane is.

use std::sync::Arc;

use indexmap::IndexMap;
use roxmltree::{Document, Node};
use zarr_convert_kernels::error::{Error, Result};

use super::microscopy::{self, AxisStep, Channel, Image};
use super::stack::{Page, Stack};
use super::{MAX_PAGES, Tiff, colours};
use crate::region;
use crate::source::file::{FileTree, InputFile};

pub(super) fn is_ome(description: &str) -> bool {
    description.trim_end().ends_with("OME>")
}

fn parse(text: &str) -> Result<Document<'_>> {
    Document::parse(text.trim_start_matches('\u{feff}').trim())
        .map_err(|error| Error::data(format!("its OME-XML is not XML: {error}")))
}

fn children<'a, 'text>(node: Node<'a, 'text>, name: &'static str) -> impl Iterator<Item = Node<'a, 'text>> {
    node.children().filter(move |child| child.tag_name().name() == name)
}

fn count(node: Node, name: &str) -> Result<Option<u64>> {
    let number =
        |text: &str| text.trim().parse().map_err(|_| Error::data(format!("{name} in its OME-XML is not a count")));
    node.attribute(name).map(number).transpose()
}

/// The files of one dataset, opened as they are named.
struct Files<'a> {
    own: &'a Tiff,
    own_uuid: Option<String>,
    others: IndexMap<String, Tiff>,
}

impl Files<'_> {
    /// Opens a file in the same folder. A name in the XML never leads out of that folder.
    fn open_sibling(&self, name: &str) -> Result<Arc<InputFile>> {
        let folder = self
            .own
            .file
            .location
            .parent()
            .filter(|_| !name.contains(['/', '\\', '\0']) && !matches!(name, "" | "." | ".."));
        let (folder, _) =
            folder.ok_or_else(|| Error::data(format!("it names the file {name:?}, which is not in its folder")))?;
        InputFile::open(folder.join(name))?
            .ok_or_else(|| Error::data(format!("it needs the file {name:?} beside it, which is not there")))
    }

    /// The file that holds these planes, and its number, which is 0 for the one that was given.
    fn of(&mut self, planes: Node) -> Result<(u32, &Tiff)> {
        // A file may have been renamed since, so its UUID counts and not its name.
        let uuid = children(planes, "UUID")
            .next()
            .filter(|uuid| self.own_uuid.is_none() || uuid.text().map(str::trim) != self.own_uuid.as_deref());
        let Some(name) = uuid.and_then(|uuid| uuid.attribute("FileName")) else { return Ok((0, self.own)) };
        if !self.others.contains_key(name) {
            let file = self.open_sibling(name)?;
            self.others.insert(name.to_owned(), file.location.blame(Tiff::open(&file))?);
        }
        let place = self.others.get_index_of(name).unwrap_or(0);
        Ok((place as u32 + 1, &self.others[place]))
    }

    fn all(&self) -> Vec<Arc<InputFile>> {
        std::iter::once(self.own).chain(self.others.values()).map(|tiff| tiff.file.clone()).collect()
    }
}

pub(super) fn read(tiff: &Tiff, description: &str) -> Result<FileTree> {
    let own = parse(description)?;
    let own_uuid = own.root_element().attribute("UUID").map(str::to_owned);
    let mut files = Files { own: tiff, own_uuid, others: IndexMap::new() };
    let text = match children(own.root_element(), "BinaryOnly").find_map(|node| node.attribute("MetadataFile")) {
        None => description.to_owned(),
        Some(name) => match files.open_sibling(name)? {
            file if name.to_lowercase().ends_with(".ome") || name.to_lowercase().ends_with(".xml") => {
                String::from_utf8_lossy(&file.header(0, file.size)?).into_owned()
            }
            file => file.location.blame(Tiff::open(&file))?.description(is_ome).unwrap_or("").to_owned(),
        },
    };
    let (document, mut warnings) = (parse(&text)?, Vec::new());
    let images = children(document.root_element(), "Image")
        .map(|node| image(node, &mut files, &mut warnings))
        .collect::<Result<Vec<_>>>()?;
    if images.is_empty() {
        return Err(Error::data("its OME-XML describes no image"));
    }
    microscopy::tree(images, ("ome_xml", &text), warnings)
}

fn image(node: Node, files: &mut Files, warnings: &mut Vec<String>) -> Result<Image> {
    let invalid = |what: &str| Error::data(format!("its OME-XML {what}"));
    let pixels = children(node, "Pixels").next().ok_or_else(|| invalid("has an image with no Pixels"))?;
    let size = |name| Ok::<_, Error>(count(pixels, name)?.unwrap_or(1).max(1));
    let lengths = [size("SizeT")?, size("SizeC")?, size("SizeZ")?];
    let first = children(pixels, "TiffData").next().ok_or_else(|| invalid("has an image with no TiffData"))?;
    let (first_page, (_, tiff)) = (count(first, "IFD")?.unwrap_or(0), files.of(first)?);
    let ifd =
        tiff.directories.ifds().get(first_page as usize).ok_or_else(|| invalid("names a page that is not there"))?;
    let (format, sample_colours) = (tiff.format(ifd)?, colours::of_tags(ifd));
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
        let (first_page, (file, tiff)) = (count(planes, "IFD")?, files.of(planes)?);
        let ifds = tiff.directories.ifds();
        let stated = count(planes, "PlaneCount")?.or(count(planes, "NumPlanes")?).unwrap_or(if first_page.is_some() {
            1
        } else {
            ifds.len() as u64
        });
        for plane in 0..stated.min(total - start) {
            let ifd = ifds
                .get(first_page.unwrap_or(0).saturating_add(plane) as usize)
                .ok_or_else(|| invalid("names a page that is not there"))?;
            if tiff.format(ifd)? != format {
                return Err(Error::data("the pages of one image differ in size, type or compression"));
            }
            let mut at = [0; 3];
            order.iter().zip(region::nth(&stored, start + plane)).for_each(|(&axis, position)| at[axis] = position);
            pages[region::ordinal(&wanted, &at) as usize] = Some(Page { file, blocks: format.blocks(ifd)? });
        }
    }
    if let missing @ 1.. = pages.iter().filter(|page| page.is_none()).count() {
        warnings.push(format!("{missing} of an image's {total} planes were never written, and are read as 0"));
    }

    let spacing = |name: &str, usual: &str| {
        AxisStep::new(
            pixels.attribute(name).and_then(|size| size.trim().parse().ok()),
            pixels.attribute(&*format!("{name}Unit")).unwrap_or(usual),
        )
    };
    let [z, y, x] = ["PhysicalSizeZ", "PhysicalSizeY", "PhysicalSizeX"].map(|name| spacing(name, "µm"));
    let channel = |node: Node| {
        let rgba = node.attribute("Color").and_then(|colour| colour.parse::<i64>().ok());
        let label = |sample| {
            node.attribute("Name")
                .map(|name| if format.samples > 1 { format!("{name} {sample}") } else { name.to_owned() })
        };
        Vec::from_iter(
            (0..format.samples).map(|sample| Channel { label: label(sample), rgb: rgba.map(|rgba| rgba as u32 >> 8) }),
        )
    };
    Ok(Image {
        name: node.attribute("Name").map(str::to_owned),
        lengths,
        sample_colours,
        calibration: Default::default(),
        units: None,
        spacings: [spacing("TimeIncrement", "s"), AxisStep::default(), z, y, x],
        channels: children(pixels, "Channel").take(counts[1] as usize).flat_map(channel).collect(),
        stack: Stack { files: files.all(), format, shape: Vec::new(), row_axis: 0, sample_axis: None, pages },
    })
}

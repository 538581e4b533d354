//! An OME-TIFF: a page for each plane of each image, with its lower levels as sub-directories.

use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};

use super::directory::{Page, Tag, Tags, Tiff};
use super::gdal::{self, Metadata};
use super::ome_xml;
use super::tiles::{Colours, IS_OVERVIEW, SUBFILE_TYPE, Tiling, page_tags, tiles_in};
use crate::conventions::raster;
use crate::dataset::{Dataset, Variable};
use crate::ops::export::{self, Image};
use crate::ops::{Context, Overviews};
use crate::output::file::{
    Arranged, FileContents, FileFormat, FileOptions, FileWriter, Storage, StorageRequest, Target,
};
use crate::region::{self, Region};

const IMAGE_DESCRIPTION: u16 = 270;
/// The memory for the tags of one page, and its share of the XML.
const PAGE_BYTES: u64 = 2 << 10;

pub(super) fn arrange(context: &mut Context, dataset: Dataset, options: &FileOptions) -> Result<Arranged> {
    let tiling = Tiling::new(options, true)?;
    let (images, described, stored) =
        export::images(context, dataset, (options.flags.pyramid, |image: &Variable| tiling.tile(image)))?;
    let mut pages = 0;
    for image in &images {
        let variable = &described.variables[&image.path];
        let y = variable.plane().map_or(0, |[y, _]| y);
        let is_divided = |name: &&String| options.divided.contains(name);
        if let Some(name) = variable.dims[y..].iter().filter_map(|dim| dim.name.as_ref()).find(is_divided) {
            return Err(Error::usage(format!("{{{name}}} in OUT: each page of a TIFF has all its pixels and colours")));
        }
        let in_file =
            variable.dims[..y].iter().filter(|dim| dim.name.as_ref().is_none_or(|name| !options.single.contains(name)));
        pages += region::product(in_file.map(|dim| dim.len)) * image.levels as u64;
    }
    Ok(Arranged { format: Box::new(OmeTiff { images: images.into(), tiling, pages }), described, stored })
}

struct OmeTiff {
    images: Arc<[Image]>,
    tiling: Tiling,
    /// The most pages in one file.
    pages: u64,
}

impl FileFormat for OmeTiff {
    fn storage(&self, request: &StorageRequest) -> Result<Storage> {
        self.tiling.storage(request, self.tiling.tile(request.variable)?, false)
    }

    fn pads_chunks(&self) -> bool {
        true
    }

    fn writer(&self, context: &Context, dataset: &Dataset) -> Result<Box<dyn FileWriter>> {
        let xml = ome_xml::document(context, dataset, &self.images)?;
        let describe = |image: &Image| {
            let variable = &dataset.variables[&image.path];
            let y = variable.plane().map_or(0, |[y, _]| y);
            let (samples, mut metadata) = (variable.dims.get(y + 2).map_or(1, |dim| dim.len), Metadata::default());
            let has_one_channel = image.axes[1].is_none_or(|axis| variable.dims[axis].len == 1);
            let palette = raster::palette(variable).filter(|_| has_one_channel);
            let mut bands = Vec::new();
            for sample in 0..samples {
                let position =
                    Vec::from_iter((0..variable.dims.len()).map(|axis| if axis > y + 1 { sample } else { 0 }));
                let mut band = raster::band(variable, &position, palette.is_some());
                // The XML has the name and the colour of each channel.
                band.colour.take_if(|_| samples == 1);
                bands.push(band);
            }
            let colours = Colours {
                names: bands.iter().map(|band| band.colour.clone()).collect(),
                palette,
                is_white_at_zero: raster::is_white_at_zero(variable),
            };
            for (number, band) in bands.iter().enumerate() {
                metadata.add_band(number, variable, band, colours.implied(number));
            }
            let mut tags = Tags::from_iter(gdal::nodata(variable));
            metadata.add_to(&mut tags);
            ImagePages { row_axis: y, colours, tags }
        };
        Ok(Box::new(OmeFile {
            described: self.images.iter().map(describe).collect(),
            images: self.images.clone(),
            xml,
        }))
    }

    fn memory(&self, chunks: u64, chunk_bytes: u64) -> u64 {
        Tiling::memory(chunks, chunk_bytes) + self.pages * PAGE_BYTES
    }
}

struct ImagePages {
    row_axis: usize,
    colours: Colours,
    /// The tags of the image's first page.
    tags: Tags,
}

struct OmeFile {
    images: Arc<[Image]>,
    described: Vec<ImagePages>,
    xml: String,
}

impl FileWriter for OmeFile {
    fn write(&self, contents: &FileContents, target: &Target) -> Result<()> {
        let levels = |image: &Image| {
            (0..image.levels).map(|level| contents.array(&Overviews::path(level, &image.path))).collect()
        };
        let (arrays, mut pages) = (self.images.iter().map(levels).collect::<Result<Vec<Vec<_>>>>()?, Vec::new());
        for (levels, ImagePages { row_axis, colours, tags: first_tags }) in arrays.iter().zip(&self.described) {
            for (number, plane) in region::positions(&levels[0].chunk_grid()[..*row_axis]).enumerate() {
                for (level, array) in levels.iter().enumerate() {
                    let mut tags = page_tags(array, *row_axis, colours)?;
                    tags.extend((level > 0).then_some((SUBFILE_TYPE, Tag::Long(IS_OVERVIEW))));
                    if (number, level) == (0, 0) {
                        tags.extend(first_tags.clone());
                    }
                    tags.extend(pages.is_empty().then(|| (IMAGE_DESCRIPTION, Tag::Text(self.xml.clone()))));
                    let grid = Region::from_iter(
                        plane.iter().map(|&at| at..at + 1).chain(array.chunk_grid().into_iter().skip(*row_axis)),
                    );
                    let sub_pages = if level == 0 { levels.len() - 1 } else { 0 };
                    pages.push(Page { tags, tiles: tiles_in(array, &grid)?, sub_pages });
                }
            }
        }
        let tiles = |(page, own): (usize, &Page)| (0..own.tiles.len() as u32).map(move |tile| (page as u32, tile));
        let order = pages.iter().enumerate().flat_map(tiles).collect();
        Tiff { pages, order, layout: None }.write(target)
    }
}

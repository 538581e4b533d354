//! `--clip`: the box round some polygons, and the pixels in it that they hold.

use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};

use super::locate::is_same_dimension;
use super::target::Target;
use crate::dataset::{Dataset, Dimension};
use crate::expr::{AxisMap, Pick};
use crate::ops::selection::take::take;
use crate::ops::{ByLabel, Choose, CommandLine, Context, applied};
use crate::regrid::{Anchor, PixelBox, PixelGrid, pixel_count};
use crate::shapes::Features;
use crate::source::Drawing;

pub(super) struct Clip {
    /// The box. Its columns go on past the last where it crosses the grid's seam.
    pixels: PixelBox,
    /// `None` if the polygons hold every centre in the box.
    pub drawing: Option<Arc<Drawing>>,
}

impl Clip {
    pub fn new(features: &Features, grid: &PixelGrid) -> Result<Self> {
        let drawing = Drawing::new(features, grid).map_err(|error| error.at("--clip"))?;
        let (pixels, mut held) = (drawing.outlines.bounds(grid).unwrap_or(grid.all()), 0);
        (0..features.codes.len())
            .for_each(|feature| drawing.outlines.fill(feature, &grid.all(), |_, columns| held += columns.count()));
        if held == 0 {
            let why = "--clip: no pixel has its centre in a polygon; `by=` weighs pixels by the share that is covered";
            return Err(Error::data(why).at(&features.file));
        }
        let is_box = features.codes.len() == 1 && held == pixel_count(&pixels);
        Ok(Self { pixels, drawing: (!is_box).then(|| Arc::new(drawing)) })
    }

    pub fn crop(&self, context: &mut Context, dataset: Dataset, target: &Target) -> Result<Dataset> {
        let (grid, [columns, _]) = (&target.grid, &self.pixels);
        let crosses = columns.end > grid.size[0] as i64;
        let pick = |dim: &Dimension| match (0..2)
            .find(|&axis| is_same_dimension(dim, &target.dims[axis]) && (axis == 1 || !crosses))
        {
            Some(axis) => {
                let [start, end] = [self.pixels[axis].start, self.pixels[axis].end].map(|at| at as u64);
                Pick::Slice { map: AxisMap { start, ..AxisMap::IDENTITY }, len: end - start }
            }
            None => Pick::all(dim.len),
        };
        let picks = Vec::from_iter(dataset.variables.values().map(|variable| variable.dims.iter().map(pick).collect()));
        let dataset = take(&mut context.graph, &dataset, &picks)?;
        let (Some([x, _]), Some(name), true) = (grid.axes(), &target.dims[0].name, crosses) else { return Ok(dataset) };
        // A selection by longitudes joins the two sides of the seam.
        let ends = [columns.start as f64 + 0.25, columns.end as f64 - 0.25]
            .map(|column| x.coordinate(column, Anchor::Centres));
        let [west, east] = [ends[0].min(ends[1]), ends[0].max(ends[1])];
        let shift = if east > 360.0 { -360.0 } else { 0.0 };
        let range = format!("{name}={}..{}", west + shift, east + shift);
        let by_label = Some(ByLabel::parse(&[range], false, CommandLine::new(std::iter::empty()))?);
        applied(&Choose { by_label, ..Choose::default() }, context, dataset)
    }
}

//! Cuts a tile of the target into steps, each with the window of the source that it needs and its weights.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::Isa;
use zarr_convert_kernels::kernel::resample::{AreaMethod, Overlaps, Points};

use super::overlaps::Request;
use super::{PixelBox, Warp, common, pixel_count, sides, stencil};

/// The most pixels in the window of one step, and in its box of the target. A step then stays in a core's cache.
pub(crate) const WINDOW_PIXELS: usize = 1 << 18;
const STEP_PIXELS: usize = 1 << 15;
/// The most memory that working out the weights of one step takes.
pub(crate) const STEP_BYTES: u64 = 64 * WINDOW_PIXELS as u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, clap::ValueEnum)]
pub(crate) enum Method {
    Nearest,
    Bilinear,
    Cubic,
    Mean,
    Sum,
    Min,
    Max,
    Mode,
}

impl Method {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// What CF's `cell_methods` calls the result.
    pub fn statistic(self) -> &'static str {
        match self {
            Self::Nearest | Self::Bilinear | Self::Cubic => "point",
            Self::Mean => "mean",
            Self::Sum => "sum",
            Self::Min => "minimum",
            Self::Max => "maximum",
            Self::Mode => "mode",
        }
    }

    /// How the method reduces the pixels that overlap. `None` if it takes the value at a point.
    pub fn of_areas(self) -> Option<AreaMethod> {
        match self {
            Self::Nearest | Self::Bilinear | Self::Cubic => None,
            Self::Mean => Some(AreaMethod::Mean),
            Self::Sum => Some(AreaMethod::Sum),
            Self::Min => Some(AreaMethod::Min),
            Self::Max => Some(AreaMethod::Max),
            Self::Mode => Some(AreaMethod::Mode),
        }
    }

    /// Whether a result may be a value that the source does not have.
    pub fn makes_new_values(self) -> bool {
        matches!(self, Self::Bilinear | Self::Cubic | Self::Mean | Self::Sum)
    }
}

pub(crate) enum Weights {
    /// The window is the box.
    Copy,
    Points(Points),
    Separable([Overlaps; 2]),
    Sparse(Overlaps),
}

pub(crate) struct Step {
    pub pixels: PixelBox,
    pub window: PixelBox,
    pub weights: Weights,
    /// True if the box is one pixel, whose window is too large for a step and goes on in the next.
    pub is_partial: bool,
}

impl Step {
    pub fn memory(&self) -> u64 {
        let weights = match &self.weights {
            Weights::Copy => 0,
            Weights::Points(points) => points.memory(),
            Weights::Separable(both) => both.iter().map(Overlaps::memory).sum(),
            Weights::Sparse(overlaps) => overlaps.memory(),
        };
        (size_of::<Self>() + weights) as u64
    }
}

/// What came of working out the weights for a box.
pub(super) enum Attempt {
    /// The window, and the weights.
    Done(PixelBox, Weights),
    /// The source has no pixel there.
    Nothing,
    TooLarge,
}

type Visit<'a> = &'a mut dyn FnMut(Step) -> Result<()>;

pub(crate) struct Resampler {
    pub warp: Arc<Warp>,
    pub method: Method,
    /// The box of the target outside which there is nothing to do.
    pub footprint: PixelBox,
    areas: OnceLock<Vec<f64>>,
}

impl Resampler {
    /// Grids that line up are copied, whatever the method.
    pub fn new(warp: Arc<Warp>, method: Method) -> Self {
        let method = if warp.lines_up { Method::Nearest } else { method };
        Self { footprint: warp.footprint(), warp, method, areas: OnceLock::new() }
    }

    /// About the bytes of the weights for the whole target. They are 0 if keeping them would save no time.
    pub fn weight_bytes(&self) -> u64 {
        let (pixels, is_separable) = (pixel_count(&self.footprint) as f64, self.warp.separable_axes().is_some());
        let is_interpolated = [&self.warp.source, &self.warp.target].iter().all(|grid| grid.affine().is_some());
        let bytes = match self.method {
            _ if self.warp.offset.is_some() => 0.0,
            Method::Mean | Method::Sum if is_separable => pixels * self.warp.scale.max(1.0) + 1e6,
            _ if self.method.of_areas().is_some() => 24.0 * pixels * (self.warp.scale + 1.5).powi(2),
            _ if (is_separable || is_interpolated) && pixels > 4e6 => 0.0,
            _ => 13.0 * pixels + 1e4,
        };
        bytes as u64
    }

    /// Hands `visit` the steps that together make the pixels of `tile` that the source has.
    pub fn steps(&self, isa: Isa, tile: &PixelBox, visit: Visit) -> Result<()> {
        let pixels = common(tile, &self.footprint);
        if pixel_count(&pixels) == 0 { Ok(()) } else { self.divide(isa, pixels, visit) }
    }

    fn divide(&self, isa: Isa, pixels: PixelBox, visit: Visit) -> Result<()> {
        let (count, [columns, rows]) = (pixel_count(&pixels), sides(&pixels));
        let is_sparse = self.method.of_areas().is_some() && !self.is_separable();
        let likely = count as f64 * (self.warp.scale + if is_sparse { 1.5 } else { 0.0 }).powi(2);
        let is_large = count > STEP_PIXELS || (count > 1 && likely > WINDOW_PIXELS as f64);
        match if is_large { Attempt::TooLarge } else { self.attempt(isa, &pixels) } {
            Attempt::Done(window, weights) => visit(Step { pixels, window, weights, is_partial: false }),
            Attempt::Nothing => Ok(()),
            Attempt::TooLarge if count == 1 => {
                self.strips(&pixels, self.warp.source.all()[1].clone(), visit)?;
                let mut nothing = Overlaps::default();
                nothing.end_pixel();
                visit(Step { pixels, window: [0..0, 0..0], weights: Weights::Sparse(nothing), is_partial: false })
            }
            Attempt::TooLarge => {
                // Long rows are quick to copy, but a slanting box needs a window that is as high as it is long.
                let is_level = self.warp.offset.is_some() || self.warp.separable_axes().is_some();
                let axis = usize::from(rows > 1 && rows * if is_level { 32 } else { 1 } >= columns);
                for half in halves(&pixels[axis]) {
                    let mut part = pixels.clone();
                    part[axis] = half;
                    self.divide(isa, part, visit)?;
                }
                Ok(())
            }
        }
    }

    fn is_separable(&self) -> bool {
        matches!(self.method, Method::Mean | Method::Sum) && self.warp.separable_axes().is_some()
    }

    fn request<'a>(&'a self, pixels: &'a PixelBox, rows: Range<i64>) -> Request<'a> {
        Request { warp: &self.warp, pixels, rows, as_shares: self.method == Method::Sum, areas: &self.areas }
    }

    fn attempt(&self, isa: Isa, pixels: &PixelBox) -> Attempt {
        if let Some(offset) = self.warp.offset {
            let window = [0, 1].map(|axis| pixels[axis].start - offset[axis]..pixels[axis].end - offset[axis]);
            return Attempt::Done(window, Weights::Copy);
        }
        let request = self.request(pixels, self.warp.source.all()[1].clone());
        match (self.method, self.warp.separable_axes()) {
            (Method::Nearest, _) => stencil::attempt(&self.warp, isa, pixels, 1),
            (Method::Bilinear, _) => stencil::attempt(&self.warp, isa, pixels, 2),
            (Method::Cubic, _) => stencil::attempt(&self.warp, isa, pixels, 4),
            (Method::Mean | Method::Sum, Some(axes)) => request.separable(axes),
            _ => request.sparse(),
        }
    }

    /// Takes the source's `rows` under one pixel, a strip at a time.
    fn strips(&self, pixel: &PixelBox, rows: Range<i64>, visit: Visit) -> Result<()> {
        match self.request(pixel, rows.clone()).sparse() {
            Attempt::Done(window, weights) => visit(Step { pixels: pixel.clone(), window, weights, is_partial: true }),
            Attempt::Nothing => Ok(()),
            Attempt::TooLarge => halves(&rows).into_iter().try_for_each(|half| self.strips(pixel, half, visit)),
        }
    }
}

fn halves(range: &Range<i64>) -> [Range<i64>; 2] {
    let middle = range.start.midpoint(range.end);
    [range.start..middle, middle..range.end]
}

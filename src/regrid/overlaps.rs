//! The weights of the methods that take every source pixel under a target pixel.

use std::ops::Range;
use std::sync::OnceLock;

use zarr_convert_kernels::kernel::resample::Overlaps;

use super::coverage::{Rasteriser, RowProfile, reach, signed_area};
use super::lattice::{interpolate, squares};
use super::outline::Tracer;
use super::resampler::{Attempt, WINDOW_PIXELS, Weights};
use super::sphere::{self, Ball, Vector};
use super::warp::shares;
use super::{
    Anchor, GridAxis, Mesh, PixelBox, PixelGrid, Warp, common, hull, pixel_count, separable, sides, turns_towards,
};
use crate::crs::Point;

/// The most overlaps that one step has.
const MOST_ENTRIES: usize = WINDOW_PIXELS;
/// On a target of up to this many pixels, each one's outline is transformed, and none interpolated.
const EXACT_PIXELS: u64 = 1 << 20;
/// The true areas of a projected source's pixels are interpolated between this many along each side.
const AREA_SAMPLES: u32 = 32;

/// A target pixel by its number in the box, the source's column and row, and their weight.
struct Entry {
    pixel: u32,
    cell: [u32; 2],
    weight: f64,
}

/// A box of the target, and the source's rows that are taken for it.
pub(super) struct Request<'a> {
    pub warp: &'a Warp,
    pub pixels: &'a PixelBox,
    pub rows: Range<i64>,
    /// True if each weight is the share of its source pixel, and false if it is an area.
    pub as_shares: bool,
    pub areas: &'a OnceLock<Vec<f64>>,
}

impl Request<'_> {
    /// True if the request cannot be cut any smaller, and so is met whatever its size.
    fn is_least(&self) -> bool {
        pixel_count(self.pixels) == 1 && self.rows.end - self.rows.start == 1
    }

    fn has_room(&self, entries: usize) -> bool {
        entries <= MOST_ENTRIES || self.is_least()
    }

    fn each_pixel(&self) -> impl Iterator<Item = (u32, [i64; 2])> {
        (0..).zip(self.pixels[1].clone().flat_map(|row| self.pixels[0].clone().map(move |column| [column, row])))
    }

    /// Each target column's overlaps with the source's columns, and the same of the rows.
    fn along_axes(&self, [source, target]: [&[GridAxis; 2]; 2]) -> [Vec<Vec<(i64, f64)>>; 2] {
        [0, 1].map(|axis| {
            let of_pixel = |pixel| {
                let mut found = Vec::new();
                separable::overlaps(&source[axis], &target[axis], pixel, self.as_shares, |own, weight| {
                    found.extend((axis == 0 || self.rows.contains(&own)).then_some((own, weight)));
                });
                found
            };
            self.pixels[axis].clone().map(of_pixel).collect()
        })
    }

    /// The weights as those of columns times those of rows.
    pub fn separable(&self, axes: [&[GridAxis; 2]; 2]) -> Attempt {
        let mut lists = self.along_axes(axes);
        let period = self.warp.source.period().map(|period| period as f64);
        let Some(&(reference, _)) = lists[0].iter().flatten().next() else { return Attempt::Nothing };
        for (column, _) in lists[0].iter_mut().flatten() {
            *column += turns_towards(*column as f64, reference as f64, period) as i64;
        }
        let span = |list: &[Vec<(i64, f64)>]| {
            let cells = list.iter().flatten().map(|(cell, _)| *cell);
            Some(cells.clone().min()?..cells.max()? + 1)
        };
        let (Some(columns), Some(rows)) = (span(&lists[0]), span(&lists[1])) else { return Attempt::Nothing };
        let window = [columns, rows];
        if pixel_count(&window) > WINDOW_PIXELS {
            return Attempt::TooLarge;
        }
        let weights = [0, 1].map(|axis| {
            let mut overlaps = Overlaps::default();
            for pixel in &lists[axis] {
                pixel.iter().for_each(|&(cell, weight)| overlaps.push((cell - window[axis].start) as u32, weight));
                overlaps.end_pixel();
            }
            overlaps
        });
        Attempt::Done(window, Weights::Separable(weights))
    }

    /// The weights as a sparse matrix.
    pub fn sparse(&self) -> Attempt {
        let entries = match (self.warp.separable_axes(), self.warp.source.mesh(), self.warp.target.mesh()) {
            (Some(axes), ..) => self.products(axes),
            (_, None, _) => self.of_target_outlines(),
            (_, Some(source), None) => self.of_source_outlines(source),
            (_, Some(source), Some(target)) => self.of_meshes(source, target),
        };
        let Some(mut entries) = entries else { return Attempt::TooLarge };
        let Some(reference) = entries.first().map(|entry| f64::from(entry.cell[0])) else { return Attempt::Nothing };
        let period = self.warp.source.period().map(|period| period as f64);
        let cell = |&Entry { cell: [column, row], .. }: &Entry| {
            [i64::from(column) + turns_towards(column.into(), reference, period) as i64, i64::from(row)]
        };
        let window = entries.iter().fold(None, |known, entry| Some(hull(known, &cell(entry).map(|at| at..at + 1))));
        let Some(window) = window.filter(|window| pixel_count(window) <= WINDOW_PIXELS || self.is_least()) else {
            return Attempt::TooLarge;
        };
        if !entries.is_sorted_by_key(|entry| entry.pixel) {
            entries.sort_by_key(|entry| entry.pixel);
        }
        let (mut overlaps, mut entries, width) =
            (Overlaps::default(), entries.iter().peekable(), sides(&window)[0] as i64);
        for pixel in 0..pixel_count(self.pixels) as u32 {
            while let Some(entry) = entries.next_if(|entry| entry.pixel == pixel) {
                let [column, row] = cell(entry);
                overlaps.push(((row - window[1].start) * width + column - window[0].start) as u32, entry.weight);
            }
            overlaps.end_pixel();
        }
        Attempt::Done(window, Weights::Sparse(overlaps))
    }

    fn products(&self, axes: [&[GridAxis; 2]; 2]) -> Option<Vec<Entry>> {
        let lists = self.along_axes(axes);
        let count: usize = lists.iter().map(|list| list.iter().map(Vec::len).sum::<usize>()).product();
        let mut entries = self.has_room(count).then(|| Vec::with_capacity(count))?;
        let pixels = lists[1].iter().flat_map(|rows| lists[0].iter().map(move |columns| (columns, rows)));
        for (pixel, (columns, rows)) in (0..).zip(pixels) {
            for &(row, height) in rows {
                let entry = |&(column, width): &(i64, f64)| Entry {
                    pixel,
                    cell: [column as u32, row as u32],
                    weight: width * height,
                };
                entries.extend(columns.iter().map(entry));
            }
        }
        Some(entries)
    }

    /// Lays each target pixel over the source.
    fn of_target_outlines(&self) -> Option<Vec<Entry>> {
        let Warp { source, target, .. } = self.warp;
        let tracer = Tracer::new(target, source);
        let mut cover =
            Cover::new(source, tracer.turn, [0..source.period().unwrap_or(source.size[0] as i64), self.rows.clone()]);
        let (mut entries, width) = (Vec::new(), sides(self.pixels)[0] as i64);
        let mut add = |[column, row]: [i64; 2], polygon: &[Point]| {
            let pixel = ((row - self.pixels[1].start) * width + column - self.pixels[0].start) as u32;
            self.has_room(entries.len() + cover.count(polygon)).then(|| {
                cover.run(polygon, |cell, share, area| {
                    let weight =
                        if self.as_shares { share } else { share * area.unwrap_or_else(|| self.area_of(cell)) };
                    entries.push(Entry { pixel, cell: cell.map(|at| at as u32), weight });
                });
            })
        };
        for square in squares(self.warp, self.pixels, Anchor::Edges, target.size[0] * target.size[1] > EXACT_PIXELS) {
            let part = common(&square.pixels(), self.pixels);
            for pixel in part[1].clone().flat_map(|row| part[0].clone().map(move |column| [column, row])) {
                if let Some(positions) = &square.positions {
                    let corner = |step: [i64; 2]| {
                        interpolate(
                            positions,
                            [0, 1].map(|axis| {
                                (pixel[axis] + step[axis] - square.corner[axis]) as f64 / square.side as f64
                            }),
                        )
                    };
                    add(pixel, &[[0, 0], [1, 0], [1, 1], [0, 1]].map(corner))?;
                    continue;
                }
                let polygons = match target.mesh().map(|mesh| mesh.cell(pixel.map(|at| at as usize))) {
                    Some(None) => Vec::new(),
                    Some(Some(corners)) => tracer.trace(&|at| {
                        self.warp.world_in_source(sphere::lon_lat(sphere::within(corners, at)), Anchor::Edges)
                    }),
                    None => tracer.trace(&|at| {
                        self.warp.in_source([pixel[0] as f64 + at[0], pixel[1] as f64 + at[1]], Anchor::Edges)
                    }),
                };
                polygons.iter().try_for_each(|polygon| add(pixel, polygon))?;
            }
        }
        Some(entries)
    }

    /// The true area of a pixel of a projected source, on the unit sphere.
    fn area_of(&self, cell: [i64; 2]) -> f64 {
        let source = &self.warp.source;
        let Some(projector) = &source.space.projector else { return 1.0 };
        let exact = |[column, row]: Point| {
            let [a, b, c, d] = [[-0.5, 0.0], [0.5, 0.0], [0.0, -0.5], [0.0, 0.5]]
                .map(|[x, y]| sphere::vector(projector.inverse(source.to_world([column + x, row + y], Anchor::Edges))));
            sphere::length(sphere::cross(sphere::difference(b, a), sphere::difference(d, c)))
        };
        let (centre, size) = (cell.map(|at| at as f64 + 0.5), source.size.map(|len| len as f64));
        let samples = self.areas.get_or_init(|| {
            shares(AREA_SAMPLES)
                .flat_map(|y| shares(AREA_SAMPLES).map(move |x| [x * size[0], y * size[1]]))
                .map(exact)
                .collect()
        });
        let [x, y] = [0, 1].map(|axis| centre[axis] / size[axis] * f64::from(AREA_SAMPLES));
        let (side, first) = (AREA_SAMPLES as usize + 1, y as usize * (AREA_SAMPLES as usize + 1) + x as usize);
        let corners = [0, 1, side, side + 1].map(|step| [samples[first + step], 0.0]);
        let sampled = Some(interpolate(&corners, [x.fract(), y.fract()])[0]).filter(|_| source.is_even(Anchor::Edges));
        // At the limb of a geostationary disc a pixel is partly off the Earth.
        let largest = || samples.iter().fold(f64::MIN_POSITIVE, |most, area| most.max(*area));
        sampled
            .filter(|area| area.is_normal())
            .or_else(|| Some(exact(centre)).filter(|area| area.is_normal()))
            .unwrap_or_else(largest)
    }

    /// A ball that holds the box, in the source's space.
    fn ball(&self) -> Ball {
        const SAMPLES: u32 = 8;
        let at = |shares: Point| {
            let position =
                [0, 1].map(|axis| self.pixels[axis].start as f64 + sides(self.pixels)[axis] as f64 * shares[axis]);
            sphere::vector(self.warp.in_source_space(self.warp.target.to_world(position, Anchor::Edges)))
        };
        let points = Vec::from_iter(shares(SAMPLES).flat_map(|y| shares(SAMPLES).map(move |x| at([x, y]))));
        let ball = Ball::around(points.iter().map(|&point| Ball::at(point)));
        // What lies between samples that are off the map is unknown.
        let is_whole = points.iter().all(|point| !point[0].is_nan());
        if is_whole { Ball { radius: ball.radius * 1.2, ..ball } } else { Ball { centre: [0.0; 3], radius: 2.0 } }
    }

    /// The source's cells that may touch `ball`, with their corners.
    fn cells_near<'m>(&self, mesh: &'m Mesh, ball: Ball) -> impl Iterator<Item = ([u32; 2], [Vector; 4])> + use<'m> {
        let rows = self.rows.clone();
        let cells = mesh.cells_near(&ball).into_iter().filter(move |cell| rows.contains(&(cell[1] as i64)));
        let cells = cells.filter_map(|cell| Some((cell.map(|at| at as u32), mesh.cell(cell)?)));
        cells.filter(move |(_, corners)| Ball::around(corners.iter().map(|&corner| Ball::at(corner))).touches(&ball))
    }

    /// Lays each cell of a curvilinear source over the target.
    fn of_source_outlines(&self, mesh: &Mesh) -> Option<Vec<Entry>> {
        let Warp { source, target, .. } = self.warp;
        let tracer = Tracer::new(source, target);
        let (mut cover, mut entries) = (Cover::new(target, tracer.turn, self.pixels.clone()), Vec::new());
        for (cell, corners) in self.cells_near(mesh, self.ball()) {
            let polygons = tracer
                .trace(&|at| self.warp.world_in_target(sphere::lon_lat(sphere::within(corners, at)), Anchor::Edges));
            let in_pixels: f64 = polygons.iter().map(|polygon| signed_area(polygon).abs()).sum();
            for polygon in &polygons {
                cover.run(polygon, |[column, row], share, area| {
                    let pixel =
                        (row - self.pixels[1].start) * sides(self.pixels)[0] as i64 + column - self.pixels[0].start;
                    let weight = match area {
                        _ if !self.as_shares => share,
                        Some(area) => share * area / sphere::area(&corners).abs(),
                        None => share / in_pixels,
                    };
                    entries.extend(weight.is_normal().then_some(Entry { pixel: pixel as u32, cell, weight }));
                });
            }
            self.has_room(entries.len()).then_some(())?;
        }
        Some(entries)
    }

    fn of_meshes(&self, source: &Mesh, target: &Mesh) -> Option<Vec<Entry>> {
        let mut entries = Vec::new();
        for (pixel, position) in self.each_pixel() {
            let Some(own) = target.cell(position.map(|at| at as usize)) else { continue };
            let own = own.map(|corner| sphere::vector(self.warp.in_source_space(sphere::lon_lat(corner))));
            for (cell, corners) in self.cells_near(source, Ball::around(own.iter().map(|&corner| Ball::at(corner)))) {
                let (shared, whole) = (sphere::shared_area(&corners, &own), sphere::area(&corners).abs());
                let weight = if self.as_shares { shared / whole } else { shared };
                let is_overlap = shared > 1e-8 * whole.min(sphere::area(&own).abs()) && weight.is_normal();
                entries.extend(is_overlap.then_some(Entry { pixel, cell, weight }));
            }
            self.has_room(entries.len()).then_some(())?;
        }
        Some(entries)
    }
}

/// Finds the pixels of a grid under polygons, on either side of its seam.
struct Cover<'a> {
    /// The axes of a grid of longitudes and latitudes.
    angles: Option<&'a [GridAxis; 2]>,
    turn: Option<f64>,
    within: PixelBox,
    rasteriser: Rasteriser,
    moved: Vec<Point>,
    /// The sine of the latitude at the top, the middle and the bottom of the rows that were used last.
    sines: std::cell::RefCell<[(i64, [f64; 3]); 64]>,
}

impl<'a> Cover<'a> {
    fn new(grid: &'a PixelGrid, turn: Option<f64>, within: PixelBox) -> Self {
        let (angles, sines) = (grid.axes().filter(|[_, y]| y.pole.is_some()), [(-1, [0.0; 3]); 64].into());
        Self { angles, turn, within, rasteriser: Rasteriser::default(), moved: Vec::new(), sines }
    }

    /// The distances along x at which a polygon may meet the grid.
    fn shifts(&self, polygon: &[Point]) -> impl Iterator<Item = f64> + use<> {
        let nearest = turns_towards(polygon[0][0], (self.within[0].start + self.within[0].end) as f64 / 2.0, self.turn);
        let others = self.turn.map(|turn| [nearest - turn, nearest + turn]);
        std::iter::once(nearest).chain(others.into_iter().flatten())
    }

    fn reach(&mut self, polygon: &[Point], shift: f64) -> PixelBox {
        self.moved.clear();
        self.moved.extend(polygon.iter().map(|[x, y]| [x + shift, *y]));
        reach(&self.moved, &self.within)
    }

    /// The most pixels that a polygon overlaps.
    fn count(&mut self, polygon: &[Point]) -> usize {
        self.shifts(polygon).map(|shift| pixel_count(&self.reach(polygon, shift))).sum()
    }

    /// Hands `visit` each pixel under the polygon, the share that is covered, and on a grid of angles its area.
    fn run(&mut self, polygon: &[Point], mut visit: impl FnMut([i64; 2], f64, Option<f64>)) {
        for shift in self.shifts(polygon) {
            let pixels = self.reach(polygon, shift);
            let sines = |y: &GridAxis, row: i64| {
                let known = &mut self.sines.borrow_mut()[row as usize % 64];
                if known.0 != row {
                    *known = (row, [0.0, 0.5, 1.0].map(|share| y.measure(row as f64 + share)));
                }
                known.1
            };
            let profile = |row: i64| {
                let [_, y] = self.angles?;
                let height = (y.edge(row as f64 + 1.0) - y.edge(row as f64)) / y.pole? * std::f64::consts::FRAC_PI_2;
                Some(RowProfile::of_sines(sines(y, row), height))
            };
            let area = |[column, row]: [i64; 2]| {
                let [x, y] = self.angles?;
                let ([top, _, bottom], width) = (sines(y, row), x.edge(column as f64 + 1.0) - x.edge(column as f64));
                Some(((bottom - top) * width / y.pole? * std::f64::consts::FRAC_PI_2).abs())
            };
            self.rasteriser.cover(
                &self.moved,
                &pixels,
                |row| profile(row).unwrap_or_default(),
                |cell, share| visit(cell, share, area(cell)),
            );
        }
    }
}

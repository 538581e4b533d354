//! The sparse matrix from a map's pixels to features or points. It is cut into blocks that follow the map's chunks.

use std::collections::BTreeMap;
use std::ops::Range;

use rayon::prelude::*;

use super::coverage::Rasteriser;
use super::{Anchor, Outlines, PixelGrid, sides, sphere};
use crate::crs::Point;

/// The longest side of a block, whose pixels are numbered in 16 bits.
pub(crate) const LONGEST_BLOCK: u64 = 1 << 15;
/// The most pixels that are rasterised at once, and the features that one thread takes before its runs are stored.
const BAND_PIXELS: usize = 1 << 20;
const FEATURES_IN_TASK: usize = 64;
const TASKS_IN_ROUND: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Weighting {
    /// The share of the pixel that is covered.
    Share,
    /// That share times the pixel's area.
    Area,
}

impl Weighting {
    /// Shares stand for areas on an even grid, unless that is of degrees or in a projection such as Mercator's.
    pub fn on(self, grid: &PixelGrid) -> Self {
        if grid.is_even(Anchor::Edges) && grid.space.circumference().is_none() { Self::Share } else { self }
    }
}

/// Neighbours in a row of a block that have one weight.
#[derive(Clone, Copy)]
#[repr(Rust, packed(2))]
pub(crate) struct Run {
    pub row: u16,
    pub column: u16,
    pub len: u16,
    /// Negative for the pixel nearest to a point, without which that has no value.
    pub weight: f32,
}

#[derive(Default)]
pub(crate) struct Block {
    /// Each feature that touches the block, and where its runs end.
    pub pieces: Vec<(u32, u32)>,
    pub runs: Vec<Run>,
}

impl Block {
    fn add(&mut self, feature: u32, run: Run) {
        let is_same = self.pieces.pop_if(|(last, _)| *last == feature).is_some();
        let goes_on = |last: &&mut Run| {
            is_same && (last.row, last.column + last.len, last.weight) == (run.row, run.column, run.weight)
        };
        match self.runs.last_mut().filter(goes_on) {
            Some(last) => last.len += run.len,
            None => self.runs.push(run),
        }
        self.pieces.push((feature, self.runs.len() as u32));
    }

    fn append(&mut self, later: Self) {
        let before = self.runs.len() as u32;
        self.pieces.extend(later.pieces.iter().map(|&(feature, end)| (feature, before + end)));
        self.runs.extend(later.runs);
    }

    /// The places in `runs` of those of one piece.
    pub fn runs_of(&self, piece: usize) -> Range<usize> {
        piece.checked_sub(1).map_or(0, |before| self.pieces[before].1 as usize)..self.pieces[piece].1 as usize
    }
}

/// The blocks by their first row and column.
type Blocks = BTreeMap<[u64; 2], Block>;

/// Puts pixels in their blocks. It keeps the last block at hand, as the next pixel is mostly there too.
struct Sorter<'a> {
    starts: &'a [Vec<u64>; 2],
    blocks: Blocks,
    current: ([Range<u64>; 2], Block),
}

impl<'a> Sorter<'a> {
    fn new(starts: &'a [Vec<u64>; 2]) -> Self {
        Self { starts, blocks: Blocks::new(), current: Default::default() }
    }

    fn put_away(&mut self) {
        let ([columns, rows], block) = std::mem::take(&mut self.current);
        self.blocks.extend((!block.runs.is_empty()).then_some(([rows.start, columns.start], block)));
    }

    fn add(&mut self, feature: u32, pixel: [u64; 2], weight: f32) {
        if !(0..2).all(|axis| self.current.0[axis].contains(&pixel[axis])) {
            self.put_away();
            let [columns, rows] = [0, 1].map(|axis| {
                let next = self.starts[axis].partition_point(|&start| start <= pixel[axis]);
                self.starts[axis][next - 1]..self.starts[axis].get(next).copied().unwrap_or(u64::MAX)
            });
            let block = self.blocks.remove(&[rows.start, columns.start]).unwrap_or_default();
            self.current = ([columns, rows], block);
        }
        let [column, row] = [0, 1].map(|axis| (pixel[axis] - self.current.0[axis].start) as u16);
        self.current.1.add(feature, Run { row, column, len: 1, weight });
    }
}

pub(crate) struct Coverage {
    /// The number of features.
    pub count: usize,
    /// The blocks that a feature touches, each with its first row and column.
    pub blocks: Vec<([u64; 2], Block)>,
    /// The features that touch no pixel.
    pub outside: Vec<u32>,
}

/// The area of each of a grid's pixels, in any one unit.
fn areas(grid: &PixelGrid) -> impl Fn([u64; 2]) -> f64 + Sync {
    let sides = grid.axes().map(|[x, y]| {
        let projector =
            grid.space.projector.as_ref().filter(|own| own.circumference().is_some() && own.angle_unit().is_none());
        let height = |row: f64| {
            projector.map_or_else(|| y.measure(row), |own| own.inverse([x.middle(), y.edge(row)])[1].to_radians().sin())
        };
        let steps = |len: u64, measure: &dyn Fn(f64) -> f64| {
            Vec::from_iter((0..len).map(|at| (measure(at as f64 + 1.0) - measure(at as f64)).abs()))
        };
        let widths =
            if x.is_even(Anchor::Edges) { vec![1.0; x.len as usize] } else { steps(x.len, &|column| x.edge(column)) };
        [widths, steps(y.len, &height)]
    });
    move |pixel| match (&sides, grid.mesh()) {
        (Some([widths, heights]), _) => widths[pixel[0] as usize] * heights[pixel[1] as usize],
        (_, Some(mesh)) => mesh.cell(pixel.map(|at| at as usize)).map_or(0.0, |cell| sphere::area(&cell).abs()),
        _ => {
            let latitude = grid.to_world(pixel.map(|at| at as f64 + 0.5), Anchor::Edges)[1];
            grid.space.angle_unit().map_or(1.0, |degrees| (latitude * degrees).to_radians().cos())
        }
    }
}

impl Coverage {
    /// `add` hands one feature's pixels to a sorter.
    fn new(count: usize, starts: &[Vec<u64>; 2], add: impl Fn(usize, &mut Sorter, &mut Rasteriser) + Sync) -> Self {
        let mut blocks = Blocks::new();
        let task = |first: usize| {
            let (mut sorter, mut rasteriser) = (Sorter::new(starts), Rasteriser::default());
            (first..count.min(first + FEATURES_IN_TASK)).for_each(|feature| add(feature, &mut sorter, &mut rasteriser));
            sorter.put_away();
            sorter.blocks
        };
        for round in Vec::from_iter((0..count).step_by(FEATURES_IN_TASK)).chunks(TASKS_IN_ROUND) {
            for (corner, block) in round.par_iter().map(|&first| task(first)).collect::<Vec<_>>().into_iter().flatten()
            {
                blocks.entry(corner).or_default().append(block);
            }
        }
        let mut is_outside = vec![true; count];
        for block in blocks.values_mut() {
            block.runs.shrink_to_fit();
            block.pieces.iter().for_each(|&(feature, _)| is_outside[feature as usize] = false);
        }
        let outside = (0..count as u32).filter(|&feature| is_outside[feature as usize]).collect();
        Self { count, blocks: blocks.into_iter().collect(), outside }
    }

    /// `starts` has the first column, and the first row, of each block.
    pub fn of_outlines(outlines: &Outlines, grid: &PixelGrid, starts: &[Vec<u64>; 2], weighting: Weighting) -> Self {
        let (areas, columns) = ((weighting == Weighting::Area).then(|| areas(grid)), grid.period().unwrap_or(i64::MAX));
        Self::new(outlines.boxes.len(), starts, |feature, sorter, rasteriser| {
            let (rings, [across, down]) = (&outlines.shapes[feature], outlines.boxes[feature].clone());
            // A column that a grid repeats counts once.
            let across = across.start..across.end.min(columns);
            let height = (BAND_PIXELS / sides(&[across.clone(), 0..1])[0].max(1)).max(1);
            for top in down.clone().step_by(height) {
                let band = [across.clone(), top..down.end.min(top + height as i64)];
                rasteriser.cover_rings(
                    rings,
                    &band,
                    |_| Default::default(),
                    |pixel, share| {
                        let pixel = pixel.map(|at| at as u64);
                        let weight = (share.min(1.0) * areas.as_ref().map_or(1.0, |area| area(pixel))) as f32;
                        if weight > 0.0 {
                            sorter.add(feature as u32, pixel, weight);
                        }
                    },
                );
            }
        })
    }

    /// The pixel at each position, or the four round it with the weights that interpolate between their centres.
    pub fn of_points(positions: &[Point], grid: &PixelGrid, starts: &[Vec<u64>; 2], interpolates: bool) -> Self {
        Self::new(positions.len(), starts, |point, sorter, _| {
            let position = positions[point];
            let mut add = |[column, row]: Point, weight: f64| {
                let column = grid.period().map_or(column, |period| column.rem_euclid(period as f64));
                if weight != 0.0 && grid.holds([column, row], 0.0) {
                    sorter.add(point as u32, [column as u64, row as u64], weight as f32);
                }
            };
            if !interpolates || !grid.holds(position, 0.0) {
                return add(position.map(f64::floor), 1.0);
            }
            for side in [[0.0, 0.0], [1.0, 0.0], [0.0, 1.0], [1.0, 1.0]] {
                let pixel = [0, 1].map(|axis| (position[axis] - 0.5).floor() + side[axis]);
                let weight: f64 = (0..2).map(|axis| 1.0 - (pixel[axis] + 0.5 - position[axis]).abs()).product();
                add(pixel, if pixel == position.map(f64::floor) { -weight } else { weight });
            }
        })
    }

    pub fn memory(&self) -> u64 {
        let bytes = |block: &Block| size_of_val(&block.runs[..]) + size_of_val(&block.pieces[..]) + 128;
        self.blocks.iter().map(|(_, block)| bytes(block) as u64).sum()
    }
}

//! How a source grid lies on a target grid.

use std::collections::BTreeSet;
use std::sync::Arc;

use zarr_convert_kernels::error::Result;

use super::space::Link;
use super::{Anchor, Geometry, GridAxis, PixelBox, PixelGrid, common, pixel_count, separable, turns_towards};
use crate::crs::Point;

/// Pixels line up if their centres are within this share of one.
pub(super) const LINE_UP: f64 = 5e-3;
/// A target is surely covered if its samples lie this far inside the source, in pixels.
const MARGIN: f64 = 0.01;
const OUTLINE_SAMPLES: u32 = 256;
const FOOTPRINT_SAMPLES: usize = 9;

pub(crate) struct Warp {
    pub source: Arc<PixelGrid>,
    pub target: Arc<PixelGrid>,
    to_source: Link,
    to_target: Link,
    /// The target's column and row of the source's first pixel, if the grids differ only by that.
    pub offset: Option<[i64; 2]>,
    /// True if each pixel of the source is one of the target, perhaps in another order.
    pub lines_up: bool,
    /// The source's pixels along one side of a target pixel, typically.
    pub scale: f64,
}

/// Evenly spread shares from 0 to 1, the ends included.
pub(super) fn shares(count: u32) -> impl Iterator<Item = f64> + Clone {
    (0..=count).map(move |i| f64::from(i) / f64::from(count))
}

/// Points all round a box from `start` to `end`, with the number of their side: top, bottom, left, right.
pub(super) fn outline(start: Point, end: Point, count: u32) -> impl Iterator<Item = (usize, Point)> {
    let sides = shares(count)
        .flat_map(|share| [[share, 0.0], [share, 1.0], [0.0, share], [1.0, share]].into_iter().enumerate());
    sides.map(move |(side, shares)| (side, [0, 1].map(|axis| start[axis] + (end[axis] - start[axis]) * shares[axis])))
}

/// The area that `map` gives a pixel at `position`, in the pixels of `onto`, and where it puts that position.
fn stretch(map: impl Fn(Point) -> Point, position: Point, onto: &PixelGrid) -> (f64, Point) {
    const STEP: f64 = 0.125;
    let (here, period) = (map(position), onto.period().map(|period| period as f64));
    let [across, down] = [[STEP, 0.0], [0.0, STEP]].map(|step| {
        let there = map([position[0] + step[0], position[1] + step[1]]);
        [there[0] + turns_towards(there[0], here[0], period) - here[0], there[1] - here[1]]
    });
    ((across[0] * down[1] - across[1] * down[0]).abs() / (STEP * STEP), here)
}

impl Warp {
    pub fn new(source: Arc<PixelGrid>, target: Arc<PixelGrid>) -> Result<Self> {
        let (to_target, to_source) = (source.space.link_to(&target.space)?, target.space.link_to(&source.space)?);
        let mut warp = Self { source, target, to_source, to_target, offset: None, lines_up: false, scale: 1.0 };
        warp.offset = warp.find_offset();
        let axes_line_up = |[own, theirs]: [&[GridAxis; 2]; 2]| (0..2).all(|axis| lines_up(&own[axis], &theirs[axis]));
        warp.lines_up = warp.offset.is_some() || warp.separable_axes().is_some_and(axes_line_up);
        if !warp.lines_up {
            warp.scale = warp.find_scale();
        }
        Ok(warp)
    }

    /// The axes of the source and of the target, if columns follow from columns alone, and rows from rows.
    pub(super) fn separable_axes(&self) -> Option<[&[GridAxis; 2]; 2]> {
        Some([self.source.axes()?, self.target.axes()?]).filter(|_| self.to_source.is_identity())
    }

    /// The source's position of a position of the target.
    pub(super) fn in_source(&self, position: Point, anchor: Anchor) -> Point {
        self.world_in_source(self.target.to_world(position, anchor), anchor)
    }

    pub(super) fn world_in_source(&self, point: Point, anchor: Anchor) -> Point {
        self.source.to_pixel(self.to_source.apply(point), anchor)
    }

    pub(super) fn in_source_space(&self, point: Point) -> Point {
        self.to_source.apply(point)
    }

    fn in_target(&self, position: Point, anchor: Anchor) -> Point {
        self.world_in_target(self.source.to_world(position, anchor), anchor)
    }

    pub(super) fn world_in_target(&self, point: Point, anchor: Anchor) -> Point {
        self.target.to_pixel(self.to_target.apply(point), anchor)
    }

    fn find_offset(&self) -> Option<[i64; 2]> {
        if self.source.fingerprint == self.target.fingerprint {
            return Some([0, 0]);
        }
        let is_even = self.source.is_even(Anchor::Centres) && self.target.is_even(Anchor::Centres);
        // Past the seam of a global source, its first columns come again.
        if !is_even || !self.to_target.is_identity() || self.source.period().is_some() {
            return None;
        }
        let [columns, rows] = self.source.size.map(|len| len as f64);
        let corners = [[0.0, 0.0], [columns, 0.0], [0.0, rows]];
        let shifts = corners.map(|corner| {
            let inside = corner.map(|own| if own == 0.0 { 0.25 } else { own - 0.25 });
            let there = self.in_target(inside, Anchor::Centres);
            [there[0] - inside[0], there[1] - inside[1]]
        });
        let offset = shifts[0].map(f64::round);
        let is_whole = |shift: &Point| (0..2).all(|axis| (shift[axis] - offset[axis]).abs() <= LINE_UP);
        shifts.iter().all(is_whole).then_some(offset.map(|own| own as i64))
    }

    fn find_scale(&self) -> f64 {
        let samples = |grid: &PixelGrid| {
            let size = grid.size;
            (0..25)
                .map(move |i| [i % 5, i / 5])
                .map(move |at| [0, 1].map(|axis| (0.1 + 0.2 * f64::from(at[axis])) * size[axis] as f64))
        };
        let forward =
            samples(&self.target).map(|at| stretch(|at| self.in_source(at, Anchor::Centres), at, &self.source));
        let mut areas =
            Vec::from_iter(forward.filter(|(_, there)| self.source.holds(*there, 0.0)).map(|(area, _)| area));
        areas.retain(|area| area.is_normal());
        if areas.is_empty() {
            let back =
                samples(&self.source).map(|at| stretch(|at| self.in_target(at, Anchor::Centres), at, &self.target));
            areas.extend(back.map(|(area, _)| 1.0 / area).filter(|area| area.is_normal()));
        }
        areas.sort_by(f64::total_cmp);
        areas.get(areas.len() / 2).map_or(1.0, |area| area.sqrt())
    }

    /// Whether the target's axes run otherwise than the source's, so that a vector along them would have to be turned.
    pub fn turns_axes(&self) -> bool {
        let is_north_up = |grid: &PixelGrid| {
            grid.axes().is_some() && grid.space.projector.as_ref().is_some_and(|own| own.is_north_up())
        };
        self.offset.is_none()
            && self.separable_axes().is_none()
            && !(is_north_up(&self.source) && is_north_up(&self.target))
    }

    /// A box of the target outside which the source has no pixel. It may be larger than need be.
    pub fn footprint(&self) -> PixelBox {
        const SIDE: usize = FOOTPRINT_SAMPLES;
        let (all, size) = (self.target.all(), self.source.size);
        if let Some(offset) = self.offset {
            return common(&all, &[0, 1].map(|axis| offset[axis]..offset[axis] + size[axis] as i64));
        }
        if self.source.mesh().is_some() || self.target.mesh().is_some() {
            return all;
        }
        let sample =
            |i: usize| [0, 1].map(|axis| [i % SIDE, i / SIDE][axis] as f64 / (SIDE - 1) as f64 * size[axis] as f64);
        let samples = Vec::from_iter((0..SIDE * SIDE).map(|i| self.in_target(sample(i), Anchor::Edges)));
        if samples.iter().any(|sample| (sample[0] + sample[1]).is_nan()) {
            return all;
        }
        let along = |axis: usize| {
            // Between samples the map bends by less than their second differences, which a seam makes as wide as it is.
            let bend = |i: usize, step: usize| {
                (samples[i - step][axis] - 2.0 * samples[i][axis] + samples[i + step][axis]).abs()
            };
            let across = (0..SIDE * SIDE).filter(|i| (1..SIDE - 1).contains(&(i % SIDE))).map(|i| bend(i, 1));
            let margin = 1.0 + 2.0 * across.chain((SIDE..SIDE * (SIDE - 1)).map(|i| bend(i, SIDE))).fold(0.0, f64::max);
            let ends = |pick: fn(f64, f64) -> f64| samples.iter().map(|sample| sample[axis]).fold(f64::NAN, pick);
            let range = (ends(f64::min) - margin).floor() as i64..(ends(f64::max) + margin).ceil() as i64;
            // A target that has a column twice shows the source in both.
            if axis == 0 && self.target.axes().is_some_and(|[x, _]| x.overlaps_itself()) {
                all[0].clone()
            } else {
                range
            }
        };
        common(&all, &[along(0), along(1)])
    }

    /// A box of the target in which the source has a pixel under every centre. It may be smaller than could be.
    pub fn covered_box(&self) -> Option<PixelBox> {
        if self.offset.is_some() {
            return Some(self.footprint());
        }
        let Some([source, target]) = self.separable_axes() else { return self.covers_all().then(|| self.target.all()) };
        let footprint = self.footprint();
        let [columns, rows] = [0, 1].map(|axis| {
            let is_inside = |&i: &i64| separable::centre(&source[axis], &target[axis], i).is_some();
            let start = footprint[axis].clone().find(is_inside)?;
            Some(start..(start..footprint[axis].end).take_while(is_inside).last()? + 1)
        });
        Some([columns?, rows?])
    }

    fn covers_all(&self) -> bool {
        // The sides of the source that are real ends: neither a pole, nor a seam that closes.
        let mut is_end = [true; 4];
        if let Some([x, y]) = self.source.axes().filter(|[x, _]| x.is_global()) {
            let is_open = |edge: u64| y.pole.is_none_or(|pole| y.edge(edge as f64).abs() < pole - 2.0 * y.noise - 1e-9);
            is_end = [is_open(0), is_open(y.len), !x.is_global(), !x.is_global()];
        }
        let is_globe = is_end == [false; 4];
        match (&self.source.geometry, &self.target.geometry) {
            (Geometry::Curvilinear(_), _) => return false,
            (_, Geometry::Curvilinear(mesh)) => return is_globe && mesh.is_complete,
            _ => {}
        }
        let last = self.target.size.map(|len| len as f64 - 0.5);
        let inner =
            shares(16).flat_map(|y| shares(16).map(move |x| [0.5 + (last[0] - 0.5) * x, 0.5 + (last[1] - 0.5) * y]));
        let mut centres = outline([0.5; 2], last, OUTLINE_SAMPLES).map(|(_, centre)| centre).chain(inner);
        let mut ends = outline([0.0; 2], self.source.size.map(|len| len as f64), OUTLINE_SAMPLES);
        centres
            .all(|at| self.source.holds(self.in_source(at, Anchor::Centres), if is_globe { -MARGIN } else { MARGIN }))
            && !ends.any(|(side, at)| is_end[side] && self.target.holds(self.in_target(at, Anchor::Edges), 0.5))
    }
}

fn lines_up(source: &GridAxis, target: &GridAxis) -> bool {
    let position = |i: u64| target.position(source.coordinate(i as f64 + 0.5, Anchor::Centres), Anchor::Centres);
    let is_centre = |position: f64| (position - position.floor() - 0.5).abs() <= LINE_UP;
    if source.is_even(Anchor::Centres) && target.is_even(Anchor::Centres) {
        let drift = ((source.step() / target.step()).abs() - 1.0) * source.len.min(target.len) as f64;
        return drift.abs() <= LINE_UP && [0, source.len / 2, source.len - 1].into_iter().map(position).all(is_centre);
    }
    let inside = Vec::from_iter((0..source.len).map(position).filter(|own| (0.0..target.len as f64).contains(own)));
    let is_next = |pair: &[f64]| {
        let apart = (pair[1] - pair[0]).abs().round();
        apart == 1.0 || target.period.is_some_and(|period| apart == period as f64 - 1.0)
    };
    inside.len() > 1 && inside.iter().copied().all(is_centre) && inside.windows(2).all(is_next)
}

/// Whether these boxes together hold every pixel of `all`.
pub(crate) fn fill_box(all: &PixelBox, boxes: &[PixelBox]) -> bool {
    let mut pending = Vec::from_iter(boxes.iter().filter(|own| pixel_count(own) > 0));
    pending.sort_by_key(|own| std::cmp::Reverse(own[1].start));
    // A gap can begin only at the top, or below a box.
    let rows = BTreeSet::from_iter(pending.iter().map(|own| own[1].end).chain([all[1].start]));
    let mut open = Vec::new();
    rows.range(all[1].clone()).all(|&row| {
        while let Some(next) = pending.pop_if(|next| next[1].start <= row) {
            open.push(next);
        }
        open.retain(|own| own[1].end > row);
        open.sort_by_key(|own| own[0].start);
        let reach = open
            .iter()
            .fold(all[0].start, |reach, own| if own[0].start <= reach { reach.max(own[0].end) } else { reach });
        reach >= all[0].end
    })
}

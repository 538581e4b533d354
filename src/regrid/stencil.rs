//! The weights of the methods that take the value at each pixel's centre.

use zarr_convert_kernels::kernel::Isa;
use zarr_convert_kernels::kernel::resample::{OUTSIDE, Points, Quad};

use super::lattice::squares;
use super::resampler::{Attempt, WINDOW_PIXELS, Weights};
use super::separable::{self, TIE};
use super::{Anchor, GridAxis, PixelBox, Warp, common, hull, pixel_count, sides, turns_towards};

/// A method's neighbourhood is `taps` pixels wide. It begins at the pixel that holds the position less this.
fn lead(taps: i64) -> f64 {
    (taps - 1) as f64 / 2.0
}

pub(super) fn attempt(warp: &Warp, isa: Isa, pixels: &PixelBox, taps: i64) -> Attempt {
    match warp.separable_axes() {
        Some(axes) => along_axes(axes, pixels, taps),
        None => by_squares(warp, isa, pixels, taps),
    }
}

fn along_axes([source, target]: [&[GridAxis; 2]; 2], pixels: &PixelBox, taps: i64) -> Attempt {
    // Each pixel's first neighbour along an axis, and how far it lies towards the next.
    let [columns, rows] = [0, 1].map(|axis| {
        let (period, mut last) = (source[axis].period.map(|period| period as f64), None);
        Vec::from_iter(pixels[axis].clone().map(|pixel| {
            let position = separable::centre(&source[axis], &target[axis], pixel)? - lead(taps);
            // The nudge that breaks ties must not give a neighbour any weight.
            let (first, share) = (position.floor(), position - position.floor());
            let first = first + turns_towards(first, last.unwrap_or(first), period);
            last = Some(first);
            Some((first as i64, if share <= 2.0 * TIE { 0.0 } else { share as f32 }))
        }))
    });
    let span = |placed: &[Option<(i64, f32)>]| {
        let firsts = placed.iter().flatten().map(|(first, _)| *first);
        Some(firsts.clone().min()?..firsts.max()? + taps)
    };
    let (Some(across), Some(down)) = (span(&columns), span(&rows)) else { return Attempt::Nothing };
    let window = [across, down];
    if pixel_count(&window) > WINDOW_PIXELS {
        return Attempt::TooLarge;
    }
    let (mut points, width) = (Points::default(), sides(&window)[0] as u32);
    let lefts =
        Vec::from_iter(columns.iter().map(|own| own.map_or(OUTSIDE, |(first, _)| (first - window[0].start) as u32)));
    let across = Vec::from_iter(columns.iter().map(|own| own.map_or(0.0, |(_, share)| share)));
    points.cells.reserve_exact(pixel_count(pixels));
    for row in rows {
        let start = row.map_or(OUTSIDE, |(first, _)| (first - window[1].start) as u32 * width);
        points.cells.extend(lefts.iter().map(|left| left.saturating_add(start)));
        if taps > 1 {
            points.across.extend_from_slice(&across);
            points.down.resize(points.cells.len(), row.map_or(0.0, |(_, share)| share));
        }
    }
    Attempt::Done(window, Weights::Points(points))
}

/// A square whose positions are known, with the pixels of it that are wanted.
struct Placed {
    quad: Quad,
    first_pixel: [i64; 2],
    /// The columns by which its positions move to lie beside the others', on a source that reaches round the Earth.
    shift: i64,
}

fn by_squares(warp: &Warp, isa: Isa, pixels: &PixelBox, taps: i64) -> Attempt {
    let period = warp.source.period().map(|period| period as f64);
    let mut reach = warp.source.all().map(|range| 1 - taps..range.end + taps - 1);
    if period.is_some() {
        reach[0] = i64::MIN..i64::MAX;
    }
    let (mut placed, mut window, mut reference) = (Vec::new(), None, None);
    let mut place = |corners: [[f64; 2]; 4], corner: [i64; 2], side: i64, part: PixelBox| {
        let corners = corners.map(|position| position.map(|own| own + TIE - lead(taps)));
        let within =
            [0, 1].map(|axis| (part[axis].start - corner[axis]) as u32..(part[axis].end - corner[axis]) as u32);
        let ends = [[0, 0], [1, 0], [0, 1], [1, 1]].map(|far: [usize; 2]| {
            let shares =
                [0, 1].map(|axis| f64::from([within[axis].start, within[axis].end - 1][far[axis]]) / side as f64);
            super::lattice::interpolate(&corners, shares)
        });
        if (ends[0][0] + ends[0][1]).is_nan() {
            return;
        }
        let shift = turns_towards(ends[0][0], *reference.get_or_insert(ends[0][0]), period) as i64;
        let needed = [0, 1].map(|axis| {
            let end =
                |pick: fn(f64, f64) -> f64| ends.iter().map(|end| end[axis]).fold(f64::NAN, pick).clamp(-1e15, 1e15);
            // The margin is for rounding, which differs between here and the kernel.
            let moved = if axis == 0 { shift } else { 0 };
            (end(f64::min) - 1e-6).floor() as i64 + moved..(end(f64::max) + 1e-6).floor() as i64 + taps + moved
        });
        let needed = common(&needed, &reach);
        if sides(&needed).iter().all(|&side| side >= taps as usize) {
            window = Some(hull(window.take(), &needed));
            let first_pixel = [part[0].start, part[1].start];
            placed.push(Placed { quad: Quad { corners, side: side as u32, part: within }, first_pixel, shift });
        }
    };
    for square in squares(warp, pixels, Anchor::Centres, true) {
        let part = common(&square.pixels(), pixels);
        if let Some(corners) = square.positions {
            place(corners, square.corner, square.side, part);
            continue;
        }
        for pixel in part[1].clone().flat_map(|row| part[0].clone().map(move |column| [column, row])) {
            let position = warp.in_source(pixel.map(|at| at as f64 + 0.5), Anchor::Centres);
            place([position; 4], pixel, 1, pixel.map(|at| at..at + 1));
        }
    }
    let Some(window) = window else { return Attempt::Nothing };
    if pixel_count(&window) > WINDOW_PIXELS {
        return Attempt::TooLarge;
    }
    let (mut points, stride, size) = (Points::outside(pixel_count(pixels)), sides(pixels)[0], sides(&window));
    let limits = size.map(|side| (side as i64 + 1 - taps) as f64);
    for Placed { quad, first_pixel: [column, row], shift } in placed {
        let first = (row - pixels[1].start) as usize * stride + (column - pixels[0].start) as usize;
        let corner = [(window[0].start - shift) as f64, window[1].start as f64];
        points.place(isa, &quad, (first, stride), (corner, limits, size[0] as f64));
    }
    Attempt::Done(window, Weights::Points(points))
}

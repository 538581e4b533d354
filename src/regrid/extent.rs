//! How far a grid reaches in another space, how large its pixels are there, and which of them a region holds.

use std::ops::RangeInclusive;

use zarr_convert_kernels::error::Result;

use super::space::Link;
use super::warp::{LINE_UP, outline, shares};
use super::{Anchor, PixelBox, PixelGrid, Space, common, hull, pixel_count, sides, turns_towards};
use crate::crs::Point;

/// The points along each side of an outline, and along each side of the lattice inside it.
const OUTLINE_SAMPLES: u32 = 64;
const INNER_SAMPLES: u32 = 8;
const FINE_SAMPLES: u32 = 256;
const REGION_SAMPLES: u32 = 4096;

/// Points of a grid in another space: its outline, its inside, and the limb where it leaves either map.
fn samples(grid: &PixelGrid, link: &Link, count: u32) -> (Vec<Point>, bool) {
    let size = grid.size.map(|len| len as f64);
    let map = |position: Point| link.apply(grid.to_world(position, Anchor::Edges));
    let positions = Vec::from_iter(shares(count).flat_map(|y| shares(count).map(move |x| [x * size[0], y * size[1]])));
    let mut points = Vec::from_iter(positions.iter().map(|&position| map(position)));
    let is_whole = points.iter().all(|point| !point[0].is_nan());
    let side = count as usize + 1;
    let across = (1..positions.len()).filter(|i| i % side > 0).map(|i| [i - 1, i]);
    for pair in across.chain((side..positions.len()).map(|i| [i - side, i])) {
        let [mut inside, mut outside] = match pair.map(|i| points[i][0].is_nan()) {
            [false, true] => pair.map(|i| positions[i]),
            [true, false] => [positions[pair[1]], positions[pair[0]]],
            _ => continue,
        };
        for _ in 0..20 {
            let middle = [0, 1].map(|axis| inside[axis].midpoint(outside[axis]));
            *(if map(middle)[0].is_nan() { &mut outside } else { &mut inside }) = middle;
        }
        points.push(map(inside));
    }
    points.extend(outline([0.0; 2], size, OUTLINE_SAMPLES.max(count)).map(|(_, position)| map(position)));
    points.retain(|point| !point[0].is_nan());
    (points, is_whole)
}

/// The west, south, east and north of a grid in `space`. `None` if none of it lies there. Across the antimeridian, the
/// east lies past it.
pub(crate) fn extent_in(grid: &PixelGrid, space: &Space) -> Result<Option<[f64; 4]>> {
    let (link, back) = (grid.space.link_to(space)?, space.link_to(&grid.space)?);
    if let Some([x, y]) = grid.axes().filter(|_| link.is_identity()) {
        let [xs, ys] = [x, y].map(|axis| [axis.edge(0.0), axis.edge(axis.distinct() as f64)]);
        return Ok(Some([xs[0].min(xs[1]), ys[0].min(ys[1]), xs[0].max(xs[1]), ys[0].max(ys[1])]));
    }
    let (mut points, is_whole) = samples(grid, &link, INNER_SAMPLES);
    if !is_whole || grid.mesh().is_some() || is_wide(grid) {
        points = samples(grid, &link, FINE_SAMPLES).0;
    }
    let end = |axis: usize, pick: fn(f64, f64) -> f64| points.iter().map(|point| point[axis]).reduce(pick);
    let (Some(mut west), Some(mut south), Some(mut east), Some(mut north)) =
        (end(0, f64::min), end(1, f64::min), end(0, f64::max), end(1, f64::max))
    else {
        return Ok(None);
    };
    let mut holds_pole = false;
    if let Some(pole) = space.angle_unit().map(|degrees| 90.0 / degrees) {
        let holds = |pole: f64| grid.holds(grid.to_pixel(back.apply([0.0, pole]), Anchor::Centres), 1e-3);
        let [has_south, has_north] = [holds(-pole), holds(pole)];
        (south, north) = (if has_south { -pole } else { south }, if has_north { pole } else { north });
        holds_pole = has_south || has_north;
    }
    if let Some(projector) = space.projector.as_ref().filter(|_| space.circumference().is_some()) {
        let turn = space.circumference().unwrap_or_default();
        // The map's own seam lies opposite to its middle.
        let middle = if space.angle_unit().is_some() { 0.0 } else { projector.central_x() };
        let mut xs = Vec::from_iter(points.iter().map(|point| point[0] + turns_towards(point[0], middle, Some(turn))));
        xs.sort_by(f64::total_cmp);
        xs.push(xs[0] + turn);
        let widest = xs.windows(2).max_by(|one, other| (one[1] - one[0]).total_cmp(&(other[1] - other[0])));
        (west, east) = match widest {
            Some(&[before, after]) if after - before > turn / 60.0 && !holds_pole => {
                let shift = if after - turn < middle - turn / 2.0 { 0.0 } else { -turn };
                (after + shift, before + turn + shift)
            }
            _ => (middle - turn / 2.0, middle + turn / 2.0),
        };
        if let Some([bottom, top]) = projector.usual_rows() {
            (south, north) = (south.max(bottom), north.min(top));
        }
    }
    Ok(Some([west, south, east, north]).filter(|_| north > south && east > west))
}

/// Whether a grid spans so much of the globe that few samples could miss its furthest points.
fn is_wide(grid: &PixelGrid) -> bool {
    let degrees = grid.space.angle_unit().or(grid.space.length_unit().map(|metres| metres / 1e5)).unwrap_or(0.0);
    let [start, end] = [[0.0; 2], grid.size.map(|len| len as f64)].map(|corner| grid.to_world(corner, Anchor::Edges));
    (end[0] - start[0]).hypot(end[1] - start[1]) * degrees > 10.0
}

/// The width and height that a grid's pixels have in `space`. `None` if none of it lies there.
pub(crate) fn pixel_size_in(grid: &PixelGrid, space: &Space) -> Result<Option<Point>> {
    let link = grid.space.link_to(space)?;
    let ratio = |unit: fn(&Space) -> Option<f64>| Some(unit(&grid.space)? / unit(space)?);
    let stated = match (grid.axes(), grid.affine()) {
        (Some([x, y]), _) => Some([x.step().abs(), y.step().abs()]),
        (_, affine) => affine.map(|[a, b, _, d, e, _]| [a.hypot(d), b.hypot(e)]),
    };
    match (stated, ratio(Space::length_unit).or(ratio(Space::angle_unit))) {
        (Some(size), _) if link.is_identity() => return Ok(Some(size)),
        (Some([width, height]), Some(ratio)) => return Ok(Some([width.min(height) * ratio; 2])),
        _ => {}
    }
    let area = |shares: Point| {
        let centre = [0, 1].map(|axis| (shares[axis] * grid.size[axis] as f64).floor() + 0.5);
        let [here, right, below] = [[0.0, 0.0], [0.25, 0.0], [0.0, 0.25]]
            .map(|[x, y]| link.apply(grid.to_world([centre[0] + x, centre[1] + y], Anchor::Centres)));
        let [across, down] =
            [right, below].map(|[x, y]| [x + turns_towards(x, here[0], space.circumference()) - here[0], y - here[1]]);
        16.0 * (across[0] * down[1] - across[1] * down[0]).abs()
    };
    let shares = [0.1, 0.3, 0.5, 0.7, 0.9];
    let mut areas =
        Vec::from_iter(shares.iter().flat_map(|&y| shares.map(|x| area([x, y]))).filter(|area| area.is_normal()));
    areas.sort_by(f64::total_cmp);
    // Two digits say all that is known of a size that varies over the map.
    Ok(areas.get(areas.len() / 2).and_then(|area| format!("{:.1e}", area.sqrt()).parse().ok()).map(|side| [side; 2]))
}

/// The least grid that has every pixel of these, if they all lie on one lattice.
pub(crate) fn common_lattice<'a>(grids: impl Iterator<Item = &'a PixelGrid> + Clone) -> Option<PixelGrid> {
    let first = grids.clone().next()?;
    let ([a, b, c, d, e, f], mut all) = (first.affine()?, None);
    for grid in grids {
        grid.space.link_to(&first.space).ok().filter(Link::is_identity).and(grid.affine())?;
        let size = grid.size.map(|len| len as f64);
        let shifts = [[0.0, 0.0], [size[0], 0.0], [0.0, size[1]]].map(|corner| {
            let [x, y] = grid.to_world(corner, Anchor::Centres);
            let position = [e * (x - c) - b * (y - f), a * (y - f) - d * (x - c)].map(|own| own / (a * e - b * d));
            [position[0] - corner[0], position[1] - corner[1]]
        });
        let offset = shifts[0].map(f64::round);
        let is_whole = |shift: &Point| {
            (0..2).all(|axis| (shift[axis] - offset[axis]).abs() <= LINE_UP && offset[axis].abs() < 1e9)
        };
        shifts.iter().all(is_whole).then_some(())?;
        all = Some(hull(all, &[0, 1].map(|axis| offset[axis] as i64..(offset[axis] + size[axis]) as i64)));
    }
    let all = all?;
    let [left, top] = [all[0].start as f64, all[1].start as f64];
    let affine = [a, b, c + a * left + b * top, d, e, f + d * left + e * top];
    PixelGrid::of_affine(first.space.clone(), affine, sides(&all).map(|len| len as u64))
}

/// The least box of a grid's pixels that covers a region of longitudes, from west to east, and latitudes.
pub(crate) fn covering_box(grid: &PixelGrid, [lons, lats]: [RangeInclusive<f64>; 2]) -> Result<Option<PixelBox>> {
    let degrees = Space::degrees();
    let (to_grid, to_degrees) = (degrees.link_to(&grid.space)?, grid.space.link_to(&degrees)?);
    let mut found = None;
    let mut add = |position: Point| {
        let pixel = common(&position.map(|at| at.floor() as i64..at.floor() as i64 + 1), &grid.all());
        if !position[0].is_nan() && pixel_count(&pixel) > 0 {
            found = Some(hull(found.take(), &pixel));
        }
    };
    // A region that ends on the edge of a pixel does not reach into the next.
    let inset = [&lons, &lats].map(|range| ((range.end() - range.start()) * 1e-9).min(1e-9));
    let (start, end) =
        ([lons.start() + inset[0], lats.start() + inset[1]], [lons.end() - inset[0], lats.end() - inset[1]]);
    let inner = shares(64).flat_map(|y| {
        shares(64).map(move |x| [0, 1].map(|axis| start[axis] + (end[axis] - start[axis]) * [x, y][axis]))
    });
    for point in outline(start, end, REGION_SAMPLES).map(|(_, point)| point).chain(inner) {
        add(grid.to_pixel(to_grid.apply(point), Anchor::Centres));
    }
    // The region may also reach past the grid's own border, or on a curvilinear grid past any cell without a place.
    let [columns, rows] = grid.size;
    let mut add_if_within = |column: u64, row: u64| {
        let centre = [column as f64 + 0.5, row as f64 + 0.5];
        let [lon, lat] = to_degrees.apply(grid.to_world(centre, Anchor::Centres));
        if lats.contains(&lat) && (lon - lons.start()).rem_euclid(360.0) <= lons.end() - lons.start() {
            add(centre);
        }
    };
    for row in 0..rows {
        let step = if grid.mesh().is_some() || row == 0 || row + 1 == rows { 1 } else { columns.max(2) as usize - 1 };
        (0..columns).step_by(step).for_each(|column| add_if_within(column, row));
    }
    Ok(found)
}

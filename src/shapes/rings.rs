//! Makes a feature's rings fit to be measured: whole across the antimeridian, turned one way, and with no overlap.

use i_overlay::core::fill_rule::FillRule;
use i_overlay::float::simplify::SimplifyShape;

use crate::crs::Point;
use crate::regrid::{Ring, edges, signed_area};

/// Up to this many corners, testing each pair of edges is quicker than an overlay.
const FEW_CORNERS: usize = 64;

/// The rings with holes clockwise and all others against it. `turn` is set for longitudes, to a full circle.
/// Also tells whether a box was taken across the antimeridian, where other tools take it the long way round.
pub(super) fn oriented(rings: Vec<(Ring, bool)>, turn: Option<f64>) -> (Vec<Ring>, bool) {
    let (mut all, mut shell, mut has_crossing_box) = (Vec::new(), None, false);
    // Some writers turn the only outer ring as a hole should be.
    let has_shell = rings.iter().any(|(_, is_hole)| !is_hole);
    for (mut ring, is_hole) in rings {
        ring.dedup();
        if ring.len() > 1 && ring.first() == ring.last() {
            ring.pop();
        }
        if ring.len() < 3 {
            continue;
        }
        if let Some(turn) = turn {
            // Four corners make a box either way round the Earth. One that turns as the formats ask is taken as it stands.
            let is_plain =
                if is_hole && has_shell { shell.is_none() } else { ring.len() == 4 && signed_area(&ring) < 0.0 };
            let has_crossed = !is_plain && unwrap(&mut ring, turn);
            has_crossing_box |= has_crossed && ring.len() == 4;
            let middle = ring.iter().map(|corner| corner[0]).sum::<f64>() / ring.len() as f64;
            match shell {
                // A hole goes where its outer ring has gone.
                Some(shell) if is_hole => {
                    let shift = f64::round((shell - middle) / turn) * turn;
                    ring.iter_mut().for_each(|corner| corner[0] += shift);
                }
                _ if is_hole && has_shell => {}
                _ => shell = has_crossed.then_some(middle),
            }
        }
        if (signed_area(&ring) > 0.0) != (is_hole && has_shell) {
            ring.reverse();
        }
        ring.shrink_to_fit();
        all.push(ring);
    }
    (all, has_crossing_box)
}

/// Takes an edge that leaps over 300 degrees the short way. True if there is one.
fn unwrap(ring: &mut Ring, turn: f64) -> bool {
    // A box that nearly spans the map is meant so, and any ring may run from one end of the map to the other.
    let longest = if ring.len() == 4 { turn * 358.0 / 360.0 } else { turn * (1.0 - 1e-8) };
    let leap =
        |step: f64| if step.abs() > turn * 300.0 / 360.0 && step.abs() < longest { -turn.copysign(step) } else { 0.0 };
    let (first, mut last, mut shift, mut has_crossed) = (ring[0], ring[0][0], 0.0, false);
    for corner in ring.iter_mut() {
        shift += leap(corner[0] - last);
        (last, has_crossed) = (corner[0], has_crossed || shift != 0.0);
        corner[0] += shift;
    }
    shift += leap(first[0] - last);
    if shift != 0.0 {
        // The ring goes round a pole.
        let pole = (turn / 4.0).copysign(ring.iter().map(|corner| corner[1]).sum());
        ring.extend([[first[0] + shift, first[1]], [first[0] + shift, pole], [first[0], pole]]);
    }
    has_crossed
}

/// The same area with no edges that cross and no parts that overlap. All that a ring winds round is inside.
pub(super) fn simple(rings: Vec<Ring>) -> Vec<Ring> {
    match &rings[..] {
        [] => rings,
        [only] if is_star_shaped(only) || (only.len() <= FEW_CORNERS && !may_cross_itself(only)) => rings,
        _ => rings.simplify_shape_as::<i64>(FillRule::NonZero).into_iter().flatten().collect(),
    }
}

/// Whether a ring goes once round the mean of its corners and never turns back, as any convex ring does.
fn is_star_shaped(ring: &[Point]) -> bool {
    let centre = [0, 1].map(|axis| ring.iter().map(|corner| corner[axis]).sum::<f64>() / ring.len() as f64);
    let spokes = || edges(ring).map(|(from, to)| [from, to].map(|end| [end[0] - centre[0], end[1] - centre[1]]));
    spokes().all(|[from, to]| from[0] * to[1] > from[1] * to[0])
        != spokes().all(|[from, to]| from[0] * to[1] < from[1] * to[0])
        && spokes().filter(|[from, to]| from[1] < 0.0 && to[1] >= 0.0).count() == 1
}

fn may_cross_itself(ring: &[Point]) -> bool {
    let side = |[from, to]: [Point; 2], at: Point| {
        (to[0] - from[0]) * (at[1] - from[1]) - (to[1] - from[1]) * (at[0] - from[0])
    };
    let straddles = |line, [from, to]: [Point; 2]| side(line, from) * side(line, to) <= 0.0;
    let edge = |place: usize| [ring[place], ring[(place + 1) % ring.len()]];
    (0..ring.len()).any(|one| {
        let mut others = (one + 2..ring.len() - usize::from(one == 0)).map(edge);
        others.any(|other| straddles(edge(one), other) && straddles(other, edge(one)))
    })
}

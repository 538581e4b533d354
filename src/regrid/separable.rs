//! Positions and overlaps along one axis, for grids whose columns and rows follow from each other's alone.

use super::{Anchor, GridAxis, turns_towards};

/// A centre on the edge between two pixels belongs to the second, whichever way it was rounded.
pub(super) const TIE: f64 = 1e-9;

/// The source's position of the centre of a target pixel. `None` if that lies outside.
pub(super) fn centre(source: &GridAxis, target: &GridAxis, pixel: i64) -> Option<f64> {
    let position = source.position(target.coordinate(pixel as f64 + 0.5, Anchor::Centres), Anchor::Centres) + TIE;
    match source.period {
        Some(period) => Some(position % period as f64),
        None => (0.0..source.len as f64).contains(&position).then_some(position),
    }
}

/// Hands `visit` each source pixel under a target pixel, with the measure of their overlap, or with `as_shares` the
/// share of the source pixel that it is.
pub(super) fn overlaps(
    source: &GridAxis,
    target: &GridAxis,
    pixel: i64,
    as_shares: bool,
    mut visit: impl FnMut(i64, f64),
) {
    let ends = [0, 1].map(|side| target.edge((pixel + side) as f64));
    let shift = turns_towards(ends[0].midpoint(ends[1]), source.middle(), source.turn);
    // Edges that only rounding keeps apart are one edge, so that no sliver brings in a neighbour.
    let noise = 2.0 * (source.noise + target.noise) / source.step().abs();
    let tolerance = noise.clamp(1e-7, 1e-2).min(0.01 * (target.step() / source.step()).abs());
    let turns = source.turn.map_or([Some(0.0), None, None], |turn| [Some(-turn), Some(0.0), Some(turn)]);
    for turn in turns.into_iter().flatten() {
        let [one, other] = ends.map(|end| {
            let position = source.unwrapped_position(end + shift + turn).clamp(0.0, source.distinct() as f64);
            if (position - position.round()).abs() <= tolerance { position.round() } else { position }
        });
        let (start, end) = (one.min(other), one.max(other));
        for own in (start.floor() as i64..end.ceil() as i64).filter(|_| end > start) {
            let between = |from: f64, to: f64| (source.measure(to) - source.measure(from)).abs();
            let (first, next) = (own as f64, own as f64 + 1.0);
            let weight = match source.pole.is_none() && source.is_even(Anchor::Edges) {
                true => end.min(next) - start.max(first),
                false => between(start.max(first), end.min(next)) / if as_shares { between(first, next) } else { 1.0 },
            };
            if weight > 0.0 {
                visit(own, weight);
            }
        }
    }
}

//! The columns or the rows of a rectilinear grid.

use xxhash_rust::xxh3::Xxh3;

use super::turns_towards;

/// Coordinates are evenly spaced, and reach round the Earth, if they do so within this share of a pixel.
const EVEN_TOLERANCE: f64 = 1e-3;
const TURN_TOLERANCE: f64 = 0.02;
/// A point on a pole is moved this far into the last row, which would not hold its own far edge.
const INSET: f64 = 1e-4;

/// What positions are interpolated between. The two differ only where pixels are not evenly spaced.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Anchor {
    Centres,
    Edges,
}

/// Coordinates that rise or fall, and go on past their ends by their last steps.
#[derive(Clone)]
enum Ticks {
    Even {
        start: f64,
        step: f64,
    },
    /// At least two.
    Listed(Vec<f64>),
}

impl Ticks {
    /// `noise` is how far rounding may have moved each value.
    fn of(values: Vec<f64>, noise: f64) -> Self {
        let (start, step) = (values[0], (values[values.len() - 1] - values[0]) / (values.len() - 1) as f64);
        let tolerance = (2.0 * noise + 1e-7 * step.abs()).min(10.0 * EVEN_TOLERANCE * step.abs());
        let is_even = values.iter().zip(0..).all(|(own, i)| (own - start - step * f64::from(i)).abs() <= tolerance);
        if !is_even {
            return Self::Listed(values);
        }
        // A step of 0.1 that was stored as `float32` must be 0.1 again, or grids side by side would drift apart.
        let decimals = (0..3).filter_map(|digits| format!("{step:.digits$e}").parse().ok());
        let fits = |round: &f64| (round - step).abs() * (values.len() - 1) as f64 <= 2.0 * noise;
        let step = decimals.chain([1.0 / step.recip().round()]).find(fits).unwrap_or(step);
        let on_lattice = (2.0 * start / step).round() * step / 2.0;
        Self::Even { start: if (on_lattice - start).abs() <= noise { on_lattice } else { start }, step }
    }

    fn at(&self, position: f64) -> f64 {
        match self {
            Self::Even { start, step } => start + step * position,
            Self::Listed(values) => {
                let before = (position.max(0.0) as usize).min(values.len() - 2);
                values[before] + (values[before + 1] - values[before]) * (position - before as f64)
            }
        }
    }

    fn position(&self, value: f64) -> f64 {
        match self {
            Self::Even { start, step } => (value - start) / step,
            Self::Listed(values) => {
                let is_rising = values[values.len() - 1] > values[0];
                let passed = values.partition_point(|&own| if is_rising { own <= value } else { own >= value });
                let before = passed.clamp(1, values.len() - 1) - 1;
                let step = values[before + 1] - values[before];
                before as f64 + if step == 0.0 { 0.5 } else { (value - values[before]) / step }
            }
        }
    }
}

#[derive(Clone)]
pub(crate) struct GridAxis {
    pub len: u64,
    centres: Ticks,
    edges: Ticks,
    /// How far storing the coordinates may have moved them.
    pub(super) noise: f64,
    /// The distance after which coordinates repeat.
    pub(super) turn: Option<f64>,
    /// The number of pixels that reach once round the Earth, if the axis does.
    pub(super) period: Option<u64>,
    /// The coordinate of the north pole, on an axis of latitudes.
    pub(super) pole: Option<f64>,
}

impl GridAxis {
    /// Pixels of the size `step`, from the edge at `corner` on.
    pub fn even(corner: f64, step: f64, len: u64) -> Self {
        let (centres, edges) = (Ticks::Even { start: corner + step / 2.0, step }, Ticks::Even { start: corner, step });
        Self { len, centres, edges, noise: 0.0, turn: None, period: None, pole: None }
    }

    /// Pixels with these centres. Their edges are `bounds` if those touch, and else lie halfway. `None` unless the
    /// centres rise or fall, once any longitudes past the seam have got another `turn`.
    pub fn of_centres(mut centres: Vec<f64>, bounds: &[[f64; 2]], noise: f64, turn: Option<f64>) -> Option<Self> {
        for i in 1..centres.len() {
            centres[i] += turns_towards(centres[i], centres[i - 1], turn.filter(|_| centres.len() > 2));
        }
        let sense = if centres.last()? < centres.first()? { -1.0 } else { 1.0 };
        if !centres[0].is_finite() || !centres.windows(2).all(|pair| (pair[1] - pair[0]) * sense > 0.0) {
            return None;
        }
        let (len, stated) = (centres.len(), stated_edges(&centres, bounds, sense, turn));
        if len == 1 {
            return stated.map(|edges| Self { noise, ..Self::even(edges[0], edges[1] - edges[0], 1) });
        }
        let centres = Ticks::of(centres, noise);
        let halfway = || (0..=len).map(|i| centres.at(i as f64 - 0.5));
        let edges = match (stated, &centres) {
            (Some(edges), _) => Ticks::of(edges, noise),
            (None, &Ticks::Even { start, step }) => Ticks::Even { start: start - step / 2.0, step },
            (None, _) => Ticks::Listed(halfway().collect()),
        };
        Some(Self { len: len as u64, centres, edges, noise, turn: None, period: None, pole: None })
    }

    /// The first pixel after which the centres leap, with no stated edge between them: a step of over four times
    /// those on both its sides.
    pub fn hole(&self) -> Option<u64> {
        let Ticks::Listed(centres) = &self.centres else { return None };
        let is_hole = |&(i, own): &(usize, &[f64])| {
            let [before, step, after] = [0, 1, 2].map(|at| (own[at + 1] - own[at]).abs());
            let widths = [1, 2].map(|at| (self.edge((i + at + 1) as f64) - self.edge((i + at) as f64)).abs());
            let is_halfway =
                (widths[0] - before.midpoint(step)).abs() + (widths[1] - step.midpoint(after)).abs() < 1e-3 * step;
            step > 4.0 * before.max(after) && is_halfway
        };
        centres.windows(4).enumerate().find(is_hole).map(|(i, _)| i as u64 + 1)
    }

    /// Makes the axis one whose coordinates repeat after `turn`.
    pub(super) fn round_the_earth(&mut self, turn: f64) {
        self.turn = Some(turn);
        let start = self.edge(0.0);
        let pixels = self.edges.position(start + turn.copysign(self.step()));
        let is_whole = (pixels - pixels.round()).abs() <= TURN_TOLERANCE && pixels.round() <= self.len as f64;
        self.period = (is_whole && pixels > 0.5).then_some(pixels.round() as u64);
    }

    /// Makes the axis one of latitudes. No pixel reaches past a pole, and those of a global Gaussian grid reach it.
    pub(super) fn between_poles(&mut self, pole: f64, is_global: bool) {
        self.pole = Some(pole);
        let (len, half) = (self.len as usize, self.step().abs() / 2.0);
        let reach = if is_global && !self.is_even(Anchor::Centres) { half } else { 2.0 * self.noise };
        let moved = |edge: f64| if edge.abs() >= pole - reach { pole.copysign(edge) } else { edge };
        let ends = [0, len].map(|end| self.edge(end as f64));
        if ends.iter().any(|&end| (moved(end) - end).abs() > 2.0 * self.noise + 1e-9 * half) {
            self.edges = Ticks::Listed((0..=len).map(|i| moved(self.edge(i as f64))).collect());
        }
    }

    pub fn edge(&self, position: f64) -> f64 {
        self.edges.at(position)
    }

    /// The distance between neighbouring centres, on average.
    pub fn step(&self) -> f64 {
        match self.centres {
            Ticks::Even { step, .. } => step,
            Ticks::Listed(_) => (self.centres.at(self.len as f64 - 1.0) - self.centres.at(0.0)) / (self.len - 1) as f64,
        }
    }

    pub fn is_even(&self, anchor: Anchor) -> bool {
        matches!(if anchor == Anchor::Centres { &self.centres } else { &self.edges }, Ticks::Even { .. })
    }

    /// Whether the axis reaches once round the Earth.
    pub fn is_global(&self) -> bool {
        self.period.is_some()
    }

    /// Whether the axis goes more than once round the Earth, and so shows some places twice.
    pub fn overlaps_itself(&self) -> bool {
        self.turn_in_pixels().is_some_and(|turn| turn < self.len as f64 - TURN_TOLERANCE)
    }

    /// The number of pixels that are not repeats of others.
    pub(super) fn distinct(&self) -> u64 {
        self.period.unwrap_or(self.len)
    }

    pub fn coordinate(&self, position: f64, anchor: Anchor) -> f64 {
        if anchor == Anchor::Centres { self.centres.at(position - 0.5) } else { self.edge(position) }
    }

    pub(super) fn middle(&self) -> f64 {
        self.edge(0.0).midpoint(self.edge(self.distinct() as f64))
    }

    /// The position of a coordinate as it is, which may be a turn away from the axis.
    pub(super) fn unwrapped_position(&self, coordinate: f64) -> f64 {
        self.edges.position(coordinate)
    }

    /// The position of a coordinate, were the axis to repeat every [`Self::turn_in_pixels`]. It is true at the centres if
    /// `anchor` says so.
    pub(super) fn place(&self, coordinate: f64, anchor: Anchor) -> f64 {
        let shift = turns_towards(coordinate, self.middle(), self.turn);
        let repeats = self.turn.filter(|_| shift != 0.0).and_then(|turn| Some(shift / turn * self.turn_in_pixels()?));
        self.place_nearby(coordinate + shift, anchor) - repeats.unwrap_or(0.0) * self.step().signum()
    }

    fn place_nearby(&self, coordinate: f64, anchor: Anchor) -> f64 {
        if anchor == Anchor::Centres {
            self.centres.position(coordinate) + 0.5
        } else {
            self.edges.position(coordinate)
        }
    }

    /// The pixels in one turn, were the axis to go on so far.
    pub(super) fn turn_in_pixels(&self) -> Option<f64> {
        let [west, east] =
            [-0.5, 0.5].map(|side| self.turn.map(|turn| self.edges.position(self.middle() + side * turn)));
        self.period.map(|period| period as f64).or(Some((east? - west?).abs()))
    }

    pub fn position(&self, coordinate: f64, anchor: Anchor) -> f64 {
        let coordinate = coordinate + turns_towards(coordinate, self.middle(), self.turn);
        let (by_edges, len) = (self.edges.position(coordinate), self.len as f64);
        if anchor == Anchor::Edges {
            return by_edges;
        }
        let by_centres = self.centres.position(coordinate) + 0.5;
        let is_pole = self.pole.is_some_and(|pole| (coordinate.abs() - pole).abs() <= 1e-9);
        match self.period {
            Some(period) => by_centres.rem_euclid(period as f64),
            None if is_pole && (-INSET..len + INSET).contains(&by_edges) => by_centres.clamp(INSET, len - INSET),
            None if self.is_even(Anchor::Centres) => by_centres,
            // The edges say what is outside, and the centres how to interpolate.
            None if (0.0..len).contains(&by_edges) => by_centres.clamp(INSET, len - INSET),
            None => by_edges,
        }
    }

    /// The measure of area up to a position: the sine of a latitude, or else the coordinate.
    pub(super) fn measure(&self, position: f64) -> f64 {
        let coordinate = self.edge(position);
        self.pole.map_or(coordinate, |pole| ((coordinate / pole).clamp(-1.0, 1.0) * std::f64::consts::FRAC_PI_2).sin())
    }

    pub(super) fn hash(&self, hash: &mut Xxh3) {
        for ticks in [&self.centres, &self.edges] {
            match ticks {
                Ticks::Even { start, step } => hash.update(bytemuck::cast_slice(&[*start, *step])),
                Ticks::Listed(values) => hash.update(bytemuck::cast_slice(values)),
            }
        }
    }
}

/// The edges of pixels whose bounds hold their centres and touch each other.
fn stated_edges(centres: &[f64], bounds: &[[f64; 2]], sense: f64, turn: Option<f64>) -> Option<Vec<f64>> {
    let mut edges = Vec::new();
    for (&centre, pair) in centres.iter().zip(bounds) {
        let [one, other] = pair.map(|bound| bound + turns_towards(bound, centre, turn));
        let [start, end] = if (other - one) * sense > 0.0 { [one, other] } else { [other, one] };
        let slack = (end - start).abs() * TURN_TOLERANCE;
        let holds = (centre - start) * sense >= -slack && (end - centre) * sense >= -slack && slack > 0.0;
        if !holds || edges.last().is_some_and(|last: &f64| (last - start).abs() > slack) {
            return None;
        }
        if edges.is_empty() {
            edges.push(start);
        }
        edges.push(end);
    }
    (edges.len() == centres.len() + 1).then_some(edges)
}

//! What the positions along a dimension stand for.

use std::sync::Arc;

use crate::expr::AxisMap;

/// The kind, labels and spacing of a dimension. A coordinate variable holds any other labels, and names their bounds.
#[derive(Clone, Debug, Default)]
pub(crate) struct Axis {
    pub kind: AxisKind,
    /// An OME image's channel names.
    pub labels: Arc<[String]>,
    /// The physical positions of an OME image's elements.
    pub spacing: Option<Spacing>,
    /// True if the image states where it lies. Otherwise its spacing merely starts at 0.
    pub has_position: bool,
}

impl Axis {
    /// The axis of the `len` positions that `map` picks.
    pub(super) fn along(&self, map: AxisMap, len: u64) -> Self {
        let label = |i| self.labels.get(map.at(i) as usize).cloned();
        let labels = if self.labels.is_empty() { Arc::default() } else { (0..len).map_while(label).collect() };
        let spacing = self.spacing.clone().filter(|_| map.repeat == 1).map(|Spacing { start, step, unit }| Spacing {
            start: start + step * map.start as f64,
            step: step * map.step as f64,
            unit,
        });
        Self { kind: self.kind, labels, spacing, has_position: self.has_position }
    }

    /// Whether the axis runs along the rows or the columns of a map.
    pub fn is_on_map(&self) -> bool {
        matches!(self.kind, AxisKind::Y | AxisKind::X)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum AxisKind {
    /// The rows and columns of a map, which its transforms describe.
    Y,
    X,
    /// The channels of an OME image.
    Channel,
    #[default]
    Other,
}

/// Element `i` has its centre at `start + i * step`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Spacing {
    pub start: f64,
    pub step: f64,
    pub unit: Option<Arc<str>>,
}

impl Spacing {
    /// The point halfway between the first and the last of `len` positions.
    pub fn middle(&self, len: u64) -> f64 {
        self.start + self.step * len.saturating_sub(1) as f64 / 2.0
    }

    /// The spacing, mirrored about `middle` if it descends. OME has no negative scale, so a reversed image is a mirror
    /// image.
    pub fn ascending(self, middle: f64) -> Self {
        if self.step < 0.0 { Self { start: 2.0 * middle - self.start, step: -self.step, ..self } } else { self }
    }
}

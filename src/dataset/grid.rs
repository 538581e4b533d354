//! Where a map lies on the Earth, and how that follows a selection.

use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};

use crate::crs::Crs;
use crate::expr::AxisMap;

/// `[a, b, c, d, e, f]`, where a pixel's corner is at `(a*col + b*row + c, d*col + e*row + f)`.
pub(crate) type Affine = [f64; 6];

/// A map's CRS and transform, gathered from all that describes it. A map without a transform is located by its
/// coordinates.
#[derive(Clone, Default)]
pub(crate) struct Grid {
    pub crs: Option<Arc<Crs>>,
    /// The transform from pixel corners to map coordinates.
    pub transform: Option<Affine>,
}

impl Grid {
    pub fn is_stated(&self) -> bool {
        self.crs.is_some() || self.transform.is_some()
    }
}

/// The conventions that state a transform, the most trusted first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Notation {
    GeoZarr,
    Stac,
    Gdal,
}

#[derive(Clone)]
pub(crate) struct Transform {
    pub notation: Notation,
    /// True if a group above the variable states the transform.
    pub is_inherited: bool,
    /// An unreadable transform is an error only for a job that has to move it.
    pub affine: Result<Affine>,
}

/// What one array or group states of a [`Grid`].
#[derive(Clone, Default)]
pub(crate) struct Georeference {
    pub crs: Option<Arc<Crs>>,
    pub inherited_crs: Option<Arc<Crs>>,
    /// The name of the variable that holds the CRS, and GDAL's transform.
    pub mapping: Option<String>,
    /// The stated transforms, in the order of [`Notation`]. Writers often state one transform in several notations.
    pub transforms: Vec<Transform>,
    /// Whether GeoZarr's transform gives the centres of pixels and not their corners, where that is stated.
    pub is_node: Option<bool>,
    /// The error for a selection, if control points or the like place the grid.
    pub not_affine: Option<Error>,
    /// Each bounding box, with the error for a selection if its notation has no transform.
    pub boxes: Vec<(Notation, Error)>,
    /// The pending change, if the attributes still describe an earlier grid.
    pub change: Option<GridChange>,
}

/// What has happened to a grid since its attributes were written.
#[derive(Clone, Default)]
pub(crate) struct GridChange {
    /// The latest cut, with the map's transform as it is after that cut.
    pub cut: Option<GridCut>,
    /// The distance that the grid has moved along x.
    pub shift: f64,
    pub is_dropped: bool,
}

/// What a selection takes of a map.
#[derive(Clone, Copy)]
pub(crate) struct GridCut {
    /// The selected positions and their count, along y and then along x.
    pub taken: [(AxisMap, u64); 2],
    /// The offset from the centre of a selected pixel to the centre of the block that it stands for, along y and x.
    pub offset: [f64; 2],
    /// The map's transform in GeoZarr's notation, for a group that has a box and no transform of its own.
    pub transform: Option<Affine>,
    /// True if `transform` gives the centres of pixels.
    pub is_node: bool,
}

impl GridCut {
    /// The transform under which each pixel that is taken keeps its centre.
    fn moved(&self, [a, b, c, d, e, f]: Affine, is_node: bool) -> Affine {
        let [(row, height), (column, width)] = [0, 1].map(|axis| {
            let map = self.taken[axis].0;
            let (start, step, repeat) = (map.start as f64 + self.offset[axis], map.step as f64, map.repeat as f64);
            (if is_node { (start + 0.5) / repeat - 0.5 } else { (start + 0.5 - step / 2.0) / repeat }, step / repeat)
        });
        [a * width, b * height, c + a * column + b * row, d * width, e * height, f + d * column + e * row]
    }
}

impl Georeference {
    pub fn stated_in(&self, notation: Notation) -> Option<&Transform> {
        self.transforms.iter().find(|transform| transform.notation == notation)
    }

    /// The transform stated in this notation. `None` if there is none, or it is unreadable.
    pub fn affine_in(&self, notation: Notation) -> Option<Affine> {
        self.stated_in(notation)?.affine.as_ref().ok().copied()
    }

    /// Resolves the variable's grid. `mapping` is the georeference of its grid mapping.
    pub(super) fn grid(&self, mapping: Option<&Self>) -> Grid {
        let crs =
            self.crs.as_ref().or(mapping.and_then(|mapping| mapping.crs.as_ref())).or(self.inherited_crs.as_ref());
        let transform = match self.affine_in(Notation::GeoZarr) {
            Some([a, b, c, d, e, f]) => {
                let half = if self.is_node == Some(true) { 0.5 } else { 0.0 };
                Some([a, b, c - half * (a + b), d, e, f - half * (d + e)])
            }
            None => match self.stated_in(Notation::Stac).or(self.stated_in(Notation::Gdal)) {
                Some(own) => own.affine.as_ref().ok().copied(),
                None => mapping.and_then(|mapping| mapping.affine_in(Notation::Gdal)),
            },
        };
        Grid { crs: crs.cloned(), transform }
    }

    /// Moves each transform so that the pixels that are taken stay where they are.
    pub fn cut(&mut self, cut: GridCut) -> Result<()> {
        if let Some(error) = &self.not_affine {
            return Err(error.clone());
        }
        self.check_readable()?;
        let has_transform = |notation| {
            self.stated_in(notation).is_some_and(|transform| !transform.is_inherited)
                || (notation == Notation::GeoZarr && cut.transform.is_some())
        };
        if let Some((_, error)) = self.boxes.iter().find(|(notation, _)| !has_transform(*notation)) {
            return Err(error.clone());
        }
        let is_node = self.is_node.unwrap_or(cut.is_node);
        for Transform { notation, affine, .. } in &mut self.transforms {
            if let Ok(affine) = affine {
                *affine = cut.moved(*affine, is_node && *notation == Notation::GeoZarr);
            }
        }
        let transform = cut.transform.map(|affine| cut.moved(affine, is_node));
        self.change.get_or_insert_default().cut = Some(GridCut { transform, is_node, ..cut });
        Ok(())
    }

    /// Replaces each transform, also an unreadable one. `affine` is from the corners of a grid of this shape.
    pub fn replace(&mut self, affine @ [a, b, c, d, e, f]: Affine, shape: [u64; 2]) {
        let is_node = self.is_node == Some(true);
        let for_geozarr = if is_node { [a, b, c + (a + b) / 2.0, d, e, f + (d + e) / 2.0] } else { affine };
        for transform in &mut self.transforms {
            transform.affine = Ok(if transform.notation == Notation::GeoZarr { for_geozarr } else { affine });
        }
        let taken = shape.map(|len| (AxisMap::IDENTITY, len));
        let cut = Some(GridCut { taken, offset: [0.0; 2], transform: Some(for_geozarr), is_node });
        self.change = Some(GridChange { cut, ..GridChange::default() });
    }

    pub fn shift_x(&mut self, distance: f64) -> Result<()> {
        self.check_readable()?;
        let change = self.change.get_or_insert_default();
        change.shift += distance;
        let of_cut = change.cut.as_mut().and_then(|cut| cut.transform.as_mut());
        for affine in self.transforms.iter_mut().filter_map(|transform| transform.affine.as_mut().ok()).chain(of_cut) {
            affine[2] += distance;
        }
        Ok(())
    }

    /// Drops the transforms, shapes and boxes, for a selection that no transform can describe. The CRS stays.
    pub fn drop_transforms(&mut self) {
        self.transforms.clear();
        self.boxes.clear();
        self.change = Some(GridChange { is_dropped: true, ..GridChange::default() });
    }

    fn check_readable(&self) -> Result<()> {
        let mut own = self.transforms.iter().rev().filter(|transform| !transform.is_inherited);
        own.try_for_each(|transform| transform.affine.clone().map(drop))
    }
}

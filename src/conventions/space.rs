//! Which dimensions run through space.

use crate::dataset::Variable;

const HORIZONTAL: [&str; 10] = ["x", "y", "lon", "lat", "longitude", "latitude", "easting", "northing", "rlon", "rlat"];
const VERTICAL: [&str; 3] = ["z", "plane", "slice"];

pub(crate) enum Direction {
    Horizontal,
    Vertical,
}

/// The direction of a dimension, by its name and by its coordinate's attributes. Levels of pressure, depth and the like
/// have none, as any choice of them is a whole dataset.
pub(crate) fn direction(name: &str, coordinate: Option<&Variable>) -> Option<Direction> {
    let text = |key: &str| coordinate.and_then(|own| own.text_attribute(key)).unwrap_or_default().to_lowercase();
    let (name, standard_name, units) = (name.to_lowercase(), text("standard_name"), text("units"));
    let is_horizontal = HORIZONTAL.contains(&&name[..])
        || matches!(&text("axis")[..], "x" | "y")
        || matches!(&units[..], "degrees_north" | "degrees_east" | "degree_north" | "degree_east")
        || matches!(&standard_name[..], "projection_x_coordinate" | "projection_y_coordinate");
    // The positions of stations have such attributes too, but no dimension of their own.
    let is_dimension = coordinate.is_none_or(|own| own.dimension_names().any(|own| own.to_lowercase() == name));
    match is_dimension {
        true if is_horizontal => Some(Direction::Horizontal),
        true if VERTICAL.contains(&&name[..]) => Some(Direction::Vertical),
        _ => None,
    }
}

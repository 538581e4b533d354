//! Which direction a dimension runs in, and where on a staggered grid, by CF, COMODO, SGRID and the usual names.

use serde_json::Value;

use crate::conventions::georeference::NOT_AFFINE;
use crate::conventions::{geo, roles};
use crate::dataset::{AxisKind, Dataset, Dimension, Variable, VariablePath};
use crate::expr::AxisDirection::{Band, Time, X, Y, Z};
use crate::expr::{AxisDirection, AxisIdentity};
use crate::units::UnitFormula;

#[rustfmt::skip]
const NAMES: [(AxisDirection, &[&str]); 5] = [
    (X, &["x", "lon", "long", "longitude", "easting", "rlon", "nlon", "nx", "xi", "west_east"]),
    (Y, &["y", "lat", "latitude", "northing", "rlat", "nlat", "ny", "eta", "south_north"]),
    (Z, &[
        "z", "lev", "level", "plev", "zlev", "nz", "depth", "height", "altitude", "pressure", "pressure_level",
        "isobaricinhpa", "bottom_top", "soil_layers",
    ]),
    (Time, &["t", "time", "times", "valid_time", "time_counter", "ocean_time"]),
    (Band, &["c", "band", "bands", "channel", "channels"]),
];

/// Names that run a stem and a grid point together, as MITgcm, MOM, NEMO, ROMS, CAM, COSMO and MPAS write them.
#[rustfmt::skip]
const COMPOUNDS: [(&str, &str, &str); 32] = [
    ("xc", "x", ""), ("xh", "x", ""), ("xt", "x", ""), ("xg", "x", "g"), ("xq", "x", "q"), ("xu", "x", "u"),
    ("xp1", "x", "p1"), ("yc", "y", ""), ("yh", "y", ""), ("yt", "y", ""), ("yg", "y", "g"), ("yq", "y", "q"),
    ("yu", "y", "u"), ("yp1", "y", "p1"), ("zl", "z", "l"), ("zu", "z", "u"), ("zi", "z", "i"), ("zp1", "z", "p1"),
    ("deptht", "depth", ""), ("depthu", "depth", "u"), ("depthv", "depth", "v"), ("depthw", "depth", "w"),
    ("s_rho", "z", ""), ("s_w", "z", "w"), ("ilev", "lev", "i"), ("slon", "lon", "s"), ("slat", "lat", "s"),
    ("srlon", "rlon", "s"), ("srlat", "rlat", "s"), ("ncells", "ncells", ""), ("nedges", "ncells", "edge"),
    ("nvertices", "ncells", "vertex"),
];

/// The endings, after an underscore, that name the centres of cells, and those that name other grid points.
const CENTRES: [&str; 5] = ["rho", "t", "c", "center", "centre"];
#[rustfmt::skip]
const POINTS: [&str; 15] =
    ["u", "v", "w", "f", "g", "l", "p1", "psi", "left", "right", "inner", "outer", "face", "edge", "node"];
/// The endings that mean a staggered dimension after any stem.
const STAGGERED: [&str; 2] = ["stag", "staggered"];
/// The attributes of an SGRID topology that pair dimensions, as in `xi_rho: xi_psi (padding: both)`.
const SGRID_PAIRS: [&str; 4] = ["face_dimensions", "edge1_dimensions", "edge2_dimensions", "vertical_dimensions"];

/// The direction that a name in lower case usually stands for.
pub(crate) fn by_name(name: &str) -> Option<AxisDirection> {
    NAMES.iter().find(|(_, names)| names.contains(&name)).map(|(direction, _)| *direction)
}

/// Splits a name in lower case into its stem and its grid point, which is empty for the centres of cells.
fn split_name(name: &str) -> (&str, &str) {
    if let Some(&(_, stem, point)) = COMPOUNDS.iter().find(|(known, ..)| *known == name) {
        return (stem, point);
    }
    let Some((stem, ending)) = name.rsplit_once('_') else { return (name, "") };
    let stem = stem.strip_suffix("_grid").unwrap_or(stem);
    let is_in_space = matches!(by_name(stem), Some(X | Y | Z)) || ["i", "j", "k"].contains(&stem);
    // CDO numbers the dimensions of a second grid.
    let is_numbered = ending.parse::<u8>().is_ok();
    match ending {
        _ if is_in_space && CENTRES.contains(&ending) => (stem, ""),
        _ if STAGGERED.contains(&ending) || (is_in_space && (is_numbered || POINTS.contains(&ending))) => {
            (stem, ending)
        }
        _ => (name, ""),
    }
}

fn lower(variable: &Variable, key: &str) -> String {
    variable.text_attribute(key).unwrap_or("").trim().to_lowercase()
}

/// `X` for longitudes and `Y` for latitudes, by a variable's units or standard name.
fn geographic_direction(coordinate: &Variable) -> Option<AxisDirection> {
    let units = coordinate.units.text().unwrap_or("").to_lowercase();
    let towards = units.strip_prefix("degree").map(|rest| rest.trim_start_matches(['s', '_', ' ']));
    match (towards, lower(coordinate, "standard_name").as_str()) {
        (Some("east" | "e"), _) | (_, "longitude") => Some(X),
        (Some("north" | "n"), _) | (_, "latitude") => Some(Y),
        _ => None,
    }
}

/// `X` for longitudes and `Y` for latitudes, for a coordinate that is called `name`.
pub(crate) fn lon_or_lat(name: &str, coordinate: &Variable) -> Option<AxisDirection> {
    let is_in_degrees = coordinate.units.text().is_none_or(|units| units.to_lowercase().starts_with("deg"));
    let name = name.to_lowercase();
    let named = match split_name(name.strip_prefix("nav_").unwrap_or(&name)).0 {
        "lon" | "long" | "longitude" | "xlong" => Some(X),
        "lat" | "latitude" | "xlat" => Some(Y),
        _ => None,
    };
    geographic_direction(coordinate).or(named.filter(|_| is_in_degrees))
}

/// Whether a vertical coordinate grows upwards. `None` if nothing says so.
pub(crate) fn is_upwards(name: &str, coordinate: &Variable) -> Option<bool> {
    let says = |word: &str| match word {
        "up" | "height" | "altitude" => Some(true),
        "down" | "depth" => Some(false),
        _ => None,
    };
    let words = [lower(coordinate, "positive"), lower(coordinate, "standard_name"), name.to_lowercase()];
    words.iter().find_map(|word| says(word))
}

fn stated_direction(coordinate: &Variable) -> Option<AxisDirection> {
    let of_key = |key: &str| match lower(coordinate, key).as_str() {
        "x" | "lon" | "geox" | "grid_longitude" | "projection_x_coordinate" => Some(X),
        "y" | "lat" | "geoy" | "grid_latitude" | "projection_y_coordinate" => Some(Y),
        "z" | "geoz" | "up" | "down" | "height" | "altitude" | "depth" | "pressure" | "air_pressure" => Some(Z),
        "t" | "time" => Some(Time),
        _ => None,
    };
    let keys = ["axis", "cartesian_axis", "_CoordinateAxisType", "standard_name", "positive"];
    let is_pressure = |units: &str| UnitFormula::parse(units).size_in(&UnitFormula::parse("Pa")).is_some();
    (coordinate.time_units().is_some() || coordinate.units.unknown_time().is_some())
        .then_some(Time)
        .or_else(|| keys.into_iter().find_map(of_key))
        .or_else(|| geographic_direction(coordinate))
        .or_else(|| coordinate.units.text().is_some_and(is_pressure).then_some(Z))
}

/// The name of a variable's SGRID topology.
pub(crate) fn topology_name(variable: &Variable) -> Option<&str> {
    variable.text_attribute("grid")
}

/// The dimension of nodes that a topology pairs with `name`, which may be that dimension itself.
fn node_dimension(topology: &Variable, name: &str) -> Option<String> {
    SGRID_PAIRS.iter().filter_map(|key| topology.text_attribute(key)).find_map(|text| {
        let spaced = text.replace(':', ": ");
        let words = Vec::from_iter(spaced.split_whitespace());
        let pair = words.windows(2).find(|pair| {
            pair[0].strip_suffix(':').is_some_and(|cells| !cells.starts_with('(') && (cells == name || pair[1] == name))
        });
        pair.map(|pair| pair[1].to_owned())
    })
}

/// The control points or polynomials that place the variable at `path`, where no transform does.
pub(crate) fn control_points(dataset: &Dataset, path: &VariablePath) -> Vec<Value> {
    let holders = dataset.variables.get(path).map(|own| &**own).into_iter().chain(dataset.grid_mapping(path));
    holders.flat_map(|holder| NOT_AFFINE.iter().filter_map(|key| holder.attributes.get(*key).cloned())).collect()
}

/// The auxiliary coordinates of the variable at `path`, with their names.
pub(crate) fn auxiliary<'a>(dataset: &'a Dataset, path: &VariablePath) -> Vec<(&'a str, &'a Variable)> {
    let Some(variable) = dataset.variables.get(path) else { return Vec::new() };
    let has = |dim: &Dimension| dim.name.is_some() && variable.dims.iter().any(|own| own.name == dim.name);
    let found = roles::describing(&variable.attributes).filter_map(|name| {
        let coordinate = dataset.variables.get(&dataset.resolve(path, name)?)?;
        let is_auxiliary = !coordinate.dims.is_empty() && coordinate.dimension_names().ne([name]);
        (is_auxiliary && coordinate.dims.iter().all(has)).then_some((name, &**coordinate))
    });
    found.collect()
}

/// What is known of one dimension of the variable at `path`.
pub(crate) fn identity(dataset: &Dataset, path: &VariablePath, dim: &Dimension) -> AxisIdentity {
    let (variable, name) = (&dataset.variables[path], dim.name.as_deref().unwrap_or(""));
    let (lower_name, coordinate) = (name.to_lowercase(), dataset.coordinate(path, dim).ok().flatten());
    let (stem, point) = split_name(&lower_name);
    // A table of times by stations has a grid mapping too, and its last two dimensions are no plane.
    let is_other = |own: &Dimension| {
        let stated = dataset.coordinate(path, own).ok().flatten().and_then(|coordinate| stated_direction(coordinate));
        own.axis.is_on_map() && matches!(stated.or(own.name.as_deref().and_then(by_name)), Some(Time | Z | Band))
    };
    // A TIFF file has rows and columns, even if nothing names them.
    let is_picture = dataset.file_format == Some("TIFF") && dim.name.is_none();
    let is_placed = (dataset.grid(path).is_stated() || geo::has_named_plane(variable) || is_picture)
        && !variable.dims.iter().any(is_other);
    let by_kind = match dim.axis.kind {
        AxisKind::Channel => Some(Band),
        AxisKind::Y if is_placed => Some(Y),
        AxisKind::X if is_placed => Some(X),
        _ => None,
    };
    // The last two dimensions of a curvilinear grid's latitudes are its rows and columns.
    let by_latitudes = || {
        auxiliary(dataset, path).into_iter().find_map(|(name, coordinate)| {
            let plane = coordinate.dims.last_chunk::<2>().filter(|_| lon_or_lat(name, coordinate).is_some())?;
            plane.iter().zip([Y, X]).find_map(|(own, direction)| (own.name == dim.name).then_some(direction))
        })
    };
    let stated = coordinate.and_then(|coordinate| stated_direction(coordinate));
    let mut identity = AxisIdentity {
        direction: stated.or(by_name(stem)).or(by_kind).or_else(by_latitudes),
        stem: stem.to_owned(),
        point: point.to_owned(),
        is_measured: dim.axis.spacing.as_ref().is_some_and(|spacing| spacing.unit.is_some())
            || !dim.axis.labels.is_empty()
            || coordinate
                .is_some_and(|coordinate| coordinate.cf.is_none() || !coordinate.units.is_same(&Default::default())),
    };
    let topology = topology_name(variable).and_then(|name| dataset.variables.get(&dataset.resolve(path, name)?));
    if let Some(nodes) = topology.and_then(|topology| node_dimension(topology, name)) {
        (identity.point, identity.stem) = (if nodes == name { "node" } else { point }.to_owned(), nodes);
    }
    if let Some(shift) = coordinate.and_then(|coordinate| coordinate.attributes.get("c_grid_axis_shift")) {
        identity.point = shift.to_string();
    }
    identity
}

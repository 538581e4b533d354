//! A dataset in NetCDF's terms: groups that define dimensions, and variables along them.

use std::collections::HashMap;

use zarr_convert_kernels::dtype::Scalar;
use zarr_convert_kernels::error::{Error, Result, printable};

use crate::conventions::netcdf::{self, TypedValue};
use crate::dataset::{Dataset, Provenance, Variable};
use crate::store::{ancestors, join, split};
use crate::zarr::format::ElementType;

const MOST_NAME_BYTES: usize = 256;
/// The attributes that HDF5's dimension scales use.
const RESERVED: [&str; 4] = ["CLASS", "NAME", "DIMENSION_LIST", "REFERENCE_LIST"];

pub(super) struct NcDimension {
    /// The dimension's name, below the path of the group that defines it.
    pub path: String,
    pub len: u64,
    pub is_unlimited: bool,
    /// The number of its coordinate variable.
    pub coordinate: Option<usize>,
}

pub(super) struct NcVariable {
    pub path: String,
    /// The numbers of its dimensions. Bytes of a fixed length have one more, for their characters.
    pub dimensions: Vec<usize>,
    pub attributes: Vec<(String, TypedValue)>,
    /// `_FillValue` as it is stored.
    pub marker: Option<Scalar>,
    /// A marker to declare if the variable holds it.
    pub undeclared: Option<Scalar>,
    /// The markers that `missing_value` declares.
    pub others: Vec<Scalar>,
}

pub(super) struct Model {
    /// The groups, each after the one above it.
    pub groups: Vec<(String, Vec<(String, TypedValue)>)>,
    pub dimensions: Vec<NcDimension>,
    pub variables: Vec<NcVariable>,
}

/// What a variable is stored as, which is not its type under `_Unsigned`.
pub(super) fn element_of(variable: &Variable) -> ElementType {
    match &variable.cf {
        Some(cf) if variable.provenance != Provenance::Stored => ElementType::Number(cf.dtype),
        _ => variable.encoding.element.clone(),
    }
}

/// The length of bytes that NetCDF stores as characters along a dimension of their own.
pub(super) fn characters(element: &ElementType) -> Option<u64> {
    element.bytes_len().filter(|&len| len > 1).map(|len| len as u64)
}

fn check_name(name: &str, what: &str) -> Result<()> {
    if name.is_empty()
        || name.len() > MOST_NAME_BYTES
        || name.contains(char::is_control)
        || (what != "attribute" && name.contains('/'))
    {
        let flag = if what == "attribute" { "remove it with --attr" } else { "give it another with --rename" };
        return Err(Error::usage(format!("no {what} in NetCDF can have the name {name:?}; {flag}")));
    }
    Ok(())
}

impl Model {
    pub fn of(dataset: &Dataset) -> Result<Self> {
        let folders =
            dataset.variables.keys().map(|path| split(path).0).chain(dataset.groups.keys().map(String::as_str));
        let mut model = Self { groups: Vec::new(), dimensions: Vec::new(), variables: Vec::new() };
        for path in std::collections::BTreeSet::from_iter(folders.flat_map(ancestors)) {
            let attributes = dataset
                .groups
                .get(path)
                .map(|group| netcdf::group_attributes(&group.attributes, dataset.attribute_types.get(path)));
            attributes.iter().flatten().try_for_each(|(key, _)| check_name(key, "attribute"))?;
            model.groups.push((path.to_owned(), attributes.unwrap_or_default()));
        }
        // Dimensions are defined from the root down, and in each group in the order in which its data has them.
        let mut variables = Vec::from_iter(dataset.variables.iter().enumerate());
        variables.sort_by_key(|(_, (path, own))| (path.matches('/').count(), std::cmp::Reverse(own.dims.len())));
        let (mut known, mut along) = (HashMap::<String, usize>::new(), vec![Vec::new(); variables.len()]);
        for (number, (path, variable)) in variables {
            let width = characters(&element_of(variable)).map(|len| (format!("string{len}"), len));
            let named = variable.dims.iter().map(|dim| (dim.name.clone().unwrap_or_default(), dim.len));
            for (name, len) in named.chain(width) {
                check_name(&name, "dimension")?;
                let is_coordinate = |own: &Variable| {
                    own.dims.first().is_some_and(|dim| dim.name.as_ref() == Some(&name) && dim.len == len)
                };
                let fits = |place: &String| match known.get(place) {
                    Some(&found) => Some(model.dimensions[found].len == len),
                    None => dataset.member(place).map(|own| is_coordinate(own)).filter(|is_own| *is_own),
                };
                let mut places = ancestors(split(path).0).map(|folder| join(folder, &name));
                let nearest = places.find_map(|place| Some((fits(&place)?, place))).filter(|(fits, _)| *fits);
                let place = nearest.map_or_else(|| join(split(path).0, &name), |(_, place)| place);
                let found = *known.entry(place.clone()).or_insert(model.dimensions.len());
                if found == model.dimensions.len() {
                    let key = crate::dataset::VariablePath::member(&place);
                    let coordinate = dataset.variables.get_full(&key).filter(|(.., own)| is_coordinate(own));
                    let is_time = coordinate.map_or(name == "time", |(.., own)| own.time_units().is_some());
                    let coordinate = coordinate.map(|(number, ..)| number);
                    // A length of 0 means unlimited.
                    model.dimensions.push(NcDimension {
                        path: place,
                        len,
                        is_unlimited: is_time || len == 0,
                        coordinate,
                    });
                }
                if model.dimensions[found].len != len {
                    return Err(Error::usage(format!(
                        "the dimension {name:?} has two lengths; give one another name with --rename"
                    )));
                }
                along[number].push(found);
            }
        }
        let mut is_stated = vec![false; model.dimensions.len()];
        for (variable, dimensions) in dataset.variables.values().zip(&along) {
            for (_, &own) in variable.dims.iter().zip(dimensions).filter(|(dim, _)| dim.is_unlimited) {
                (is_stated[own], model.dimensions[own].is_unlimited) = (true, true);
            }
        }
        for ((path, variable), dimensions) in dataset.variables.iter().zip(along) {
            // Most tools take only one unlimited dimension in a variable. The input's own comes before a time.
            let mut unlimited =
                Vec::from_iter(dimensions.iter().copied().filter(|&own| model.dimensions[own].is_unlimited));
            unlimited.sort_by_key(|&own| !is_stated[own]);
            for &later in unlimited.iter().skip(1) {
                model.dimensions[later].is_unlimited = model.dimensions[later].len == 0;
            }
            model
                .variables
                .push(NcVariable::of(path, variable, dimensions).map_err(|error| error.at(printable(path)))?);
        }
        Ok(model)
    }
}

impl NcVariable {
    fn of(path: &str, variable: &Variable, dimensions: Vec<usize>) -> Result<Self> {
        let element = element_of(variable);
        let attributes = netcdf::variable_attributes(variable, &element)
            .ok_or_else(|| Error::usage(format!("NetCDF cannot hold {}; leave it out with --drop", element.name())))?;
        check_name(split(path).1, "variable")?;
        for (key, _) in &attributes {
            check_name(key, "attribute")?;
            if RESERVED.contains(&key.as_str()) {
                return Err(Error::usage(format!(
                    "NetCDF keeps the attribute {key} for itself; remove it with --in-attr '*@{key}='"
                )));
            }
        }
        let as_stored = |marker: &Scalar| Some(Scalar::from_bytes(element.dtype()?, marker.bytes()));
        let validity = variable.cf.as_ref().map(|cf| cf.validity.clone()).unwrap_or_default();
        Ok(Self {
            path: path.to_owned(),
            dimensions,
            attributes,
            marker: validity.markers.fill.as_ref().and_then(as_stored),
            undeclared: validity.undeclared.as_ref().and_then(as_stored),
            others: validity.markers.missing.iter().filter_map(as_stored).collect(),
        })
    }
}

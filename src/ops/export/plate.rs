//! A plate as one table: the rows of each image in turn, after its well and field.

use std::collections::{HashMap, HashSet};

use zarr_convert_kernels::error::{Error, Result};

use super::table::{Table, table};
use super::{UNNAMED, full_level, only};
use crate::conventions::ome_plate::{self, CHANNEL, FIELD, WELL};
use crate::dataset::{AxisKind, Dataset, VariablePath};
use crate::ops::Context;
use crate::source::pattern::natural_order;
use crate::store::{ancestors, join, relative, split};
use crate::zarr::format::Attributes;

/// The folder in which Fractal and ngio keep tables beside an image.
const TABLES: &str = "tables";

/// The images of a plate, or the groups that hold their measurements, each with the attributes that place it.
fn places(dataset: &Dataset) -> Vec<(String, Attributes)> {
    let is_placed =
        |own: &Attributes| [WELL, FIELD].iter().all(|key| own.get(*key).is_some_and(|value| value.is_string()));
    let measured = dataset.groups.values().filter(|group| !group.path.is_empty() && is_placed(&group.attributes));
    let mut measured = Vec::from_iter(measured.map(|group| (group.path.clone(), (*group.attributes).clone())));
    // Row AA follows row Z.
    measured
        .sort_by(|(one, _), (other, _)| one.find('/').cmp(&other.find('/')).then_with(|| natural_order(one, other)));
    if measured.is_empty() { ome_plate::places(dataset) } else { measured }
}

/// The parts of the table, which have the same columns, and a dataset of the arrays that those are read from.
pub(crate) fn tables(context: &mut Context, dataset: Dataset) -> Result<(Vec<Table>, Dataset)> {
    let places = places(&dataset);
    if places.is_empty() {
        return table(context, dataset).map(|(table, stored)| (vec![table], stored));
    }
    let dataset = full_level(context, dataset)?;
    let empty = Dataset { groups: Default::default(), ..only(&dataset, []) };
    let is_image = HashSet::<_>::from_iter(places.iter().map(|(path, _)| path.as_str()));
    let mut parts = HashMap::<_, _>::from_iter(places.iter().map(|(path, _)| (path.as_str(), empty.clone())));
    let in_tables =
        |path: &str| ancestors(path).map(split).any(|(image, name)| name == TABLES && is_image.contains(image));
    if dataset.variables.keys().any(|path| in_tables(path)) {
        context.warn(format!("the images' {TABLES} are left out, as their rows are not the measurements'"));
    }
    for (path, variable) in dataset.variables.iter().filter(|(path, _)| !in_tables(path)) {
        match ancestors(path).find(|folder| parts.contains_key(folder)).and_then(|folder| parts.get_mut(folder)) {
            Some(part) => drop(part.variables.insert(path.clone(), variable.clone())),
            None if variable.is_data() => {
                context.warn(format!("{} is left out, as it is of no well", variable.subject))
            }
            None => {}
        }
    }
    for (path, group) in &dataset.groups {
        let part = ancestors(path).find(|folder| parts.contains_key(folder)).and_then(|folder| parts.get_mut(folder));
        part.map(|part| part.groups.insert(path.clone(), group.clone()));
    }
    let (mut tables, mut stored) = (Vec::<Table>::new(), empty);
    for (folder, place) in &places {
        let Some(part) = parts.remove(folder.as_str()).filter(|part| !part.variables.is_empty()) else { continue };
        let channels =
            part.data_variables().find_map(|(_, own)| own.dims[own.axis_of_kind(AxisKind::Channel)?].name.clone());
        let (mut own, arrays) = table(context, part)?;
        own.keys = [WELL, FIELD, CHANNEL]
            .iter()
            .filter_map(|key| Some((*key, place.get(*key)?.as_str()?.to_owned())))
            .collect();
        let placed = |path: &VariablePath| VariablePath::Member(join(folder, relative(path, folder).unwrap_or(path)));
        for column in &mut own.columns {
            column.name = match relative(&column.name, folder).unwrap_or(&column.name) {
                "" => UNNAMED,
                name @ ("c" | "band") if Some(name) == channels.as_deref() => CHANNEL,
                name => name,
            }
            .to_owned();
            (column.path, column.hidden) = (placed(&column.path), column.hidden.as_ref().map(placed));
        }
        let names = own.names();
        if let Some((_, name)) = names.iter().enumerate().find(|(place, name)| names[..*place].contains(name)) {
            return Err(Error::usage(format!(
                "the table would have two columns called {name:?}; --rename gives one another name"
            )));
        }
        if let Some(first) = tables.first().filter(|first| first.names() != own.names()) {
            let why = format!(
                "the images of the plate have different columns: {:?}, and in {folder} {:?}",
                first.names(),
                own.names()
            );
            return Err(Error::data(format!("{why}; choose wells that are alike with --var")));
        }
        stored.variables.extend(arrays.variables.into_iter().map(|(path, array)| (placed(&path), array)));
        tables.push(own);
    }
    Ok((tables, stored))
}

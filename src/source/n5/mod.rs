//! N5: folders with `attributes.json`. N5 lists axes from x on, so they are reversed.

mod blocks;

use serde_json::Value;
use zarr_convert_kernels::error::{Error, Result};

use self::blocks::Blocks;
use super::file::{Data, FileArray, FileTree};
use super::image::{AXES, AxisStep, ImageDescription};
use crate::store::{ByteRange, Depth, Location, Probe, is_stray, join};
use crate::zarr::format::{Attributes, NumpyType};

const ATTRIBUTES: &str = "attributes.json";
const MOST_ATTRIBUTE_BYTES: u64 = 64 << 20;
const MOST_DEPTH: usize = 32;
const MOST_RANK: usize = 32;
const MOST_BLOCK_BYTES: u64 = 1 << 31;
const STORAGE: [&str; 6] = ["dimensions", "blockSize", "dataType", "compression", "compressionType", "n5"];
/// The attributes that list something for each axis, and that an image's own documents replace.
const OF_AXES: [&str; 8] =
    ["axes", "resolution", "units", "offset", "pixelResolution", "transform", "downsamplingFactors", "scales"];

fn attributes(folder: &Location) -> Result<Option<Attributes>> {
    let (file, mut bytes) = (folder.join(ATTRIBUTES), Default::default());
    let Probe::Found(_) = file.probe(ByteRange::Whole { limit: MOST_ATTRIBUTE_BYTES }, &mut bytes)? else {
        return Ok(None);
    };
    serde_json::from_slice(&bytes)
        .map(Some)
        .map_err(|error| Error::data(format!("not a JSON object: {error}")).at(file))
}

fn is_level(name: &str) -> bool {
    name.strip_prefix('s').is_some_and(|number| number.parse::<u8>().is_ok())
}

/// The tree at `folder`. `None` if that is not N5.
pub(super) fn read(folder: &Location) -> Result<Option<FileTree>> {
    let is_n5 = |own: &Attributes| own.contains_key("n5") || own.contains_key("blockSize");
    let own = attributes(folder)?;
    // A group within a container need not have any attributes.
    let is_named = folder.absolute().split('/').any(|name| name.ends_with(".n5"));
    if !own.as_ref().is_some_and(is_n5) && !is_named {
        return Ok(None);
    }
    let (mut tree, mut own) = (FileTree::default(), own.unwrap_or_default());
    // A level that is given alone has its pixel size in its group.
    if let Some((group, _)) = folder.typed_parent()?.filter(|(_, name)| is_level(name) && image_axes(&own).is_none()) {
        own.extend(attributes(&group)?.and_then(|mut group| group.shift_remove_entry("pixelResolution")));
    }
    add_node(&mut tree, folder, "", own)?;
    Ok(Some(tree).filter(|tree| !tree.arrays.is_empty()))
}

fn add_node(tree: &mut FileTree, root: &Location, path: &str, mut own: Attributes) -> Result<()> {
    let folder = root.join(path);
    if own.contains_key("blockSize") {
        if let Err(error) = add_dataset(tree, folder, path, own) {
            tree.arrays.push((path.to_owned(), Err(error)));
        }
        return Ok(());
    }
    let mut names = Vec::new();
    let is_listed = folder.list(Depth::Children, |entry| {
        names.extend((entry.is_folder && !is_stray(entry.key)).then(|| entry.key.to_owned()));
        Ok(true)
    })?;
    if !is_listed || path.split('/').count() > MOST_DEPTH {
        return Err(Error::data("its datasets cannot be listed; give one as IN").at(folder));
    }
    if names.iter().all(|name| is_level(name))
        && let Some(full) = attributes(&folder.join("s0"))?.filter(|full| full.contains_key("blockSize"))
    {
        // The levels of a pyramid share what their group states. As in other formats, only the full one is read.
        let shared = Attributes::from_iter(own.clone().into_iter().filter(|(key, _)| key != "multiscales").chain(full));
        if image_axes(&shared).is_some() {
            return folder.blame(add_dataset(tree, folder.join("s0"), path, shared));
        }
    }
    own.shift_remove("n5");
    own.shift_remove("multiscales");
    tree.groups.push((path.to_owned(), own));
    names.sort();
    names.iter().try_for_each(|name| {
        add_node(tree, root, &join(path, name), attributes(&folder.join(name))?.unwrap_or_default())
    })
}

fn list<T: serde::de::DeserializeOwned>(value: Option<&Value>) -> Option<Vec<T>> {
    serde_json::from_value(value?.clone()).ok()
}

/// COSEM's `transform` lists its axes in C order.
fn of_transform<T: serde::de::DeserializeOwned>(own: &Attributes, key: &str) -> Option<Vec<T>> {
    let transform = own.get("transform")?;
    let mut items = list(transform.get(key))?;
    if transform["ordering"] != "F" {
        items.reverse();
    }
    Some(items)
}

fn axis_names(own: &Attributes) -> Option<Vec<String>> {
    let rank = own.get("dimensions")?.as_array()?.len();
    list(own.get("axes")).or_else(|| of_transform(own, "axes")).filter(|names| names.len() == rank)
}

/// For each of a dataset's axes, its place in [`AXES`] and its step. `None` unless it has a pixel size, and such axes.
fn image_axes(own: &Attributes) -> Option<Vec<(usize, AxisStep)>> {
    let (rank, viewer) = (own.get("dimensions")?.as_array()?.len(), own.get("pixelResolution").unwrap_or(&Value::Null));
    let (sizes, units, starts): (Vec<f64>, Option<Vec<String>>, Option<Vec<f64>>) = match of_transform(own, "scale") {
        Some(sizes) => (sizes, of_transform(own, "units"), of_transform(own, "translate")),
        None if own.contains_key("resolution") => {
            (list(own.get("resolution"))?, list(own.get("units")), list(own.get("offset")))
        }
        None => {
            // The N5 Viewer states the full level's size, and how many of those pixels a lower level's spans.
            let sizes: Vec<f64> = list(viewer.get("dimensions").or(Some(viewer)))?;
            let factors: Vec<f64> = list(own.get("downsamplingFactors")).unwrap_or(vec![1.0; sizes.len()]);
            let (scaled, starts) =
                sizes.iter().zip(factors).map(|(size, factor)| (size * factor, size * (factor - 1.0) / 2.0)).unzip();
            (scaled, viewer["unit"].as_str().map(|unit| vec![unit.to_owned(); rank]), Some(starts))
        }
    };
    let names = axis_names(own).unwrap_or_else(|| ["x", "y", "z"].map(str::to_owned).into());
    let place = |name: &String| match name.to_lowercase().as_str() {
        "time" => Some(0),
        "channel" => Some(1),
        name => AXES.iter().position(|(known, _)| *known == name),
    };
    let places = names.iter().take(rank).map(place).collect::<Option<indexmap::IndexSet<_>>>()?;
    let axis = |(axis, &place): (usize, &usize)| {
        let unit = units.as_ref().and_then(|all| all.get(axis)).map_or("", String::as_str);
        let step = AxisStep::new(sizes.get(axis).copied().filter(|_| place != 1), unit);
        let start = starts.as_ref().and_then(|all| all.get(axis)).filter(|start| **start != 0.0);
        (place, start.map_or(step, |&start| step.starting_at((start, None))))
    };
    let is_image = places.len() == rank && sizes.len() == rank && places.contains(&3) && places.contains(&4);
    is_image.then(|| places.iter().enumerate().map(axis).collect())
}

fn element(name: &str) -> Result<NumpyType> {
    let kinds = [("uint", 'u'), ("int", 'i'), ("float", 'f')];
    let code = kinds
        .iter()
        .find_map(|(prefix, kind)| Some(format!(">{kind}{}", name.strip_prefix(prefix)?.parse::<u8>().ok()? / 8)));
    NumpyType::parse(&code.ok_or_else(|| Error::data(format!("its type {name:?} is not read")))?.into())
}

fn add_dataset(tree: &mut FileTree, folder: Location, path: &str, mut own: Attributes) -> Result<()> {
    let damaged = || Error::data(format!("its {ATTRIBUTES} has no valid dimensions, blockSize and dataType"));
    let (lengths, extents): (Vec<u64>, Vec<u64>) =
        list(own.get("dimensions")).zip(list(own.get("blockSize"))).ok_or_else(damaged)?;
    let (rank, stored) = (lengths.len(), element(own.get("dataType").and_then(Value::as_str).ok_or_else(damaged)?)?);
    let block = crate::region::product(extents.iter().copied());
    if extents.len() != rank || !(1..=MOST_RANK).contains(&rank) || !(1..=MOST_BLOCK_BYTES).contains(&block) {
        return Err(damaged());
    }
    let (image, names) = (image_axes(&own), axis_names(&own));
    let axes = Vec::from_iter((0..rank).map(|axis| match &image {
        Some(image) => image.iter().filter(|(other, _)| *other < image[axis].0).count(),
        None => rank - 1 - axis,
    }));
    let mut shape = vec![0; rank];
    axes.iter().zip(lengths).for_each(|(&axis, len)| shape[axis] = len);
    let compression = own.get("compression").or(own.get("compressionType")).unwrap_or(&Value::Null);
    let (element, blocks) = (stored.element.clone(), Blocks::new(folder, stored, (extents, axes), compression)?);
    let data = Data::Objects {
        chunks: blocks.chunks(),
        source: Box::new(|location, meta| blocks.into_source(location, meta)),
    };
    let mut array = FileArray::of_data(shape, element, data);
    own.retain(|key, _| !STORAGE.contains(&key.as_str()));
    let of_axes = Attributes::from_iter(OF_AXES.iter().filter_map(|key| own.shift_remove_entry(*key)));
    let Some(mut image) = image else {
        // These lists stay in N5's order, so they go under its name.
        own.extend((!of_axes.is_empty()).then(|| ("n5".to_owned(), of_axes.into())));
        array.dimensions =
            names.map(|names| names.into_iter().rev().map(|name| Some(name).filter(|own| !own.is_empty())).collect());
        tree.arrays.push((path.to_owned(), Ok(FileArray { attributes: own, ..array })));
        return Ok(());
    };
    image.sort_by_key(|(place, _)| *place);
    let mut description = ImageDescription { attributes: own, ..Default::default() };
    for (place, step) in image {
        description.axes.push(place);
        description.steps[place] = step;
    }
    description.add_to(tree, path, array);
    Ok(())
}

//! Imaris' files: HDF5 with a padded volume for each time and channel.

use std::collections::HashMap;

use serde_json::{Value, json};
use zarr_convert_kernels::error::{Error, Result};

use super::file::{FileTree, stacked};
use super::image::{self, AxisStep, Channel, ImageDescription};
use crate::conventions::labels;
use crate::store::relative;
use crate::time::calendar::Calendar;
use crate::time::dates::{self, Instant, SECOND};
use crate::zarr::format::Attributes;

const FULL_LEVEL: &str = "DataSet/ResolutionLevel 0";
const INFO: &str = "DataSetInfo";

pub(super) fn is_imaris(tree: &FileTree) -> bool {
    [FULL_LEVEL, "DataSetInfo/Image"].iter().all(|name| tree.groups.iter().any(|(path, _)| path == name))
}

/// The attributes of each group as text, by the group's path. Imaris stores them as lists of characters.
struct Texts(HashMap<String, Attributes>);

impl Texts {
    fn of(tree: &FileTree) -> Self {
        let text = |(key, value): (&String, &Value)| {
            let text = match value {
                Value::Array(letters) if letters.iter().all(Value::is_string) => {
                    letters.iter().filter_map(Value::as_str).collect()
                }
                Value::String(text) => text.clone(),
                other => other.to_string(),
            };
            (key.clone(), Value::from(text))
        };
        Self(tree.groups.iter().map(|(path, own)| (path.clone(), own.iter().map(text).collect())).collect())
    }

    fn text(&self, group: &str, key: &str) -> Option<&str> {
        self.0.get(group)?.get(key)?.as_str().map(str::trim)
    }

    fn info(&self, group: &str, key: &str) -> Option<&str> {
        self.text(&format!("{INFO}/{group}"), key)
    }

    /// The number of groups called `prefix` and then 0, 1 and so on.
    fn count(&self, prefix: &str) -> u64 {
        (0..).take_while(|number| self.0.contains_key(&format!("{prefix} {number}"))).count() as u64
    }

    /// The spacing along x, y or z. The file has the outer edges, and OME the first centre.
    fn space_step(&self, axis: usize, len: u64) -> AxisStep {
        let edge = |key: &str| self.info("Image", &format!("{key}{axis}"))?.parse::<f64>().ok();
        let Some((first, last)) = edge("ExtMin").zip(edge("ExtMax")) else { return AxisStep::default() };
        let (size, unit) = ((last - first) / len as f64, self.info("Image", "Unit").unwrap_or("um"));
        AxisStep::new(Some(size), unit).starting_at((first.min(last) + size.abs() / 2.0, None))
    }

    /// The date of each time point, if all have one.
    fn dates(&self, count: u64) -> Option<Vec<Instant>> {
        let time = |number| {
            dates::parse_period(self.info("TimeInfo", &format!("TimePoint{number}"))?, Calendar::ProlepticGregorian)
        };
        (1..=count).map(|number| Some(time(number)?.start)).collect()
    }

    /// The spacing of the times, if each is within a quarter of a step from its place.
    fn time_step(&self, count: u64) -> Option<AxisStep> {
        let times = self.dates(count)?;
        let seconds = Vec::from_iter(times.iter().map(|time| (time - times[0]) as f64 / SECOND as f64));
        let step = seconds.last()? / (count - 1) as f64;
        let is_even = seconds.iter().zip(0..).all(|(own, number)| (own - step * f64::from(number)).abs() <= step / 4.0);
        is_even.then(|| AxisStep::new(Some(step), "s"))
    }

    fn channel(&self, number: u64) -> Channel {
        let info = |key| self.info(&format!("Channel {number}"), key).filter(|text| !text.is_empty());
        let shares = info("Color")
            .and_then(|text| text.split_whitespace().map(|own| own.parse::<f64>().ok()).collect::<Option<Vec<_>>>());
        let rgb =
            |shares: Vec<f64>| shares.iter().fold(0, |rgb, share| rgb << 8 | u32::from((share * 255.0).round() as u8));
        Channel {
            label: info("Name").filter(|name| *name != "(name not specified)").map(str::to_owned),
            rgb: shares.filter(|shares| shares.len() == 3).map(rgb),
            ..Channel::default()
        }
    }
}

/// The full level of the file as an image. The file's description of itself is kept as the attribute `imaris`.
pub(super) fn image(mut file: FileTree) -> Result<FileTree> {
    let (texts, damaged) = (Texts::of(&file), |what: &str| Error::data(format!("it is a damaged Imaris file: {what}")));
    let first = format!("{FULL_LEVEL}/TimePoint 0/Channel");
    let (times, channels) = (texts.count(&format!("{FULL_LEVEL}/TimePoint")), texts.count(&first));
    let stated =
        ["FileTimePoints", "DatasetTimePoints"].iter().find_map(|key| texts.info("TimeInfo", key)?.parse().ok());
    if let Some(stated) = stated.filter(|&stated: &u64| stated > times) {
        return Err(damaged(&format!("it states {stated} time points, and holds {times}")));
    }
    let len = |name: &str| {
        let stated = texts.text(&format!("{first} 0"), &format!("ImageSize{name}")).or(texts.info("Image", name));
        stated
            .and_then(|text| text.parse().ok())
            .filter(|&len: &u64| len > 0)
            .ok_or_else(|| damaged("it states no size"))
    };
    let lengths = [times, channels, len("Z")?, len("Y")?, len("X")?];
    let mut arrays = HashMap::<_, _>::from_iter(std::mem::take(&mut file.arrays));
    let volume = |number: u64| {
        let path = format!("{FULL_LEVEL}/TimePoint {}/Channel {}/Data", number / channels, number % channels);
        arrays.remove(&path).unwrap_or_else(|| Err(damaged(&format!("it lacks {path}"))))
    };
    let volumes = (0..times * channels).map(volume).collect::<Result<Vec<_>>>()?;
    if let Some(path) =
        arrays.keys().filter(|path| relative(path, FULL_LEVEL).is_some() && path.ends_with("/Data")).min()
    {
        return Err(damaged(&format!("some volume before {path} is missing")));
    }
    let axes = image::kept_axes([times, channels, lengths[2]]);
    let shape = Vec::from_iter(axes.iter().map(|&axis| lengths[axis]));
    let (leading, shape) = shape.split_at(axes.partition_point(|&axis| axis < 2));
    let mut array = stacked(volumes, leading, shape)?;
    // The dates order the files of a join, and show an append what it has already.
    if let Some(all) = texts.dates(times).filter(|all| all.len() > 1 && all.is_sorted_by(|one, next| one < next)) {
        let written = Vec::from_iter(all.iter().map(|&date| dates::format(date, Calendar::ProlepticGregorian)));
        array.attributes.insert(labels::KEY.to_owned(), json!({"t": written}));
    }

    let (mut tree, time_step) = (FileTree::default(), texts.time_step(times));
    if times > 1 && time_step.is_none() {
        tree.warnings.push("its times are not evenly spaced, so t has their dates and no step".to_owned());
    }
    let [x, y, z] = [0, 1, 2].map(|axis| texts.space_step(axis, lengths[4 - axis]));
    let info = |(path, _): &(String, _)| {
        Some((relative(path, INFO).filter(|own| !own.is_empty())?.to_owned(), Value::from(texts.0[path].clone())))
    };
    let description = ImageDescription {
        name: texts.info("Image", "Name").unwrap_or_default().to_owned(),
        axes,
        steps: [time_step.unwrap_or_default(), AxisStep::default(), z, y, x],
        channels: (0..channels).map(|number| texts.channel(number).entry("", image::limits(&array))).collect(),
        attributes: Attributes::from_iter([(
            "imaris".to_owned(),
            Value::Object(file.groups.iter().filter_map(info).collect()),
        )]),
    };
    description.add_to(&mut tree, "", array);
    Ok(tree)
}

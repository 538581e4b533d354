//! `--attr` and `--history`.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::Value;
use zarr_convert_kernels::error::{Error, Result};

use crate::conventions::{self, AttributeEdit, cf};
use crate::dataset::{ARRAY, Dataset, VariablePath};
use crate::ops::selection::keep::ArrayGlob;
use crate::ops::{CommandLine, Context, Operation, Outcome};
use crate::time::calendar::Calendar;
use crate::time::dates;
use crate::zarr::format::Attributes;

/// One `--attr`.
pub(crate) struct SetAttribute(AttributeEdit);

/// Changes the attributes of the top group, or of the one array.
pub(in crate::ops) fn edit_root<T>(dataset: &mut Dataset, change: impl FnOnce(&mut Attributes) -> T) -> Option<T> {
    match dataset.variables.get_mut(ARRAY) {
        Some(array) => Some(conventions::edit(Arc::make_mut(array), change)),
        None => dataset.groups.get_mut("").map(|group| change(&mut Arc::make_mut(group).attributes)),
    }
}

impl SetAttribute {
    pub fn parse(text: &str) -> Result<Self> {
        let edit = AttributeEdit::parse(text)?;
        let flag = match edit.key.as_str() {
            "scale_factor" | "add_offset" => "--pack sets it, --unpack removes it, and --in-attr corrects an input's",
            cf::UNSIGNED => "--dtype sets the type",
            "_ARRAY_DIMENSIONS" => "--dims and --rename name dimensions",
            key if cf::is_encoding(key) => "--nodata sets it, and --in-nodata declares an input's",
            _ => return Ok(Self(edit)),
        };
        Err(Error::usage(format!("{} says how the stored values are read, so it is not set by hand: {flag}", edit.key)))
    }
}

impl Operation for SetAttribute {
    fn apply(&self, context: &mut Context, mut datasets: Vec<Dataset>) -> Result<Outcome> {
        datasets.iter_mut().try_for_each(|dataset| self.set_attributes(context, dataset))?;
        Ok(Outcome::Ready(datasets))
    }

    fn set_attributes(&self, context: &mut Context, dataset: &mut Dataset) -> Result<()> {
        let has_effect = match &self.0.target {
            None => edit_root(dataset, |attributes| self.0.apply(attributes)) == Some(true),
            Some(_) if dataset.is_array() => {
                return Err(Error::usage(format!(
                    "--attr: the result is one array, so write {}=... with no VAR@",
                    self.0.key
                )));
            }
            Some(target) => match dataset.groups.get_mut(target) {
                Some(group) => self.0.apply(&mut Arc::make_mut(group).attributes),
                None => {
                    let pattern = ArrayGlob::new("--attr", target)?;
                    let paths = Some(pattern.arrays(dataset))
                        .filter(|paths| !paths.is_empty())
                        .ok_or_else(|| pattern.no_match(dataset))?;
                    let set = |path: &&VariablePath| {
                        conventions::edit(Arc::make_mut(&mut dataset.variables[*path]), |attributes| {
                            self.0.apply(attributes)
                        })
                    };
                    paths.iter().filter(set).count() > 0
                }
            },
        };
        if !has_effect {
            context.warn(format!("--attr: there is no attribute {:?} to remove", self.0.key));
        }
        Ok(())
    }
}

/// The line that `--history` adds.
pub(crate) struct History(String);

impl History {
    pub fn now(command: &CommandLine) -> Self {
        let seconds = i128::from(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs());
        let (day, clock) = (seconds / 86_400 * dates::DAY, seconds % 86_400);
        let date = dates::format(day, Calendar::ProlepticGregorian);
        Self(format!("{date}T{:02}:{:02}:{:02}Z: {command}", clock / 3600, clock / 60 % 60, clock % 60))
    }
}

impl Operation for History {
    fn apply(&self, context: &mut Context, mut datasets: Vec<Dataset>) -> Result<Outcome> {
        datasets.iter_mut().try_for_each(|dataset| self.set_attributes(context, dataset))?;
        Ok(Outcome::Ready(datasets))
    }

    fn set_attributes(&self, _: &mut Context, dataset: &mut Dataset) -> Result<()> {
        edit_root(dataset, |attributes| match attributes.entry("history").or_insert("".into()) {
            Value::Array(lines) => lines.push(self.0.clone().into()),
            Value::String(text) => *text = format!("{}\n{}", text.trim_end(), self.0).trim_start().to_owned(),
            other => *other = format!("{other}\n{}", self.0).into(),
        });
        Ok(())
    }
}

//! `--in-attr`: corrects an input's attributes before anything reads their meaning.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use globset::{Glob, GlobMatcher};
use indexmap::IndexMap;
use serde_json::Value;
use zarr_convert_kernels::dtype::Scalar;
use zarr_convert_kernels::error::{Error, Result};

use crate::conventions::{AttributeEdit, StoredArray, cf};
use crate::store::split;
use crate::zarr::Group;
use crate::zarr::format::Attributes;

#[derive(Clone)]
pub(crate) struct AttributeRepair {
    edit: AttributeEdit,
    glob: Option<GlobMatcher>,
    /// The names that `--in-rename` changes to ones that the glob matches.
    old_names: Vec<String>,
    has_matched: Arc<AtomicBool>,
}

impl AttributeRepair {
    pub fn parse(text: &str, renames: &IndexMap<String, String>) -> Result<Self> {
        let edit = AttributeEdit::parse(text)?;
        if edit.key == "_ARRAY_DIMENSIONS" {
            return Err(Error::usage("--dims and --in-rename name dimensions"));
        }
        let glob =
            edit.target.as_deref().map(Glob::new).transpose().map_err(|error| Error::usage(error.to_string()))?;
        let glob = glob.map(|glob| glob.compile_matcher());
        let renamed = renames.iter().filter(|(_, new)| glob.as_ref().is_some_and(|glob| glob.is_match(new)));
        let old_names = renamed.map(|(old, _)| old.clone()).collect();
        Ok(Self { edit, glob, old_names, has_matched: Arc::default() })
    }

    fn names(&self, name: &str) -> bool {
        let is_own = self.edit.target.as_deref() == Some(name) || self.old_names.iter().any(|old| old == name);
        is_own || self.glob.as_ref().is_some_and(|glob| glob.is_match(name))
    }

    /// The repair for a group of these arrays. What only a variable can state goes to the only one with a plane.
    fn aimed(&self, arrays: &[StoredArray]) -> Result<Self> {
        let AttributeEdit { target, key, value } = &self.edit;
        let of_values = ["units", "units_metadata", "calendar", "standard_name", "long_name"];
        if target.is_some() || value.is_none() || !(cf::is_encoding(key) || of_values.contains(&key.as_str())) {
            return Ok(self.clone());
        }
        let [only] = Vec::from_iter(arrays.iter().filter(|array| array.meta.shape.len() > 1))[..] else {
            return Err(Error::usage(format!("--in-attr: {key} belongs to a variable; name it, as in NAME@{key}=...")));
        };
        Ok(Self { edit: AttributeEdit { target: Some(only.path.clone()), ..self.edit.clone() }, ..self.clone() })
    }

    fn apply(&self, attributes: &mut Attributes) {
        self.has_matched.fetch_or(self.edit.apply(attributes), Relaxed);
    }

    /// A warning if no input has had anything to change.
    pub fn warning(&self) -> Option<String> {
        let AttributeEdit { target, key, value } = &self.edit;
        let lacking = match (target, value) {
            (Some(target), Some(_)) => format!("a variable {target:?}"),
            _ => format!("that attribute {key:?} to remove"),
        };
        (!self.has_matched.load(Relaxed)).then(|| format!("--in-attr: no input has {lacking}"))
    }
}

/// Repairs an array called `name`. `is_input` is true if the array is the whole input.
pub(super) fn repair_array(
    repairs: &[AttributeRepair],
    array: &mut StoredArray,
    name: &str,
    is_input: bool,
) -> Result<()> {
    let applies = |own: &&AttributeRepair| match own.edit.target {
        Some(_) => own.names(name) || own.names(split(name).1),
        None => is_input,
    };
    for repair in repairs.iter().filter(applies) {
        let meta = Arc::make_mut(&mut array.meta);
        repair.apply(&mut meta.attributes);
        // Each Zarr format has its own spelling of this attribute.
        if let (cf::FILL_VALUE, Some(value), Some(dtype)) =
            (&*repair.edit.key, &repair.edit.value, meta.element.dtype())
        {
            let text = if let Value::String(text) = value { text.clone() } else { value.to_string() };
            let marker = text.parse().ok().and_then(|number| Scalar::nearest(dtype, number));
            let unfit =
                || Error::usage(format!("--in-attr: {text} is not a value of {dtype}, the type of {}", array.subject));
            meta.attributes
                .insert(cf::FILL_VALUE.to_owned(), cf::fill_attribute(marker.ok_or_else(unfit)?, meta.format));
        }
    }
    Ok(())
}

/// Repairs a whole hierarchy. `input` is the path of the group or array that is the input.
pub(super) fn repair_tree(
    repairs: &[AttributeRepair],
    (groups, arrays): (&mut [Group], &mut [StoredArray]),
    input: &str,
) -> Result<()> {
    let is_group = arrays.iter().all(|array| array.path != input);
    let aimed = repairs.iter().map(|repair| if is_group { repair.aimed(arrays) } else { Ok(repair.clone()) });
    let repairs = &aimed.collect::<Result<Vec<_>>>()?;
    for group in groups {
        for repair in repairs.iter().filter(|repair| repair.edit.target.as_deref().unwrap_or(input) == group.path) {
            repair.apply(&mut group.attributes);
        }
    }
    arrays.iter_mut().try_for_each(|array| {
        let path = array.path.clone();
        repair_array(repairs, array, &path, path == input)
    })
}

//! One attribute to set or remove, as `--attr` and `--in-attr` are typed.

use serde_json::Value;
use zarr_convert_kernels::error::{Error, Result};

use super::cf;
use crate::zarr::format::Attributes;

#[derive(Clone)]
pub(crate) struct AttributeEdit {
    /// A glob over arrays, or the path of a group. `None` is the root.
    pub target: Option<String>,
    pub key: String,
    /// The new value. `None` removes the attribute.
    pub value: Option<Value>,
}

impl AttributeEdit {
    pub fn parse(text: &str) -> Result<Self> {
        let wrong = || Error::usage(format!("{text:?} is not KEY=VALUE or VAR@KEY=VALUE"));
        let (name, value) = text.split_once('=').ok_or_else(wrong)?;
        let (target, key) = name.split_once('@').unwrap_or(("", name));
        let (target, key) =
            (target.trim().trim_matches('/'), Some(key.trim()).filter(|key| !key.is_empty()).ok_or_else(wrong)?);
        let parsed = serde_json::from_str(value).ok().filter(|json: &Value| json.is_string() || !cf::is_text(key));
        Ok(Self {
            target: (!target.is_empty()).then(|| target.to_owned()),
            key: key.to_owned(),
            value: (!value.is_empty()).then(|| parsed.unwrap_or_else(|| value.into())),
        })
    }

    /// Sets or removes the attribute. Returns false if there was nothing to remove.
    pub fn apply(&self, attributes: &mut Attributes) -> bool {
        match &self.value {
            Some(value) => drop(attributes.insert(self.key.clone(), value.clone())),
            None => return attributes.shift_remove(&self.key).is_some(),
        }
        true
    }
}

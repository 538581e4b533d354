//! What the codes of a flag variable mean.

use std::collections::BTreeSet;
use std::fmt;

use serde_json::Value;
use zarr_convert_kernels::error::printable;

use crate::dataset::Variable;
use crate::zarr::format::Attributes;

const VALUES: &str = "flag_values";
const MASKS: &str = "flag_masks";
const MEANINGS: &str = "flag_meanings";

/// Each code with its meaning, in no order. A code is a value, a bit mask or both, as text.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct FlagMeanings(BTreeSet<(String, String)>);

pub(crate) fn is_flag_attribute(key: &str) -> bool {
    [VALUES, MASKS, MEANINGS].contains(&key)
}

/// The attributes that state these flags. A list that is empty is left out.
pub(crate) fn attributes(values: Vec<i64>, masks: Vec<i64>, meanings: &[String]) -> Attributes {
    let lists = [(VALUES, values), (MASKS, masks)].into_iter().filter(|(_, list)| !list.is_empty());
    let meanings = (!meanings.is_empty()).then(|| (MEANINGS, meanings.join(" ").into()));
    lists.map(|(key, list)| (key, list.into())).chain(meanings).map(|(key, value)| (key.to_owned(), value)).collect()
}

/// The items of a list, or the words of a text. Writers use both forms for each of the three attributes.
fn items(value: Option<&Value>) -> Vec<String> {
    let item = |value: &Value| match super::number(value) {
        Some(number) => number.whole().map_or(number.to_string(), |whole| whole.to_string()),
        None => value.as_str().map_or(value.to_string(), |word| word.trim().replace(' ', "_").to_lowercase()),
    };
    match value {
        None => Vec::new(),
        Some(Value::Array(values)) if values.len() != 1 => values.iter().map(item).collect(),
        Some(Value::Array(values)) => items(values.first()),
        Some(Value::String(text)) => {
            let words = text.split(|letter: char| letter.is_whitespace() || letter == ',');
            words.filter(|word| !word.is_empty()).map(|word| item(&word.into())).collect()
        }
        Some(other) => vec![item(other)],
    }
}

impl FlagMeanings {
    pub fn of(variable: &Variable) -> Self {
        let [values, masks, meanings] = [VALUES, MASKS, MEANINGS].map(|key| items(variable.attributes.get(key)));
        let flag = |place: usize| {
            let code = match (values.get(place), masks.get(place)) {
                (Some(value), Some(mask)) => format!("{value} of the bits {mask}"),
                (Some(value), None) => value.clone(),
                (None, Some(mask)) => format!("the bits {mask}"),
                (None, None) => format!("entry {place}"),
            };
            (code, meanings.get(place).cloned().unwrap_or_default())
        };
        Self((0..values.len().max(masks.len()).max(meanings.len())).map(flag).collect())
    }

    /// Whether the two give one code two meanings, or one meaning two codes.
    pub fn contradicts(&self, other: &Self) -> bool {
        let [own, theirs] = [self, other].map(|flags| flags.0.iter().filter(|(_, meaning)| !meaning.is_empty()));
        let (codes, meanings): (BTreeSet<_>, BTreeSet<_>) = theirs.map(|(code, meaning)| (code, meaning)).unzip();
        own.filter(|flag| !other.0.contains(flag))
            .any(|(code, meaning)| codes.contains(code) || meanings.contains(meaning))
    }

    /// The flags that `other` lacks.
    pub fn without(&self, other: &Self) -> Self {
        Self(self.0.difference(&other.0).cloned().collect())
    }
}

impl fmt::Display for FlagMeanings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = Vec::from_iter(self.0.iter().take(3).map(|(code, meaning)| format!("{code} = {meaning:?}")));
        let more = if self.0.len() > shown.len() { ", ..." } else { "" };
        if shown.is_empty() { f.write_str("no such flag") } else { write!(f, "{}{more}", printable(&shown.join(", "))) }
    }
}

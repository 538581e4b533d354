//! The command as it was typed, for messages that suggest another and for `history`.

use std::fmt;
use std::sync::Arc;

use crate::store::{Location, without_secrets};

/// The arguments, less secrets.
#[derive(Clone, Default)]
pub(crate) struct CommandLine(Arc<[String]>);

fn quoted<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-+=.,:/@%".contains(c);
    let quote = |word: &str| match !word.is_empty() && word.chars().all(is_plain) {
        true => word.to_owned(),
        false => shlex::try_quote(word).map(String::from).unwrap_or_default(),
    };
    Vec::from_iter(std::iter::once("zarr-convert").chain(words).map(quote)).join(" ")
}

impl CommandLine {
    pub fn new(words: impl IntoIterator<Item = String>) -> Self {
        Self(words.into_iter().map(|word| without_secrets(&word)).collect())
    }

    /// A line to end a message with: this command, with `new` for `old` in the last word that holds it.
    pub fn with(&self, old: &str, new: &str) -> String {
        let mut words = self.0.to_vec();
        if let Some(word) = words.iter_mut().rfind(|word| word.contains(old)) {
            *word = word.replacen(old, new, 1);
        }
        format!("try:\n  {}", quoted(words.iter().map(String::as_str)))
    }

    /// A line to end a message with: the command that describes an input.
    pub fn info(input: &Location) -> String {
        format!("to see what there is:\n  {}", quoted(["--info", &input.to_string()]))
    }
}

impl fmt::Display for CommandLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&quoted(self.0.iter().map(String::as_str)))
    }
}

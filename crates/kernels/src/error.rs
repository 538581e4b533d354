//! The one error type, which knows whose fault a failure is.

use std::fmt;

/// Whose fault a failure is. The command's exit status follows from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The data or a store is at fault: exit status 1.
    Data,
    /// The command is at fault: exit status 2.
    Usage,
    /// The caller asked the run to stop.
    Interrupted,
}

/// A failure, with a message that names the cause and, where there is one, the way out.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    #[doc(hidden)]
    pub fn data(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Data, message: message.into() }
    }

    #[doc(hidden)]
    pub fn usage(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Usage, message: message.into() }
    }

    #[doc(hidden)]
    pub fn interrupted() -> Self {
        let message = "stopped before the end; the same command with --resume goes on from here";
        Self { kind: ErrorKind::Interrupted, message: message.into() }
    }

    /// Puts the key, array or flag that the failure is about in front of the message.
    #[doc(hidden)]
    pub fn at(self, place: impl fmt::Display) -> Self {
        self.reword(|message| format!("{place}: {message}"))
    }

    #[doc(hidden)]
    pub fn reword(self, change: impl FnOnce(&str) -> String) -> Self {
        Self { kind: self.kind, message: change(&self.message) }
    }

    /// Whose fault this error is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::data(error.to_string())
    }
}

/// A name from a store, with whatever a terminal would act on spelled out.
pub fn printable(name: &str) -> String {
    let acts = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    name.chars().map(|c| if acts(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

thread_local! {
    static IS_GUARDED: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

/// Runs a library's code on bytes from outside, and makes its panic an error about those bytes.
pub fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let before = IS_GUARDED.replace(true);
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
    IS_GUARDED.set(before);
    outcome.unwrap_or_else(|_| Err(Error::data("it is damaged, and cannot be read")))
}

/// True within [`guarded`], where a panic hook should stay silent.
pub fn is_guarded() -> bool {
    IS_GUARDED.get()
}

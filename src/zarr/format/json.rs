//! JSON as Python reads and writes it, with nothing lost between the two.
//!
//! A token that `Value` cannot hold (a bare `NaN`, an integer past 64 bits, more digits than a
//! `float64` has, half a surrogate pair) becomes an object whose one key is [`VERBATIM`], and is
//! written back as it was. A user's key that starts with NUL gains a second one while in memory,
//! so no document can spell that object. Read numbers through [`number`].
//!
//! A large attribute is kept as text in the same way, because as a `Value` it would take up to 40 times the memory.

use std::fmt::Write;

use serde_json::Value;
use zarr_convert_kernels::dtype::Number;
use zarr_convert_kernels::error::{Error, Result};

use super::Attributes;

const VERBATIM: &str = "\0verbatim";
const MAX_DEPTH: usize = 128;
/// The most digits with which writers print a `float64`. A number with more is kept verbatim.
const MAX_FLOAT_DIGITS: usize = 21;
const LARGE_ATTRIBUTE_BYTES: usize = 64 << 10;
/// The attributes that conventions look into, however large they are.
const ALWAYS_PARSED: [&str; 9] =
    ["attributes", "ome", "multiscales", "omero", "plate", "well", "image-label", "labels", "series"];

pub(crate) fn parse(bytes: &[u8]) -> Result<Value> {
    parse_document(bytes, false)
}

/// Parses a `.zattrs` file.
pub(crate) fn parse_attributes(bytes: &[u8]) -> Result<Value> {
    parse_document(bytes, true)
}

fn parse_document(bytes: &[u8], is_attributes: bool) -> Result<Value> {
    let text = std::str::from_utf8(bytes)
        .map_err(|error| Error::data(format!("not JSON: byte {} is not UTF-8", error.valid_up_to())))?;
    let mut parser = JsonParser { text: text.trim_start_matches('\u{feff}'), at: 0, is_skipping: false };
    let value = parser.value(0, is_attributes)?;
    match parser.peek() {
        None => Ok(value),
        Some(_) => Err(parser.expected("the end of the document")),
    }
}

/// Writes JSON indented and in ASCII, which every reader takes whatever its locale.
pub(crate) fn to_bytes(value: &Value) -> Vec<u8> {
    let mut text = String::new();
    write(&mut text, value, Some(0));
    text.push('\n');
    text.into_bytes()
}

/// About what one copy of these attributes takes in memory.
pub(crate) fn heap_bytes(attributes: &Attributes) -> u64 {
    const ALLOCATION: usize = 32;
    fn of_value(value: &Value) -> usize {
        size_of::<Value>()
            + match value {
                Value::String(text) => ALLOCATION + text.len(),
                Value::Array(items) => ALLOCATION + items.iter().map(of_value).sum::<usize>(),
                Value::Object(object) => 4 * ALLOCATION + heap_bytes(object) as usize,
                _ => 0,
            }
    }
    attributes.iter().map(|(key, value)| (3 * ALLOCATION + key.len() + of_value(value)) as u64).sum()
}

/// The value on one line and cut short, for a message.
pub(crate) fn brief(value: &Value) -> String {
    let mut text = String::new();
    write(&mut text, value, None);
    if text.len() > 100 {
        text.truncate(97);
        text.push_str("...");
    }
    text
}

/// The value as standard JSON, for a report. A number that JSON lacks, such as NaN, becomes text.
pub(crate) fn standard(value: &Value) -> Value {
    match (token(value), value) {
        (Some(token), _) => expanded(value).map_or_else(|| token.into(), |parsed| standard(&parsed)),
        (None, Value::Array(items)) => items.iter().map(standard).collect(),
        (None, Value::Object(object)) => object.iter().map(|(key, item)| (key.clone(), standard(item))).collect(),
        (None, _) => value.clone(),
    }
}

/// The value of a large attribute that was kept as text. `None` for any other.
pub(crate) fn expanded(value: &Value) -> Option<Value> {
    parse(token(value)?.as_bytes()).ok().filter(|parsed| parsed != value)
}

/// A JSON number, bare `NaN` and the infinities included.
pub(crate) fn float(value: f64) -> Value {
    serde_json::Number::from_f64(value).map_or_else(|| verbatim(special_name(value)), Value::Number)
}

/// The value of a JSON number. A string is never one.
pub(crate) fn number(value: &Value) -> Option<Number> {
    match value {
        Value::Number(number) => number.as_i128().map(Number::Int).or_else(|| number.as_f64().map(Number::Float)),
        _ => match token(value)? {
            "-0" => Some(Number::Float(-0.0)),
            token => token.parse().ok(),
        },
    }
}

/// A number as JSON. A complex number is the list of its parts.
pub(crate) fn from_number(number: Number) -> Value {
    match number {
        Number::Int(value) => {
            serde_json::Number::from_i128(value).map_or_else(|| verbatim(&value.to_string()), Value::Number)
        }
        Number::Float(value) => float(value),
        Number::Complex(real, imaginary) => Value::Array(vec![float(real), float(imaginary)]),
    }
}

/// What Python and Zarr call a value that is not finite.
pub(super) fn special_name(value: f64) -> &'static str {
    match value {
        f64::INFINITY => "Infinity",
        f64::NEG_INFINITY => "-Infinity",
        _ => "NaN",
    }
}

fn verbatim(token: &str) -> Value {
    Value::Object(Attributes::from_iter([(VERBATIM.to_owned(), token.into())]))
}

fn token(value: &Value) -> Option<&str> {
    value.as_object().filter(|object| object.len() == 1)?.get(VERBATIM)?.as_str()
}

fn write(text: &mut String, value: &Value, depth: Option<usize>) {
    if let Some(token) = token(value) {
        // A line break in a list that was kept as text is white space, and must not be escaped.
        let is_string = token.starts_with('"');
        return token
            .chars()
            .for_each(|c| if !is_string && c.is_ascii_whitespace() { text.push(c) } else { write_char(text, c) });
    }
    match value {
        Value::String(string) => write_string(text, string),
        Value::Array(items) => write_members(text, ['[', ']'], items.iter().map(|item| (None, item)), depth),
        Value::Object(object) => {
            let members = object.iter().map(|(key, item)| (Some(key.strip_prefix('\0').unwrap_or(key)), item));
            write_members(text, ['{', '}'], members, depth);
        }
        _ => text.push_str(&value.to_string()),
    }
}

fn write_members<'a>(
    text: &mut String,
    [open, close]: [char; 2],
    members: impl ExactSizeIterator<Item = (Option<&'a str>, &'a Value)>,
    depth: Option<usize>,
) {
    let new_line = |text: &mut String, depth: Option<usize>| {
        if let Some(depth) = depth {
            text.push('\n');
            text.extend(std::iter::repeat_n(' ', 2 * depth));
        }
    };
    let (empty, inner) = (members.len() == 0, depth.map(|depth| depth + 1));
    text.push(open);
    for (index, (key, item)) in members.enumerate() {
        if index > 0 {
            text.push(',');
        }
        new_line(text, inner);
        if let Some(key) = key {
            write_string(text, key);
            text.push_str(": ");
        }
        write(text, item, inner);
    }
    new_line(text, depth.filter(|_| !empty));
    text.push(close);
}

fn write_string(text: &mut String, string: &str) {
    text.push('"');
    for c in string.chars() {
        match c {
            '"' | '\\' | '\n' | '\r' | '\t' => text.extend(c.escape_default()),
            _ => write_char(text, c),
        }
    }
    text.push('"');
}

fn write_char(text: &mut String, c: char) {
    if (' '..='~').contains(&c) {
        return text.push(c);
    }
    for unit in c.encode_utf16(&mut [0; 2]) {
        let _ = write!(text, "\\u{unit:04x}");
    }
}

struct JsonParser<'a> {
    text: &'a str,
    at: usize,
    /// While this is set, lists and objects are checked but come out empty.
    is_skipping: bool,
}

impl JsonParser<'_> {
    fn expected(&self, what: &str) -> Error {
        let before = &self.text.as_bytes()[..self.at.min(self.text.len())];
        let line = before.split(|&byte| byte == b'\n').count();
        let column = before.iter().rev().take_while(|&&byte| byte != b'\n').count() + 1;
        Error::data(format!("not JSON: expected {what} at line {line}, column {column}"))
    }

    /// The next byte that is not white space.
    fn peek(&mut self) -> Option<u8> {
        let bytes = self.text.as_bytes();
        while matches!(bytes.get(self.at), Some(b' ' | b'\t' | b'\n' | b'\r')) {
            self.at += 1;
        }
        bytes.get(self.at).copied()
    }

    fn take(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    /// The value of an attribute, as text if it is a large list or object.
    fn attribute(&mut self, depth: usize) -> Result<Value> {
        if matches!(self.peek(), Some(b'[' | b'{')) && self.text.len() - self.at > LARGE_ATTRIBUTE_BYTES {
            let start = self.at;
            self.is_skipping = true;
            self.value(depth, false)?;
            self.is_skipping = false;
            if self.at - start > LARGE_ATTRIBUTE_BYTES {
                return Ok(verbatim(&self.text[start..self.at]));
            }
            self.at = start;
        }
        self.value(depth, false)
    }

    fn value(&mut self, depth: usize, is_attributes: bool) -> Result<Value> {
        if depth > MAX_DEPTH {
            return Err(Error::data(format!("JSON is nested more than {MAX_DEPTH} deep")));
        }
        if self.take(b'[') {
            let mut items = Vec::new();
            self.members(b']', |parser| {
                let item = parser.value(depth + 1, false)?;
                if !parser.is_skipping {
                    items.push(item);
                }
                Ok(())
            })?;
            Ok(Value::Array(items))
        } else if self.take(b'{') {
            let mut object = Attributes::new();
            self.members(b'}', |parser| {
                let mut key = parser.string()?.ok_or_else(|| parser.expected("a key that is valid Unicode"))?;
                if key.starts_with('\0') {
                    key.insert(0, '\0');
                }
                if !parser.take(b':') {
                    return Err(parser.expected("':'"));
                }
                let holds_attributes = !parser.is_skipping && (key == "attributes" || key.ends_with(".zattrs"));
                let item = match is_attributes && !ALWAYS_PARSED.contains(&key.as_str()) {
                    true => parser.attribute(depth + 1)?,
                    false => parser.value(depth + 1, holds_attributes)?,
                };
                if !parser.is_skipping {
                    object.insert(key, item);
                }
                Ok(())
            })?;
            Ok(Value::Object(object))
        } else if self.peek() == Some(b'"') {
            let start = self.at;
            Ok(self.string()?.map_or_else(|| verbatim(&self.text[start..self.at]), Value::String))
        } else {
            let rest = &self.text[self.at..];
            let len = rest.find(|c: char| !c.is_ascii_alphanumeric() && !"+-.".contains(c)).unwrap_or(rest.len());
            let value = word(&rest[..len]).ok_or_else(|| self.expected("a value"))?;
            self.at += len;
            Ok(value)
        }
    }

    fn members(&mut self, close: u8, mut member: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        if self.take(close) {
            return Ok(());
        }
        loop {
            member(self)?;
            if self.take(close) {
                return Ok(());
            }
            if !self.take(b',') {
                return Err(self.expected(&format!("',' or '{}'", char::from(close))));
            }
        }
    }

    /// Reads a string. `None` if it holds half a surrogate pair.
    fn string(&mut self) -> Result<Option<String>> {
        if !self.take(b'"') {
            return Err(self.expected("a string"));
        }
        let (mut string, mut valid) = (String::new(), true);
        loop {
            let rest = &self.text[self.at..];
            let plain = rest.find(['"', '\\']).ok_or_else(|| self.expected("a closing quote"))?;
            string.push_str(&rest[..plain]);
            self.at += plain;
            if self.take(b'"') {
                return Ok(valid.then_some(string));
            }
            let mut units = Vec::new();
            while self.text[self.at..].starts_with('\\') {
                units.push(self.escape().ok_or_else(|| self.expected("a valid escape"))?);
            }
            match String::from_utf16(&units) {
                Ok(part) => string.push_str(&part),
                Err(_) => valid = false,
            }
        }
    }

    fn escape(&mut self) -> Option<u16> {
        let (unit, len) = match *self.text.as_bytes().get(self.at + 1)? {
            byte @ (b'"' | b'\\' | b'/') => (u16::from(byte), 2),
            b'b' => (8, 2),
            b't' => (9, 2),
            b'n' => (10, 2),
            b'f' => (12, 2),
            b'r' => (13, 2),
            b'u' => {
                let digits = self.text.get(self.at + 2..self.at + 6).filter(|digits| !digits.starts_with('+'))?;
                (u16::from_str_radix(digits, 16).ok()?, 6)
            }
            _ => return None,
        };
        self.at += len;
        Some(unit)
    }
}

/// Parses a literal or a number.
fn word(word: &str) -> Option<Value> {
    match word {
        "null" => return Some(Value::Null),
        "true" | "false" => return Some(Value::Bool(word == "true")),
        "NaN" | "Infinity" | "-Infinity" | "-0" => return Some(verbatim(word)),
        _ => {}
    }
    let digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let unsigned = word.strip_prefix('-').unwrap_or(word);
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, "0"));
    let exponent = exponent.strip_prefix(['+', '-']).unwrap_or(exponent);
    if ![whole, fraction, exponent].into_iter().all(digits) || (whole.len() > 1 && whole.starts_with('0')) {
        return None;
    }
    let held = if whole == unsigned {
        word.parse().ok().and_then(serde_json::Number::from_i128)
    } else {
        let significant = mantissa.trim_matches(['0', '.']).len();
        let value: f64 = word.parse().ok()?;
        serde_json::Number::from_f64(value)
            .filter(|_| significant <= MAX_FLOAT_DIGITS && (value != 0.0 || significant == 0))
    };
    Some(held.map_or_else(|| verbatim(word), Value::Number))
}

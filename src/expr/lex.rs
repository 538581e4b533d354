//! Splits an expression's text into tokens.

use zarr_convert_kernels::dtype::Number;

use super::diagnostic::{Stop, TextSpan, mistake};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token {
    Number(Number),
    Name(String),
    /// A name in backticks, which is never a keyword.
    Path(String),
    Text(String),
    Symbol(&'static str),
    End,
}

/// The operators and punctuation. Longer symbols come before their prefixes.
#[rustfmt::skip]
const SYMBOLS: [&str; 33] = [
    "...", "**", "//", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||",
    "+", "-", "*", "/", "%", "<", ">", "&", "|", "^", "~", "!", "(", ")", "[", "]", "{", "}", ",", ":", "=", ".",
];

/// Splits `text` into tokens. `is_subscript` is true for a subscript without its brackets.
pub(super) fn tokens(text: &str, is_subscript: bool) -> Result<Vec<(Token, TextSpan)>, Stop> {
    let (mut found, mut brackets) = (Vec::new(), i32::from(is_subscript));
    let mut rest = text.trim_start_matches('\u{feff}').trim_start();
    while let Some(first) = rest.chars().next() {
        let start = text.len() - rest.len();
        if let Some(date) = date(rest, brackets > 0) {
            let why = format!(
                "{date} looks like a date, and --select and subscripts count positions\nselect by date with --sel time=2021-06-01, or put the date in quotes; to subtract, put spaces around -"
            );
            return Err(mistake(&(start..start + date.len()), why));
        }
        brackets += i32::from(first == '[') - i32::from(first == ']');
        let (token, length) = token(rest, first).map_err(|(length, why)| mistake(&(start..start + length), why))?;
        found.push((token, start..start + length));
        rest = rest[length..].trim_start();
    }
    found.push((Token::End, text.len()..text.len()));
    Ok(found)
}

/// The text at the start of `rest` that is shaped like a date. Outside a subscript `2015-10` is more likely a difference.
fn date(rest: &str, in_subscript: bool) -> Option<&str> {
    let ends = rest.char_indices().take(11).take_while(|(_, c)| c.is_ascii_digit() || *c == '-');
    let text = rest[..ends.last()?.0 + 1].trim_end_matches('-');
    let is_within =
        |part: &str, most: u32| part.len() <= 2 && part.parse().is_ok_and(|number: u32| (1..=most).contains(&number));
    let is_date = match text.split('-').collect::<Vec<_>>()[..] {
        [year, month] if year.len() == 4 => month.len() == 2 && is_within(month, if in_subscript { 12 } else { 9 }),
        [year, month, day] if year.len() == 4 => {
            is_within(month, 12) && is_within(day, 31) && (in_subscript || text.len() == 10)
        }
        [one, other, year] => year.len() == 4 && is_within(one, 31) && is_within(other, 31) && in_subscript,
        _ => false,
    };
    is_date.then_some(text)
}

fn is_name_part(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// The token at the start of `rest` and its length, or the length of what is wrong and why.
fn token(rest: &str, first: char) -> Result<(Token, usize), (usize, String)> {
    let width = first.len_utf8();
    if rest.strip_prefix('.').unwrap_or(rest).starts_with(|c: char| c.is_ascii_digit()) {
        return number(rest);
    }
    if first.is_alphabetic() || first == '_' {
        let prefix = ["np.", "numpy."].into_iter().find(|prefix| rest.starts_with(prefix)).map_or(0, str::len);
        let end = rest[prefix..].find(|c| !is_name_part(c)).map_or(rest.len(), |end| prefix + end);
        return Ok((Token::Name(rest[prefix..end].to_owned()), end));
    }
    // Text pasted from a paper or a word processor has curled quotes and true minus signs.
    let closing = match first {
        '"' | '\'' | '`' => Some(first),
        '\u{201c}' => Some('\u{201d}'),
        '\u{2018}' => Some('\u{2019}'),
        '\u{2212}' | '\u{2013}' => return Ok((Token::Symbol("-"), width)),
        '\u{d7}' => return Ok((Token::Symbol("*"), width)),
        _ => None,
    };
    if let Some(closing) = closing {
        let (inside, _) = rest[width..].split_once(closing).ok_or((width, "this quote is never closed".to_owned()))?;
        let token = if first == '`' { Token::Path(inside.to_owned()) } else { Token::Text(inside.to_owned()) };
        return Ok((token, width + inside.len() + closing.len_utf8()));
    }
    let symbol = SYMBOLS.into_iter().find(|symbol| rest.starts_with(symbol));
    symbol.map(|symbol| (Token::Symbol(symbol), symbol.len())).ok_or((width, format!("{first:?} has no meaning here")))
}

fn number(rest: &str) -> Result<(Token, usize), (usize, String)> {
    let radix = match rest.get(..2) {
        Some("0x" | "0X") => 16,
        Some("0o" | "0O") => 8,
        Some("0b" | "0B") => 2,
        _ => 10,
    };
    let is_exponent_sign = |at: usize, c| radix == 10 && matches!(c, '+' | '-') && rest[..at].ends_with(['e', 'E']);
    let end = rest
        .char_indices()
        .find(|&(at, c)| !(is_name_part(c) || c == '.' || is_exponent_sign(at, c)))
        .map_or(rest.len(), |(at, _)| at);
    let digits = rest[..end].replace('_', "");
    let value = if radix != 10 {
        i128::from_str_radix(&digits[2..], radix).ok().map(Number::Int)
    } else if let Some(imaginary) = digits.strip_suffix(['j', 'J']) {
        imaginary.parse().ok().map(|imaginary| Number::Complex(0.0, imaginary))
    } else if digits.bytes().all(|byte| byte.is_ascii_digit()) {
        Some(Number::Int(digits.parse().map_err(|_| (end, "this integer is too large; write it as a float".into()))?))
    } else {
        digits.parse().ok().map(Number::Float)
    };
    let why = || (end, "this is not a number; a name that starts with a digit goes in backticks".to_owned());
    value.map(|value| (Token::Number(value), end)).ok_or_else(why)
}

//! Parses tokens into a tree, with Python's precedence.

use indexmap::IndexMap;
use zarr_convert_kernels::dtype::Number;
use zarr_convert_kernels::error::{Error, Result};

use super::diagnostic::{Stop, TextSpan, mistake};
use super::interp;
use super::lex::{Token, tokens};
use super::reductions::is_reduction;
use super::special;

const MAX_BYTES: usize = 64 * 1024;
const MAX_LEVELS: usize = 256;
/// A call of one of these functions is parsed as a name, such as `month(time)`, because its values are worked out from
/// coordinates.
pub(super) const COORDINATE_FUNCTIONS: [&str; 8] =
    ["year", "month", "day", "hour", "minute", "dayofyear", "days_in_month", "cell_area"];

#[derive(Debug)]
pub(super) struct SyntaxTree {
    pub span: TextSpan,
    pub syntax: Syntax,
}

#[derive(Debug)]
pub(super) enum Syntax {
    Number(Number),
    Bool(bool),
    Text(String),
    Name(String),
    None,
    Ellipsis,
    List(Vec<SyntaxTree>),
    /// The keys and values of `{10: 1, 20: 2}`.
    Table(Vec<[SyntaxTree; 2]>),
    Slice(Box<[Option<SyntaxTree>; 3]>),
    Prefix(&'static str, Box<SyntaxTree>),
    /// Operators applied from left to right. It is flat so that a long sum is not a deep tree.
    Chain(Box<SyntaxTree>, Vec<(&'static str, SyntaxTree)>),
    Call(String, Vec<Argument>),
    Subscript(Box<SyntaxTree>, Vec<Argument>),
}

/// One item between the brackets of a call or a subscript.
#[derive(Debug)]
pub(super) struct Argument {
    pub name: Option<String>,
    pub value: SyntaxTree,
}

/// A parsed `[NAME=]EXPR`.
#[derive(Debug)]
pub(crate) struct Expression {
    pub name: Option<String>,
    pub text: String,
    /// False if the expression only names a value for later expressions.
    pub is_result: bool,
    pub(super) tree: SyntaxTree,
}

/// A parsed subscript without its brackets, such as `time=0:365,lat=100:200`.
#[derive(Debug)]
pub(crate) struct Selection {
    pub(super) text: String,
    pub(super) items: Vec<Argument>,
}

impl Expression {
    pub fn parse(text: &str) -> Result<Self> {
        let (name, tree) = parse_whole(text, false, |parser| Ok((parser.keyword(), parser.expression(0)?)))?;
        Ok(Self { name, text: text.to_owned(), is_result: true, tree })
    }

    /// Every subtree that is a value, from left to right.
    fn values(&self) -> impl Iterator<Item = &SyntaxTree> {
        let mut pending = vec![&self.tree];
        std::iter::from_fn(move || {
            let tree = pending.pop()?;
            match &tree.syntax {
                Syntax::Prefix(_, operand) | Syntax::Subscript(operand, _) => pending.push(operand),
                Syntax::Chain(first, rest) => pending.extend(rest.iter().rev().map(|(_, tree)| tree).chain([&**first])),
                Syntax::List(items) => pending.extend(items.iter().rev()),
                Syntax::Table(entries) => pending.extend(entries.iter().flatten().rev()),
                Syntax::Call(name, arguments) => {
                    // A bare word as an axis is a dimension.
                    let axis = axis_place(name, arguments);
                    pending.extend(
                        (0..arguments.len())
                            .rev()
                            .filter(|&place| Some(place) != axis)
                            .map(|place| &arguments[place].value),
                    );
                }
                _ => {}
            }
            Some(tree)
        })
    }

    /// The names that the expression uses as values, each once, with the place of its first use.
    fn uses(&self) -> IndexMap<&str, &TextSpan> {
        let mut names = IndexMap::new();
        for tree in self.values() {
            if let Syntax::Name(name) = &tree.syntax {
                names.entry(name.as_str()).or_insert(&tree.span);
            }
        }
        names
    }

    /// The dimensions that the expression names, as axes or in subscripts.
    pub fn dimensions(&self) -> Vec<&str> {
        let mut names = Vec::new();
        for tree in self.values() {
            match &tree.syntax {
                Syntax::Subscript(_, items) => names.extend(items.iter().filter_map(|item| item.name.as_deref())),
                Syntax::Call(name, arguments) if name == "interp" && interp::is_by_coordinate(arguments) => {
                    names.extend(arguments[1..].iter().filter_map(|item| item.name.as_deref()))
                }
                Syntax::Call(name, arguments) => {
                    let Some(axis) = axis_place(name, arguments).map(|place| &arguments[place].value) else { continue };
                    for axis in
                        if let Syntax::List(axes) = &axis.syntax { &axes[..] } else { std::slice::from_ref(axis) }
                    {
                        if let Syntax::Text(name) | Syntax::Name(name) = &axis.syntax {
                            names.push(name);
                        }
                    }
                }
                _ => {}
            }
        }
        names
    }

    /// Whether the expression has an `every`, a `by` or a `window` that needs times.
    pub fn groups_times(&self) -> bool {
        let is_text = |argument: &Argument| {
            matches!(
                (argument.name.as_deref(), &argument.value.syntax),
                (Some("every" | "by" | "window"), Syntax::Text(_))
            )
        };
        self.values().any(|tree| matches!(&tree.syntax, Syntax::Call(_, arguments) if arguments.iter().any(is_text)))
    }

    /// The keyword that takes text and has been given `name` with no quotes, as when a shell has removed them.
    pub fn keyword_lacking_quotes(&self, name: &str) -> Option<&str> {
        let arguments = self.values().flat_map(|tree| match &tree.syntax {
            Syntax::Call(_, arguments) => &arguments[..],
            _ => &[],
        });
        arguments
            .filter(|argument| matches!(&argument.value.syntax, Syntax::Name(given) if given == name))
            .find_map(|argument| argument.name.as_deref().filter(|keyword| matches!(*keyword, "every" | "closed")))
    }

    pub fn names(&self) -> Vec<&str> {
        self.uses().into_keys().collect()
    }

    /// `error`, with the first use of `name` underlined.
    pub fn blame(&self, name: &str, error: Error) -> Error {
        let span = self.uses().get(name).copied().unwrap_or(&self.tree.span).clone();
        Stop::Mistake { span, error }.underline(&self.text)
    }
}

/// The position of the axis argument among a call's arguments.
fn axis_place(function: &str, arguments: &[Argument]) -> Option<usize> {
    let usual = match special::parameters(function) {
        Some(parameters) => parameters.iter().position(|name| *name == "axis")?,
        None if is_reduction(function) => {
            1 + usize::from(function.ends_with("quantile") || function.ends_with("percentile"))
        }
        None => return None,
    };
    let is_axis = |(place, argument): (usize, &Argument)| {
        argument.name.as_deref().map_or(place == usual, |name| matches!(name, "axis" | "dim"))
    };
    arguments.iter().enumerate().position(is_axis)
}

impl Selection {
    pub fn parse(text: &str) -> Result<Self> {
        let items = parse_whole(text, true, |parser| parser.arguments(&Token::End))?;
        Ok(Self { text: text.to_owned(), items })
    }

    /// The dimension names that the selection mentions.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.items.iter().filter_map(|item| item.name.as_deref())
    }

    pub fn is_positional(&self) -> bool {
        self.items.iter().any(|item| item.name.is_none())
    }
}

fn parse_whole<T>(text: &str, is_subscript: bool, rule: impl FnOnce(&mut Parser) -> Result<T, Stop>) -> Result<T> {
    if text.len() > MAX_BYTES {
        return Err(Error::usage(format!("the expression has {} bytes; the limit is 64 KiB", text.len())));
    }
    let parsed = tokens(text, is_subscript).and_then(|tokens| {
        let mut parser = Parser { tokens, next: 0, levels: 0 };
        let parsed = rule(&mut parser)?;
        if parser.peek() == &Token::End { Ok(parsed) } else { Err(parser.unexpected("an operator")) }
    });
    parsed.map_err(|stop| stop.underline(text))
}

const COMPARISON: u8 = 1;
const PREFIX: u8 = 7;

fn precedence(symbol: &str) -> Option<u8> {
    Some(match symbol {
        "<" | "<=" | ">" | ">=" | "==" | "!=" => COMPARISON,
        "|" => 2,
        "&" => 3,
        "<<" | ">>" => 4,
        "+" | "-" => 5,
        "*" | "/" | "//" | "%" => 6,
        "**" => 8,
        _ => return None,
    })
}

struct Parser {
    tokens: Vec<(Token, TextSpan)>,
    next: usize,
    levels: usize,
}

impl Parser {
    fn peek(&self) -> &Token {
        &self.tokens[self.next].0
    }

    fn span(&self) -> TextSpan {
        self.tokens[self.next].1.clone()
    }

    /// A tree whose span runs from `start` to the end of the last token taken.
    fn tree(&self, start: usize, syntax: Syntax) -> SyntaxTree {
        SyntaxTree { span: start..self.tokens[self.next - 1].1.end, syntax }
    }

    fn take(&mut self, symbol: &'static str) -> bool {
        let found = self.peek() == &Token::Symbol(symbol);
        self.next += usize::from(found);
        found
    }

    fn unexpected(&self, expected: &str) -> Stop {
        let word = match self.peek() {
            Token::Symbol(symbol) => *symbol,
            Token::Name(name) => name,
            _ => "",
        };
        let message = match word {
            "^" => "^ is ambiguous: write ** for a power, or bitwise_xor(a, b)".to_owned(),
            "&&" | "and" => format!("write & in place of {word}, with each side in parentheses"),
            "||" | "or" => format!("write | in place of {word}, with each side in parentheses"),
            "!" | "not" => format!("write ~ in place of {word}, with parentheses, as in ~(a > 0)"),
            "if" => "write where(condition, a, b) in place of if".to_owned(),
            "=" => "write == to compare; a name and = go only at the start".to_owned(),
            "." => "there are no methods: write mean(a) in place of a.mean()".to_owned(),
            _ if self.peek() == &Token::End => format!("the expression ends where {expected} should follow"),
            _ => format!("expected {expected}"),
        };
        mistake(&self.span(), message)
    }

    fn descend(&mut self) -> Result<(), Stop> {
        self.levels += 1;
        if self.levels > MAX_LEVELS {
            return Err(mistake(&self.span(), format!("the expression nests more than {MAX_LEVELS} levels deep")));
        }
        Ok(())
    }

    fn nested<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T, Stop>) -> Result<T, Stop> {
        self.descend()?;
        let parsed = rule(self)?;
        self.levels -= 1;
        Ok(parsed)
    }

    /// Takes `NAME =` if that comes next.
    fn keyword(&mut self) -> Option<String> {
        let [(Token::Name(name) | Token::Path(name), _), (Token::Symbol("="), _), ..] = &self.tokens[self.next..]
        else {
            return None;
        };
        self.next += 2;
        Some(name.clone())
    }

    /// An expression whose operators all bind tighter than `floor`.
    fn expression(&mut self, floor: u8) -> Result<SyntaxTree, Stop> {
        let start = self.span().start;
        let first = self.prefixed()?;
        let mut rest: Vec<(&'static str, SyntaxTree)> = Vec::new();
        while let &Token::Symbol(symbol) = self.peek()
            && let Some(level) = precedence(symbol).filter(|&level| level > floor)
        {
            if level == COMPARISON && rest.last().is_some_and(|(last, _)| precedence(last) == Some(COMPARISON)) {
                return Err(mistake(&self.span(), "comparisons do not chain: write (0 < a) & (a < 1)"));
            }
            self.next += 1;
            let right = match symbol {
                "**" => self.nested(|parser| parser.expression(PREFIX))?,
                _ => self.expression(level)?,
            };
            rest.push((symbol, right));
        }
        Ok(if rest.is_empty() { first } else { self.tree(start, Syntax::Chain(Box::new(first), rest)) })
    }

    fn prefixed(&mut self) -> Result<SyntaxTree, Stop> {
        let start = self.span().start;
        if let &Token::Symbol(symbol @ ("-" | "+" | "~")) = self.peek() {
            self.next += 1;
            let operand = self.nested(|parser| parser.expression(PREFIX))?;
            return Ok(self.tree(start, Syntax::Prefix(symbol, Box::new(operand))));
        }
        let mut tree = self.atom()?;
        let levels = self.levels;
        while self.take("[") {
            self.descend()?;
            let items = self.bracketed("]")?;
            tree = self.tree(start, Syntax::Subscript(Box::new(tree), items));
        }
        self.levels = levels;
        Ok(tree)
    }

    fn atom(&mut self) -> Result<SyntaxTree, Stop> {
        let start = self.span().start;
        let token = self.peek().clone();
        let starts_value = match &token {
            Token::Symbol(symbol) => matches!(*symbol, "(" | "[" | "{" | "..."),
            Token::Name(name) => name != "not",
            other => other != &Token::End,
        };
        if !starts_value {
            return Err(self.unexpected("a value"));
        }
        self.next += 1;
        let syntax = match token {
            Token::Number(number) => Syntax::Number(number),
            Token::Text(text) => Syntax::Text(text),
            Token::Path(path) => Syntax::Name(path),
            Token::Name(name) if self.take("(") => {
                let arguments = self.nested(|parser| parser.bracketed(")"))?;
                match &arguments[..] {
                    [Argument { name: None, value: SyntaxTree { syntax: Syntax::Name(of), .. } }]
                        if COORDINATE_FUNCTIONS.contains(&name.as_str()) =>
                    {
                        Syntax::Name(format!("{name}({of})"))
                    }
                    _ => Syntax::Call(name, arguments),
                }
            }
            Token::Name(name) => match name.as_str() {
                "True" | "False" => Syntax::Bool(name == "True"),
                "None" | "newaxis" => Syntax::None,
                _ => Syntax::Name(name),
            },
            Token::Symbol("(") => self.nested(|parser| parser.list(")"))?,
            Token::Symbol("[") => self.nested(|parser| parser.list("]"))?,
            Token::Symbol("{") => self.nested(Self::table)?,
            _ => Syntax::Ellipsis,
        };
        Ok(self.tree(start, syntax))
    }

    /// A list, a tuple, or one expression in parentheses.
    fn list(&mut self, closing: &'static str) -> Result<Syntax, Stop> {
        let mut items = Vec::new();
        while !self.take(closing) {
            let item = self.expression(0)?;
            if closing == ")" && items.is_empty() && self.take(")") {
                return Ok(item.syntax);
            }
            items.push(item);
            self.separator(&Token::Symbol(closing))?;
        }
        Ok(Syntax::List(items))
    }

    fn table(&mut self) -> Result<Syntax, Stop> {
        let mut entries = Vec::new();
        while !self.take("}") {
            let key = self.expression(0)?;
            if !self.take(":") {
                return Err(self.unexpected("a colon, as in {10: 1, 20: 2}"));
            }
            entries.push([key, self.expression(0)?]);
            self.separator(&Token::Symbol("}"))?;
        }
        Ok(Syntax::Table(entries))
    }

    fn separator(&mut self, closing: &Token) -> Result<(), Stop> {
        match closing {
            _ if self.take(",") || self.peek() == closing => Ok(()),
            Token::Symbol(symbol) => Err(self.unexpected(&format!("an operator, a comma or {symbol}"))),
            _ => Err(self.unexpected("a comma")),
        }
    }

    fn bracketed(&mut self, closing: &'static str) -> Result<Vec<Argument>, Stop> {
        let arguments = self.arguments(&Token::Symbol(closing))?;
        self.next += 1;
        Ok(arguments)
    }

    /// Parses the items up to `closing`, and does not consume `closing`.
    fn arguments(&mut self, closing: &Token) -> Result<Vec<Argument>, Stop> {
        let mut arguments = Vec::new();
        while self.peek() != closing {
            arguments.push(Argument { name: self.keyword(), value: self.slice_or_expression()? });
            self.separator(closing)?;
        }
        Ok(arguments)
    }

    fn slice_or_expression(&mut self) -> Result<SyntaxTree, Stop> {
        let start = self.span().start;
        let mut parts = Box::new([None, None, None]);
        if self.peek() != &Token::Symbol(":") {
            let first = self.expression(0)?;
            if self.peek() != &Token::Symbol(":") {
                return Ok(first);
            }
            parts[0] = Some(first);
        }
        for part in &mut parts[1..] {
            if self.take(":") && !matches!(self.peek(), Token::Symbol(":" | "," | "]") | Token::End) {
                *part = Some(self.expression(0)?);
            }
        }
        Ok(self.tree(start, Syntax::Slice(parts)))
    }
}

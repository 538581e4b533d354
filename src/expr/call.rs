//! The arguments of a call, by the names of its parameters.

use super::compile::bind;
use super::diagnostic::{Stop, TextSpan, mistake};
use super::parse::{Argument, Syntax, SyntaxTree};

pub(super) struct Call<'a> {
    pub name: &'a str,
    pub span: &'a TextSpan,
    parameters: Vec<&'static str>,
    trees: Vec<Option<&'a SyntaxTree>>,
}

impl<'a> Call<'a> {
    /// Binds `arguments` to `parameters`, of which the first `required` must be given.
    pub fn new(
        name: &'a str,
        (parameters, required): (Vec<&'static str>, usize),
        arguments: &'a [Argument],
        span: &'a TextSpan,
    ) -> Result<Self, Stop> {
        Ok(Self { name, span, trees: bind(name, &parameters, required, arguments, span)?, parameters })
    }

    pub fn get(&self, parameter: &str) -> Option<&'a SyntaxTree> {
        self.trees[self.parameters.iter().position(|known| *known == parameter)?]
    }

    pub fn required(&self, parameter: &str) -> Result<&'a SyntaxTree, Stop> {
        self.get(parameter).ok_or_else(|| mistake(self.span, format!("{} needs {parameter}=", self.name)))
    }

    pub fn flag(&self, parameter: &str) -> Result<Option<bool>, Stop> {
        match self.get(parameter) {
            None => Ok(None),
            Some(SyntaxTree { syntax: Syntax::Bool(flag), .. }) => Ok(Some(*flag)),
            Some(other) => Err(mistake(&other.span, format!("{parameter} is True or False"))),
        }
    }

    /// An argument that must be text, with its place. `example` is such a text.
    pub fn text(&self, parameter: &str, example: &str) -> Result<Option<(&'a str, &'a TextSpan)>, Stop> {
        match self.get(parameter) {
            None => Ok(None),
            Some(SyntaxTree { syntax: Syntax::Text(text), span }) => Ok(Some((text, span))),
            Some(other) => Err(mistake(&other.span, format!("this is text in quotes, as in {parameter}={example:?}"))),
        }
    }
}

/// The items of a list, or else the tree alone.
pub(super) fn items(tree: &SyntaxTree) -> &[SyntaxTree] {
    if let Syntax::List(items) = &tree.syntax { items } else { std::slice::from_ref(tree) }
}

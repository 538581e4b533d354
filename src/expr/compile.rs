//! Walks a tree and builds its typed graph.

use std::collections::{BTreeSet, HashMap};
use std::f64::consts;

use indexmap::IndexSet;
use zarr_convert_kernels::dtype::{DType, Kind, Number, Scalar};
use zarr_convert_kernels::error::{Error, Result};

use super::builder::{Builder, Term};
use super::call::{Call, items};
use super::crossing::{Crossing, Reach};
use super::derived::{self, WindowedArgument};
use super::diagnostic::{Locate, Stop, TextSpan, mistake, nearest};
use super::functions::{FUNCTIONS, Function, call};
use super::graph::{Node, NodeId, Source};
use super::lineage::Lineage;
use super::operators::{infix, prefix, undefined};
use super::parse::{Argument, COORDINATE_FUNCTIONS, Expression, Syntax, SyntaxTree};
use super::reduction_call::reduction;
use super::reductions::REDUCTIONS;
use super::scope::{Scope, no_coordinates};
use super::shape::{Alignment, Dim, Value, broadcast, check_codes};
use super::subscript::{index, position_of};
use super::{missing, special};
use crate::windowed::Windowed;

/// The value of a name such as `pi`, which any array of that name hides.
pub(crate) fn constant(name: &str) -> Option<f64> {
    match name {
        "pi" => Some(consts::PI),
        "e" => Some(consts::E),
        "nan" | "NaN" => Some(f64::NAN),
        "inf" => Some(f64::INFINITY),
        _ => None,
    }
}

pub(crate) struct Compiler<'a> {
    pub builder: Builder<'a>,
    pub(super) resample: bool,
    pub(super) scope: &'a dyn Scope,
    /// The named results, each with the places of its crossings.
    results: HashMap<String, (Value, BTreeSet<usize>)>,
    /// Whether the expression being compiled has named an array.
    has_array: bool,
    text: String,
    /// True within `raw(...)`, where a name stands for stored values.
    pub is_raw: bool,
    /// The axes that the expressions have lined up, for the caller to compare.
    pub alignments: IndexSet<Alignment>,
    crossings: Vec<Crossing>,
    /// The places in `crossings` of those that the expression being compiled depends on.
    crossed: BTreeSet<usize>,
}

impl<'a> Compiler<'a> {
    pub fn new(builder: Builder<'a>, scope: &'a dyn Scope, resample: bool) -> Self {
        Self {
            builder,
            resample,
            scope,
            results: HashMap::new(),
            has_array: false,
            text: String::new(),
            is_raw: false,
            alignments: IndexSet::new(),
            crossings: Vec::new(),
            crossed: BTreeSet::new(),
        }
    }

    /// Loads a whole input whose dimensions have no names.
    pub fn load(&mut self, input: usize, dtype: DType, shape: &[u64]) -> Value {
        let node = self.builder.graph.add(Node::load(Source::Input(input), dtype, shape));
        Value::new(node, shape.iter().map(|&len| Dim::new(len, None)).collect())
    }

    /// Notes that the expression takes elements from other positions along `dim`.
    pub(super) fn cross(&mut self, dim: &Dim, reach: Reach) {
        self.crossed.insert(self.crossings.len());
        self.crossings.push(Crossing { dim: dim.clone(), reach });
    }

    /// The crossings of the last expression, with those of the earlier ones that it names.
    pub fn crossings(&self) -> Vec<Crossing> {
        self.crossed.iter().map(|&place| self.crossings[place].clone()).collect()
    }

    pub fn node_of(&mut self, value: &Value) -> Result<NodeId> {
        self.builder.strong(value.term)
    }

    /// The value's node, in which a missing element is NaN. An integer that can be missing becomes a float for that.
    pub fn node_with_nan(&mut self, value: &mut Value) -> Result<NodeId> {
        missing::as_nan(&mut self.builder, value, DType::Float32)?;
        self.node_of(value)
    }

    /// `value`, which is also missing where `missing` is true. `--numpy` knows of no missing integers.
    pub fn with_missing(&mut self, value: Value, missing: Option<NodeId>) -> Result<Value> {
        let missing = missing.filter(|_| !self.builder.numpy() || self.builder.dtype(value.term).has_nan());
        missing::settled(&mut self.builder, Value { missing, ..value })
    }

    /// Compiles an expression. Later ones may use it by its name.
    pub fn compile(&mut self, expression: &Expression) -> Result<Value> {
        self.compile_if_scanned(expression)?.ok_or_else(no_coordinates)
    }

    /// Compiles an expression. `None` if the scope does not know the labels of a `by=` yet.
    pub fn compile_if_scanned(&mut self, expression: &Expression) -> Result<Option<Value>> {
        let tree = &expression.tree;
        (self.has_array, self.text) = (!expression.is_result, expression.text.clone());
        self.crossed.clear();
        let value = self.lower(tree).and_then(|value| {
            let id = self.node_of(&value).locate(&tree.span)?;
            if !self.has_array {
                return Err(mistake(&tree.span, "the expression uses no array"));
            }
            // A number that `--let` names stays a literal.
            Ok(if expression.is_result { Value { term: Term::Node(id), ..value } } else { value })
        });
        let value = match value {
            Ok(value) => value,
            Err(Stop::AwaitsLabels) => return Ok(None),
            Err(mistake) => return Err(mistake.underline(&expression.text)),
        };
        self.results.extend(expression.name.clone().map(|name| (name, (value.clone(), self.crossed.clone()))));
        Ok(Some(value))
    }

    pub(super) fn lower(&mut self, tree: &SyntaxTree) -> Result<Value, Stop> {
        let span = &tree.span;
        match &tree.syntax {
            Syntax::Number(number) => Ok(Value::scalar(Term::Weak(*number))),
            Syntax::Bool(flag) => {
                Ok(Value::new(self.builder.graph.constant(Scalar::from_bits(DType::Bool, (*flag).into())), vec![]))
            }
            Syntax::Name(name) => self.name(name).locate(span),
            Syntax::Prefix(symbol, operand) => {
                let mut value = self.lower(operand)?;
                if *symbol == "~" {
                    missing::as_stored_integers(&mut self.builder, &mut value);
                }
                let term = prefix(&mut self.builder, symbol, value.term).locate(span)?;
                let lineage = if *symbol == "~" {
                    Lineage::computed_from([value.lineage])
                } else {
                    value.lineage.in_same_units()
                };
                Ok(Value { term, lineage, ..value })
            }
            Syntax::Chain(first, rest) => {
                let mut left = self.lower(first)?;
                for (symbol, operand) in rest {
                    let (right, so_far) = (self.lower(operand)?, first.span.start..operand.span.end);
                    left = self.operator(symbol, left, right).locate(&so_far)?;
                }
                Ok(left)
            }
            Syntax::Subscript(operand, items) => {
                let value = self.lower(operand)?;
                index(self, value, items, span)
            }
            Syntax::Call(name, arguments) if name == "raw" => self.raw(arguments, span),
            Syntax::Call(name, arguments) => match REDUCTIONS.iter().find(|(known, ..)| known == name) {
                Some(&known) => reduction(self, known, arguments, span),
                None => {
                    special::call(self, name, arguments, span).unwrap_or_else(|| self.function(name, arguments, span))
                }
            },
            Syntax::Text(_) => Err(mistake(span, "text is not a value; an array's path goes in `backticks`")),
            Syntax::List(_) => {
                Err(mistake(span, "a list goes only in isin, axis or --sel; for a decimal number, write 0.5, not 0,5"))
            }
            Syntax::Table(_) => Err(mistake(span, "a table goes only in lookup, as in lookup(a, {10: 1, 20: 2})")),
            Syntax::None | Syntax::Ellipsis | Syntax::Slice(_) => Err(mistake(span, "this goes only in a subscript")),
        }
    }

    fn operator(&mut self, symbol: &str, left: Value, right: Value) -> Result<Value> {
        let (mut values, dims) = broadcast(self, vec![left, right])?;
        if matches!(symbol, "==" | "!=" | "<" | "<=" | ">" | ">=" | "-" | "|") {
            check_codes(self, &values)?;
        }
        missing::before_infix(&mut self.builder, symbol, &mut values)?;
        let term = infix(&mut self.builder, symbol, values[0].term, values[1].term)?;
        let missing = missing::after_infix(&mut self.builder, symbol, &values)?;
        let lineage = Lineage::of_operator(symbol, values.into_iter().map(|value| value.lineage));
        missing::settled(&mut self.builder, Value { term, dims, missing, lineage })
    }

    /// `raw(x)`: the stored values of one input.
    fn raw(&mut self, arguments: &[Argument], span: &TextSpan) -> Result<Value, Stop> {
        let tree = bind("raw", &["x"], 1, arguments, span)?[0].unwrap_or(&arguments[0].value);
        let mut inner = tree;
        while let Syntax::Subscript(operand, _) = &inner.syntax {
            inner = operand;
        }
        if !matches!(&inner.syntax, Syntax::Name(name) if !self.results.contains_key(name)) {
            return Err(mistake(&tree.span, "raw takes the name of an input, with or without a subscript"));
        }
        self.is_raw = true;
        let value = self.lower(tree);
        self.is_raw = false;
        value
    }

    fn name(&mut self, name: &str) -> Result<Value> {
        let (scope, earlier) = (self.scope, self.results.get(name).cloned());
        let (earlier, crossed) = earlier.unzip();
        self.crossed.extend(crossed.into_iter().flatten());
        if let Some(value) = if earlier.is_some() { earlier } else { scope.lookup(name, self)? } {
            self.has_array = true;
            return Ok(value);
        }
        let value = constant(name).ok_or_else(|| Error::usage(scope.unknown(name)))?;
        Ok(Value {
            lineage: Lineage { is_masked: value.is_nan(), ..Lineage::default() },
            ..Value::scalar(Term::float(value))
        })
    }

    pub(super) fn whole_number(&mut self, tree: &SyntaxTree) -> Result<i128, Stop> {
        match self.lower(tree)? {
            Value { term: Term::Weak(Number::Int(number)), dims, .. } if dims.is_empty() => Ok(number),
            Value { term, dims, .. } if !dims.is_empty() && self.builder.dtype(term) == DType::Bool => Err(mistake(
                &tree.span,
                "this must be a whole number; to choose elements by a test, use where(test, a, nan)",
            )),
            _ => Err(mistake(&tree.span, "this must be a whole number")),
        }
    }

    pub(super) fn real_number(&mut self, tree: &SyntaxTree) -> Result<f64, Stop> {
        match self.lower(tree)?.term {
            Term::Weak(number) if number.imaginary() == 0.0 && !number.is_nan() => Ok(number.to_f64()),
            _ => Err(mistake(&tree.span, "this must be a number")),
        }
    }

    /// The value as `float32` or `float64`, with NaN where it is missing.
    pub(super) fn as_floats(&mut self, mut value: Value, function: &str) -> Result<Value> {
        let dtype = self.builder.dtype(value.term);
        if dtype.kind() == Kind::Complex {
            return Err(undefined(function, dtype));
        }
        missing::as_nan(&mut self.builder, &mut value, DType::Float32)?;
        Ok(Value { term: Term::Node(self.builder.node(value.term, dtype.promote(DType::Float32))?), ..value })
    }

    /// The result of a windowed operation on these values, each of which is computed as it is read.
    pub(super) fn windowed(&mut self, op: impl Windowed, values: &[&Value]) -> Result<Term> {
        let mut args = Vec::new();
        for value in values {
            args.push(WindowedArgument {
                is_fused: true,
                ..WindowedArgument::new(self.node_of(value)?, value.shape())
            });
        }
        let node = derived::windowed(self.builder.graph, op, args);
        Ok(Term::Node(self.builder.graph.add(node)))
    }

    fn function(&mut self, name: &str, arguments: &[Argument], span: &TextSpan) -> Result<Value, Stop> {
        let function = find_function(name).locate(&(span.start..span.end.min(span.start + name.len())))?;
        let (parameters, required) = function.parameters();
        let mut trees = bind(name, parameters, required, arguments, span)?;
        if let (Function::IsIn, Some(SyntaxTree { syntax: Syntax::List(members), .. })) =
            (function, trees[trees.len() - 1])
        {
            trees.splice(1.., members.iter().map(Some));
        }
        let mut values = Vec::new();
        for tree in trees.iter().flatten() {
            let value = self.lower(tree)?;
            if matches!(function, Function::IsIn) && !values.is_empty() && !value.dims.is_empty() {
                return Err(mistake(&tree.span, "isin looks in a list of numbers, as in isin(a, [4, 5, 6])"));
            }
            values.push(value);
        }
        let (mut values, dims) = broadcast(self, values).locate(span)?;
        if matches!(name, "where" | "minimum" | "maximum" | "fmin" | "fmax") {
            check_codes(self, &values[usize::from(name == "where")..]).locate(span)?;
        }
        let second = trees.get(1).copied().flatten().map(|_| values[1].term);
        missing::before_call(&mut self.builder, function, &mut values, second).locate(span)?;
        let mut given = values[1..].iter().map(|value| value.term);
        let rest: Vec<_> = trees[1..].iter().map(|tree| tree.and_then(|_| given.next())).collect();
        let term = call(&mut self.builder, function, values[0].term, &rest).locate(span)?;
        let missing = missing::after_call(&mut self.builder, function, &values).locate(span)?;
        let lineage = function.lineage(values.into_iter().map(|value| value.lineage));
        missing::settled(&mut self.builder, Value { term, dims, missing, lineage }).locate(span)
    }

    /// A part of the expression being compiled, as it was typed.
    pub(super) fn text_at(&self, span: &TextSpan) -> String {
        self.text.get(span.clone()).unwrap_or(&self.text).to_owned()
    }

    /// The one axis that a function runs along: that of `axis=`, or else the only one, or the only one with times.
    pub(super) fn one_axis(&mut self, dims: &[Dim], call: &Call) -> Result<usize, Stop> {
        let timed = || Vec::from_iter((0..dims.len()).filter(|&axis| self.scope.has_times(&dims[axis])));
        match call.get("axis") {
            Some(tree) => self.axis(dims, tree),
            None if dims.len() == 1 => Ok(0),
            None if let [only] = timed()[..] => Ok(only),
            None => Err(mistake(call.span, format!("{} runs along one axis; name it with axis=", call.name))),
        }
    }

    /// The axes that a position, a name or a tuple of them stands for.
    pub(super) fn axes(&mut self, dims: &[Dim], tree: &SyntaxTree) -> Result<Vec<usize>, Stop> {
        let mut axes = Vec::new();
        for tree in items(tree) {
            let axis = self.axis(dims, tree)?;
            if axes.contains(&axis) {
                return Err(mistake(&tree.span, "this axis is named twice"));
            }
            axes.push(axis);
        }
        Ok(axes)
    }

    pub(super) fn axis(&mut self, dims: &[Dim], tree: &SyntaxTree) -> Result<usize, Stop> {
        if let Syntax::Text(name) | Syntax::Name(name) = &tree.syntax {
            return position_of(dims, name).locate(&tree.span);
        }
        let (axis, rank) = (self.whole_number(tree)?, dims.len() as i128);
        if !(-rank..rank).contains(&axis) {
            return Err(mistake(&tree.span, format!("there is no axis {axis} in {rank} dimensions")));
        }
        Ok(axis.rem_euclid(rank) as usize)
    }
}

fn find_function(name: &str) -> Result<Function> {
    if let Some(&(_, function)) = FUNCTIONS.iter().find(|(known, _)| *known == name) {
        return Ok(function);
    }
    if name == "cell_area" {
        return Err(Error::usage("cell_area takes the name of an input alone, as in cell_area(a)"));
    }
    if COORDINATE_FUNCTIONS.contains(&name) {
        return Err(Error::usage(format!("{name} takes the name of a time coordinate alone, as in {name}(time)")));
    }
    name.parse().map(Function::Cast).map_err(|not_a_type| {
        if DType::from_numpy_code(name).is_some() {
            return not_a_type;
        }
        let functions = FUNCTIONS
            .iter()
            .map(|(name, _)| *name)
            .chain(REDUCTIONS.iter().map(|(name, ..)| *name))
            .chain(["raw"])
            .chain(special::FUNCTIONS.map(|(name, ..)| name))
            .chain(COORDINATE_FUNCTIONS);
        let near = nearest(name, functions.chain(DType::ALL.iter().map(|dtype| dtype.name())));
        let hint = near.map_or(String::new(), |near| format!("; did you mean {near}?"));
        Error::usage(format!("there is no function {name:?}{hint}"))
    })
}

/// The argument for each parameter. `None` in the text counts as not given.
pub(super) fn bind<'t>(
    function: &str,
    parameters: &[&str],
    required: usize,
    arguments: &'t [Argument],
    span: &TextSpan,
) -> Result<Vec<Option<&'t SyntaxTree>>, Stop> {
    let wrong = |span: &TextSpan, what: &str| mistake(span, format!("{what}: {function}({})", parameters.join(", ")));
    let mut bound = vec![None; parameters.len()];
    for (position, Argument { name, value }) in arguments.iter().enumerate() {
        let position = match name.as_deref() {
            None => Some(position),
            Some(name) => {
                let name = if name == "dim" { "axis" } else { name.strip_prefix("a_").unwrap_or(name) };
                parameters.iter().position(|parameter| *parameter == name)
            }
        };
        match position.and_then(|position| bound.get_mut(position)) {
            Some(place @ None) => *place = Some(value).filter(|tree| !matches!(tree.syntax, Syntax::None)),
            _ => return Err(wrong(&value.span, "this argument has no place")),
        }
    }
    if bound[..required].iter().any(Option::is_none) {
        return Err(wrong(span, "an argument is missing"));
    }
    Ok(bound)
}

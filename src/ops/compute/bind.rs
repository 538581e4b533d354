//! Finds the array that each name in the expressions stands for.

use std::collections::{HashMap, HashSet};

use zarr_convert_kernels::error::{Error, Result, printable};

pub(crate) use super::climatology::follow_selected_time;
use crate::conventions::extract;
use crate::dataset::{Binding, Dataset, Role, Variable, VariablePath};
use crate::expr::{Expression, constant, nearest};
use crate::ops::Context;
use crate::ops::coordinates::functions::{self, CoordinateFunction};
use crate::ops::coordinates::{compare, names};
use crate::source::Sources;
use crate::store::{join, split};

/// Names past this many are left out of a message.
const MOST_LISTED: usize = 30;

/// A variable of one of the inputs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct InputVariable<'a> {
    input: usize,
    path: &'a VariablePath,
}

/// A name in the expressions, and the array that it stands for.
pub(super) struct Use<'a> {
    pub name: &'a str,
    pub input: usize,
    pub path: VariablePath,
    /// True if the name means one band of the array.
    pub is_band: bool,
    /// Set if the name is that of a function of the array, as `month(time)` is.
    function: Option<CoordinateFunction>,
}

/// Resolves the names in the expressions, in the order of the inputs.
pub(super) fn uses<'a>(sources: &Sources, inputs: &[Dataset], expressions: &'a [Expression]) -> Result<Vec<Use<'a>>> {
    let names = Names::new(sources, inputs);
    let (mut known, mut found) = (HashSet::new(), Vec::new());
    for expression in expressions {
        for name in expression.names().into_iter().filter(|name| known.insert(*name)) {
            let (of, function) = functions::of_name(name);
            match names.find(of).map_err(|error| expression.blame(name, error))? {
                Some((InputVariable { input, path }, is_band)) => {
                    found.push(Use { name, input, path: path.clone(), is_band, function })
                }
                None if constant(name).is_some() => {}
                None => return Err(expression.blame(name, names.unknown(of, expression))),
            }
        }
        known.extend(expression.name.as_deref());
    }
    found.sort_by(|one, other| (one.input, &one.path, one.name).cmp(&(other.input, &other.path, other.name)));
    Ok(found)
}

/// Each name that the expressions use as a dataset of one array, in the order of the inputs.
pub(crate) fn operands(context: &mut Context, inputs: &[Dataset], expressions: &[Expression]) -> Result<Vec<Dataset>> {
    let found = uses(&context.sources, inputs, expressions)?;
    let operand = |Use { name, input, path, is_band, function }| {
        let given = inputs[input].binding.as_ref().filter(|_| path.is_array() || !inputs[input].is_array());
        let subscript = given.and_then(|given| given.subscript.clone());
        let binding = Some(Binding { name: name.to_owned(), subscript, is_band });
        let operand = Dataset { binding, ..extract(&inputs[input], &path)? };
        match function {
            Some(function) => function.apply(context, operand),
            None => Ok(operand),
        }
    };
    found.into_iter().map(operand).collect()
}

/// The names that the inputs offer.
struct Names<'a> {
    sources: &'a Sources,
    inputs: &'a [Dataset],
    /// Every array's name, in order of precedence: from `-i`, paths in groups, and letters.
    all: Vec<(String, InputVariable<'a>)>,
    /// Indices into `all`, by the whole name and by the last component of a path.
    by_name: HashMap<String, Vec<usize>>,
    by_last_component: HashMap<&'a str, Vec<usize>>,
    /// The arrays that `-i` names. These names take precedence over all others.
    given: HashMap<&'a str, InputVariable<'a>>,
}

impl<'a> Names<'a> {
    fn new(sources: &'a Sources, inputs: &'a [Dataset]) -> Self {
        let (mut given, mut paths, mut lettered) = (Vec::new(), Vec::new(), Vec::new());
        let (mut named, mut lettered_datasets) = (HashMap::new(), Vec::new());
        let mut letters = ('a'..='z').map(String::from);
        for (input, dataset) in inputs.iter().enumerate() {
            let letter = dataset.binding.is_none().then(|| letters.next()).flatten();
            // The name of a dataset with one data variable stands for that variable.
            let mut main = main_variables(input, dataset);
            if let Some(only) = main.next().filter(|_| main.next().is_none()) {
                match &dataset.binding {
                    Some(binding) => drop(named.insert(binding.name.as_str(), only)),
                    None if dataset.is_array() => {}
                    None => lettered_datasets.extend(letter.clone().map(|letter| (letter, only))),
                }
            }
            for (path, _) in dataset.members() {
                let member = InputVariable { input, path };
                match &dataset.binding {
                    Some(binding) => given.push((join(&binding.name, path), member)),
                    None if path.is_array() => lettered.extend(letter.clone().map(|letter| (letter, member))),
                    None => paths.push((path.to_string(), member)),
                }
            }
        }
        lettered_datasets.retain(|(letter, _)| paths.iter().all(|(path, _)| split(path).1 != letter));
        let all: Vec<_> = given.into_iter().chain(paths).chain(lettered).chain(lettered_datasets).collect();
        let (mut by_name, mut by_last_component) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        for (place, (name, member)) in all.iter().enumerate() {
            by_name.entry(name.clone()).or_default().push(place);
            if !member.path.is_array() && name.ends_with(&**member.path) {
                by_last_component.entry(split(member.path).1).or_default().push(place);
            }
        }
        Self { sources, inputs, all, by_name, by_last_component, given: named }
    }

    fn variable(&self, member: InputVariable) -> &'a Variable {
        &self.inputs[member.input].variables[member.path]
    }

    /// The array that a name stands for, and whether it means one band of it.
    fn find(&self, name: &str) -> Result<Option<(InputVariable<'a>, bool)>> {
        let name = name.trim_start_matches('/');
        if let Some(&member) = self.given.get(name) {
            return Ok(Some((member, false)));
        }
        let places = self.by_name.get(name).or(self.by_last_component.get(name));
        let mut found: Vec<InputVariable> = places.into_iter().flatten().map(|&place| self.all[place].1).collect();
        if found.is_empty() && constant(name).is_none() {
            // Look among the coordinates of the inputs that are single arrays.
            let inputs = self.inputs.iter().enumerate().filter(|(_, dataset)| dataset.is_array());
            found.extend(inputs.filter_map(|(input, dataset)| {
                Some(InputVariable { input, path: dataset.variables.get_key_value(&VariablePath::member(name))?.0 })
            }));
        }
        // Inputs on one grid repeat its coordinates, so equal coordinates count as one.
        if found.len() > 1 && found.iter().all(|&member| !self.variable(member).is_data()) {
            let agrees =
                |&other: &InputVariable| compare::agree(self.sources, self.variable(found[0]), self.variable(other));
            if found[1..].iter().map(agrees).collect::<Result<Vec<_>>>()?.iter().all(|agrees| *agrees)
                && !self.variable(found[0]).dims.is_empty()
                && found.iter().all(|&member| {
                    self.variable(member).role == Role::Coordinate || self.variable(member).dims.len() == 1
                })
            {
                found.truncate(1);
            }
        }
        // A name that a pyramid has at several sizes means the full size.
        if let [full] = Vec::from_iter(found.iter().copied().filter(|&member| is_main(self.variable(member))))[..]
            && found.iter().all(|member| member.input == full.input)
        {
            found = vec![full];
        }
        if let Some(&first) = found.first().filter(|first| found.len() == 1 || first.path.is_array()) {
            return Ok(Some((first, false)));
        }
        if !found.is_empty() {
            let places: Vec<_> =
                found.iter().take(MOST_LISTED).map(|&member| &*self.variable(member).subject).collect();
            let why = format!("{name:?} could be any of {}", places.join(", "));
            let is_in_several = found.iter().any(|member| member.input != found[0].input);
            let join = if is_in_several { "; to join the inputs first, add --concat DIM" } else { "" };
            return Err(Error::usage(format!(
                "{why}\nwrite its path in `backticks`, or name it with -i NAME=PATH{join}"
            )));
        }
        let mut unreadable = self.inputs.iter().filter(|input| !input.is_array()).flat_map(|input| &input.unreadable);
        if let Some((_, error)) = unreadable.find(|(path, _)| ***path == *name || split(path).1 == name) {
            return Err(error.clone());
        }
        match self.band_names()?.iter().filter(|label| *label == name).count() {
            0 => Ok(None),
            1 => Ok(self.only_array().map(|member| (member, true))),
            _ => Err(Error::usage(format!("several bands are called {name:?}; pick one by position, as in a[0]"))),
        }
    }

    /// The variable of `--each`, or the only data variable of the inputs, where overviews do not count, nor `-i` beside `IN`.
    fn only_array(&self) -> Option<InputVariable<'a>> {
        if let Some(&each) = self.given.get(super::EACH_NAME) {
            return Some(each);
        }
        let has_unnamed = self.inputs.iter().any(|dataset| dataset.binding.is_none());
        let inputs = self.inputs.iter().enumerate().filter(|(_, dataset)| dataset.binding.is_none() || !has_unnamed);
        let mut all = inputs.flat_map(|(input, dataset)| main_variables(input, dataset));
        all.next().filter(|_| all.next().is_none())
    }

    fn band_names(&self) -> Result<Vec<String>> {
        let Some(member) = self.only_array() else { return Ok(Vec::new()) };
        let mut bands = Vec::new();
        for dim in &self.variable(member).dims {
            let names = names::names(self.sources, &self.inputs[member.input], member.path, dim)?;
            bands.extend(names.iter().take(dim.len as usize).cloned());
        }
        Ok(bands)
    }

    fn unknown(&self, name: &str, expression: &Expression) -> Error {
        if let Some(keyword) = expression.keyword_lacking_quotes(name) {
            return Error::usage(format!("{keyword} takes text: write {keyword}='{name}', inside the shell's \"...\""));
        }
        let bands = self.band_names().unwrap_or_default();
        let flags = if bands.is_empty() { self.band_flags(expression) } else { None };
        let names: Vec<&str> = self.all.iter().map(|(name, _)| name).chain(&bands).map(String::as_str).collect();
        let near = nearest(name, names.iter().map(|name| split(name).1));
        let hint = near.map_or(String::new(), |near| format!("; did you mean {near:?}?"));
        let more = if names.len() > MOST_LISTED { ", ..." } else { "" };
        let listed = printable(&names[..names.len().min(MOST_LISTED)].join(", "));
        Error::usage(format!("unknown name {name:?}{hint}\nthe names are: {listed}{more}{}", flags.unwrap_or_default()))
    }

    /// Flags that name bands, for a user who wrote a band's name on an array whose bands have none.
    fn band_flags(&self, expression: &Expression) -> Option<String> {
        let Variable { dims, subject, .. } = self.variable(self.only_array()?);
        let (axis, bands) =
            dims.iter().enumerate().filter(|(_, dim)| dims.len() > 2 && dim.len > 1).min_by_key(|(_, dim)| dim.len)?;
        let place = bands.name.as_ref().map_or(":,".repeat(axis), |name| format!("{name}="));
        let quoted = |text: &str| shlex::try_quote(text).map(String::from).unwrap_or_default();
        let flag = |(at, name)| format!(" -i {}", quoted(&format!("{name}={subject}[{place}{at}]")));
        let flags: String =
            expression.names().into_iter().filter(|name| constant(name).is_none()).enumerate().map(flag).collect();
        Some(format!(
            "\nif bands are meant, say which is which (axis {axis} has {}; change the positions to suit), with this in place of IN:\n {flags}",
            bands.len
        ))
    }
}

/// Whether a variable is neither an overview in a pyramid nor a label image of an image.
fn is_main(variable: &Variable) -> bool {
    !variable.is_scaled() && !variable.is_overview()
}

/// The data variables of a dataset, less the overviews in its pyramids.
fn main_variables(input: usize, dataset: &Dataset) -> impl Iterator<Item = InputVariable<'_>> {
    let (label_image, is_main_data) = (dataset.label_image(), dataset.main_data_test());
    let has_data = dataset.data_variables().next().is_some();
    let main = dataset.members().filter(move |(path, variable)| {
        // A map of classes may be all that a file holds.
        let is_data = if has_data { is_main_data(variable) } else { variable.role == Role::Classes };
        (is_data && (path.is_array() || is_main(variable))) || label_image == Some(*path)
    });
    main.map(move |(path, _)| InputVariable { input, path })
}

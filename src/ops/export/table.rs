//! A result as the columns of one table.

use std::sync::Arc;

use indexmap::IndexMap;
use zarr_convert_kernels::dtype::{DType, Number};
use zarr_convert_kernels::error::{Error, Result};

use super::coordinates::{coordinate_of, name_dimensions, with_coordinates};
use super::{UNNAMED, full_level, main_variables, only, transposed, ways_to_separate};
use crate::conventions::{mappings, roles};
use crate::dataset::{AxisKind, CfEncoding, Dataset, Provenance, Role, Variable, VariablePath};
use crate::ops::coordinates::labels::is_rows_of_characters;
use crate::ops::encode::decode;
use crate::ops::{Context, CoordinateLabels};

pub(crate) struct Table {
    /// The names of the dimensions that the rows run over, the slowest first.
    pub dimensions: Vec<String>,
    /// The name and the text of the first columns, which are the same in every row.
    pub keys: Vec<(&'static str, String)>,
    pub columns: Vec<TableColumn>,
}

impl Table {
    pub fn names(&self) -> Vec<&str> {
        self.keys.iter().map(|(name, _)| *name).chain(self.columns.iter().map(|column| column.name.as_str())).collect()
    }
}

pub(crate) struct TableColumn {
    pub name: String,
    pub path: VariablePath,
    /// The values, along some of the table's dimensions and in their order.
    pub variable: Arc<Variable>,
    /// The path of flags that are true where a mask hides a value.
    pub hidden: Option<VariablePath>,
}

/// Turns NetCDF-3's rows of characters into text.
fn with_text(context: &mut Context, mut dataset: Dataset) -> Result<Dataset> {
    for place in 0..dataset.variables.len() {
        let rows = dataset.variables[place].clone();
        if is_rows_of_characters(&rows) {
            let labels = CoordinateLabels::of_rows(&context.sources, &rows)?;
            let text = coordinate_of(context, (&dataset, &rows), (&rows.subject, &rows.dims[0]), &labels)?;
            dataset.variables[place] = Arc::new(Variable { role: rows.role, ..text });
        }
    }
    Ok(dataset)
}

/// Names each channel that has no name by its position, so that its rows can be told from the others'.
fn number_unnamed_channels(dataset: &mut Dataset) {
    for variable in dataset.variables.values_mut() {
        let has_unnamed = |&axis: &usize| variable.dims[axis].axis.labels.iter().any(String::is_empty);
        if let Some(axis) = variable.axis_of_kind(AxisKind::Channel).filter(has_unnamed) {
            let labels = &mut Arc::make_mut(variable).dims[axis].axis.labels;
            let named =
                |(place, name): (usize, &String)| if name.is_empty() { place.to_string() } else { name.clone() };
            *labels = labels.iter().enumerate().map(named).collect();
        }
    }
}

/// The table, and a dataset of the arrays that its columns are read from.
pub(super) fn table(context: &mut Context, dataset: Dataset) -> Result<(Table, Dataset)> {
    let mut dataset = full_level(context, dataset)?;
    name_dimensions(&mut dataset);
    number_unnamed_channels(&mut dataset);
    let dataset = with_text(context, dataset).and_then(|dataset| with_coordinates(context, dataset))?;
    let main = main_variables(&dataset);
    let (first_path, first) = *main
        .iter()
        .rev()
        .max_by_key(|(_, own)| own.dims.len())
        .ok_or_else(|| Error::usage("the result has no variable to make a column of"))?;
    let dimensions = Vec::from_iter(first.dimension_names().map(str::to_owned));
    let axis_of = |path: &VariablePath, own: &crate::dataset::Dimension| {
        let coordinate = |path: &VariablePath| dataset.resolve(path, own.name.as_ref()?);
        let found = first.dims.iter().position(|dim| (&dim.name, dim.len) == (&own.name, own.len));
        found.filter(|_| coordinate(path) == coordinate(first_path))
    };
    let fits = |path: &VariablePath, variable: &Variable| {
        let axes: Option<indexmap::IndexSet<_>> = variable.dims.iter().map(|dim| axis_of(path, dim)).collect();
        axes.is_some_and(|axes| axes.len() == variable.dims.len())
    };
    if let Some((path, other)) = main.iter().find(|(path, own)| !fits(path, own)) {
        let sized =
            |dim: &crate::dataset::Dimension| format!("{}={}", dim.name.as_deref().unwrap_or_default(), dim.len);
        let [one, other] = [first, other].map(|own| Vec::from_iter(own.dims.iter().map(sized)).join(", "));
        let why = format!("{first_path:?} runs along ({one}) and {path:?} along ({other}), so they are no one table");
        return Err(Error::usage(format!("{why}; {}", ways_to_separate(&dataset))));
    }
    let mut chosen = IndexMap::<VariablePath, (String, Arc<Variable>)>::new();
    for (dim, name) in first.dims.iter().zip(&dimensions) {
        let (path, labels) = match dataset.coordinate(first_path, dim)?.zip(dataset.resolve(first_path, name)) {
            Some((coordinate, path)) if coordinate.dims[0].name == dim.name => (path, coordinate.clone()),
            _ => {
                let positions = CoordinateLabels::of_numbers((0..dim.len).map(|i| Number::Int(i.into())));
                let labels = coordinate_of(context, (&dataset, first), (name, dim), &positions)?;
                (VariablePath::Member(format!("{name} positions")), Arc::new(labels))
            }
        };
        chosen.insert(path, (name.clone(), labels));
    }
    let named = main
        .iter()
        .flat_map(|(path, own)| roles::describing(&own.attributes).filter_map(|name| dataset.resolve(path, name)));
    let is_label = |path: &VariablePath| dataset.variables.get(path).is_some_and(|own| own.role == Role::Coordinate);
    let others = dataset.members().filter(|(_, own)| own.is_data() || own.role == Role::Other).map(|(path, _)| path);
    let values = main.iter().map(|(path, _)| *path).chain(others).cloned();
    for path in named.filter(is_label).chain(values) {
        let variable = &dataset.variables[&path];
        if fits(&path, variable) && !mappings::is_mapping(&dataset, &path) {
            let name = variable.image_path().map_or(&*path, |image| if image.is_empty() { UNNAMED } else { image });
            chosen.entry(path.clone()).or_insert((name.to_owned(), variable.clone()));
        }
    }
    let (mut columns, mut stored) = (Vec::new(), Vec::new());
    for (path, (name, variable)) in chosen {
        let mut order = Vec::from_iter(0..variable.dims.len());
        order.sort_by_key(|&axis| dimensions.iter().position(|name| Some(name) == variable.dims[axis].name.as_ref()));
        let can_hide = dataset.variables.contains_key(&path) && variable.cf.is_some();
        let flags = if can_hide { decode::is_hidden(&mut context.graph, &dataset, &path)? } else { None };
        let hidden = flags.map(|_| VariablePath::Member(format!("{path} hidden")));
        if let (Some(flags), Some(hidden)) = (flags, &hidden) {
            let (node, cf) = (context.graph.node(flags).clone(), Some(CfEncoding::plain(DType::Bool, None)));
            let flags = Variable { node, cf, provenance: Provenance::Converted, ..(*variable).clone() };
            stored.push((hidden.clone(), Arc::new(transposed(context, &flags, &order)?)));
        }
        let variable = Arc::new(transposed(context, &variable, &order)?);
        stored.push((path.clone(), variable.clone()));
        columns.push(TableColumn { name, path, variable, hidden });
    }
    Ok((Table { dimensions, keys: Vec::new(), columns }, only(&dataset, stored)))
}

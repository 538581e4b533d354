//! A pattern with `{well}`, or `{row}` and `{column}`: the inputs of each field are joined, and the images make a plate.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rayon::prelude::*;
use zarr_convert_kernels::error::{Error, Result};

use super::{BATCH, Concat, Open, VARIABLE_FIELD};
use crate::conventions::geo;
use crate::conventions::ome_plate::Well;
use crate::dataset::{ARRAY, Dataset};
use crate::expr::{Node, Source};
use crate::ops::Context;
use crate::ops::pyramid::Plate;
use crate::source::pattern::{FieldValue, Match};

const PLACING: [&str; 4] = ["well", "row", "column", "field"];

/// A field of view: its number if it has one, so that 10 follows 9, and its name.
type Field = (Option<u64>, String);

/// Whether a pattern with these fields makes a plate. Wells and rows also name boreholes and tiles, so the first input
/// has to be a picture that is on no map.
pub(super) fn is_plate(fields: &[String], first: &Match, open: &Open) -> Result<bool> {
    let has = |name: &str| fields.iter().any(|field| field == name);
    if !(has("well") || (has("row") && has("column"))) || has(VARIABLE_FIELD) {
        return Ok(false);
    }
    let (_, first) = open(&first.path)?;
    let is_picture = first.variables.get(ARRAY).is_some_and(|own| own.dims.len() >= 2 && !geo::is_on_earth(own));
    Ok(is_picture || super::pyramid::has_images(&first))
}

fn place(fields: &[String], found: &Match) -> Result<(Well, Option<Field>)> {
    let text = |name: &str| match &found.values[fields.iter().position(|field| field == name)?] {
        FieldValue::Text(text) => Some(text.as_str()),
        FieldValue::Date(_) => Some(""),
    };
    let unfit = |why: String| Error::data(why).at(crate::store::without_secrets(&found.path.to_string_lossy()));
    let (well, shown) = match (text("well"), text("row").unwrap_or(""), text("column").unwrap_or("")) {
        (Some(name), ..) => (Well::parse(name), format!("{name:?}")),
        (None, row, column) => (Well::new(row, column), format!("row {row:?}, column {column:?}")),
    };
    let why = "is no well such as B3, whose rows and columns count from A or 1; for a dimension, call the field something else";
    let field = |name: &str| match name.parse::<u64>() {
        Ok(number) => Ok((Some(number), number.to_string())),
        _ if !name.is_empty() && name.chars().all(|letter| letter.is_ascii_alphanumeric()) => {
            Ok((None, name.to_owned()))
        }
        _ => Err(unfit(format!("{{field}} is {name:?}, and OME allows it only letters and digits"))),
    };
    Ok((well.ok_or_else(|| unfit(format!("{shown} {why}")))?, text("field").map(field).transpose()?))
}

/// Makes a dataset of `own` one of `context`.
fn adopt(context: &mut Context, own: Context, dataset: &mut Dataset) -> Result<()> {
    for variable in dataset.variables.values_mut().map(Arc::make_mut) {
        let Node::Load { source: Source::Input(source), .. } = &mut variable.node else {
            return Err(Error::usage(format!("{} is computed, so it cannot be joined", variable.subject)));
        };
        *source += context.sources.len();
    }
    context.sources.extend(own.sources);
    context.warnings.extend(own.warnings);
    context.record_planning_memory(own.planning_memory * BATCH as u64);
    Ok(())
}

impl Concat {
    pub(super) fn join_plate(
        &self,
        context: &mut Context,
        (fields, matches): (&[String], Vec<Match>),
        open: Open,
        progress: &dyn Fn(usize) -> Result<()>,
    ) -> Result<Dataset> {
        let others = Vec::from_iter((0..fields.len()).filter(|&field| !PLACING.contains(&&*fields[field])));
        let values = |&field: &usize| {
            Vec::from_iter(BTreeSet::from_iter(matches.iter().map(|found| found.values[field].clone())))
        };
        let concat = Self { siblings: usize::MAX, expected: others.iter().map(values).collect(), ..self.clone() };
        let (mut images, total) = (BTreeMap::<_, Vec<Match>>::new(), matches.len());
        for found in matches {
            let (place, values) =
                (place(fields, &found)?, others.iter().map(|&field| found.values[field].clone()).collect());
            images.entry(place).or_default().push(Match { values, ..found });
        }
        let fields = Vec::from_iter(others.iter().map(|&field| fields[field].clone()));
        let join = |((well, field), matches): &((Well, Option<Field>), Vec<Match>)| {
            if let ([only], [], None) = (&matches[..], &fields[..], &self.dimension) {
                return open(&only.path);
            }
            let mut own = Context::default();
            let image = concat.join(&mut own, &fields, matches.clone(), open.clone(), &|_| Ok(()));
            let field = field.as_ref().map_or(String::new(), |(_, name)| format!(", field {name}"));
            Ok((own, image.map_err(|error| error.at(format!("well {}{field}", well.path())))?))
        };
        let (mut plate, mut done) = (Plate::new(self.allows_gaps), 0);
        for batch in Vec::from_iter(images).chunks(BATCH) {
            progress(done)?;
            for (((well, field), matches), image) in batch.iter().zip(batch.par_iter().map(join).collect::<Vec<_>>()) {
                let (own, mut image) = image?;
                adopt(context, own, &mut image)?;
                plate.add(context, *well, field.as_ref().map(|(_, name)| name.as_str()), image)?;
                done += matches.len();
            }
        }
        progress(total)?;
        Ok(Dataset { joined: total - 1, ..plate.finish()? })
    }
}

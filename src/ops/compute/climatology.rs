//! The groups of a stored climatology, by the labels along its dimension.

use std::collections::HashSet;

use zarr_convert_kernels::error::{Error, Result, printable};

use crate::expr::TimeGrouper;
use crate::ops::coordinates::labels::CoordinateLabels;
use crate::time::dates::{SEASONS, TimePart};

/// The groups along a dimension of `len` positions that is named after a part of a time.
pub(super) fn groups(name: &str, len: u64, labels: Option<CoordinateLabels>) -> Result<TimeGrouper> {
    let wrong = |why: String| Error::data(format!("the dimension {name:?} goes back to each time's group, but {why}"));
    let found = TimePart::NAMED.iter().find(|(known, _)| *known == name);
    let &(name, part) = found.ok_or_else(|| wrong("it is no part of a time".to_owned()))?;
    let all = match part {
        TimePart::Month => 1..=12,
        TimePart::DayOfYear => 1..=366,
        TimePart::Hour => 0..=23,
        TimePart::Season => 0..=3,
        _ => i64::MIN..=i64::MAX,
    };
    let Some(labels) = labels else {
        // Writers order seasons by the year or by the alphabet.
        if part == TimePart::Season || all.start().checked_add_unsigned(len) != all.end().checked_add(1) {
            return Err(wrong(
                "no coordinate says which groups it has; write it with --each or --expr NAME=...".to_owned(),
            ));
        }
        return Ok(TimeGrouper::Parts { name, values: all.collect() });
    };
    let mut seen = HashSet::new();
    let value = |i: usize| {
        let value = match (&labels, part) {
            (CoordinateLabels::Text(texts), TimePart::Season) => SEASONS
                .iter()
                .zip(0..)
                .find_map(|(season, n)| season.eq_ignore_ascii_case(texts[i].trim()).then_some(n)),
            (CoordinateLabels::Numbers(numbers), _) if part != TimePart::Season => {
                numbers.values.get(i).whole().and_then(|whole| i64::try_from(whole).ok())
            }
            _ => None,
        };
        let label = labels.text(i);
        match value.filter(|value| all.contains(value)) {
            Some(value) if seen.insert(value) => Ok(value),
            Some(_) => Err(wrong(format!("it has the label {} twice", printable(&label)))),
            None if part == TimePart::Season => {
                Err(wrong(format!("its label {} is none of {SEASONS:?}", printable(&label))))
            }
            None => Err(wrong(format!("its label {} names no {name}", printable(&label)))),
        }
    };
    Ok(TimeGrouper::Parts { name, values: (0..labels.len()).map(value).collect::<Result<_>>()? })
}

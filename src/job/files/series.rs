//! The files that are cut from one dataset.

use std::ops::Range;

use indexmap::IndexSet;
use num_integer::Integer;
use zarr_convert_kernels::error::{Error, Result};

use crate::dataset::Dataset;
use crate::ops::{Context, export};
use crate::output::{FileName, NamePattern};
use crate::region;

/// The files of one variable under `{var}`, and else all the files of a job.
///
/// They follow each other in steps along the dimension that has the most of them. Parts and batches are runs of steps.
pub(super) struct Series {
    dataset: Dataset,
    pub files: Vec<FileName>,
    /// The dimensions that the files divide, and those of which each file has one position.
    pub divided: Vec<String>,
    pub single: Vec<String>,
    /// For each dimension that several files share, the greatest length that divides all of theirs.
    pub periods: Vec<(String, u64)>,
    /// The place in `divided` of the steps' dimension, and their ranges along it. With no dimension there is one step.
    axis: usize,
    steps: Vec<Range<u64>>,
}

impl Series {
    /// The series of a result. Without a pattern, that is the one file called `name`.
    pub fn all(
        context: &mut Context,
        result: &Dataset,
        pattern: Option<&NamePattern>,
        name: &str,
    ) -> Result<Vec<Self>> {
        let Some(pattern) = pattern else {
            return Ok(vec![Self::new(result.clone(), vec![FileName { path: name.to_owned(), ranges: Vec::new() }])]);
        };
        let datasets = match pattern.divides_variables() {
            true => export::by_variable(&export::full_level(context, result.clone())?)?,
            false => vec![(String::new(), export::as_group(result.clone()))],
        };
        let mut all = Vec::new();
        for (variable, dataset) in datasets {
            let files = pattern.files(context, &dataset, &variable)?;
            all.push(Self::new(dataset, files));
        }
        if all.is_empty() {
            return Err(Error::usage("the result has no variable for {var} in OUT to name"));
        }
        NamePattern::check_distinct(all.iter().flat_map(|series| &series.files)).map(|()| all)
    }

    fn new(dataset: Dataset, files: Vec<FileName>) -> Self {
        let divided = Vec::from_iter(files[0].ranges.iter().map(|(name, _)| name.clone()));
        let along = |axis: usize| {
            Vec::from_iter(IndexSet::<_>::from_iter(files.iter().map(|file| file.ranges[axis].1.clone())))
        };
        let all = Vec::from_iter((0..divided.len()).map(along));
        let single = divided.iter().zip(&all).filter(|(_, own)| own.iter().all(|range| range.end - range.start == 1));
        let single = single.map(|(name, _)| name.clone()).collect();
        let period = |own: &[Range<u64>]| own.iter().fold(0, |period, range| (range.end - range.start).gcd(&period));
        let shared = divided.iter().zip(&all).filter(|(_, own)| own.len() > 1);
        let periods = shared.map(|(name, own)| (name.clone(), period(own))).collect();
        let longest = all.into_iter().enumerate().rev().max_by_key(|(_, own)| own.len());
        let (axis, steps) = longest.unwrap_or((0, vec![Range { start: 0, end: 1 }]));
        Self { dataset, files, divided, single, periods, axis, steps }
    }

    pub fn steps(&self) -> Range<usize> {
        0..self.steps.len()
    }

    pub fn step_of(&self, file: &FileName) -> usize {
        file.ranges.get(self.axis).map_or(0, |(_, own)| self.steps.partition_point(|step| step.start < own.start))
    }

    /// The paths of the files whose steps are wanted.
    pub fn paths(&self, is_wanted: impl Fn(usize) -> bool) -> impl Iterator<Item = &str> {
        self.files.iter().filter(move |file| is_wanted(self.step_of(file))).map(|file| &*file.path)
    }

    /// The decoded bytes of all the files.
    pub fn bytes(&self) -> u64 {
        let each = self.dataset.members().map(|(_, own)| {
            region::product(own.shape()).saturating_mul(own.cf.as_ref().map_or(1, |cf| cf.dtype.size()) as u64)
        });
        each.fold(0, u64::saturating_add)
    }

    /// The part of the dataset that these steps have, and their files within it.
    pub fn cut(&self, context: &mut Context, steps: &Range<usize>) -> Result<(Dataset, Vec<FileName>)> {
        let (start, end) = (self.steps[steps.start].start, self.steps[steps.end - 1].end);
        let name = self.divided.get(self.axis).filter(|_| *steps != self.steps());
        let dataset = export::cut(context, &self.dataset, name.map(|name| (name.clone(), start..end)).as_slice())?;
        let mut files = Vec::from_iter(self.files.iter().filter(|file| steps.contains(&self.step_of(file))).cloned());
        for (_, own) in files.iter_mut().filter_map(|file| file.ranges.get_mut(self.axis)) {
            *own = own.start - start..own.end - start;
        }
        Ok((dataset, files))
    }
}

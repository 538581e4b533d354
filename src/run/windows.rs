//! Stages and the pass that reads them, taking turns on one window after another.

use std::ops::{Range, RangeFrom};

use super::execute::Run;
use super::unit::Sweep;
use super::worker::{Crew, Team};
use crate::error::Result;
use crate::grid;
use crate::plan::{Pass, Spread};

impl Run<'_> {
    pub fn in_windows<'t>(
        &self,
        stages: &[Pass],
        reader: &Pass,
        numbers: &mut RangeFrom<usize>,
        team: impl Fn(&Pass) -> Team<'t>,
    ) -> Result<()> {
        let all = grid::whole(&reader.shape);
        for coords in grid::positions(&grid::covering(&all, &reader.window)) {
            let window = grid::intersection(&grid::cell_region(&coords, &reader.window), &all);
            let is_wanted = self.has_work_in(reader, &window[..reader.rank()]);
            for (pass, number) in stages.iter().chain([reader]).zip(&mut *numbers) {
                if !is_wanted {
                    self.monitor.advance(grid::volume(&window[..pass.rank()]).saturating_mul(pass.weight()));
                    continue;
                }
                let (team, units) = (team(pass), pass.units_in(&window));
                let sweep = Sweep::new(self, pass, number, team)?;
                let unit = |crew: &mut Crew, n| {
                    pass.unit_at(&grid::nth(&units, n)).map_or(Ok(()), |region| sweep.unit(crew, region))
                };
                let (mut crew, count) = (Crew::Team(team), grid::volume(&units));
                match pass.schedule.spread {
                    Spread::Units => crew.each(count, self.monitor, |worker, n| unit(&mut Crew::Solo(worker), n))?,
                    _ => (0..count).try_for_each(|n| unit(&mut crew, n))?,
                }
                pass.release_inputs();
                team.release();
            }
            stages.iter().filter_map(|stage| stage.targets[0].scratch()).for_each(|scratch| scratch.clear());
        }
        Ok(())
    }

    /// False if another part or an earlier run has every object in this region.
    fn has_work_in(&self, pass: &Pass, region: &[Range<u64>]) -> bool {
        let output = self.sink.as_ref().zip(pass.targets[0].output());
        let Some((sink, place)) = output.and_then(|(sink, output)| Some((sink, sink.journal.place(output)?))) else {
            return true;
        };
        let all = grid::covering(&pass.result(), &pass.objects);
        grid::positions(&grid::covering(region, &pass.objects))
            .any(|object| sink.journal.is_wanted(place, grid::ordinal(&all, &object), grid::volume(&all), sink.share))
    }
}

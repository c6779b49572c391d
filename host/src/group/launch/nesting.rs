//! Which of several launchers is the innermost, and so has started this process.

use std::cell::LazyCell;

use super::ancestors::{self, Process};
use super::launcher::{Kind, Launcher};
use super::variables::Variables;
use crate::Result;
use crate::group::mistake;

/// What is known of how this process was started.
pub(super) struct Origin<'a> {
    pub variables: Variables<'a>,
    pub ancestors: LazyCell<Vec<Process>>,
}

impl<'a> Origin<'a> {
    pub fn new(variables: Variables<'a>) -> Self {
        Self { variables, ancestors: LazyCell::new(ancestors::list) }
    }

    /// `launchers` are in the order of [`Kind`].
    pub fn innermost(&self, launchers: &[Launcher]) -> Result<Option<Launcher>> {
        let (mut candidates, mut undecided) = (vec![true; launchers.len()], Vec::new());
        for second in 0..launchers.len() {
            for first in 0..second {
                match self.runs_inside(&launchers[first], &launchers[second]) {
                    Some(true) => candidates[second] = false,
                    Some(false) => candidates[first] = false,
                    None => undecided.push((first, second)),
                }
            }
        }
        match (undecided.iter().find(|(a, b)| candidates[*a] && candidates[*b]), launchers) {
            (Some((first, second)), _) => Err(disagreement(&launchers[*first], &launchers[*second])),
            (None, []) => Ok(None),
            (None, [first, .., last]) if !candidates.contains(&true) => Err(disagreement(first, last)),
            (None, _) => Ok(candidates.iter().position(|is_inner| *is_inner).map(|place| launchers[place])),
        }
    }

    /// Whether `first` runs inside `second`, or `None` if that matters and cannot be told.
    fn runs_inside(&self, first: &Launcher, second: &Launcher) -> Option<bool> {
        // A group that spans jobs has its ranks numbered by hand.
        let spans_jobs = first.kind.is_manual() && self.variables.has("VERBCORE_JOB");
        if spans_jobs && second.size.value == 1 {
            return Some(true);
        }
        let depth = self.depth(first);
        match depth.cmp(&self.depth(second)) {
            std::cmp::Ordering::Equal => {}
            order => return Some(order.is_lt()),
        }
        // One process got both, as when a launcher forwards its own variables to another host.
        let is_inside = match (first.kind, second.kind) {
            (Kind::Jaccl | Kind::ByHand, _) => spans_jobs || first.subdivides(second),
            // The others fork their ranks, so a rank that is itself srun's task has only inherited theirs.
            (_, Kind::Slurm) => return Some(!self.is_slurm_task(depth)),
            (Kind::Torchrun, _) => self.has_one_agent_for_each_rank(first, second),
            _ => false,
        };
        (is_inside || first.agrees_with(second)).then_some(true)
    }

    /// How many processes, from this one up, were started with the launcher's variables.
    fn depth(&self, launcher: &Launcher) -> usize {
        let marks: Vec<_> = launcher.marks().filter_map(|name| self.variables.first(&[name])).collect();
        let has_marks = |process: &&Process| marks.iter().all(|(name, value)| process.was_started_with(name, value));
        self.ancestors.iter().take_while(has_marks).count()
    }

    /// Whether Slurm itself started the topmost of the nearest `depth` processes.
    fn is_slurm_task(&self, depth: usize) -> bool {
        let task = self.variables.text(&["SLURM_TASK_PID"]).and_then(|(_, id)| id.parse().ok());
        self.ancestors[..depth].last().is_some_and(|process| Some(process.id) == task)
    }

    fn has_one_agent_for_each_rank(&self, torchrun: &Launcher, mpi: &Launcher) -> bool {
        match self.variables.number(&["GROUP_WORLD_SIZE"]) {
            Ok(Some(agents)) => agents.value == mpi.size.value,
            _ => torchrun.size.value.is_multiple_of(mpi.size.value),
        }
    }
}

fn disagreement(first: &Launcher, second: &Launcher) -> crate::Error {
    let claim =
        |it: &Launcher| format!("{} says that this is rank {} of {}", it.rank.name, it.rank.value, it.size.value);
    let cure = "unset the one that was inherited";
    mistake(format!("{}, but {}, and either may be the inner launcher's; {cure}", claim(first), claim(second)))
}

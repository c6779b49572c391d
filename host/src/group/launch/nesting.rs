//! Which of several launchers is the innermost, and so has started this process.

use std::cell::LazyCell;
use std::cmp::Ordering;

use super::ancestors::{self, Process};
use super::launcher::{Kind, Launcher};
use super::variables::{Number, Variables};
use crate::group::mistake;
use crate::{Error, Result};

/// What is known of how this process was started.
pub(super) struct Origin<'a> {
    pub variables: Variables<'a>,
    pub ancestors: LazyCell<Vec<Process>>,
}

impl<'a> Origin<'a> {
    pub fn new(variables: Variables<'a>) -> Self {
        Self { variables, ancestors: LazyCell::new(ancestors::list) }
    }

    /// A variable that is no number, such as `RANK=-1`, is an error unless a launcher has run since it was set.
    pub fn launchers(&self, rows: Option<Number>) -> Result<Vec<Launcher>> {
        let (launchers, errors) = Launcher::find_all(self.variables, rows);
        let is_inherited = |error: &Error| {
            let Error::Setting { name, .. } = error else { return false };
            let depth = self.depth([*name]);
            // On a host to which a launcher has forwarded the variable, the depths are equal.
            launchers.iter().any(|it| self.depth(it.marks()) + usize::from(it.kind.is_manual()) <= depth)
        };
        errors.into_iter().find(|error| !is_inherited(error)).map_or(Ok(launchers), Err)
    }

    /// The innermost of the `wanted` launchers that have started several ranks. One of a single rank does not
    /// enclose the others.
    pub fn enclosing(&self, all: &[Launcher], wanted: impl Fn(&Launcher) -> bool) -> Result<Option<Launcher>> {
        let encloses = |it: &Launcher| !it.kind.is_manual() && it.size.value > 1 && wanted(it);
        self.innermost(&all.iter().copied().filter(encloses).collect::<Vec<_>>())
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
        let spans_jobs =
            first.kind.is_manual() && self.variables.has("VERBCORE_JOB") && first.size.value >= second.size.value;
        if spans_jobs && second.size.value == 1 {
            return Some(true);
        }
        // A container's image or a shell's profile sets `WORLD_SIZE=1` inside the launcher, and would part its ranks.
        let parts_ranks = first.kind.is_manual() && first.size.value == 1 && second.size.value > 1;
        let depth = self.depth(first.marks());
        match depth.cmp(&self.depth(second.marks())) {
            Ordering::Greater => return Some(false),
            _ if parts_ranks => return None,
            Ordering::Less => return Some(true),
            Ordering::Equal => {}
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

    /// How many processes, from this one up, were started with these variables as they are now.
    fn depth(&self, names: impl IntoIterator<Item = &'static str>) -> usize {
        let marks: Vec<_> = names.into_iter().filter_map(|name| self.variables.first(&[name])).collect();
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

fn disagreement(first: &Launcher, second: &Launcher) -> Error {
    let claim =
        |it: &Launcher| format!("{} says that this is rank {} of {}", it.rank.name, it.rank.value, it.size.value);
    let cure = "unset the one that was inherited";
    mistake(format!("{}, but {}, and either may be the inner launcher's; {cure}", claim(first), claim(second)))
}

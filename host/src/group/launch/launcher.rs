//! The launchers that have left their variables in this process.

use super::variables::{Number, Variables};
use crate::{Error, Result};

/// Slurm numbers a job's script and salloc's shell from here up.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// mlx.launch, or JACCL's variables by hand.
    Jaccl,
    /// `RANK` without torchrun: from a person, a script, a container or the program itself.
    ByHand,
    Torchrun,
    OpenMpi,
    /// Hydra, or another launcher that sets `PMI_RANK`.
    Hydra,
    /// A step of srun.
    Slurm,
}

impl Kind {
    /// Whether a script may have set its variables, and then run the program in its own place.
    pub fn is_manual(self) -> bool {
        matches!(self, Self::Jaccl | Self::ByHand)
    }

    /// The variables of the rank, of the size, and of how many ranks are on this host.
    fn variables(self) -> [&'static [&'static str]; 3] {
        match self {
            Self::Jaccl => [&["JACCL_RANK", "MLX_RANK"], &[], &[]],
            Self::ByHand | Self::Torchrun => [&["RANK"], &["WORLD_SIZE"], &["LOCAL_WORLD_SIZE"]],
            Self::OpenMpi => [&["OMPI_COMM_WORLD_RANK"], &["OMPI_COMM_WORLD_SIZE"], &["OMPI_COMM_WORLD_LOCAL_SIZE"]],
            Self::Hydra => [&["PMI_RANK"], &["PMI_SIZE"], &["MPI_LOCALNRANKS"]],
            Self::Slurm => [&["SLURM_PROCID"], &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"], &[]],
        }
    }

    /// Variables that are the same on all hosts of one job, and tell it from others.
    pub fn job_variables(self) -> &'static [&'static str] {
        match self {
            Self::Jaccl | Self::Hydra => &[],
            // `MASTER_ADDR` may be `localhost` on rank 0's host alone.
            Self::ByHand => &["MASTER_PORT"],
            // The run id is `none` by default. Each host counts `TORCHELASTIC_RESTART_COUNT` for itself.
            Self::Torchrun => &["TORCHELASTIC_RUN_ID", "MASTER_PORT"],
            // Before Open MPI 5, only 16 bits of the namespace differ between jobs, so mpirun's address counts too.
            Self::OpenMpi => &["PMIX_NAMESPACE", "OMPI_MCA_orte_hnp_uri"],
            Self::Slurm => &["SLURM_JOB_ID", "SLURM_STEP_ID"],
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Launcher {
    pub kind: Kind,
    pub rank: Number,
    pub size: Number,
    /// Whether it says that all ranks are on this host.
    pub is_local: bool,
}

impl Launcher {
    /// Each that gives a rank and a size, in the order of [`Kind`], and the errors of those whose variables are not
    /// numbers. `rows` are those of the device file.
    pub fn find_all(variables: Variables<'_>, rows: Option<Number>) -> (Vec<Self>, Vec<Error>) {
        let mut errors = Vec::new();
        let mut find = |kind, size| Self::find(kind, variables, size).map_err(|error| errors.push(error)).ok()?;
        let torch = if variables.has("TORCHELASTIC_RUN_ID") { Kind::Torchrun } else { Kind::ByHand };
        let mut found: Vec<_> =
            [torch, Kind::OpenMpi, Kind::Hydra].into_iter().filter_map(|kind| find(kind, rows)).collect();
        if let Some(step) = find(Kind::Slurm, rows).filter(|task| task.is_in_step(variables)) {
            // `srun --mpi=pmi2` repeats its numbers in Hydra's variables.
            let is_echo = |other: &Self| other.kind == Kind::Hydra && other.agrees_with(&step);
            found.retain(|other| variables.has("MPI_LOCALNRANKS") || !is_echo(other));
            found.push(step);
        }
        // JACCL has no variable for the size.
        let jaccl = find(Kind::Jaccl, rows.or(found.first().map(|other| other.size)));
        (jaccl.into_iter().chain(found).collect(), errors)
    }

    fn find(kind: Kind, variables: Variables<'_>, default_size: Option<Number>) -> Result<Option<Self>> {
        let [rank, size, local_size] = kind.variables();
        if variables.first(rank).is_none() {
            return Ok(None);
        }
        let Some(size) = variables.number(size)?.or(default_size) else { return Ok(None) };
        let is_local = size.value == 1 || variables.number(local_size)?.is_some_and(|local| local.value == size.value);
        Ok(variables.number(rank)?.map(|rank| Self { kind, rank, size, is_local }))
    }

    /// Slurm also gives a job's script the rank 0, and the size of the whole job.
    fn is_in_step(&self, variables: Variables<'_>) -> bool {
        match variables.text(&["SLURM_STEP_ID"]) {
            Some((_, step)) => step.parse().is_ok_and(|step: u32| step < FIRST_SPECIAL_STEP),
            None => variables.has("SLURM_STEP_NUM_TASKS") || self.rank.value > 0,
        }
    }

    pub fn agrees_with(&self, other: &Self) -> bool {
        (self.rank.value, self.size.value) == (other.rank.value, other.size.value)
    }

    /// Whether its numbers are those of a script that turns each of `outer`'s ranks into equally many of its own.
    pub fn subdivides(&self, outer: &Self) -> bool {
        let each =
            self.size.value.checked_div(outer.size.value).filter(|each| each * outer.size.value == self.size.value);
        each.and_then(|each| self.rank.value.checked_div(each)) == Some(outer.rank.value)
    }

    /// The variables by which a process shows that it runs under this launcher.
    pub fn marks(&self) -> impl Iterator<Item = &'static str> {
        let job = if self.kind.is_manual() { &[] } else { self.kind.job_variables() };
        [self.rank.name].into_iter().chain(self.kind.variables()[1].iter().chain(job).copied())
    }
}

//! Which rank of which job this is and where the ranks meet, as a launcher's variables say.

mod ancestors;
mod hostlist;
mod job;
mod launcher;
mod nesting;
mod variables;

use std::ffi::OsString;

use super::{DeviceFile, MAX_RANKS, Topology, mistake};
use crate::{Error, Result};
use launcher::{Kind, Launcher};
use nesting::Origin;
use variables::{Number, Variables};

const JACCL_COORDINATOR: [&str; 2] = ["JACCL_COORDINATOR", "MLX_JACCL_COORDINATOR"];
const LONGEST_JOB: usize = 4096;

/// What a launcher tells a rank. All but `rank` must be the same on every rank.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Launch {
    /// This rank, from 0.
    pub rank: usize,
    /// How many ranks there are: from 1 to 1,024.
    pub size: usize,
    /// `HOST[:PORT]`, where rank 0 listens. With no port it takes 32323, or if that is in use, one of a few
    /// that follow from `job`.
    pub coordinator: String,
    /// The job's name, of at most 4,096 bytes. A rank with another is never admitted. If it is empty, joining
    /// takes `VERBCORE_JOB`, or else the name of the launcher's job that this process is in.
    pub job: String,
    /// Which device each rank uses towards each other. It overrides [`Options::device`](crate::Options::device).
    /// Without it, the cabling is found from the GID tables.
    pub devices: Option<DeviceFile>,
    /// By default a mesh, if the cables allow one and there are at most 64 ranks. More are switched if any two can
    /// connect, and all else is a ring.
    pub topology: Option<Topology>,
}

impl Launch {
    /// A rank with an empty [`job`](Self::job), no device file, and the default topology.
    pub fn new(rank: usize, size: usize, coordinator: &str) -> Self {
        Self { rank, size, coordinator: coordinator.into(), job: String::new(), devices: None, topology: None }
    }

    /// Reads the variables of JACCL, torchrun, mpirun or Slurm, `VERBCORE_COORDINATOR` and `VERBCORE_JOB`.
    /// Of launchers that run inside each other, the innermost counts.
    pub fn from_env() -> Result<Self> {
        Self::from_variables(|name| std::env::var_os(name))
    }

    /// The same, from variables that `lookup` gives.
    pub fn from_variables(lookup: impl Fn(&str) -> Option<OsString>) -> Result<Self> {
        let variables = Variables(&lookup);
        let file = variables.first(&["JACCL_IBV_DEVICES", "MLX_IBV_DEVICES"]);
        let devices = file.as_ref().map(|(_, path)| DeviceFile::read(path)).transpose()?;
        let rows = file.zip(devices.as_ref()).map(|((name, _), file)| Number { name, value: file.size() });

        let origin = Origin::new(variables);
        let launchers = origin.launchers(rows)?;
        let launcher = origin.innermost(&launchers)?.map_or_else(|| without_launcher(variables, rows), Ok)?;
        let Launcher { rank, size, .. } = launcher;
        if let Some(rows) = rows.filter(|rows| rows.value != size.value) {
            return Err(mistake(format!(
                "{} is {}, but the device file has {} rows",
                size.name, size.value, rows.value
            )));
        }
        if rank.value >= size.value {
            let (name, rank, size) = (rank.name, rank.value, size.value);
            return Err(mistake(format!("{name} is {rank}, but the group has {size} ranks, which count from 0")));
        }

        // Where a script copies a launcher's numbers, they look inherited on a rank whose `RANK` was so already.
        // So on all ranks, that launcher gives the job and the coordinator.
        let is_copied = |outer: &Launcher| launcher.kind.is_manual() && outer.size.value == size.value;
        let launcher = origin.enclosing(&launchers, is_copied)?.unwrap_or(launcher);
        // JACCL takes any value, even an empty one.
        let wants_ring = ["JACCL_RING", "MLX_JACCL_RING"].into_iter().any(|name| lookup(name).is_some());
        let launch = Self {
            rank: rank.value,
            size: size.value,
            coordinator: coordinator(variables, &launcher, devices.as_ref())?,
            job: named_job(variables).map_or_else(|| job::name_with_port(&origin, &launcher, &launchers), Ok)?,
            topology: wants_ring.then_some(Topology::Ring).or(devices.as_ref().and_then(DeviceFile::topology)),
            devices,
        };
        launch.check().map(|()| launch)
    }

    /// Checks it, and gives a job with no name that of `VERBCORE_JOB` or of the launcher around this process.
    pub(super) fn completed(&self) -> Result<Self> {
        let mut launch = self.clone();
        self.check()?;
        if self.job.is_empty() && self.size > 1 {
            let variables = Variables(&|name| std::env::var_os(name));
            // The program has given the numbers, so no variable that fails to give them matters.
            let (launchers, _) = Launcher::find_all(variables, Some(Number { name: "the size", value: self.size }));
            let around = || job::name_around(&Origin::new(variables), self.size, &launchers);
            launch.job = named_job(variables).map_or_else(around, Ok)?;
        }
        launch.check().map(|()| launch)
    }

    fn check(&self) -> Result<()> {
        let Self { rank, size, .. } = self;
        Err(mistake(match self.devices.as_ref().map(DeviceFile::size) {
            _ if !(1..=MAX_RANKS).contains(size) => format!("a group has from 1 to {MAX_RANKS} ranks, and not {size}"),
            _ if rank >= size => format!("there is no rank {rank} among {size}, which count from 0"),
            _ if self.job.len() > LONGEST_JOB => format!("a job's name has at most {LONGEST_JOB} bytes; shorten it"),
            Some(rows) if rows != *size => format!("the group has {size} ranks, but the device file has {rows} rows"),
            _ => return Ok(()),
        }))
    }
}

fn named_job(variables: Variables<'_>) -> Option<String> {
    variables.text(&["VERBCORE_JOB"]).map(|(_, name)| name)
}

/// Rank 0 of a Slurm script with one task, or of a device file. Anything else is a mistake.
fn without_launcher(variables: Variables<'_>, rows: Option<Number>) -> Result<Launcher> {
    let first_of = |kind, size: Number| Launcher {
        kind,
        rank: Number { name: "the rank", value: 0 },
        size,
        is_local: size.value == 1,
    };
    if let Some((name, _)) = variables.first(&["JACCL_RANK", "MLX_RANK"]) {
        let cure = "set JACCL_IBV_DEVICES to the device file, or RANK and WORLD_SIZE";
        return Err(mistake(format!("{name} is set, but the size of the group is not; {cure}")));
    }
    if variables.has("SLURM_PROCID") || (variables.has("SLURM_JOB_ID") && rows.is_none()) {
        let only_task = variables.number(&["SLURM_NTASKS"])?.filter(|tasks| tasks.value == 1);
        let alone = "this is a Slurm job's own script or shell, where no other rank runs; start the program with srun";
        return only_task.map(|size| first_of(Kind::Slurm, size)).ok_or_else(|| mistake(alone.into()));
    }
    let cure = "use mpirun, srun, torchrun or mlx.launch, set RANK and WORLD_SIZE, or try `verbcore group --local 2`";
    rows.map(|size| first_of(Kind::Jaccl, size))
        .ok_or_else(|| mistake(format!("no launcher has given this process a rank; {cure}")))
}

fn coordinator(variables: Variables<'_>, launcher: &Launcher, devices: Option<&DeviceFile>) -> Result<String> {
    if let Some((_, address)) = variables.text(&["VERBCORE_COORDINATOR"]).or(variables.text(&JACCL_COORDINATOR)) {
        return Ok(address);
    }
    // Beside an outer launcher's `RANK`, it names the host of that launcher's rank 0.
    let is_outer = variables.has("RANK") && launcher.rank.name != "RANK";
    let knows_better = match variables.number(&["WORLD_SIZE"]) {
        // A script may have set all three for this very group, which may span jobs if it is named.
        Ok(Some(size)) if size.value == launcher.size.value => launcher.is_local && !variables.has("VERBCORE_JOB"),
        _ => launcher.is_local || launcher.kind == Kind::Slurm,
    };
    // An address with no port gets ours. torchrun holds `MASTER_PORT` itself.
    if let Some((_, host)) = variables.text(&["MASTER_ADDR"]).filter(|_| !(is_outer && knows_better)) {
        return Ok(host);
    }
    if launcher.is_local {
        return Ok("127.0.0.1".into());
    }
    if let Some(host) = devices.and_then(DeviceFile::coordinator) {
        return Ok(host.into());
    }
    // Under Open MPI the step is that of its daemons, which leaves out mpirun's own node, and so rank 0's.
    let lists = ["SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST", "SLURM_NODELIST"];
    let is_open_mpi = launcher.kind != Kind::Slurm && variables.has("OMPI_COMM_WORLD_RANK");
    if let Some((name, value)) = variables.text(&lists[is_open_mpi.into()..]) {
        let expected = "a list of nodes, such as gpu[08-11],login1";
        return hostlist::first(&value).ok_or(Error::Setting { name, value, expected });
    }
    Err(mistake("the ranks do not know where to meet; set VERBCORE_COORDINATOR to rank 0's host on all".into()))
}

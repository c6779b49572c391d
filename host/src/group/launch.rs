//! Which rank this is and where the ranks meet, as a launcher's variables say.

use std::ffi::OsString;

use super::{DeviceFile, MAX_RANKS, Topology, hostlist, mistake};
use crate::{Error, Result};

/// The TCP port of a coordinator's address that names none. It is JACCL's.
pub(super) const COORDINATOR_PORT: u16 = 32323;

/// The variables in which a launcher gives the rank, the size, and how many ranks are on this host.
struct Launcher {
    rank: &'static str,
    size: &'static [&'static str],
    local_size: &'static [&'static str],
}

const OPEN_MPI_RANK: &str = "OMPI_COMM_WORLD_RANK";

/// One that runs inside another comes first.
const LAUNCHERS: [Launcher; 4] = [
    Launcher { rank: "RANK", size: &["WORLD_SIZE"], local_size: &["LOCAL_WORLD_SIZE"] },
    Launcher { rank: OPEN_MPI_RANK, size: &["OMPI_COMM_WORLD_SIZE"], local_size: &["OMPI_COMM_WORLD_LOCAL_SIZE"] },
    Launcher { rank: "PMI_RANK", size: &["PMI_SIZE"], local_size: &["MPI_LOCALNRANKS"] },
    Launcher { rank: "SLURM_PROCID", size: &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"], local_size: &[] },
];

/// What a launcher tells a rank. All but `rank` must be the same on every rank.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Launch {
    /// This rank, from 0.
    pub rank: usize,
    /// How many ranks there are: from 1 to 1,024.
    pub size: usize,
    /// `HOST[:PORT]`, where rank 0 listens. The default port is 32323.
    pub coordinator: String,
    /// Which device each rank uses towards each other. It overrides [`Options::device`](crate::Options::device).
    /// Without it, the cabling is found from the GID tables.
    pub devices: Option<DeviceFile>,
    /// By default a mesh, if the cables allow one and there are at most 64 ranks, and else a ring.
    pub topology: Option<Topology>,
}

struct Variables<F>(F);

impl<F: Fn(&str) -> Option<OsString>> Variables<F> {
    /// The first of these that is set and not empty.
    fn first(&self, names: &[&'static str]) -> Option<(&'static str, OsString)> {
        names.iter().find_map(|name| Some((*name, self.0(name).filter(|value| !value.is_empty())?)))
    }

    fn text(&self, names: &[&'static str]) -> Option<(&'static str, String)> {
        self.first(names).map(|(name, value)| (name, value.to_string_lossy().trim().into()))
    }

    fn number(&self, names: &[&'static str]) -> Result<Option<(&'static str, usize)>> {
        let Some((name, value)) = self.text(names) else { return Ok(None) };
        let number = value.parse().map_err(|_| Error::Setting { name, value, expected: "a whole number" })?;
        Ok(Some((name, number)))
    }

    fn coordinator(&self, is_local: bool) -> Result<String> {
        if let Some((_, address)) = self.text(&["VERBCORE_COORDINATOR", "JACCL_COORDINATOR", "MLX_JACCL_COORDINATOR"]) {
            return Ok(address);
        }
        // An address with no port gets ours. torchrun holds `MASTER_PORT` itself.
        if let Some((_, host)) = self.text(&["MASTER_ADDR"]) {
            return Ok(host);
        }
        // Under Open MPI the step is that of its daemons, which leaves out mpirun's own node, and so rank 0's.
        let lists = ["SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST", "SLURM_NODELIST"];
        if let Some((name, value)) = self.text(&lists[self.first(&[OPEN_MPI_RANK]).is_some().into()..]) {
            let expected = "a list of nodes, such as gpu[08-11],login1";
            return hostlist::first(&value).ok_or(Error::Setting { name, value, expected });
        }
        let unknown = "the ranks do not know where to meet; set VERBCORE_COORDINATOR to rank 0's HOST:PORT on all";
        if is_local { Ok("127.0.0.1".into()) } else { Err(mistake(unknown.into())) }
    }
}

impl Launch {
    /// A rank with no device file, and the default topology.
    pub fn new(rank: usize, size: usize, coordinator: &str) -> Self {
        Self { rank, size, coordinator: coordinator.into(), devices: None, topology: None }
    }

    /// Reads the variables of JACCL, torchrun, mpirun or Slurm, and `VERBCORE_COORDINATOR`.
    pub fn from_env() -> Result<Self> {
        Self::from_variables(|name| std::env::var_os(name))
    }

    /// The same, from variables that `lookup` gives.
    pub fn from_variables(lookup: impl Fn(&str) -> Option<OsString>) -> Result<Self> {
        let variables = Variables(lookup);
        let file = variables.first(&["JACCL_IBV_DEVICES", "MLX_IBV_DEVICES"]);
        let devices = file.map(|(_, path)| DeviceFile::read(path)).transpose()?;
        let has_size = |it: &Launcher| devices.is_some() || variables.first(it.size).is_some();
        let is_running = |it: &&Launcher| variables.first(&[it.rank]).is_some() && has_size(it);
        let launcher = LAUNCHERS.iter().find(is_running);
        let of_launcher = |names: fn(&Launcher) -> &[&'static str]| variables.number(launcher.map_or(&[], names));
        let own_rank = variables.number(&["JACCL_RANK", "MLX_RANK"])?;
        let rank = own_rank.map_or_else(|| of_launcher(|it| std::slice::from_ref(&it.rank)), |rank| Ok(Some(rank)))?;
        // With JACCL's own rank, another launcher's variables may be those of an enclosing job.
        let size = match (&devices, of_launcher(|it| it.size)?, own_rank) {
            (Some(file), Some((name, size)), None) if size != file.size() => {
                return Err(mistake(format!("{name} is {size}, but the device file has {} rows", file.size())));
            }
            (Some(file), ..) => file.size(),
            (None, Some((_, size)), _) => size,
            (None, None, Some((name, _))) => {
                let cure = "set JACCL_IBV_DEVICES to the device file, or RANK and WORLD_SIZE";
                return Err(mistake(format!("{name} is set, but the size of the group is not; {cure}")));
            }
            (None, None, None) => {
                let cure = "use mpirun, srun, torchrun or mlx.launch, set RANK and WORLD_SIZE, or try `verbcore group --local 2`";
                return Err(mistake(format!("no launcher has given this process a rank; {cure}")));
            }
        };
        if let Some((name, rank)) = rank.filter(|(_, rank)| *rank >= size) {
            return Err(mistake(format!("{name} is {rank}, but the group has {size} ranks, which count from 0")));
        }
        let is_local = size == 1 || of_launcher(|it| it.local_size)?.is_some_and(|(_, local)| local == size);
        // JACCL takes any value, even an empty one.
        let wants_ring = ["JACCL_RING", "MLX_JACCL_RING"].into_iter().any(|name| variables.0(name).is_some());
        let (rank, coordinator) = (rank.map_or(0, |(_, rank)| rank), variables.coordinator(is_local)?);
        let launch = Self { rank, size, coordinator, devices, topology: wants_ring.then_some(Topology::Ring) };
        launch.check().map(|()| launch)
    }

    pub(super) fn check(&self) -> Result<()> {
        let Self { rank, size, .. } = self;
        Err(mistake(match self.devices.as_ref().map(DeviceFile::size) {
            _ if !(1..=MAX_RANKS).contains(size) => format!("a group has from 1 to {MAX_RANKS} ranks, and not {size}"),
            _ if rank >= size => format!("there is no rank {rank} among {size}, which count from 0"),
            Some(rows) if rows != *size => format!("the group has {size} ranks, but the device file has {rows} rows"),
            _ => return Ok(()),
        }))
    }
}

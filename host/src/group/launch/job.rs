//! The name that tells one job from all others. Nothing here may depend on the rank.

use std::net::SocketAddr;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use super::launcher::{Kind, Launcher};
use super::nesting::Origin;
use crate::Result;
use crate::group::mistake;

/// Of Intel MPI, Flux, and other launchers that set `PMI_RANK`.
const PMI_JOB_VARIABLES: [&str; 4] = ["I_MPI_HYDRA_UUID", "FLUX_JOB_ID", "PMI_JOBID", "PMI_KVSNAME"];

/// Such as `SLURM_JOB_ID=7 SLURM_STEP_ID=0`. It is empty if ranks that are numbered by hand have nothing to go by.
pub(super) fn name(origin: &Origin<'_>, launcher: &Launcher, all: &[Launcher]) -> Result<String> {
    let mut parts = own_parts(origin, launcher);
    // A port that was chosen by hand is often the same in two jobs.
    if launcher.kind.is_manual() || parts.is_empty() {
        match origin.enclosing(all, |other| other.kind != launcher.kind)? {
            Some(outer) => parts.push(name(origin, &outer, &without(all, launcher))?),
            None if launcher.kind == Kind::Hydra && launcher.size.value > 1 => {
                let cause = "the launcher that set PMI_RANK gives this process nothing to tell its job from another";
                return Err(mistake(format!("{cause}; set VERBCORE_JOB to a name that only this job's ranks have")));
            }
            // mlx.launch reaches other hosts by ssh, which leaves Slurm's variables behind.
            None if launcher.kind == Kind::Jaccl => {}
            None => parts.extend(slurm_job(origin)),
        }
    }
    Ok(parts.join(" "))
}

/// The same, with the port of any numbering by hand that has as many ranks as `launcher`. No rank can tell
/// whether that is a copy of the launcher's, or whether each of the launcher's tasks has started such a group.
pub(super) fn name_with_port(origin: &Origin<'_>, launcher: &Launcher, all: &[Launcher]) -> Result<String> {
    let is_alike =
        |it: &&Launcher| it.kind.is_manual() && !launcher.kind.is_manual() && it.size.value == launcher.size.value;
    let mut parts = vec![name(origin, launcher, all)?];
    parts.extend(all.iter().filter(is_alike).flat_map(|by_hand| own_parts(origin, by_hand)));
    Ok(parts.join(" "))
}

/// The name for a group of `size` ranks that the program has numbered itself.
pub(super) fn name_around(origin: &Origin<'_>, size: usize, all: &[Launcher]) -> Result<String> {
    let by_hand = all.iter().copied().find(|launcher| launcher.size.value >= size);
    match origin.enclosing(all, |_| true)?.or(by_hand) {
        Some(launcher) => name(origin, &launcher, all),
        None => Ok(slurm_job(origin).unwrap_or_default()),
    }
}

fn without(all: &[Launcher], launcher: &Launcher) -> Vec<Launcher> {
    all.iter().copied().filter(|other| other.kind != launcher.kind).collect()
}

fn own_parts(origin: &Origin<'_>, launcher: &Launcher) -> Vec<String> {
    let settings = |names: &[&'static str]| names.iter().filter_map(|name| setting(origin, name)).collect();
    match launcher.kind {
        Kind::Jaccl => jaccl_port(origin).into_iter().chain(local_mlx_launch(origin)).collect(),
        Kind::Hydra => match hydra_proxy(origin, launcher).or_else(|| hydra_socket(origin, launcher)) {
            Some(part) => vec![part],
            None => settings(&PMI_JOB_VARIABLES),
        },
        kind => settings(kind.job_variables()),
    }
}

fn setting(origin: &Origin<'_>, name: &'static str) -> Option<String> {
    origin.variables.text(&[name]).map(|(name, value)| format!("{name}={value}"))
}

fn slurm_job(origin: &Origin<'_>) -> Option<String> {
    setting(origin, "SLURM_JOB_ID")
}

/// The host is left out, because each rank may be given the address by which it reaches rank 0.
fn jaccl_port(origin: &Origin<'_>) -> Option<String> {
    let (_, coordinator) = origin.variables.text(&super::JACCL_COORDINATOR)?;
    let port: u16 = coordinator.rsplit_once(':')?.1.parse().ok()?;
    Some(format!("JACCL_COORDINATOR=:{port}"))
}

/// mlx.launch gives all ranks one coordinator. If that is on loopback, they are all its own children.
fn local_mlx_launch(origin: &Origin<'_>) -> Option<String> {
    let (_, coordinator) = origin.variables.text(&["MLX_JACCL_COORDINATOR"])?;
    coordinator.parse().ok().filter(|address: &SocketAddr| address.ip().is_loopback())?;
    // A script's path follows its interpreter's.
    let is_script = |argument: &Vec<u8>| argument.ends_with(b"mlx.launch");
    let launch = origin.ancestors.iter().find(|process| process.arguments.iter().take(2).any(is_script))?;
    Some(format!("mlx.launch={}", launch.id))
}

/// Hydra puts no job in a variable, and after a question on `PMI_FD` it kills all ranks once the first exits.
/// But its proxy on each host has mpiexec's address among its arguments.
fn hydra_proxy(origin: &Origin<'_>, launcher: &Launcher) -> Option<String> {
    let is_proxy = |program: &Vec<u8>| program.ends_with(b"pmi_proxy");
    let proxy = origin.ancestors.iter().find(|process| process.arguments.first().is_some_and(is_proxy))?;
    match proxy.arguments.iter().skip_while(|argument| *argument != b"--control-port").nth(1) {
        Some(address) => Some(format!("mpiexec={}", String::from_utf8_lossy(address))),
        None => launcher.is_local.then(|| format!("hydra_pmi_proxy={}", proxy.id)),
    }
}

/// A PID namespace hides the proxy, but all its ranks still inherit its one socket to mpiexec.
fn hydra_socket(origin: &Origin<'_>, launcher: &Launcher) -> Option<String> {
    let descriptor = origin.variables.number(&["HYDI_CONTROL_FD"]).ok()??;
    let file = std::fs::metadata(format!("/proc/self/fd/{}", descriptor.value)).ok()?;
    (launcher.is_local && file.file_type().is_socket()).then(|| format!("hydra_socket={}", file.ino()))
}

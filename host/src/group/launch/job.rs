//! The name that tells one job from all others, and is the same on each of its ranks.

use super::launcher::{Kind, Launcher};
use super::nesting::Origin;

/// Such as `SLURM_JOB_ID=7 SLURM_STEP_ID=0`. It is empty if the launcher gives nothing to go by.
pub(super) fn name(origin: &Origin<'_>, launcher: &Launcher, all: &[Launcher]) -> String {
    let mut parts = own_parts(origin, launcher);
    // A port that was chosen by hand is often the same in two jobs.
    if launcher.kind.is_manual() || parts.is_empty() {
        // A launcher of one rank does not enclose the others.
        let encloses =
            |other: &Launcher| other.kind != launcher.kind && !other.kind.is_manual() && other.size.value > 1;
        let outer: Vec<_> = all.iter().copied().filter(encloses).collect();
        match origin.innermost(&outer) {
            Ok(Some(outer)) => parts.extend(own_parts(origin, &outer)),
            // mlx.launch reaches other hosts by ssh, which leaves Slurm's variables behind.
            _ if launcher.kind == Kind::Jaccl => {}
            _ => parts.extend(setting(origin, "SLURM_JOB_ID")),
        }
    }
    parts.join(" ")
}

fn own_parts(origin: &Origin<'_>, launcher: &Launcher) -> Vec<String> {
    match launcher.kind {
        Kind::Jaccl => Vec::from_iter(jaccl_port(origin)),
        Kind::Hydra => Vec::from_iter(hydra_proxy(origin, launcher)),
        kind => kind.job_variables().iter().filter_map(|name| setting(origin, name)).collect(),
    }
}

fn setting(origin: &Origin<'_>, name: &'static str) -> Option<String> {
    origin.variables.text(&[name]).map(|(name, value)| format!("{name}={value}"))
}

/// The host is left out, because each rank may be given the address by which it reaches rank 0.
fn jaccl_port(origin: &Origin<'_>) -> Option<String> {
    let (_, coordinator) = origin.variables.text(&super::JACCL_COORDINATOR)?;
    let port: u16 = coordinator.rsplit_once(':')?.1.parse().ok()?;
    Some(format!("JACCL_COORDINATOR=:{port}"))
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

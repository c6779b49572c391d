//! Tells apart the five ways in which a host can be unfit.

use anyhow::{Result, bail, ensure};
use verbcore::types::{Name, Transport};
use verbcore::verbs::{self, Cause};
use verbcore_linux::{Library, OpenError};

use super::rig::{Rig, table};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Kind {
    NoLibrary,
    NoDevice,
    NoPermission,
    PortDown,
    LockedMemory,
}

pub fn expect(expected: Kind, device: &str) -> Result<()> {
    let Err(error) = connect(device) else { bail!("{device} works, though {expected:?} was expected") };
    let kind = match (error.downcast_ref(), error.downcast_ref().map(verbs::Error::cause)) {
        (Some(OpenError::NoLibrary { .. }), _) => Kind::NoLibrary,
        (Some(OpenError::NoDevice { .. }), _) => Kind::NoDevice,
        (Some(OpenError::NoPermission { .. }), _) => Kind::NoPermission,
        (_, Some(Cause::PortDown(_))) => Kind::PortDown,
        (_, Some(Cause::LockedMemory { .. })) => Kind::LockedMemory,
        _ => return Err(error),
    };
    ensure!(kind == expected, "{expected:?} was expected: {error}");
    ensure!(error.to_string().lines().count() == 1, "the message is not one line: {error}");
    println!("{error}");
    Ok(())
}

fn connect(device: &str) -> Result<()> {
    let device = Library::load()?.open(&Name::new(device))?;
    let source = table(&device)?.iter().map(|entry| entry.slot).find(|slot| slot.gid.is_ipv4());
    Rig::on(device, source.unwrap_or_default())?.pair(Transport::Rc).map(drop)
}

//! The GID table as it is, and after an address has moved to another slot.

use anyhow::{Context, Result};
use verbcore::types::{Gid, Name, RoceVersion, Transport};
use verbcore::verbs::{Cause, Device};

use super::rig::{Family, PORT, Rig, table};
use crate::guest::{self, INTERFACE, eventually};

const MOVING: &str = "198.51.100.7";
const FILLER: &str = "198.51.100.200";

pub fn run() -> Result<()> {
    let rig = &mut Rig::new(Family::V4)?;
    assert_eq!(rig.device.port(PORT)?.gid_slots, 256, "Soft-RoCE's 1,024 slots are cut to those that can be used");
    let entries = table(&rig.device)?;
    for entry in &entries {
        assert_eq!((entry.slot.version, &entry.interface), (Some(RoceVersion::V2), &Some(Name::new(INTERFACE))));
        assert_eq!(entry.prefix_length, Some(if entry.slot.gid.is_ipv4() { 24 } else { 64 }), "{entry:?}");
    }
    assert_eq!(entries.len(), 3, "{entries:?}");
    moved_slot(rig)?;
    println!("GID table and moved slot: ok");
    Ok(())
}

fn slot_of(rig: &Rig, gid: Gid) -> Result<Option<u8>> {
    Ok(table(&rig.device)?.iter().find(|entry| entry.slot.gid == gid).map(|entry| entry.slot.index))
}

/// The kernel updates the table a moment after the address.
fn add(rig: &Rig, address: &str) -> Result<u8> {
    guest::ip(&format!("address add {address}/27 dev {INTERFACE}"))?;
    eventually("a new GID", || slot_of(rig, address.parse()?))
}

fn remove(rig: &Rig, address: &str) -> Result<()> {
    guest::ip(&format!("address del {address}/27 dev {INTERFACE}"))?;
    eventually("a GID to go", || Ok(slot_of(rig, address.parse()?)?.is_none().then_some(())))
}

fn moved_slot(rig: &mut Rig) -> Result<()> {
    let first = add(rig, MOVING)?;
    let chosen = rig.device.gid(PORT, first)?.context("the entry is gone")?;
    assert_eq!(chosen.prefix_length, Some(27));
    (rig.path.source, rig.path.destination) = (chosen.slot, chosen.slot.gid);

    remove(rig, MOVING)?;
    assert_eq!(rig.device.create_ah(rig.pd, &rig.path).unwrap_err().cause(), Cause::GidNotFound(chosen.slot.gid));
    assert_eq!(add(rig, FILLER)?, first);
    let second = add(rig, MOVING)?;
    // First the old slot holds another address, and then it is a hole.
    connects_from(rig, second)?;
    remove(rig, FILLER)?;
    assert_eq!(rig.device.gid(PORT, first)?, None);
    connects_from(rig, second)?;
    remove(rig, MOVING)
}

fn connects_from(rig: &mut Rig, slot: u8) -> Result<()> {
    let (one, other) = rig.pair(Transport::Rc)?;
    assert_eq!(rig.device.query_qp(one.qp)?.settings.path.source.index, slot);
    rig.transfer(one, other, slot, 5000)?;
    // A queue pair keeps its slot from being used again.
    [one, other].iter().try_for_each(|end| Ok(rig.device.destroy_qp(end.qp)?))
}

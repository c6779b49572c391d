//! Room for the GID tables of this host and of one caller.

use super::{Environment, NodeConfig};
use crate::connect::{HandshakeError, PeerId, parse_ports_and_rest};
use crate::gid::{GidError, PortTable, rank, usable};
use crate::mem::{Arena, FixedVec, Footprint};
use crate::types::{GidEntry, LinkLayer, Name, PortNumber};
use crate::verbs::Device;

const GIDS_A_PORT: usize = 16;

type Table = PortTable<heapless::Vec<GidEntry, GIDS_A_PORT>>;

/// The bytes of a call's body, with its local rank, if every name is as long as it can be.
pub(super) const fn longest_body(ports: u8) -> usize {
    2 + ports as usize * (86 + GIDS_A_PORT * 83) + size_of::<u16>()
}

/// Each table that counts comes before `count`.
pub(super) struct Tables<'s> {
    tables: FixedVec<'s, Table>,
    /// The index of the device that has each port.
    devices: FixedVec<'s, usize>,
    count: usize,
}

impl<'s> Tables<'s> {
    pub const fn footprint(ports: u8) -> Footprint {
        Footprint::of::<Table>(ports as usize).and(Footprint::of::<usize>(ports as usize))
    }

    pub fn new(arena: &mut Arena<'s>, ports: u8) -> Self {
        let (mut tables, mut devices) = (arena.vec(ports.into()), arena.vec(ports.into()));
        let blank = Table::new(Name::default(), PortNumber::FIRST, LinkLayer::Ethernet, heapless::Vec::new());
        while tables.push(blank.clone()).is_ok() {}
        devices.grow_to(ports.into(), 0);
        Self { tables, devices, count: 0 }
    }

    pub fn ports(&self) -> &[Table] {
        &self.tables[..self.count]
    }

    pub fn device_of(&self, port: usize) -> usize {
        self.devices[port]
    }

    fn push(&mut self, table: Table, device: usize) {
        if self.count < self.tables.len() {
            (self.tables[self.count], self.devices[self.count]) = (table, device);
            self.count += 1;
        }
    }

    /// Slots move when a link flaps, so each attempt reads them again. A port that fails is left out.
    pub fn read(
        &mut self,
        environment: &mut dyn Environment,
        config: &NodeConfig,
        peer: PeerId,
    ) -> Result<(), GidError> {
        self.count = 0;
        let mut unusable = None;
        for index in 0..config.devices.into() {
            if !environment.reaches(index, peer) {
                continue;
            }
            let device = environment.device(index);
            for table in (1..=device.info().ports).filter_map(|number| describe(device, PortNumber(number), config)) {
                match rank(core::slice::from_ref(&table), None, &config.gid_filter) {
                    Ok(_) => {
                        self.push(Table { gids: usable(&table, &config.gid_filter).cloned().collect(), ..table }, index)
                    }
                    Err(error) => unusable = Some(error),
                }
            }
        }
        unusable.filter(|_| self.count == 0).map_or(Ok(()), Err)
    }

    /// Returns what follows the ports.
    pub fn parse<'a>(&mut self, body: &'a [u8]) -> Result<&'a [u8], HandshakeError> {
        self.count = 0;
        let append = |gids: &mut heapless::Vec<_, _>, entry| drop(gids.push(entry));
        parse_ports_and_rest(body, append, |table| self.push(table, 0))
    }
}

fn describe(device: &dyn Device, number: PortNumber, config: &NodeConfig) -> Option<Table> {
    let (info, port) = (device.info(), device.port(number).ok()?);
    let mut table = Table::of(info.name, info.node_guid, number, &port, heapless::Vec::new());
    for entry in (0..=u8::MAX).take(port.gid_slots.into()).filter_map(|index| device.gid(number, index).ok()?) {
        if let Err(entry) = table.gids.push(entry) {
            // An entry that the filter names must not be crowded out by ones that it excludes.
            let is_usable = |known: &GidEntry| usable(&table, &config.gid_filter).any(|usable| usable == known);
            if let Some(place) = table.gids.iter().position(|known| !is_usable(known)) {
                table.gids[place] = entry;
            }
        }
    }
    Some(table)
}

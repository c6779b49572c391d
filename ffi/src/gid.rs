//! The GID policy.

use core::ffi::{c_char, c_void};

use verbcore_core::gid::{Family, Filter, PortTable, rank};
use verbcore_core::types::{GidEntry, Name, PortNumber};

use crate::boundary::{Call, Outcome, Storage, enter, verbcore_error, verbcore_result};
use crate::values::address::{VERSIONS, verbcore_cidr, verbcore_gid_slot};
use crate::values::given;
use crate::values::port::{verbcore_gid_entry, verbcore_port};

type Table = PortTable<&'static [GidEntry]>;

/// A GID of the form ::ffff:a.b.c.d.
pub const VERBCORE_FAMILY_IPV4: u8 = 4;
/// Any other GID.
pub const VERBCORE_FAMILY_IPV6: u8 = 6;
codes!(FAMILIES: Family, "family is not a VERBCORE_FAMILY_*"; VERBCORE_FAMILY_IPV4 = Ipv4, VERBCORE_FAMILY_IPV6 = Ipv6);

/// Narrows the policy's choice among the local entries, which is rarely needed. An entry must match every
/// field that is not 0. NULL admits all.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct verbcore_gid_filter {
    /// This struct's sizeof, which `VERBCORE_INIT` sets.
    pub size: usize,
    /// A device, a port or an interface in any letter case, or a list of them: "mlx5_0,mlx5_1:1,eth4".
    pub device: *const c_char,
    /// The network interface's name.
    pub netdev: *const c_char,
    /// The address must be in it.
    pub subnet: verbcore_cidr,
    /// The port's number.
    pub port: u8,
    /// If not 0, only the GID index `index`.
    pub has_index: u8,
    /// Read only with `has_index`, because 0 is an index too.
    pub index: u8,
    /// A `VERBCORE_ROCE_*`.
    pub version: u8,
    /// A `VERBCORE_FAMILY_*`.
    pub family: u8,
}
growing!(verbcore_gid_filter: family);

/// A port and its GID table.
#[repr(C)]
pub struct verbcore_port_table {
    /// The device's name.
    pub device: *const c_char,
    /// The device's, or 0 if it is not known.
    pub node_guid: u64,
    /// Its state, from `verbcore_device_query_port`.
    pub port: *const verbcore_port,
    /// In any order. Empty slots may be listed or not.
    pub entries: *const verbcore_gid_entry,
    /// How many `entries` there are.
    pub entry_count: usize,
    /// Which of the device's ports this is.
    pub number: u8,
    /// Zeros. A later release may give them a meaning.
    pub reserved: [u8; 7],
}

/// Two entries that can reach each other, as far as tables show.
#[repr(C)]
pub struct verbcore_gid_pair {
    /// An index into the local tables.
    pub local_table: usize,
    /// An index into the peer's. This and `peer` are 0 if those were not given.
    pub peer_table: usize,
    /// The address to send from.
    pub local: verbcore_gid_slot,
    /// The address to send to.
    pub peer: verbcore_gid_slot,
    /// Zeros. A later release may give them a meaning.
    pub reserved: [u8; 4],
}

impl verbcore_gid_filter {
    pub fn read(call: Call<'_>, pointer: *const Self) -> Outcome<Filter> {
        let (own, mut filter) = (call.growing_or_blank(pointer, "filter")?, Filter::default());
        if let Some(names) = call.optional_text(own.device, "filter->device")? {
            // A driver may give its device any name, even one that is no list.
            filter.devices = names.parse().ok();
            filter.device = filter.devices.is_none().then(|| Name::new(names));
        }
        filter.interface = call.optional_text(own.netdev, "filter->netdev")?.map(Name::new);
        (filter.port, filter.index) = (given(own.port).map(PortNumber), given(own.has_index).map(|_| own.index));
        filter.subnet = call.check(own.subnet.convert())?;
        filter.version = call.check(VERSIONS.optional(own.version))?;
        filter.family = call.check(FAMILIES.optional(own.family))?;
        Ok(filter)
    }
}

fn convert(call: Call<'_>, storage: &mut Storage<'_>, tables: &[verbcore_port_table]) -> Outcome<&'static mut [Table]> {
    storage.list_of(tables.len(), |storage, index| {
        let own = &tables[index];
        let entries = call.list(own.entries, own.entry_count, "a table's entries")?;
        let entries = storage.list_of(entries.len(), |_, index| call.check(entries[index].convert()))?;
        let port = call.check(call.growing(own.port, "a table's port")?.convert())?;
        let device = Name::new(call.text(own.device, "a table's device")?);
        Ok(Table::of(device, own.node_guid, PortNumber(own.number), &port, entries))
    })
}

/// The bytes that `verbcore_gid_rank` needs, for this many tables and entries at both ends together.
///
/// Ownership: it keeps nothing. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn verbcore_gid_storage_size(tables: usize, entries: usize) -> usize {
    let paddings = Storage::room_for::<GidEntry>(0).saturating_mul(tables);
    Storage::total(&[
        Storage::room_for::<Table>(tables),
        Storage::room_for::<Table>(0),
        Storage::room_for::<GidEntry>(entries),
        paddings,
    ])
}

/// Orders the pairs of a local entry and a peer's entry that could work, best first. Two ends that hold the
/// same tables choose the same pair. If `peer` is NULL, it ranks the local entries alone.
///
/// `count` gets how many it stored. With no pair at all it fails, and says why. Each end may list 4,096
/// entries.
///
/// Ownership: it uses the storage only during the call. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_gid_rank(
    storage: *mut c_void,
    storage_size: usize,
    local: *const verbcore_port_table,
    local_count: usize,
    peer: *const verbcore_port_table,
    peer_count: usize,
    filter: *const verbcore_gid_filter,
    pairs: *mut verbcore_gid_pair,
    capacity: usize,
    count: *mut usize,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (local, theirs) = (call.list(local, local_count, "local")?, call.list(peer, peer_count, "peer")?);
        let (places, count) = (call.out_list(pairs, capacity, "pairs")?, call.out(count, "count")?);
        let entries = local.iter().chain(theirs).fold(0, |sum: usize, table| sum.saturating_add(table.entry_count));
        let storage =
            &mut call.storage(storage, storage_size, verbcore_gid_storage_size(local_count + peer_count, entries))?;
        let (local, theirs) = (convert(call, storage, local)?, convert(call, storage, theirs)?);
        let filter = verbcore_gid_filter::read(call, filter)?;
        let ranking = call.check(rank(local, (!peer.is_null()).then_some(theirs), &filter))?;
        let stored = places.iter_mut().zip(ranking.pairs()).map(|(place, pair)| {
            let (peer_table, peer) = pair.peer.map(|peer| (peer.port, peer.slot.into())).unwrap_or_default();
            place.write(verbcore_gid_pair {
                local_table: pair.local.port,
                peer_table,
                local: pair.local.slot.into(),
                peer,
                reserved: [0; 4],
            });
        });
        count.put(stored.count());
        Ok(())
    })
}

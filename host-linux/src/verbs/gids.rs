//! Reads GID tables, with each entry's type, interface and prefix length.

#![allow(unsafe_code)]

use std::cell::{Cell, OnceCell};
use std::fs;
use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use if_addrs::{IfAddr, Interface};
use verbcore_core::ibv::sys::{ibv_context, ibv_gid_entry};
use verbcore_core::types::{Gid, GidEntry, Name, PortNumber, RoceVersion};

use super::symbols::{QueryGid, QueryGidTable};
use super::{sys, sysfs};

const IBV_GID_TYPE_ROCE_V1: u32 = 1;
const IBV_GID_TYPE_ROCE_V2: u32 = 2;

/// More entries than a device's ports have in use. A longer table is read slot by slot.
const MOST_ENTRIES: usize = 1024;
/// A reader that pauses for longer between two slots gets a new look at the table.
const LONGEST_PAUSE: Duration = Duration::from_millis(10);

/// libibverbs' calls on one context.
#[derive(Clone, Copy)]
pub(super) struct Queries {
    pub slot: QueryGid,
    pub table: Option<QueryGidTable>,
    pub context: NonNull<ibv_context>,
}

pub(super) struct GidTables {
    queries: Option<Queries>,
    /// The device's folder in sysfs.
    pub folder: PathBuf,
    scan: Cell<Option<Scan>>,
}

/// What a reader shares while it goes through a port's slots in order. Most of the 255 are empty, and each would cost
/// a system call.
struct Scan {
    /// The slot that goes on with it, and until when.
    next: (PortNumber, u8),
    expires: Instant,
    /// The entries in use, if the library gave them at once.
    table: Option<Vec<ibv_gid_entry>>,
    addresses: OnceCell<Vec<Interface>>,
}

// SAFETY: a libibverbs context belongs to no thread.
unsafe impl Send for GidTables {}

impl GidTables {
    /// # Safety
    ///
    /// The context is of the functions' library, and is open whenever an entry is read.
    pub unsafe fn new(queries: Option<Queries>, folder: PathBuf) -> Self {
        Self { queries, folder, scan: Cell::new(None) }
    }

    pub fn entry(&self, port: PortNumber, index: u8) -> Option<GidEntry> {
        let now = Instant::now();
        let scan = self.scan.take().filter(|scan| scan.next == (port, index));
        let is_in_order = index == 0 || scan.is_some();
        let scan = scan.filter(|scan| now < scan.expires).unwrap_or_else(|| {
            let table = if is_in_order { self.table() } else { None };
            Scan { next: (port, index), expires: now, table, addresses: OnceCell::new() }
        });
        let entry = match &scan.table {
            Some(table) => {
                let raw = table.iter().find(|raw| (raw.port_num, raw.gid_index) == (port.0.into(), index.into()));
                raw.map(|raw| from_library(index, raw)).filter(is_filled)
            }
            None => self.bare_entry(port, index),
        };
        let entry = entry.map(|mut entry| {
            let addresses = || scan.addresses.get_or_init(|| if_addrs::get_if_addrs().unwrap_or_default());
            entry.prefix_length =
                entry.interface.as_ref().and_then(|name| prefix_length(addresses(), name, entry.slot.gid));
            entry.interface = entry.interface.or_else(|| sysfs::ipoib_interface(&self.folder, port));
            entry
        });
        let expires = Instant::now() + LONGEST_PAUSE;
        self.scan.set(index.checked_add(1).map(|next| Scan { next: (port, next), expires, ..scan }));
        entry
    }

    /// With no prefix length, and no IPoIB interface.
    pub fn bare_entry(&self, port: PortNumber, index: u8) -> Option<GidEntry> {
        match self.queries {
            Some(Queries { slot: query, context, .. }) => {
                let (mut raw, size) = (ibv_gid_entry::default(), size_of::<ibv_gid_entry>());
                // SAFETY: the context is open, and `raw` has the size that is passed.
                let code = unsafe { query(context.as_ptr(), port.0.into(), index.into(), &raw mut raw, 0, size) };
                (code == 0).then(|| from_library(index, &raw))
            }
            None => from_sysfs(&self.folder.join(format!("ports/{port}")), index),
        }
        .filter(is_filled)
    }

    fn table(&self) -> Option<Vec<ibv_gid_entry>> {
        let Queries { table: query, context, .. } = self.queries?;
        let mut table = vec![ibv_gid_entry::default(); MOST_ENTRIES];
        // SAFETY: the context is open, and there is room for that many entries of that size.
        let count = unsafe { query?(context.as_ptr(), table.as_mut_ptr(), table.len(), 0, size_of::<ibv_gid_entry>()) };
        table.truncate(count.try_into().ok()?);
        Some(table)
    }
}

fn is_filled(entry: &GidEntry) -> bool {
    entry.slot.gid != Gid::default()
}

fn from_library(index: u8, raw: &ibv_gid_entry) -> GidEntry {
    let mut entry = GidEntry::new(index, Gid::new(raw.gid.raw));
    entry.slot.version = match raw.gid_type {
        IBV_GID_TYPE_ROCE_V1 => Some(RoceVersion::V1),
        IBV_GID_TYPE_ROCE_V2 => Some(RoceVersion::V2),
        _ => None,
    };
    entry.interface = sys::interface_name(raw.ndev_ifindex);
    entry
}

/// The attributes of an empty slot cannot be read, and old kernels have none.
fn from_sysfs(port: &Path, index: u8) -> Option<GidEntry> {
    let read = |file: &str| fs::read_to_string(port.join(file)).ok().map(|text| text.trim().to_owned());
    let mut entry = GidEntry::new(index, read(&format!("gids/{index}"))?.parse::<Ipv6Addr>().ok()?.into());
    entry.slot.version = match read(&format!("gid_attrs/types/{index}")).as_deref() {
        Some("RoCE v2") => Some(RoceVersion::V2),
        Some("IB/RoCE v1") if read("link_layer").as_deref() == Some("Ethernet") => Some(RoceVersion::V1),
        _ => None,
    };
    entry.interface = read(&format!("gid_attrs/ndevs/{index}")).as_deref().map(Name::new);
    Some(entry)
}

fn prefix_length(addresses: &[Interface], interface: &Name, gid: Gid) -> Option<u8> {
    // An IPv4 address may carry a label, such as eth0:1.
    let on_interface = |name: &str| name.split(':').next() == Some(interface.as_str());
    Some(match &addresses.iter().find(|address| address.ip() == gid.to_ip() && on_interface(&address.name))?.addr {
        IfAddr::V4(address) => address.prefixlen,
        IfAddr::V6(address) => address.prefixlen,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tables(test: &str, files: &[(&str, &str)]) -> GidTables {
        let folder = std::env::temp_dir().join(format!("verbcore-{test}-{}", std::process::id()));
        for (file, text) in files {
            let path = folder.join("ports/1").join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        GidTables { queries: None, folder, scan: Cell::new(None) }
    }

    #[test]
    fn sysfs_gives_types_interfaces_prefixes_and_holes() {
        let loopback = "0000:0000:0000:0000:0000:ffff:7f00:0001";
        let tables = tables(
            "roce",
            &[
                ("link_layer", "Ethernet"),
                ("gids/0", "0000:0000:0000:0000:0000:0000:0000:0000"),
                ("gids/2", loopback),
                ("gid_attrs/types/2", "IB/RoCE v1"),
                ("gids/3", loopback),
                ("gid_attrs/types/3", "RoCE v2"),
                ("gid_attrs/ndevs/3", "lo"),
            ],
        );
        let entries = [0, 1, 2, 3].map(|index| tables.entry(PortNumber::FIRST, index));
        fs::remove_dir_all(&tables.folder).unwrap();
        let [None, None, Some(v1), Some(v2)] = entries else { panic!("{entries:?}") };
        assert_eq!((v1.slot.version, v1.interface, v1.prefix_length), (Some(RoceVersion::V1), None, None));
        assert_eq!(
            (v2.slot.version, v2.interface, v2.prefix_length),
            (Some(RoceVersion::V2), Some(Name::new("lo")), Some(8))
        );
        assert_eq!((v2.slot.index, v2.slot.gid), (3, "127.0.0.1".parse().unwrap()));
    }

    #[test]
    fn an_infiniband_entry_has_no_roce_version() {
        let gid = "fe80:0000:0000:0000:0002:c903:0001:0001";
        let tables =
            tables("ib", &[("link_layer", "InfiniBand"), ("gids/0", gid), ("gid_attrs/types/0", "IB/RoCE v1")]);
        let entry = tables.entry(PortNumber::FIRST, 0);
        fs::remove_dir_all(&tables.folder).unwrap();
        assert_eq!(entry, Some(GidEntry::new(0, gid.parse().unwrap())));
    }

    #[test]
    fn an_infiniband_port_has_its_ipoib_interface_and_the_kernels_rate() {
        let tables = tables(
            "ipoib",
            &[
                ("link_layer", "InfiniBand"),
                ("rate", "800 Gb/sec (4X XDR)"),
                ("gids/0", "fe80::2:c903:1:1"),
                ("../../device/net/ib0/dev_port", "1"),
                ("../../device/net/ib1/dev_port", "0"),
                ("../../device/net/ib1.8001/dev_port", "0"),
            ],
        );
        let entry = tables.entry(PortNumber::FIRST, 0).unwrap();
        let rates = [1, 2].map(|port| sysfs::rate(&tables.folder, PortNumber(port)).map(|rate| rate.megabits()));
        fs::remove_dir_all(&tables.folder).unwrap();
        assert_eq!((entry.interface, rates), (Some(Name::new("ib1")), [Some(800_000), None]));
    }
}

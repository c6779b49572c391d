//! One port, as NCCL sees it.

use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use verbcore::internal::LazyReactor;
use verbcore::types::LinkRate;
use verbcore::{DeviceChoice, Options, PortInfo};

use super::variables::Item;

/// In Mbit/s. NCCL assumes the same of a socket whose speed it cannot read.
const UNKNOWN_SPEED: u32 = 10_000;

pub struct Adapter {
    pub name: &'static CStr,
    pub pci_path: Option<&'static CStr>,
    pub guid: u64,
    pub port: u8,
    /// In Mbit/s.
    pub speed: u32,
    pub rail: Option<i16>,
    pub plane: Option<i16>,
    /// They open this port and no other.
    pub(super) options: Options,
    /// NCCL gives each GPU a proxy thread and the nearest port, so threads seldom meet at its lock. One for each
    /// communicator would open the port again, which a fixed UDP port or raw Ethernet does not allow.
    pub(super) reactor: LazyReactor,
}

impl Adapter {
    pub(super) fn new(port: &PortInfo, item: &Item, options: Options) -> Self {
        let folder = matches!(options.device, DeviceChoice::Named(_))
            .then(|| Path::new("/sys/class/infiniband").join(port.device.as_str()));
        let device = folder.and_then(|folder| folder.join("device").canonicalize().ok());
        Self {
            name: for_good(name(port.device.as_str(), port.number.0).as_bytes()),
            pci_path: device.map(|path| for_good(path.as_os_str().as_bytes())),
            // NCCL takes ports with one GUID and one number for the same.
            guid: port.node_guid.unwrap_or_else(|| crc32fast::hash(port.device.as_str().as_bytes()).into()),
            port: port.number.0,
            speed: port.rate.map_or(UNKNOWN_SPEED, LinkRate::megabits),
            rail: item.rail,
            plane: item.plane,
            options,
            reactor: LazyReactor::default(),
        }
    }
}

/// NCCL's topology has one node for each name, so a second port under its device's name would hide the first.
fn name(device: &str, port: u8) -> String {
    if port == 1 { device.into() } else { format!("{device}:{port}") }
}

/// NCCL keeps these pointers and never says for how long. Each text is stored once.
fn for_good(text: &[u8]) -> &'static CStr {
    static TEXTS: Mutex<Vec<&'static CStr>> = Mutex::new(Vec::new());
    let mut texts = TEXTS.lock().unwrap_or_else(PoisonError::into_inner);
    texts.iter().copied().find(|known| known.to_bytes() == text).unwrap_or_else(|| {
        let new = Box::leak(CString::new(text).unwrap_or_default().into_boxed_c_str());
        texts.push(new);
        new
    })
}

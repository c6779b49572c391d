//! One port, as NCCL sees it.

use std::ffi::{CStr, CString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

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
}

impl Adapter {
    pub(super) fn new(port: &PortInfo, item: &Item, options: Options) -> Self {
        let folder = matches!(options.device, DeviceChoice::Named(_))
            .then(|| Path::new("/sys/class/infiniband").join(port.device.as_str()));
        let rate =
            folder.as_ref().and_then(|it| fs::read_to_string(it.join(format!("ports/{}/rate", port.number))).ok());
        let device = folder.and_then(|folder| folder.join("device").canonicalize().ok());
        Self {
            name: for_good(name(port.device.as_str(), port.number.0).as_bytes()),
            pci_path: device.map(|path| for_good(path.as_os_str().as_bytes())),
            // NCCL takes ports with one GUID and one number for the same.
            guid: port.node_guid.unwrap_or_else(|| crc32fast::hash(port.device.as_str().as_bytes()).into()),
            port: port.number.0,
            speed: rate.as_deref().and_then(speed).unwrap_or(UNKNOWN_SPEED),
            rail: item.rail,
            plane: item.plane,
            options,
        }
    }
}

/// NCCL's topology has one node for each name, so a second port under its device's name would hide the first.
fn name(device: &str, port: u8) -> String {
    if port == 1 { device.into() } else { format!("{device}:{port}") }
}

/// From the kernel's words, such as `100 Gb/sec (4X EDR)`.
fn speed(rate: &str) -> Option<u32> {
    let gigabits: f32 = rate.split_once(" Gb/sec")?.0.parse().ok()?;
    Some((gigabits * 1000.0) as u32).filter(|speed| *speed > 0)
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

#[cfg(test)]
mod tests {
    #[test]
    fn a_rate_is_read_in_megabits() {
        let rates = ["400 Gb/sec (4X NDR)\n", "2.5 Gb/sec (1X SDR)\n", "0 Gb/sec", "invalid"];
        assert_eq!(rates.map(super::speed), [Some(400_000), Some(2500), None, None]);
    }
}

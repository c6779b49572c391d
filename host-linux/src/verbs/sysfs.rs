//! What sysfs says of a port, and libibverbs does not.

use std::fs;
use std::path::Path;

use verbcore_core::types::{LinkRate, Name, PortNumber};

fn read(path: &Path) -> Option<String> {
    fs::read_to_string(path).ok().map(|text| text.trim().to_owned())
}

/// From the kernel's words, such as `800 Gb/sec (4X XDR)`.
pub(super) fn rate(device: &Path, port: PortNumber) -> Option<LinkRate> {
    let gigabits: f64 = read(&device.join(format!("ports/{port}/rate")))?.split_once(" Gb/sec")?.0.parse().ok()?;
    LinkRate::from_megabits((gigabits * 1000.0) as u32)
}

/// The IPoIB interface of an InfiniBand port, such as `ib0`, which its GID table does not name.
pub(super) fn ipoib_interface(device: &Path, port: PortNumber) -> Option<Name> {
    if read(&device.join(format!("ports/{port}/link_layer")))? != "InfiniBand" {
        return None;
    }
    let from_zero = port.0.checked_sub(1)?.to_string();
    let interfaces = fs::read_dir(device.join("device/net")).ok()?.flatten();
    let of_port = interfaces.filter(|entry| read(&entry.path().join("dev_port")).as_ref() == Some(&from_zero));
    // A partition's interface, such as `ib0.8001`, sorts after its parent.
    of_port.map(|entry| Name::new(&entry.file_name().to_string_lossy())).min()
}

/// From words such as `0x1414`.
pub(super) fn pci_vendor(device: &Path) -> Option<u32> {
    u32::from_str_radix(read(&device.join("device/vendor"))?.strip_prefix("0x")?, 16).ok()
}

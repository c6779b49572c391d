//! The list of devices, which has one, and the calls that need no open device.

use std::ffi::{OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;

use crate::abi::objects::Device;
use crate::boundary::{Code, Failure, Ptr, Result, call};
use crate::process::settings;

const IBV_NODE_CA: c_int = 1;
const IBV_TRANSPORT_IB: c_int = 0;
const IBV_FORK_UNNEEDED: c_int = 2;

type List = [Ptr<Device>; 2];

pub fn to_chars<const N: usize>(text: &str) -> [c_char; N] {
    std::array::from_fn(|index| text.as_bytes().get(index).filter(|_| index < N - 1).map_or(0, |byte| *byte as c_char))
}

pub fn the_device() -> Result<Ptr<Device>> {
    static DEVICE: OnceLock<Device> = OnceLock::new();
    let name = &settings()?.name;
    Ok(Ptr::to(DEVICE.get_or_init(|| Device {
        _ops: [0; 2],
        node_type: IBV_NODE_CA,
        transport_type: IBV_TRANSPORT_IB,
        name: to_chars(name),
        dev_name: to_chars("uverbs0"),
        dev_path: to_chars("/sys/class/infiniband_verbs/uverbs0"),
        ibdev_path: to_chars(&format!("/sys/class/infiniband/{name}")),
        provider: [0; 16],
    })))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_list(count: Ptr<c_int>) -> Ptr<List> {
    call("ibv_get_device_list", || {
        let device = the_device();
        _ = count.write(device.is_ok().into());
        Ok(Ptr::new([device?, Ptr::NULL]))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_free_device_list(list: Ptr<List>) {
    list.free();
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_name(device: Ptr<Device>) -> Ptr<c_char> {
    call("ibv_get_device_name", || Ok(Ptr::to(&device.get()?.name).cast()))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_guid(_: Ptr<Device>) -> u64 {
    settings().map_or(0, |settings| settings.site.guid().to_be())
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_index(_: Ptr<Device>) -> c_int {
    0
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_sysfs_path() -> Ptr<c_char> {
    Ptr::of_text(c"/sys")
}

/// Returns the length of the file's text, without its last line feed.
#[unsafe(no_mangle)]
extern "C" fn ibv_read_sysfs_file(folder: Ptr<c_char>, file: Ptr<c_char>, into: Ptr<u8>, size: usize) -> c_int {
    call("ibv_read_sysfs_file", || {
        let [folder, file] =
            [folder, file].map(|text| Path::new(OsStr::from_bytes(text.text().unwrap_or(c"").to_bytes())));
        let bytes = std::fs::read(folder.join(file))
            .map_err(|error| Failure::usual(error.raw_os_error().unwrap_or(libc::EIO)))?;
        let text = bytes.strip_suffix(b"\n").unwrap_or(&bytes);
        if text.len() >= size {
            return Err(Failure::new(libc::EOVERFLOW, "the buffer is too short for the file"));
        }
        text.iter().chain(&[0]).enumerate().try_for_each(|(index, byte)| into.write_at(index, *byte))?;
        Ok(text.len() as c_int)
    })
}

/// No page is pinned, so `fork` needs no care.
#[unsafe(no_mangle)]
extern "C" fn ibv_is_fork_initialized() -> c_int {
    IBV_FORK_UNNEEDED
}

#[unsafe(no_mangle)]
extern "C" fn ibv_fork_init() -> Code {
    Code(0)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_dontfork_range(_: Ptr<u8>, _: usize) -> Code {
    Code(0)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_dofork_range(_: Ptr<u8>, _: usize) -> Code {
    Code(0)
}

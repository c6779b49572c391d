//! `ncclNetProperties` in each version.

use std::ffi::{CStr, c_char, c_int};

use super::memory::pointer_support;
use super::{Out, enter, required};
use crate::failure::Status;
use crate::link::MOST_PARTS;
use crate::network::Adapter;
use crate::plugin;

/// `NCCL_NET_ID_UNDEF`.
const NO_ID: i16 = -1;
/// Descriptors run out first.
const MOST_COMMS: c_int = 1 << 16;
/// NCCL cuts a longer transfer into pieces. It assumes the same of version 8.
const LONGEST_TRANSFER: usize = 1 << 30;

pub trait Properties {
    fn of(adapter: &Adapter, device: c_int) -> Self;
}

/// The fields that every version starts with.
#[repr(C)]
struct Card {
    name: *const c_char,
    pci_path: *const c_char,
    guid: u64,
    ptr_support: c_int,
    reg_is_global: c_int,
}

/// Those that follow, after `forceFlush` if there is one.
#[repr(C)]
struct Link {
    speed: c_int,
    port: c_int,
    latency: f32,
    max_comms: c_int,
    max_recvs: c_int,
    net_device_type: c_int,
    net_device_version: c_int,
}

#[repr(C)]
pub struct V8 {
    card: Card,
    link: Link,
}

/// It is version 10's too. `MERGED` is how many devices a virtual one can have.
#[repr(C)]
pub struct V9<const MERGED: usize = 4> {
    card: Card,
    force_flush: c_int,
    link: Link,
    ndevs: c_int,
    devs: [c_int; MERGED],
    max_p2p_bytes: usize,
    max_coll_bytes: usize,
}

#[repr(C)]
pub struct V11 {
    earlier: V9,
    max_multi_request_size: c_int,
}

#[repr(C)]
pub struct V12 {
    earlier: V9<8>,
    max_multi_request_size: c_int,
    rail_id: i16,
    plane_id: i16,
}

impl Properties for V8 {
    fn of(adapter: &Adapter, _: c_int) -> Self {
        let card = Card {
            name: adapter.name.as_ptr(),
            pci_path: adapter.pci_path.map_or(std::ptr::null(), CStr::as_ptr),
            guid: adapter.guid,
            ptr_support: pointer_support(adapter.nic.settings.abilities),
            // Bytes that one connection has registered cost the next nothing.
            reg_is_global: 1,
        };
        let link = Link {
            speed: adapter.speed.try_into().unwrap_or(c_int::MAX),
            port: adapter.port.into(),
            // NCCL then uses its own estimate.
            latency: 0.0,
            max_comms: MOST_COMMS,
            max_recvs: MOST_PARTS as c_int,
            // `NCCL_NET_DEVICE_HOST`, which has no version.
            net_device_type: 0,
            net_device_version: 0,
        };
        Self { card, link }
    }
}

impl<const MERGED: usize> Properties for V9<MERGED> {
    fn of(adapter: &Adapter, device: c_int) -> Self {
        let (V8 { card, link }, mut devs) = (V8::of(adapter, device), [0; MERGED]);
        devs[0] = device;
        let (max_p2p_bytes, max_coll_bytes) = (LONGEST_TRANSFER, LONGEST_TRANSFER);
        Self { card, force_flush: 0, link, ndevs: 1, devs, max_p2p_bytes, max_coll_bytes }
    }
}

impl Properties for V11 {
    fn of(adapter: &Adapter, device: c_int) -> Self {
        Self { earlier: V9::of(adapter, device), max_multi_request_size: 1 }
    }
}

impl Properties for V12 {
    fn of(adapter: &Adapter, device: c_int) -> Self {
        let (rail_id, plane_id) = (adapter.rail.unwrap_or(NO_ID), adapter.plane.unwrap_or(NO_ID));
        Self { earlier: V9::of(adapter, device), max_multi_request_size: 1, rail_id, plane_id }
    }
}

pub extern "C" fn devices(count: Out<'_, c_int>) -> Status {
    enter("devices", || {
        *required(count, "ndev")?.write(0) = plugin::network()?.adapters.len() as c_int;
        Ok(())
    })
}

pub extern "C" fn get_properties<P: Properties>(device: c_int, properties: Out<'_, P>) -> Status {
    enter("getProperties", || {
        required(properties, "props")?.write(P::of(plugin::network()?.adapter(device)?, device));
        Ok(())
    })
}

//! librdmacm's functions.

#![allow(unsafe_code)]

mod address_info;
mod connect;
mod devices;
mod endpoint;
mod events;
mod id;
mod multicast;
mod queues;

use verbcore::Device;

use crate::boundary::Result;
use crate::ids::Ids;
use crate::process::process;

fn with_ids<T>(work: impl FnOnce(&mut Ids, &mut dyn Device) -> Result<T>) -> Result<T> {
    process()?.call(|registry, device| work(&mut registry.ids, device))
}

//! A [`Device`](crate::verbs::Device) over libibverbs: an RDMA NIC, Soft-RoCE or Thunderbolt.
//!
//! This module knows the C interface and no operating system. A shim finds the library's
//! [`Functions`], opens a device into a [`Driver`], and implements [`Shim`] for the rest.
//!
//! # What differs from the software device
//!
//! - A region cannot be deregistered while a receive, READ or atomic names it. Some drivers, mlx5
//!   among them, get small messages inside the completion and copy them out while polling, without
//!   a look at the key. That would write to memory which had been given back.
//! - For the same reason, such a driver takes no receive into memory that the processor cannot touch.
//! - Destroying or resetting a queue pair also drops its completions that were not yet polled.
//! - There are no alternate paths, no management queue pair, and no UDP port but 4791.

mod address;
mod config;
mod device;
mod events;
mod failure;
mod objects;
mod pending;
mod poll;
mod post;
mod probe;
mod provider;
mod qp_verbs;
mod raw;
mod regions;
mod requests;
mod shim;
/// C's layouts.
pub mod sys;
mod tables;

pub use config::{IbvConfig, Limits};
pub use device::IbvDevice;
pub use provider::Provider;
pub use raw::{DeviceList, Driver, Functions};
pub use shim::{Errno, Shim};

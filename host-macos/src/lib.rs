//! RDMA over Thunderbolt. Programs use the `verbcore` crate, which picks it by itself.
//! This crate has no stable API: any release may change it.
//!
//! It builds on any Unix, where it can load another library with Apple's interface. It has been
//! tested only against such an emulator, and never on a Mac.

mod abi;
mod device;
mod error;
mod hardware;
mod interface;
mod lease;
mod library;
mod refusal;
mod switch;
mod sys;

pub use device::ThunderboltDevice;
pub use error::OpenError;
pub use library::Library;

/// Apple silicon's page size. A region must start at a multiple of it.
pub const REGION_ALIGNMENT: usize = 16 << 10;

/// Whether these bytes cross a multiple of 4 GiB, which a region must not. The driver keeps only
/// 32 bits of an address, and would put data 4 GiB too low without an error.
pub const fn crosses_boundary(start: usize, length: usize) -> bool {
    length > 0 && (start as u64) >> 32 != (start as u64).saturating_add(length as u64 - 1) >> 32
}

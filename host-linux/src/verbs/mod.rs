//! RDMA devices through rdma-core's libibverbs.

mod device;
mod error;
mod gids;
mod library;
#[cfg(feature = "rdma-sys")]
mod linked;
mod shim;
mod symbols;
mod sys;
mod sysfs;

pub use device::VerbsDevice;
pub use error::OpenError;
pub use library::Library;

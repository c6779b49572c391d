//! Two channels on two software devices, on a virtual clock.

mod closing;
mod device_memory;
mod direct;
mod exposure;
mod flow;
mod format;
mod growth;
mod harness;
mod hostile;
mod large;
mod liveness;
mod long_paths;
mod messages;
mod setup;
mod sideband;
mod suspicion;
mod unreliable;

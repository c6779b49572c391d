//! The bodies of the fuzz targets, and their seed corpora. A body panics when a rule is broken.

pub mod channel;
pub mod cm;
#[cfg(feature = "dumps")]
pub mod dumps;
#[cfg(feature = "dumps")]
pub mod explain;
mod frames;
pub mod gid_policy;
pub mod handshake;
pub mod peer_table;
pub mod scripts;
pub mod shm_ring;
pub mod wire;

/// The inputs from which a fuzzer starts.
pub type Corpus = Vec<Vec<u8>>;

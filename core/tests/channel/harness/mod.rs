//! Two devices on a virtual clock. A test holds the cable, so it can lose, repeat or reorder any packet.

mod device;
#[allow(dead_code)] // The tests of the engine use the rest of this, and of `shm`.
#[path = "../../engine/harness/link.rs"]
mod link;
mod pair;
#[path = "../../engine/harness/random.rs"]
mod random;
#[allow(dead_code)]
#[path = "../../engine/harness/shm.rs"]
mod shm;
mod side;

pub use core::time::Duration;

pub use device::*;
pub use link::*;
pub use pair::*;
pub use random::{Random, for_each_seed};
pub use shm::SharedMemory;
pub use side::*;
pub use verbcore_core::channel::*;
pub use verbcore_core::qp::{Access, QpState};
pub use verbcore_core::types::*;
pub use verbcore_core::verbs::*;

pub type Outcome<T> = Result<T, ChannelError>;

pub const SECOND: Duration = Duration::from_secs(1);

pub fn memory(bytes: Vec<u8>) -> Memory {
    bytes.leak().into()
}

pub fn pattern(length: usize) -> Vec<u8> {
    Random::new(length as u64).bytes(length)
}

#[track_caller]
pub fn ready<T: core::fmt::Debug>(next: Outcome<Next<T>>) -> T {
    match next {
        Ok(Next::Ready(value)) => value,
        other => panic!("nothing is ready: {other:?}"),
    }
}

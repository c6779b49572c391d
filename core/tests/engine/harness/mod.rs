//! Two devices on a virtual clock. A test carries their packets, so it can lose, repeat or forge any.

mod frame;
mod link;
mod node;
#[allow(dead_code)] // The tests of the channel share it, and use the rest.
mod random;
mod records;
mod setup;
mod shm;

pub use core::time::Duration;

pub use frame::summary;
pub use link::{Frame, MemoryLink};
pub use node::Node;
pub use random::Random;
pub use records::exchange_records;
pub use setup::{Setup, pair};
pub use shm::{Record, SharedMemory};
pub use verbcore_core::qp::{Access, QpAttrs, QpState};
pub use verbcore_core::types::*;
pub use verbcore_core::verbs::*;
pub use verbcore_core::wire::{PacketKind, Position, Reth, Syndrome};

/// Both sides start here, so nearly every test crosses the wrap.
pub const FIRST_PSN: Psn = Psn::new(0xff_fffe);
pub const MTU: u32 = 256;
/// The usual length of each node's region.
pub const REGION: usize = 128 << 10;
pub const QKEY: QKey = QKey(0x1234);
/// The default ACK timeout here: code 14.
pub const TIMEOUT: Duration = Duration::from_nanos(4096 << 14);

/// Carries packets both ways until there are none, while time stands still. Returns them all.
pub fn exchange(a: &mut Node, b: &mut Node) -> Vec<Frame> {
    let mut carried = Vec::new();
    let mut from_a = a.output();
    loop {
        let from_b = b.feed(&from_a);
        carried.append(&mut from_a);
        from_a = a.feed(&from_b);
        carried.extend(from_b);
        if from_a.is_empty() {
            return carried;
        }
        assert!(carried.len() < 100_000, "the devices never fall silent");
    }
}

/// A fetch-and-add of `add` to the peer's first word.
pub fn add(id: u64, a: &Node, b: &Node, add: u64) -> SendRequest<'static> {
    SendRequest::fetch_add(id, a.at(8 * id as usize, 8), b.remote(0), add)
}

pub fn empty_send(id: u64) -> SendRequest<'static> {
    SendRequest::send(id, Payload::EMPTY)
}

/// Why a call was refused.
#[track_caller]
pub fn cause<T: core::fmt::Debug>(result: Result<T, impl Into<Error>>) -> Cause {
    result.map_err(Into::into).unwrap_err().cause()
}

pub fn memory(bytes: Vec<u8>) -> Memory {
    bytes.leak().into()
}

/// Asserts that there are no packets, and shows them if there are.
#[track_caller]
pub fn assert_silent(frames: Vec<Frame>) {
    assert_eq!(summary(&frames), [""; 0]);
}

//! Turns a driver's error number into words and a cure.

use super::raw::Code;
use super::{Errno, Shim};
use crate::types::Gid;
use crate::verbs::{Cause, Error, PostError, RegionSource};

/// A refusal that does not yet say what was tried.
#[derive(Clone, Copy)]
pub(super) struct Failure {
    pub cause: Cause,
    code: Option<i32>,
}

impl From<Cause> for Failure {
    fn from(cause: Cause) -> Self {
        Self { cause, code: None }
    }
}

/// The kinds of call in which one number means different things.
#[derive(Clone, Copy)]
pub(super) enum Call {
    /// It pins at most this many bytes for a region.
    Register(u64),
    /// It has another device's driver pin a region.
    RegisterPeer,
    /// It pins at most this many bytes for a queue.
    CreateQueue(u64),
    /// It resolves the way to this peer.
    Resolve(Gid),
    Post,
    Other,
}

impl Call {
    pub fn to_register(source: &RegionSource) -> Self {
        if source.kind().is_cpu_accessible() { Self::Register(source.len() as u64) } else { Self::RegisterPeer }
    }
}

impl Failure {
    #[cold]
    pub fn of(code: Code, call: Call, shim: &impl Shim) -> Self {
        match code {
            Code::Missing => Cause::Unsupported("this call, which its library lacks").into(),
            Code::Unset => explain(Errno::Other, call).into(),
            Code::Number(code) => {
                let errno = shim.meaning(code);
                let limit = match (errno, call) {
                    (Errno::NoRoom | Errno::NotPermitted, Call::Register(bytes) | Call::CreateQueue(bytes)) => {
                        shim.exceeded_lock_limit(bytes)
                    }
                    _ => None,
                };
                let cause = limit.map_or_else(|| explain(errno, call), |limit| Cause::LockedMemory { limit });
                Self { cause, code: Some(code) }
            }
        }
    }
}

fn explain(errno: Errno, call: Call) -> Cause {
    Cause::Driver(match (errno, call) {
        (Errno::NoRoom, Call::Post) => return Cause::QueueFull,
        (Errno::Unreachable, Call::Resolve(peer)) => return Cause::Unreachable(peer),
        (Errno::Unsupported, _) => return Cause::Unsupported("this call with these settings; check its capabilities"),
        (Errno::Invalid | Errno::BadAddress, Call::Resolve(_)) => {
            "the driver refused the path; check that the peer's GID is one that it has now, \
             and of the same kind as the source"
        }
        (Errno::NoEntry, Call::Resolve(_)) => {
            "the source GID has just left its slot; read the table again, and connect once more"
        }
        (Errno::Invalid | Errno::BadAddress, Call::Register(_)) => {
            "the driver cannot pin this memory; register ordinary writable pages, or fewer at once"
        }
        (Errno::Invalid | Errno::BadAddress | Errno::Other, Call::RegisterPeer) => {
            "the driver cannot pin this memory; check the range, and that its descriptor is an open dmabuf or \
             that a peer-memory module such as nvidia_peermem is loaded"
        }
        (Errno::Invalid, Call::CreateQueue(_)) => {
            "the driver refused this size; ask for less depth, fewer scatter entries or fewer inline bytes"
        }
        (Errno::Invalid | Errno::BadAddress | Errno::NoEntry, _) => {
            "the driver refused a value; check it against the device's capabilities, and look at the kernel's log"
        }
        (Errno::NoRoom, _) => "the device or the kernel has no room left; destroy unused objects, or ask for less",
        (Errno::Busy | Errno::TryAgain, _) => {
            "the device's resources are taken; close other programs that use it, or raise this one's RDMA quota"
        }
        (Errno::NotPermitted, _) => "it needs a privilege; avoid Q_Keys with their top bit set, or run as root",
        (Errno::TooManyFiles, _) => "too many files are open; close some, or raise `ulimit -n`",
        (Errno::DeviceGone, _) => "the device has failed or was removed; look at the kernel's log, and open it again",
        (Errno::Unreachable, _) => "the device did not answer; look at the kernel's log, and check its firmware",
        (Errno::Other, _) => "the driver failed; look at the kernel's log for the reason",
    })
}

pub(super) fn failed(action: &'static str) -> impl Fn(Failure) -> Error {
    move |Failure { cause, code }| {
        let error = Error::new(action, cause);
        code.map_or(error, |code| error.with_os_error(code))
    }
}

/// How many requests were posted, and why the next was refused.
pub(super) type Refused = (usize, Failure);

pub(super) fn not_posted(action: &'static str) -> impl Fn(Refused) -> PostError {
    move |(posted, failure)| PostError { posted, error: failed(action)(failure) }
}

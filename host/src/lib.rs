//! RDMA verbs for hosted programs.
//!
//! A [`Connection`] carries ordered messages or a byte stream to one peer, and a [`Node`] carries
//! messages to any number, which it connects on first use. Both also READ and WRITE their peers' memory, by
//! [`transfer`]s. A [`Group`] runs collectives among the ranks of a job.
//!
//! Below those, a [`Context`] is an open device. It implements [`Device`], and adds waits and a thread that
//! keeps answering peers while the program computes. A [`Listener`] and a [`Peer`] connect queue
//! pairs over TCP. [`Options`] holds every setting, and a [`Reactor`] moves the packets of them all.
//!
//! The names that most programs need are at the top level. The rest are in the modules, which
//! come from `verbcore-core`.
//!
//! RoCE is neither encrypted nor authenticated. Use it only on a network that you trust.

#[macro_use]
mod logging;

mod bootstrap;
mod context;
#[cfg(target_os = "linux")]
mod descriptors;
mod device;
mod duration;
mod error;
mod fork;
pub mod group;
mod interrupt;
mod link;
mod memory;
mod messages;
mod options;
mod os;
mod reactor;
#[cfg(target_os = "linux")]
mod run_settings;
mod signal;
mod thread;
mod time;
#[cfg(feature = "tokio")]
pub mod tokio;
pub mod transfer;
mod words;

pub use bootstrap::{DEFAULT_PORT, Listener, Peer, cm};
pub use context::Context;
pub use device::choice::DeviceChoice;
pub use device::ports::{PortInfo, Survey};
pub use device::select::survey;
pub use error::{Error, Missing, Result};
pub use group::Group;
pub use interrupt::interruptible;
pub use link::{Faults, Links};
pub use logging::LogLevel;
pub use memory::allocate;
pub use messages::{Acceptor, Connecting, Connection, Node, Transfer};
pub use options::{Options, Via};
pub use reactor::{Canceller, Reactor};
pub use verbcore_core::connect::{ConnectOptions, Identity};
pub use verbcore_core::qp::Access;
pub use verbcore_core::soft::Limits;
pub use verbcore_core::types::{RemoteAddress, Transport};
pub use verbcore_core::verbs::{
    Completion, Cq, Device, Mr, Pd, Qp, QpSpec, RecvRequest, SendRequest, Statistics, Status,
};
pub use verbcore_core::{channel, connect, gid, qp, types, verbs};

/// What the `verbcore` command, the NCCL plugin, the drop-in libraries, the Python module and the benchmark share with this crate.
/// It is not part of the API.
#[doc(hidden)]
pub mod internal {
    pub use verbcore_core::ibv::Provider;

    pub use crate::bootstrap::address::{numeric_address, resolve, source_towards};
    pub use crate::bootstrap::tcp::Stream;
    pub use crate::device::soft::software_config;
    pub use crate::duration::{DURATION_FORMS, parse_delay, parse_duration};
    pub use crate::interrupt::PERIOD as INTERRUPT_PERIOD;
    pub use crate::link::udp::crc32;
    pub use crate::link::{SHARE_FORMS, parse_share};
    pub use crate::memory::allocate_private;
    pub use crate::os::{random, random_psn};
    pub use crate::thread::Thread;
    pub use crate::time::Deadline;
    #[cfg(target_os = "linux")]
    pub use crate::{
        context::shared::SharedDevice,
        link::shared::{PeerWatch, PortClaim, Reach, Site},
        link::socket::HostAddresses,
        reactor::Agent,
        run_settings::RunSettings,
        time::now,
    };
}

/// Compiles and runs the README's example as a test.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../../docs/peers.md")]
struct Messages;

#[cfg(doctest)]
#[doc = include_str!("../../docs/hosting.md")]
struct Settings;

#[cfg(doctest)]
#[doc = include_str!("../../docs/verbs.md")]
struct PlainVerbs;

#[cfg(doctest)]
#[doc = include_str!("../../docs/groups.md")]
struct Groups;

#[cfg(doctest)]
#[doc = include_str!("../../docs/transfers.md")]
struct Transfers;

#[cfg(all(doctest, feature = "tokio"))]
#[doc = include_str!("../../docs/async.md")]
struct Async;

#[cfg(doctest)]
#[doc = include_str!("../../tests/api/released.md")]
struct Released;

//! What the engine needs from the driver that runs it.

use verbcore_core::channel::Channel;
use verbcore_core::connect::PeerId;
use verbcore_core::verbs;

use crate::memory::exposed::Devices;
use crate::reactor::TopicId;
use crate::{Device, Identity, Options, Pd, PortInfo};

/// Whose regions and events they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Owner {
    /// All of the driver's peers share them.
    Node,
    Connection(PeerId),
}

/// Names a session, and never another. A peer may have two: see [`Session::outlive`](super::session::Session::outlive).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct SessionId(pub u64);

pub(crate) trait Fabric: Devices {
    fn options(&self) -> &Options;

    fn owner_of(&self, peer: PeerId) -> Owner;

    fn identity(&self, peer: PeerId) -> Identity;

    /// A connected peer's own channel, with its device and the index of that.
    fn channel(&mut self, peer: PeerId) -> Option<(&mut Channel, &mut dyn Device, usize)>;

    /// The protection domain that the driver keeps for this owner on a device, if it keeps one.
    fn domain(&mut self, owner: Owner, device: usize) -> verbs::Result<Option<Pd>>;

    /// The first so many devices are RDMA devices.
    fn nic_count(&self) -> usize;

    /// Their usable ports, each with its device. It is slow.
    fn nic_ports(&mut self) -> Vec<(usize, PortInfo)>;

    /// A peer's own channel is over, and no completion may come to say so. The driver must [end](super::Engine::end) its session.
    fn note_closed_channel(&mut self);

    fn wake(&mut self, topic: TopicId);

    fn wake_owner(&mut self, owner: Owner);
}

//! What the Ethernet link needs from a driver.

use crate::types::Name;
use crate::wire::MacAddress;

/// What a frame has beyond its IP packet: the Ethernet header and a VLAN tag.
pub(super) const FRAME_OVERHEAD: usize = 18;

/// Sends and receives Ethernet frames, and never blocks.
///
/// A frame runs from the destination address to the end of the payload, with its VLAN tag in
/// place. The link uses one frame at a time, so a driver may have one buffer for both directions.
pub trait Frames {
    /// The longest IP packet that fits a frame: 1,500 on standard Ethernet.
    fn mtu(&self) -> u32;

    /// The next frame that has arrived. Bytes after its payload, such as a checksum, do no harm.
    fn receive(&mut self) -> Option<&[u8]>;

    /// Where to build the next frame, in at least [`mtu`](Frames::mtu) + 18 bytes, or `None`
    /// while the driver cannot take one. The link may ask and then send nothing.
    fn send_buffer(&mut self) -> Option<&mut [u8]>;

    /// Sends the start of the buffer that [`send_buffer`](Frames::send_buffer) has just returned.
    /// Short frames are already padded.
    fn send(&mut self, length: usize);

    /// Ends a batch of sends. Returns `false` if frames still wait for another call.
    fn flush(&mut self) -> bool {
        true
    }

    /// Lets frames to this address, the link's own or a group's, through the hardware's filter.
    /// Broadcasts must always pass.
    fn accept(&mut self, _destination: MacAddress) {}

    /// Whether there is a carrier.
    fn is_up(&self) -> bool {
        true
    }

    /// How many bytes of frames it holds before it drops some. Send windows are sized to fit.
    fn receive_capacity(&self) -> Option<u32> {
        None
    }

    /// The interface's name, for the GID table.
    fn name(&self) -> Option<Name> {
        None
    }

    /// How many frames it could not send or receive.
    fn errors(&self) -> u64 {
        0
    }

    /// Whether an IP stack has the same controller, MAC address and IP addresses. The link then leaves it to
    /// answer ARP and neighbour solicitations, and calls [`pass_on`](Frames::pass_on).
    fn is_shared(&self) -> bool {
        false
    }

    /// Gives that stack the frame which [`receive`](Frames::receive) has just returned. It gets all but RoCEv2 to the
    /// link's addresses. `receive` may return nothing until the stack has taken it: the device asks for another call at once.
    fn pass_on(&mut self) {}
}

/// So that a driver with large buffers can stay where it is.
impl<F: Frames + ?Sized> Frames for &mut F {
    fn mtu(&self) -> u32 {
        (**self).mtu()
    }

    fn receive(&mut self) -> Option<&[u8]> {
        (**self).receive()
    }

    fn send_buffer(&mut self) -> Option<&mut [u8]> {
        (**self).send_buffer()
    }

    fn send(&mut self, length: usize) {
        (**self).send(length);
    }

    fn flush(&mut self) -> bool {
        (**self).flush()
    }

    fn accept(&mut self, destination: MacAddress) {
        (**self).accept(destination);
    }

    fn is_up(&self) -> bool {
        (**self).is_up()
    }

    fn receive_capacity(&self) -> Option<u32> {
        (**self).receive_capacity()
    }

    fn name(&self) -> Option<Name> {
        (**self).name()
    }

    fn errors(&self) -> u64 {
        (**self).errors()
    }

    fn is_shared(&self) -> bool {
        (**self).is_shared()
    }

    fn pass_on(&mut self) {
        (**self).pass_on();
    }
}

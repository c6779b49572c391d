//! An Ethernet driver in C, behind the core's trait.

use core::ffi::c_void;

use verbcore_core::soft::Frames;
use verbcore_core::wire::MacAddress;

use crate::values::{Converted, given, mistake};

/// What a frame has beyond its IP packet: the Ethernet header and a VLAN tag.
pub const VERBCORE_FRAME_OVERHEAD: usize = 18;

/// An Ethernet driver. No callback may block.
///
/// A frame runs from the destination address to the end of the payload, with its VLAN tag in place. The
/// device uses one frame at a time, so a driver may have one buffer for both directions.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct verbcore_link {
    /// This struct's sizeof, which `VERBCORE_INIT` sets.
    pub size: usize,
    /// Passed to each callback.
    pub context: *mut c_void,
    /// The longest IP packet that fits a frame: from 340 to 65,535. It is 1,500 on standard Ethernet.
    pub mtu: u32,
    /// How many bytes of frames it holds before it drops some, or 0. Peers fit their send windows to it.
    /// For a ring, give the number of descriptors times `mtu`.
    pub receive_capacity: u32,
    /// Returns the next frame that has arrived and sets its length, or returns NULL. The bytes must stay as they
    /// are until the next callback. Bytes after its payload, such as a checksum, do no harm.
    pub receive: Option<unsafe extern "C" fn(context: *mut c_void, length: *mut usize) -> *const u8>,
    /// Returns room for `mtu + VERBCORE_FRAME_OVERHEAD` bytes, or NULL while it cannot take a frame. The device
    /// may ask and then send nothing.
    pub send_buffer: Option<unsafe extern "C" fn(context: *mut c_void) -> *mut u8>,
    /// Sends the start of the buffer that `send_buffer` has just returned. Short frames are already padded.
    pub send: Option<unsafe extern "C" fn(context: *mut c_void, length: usize)>,
    /// Optional. Ends a batch of sends, and returns false if frames still wait for another call.
    pub flush: Option<unsafe extern "C" fn(context: *mut c_void) -> bool>,
    /// Optional. Lets frames to these six bytes, the device's own address or a group's, through the
    /// hardware's filter. Broadcasts must always pass.
    pub accept: Option<unsafe extern "C" fn(context: *mut c_void, address: *const u8)>,
    /// Optional. Says whether there is a carrier.
    pub is_up: Option<unsafe extern "C" fn(context: *mut c_void) -> bool>,
    /// Set it if an IP stack has the same controller, MAC address and IP addresses. It gets each frame from `receive`
    /// but RoCEv2 to the device, and may use the controller. That stack must answer ARP and neighbour solicitations.
    pub pass_on: Option<unsafe extern "C" fn(context: *mut c_void, frame: *const u8, length: usize)>,
}
growing!(verbcore_link: is_up);

/// A link whose callbacks a C caller has vouched for, until its device closes.
pub struct CFrames(verbcore_link, Received);

/// What `receive` last returned.
struct Received {
    frame: *const u8,
    length: usize,
}

impl CFrames {
    pub fn new(link: verbcore_link) -> Converted<Self> {
        if link.receive.is_none() || link.send_buffer.is_none() || link.send.is_none() {
            return Err(mistake("a link needs receive, send_buffer and send"));
        }
        let received = Received { frame: core::ptr::null(), length: 0 };
        if link.mtu > 65_535 { Err(mistake("a link's mtu is above 65,535")) } else { Ok(Self(link, received)) }
    }

    pub fn longest_frame(&self) -> usize {
        self.0.mtu as usize + VERBCORE_FRAME_OVERHEAD
    }
}

impl Frames for CFrames {
    fn mtu(&self) -> u32 {
        self.0.mtu
    }

    fn receive(&mut self) -> Option<&[u8]> {
        let Self(link, Received { frame, length }) = self;
        *length = 0;
        // SAFETY: the callback is vouched for, and so is its frame until the next one, which `&mut self` holds off.
        unsafe {
            *frame = link.receive?(link.context, length);
            Some(core::slice::from_raw_parts(given(*frame)?, *length))
        }
    }

    fn send_buffer(&mut self) -> Option<&mut [u8]> {
        // SAFETY: as for `receive`.
        unsafe {
            Some(core::slice::from_raw_parts_mut(given(self.0.send_buffer?(self.0.context))?, self.longest_frame()))
        }
    }

    fn send(&mut self, length: usize) {
        // SAFETY: the callback is vouched for.
        self.0.send.into_iter().for_each(|send| unsafe { send(self.0.context, length) });
    }

    fn flush(&mut self) -> bool {
        // SAFETY: the callback is vouched for.
        self.0.flush.is_none_or(|flush| unsafe { flush(self.0.context) })
    }

    fn accept(&mut self, destination: MacAddress) {
        // SAFETY: the callback is vouched for, and the address outlives it.
        self.0.accept.into_iter().for_each(|accept| unsafe { accept(self.0.context, destination.0.as_ptr()) });
    }

    fn is_up(&self) -> bool {
        // SAFETY: the callback is vouched for.
        self.0.is_up.is_none_or(|is_up| unsafe { is_up(self.0.context) })
    }

    fn receive_capacity(&self) -> Option<u32> {
        given(self.0.receive_capacity)
    }

    fn is_shared(&self) -> bool {
        self.0.pass_on.is_some()
    }

    fn pass_on(&mut self) {
        let Self(link, Received { frame, length }) = *self;
        // SAFETY: the callback is vouched for, and it is the first since the one that returned this frame.
        link.pass_on.into_iter().for_each(|pass_on| unsafe { pass_on(link.context, frame, length) });
    }
}

//! Takes the link layer off a frame.

use pcap_file::DataLink;

use super::file::Frame;

const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;
const ROCE_V1: u16 = 0x8915;
/// 802.1Q, 802.1ad, and what came before that.
const VLAN_TAGS: [u16; 3] = [0x8100, 0x88a8, 0x9100];

pub enum Contents<'a> {
    Ip(&'a [u8], Tap),
    RoceV1,
    Other,
    UnknownLink,
}

/// Where on its host a frame was captured.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tap {
    /// At the capture's only place.
    Only,
    /// As raw IP, which is how verbcore writes both what it sends and what it receives.
    RawIp,
    /// On one of several interfaces, in the direction that Linux calls the packet type.
    Interface { index: u32, direction: u8 },
    /// Linux's first cooked header has no interface.
    AnyInterface { direction: u8 },
}

pub fn open<'a>(frame: &Frame<'a>) -> Contents<'a> {
    try_open(frame).unwrap_or(Contents::Other)
}

/// `None` if it ends too soon.
fn try_open<'a>(frame: &Frame<'a>) -> Option<Contents<'a>> {
    let bytes = frame.bytes;
    let word = |at: usize| Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
    let tap_or = |only| frame.interface.map_or(only, |index| Tap::Interface { index, direction: 0 });
    let (mut ether_type, mut start, tap) = match frame.link {
        DataLink::RAW | DataLink::IPV4 | DataLink::IPV6 => return Some(Contents::Ip(bytes, tap_or(Tap::RawIp))),
        // The loopback of macOS and the BSDs.
        DataLink::NULL | DataLink::LOOP => return Some(Contents::Ip(bytes.get(4..)?, tap_or(Tap::Only))),
        DataLink::ETHERNET => (word(12)?, 14, tap_or(Tap::Only)),
        DataLink::LINUX_SLL => (word(14)?, 16, Tap::AnyInterface { direction: *bytes.get(1)? }),
        DataLink::LINUX_SLL2 => {
            let index = u32::from_be_bytes(*bytes.get(4..)?.first_chunk()?);
            (word(0)?, 20, Tap::Interface { index, direction: *bytes.get(10)? })
        }
        _ => return Some(Contents::UnknownLink),
    };
    while VLAN_TAGS.contains(&ether_type) {
        (ether_type, start) = (word(start + 2)?, start + 4);
    }
    Some(match ether_type {
        IPV4 | IPV6 => Contents::Ip(bytes.get(start..)?, tap),
        ROCE_V1 => Contents::RoceV1,
        _ => Contents::Other,
    })
}

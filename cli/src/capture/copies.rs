//! Tells a packet that the capture shows twice from one that was sent twice.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use verbcore_core::wire::Envelope;

use super::link::Tap;
use super::packet::ICRC;
use super::recent::Recent;
use super::segments::Segment;

/// A packet goes from a bridge or a bond to its port in less time than a resend takes.
const WITHIN_ONE_HOST: Duration = Duration::from_micros(50);
/// The BTH and a RETH.
const COMPARED: usize = 28;

#[derive(Clone, Copy)]
struct Sighting {
    tap: Tap,
    time: Duration,
    /// Where its latest copy was seen.
    copy: Option<Tap>,
}

#[derive(Default)]
pub struct Copies {
    seen: Recent<u64, Sighting>,
    /// Of the first packet between two ends with one address.
    first_local_port: Option<u16>,
    has_two_local_ports: bool,
}

impl Copies {
    pub fn is_copy(&mut self, segment: &Segment<'_>, tap: Tap, time: Duration) -> bool {
        if tap == Tap::Only || (tap == Tap::RawIp && !self.is_sent_to_itself(segment.envelope)) {
            return false;
        }
        // Its start stands for the packet. The ICRC cannot, because verbcore's file may show two IPv4 IDs for it.
        let mut hasher = DefaultHasher::new();
        (segment.envelope.source, segment.envelope.destination, segment.length).hash(&mut hasher);
        segment.bytes[..segment.length.saturating_sub(ICRC).min(segment.bytes.len()).min(COMPARED)].hash(&mut hasher);
        let key = hasher.finish();
        let original = self.seen.get(&key).filter(|first| match tap {
            Tap::Interface { .. } if first.copy == Some(tap) => false,
            _ if tap != first.tap => true,
            Tap::AnyInterface { .. } => time.abs_diff(first.time) <= WITHIN_ONE_HOST,
            Tap::RawIp => first.copy.is_none(),
            Tap::Only | Tap::Interface { .. } => false,
        });
        let first = original.unwrap_or(Sighting { tap, time, copy: None });
        self.seen.insert(key, Sighting { copy: original.map(|_| tap), ..first });
        original.is_some()
    }

    /// verbcore's file shows any other destination port as 4791, so a device that has heard no other is taken to be alone.
    fn is_sent_to_itself(&mut self, envelope: &Envelope) -> bool {
        if envelope.source != envelope.destination {
            return false;
        }
        self.has_two_local_ports |= *self.first_local_port.get_or_insert(envelope.source_port) != envelope.source_port;
        envelope.source_port == envelope.destination_port || !self.has_two_local_ports
    }
}

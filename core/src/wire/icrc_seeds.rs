//! Remembers the part of the ICRC that comes before the BTH, which a stream of packets repeats.

use super::{Crc32, Envelope, HiddenFields, WireError, icrc};
use crate::types::Gid;

/// A prime that parts the lengths of an ACK and of full packets.
const ENTRIES: usize = 13;

/// All of the masked IP and UDP headers that can differ.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Key {
    source: Gid,
    destination: Gid,
    /// The ports, the IPv4 ID, its flag and the length. No packet gives 0.
    fields: u64,
}

/// For each of a few envelopes and lengths, the CRC from which that of the packet itself goes on.
#[doc(hidden)]
#[derive(Debug, Default)]
pub struct IcrcSeeds([(Key, u32); ENTRIES]);

impl IcrcSeeds {
    /// `None` if the BTH of `packet` has congestion bits, which must then be masked in a copy.
    #[inline(always)]
    pub(super) fn get(&mut self, envelope: &Envelope, hidden: HiddenFields, packet: &[u8], crc: Crc32) -> Option<u32> {
        if packet.get(icrc::CONGESTION_BYTE) != Some(&0) || packet.len() > super::MAX_PACKET {
            return None;
        }
        let ports = u64::from(envelope.source_port) << 48 | u64::from(envelope.destination_port) << 32;
        let fields =
            ports | u64::from(hidden.ipv4_id) << 16 | u64::from(hidden.dont_fragment) << 15 | packet.len() as u64;
        let key = Key { source: envelope.source, destination: envelope.destination, fields };
        let (known, seed) = &mut self.0[packet.len() / 4 % ENTRIES];
        if *known != key {
            (*seed, *known) = (icrc::seed(envelope, hidden, packet.len(), crc).ok()?, key);
        }
        Some(*seed)
    }

    /// The ICRC that belongs in the last four bytes of `packet`.
    #[inline(always)]
    pub(super) fn compute(
        &mut self,
        envelope: &Envelope,
        hidden: HiddenFields,
        packet: &[u8],
        crc: Crc32,
    ) -> Result<u32, WireError> {
        let (covered, _) = packet.split_last_chunk::<{ icrc::LENGTH }>().ok_or(WireError::Truncated)?;
        match self.get(envelope, hidden, packet, crc).filter(|_| covered.len() >= super::Bth::LENGTH) {
            Some(seed) => Ok(crc(seed, covered)),
            None => compute_rarely(envelope, hidden, covered, crc),
        }
    }
}

#[cold]
fn compute_rarely(envelope: &Envelope, hidden: HiddenFields, covered: &[u8], crc: Crc32) -> Result<u32, WireError> {
    icrc::compute(envelope, hidden, covered, &[], crc)
}

#[test]
fn each_field_that_the_icrc_covers_has_its_own_seed() {
    let (mut seeds, crc) = (IcrcSeeds::default(), super::portable_crc32);
    let edits: [fn(&mut Envelope, &mut [u8]); 8] = [
        |_, _| {},
        |envelope, _| envelope.source = envelope.destination,
        |envelope, _| envelope.destination = envelope.source,
        |envelope, _| envelope.source_port += 1,
        |envelope, _| envelope.destination_port += 1,
        |envelope, _| envelope.ipv4_id += 1,
        |envelope, _| envelope.dont_fragment ^= true,
        |_, packet| packet[icrc::CONGESTION_BYTE] = 0x40,
    ];
    for addresses in [["192.0.2.1", "192.0.2.2"], ["2001:db8::1", "2001:db8::2"]] {
        for length in [0, 12, 16, 20, 20 + 4 * ENTRIES, 1040] {
            for edit in edits.into_iter().flat_map(|edit| [edits[0], edit, edit]) {
                let [source, destination] = addresses.map(|address| address.parse().unwrap());
                let (mut envelope, mut packet) = (Envelope::new(source, destination), [7; 1040]);
                packet[icrc::CONGESTION_BYTE] = 0;
                edit(&mut envelope, &mut packet);
                let (hidden, packet) = (HiddenFields::of(&envelope), &packet[..length]);
                let expected = icrc::compute(&envelope, hidden, &packet[..length.saturating_sub(4)], &[], crc);
                assert_eq!(seeds.compute(&envelope, hidden, packet, crc), expected);
            }
        }
    }
}

//! Checks a packet's ICRC, and finds the mistake that leads to a wrong one.

use std::fmt;

use verbcore::internal::crc32;
use verbcore_core::types::Mtu;
use verbcore_core::wire::{Datagram, Envelope, HiddenFields, WireError};

use super::findings::{Code, Findings, Remark};
use super::packet::{BTH, Head, ICRC};
use super::segments::Segment;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Right,
    /// It is right for the IPv4 ID 0, on which two verbcore ends agree.
    FixedId,
    Wrong,
}

/// `index` is the packet's place in a joined datagram. `None` if it is too short to have an ICRC.
pub fn judge(envelope: &Envelope, packet: &[u8], index: u16) -> Option<Verdict> {
    let fits = |ipv4_id, dont_fragment| {
        Datagram::new(HiddenFields { ipv4_id, dont_fragment }.apply_to(envelope), packet).verify(crc32).is_ok()
    };
    let (id, dont_fragment) = (envelope.ipv4_id, envelope.dont_fragment);
    // GSO counts up from the datagram's ID, and GRO also joins packets that all have the same.
    (packet.len() >= BTH + ICRC).then(|| {
        if fits(id.wrapping_add(index), dont_fragment) || (index > 0 && fits(id, dont_fragment)) {
            Verdict::Right
        } else if envelope.is_ipv4() && fits(0, true) {
            Verdict::FixedId
        } else {
            Verdict::Wrong
        }
    })
}

/// Returns whether it passes.
pub fn check(verdict: Verdict, segment: &Segment<'_>, head: &Head, findings: &mut Findings) -> bool {
    match verdict {
        Verdict::Right => {}
        Verdict::FixedId => findings.note(Remark::FixedIpv4Id),
        Verdict::Wrong => {
            let mut envelope = *segment.envelope;
            envelope.ipv4_id = envelope.ipv4_id.wrapping_add(segment.index);
            findings.add(Code::BadIcrc, WrongIcrc { envelope, packet: segment.bytes, head });
        }
    }
    verdict != Verdict::Wrong
}

/// The search for the mistake runs only if this is printed.
struct WrongIcrc<'a> {
    envelope: Envelope,
    packet: &'a [u8],
    head: &'a Head,
}

/// A field that counts as ones. Its mask starts at this byte of the IP, UDP and base transport headers.
type Field = (&'static str, usize, &'static [u8]);

const IPV4_FIELDS: [Field; 5] = [
    ("the type of service", 1, &[0xff]),
    ("the TTL", 8, &[0xff]),
    ("the IPv4 checksum", 10, &[0xff; 2]),
    ("the UDP checksum", 26, &[0xff; 2]),
    ("byte 4 of the BTH", 32, &[0xff]),
];
const IPV6_FIELDS: [Field; 5] = [
    ("the traffic class", 0, &[0x0f, 0xf0]),
    ("the flow label", 1, &[0x0f, 0xff, 0xff]),
    ("the hop limit", 7, &[0xff]),
    ("the UDP checksum", 46, &[0xff; 2]),
    ("byte 4 of the BTH", 52, &[0xff]),
];

/// The CRC so far and the bytes before the IP header, each with its mistake.
const STARTS: [(u32, &[u8], Option<&str>); 4] = [
    (0, &[0xff; 8], None),
    (0, &[], Some("the eight 0xff bytes before the IP header were left out")),
    (0, &[0; 8], Some("the eight bytes before the IP header were taken as zeros, not as 0xff")),
    (!0, &[0xff; 8], Some("the CRC's register started at 0, not at all ones")),
];

/// How a sender that should have stored `crc` came to `found`: the empty list if it did store that.
fn storing_mistakes(crc: u32, found: u32) -> Option<Vec<&'static str>> {
    let orders = [
        (crc, None),
        (crc.swap_bytes(), Some("its byte order is reversed")),
        (crc.reverse_bits(), Some("its 32 bits are reversed")),
        (crc.reverse_bits().swap_bytes(), Some("the bits of each byte are reversed")),
    ];
    let (value, order) = orders.into_iter().find(|(value, _)| found == *value || found == !*value)?;
    Some(order.into_iter().chain((found != value).then_some("the final inversion was left out")).collect())
}

impl WrongIcrc<'_> {
    /// The right ICRC, the one that it has, and the likely cause.
    fn diagnose(&self) -> Option<(u32, u32, String)> {
        let mut sealed = self.packet.to_vec();
        self.envelope.seal(crc32, &mut sealed).ok()?;
        let (covered, found) = self.packet.split_last_chunk::<ICRC>()?;
        let (right, found) = (u32::from_le_bytes(*sealed.last_chunk()?), u32::from_le_bytes(*found));
        let lacks_four_bytes = self.head.info.is_some_and(|info| !info.position.ends())
            && self.head.room(self.packet.len() + ICRC).and_then(Mtu::from_bytes).is_some();
        let cause = if lacks_four_bytes {
            "the packet is four bytes short, so it seems to have no ICRC".into()
        } else if found == 0 || found == !0 {
            "the sender has not filled it in".into()
        } else {
            self.wrong_recipe(covered, found).or_else(|| self.wrong_ipv4_fields()).unwrap_or_else(|| {
                "no usual mistake gives that, so the packet was damaged, or NAT changed its addresses or ports".into()
            })
        };
        Some((right, found, cause))
    }

    /// Tries each combination of the usual mistakes, with the fewest unmasked fields first.
    fn wrong_recipe(&self, covered: &[u8], found: u32) -> Option<String> {
        let (bth, body) = covered.split_at_checked(BTH)?;
        let mut headers = vec![0; self.envelope.length()];
        self.envelope.emit(self.packet.len(), &mut headers).ok()?;
        headers.extend(bth);
        let fields = if self.envelope.is_ipv4() { IPV4_FIELDS } else { IPV6_FIELDS };
        let mut choices: Vec<u32> = (0..1 << fields.len()).collect();
        choices.sort_by_key(|unmasked| unmasked.count_ones());

        let mut variants = Vec::new();
        for unmasked in choices {
            let (mut masked, mut names) = (headers.clone(), Vec::new());
            for (bit, (name, at, mask)) in fields.into_iter().enumerate() {
                if unmasked >> bit & 1 == 1 {
                    names.push(name);
                } else {
                    masked[at..].iter_mut().zip(mask).for_each(|(byte, mask)| *byte |= mask);
                }
            }
            let verb = if names.len() == 1 { "was" } else { "were" };
            let mistake = (unmasked != 0).then(|| format!("{} {verb} not masked with ones", names.join(" and ")));
            variants.push((masked, body, mistake));
        }
        let (masked, mut zeroed) = (variants[0].0.clone(), headers);
        for (_, at, mask) in fields {
            zeroed[at..].iter_mut().zip(mask).for_each(|(byte, mask)| *byte &= !mask);
        }
        let unpadded = &body[..body.len().saturating_sub(self.head.pad)];
        variants.extend([
            (zeroed, body, Some("the fields that routers change were masked with zeros, not with ones".into())),
            (masked[masked.len() - BTH..].to_vec(), body, Some("the IP and UDP headers were left out".into())),
            (bth.to_vec(), body, Some("it covers only the UDP payload, with nothing masked".into())),
            (masked, unpadded, Some("the pad was left out".into())),
        ]);

        variants.iter().find_map(|(headers, body, mistake)| {
            STARTS.into_iter().find_map(|(so_far, prefix, start)| {
                let crc = [prefix, headers, body].into_iter().fold(so_far, crc32);
                let storing = storing_mistakes(crc, found)?;
                Some(mistake.as_deref().into_iter().chain(start).chain(storing).collect::<Vec<_>>().join(", and "))
            })
        })
    }

    /// A receiver behind a socket solves the ICRC for the ID and Don't Fragment.
    fn wrong_ipv4_fields(&self) -> Option<String> {
        let sent = self.envelope.ipv4_id;
        match Datagram::from_socket(self.envelope, self.packet).verify(crc32) {
            Ok(id) if id == sent => Some("it was computed with Don't Fragment set, and the header has it clear".into()),
            Ok(id) => Some(format!("it was computed for the IPv4 ID {id:#06x}, and the header has {sent:#06x}")),
            Err(WireError::DontFragmentClear) => Some("it was computed with Don't Fragment clear".into()),
            Err(_) => None,
        }
    }
}

impl fmt::Display for WrongIcrc<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((right, found, cause)) = self.diagnose() else { return WireError::BadIcrc.fmt(f) };
        let (found_bytes, right_bytes) = (found.swap_bytes(), right.swap_bytes());
        write!(
            f,
            "the ICRC's bytes are {found_bytes:08x} and should be {right_bytes:08x} ({right:#010x}, low byte first): {cause}"
        )
    }
}

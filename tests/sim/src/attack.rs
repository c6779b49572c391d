//! [`traffic`] among forged packets with a valid ICRC.
//!
//! The forger sees every packet and knows every key. Its packets can pass for real ones, so only
//! this is checked: no byte is read or written outside what a key or a request allows, every
//! request completes once and in order, all work ends, and all storage is free again.

use arbitrary::{Arbitrary, Unstructured};
use verbcore_core::qp::Access;
use verbcore_core::types::{Msn, Psn, Transport};
use verbcore_core::wire::{
    Aeth, AtomicEth, Bth, Deth, Envelope, Headers, MAX_PACKET, Opcode, Packet, PacketKind, Position, Reth, Syndrome,
};

use crate::memory::{SECRET, noise};
use crate::script::Draw;
use crate::simulator::crc32;
use crate::traffic::{self, End, LONGEST, Reached, Trust, World};
use crate::violation::Verdict;
use crate::{Script, Sent, Simulator, Violation};

/// A run of this kind.
pub type Attack = Script<Setup, Step>;

/// The connections, and who is at their other end.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Setup {
    /// Whether a device hears only the forger. If not, it hears its real peer too.
    pub alone: bool,
    /// The connections.
    pub traffic: traffic::Setup,
}

impl Arbitrary<'_> for Setup {
    fn arbitrary(u: &mut Unstructured<'_>) -> arbitrary::Result<Self> {
        Ok(Self { alone: !u.one_in(3), traffic: u.arbitrary()? })
    }
}

/// One thing that happens.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Step {
    /// The applications or the network do something.
    Honest(traffic::Step),
    /// This end gets a packet that seems to come from its peer.
    Forge(u8, Forgery),
}

impl Arbitrary<'_> for Step {
    fn arbitrary(u: &mut Unstructured<'_>) -> arbitrary::Result<Self> {
        Ok(if u.one_in(2) {
            Self::Forge(u.pick(&[0, 0, 0, 1, 2, 4]), u.arbitrary()?)
        } else {
            Self::Honest(u.arbitrary()?)
        })
    }
}

/// A packet, described by how it relates to what the victim has shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Forgery {
    /// Below 32, an operation of the victim's transport. Otherwise a whole opcode.
    opcode: u8,
    /// How far its PSN is behind the one that the victim expects, or has last asked about.
    behind: u32,
    payload: Length,
    /// The length in its RETH.
    range: Length,
    region: Region,
    offset: u64,
    syndrome: u8,
    ack_request: bool,
    damage: Option<Damage>,
    /// Whether the victim works before the next step. If not, packets come in a batch.
    pause: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Length {
    Bytes(u32),
    Mtus(u32),
    MtuAndOne,
    /// For a payload, what the victim's last READ asked for. For a range, the payload's length.
    Fitting,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Region {
    Target,
    Words,
    ReadOnly,
    Private,
    Foreign,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Damage {
    Shorten(u8),
    Flip { byte: u8, bits: u8 },
    WrongSender,
}

impl Arbitrary<'_> for Forgery {
    fn arbitrary(u: &mut Unstructured<'_>) -> arbitrary::Result<Self> {
        use {Length::*, Region::*};
        const END: u64 = LONGEST as u64;
        let any = u.byte();
        let (few, huge) = (Bytes(any.into()), Bytes(u32::MAX >> (any % 3)));
        Ok(Self {
            opcode: match u.byte() {
                operation @ ..242 => operation % 22,
                242..249 => Opcode::CNP.0,
                _ => any,
            },
            behind: u.pick(&[0, 0, 0, 0, 0, 0, 1, 1, 2, 3, any.into(), u32::MAX, 1 << 23]),
            payload: u.pick(&[
                Fitting,
                Fitting,
                Mtus(1),
                Mtus(1),
                Mtus(1),
                Bytes(0),
                Bytes(1),
                Bytes(8),
                few,
                MtuAndOne,
            ]),
            range: u.pick(&[Fitting, Fitting, Fitting, Mtus(2), Mtus(3), MtuAndOne, Bytes(END as u32 + 1), few, huge]),
            region: u.pick(&[Target, Target, Target, Target, Target, Target, Words, ReadOnly, Private, Foreign]),
            offset: u.pick(&[0, 0, 0, 0, 8, 16, 256, END - 256, END - 8, END - 7, END, u64::MAX - 7, 1 << 63]),
            syndrome: u.pick(&[0x1f, 0x1f, 0x1f, 0x1f, 0x1f, 0x2c, 0x60, 0x60 + any % 4, any]),
            ack_request: !u.one_in(8),
            damage: match u.byte() {
                ..240 => None,
                240..246 => Some(Damage::Shorten(any)),
                246..254 => Some(Damage::Flip { byte: u.below(40), bits: any }),
                254.. => Some(Damage::WrongSender),
            },
            pause: !u.one_in(3),
        })
    }
}

/// Adds two hosts to `sim`, takes the steps, and checks all that the module lists.
pub fn run(script: &Attack, sim: &mut Simulator) -> Result<Reached, Violation> {
    let trust = if script.setup.alone { Trust::ForgerAlone } else { Trust::Forged };
    let mut world = World::new(sim, &script.setup.traffic, trust)?;
    let mut plain_packets = usize::MAX;
    for step in &script.steps {
        match step {
            Step::Honest(step) => world.take(step)?,
            Step::Forge(end, forgery) => {
                let victim = world.end(*end);
                if makes_any_bytes(forgery, &compose(victim, forgery, &world)) {
                    plain_packets = plain_packets.min(world.sim.capture().0.len());
                }
                forge(victim, forgery, &mut world)?;
            }
        }
    }
    let reached = world.finish()?;
    for (index, sent) in sim.capture().0.iter().enumerate().filter(|(_, sent)| !sent.forged) {
        check_sent(sent, script.setup.traffic.denied, index < plain_packets)?;
    }
    Ok(reached)
}

/// `is_plain` says that no forgery so far can have made a byte that looks secret.
fn check_sent(sent: &Sent, denied: Access, is_plain: bool) -> Verdict {
    let Packet { headers, payload } =
        sent.packet().ok_or_else(|| violation!("a device sent a malformed packet: {:02x?}", sent.bytes))?;
    let kind = headers.bth.opcode.info().map(|info| info.kind);
    let needs = match kind {
        Some(PacketKind::ReadResponse) => Access::REMOTE_READ,
        Some(PacketKind::AtomicAcknowledge) => Access::REMOTE_ATOMIC,
        _ => Access::empty(),
    };
    ensure!(!denied.intersects(needs), "a queue pair answered what it does not allow: {headers:?}");
    let has_run = |bytes: &[u8]| bytes.windows(4).any(|run| run == [SECRET; 4]);
    let is_request = kind.is_some_and(|kind| !kind.is_response());
    let leaks = payload.contains(&SECRET) && (is_request || is_plain || has_run(payload));
    let leaks = leaks || has_run(&headers.atomic_ack.unwrap_or(0).to_be_bytes());
    ensure!(!leaks, "a packet holds bytes that no peer may read: {headers:?}");
    Ok(())
}

/// After such a forgery a READ may lawfully return one byte that looks secret. Only a run of them is a leak.
fn makes_any_bytes(forgery: &Forgery, packet: &Packet<'_>) -> bool {
    let reads_sums = forgery.region == Region::Words && packet.headers.reth.is_some();
    reads_sums || packet.headers.atomic.is_some() || matches!(forgery.damage, Some(Damage::Flip { .. }))
}

fn forge(victim: usize, forgery: &Forgery, world: &mut World<'_>) -> Verdict {
    let (family, host) = (world.setup.family, world.sides[victim % 2].host);
    let sender = if forgery.damage == Some(Damage::WrongSender) { host } else { world.sides[(victim ^ 1) % 2].host };
    let envelope = Envelope::new(sender.gid(family).gid, host.gid(family).gid);
    let mut bytes = vec![0; MAX_PACKET + 64];
    let mut length = compose(victim, forgery, world).emit(&envelope, crc32, &mut bytes)?;
    match forgery.damage {
        // Anything shorter has no room for an ICRC.
        Some(Damage::Shorten(to)) => length = length.min(16 + usize::from(to)),
        Some(Damage::Flip { byte, bits }) => bytes[usize::from(byte)] ^= bits,
        Some(Damage::WrongSender) | None => {}
    }
    world.sim.inject(host, &envelope, &bytes[..length])?;
    if forgery.pause {
        world.sim.run_for(std::time::Duration::from_micros(1));
    }
    world.poll()
}

fn compose(victim: usize, forgery: &Forgery, world: &World<'_>) -> Packet<'static> {
    let (end, side, mtu) = (&world.ends[victim], &world.sides[victim % 2], world.setup.mtu.bytes());
    let transport = Opcode::new(end.transport, PacketKind::Send, Position::First, false).0;
    let opcode = Opcode(match forgery.opcode {
        // Mostly operations that the transport has.
        operation @ ..21 if end.transport == Transport::Uc => transport | (operation % 12),
        operation @ ..21 if end.transport == Transport::Ud => transport | (4 + operation % 2),
        operation @ ..32 => transport | operation,
        whole => whole,
    });
    let info = opcode.info();
    let (kind, position) = info.map_or((PacketKind::Send, Position::Only), |info| (info.kind, info.position));
    let shown = Shown::by(victim, world);
    let bytes = |length, fitting| match length {
        Length::Bytes(bytes) => bytes,
        Length::Mtus(count) => count * mtu,
        Length::MtuAndOne => mtu + 1,
        Length::Fitting => fitting,
    };
    let payload = if kind.has_payload() { bytes(forgery.payload, shown.read_length.min(mtu)) } else { 0 };
    let remote = match forgery.region {
        Region::Target => end.target.remote,
        Region::Words => end.words.remote,
        Region::ReadOnly => side.read_only,
        Region::Private => side.private,
        Region::Foreign => side.foreign,
    }
    .plus(forgery.offset);

    let psn = if kind.is_response() { shown.asked } else { shown.expected }.minus(forgery.behind);
    let mut headers = Headers::new(Bth::new(opcode, end.qpn, psn));
    let has_range = position.starts() && matches!(kind, PacketKind::Write | PacketKind::ReadRequest);
    let is_atomic = matches!(kind, PacketKind::FetchAdd | PacketKind::CompareSwap);
    let aeth = Aeth { syndrome: Syndrome::from_byte(forgery.syndrome), msn: Msn::new(0) };
    headers.bth.ack_request = forgery.ack_request;
    headers.deth = (opcode.transport() == Some(Transport::Ud)).then_some(Deth { qkey: End::QKEY, source: end.qpn });
    headers.reth = has_range.then_some(Reth { remote, length: bytes(forgery.range, payload) });
    headers.atomic = is_atomic.then_some(AtomicEth { remote, swap_or_add: 1, compare: 0 });
    headers.aeth = (kind.is_response() && position != Position::Middle).then_some(aeth);
    headers.atomic_ack = (kind == PacketKind::AtomicAcknowledge).then_some(1);
    headers.immediate = info.is_some_and(|info| info.immediate).then_some(1);
    Packet { headers, payload: noise(0, payload as usize) }
}

/// What recent packets reveal about a victim, so that forgeries get past its first checks.
struct Shown {
    expected: Psn,
    asked: Psn,
    read_length: u32,
}

impl Shown {
    fn by(victim: usize, world: &World<'_>) -> Self {
        const RECENT: usize = 24;
        let (end, peer, capture) = (&world.ends[victim], &world.ends[victim ^ 1], world.sim.capture());
        let mut shown = Self { expected: peer.first_psn, asked: end.first_psn, read_length: 8 };
        for sent in
            capture.0[capture.0.len().saturating_sub(RECENT)..].iter().filter(|sent| sent.time >= end.connected_at)
        {
            let Some(Headers { bth, aeth, reth, .. }) = sent.packet().map(|packet| packet.headers) else { continue };
            let Some(info) = bth.opcode.info() else { continue };
            match (bth.destination == peer.qpn, info.kind.is_response()) {
                (true, true) => {
                    shown.expected = bth.psn.plus(aeth.is_none_or(|aeth| aeth.syndrome == Syndrome::ACK).into());
                }
                (true, false) => {
                    (shown.asked, shown.read_length) = (bth.psn, reth.map_or(8, |reth| reth.length));
                }
                (false, false) if bth.destination == end.qpn && bth.psn == shown.expected => {
                    shown.expected = bth.psn.plus(1);
                }
                (false, true) if bth.destination == end.qpn && bth.psn == shown.asked && !info.position.ends() => {
                    shown.asked = bth.psn.plus(1);
                    shown.read_length = shown.read_length.saturating_sub(world.setup.mtu.bytes());
                }
                _ => {}
            }
        }
        shown
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_packet_that_does_not_parse_cannot_hide_a_leak() {
        let sent = Sent { time: Default::default(), bytes: [SECRET; 60].into(), forged: false, lost: false };
        assert!(check_sent(&sent, Access::empty(), true).unwrap_err().0.contains("malformed"));
    }
}

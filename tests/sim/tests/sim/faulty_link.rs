//! The oracles can fail: a link that rewrites packets makes a sound engine look faulty.

use std::time::Duration;

use verbcore_core::soft::{Link, SoftDevice, Transmit};
use verbcore_core::types::{AckTimeout, GidEntry, Instant, Port, RnrTimer, Transport};
use verbcore_core::wire::{Datagram, Headers, NakCode, Packet, PacketKind, Position, Syndrome, portable_crc32};
use verbcore_sim::traffic::{self, Step};
use verbcore_sim::{SimLink, Simulator, attack};

use crate::caught;

/// Changes a packet that has arrived.
type Rewrite = fn(&mut Headers, &mut Vec<u8>);

struct Rewriting(SimLink, Rewrite);

impl Link for Rewriting {
    fn port(&self) -> Port {
        self.0.port()
    }

    fn gid(&self, index: u8) -> Option<GidEntry> {
        self.0.gid(index)
    }

    fn receive(&mut self, now: Instant, deliver: &mut dyn FnMut(&Datagram<'_>)) -> bool {
        self.0.receive(now, &mut |datagram| {
            let packet = datagram.verify(portable_crc32).and_then(|_| Packet::parse(datagram.payload));
            let Ok(Packet { mut headers, payload }) = packet else { return };
            let (mut payload, mut bytes) = (payload.to_vec(), vec![0; datagram.payload.len() + 16]);
            self.1(&mut headers, &mut payload);
            let length = Packet { headers, payload: &payload }.emit(&datagram.envelope, portable_crc32, &mut bytes);
            deliver(&Datagram::new(datagram.envelope, &bytes[..length.unwrap()]));
        })
    }

    fn send(&mut self, now: Instant, packet: &Transmit<'_>) {
        self.0.send(now, packet);
    }
}

fn plant(rewrite: Rewrite) -> impl Fn(&mut Simulator) {
    move |sim| {
        sim.build_devices_with(move |storage, config, link| {
            Ok(Box::new(SoftDevice::in_memory(storage, config, Rewriting(link, rewrite))?))
        });
    }
}

fn is(headers: &Headers, transport: Transport, kind: PacketKind) -> bool {
    headers.bth.opcode.info().is_some_and(|info| (info.transport, info.kind) == (transport, kind))
}

fn spoil(payload: &mut [u8], applies: bool) {
    payload.last_mut().into_iter().for_each(|byte| *byte ^= u8::from(applies));
}

fn replace_syndrome(headers: &mut Headers, from: Syndrome, to: Syndrome) {
    headers.aeth.iter_mut().filter(|aeth| aeth.syndrome == from).for_each(|aeth| aeth.syndrome = to);
}

#[test]
fn one_wrong_bit_is_caught_in_every_operation() {
    use {PacketKind::*, Transport::*};
    let faults: [(&str, Rewrite); 7] = [
        ("does not match what its receive got", |headers, data| spoil(data, is(headers, Rc, Send))),
        ("not what the WRITEs put there", |headers, data| spoil(data, is(headers, Rc, Write))),
        ("fetched a wrong byte", |headers, data| spoil(data, is(headers, Rc, ReadResponse))),
        ("is no whole message", |headers, data| spoil(data, is(headers, Uc, Send))),
        ("not what any WRITE put there", |headers, data| spoil(data, is(headers, Uc, Write))),
        ("is no whole message", |headers, data| spoil(data, is(headers, Ud, Send))),
        ("did not fetch what the atomics", |headers, _| headers.atomic_ack.iter_mut().for_each(|found| *found ^= 1)),
    ];
    for (words, rewrite) in faults {
        caught(words, traffic::run, plant(rewrite));
    }
}

#[test]
fn an_atomic_that_adds_twice_shrinks_to_one_step_and_its_packets() {
    let twice: Rewrite = |headers, _| {
        let times = if is(headers, Transport::Rc, PacketKind::FetchAdd) { 2 } else { 1 };
        headers.atomic.iter_mut().for_each(|atomic| atomic.swap_or_add = atomic.swap_or_add.wrapping_mul(times));
    };
    let failure = caught("an atomic ran twice", traffic::run, plant(twice));
    assert!(matches!(failure.script.steps[..], [Step::Post(_, request)] if request.op == traffic::Op::FetchAdd));
    assert!(failure.to_string().contains("1. Post("), "{failure}");
    let kinds: Vec<_> = failure.capture.0.iter().map(|sent| sent.packet().unwrap().headers.bth.opcode.0).collect();
    assert!(kinds[0] == 0x14 && kinds.contains(&0x12), "a fetch-and-add and its answer");
}

#[test]
fn wrong_outcomes_are_caught() {
    const ACCESS: Syndrome = Syndrome::Nak(NakCode::RemoteAccess);
    const INVALID: Syndrome = Syndrome::Nak(NakCode::InvalidRequest);
    let faults: [(&str, Rewrite); 5] = [
        ("should have been refused", |headers, _| replace_syndrome(headers, ACCESS, Syndrome::ACK)),
        ("succeeded, though its receive failed", |headers, _| replace_syndrome(headers, INVALID, Syndrome::ACK)),
        ("RemoteInvalidRequest), which has no cause", |headers, _| replace_syndrome(headers, ACCESS, INVALID)),
        ("RetryExceeded, which has no cause", |headers, _| headers.bth.ack_request = false),
        ("was lost on a perfect network", |headers, _| {
            headers.bth.version =
                headers.bth.opcode.info().is_some_and(|info| info.position == Position::Middle).into();
        }),
    ];
    for (words, rewrite) in faults {
        caught(words, traffic::run, plant(rewrite));
    }
}

#[test]
fn a_request_that_never_ends_is_caught_even_among_forged_packets() {
    let never_ready: Rewrite = |headers, _| {
        replace_syndrome(headers, Syndrome::ACK, Syndrome::ReceiverNotReady(RnrTimer::new(0).unwrap()));
    };
    caught("never ended", traffic::run, plant(never_ready));
    caught("never ended", attack::run, plant(never_ready));
}

#[test]
fn a_fault_that_is_long_over_does_not_excuse_silence() {
    let mut script = traffic::Traffic::from_bytes(&[]).unwrap();
    script.setup.timeout = AckTimeout::new(10).unwrap();
    let (write, pause) = (traffic::Request::new(traffic::Op::Write, 8), Step::Run(Duration::from_millis(20)));
    script.steps = vec![Step::Cut(0), Step::Heal, pause, Step::Post(0, write)];
    let mut sim = Simulator::new(0);
    plant(|headers, _| headers.bth.version = 1)(&mut sim);
    let violation = traffic::run(&script, &mut sim).unwrap_err();
    assert!(violation.0.contains("RetryExceeded, which has no cause"), "{violation}");
}

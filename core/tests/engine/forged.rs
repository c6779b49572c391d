//! Random packets with a valid ICRC, at a queue pair that has work under way.

use verbcore_core::wire::{Aeth, AtomicEth, Bth, Deth, Headers, Opcode};

use crate::harness::*;

/// The only bytes of the victim's own region that its receives and READs name.
const OPEN: std::ops::Range<usize> = 4096..8192;

struct Forger {
    /// Every key that the victim has, whatever it allows.
    regions: Vec<RemoteAddress>,
    /// The latest request and response PSNs that the victim has shown, so that forgeries get deep.
    request: Psn,
    response: Psn,
}

impl Forger {
    fn watch(&mut self, frames: &[Frame]) {
        for Headers { bth, aeth, .. } in frames.iter().map(Frame::headers) {
            if bth.opcode.info().unwrap().kind.is_response() {
                let refused = aeth.is_some_and(|aeth| aeth.syndrome != Syndrome::ACK);
                self.request = bth.psn.plus((!refused).into());
            } else {
                self.response = bth.psn;
            }
        }
    }

    fn forge(&self, from: &Node, random: &mut Random) -> Frame {
        let transport = Opcode::new(from.info().spec.transport, PacketKind::Send, Position::First, false).0;
        let opcode = Opcode(if random.percent(95) { transport | random.below(22) as u8 } else { random.next() as u8 });
        let kind = opcode.info().map_or(PacketKind::Send, |info| info.kind);
        let near = if kind.is_response() { self.response } else { self.request };
        let any = random.next() as u32;
        let psn = near.minus(random.pick(&[0, 0, 0, 0, 1, 1, 2, 3, 5, u32::MAX, 1 << 23, any]));
        let mut headers = Headers::new(Bth::new(opcode, from.peer_qpn, psn));
        headers.bth.ack_request = random.percent(90);

        let payload = if kind.has_payload() { random.pick(&[0, 1, 8, 256, 256, 256, 257, any % 1100]) } else { 0 };
        let offset = random.pick(&[0, 0, 8, 512, 768, 1016, 1020, 1024, u64::MAX, u64::MAX - 7, 1 << 32, 1 << 63]);
        let remote = if random.percent(60) { self.regions[0] } else { random.pick(&self.regions) }.plus(offset);
        let length = random.pick(&[payload, payload, payload, 256, 512, 1024, 1025, 1 << 31, u32::MAX]);
        let starts = opcode.info().is_some_and(|info| info.position.starts());
        let is_middle = opcode.info().is_some_and(|info| info.position == Position::Middle);
        let syndrome = Syndrome::from_byte(random.pick(&[0x1f, 0x1f, 0x1f, 0x1f, 0x21, 0x60, any as u8]));
        let names_range = starts && matches!(kind, PacketKind::Write | PacketKind::ReadRequest);
        let is_atomic = matches!(kind, PacketKind::FetchAdd | PacketKind::CompareSwap);
        headers.deth = (opcode.transport() == Some(Transport::Ud)).then_some(Deth { qkey: QKEY, source: from.qpn() });
        headers.reth = names_range.then_some(Reth { remote, length });
        headers.atomic = is_atomic.then_some(AtomicEth { remote, swap_or_add: random.next(), compare: 0 });
        headers.aeth = (kind.is_response() && !is_middle).then_some(Aeth { syndrome, msn: Msn::new(any) });
        headers.atomic_ack = (kind == PacketKind::AtomicAcknowledge).then_some(random.next());
        headers.immediate = opcode.info().is_some_and(|info| info.immediate).then_some(any);

        let frame = Frame::new(from.envelope(), headers, &vec![0x55; payload as usize]);
        match random.below(20) {
            0 => frame.with_bytes(|bytes| bytes.truncate(16 + random.below(bytes.len() - 15))),
            1 => frame.with_bytes(|bytes| bytes[random.below(16)] ^= 1 << random.below(8)),
            _ => frame,
        }
    }
}

/// Posts one random request, and returns whether it was taken.
fn post_something(victim: &mut Node, to: Option<Destination>, random: &mut Random) -> bool {
    let local = victim.at(OPEN.start + random.pick(&[0, 3072]), random.pick(&[0, 8, 256, 1024]));
    let mut request = match random.below(5) {
        0 => SendRequest::send(0, local),
        1 => SendRequest::read(0, local, RemoteAddress::default()),
        2 => SendRequest::fetch_add(0, victim.at(OPEN.start, 8), RemoteAddress::default(), 1),
        _ => return victim.try_receive(0, local).is_ok(),
    };
    request.destination = to;
    victim.try_post(request).is_ok()
}

#[test]
fn forged_packets_reach_only_what_a_key_or_a_request_allows() {
    const SECRET: [u8; 1024] = [0xa7; 1024];
    for_each_seed(100, |random| {
        let transport = random.pick(&[Transport::Rc, Transport::Rc, Transport::Rc, Transport::Uc, Transport::Ud]);
        let setup = Setup { depth: 8, early_resend: true, rd_atomic: 2, ..Setup::of(transport) };
        let (peer, mut victim) = setup.pair();
        let to = (transport == Transport::Ud).then(|| victim.destination());
        let other_pd = victim.create_pd().unwrap();
        let pd = victim.pd;
        let mut register = |pd, bytes: &[u8], access| victim.register(pd, memory(bytes.to_vec()), access).unwrap();
        let open = register(pd, &[0; 1024], Access::all());
        let read_only = register(pd, &[1; 1024], Access::REMOTE_READ);
        let private = register(pd, &SECRET, Access::LOCAL_WRITE);
        let foreign = register(other_pd, &SECRET, Access::all());
        let regions = [open, read_only, private, foreign].map(|mr| victim.region(mr).unwrap().remote).to_vec();
        let mut forger = Forger { regions, request: FIRST_PSN, response: FIRST_PSN };

        let mut unfinished = 0;
        for _ in 0..500 {
            unfinished += usize::from(random.percent(40) && post_something(&mut victim, to, random));
            let batch: Vec<_> = (0..1 + random.below(2)).map(|_| forger.forge(&peer, random)).collect();
            victim.link_mut().room = random.pick(&[0, 1, usize::MAX, usize::MAX]);
            victim.pass(Duration::from_micros(random.pick(&[0, 1, 30, 2000])));
            let output = victim.feed(&batch);
            assert!(output.iter().all(|frame| !frame.payload().starts_with(&SECRET[..8])));
            assert!(output.iter().all(|frame| frame.headers().atomic_ack != Some(u64::from_ne_bytes([0xa7; 8]))));
            forger.watch(&output);
            unfinished -= victim.completions().len();
            if victim.state() == QpState::Error {
                assert_eq!(unfinished, 0, "a failed queue pair completes every request");
                victim.modify(&QpAttrs::to(QpState::Reset));
                setup.steps(&victim).iter().for_each(|step| victim.modify(step));
                (forger.request, forger.response) = (FIRST_PSN, FIRST_PSN);
            }
        }
        for (mr, bytes) in [(read_only, [1; 1024]), (private, SECRET), (foreign, SECRET)] {
            assert_eq!(victim.deregister(mr).unwrap().as_slice(), bytes);
        }
        let original = victim.original[OPEN].to_vec();
        victim.store(OPEN.start, &original);
        assert!(victim.is_untouched());
    });
}

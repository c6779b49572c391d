//! Two channels under any calls, lost packets and altered frames, with windows that grow or are refused memory.
//!
//! Whatever happens, both come to an end, and no byte outside a receive's buffer changes. Unless a
//! frame was altered, what arrives is what was sent. Without any fault, all of it arrives.

use std::collections::VecDeque;
use std::time::Duration;

use arbitrary::{Result, Unstructured};
use verbcore_core::channel::{Buffer, Channel, ChannelOptions, Label, Layout, Next, Role, Ticket};
use verbcore_core::connect::ConnectOptions;
use verbcore_core::types::{Instant, Transport};
use verbcore_core::verbs::{Completion, CompletionKind, Cq, Device, Mr, Pd, Qp, Status};
use verbcore_sim::{Host, HostConfig, Simulator, allocate, seeded_bytes};

use crate::Corpus;

const LONGEST: usize = 1500;
/// A receive has this many places to choose from, with an untouched gap after each.
const PLACES: usize = 4;
const PLACE: usize = LONGEST + 8;
/// The receives in the first block of a channel that grows.
const FIRST_RECEIVES: usize = 7;
const MOMENT: Duration = Duration::from_micros(50);

/// Each message is a range of these bytes, which starts at its tag.
fn source() -> [u8; 256 + LONGEST] {
    std::array::from_fn(|index| (index % 251) as u8 + 1)
}

/// A change to the next frame that arrives, as if the peer had sent it so.
#[derive(Clone, Copy)]
enum Alteration {
    Byte { at: u8, value: u8 },
    Length(u8),
}

struct Side {
    host: Host,
    pd: Pd,
    cq: Cq,
    qp: Qp,
    layout: Layout,
    frame_size: usize,
    channel: Channel,
    regions: Regions,
    /// The range of the source that the begun message still lacks.
    unwritten: std::ops::Range<usize>,
    expected: VecDeque<Label>,
    /// How much of the first of those has been read.
    position: usize,
    receiving: [Option<(Ticket, std::ops::Range<usize>)>; PLACES],
    alteration: Option<Alteration>,
    /// How often it is still refused the memory to grow.
    refusals: u8,
}

struct Regions {
    block: Mr,
    second_block: Option<Mr>,
    source: Mr,
    target: Mr,
}

impl Side {
    fn new(sim: &mut Simulator, transport: Transport, choice: u8, growth: u8) -> Self {
        let mut options = ChannelOptions::new(128 << (choice & 1), 1 + u32::from(choice >> 1 & 7));
        options.direct = choice < 224;
        let host = sim.add_host(&HostConfig::default()).unwrap();
        let device = sim.device(host);
        let layout = Layout::new(&options, transport, &device.info().capabilities).unwrap();
        let layout = if growth & 1 == 1 { layout.growing() } else { layout };
        let (pd, cq) = (device.create_pd().unwrap(), device.create_cq(layout.cq_depth()).unwrap());
        let qp = device.create_qp(&layout.qp_spec(pd, cq)).unwrap();
        let [block, source, target] = [&vec![0; layout.block_size()][..], &source(), &[0; PLACES * PLACE]]
            .map(|bytes| device.register(pd, allocate(bytes), layout.access()).unwrap());
        Self {
            host,
            pd,
            cq,
            qp,
            layout,
            frame_size: options.frame_size as usize,
            channel: Channel::new(device, &layout, qp, Buffer::new(block, 0, layout.block_size()), 0).unwrap(),
            regions: Regions { block, second_block: None, source, target },
            unwritten: 0..0,
            expected: VecDeque::new(),
            position: 0,
            receiving: Default::default(),
            alteration: None,
            refusals: [0, 0, 1, u8::MAX][usize::from(growth >> 1 & 3)],
        }
    }

    fn poll(&mut self, device: &mut dyn Device, now: Instant) {
        let mut completions = [Completion::default(); 64];
        let count = device.poll_cq(self.cq, &mut completions).unwrap();
        for completion in &mut completions[..count] {
            let is_frame = (completion.status, completion.kind) == (Status::Success, CompletionKind::Recv);
            match self.alteration.take_if(|_| is_frame) {
                Some(Alteration::Byte { at, value }) => {
                    let (block, frame) = self.frame_of(completion);
                    device.write_region(block, frame + usize::from(at % 44), &[value]).unwrap();
                }
                Some(Alteration::Length(length)) => completion.length = length.min(128).into(),
                None => {}
            }
            self.channel.handle(device, completion);
        }
        let deadline = self.channel.progress(device, now);
        assert!(deadline.is_none_or(|deadline| deadline > now), "the channel spins");
        if let Some(length) = self.channel.wanted_memory() {
            self.grow(device, length);
        }
    }

    /// The receives come first in each block, and two bytes of the id say which one this is.
    fn frame_of(&self, completion: &Completion) -> (Mr, usize) {
        let slot = usize::from((completion.id >> 8) as u16);
        match self.regions.second_block {
            Some(block) if slot >= FIRST_RECEIVES => (block, (slot - FIRST_RECEIVES) * self.frame_size),
            _ => (self.regions.block, slot * self.frame_size),
        }
    }

    fn grow(&mut self, device: &mut dyn Device, length: usize) {
        if self.refusals > 0 {
            self.refusals -= 1;
            self.channel.refuse_growth();
        } else {
            let block = device.register(self.pd, allocate(&vec![0; length]), self.layout.access()).unwrap();
            assert_eq!(self.regions.second_block.replace(block), None, "the channel grows twice");
            self.channel.grow(device, Buffer::new(block, 0, length)).unwrap();
        }
        assert_eq!(self.channel.wanted_memory(), None, "the channel asks again at once");
    }

    fn write(&mut self, device: &mut dyn Device, most: usize) {
        let bytes = &source()[self.unwritten.clone()];
        self.unwritten.start += self.channel.write(device, &bytes[..most.min(bytes.len())]).unwrap_or(0);
    }

    fn read(&mut self, device: &mut dyn Device, most: usize, is_honest: bool) {
        let mut bytes = vec![0; most];
        if let (Ok(Next::Ready(piece)), true) = (self.channel.read(device, &mut bytes), is_honest) {
            let rest = self.rest_of(piece.label);
            assert_eq!(bytes[..piece.length], source()[rest.clone()][..piece.length]);
            assert_eq!(piece.is_last, piece.length == rest.len());
            self.position += piece.length;
            if piece.is_last {
                (self.position, _) = (0, self.expected.pop_front());
            }
        }
    }

    fn rest_of(&self, label: Label) -> std::ops::Range<usize> {
        assert_eq!(self.expected.front(), Some(&label));
        label.tag as usize + self.position..(label.tag + label.length) as usize
    }

    fn receive_into(&mut self, device: &mut dyn Device, length: usize, is_honest: bool) {
        let Some(place) = self.receiving.iter().position(Option::is_none) else { return };
        let buffer = Buffer::new(self.regions.target, place * PLACE, length);
        if let (Ok(Next::Ready((label, ticket))), true) = (self.channel.receive_into(device, buffer), is_honest) {
            self.receiving[place] = Some((ticket, self.rest_of(label)));
            (self.position, _) = (0, self.expected.pop_front());
        }
    }

    fn check_targets(&mut self, device: &dyn Device, is_honest: bool) {
        let mut bytes = [0; PLACES * PLACE];
        device.read_region(self.regions.target, 0, &mut bytes).unwrap();
        for (bytes, receiving) in bytes.chunks(PLACE).zip(&mut self.receiving) {
            assert_eq!(bytes[LONGEST..], [0; PLACE - LONGEST]);
            if let Some((_, range)) = receiving.take_if(|(ticket, _)| self.channel.is_done(*ticket) == Ok(true)) {
                assert!(!is_honest || bytes[..range.len()] == source()[range]);
            }
        }
    }
}

struct World {
    sim: Simulator,
    sides: [Side; 2],
    is_honest: bool,
    may_fail: bool,
}

impl World {
    fn pass(&mut self, time: Duration) {
        for time in [time, MOMENT, MOMENT] {
            self.sim.run_for(time);
            let now = self.sim.now();
            for side in &mut self.sides {
                side.poll(self.sim.device(side.host), now);
                side.check_targets(self.sim.device(side.host), self.is_honest);
            }
        }
    }

    fn step(&mut self, input: &mut Unstructured<'_>) -> Result<()> {
        let (action, small, length): (u8, u8, usize) =
            (input.arbitrary()?, input.arbitrary()?, input.int_in_range(0..=LONGEST)?);
        let [side, peer] = self.sides.get_disjoint_mut(if action & 1 == 0 { [0, 1] } else { [1, 0] }).unwrap();
        let (device, label) = (self.sim.device(side.host), Label { length: length as u64, tag: small.into() });
        match action >> 1 {
            0..12 if side.channel.begin(device, label) == Ok(true) => {
                side.unwritten = small.into()..usize::from(small) + length;
                peer.expected.push_back(label);
            }
            0..36 => side.write(device, length),
            36..52 => {
                let buffer = Buffer::new(side.regions.source, small.into(), length);
                if let Ok(Some(_)) = side.channel.send_from(device, buffer, label.tag) {
                    peer.expected.push_back(label);
                }
            }
            52..72 => side.read(device, length, self.is_honest),
            72..88 => side.receive_into(device, if small < 200 { LONGEST } else { length }, self.is_honest),
            88..120 => self.pass(MOMENT),
            120..123 => self.pass(Duration::from_millis(length as u64)),
            123 => drop(side.channel.finish(device)),
            124 if small == 0 => (self.may_fail, ()) = (true, side.channel.abort(device, "fuzzed")),
            124 | 125 => (self.may_fail, ()) = (true, self.sim.lose(u32::from(small % 8), 1)),
            code => {
                let byte = Alteration::Byte { at: length as u8, value: small };
                side.alteration = Some(if code == 126 { byte } else { Alteration::Length(small) });
                (self.is_honest, self.may_fail) = (false, true);
            }
        }
        Ok(())
    }

    /// Writes and reads all that is left. An altered length can leave a reader waiting for a live
    /// peer, so then the cable is cut.
    fn wind_up(&mut self) {
        let hosts = self.sides.each_ref().map(|side| side.host);
        for round in 0.. {
            assert!(round < 20_000, "the channels never close");
            if round == 50 && !self.is_honest {
                self.sim.cut(hosts[0], hosts[1]);
                self.sim.cut(hosts[1], hosts[0]);
            }
            for side in &mut self.sides {
                let device = self.sim.device(side.host);
                side.write(device, LONGEST);
                side.read(device, LONGEST, self.is_honest);
                let _ = side.channel.finish(device);
            }
            self.pass(Duration::from_millis(50));
            if self.sides.iter().all(|side| side.channel.is_closed()) {
                break;
            }
        }
        for side in &self.sides {
            let failure = side.channel.failure();
            assert!(failure.is_none() || self.may_fail, "{failure:?}");
            let has_all = side.expected.is_empty() && side.receiving.iter().all(Option::is_none);
            assert!(has_all || failure.is_some() || !self.is_honest, "a message was lost in silence");
        }
    }
}

pub fn check(bytes: &[u8]) {
    let mut input = Unstructured::new(bytes);
    let [transport, first, second, growth] = input.arbitrary::<[u8; 4]>().unwrap_or_default();
    let transport = if transport % 3 == 0 { Transport::Uc } else { Transport::Rc };
    let mut sim = Simulator::new(0);
    let mut sides =
        [(first, growth), (second, growth >> 4)].map(|(choice, growth)| Side::new(&mut sim, transport, choice, growth));
    sim.connect((sides[0].host, sides[0].qp), (sides[1].host, sides[1].qp), &ConnectOptions::default()).unwrap();
    for (index, role) in [(1, Role::Responder), (0, Role::Initiator)] {
        let (hello, now, side) = (sides[1 - index].layout.hello(), sim.now(), &mut sides[index]);
        side.channel.start(sim.device(side.host), role, hello, now).unwrap();
    }
    let mut world = World { sim, sides, is_honest: true, may_fail: false };
    world.pass(MOMENT);
    for _ in 0..200 {
        if input.is_empty() || world.step(&mut input).is_err() {
            break;
        }
    }
    world.wind_up();
}

pub fn corpus() -> Corpus {
    (0..40).map(seeded_bytes).collect()
}

//! A peer that writes records, withdraws them and scribbles on its ring, against an engine with work under way.

use std::net::Ipv4Addr;

use arbitrary::{Result, Unstructured};
use verbcore_core::connect::{ConnectOptions, Endpoint, establish, negotiate};
use verbcore_core::qp::Access;
use verbcore_core::soft::{Limits, Link, MAX_SHM_PAYLOAD, ShmPacket, SoftConfig, SoftDevice, Transmit};
use verbcore_core::types::{
    GidEntry, Instant, LinkLayer, Mtu, Port, PortNumber, Psn, RemoteAddress, RoceVersion, Transport,
};
use verbcore_core::verbs::{Device, Memory, QpSpec, RecvRequest, SendFlags, SendRequest};
use verbcore_core::wire::{Datagram, Envelope};
use verbcore_linux::shm::{Description, PeerMapping, Reference, Rings};

use crate::Corpus;

/// Requests name the first half of the region. The peer has no right to the second.
const HALF: usize = 64 << 10;
/// As a channel sets it.
const IN_ANY_ORDER: SendFlags = SendFlags::from_bits_retain(1 << 7);
const MOST_STEPS: usize = 64;

struct RingLink {
    rings: Rings,
    /// The peer lends from the file of its own ring.
    lent: PeerMapping,
    entry: GidEntry,
}

impl Link for RingLink {
    fn port(&self) -> Port {
        Port::new(LinkLayer::Ethernet, Mtu::B1024)
    }

    fn gid(&self, index: u8) -> Option<GidEntry> {
        (index == 0).then(|| self.entry.clone())
    }

    fn receive(&mut self, _: Instant, _: &mut dyn FnMut(&Datagram<'_>)) -> bool {
        false
    }

    fn send(&mut self, _: Instant, _: &Transmit<'_>) {}

    fn receive_by_shm(&mut self, _: Instant, deliver: &mut impl FnMut(&ShmPacket<'_>)) -> bool {
        let (envelope, lent) = (&Envelope::new(self.entry.slot.gid, self.entry.slot.gid), &self.lent);
        for _ in 0..MOST_STEPS {
            _ = self.rings.read(|record| {
                if let Some(payload) = record.payload(|share| (share == 0).then_some(lent)) {
                    let (headers, span, is_intact) =
                        (record.headers(), record.description().span.into(), &|| record.is_intact());
                    // A lent payload also comes as a pull, which fails if its length is even.
                    let fill = |into: &mut [u8]| {
                        into.fill(1);
                        into.len() % 2 == 1
                    };
                    let pull = (record.description().traffic_class == 7).then_some((payload.len(), &fill as _));
                    deliver(&ShmPacket {
                        envelope,
                        headers,
                        payload,
                        pull,
                        span,
                        is_in_ring: record.is_in_ring(),
                        is_intact,
                    });
                }
                true
            });
        }
        self.rings.release();
        false
    }

    /// The ring's writer reads the peer's words too.
    fn send_by_shm(&mut self, _: Instant, packet: &Transmit<'_>) -> bool {
        let description =
            Description { length: packet.payload_length() as u32, span: packet.span() as u8, traffic_class: 0 };
        self.rings.push(description, packet.headers(), |payload| packet.copy_payload(payload));
        self.rings.publish(|| true);
        true
    }
}

/// Returns whether the peer's bytes have reached the region.
pub fn check(bytes: &[u8]) -> bool {
    let [(mut peer, file), (mut rings, own_file)] = [1 << 40, 2 << 40].map(|salt| Rings::new(salt).unwrap());
    rings.attach(&file).and(peer.attach(own_file)).unwrap();
    let mut entry = GidEntry::new(0, Ipv4Addr::LOCALHOST.into());
    entry.slot.version = Some(RoceVersion::V2);
    let (source, config) = (entry.slot, SoftConfig::new(Limits::new(2, 8), [1; 16]));
    let (mut storage, mut region) = (Box::new_uninit_slice(config.limits.storage_size()), vec![0u8; 2 * HALF]);
    let link = RingLink { rings, lent: PeerMapping::new(file).unwrap(), entry };
    let mut device = SoftDevice::new(&mut storage, &config, link).unwrap();

    let (pd, cq, mut options) = (device.create_pd().unwrap(), device.create_cq(32).unwrap(), ConnectOptions::default());
    options.access = Access::all();
    // SAFETY: the vector outlives the device, and is not touched until that has gone.
    let memory = unsafe { Memory::from_raw(std::ptr::NonNull::new(region.as_mut_ptr()).unwrap(), HALF, None) };
    let mr = device.register(pd, memory, Access::all()).unwrap();
    let qpns = [Transport::Rc, Transport::Uc].map(|transport| {
        let qp = device.create_qp(&QpSpec::new(transport, pd, cq, 8)).unwrap();
        let end = Endpoint::describe(&device, qp, PortNumber::FIRST, source, Psn::new(0), &options).unwrap();
        establish(&mut device, qp, &negotiate(&end, &end).unwrap(), &options).unwrap();
        device
            .post_recv(qp, &[3, 40_000, 5].map(|length| RecvRequest::new(0, mr.slice(HALF - length, length as u32))))
            .unwrap();
        if transport == Transport::Rc {
            let mut read = SendRequest::read(0, mr.slice(HALF - 9001, 9001), RemoteAddress::default());
            read.flags |= IN_ANY_ORDER;
            device.post_send(qp, &[read, SendRequest::send(0, mr.slice(0, 50_000))]).unwrap();
        }
        end.qpn.get()
    });
    let (remote, mut input) = (device.region(mr).unwrap().remote, Unstructured::new(bytes));
    for step in 0..MOST_STEPS as u64 {
        device.progress(Instant::from_nanos(step << 20));
        if input.is_empty() || play(&mut peer, &mut input, qpns, remote).is_err() {
            break;
        }
    }
    drop(device);
    assert!(region[HALF..] == [0; HALF], "bytes beyond the region were written");
    region[..HALF] != [0; HALF]
}

/// Its headers are mostly near the right ones, which a fuzzer could not guess.
fn play(peer: &mut Rings, input: &mut Unstructured<'_>, qpns: [u32; 2], remote: RemoteAddress) -> Result<()> {
    let [action, opcode, psn, span, headers] = input.arbitrary::<[u8; 5]>()?;
    let (length, offset, whole) = (input.arbitrary::<u16>()?, input.arbitrary::<u32>()?, input.arbitrary::<u16>()?);
    let description = Description { length: u32::from(length).min(MAX_SHM_PAYLOAD), span, traffic_class: action };
    let [_, a, b, c] = qpns[usize::from(opcode >> 5 & 1)].to_be_bytes();
    let mut bytes = vec![opcode, 0, 0xff, 0xff, 0, a, b, c, 0x80, 0, 0, psn];
    if !(0x0d..=0x12).contains(&opcode) {
        bytes.extend(remote.plus(offset.into()).to_bytes().into_iter().chain(u32::from(whole).to_be_bytes()));
    }
    bytes.resize(usize::from(48 - headers % 49), 0);
    match action % 5 {
        0 | 1 => _ = peer.push(description, &bytes, |payload| payload.fill(1)),
        2 | 3 => {
            let position = peer.push_lent(description, &bytes, Reference { share: 0, offset: offset.into() });
            position.filter(|_| action % 5 == 3).into_iter().for_each(|position| peer.withdraw(position));
        }
        _ => peer.scribble(offset as usize, input.bytes(usize::from(span % 16))?),
    }
    peer.publish(|| true);
    Ok(())
}

/// Each opcode with a payload of one, two and nine packets, in the ring and lent, and then a scribble.
pub fn corpus() -> Corpus {
    let mut corpus = Corpus::new();
    for opcode in (0..0x18).chain(0x20..0x2c) {
        for (action, span, length) in [(0, 1, 0u16), (0, 2, 2048), (2, 9, 9001), (7, 9, 9001), (3, 1, 1024)] {
            let [low, high] = length.to_le_bytes();
            let record = [action, opcode, 0, span, 0, low, high, 0, 0, 0, 0, low, high];
            corpus.push([&record[..], &[4, 0, 0, 1, 0, 0, 0, 128, 0, 0, 0, 0, 0, 0xff]].concat());
        }
    }
    corpus
}

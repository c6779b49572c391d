//! Sends 64 B RC messages between two engines with no socket, one at a time.
//!
//! Each takes a posted receive, a posted send, its packet, an ACK of its own, both ICRCs on both
//! sides, and two polls.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Result, ensure};
use verbcore::{Access, Completion, ConnectOptions, Cq, Device, Mr, Qp, QpSpec, RecvRequest, SendRequest};
use verbcore::{Status, Transport, allocate};
use verbcore_core::connect::{Endpoint, establish, negotiate};
use verbcore_core::soft::{Link, SoftDevice, Transmit};
use verbcore_core::types::{GidEntry, Instant, Port, PortNumber, Psn};
use verbcore_core::wire::{Datagram, Envelope, IcrcSeeds, MAX_PACKET};

use super::hosted;

const SIZE: u32 = 64;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long)]
    messages: u64,
}

struct Packet {
    envelope: Envelope,
    length: usize,
    bytes: [u8; MAX_PACKET],
}

/// Holds one packet. The two links swap their boxes, so that no packet is copied outside the engines.
struct Slot {
    gid: GidEntry,
    packet: Box<Packet>,
    /// As the UDP link has.
    seeds: IcrcSeeds,
}

impl Link for Slot {
    fn port(&self) -> Port {
        hosted::port()
    }

    fn gid(&self, index: u8) -> Option<GidEntry> {
        (index == 0).then(|| self.gid.clone())
    }

    fn receive(&mut self, _now: Instant, deliver: &mut dyn FnMut(&Datagram<'_>)) -> bool {
        let payload = &self.packet.bytes[..self.packet.length];
        // A UDP socket does not show the IP header either.
        deliver(&Datagram::from_socket(self.packet.envelope, payload));
        false
    }

    fn send(&mut self, _now: Instant, transmit: &Transmit<'_>) {
        let packet = &mut *self.packet;
        packet.envelope = transmit.envelope();
        packet.length =
            transmit.write_in_stream(&packet.envelope, &mut packet.bytes, &mut self.seeds, |_, _, _| None).unwrap_or(0);
    }
}

struct End {
    device: SoftDevice<'static, Slot>,
    cq: Cq,
    qp: Qp,
    mr: Mr,
    endpoint: Endpoint,
}

impl End {
    /// Its region is filled with `host`.
    fn new(host: u8) -> Result<Self> {
        let gid = hosted::gid(Ipv4Addr::new(127, 0, 0, host));
        let (source, envelope) = (gid.slot, Envelope::new(gid.slot.gid, gid.slot.gid));
        let packet = Box::new(Packet { envelope, length: 0, bytes: [0; MAX_PACKET] });
        let mut device = hosted::device(Slot { gid, packet, seeds: IcrcSeeds::default() }, host)?;
        let (pd, cq) = (device.create_pd()?, device.create_cq(32)?);
        let qp = device.create_qp(&QpSpec::new(Transport::Rc, pd, cq, 16))?;
        let mr = device.register(pd, allocate(SIZE as usize)?, Access::LOCAL_WRITE)?;
        device.write_region(mr, 0, &[host; SIZE as usize])?;
        let options = ConnectOptions::default();
        let endpoint = Endpoint::describe(&device, qp, PortNumber::FIRST, source, Psn::default(), &options)?;
        Ok(Self { device, cq, qp, mr, endpoint })
    }

    fn connect(&mut self, other: &Endpoint) -> Result<()> {
        Ok(establish(&mut self.device, self.qp, &negotiate(&self.endpoint, other)?, &ConnectOptions::default())?)
    }

    /// Takes the packet that `from` has sent, which must complete request `id`.
    fn complete(&mut self, from: &mut Self, now: Instant, id: u64, done: &mut [Completion; 1]) -> Result<()> {
        std::mem::swap(&mut self.device.link_mut().packet, &mut from.device.link_mut().packet);
        self.device.progress(now);
        let count = self.device.poll_cq(self.cq, done)?;
        ensure!(count == 1 && done[0].id == id && done[0].status == Status::Success, "message {id} did not complete");
        Ok(())
    }
}

pub fn run(arguments: &Arguments) -> Result<u64> {
    let (mut sender, mut receiver) = (End::new(1)?, End::new(2)?);
    sender.connect(&receiver.endpoint)?;
    receiver.connect(&sender.endpoint)?;
    exchange(&mut sender, &mut receiver, arguments.messages)?;
    let mut arrived = [0; SIZE as usize];
    receiver.device.read_region(receiver.mr, 0, &mut arrived)?;
    ensure!(arrived == [1; SIZE as usize], "the message did not arrive");
    Ok(arguments.messages)
}

/// It keeps its name in a profile.
#[inline(never)]
fn exchange(sender: &mut End, receiver: &mut End, messages: u64) -> Result<()> {
    let (mut now, mut done) = (Instant::default(), [Completion::default()]);
    for id in 0..messages {
        now = now + Duration::from_micros(5);
        // As a program's would be, the requests are opaque to the compiler.
        let receive = [RecvRequest::new(id, receiver.mr.slice(0, SIZE))];
        receiver.device.post_recv(receiver.qp, std::hint::black_box(&receive[..]))?;
        let send = [SendRequest::send(id, sender.mr.slice(0, SIZE))];
        sender.device.post_send(sender.qp, std::hint::black_box(&send[..]))?;
        sender.device.transmit(now);
        receiver.complete(sender, now, id, &mut done)?;
        sender.complete(receiver, now, id, &mut done)?;
    }
    Ok(())
}

#[test]
fn each_message_completes_on_both_sides() {
    assert_eq!(run(&Arguments { messages: 100 }).unwrap(), 100);
}

//! The queue pair of a ping, and its round trips.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use verbcore::connect::{Endpoint, establish, negotiate};
use verbcore::qp::{Path, QpAttrs, QpState};
use verbcore::types::{Gid, Lid, LinkLayer, QKey, ROCE_UDP_PORT};
use verbcore::verbs::{CompletionKind, Destination, UD_HEADER};
use verbcore::{
    Access, Completion, ConnectOptions, Context, Cq, Device, Mr, Options, Pd, Qp, QpSpec, RecvRequest, SendRequest,
    Status, Transport, allocate,
};

use super::Arguments;
use super::address::Address;
use crate::{host, pattern};

const STOCK_QKEY: QKey = QKey(0x1111_1111);
const PAGE: usize = 4096;

pub struct Player {
    context: Context,
    pd: Pd,
    cq: Cq,
    qp: Qp,
    /// One message to send, and behind it the place for one to arrive.
    mr: Mr,
    size: u32,
    local: Endpoint,
    is_ethernet: bool,
    /// On InfiniBand the stock programs route by LID, and cannot answer a GID unless they have `-g`.
    tells_gid: bool,
    destination: Option<Destination>,
    connect: ConnectOptions,
    timeout: Duration,
    /// The length of a message that has arrived and not been looked at.
    arrived: Option<u32>,
    sending: bool,
}

impl Player {
    /// `peer` is the other side's GID, or with no `lid` only a guess at it.
    pub fn open(arguments: &Arguments, options: &Options, peer: Gid, lid: Option<Lid>) -> Result<Self> {
        let (mut context, port, source) = host::open_towards(options, peer, lid)?;

        let (size, transport) = (arguments.size(), arguments.transport());
        let pd = context.create_pd()?;
        let cq = context.create_cq(4)?;
        let qp = context.create_qp(&QpSpec::new(transport, pd, cq, 2))?;
        let mr = context.register(pd, allocate(2 * size as usize + UD_HEADER as usize)?, Access::LOCAL_WRITE)?;
        let psn = verbcore::internal::random_psn()?;
        let mut local = Endpoint::describe(&context, qp, port.number, source, psn, &options.connect)?;
        let (needed, option) =
            if transport == Transport::Ud { (size, "--size") } else { (arguments.mtu.bytes(), "--mtu") };
        ensure!(needed <= local.mtu.bytes(), "{option} is {needed}, but the port's MTU is {}", local.mtu);
        local.mtu = arguments.mtu;
        let (is_ethernet, timeout) = (port.link_layer == LinkLayer::Ethernet, options.timeout);
        Ok(Self {
            context,
            pd,
            cq,
            qp,
            mr,
            size,
            local,
            is_ethernet,
            tells_gid: is_ethernet || options.gid_filter.index.is_some(),
            destination: None,
            connect: options.connect,
            timeout,
            arrived: None,
            sending: false,
        })
    }

    pub fn udp_port(&self) -> u16 {
        self.local.udp_port
    }

    pub fn address(&self) -> Address {
        let Endpoint { lid, qpn, psn, source, udp_port, .. } = self.local;
        let gid = if self.tells_gid { source.gid } else { Gid::default() };
        Address { lid: if udp_port == ROCE_UDP_PORT { lid } else { Lid(udp_port) }, qpn, psn, gid }
    }

    pub fn connect(&mut self, address: &Address) -> Result<()> {
        let (local, context) = (self.local, &mut self.context);
        let mut peer = local;
        (peer.qpn, peer.psn, peer.source.gid) = (address.qpn, address.psn, address.gid);
        (peer.lid, peer.udp_port, peer.receive_buffer) = (address.lid, ROCE_UDP_PORT, None);
        if self.is_ethernet {
            ensure!(!address.gid.to_ip().is_unspecified(), "the other side sent no GID; start it with -g INDEX");
            if address.lid != Lid(0) {
                (peer.lid, peer.udp_port) = (Lid(0), address.lid.0);
            }
        }
        if local.transport == Transport::Ud {
            for step in
                [QpAttrs::init_ud(local.port, 0, STOCK_QKEY), QpAttrs::to(QpState::Rtr), QpAttrs::rts(local.psn)]
            {
                context.modify_qp(self.qp, &step)?;
            }
            let mut path = Path::new(local.source, address.gid);
            (path.port, path.lid, path.udp_port) = (local.port, peer.lid, peer.udp_port);
            (path.traffic_class, path.service_level) = (self.connect.traffic_class, self.connect.service_level);
            let ah = context.create_ah(self.pd, &path)?;
            self.destination = Some(Destination { ah, qpn: peer.qpn, qkey: STOCK_QKEY });
        } else {
            let mut options = self.connect;
            options.access = Access::empty();
            establish(context, self.qp, &negotiate(&local, &peer)?, &options)?;
        }
        self.post_receive()
    }

    /// The client's part. The stock server answers from the buffer that it received into, so each
    /// answer can be checked.
    pub fn lead(&mut self, count: u32) -> Result<()> {
        let (mut sent, mut answer) = (vec![0; self.size as usize], Vec::new());
        for round in 0..count {
            pattern::fill(round.into(), 0, &mut sent);
            // The stock server's -c expects this.
            sent.iter_mut().step_by(PAGE).for_each(|byte| *byte = 0);
            self.send(&sent, round)?;
            self.receive(&mut answer, round)?;
            ensure!(answer == sent, "answer {} is not the message that was sent; check --size and --mtu", round + 1);
        }
        self.wait_until(|player| !player.sending, count)
    }

    /// The server's part.
    pub fn echo(&mut self, count: u32) -> Result<()> {
        let mut message = Vec::new();
        for round in 0..count {
            self.receive(&mut message, round)?;
            self.send(&message, round)?;
        }
        self.wait_until(|player| !player.sending, count)
    }

    fn header(&self) -> u32 {
        if self.local.transport == Transport::Ud { UD_HEADER } else { 0 }
    }

    fn post_receive(&mut self) -> Result<()> {
        let place = self.mr.slice(self.size as usize, self.header() + self.size);
        Ok(self.context.post_recv(self.qp, &[RecvRequest::new(0, place)])?)
    }

    fn send(&mut self, message: &[u8], round: u32) -> Result<()> {
        self.wait_until(|player| !player.sending, round)?;
        self.context.write_region(self.mr, 0, message)?;
        let mut request = SendRequest::send(0, self.mr.slice(0, message.len() as u32));
        (request.destination, self.sending) = (self.destination, true);
        Ok(self.context.post_send(self.qp, &[request])?)
    }

    fn receive(&mut self, message: &mut Vec<u8>, round: u32) -> Result<()> {
        self.wait_until(|player| player.arrived.is_some(), round)?;
        message.resize(self.arrived.take().unwrap_or(0).saturating_sub(self.header()) as usize, 0);
        self.context.read_region(self.mr, (self.size + self.header()) as usize, message)?;
        self.post_receive()
    }

    fn wait_until(&mut self, is_done: impl Fn(&Self) -> bool, rounds_done: u32) -> Result<()> {
        while !is_done(self) {
            let mut completion = [Completion::default()];
            if self.context.wait(self.cq, &mut completion, self.timeout)? == 0 {
                let cure = "check that both ends have the same protocol, size, MTU and count, and that if one here is under `verbcore run`, both are";
                bail!("nothing came in {:?}, after {rounds_done} round trips; {cure}", self.timeout);
            }
            let [Completion { status, kind, length, .. }] = completion;
            ensure!(status == Status::Success, "a request failed after {rounds_done} round trips: {status}");
            if kind == CompletionKind::Send { self.sending = false } else { self.arrived = Some(length) }
        }
        Ok(())
    }
}

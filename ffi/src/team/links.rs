//! A team's objects on its device: one queue pair, region and channel for each neighbour.

use verbcore_core::channel::{Buffer, Channel, HELLO_SIZE, Layout, Role};
use verbcore_core::connect::{ConnectOptions, Endpoint, Offer, establish};
use verbcore_core::group::Hop;
use verbcore_core::types::{Instant, PortNumber, Psn};
use verbcore_core::verbs::{Cq, Device, Mr, Pd, Qp};

use super::config::{COMMON_SIZE, Plan};
use crate::boundary::result::VERBCORE_ERROR_STATE;
use crate::boundary::{Call, Outcome, Storage};

/// The bytes of a team's offer. They are the same on any processor.
pub const VERBCORE_OFFER_SIZE: usize = 128;

#[derive(Default)]
pub struct Link {
    peer: u16,
    qp: Option<Qp>,
    block: Option<Mr>,
    /// The team takes it at the start.
    ends: Option<(Channel, Endpoint)>,
    peers_hello: Option<[u8; HELLO_SIZE]>,
}

/// Whatever has been made so far, so that one function undoes an open that fails half-way.
pub struct Links {
    rank: u16,
    common: [u8; COMMON_SIZE],
    port: PortNumber,
    layout: Layout,
    connect: ConnectOptions,
    fixed_ipv4_id: bool,
    pd: Option<Pd>,
    pub cq: Option<Cq>,
    links: &'static mut [Link],
}

impl Links {
    pub fn new(plan: &Plan, links: &'static mut [Link]) -> Self {
        let Plan { port, layout, connect, .. } = *plan;
        Self {
            rank: plan.shape.rank() as u16,
            common: plan.common(),
            port,
            layout,
            connect,
            fixed_ipv4_id: false,
            pd: None,
            cq: None,
            links,
        }
    }

    pub fn create(
        &mut self,
        call: Call<'_>,
        device: &mut dyn Device,
        plan: &Plan,
        storage: &mut Storage<'_>,
    ) -> Outcome {
        let (layout, psn) = (&plan.layout, Psn::new(plan.psn));
        self.fixed_ipv4_id = device.info().capabilities.fixed_ipv4_id;
        let pd = *self.pd.insert(call.check(device.create_pd())?);
        let cq = *self.cq.insert(call.check(device.create_cq((layout.cq_depth() * self.links.len() as u32).max(1)))?);
        for (link, peer) in self.links.iter_mut().zip(plan.shape.neighbours()) {
            link.peer = peer as u16;
            let memory = storage.memory(layout.block_size(), plan.alignment)?;
            let registered = device.register(pd, memory, layout.access()).map_err(|refused| refused.error);
            let block = Buffer::new(*link.block.insert(call.check(registered)?), 0, layout.block_size());
            let qp = *link.qp.insert(call.check(device.create_qp(&layout.qp_spec(pd, cq)))?);
            let endpoint = call.check(Endpoint::describe(device, qp, plan.port, plan.source, psn, &plan.connect))?;
            link.ends = Some((call.check(Channel::new(device, layout, qp, block, peer as u32))?, endpoint));
        }
        Ok(())
    }

    /// Its terms are the channel's hello, the ranks that it is from and for, and the common settings.
    pub fn offer(&self, peer: u32) -> Option<[u8; VERBCORE_OFFER_SIZE]> {
        let link = self.links.iter().find(|link| u32::from(link.peer) == peer)?;
        let ([a, b, c, d], [e, f], [g, h]) = (self.layout.hello(), self.rank.to_be_bytes(), link.peer.to_be_bytes());
        let [i, j, k, l, m, n, o] = self.common;
        let mut bytes = [0; VERBCORE_OFFER_SIZE];
        let mut room = bytes.iter_mut();
        Offer::new(link.ends.as_ref()?.1, &[a, b, c, d, e, f, g, h, i, j, k, l, m, n, o], self.fixed_ipv4_id)
            .emit(|piece| piece.iter().zip(&mut room).for_each(|(byte, place)| *place = *byte));
        Some(bytes)
    }

    pub fn accept(&mut self, call: Call<'_>, device: &mut dyn Device, offer: &[u8]) -> Outcome {
        let offer = call.check(Offer::parse(offer))?;
        let (&[a, b, c, d, e, f, g, h], rest) =
            call.check(offer.terms.split_first_chunk().ok_or("that is not a team's offer"))?;
        if !rest.starts_with(&self.common) {
            return call.check(Err("the offer's team has other ranks, topology or scratch; give all ranks the same"));
        }
        let (hello, from, to) = ([a, b, c, d], u16::from_be_bytes([e, f]), u16::from_be_bytes([g, h]));
        let link = self.links.iter_mut().find(|link| link.peer == from && to == self.rank);
        let Some(Link { qp: Some(qp), ends: Some((channel, own)), peers_hello: peers_hello @ None, .. }) = link else {
            return call
                .check(Err("the offer is for another rank, is not a neighbour's, or has been accepted already"));
        };
        call.check(self.layout.check_hello(hello))?;
        call.check(offer.negotiate(own).and_then(|terms| establish(device, *qp, &terms, &self.connect)))?;
        call.check(channel.post_receives(device))?;
        *peers_hello = Some(hello);
        Ok(())
    }

    pub fn check_accepted(&self, call: Call<'_>) -> Outcome {
        let Some(Link { peer, .. }) = self.links.iter().find(|link| link.peers_hello.is_none()) else { return Ok(()) };
        Err(call.refuse(VERBCORE_ERROR_STATE, &format_args!("the offer of rank {peer} is missing; accept it")))
    }

    /// Moves each channel into its neighbour's hop.
    pub fn start(&mut self, call: Call<'_>, device: &mut dyn Device, hops: &mut [Hop], now: Instant) -> Outcome {
        for (link, hop) in self.links.iter_mut().zip(hops) {
            let Some(((mut channel, _), hello)) = link.ends.take().zip(link.peers_hello) else { continue };
            let role = if self.rank < link.peer { Role::Initiator } else { Role::Responder };
            call.check(channel.start(device, role, hello, now))?;
            call.check(hop.add(0, self.port, channel))?;
        }
        Ok(())
    }

    /// After a failure it can be repeated, and goes on with what is left.
    pub fn destroy(&mut self, call: Call<'_>, device: &mut dyn Device) -> Outcome {
        for link in &mut *self.links {
            call.check(link.qp.map_or(Ok(()), |qp| device.destroy_qp(qp)))?;
            link.qp = None;
            call.check(link.block.map_or(Ok(()), |block| device.deregister(block).map(drop)))?;
            link.block = None;
        }
        // Neither holds any of the caller's storage.
        self.cq.take().into_iter().for_each(|cq| _ = device.destroy_cq(cq));
        self.pd.take().into_iter().for_each(|pd| _ = device.destroy_pd(pd));
        Ok(())
    }
}

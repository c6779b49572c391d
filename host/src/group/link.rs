//! One end of a cable: a queue pair, a region and a channel, from their creation until traffic has passed.

use std::time::Duration;

use verbcore_core::channel::{Buffer, Channel, HELLO_SIZE, Label, Next, Role};
use verbcore_core::connect::{Endpoint, HandshakeError, Offer, establish};
use verbcore_core::types::{AckTimeout, Instant, PortNumber};
use verbcore_core::verbs::{self, Cause};

use super::cabling::End;
use super::fabric::Domain;
use crate::{Access, ConnectOptions, Context, Device, Mr, Qp, Result, allocate, os};

pub(super) struct Link {
    pub peer: usize,
    pub device: usize,
    pub port: PortNumber,
    pub qp: Qp,
    pub channel: Channel,
    block: Mr,
    role: Role,
    endpoint: Endpoint,
    fixed_ipv4_id: bool,
    options: ConnectOptions,
    /// Each is a hello, and the number that the other end must send to prove that it is the one meant.
    own_terms: Terms,
    peers_terms: Terms,
    is_proven: bool,
}

type Terms = ([u8; HELLO_SIZE], [u8; 8]);

/// The peer only ever SENDs. A stopped process's software device sends no ACK, so RC must wait as
/// long as the channel does.
pub(super) fn connect_options(mut options: ConnectOptions, silence: Duration) -> ConnectOptions {
    let each_try = silence / (u32::from(options.retry_count.get()) + 1);
    let mut codes = (options.timeout.get()..=u8::MAX).map_while(AckTimeout::new);
    // Beyond the longest it waits for ever, and the keep-alives decide.
    options.timeout = codes.find(|code| code.duration() >= Some(each_try)).unwrap_or_default();
    options.access = Access::empty();
    options
}

impl Link {
    pub fn create(
        context: &mut Context,
        domain: Domain,
        own: &End,
        peer: usize,
        options: ConnectOptions,
    ) -> Result<Self> {
        let Domain { pd, cq, layout, .. } = domain;
        let (own_terms, psn) = ((layout.hello(), os::random()?), os::random_psn()?);
        let block = context.register(pd, allocate(layout.block_size())?, layout.access())?;
        let qp = context.create_qp(&layout.qp_spec(pd, cq)).inspect_err(|_| _ = context.deregister(block))?;
        let parts = || -> Result<_> {
            let channel = Channel::new(context, &layout, qp, Buffer::new(block, 0, layout.block_size()), peer as u32)?;
            Ok((channel, Endpoint::describe(context, qp, own.port, own.slot, psn, &options)?))
        };
        let (channel, endpoint) = parts().inspect_err(|_| release(context, qp, block))?;
        let End { rank, device, port, .. } = *own;
        let role = if rank < peer { Role::Initiator } else { Role::Responder };
        Ok(Self {
            peer,
            device,
            port,
            qp,
            channel,
            block,
            role,
            endpoint,
            fixed_ipv4_id: context.info().capabilities.fixed_ipv4_id,
            options,
            own_terms,
            peers_terms: own_terms,
            is_proven: false,
        })
    }

    pub fn offer(&self) -> Vec<u8> {
        let (terms, mut bytes) = ([&self.own_terms.0[..], &self.own_terms.1].concat(), Vec::new());
        Offer::new(self.endpoint, &terms, self.fixed_ipv4_id).emit(|piece| bytes.extend_from_slice(piece));
        bytes
    }

    /// Takes the queue pair to RTS, and posts its receives.
    pub fn connect(&mut self, context: &mut Context, offer: &[u8]) -> Result<()> {
        let parse = || {
            let offer = Offer::parse(offer)?;
            let (hello, rest) = offer.terms.split_first_chunk().ok_or(HandshakeError::Malformed)?;
            Ok(((*hello, *rest.first_chunk().ok_or(HandshakeError::Malformed)?), offer))
        };
        let malformed =
            |_: HandshakeError| verbs::Error::new("connect a link", Cause::Invalid("the offer is malformed"));
        let (terms, offer) = parse().map_err(malformed)?;
        self.peers_terms = terms;
        establish(context, self.qp, &offer.negotiate(&self.endpoint)?, &self.options)?;
        Ok(self.channel.post_receives(context)?)
    }

    /// Sends the proof. Both ends must have connected.
    pub fn start(&mut self, context: &mut Context, now: Instant) -> Result<()> {
        self.channel.start(context, self.role, self.peers_terms.0, now)?;
        self.channel.begin(context, Label { length: 0, tag: u64::from_be_bytes(self.peers_terms.1) })?;
        Ok(())
    }

    /// Whether the other end's proof has come. A frame on a cable does not say whom it is for.
    pub fn is_proven(&mut self, context: &mut Context) -> Result<bool> {
        if !self.is_proven
            && let Next::Ready(piece) = self.channel.read(context, &mut [0])?
        {
            if piece.label != (Label { length: 0, tag: u64::from_be_bytes(self.own_terms.1) }) {
                return Err(verbs::Error::new("prove a link", Cause::Invalid("the cable leads somewhere else")).into());
            }
            self.is_proven = true;
        }
        Ok(self.is_proven)
    }

    pub fn destroy(self, contexts: &mut [Context]) {
        release(&mut contexts[self.device], self.qp, self.block);
    }
}

/// Either fails only on a device that has gone, and taken both with it.
fn release(context: &mut Context, qp: Qp, block: Mr) {
    _ = context.destroy_qp(qp);
    _ = context.deregister(block);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_keeps_the_traffic_class_opens_nothing_and_outlasts_the_silence() {
        let (mut wanted, silence) = (ConnectOptions::default(), Duration::from_secs(60));
        wanted.traffic_class = 106;
        let used = connect_options(wanted, silence);
        assert_eq!((used.traffic_class, used.access), (106, Access::empty()));
        assert!(used.timeout.duration().unwrap() * (u32::from(used.retry_count.get()) + 1) >= silence);
    }
}

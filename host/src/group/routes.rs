//! Checks the paths of a round's trials, and gives those that need it the tcp link.
//!
//! Every rank has one stream, to rank 0. So that rank relays the packets between two others.

use std::sync::Arc;

use verbcore_core::connect::HandshakeError;

use super::rendezvous::{Rendezvous, malformed};
use crate::bootstrap::path_check::{CheckStep, Obstacle, PathCheck, PathSpec, Route, announce};
use crate::link::{Lane, Tunnel};
use crate::{Context, Result, interrupt, time};

/// What a rank says of a trial starts with one of these.
const MESSAGE: u8 = 0;
const DIRECT: u8 = 1;
const TCP: u8 = 2;

/// More steps than any check takes.
pub(super) const MOST_STEPS: usize = 32;

/// This rank's side of one trial's check.
pub(super) struct Check {
    context: Context,
    /// It is there until it is destroyed.
    check: Option<PathCheck>,
    peer: usize,
    refusal: Option<HandshakeError>,
    pub route: Option<Route>,
}

impl Check {
    pub fn new(mut context: Context, peer: usize, spec: PathSpec) -> Self {
        Self { check: Some(PathCheck::new(&mut context, spec)), context, peer, refusal: None, route: None }
    }

    /// Takes what the other end said in the last step.
    pub fn hear(&mut self, said: &[u8]) {
        if let (Some(check), None, [MESSAGE, message @ ..]) = (&mut self.check, self.route, said) {
            self.refusal = check.handle(&mut self.context, time::now(), message).err();
        }
    }

    /// What to say in the next step.
    pub fn speak(&mut self) -> Result<Vec<u8>> {
        while let (Some(check), None) = (&mut self.check, self.route) {
            match check.poll(&mut self.context, time::now()) {
                _ if self.refusal.is_some() => return Err(malformed(self.peer)),
                CheckStep::Send(message) => return Ok([&[MESSAGE], &message[..]].concat()),
                CheckStep::Receive => return Err(malformed(self.peer)),
                CheckStep::Wait(until) => interrupt::sleep_on(&mut [], until.since(time::now()))?,
                // That becomes the trial's error, and may only mean that the pair goes on from shared memory to its NICs.
                CheckStep::Done(route @ Route::Blocked(Obstacle::Setting)) => self.route = Some(route),
                CheckStep::Done(route) => {
                    announce(route, format_args!("rank {}", self.peer));
                    self.route = Some(route);
                }
            }
        }
        match self.route {
            Some(route @ Route::Blocked(Obstacle::Setting)) => {
                Err(super::cannot_start(route.failure().unwrap_or_default()))
            }
            Some(Route::Tcp(_)) => Ok(vec![TCP]),
            _ => Ok(vec![DIRECT]),
        }
    }
}

impl Drop for Check {
    fn drop(&mut self) {
        self.check.take().into_iter().for_each(|check| check.destroy(&mut self.context));
    }
}

/// Whether both ends have their result.
pub(super) fn is_decided(said: &[Vec<u8>; 2]) -> bool {
    said.iter().all(|said| said.first() != Some(&MESSAGE))
}

pub(super) fn takes_tcp(said: &[Vec<u8>; 2]) -> bool {
    said.iter().all(|said| said == &[TCP])
}

/// The tunnel that carries this rank's packets to and from another.
pub(super) fn tunnel_to(rendezvous: &mut Rendezvous, rank: usize) -> Result<Arc<Tunnel>> {
    rendezvous.stream_towards(rank).tunnel()
}

/// On rank 0. Without a device that has the tcp link, the trial finds no traffic.
pub(super) fn relay(
    rendezvous: &mut Rendezvous,
    contexts: &[Context],
    [low, high]: [usize; 2],
    lane: Lane,
) -> Result<()> {
    let tunnels = [tunnel_to(rendezvous, low)?, tunnel_to(rendezvous, high)?];
    let Some(context) = contexts.iter().find(|context| context.links().tcp) else { return Ok(()) };
    note!(Info, "rank 0 relays the packets between rank {low} and rank {high}");
    context.with_io(|io, device| io.with_links(device, |links| links.tcp()?.relay(tunnels.each_ref(), lane)))
}

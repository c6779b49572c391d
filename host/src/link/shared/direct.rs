//! The processes on other hosts whose own UDP ports are known to be reachable, so that packets need no forwarder.
//!
//! A firewall may pass only port 4791, or may forget a flow. So a port counts only while it answers greetings.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Duration;

use verbcore_core::types::{Instant, ProcessSlot};

const GREETING_INTERVAL: Duration = Duration::from_secs(1);
const WELCOME_LASTS: Duration = Duration::from_secs(5);
const MOST_PEERS: usize = 1 << 16;

struct Peer {
    greeted_at: Instant,
    direct_until: Instant,
}

#[derive(Default)]
pub(super) struct DirectPeers(HashMap<SocketAddr, Peer>);

impl DirectPeers {
    /// Returns whether to greet it. A NIC and Soft-RoCE send from ports that no slot has.
    pub fn heard_from(&mut self, peer: SocketAddr, now: Instant) -> bool {
        if ProcessSlot::of_udp_port(peer.port()).is_none() {
            return false;
        }
        if let Some(known) = self.0.get_mut(&peer) {
            let is_due = now.since(known.greeted_at) >= GREETING_INTERVAL;
            known.greeted_at = if is_due { now } else { known.greeted_at };
            return is_due;
        }
        if self.0.len() == MOST_PEERS {
            self.0.clear();
        }
        self.0.insert(peer, Peer { greeted_at: now, direct_until: now });
        true
    }

    pub fn welcomed_by(&mut self, peer: SocketAddr, now: Instant) {
        self.0.get_mut(&peer).into_iter().for_each(|known| known.direct_until = now + WELCOME_LASTS);
    }

    pub fn reaches(&self, peer: SocketAddr, now: Instant) -> bool {
        self.0.get(&peer).is_some_and(|known| now < known.direct_until)
    }
}

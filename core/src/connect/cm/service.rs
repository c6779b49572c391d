//! What a manual manager does with SIDR, by which a caller learns the UD queue pair behind a port.

use super::incoming::{Outcome, Received};
use super::machine::{MOST_DOUBLINGS, Machine};
use super::table::{Connection, State};
use super::{EventKind, compose};
use crate::mem::Key;
use crate::types::{GidSlot, Instant, Mtu, Psn};
use crate::verbs::Device;
use crate::wire::cm::{Body, ServiceReply};

impl Machine<'_> {
    /// `key` is the request that the message repeats or answers. One that finds no room comes again.
    #[inline(never)]
    pub(super) fn handle_service(
        &mut self,
        device: &mut (impl Device + ?Sized),
        now: Instant,
        key: Option<Key>,
        received: &Received,
    ) -> Outcome {
        match (&received.message.body, key.map(|key| (key, self.table.connections[key].state))) {
            (Body::ServiceRequest(_), Some((key, State::TimeWait))) => self.repeat(device, key),
            (Body::ServiceRequest(request), None) => {
                if let Some(oldest) = self.table.to_displace() {
                    return Outcome::First(self.displace(device, now, oldest));
                }
                let Some((ip, key)) = request.ip.zip(self.table.vacancy()) else { return Outcome::Nothing };
                let at = |slot, udp_port| compose::endpoint_at(slot, udp_port, Mtu::default(), Psn::default());
                let (back, message) = (received.back, received.message);
                let peer = at(GidSlot::new(0, back.destination), back.udp_port);
                let mut connection = Connection::new(State::Requested, at(back.source, 0), peer, ip.source_port);
                (connection.peer_id, connection.transaction) = (message.sender, message.transaction);
                self.table.insert(key, connection);
                self.start_deadline(now, key);
                return Outcome::WithData(self.table.event(key, EventKind::Request(peer)));
            }
            // As with a REJ, the other side may be about to listen.
            (Body::ServiceReply(reply), Some((key, State::Calling)))
                if reply.status == ServiceReply::NO_LISTENER
                    && self.table.connections[key].repeats < MOST_DOUBLINGS => {}
            (Body::ServiceReply(_), Some((key, State::Calling))) => {
                self.enter_time_wait(now, key);
                return Outcome::WithData(self.table.event(key, EventKind::Replied));
            }
            _ => {}
        }
        Outcome::Nothing
    }
}

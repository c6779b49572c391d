//! Makes a link on demand. Each end sends an offer over shorter links, and the higher rank says when it can receive.

use verbcore_core::channel::ChannelError;
use verbcore_core::group::{Neighbour, Stop, Topology};

use super::Network;
use super::address::{Address, Control};
use super::port::{Parcel, Port};
use super::switch::{Switch, protocol};

fn broken(peer: usize) -> impl Fn(ChannelError) -> Stop {
    move |error| Stop::Broken { peer, cable: 0, error }
}

impl Switch {
    /// The place of a rank's port. If there is none, it begins to make the link.
    pub(super) fn dial(&mut self, network: &mut dyn Network, peer: usize) -> Result<usize, Stop> {
        let at = match self.position(peer) {
            Ok(at) => return Ok(at),
            Err(_) if self.links.shape().topology() != Topology::Switched => {
                return Err(protocol(peer, "an offer of a link, in a group that makes none"));
            }
            Err(at) => at,
        };
        let link = network.create_link(peer).map_err(broken(peer))?;
        let offer = link.offer(network.device(link.device())).to_vec();
        self.ports.insert(at, Port { dialling: Some(Box::new(link)), ..Port::new(self.rank(), peer) });
        self.tell(network, peer, Control::Offer, offer)?;
        // That may have made shorter links.
        self.dial(network, peer)
    }

    /// The first hop is shorter than the link, and so is every later one.
    fn tell(&mut self, network: &mut dyn Network, peer: usize, control: Control, bytes: Vec<u8>) -> Result<(), Stop> {
        let address = Address::between(self.rank(), peer);
        let via = self.towards(peer, |distance| distance.next_power_of_two() / 2);
        self.post(network, via, Parcel::new(address, address.tag(control), bytes))
    }

    pub(super) fn take_offer(&mut self, network: &mut dyn Network, peer: usize, offer: &[u8]) -> Result<(), Stop> {
        if self.links.is_leaving() {
            return Err(Stop::Left { peer: self.rank() });
        }
        let at = self.dial(network, peer)?;
        let link = self.ports[at].dialling.as_mut().ok_or_else(|| protocol(peer, "a second offer of one link"))?;
        link.accept(network.device(link.device()), offer).map_err(broken(peer))?;
        // Its channel sends nothing until it has heard from the lower rank's.
        if self.rank() > peer {
            self.start_link(network, peer)?;
            self.tell(network, peer, Control::Accepted, Vec::new())?;
        }
        Ok(())
    }

    pub(super) fn start_link(&mut self, network: &mut dyn Network, peer: usize) -> Result<(), Stop> {
        let unasked = || protocol(peer, "an answer to no offer");
        let port = self.position(peer).map(|at| &mut self.ports[at]).map_err(|_| unasked())?;
        let (link, now) = (port.dialling.as_mut().ok_or_else(unasked)?, network.now());
        link.start(network.device(link.device()), now).map_err(broken(peer))?;
        let (mut neighbour, neighbours) = (Neighbour::new(peer), self.links.neighbours_mut());
        // Its first link always fits.
        port.dialling.take().map(|link| neighbour.add(*link));
        neighbours.insert(neighbours.partition_point(|other| other.peer() < peer), neighbour);
        (port.has_news, self.has_new_link) = (true, true);
        Ok(())
    }
}

//! Changes the device's addresses, and fails what used one that has gone.

use core::net::IpAddr;

use super::common::QpEvent;
use super::engine::Engine;
use super::{Link, SoftDevice};
use crate::qp::QpState;
use crate::types::{Cidr, Gid, Transport};
use crate::verbs::{Error, Result};

#[derive(Default)]
pub(super) struct GidChanges {
    /// It wraps.
    pub count: u32,
    pub is_unreported: bool,
}

impl<L: Link> SoftDevice<'_, L> {
    /// Gives the link these addresses in place of those that it has: on Ethernet none, one, or one of each IP family.
    /// It is cheap if nothing changes.
    ///
    /// A change raises [`Event::GidChanged`](crate::verbs::Event::GidChanged). For an address that has gone:
    ///
    /// - each connected queue pair goes to ERR, and raises [`Event::QpFatal`](crate::verbs::Event::QpFatal);
    /// - sends on an address handle are refused until the address is back;
    /// - a [connection manager](crate::connect::cm)'s next poll ends its connections;
    /// - no more packets leave, so no peer is told.
    pub fn set_addresses(&mut self, addresses: &[Cidr], gateway: Option<IpAddr>) -> Result<()> {
        if self.link.set_addresses(addresses, gateway).map_err(Error::of("change the device's addresses"))? {
            self.engine.handle_gid_change(&|gid| addresses.iter().any(|own| Gid::from(own.address()) == gid));
        }
        Ok(())
    }
}

impl Engine<'_> {
    fn handle_gid_change(&mut self, is_own: &dyn Fn(Gid) -> bool) {
        self.gid_changes = GidChanges { count: self.gid_changes.count.wrapping_add(1), is_unreported: true };
        for ah in self.ahs.values_mut() {
            ah.is_orphaned = !is_own(ah.route.source);
        }
        for qp in self.qps.values_mut() {
            let has_path = qp.common.spec.transport != Transport::Ud && qp.common.state.responds();
            if has_path && !is_own(qp.common.settings.path.source.gid) {
                debug!("queue pair {} has lost its address", qp.common.qpn);
                qp.common.failing = Some(QpState::Error);
                qp.common.raise(QpEvent::Fatal, &mut self.store);
                qp.settle(&mut self.store);
                self.reorder.forget_if_failed(qp);
            }
        }
    }
}

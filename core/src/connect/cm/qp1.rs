//! QP1, and the buffers through which its messages pass.

use core::net::Ipv4Addr;

use crate::features::IPV6;
use crate::mem::{Arena, FixedVec, Footprint};
use crate::qp::{Access, Path, QpAttrs, QpState};
use crate::types::{Gid, PortNumber, Psn, QKey, Qpn, Transport};
use crate::verbs::{
    Ah, Completion, Cq, Destination, Device, Memory, Mr, Pd, Qp, QpSpec, RecvRequest, Result, SendRequest, Status,
    UD_HEADER,
};
use crate::wire::cm::LENGTH;

const RECEIVE: usize = UD_HEADER as usize + LENGTH;
/// Each slot has a receive, and behind it a send.
const SLOT: usize = RECEIVE + LENGTH;

/// Where a message came from, and where it went.
#[derive(Clone, Copy)]
pub(super) struct Addresses {
    pub source: Gid,
    pub destination: Gid,
    pub source_udp_port: Option<u16>,
}

pub(super) struct Qp1<'s> {
    pd: Pd,
    mr: Mr,
    send_cq: Cq,
    pub recv_cq: Cq,
    qp: Qp,
    /// The address handle of each send that is under way.
    sends: FixedVec<'s, Option<Ah>>,
    /// A receive that has completed, and has not been posted again.
    arrived: Option<Completion>,
}

impl<'s> Qp1<'s> {
    pub const fn footprint(depth: u32) -> Footprint {
        Footprint::of::<Option<Ah>>(depth as usize)
    }

    pub const fn buffer_size(depth: u32) -> usize {
        SLOT.saturating_mul(depth as usize)
    }

    pub fn new(arena: &mut Arena<'s>, depth: u32) -> Self {
        let mut sends = arena.vec(depth as usize);
        sends.grow_to(depth as usize, None);
        let (pd, mr, send_cq, recv_cq, qp) = Default::default();
        Self { pd, mr, send_cq, recv_cq, qp, sends, arrived: None }
    }

    pub fn depth(&self) -> u32 {
        self.sends.len() as u32
    }

    /// After a failure, `close` frees what was created.
    pub fn open(&mut self, device: &mut (impl Device + ?Sized), buffers: Memory) -> Result<()> {
        self.pd = device.create_pd()?;
        self.mr = device.register(self.pd, buffers, Access::LOCAL_WRITE)?;
        self.send_cq = device.create_cq(self.depth())?;
        self.recv_cq = device.create_cq(self.depth())?;
        let spec = QpSpec::new(Transport::Ud, self.pd, self.send_cq, self.depth());
        self.qp = device.create_qp(&QpSpec { recv_cq: self.recv_cq, management: true, ..spec })?;
        device.modify_qp(self.qp, &QpAttrs::init_ud(PortNumber::FIRST, 0, QKey::MANAGEMENT))?;
        device.modify_qp(self.qp, &QpAttrs::to(QpState::Rtr))?;
        device.modify_qp(self.qp, &QpAttrs::rts(Psn::default()))?;
        (0..self.depth()).try_for_each(|slot| self.post_receive(device, slot.into()))
    }

    /// A handle that was never filled in is refused, which does no harm.
    pub fn close(&mut self, device: &mut (impl Device + ?Sized)) -> Result<Memory> {
        _ = device.destroy_qp(self.qp);
        self.sends.iter_mut().filter_map(Option::take).for_each(|ah| _ = device.destroy_ah(ah));
        _ = (device.destroy_cq(self.send_cq), device.destroy_cq(self.recv_cq));
        let buffers = device.deregister(self.mr);
        _ = device.destroy_pd(self.pd);
        buffers
    }

    fn post_receive(&self, device: &mut (impl Device + ?Sized), slot: u64) -> Result<()> {
        let place = self.mr.slice(slot as usize * SLOT, RECEIVE as u32);
        Ok(device.post_recv(self.qp, &[RecvRequest::new(slot, place)])?)
    }

    /// Whether `has_message` has found something that `discard` has not yet removed.
    pub fn is_holding(&self) -> bool {
        self.arrived.is_some()
    }

    pub fn has_message(&mut self, device: &mut (impl Device + ?Sized)) -> Result<bool> {
        if self.arrived.is_none() {
            self.arrived = next_completion(device, self.recv_cq)?;
        }
        Ok(self.is_holding())
    }

    /// Copies out what `has_message` found, unless it is no management datagram.
    #[inline(never)]
    pub fn read(&self, device: &(impl Device + ?Sized), into: &mut [u8; LENGTH]) -> Result<Option<Addresses>> {
        let is_whole = |arrived: &Completion| arrived.status == Status::Success && arrived.length as usize == RECEIVE;
        let Some(arrived) = self.arrived.filter(is_whole) else { return Ok(None) };
        let (start, mut header) = (arrived.id as usize * SLOT, [0; UD_HEADER as usize]);
        device.read_region(self.mr, start, &mut header)?;
        device.read_region(self.mr, start + header.len(), into)?;
        // Both kinds of IP header end in the two addresses.
        let address = |place: usize| match header {
            [first, ..] if IPV6 && first >> 4 == 6 => {
                Gid::new(core::array::from_fn(|index| header[8 + 16 * place + index]))
            }
            _ => Ipv4Addr::from(core::array::from_fn::<u8, 4, _>(|index| header[32 + 4 * place + index])).into(),
        };
        Ok(Some(Addresses { source: address(0), destination: address(1), source_udp_port: arrived.source_udp_port }))
    }

    pub fn discard(&mut self, device: &mut (impl Device + ?Sized)) -> Result<()> {
        self.arrived.take().map_or(Ok(()), |arrived| self.post_receive(device, arrived.id))
    }

    /// Refuses a path on which no message could ever leave. A send that is under way has a handle to pass on.
    pub fn check_path(&self, device: &mut (impl Device + ?Sized), path: &Path) -> Result<()> {
        if self.sends.iter().any(Option::is_some) {
            return Ok(());
        }
        device.create_ah(self.pd, path).and_then(|ah| device.destroy_ah(ah))
    }

    /// A message that cannot leave now counts as lost, which the protocol repairs.
    pub fn send(&mut self, device: &mut (impl Device + ?Sized), path: &Path, message: &[u8; LENGTH]) {
        while let Ok(Some(sent)) = next_completion(device, self.send_cq) {
            self.release(device, sent.id as usize);
        }
        let Some(slot) = self.sends.iter().position(Option::is_none) else { return };
        let Ok(ah) = device.create_ah(self.pd, path) else { return };
        self.sends[slot] = Some(ah);
        let place = self.mr.slice(slot * SLOT + RECEIVE, LENGTH as u32);
        let request =
            SendRequest::send(slot as u64, place).to(Destination { ah, qpn: Qpn::MANAGEMENT, qkey: QKey::MANAGEMENT });
        if device.write_region(self.mr, place.offset, message).is_err()
            || device.post_send(self.qp, &[request]).is_err()
        {
            self.release(device, slot);
        }
    }

    fn release(&mut self, device: &mut (impl Device + ?Sized), slot: usize) {
        if let Some(ah) = self.sends.get_mut(slot).and_then(Option::take) {
            _ = device.destroy_ah(ah);
        }
    }
}

fn next_completion(device: &mut (impl Device + ?Sized), cq: Cq) -> Result<Option<Completion>> {
    let mut completion = [Completion::default()];
    Ok((device.poll_cq(cq, &mut completion)? > 0).then_some(completion[0]))
}

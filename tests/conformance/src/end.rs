//! One end of a check: the objects that it has on its device, and the calls that it answers.

use verbcore_core::qp::{Access, Path, QpAttrs, QpState};
use verbcore_core::types::{GidSlot, Instant, PKey, PortNumber, QKey, Transport};
use verbcore_core::verbs::{
    Ah, Completion, Cq, Destination, Device, Memory, Mr, Pd, Qp, QpSpec, RecvRequest, RegionFeatures, RegionSpec,
    RegisterError, Result, SendRequest, Sge, Srq, SrqSpec,
};

use crate::protocol::{Address, Answer, Call, Connection, Description, Opened, Setup, Span};
use crate::verdict::{Stop, Verdict};

pub(crate) const QKEY: QKey = QKey(0x1357_9bdf);
/// A region at an iova starts as far after this as its memory starts into 64 KiB, which suits any page size.
pub(crate) const IOVA: u64 = 0x7654_0000;
pub(crate) const MAX_OBJECTS: usize = 32;

/// Where one end of the checks sends from, and the memory that it may use.
#[derive(Debug)]
pub struct End {
    /// `None` while it is registered.
    memory: Option<Memory>,
    pub(crate) port: PortNumber,
    pub(crate) source: GidSlot,
    pub(crate) handles: Handles,
    /// All that must be destroyed when the check ends, oldest first.
    objects: heapless::Vec<Object, MAX_OBJECTS>,
}

/// The objects that [`Call::Open`] made.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Handles {
    pub pd: Pd,
    pub mr: Mr,
    pub send_cq: Cq,
    pub recv_cq: Cq,
    pub srq: Option<Srq>,
    pub qp: Qp,
    pub destination: Option<Destination>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Object {
    Pd(Pd),
    Mr(Mr),
    Cq(Cq),
    Srq(Srq),
    Qp(Qp),
    Ah(Ah),
}

impl Handles {
    pub fn sge(&self, span: Span) -> Sge {
        self.mr.slice(span.offset as usize, span.length)
    }

    /// Adds the destination that UD needs.
    pub fn addressed<'a>(&self, request: SendRequest<'a>) -> SendRequest<'a> {
        self.destination.filter(|_| request.destination.is_none()).map_or(request, |to| request.to(to))
    }
}

impl End {
    /// The least memory that an end needs. With more, up to 1 MiB, the longest messages grow.
    pub const MIN_MEMORY: usize = 32 << 10;

    /// `memory` must be aligned to 8 bytes, and as the device's capabilities ask.
    pub fn new(memory: Memory, port: PortNumber, source: GidSlot) -> Self {
        Self { memory: Some(memory), port, source, handles: Handles::default(), objects: heapless::Vec::new() }
    }

    /// Gives the memory back, unless the device refused to deregister it.
    pub fn into_memory(self) -> Option<Memory> {
        self.memory
    }

    pub(crate) fn answer(&mut self, device: &mut dyn Device, call: &Call, now: Instant) -> Answer {
        match self.run(device, call, now) {
            Ok(answer) => answer,
            Err(Stop::Failed(why) | Stop::NotSupported(why)) => Answer::Failed(why),
        }
    }

    fn run(&mut self, device: &mut dyn Device, call: &Call, now: Instant) -> Verdict<Answer> {
        let handles @ Handles { mr, qp, .. } = self.handles;
        match *call {
            Call::Describe => return self.describe(device).map(Answer::Description),
            Call::Open(setup) => return self.open(device, &setup).map(Answer::Opened),
            Call::Step(to, connection) => self.step(device, to, &connection)?,
            Call::QueryState => return Ok(Answer::State(device.query_qp(qp)?.state)),
            Call::Send(id, from, solicited) => {
                let request = handles.addressed(SendRequest::send(id, handles.sge(from)));
                device.post_send(qp, &[if solicited { request.solicited() } else { request }])?;
            }
            Call::Receive(id, into) => {
                let requests = [RecvRequest::new(id, handles.sge(into))];
                match handles.srq {
                    Some(srq) => device.post_srq_recv(srq, &requests)?,
                    None => device.post_recv(qp, &requests)?,
                }
            }
            Call::Poll => return poll_one(device, handles.send_cq).map(Answer::Polled),
            Call::Fill(pattern, length) => pattern.fill(device, mr, length)?,
            Call::Compare(span, pattern) => pattern.compare(device, mr, span)?,
            Call::Store(offset, value) => device.write_region(mr, offset as usize, &value.to_ne_bytes())?,
            Call::Load(offset) => {
                let mut bytes = [0; 8];
                device.read_region(mr, offset as usize, &mut bytes)?;
                return Ok(Answer::Word(u64::from_ne_bytes(bytes)));
            }
            Call::Deregister => self.destroy(device, Object::Mr(mr))?,
            Call::Progress => _ = device.progress(now),
            Call::Close | Call::EndTurn => self.close(device)?,
        }
        Ok(Answer::Done)
    }

    fn describe(&self, device: &dyn Device) -> Verdict<Description> {
        let (limits, port) = (device.info().capabilities, device.port(self.port)?);
        let Some(memory) = &self.memory else { fail!("expected the memory back, but the device still holds it") };
        Ok(Description {
            address: Address {
                gid: self.source.gid,
                lid: port.lid,
                udp_port: port.udp_port,
                receive_buffer: port.receive_buffer,
            },
            features: limits.features,
            mtu: port.mtu,
            memory: memory.len().try_into().unwrap_or(u32::MAX),
            depth: limits.max_queue_depth.min(limits.max_cq_depth / 2),
            // Within one frame, a request takes one slot and every receive matches its send.
            longest_message: limits.max_message.min(limits.frame_size.unwrap_or(u32::MAX)),
            rd_atomic: limits.max_rd_atomic.min(limits.max_dest_rd_atomic),
            counts_frames: limits.frame_size.is_some(),
            takes_iova: limits.region_features.contains(RegionFeatures::IOVA),
        })
    }

    fn open(&mut self, device: &mut dyn Device, setup: &Setup) -> Verdict<Opened> {
        self.close(device)?;
        let pd = self.create(device, |device| device.create_pd(), Object::Pd)?;
        let region_pd = if setup.region_in_other_domain {
            self.create(device, |device| device.create_pd(), Object::Pd)?
        } else {
            pd
        };
        let register = if setup.region_at_iova { Self::register_at_iova } else { Self::register };
        let mr = register(self, device, region_pd, setup.region_access)??;
        let send_cq = self.create(device, |device| device.create_cq(setup.depth.saturating_mul(2)), Object::Cq)?;
        let mut spec = QpSpec::new(setup.transport, pd, send_cq, setup.depth);
        (spec.max_send_sges, spec.max_recv_sges, spec.max_inline) = (setup.sges, setup.sges, setup.inline);
        if setup.separate_cqs {
            spec.recv_cq = self.create(device, |device| device.create_cq(setup.depth), Object::Cq)?;
        }
        if setup.shared_receives {
            spec.srq =
                Some(self.create(device, |device| device.create_srq(&SrqSpec::new(pd, setup.depth)), Object::Srq)?);
        }
        let qp = self.create(device, |device| device.create_qp(&spec), Object::Qp)?;
        self.handles = Handles { pd, mr, send_cq, recv_cq: spec.recv_cq, srq: spec.srq, qp, destination: None };
        let region = device.region(mr)?;
        Ok(Opened { qpn: device.query_qp(qp)?.qpn, region: region.remote, region_length: region.length as u64 })
    }

    fn step(&mut self, device: &mut dyn Device, to: QpState, connection: &Connection) -> Verdict {
        let Handles { pd, qp, destination, .. } = self.handles;
        let transport = device.query_qp(qp)?.spec.transport;
        let attrs = self.attrs(device, transport, to, connection)?;
        device.modify_qp(qp, &attrs)?;
        if transport == Transport::Ud && to == QpState::Rts && destination.is_none() {
            let path = self.path(&connection.peer);
            let ah = self.create(device, |device| device.create_ah(pd, &path), Object::Ah)?;
            self.handles.destination = Some(Destination { ah, qpn: connection.peer_qpn, qkey: QKEY });
        }
        Ok(())
    }

    pub(crate) fn path(&self, peer: &Address) -> Path {
        let mut path = Path::new(self.source, peer.gid);
        (path.port, path.lid) = (self.port, peer.lid);
        (path.udp_port, path.receive_buffer) = (peer.udp_port, peer.receive_buffer);
        path
    }

    /// Exactly the attributes that the usual step into a state requires.
    pub(crate) fn attrs(
        &self,
        device: &dyn Device,
        transport: Transport,
        to: QpState,
        connection: &Connection,
    ) -> Verdict<QpAttrs> {
        let Connection { peer, peer_qpn, peer_psn, tuning } = *connection;
        let path = self.path(&peer);
        Ok(match (to, transport) {
            (QpState::Init, Transport::Ud) => QpAttrs::init_ud(self.port, self.partition(device)?, QKEY),
            (QpState::Init, _) => QpAttrs::init(self.port, self.partition(device)?, tuning.access),
            (QpState::Rtr, Transport::Rc) => {
                QpAttrs::rtr_rc(path, tuning.mtu, peer_qpn, peer_psn, tuning.rd_atomic, tuning.rnr_timer)
            }
            (QpState::Rtr, Transport::Uc) => QpAttrs::rtr_uc(path, tuning.mtu, peer_qpn, peer_psn),
            (QpState::Rts, Transport::Rc) => {
                QpAttrs::rts_rc(tuning.psn, tuning.timeout, tuning.retries, tuning.rnr_retries, tuning.rd_atomic)
            }
            (QpState::Rts, _) => QpAttrs::rts(tuning.psn),
            _ => QpAttrs::to(to),
        })
    }

    /// A subnet manager may put the default partition in any slot.
    fn partition(&self, device: &dyn Device) -> Result<u16> {
        let mut slots = 0..device.port(self.port)?.pkey_slots;
        Ok(slots.find(|index| device.pkey(self.port, *index) == Ok(Some(PKey::DEFAULT))).unwrap_or(0))
    }

    /// Creates an object that is destroyed when the check ends.
    pub(crate) fn create<H: Copy>(
        &mut self,
        device: &mut dyn Device,
        create: impl FnOnce(&mut dyn Device) -> Result<H>,
        kind: fn(H) -> Object,
    ) -> Verdict<H> {
        Ok(self.try_create(device, create, kind)??)
    }

    /// The inner error is the device's refusal.
    pub(crate) fn try_create<H: Copy>(
        &mut self,
        device: &mut dyn Device,
        create: impl FnOnce(&mut dyn Device) -> Result<H>,
        kind: fn(H) -> Object,
    ) -> Verdict<Result<H>> {
        ensure!(!self.objects.is_full(), "a check may create at most {MAX_OBJECTS} objects");
        Ok(create(device).inspect(|handle| self.objects.extend([kind(*handle)])))
    }

    /// The inner error is the device's refusal.
    pub(crate) fn register(&mut self, device: &mut dyn Device, pd: Pd, access: Access) -> Verdict<Result<Mr>> {
        self.register_by(|memory| device.register(pd, memory, access))
    }

    pub(crate) fn register_at_iova(&mut self, device: &mut dyn Device, pd: Pd, access: Access) -> Verdict<Result<Mr>> {
        self.register_by(|memory| {
            let iova = IOVA + (memory.as_ptr().addr().get() % (64 << 10)) as u64;
            let mut spec = RegionSpec::new(memory, access);
            spec.iova = Some(iova);
            device.register_with(pd, spec)
        })
    }

    fn register_by(&mut self, register: impl FnOnce(Memory) -> Result<Mr, RegisterError>) -> Verdict<Result<Mr>> {
        ensure!(!self.objects.is_full(), "a check may create at most {MAX_OBJECTS} objects");
        let Some(memory) = self.memory.take() else { fail!("expected the memory back, but the device still holds it") };
        let registered = register(memory).map_err(|refused| {
            self.memory = Some(refused.memory);
            refused.error
        });
        Ok(registered.inspect(|mr| self.objects.extend([Object::Mr(*mr)])))
    }

    pub(crate) fn destroy(&mut self, device: &mut dyn Device, object: Object) -> Result<()> {
        match object {
            Object::Pd(pd) => device.destroy_pd(pd)?,
            Object::Mr(mr) => self.memory = Some(device.deregister(mr)?),
            Object::Cq(cq) => device.destroy_cq(cq)?,
            Object::Srq(srq) => device.destroy_srq(srq)?,
            Object::Qp(qp) => device.destroy_qp(qp)?,
            Object::Ah(ah) => device.destroy_ah(ah)?,
        }
        self.objects.retain(|other| *other != object);
        Ok(())
    }

    /// Tries every object even after a refusal, so that the next check has room.
    pub(crate) fn close(&mut self, device: &mut dyn Device) -> Result<()> {
        self.handles = Handles::default();
        let mut outcome = Ok(());
        // A queue pair goes before the address handles that its sends may still name.
        while let Some(newest) = self.objects.len().checked_sub(1) {
            let index = self.objects.iter().position(|object| matches!(object, Object::Qp(_))).unwrap_or(newest);
            let object = self.objects.remove(index);
            outcome = outcome.and(self.destroy(device, object));
        }
        outcome
    }
}

pub(crate) fn poll_one(device: &mut dyn Device, cq: Cq) -> Verdict<Option<Completion>> {
    let mut completions = [Completion::default()];
    let count = device.poll_cq(cq, &mut completions)?;
    ensure!(count <= 1, "expected at most 1 completion from a poll with room for 1, got {count}");
    Ok((count == 1).then_some(completions[0]))
}

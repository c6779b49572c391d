//! A driver over simulated hardware, with the capabilities, the habits and the fault that a test gives it.

#![allow(unsafe_code)]

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::net::Ipv4Addr;
use std::ptr::NonNull;

use verbcore_core::qp::{Access, Path, QpAttrs, QpSettings, QpState};
use verbcore_core::types::{
    GidEntry, Instant, LinkLayer, Mtu, Name, Port, PortNumber, PortState, Qpn, RemoteAddress, RemoteKey,
};
use verbcore_core::vendor::{Hardware, Object};
use verbcore_core::verbs::{
    Ah, Capabilities, Cause, Completion, Cq, DeviceInfo, Event, Features, Mr, Notify, Operation, Payload, Pd, Qp,
    QpSpec, RecvRequest, SendFlags, SendRequest, Sge, Srq, SrqSpec,
};

type Result<T = ()> = std::result::Result<T, Cause>;

/// Ways in which correct devices differ, and which no capability states.
#[derive(Clone, Copy, Debug, Default)]
pub struct Habits {
    /// Nothing is sent or flushed outside `progress`.
    pub works_late: bool,
    pub rounds_depths_up: bool,
    pub has_sqd: bool,
    pub has_events: bool,
    /// It refuses to deregister a region that a request names.
    pub holds_regions: bool,
    /// A full completion queue drops completions, and does not say so.
    pub overruns_silently: bool,
    /// It refuses a region that allows atomics unless it has them.
    pub refuses_unusable_rights: bool,
    /// Only the second of two ports has a link.
    pub uses_second_port: bool,
}

impl Habits {
    /// The least that a driver can do: it works at once, and leaves out all that is optional.
    pub const NONE: Self = Self {
        works_late: false,
        rounds_depths_up: false,
        has_sqd: false,
        has_events: false,
        holds_regions: false,
        overruns_silently: false,
        refuses_unusable_rights: false,
        uses_second_port: false,
    };
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    SendQueueNeverFills,
    ReceiveQueueNeverFills,
    SendQueueFillsEarly,
    CallsAFullQueueInvalid,
    KeepsSlotsAfterReset,
    RefusesReset,
    RefusesWrite,
    RefusesLongMessages,
    HasFewerQueuePairs,
    ReusesQpns,
    ForgetsToFlushReceives,
    SignalsEverySend,
    ReportsWrongLength,
    IgnoresRegionRights,
    WritesPastARegion,
    IsAlwaysBusy,
    StaysInRtr,
    RaisesUnarmedEvents,
    PanicsOnEmptyReceives,
}

pub(super) struct Region {
    pub bytes: NonNull<[u8]>,
    pub pd: Pd,
    pub access: Access,
    pub remote: RemoteAddress,
}

pub(super) struct SendWork {
    pub id: u64,
    pub operation: Operation,
    pub sges: Vec<Sge>,
    pub inline: Option<Vec<u8>>,
    pub immediate: Option<u32>,
    pub is_signalled: bool,
    pub peer: Qpn,
    /// The queue's `posted` after this request.
    pub ticket: u32,
}

#[derive(Default)]
pub(super) struct ReceiveQueue {
    depth: u32,
    pub waiting: VecDeque<(u64, Vec<Sge>)>,
}

pub(super) struct QueuePair {
    pub qpn: Qpn,
    pub spec: QpSpec,
    pub state: QpState,
    pub settings: QpSettings,
    pub sends: VecDeque<SendWork>,
    pub receives: ReceiveQueue,
    /// Running counts of send slots.
    posted: u32,
    retired: u32,
}

#[derive(Default)]
pub(super) struct CompletionQueue {
    pub depth: usize,
    /// Each with the ticket of its send, or 0.
    pub entries: VecDeque<(Completion, u32)>,
    pub is_armed: bool,
    pub has_event: bool,
    pub has_overrun: bool,
}

#[derive(Default)]
pub struct Nic {
    can: Capabilities,
    pub(super) habits: Habits,
    fault: Option<Fault>,
    pub(super) regions: HashMap<Mr, Region>,
    pub(super) cqs: HashMap<Cq, CompletionQueue>,
    pub(super) srqs: HashMap<Srq, ReceiveQueue>,
    pub(super) qps: BTreeMap<usize, QueuePair>,
    /// Gives QPNs and keys.
    serial: u32,
}

impl Nic {
    pub fn new(can: Capabilities, habits: Habits) -> Self {
        Self { can, habits, serial: 1, ..Self::default() }
    }

    pub fn with(self, fault: Fault) -> Self {
        Self { fault: Some(fault), ..self }
    }

    pub(super) fn has(&self, fault: Fault) -> bool {
        self.fault == Some(fault)
    }

    pub(super) fn qp(&mut self, index: usize) -> &mut QueuePair {
        self.qps.get_mut(&index).expect("a driver never sees a stale handle")
    }

    fn next_serial(&mut self) -> u32 {
        self.serial += 1;
        self.serial
    }

    fn granted(&self, depth: u32) -> u32 {
        if self.habits.rounds_depths_up { depth.next_power_of_two() } else { depth }
    }

    fn slots(&self, length: u64) -> u32 {
        self.can.frame_size.map_or(1, |frame| length.div_ceil(frame.into()).max(1) as u32)
    }

    fn check_receive(&self, queue: &ReceiveQueue, request: &RecvRequest<'_>) -> Result {
        assert!(!self.has(Fault::PanicsOnEmptyReceives) || !request.payload.sges().is_empty(), "no first entry");
        if request.payload.length() == 0 && !self.can.features.contains(Features::EMPTY_MESSAGES) {
            return Err(Cause::Unsupported("empty messages"));
        }
        let taken: u32 = queue.waiting.iter().map(|(_, sges)| self.slots(Payload::List(sges).length())).sum();
        let fits = taken + self.slots(request.payload.length()) <= queue.depth;
        if fits || self.has(Fault::ReceiveQueueNeverFills) { Ok(()) } else { Err(Cause::QueueFull) }
    }

    fn ring_doorbell(&mut self) {
        if !self.habits.works_late {
            self.work();
        }
    }
}

impl Hardware for Nic {
    fn info(&self) -> DeviceInfo {
        let mut info = DeviceInfo::default();
        (info.name, info.node_guid, info.capabilities) = (Name::new("acme0"), 1, self.can);
        info.ports = 1 + u8::from(self.habits.uses_second_port);
        info
    }

    fn port(&self, number: PortNumber) -> Result<Port> {
        let mut port = Port::new(LinkLayer::Ethernet, Mtu::B512);
        if self.habits.uses_second_port && number == PortNumber::FIRST {
            port.state = PortState::Down;
        }
        Ok(port)
    }

    fn gid(&self, port: PortNumber, index: u8) -> Result<Option<GidEntry>> {
        Ok(Some(GidEntry::new(index, Ipv4Addr::new(192, 0, 2, port.0).into())))
    }

    unsafe fn register(&mut self, mr: Mr, pd: Pd, bytes: NonNull<[u8]>, access: Access) -> Result<RemoteAddress> {
        if self.habits.refuses_unusable_rights
            && access.contains(Access::REMOTE_ATOMIC)
            && !self.can.features.contains(Features::ATOMICS)
        {
            return Err(Cause::Unsupported("atomics"));
        }
        let remote = RemoteAddress { address: 0x1000, key: RemoteKey(self.next_serial()) };
        self.regions.insert(mr, Region { bytes, pd, access, remote });
        Ok(remote)
    }

    fn is_region_busy(&self, mr: Mr) -> bool {
        let sends = self.qps.values().flat_map(|qp| &qp.sends).flat_map(|send| &send.sges);
        let queues = self.qps.values().map(|qp| &qp.receives).chain(self.srqs.values());
        let receives = queues.flat_map(|queue| &queue.waiting).flat_map(|(_, sges)| sges);
        self.has(Fault::IsAlwaysBusy) && !self.qps.is_empty() || sends.chain(receives).any(|sge| sge.mr == mr)
    }

    fn create_cq(&mut self, cq: Cq, depth: u32) -> Result {
        self.cqs.insert(cq, CompletionQueue { depth: self.granted(depth) as usize, ..Default::default() });
        Ok(())
    }

    fn create_srq(&mut self, srq: Srq, spec: &SrqSpec) -> Result {
        self.srqs.insert(srq, ReceiveQueue { depth: self.granted(spec.depth), ..Default::default() });
        Ok(())
    }

    fn create_ah(&mut self, _: Ah, _: Pd, _: &Path) -> Result {
        Ok(())
    }

    fn create_qp(&mut self, qp: Qp, spec: &QpSpec) -> Result<Qpn> {
        if self.has(Fault::HasFewerQueuePairs) && self.qps.len() == 2 {
            return Err(Cause::Driver("no context is free"));
        }
        let number = if self.has(Fault::ReusesQpns) { 2 + self.qps.len() as u32 } else { self.next_serial() };
        let qpn = if spec.management { Qpn::MANAGEMENT } else { Qpn::new(number) };
        let receives = ReceiveQueue { depth: self.granted(spec.recv_depth), ..Default::default() };
        let (state, settings, sends, posted, retired) = Default::default();
        self.qps.insert(qp.index(), QueuePair { qpn, spec: *spec, state, settings, sends, receives, posted, retired });
        Ok(qpn)
    }

    fn destroy(&mut self, object: Object) -> Result {
        match object {
            Object::Mr(mr) if self.habits.holds_regions && self.is_region_busy(mr) => return Err(Cause::RegionBusy),
            Object::Mr(mr) => _ = self.regions.remove(&mr),
            Object::Cq(cq) => _ = self.cqs.remove(&cq),
            Object::Srq(srq) => _ = self.srqs.remove(&srq),
            Object::Qp(qp) => {
                let qpn = self.qps.remove(&qp.index()).map(|qp| qp.qpn);
                // QP1's number comes back, and its new owner must not redeem these tickets.
                self.cqs.values_mut().for_each(|cq| cq.entries.retain(|(done, _)| Some(done.qpn) != qpn));
            }
            _ => {}
        }
        Ok(())
    }

    fn modify_qp(&mut self, qp: Qp, attrs: &QpAttrs) -> Result {
        let (from, to) = (self.qp_state(qp)?, attrs.state.expect("it is always set"));
        let reconnects = self.can.features.contains(Features::RECONNECT) && !self.has(Fault::RefusesReset);
        match to {
            QpState::Sqd if !self.habits.has_sqd => return Err(Cause::Unsupported("SQD")),
            QpState::Reset if !reconnects && !matches!(from, QpState::Reset | QpState::Init) => {
                return Err(Cause::Unsupported("connecting a queue pair twice"));
            }
            QpState::Rts if self.has(Fault::StaysInRtr) => return Ok(()),
            _ => {}
        }
        let keeps_slots = self.has(Fault::KeepsSlotsAfterReset);
        let qp = self.qp(qp.index());
        qp.state = to;
        qp.settings.apply(attrs);
        if to == QpState::Reset {
            qp.sends.clear();
            qp.receives.waiting.clear();
            qp.retired = if keeps_slots { qp.retired } else { qp.posted };
        }
        self.ring_doorbell();
        Ok(())
    }

    fn qp_state(&self, qp: Qp) -> Result<QpState> {
        Ok(self.qps[&qp.index()].state)
    }

    unsafe fn post_send(&mut self, qp: Qp, request: &SendRequest<'_>) -> Result {
        if self.has(Fault::RefusesWrite) && matches!(request.operation, Operation::Write(_)) {
            return Err(Cause::Unsupported("WRITE"));
        }
        if self.has(Fault::RefusesLongMessages) && request.payload.length() > 1 << 16 {
            return Err(Cause::Driver("a descriptor's length has 16 bits"));
        }
        let (slots, own) = (self.slots(request.payload.length()), &self.qps[&qp.index()]);
        let spare = u32::from(self.has(Fault::SendQueueFillsEarly) && own.posted > own.retired);
        let is_full = own.posted - own.retired + slots + spare > self.granted(own.spec.send_depth);
        if is_full && !self.has(Fault::SendQueueNeverFills) {
            let is_misnamed = self.has(Fault::CallsAFullQueueInvalid);
            return Err(if is_misnamed { Cause::Invalid("no descriptor is free") } else { Cause::QueueFull });
        }
        let is_signalled = request.flags.contains(SendFlags::SIGNALLED) || self.has(Fault::SignalsEverySend);
        let qp = self.qp(qp.index());
        qp.posted += slots;
        qp.sends.push_back(SendWork {
            id: request.id,
            operation: request.operation,
            sges: request.payload.sges().to_vec(),
            inline: if let Payload::Inline(bytes) = request.payload { Some(bytes.to_vec()) } else { None },
            immediate: request.immediate,
            is_signalled,
            peer: request.destination.map_or(qp.settings.dest_qpn, |destination| destination.qpn),
            ticket: qp.posted,
        });
        Ok(())
    }

    fn start_sends(&mut self, _: Qp) {
        self.ring_doorbell();
    }

    unsafe fn post_recv(&mut self, qp: Qp, request: &RecvRequest<'_>) -> Result {
        self.check_receive(&self.qps[&qp.index()].receives, request)?;
        self.qp(qp.index()).receives.waiting.push_back((request.id, request.payload.sges().to_vec()));
        self.ring_doorbell();
        Ok(())
    }

    unsafe fn post_srq_recv(&mut self, srq: Srq, request: &RecvRequest<'_>) -> Result {
        self.check_receive(&self.srqs[&srq], request)?;
        self.srqs.entry(srq).or_default().waiting.push_back((request.id, request.payload.sges().to_vec()));
        Ok(())
    }

    fn poll_cq(&mut self, cq: Cq) -> Result<Option<Completion>> {
        let queue = self.cqs.entry(cq).or_default();
        let Some((completion, ticket)) = queue.entries.pop_front() else {
            return if queue.has_overrun { Err(Cause::CqOverrun) } else { Ok(None) };
        };
        let owner = self.qps.values_mut().find(|qp| qp.qpn == completion.qpn);
        owner.into_iter().for_each(|qp| qp.retired = qp.retired.max(ticket));
        Ok(Some(completion))
    }

    fn arm_cq(&mut self, cq: Cq, _: Notify) -> Result {
        if !self.habits.has_events {
            return Err(Cause::Unsupported("completion events"));
        }
        self.cqs.entry(cq).or_default().is_armed = true;
        Ok(())
    }

    fn poll_event(&mut self) -> Result<Option<Event>> {
        let mut queues = self.cqs.iter_mut();
        Ok(queues.find_map(|(cq, queue)| std::mem::take(&mut queue.has_event).then_some(Event::Completion(*cq))))
    }

    fn progress(&mut self, _: Instant) -> Option<Instant> {
        self.work();
        None
    }
}

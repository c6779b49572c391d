//! Finds the program's object behind each key and each event. It is under the device's lock.

use foldhash::HashMap;
use verbcore::internal::Agent;
use verbcore::types::{Instant, ProcessSlot};
use verbcore::verbs::check::Grant;
use verbcore::verbs::{Cq, Event, Mr, Qp, Srq};
use verbcore::{Access, Device, Pd};

use super::Settings;
use crate::abi::objects::{CompletionQueue, Context, QueuePair, SharedQueue};
use crate::abi::requests::AsyncEvent;
use crate::abi::sys;
use crate::boundary::{Ptr, explain};
use crate::event_queue::lock;
use crate::ids::Ids;

pub struct Registered {
    pub mr: Mr,
    pub iova: u64,
    pub grant: Grant,
}

impl Registered {
    pub fn new(mr: Mr, iova: u64, pd: Pd, access: Access, length: usize) -> Self {
        Self { mr, iova, grant: Grant { pd, access, length } }
    }
}

pub struct Registry {
    /// By their lkeys.
    pub regions: HashMap<u32, Registered>,
    pub cqs: HashMap<Cq, Ptr<CompletionQueue>>,
    pub qps: HashMap<Qp, Ptr<QueuePair>>,
    pub srqs: HashMap<Srq, Ptr<SharedQueue>>,
    pub ids: Ids,
}

impl Registry {
    pub(super) fn new(
        device: &mut dyn Device,
        slot: ProcessSlot,
        settings: &'static Settings,
    ) -> verbcore::Result<Self> {
        let ids = Ids::new(device, slot, (&settings.site, &settings.host), settings.options.peer_timeout)?;
        Ok(Self {
            regions: HashMap::default(),
            cqs: HashMap::default(),
            qps: HashMap::default(),
            srqs: HashMap::default(),
            ids,
        })
    }

    /// Gives an event to the channel or the context that it is for.
    fn deliver(&self, event: Event) -> Option<()> {
        let of_qp = |qp, event_type, why: &str| {
            let object = *self.qps.get(&qp)?;
            if !why.is_empty() {
                explain(format_args!("queue pair {:#08x} has failed: {why}", object.optional()?.qp_num));
            }
            raise(object.optional()?.context, object, event_type)
        };
        match event {
            Event::Completion(cq) => {
                let object = *self.cqs.get(&cq)?;
                object.optional()?.channel.optional().map(|channel| channel.events.push(object))
            }
            Event::CqOverrun(cq) => {
                let object = *self.cqs.get(&cq)?;
                explain(format_args!("a completion queue of {} has overflowed", object.optional()?.cqe.get()));
                raise(object.optional()?.context, object, sys::IBV_EVENT_CQ_ERR)
            }
            Event::SrqLimit(srq) => {
                let object = *self.srqs.get(&srq)?;
                lock(&object.optional()?.attr).srq_limit = 0;
                raise(object.optional()?.context, object, sys::IBV_EVENT_SRQ_LIMIT_REACHED)
            }
            Event::Drained(qp) => {
                let mut attr = lock(&self.qps.get(&qp)?.optional()?.attr);
                attr.sq_draining = 0;
                (attr.en_sqd_async_notify != 0).then(|| of_qp(qp, sys::IBV_EVENT_SQ_DRAINED, ""))?
            }
            Event::Established(qp) => of_qp(qp, sys::IBV_EVENT_COMM_EST, ""),
            Event::LastReceive(qp) => of_qp(qp, sys::IBV_EVENT_QP_LAST_WQE_REACHED, ""),
            Event::QpFatal(qp) => {
                of_qp(qp, sys::IBV_EVENT_QP_FATAL, "a completion was lost, or a receive's region has gone")
            }
            Event::QpInvalidRequest(qp) => of_qp(
                qp,
                sys::IBV_EVENT_QP_REQ_ERR,
                "its peer's request breaks qp_access_flags, max_dest_rd_atomic, alignment or the MTU",
            ),
            Event::QpAccessViolation(qp) => of_qp(
                qp,
                sys::IBV_EVENT_QP_ACCESS_ERR,
                "its peer has used a wrong rkey or range, or a right that the region lacks",
            ),
            _ => None,
        }
    }
}

fn raise<T>(context: Ptr<Context>, object: Ptr<T>, event_type: u32) -> Option<()> {
    context.optional().map(|context| context.events.push(AsyncEvent { element: object.cast(), event_type }))
}

impl Agent for Registry {
    fn run(&mut self, device: &mut dyn Device, now: Instant) -> Option<Instant> {
        let mut has_mail = false;
        while let Ok(Some(event)) = device.poll_event() {
            // The only queue that the program does not have is the connection manager's.
            has_mail |= matches!(event, Event::Completion(cq) if !self.cqs.contains_key(&cq));
            self.deliver(event);
        }
        if has_mail || self.ids.deadline().is_some_and(|deadline| deadline <= now) {
            self.ids.run(device, now);
        }
        self.ids.deadline()
    }
}

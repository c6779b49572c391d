//! A software device with some of its verbs replaced.

use verbcore_core::qp::{Access, Path, QpAttrs};
use verbcore_core::types::{GidEntry, Instant, Port, PortNumber};
use verbcore_core::verbs::{
    Ah, BorrowedRegion, Capabilities, Completion, Cq, Device, DeviceInfo, Event, Memory, Mr, Notify, Pd, PostError, Qp,
    QpInfo, QpSpec, RecvRequest, RegionInfo, RegionSpec, RegisterError, Result, ReturnError, SendRequest, Srq, SrqSpec,
};

use crate::network::Soft;

/// The default changes nothing.
#[derive(Clone, Copy)]
pub struct Changes {
    pub capabilities: fn(&mut Capabilities),
    pub region_access: fn(Access) -> Access,
    pub create_qp: fn(&mut Soft, QpSpec) -> Result<Qp>,
    pub destroy_cq: fn(&mut Soft, Cq) -> Result<()>,
    pub modify_qp: fn(&mut Soft, Qp, QpAttrs) -> Result<()>,
    pub post_send: fn(&mut Soft, Qp, SendRequest<'_>) -> Result<(), PostError>,
    pub post_recv: fn(&mut Soft, Qp, RecvRequest<'_>) -> Result<(), PostError>,
    pub arm_cq: fn(&mut Soft, Cq, Notify) -> Result<()>,
    /// Gets all the completions that a queue has at one time.
    pub completions: fn(&mut Vec<Completion>),
    pub event: fn(Event) -> Option<Event>,
}

pub const NONE: Changes = Changes {
    capabilities: |_| {},
    region_access: |access| access,
    create_qp: |device, spec| device.create_qp(&spec),
    destroy_cq: |device, cq| device.destroy_cq(cq),
    modify_qp: |device, qp, attrs| device.modify_qp(qp, &attrs),
    post_send: |device, qp, request| device.post_send(qp, &[request]),
    post_recv: |device, qp, request| device.post_recv(qp, &[request]),
    arm_cq: |device, cq, notify| device.arm_cq(cq, notify),
    completions: |_| {},
    event: Some,
};

pub struct Altered {
    device: Soft,
    changes: Changes,
    held: Vec<(Cq, Completion)>,
}

impl Altered {
    pub fn new(device: Soft, changes: Changes) -> Self {
        Self { device, changes, held: Vec::new() }
    }
}

macro_rules! unchanged {
    ($(fn $name:ident(&self $(, $argument:ident: $type:ty)*) -> $result:ty;)*) => {$(
        fn $name(&self $(, $argument: $type)*) -> $result { self.device.$name($($argument),*) }
    )*};
    ($(fn $name:ident(&mut self $(, $argument:ident: $type:ty)*) -> $result:ty;)*) => {$(
        fn $name(&mut self $(, $argument: $type)*) -> $result { self.device.$name($($argument),*) }
    )*};
}

fn post_each<R: Copy>(requests: &[R], mut post: impl FnMut(R) -> Result<(), PostError>) -> Result<(), PostError> {
    let mut numbered = requests.iter().enumerate();
    numbered.try_for_each(|(posted, request)| post(*request).map_err(|refused| PostError { posted, ..refused }))
}

impl Device for Altered {
    unchanged! {
        fn port(&self, port: PortNumber) -> Result<Port>;
        fn gid(&self, port: PortNumber, index: u8) -> Result<Option<GidEntry>>;
        fn region(&self, mr: Mr) -> Result<RegionInfo>;
        fn read_region(&self, mr: Mr, offset: usize, into: &mut [u8]) -> Result<()>;
        fn query_qp(&self, qp: Qp) -> Result<QpInfo>;
    }

    unchanged! {
        fn create_pd(&mut self) -> Result<Pd>;
        fn destroy_pd(&mut self, pd: Pd) -> Result<()>;
        fn register_with(&mut self, pd: Pd, spec: RegionSpec) -> Result<Mr, RegisterError>;
        fn deregister(&mut self, mr: Mr) -> Result<Memory>;
        fn write_region(&mut self, mr: Mr, offset: usize, from: &[u8]) -> Result<()>;
        fn borrow_region(&mut self, mr: Mr) -> Result<BorrowedRegion>;
        fn return_region(&mut self, borrowed: BorrowedRegion) -> Result<(), ReturnError>;
        fn create_cq(&mut self, depth: u32) -> Result<Cq>;
        fn create_srq(&mut self, spec: &SrqSpec) -> Result<Srq>;
        fn destroy_srq(&mut self, srq: Srq) -> Result<()>;
        fn post_srq_recv(&mut self, srq: Srq, requests: &[RecvRequest<'_>]) -> Result<(), PostError>;
        fn arm_srq(&mut self, srq: Srq, limit: u32) -> Result<()>;
        fn create_ah(&mut self, pd: Pd, path: &Path) -> Result<Ah>;
        fn destroy_ah(&mut self, ah: Ah) -> Result<()>;
        fn destroy_qp(&mut self, qp: Qp) -> Result<()>;
        fn progress(&mut self, now: Instant) -> Option<Instant>;
    }

    fn info(&self) -> DeviceInfo {
        let mut info = self.device.info();
        (self.changes.capabilities)(&mut info.capabilities);
        info
    }

    fn register(&mut self, pd: Pd, memory: Memory, access: Access) -> Result<Mr, RegisterError> {
        self.device.register(pd, memory, (self.changes.region_access)(access))
    }

    fn destroy_cq(&mut self, cq: Cq) -> Result<()> {
        (self.changes.destroy_cq)(&mut self.device, cq)
    }

    fn poll_cq(&mut self, cq: Cq, into: &mut [Completion]) -> Result<usize> {
        let mut fresh = vec![Completion::default(); 32];
        let count = self.device.poll_cq(cq, &mut fresh)?;
        fresh.truncate(count);
        (self.changes.completions)(&mut fresh);
        self.held.extend(fresh.into_iter().map(|completion| (cq, completion)));
        let oldest = self.held.extract_if(.., |(queue, _)| *queue == cq);
        Ok(into.iter_mut().zip(oldest).map(|(slot, (_, completion))| *slot = completion).count())
    }

    fn arm_cq(&mut self, cq: Cq, notify: Notify) -> Result<()> {
        (self.changes.arm_cq)(&mut self.device, cq, notify)
    }

    fn create_qp(&mut self, spec: &QpSpec) -> Result<Qp> {
        (self.changes.create_qp)(&mut self.device, *spec)
    }

    fn modify_qp(&mut self, qp: Qp, attrs: &QpAttrs) -> Result<()> {
        (self.changes.modify_qp)(&mut self.device, qp, *attrs)
    }

    fn post_send(&mut self, qp: Qp, requests: &[SendRequest<'_>]) -> Result<(), PostError> {
        post_each(requests, |request| (self.changes.post_send)(&mut self.device, qp, request))
    }

    fn post_recv(&mut self, qp: Qp, requests: &[RecvRequest<'_>]) -> Result<(), PostError> {
        post_each(requests, |request| (self.changes.post_recv)(&mut self.device, qp, request))
    }

    fn poll_event(&mut self) -> Result<Option<Event>> {
        Ok(self.device.poll_event()?.and_then(self.changes.event))
    }
}

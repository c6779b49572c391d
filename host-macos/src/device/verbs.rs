//! The `Device` trait.

use verbcore_core::qp::{Access, QpAttrs};
use verbcore_core::types::{GidEntry, Instant, Port, PortNumber};
use verbcore_core::verbs::{
    BorrowedRegion, Completion, Cq, Device, DeviceInfo, Error, Event, Memory, Mr, Notify, ObjectKind, Pd, PostError,
    Qp, QpInfo, QpSpec, RecvRequest, RegionInfo, RegionSpec, RegisterError, Result, ReturnError, SendRequest, Sge,
};

use super::queue::Side;
use super::traffic::{describe_receive, describe_send};
use super::{ThunderboltDevice, find};

impl Device for ThunderboltDevice {
    fn info(&self) -> DeviceInfo {
        self.info.clone()
    }

    fn port(&self, port: PortNumber) -> Result<Port> {
        self.lease.lock().verbs.port(port)
    }

    fn gid(&self, port: PortNumber, index: u8) -> Result<Option<GidEntry>> {
        self.lease.lock().verbs.gid(port, index)
    }

    fn create_pd(&mut self) -> Result<Pd> {
        Ok(self.add_pd())
    }

    fn destroy_pd(&mut self, pd: Pd) -> Result<()> {
        self.remove_pd(pd).map_err(Error::of("destroy a protection domain"))
    }

    fn register(&mut self, pd: Pd, memory: Memory, access: Access) -> Result<Mr, RegisterError> {
        self.register_with(pd, RegionSpec::new(memory, access))
    }

    fn register_with(&mut self, pd: Pd, spec: RegionSpec) -> Result<Mr, RegisterError> {
        self.add_region(pd, spec)
    }

    fn deregister(&mut self, mr: Mr) -> Result<Memory> {
        self.remove_region(mr)
    }

    fn region(&self, mr: Mr) -> Result<RegionInfo> {
        let access = self.own_region("query a region", mr)?.grant.access;
        let mut info = self.lease.lock().verbs.region(mr)?;
        info.access = access;
        Ok(info)
    }

    fn read_region(&self, mr: Mr, offset: usize, into: &mut [u8]) -> Result<()> {
        self.own_region("read a region", mr)?;
        self.lease.lock().verbs.read_region(mr, offset, into)
    }

    fn write_region(&mut self, mr: Mr, offset: usize, from: &[u8]) -> Result<()> {
        self.own_region("write to a region", mr)?;
        self.lease.lock().verbs.write_region(mr, offset, from)
    }

    fn copy_region(&mut self, from: Sge, to: Mr, offset: usize) -> Result<()> {
        for mr in [from.mr, to] {
            self.own_region("copy between regions", mr)?;
        }
        self.lease.lock().verbs.copy_region(from, to, offset)
    }

    fn borrow_region(&mut self, mr: Mr) -> Result<BorrowedRegion> {
        self.lend_region(mr)
    }

    fn return_region(&mut self, borrowed: BorrowedRegion) -> Result<(), ReturnError> {
        self.take_region_back(borrowed)
    }

    fn create_cq(&mut self, depth: u32) -> Result<Cq> {
        self.add_cq(depth).map_err(Error::of("create a completion queue"))
    }

    fn destroy_cq(&mut self, cq: Cq) -> Result<()> {
        self.remove_cq(cq).map_err(Error::of("destroy a completion queue"))
    }

    fn poll_cq(&mut self, cq: Cq, completions: &mut [Completion]) -> Result<usize> {
        self.take_completions(cq, completions).map_err(Error::of("poll a completion queue"))
    }

    fn arm_cq(&mut self, cq: Cq, notify: Notify) -> Result<()> {
        self.arm(cq, notify).map_err(Error::of("arm a completion queue"))
    }

    fn create_qp(&mut self, spec: &QpSpec) -> Result<Qp> {
        self.add_qp(spec)
    }

    fn destroy_qp(&mut self, qp: Qp) -> Result<()> {
        self.remove_qp(qp)
    }

    fn modify_qp(&mut self, qp: Qp, attrs: &QpAttrs) -> Result<()> {
        self.step(qp, attrs)
    }

    fn query_qp(&self, qp: Qp) -> Result<QpInfo> {
        let qp = find(&self.qps, qp.to_bits(), ObjectKind::Qp).map_err(Error::of("query a queue pair"))?;
        Ok(QpInfo::new(qp.qpn, qp.state, qp.spec, qp.settings))
    }

    fn post_send(&mut self, qp: Qp, requests: &[SendRequest<'_>]) -> Result<(), PostError> {
        self.post(qp, Side::Send, requests.iter().map(describe_send))
    }

    fn post_recv(&mut self, qp: Qp, requests: &[RecvRequest<'_>]) -> Result<(), PostError> {
        self.post(qp, Side::Receive, requests.iter().map(describe_receive))
    }

    fn poll_event(&mut self) -> Result<Option<Event>> {
        Ok(self.next_event())
    }

    /// It has no work of its own. The time that it returns is when to poll again.
    fn progress(&mut self, now: Instant) -> Option<Instant> {
        Some(now + self.poll_interval())
    }
}

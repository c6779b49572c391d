//! The queue pair and the two regions of one case.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use verbcore::types::RemoteKey;
use verbcore::verbs::{CompletionKind, Sge};
use verbcore::{
    Access, Completion, ConnectOptions, Context, Cq, Device, Mr, Pd, Qp, QpSpec, RemoteAddress, SendRequest, Status,
    Transport, allocate,
};

use super::Role;
use super::control::Control;
use super::plan::{Case, Op};

pub const QUEUE_DEPTH: usize = 512;
/// Bytes after each slot that nothing may change.
const GUARD: usize = 64;
/// How often a wait looks whether the peer's process is still there.
pub const GLANCE: Duration = Duration::from_millis(100);
/// Big messages get time for a link, or an emulated processor, as slow as this.
const SLOWEST_BYTES_PER_SECOND: f64 = 2e6;

/// A region of equal slots. A timed run uses the first, as other tools do, and the check uses all.
#[derive(Clone, Copy)]
pub struct Slots {
    pub mr: Mr,
    /// The other side's region of the same name.
    theirs: RemoteAddress,
}

pub struct Lane<'a> {
    pub context: Context,
    pub control: &'a mut Control,
    pub case: Case,
    pub role: Role,
    pub gid_index: u8,
    pub qp: Qp,
    pd: Pd,
    cq: Cq,
    /// Where data comes from.
    pub source: Slots,
    /// Where data lands.
    pub sink: Slots,
    pub slot_count: usize,
    pub stride: usize,
}

impl<'a> Lane<'a> {
    pub fn open(mut context: Context, control: &'a mut Control, case: Case, role: Role) -> Result<Self> {
        let stride = (case.size as usize).next_multiple_of(8) + GUARD;
        let slot_count = ((8 << 20) / stride).clamp(1, 16);
        control.allowance = Duration::from_secs_f64(2.0 * f64::from(case.size) / SLOWEST_BYTES_PER_SECOND);

        let pd = context.create_pd()?;
        let cq = context.create_cq(2 * QUEUE_DEPTH as u32)?;
        let qp = context.create_qp(&QpSpec::new(Transport::Rc, pd, cq, QUEUE_DEPTH as u32))?;
        let gid_index = control.peer.connect_qp(&mut context, qp, &ConnectOptions::default())?.local.source.index;
        let mut register = || -> Result<Slots> {
            let mut memory = allocate(slot_count * stride)?;
            // Page faults are not what is being timed.
            memory.as_mut_slice().fill(1);
            let mr = context.register(pd, memory, Access::all())?;
            let RemoteAddress { address, key } = context.region(mr)?.remote;
            let (address, key) = control.swap(&(address, key.0))?;
            Ok(Slots { mr, theirs: RemoteAddress { address, key: RemoteKey(key) } })
        };
        let (source, sink) = (register()?, register()?);
        Ok(Self { context, control, case, role, gid_index, qp, pd, cq, source, sink, slot_count, stride })
    }

    pub fn local(&self, slots: Slots, slot: usize) -> Sge {
        slots.mr.slice(slot * self.stride, self.case.size)
    }

    pub fn remote(&self, slots: Slots, slot: usize) -> RemoteAddress {
        slots.theirs.plus((slot * self.stride) as u64)
    }

    /// The case's operation on one slot, with the slot as its id.
    pub fn request(&self, slot: usize) -> SendRequest<'static> {
        let (id, from, into) = (slot as u64, self.local(self.source, slot), self.local(self.sink, slot));
        match self.case.op {
            Op::Send => SendRequest::send(id, from),
            Op::Write => SendRequest::write(id, from, self.remote(self.sink, slot)),
            Op::Read => SendRequest::read(id, into, self.remote(self.source, slot)),
            Op::Atomic => SendRequest::fetch_add(id, into, self.remote(self.sink, slot), 1),
        }
    }

    /// Returns successful completions, or none if a moment has passed without any.
    pub fn poll<'c>(&mut self, buffer: &'c mut [Completion]) -> Result<&'c [Completion]> {
        let count = self.context.wait(self.cq, buffer, GLANCE)?;
        let failed = buffer[..count].iter().find(|completion| completion.status != Status::Success);
        if count == 0 || failed.is_some() {
            self.control.check_alive()?;
        }
        if let Some(failed) = failed {
            bail!("a request failed: {}", failed.status);
        }
        Ok(&buffer[..count])
    }

    /// Returns at least one successful completion.
    pub fn wait<'c>(&mut self, buffer: &'c mut [Completion]) -> Result<&'c [Completion]> {
        let mut since = None;
        loop {
            let count = self.poll(buffer)?.len();
            if count > 0 {
                return Ok(&buffer[..count]);
            }
            if since.get_or_insert_with(Instant::now).elapsed() + GLANCE >= self.control.patience() {
                bail!("nothing completed in {:.1?}; the peer has stalled", self.control.patience());
            }
        }
    }

    pub fn close(mut self) -> Result<()> {
        self.context.destroy_qp(self.qp)?;
        self.context.destroy_cq(self.cq)?;
        self.context.deregister(self.source.mr)?;
        self.context.deregister(self.sink.mr)?;
        Ok(self.context.destroy_pd(self.pd)?)
    }
}

pub fn is_receive(completion: &Completion) -> bool {
    matches!(completion.kind, CompletionKind::Recv | CompletionKind::RecvWrite)
}

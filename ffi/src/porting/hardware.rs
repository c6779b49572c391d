//! A vendor's table of verbs, behind the core's trait.

use core::ptr::{self, NonNull};

use verbcore_core::qp::{Access, Path, QpAttrs, QpState};
use verbcore_core::types::{GidEntry, Instant, Port, PortNumber, Qpn, RemoteAddress};
use verbcore_core::vendor::{Hardware, Object, Reader};
use verbcore_core::verbs::{
    Ah, Cause, Completion, Cq, DeviceInfo, Event, Mr, Notify, Pd, Qp, QpSpec, RecvRequest, SendRequest, Sge, Srq,
    SrqSpec,
};

use super::driver::verbcore_driver;
use crate::boundary::result::*;
use crate::boundary::{Growing, until_nul};
use crate::values::Mistake;
use crate::values::address::{verbcore_path, verbcore_remote};
use crate::values::attrs::{self, STATES, verbcore_qp_attrs};
use crate::values::completion::verbcore_completion;
use crate::values::event::verbcore_event;
use crate::values::port::{verbcore_gid_entry, verbcore_port};
use crate::values::request::{verbcore_recv, verbcore_send};
use crate::values::{VERBCORE_NEVER, given};

type Result<T = ()> = core::result::Result<T, Cause>;

/// A table whose callbacks a C caller has vouched for, until its device closes.
pub struct CHardware {
    pub table: verbcore_driver,
    pub info: DeviceInfo,
    /// A queue that gave a completion which made no sense. A batch hides a failure after its first
    /// completion, so each later poll has to meet it again.
    pub garbled: Option<(Cq, Mistake)>,
}

/// Runs a callback if it is set. The arguments live until it has returned.
macro_rules! run {
    ($hardware:ident.$name:ident($($argument:expr),*)) => {
        // SAFETY: the callback is vouched for, and each pointer that it gets is to a live local.
        $hardware.table.$name.map(|callback| unsafe { callback($hardware.table.context, $($argument),*) })
    };
}

impl CHardware {
    /// Whether the callback has found something. One that is not set has not.
    fn found(&self, code: Option<verbcore_result>) -> Result<bool> {
        let code = code.filter(|code| *code != VERBCORE_NOTHING);
        self.done(code).map(|()| code.is_some())
    }

    /// A result above zero fails too, as it may be an `errno` in the manner of libibverbs.
    fn done(&self, code: Option<verbcore_result>) -> Result {
        let Some(code) = code.and_then(given) else { return Ok(()) };
        // SAFETY: the header says that the text is static.
        let text = run!(self.explain(code)).and_then(given).and_then(|text| unsafe { until_nul(text) }.to_str().ok());
        Err(match code {
            VERBCORE_ERROR_FULL => Cause::QueueFull,
            VERBCORE_ERROR_OVERRUN => Cause::CqOverrun,
            VERBCORE_ERROR_IN_USE => Cause::RegionBusy,
            VERBCORE_ERROR_UNSUPPORTED => Cause::Unsupported(text.unwrap_or("that")),
            VERBCORE_ERROR_INVALID => Cause::Invalid(text.unwrap_or("the driver refused an argument")),
            _ => Cause::Driver(text.unwrap_or("the driver refused, and did not say why")),
        })
    }
}

impl Hardware for CHardware {
    fn info(&self) -> DeviceInfo {
        self.info.clone()
    }

    fn port(&self, number: PortNumber) -> Result<Port> {
        let mut port = verbcore_port::blank();
        self.done(run!(self.query_port(number.0, &raw mut port)))?;
        port.convert().map_err(Mistake::of_driver)
    }

    fn gid(&self, port: PortNumber, index: u8) -> Result<Option<GidEntry>> {
        let mut entry = verbcore_gid_entry::blank();
        entry.slot.index = index;
        let is_found = self.found(run!(self.query_gid(port.0, index, &raw mut entry)))?;
        is_found.then(|| entry.convert().map_err(Mistake::of_driver)).transpose()
    }

    fn create_pd(&mut self, pd: Pd) -> Result {
        self.done(run!(self.pd_create(pd.into())))
    }

    unsafe fn register(&mut self, mr: Mr, pd: Pd, bytes: NonNull<[u8]>, access: Access) -> Result<RemoteAddress> {
        let (start, mut remote) = (bytes.as_ptr().cast(), verbcore_remote::default());
        self.done(run!(self.mr_register(mr.into(), pd.into(), start, bytes.len(), access.bits(), &raw mut remote)))?;
        Ok(remote.into())
    }

    fn create_cq(&mut self, cq: Cq, depth: u32) -> Result {
        self.done(run!(self.cq_create(cq.into(), depth)))
    }

    fn create_srq(&mut self, srq: Srq, spec: &SrqSpec) -> Result {
        self.done(run!(self.srq_create(srq.into(), &spec.into())))
    }

    fn create_ah(&mut self, ah: Ah, pd: Pd, path: &Path) -> Result {
        self.done(run!(self.ah_create(ah.into(), pd.into(), &path.into())))
    }

    fn create_qp(&mut self, qp: Qp, spec: &QpSpec) -> Result<Qpn> {
        let mut qpn = 0;
        self.done(run!(self.qp_create(qp.into(), &spec.into(), &raw mut qpn)))?;
        attrs::qpn(qpn).map_err(Mistake::of_driver).inspect_err(|_| _ = self.destroy(Object::Qp(qp)))
    }

    fn destroy(&mut self, object: Object) -> Result {
        self.done(match object {
            Object::Pd(pd) => run!(self.pd_destroy(pd.into())),
            Object::Mr(mr) => run!(self.mr_deregister(mr.into())),
            Object::Cq(cq) => run!(self.cq_destroy(cq.into())),
            Object::Srq(srq) => run!(self.srq_destroy(srq.into())),
            Object::Qp(qp) => run!(self.qp_destroy(qp.into())),
            Object::Ah(ah) => run!(self.ah_destroy(ah.into())),
            _ => None,
        })
    }

    fn modify_qp(&mut self, qp: Qp, attrs: &QpAttrs) -> Result {
        let path = attrs.path.as_ref().map(verbcore_path::from);
        self.done(run!(self.qp_modify(qp.into(), &verbcore_qp_attrs::describe(attrs, path.as_ref()))))
    }

    fn qp_state(&self, qp: Qp) -> Result<QpState> {
        let mut state = 0;
        self.done(run!(self.qp_state(qp.into(), &raw mut state)))?;
        STATES.value(state).map_err(Mistake::of_driver)
    }

    unsafe fn post_send(&mut self, qp: Qp, request: &SendRequest<'_>) -> Result {
        self.done(run!(self.qp_post_send(qp.into(), &verbcore_send::describe(request))))
    }

    fn start_sends(&mut self, qp: Qp) {
        run!(self.qp_start_sends(qp.into()));
    }

    unsafe fn post_recv(&mut self, qp: Qp, request: &RecvRequest<'_>) -> Result {
        self.done(run!(self.qp_post_recv(qp.into(), &verbcore_recv::describe(request))))
    }

    unsafe fn post_srq_recv(&mut self, srq: Srq, request: &RecvRequest<'_>) -> Result {
        self.done(run!(self.srq_post_recv(srq.into(), &verbcore_recv::describe(request))))
    }

    fn poll_cq(&mut self, cq: Cq) -> Result<Option<Completion>> {
        if let Some((_, why)) = self.garbled.filter(|(garbled, _)| *garbled == cq) {
            return Err(why.of_driver());
        }
        let mut completion = verbcore_completion::default();
        let is_found = self.found(run!(self.cq_poll(cq.into(), &raw mut completion)))?;
        let converted = is_found.then(|| completion.convert()).transpose();
        converted.inspect_err(|why| self.garbled = Some((cq, *why))).map_err(Mistake::of_driver)
    }

    fn arm_cq(&mut self, cq: Cq, notify: Notify) -> Result {
        let code = run!(self.cq_arm(cq.into(), notify == Notify::Solicited));
        self.done(Some(code.ok_or(Cause::Unsupported("completion events"))?))
    }

    fn arm_srq(&mut self, srq: Srq, limit: u32) -> Result {
        self.done(Some(run!(self.srq_arm(srq.into(), limit)).ok_or(Cause::Unsupported("limit events"))?))
    }

    fn poll_event(&mut self) -> Result<Option<Event>> {
        let mut event = verbcore_event::blank();
        let is_found = self.found(run!(self.poll_event(&raw mut event)))?;
        is_found.then(|| event.convert().map_err(Mistake::of_driver)).transpose()
    }

    fn progress(&mut self, now: Instant) -> Option<Instant> {
        run!(self.progress(now.as_nanos())).filter(|deadline| *deadline != VERBCORE_NEVER).map(Instant::from_nanos)
    }

    unsafe fn synchronise(&self, range: Sge, reader: Reader) {
        run!(self.synchronise(ptr::from_ref(&range).cast(), reader == Reader::Hardware));
    }
}

//! The oracles can fail: a wrapper gives a sound device one fault.

use verbcore_core::qp::{Access, Path, QpAttrs, QpState};
use verbcore_core::soft::SoftDevice;
use verbcore_core::types::{GidEntry, Instant, Port, PortNumber, Transport};
use verbcore_core::verbs::*;
use verbcore_sim::{SimLink, Simulator, attack, calls, traffic};

use crate::caught;

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    TakesRtrToRtr,
    IgnoresSqd,
    LeaksAddressHandles,
    LetsPeersRead,
    LetsPeersWrite,
    SwapsCompletions,
    RepeatsCompletions,
    DropsFlushes,
    IgnoresFences,
    CallsSuccessesFlushes,
    BlamesTheNetwork,
    LosesSharedReceives,
    IgnoresQueuePairRights,
    SaysDrainedForLastReceive,
    SaysLastReceiveForDrained,
}

struct Faulty {
    inner: SoftDevice<'static, SimLink>,
    fault: Fault,
}

/// Implements methods of `Device` with those of the field `inner`.
macro_rules! forward {
    ($(fn $name:ident(&self $(, $argument:ident: $type:ty)*) -> $result:ty;)*) => {
        $(fn $name(&self $(, $argument: $type)*) -> $result { self.inner.$name($($argument),*) })*
    };
    ($(fn $name:ident(&mut self $(, $argument:ident: $type:ty)*) -> $result:ty;)*) => {
        $(fn $name(&mut self $(, $argument: $type)*) -> $result { self.inner.$name($($argument),*) })*
    };
}

pub(crate) use forward;

impl Device for Faulty {
    forward! {
        fn info(&self) -> DeviceInfo;
        fn port(&self, port: PortNumber) -> Result<Port>;
        fn gid(&self, port: PortNumber, index: u8) -> Result<Option<GidEntry>>;
        fn region(&self, mr: Mr) -> Result<RegionInfo>;
        fn read_region(&self, mr: Mr, offset: usize, into: &mut [u8]) -> Result<()>;
        fn query_qp(&self, qp: Qp) -> Result<QpInfo>;
    }
    forward! {
        fn create_pd(&mut self) -> Result<Pd>;
        fn destroy_pd(&mut self, pd: Pd) -> Result<()>;
        fn deregister(&mut self, mr: Mr) -> Result<Memory>;
        fn write_region(&mut self, mr: Mr, offset: usize, from: &[u8]) -> Result<()>;
        fn create_cq(&mut self, depth: u32) -> Result<Cq>;
        fn destroy_cq(&mut self, cq: Cq) -> Result<()>;
        fn arm_cq(&mut self, cq: Cq, notify: Notify) -> Result<()>;
        fn create_srq(&mut self, spec: &SrqSpec) -> Result<Srq>;
        fn destroy_srq(&mut self, srq: Srq) -> Result<()>;
        fn arm_srq(&mut self, srq: Srq, limit: u32) -> Result<()>;
        fn create_ah(&mut self, pd: Pd, path: &Path) -> Result<Ah>;
        fn create_qp(&mut self, spec: &QpSpec) -> Result<Qp>;
        fn destroy_qp(&mut self, qp: Qp) -> Result<()>;
        fn post_recv(&mut self, qp: Qp, requests: &[RecvRequest<'_>]) -> Result<(), PostError>;
        fn progress(&mut self, now: Instant) -> Option<Instant>;
    }

    fn register(&mut self, pd: Pd, memory: Memory, access: Access) -> Result<Mr, RegisterError> {
        let extra = match self.fault {
            Fault::LetsPeersRead => Access::REMOTE_READ,
            Fault::LetsPeersWrite => Access::LOCAL_WRITE | Access::REMOTE_WRITE,
            _ => Access::empty(),
        };
        self.inner.register(pd, memory, access | extra)
    }

    fn destroy_ah(&mut self, ah: Ah) -> Result<()> {
        self.inner.destroy_ah(ah)?;
        if self.fault == Fault::LeaksAddressHandles {
            let source = self.gid(PortNumber::FIRST, 0)?.unwrap().slot;
            let pd = self.create_pd()?;
            self.create_ah(pd, &Path::new(source, source.gid))?;
        }
        Ok(())
    }

    fn modify_qp(&mut self, qp: Qp, attrs: &QpAttrs) -> Result<()> {
        match (self.fault, self.query_qp(qp)?.state, attrs.state) {
            (Fault::TakesRtrToRtr, QpState::Rtr, Some(QpState::Rtr)) => Ok(()),
            (Fault::IgnoresSqd, QpState::Rts, Some(QpState::Sqd)) => Ok(()),
            (Fault::IgnoresQueuePairRights, ..) => {
                let mut attrs = *attrs;
                attrs.access = attrs.access.map(|_| Access::all());
                self.inner.modify_qp(qp, &attrs)
            }
            _ => self.inner.modify_qp(qp, attrs),
        }
    }

    fn poll_event(&mut self) -> Result<Option<Event>> {
        Ok(self.inner.poll_event()?.map(|event| match (self.fault, event) {
            (Fault::SaysDrainedForLastReceive, Event::LastReceive(qp)) => Event::Drained(qp),
            (Fault::SaysLastReceiveForDrained, Event::Drained(qp)) => Event::LastReceive(qp),
            _ => event,
        }))
    }

    fn post_send(&mut self, qp: Qp, requests: &[SendRequest<'_>]) -> Result<(), PostError> {
        let mut requests = requests.to_vec();
        if self.fault == Fault::IgnoresFences {
            requests.iter_mut().for_each(|request| request.flags.remove(SendFlags::FENCE));
        }
        self.inner.post_send(qp, &requests)
    }

    fn post_srq_recv(&mut self, srq: Srq, requests: &[RecvRequest<'_>]) -> Result<(), PostError> {
        let loses = self.fault == Fault::LosesSharedReceives && requests[0].id % 4 == 1;
        if loses { Ok(()) } else { self.inner.post_srq_recv(srq, requests) }
    }

    fn poll_cq(&mut self, cq: Cq, completions: &mut [Completion]) -> Result<usize> {
        let count = self.inner.poll_cq(cq, completions)?;
        match (self.fault, &mut completions[..count]) {
            (Fault::SwapsCompletions, [first, second, ..]) => std::mem::swap(first, second),
            (Fault::RepeatsCompletions, [first, second, ..]) => *second = *first,
            (Fault::DropsFlushes, [.., last]) if last.status == Status::Flushed => return Ok(count - 1),
            (Fault::CallsSuccessesFlushes, [first, ..]) if first.status == Status::Success => {
                first.status = Status::Flushed;
            }
            (Fault::BlamesTheNetwork, [first, ..]) if first.status == Status::Flushed => {
                first.status = Status::RetryExceeded;
            }
            _ => {}
        }
        Ok(count)
    }
}

fn plant(fault: Fault) -> impl Fn(&mut Simulator) {
    move |sim| {
        sim.build_devices_with(move |storage, config, link| {
            Ok(Box::new(Faulty { inner: SoftDevice::in_memory(storage, config, link)?, fault }))
        });
    }
}

#[test]
fn the_model_of_calls_catches_each_fault() {
    for (words, fault) in [
        ("has no transition from RTR to RTR", Fault::TakesRtrToRtr),
        ("should be in SQD", Fault::IgnoresSqd),
        ("storage is not free", Fault::LeaksAddressHandles),
        ("comes before an earlier", Fault::SwapsCompletions),
        ("is repeated", Fault::RepeatsCompletions),
        ("never completed", Fault::DropsFlushes),
        ("its request cannot have", Fault::CallsSuccessesFlushes),
        ("its request cannot have", Fault::BlamesTheNetwork),
    ] {
        caught(words, calls::run_simulated, plant(fault));
    }
}

#[test]
fn traffic_catches_each_fault() {
    for (words, fault) in [
        ("leads to SQD", Fault::IgnoresSqd),
        ("storage is not free", Fault::LeaksAddressHandles),
        ("did not complete before", Fault::SwapsCompletions),
        ("is repeated", Fault::RepeatsCompletions),
        ("was not flushed", Fault::DropsFlushes),
        ("fetched a wrong byte", Fault::IgnoresFences),
        ("has room for", Fault::LosesSharedReceives),
        ("should have been refused", Fault::LetsPeersRead),
        ("should have been refused", Fault::IgnoresQueuePairRights),
        ("has no cause", Fault::SaysDrainedForLastReceive),
    ] {
        caught(words, traffic::run, plant(fault));
    }
}

#[test]
fn a_message_that_had_a_shared_receive_must_arrive() {
    let mut script = traffic::Traffic::from_bytes(&[]).unwrap();
    (script.setup.connections, script.setup.shared_receives) = (vec![Transport::Uc], true);
    script.steps = vec![traffic::Step::Receive { end: 1, count: 4, length: 8, pieces: 1 }];
    script.steps.extend(vec![traffic::Step::Post(0, traffic::Request::new(traffic::Op::Send, 8)); 4]);
    script.steps.push(traffic::Step::Run(std::time::Duration::from_millis(1)));
    let mut sim = Simulator::new(0);
    plant(Fault::LosesSharedReceives)(&mut sim);
    let violation = traffic::run(&script, &mut sim).unwrap_err();
    assert!(violation.0.contains("was lost on a perfect network"), "{violation}");
}

#[test]
fn only_a_failed_queue_pair_has_a_last_receive() {
    let mut script = traffic::Traffic::from_bytes(&[]).unwrap();
    (script.setup.shared_receives, script.steps) = (true, vec![traffic::Step::Drain(0)]);
    script.check(traffic::run).unwrap();
    let mut sim = Simulator::new(0);
    plant(Fault::SaysLastReceiveForDrained)(&mut sim);
    let violation = traffic::run(&script, &mut sim).unwrap_err();
    assert!(violation.0.starts_with("LastReceive") && violation.0.ends_with("has no cause"), "{violation}");
}

#[test]
fn a_forger_finds_memory_that_is_not_protected() {
    caught("no peer may read", attack::run, plant(Fault::LetsPeersRead));
    caught("no peer may write", attack::run, plant(Fault::LetsPeersWrite));
    caught("what it does not allow", attack::run, plant(Fault::IgnoresQueuePairRights));
}

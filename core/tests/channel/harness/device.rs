//! A software device that records how it is used, and can hold its user to Thunderbolt's rules.

use std::cell::Cell;

use verbcore_core::qp::QpAttrs;
use verbcore_core::soft::SoftDevice;

use super::*;

const THUNDERBOLT_FRAME: u32 = 4096;

#[derive(Debug, Default)]
pub struct Usage {
    /// The bytes that went through `read_region` and `write_region`.
    pub copied: Cell<usize>,
    pub send_calls: usize,
    pub sends: usize,
    pub signalled: usize,
    pub inline: usize,
    /// The local range of each READ.
    pub reads: Vec<Sge>,
    /// The bytes of each SEND, if this is `Some`.
    pub frames: Option<Vec<Vec<u8>>>,
}

pub struct Watched {
    pub inner: SoftDevice<'static, MemoryLink>,
    pub is_thunderbolt: bool,
    pub places_in_order: bool,
    pub usage: Usage,
    /// The first, which must keep to single frames.
    pub main_qp: Option<Qp>,
    /// A region that passes for a dmabuf, and the pages that the processor gets for it. Only requests reach its bytes.
    pub device_memory: Option<(Mr, Memory)>,
}

macro_rules! forward {
    ($(fn $name:ident(&mut self $(, $argument:ident: $type:ty)*) -> $result:ty;)*) => {
        $(fn $name(&mut self $(, $argument: $type)*) -> $result { self.inner.$name($($argument),*) })*
    };
    ($(fn $name:ident(&self $(, $argument:ident: $type:ty)*) -> $result:ty;)*) => {
        $(fn $name(&self $(, $argument: $type)*) -> $result { self.inner.$name($($argument),*) })*
    };
}

impl Device for Watched {
    forward! {
        fn port(&self, port: PortNumber) -> Result<Port>;
        fn gid(&self, port: PortNumber, index: u8) -> Result<Option<GidEntry>>;
        fn query_qp(&self, qp: Qp) -> Result<QpInfo>;
        fn statistics(&self, qp: Qp) -> Result<Statistics>;
        fn counters(&self) -> Option<Counters>;
    }

    forward! {
        fn create_pd(&mut self) -> Result<Pd>;
        fn destroy_pd(&mut self, pd: Pd) -> Result<()>;
        fn register(&mut self, pd: Pd, memory: Memory, access: Access) -> Result<Mr, RegisterError>;
        fn deregister(&mut self, mr: Mr) -> Result<Memory>;
        fn expose(&mut self, mr: Mr, qp: Qp) -> Result<RemoteAddress>;
        fn create_cq(&mut self, depth: u32) -> Result<Cq>;
        fn resize_cq(&mut self, cq: Cq, depth: u32) -> Result<()>;
        fn deepen_qp(&mut self, qp: Qp, send_depth: u32, recv_depth: u32) -> Result<()>;
        fn destroy_cq(&mut self, cq: Cq) -> Result<()>;
        fn poll_cq(&mut self, cq: Cq, completions: &mut [Completion]) -> Result<usize>;
        fn arm_cq(&mut self, cq: Cq, notify: Notify) -> Result<()>;
        fn destroy_qp(&mut self, qp: Qp) -> Result<()>;
        fn modify_qp(&mut self, qp: Qp, attrs: &QpAttrs) -> Result<()>;
        fn poll_event(&mut self) -> Result<Option<Event>>;
        fn progress(&mut self, now: Instant) -> Option<Instant>;
    }

    fn info(&self) -> DeviceInfo {
        let mut info = self.inner.info();
        if self.is_thunderbolt {
            let capabilities = &mut info.capabilities;
            capabilities.features = Features::UC | Features::ANY_UDP_PORT;
            (capabilities.max_sges, capabilities.max_inline, capabilities.max_rd_atomic) = (1, 0, 0);
            capabilities.frame_size = Some(THUNDERBOLT_FRAME);
        }
        info
    }

    fn region(&self, mr: Mr) -> Result<RegionInfo> {
        let mut info = self.inner.region(mr)?;
        if self.device_memory.as_ref().is_some_and(|(its, _)| *its == mr) {
            info.kind = MemoryKind::Dmabuf(FileOffset { descriptor: -1, offset: 0 });
        }
        Ok(info)
    }

    fn places_in_order(&self, _: Qp) -> bool {
        self.places_in_order
    }

    fn create_qp(&mut self, spec: &QpSpec) -> Result<Qp> {
        if self.is_thunderbolt {
            assert_eq!((spec.transport, spec.srq), (Transport::Uc, None), "Thunderbolt has only UC");
            assert_eq!((spec.max_send_sges, spec.max_recv_sges), (1, 1), "Thunderbolt takes one scatter entry");
        }
        self.inner.create_qp(spec).inspect(|qp| _ = self.main_qp.get_or_insert(*qp))
    }

    fn read_region(&self, mr: Mr, offset: usize, into: &mut [u8]) -> Result<()> {
        self.usage.copied.update(|bytes| bytes + into.len());
        if let Some((_, pages)) = self.device_memory.as_ref().filter(|(its, _)| *its == mr) {
            pages.read(offset, into).unwrap();
        }
        self.inner.read_region(mr, offset, into)
    }

    fn write_region(&mut self, mr: Mr, offset: usize, from: &[u8]) -> Result<()> {
        self.usage.copied.update(|bytes| bytes + from.len());
        if let Some((_, pages)) = self.device_memory.as_mut().filter(|(its, _)| *its == mr) {
            pages.write(offset, from).unwrap();
        }
        self.inner.write_region(mr, offset, from)
    }

    fn post_send(&mut self, qp: Qp, requests: &[SendRequest<'_>]) -> Result<(), PostError> {
        self.usage.send_calls += 1;
        for request in requests {
            let is_signalled = request.flags.contains(SendFlags::SIGNALLED);
            if self.is_thunderbolt {
                assert_eq!((request.operation, request.immediate), (Operation::Send, None), "Thunderbolt only SENDs");
                assert!(is_signalled, "Thunderbolt signals every send");
                self.assert_fits(qp, request.payload);
            }
            self.usage.sends += 1;
            self.usage.signalled += usize::from(is_signalled);
            self.usage.inline += usize::from(matches!(request.payload, Payload::Inline(_)));
            match (request.operation, request.payload, &mut self.usage.frames) {
                (Operation::Read(_), payload, _) => self.usage.reads.extend(payload.sges()),
                (Operation::Send, Payload::Inline(bytes), Some(frames)) => frames.push(bytes.to_vec()),
                (Operation::Send, Payload::One(sge), Some(frames)) => {
                    frames.push(vec![0; sge.length as usize]);
                    self.inner.read_region(sge.mr, sge.offset, frames.last_mut().unwrap()).unwrap();
                }
                _ => {}
            }
        }
        self.inner.post_send(qp, requests)
    }

    fn post_recv(&mut self, qp: Qp, requests: &[RecvRequest<'_>]) -> Result<(), PostError> {
        if self.is_thunderbolt {
            assert_eq!(self.query_qp(qp).unwrap().state, QpState::Rts, "Thunderbolt takes receives only in RTS");
            requests.iter().for_each(|request| self.assert_fits(qp, request.payload));
        }
        self.inner.post_recv(qp, requests)
    }
}

impl Watched {
    fn assert_fits(&self, qp: Qp, payload: Payload<'_>) {
        assert_eq!(payload.sges().len(), 1, "Thunderbolt takes one scatter entry");
        let is_one_frame = (1..=THUNDERBOLT_FRAME.into()).contains(&payload.length());
        assert_eq!(is_one_frame, self.main_qp == Some(qp), "only a second queue pair has large frames");
    }
}

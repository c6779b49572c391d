//! An open device, and pairs of connected queue pairs on it.

use anyhow::{Context, Result};
use verbcore::qp::{Access, Path, QpAttrs, QpState};
use verbcore::types::{
    AckTimeout, GidEntry, GidSlot, Name, PortNumber, Psn, QKey, Qpn, RemoteAddress, RetryCount, RnrTimer, Transport,
};
use verbcore::verbs::{Completion, Cq, Device, Event, Mr, Pd, Qp, QpSpec, RecvRequest, SendRequest, Status};
use verbcore_linux::{Library, VerbsDevice};

use crate::guest::{self, eventually};

pub const PORT: PortNumber = PortNumber::FIRST;
pub const QKEY: QKey = QKey(0x1234);
pub const REGION: usize = 256 << 10;
pub const DEPTH: u32 = 100;

#[derive(Clone, Copy, Debug)]
pub enum Family {
    V4,
    V6,
}

/// A queue pair with a completion queue and a region of its own.
#[derive(Clone, Copy)]
pub struct End {
    pub qp: Qp,
    pub qpn: Qpn,
    pub cq: Cq,
    pub mr: Mr,
    pub remote: RemoteAddress,
}

pub struct Rig {
    pub device: VerbsDevice,
    pub pd: Pd,
    /// From the device to itself.
    pub path: Path,
}

pub fn table(device: &VerbsDevice) -> Result<Vec<GidEntry>> {
    let slots = (0..=u8::MAX).take(device.port(PORT)?.gid_slots.into());
    Ok(slots.filter_map(|index| device.gid(PORT, index).transpose()).collect::<Result<_, _>>()?)
}

/// Bytes that differ with their place and with `seed`.
pub fn pattern(seed: u8, length: usize) -> Vec<u8> {
    (0..length).map(|index| (index % 251) as u8 ^ seed).collect()
}

impl Rig {
    pub fn new(family: Family) -> Result<Self> {
        let device = Library::load()?.open(&Name::new(guest::DEVICE))?;
        let source = table(&device)?.into_iter().map(|entry| entry.slot).find(|slot| match family {
            Family::V4 => slot.gid.is_ipv4(),
            Family::V6 => slot.gid.octets().starts_with(&[0x20, 0x01]),
        });
        Self::on(device, source.with_context(|| format!("the port has no {family:?} address"))?)
    }

    pub fn on(mut device: VerbsDevice, source: GidSlot) -> Result<Self> {
        Ok(Self { pd: device.create_pd()?, device, path: Path::new(source, source.gid) })
    }

    /// An end in INIT.
    pub fn end(&mut self, transport: Transport, adjust: impl FnOnce(&mut QpSpec)) -> Result<End> {
        let device = &mut self.device;
        let cq = device.create_cq(2 * DEPTH)?;
        let mr =
            device.register(self.pd, verbcore::allocate(REGION)?, Access::all()).map_err(|refused| refused.error)?;
        let mut spec = QpSpec::new(transport, self.pd, cq, DEPTH);
        (spec.max_send_sges, spec.max_recv_sges, spec.max_inline) = (3, 3, 64);
        adjust(&mut spec);
        let qp = device.create_qp(&spec)?;
        let init = match transport {
            Transport::Ud => QpAttrs::init_ud(PORT, 0, QKEY),
            _ => QpAttrs::init(PORT, 0, Access::all()),
        };
        device.modify_qp(qp, &init)?;
        Ok(End { qp, qpn: device.query_qp(qp)?.qpn, cq, mr, remote: device.region(mr)?.remote })
    }

    /// Walks an end from INIT to RTS. It gives up on a silent peer after about two seconds.
    pub fn connect(&mut self, end: End, peer: Qpn) -> Result<()> {
        // Close to the wrap, so that longer messages cross it.
        let psn = Psn::new(0xff_fffa);
        let (mtu, rnr_timer) = (self.device.port(PORT)?.mtu, RnrTimer::new(1).unwrap());
        let (timeout, retries) = (AckTimeout::new(17).unwrap(), RetryCount::new(3).unwrap());
        let steps = match self.device.query_qp(end.qp)?.spec.transport {
            Transport::Rc => [
                QpAttrs::rtr_rc(self.path, mtu, peer, psn, 4, rnr_timer),
                QpAttrs::rts_rc(psn, timeout, retries, retries, 4),
            ],
            Transport::Uc => [QpAttrs::rtr_uc(self.path, mtu, peer, psn), QpAttrs::rts(psn)],
            _ => [QpAttrs::to(QpState::Rtr), QpAttrs::rts(psn)],
        };
        Ok(steps.iter().try_for_each(|step| self.device.modify_qp(end.qp, step))?)
    }

    pub fn pair(&mut self, transport: Transport) -> Result<(End, End)> {
        self.pair_with(transport, |_| {})
    }

    /// `adjust` changes the second end.
    pub fn pair_with(&mut self, transport: Transport, adjust: impl FnOnce(&mut QpSpec)) -> Result<(End, End)> {
        let (one, other) = (self.end(transport, |_| {})?, self.end(transport, adjust)?);
        self.connect(one, other.qpn)?;
        self.connect(other, one.qpn)?;
        Ok((one, other))
    }

    pub fn next(&mut self, end: End) -> Result<Completion> {
        let mut completions = [Completion::default()];
        eventually("a completion", || {
            Ok((self.device.poll_cq(end.cq, &mut completions)? == 1).then_some(completions[0]))
        })
    }

    /// The next completion, which must be the success of the request `id`.
    pub fn success(&mut self, end: End, id: u64) -> Result<Completion> {
        let completion = self.next(end)?;
        assert_eq!((completion.id, completion.status, completion.qpn), (id, Status::Success, end.qpn));
        Ok(completion)
    }

    /// Posts a send, and waits for its success.
    pub fn run(&mut self, end: End, request: SendRequest<'_>) -> Result<Completion> {
        self.device.post_send(end.qp, &[request])?;
        let completion = self.success(end, request.id)?;
        assert_eq!(completion.kind, request.operation.completion_kind());
        Ok(completion)
    }

    /// Posts a receive at the start of the end's region.
    pub fn receive(&mut self, end: End, id: u64, length: u32) -> Result<()> {
        Ok(self.device.post_recv(end.qp, &[RecvRequest::new(id, end.mr.slice(0, length))])?)
    }

    pub fn bytes(&self, end: End, offset: usize, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.device.read_region(end.mr, offset, &mut bytes)?;
        Ok(bytes)
    }

    /// Sends one message over a connection, and checks its bytes.
    pub fn transfer(&mut self, from: End, to: End, seed: u8, length: u32) -> Result<()> {
        let message = pattern(seed, length as usize);
        self.device.write_region(from.mr, 0, &message)?;
        self.receive(to, 2, length)?;
        self.run(from, SendRequest::send(1, from.mr.slice(0, length)))?;
        assert_eq!(self.success(to, 2)?.length, length);
        assert_eq!(self.bytes(to, 0, message.len())?, message);
        Ok(())
    }

    /// Waits for an event, and passes over any others.
    pub fn await_event(&mut self, event: Event) -> Result<()> {
        eventually(&format!("{event:?}"), || Ok((self.device.poll_event()? == Some(event)).then_some(())))
    }
}

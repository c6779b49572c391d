//! One end of an RC queue pair, on a context or on a bare software device.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use verbcore::{Access, Completion, ConnectOptions, Context, Cq, Device, Mr, Pd, Peer, Qp, QpSpec, RemoteAddress};
use verbcore::{SendRequest, Status, Transport, allocate};
use verbcore_core::connect::Agreement;
use verbcore_core::soft::{Link, SoftDevice};

use super::meeting::{PATIENCE, swap};

pub const QUEUE_DEPTH: usize = 512;
/// What a sender's region holds.
pub const SENT: u8 = 1;
/// How often a receiver looks whether the sender is done.
const GLANCE: Duration = Duration::from_millis(20);

/// A device that can be waited on.
pub trait Host {
    fn device(&mut self) -> &mut dyn Device;

    /// Returns how many completions it stored: 0 if `timeout` passed first.
    fn wait(&mut self, cq: Cq, completions: &mut [Completion], timeout: Duration) -> Result<usize>;
}

impl Host for Context {
    fn device(&mut self) -> &mut dyn Device {
        self
    }

    fn wait(&mut self, cq: Cq, completions: &mut [Completion], timeout: Duration) -> Result<usize> {
        Ok(Context::wait(self, cq, completions, timeout)?)
    }
}

/// A software device on any link. Its waits spin.
pub struct Polled<L> {
    pub device: SoftDevice<'static, L>,
    pub epoch: Instant,
}

impl<L: Link> Host for Polled<L> {
    fn device(&mut self) -> &mut dyn Device {
        &mut self.device
    }

    fn wait(&mut self, cq: Cq, completions: &mut [Completion], timeout: Duration) -> Result<usize> {
        let give_up = self.epoch.elapsed() + timeout;
        loop {
            let now = self.epoch.elapsed();
            self.device.progress(verbcore_core::types::Instant::default() + now);
            let count = self.device.poll_cq(cq, completions)?;
            if count > 0 || now >= give_up {
                return Ok(count);
            }
        }
    }
}

/// A domain and a completion queue.
pub struct Side<H> {
    pub host: H,
    pub pd: Pd,
    pub cq: Cq,
    completions: [Completion; 128],
}

impl<H: Host> Side<H> {
    pub fn new(mut host: H) -> Result<Self> {
        let (pd, cq) = (host.device().create_pd()?, host.device().create_cq(2 * QUEUE_DEPTH as u32)?);
        Ok(Self { host, pd, cq, completions: [Completion::default(); 128] })
    }

    pub fn create_qp(&mut self, depth: usize) -> Result<Qp> {
        Ok(self.host.device().create_qp(&QpSpec::new(Transport::Rc, self.pd, self.cq, depth as u32))?)
    }

    pub fn connect(&mut self, peer: &mut Peer) -> Result<(Qp, Agreement)> {
        let qp = self.create_qp(QUEUE_DEPTH)?;
        Ok((qp, peer.connect_qp(self.host.device(), qp, &ConnectOptions::default())?))
    }

    pub fn register(&mut self, size: usize, fill: u8) -> Result<Mr> {
        let mut memory = allocate(size)?;
        memory.as_mut_slice().fill(fill);
        Ok(self.host.device().register(self.pd, memory, Access::all())?)
    }

    pub fn holds_only(&mut self, mr: Mr, fill: u8) -> Result<bool> {
        let mut bytes = vec![0; self.host.device().region(mr)?.length];
        self.host.device().read_region(mr, 0, &mut bytes)?;
        Ok(bytes.iter().all(|byte| *byte == fill))
    }

    /// Tells the peer of these regions, and returns those of the peer.
    pub fn swap_addresses(&mut self, peer: &mut Peer, regions: &[Mr]) -> Result<Vec<RemoteAddress>> {
        let ours = regions.iter().map(|mr| Ok(self.host.device().region(*mr)?.remote.to_bytes()));
        let theirs = swap(peer, &ours.collect::<Result<Vec<_>>>()?)?;
        theirs.iter().map(|bytes| RemoteAddress::from_bytes(bytes).context("the peer sent no address")).collect()
    }

    /// Successful completions, or none after `timeout`.
    fn poll(&mut self, timeout: Duration) -> Result<&[Completion]> {
        let count = self.host.wait(self.cq, &mut self.completions, timeout)?;
        for completion in &self.completions[..count] {
            ensure!(completion.status == Status::Success, "a request failed: {}", completion.status);
        }
        Ok(&self.completions[..count])
    }

    /// Returns how many requests completed: at least one.
    fn wait(&mut self) -> Result<usize> {
        let count = self.poll(PATIENCE)?.len();
        ensure!(count > 0, "nothing completed in {PATIENCE:?}");
        Ok(count)
    }

    /// Moves packets until the peer sends a message, and returns that. `completed` hears how many requests did.
    pub fn serve_until_told(
        &mut self,
        peer: &mut Peer,
        mut completed: impl FnMut(&mut dyn Device, usize) -> Result<()>,
    ) -> Result<Vec<u8>> {
        loop {
            let count = self.poll(GLANCE)?.len();
            if count > 0 {
                completed(self.host.device(), count)?;
            } else if let Some(message) = peer.receive_within(Duration::ZERO)? {
                return Ok(message);
            }
        }
    }

    /// Posts each request to its queue pair, and waits for all.
    pub fn complete_all(&mut self, requests: impl Iterator<Item = (Qp, SendRequest<'static>)>) -> Result<()> {
        let mut in_flight = 0;
        for (qp, request) in requests {
            self.host.device().post_send(qp, &[request])?;
            in_flight += 1;
            if in_flight == 64 {
                in_flight -= self.wait()?;
            }
        }
        self.drain(in_flight)
    }

    fn drain(&mut self, mut in_flight: usize) -> Result<()> {
        while in_flight > 0 {
            in_flight -= self.wait()?;
        }
        Ok(())
    }

    /// Goes round the requests for `time`, and at least once, with 64 in flight. Returns the requests a second.
    pub fn cycle(&mut self, qp: Qp, requests: &[SendRequest<'_>], time: Duration) -> Result<f64> {
        let (start, mut posted, mut in_flight) = (Instant::now(), 0, 0);
        while posted < requests.len() || start.elapsed() < time {
            while in_flight < 64 {
                let rest = &requests[posted % requests.len()..];
                let list = &rest[..rest.len().min(64 - in_flight)];
                self.host.device().post_send(qp, list)?;
                (posted, in_flight) = (posted + list.len(), in_flight + list.len());
            }
            in_flight -= self.wait()?;
        }
        self.drain(in_flight)?;
        Ok(posted as f64 / start.elapsed().as_secs_f64())
    }

    /// Repeats a request for `time`, as deep as `verbcore bench` does and `list` at most to a post.
    /// Returns the messages a second, up to the last completion.
    pub fn stream(&mut self, qp: Qp, request: SendRequest<'_>, list: usize, time: Duration) -> Result<f64> {
        let depth = ((4 << 20) / request.payload.length().max(1) as usize).clamp(2, QUEUE_DEPTH / 2);
        let (requests, start, mut messages, mut in_flight) = (vec![request; depth], Instant::now(), 0, 0);
        while messages == 0 || start.elapsed() < time {
            for list in requests[in_flight..].chunks(list) {
                self.host.device().post_send(qp, list)?;
            }
            messages += depth - in_flight;
            in_flight = depth - self.wait()?;
        }
        self.drain(in_flight)?;
        Ok(messages as f64 / start.elapsed().as_secs_f64())
    }
}

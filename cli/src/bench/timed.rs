//! The timed run. It looks at no data, so that its figures compare with other tools'.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};
use verbcore::verbs::Payload;
use verbcore::{Completion, Device, RecvRequest, SendRequest};

use super::Role;
use super::lane::{Lane, QUEUE_DEPTH, is_receive};
use super::plan::{Mode, Op};

/// The immediate data of the empty messages that end a run. They use up the target's receives.
const STOP: u32 = 0x5354_4f50;
const BATCH: usize = 128;
/// How long a target hears nothing before it asks whether the initiator's device still answers.
const HEARTBEAT: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Figures {
    pub latency_us_p50: Option<f64>,
    pub latency_us_p99: Option<f64>,
    pub bytes_per_second: Option<f64>,
    pub messages_per_second: Option<f64>,
}

impl Figures {
    /// From the nanoseconds that each operation took. A ping-pong's latency is half of that.
    pub fn of_periods(nanos: &Histogram<u64>, is_ping_pong: bool) -> Self {
        let nanos_per_figure = if is_ping_pong { 2e3 } else { 1e3 };
        let quantile = |share| Some(nanos.value_at_quantile(share) as f64 / nanos_per_figure);
        Self { latency_us_p50: quantile(0.5), latency_us_p99: quantile(0.99), ..Self::default() }
    }

    pub fn of_rate(messages: usize, size: u32, time: Duration) -> Self {
        let rate = messages as f64 / time.as_secs_f64();
        Self { messages_per_second: Some(rate), bytes_per_second: Some(rate * f64::from(size)), ..Self::default() }
    }
}

/// Only the initiator measures.
pub fn run(lane: &mut Lane<'_>) -> Result<Figures> {
    let mut run = Run::new(lane);
    let (case, role) = (run.lane.case, run.lane.role);
    if role == Role::Target || case.is_ping_pong() {
        run.post_receives(run.receive_depth)?;
    }
    run.lane.control.swap(&())?;
    if role == Role::Target {
        return run.serve().map(|()| Figures::default());
    }
    let measure = if case.mode == Mode::Latency { Run::latency } else { Run::bandwidth };
    measure(&mut run, case.warm_up())?;
    let figures = measure(&mut run, case.seconds)?;
    run.stop().map(|()| figures)
}

struct Run<'l, 'c> {
    lane: &'l mut Lane<'c>,
    requests: Vec<SendRequest<'static>>,
    receives: Vec<RecvRequest<'static>>,
    receive_depth: usize,
    completions: [Completion; BATCH],
    /// Sends that have not completed.
    in_flight: usize,
}

impl<'l, 'c> Run<'l, 'c> {
    fn new(lane: &'l mut Lane<'c>) -> Self {
        let (case, mut request) = (lane.case, lane.request(0));
        // Safe code cannot watch memory for a WRITE to land, so it has the WRITE complete a receive.
        if case.op == Op::Write && case.is_ping_pong() {
            request = request.with_immediate(0);
        }
        let receive_depth = if (case.op, case.mode) == (Op::Send, Mode::Bandwidth) { QUEUE_DEPTH } else { 4 };
        let receives = vec![RecvRequest::new(0, lane.local(lane.sink, 0)); receive_depth];
        let (requests, completions) = (vec![request; QUEUE_DEPTH], [Completion::default(); BATCH]);
        Self { lane, requests, receives, receive_depth, completions, in_flight: 0 }
    }

    fn post_sends(&mut self, count: usize) -> Result<()> {
        self.in_flight += count;
        Ok(self.lane.context.post_send(self.lane.qp, &self.requests[..count])?)
    }

    fn post_receives(&mut self, count: usize) -> Result<()> {
        Ok(self.lane.context.post_recv(self.lane.qp, &self.receives[..count])?)
    }

    /// Returns how many receives completed.
    fn wait(&mut self) -> Result<usize> {
        let completions = self.lane.wait(&mut self.completions)?;
        let received = completions.iter().filter(|completion| is_receive(completion)).count();
        self.in_flight -= completions.len() - received;
        Ok(received)
    }

    fn drain(&mut self) -> Result<()> {
        while self.in_flight > 0 {
            self.wait()?;
        }
        Ok(())
    }

    fn await_answer(&mut self) -> Result<()> {
        if !self.lane.case.is_ping_pong() {
            return self.drain();
        }
        while self.wait()? == 0 {}
        Ok(())
    }

    fn latency(&mut self, duration: Duration) -> Result<Figures> {
        let ping_pong = self.lane.case.is_ping_pong();
        let mut nanos = Histogram::<u64>::new(3)?;
        self.post_sends(1)?;
        let start = Instant::now();
        let mut last = start;
        while nanos.is_empty() || last - start < duration {
            self.await_answer()?;
            // The books are kept while the next message travels. Each figure is still one whole period.
            self.post_sends(1)?;
            if ping_pong {
                self.post_receives(1)?;
            }
            let now = Instant::now();
            nanos.record((now - last).as_nanos() as u64)?;
            last = now;
        }
        self.await_answer()?;
        if ping_pong {
            self.post_receives(1)?;
        }
        self.drain()?;
        Ok(Figures::of_periods(&nanos, ping_pong))
    }

    fn bandwidth(&mut self, duration: Duration) -> Result<Figures> {
        let size = self.lane.case.size;
        // Enough to keep the window full, and little enough to finish soon after the time is up.
        let depth = ((4 << 20) / size.max(1) as usize).clamp(2, QUEUE_DEPTH / 2);
        let (start, mut messages) = (Instant::now(), 0);
        loop {
            messages += depth - self.in_flight;
            self.post_sends(depth - self.in_flight)?;
            self.wait()?;
            if start.elapsed() >= duration {
                break;
            }
        }
        self.drain()?;
        Ok(Figures::of_rate(messages, size, start.elapsed()))
    }

    fn stop(&mut self) -> Result<()> {
        self.requests.fill(SendRequest::send(0, Payload::EMPTY).with_immediate(STOP));
        self.post_sends(self.receive_depth)?;
        self.drain()
    }

    fn serve(&mut self) -> Result<()> {
        let (case, start) = (self.lane.case, Instant::now());
        let longest = case.seconds.saturating_add(self.lane.control.patience().saturating_mul(3));
        let (mut stops, mut quiet_since) = (0, None);
        while stops < self.receive_depth {
            let completions = self.lane.poll(&mut self.completions)?;
            let received = completions.iter().filter(|completion| is_receive(completion)).count();
            let stopped = completions.iter().filter(|c| is_receive(c) && c.immediate == Some(STOP)).count();
            let (is_quiet, messages) = (completions.is_empty(), received - stopped);
            (self.in_flight, stops) = (self.in_flight - (completions.len() - received), stops + stopped);
            if messages > 0 {
                if case.is_ping_pong() {
                    self.post_sends(messages)?;
                }
                self.post_receives(messages)?;
            }
            if !is_quiet {
                quiet_since = None;
            } else if start.elapsed() > longest {
                bail!("the run did not end in {longest:.1?}; the peer has stalled");
            } else if quiet_since.get_or_insert_with(Instant::now).elapsed() >= HEARTBEAT && self.in_flight == 0 {
                let heartbeat = SendRequest::write(0, Payload::EMPTY, self.lane.remote(self.lane.sink, 0));
                self.lane.context.post_send(self.lane.qp, &[heartbeat])?;
                self.in_flight += 1;
            }
        }
        self.drain()
    }
}

//! One case on a device that has only UC SEND, as Thunderbolt has. It goes through a channel, which
//! brings the credits, the loss detection and the choice of frames that any program there needs.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use hdrhistogram::Histogram;
use verbcore::channel::{self, Buffer, Channel, ChannelError, ChannelOptions, Label, Layout, Next};
use verbcore::{Completion, ConnectOptions, Context, Cq, Device, Transport, allocate, types};

use super::Role;
use super::control::Control;
use super::lane::GLANCE;
use super::plan::{Case, Mode};
use super::report::Outcome;
use super::timed::Figures;
use crate::units::show_size;
use crate::{pattern, tell};

/// The most bytes in one write or read.
const PIECE: usize = 1 << 20;
/// The tags: a message with no answer, one that is answered alike, and the first of those that are also compared.
const ONE_WAY: u64 = 0;
const ANSWERED: u64 = 1;
const CHECKED: u64 = 2;

struct Line<'a> {
    context: &'a mut Context,
    control: &'a mut Control,
    channel: Channel,
    cq: Cq,
    epoch: Instant,
    bytes: Vec<u8>,
    mismatch: Option<String>,
}

/// Also returns what the check found to be wrong.
pub fn run(context: &mut Context, control: &mut Control, case: Case, role: Role) -> Result<(Outcome, Option<String>)> {
    let layout = Layout::new(&ChannelOptions::default(), Transport::Uc, &context.info().capabilities)?;
    let (pd, cq) = (context.create_pd()?, context.create_cq(layout.cq_depth())?);
    let qp = context.create_qp(&layout.qp_spec(pd, cq))?;
    let gid_index = control.peer.connect_qp(context, qp, &ConnectOptions::default())?.local.source.index;
    let block = context.register(pd, allocate(layout.block_size())?, layout.access())?;
    let mut channel = Channel::new(context, &layout, qp, Buffer::new(block, 0, layout.block_size()), 0)?;
    channel.post_receives(context)?;
    let side = if role == Role::Initiator { channel::Role::Initiator } else { channel::Role::Responder };
    channel.start(context, side, control.swap(&layout.hello())?, types::Instant::default())?;

    let bytes = vec![1; PIECE.min(case.size as usize)];
    let mut line = Line { context, control, channel, cq, epoch: Instant::now(), bytes, mismatch: None };
    let figures = if role == Role::Initiator { line.lead(case)? } else { line.serve()? };
    let large_frames = line.channel.large_frame_size();
    line.until(|line| Ok(line.channel.is_closed().then_some(())))?;
    let Line { mut channel, mismatch, .. } = line;
    let (their_figures, theirs) = control.swap(&(figures, mismatch.clone()))?;
    let mismatch = mismatch.or(theirs.map(|text| text.escape_debug().collect()));

    let statistics = context.statistics(qp)?;
    channel.release(context);
    context.destroy_qp(qp)?;
    context.destroy_cq(cq)?;
    context.deregister(block)?;
    context.destroy_pd(pd)?;
    if let Some(size) = large_frames {
        tell(format_args!("{case} used large frames of {}", show_size(size as u32)));
    }
    let figures = if role == Role::Initiator { figures } else { their_figures };
    Ok((Outcome::new(case, &statistics, gid_index, mismatch.is_none(), figures), mismatch))
}

impl Line<'_> {
    /// Drives the channel until `step` gets somewhere.
    fn until<T>(&mut self, mut step: impl FnMut(&mut Self) -> Result<Option<T>, ChannelError>) -> Result<T> {
        let mut since = None;
        loop {
            if let Some(done) = step(self)? {
                return Ok(done);
            }
            let mut completions = [Completion::default(); 16];
            let count = self.context.wait(self.cq, &mut completions, GLANCE)?;
            completions[..count].iter().for_each(|completion| self.channel.handle(self.context, completion));
            let now = self.epoch.elapsed();
            self.channel.progress(self.context, types::Instant::default() + now);
            if count == 0 {
                self.control.check_alive()?;
            }
            if now - *since.get_or_insert(now) > self.control.patience() {
                bail!("nothing moved in {:.1?}; the peer has stalled", self.control.patience());
            }
        }
    }

    fn send(&mut self, label: Label) -> Result<()> {
        self.until(|line| Ok(line.channel.begin(line.context, label)?.then_some(())))?;
        for offset in (0..label.length as usize).step_by(PIECE) {
            let (mut at, end) = (0, PIECE.min(label.length as usize - offset));
            if label.tag >= CHECKED {
                pattern::fill(label.tag, offset, &mut self.bytes[..end]);
            }
            while at < end {
                let write = |line: &mut Self| line.channel.write(line.context, &line.bytes[at..end]);
                at += self.until(|line| write(line).map(|count| (count > 0).then_some(count)))?;
            }
        }
        Ok(())
    }

    /// `None` at the peer's end mark.
    fn receive(&mut self) -> Result<Option<Label>> {
        let mut offset = 0;
        loop {
            let read = |line: &mut Self| line.channel.read(line.context, &mut line.bytes);
            let next = self.until(|line| read(line).map(|next| (next != Next::Pending).then_some(next)))?;
            let Next::Ready(piece) = next else { return Ok(None) };
            if piece.label.tag >= CHECKED && self.mismatch.is_none() {
                self.mismatch = compare(piece.label.tag, offset, &self.bytes[..piece.length]);
            }
            offset += piece.length;
            if piece.is_last {
                return Ok(Some(piece.label));
            }
        }
    }

    /// The answer to a checked message has the next tag, and so other bytes.
    fn round_trip(&mut self, label: Label) -> Result<()> {
        self.send(label)?;
        let answer = self.receive()?;
        if answer != Some(answer_to(label)) {
            bail!("{label:?} was answered with {answer:?}");
        }
        Ok(())
    }

    fn lead(&mut self, case: Case) -> Result<Figures> {
        let measure = if case.mode == Mode::Latency { Self::latency } else { Self::bandwidth };
        measure(self, case.size, case.warm_up())?;
        let figures = measure(self, case.size, case.seconds)?;
        for number in 0..u64::from((8 << 20) / case.size.max(1)).clamp(1, 16) {
            self.round_trip(Label { length: case.size.into(), tag: CHECKED + 2 * number })?;
        }
        self.channel.finish(self.context)?;
        self.receive().map(|_| figures)
    }

    fn serve(&mut self) -> Result<Figures> {
        while let Some(label) = self.receive()? {
            if label.tag != ONE_WAY {
                // The answer comes from the same bytes.
                self.bytes.resize(self.bytes.len().max(label.length.min(PIECE as u64) as usize), 1);
                self.send(answer_to(label))?;
            }
        }
        self.channel.finish(self.context)?;
        Ok(Figures::default())
    }

    fn latency(&mut self, size: u32, duration: Duration) -> Result<Figures> {
        let (mut nanos, start) = (Histogram::<u64>::new(3)?, Instant::now());
        let mut last = start;
        while nanos.is_empty() || last - start < duration {
            self.round_trip(Label { length: size.into(), tag: ANSWERED })?;
            let before = std::mem::replace(&mut last, Instant::now());
            nanos.record((last - before).as_nanos() as u64)?;
        }
        Ok(Figures::of_periods(&nanos, true))
    }

    fn bandwidth(&mut self, size: u32, duration: Duration) -> Result<Figures> {
        let (start, mut messages) = (Instant::now(), 0);
        while messages == 0 || start.elapsed() < duration {
            self.send(Label { length: size.into(), tag: ONE_WAY })?;
            messages += 1;
        }
        self.round_trip(Label { length: 0, tag: ANSWERED })?;
        Ok(Figures::of_rate(messages, size, start.elapsed()))
    }
}

fn answer_to(label: Label) -> Label {
    Label { tag: if label.tag >= CHECKED { label.tag.wrapping_add(1) } else { label.tag }, ..label }
}

/// `found` is the part of a message from `offset` on.
fn compare(message: u64, offset: usize, found: &[u8]) -> Option<String> {
    let mut expected = vec![0; offset % 8 + found.len()];
    pattern::fill(message, offset - offset % 8, &mut expected);
    pattern::difference(message, offset, &expected[offset % 8..], found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wrong_byte_is_found_in_a_piece_that_starts_anywhere() {
        let mut bytes = [0; 40];
        pattern::fill(5, 0, &mut bytes);
        assert_eq!(compare(5, 11, &bytes[11..]), None);
        bytes[39] ^= 1;
        assert!(compare(5, 11, &bytes[11..]).unwrap().starts_with("byte 39 of message 5 is "));
    }
}

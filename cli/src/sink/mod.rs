//! `verbcore sink`: the receiving end for a sender that is configured by hand.

mod drops;
mod receiver;
mod report;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use drops::Drops;
use receiver::{Arrival, Receiver};
use report::{Event, Message, Totals};
use signal_hook::consts::{SIGINT, SIGTERM};
use verbcore::internal::numeric_address;
use verbcore::types::{Mtu, Psn, Qpn, ROCE_UDP_PORT};

use crate::device_argument::DeviceArgument;
use crate::units::{counted, parse_count, parse_mtu, parse_number, parse_size, parse_time};

/// How long a signal, or a WRITE that completes nothing, may go unnoticed.
const LONGEST_WAIT: Duration = Duration::from_millis(50);
/// How often totals and further drops are reported.
const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, clap::ValueEnum)]
enum Service {
    Rc,
    Uc,
}

#[derive(clap::Args)]
pub struct Arguments {
    /// The sender's IP address or GID. IP:PORT if it takes its ACKs on another UDP port than 4791
    #[arg(long, value_name = "IP", value_parser = parse_peer)]
    peer: SocketAddr,
    /// The sender's queue pair, such as 17 or 0x11
    #[arg(long, value_name = "N", value_parser = parse_qpn)]
    qpn: Qpn,
    /// The first PSN that it will send
    #[arg(long, value_name = "N", default_value = "0", value_parser = parse_psn)]
    psn: Psn,
    /// The kind of queue pair
    #[arg(long, default_value = "rc")]
    transport: Service,
    /// The sender's path MTU
    #[arg(long, value_name = "N", default_value = "1024", value_parser = parse_mtu)]
    mtu: Mtu,
    /// Bytes in the region for WRITEs
    #[arg(long, value_name = "N", default_value = "1MiB", value_parser = parse_some_bytes)]
    size: u32,
    /// The address that the sender uses for the region's first byte [default: the device's choice]
    #[arg(long, value_name = "N", value_parser = parse_number)]
    iova: Option<u64>,
    /// Bytes in the longest SEND
    #[arg(long, value_name = "N", default_value = "64KiB", value_parser = parse_some_bytes)]
    receive_size: u32,
    /// Write the bytes of all SENDs to this file, one after another
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Write the region to this file at the end
    #[arg(long, value_name = "FILE")]
    save_region: Option<PathBuf>,
    /// End after this many SENDs and WRITEs with immediate data
    #[arg(long, value_name = "N", value_parser = parse_count)]
    count: Option<u32>,
    /// End after this many bytes. Only the software device counts those of a plain WRITE
    #[arg(long, value_name = "N", value_parser = parse_some_bytes, conflicts_with = "count")]
    bytes: Option<u32>,
    /// End after this time, or at Ctrl-C
    #[arg(long, value_name = "S", default_value = "1h", value_parser = parse_time)]
    seconds: Duration,
    /// List this many messages, and only count the rest
    #[arg(long, value_name = "N", default_value = "20", value_parser = parse_count)]
    limit: u32,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    device: DeviceArgument,
}

impl Arguments {
    fn saves_only_sends(&self) -> bool {
        self.save.is_some() && self.save_region.is_none()
    }
}

fn parse_peer(text: &str) -> Result<SocketAddr, &'static str> {
    let mut peer = numeric_address(text, ROCE_UDP_PORT).map_err(|_| "write IP or IP:PORT, such as 192.0.2.7")?;
    peer.set_ip(peer.ip().to_canonical());
    let is_one_sender = !peer.ip().is_unspecified() && !peer.ip().is_multicast() && peer.port() != 0;
    if is_one_sender { Ok(peer) } else { Err("write the sender's own address, and a port other than 0") }
}

fn parse_24_bits(text: &str) -> Result<u32, String> {
    let number = u32::try_from(parse_number(text)?).ok().filter(|number| number >> 24 == 0);
    number.ok_or_else(|| "it has 24 bits, so the largest is 0xffffff".into())
}

fn parse_qpn(text: &str) -> Result<Qpn, String> {
    parse_24_bits(text).map(Qpn::new)
}

fn parse_psn(text: &str) -> Result<Psn, String> {
    parse_24_bits(text).map(Psn::new)
}

fn parse_some_bytes(text: &str) -> Result<u32, String> {
    Some(parse_size(text)?).filter(|size| *size > 0).ok_or_else(|| "write at least 1".into())
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let receiver = Receiver::open(arguments)?;
    let saved = arguments.save.as_deref().map(SavedFile::open).transpose()?;
    let saved_region = arguments.save_region.as_deref().map(SavedFile::open).transpose()?;
    // Neither is emptied until both are known to work.
    saved.iter().chain(&saved_region).try_for_each(SavedFile::empty)?;
    let is_interrupted = catch_signals().context("cannot catch Ctrl-C")?;
    Event::Ready(receiver.setup()).print(arguments.json)?;

    let mut sink = Sink { arguments, receiver, saved, totals: Totals::default(), drops: Drops::default() };
    sink.receive_until(&is_interrupted)?;
    let Sink { receiver, saved, totals, drops, .. } = sink;
    saved.map(SavedFile::finish).transpose()?;
    if let Some(mut file) = saved_region {
        receiver.read_region(|bytes| file.write(bytes))?;
        file.finish()?;
    }
    Event::Summary { totals: &totals, dropped: drops.totals() }.print(arguments.json)?;
    if let Some((wanted, arrived, noun)) = goal(arguments, &totals) {
        ensure!(arrived >= wanted, "only {arrived} of {} arrived", counted(wanted, noun));
    }
    let may_count_broken_message = arguments.bytes.is_some() && !arguments.saves_only_sends();
    ensure!(!may_count_broken_message || totals.failures == 0, "some of the bytes may be of a request that failed");
    Ok(())
}

/// How much is to arrive, how much has, and of what.
fn goal(arguments: &Arguments, totals: &Totals) -> Option<(u64, u64, &'static str)> {
    let messages = arguments.count.map(|count| (count.into(), totals.messages(), "message"));
    let arrived = if arguments.saves_only_sends() { totals.bytes_of_whole_sends } else { totals.bytes };
    messages.or(arguments.bytes.map(|bytes| (bytes.into(), arrived, "byte")))
}

/// The first signal asks for the summary. A second ends the process, in case its output is blocked.
fn catch_signals() -> std::io::Result<Arc<AtomicBool>> {
    let is_interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, is_interrupted.clone())?;
        signal_hook::flag::register(signal, is_interrupted.clone())?;
    }
    Ok(is_interrupted)
}

struct Sink<'a> {
    arguments: &'a Arguments,
    receiver: Receiver,
    saved: Option<SavedFile>,
    totals: Totals,
    drops: Drops,
}

impl Sink<'_> {
    fn receive_until(&mut self, is_interrupted: &AtomicBool) -> Result<()> {
        let (start, json) = (Instant::now(), self.arguments.json);
        let (mut reported, mut reported_at) = (self.totals.clone(), start);
        loop {
            let left = self.arguments.seconds.saturating_sub(start.elapsed());
            let has_all = goal(self.arguments, &self.totals).is_some_and(|(wanted, arrived, _)| arrived >= wanted);
            // One more turn takes what has been acknowledged meanwhile.
            let is_last = left.is_zero() || has_all || is_interrupted.load(Ordering::Relaxed);
            let failure = self.turn(if is_last { Duration::ZERO } else { left.min(LONGEST_WAIT) })?;
            let is_due = reported_at.elapsed() >= INTERVAL;
            if let Some(counters) = self.receiver.counters() {
                self.totals.packets = Some(counters.packets_received);
                let drops = self.drops.take(&counters, self.receiver.setup(), is_due || is_last);
                drops.into_iter().try_for_each(|drop| Event::Dropped(drop).print(json))?;
            }
            if let Some(cause) = failure {
                self.totals.failures += 1;
                Event::Failed { message: &cause, psn: self.arguments.psn.get() }.print(json)?;
            }
            if is_last {
                return Ok(());
            }
            if is_due {
                if self.totals != reported {
                    Event::Progress(&self.totals).print(json)?;
                }
                self.saved.as_mut().map(SavedFile::flush).transpose()?;
                (reported, reported_at) = (self.totals.clone(), Instant::now());
            }
        }
    }

    /// Returns why the queue pair failed, if it did.
    fn turn(&mut self, timeout: Duration) -> Result<Option<String>> {
        let Self { arguments, receiver, saved, totals, .. } = self;
        let failure = receiver.receive(timeout, &mut |arrival: Arrival<'_>| {
            *if arrival.sent.is_some() { &mut totals.sends } else { &mut totals.writes_with_immediate } += 1;
            totals.bytes_of_whole_sends += arrival.sent.map_or(0, <[u8]>::len) as u64;
            if let (Some(file), Some(bytes)) = (&mut *saved, arrival.sent) {
                file.write(bytes)?;
            }
            if totals.messages() <= arguments.limit.into() {
                Event::Message(Message::of(&arrival)).print(arguments.json)?;
            }
            Ok(())
        })?;
        totals.bytes = receiver.bytes();
        Ok(failure)
    }
}

struct SavedFile {
    file: BufWriter<File>,
    /// What to say if it fails.
    failure: String,
}

impl SavedFile {
    fn open(path: &Path) -> Result<Self> {
        let failure = format!("cannot write {path:?}");
        let file = File::options().write(true).create(true).truncate(false).open(path).context(failure.clone())?;
        Ok(Self { file: BufWriter::with_capacity(1 << 18, file), failure })
    }

    fn empty(&self) -> Result<()> {
        self.if_regular(|file| file.set_len(0))
    }

    /// A pipe or a device can be neither emptied nor synchronised.
    fn if_regular(&self, action: impl FnOnce(&File) -> std::io::Result<()>) -> Result<()> {
        let file = self.file.get_ref();
        let outcome = file.metadata().and_then(|kind| if kind.is_file() { action(file) } else { Ok(()) });
        outcome.with_context(|| self.failure.clone())
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).with_context(|| self.failure.clone())
    }

    fn flush(&mut self) -> Result<()> {
        self.file.flush().with_context(|| self.failure.clone())
    }

    /// Some file systems report a full disk only now.
    fn finish(mut self) -> Result<()> {
        self.flush()?;
        self.if_regular(File::sync_data)
    }
}

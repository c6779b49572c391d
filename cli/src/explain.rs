//! `verbcore explain`: the faults and the flows in a capture file.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::PathBuf;

use anyhow::{Context as _, Result};
use verbcore::types::Qpn;
use verbcore_cli::capture::{self, Error, Finding, FlowSummary, Note, Settings, Summary};

use crate::Usage;
use crate::stdio::{self, Output};
use crate::units::{counted, parse_count};

#[derive(clap::Args)]
pub struct Arguments {
    /// A pcap or pcapng file, or - for standard input
    file: PathBuf,
    /// Take every datagram on these UDP ports for RoCEv2, as on 4791. Elsewhere one must look like it
    #[arg(long, value_name = "PORT", value_delimiter = ',')]
    port: Vec<u16>,
    /// List this many faults of each code, and count the rest [default: 50, or 10k with --json]
    #[arg(long, value_name = "N", value_parser = parse_count)]
    limit: Option<u32>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let limit = arguments.limit.unwrap_or(if arguments.json { 10_000 } else { 50 }).into();
    let (input, name): (Box<dyn Read>, _) = if arguments.file.as_os_str() == "-" {
        if io::stdin().is_terminal() {
            return Err(Usage("standard input is a terminal; name a file, or pipe `tcpdump -w -` in".into()).into());
        }
        (Box::new(stdio::input()?), "standard input".into())
    } else {
        let name = format!("{:?}", arguments.file);
        (Box::new(File::open(&arguments.file).with_context(|| format!("cannot open {name}"))?), name)
    };
    let (settings, mut json) = (Settings { ports: arguments.port.clone(), limit }, JsonObject::default());
    let report = |finding: Finding| match arguments.json {
        true => json.add(&finding),
        false => writeln!(Output, "frame {}: {}: {}", finding.frame, finding.code, finding.message),
    };
    let written = match capture::explain(input, &settings, report) {
        Ok(summary) if arguments.json => json.finish(&summary),
        Ok(summary) => write_summary(&summary, limit),
        Err(Error::Report(error)) => Err(error),
        Err(error) => return Err(error).with_context(|| format!("cannot read {name}")),
    };
    written.context("cannot write the result")
}

/// The findings come first and one by one, so that none is kept in memory.
#[derive(Default)]
struct JsonObject {
    has_started: bool,
}

impl JsonObject {
    const START: &str = "{\"findings\":[";

    fn add(&mut self, finding: &Finding) -> io::Result<()> {
        let before = if std::mem::replace(&mut self.has_started, true) { "," } else { Self::START };
        write!(Output, "{before}{}", serde_json::to_string(finding)?)
    }

    fn finish(self, summary: &Summary) -> io::Result<()> {
        let (before, object) = (if self.has_started { "" } else { Self::START }, serde_json::to_string(summary)?);
        writeln!(Output, "{before}],{}", &object[1..])
    }
}

fn write_summary(summary: &Summary, limit: u64) -> io::Result<()> {
    let Summary { frames, packets, faults, skipped, notes, flows } = summary;
    if !faults.is_empty() {
        writeln!(Output)?;
    }
    flows.iter().take(limit as usize).try_for_each(write_flow)?;
    if let Some(more @ 1..) = (flows.len() as u64).checked_sub(limit) {
        writeln!(Output, "and {}; raise --limit to list them", counted(more, "more flow"))?;
    }
    for note in notes {
        let more = if note.count > 1 { format!(" and {} more", note.count - 1) } else { String::new() };
        writeln!(Output, "note: frame {}{more}: {}", note.frame, note.message)?;
    }
    if *packets == 0 {
        skipped.iter().try_for_each(|(what, count)| writeln!(Output, "skipped {} {what}", counted(*count, "frame")))?;
    }
    let by_code: Vec<_> = faults.iter().map(|(code, count)| format!("{count} {code}")).collect();
    let verdict = match faults.values().max() {
        None if *packets == 0 => "nothing to check".into(),
        None if notes.iter().any(Note::needs_verbcore_ends) => "no faults if both ends are verbcore".into(),
        None => "no faults".into(),
        Some(most) if *most > limit => format!("{}; raise --limit to list more than {limit} each", by_code.join(", ")),
        Some(_) => by_code.join(", "),
    };
    writeln!(Output, "{} in {}: {verdict}", counted(*packets, "RoCEv2 packet"), counted(*frames, "frame"))
}

fn write_flow(flow: &FlowSummary) -> io::Result<()> {
    let traffic = &flow.traffic;
    let counts = [
        (flow.packets, "packet"),
        (traffic.bytes, "byte"),
        (traffic.sends, if flow.qpn == Qpn::MANAGEMENT.get() { "CM message" } else { "SEND" }),
        (traffic.writes, "WRITE"),
        (traffic.reads, "READ"),
        (traffic.read_responses, "READ response"),
        (traffic.atomics, "atomic"),
        (traffic.acks, "ACK"),
        (traffic.naks, "NAK"),
        (traffic.rnr_naks, "RNR NAK"),
        (traffic.cnps, "CNP"),
        (traffic.retransmits, "retransmit"),
        (flow.faults, "fault"),
    ];
    let counts = counts.into_iter().filter(|(count, _)| *count > 0).map(|(count, noun)| counted(count, noun));
    let facts = flow.transport.clone().into_iter().chain(flow.mtu.map(|mtu| format!("MTU {mtu}")));
    let FlowSummary { source, destination, first_frame, last_frame, .. } = flow;
    let (qpn, facts) = (Qpn::new(flow.qpn), facts.chain(counts).collect::<Vec<_>>().join(", "));
    writeln!(Output, "{source} > {destination} QP {qpn}, frames {first_frame}-{last_frame}: {facts}")
}

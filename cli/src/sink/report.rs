//! What the sink prints, as text or as JSON.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Write;
use std::net::IpAddr;

use anyhow::{Context as _, Result};
use serde::Serialize;
use verbcore::types::Qpn;

use super::drops::Dropped;
use super::receiver::Arrival;
use crate::stdio::Output;
use crate::units::counted;

const SHOWN_BYTES: usize = 16;

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "lowercase")]
pub enum Event<'a> {
    Ready(&'a Setup),
    Message(Message),
    Dropped(Dropped),
    Failed {
        message: &'a str,
        psn: u32,
    },
    Progress(&'a Totals),
    Summary {
        #[serde(flatten)]
        totals: &'a Totals,
        dropped: Option<&'a BTreeMap<&'static str, u64>>,
    },
}

/// What the sink expects, and what the sender must be told.
#[derive(Serialize)]
pub struct Setup {
    pub transport: String,
    pub mtu: u32,
    pub peer: IpAddr,
    pub peer_qpn: u32,
    pub psn: u32,
    pub ip: IpAddr,
    pub udp_port: u16,
    pub qpn: u32,
    pub rkey: u32,
    pub address: u64,
    pub size: u32,
    pub receive_size: u32,
}

#[derive(Serialize)]
pub struct Message {
    op: &'static str,
    length: u32,
    immediate: Option<u32>,
    /// A SEND's first bytes, in hexadecimal.
    start: Option<String>,
}

impl Message {
    pub fn of(arrival: &Arrival<'_>) -> Self {
        let start =
            arrival.sent.map(|bytes| bytes.iter().take(SHOWN_BYTES).map(|byte| format!("{byte:02x}")).collect());
        let op = if start.is_some() { "send" } else { "write" };
        Self { op, length: arrival.length, immediate: arrival.immediate, start }
    }
}

#[derive(Clone, Default, PartialEq, Serialize)]
pub struct Totals {
    /// Dropped ones too.
    pub packets: Option<u64>,
    pub bytes: u64,
    #[serde(skip)]
    pub bytes_of_whole_sends: u64,
    pub sends: u64,
    pub writes_with_immediate: u64,
    pub failures: u64,
}

impl Totals {
    pub fn messages(&self) -> u64 {
        self.sends + self.writes_with_immediate
    }
}

impl Event<'_> {
    pub fn print(&self, as_json: bool) -> Result<()> {
        let line = if as_json { serde_json::to_string(self)? } else { self.to_string() };
        writeln!(Output, "{line}").context("cannot write the report")
    }
}

impl fmt::Display for Event<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ready(setup) => setup.fmt(f),
            Self::Message(Message { op, length, immediate, start }) => {
                write!(f, "{} of {}", op.to_uppercase(), counted((*length).into(), "byte"))?;
                immediate.map_or(Ok(()), |immediate| write!(f, ", immediate {immediate:#010x}"))?;
                let more = if *length as usize > SHOWN_BYTES { "..." } else { "" };
                start.iter().filter(|_| *length > 0).try_for_each(|start| write!(f, ": {start}{more}"))
            }
            Self::Dropped(Dropped { count, message, .. }) => {
                write!(f, "dropped {} that {message}", counted(*count, "packet"))
            }
            Self::Failed { message, psn } => {
                write!(f, "the queue pair failed: {message}. It expects PSN {psn} again, with the same QPN and rkey")
            }
            Self::Progress(totals) => write!(f, "so far: {totals}"),
            Self::Summary { totals, dropped: None } => {
                write!(f, "in all: {totals}; this device shows neither drops nor plain WRITEs")
            }
            Self::Summary { totals, dropped: Some(dropped) } => {
                write!(f, "in all: {totals}; {} dropped", counted(dropped.values().sum(), "packet"))
            }
        }
    }
}

impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { transport, mtu, peer, psn, ip, udp_port, qpn, rkey, address, size, .. } = self;
        writeln!(f, "{transport} from {peer} QP {}, first PSN {psn}, MTU {mtu}. Send to:", Qpn::new(self.peer_qpn))?;
        writeln!(f, "  IP       {ip}, UDP port {udp_port}")?;
        writeln!(f, "  QPN      {} ({qpn})", Qpn::new(*qpn))?;
        writeln!(f, "  rkey     {rkey:#010x}")?;
        write!(f, "  address  {address:#x}, for {size} bytes")
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.packets.map_or(Ok(()), |packets| write!(f, "{}, ", counted(packets, "packet")))?;
        let (sends, writes) = (counted(self.sends, "SEND"), counted(self.writes_with_immediate, "WRITE"));
        write!(f, "{}, {sends}, {writes} with immediate data", counted(self.bytes, "byte"))?;
        if self.failures > 0 { write!(f, ", {}", counted(self.failures, "failure")) } else { Ok(()) }
    }
}

//! One port, as NCCL sees it.

use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Mutex;

use verbcore::types::{GidSlot, LinkRate};
use verbcore::{Context, Device, DeviceChoice, Options, PortInfo};

use super::variables::Item;
use crate::failure::{Failure, Result};
use crate::nic::{Abilities, Settings, SharedNic, Wishes};
use crate::pairing::SharedServer;
use crate::sync::lock;

/// In Mbit/s. NCCL assumes the same of a socket whose speed it cannot read.
const UNKNOWN_SPEED: u32 = 10_000;

pub struct Adapter {
    pub name: &'static CStr,
    pub pci_path: Option<&'static CStr>,
    pub guid: u64,
    pub port: u8,
    /// In Mbit/s.
    pub speed: u32,
    pub rail: Option<i16>,
    pub plane: Option<i16>,
    pub nic: SharedNic,
    pub(super) server: SharedServer,
}

/// A port that the variables have chosen.
pub(super) struct Candidate {
    pub port: PortInfo,
    pub item: Item,
    /// They open this port and no other.
    pub options: Options,
    /// The GID that the policy prefers.
    pub source: GidSlot,
}

impl Adapter {
    /// Opens the port for a moment, to find what it can do. `partition` is a slot of its P_Key table.
    pub(super) fn probe(candidate: &Candidate, partition: Option<u16>, wishes: Wishes) -> Result<Self> {
        let Candidate { port, item, options, source } = candidate;
        let (mut options, mut context) = (options.clone(), open_without_capture(options)?);
        // A handshake would put these in place of a connection's zeros.
        let mut connect = std::mem::take(&mut options.connect);
        if let Some(slot) = partition {
            let empty = || Failure::argument(format_args!("NCCL_IB_PKEY is {slot}, and that slot has no partition"));
            connect.pkey = context.pkey(port.number, slot)?.ok_or_else(empty)?;
        }
        let abilities = Abilities::probe(&mut context, (port.number, *source), &connect, wishes)?;
        let folder = matches!(options.device, DeviceChoice::Named(_))
            .then(|| Path::new("/sys/class/infiniband").join(port.device.as_str()));
        let device = folder.and_then(|folder| folder.join("device").canonicalize().ok());
        Ok(Self {
            name: for_good(name(port.device.as_str(), port.number.0).as_bytes()),
            pci_path: device.map(|path| for_good(path.as_os_str().as_bytes())),
            // NCCL takes ports with one GUID and one number for the same.
            guid: port.node_guid.unwrap_or_else(|| crc32fast::hash(port.device.as_str().as_bytes()).into()),
            port: port.number.0,
            speed: port.rate.map_or(UNKNOWN_SPEED, LinkRate::megabits),
            rail: item.rail,
            plane: item.plane,
            nic: SharedNic::new(Settings { options, connect, abilities }),
            server: SharedServer::default(),
        })
    }
}

fn open_without_capture(options: &Options) -> Result<Context> {
    let mut options = options.clone();
    options.pcap = None;
    Ok(Context::open(&options)?)
}

/// NCCL's topology has one node for each name, so a second port under its device's name would hide the first.
pub(super) fn name(device: &str, port: u8) -> String {
    if port == 1 { device.into() } else { format!("{device}:{port}") }
}

/// NCCL keeps these pointers and never says for how long. Each text is stored once.
fn for_good(text: &[u8]) -> &'static CStr {
    static TEXTS: Mutex<Vec<&'static CStr>> = Mutex::new(Vec::new());
    let mut texts = lock(&TEXTS);
    texts.iter().copied().find(|known| known.to_bytes() == text).unwrap_or_else(|| {
        let new = Box::leak(CString::new(text).unwrap_or_default().into_boxed_c_str());
        texts.push(new);
        new
    })
}

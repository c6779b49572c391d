//! The output of `ibv_devinfo -v`: `key: value` lines for each device, then for each of its ports.

use std::net::Ipv6Addr;

use verbcore_core::types::{GidEntry, Lid, LinkLayer, Mtu, Name, PortNumber, PortState, RoceVersion};

use super::json::parse_guid;
use super::ports::{FULL_GID_LENGTH, Ports, add_entry};
use super::{Flaw, Port, paste};

pub(super) fn find(text: &str, doubts: &mut Vec<Flaw>) -> Result<Option<Ports>, Flaw> {
    let mut found: Option<Ports> = None;
    let mut device: Option<Device> = None;
    for (number, line) in paste::lines(text) {
        let (key, value) = line.split_once(':').map_or((line, ""), |(key, value)| (key, value.trim_start()));
        let port = device.as_mut().and_then(Device::open_port);
        if let Some(index) = gid_index(line, key, port.is_some()).filter(|_| !is_prose(value)) {
            let orphan = || Flaw::cut_short(number, "this GID has no hca_id and port lines above it");
            port.ok_or_else(orphan)?.add_gid(number, index, value)?;
        } else if key == "hca_id" {
            if let Some(previous) = device.replace(Device::new(number, value)) {
                previous.finish(&mut found, doubts)?;
            }
        } else if let Some(device) = &mut device {
            device.set(number, key, value.split(' ').next().unwrap_or_default());
        }
    }
    let Some(last) = device else { return Ok(found) };
    if found.is_some() && last.ports.is_empty() {
        return Err(last.lacks_ports());
    }
    if let Some(port) = last.ports.last().filter(|port| last.is_verbose && port.port.gids.is_empty()) {
        doubts.push(Flaw::new(port.last_line, "the text ends before any GID of this port, so it may be cut short"));
    }
    last.finish(&mut found, doubts)?;
    Ok(found)
}

/// The text between the brackets of `GID[  3]:`, or of a line that ends before that is complete.
fn gid_index<'a>(line: &'a str, key: &'a str, in_port: bool) -> Option<&'a str> {
    if in_port && "GID[".starts_with(line) {
        return Some("");
    }
    let index = key.strip_prefix("GID[")?.trim_end_matches(']').trim();
    index.chars().all(|c| c.is_ascii_digit()).then_some(index)
}

/// Whether it starts with a word that is no part of an address.
fn is_prose(value: &str) -> bool {
    value.split(' ').next().is_some_and(|word| !word.contains(':') && !word.chars().all(|c| c.is_ascii_hexdigit()))
}

struct Device {
    name: Name,
    first_line: usize,
    last_line: usize,
    node_guid: Option<u64>,
    /// Set if the transport decides it. RoCE's transport is called InfiniBand, so that one does not.
    link_layer: Option<LinkLayer>,
    port_count: Option<usize>,
    is_verbose: bool,
    ports: Vec<Section>,
    past_last_port: bool,
}

/// The lines about one port.
struct Section {
    port: Port,
    first_line: usize,
    last_line: usize,
    link_layer: Option<Name>,
    /// Whether the text reaches the place where the GIDs are printed.
    is_whole: bool,
    first_untyped_gid: Option<usize>,
    first_short_untyped_gid: Option<usize>,
}

impl Device {
    fn new(line: usize, name: &str) -> Self {
        Self {
            name: Name::new(name.split(' ').next().unwrap_or_default()),
            first_line: line,
            last_line: line,
            node_guid: None,
            link_layer: None,
            port_count: None,
            is_verbose: false,
            ports: Vec::new(),
            past_last_port: false,
        }
    }

    fn open_port(&mut self) -> Option<&mut Section> {
        self.ports.last_mut().filter(|_| !self.past_last_port)
    }

    fn set(&mut self, line: usize, key: &str, value: &str) {
        self.is_verbose |= matches!(key, "max_mr_size" | "max_qp" | "max_msg_sz" | "gid_tbl_len");
        if let ("port", Ok(number)) = (key, value.parse()) {
            // Prose below the output may say "port: 1" too.
            self.past_last_port = self.port_count.is_some_and(|count| self.ports.len() >= count);
            if !self.past_last_port {
                self.ports.push(Section::new(line, self.name.clone(), PortNumber(number)));
            }
        } else if let Some(section) = self.ports.last_mut() {
            section.set(line, key, value);
        } else {
            match (key, value) {
                ("transport", "iWARP") => self.link_layer = Some(LinkLayer::Iwarp),
                ("transport", "Thunderbolt") => self.link_layer = Some(LinkLayer::Thunderbolt),
                ("node_guid", _) => self.node_guid = parse_guid(value).filter(|&guid| guid != 0),
                ("phys_port_cnt", _) => self.port_count = value.parse().ok(),
                _ => {}
            }
            self.last_line = line;
        }
    }

    fn lacks_ports(&self) -> Flaw {
        let line = self.ports.last().map_or(self.last_line, |section| section.last_line);
        Flaw::cut_short(line, format!("{} ends before all its ports are listed", self.name))
    }

    fn finish(self, found: &mut Option<Ports>, doubts: &mut Vec<Flaw>) -> Result<(), Flaw> {
        // Without -v there is no table, and the file may hold one further on.
        if !self.is_verbose && self.ports.iter().all(|section| section.port.gids.is_empty()) {
            return Ok(());
        }
        if self.ports.len() < self.port_count.unwrap_or(1) {
            return Err(self.lacks_ports());
        }
        let ports = found.get_or_insert_with(|| Ports::new(self.first_line));
        for section in self.ports {
            if !section.is_whole {
                return Err(Flaw::cut_short(section.last_line, format!("{} ends before its GIDs", self.name)));
            }
            let Some(link_layer) = self.link_layer.or(section.link_layer()) else {
                let doubt = format!("{} is left out: its link_layer is missing or unknown", self.name);
                doubts.push(Flaw::new(section.first_line, doubt));
                continue;
            };
            let line = section.first_line;
            let mut port = section.finish(link_layer)?;
            port.node_guid = self.node_guid;
            ports.add(port).map_err(|sign| Flaw::ambiguous(line, sign))?;
        }
        Ok(())
    }
}

impl Section {
    fn new(line: usize, device: Name, number: PortNumber) -> Self {
        Self {
            port: Port::new(device, number, LinkLayer::Ethernet, Vec::new()),
            first_line: line,
            last_line: line,
            link_layer: None,
            is_whole: false,
            first_untyped_gid: None,
            first_short_untyped_gid: None,
        }
    }

    fn set(&mut self, line: usize, key: &str, value: &str) {
        // The GIDs come last, so what follows them is someone's prose.
        if !self.port.gids.is_empty() {
            return;
        }
        match (key, value) {
            ("state", "PORT_ACTIVE" | "PORT_ACTIVE_DEFER") => self.port.state = PortState::Active,
            ("state", "PORT_INIT") => self.port.state = PortState::Init,
            ("state", "PORT_ARMED") => self.port.state = PortState::Armed,
            ("state", _) => self.port.state = PortState::Down,
            ("active_mtu", _) => self.port.mtu = value.parse().ok().and_then(Mtu::from_bytes),
            ("port_lid", _) => self.port.lid = value.parse().ok().map(Lid),
            ("link_layer", _) => self.link_layer = Some(Name::new(value)),
            ("active_speed" | "phys_state", _) => self.is_whole = true,
            _ if self.is_whole => return,
            _ => {}
        }
        self.last_line = line;
    }

    fn add_gid(&mut self, line: usize, index: &str, value: &str) -> Result<(), Flaw> {
        let (gid, kind) = value.split_once(',').map_or((value, None), |(gid, kind)| (gid, Some(kind)));
        let gid = gid.split(' ').next().unwrap_or_default();
        let address: Ipv6Addr = gid.parse().map_err(|_| Flaw::cut_short(line, "the GID is not valid"))?;
        let words = kind.map(|kind| kind.split_whitespace().take(2).collect::<Vec<_>>());
        let version = match words.as_deref() {
            None => None,
            Some(["RoCE" | "IB/RoCE", "v1"]) => Some(RoceVersion::V1),
            Some(["RoCE", "v2"]) => Some(RoceVersion::V2),
            Some(_) => return Err(Flaw::cut_short(line, "the GID's type is neither RoCE v1 nor RoCE v2")),
        };
        if version.is_none() {
            self.first_untyped_gid.get_or_insert(line);
            if gid.len() != FULL_GID_LENGTH {
                if !gid.contains("::") {
                    return Err(Flaw::cut_short(line, "the GID lacks digits"));
                }
                self.first_short_untyped_gid.get_or_insert(line);
            }
        }
        if index.is_empty() {
            return Err(Flaw::cut_short(line, "the GID has no index"));
        }
        (self.is_whole, self.last_line) = (true, line);
        // A queue pair cannot name a slot above 255.
        let Ok(index) = index.parse() else { return Ok(()) };
        let mut entry = GidEntry::new(index, address.into());
        entry.version = version;
        add_entry(&mut self.port.gids, entry).map_err(|sign| Flaw::ambiguous(line, sign))
    }

    fn has_types(&self) -> bool {
        self.port.gids.iter().any(|entry| entry.version.is_some())
    }

    fn link_layer(&self) -> Option<LinkLayer> {
        match self.link_layer.as_ref().map(Name::as_str) {
            Some("Ethernet") => Some(LinkLayer::Ethernet),
            Some("InfiniBand" | "IB") => Some(LinkLayer::InfiniBand),
            Some("Thunderbolt") => Some(LinkLayer::Thunderbolt),
            _ => self.has_types().then_some(LinkLayer::Ethernet),
        }
    }

    fn finish(mut self, link_layer: LinkLayer) -> Result<Port, Flaw> {
        if link_layer == LinkLayer::Ethernet {
            // Versions that print no type print every digit, and the others print a type on every line.
            let cut = self.first_untyped_gid.filter(|_| self.has_types()).or(self.first_short_untyped_gid);
            if let Some(line) = cut {
                return Err(Flaw::cut_short(line, "the GID lacks its type, RoCE v1 or RoCE v2"));
            }
        } else {
            self.port.gids.iter_mut().for_each(|entry| entry.version = None);
        }
        self.port.link_layer = link_layer;
        Ok(self.port)
    }
}

//! The output of `ibv_devinfo -v`: `key: value` lines for each device, then for each of its ports.

use std::collections::BTreeSet;
use std::net::Ipv6Addr;

use verbcore::types::{GidEntry, Lid, LinkLayer, Mtu, Name, PortNumber, PortState, RoceVersion};

use super::json::parse_guid;
use super::ports::{FULL_GID_LENGTH, Ports, add_entry};
use super::{Flaw, Notes, Port, paste};

pub(super) fn find(text: &str, notes: &mut Notes) -> Result<Option<Ports>, Flaw> {
    let mut found: Option<Ports> = None;
    let mut device: Option<Device> = None;
    let mut models_with_twins = BTreeSet::new();
    let mut lines = paste::lines(text).peekable();
    let mut previous_line = 0;
    while let Some((number, line)) = lines.next() {
        let next = lines.peek().map_or("", |&(_, next)| next);
        let (next_is_gid, next_is_device) = (next.starts_with("GID["), next.starts_with("hca_id:"));
        let (key, value) = line.split_once(':').map_or((line, ""), |(key, value)| (key, value.trim_start()));
        let port = device.as_mut().and_then(Device::open_port);
        let adjoins = port.as_ref().is_some_and(|port| port.gid_line.is_none_or(|last| last == previous_line));
        let index = gid_index(line, key, port.is_some());
        previous_line = number;

        let (has_type, tail) = after_gid(value);
        let is_ellipsis = match index {
            Some(_) => paste::is_ellipsis(value) || paste::is_ellipsis(tail),
            None => paste::is_ellipsis(line) || next_is_gid && line.starts_with(['.', '…']),
        };
        if is_ellipsis {
            if let Some(port) = port.filter(|_| adjoins || next_is_gid) {
                if port.gid_line.is_some() || index.is_some() {
                    return Err(elided(number));
                }
                port.ellipsis = Some(number);
            }
        } else if let Some(index) = index.filter(|_| !is_prose(value)) {
            // A line with words after it is a row only where the table has room for one.
            let is_inside = adjoins && (paste::is_remark(tail) || next_is_gid || next_is_device);
            match port {
                Some(port) if tail.is_empty() || is_inside && port.could_go_on_with(index, has_type) => {
                    port.add_gid(number, index, value)?;
                }
                _ if !tail.is_empty() => notes.prose(number),
                _ => {
                    let orphan = Flaw::cut_short(number, "this GID has no hca_id and port lines above it");
                    // The end of one device runs into the next, so the top of the table is missing.
                    if next_is_device {
                        return Err(orphan);
                    }
                    if !next_is_gid {
                        notes.failed_starts.push(orphan);
                    }
                }
            }
        } else if let Some(name) = device_name(line, next) {
            if let Some(previous) = device.replace(Device::new(number, name)) {
                notes.doubts.extend(previous.lone_v1_lines().map(lacks_twin));
                models_with_twins.extend(previous.model.filter(|_| previous.shows_twins()));
                previous.finish(&mut found, &mut notes.doubts)?;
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
        notes
            .doubts
            .push(Flaw::new(port.last_line, "the text ends before any GID of this port, so it may be cut short"));
    }
    // Every mlx5 card lists each address as v1 and as v2. Older cards may have only v1.
    let has_twins = last.shows_twins()
        || last.name.as_str().starts_with("mlx5_")
        || last.model.is_some_and(|model| models_with_twins.contains(&model));
    let cut = last.ports.last().and_then(Section::lone_v1_line).filter(|_| has_twins);
    notes.doubts.extend(last.lone_v1_lines().map(lacks_twin));
    last.finish(&mut found, &mut notes.doubts)?;
    cut.map_or(Ok(found), |line| Err(Flaw::cut_short(line, "it ends on a RoCE v1 GID, before its RoCE v2 twin")))
}

fn elided(line: usize) -> Flaw {
    Flaw::cut_short(line, "GIDs are left out here")
}

fn lacks_twin(line: usize) -> Flaw {
    Flaw::new(line, "the port ends on a RoCE v1 GID with no RoCE v2 twin, so it may be cut short")
}

/// The name on a device's first line. With other words on that line, only the next tells it from prose.
fn device_name<'a>(line: &'a str, next: &str) -> Option<&'a str> {
    let (before, name) = line.split_once("hca_id:").or((line == "hca_id").then_some(("", "")))?;
    let name = name.trim_start();
    let fields = ["transport:", "fw_ver:", "node_guid:", "phys_port_cnt:", "port:"];
    (before.is_empty() && !name.contains(' ') || fields.iter().any(|field| next.starts_with(field))).then_some(name)
}

/// Whether a type follows the address, and what follows both. What may be a cut type does not count.
fn after_gid(value: &str) -> (bool, &str) {
    let rest = value.trim_start_matches(|c| c != ' ' && c != ',').trim_start_matches([' ', ',']);
    let (word, after_word) = rest.split_once(' ').unwrap_or((rest, ""));
    if ["RoCE", "IB/RoCE"].iter().any(|kind| kind.starts_with(word)) {
        (!word.is_empty(), after_word.trim_start().trim_start_matches(|c| c != ' ').trim_start())
    } else {
        (false, rest)
    }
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
    model: Option<u32>,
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
    /// The last line with a GID.
    gid_line: Option<usize>,
    /// An ellipsis above the GIDs, which may stand for the first of them.
    ellipsis: Option<usize>,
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
            model: None,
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
                ("vendor_part_id", _) => self.model = value.parse().ok(),
                ("phys_port_cnt", _) => self.port_count = value.parse().ok(),
                _ => {}
            }
            self.last_line = line;
        }
    }

    fn shows_twins(&self) -> bool {
        self.ports.iter().any(|section| section.port.gids.iter().any(|entry| section.is_v1_with_twin(entry)))
    }

    fn lone_v1_lines(&self) -> impl Iterator<Item = usize> {
        self.ports.iter().filter_map(Section::lone_v1_line)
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
            if let Some(line) = section.ellipsis {
                return Err(elided(line));
            }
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
            gid_line: None,
            ellipsis: None,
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
            ("active_speed" | "phys_state", _) => (self.is_whole, self.ellipsis) = (true, None),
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
        if let Some(ellipsis) = self.ellipsis.take().filter(|_| index != "0") {
            return Err(elided(ellipsis));
        }
        (self.is_whole, self.last_line, self.gid_line) = (true, line, Some(line));
        // A queue pair cannot name a slot above 255.
        let Ok(index) = index.parse() else { return Ok(()) };
        let mut entry = GidEntry::new(index, address.into());
        entry.slot.version = version;
        add_entry(&mut self.port.gids, entry).map_err(|sign| Flaw::ambiguous(line, sign))
    }

    fn could_go_on_with(&self, index: &str, has_type: bool) -> bool {
        self.port.gids.last().is_none_or(|last| {
            has_type == self.has_types() && index.parse::<u32>().is_ok_and(|index| index > last.slot.index.into())
        })
    }

    fn is_v1_with_twin(&self, entry: &GidEntry) -> bool {
        let is_twin =
            |other: &GidEntry| other.slot.version == Some(RoceVersion::V2) && other.slot.gid == entry.slot.gid;
        entry.slot.version == Some(RoceVersion::V1) && self.port.gids.iter().any(is_twin)
    }

    /// The last line, if it is a v1 entry with no v2 twin. Slot 255's twin would not have been kept.
    fn lone_v1_line(&self) -> Option<usize> {
        let last = self.port.gids.last().filter(|last| last.slot.index < u8::MAX)?;
        let is_lone = last.slot.version == Some(RoceVersion::V1) && !self.is_v1_with_twin(last);
        self.gid_line.filter(|_| is_lone && self.link_layer() == Some(LinkLayer::Ethernet))
    }

    fn has_types(&self) -> bool {
        self.port.gids.iter().any(|entry| entry.slot.version.is_some())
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
            self.port.gids.iter_mut().for_each(|entry| entry.slot.version = None);
        }
        self.port.link_layer = link_layer;
        Ok(self.port)
    }
}

//! The output of `show_gids`: a heading, a row for each GID, and a count of the rows.

use std::net::{Ipv4Addr, Ipv6Addr};

use verbcore::types::{Gid, GidEntry, LinkLayer, Name, PortNumber, RoceVersion};

use super::ports::{FULL_GID_LENGTH, Ports, add_entry};
use super::{Flaw, Notes, paste};

pub(super) fn find(text: &str, notes: &mut Notes) -> Result<Option<Ports>, Flaw> {
    let mut whole: Option<Ports> = None;
    let mut open: Option<Table> = None;
    for (number, line) in paste::lines(text) {
        // Bars are the cell borders of a Markdown table. No row has as many words as are taken.
        let words: Vec<&str> = line.split([' ', '|']).filter(|word| !word.is_empty()).take(10).collect();
        if is_heading(&words) {
            if let Some(table) = open.replace(Table::new(number, true)).filter(|table| table.has_heading) {
                table.abandon(notes)?;
            }
        } else if let Some(count) = line.strip_prefix("n_gids_found=") {
            if let Some(table) = open.take() {
                whole = Some(Ports::keep_one(whole, table.close(number, count)?)?);
            }
        } else if let Some(row) = Row::recognise(&words) {
            let is_in_table = open.as_ref().is_some_and(|table| table.has_heading || row.columns().is_ok());
            if row.is_followed_by_words() && !is_in_table {
                notes.prose(number);
            } else {
                open.get_or_insert_with(|| Table::new(number, false)).add(number, &row)?;
            }
        } else if let Some(table) = open.as_mut().filter(|_| !is_harmless(line)) {
            table.first_stray_line.get_or_insert(number);
        }
    }
    match (whole, open) {
        (whole, Some(table)) if table.has_heading || table.damage.is_some() => table.abandon(notes).map(|()| whole),
        // Prose after the table may quote a row of it.
        (Some(whole), Some(quoted)) => whole.merge(quoted.finish()?).map(Some),
        (None, Some(rows)) => {
            let doubt = "these rows have no heading and no count, so the host may have better GIDs than they show";
            notes.doubts.push(Flaw::new(rows.ports.line, doubt));
            rows.finish().map(Some)
        }
        (whole, None) => Ok(whole),
    }
}

/// A prompt may come before the heading, but a sentence does not go on after it.
fn is_heading(words: &[&str]) -> bool {
    let start = words.windows(4).position(|words| words == ["DEV", "PORT", "INDEX", "GID"]);
    start.is_some_and(|start| {
        let is_column = |word: &&str| ["IPv4", "VER", "DEV"].iter().any(|column| column.starts_with(word));
        words.get(start + 4).is_none_or(|word| is_column(word) || paste::is_remark(word))
    })
}

/// The rule under the heading, or the script's complaint about a slot that it cannot read.
fn is_harmless(line: &str) -> bool {
    line.chars().all(|c| "-|: ".contains(c)) || line.starts_with("cat:") || line.contains("show_gids:")
}

struct Row<'a> {
    device: &'a str,
    port: PortNumber,
    index: u32,
    gid: &'a str,
    rest: &'a [&'a str],
}

impl<'a> Row<'a> {
    /// A name, two numbers and the start of a GID.
    fn recognise(words: &'a [&'a str]) -> Option<Self> {
        let [device, port, index, gid, rest @ ..] = words else { return None };
        let starts_like_gid = gid.split_once(':').is_some_and(|(group, _)| matches!(group.len(), 0 | 4));
        let (port, index) = (PortNumber(port.parse().ok()?), index.parse().ok()?);
        starts_like_gid.then_some(Self { device, port, index, gid, rest })
    }

    /// Whether it goes on past its columns, with no mark of a remark.
    fn is_followed_by_words(&self) -> bool {
        let is_ipv4 = |word: &str| word.chars().all(|c| c.is_ascii_digit() || c == '.');
        let mut words = self.rest.iter().take_while(|word| !paste::is_remark(word)).skip_while(|word| is_ipv4(word));
        match words.next().copied() {
            Some("v" | "v1" | "v2" | "V" | "V1" | "V2") => words.nth(1).is_some(),
            word => word.is_some(),
        }
    }

    /// Empty columns vanish when tabs become spaces, so each is known by its looks.
    fn columns(&self) -> Result<(Gid, Option<RoceVersion>, Option<Name>), &'static str> {
        let address: Ipv6Addr = self.gid.parse().map_err(|_| "the GID is not valid")?;
        let mut rest = self.rest;
        if let Some(ipv4) = rest.first().and_then(|word| word.parse::<Ipv4Addr>().ok()) {
            if ipv4.to_bits() != address.to_bits() as u32 {
                return Err("the IPv4 address is not the one in the GID");
            }
            rest = &rest[1..];
        }
        let version = match rest.first().copied() {
            Some("v1" | "V1") => Some(RoceVersion::V1),
            Some("v2" | "V2") => Some(RoceVersion::V2),
            _ => None,
        };
        match (version, rest) {
            (None, []) if self.gid.len() == FULL_GID_LENGTH => Ok((address.into(), None, None)),
            (None, _) => Err("the row lacks its version, v1 or v2"),
            // Whatever follows the interface is the writer's remark.
            (_, rest) => Ok((
                address.into(),
                version,
                rest.get(1).filter(|word| !paste::is_remark(word)).map(|word| Name::new(word)),
            )),
        }
    }
}

struct Table {
    ports: Ports,
    has_heading: bool,
    rows: usize,
    last_line: usize,
    first_stray_line: Option<usize>,
    first_row_without_version: Option<usize>,
    has_versions: bool,
    /// The first row that cannot be read.
    damage: Option<Flaw>,
}

impl Table {
    fn new(line: usize, has_heading: bool) -> Self {
        Self {
            ports: Ports::new(line),
            has_heading,
            rows: 0,
            last_line: line,
            first_stray_line: None,
            first_row_without_version: None,
            has_versions: false,
            damage: None,
        }
    }

    fn add(&mut self, line: usize, row: &Row<'_>) -> Result<(), Flaw> {
        let (gid, version, interface) = match row.columns() {
            Ok(columns) => columns,
            Err(sign) => {
                self.damage.get_or_insert_with(|| Flaw::cut_short(line, sign));
                return Ok(());
            }
        };
        (self.rows, self.last_line) = (self.rows + 1, line);
        self.has_versions |= version.is_some();
        if version.is_none() {
            self.first_row_without_version.get_or_insert(line);
        }
        // A queue pair cannot name a slot above 255.
        let Ok(index) = u8::try_from(row.index) else { return Ok(()) };
        let mut entry = GidEntry::new(index, gid);
        (entry.slot.version, entry.interface) = (version, interface);
        let port = self.ports.port(Name::new(row.device), row.port);
        add_entry(&mut port.gids, entry).map_err(|sign| Flaw::ambiguous(line, sign))
    }

    /// Gives up on a table with no count. It takes a heading and a good row to be sure that it was one.
    fn abandon(mut self, notes: &mut Notes) -> Result<(), Flaw> {
        let flaw = self.damage.take().unwrap_or_else(|| self.lacks_count());
        if self.has_heading && self.rows > 0 {
            return Err(flaw);
        }
        notes.failed_starts.push(flaw);
        Ok(())
    }

    fn lacks_count(&self) -> Flaw {
        let message = format!(
            "the table is cut short: it ends without its n_gids_found line; save the whole output again, or if no \
             row is missing, add the line n_gids_found={}",
            self.rows
        );
        let broken_row = self.first_stray_line.filter(|&line| line == self.last_line + 1);
        Flaw::new(broken_row.unwrap_or(self.last_line), message)
    }

    fn close(self, line: usize, count: &str) -> Result<Ports, Flaw> {
        if let Some(damage) = self.damage {
            return Err(damage);
        }
        if let Some(stray) = self.first_stray_line.filter(|_| self.has_heading) {
            return Err(Flaw::cut_short(stray, "this is not a whole row, so lines may be wrapped or left out"));
        }
        if count.split(' ').next().and_then(|count| count.parse().ok()) != Some(self.rows) {
            return Err(Flaw::cut_short(line, format!("n_gids_found does not match the {} rows above", self.rows)));
        }
        self.finish()
    }

    fn finish(mut self) -> Result<Ports, Flaw> {
        if let Some(line) = self.first_row_without_version.filter(|_| self.has_versions) {
            return Err(Flaw::cut_short(line, "the row lacks its version, v1 or v2"));
        }
        // The script prints no link layer, and marks InfiniBand rows as v1 with no interface.
        let could_be_infiniband = |entry: &GidEntry| {
            entry.slot.version != Some(RoceVersion::V2) && entry.interface.is_none() && !entry.slot.gid.is_ipv4()
        };
        for port in self.ports.iter_mut().filter(|port| port.gids.iter().all(could_be_infiniband)) {
            port.link_layer = LinkLayer::InfiniBand;
            port.gids.iter_mut().for_each(|entry| entry.slot.version = None);
        }
        Ok(self.ports)
    }
}

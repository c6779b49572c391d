//! Reads one host's text, a line at a time. A line is a row with a GID, a fact about a port, or a
//! heading that says which port the next lines are about, whichever program printed it.

use verbcore::types::{Name, PortNumber};

use super::facts::{HostFacts, Place, PortFacts, SlotFacts, is_unnamed, unnamed};
use super::words::{self, Fields, Row};
use super::{Note, ReadError, keys};

/// Reads numbered lines into `facts`. Each line that holds a GID is read, or gets a note.
pub(super) fn read<'a>(lines: impl Iterator<Item = (usize, &'a str)>, facts: &mut HostFacts) -> Result<(), ReadError> {
    let mut reader = Reader { facts, line: 0, previous: Kind::Other, block: Block::default(), count: Count::default() };
    let mut path = None;
    for (number, text) in lines {
        // Markdown escapes underscores. `cat` and `tail` print a file's name on the line above its value.
        let text = match path.take().filter(|_| is_value(text)) {
            Some(path) => format!("{path}: {text}"),
            None => text.replace('\\', ""),
        };
        path = sysfs_path(&text).map(str::to_owned);
        reader.line = number;
        let words = words::split(&text);
        let holds_gid = words::holds_gid(&text, &words);
        reader.previous = match holds_gid.then(|| Row::of(&text, &words)).flatten() {
            Some(row) => reader.read_row(row)?,
            None => reader.read_other(&text, &words)?,
        };
        // `rdma link` prints half a GID, as the subnet's prefix.
        if holds_gid && reader.previous != Kind::Row && !words.contains(&"subnet_prefix") {
            reader.facts.note(Note::NotRead, number);
        }
    }
    reader.close_table(None);
    Ok(())
}

/// The one file that the line ends by naming.
fn sysfs_path(text: &str) -> Option<&str> {
    let (before, path) = text.trim_end_matches(" <==").rsplit_once(' ').unwrap_or(("", text));
    let is_ours = ["/ports/", "gids/", "gid_attrs/"].iter().any(|part| path.contains(part));
    (is_ours && !path.contains([':', '*', '$']) && !before.contains("ports/") && !before.contains("gids/"))
        .then_some(path)
}

/// Whether the line could be all that a file of sysfs holds.
fn is_value(text: &str) -> bool {
    text.len() <= words::FULL_GID_LENGTH + "****".len() && !text.contains("ports/") && !text.contains("gids/")
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Row,
    /// A heading, or a fact about a port.
    Table,
    Other,
}

struct Reader<'a> {
    facts: &'a mut HostFacts,
    line: usize,
    previous: Kind,
    block: Block,
    count: Count,
}

/// What the headings above say about the lines that name no device.
#[derive(Default)]
struct Block {
    device: Option<Name>,
    port: Option<PortNumber>,
    lanes: Option<f64>,
    last_index: Option<u8>,
    /// How often the index has started again with no heading.
    restarts: u8,
}

/// The rows of `show_gids`, which ends by counting them.
#[derive(Default)]
struct Count {
    rows: usize,
    /// The heading or the last row.
    last_line: Option<usize>,
    follows_table: bool,
}

impl Block {
    fn place(&self) -> Place {
        match &self.device {
            Some(device) => (device.clone(), self.port.unwrap_or(PortNumber(self.restarts + 1))),
            None => (unnamed(usize::from(self.restarts) + 1), self.port.unwrap_or(PortNumber::FIRST)),
        }
    }
}

impl Reader<'_> {
    fn read_row(&mut self, row: Row) -> Result<Kind, ReadError> {
        let Ok(index) = u8::try_from(row.index) else {
            self.count.rows += usize::from(row.is_counted);
            self.facts.note(Note::IndexTooHigh, self.line);
            return Ok(Kind::Row);
        };
        let place = match &row.device {
            Some(device) => (device.clone(), row.port.unwrap_or(PortNumber::FIRST)),
            None if row.is_in_sentence => self.block.place(),
            None => self.place_in_block(index, row.port),
        };
        let known = self.facts.gid_at(&place, index);
        let fits = self.previous != Kind::Other && known.is_none_or(|gid| gid == row.gid);
        if row.is_in_sentence && (!fits || is_unnamed(&place.0) && self.previous != Kind::Row) {
            return Ok(Kind::Other);
        }
        if row.is_counted {
            (self.count.rows, self.count.last_line) = (self.count.rows + 1, Some(self.line));
            if known.is_none() && std::mem::take(&mut self.count.follows_table) {
                self.facts.note(Note::SecondTable, self.line);
            }
        }
        // sysfs lists hundreds of empty slots for each port.
        let is_empty = [0, 0xfe80 << 112].contains(&u128::from_be_bytes(row.gid.octets()));
        let slot =
            SlotFacts { gid: Some(row.gid), version: row.version, interface: row.interface, ..Default::default() };
        let facts = PortFacts { has_roce_rows: row.is_roce, ..PortFacts::of_slot(index, slot) };
        self.facts.has_table = true;
        self.facts.add(self.line, &place, if is_empty { PortFacts::default() } else { facts })?;
        Ok(Kind::Row)
    }

    /// Under `grep GID`, only an index that starts again shows where the next port begins.
    fn place_in_block(&mut self, index: u8, port: Option<PortNumber>) -> Place {
        let block = &mut self.block;
        block.port = port.or(block.port);
        let starts_again = index == 0 || block.device.is_none() && block.last_index.is_some_and(|last| index <= last);
        if starts_again && block.last_index.is_some() && self.previous == Kind::Row && block.port.is_none() {
            block.restarts = (block.restarts + 1).min(u8::MAX - 1);
        }
        block.last_index = Some(index);
        block.place()
    }

    fn read_other(&mut self, text: &str, words: &[&str]) -> Result<Kind, ReadError> {
        match *words {
            // A loop's complaint about an empty slot, or the rule under a heading.
            ["cat" | "grep", .., "argument"] => return Ok(self.previous),
            [] if text.contains("--") => return Ok(self.previous),
            ["No", "IB", "devices", "found"] => self.facts.has_table = true,
            [.., "n_gids_found", count] => self.close_table(count.parse().ok()),
            _ if words::is_show_gids_heading(words) => {
                self.close_table(None);
                (self.block, self.facts.has_table) = (Block::default(), true);
                self.count.last_line = Some(self.line);
            }
            _ => {
                let is_ellipsis = words.len() < 4 && ["..", "…", "snip"].iter().any(|sign| text.contains(sign));
                let is_wrapped = matches!(words.len(), 1 | 2) && self.count.rows > 0;
                if self.previous == Kind::Row && (is_ellipsis || is_wrapped) {
                    self.facts.note(Note::Partial, self.line);
                }
                return self.read_fields(text, words);
            }
        }
        Ok(Kind::Table)
    }

    /// Ends a table of `show_gids`, which is whole only if `count` is that of its rows.
    fn close_table(&mut self, count: Option<usize>) {
        let Count { rows, last_line, follows_table } = self.count;
        if let Some(line) = count.map(|_| self.line).or(last_line).filter(|_| count != Some(rows)) {
            self.facts.note(Note::Partial, line);
        }
        self.facts.has_table |= count.is_some();
        self.count = Count { follows_table: follows_table || rows > 0, ..Count::default() };
    }

    fn read_fields(&mut self, text: &str, words: &[&str]) -> Result<Kind, ReadError> {
        let mut fields = Fields::of(words);
        let is_command = words.iter().any(|word| ["ibv_devinfo", "done", "cd"].contains(word));
        if is_command {
            let names_several = fields.rest.iter().any(|word| words::looks_like_device(word));
            let port = words.windows(2).find(|pair| pair[0] == "i").and_then(|pair| pair[1].parse().ok());
            let device = fields.device.filter(|_| !names_several).map(Name::new);
            self.block = Block { device, port: fields.port.or(port.map(PortNumber)), ..Block::default() };
            return Ok(Kind::Other);
        }
        if let (Some(_), None, Some(Ok(number))) = (fields.device, fields.port, fields.rest.first().map(|n| n.parse()))
        {
            fields.port = Some(PortNumber(number));
        }
        let facts = self.facts_of(text, words, &fields);
        let is_heading = words.contains(&"hca_id") || text.contains("/ports/") || fields.prose() == 0;
        if facts.is_empty() && !(is_heading && (fields.device.is_some() || fields.port.is_some())) {
            return Ok(Kind::Other);
        }
        if let Some(device) = fields.device {
            self.block = Block { device: Some(Name::new(device)), ..Block::default() };
        }
        self.block.port = fields.port.or(self.block.port);
        let added = facts.into_iter().try_for_each(|facts| self.facts.add(self.line, &self.block.place(), facts));
        // `ibstat | grep State` lists many ports' values, which only seem to contradict each other.
        if self.block.device.is_some() {
            added?;
        }
        // `ibdev2netdev` and `rdma link` print a line for each port, which is no heading for what follows.
        if text.contains("==> ") && !text.contains("<==") || words.contains(&"physical_state") {
            self.block = Block::default();
        }
        Ok(Kind::Table)
    }

    /// What a line with no GID says about a port.
    fn facts_of(&mut self, text: &str, words: &[&str], fields: &Fields<'_>) -> Vec<PortFacts> {
        let on = |name: &str| PortFacts { interface: Some(Name::new(name)), ..PortFacts::default() };
        let of_slot = |index: Option<u8>, slot| Vec::from_iter(index.map(|index| PortFacts::of_slot(index, slot)));
        match *words {
            [.., "ndevs", index, name] => {
                of_slot(index.parse().ok(), SlotFacts { interface: Some(Name::new(name)), ..SlotFacts::default() })
            }
            _ if words.contains(&"types") && fields.version.is_some() => {
                let index = fields.index.and_then(|index| index.try_into().ok());
                of_slot(index, SlotFacts { version: fields.version, ..SlotFacts::default() })
            }
            // `ibdev2netdev`
            [.., name, state @ ("Up" | "Down")] if text.contains("==>") && fields.device.is_some() => {
                vec![PortFacts { is_interface_down: state == "Down", ..on(name) }]
            }
            // Another program's JSON may describe many ports on one line.
            _ if text.contains("{\"") => Vec::new(),
            _ => {
                // A known key comes first, or the line is prose. `rdma link` goes on with more.
                let lower: Vec<_> = fields.rest.iter().map(|word| word.to_ascii_lowercase()).collect();
                let keys: Vec<_> =
                    lower.iter().map(String::as_str).skip_while(|key| key.starts_with(char::is_numeric)).collect();
                self.facts.has_table |= matches!(keys[..], ["gid_tbl_len" | "active_width", ..]);
                let Some(first) = keys::read(&keys, &mut self.block.lanes) else { return Vec::new() };
                let more = (2..keys.len()).filter_map(|start| keys::read(&keys[start..], &mut self.block.lanes));
                [first].into_iter().chain(more).chain(fields.interface.map(on)).collect()
            }
        }
    }
}

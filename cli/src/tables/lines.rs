//! Reads one host's text, a line at a time. A line is a row with a GID, a fact about a port, or a
//! heading that says which port the next lines are about, whichever program printed it.

use verbcore::types::{Name, PortNumber};

use super::facts::{HostFacts, Place, PortFacts, SlotFacts, is_unnamed, unnamed};
use super::keys::{self, Key};
use super::words::{self, Fields, Row};
use super::{Note, ReadError};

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
    lanes: Option<u32>,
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
    fn after_command(words: &[&str]) -> Self {
        let fields = Fields::of(words);
        let names_several = fields.rest.iter().any(|word| words::looks_like_device(word));
        let port = words.windows(2).find(|pair| pair[0] == "i").and_then(|pair| pair[1].parse().ok());
        let device = fields.device.filter(|_| !names_several).map(Name::new);
        Self { device, port: fields.port.or(port.map(PortNumber)), ..Self::default() }
    }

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

    fn read_other(&mut self, line: &str, all_words: &[&str]) -> Result<Kind, ReadError> {
        let start = line.find(char::is_alphanumeric).unwrap_or(line.len());
        let text = &line[..start + words::before_remark(&line[start..]).len()];
        let words = &words::split(text)[..];
        if let Some(pair) = words.windows(2).find(|pair| pair[0] == "n_gids_found") {
            self.close_table(pair[1].parse().ok());
            return Ok(Kind::Table);
        }
        match *words {
            // A loop's complaint about an empty slot, or the rule under a heading.
            ["cat" | "grep", .., "argument"] => return Ok(self.previous),
            [] if text.contains("--") => return Ok(self.previous),
            [.., "No", "IB", "devices", "found"] => self.facts.has_table = true,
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
                let keys = self.keys_of(text, words);
                // A root prompt ends as a remark starts.
                let command = if line[text.len()..].starts_with(" #") { all_words } else { words };
                if keys.is_empty() && command.iter().any(|word| ["ibv_devinfo", "done", "cd"].contains(word)) {
                    self.block = Block::after_command(command);
                    return Ok(Kind::Other);
                }
                return self.read_fields(text, words, &keys);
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

    /// The line's keys, unless they are part of a sentence. Anything but a word may come before `key:`.
    fn keys_of<'w>(&mut self, text: &str, words: &'w [&'w str]) -> Vec<Key<'w>> {
        let mut keys = keys::find(text, words);
        // Another program's JSON may describe many ports on one line.
        let Some(first) = keys.first().filter(|_| !text.contains("{\"")) else { return Vec::new() };
        let has_colon = first.has_colon;
        if Fields::of(first.before).prose() > 0 && (!has_colon || first.follows_word) {
            if keys.iter().any(|key| key.has_colon && !key.is_heading()) {
                self.facts.note(Note::FactNotRead, self.line);
            }
            return Vec::new();
        }
        keys.retain(|key| key.has_colon || !has_colon);
        if keys.last().is_some_and(|key| !key.is_heading() && key.starts_sentence()) {
            self.facts.note(Note::FactNotRead, self.line);
            return Vec::new();
        }
        keys
    }

    fn read_fields(&mut self, text: &str, words: &[&str], keys: &[Key<'_>]) -> Result<Kind, ReadError> {
        // Words after a value may name any device or port, so only those up to here say which one is meant.
        let heading = keys.iter().take_while(|key| key.is_heading()).last();
        let end = heading.map(|key| key.before.len() + 2).or(keys.first().map(|key| key.before.len()));
        let end = end.or_else(|| keys::first_unknown(text, words).map(|position| position + 2));
        let mut fields = Fields::of(end.and_then(|end| words.get(..end)).unwrap_or(words));
        if let (Some(_), None, Some(Ok(number))) = (fields.device, fields.port, fields.rest.first().map(|n| n.parse()))
        {
            fields.port = Some(PortNumber(number));
        }
        let mut facts = Vec::from_iter(unkeyed_facts(text, words, &fields));
        // `ibdev2netdev` and `rdma link` print a line for each port, which is no heading for what follows.
        let is_listed = facts.iter().any(|facts| facts.interface.is_some()) || words.contains(&"physical_state");
        for key in keys.iter().filter(|key| !key.is_heading()) {
            self.facts.has_table |= matches!(key.name, "gid_tbl_len" | "active_width");
            match key.read(&mut self.block.lanes) {
                Some(read) => facts.push(read),
                None if key.has_colon || is_listed => self.facts.note(Note::FactNotRead, self.line),
                None => {}
            }
        }
        facts.extend(is_listed.then(|| Fields::of(words).interface).flatten().map(on_interface));
        let is_heading =
            heading.is_some() || words.contains(&"hca_id") || text.contains("/ports/") || fields.prose() == 0;
        if facts.is_empty() && !(is_heading && (fields.device.is_some() || fields.port.is_some())) {
            return Ok(Kind::Other);
        }
        if let Some(device) = fields.device.map(Name::new) {
            let lanes = self.block.lanes.filter(|_| !facts.is_empty());
            self.block = Block { device: Some(device), lanes, ..Block::default() };
        }
        self.block.port = fields.port.or(self.block.port);
        // A key that says nothing must not make a port of its own.
        facts.retain(|facts| *facts != PortFacts::default());
        let added = facts.into_iter().try_for_each(|facts| self.facts.add(self.line, &self.block.place(), facts));
        // `ibstat | grep State` lists many ports' values, which only seem to contradict each other.
        if self.block.device.is_some() {
            added?;
        }
        if is_listed {
            self.block = Block::default();
        }
        Ok(Kind::Table)
    }
}

/// What a file of sysfs says about a slot, or `ibdev2netdev` about a port.
fn unkeyed_facts(text: &str, words: &[&str], fields: &Fields<'_>) -> Option<PortFacts> {
    // `grep` complains of an empty slot with the same path.
    if let Some([_, index, name]) = words.windows(3).find(|words| words[0] == "ndevs" && words[2] != "Invalid") {
        let slot = SlotFacts { interface: Some(Name::new(name)), ..SlotFacts::default() };
        return Some(PortFacts::of_slot(index.parse().ok()?, slot));
    }
    if words.contains(&"types") && fields.version.is_some() {
        let slot = SlotFacts { version: fields.version, ..SlotFacts::default() };
        return Some(PortFacts::of_slot(fields.index?.try_into().ok()?, slot));
    }
    match words::split(text.rsplit_once("==>").filter(|_| fields.device.is_some())?.1)[..] {
        [name, state @ ("Up" | "Down"), ..] => {
            Some(PortFacts { is_interface_down: state == "Down", ..on_interface(name) })
        }
        _ => None,
    }
}

fn on_interface(name: &str) -> PortFacts {
    PortFacts { interface: Some(Name::new(name)), ..PortFacts::default() }
}

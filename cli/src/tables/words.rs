//! The words of one line, and the fields that they label. Punctuation does not count, so neither
//! do bold, arrows, quotes or a table's borders.

use std::net::Ipv6Addr;

use verbcore::types::{Gid, Name, PortNumber, RoceVersion};

/// The length of a GID with every digit written.
pub(super) const FULL_GID_LENGTH: usize = 39;

/// What HTML leaves between its punctuation.
const MARKUP: [&str; 10] = ["b", "strong", "em", "code", "td", "tr", "br", "nbsp", "gt", "lt"];

/// Words of a row or a heading that say nothing by themselves.
const FILLERS: [&str; 14] = [
    "gid",
    "gids",
    "ib",
    "roce",
    "type",
    "ver",
    "ip",
    "ipv4",
    "ipv6",
    "table",
    "status",
    "default",
    "local",
    "link-local",
];

/// How drivers and udev start a device's name.
const DEVICE_PREFIXES: [&str; 16] = [
    "mlx", "roce", "rxe", "siw", "bnxt_re", "ionic", "irdma", "rdma", "ibp", "iwp", "efa", "hfi1", "qedr", "erdma",
    "hns", "cxgb",
];

/// What people put before a remark.
const REMARK_MARKS: [&str; 6] = ["<-", "<=", "<<", " #", " //", "←"];

pub(super) fn before_remark(text: &str) -> &str {
    REMARK_MARKS.iter().fold(text, |text, mark| text.split(mark).next().unwrap_or_default())
}

pub(super) fn split(text: &str) -> Vec<&str> {
    let mut words = Vec::new();
    for piece in text.split(|c: char| !c.is_ascii_alphanumeric() && !"_-.:$".contains(c)) {
        let mut rest = piece.trim_matches(['_', '-', '.']);
        // A colon ends a word, except inside an address, a GUID or a time.
        while let Some((head, tail)) = rest.split_once(':') {
            let is_group = |text: &str| text.chars().all(|c| c.is_ascii_hexdigit() || "xX".contains(c));
            let is_inside =
                is_group(head) && tail.split_once(':').is_some_and(|(next, _)| is_group(next)) && !is_address(tail);
            if is_inside || is_address(rest) {
                break;
            }
            words.push(head.trim_end_matches('_'));
            rest = tail;
        }
        words.push(rest);
    }
    words.retain(|word| !word.is_empty() && !MARKUP.contains(word));
    words
}

fn is_address(word: &str) -> bool {
    word.contains(':') && word.contains(|c: char| c.is_ascii_digit()) && word.parse::<Ipv6Addr>().is_ok()
}

/// Whether the line has a GID, even one that is cut, masked or spelled as bytes.
pub(super) fn holds_gid(text: &str, words: &[&str]) -> bool {
    let lower = text.to_ascii_lowercase();
    ["fe80:", "::ffff:", "0000:0000:0000:0000:"].iter().any(|start| lower.contains(start))
        || lower.starts_with("gid[")
        || words.iter().any(|word| is_address(word) || word.matches(':').count() >= 7)
}

pub(super) fn is_show_gids_heading(words: &[&str]) -> bool {
    words
        .windows(5)
        .any(|words| words.iter().zip(["dev", "port", "index", "gid", "ipv4"]).all(|(a, b)| a.eq_ignore_ascii_case(b)))
}

/// Hosts are called `rdma-node1` or `roce01` too, but no driver puts a hyphen, a dot or a leading zero in a name.
pub(super) fn looks_like_device(word: &str) -> bool {
    let number = &word[word.trim_end_matches(|c: char| c.is_ascii_digit()).len()..];
    let is_host = word.contains(['-', '.']) || number.len() > 1 && number.starts_with('0');
    is_name(word)
        && !is_host
        && DEVICE_PREFIXES.iter().any(|prefix| word.starts_with(prefix))
        && !word.starts_with("rocev")
}

fn is_word(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphabetic())
}

/// Names of devices and interfaces differ from prose by a digit or an underscore.
fn is_name(word: &str) -> bool {
    is_word(word) && word.contains(|c: char| c.is_ascii_digit() || c == '_')
}

fn is_filler(word: &str) -> bool {
    !is_word(word) || FILLERS.iter().any(|filler| filler.eq_ignore_ascii_case(word))
}

/// What some words say about a place in a table, as in `mlx5_0 port=1 idx=3 type=RoCE v2`.
#[derive(Default)]
pub(super) struct Fields<'a> {
    pub device: Option<&'a str>,
    pub port: Option<PortNumber>,
    pub index: Option<u32>,
    pub version: Option<RoceVersion>,
    pub interface: Option<&'a str>,
    /// The other words, from the device's name on.
    pub rest: Vec<&'a str>,
}

impl<'a> Fields<'a> {
    pub fn of(mut words: &[&'a str]) -> Self {
        let mut fields = Self::default();
        while let [word, after @ ..] = words {
            let (next, had_device) = (after.first().copied().unwrap_or_default(), fields.device.is_some());
            // In a path of sysfs, any word is a device's name.
            let is_path = matches!(words, ["infiniband", _, "ports", ..]);
            let is_label =
                fields.set_labelled(&if is_path { "hca_id".into() } else { word.to_ascii_lowercase() }, next);
            words = &after[usize::from(is_label)..];
            match word.to_ascii_lowercase().as_str() {
                _ if is_label => {}
                "v1" | "rocev1" => fields.version = fields.version.or(Some(RoceVersion::V1)),
                "v2" | "rocev2" => fields.version = fields.version.or(Some(RoceVersion::V2)),
                _ if !had_device && fields.version.is_none() && looks_like_device(word) => fields.device = Some(word),
                _ => fields.rest.push(word),
            }
            if fields.device.is_some() && !had_device {
                fields.rest.clear();
            }
        }
        fields
    }

    /// Whether `label` is one, and `value` fits it.
    fn set_labelled(&mut self, label: &str, value: &'a str) -> bool {
        match (label, value.parse::<u32>()) {
            ("port" | "ports", Ok(number @ 1..=255)) => self.port = Some(PortNumber(number as u8)),
            ("gid" | "gids" | "index" | "idx" | "gid_index" | "gid_idx" | "types", Ok(index)) => {
                self.index = Some(index)
            }
            ("hca_id", _) if !value.is_empty() => self.device = Some(value),
            ("hca" | "ca" | "dev" | "device" | "d" | "link" | "infiniband", _) if is_name(value) => {
                self.device = Some(value);
            }
            ("netdev" | "ndev" | "iface" | "interface", _) if !is_filler(value) => self.interface = Some(value),
            _ => return false,
        }
        true
    }

    /// How many of the other words could be prose.
    pub fn prose(&self) -> usize {
        self.rest.iter().filter(|word| !is_filler(word)).count()
    }

    /// Takes the last of the other words, fillers aside, if it is a number.
    fn pop_number<T: std::str::FromStr>(&mut self) -> Option<T> {
        let position = self.rest.iter().rposition(|word| !is_word(word) || !is_filler(word))?;
        let number = self.rest[position].parse().ok()?;
        self.rest.truncate(position);
        Some(number)
    }
}

/// A line with one GID and its index.
pub(super) struct Row {
    pub device: Option<Name>,
    pub port: Option<PortNumber>,
    pub index: u32,
    pub gid: Gid,
    pub version: Option<RoceVersion>,
    pub interface: Option<Name>,
    /// Whether it has a version in the way of `ibv_devinfo`, which prints none for InfiniBand.
    pub is_roce: bool,
    /// Whether it has the columns of `show_gids`.
    pub is_counted: bool,
    /// Whether unmarked words surround it, so that it may be a quotation or a wish.
    pub is_in_sentence: bool,
}

impl Row {
    pub fn of(text: &str, words: &[&str]) -> Option<Self> {
        let mut addresses = words.iter().filter(|word| is_address(word));
        let spelling = addresses.next()?;
        let address: Ipv6Addr = spelling.parse().ok()?;
        if addresses.any(|other| other.parse() != Ok(address)) {
            return None;
        }
        let (before, after) = text.split_once(spelling)?;
        let after = before_remark(after);
        // What follows `ibv_devinfo`'s comma, or stands in brackets, is no column of interfaces.
        let (is_devinfo, has_brackets) = (before.contains("GID[") && after.starts_with(','), after.contains('('));
        let has_arrow = ["->", "=>", "→"].iter().any(|arrow| after.contains(arrow));
        let (before, after) = (split(before), split(after));
        let (mut head, mut tail) = (Fields::of(&before), Fields::of(&after));

        let columns = match before[..] {
            [.., device, port, index] if head.index.is_none() && head.port.is_none() && is_word(device) => {
                port.parse().ok().zip(index.parse().ok()).map(|(port, index)| (device, PortNumber(port), index))
            }
            _ => None,
        };
        if let Some((device, port, index)) = columns {
            head = Fields { device: Some(device), port: Some(port), index: Some(index), ..Fields::default() };
        }
        let is_default = before.first().is_some_and(|word| word.eq_ignore_ascii_case("default"));
        let joined = head.rest.last().and_then(|word| word.to_ascii_lowercase().strip_prefix("gid")?.parse().ok());
        head.rest.pop_if(|_| joined.is_some());
        let index = head.index.or(tail.index).or(joined).or_else(|| head.pop_number()).or(is_default.then_some(0))?;
        let port = head.port.or_else(|| head.device.and_then(|_| head.pop_number().map(PortNumber)));

        // The interface comes last, and has no label in most tables.
        tail.rest.retain(|word| !is_filler(word) && !is_address(word));
        let is_last_column = columns.is_some() && tail.rest.len() == 1 && !has_brackets && !has_arrow;
        let is_interface = !is_devinfo && tail.rest.first().is_some_and(|word| is_name(word) || is_last_column);
        let column = is_interface.then(|| tail.rest.remove(0));

        // A GID that lost its last digits is still an address, but has lost its version too.
        let version = head.version.or(tail.version);
        let is_in_sentence = head.prose() > 1 || (tail.prose() > 0 && !has_arrow);
        let is_whole = spelling.len() == FULL_GID_LENGTH || (spelling.contains("::") && !is_in_sentence);
        (version.is_some() || is_whole).then(|| Self {
            device: head.device.map(Name::new),
            port,
            index,
            gid: address.into(),
            version,
            interface: head.interface.or(tail.interface).or(tail.device).or(column).map(Name::new),
            is_roce: is_devinfo && version.is_some(),
            is_counted: columns.is_some(),
            is_in_sentence,
        })
    }
}

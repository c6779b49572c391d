//! The host's name that a parallel shell, a launcher or a loop puts before each line.

use std::collections::{HashMap, HashSet};

use super::host_list::is_host_list;
use super::words::{self, Row};

/// What sets a label apart from its line.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Mark {
    /// `node1: text`, as `pdsh`, `clush` and `srun -l` print it.
    Colon,
    /// `[node1] text` or `[1,0]<stdout>:text`.
    Brackets,
    /// `node1:text`, `node1 | text`, or a tab.
    Column,
    Space,
}

/// The start of a line, which may be a host's name, but also a key, a device or a line's number.
struct Label<'a> {
    name: &'a str,
    mark: Mark,
    rest: &'a str,
}

impl<'a> Label<'a> {
    fn of(line: &'a str) -> Option<Self> {
        // The whole line may be in bold, or follow an arrow.
        let line = line.trim_start_matches(|c: char| !c.is_ascii_alphanumeric() && c != '[');
        let (name, mark, rest) = match line.strip_prefix('[') {
            Some(line) => {
                let (inside, rest) = line.split_once(']')?;
                let rest =
                    ["<stdout>:", "<stderr>:", ":"].iter().find_map(|tag| rest.strip_prefix(tag)).unwrap_or(rest);
                let rank = inside.rsplit(',').next()?.trim_start_matches("rank");
                (if is_number(rank) { rank } else { inside }, Mark::Brackets, rest)
            }
            None => {
                let (word, after) = line.split_at(line.find([':', '|', ' ', '\t']).unwrap_or(line.len()));
                match (after.strip_prefix(':'), after.trim_start().strip_prefix('|')) {
                    (Some(rest), _) if rest.chars().next().is_none_or(char::is_whitespace) => {
                        (word.rsplit('@').next()?, Mark::Colon, rest)
                    }
                    // A link, or the minutes of a time.
                    (Some(rest), _) if rest.starts_with("//") => return None,
                    (Some(rest), _) if rest.get(2..3) == Some(":") && is_number(&rest[..2]) => return None,
                    (Some(rest), _) | (_, Some(rest)) => (word, Mark::Column, rest),
                    _ => (word, if after.starts_with('\t') { Mark::Column } else { Mark::Space }, after),
                }
            }
        };
        let is_name = if mark == Mark::Brackets { name.split('/').all(is_host_list) } else { is_host_list(name) };
        let is_decimal = name.contains('.') && name.parse::<f64>().is_ok();
        // Any sentence starts with a word and a space.
        let is_prose = mark == Mark::Space && (is_plain_word(name) || !name.starts_with(char::is_alphabetic));
        (is_name && !is_decimal && !is_prose).then_some(Self { name, mark, rest: rest.trim_start() })
    }

    /// Whether the rest is a line of a table that does not need the label as its device or index.
    fn precedes_table(&self) -> bool {
        let is_device = words::looks_like_device(self.name);
        let is_numbered_host = self.mark == Mark::Colon && is_numbered(self.name);
        is_of_table(self.rest, !is_device && (is_numbered_host || self.rest.starts_with("GID[")))
    }

    /// A label that is used once may be `Output:`, or a line's number. Tasks count from 0, and lines do not.
    fn is_host_if_used(&self, counts: &HashMap<&str, usize>) -> bool {
        let is_repeated = counts[self.name] > 1;
        match self.mark {
            Mark::Column if is_number(self.name) => is_repeated && counts.contains_key("0"),
            Mark::Space => is_repeated,
            _ => is_repeated || self.name == "0" || is_numbered(self.name),
        }
    }

    fn style(&self) -> (Mark, bool) {
        (self.mark, is_number(self.name))
    }
}

/// The labels of one text that are hosts.
pub(super) struct Labels<'a> {
    hosts: HashSet<&'a str>,
    /// Labels in the hosts' style that are more likely a program or a remark, such as `sudo:`.
    doubted: HashSet<&'a str>,
}

impl<'a> Labels<'a> {
    /// A label before a line of a table is a host. So is one that is named like those, or that shows a failure.
    pub fn find<Lines: Iterator<Item = &'a str>>(lines: impl Fn() -> Lines) -> Self {
        let labels = || lines().filter(|line| complaint(line).is_none()).filter_map(Label::of);
        let (mut counts, mut hosts, mut styles) = (HashMap::new(), HashSet::new(), HashSet::new());
        labels().for_each(|label| *counts.entry(label.name).or_default() += 1);
        for label in labels() {
            if !hosts.contains(label.name) && label.is_host_if_used(&counts) && label.precedes_table() {
                hosts.insert(label.name);
                styles.insert(label.style());
            }
        }
        // The keys of a table that has no labels, such as `state:`, are no hosts. Nor are `Note:` and `GID[3]:`.
        let is_bare = |line: &&str| Label::of(line).is_none_or(|label| !hosts.contains(label.name));
        let has_keys = !hosts.is_empty() && lines().filter(is_bare).any(|line| is_of_table(line, false));
        let has_underscores = hosts.iter().any(|name| name.contains('_'));
        let is_key = |name: &str| {
            has_keys && is_plain_word(name) || name.contains('[') || name.contains('_') && !has_underscores
        };
        let starts: HashSet<_> = hosts.iter().map(|name| start_of(name)).collect();
        let (mut failed, mut doubted) = (Vec::new(), HashSet::new());
        for label in labels().filter(|label| !label.rest.is_empty() && !is_key(label.name)) {
            let is_alike = styles.contains(&label.style());
            // Beside blocks of `dshbak`, only errors have labels.
            let may_be_host = is_alike || label.mark == Mark::Colon && is_numbered(label.name);
            if is_alike && starts.contains(start_of(label.name)) || may_be_host && shows_failure(label.rest) {
                failed.push(label.name);
            } else if is_alike {
                doubted.insert(label.name);
            }
        }
        hosts.extend(failed);
        doubted.retain(|name| !hosts.contains(name));
        Self { hosts, doubted }
    }

    pub fn is_doubted(&self, line: &str) -> bool {
        !self.doubted.is_empty() && Label::of(line).is_some_and(|label| self.doubted.contains(label.name))
    }

    /// The hosts that `line` is about, and the line without them.
    pub fn strip(&self, line: &'a str) -> Option<(&'a str, &'a str)> {
        let Some(text) = complaint(line) else {
            return Label::of(line)
                .filter(|label| self.hosts.contains(label.name))
                .map(|label| (label.name, label.rest));
        };
        let (hosts, rest) = text.split_once(": ")?;
        // `srun` names the node and its tasks, which may be here already under their numbers.
        let task = rest.split([' ', ':', ',', '-']).nth(1).filter(|_| rest.starts_with("task"));
        let hosts = task.filter(|task| self.hosts.contains(task)).or(hosts.split(" (").next())?;
        let is_about_host =
            ["exit", "timeout", "connect"].iter().any(|sign| rest.contains(sign)) && !line.starts_with("srun");
        (is_host_list(hosts) && (task.is_some() || is_about_host)).then_some((hosts, ""))
    }
}

/// What follows the name of `pdsh`, `clush` or `srun` in a message of its own.
fn complaint(line: &str) -> Option<&str> {
    let (tool, text) = line.split_once(": ")?;
    (matches!(tool, "clush" | "srun") || tool.starts_with("pdsh@")).then(|| text.trim_start_matches("error: "))
}

/// Whether ssh, a shell or an RDMA tool says in place of a table why there is none.
pub(super) fn shows_failure(text: &str) -> bool {
    ["ssh: ", "Permission denied (", "Host key", "not found", "IB devices"].iter().any(|sign| text.contains(sign))
}

/// What the names of one cluster share. All numbers share nothing, and so are alike.
fn start_of(name: &str) -> &str {
    let letters = name.find(|c: char| c.is_ascii_digit()).unwrap_or(name.len());
    &name[..letters.min(3)]
}

fn is_of_table(text: &str, may_lack_device: bool) -> bool {
    let words = words::split(text);
    matches!(words[..], ["hca_id" | "CA" | "n_gids_found", _] | ["Infiniband", "device", ..])
        || matches!(words[..], [_, "port", _, _, "Up" | "Down"] | ["link", _, _, "state" | "subnet_prefix", ..])
        || text.contains("\"gids\"")
        || words::is_show_gids_heading(&words)
        || Row::of(text, &words).is_some_and(|row| row.device.is_some() || may_lack_device)
}

fn is_number(name: &str) -> bool {
    name.parse::<u32>().is_ok()
}

fn is_plain_word(name: &str) -> bool {
    name.chars().all(char::is_alphabetic)
}

pub(super) fn is_numbered(name: &str) -> bool {
    name.contains(|c: char| c.is_ascii_digit()) && !is_number(name)
}

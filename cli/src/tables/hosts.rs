//! Splits pasted text by the host that printed it.

use std::collections::{BTreeMap, HashMap, HashSet};

use verbcore::types::Name;

use super::host_list::expand;
use super::words::{self, Row};
use super::{MAX_HOSTS, MAX_INPUT, ReadError};

/// One host's lines, without colours, quoting or the host's name.
#[derive(Default)]
pub(super) struct Output {
    pub text: String,
    pub line_numbers: Vec<usize>,
    /// Whether a parallel shell ran on the host, so that it should have a table.
    pub was_asked: bool,
}

/// Each host's output, in the order of their names.
pub(super) fn split(text: &str) -> Result<Vec<(Name, Output)>, ReadError> {
    let text = without_colours(text);
    let lines = || text.lines().map(unquoted);
    let stems = host_stems(lines());
    let mut by_label: BTreeMap<&str, Vec<(usize, &str)>> = BTreeMap::new();
    let mut asked = HashSet::new();
    // People often leave out the first prompt.
    let mut block = lines().find_map(prompt_host).unwrap_or_default();
    let mut above = ["", ""];
    for (number, line) in (1..).zip(lines()) {
        // `dshbak` and `clush -b` put the hosts between two rules.
        if let Some(label) = block_label(above[1]).filter(|_| is_rule(above[0]) && is_rule(line)) {
            block = label;
            asked.insert(label);
        }
        let labelled = labelled(line).filter(|(label, _)| stems.contains(&stem(label)));
        asked.extend(labelled.map(|(label, _)| label));
        block = prompt_host(line).or(banner_host(line)).filter(|_| labelled.is_none()).unwrap_or(block);
        let (label, content) = labelled.unwrap_or((block, line));
        // One blank line says as much as many.
        if !line.is_empty() || !above[1].is_empty() {
            by_label.entry(label).or_default().push((number, content));
        }
        above = [above[1], line];
    }

    let (mut hosts, mut bytes) = (HashMap::<String, Output>::new(), 0);
    for (label, lines) in by_label {
        for name in expand(label).ok_or(ReadError::TooLarge)? {
            let output = hosts.entry(name).or_default();
            output.was_asked |= asked.contains(label);
            for (number, content) in &lines {
                output.text.extend([content, "\n"]);
                output.line_numbers.push(*number);
                bytes += content.len() + 1;
            }
            if bytes > MAX_INPUT + 1 || hosts.len() > MAX_HOSTS + 1 {
                return Err(ReadError::TooLarge);
            }
        }
    }
    let mut hosts: Vec<_> = hosts.into_iter().collect();
    hosts.sort_by_cached_key(|(name, _)| (stem(name), name.len(), name.clone()));
    Ok(hosts.into_iter().map(|(name, output)| (Name::new(&name), output)).collect())
}

/// Every line keeps its number, and has only plain spaces.
fn without_colours(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for line in text.split('\n').flat_map(|line| line.trim_end_matches('\r').split('\r')) {
        let characters = anstream::adapter::strip_str(line).flat_map(str::chars);
        // Web pages add zero-width characters.
        let visible = characters.filter(|c| !matches!(c, '\u{feff}' | '\u{200b}'..='\u{200f}' | '\u{2060}'));
        plain.extend(visible.map(|c| if c.is_whitespace() { ' ' } else { c }).chain(['\n']));
    }
    plain
}

fn unquoted(line: &str) -> &str {
    line.trim_start_matches([' ', '>', '#', '`']).trim_end_matches([' ', '`'])
}

/// The label and the rest of `node1: text`, as `pdsh`, `clush` and `srun -l` print it.
fn labelled(line: &str) -> Option<(&str, &str)> {
    let (label, rest) = line.split_once(':').filter(|(_, rest)| rest.is_empty() || rest.starts_with(' '))?;
    if label == "clush" || label.starts_with("pdsh@") {
        // The tool's own complaint names the host next.
        return rest.split_once(':').map(|(label, rest)| (label.trim(), rest));
    }
    // The whole line may be in bold, or follow an arrow.
    let label = label.trim_start_matches(|c: char| !c.is_ascii_alphanumeric());
    is_host_list(label).then_some((label, rest.trim_start()))
}

fn is_host_list(label: &str) -> bool {
    label.starts_with(|c: char| c.is_ascii_alphanumeric())
        && !label.contains("[]")
        && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_.,[]".contains(c))
}

/// What the names of a cluster's hosts have in common.
fn stem(label: &str) -> String {
    label.split('[').next().unwrap_or_default().replace(|c: char| c.is_ascii_digit(), "")
}

fn is_numbered(label: &str) -> bool {
    !["", label].contains(&stem(label).as_str())
}

/// The stems of the labels that are hosts. `state:` is a label too, but no line of a table follows it.
fn host_stems<'a>(lines: impl Iterator<Item = &'a str>) -> HashSet<String> {
    let mut labels: HashMap<&str, (usize, bool)> = HashMap::new();
    for (label, rest) in lines.filter_map(labelled) {
        let (count, has_table) = labels.entry(label).or_default();
        *count += 1;
        *has_table = *has_table || starts_table(label, rest);
    }
    // A label that is used once may be `Output:`, or a line's number. Tasks count from 0, and lines do not.
    let is_host = |label: &str, count| count > 1 || label == "0" || is_numbered(label);
    let hosts = labels.into_iter().filter(|&(label, (count, has_table))| has_table && is_host(label, count));
    hosts.map(|(label, _)| stem(label)).collect()
}

fn starts_table(label: &str, text: &str) -> bool {
    let words = words::split(text);
    // Before a row that names no device, the label may be the device, or `index`.
    let could_be_host = !words::looks_like_device(label) && (stem(label) != label || text.starts_with("GID["));
    matches!(words[..], ["hca_id" | "CA" | "n_gids_found", _] | ["Infiniband", "device", ..])
        || matches!(words[..], [_, "port", _, _, "Up" | "Down"] | ["link", _, _, "state" | "subnet_prefix", ..])
        || text.contains("\"gids\"")
        || words::is_show_gids_heading(&words)
        || Row::of(text, &words).is_some_and(|row| row.device.is_some() || could_be_host)
}

fn is_rule(line: &str) -> bool {
    line.len() >= 8 && line.bytes().all(|byte| byte == b'-')
}

/// `clush` adds how many hosts there are: `node[1-4] (4)`.
fn block_label(line: &str) -> Option<&str> {
    Some(line.split(" (").next()?).filter(|label| is_host_list(label))
}

/// The host in `=== node1 ===`, as loops over `ssh` print it.
fn banner_host(line: &str) -> Option<&str> {
    let label = line.strip_prefix("==").or(line.strip_prefix("--"))?.trim_matches(['=', '-', ' ']);
    (is_host_list(label) && is_numbered(label) && !words::looks_like_device(label)).then_some(label)
}

/// The host in `root@node1:~# ...` or `[me@node1 ~]$ ...`, or the one that its `ssh` names.
fn prompt_host(line: &str) -> Option<&str> {
    let (_, after_user) = line.split_once('@').filter(|(user, _)| !user.contains('"'))?;
    let (prompt, command) = after_user.split_once(['$', '#', '%'])?;
    let host = match command.split_whitespace().take(2).collect::<Vec<_>>()[..] {
        ["ssh", host] => host.rsplit('@').next()?,
        _ => prompt.split([':', ' ', ']']).next()?,
    };
    (is_host_list(host) && prompt.matches(' ').count() <= 2).then_some(host)
}

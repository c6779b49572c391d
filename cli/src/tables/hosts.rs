//! Splits pasted text by the host that printed it.

use std::collections::{BTreeMap, HashMap, HashSet};

use verbcore::types::Name;

use super::host_list::{expand, is_host_list};
use super::labels::{Labels, is_numbered, shows_failure};
use super::words;
use super::{MAX_HOSTS, MAX_INPUT, Note, Notes, ReadError};

/// One host's lines, without colours, quoting or the host's name.
#[derive(Default)]
pub(super) struct Output {
    pub text: String,
    pub line_numbers: Vec<usize>,
    /// Whether a parallel shell ran on the host, or a command failed there, so that it should have a table.
    pub was_asked: bool,
}

/// Each host's output, in the order of their names.
pub(super) fn split(text: &str, notes: &mut Notes) -> Result<Vec<(Name, Output)>, ReadError> {
    let text = without_colours(text);
    let lines = || text.lines().map(unquoted);
    let labels = Labels::find(lines);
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
        let labelled = labels.strip(line);
        asked.extend(labelled.map(|(label, _)| label));
        block = prompt_host(line).or(banner_host(line)).filter(|_| labelled.is_none()).unwrap_or(block);
        if labelled.is_none() && !block.is_empty() && shows_failure(line) {
            asked.insert(block);
        }
        if labels.is_doubted(line) {
            notes.entry(Note::NotAHost).or_default().insert(number);
        }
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
                output.text.extend([&content.replace('\t', " "), "\n"]);
                output.line_numbers.push(*number);
                bytes += content.len() + 1;
            }
            if bytes > MAX_INPUT + 1 || hosts.len() > MAX_HOSTS + 1 {
                return Err(ReadError::TooLarge);
            }
        }
    }
    let mut hosts: Vec<_> = hosts.into_iter().collect();
    hosts.sort_by_cached_key(|(name, _)| (name.replace(|c: char| c.is_ascii_digit(), ""), name.len(), name.clone()));
    Ok(hosts.into_iter().map(|(name, output)| (Name::new(&name), output)).collect())
}

/// Every line keeps its number, and has only plain spaces and tabs.
fn without_colours(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for line in text.split('\n').flat_map(|line| line.trim_end_matches('\r').split('\r')) {
        let characters = anstream::adapter::strip_str(line).flat_map(str::chars);
        // Web pages add zero-width characters.
        let visible = characters.filter(|c| !matches!(c, '\u{feff}' | '\u{200b}'..='\u{200f}' | '\u{2060}'));
        plain.extend(visible.map(|c| if c.is_whitespace() && c != '\t' { ' ' } else { c }).chain(['\n']));
    }
    plain
}

fn unquoted(line: &str) -> &str {
    line.trim_start_matches([' ', '\t', '>', '#', '`']).trim_end_matches([' ', '\t', '`'])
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

//! Lists of hosts as Slurm, `pdsh` and `clush` write them: `login,node[01-04,07]`.

use super::MAX_HOSTS;

pub(super) fn is_host_list(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && !text.contains("[]")
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.,[]".contains(c))
}

/// Each name of `list`, or nothing if there are more than [`MAX_HOSTS`] or one is too long.
pub(super) fn expand(list: &str) -> Option<Vec<String>> {
    // No host's name is longer, and each range would copy it.
    const MAX_NAME: usize = 255;
    let (mut names, mut starts, mut rest) = (Vec::new(), vec![String::new()], list);
    loop {
        let (text, after) = rest.split_at(rest.find([',', '[']).unwrap_or(rest.len()));
        let (ranges, next) =
            after.strip_prefix('[').map_or(("", after), |open| open.split_once(']').unwrap_or((open, "")));
        let numbers: Vec<_> = ranges.split(',').flat_map(numbers).take(MAX_HOSTS + 1).collect();
        if names.len() + starts.len() * numbers.len() > MAX_HOSTS || starts[0].len() + text.len() > MAX_NAME {
            return None;
        }
        starts =
            starts.iter().flat_map(|start| numbers.iter().map(move |number| [start, text, number].concat())).collect();
        rest = next;
        if rest.is_empty() || rest.starts_with(',') {
            names.append(&mut starts);
            let Some(next) = rest.strip_prefix(',') else { return Some(names) };
            (starts, rest) = (vec![String::new()], next);
        }
    }
}

/// The numbers of `01-04`. Anything else stands for itself, up to the length of a number.
fn numbers(range: &str) -> Vec<String> {
    let ends = range.split_once('-').and_then(|(first, last)| Some((first.parse::<u32>().ok()?, last.parse().ok()?)));
    let width = range.find('-').unwrap_or_default().min(10);
    match ends.filter(|(first, last)| first <= last) {
        Some((first, last)) => (first..=last).take(MAX_HOSTS + 1).map(|number| format!("{number:0width$}")).collect(),
        None => vec![range.chars().take(10).collect()],
    }
}

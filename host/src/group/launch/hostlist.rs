//! Slurm's lists of nodes, such as `gpu[08-11,20],login1` or `rack[1-2]-node[001-128]`.

/// The first node. `None` if the list is malformed anywhere.
pub(super) fn first(list: &str) -> Option<String> {
    let (mut rest, mut nodes) = (list, vec![String::new()]);
    while !rest.is_empty() {
        let (plain, after) = rest.split_at(rest.find(['[', ',']).unwrap_or(rest.len()));
        if !plain.chars().all(|character| character.is_ascii_alphanumeric() || "-_.".contains(character)) {
            return None;
        }
        nodes.last_mut()?.push_str(plain);
        rest = if let Some(ranges) = after.strip_prefix('[') {
            let (ranges, after) = ranges.split_once(']')?;
            // The digits are kept as they are, because their zeros are part of the name.
            let starts: Option<Vec<_>> = ranges.split(',').map(start_of).collect();
            nodes.last_mut()?.push_str(starts?.first()?);
            after
        } else if let Some(after) = after.strip_prefix(',') {
            nodes.push(String::new());
            after
        } else {
            after
        };
    }
    nodes.iter().all(|node| !node.is_empty()).then(|| nodes.swap_remove(0))
}

fn start_of(range: &str) -> Option<&str> {
    let (start, end) = range.split_once('-').unwrap_or((range, range));
    let number = |digits: &str| digits.parse::<u64>().ok().filter(|_| !digits.starts_with('+'));
    (number(start)? <= number(end)?).then_some(start)
}

#[cfg(test)]
mod tests {
    use super::first;

    #[test]
    fn finds_the_first_node_of_every_form() {
        for (list, node) in [
            ("node1", "node1"),
            ("a,b", "a"),
            ("gpu[08-11,20],login1", "gpu08"),
            ("gpu[7,2-3]", "gpu7"),
            ("login-1,gpu[1-4]", "login-1"),
            ("rack[1-2]-node[001-128].example.org", "rack1-node001.example.org"),
            ("10.0.0.[4-9]", "10.0.0.4"),
        ] {
            assert_eq!(first(list).as_deref(), Some(node), "{list}");
        }
    }

    #[test]
    fn refuses_a_malformed_list() {
        for list in ["", ",a", "a,", "a[", "a[]", "a]", "a[1-]", "a[x]", "a[3-1]", "a[1,]", "a[[1]]", "a b", "a,b[+1]"]
        {
            assert_eq!(first(list), None, "{list}");
        }
    }
}

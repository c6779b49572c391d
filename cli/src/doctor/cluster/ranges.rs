//! Writes hosts as Slurm and `clush` do: `login,node[01-04,07]`.

/// Sorts `node9` before `node10`.
fn order(name: &str) -> (&str, usize, &str) {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    (stem, name.len(), &name[stem.len()..])
}

/// The names as one list, with ranges for those that follow each other.
pub fn fold<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut names: Vec<_> = names.into_iter().map(order).collect();
    names.sort_unstable();
    let follows = |one: &str, next: &str| {
        one.parse::<u32>().is_ok_and(|number| format!("{:01$}", u64::from(number) + 1, one.len()) == next)
    };
    let lists = names.chunk_by(|one, next| one.0 == next.0 && !one.2.is_empty()).map(|names| {
        let ranges = names.chunk_by(|one, next| follows(one.2, next.2)).map(|run| match run {
            [first, .., last] => format!("{}-{}", first.2, last.2),
            _ => run[0].2.into(),
        });
        let ranges = ranges.collect::<Vec<_>>().join(",");
        if names.len() == 1 { format!("{}{ranges}", names[0].0) } else { format!("{}[{ranges}]", names[0].0) }
    });
    lists.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_numbers_that_follow_each_other_make_a_range() {
        assert_eq!(super::fold(["n10", "n", "n9", "n12", "m1", "a08", "a09"]), "a[08-09],m1,n,n[9-10,12]");
    }
}

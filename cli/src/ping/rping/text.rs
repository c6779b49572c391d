//! What `rping` sends in each round.

/// A label, then the characters from `A` to `z` over and over, starting one later each round, then a zero.
pub fn of_round(round: u32, size: u32) -> Vec<u8> {
    let characters = b'A'..=b'z';
    let filler = characters.clone().cycle().skip(round as usize % characters.len());
    let text = format!("rdma-ping-{round}: ").into_bytes().into_iter().chain(filler);
    text.take(size.saturating_sub(1) as usize).chain([0]).take(size as usize).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_filler_moves_on_and_wraps() {
        assert_eq!(super::of_round(0, 18), b"rdma-ping-0: ABCD\0");
        assert_eq!(super::of_round(114, 20), b"rdma-ping-114: yzAB\0");
    }
}

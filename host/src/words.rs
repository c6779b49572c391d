//! Text from a peer, made fit for an error or a log.

use verbcore_core::types::Name;

/// The most characters of a peer's reason that are shown.
pub(crate) const LONGEST_REASON: usize = 500;

/// A peer's own words, as one short line.
pub(crate) fn printable(words: &[u8]) -> String {
    String::from_utf8_lossy(words).chars().take(LONGEST_REASON).map(Name::printable).collect()
}

/// Private data, if it is a reason that needs no change to be shown.
pub(crate) fn as_text(data: &[u8]) -> Option<String> {
    let text = str::from_utf8(data).ok()?.trim_end_matches('\0');
    (!text.is_empty() && text.chars().all(|c| Name::printable(c) == c)).then(|| text.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_can_neither_break_the_line_nor_turn_it_around() {
        for words in ["no\nroom", "no\u{1b}room", "no\u{2028}room", "no\u{202e}room", "no\u{2066}room"] {
            assert_eq!(printable(words.as_bytes()), "no?room");
            assert_eq!(as_text(words.as_bytes()), None);
        }
        assert_eq!(printable("déjà pris".as_bytes()), "déjà pris");
        assert_eq!(as_text("déjà pris\0\0".as_bytes()).as_deref(), Some("déjà pris"));
    }
}

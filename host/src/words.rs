//! Text from a peer, made fit for an error or a log.

/// The most characters of a peer's reason that are shown.
pub(crate) const LONGEST_REASON: usize = 500;

/// A peer's own words, as one short line.
pub(crate) fn printable(words: &[u8]) -> String {
    String::from_utf8_lossy(words).chars().take(LONGEST_REASON).map(|c| if c.is_control() { '?' } else { c }).collect()
}

/// Private data, if it is a reason that needs no change to be shown.
pub(crate) fn as_text(data: &[u8]) -> Option<String> {
    let text = str::from_utf8(data).ok()?.trim_end_matches('\0');
    (!text.is_empty() && !text.contains(char::is_control)).then(|| text.to_owned())
}

//! Undoes what terminals, editors and mail programs do to text.

/// The text without its encoding, colours, quoting and indentation. Every line keeps its number.
pub(super) fn clean(bytes: &[u8]) -> String {
    let text = decode(bytes);
    let mut cleaned = String::with_capacity(text.len());
    for line in text.split('\n').flat_map(|line| line.trim_end_matches('\r').split('\r')) {
        let plain = anstream::adapter::strip_str(line).to_string().replace(is_invisible, "");
        let unquoted = plain.trim_start_matches(|c: char| c.is_whitespace() || matches!(c, '>' | '#' | '`'));
        let content = unquoted.trim_end_matches(|c: char| c.is_whitespace() || c == '`');
        cleaned.extend(content.chars().map(|c| if c.is_whitespace() { ' ' } else { c }));
        cleaned.push('\n');
    }
    cleaned
}

/// The lines of cleaned text that are not blank, with their numbers.
pub(super) fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines()).filter(|(_, line)| !line.is_empty())
}

/// Whether it starts with a mark that people put before a remark on a row.
pub(super) fn is_remark(text: &str) -> bool {
    text.starts_with(['<', '#', '(', '←'])
}

/// Whether it says only that something is left out, as `...`, `[snip]` and `(3 more lines)` do.
pub(super) fn is_ellipsis(text: &str) -> bool {
    const WORDS: [&str; 10] =
        ["snip", "snipped", "cut", "omitted", "truncated", "skipped", "etc", "more", "lines", "gids"];
    let mut words = text.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty()).peekable();
    let has_dots = ["..", ". .", "…", "⋮"].iter().any(|dots| text.contains(dots));
    (has_dots || text.starts_with(['[', '<', '(']) && words.peek().is_some())
        && words.all(|word| WORDS.iter().any(|known| known.eq_ignore_ascii_case(word)))
}

/// Byte-order marks, and the zero-width characters that web pages add.
fn is_invisible(character: char) -> bool {
    matches!(character, '\u{feff}' | '\u{200b}'..='\u{200f}' | '\u{2060}')
}

fn decode(bytes: &[u8]) -> String {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let units = bytes.as_chunks().0.iter().copied().map(unit);
        char::decode_utf16(units).map(|character| character.unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
    };
    // The tables are ASCII, so UTF-16 without a mark shows as a zero in every other byte.
    let zeros_at = |parity| bytes.iter().skip(parity).step_by(2).filter(|&&byte| byte == 0).count();
    let mostly_zero_at = |parity: usize| zeros_at(parity) > bytes.len() / 4 && zeros_at(1 - parity) < bytes.len() / 8;
    match bytes {
        [0xff, 0xfe, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] => utf16(u16::from_be_bytes),
        _ if mostly_zero_at(1) => utf16(u16::from_le_bytes),
        _ if mostly_zero_at(0) => utf16(u16::from_be_bytes),
        // In the 8-bit encodings, 0xa0 is the no-break space that stands for indentation.
        _ => bytes.utf8_chunks().fold(String::new(), |mut text, chunk| {
            text.push_str(chunk.valid());
            text.extend(chunk.invalid().iter().map(|&byte| if byte == 0xa0 { ' ' } else { '?' }));
            text
        }),
    }
}

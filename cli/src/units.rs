//! Sizes, numbers and times, as people type and read them.

use std::time::Duration;

use parse_size::{ByteSuffix, Config};
use verbcore::internal::{DURATION_FORMS, parse_duration};
use verbcore::types::{MAX_MESSAGE, Mtu};

/// Reads `64`, `4K`, `4Ki`, `1.5M` or `1MiB`, in any letter case. Every prefix is a power of 1,024.
pub fn parse_size(text: &str) -> Result<u32, String> {
    let size = parse_scaled(text, Config::new().with_binary())
        .ok_or("write a whole number of bytes, such as 64, 4K or 1.5MiB")?;
    u32::try_from(size).ok().filter(|size| *size <= MAX_MESSAGE).ok_or_else(|| "a message has at most 2 GiB".into())
}

/// Reads `1000`, `10k` or `1.5M`, which are powers of 1,000, or `4Ki`.
pub fn parse_count(text: &str) -> Result<u32, String> {
    let count = parse_scaled(text, Config::new().with_byte_suffix(ByteSuffix::Deny));
    let count = count.and_then(|count| u32::try_from(count).ok()).filter(|count| *count > 0);
    count.ok_or_else(|| format!("write a number from 1 to {}, such as 1000 or 10k", u32::MAX))
}

/// A number that is too large for 64 bits is the largest.
fn parse_scaled(text: &str, config: Config) -> Option<u64> {
    // `1.024` is a thousand to some people, and would be rounded to one.
    let has_prefix = text.chars().any(|letter| "kmgte".contains(letter.to_ascii_lowercase()));
    if !has_prefix && text.split_once('.').is_some_and(|(_, fraction)| !matches!(fraction.trim(), "" | "0")) {
        return None;
    }
    match config.parse_size(text.trim()) {
        Err(parse_size::Error::PosOverflow) => Some(u64::MAX),
        parsed => parsed.ok(),
    }
}

pub fn parse_mtu(text: &str) -> Result<Mtu, &'static str> {
    parse_size(text).ok().and_then(Mtu::from_bytes).ok_or("write 256, 512, 1024, 2048 or 4096")
}

/// Reads a field of a packet: `17`, `0x11`, `11h`, Verilog's `24'h11`, or hexadecimal that has a letter, such as `a1b2`.
pub fn parse_number(text: &str) -> Result<u64, String> {
    let text = text.trim().to_ascii_lowercase().replace('_', "");
    let verilog = text.split_once('\'').filter(|(width, _)| width.bytes().all(|byte| byte.is_ascii_digit()));
    let verilog = |base| verilog.and_then(|(_, number)| number.strip_prefix(base));
    let hexadecimal = text.strip_prefix("0x").or(text.strip_suffix('h')).or(verilog('h'));
    let (digits, radix) = match hexadecimal.map(|digits| (digits, 16)).or(verilog('d').map(|digits| (digits, 10))) {
        Some(marked) => marked,
        None if !text.bytes().all(|byte| byte.is_ascii_digit()) => (&text[..], 16),
        None if text.starts_with('0') && text.trim_start_matches('0').len() > 1 => {
            return Err(format!("write 0x{text} if it is hexadecimal, or else leave out the leading zeros"));
        }
        None => (&text[..], 10),
    };
    u64::from_str_radix(digits, radix).map_err(|_| "write a number of at most 64 bits, such as 17 or 0x11".into())
}

pub fn parse_time(text: &str) -> Result<Duration, String> {
    const A_YEAR: Duration = Duration::from_secs(365 * 86_400);
    parse_duration(text).filter(|time| *time <= A_YEAR).ok_or_else(|| format!("write {DURATION_FORMS}, up to a year"))
}

/// A size in the largest unit that holds it exactly.
pub fn show_size(size: u32) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    let (shift, unit) =
        units.into_iter().find(|(shift, _)| size > 0 && size.trailing_zeros() >= *shift).unwrap_or((0, "B"));
    format!("{} {unit}", size >> shift)
}

/// `1 packet` or `2 packets`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A rate such as `3.21 GB/s`, in powers of 1,000.
pub fn show_rate(per_second: f64, unit: &str) -> String {
    let prefixes = [(1e9, "G"), (1e6, "M"), (1e3, "k")];
    let (scale, prefix) = prefixes.into_iter().find(|(scale, _)| per_second >= *scale).unwrap_or((1.0, ""));
    format!("{:.2} {prefix}{unit}/s", per_second / scale)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_sizes() {
        for (text, size) in [("0", 0), ("64", 64), ("4K", 4096), ("1MiB", 1 << 20), ("2g", 1 << 31), ("4097 B", 4097)] {
            assert_eq!(parse_size(text), Ok(size));
        }
        for text in ["1.5M", "1.5m", "1.5 MiB", "1.5MB", "1536Ki", "1536kb", " 1_572_864 ", "1.572864e6"] {
            assert_eq!(parse_size(text), Ok(3 << 19), "{text}");
        }
        for text in ["", "K", "-1", "1.5", "1.024", "1.000", "1,5M", "4X", "2049M", "4G", "99999999999999999999"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn reads_counts() {
        assert_eq!(["7", "10k", "10K", "1.5M", "4Ki"].map(parse_count), [7, 10_000, 10_000, 1_500_000, 4096].map(Ok));
        for text in ["", "0", "-1", "1.5", "1KB", "5G"] {
            assert!(parse_count(text).is_err(), "{text}");
        }
    }

    #[test]
    fn reads_numbers_in_either_base_and_never_guesses() {
        for text in ["26", " 26 ", "0x1a", "0X00001A", "1a", "00001a", "1Ah", "24'h00_001a", "'h1A", "24'd26"] {
            assert_eq!(parse_number(text), Ok(26), "{text}");
        }
        assert_eq!(["0", "000000", "007"].map(parse_number), [0, 0, 7].map(Ok));
        assert!(parse_number("000011").unwrap_err().contains("0x000011"));
        for text in ["", "0x", "-1", "1.5", "qp", "8'b11", "0x10000000000000000"] {
            assert!(parse_number(text).is_err(), "{text}");
        }
    }

    #[test]
    fn reads_times() {
        assert_eq!(parse_time("250ms"), Ok(Duration::from_millis(250)));
        assert_eq!(parse_time("0.25"), Ok(Duration::from_millis(250)));
        for text in ["0", "-1", "nan", "inf", "1e300", "2years", "soon"] {
            assert!(parse_time(text).is_err(), "{text}");
        }
    }

    #[test]
    fn shows_sizes_exactly() {
        assert_eq!([0, 4097, 4096, 64 << 20].map(show_size), ["0 B", "4097 B", "4 KiB", "64 MiB"]);
        assert_eq!(show_rate(3.214e9, "B"), "3.21 GB/s");
    }
}

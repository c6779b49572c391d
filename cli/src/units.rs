//! Sizes and times, as people type and read them.

use std::time::Duration;

use verbcore::types::MAX_MESSAGE;

/// Reads `64`, `4K` or `1MiB`. Every prefix is a power of 1,024.
pub fn parse_size(text: &str) -> Result<u32, String> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let shift = match unit.trim().to_ascii_lowercase().as_str() {
        "" | "b" => Some(0),
        "k" | "kb" | "kib" => Some(10),
        "m" | "mb" | "mib" => Some(20),
        "g" | "gb" | "gib" => Some(30),
        _ => None,
    };
    let shift = shift.filter(|_| !digits.is_empty()).ok_or("write a whole number of bytes, such as 64, 4K or 1MiB")?;
    let size = digits.parse::<u32>().ok().and_then(|number| number.checked_mul(1 << shift));
    size.filter(|size| *size <= MAX_MESSAGE).ok_or_else(|| "a message has at most 2 GiB".into())
}

pub fn parse_seconds(text: &str) -> Result<Duration, String> {
    const A_YEAR: f64 = 365.0 * 86_400.0;
    let seconds = text.parse().ok().filter(|seconds| *seconds > 0.0 && *seconds <= A_YEAR);
    seconds.map(Duration::from_secs_f64).ok_or_else(|| "write a number of seconds above 0, such as 0.5".into())
}

/// A size in the largest unit that holds it exactly.
pub fn show_size(size: u32) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    let (shift, unit) =
        units.into_iter().find(|(shift, _)| size > 0 && size.trailing_zeros() >= *shift).unwrap_or((0, "B"));
    format!("{} {unit}", size >> shift)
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
        for text in ["", "K", "-1", "1.5K", "4X", "2049M", "4G", "99999999999999999999"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn reads_seconds() {
        assert_eq!(parse_seconds("0.25"), Ok(Duration::from_millis(250)));
        for text in ["0", "-1", "nan", "inf", "1e300", "soon"] {
            assert!(parse_seconds(text).is_err(), "{text}");
        }
    }

    #[test]
    fn shows_sizes_exactly() {
        assert_eq!([0, 4097, 4096, 64 << 20].map(show_size), ["0 B", "4097 B", "4 KiB", "64 MiB"]);
        assert_eq!(show_rate(3.214e9, "B"), "3.21 GB/s");
    }
}

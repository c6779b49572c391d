//! A length of time, as people type it.

use std::time::Duration;

/// What [`parse_duration`] takes.
pub const DURATION_FORMS: &str = "a number of seconds above 0, or a time such as 30s, 500ms or 5m";

/// Reads `30`, `0.5`, `500ms` or `1h 30min`, in any letter case. Every flag and variable with a time uses it.
pub fn parse_duration(text: &str) -> Option<Duration> {
    parse_delay(text).filter(|time| !time.is_zero())
}

/// The same, but 0 is a time too.
pub fn parse_delay(text: &str) -> Option<Duration> {
    // humantime takes `M` for a month, and wants a digit before a point.
    let text = text.trim().to_lowercase();
    let text = if text.starts_with('.') { format!("0{text}") } else { text };
    match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        // humantime panics on a sum of exactly 2^64 seconds, which eleven digits cannot reach.
        Err(_) if text.bytes().filter(u8::is_ascii_digit).count() > 11 => None,
        Err(_) => humantime::parse_duration(&text).ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_times_as_people_type_them() {
        for (texts, milliseconds) in [
            (&["30", " 30 ", "30s", "30S", "30 s", "30sec", "30 Seconds", "3e1", "0.5m"][..], 30_000),
            (&["0.5", ".5", ".5s", "500ms", "500MS", "500000us", "500000µs"], 500),
            (&["5m", "5M", "5min", "5 minutes"], 300_000),
            (&["1.5h", "1h30m", "1h 30min"], 5_400_000),
        ] {
            for text in texts {
                assert_eq!(parse_duration(text), Some(Duration::from_millis(milliseconds)), "{text}");
            }
        }
    }

    #[test]
    fn refuses_what_is_no_time_or_is_ambiguous() {
        let huge = "18446744073709551615s 1000ms";
        for text in ["", "s", "0", "0s", "-1", "-1s", "nan", "inf", "1e300", "soon", "1,5", "1:30", "1m30", "5x", huge]
        {
            assert_eq!(parse_duration(text), None, "{text}");
        }
    }
}

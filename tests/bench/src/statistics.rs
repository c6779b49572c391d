//! Medians, ranges and ratios.

use std::fmt;

use serde::{Deserialize, Serialize};

/// One figure from each round, in the order of the rounds.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sample(Vec<f64>);

impl FromIterator<f64> for Sample {
    fn from_iter<I: IntoIterator<Item = f64>>(figures: I) -> Self {
        Self(figures.into_iter().collect())
    }
}

/// A typical figure, and the range of the rounds. Of nothing it is NaN, which meets no target.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Summary {
    pub median: f64,
    pub least: f64,
    pub most: f64,
}

impl Sample {
    pub fn summary(&self) -> Summary {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        let (last, at) = (sorted.len().saturating_sub(1), |index| sorted.get(index).copied().unwrap_or(f64::NAN));
        Summary { median: f64::midpoint(at(last / 2), at(last.div_ceil(2))), least: at(0), most: at(last) }
    }

    /// The ratio of the medians, and the range of the ratios within each round.
    pub fn over(&self, other: &Self) -> Summary {
        let by_round: Self = self.0.iter().zip(&other.0).map(|(ours, theirs)| ours / theirs).collect();
        Summary { median: self.summary().median / other.summary().median, ..by_round.summary() }
    }

    pub fn scaled(&self, factor: f64) -> Self {
        self.0.iter().map(|figure| figure * factor).collect()
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [median, least, most] = [self.median, self.least, self.most].map(rounded);
        if least == most { f.write_str(&median) } else { write!(f, "{median} ({least} to {most})") }
    }
}

/// Three digits, or all those before the point.
pub fn rounded(figure: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].into_iter().filter(|limit| figure < *limit).count();
    format!("{figure:.*}", if figure == 0.0 { 0 } else { decimals })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample<const N: usize>(figures: [f64; N]) -> Sample {
        figures.into_iter().collect()
    }

    #[test]
    fn the_median_is_the_middle_or_between_the_two_there() {
        assert_eq!(sample([9.0, 1.0, 2.0]).summary(), Summary { median: 2.0, least: 1.0, most: 9.0 });
        assert_eq!(sample([9.0, 1.0, 2.0, 4.0]).summary().median, 3.0);
        assert!(sample([]).summary().median.is_nan());
    }

    #[test]
    fn a_ratio_is_of_the_medians_and_its_range_pairs_the_rounds() {
        let ratio = sample([8.0, 2.0, 6.0]).over(&sample([2.0, 4.0, 1.0]));
        assert_eq!(ratio, Summary { median: 3.0, least: 0.5, most: 6.0 });
    }

    #[test]
    fn figures_keep_three_digits() {
        assert_eq!([0.0, 0.8514, 4.126, 41.26, 4126.4].map(rounded), ["0", "0.851", "4.13", "41.3", "4126"]);
        assert_eq!(sample([1.0, 2.0, 30.0]).summary().to_string(), "2.00 (1.00 to 30.0)");
        assert_eq!(sample([1500.0]).summary().to_string(), "1500");
    }
}

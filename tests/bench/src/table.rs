//! Results against their targets, as Markdown.

use std::fmt;

use crate::statistics::{Sample, Summary};

#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
    Under(f64),
    Between(f64, f64),
    /// The figure is only there to be read.
    None,
}

impl Target {
    /// Its cell, and whether `figure` is good enough.
    fn judge(self, figure: f64) -> (String, bool) {
        let (words, is_met) = match self {
            Self::AtMost(bound) => (format!("at most {bound}"), figure <= bound),
            Self::AtLeast(bound) => (format!("at least {bound}"), figure >= bound),
            Self::Under(bound) => (format!("under {bound}"), figure < bound),
            Self::Between(low, high) => (format!("{low} to {high}"), (low..=high).contains(&figure)),
            Self::None => return (String::new(), true),
        };
        let is_met = is_met && figure.is_finite();
        (format!("{words}: {}", if is_met { "met" } else { "MISSED" }), is_met)
    }
}

pub struct Row {
    cells: [String; 5],
    is_met: bool,
}

impl Row {
    /// The target is for the ratio of ours to theirs.
    pub fn ratio(work: &str, ours: &Sample, (name, theirs): (&str, &Sample), target: Target) -> Self {
        let ratio = ours.over(theirs);
        Self::new(
            [work.into(), ours.summary().to_string(), format!("{name}: {}", theirs.summary()), ratio.to_string()],
            ratio,
            target,
        )
    }

    /// The target is for the figure itself.
    pub fn alone(work: &str, ours: &Sample, target: Target) -> Self {
        Self::new([work.into(), ours.summary().to_string(), String::new(), String::new()], ours.summary(), target)
    }

    /// Figures that have no target, as text.
    pub fn remark(work: &str, text: &str) -> Self {
        Self { cells: [work, text, "", "", ""].map(String::from), is_met: true }
    }

    pub fn failed(trial: &str) -> Self {
        Self { cells: [trial, "", "", "", "FAILED"].map(String::from), is_met: false }
    }

    fn new([work, ours, theirs, ratio]: [String; 4], judged: Summary, target: Target) -> Self {
        let (verdict, is_met) = target.judge(judged.median);
        Self { cells: [work, ours, theirs, ratio, verdict], is_met }
    }
}

#[derive(Default)]
pub struct Table(Vec<Row>);

impl Table {
    pub fn extend(&mut self, rows: Vec<Row>) {
        self.0.extend(rows);
    }

    pub fn all_met(&self) -> bool {
        self.0.iter().all(|row| row.is_met)
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.0.is_empty() {
            writeln!(f, "| Work | verbcore | Against | Ratio | Target |\n|---|---|---|---|---|")?;
        }
        self.0.iter().try_for_each(|row| writeln!(f, "| {} |", row.cells.join(" | ")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_is_judged_before_rounding_and_no_figure_meets_none() {
        let verdicts = |target: Target| [0.9999, 1.0, 1.0001, f64::NAN, f64::INFINITY].map(|it| target.judge(it).1);
        assert_eq!(verdicts(Target::AtMost(1.0)), [true, true, false, false, false]);
        assert_eq!(verdicts(Target::AtLeast(1.0)), [false, true, true, false, false]);
        assert_eq!(verdicts(Target::Under(1.0)), [true, false, false, false, false]);
    }

    #[test]
    fn one_miss_or_failure_fails_the_table() {
        let [ours, theirs] = [3.0, 4.0].map(|figure| Sample::from_iter([figure]));
        let row = |bound| Row::ratio("work", &ours, ("peer", &theirs), Target::AtMost(bound));
        assert!(Table(vec![row(0.8)]).all_met());
        assert!(!Table(vec![row(0.8), Row::failed("trial")]).all_met());
        let missed = Table(vec![row(0.8), row(0.7)]);
        assert!(!missed.all_met());
        assert!(missed.to_string().ends_with("| work | 3.00 | peer: 4.00 | 0.750 | at most 0.7: MISSED |\n"));
    }
}

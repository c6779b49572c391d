//! Notices other programs on the two CPUs. They slow the contenders unequally, so a verdict can flip either way.

use anyhow::{Context, Result};

/// Clock ticks so far.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ticks {
    /// Of CPUs 0 and 1, in any state.
    all: f64,
    /// Those in which they ran a program, or the hypervisor held them back.
    busy: f64,
    /// Of this process, and of the children that it has reaped.
    ours: f64,
}

impl Ticks {
    pub fn now() -> Result<Self> {
        let (machine, own) = (std::fs::read_to_string("/proc/stat")?, std::fs::read_to_string("/proc/self/stat")?);
        Self::parse(&machine, &own).context("cannot read the times of CPUs 0 and 1")
    }

    fn parse(machine: &str, own: &str) -> Option<Self> {
        fn numbers(fields: &str) -> Vec<f64> {
            fields.split_whitespace().map(|field| field.parse().unwrap_or(0.0)).collect()
        }
        // The program's name ends the part that may hold spaces. Its four times follow eleven fields later.
        let ours = numbers(own.rsplit_once(')')?.1).get(11..15)?.iter().sum();
        let mut ticks = Self { all: 0.0, busy: 0.0, ours };
        for cpu in ["cpu0 ", "cpu1 "] {
            let states = *numbers(machine.lines().find_map(|line| line.strip_prefix(cpu))?).first_chunk::<8>()?;
            let [user, nice, system, .., stolen] = states;
            ticks.all += states.iter().sum::<f64>();
            ticks.busy += user + nice + system + stolen;
        }
        Some(ticks)
    }

    /// About what share of the two CPUs went to others.
    pub fn share_of_others(self, since: Self) -> f64 {
        ((self.busy - since.busy) - (self.ours - since.ours)) / (self.all - since.all)
    }
}

#[test]
fn what_is_busy_and_not_ours_is_of_others() {
    let machine =
        "cpu  9 9 9 9 9 9 9 9 0 0\ncpu0 10 20 5 60 0 0 5 0 0 0\ncpu1 30 0 10 55 0 0 0 5 0 0\ncpu10 9 9 9 9 9 9 9 9\n";
    let ticks = Ticks::parse(machine, "7 (a) b) S 1 7 7 0 -1 4 99 99 99 99 1 2 20 7 20 0").unwrap();
    assert_eq!(ticks, Ticks { all: 200.0, busy: 80.0, ours: 30.0 });
    assert_eq!(ticks.share_of_others(Ticks { all: 100.0, busy: 10.0, ours: 5.0 }), 0.45);
    assert_eq!(Ticks::parse("cpu0 1 1 1 1 1 1 1 1\n", "7 (a) S 1 7 7 0 -1 4 9 9 9 9 1 2 20 7"), None);
}

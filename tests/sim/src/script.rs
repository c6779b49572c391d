//! Lists of steps: where they come from, and how a failing one shrinks.

use std::fmt::{self, Debug};
use std::panic::{AssertUnwindSafe, catch_unwind};

use arbitrary::{Arbitrary, Unstructured};

use crate::{Capture, Simulator, Violation};

const MOST_STEPS: usize = 200;

/// The random bytes behind [`Script::from_seed`]. They also serve as a fuzzer's input.
pub fn seeded_bytes(seed: u64) -> Vec<u8> {
    let mut random = oorandom::Rand32::new(seed);
    (0..random.rand_range(100..700)).map(|_| random.rand_u32() as u8).collect()
}

/// All that one run depends on. Any of its steps may be left out, so each must mean something in
/// any state, if only that it is skipped.
#[derive(Clone, Debug, PartialEq)]
pub struct Script<Setup, Step> {
    /// The seed of the [`Simulator`].
    pub seed: u64,
    /// What is chosen once.
    pub setup: Setup,
    /// What happens, in order.
    pub steps: Vec<Step>,
}

impl<'a, Setup: Arbitrary<'a>, Step: Arbitrary<'a>> Arbitrary<'a> for Script<Setup, Step> {
    /// It takes all the bytes, or as many as 200 steps need.
    fn arbitrary(u: &mut Unstructured<'a>) -> arbitrary::Result<Self> {
        let (seed, setup) = (u16::arbitrary(u)?.into(), u.arbitrary()?);
        let steps = (0..MOST_STEPS).map_while(|_| if u.is_empty() { None } else { u.arbitrary().ok() }).collect();
        Ok(Self { seed, setup, steps })
    }
}

impl<Setup: for<'a> Arbitrary<'a>, Step: for<'a> Arbitrary<'a>> Script<Setup, Step> {
    /// The script that a fuzzer's input stands for. It fails only if `Setup` refuses the bytes.
    pub fn from_bytes(bytes: &[u8]) -> arbitrary::Result<Self> {
        Unstructured::new(bytes).arbitrary()
    }

    /// A random script. It fails only if `Setup` refuses the bytes.
    pub fn from_seed(seed: u64) -> arbitrary::Result<Self> {
        Self::from_bytes(&seeded_bytes(seed))
    }
}

impl<Setup: Clone, Step: Clone> Script<Setup, Step> {
    /// Calls `run` with a new simulator. If that fails or panics, it drops steps for as long as
    /// the rest still fail.
    pub fn check<T>(
        &self,
        run: impl Fn(&Self, &mut Simulator) -> Result<T, Violation>,
    ) -> Result<T, Box<Failure<Setup, Step>>> {
        let mut failure = match self.clone().attempt(&run) {
            Ok(outcome) => return Ok(outcome),
            Err(failure) => failure,
        };
        let mut span = self.steps.len();
        while span > 0 {
            let before = failure.script.steps.len();
            for start in (0..before).step_by(span).rev() {
                let mut shorter = failure.script.clone();
                shorter.steps.drain(start..shorter.steps.len().min(start + span));
                failure = shorter.attempt(&run).err().unwrap_or(failure);
            }
            // Without one step, an earlier verdict on another may no longer hold.
            if span > 1 || failure.script.steps.len() == before {
                span /= 2;
            }
        }
        Err(failure)
    }

    fn attempt<T>(
        self,
        run: &impl Fn(&Self, &mut Simulator) -> Result<T, Violation>,
    ) -> Result<T, Box<Failure<Setup, Step>>> {
        let mut sim = Simulator::new(self.seed);
        let outcome = catch_unwind(AssertUnwindSafe(|| run(&self, &mut sim))).unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Err(violation!("panicked: {}", text.unwrap_or("no message")))
        });
        outcome.map_err(|violation| Box::new(Failure { script: self, violation, capture: sim.take_capture() }))
    }
}

impl<Setup: Debug, Step: Debug> fmt::Display for Script<Setup, Step> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "simulator seed {}, {:?}", self.seed, self.setup)?;
        self.steps.iter().zip(1..).try_for_each(|(step, number)| write!(f, "\n{number:4}. {step:?}"))
    }
}

/// A script that fails, and from which no single step can be dropped.
#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub struct Failure<Setup, Step> {
    /// The steps that remain.
    pub script: Script<Setup, Step>,
    /// The rule that they break.
    pub violation: Violation,
    /// The packets of their run.
    pub capture: Capture,
}

impl<Setup: Debug, Step: Debug> fmt::Display for Failure<Setup, Step> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n{}", self.violation, self.script)
    }
}

/// The same as `Display`, so that `unwrap` prints something readable.
impl<Setup: Debug, Step: Debug> Debug for Failure<Setup, Step> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<Setup: Debug, Step: Debug> std::error::Error for Failure<Setup, Step> {}

/// Draws that cost one byte each and never fail, so that a small mutation makes a small change.
pub(crate) trait Draw {
    fn byte(&mut self) -> u8;

    fn below(&mut self, bound: u8) -> u8 {
        self.byte() % bound
    }

    /// False once the bytes have run out.
    fn one_in(&mut self, odds: u8) -> bool {
        self.below(odds) == odds - 1
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[usize::from(self.byte()) % choices.len()]
    }
}

impl Draw for Unstructured<'_> {
    fn byte(&mut self) -> u8 {
        self.arbitrary().unwrap_or(0)
    }
}

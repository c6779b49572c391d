//! The parts that remain still work.

use verbcore_conformance::{End, Host, Outcome, Suite};
use verbcore_core::types::{Instant, PortNumber};

use crate::HAS_UD;
use crate::cable::{boards, memory, source};

#[derive(Default)]
struct VirtualHost {
    nanos: u64,
    drawn: u32,
}

impl Host for VirtualHost {
    fn now(&mut self) -> Instant {
        Instant::from_nanos(self.nanos)
    }

    fn idle(&mut self) {
        self.nanos += 200_000;
    }

    fn random(&mut self) -> u32 {
        self.drawn += 1;
        self.drawn.wrapping_mul(0x9e37_79b9)
    }
}

#[test]
fn every_check_passes_or_is_not_supported() {
    let [mut near, mut far] = boards();
    let [mut near_end, mut far_end] =
        [&near, &far].map(|board| End::new(memory(64 * 1024), PortNumber::FIRST, source(board)));
    let mut passed = Vec::new();
    let summary = Suite::new(&mut VirtualHost::default()).on_two_devices(
        (&mut near, &mut near_end),
        (&mut far, &mut far_end),
        &mut |report| {
            println!("{report}");
            passed.extend((report.outcome == Outcome::Passed).then(|| report.name.to_owned()));
        },
    );
    assert_eq!(summary.failed, 0);
    // No set both makes READs and answers them.
    for (name, runs) in
        [("rc/send", true), ("rc/write", true), ("ud/send", HAS_UD), ("uc/send", false), ("rc/read", false)]
    {
        assert_eq!(passed.iter().any(|passed| passed == name), runs, "{name}");
    }
}

#[cfg(feature = "model")]
#[test]
fn random_calls_follow_the_model() {
    use verbcore_sim::calls;

    let reached = calls::check(calls::seeded(0..100), || boards().into_iter().next().unwrap()).unwrap();
    assert!(reached.successes > 0);
}

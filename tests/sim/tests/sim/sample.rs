//! The first seeds of each kind of scenario. The example `scenarios` runs any number.

use std::collections::HashSet;

use verbcore_core::qp::QpState;
use verbcore_sim::attack::{self, Attack};
use verbcore_sim::calls::{self, Calls};
use verbcore_sim::traffic::{self, Traffic};

#[test]
fn traffic_keeps_every_rule_and_mostly_succeeds() {
    let (mut successes, mut failures) = (0, 0);
    for seed in 0..1500 {
        let reached = Traffic::from_seed(seed).unwrap().check(traffic::run).unwrap();
        (successes, failures) = (successes + reached.successes, failures + reached.failures);
    }
    // A device that failed every request on a faulty network would break no rule.
    assert!(successes > 2 * failures && failures > 0, "{successes} successes and {failures} failures");
}

#[test]
fn forged_packets_reach_only_what_a_key_or_a_request_allows() {
    for seed in 0..600 {
        Attack::from_seed(seed).unwrap().check(attack::run).unwrap();
    }
}

#[test]
fn any_calls_do_what_the_model_predicts() {
    let run = |seed| Calls::from_seed(seed).unwrap().check(calls::run_simulated).unwrap();
    assert_eq!((0..5000).flat_map(run).collect::<HashSet<_>>(), QpState::ALL.into());
}

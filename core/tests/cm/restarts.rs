//! A caller that starts again without a farewell, as a board does after a reset.

use std::time::Duration;

use crate::network::*;

fn story_after_restart(seed: u8, wait: Duration) -> String {
    let board = |seed| Node::new("10.0.0.1", 4791, |config| config.seed = [seed; 16]);
    let mut network = Network::of([board(1), Node::listener("10.0.0.2", 4791)]);
    network.call(&network.target()).unwrap();
    network.run(Duration::ZERO);
    network.nodes[CALLER] = board(seed);
    network.call(&network.target()).unwrap();
    network.run(wait);
    network.story(CALLER)
}

#[test]
fn with_a_new_seed_it_connects_at_once() {
    assert_eq!(story_after_restart(2, Duration::ZERO), "Connected");
}

/// docs/porting.md warns of this. The two requests are the same in every byte.
#[test]
fn with_the_same_seed_its_call_is_taken_for_a_repeat() {
    assert_eq!(story_after_restart(1, TIMEOUT), "TimedOut");
}

//! Header prediction must do exactly what the full path does.

use std::fmt::Debug;

use verbcore_core::soft::{SoftConfig, SoftDevice};
use verbcore_sim::arbitrary::Arbitrary;
use verbcore_sim::{Script, Simulator, Violation, attack, traffic};

fn compare<Setup, Step, T>(seeds: u64, run: fn(&Script<Setup, Step>, &mut Simulator) -> Result<T, Violation>)
where
    Setup: for<'a> Arbitrary<'a> + Debug,
    Step: for<'a> Arbitrary<'a> + Debug,
    T: PartialEq,
{
    for seed in 0..seeds {
        let script = Script::from_seed(seed).unwrap();
        let [predicted, full] = [true, false].map(|predicts| {
            let mut sim = Simulator::new(script.seed);
            sim.build_devices_with(move |storage, config, link| {
                let mut config: SoftConfig = *config;
                config.predicts = predicts;
                Ok(Box::new(SoftDevice::in_memory(storage, &config, link)?))
            });
            (run(&script, &mut sim).unwrap(), sim.take_capture())
        });
        assert!(predicted == full, "seed {seed} runs differently: {script}");
    }
}

#[test]
fn traffic_has_the_same_packets_at_the_same_times() {
    compare(600, traffic::run);
}

#[test]
fn forged_packets_have_the_same_effect() {
    compare(300, attack::run);
}

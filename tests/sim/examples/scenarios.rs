//! Runs seeded scenarios, or replays one. docs/contributing/simulator.md has the commands.

use std::error::Error;
use std::fmt::Debug;
use std::fs::File;
use std::io::BufWriter;
use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::time::Instant;

use verbcore_sim::arbitrary::Arbitrary;
use verbcore_sim::{Script, Simulator, Violation, attack, calls, seeded_bytes, traffic};

const USAGE: &str = "\
usage: scenarios run COUNT [FIRST_SEED]
       scenarios replay traffic|attack|calls SEED|INPUT_FILE [PCAP_FILE]
The fuzz targets' names serve too: engine_pair, hostile_peer and qp_state.";

const COMMAND: &str = "cargo run -p verbcore-sim --example scenarios --";

/// Traffic has the most oracles, so it gets half of the seeds.
const KINDS: [&str; 4] = ["traffic", "attack", "traffic", "calls"];

type Outcome = Result<(), Box<dyn Error>>;

enum Mode<'a> {
    Quiet,
    Replay { pcap: Option<&'a str> },
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let outcome = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["run", count] => run(count, "0"),
        ["run", count, first] => run(count, first),
        ["replay", kind, input] => replay(kind, input, None),
        ["replay", kind, input, pcap] => replay(kind, input, Some(pcap)),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    outcome.inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run(count: &str, first: &str) -> Outcome {
    let count: NonZeroUsize = count.parse().map_err(|_| format!("COUNT must be a number from 1, not `{count}`"))?;
    let first: u64 = first.parse().map_err(|_| format!("FIRST_SEED must be a number, not `{first}`"))?;
    let start = Instant::now();
    for seed in (0..count.get() as u64).map(|offset| first.wrapping_add(offset)) {
        let kind = KINDS[seed as usize % KINDS.len()];
        let outcome = check_kind(kind, &seeded_bytes(seed), &Mode::Quiet);
        outcome
            .map_err(|failure| format!("{failure}\nto see it again: {COMMAND} replay {kind} {seed} failure.pcap"))?;
    }
    println!("{count} scenarios from seed {first} passed in {:.1?}", start.elapsed());
    Ok(())
}

fn replay(kind: &str, input: &str, pcap: Option<&str>) -> Outcome {
    let bytes = input.parse().map(seeded_bytes).or_else(|_| std::fs::read(input));
    check_kind(kind, &bytes.map_err(|error| format!("cannot read {input}: {error}"))?, &Mode::Replay { pcap })
}

fn check_kind(kind: &str, bytes: &[u8], mode: &Mode<'_>) -> Outcome {
    match kind {
        "traffic" | "engine_pair" => check(bytes, mode, traffic::run),
        "attack" | "hostile_peer" => check(bytes, mode, attack::run),
        "calls" | "qp_state" => check(bytes, mode, calls::run_simulated),
        _ => Err(format!("`{kind}` is no kind of scenario\n{USAGE}").into()),
    }
}

fn check<Setup, Step, T>(
    bytes: &[u8],
    mode: &Mode<'_>,
    run: fn(&Script<Setup, Step>, &mut Simulator) -> Result<T, Violation>,
) -> Outcome
where
    Setup: for<'a> Arbitrary<'a> + Clone + Debug + 'static,
    Step: for<'a> Arbitrary<'a> + Clone + Debug + 'static,
{
    let script = Script::from_bytes(bytes)?;
    let outcome = script.check(|script, sim| run(script, sim).map(|_| sim.take_capture()));
    if let Mode::Replay { pcap } = mode {
        let capture = outcome.as_ref().unwrap_or_else(|failure| &failure.capture);
        if let Some(path) = pcap {
            let written = File::create(path).and_then(|file| capture.write_pcap(BufWriter::new(file)));
            written.map_err(|error| format!("cannot write {path}: {error}"))?;
        }
        if outcome.is_ok() {
            println!("{script}\npassed, with {} packets", capture.0.len());
        }
    }
    outcome.map(drop).map_err(|failure| failure as Box<dyn Error>)
}

//! `verbcore group` under launchers inside each other, and with ranks that start apart.

use std::net::TcpListener;
use std::process::Command;
use std::time::Duration;

use crate::support::{Running, isolated, run, verbcore};

const QUICK: &str = "group --size 64 --seconds 0.01 --json";

/// A shell stands for each launcher, from the outermost in: it adds its variables, and forks the next.
fn under(launchers: &[&str]) -> Command {
    let program = format!("\"$PROGRAM\" {QUICK}");
    let nest =
        |inner: String, variables: &&str| format!("{variables} sh -c {}; exit $?", shlex::try_quote(&inner).unwrap());
    let mut command = isolated("sh", "-c");
    command.arg(launchers.iter().rev().fold(program, nest)).env("PROGRAM", env!("CARGO_BIN_EXE_verbcore"));
    command
}

fn launcher(name: &str, rank: usize, size: usize) -> String {
    let job = std::process::id();
    match name {
        "by hand" => format!("RANK={rank} WORLD_SIZE={size} MASTER_PORT={job}"),
        "torchrun" => format!("RANK={rank} WORLD_SIZE={size} TORCHELASTIC_RUN_ID={job}"),
        "mpirun" => format!("OMPI_COMM_WORLD_RANK={rank} OMPI_COMM_WORLD_SIZE={size} PMIX_NAMESPACE={job}"),
        "srun" => format!("SLURM_PROCID={rank} SLURM_STEP_NUM_TASKS={size} SLURM_JOB_ID={job} SLURM_STEP_ID=0"),
        _ => unreachable!(),
    }
}

#[test]
fn the_innermost_launcher_gives_the_rank() {
    for (outer, size, inner) in [
        ("by hand", 1, "mpirun"),
        ("by hand", 3, "srun"),
        ("torchrun", 4, "mpirun"),
        ("srun", 3, "mpirun"),
        ("mpirun", 3, "torchrun"),
        ("mpirun", 3, "by hand"),
        ("srun", 3, "torchrun"),
    ] {
        let rank = |rank| {
            let mut command = under(&[&launcher(outer, 0, size), &launcher(inner, rank, 2)]);
            Running::start(command.env("VERBCORE_COORDINATOR", "127.0.0.1").env("VERBCORE_TIMEOUT", "60s"))
        };
        let [first, second] = [0, 1].map(rank).map(Running::finish);
        assert!(first.results()[0]["ranks"] == 2 && second.status == Some(0), "{inner} under {outer}: {second:?}");
    }
}

#[test]
fn launchers_whose_order_cannot_be_told_are_both_named() {
    let both = [launcher("by hand", 0, 1), launcher("srun", 1, 2)].join(" ");
    run(&mut under(&[&both])).assert_failed(2, "RANK says that this is rank 0 of 1, but SLURM_PROCID says");
}

#[test]
fn a_task_of_srun_has_only_inherited_mpiruns_rank() {
    let script = format!("SLURM_TASK_PID=$$ exec \"$0\" {QUICK}");
    let variables = [launcher("mpirun", 2, 3), launcher("srun", 0, 1)].join(" ");
    let mut command = isolated("env", &format!("{variables} sh -c"));
    assert_eq!(run(command.args([&script, env!("CARGO_BIN_EXE_verbcore")])).results()[0]["ranks"], 1);
}

#[test]
fn local_ranks_ignore_an_enclosing_launcher() {
    let mut command = isolated("env", &launcher("mpirun", 2, 3));
    command.arg(env!("CARGO_BIN_EXE_verbcore")).args(QUICK.split(' ')).args(["--local", "2"]).env("MLX_RANK", "1");
    assert_eq!(run(&mut command).results()[0]["ranks"], 2);
}

fn by_hand(rank: usize, size: usize, coordinator: &str) -> Command {
    let mut command = verbcore(QUICK);
    command.env("RANK", rank.to_string()).env("WORLD_SIZE", size.to_string()).env("VERBCORE_COORDINATOR", coordinator);
    command
}

fn free_address() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

#[test]
fn ranks_wait_past_the_usual_timeout_and_say_for_whom() {
    let (address, empty) = (free_address(), free_address());
    let start = |rank| Running::start(&mut by_hand(rank, 3, &address));
    let (mut first, mut second, mut alone) = (start(0), start(1), Running::start(&mut by_hand(1, 2, &empty)));
    assert!(first.skip_past("rank 0 waits").contains("for rank 2 to come"));
    assert!(second.skip_past("rank 1 waits").contains("for rank 2 to come"));
    assert!(alone.skip_past("rank 1 waits").contains(&format!("for rank 0: cannot connect to {empty}")));
    // A rank that ends meanwhile can be started again.
    drop(second);
    std::thread::sleep(Duration::from_secs(6));
    let second = start(1);
    std::thread::sleep(Duration::from_millis(200));
    let others = [second, start(2)];
    assert_eq!(first.finish().results()[0]["ranks"], 3);
    assert_eq!(others.map(|rank| rank.finish().status), [Some(0); 2]);
}

#[test]
fn the_timeout_variable_limits_the_meeting() {
    for (rank, cause) in [(0, "rank 1 did not come"), (1, "gave up after 300ms: rank 0 did not come")] {
        run(by_hand(rank, 2, &free_address()).env("VERBCORE_TIMEOUT", "300MS")).assert_failed(1, cause);
    }
}

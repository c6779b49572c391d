//! The first meeting: jobs that share a host, and ranks that start apart.

use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::thread::{scope, sleep};
use std::time::Duration;

use verbcore::group::{Launch, Reduction};
use verbcore::{DeviceChoice, Group, Options, Result};
use verbcore_group_tests::PATIENCE;

const HEAD_START: Duration = Duration::from_millis(200);

fn free_address() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

fn rank_of(job: &str, rank: usize, size: usize, coordinator: &str) -> (Launch, Options) {
    let (mut launch, mut options) = (Launch::new(rank, size, coordinator), Options::default());
    // The default ports are shared with every other test on this host.
    launch.job = format!("{job} of {}", std::process::id());
    (options.device, options.timeout, options.linger) = (DeviceChoice::Soft, PATIENCE, Duration::ZERO);
    (launch, options)
}

fn sum((launch, options): (Launch, Options), mut value: [u32; 1]) -> Result<u32> {
    let mut group = Group::join(&launch, &options)?;
    group.all_reduce_in_place(&mut value, Reduction::Sum)?;
    group.close().map(|()| value[0])
}

/// Two jobs of two ranks. `early` says which rank of each starts first.
fn two_jobs_get_their_own_sums(name: &str, coordinator: &str, early: [usize; 2], keys: [&str; 2]) {
    scope(|scope| {
        for (job, rank) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
            scope.spawn(move || {
                let (launch, mut options) = rank_of(&format!("{name} {job}"), rank, 2, coordinator);
                options.key = keys[job].into();
                sleep(if rank == early[job] { Duration::ZERO } else { HEAD_START });
                assert_eq!(sum((launch, options), [[1, 100][job]]).unwrap(), [2, 200][job], "{early:?} {keys:?}");
            });
        }
    });
}

#[test]
fn two_jobs_share_a_host_in_any_order() {
    for early in [[0, 1], [0, 0], [1, 1]] {
        for keys in [["", ""], ["one", "other"]] {
            two_jobs_get_their_own_sums("sharing", "127.0.0.1", early, keys);
        }
    }
}

#[test]
fn two_jobs_take_turns_on_a_port_that_both_were_given() {
    for early in [[0, 1], [0, 0]] {
        for keys in [["", ""], ["one", "other"]] {
            two_jobs_get_their_own_sums("turns", &free_address(), early, keys);
        }
    }
}

/// Each rank is this test again, in a process with a launcher's variables and with default options.
#[test]
fn ranks_that_the_program_numbers_keep_to_their_launchers_job() {
    if let Ok(task) = std::env::var("TEST_RANK") {
        let [rank, value, address] = task.split(' ').collect::<Vec<_>>()[..] else { panic!("{task}") };
        let (mut launch, options) = rank_of("", rank.parse().unwrap(), 2, address);
        launch.job.clear();
        let value = value.parse().unwrap();
        return assert_eq!(sum((launch, options), [value]).unwrap(), 2 * value);
    }
    for (variables, job_variable) in [
        ("OMPI_COMM_WORLD_RANK=# OMPI_COMM_WORLD_SIZE=2", "PMIX_NAMESPACE"),
        ("OMPI_COMM_WORLD_RANK=# OMPI_COMM_WORLD_SIZE=8 RANK=-1 WORLD_SIZE=1", "PMIX_NAMESPACE"),
        ("SLURM_PROCID=# SLURM_STEP_NUM_TASKS=2 RANK=0 WORLD_SIZE=1", "SLURM_STEP_ID"),
        ("RANK=# WORLD_SIZE=2", "MASTER_PORT"),
        ("", "VERBCORE_JOB"),
    ] {
        let address = free_address();
        let start = |(rank, value): (&str, &str)| {
            let mut command = Command::new(std::env::current_exe().unwrap());
            command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]).stdout(Stdio::null());
            command.envs(variables.replace('#', rank).split(' ').filter_map(|it| it.split_once('=')));
            command.env(job_variable, value).env("TEST_RANK", format!("{rank} {value} {address}")).spawn().unwrap()
        };
        let early = [("0", "1"), ("1", "100")].map(start);
        sleep(HEAD_START);
        let late = [("1", "1"), ("0", "100")].map(start);
        let ends: Vec<_> = early.into_iter().chain(late).map(|mut rank| rank.wait().unwrap().success()).collect();
        assert_eq!(ends, [true; 4], "{variables} {job_variable}");
    }
}

#[test]
fn a_silent_program_on_the_usual_port_is_passed_over() {
    let mut tries = (0..6000).map(|_| TcpListener::bind("127.0.0.1:32323").inspect_err(|_| sleep(HEAD_START / 10)));
    let _silent = tries.find_map(std::result::Result::ok).expect("another program holds port 32323");
    two_jobs_get_their_own_sums("passing", "127.0.0.1", [0, 1], ["", ""]);
}

#[test]
fn a_given_port_that_another_program_holds_is_an_error() {
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    let error = sum(rank_of("held", 0, 2, &holder.local_addr().unwrap().to_string()), [1]).unwrap_err();
    assert!(error.to_string().contains("choose another port"), "{error}");
}

#[test]
fn a_rank_of_another_job_is_never_admitted_and_both_sides_say_so() {
    let address = free_address();
    scope(|scope| {
        for (rank, job) in [(0, "first"), (1, "second")] {
            let (launch, mut options) = rank_of(job, rank, 2, &address);
            options.timeout = Duration::from_secs(7);
            scope.spawn(move || {
                let mut waiting = String::new();
                let error = Group::join_reporting(&launch, &options, |line| waiting = line.into()).unwrap_err();
                for text in [waiting, error.to_string()] {
                    assert!(["first", "second", "VERBCORE_JOB"].iter().all(|word| text.contains(word)), "{text}");
                }
            });
        }
    });
}

#[test]
fn the_right_job_with_the_wrong_key_is_refused_at_once() {
    scope(|scope| {
        let leader = scope.spawn(|| sum(rank_of("keyed", 0, 2, "127.0.0.1"), [1]));
        let (launch, mut options) = rank_of("keyed", 1, 2, "127.0.0.1");
        options.key = b"another".into();
        let error = sum((launch, options), [100]).unwrap_err();
        assert!(matches!(error, verbcore::Error::Handshake { .. }) && error.to_string().contains("key"), "{error}");
        assert_eq!(sum(rank_of("keyed", 1, 2, "127.0.0.1"), [1]).unwrap(), 2);
        assert_eq!(leader.join().unwrap().unwrap(), 2);
    });
}

#[test]
fn a_rank_that_two_processes_claim_ends_the_meeting() {
    for ranks in [&[0, 0][..], &[0, 1, 1]] {
        let address = free_address();
        scope(|scope| {
            for rank in ranks {
                scope.spawn(|| {
                    let error = sum(rank_of("twins", *rank, 3, &address), [1]).unwrap_err().to_string();
                    assert!(error.contains(&format!("rank {} is taken", ranks[1])), "{error}");
                });
            }
        });
    }
}

#[test]
fn the_meeting_has_its_own_deadline_unless_the_timeout_was_set() {
    let mut options = Options::default();
    assert_eq!((options.timeout.as_secs(), options.meeting_timeout().as_secs()), (10, 600));
    options.timeout = Duration::from_secs(3);
    assert_eq!(options.meeting_timeout().as_secs(), 3);
    options.set_timeout(Duration::from_secs(10));
    assert_eq!(options.meeting_timeout().as_secs(), 10);
}

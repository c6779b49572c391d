//! Hosted groups whose ranks are threads.

use std::time::Duration;

use verbcore::group::{Counts, DataType, Launch, Operation};
use verbcore::{DeviceChoice, Group, Listener, Options, Result};

use crate::{Case, collectives};

/// Only a test that fails waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Runs `body` on each rank of a group on loopback, with the settings that `prepare` leaves.
pub fn on_ranks<T: Send>(
    size: usize,
    prepare: impl Fn(&mut Launch, &mut Options) + Sync,
    body: impl Fn(Result<Group>) -> T + Sync,
) -> Vec<T> {
    let settings = |rank, address: &str| {
        let (mut launch, mut options) = (Launch::new(rank, size, address), Options::default());
        (options.device, options.timeout, options.linger) = (DeviceChoice::Soft, PATIENCE, Duration::ZERO);
        prepare(&mut launch, &mut options);
        (launch, options)
    };
    let patient = |group: Result<Group>| body(group.map(|mut group| (group.set_timeout(PATIENCE), group).1));
    let (launch, options) = settings(0, "");
    let listener = Listener::bind("127.0.0.1:0", &options).unwrap();
    let address = listener.address().to_string();
    std::thread::scope(|scope| {
        let mut threads = vec![scope.spawn(|| patient(Group::lead(listener, &launch, &options)))];
        threads.extend((1..size).map(|rank| {
            let (launch, options) = settings(rank, &address);
            scope.spawn(move || patient(Group::join(&launch, &options)))
        }));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

impl Case {
    /// Makes the call, and checks every byte of its output.
    #[track_caller]
    pub fn pass(self, group: &mut Group) {
        let (input, mut output) = self.buffers(group.rank(), group.size());
        let [input_counts, output_counts] = self.counts(group.rank(), group.size());
        let counts = Counts { input: &input_counts, output: &output_counts };
        let outcome = group.run_v(self.operation, self.data_type, counts, input.as_deref(), &mut output);
        outcome.unwrap_or_else(|error| panic!("{self:?} on rank {}: {error}", group.rank()));
        self.check(group.rank(), group.size(), &output);
    }

    /// Starts the call. The result waits for it, and checks every byte of its output.
    pub fn start(self, group: &mut Group) -> impl FnOnce() + Send + use<> {
        let (rank, size) = (group.rank(), group.size());
        let ((input, output), [input_counts, output_counts]) = (self.buffers(rank, size), self.counts(rank, size));
        let counts = Counts { input: &input_counts, output: &output_counts };
        let pending = group.start_bytes(self.operation, self.data_type, counts, input, output).unwrap();
        move || {
            self.check(rank, size, &pending.wait().unwrap_or_else(|error| panic!("{self:?} on rank {rank}: {error}")).1)
        }
    }
}

/// Each collective in place and not, and a send each way between every two ranks, with each of these
/// counts. The types take turns.
pub fn pass_every_collective(group: &mut Group, counts: &[usize]) {
    let (rank, mut types) = (group.rank(), DataType::ALL.iter().copied().cycle());
    for &count in counts {
        for operation in collectives(group.size()) {
            let case = Case::new(operation, types.next().unwrap(), count);
            case.pass(group);
            Case { is_in_place: true, ..case }.pass(group);
        }
        let data_type = types.next().unwrap();
        for peer in (0..group.size()).filter(|peer| *peer != rank) {
            let mut turns = [Operation::Send { to: peer }, Operation::Receive { from: peer }];
            turns.rotate_left(usize::from(peer < rank));
            turns.into_iter().for_each(|operation| Case::new(operation, data_type, count).pass(group));
        }
    }
    // A rank that has left forwards no send.
    group.barrier().unwrap();
}

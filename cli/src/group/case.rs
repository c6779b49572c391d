//! One operation on one type: checks it in place and not, and then times it.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use clap::ValueEnum;
use hdrhistogram::Histogram;
use serde::Serialize;
use verbcore::Group;
use verbcore::group::{Counts, DataType, Operation, Reduction};

use super::reference::Reference;
use super::report::{Link, Outcome};
use crate::tell;

/// What an output holds before an operation, so that a byte which was never written shows.
const STALE: u8 = 0xa5;
/// An output of one block is then checked as this rank's.
const ROOT: usize = 0;

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Op {
    #[value(aliases = ["all_reduce", "allreduce", "all-sum", "all_sum"])]
    AllReduce,
    #[value(aliases = ["all_min", "allmin"])]
    AllMin,
    #[value(aliases = ["all_max", "allmax"])]
    AllMax,
    #[value(aliases = ["all_average", "all-avg", "all_avg", "all-mean", "all_mean"])]
    AllAverage,
    #[value(aliases = ["all_product", "all-prod", "all_prod"])]
    AllProduct,
    #[value(aliases = ["all_gather", "allgather"])]
    AllGather,
    #[value(aliases = ["all_gather_v", "allgatherv"])]
    AllGatherV,
    #[value(aliases = ["reduce_scatter", "reducescatter", "sum_scatter"])]
    ReduceScatter,
    #[value(alias = "bcast")]
    Broadcast,
    #[value(aliases = ["all_to_all", "alltoall"])]
    AllToAll,
    #[value(aliases = ["all_to_all_v", "alltoallv"])]
    AllToAllV,
    Reduce,
    Gather,
    Scatter,
    #[value(aliases = ["receive", "recv", "sendrecv"])]
    Send,
    #[value(alias = "send_receive")]
    SendReceive,
    Barrier,
    All,
}

impl Op {
    /// Itself, or for `All` every other.
    pub fn each(self) -> impl Iterator<Item = Self> {
        Self::value_variants().iter().copied().filter(move |op| *op != Self::All && (self == Self::All || *op == self))
    }
}

#[derive(Clone, Copy)]
pub struct Case {
    pub op: Op,
    pub data_type: DataType,
    pub size: usize,
}

/// A case on one rank.
struct Run<'a> {
    case: Case,
    group: &'a mut Group,
    reference: Reference,
    /// `None` stands for sends: each two neighbours swap their inputs, or each rank sends half way round.
    operation: Option<Operation>,
    input: Vec<u8>,
    output: Vec<u8>,
    /// The elements in each block of the input, and of the output.
    counts: [Vec<usize>; 2],
}

impl Case {
    pub fn run(self, group: &mut Group, time: Duration) -> Result<Outcome> {
        let mut run = Run::new(self, group)?;
        let mut verified = [run.is_right(true)? & run.is_right(false)?];
        let (nanos, elapsed) = run.time(time)?;
        verified[0] &= run.operation.is_none() || run.output_is_right(&run.output);
        if !verified[0] {
            tell(format_args!("rank {} got wrong data", group.rank()));
        }
        // After the next call a neighbour may leave.
        let links = Link::all_of(group)?;
        group.all_reduce_in_place(&mut verified, Reduction::Min)?;
        let micros = |quantile| nanos.value_at_quantile(quantile) as f64 / 1e3;
        // A rank that is alone has nobody to send to.
        let moves_data = self.size > 0 && (!matches!(self.op, Op::Send | Op::SendReceive) || group.size() > 1);
        Ok(Outcome {
            op: self.op,
            dtype: (self.op != Op::Barrier).then_some(self.data_type.name()),
            size: self.size,
            ranks: group.size(),
            topology: group.topology().to_string(),
            verified: verified[0],
            latency_us_p50: micros(0.5),
            latency_us_p99: micros(0.99),
            bytes_per_second: moves_data.then(|| self.size as f64 * nanos.len() as f64 / elapsed.as_secs_f64()),
            links,
        })
    }
}

fn buffer(length: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(length).with_context(|| format!("cannot allocate {length} bytes; lower --size"))?;
    bytes.resize(length, STALE);
    Ok(bytes)
}

/// The bytes of each block, which have these counts.
fn ranges(counts: &[usize], data_type: DataType) -> impl Iterator<Item = Range<usize>> {
    counts.iter().scan(0, move |end, count| {
        let start = *end;
        *end += count * data_type.size();
        Some(start..*end)
    })
}

impl<'a> Run<'a> {
    fn new(case: Case, group: &'a mut Group) -> Result<Self> {
        let (Case { op, data_type, size }, rank, ranks) = (case, group.rank(), group.size());
        let count = size / data_type.size();
        let (none, one, each) = (Vec::new, || vec![count], || vec![count; ranks]);
        let at_root = |counts| if rank == ROOT { counts } else { none() };
        // Blocks that differ have all of the size, half of it or none.
        let uneven = |number: usize| count - count * (number % 3) / 2;
        let (operation, inputs, outputs) = match op {
            Op::AllReduce => (Some(Operation::AllReduce(Reduction::Sum)), one(), one()),
            Op::AllMin => (Some(Operation::AllReduce(Reduction::Min)), one(), one()),
            Op::AllMax => (Some(Operation::AllReduce(Reduction::Max)), one(), one()),
            Op::AllAverage => (Some(Operation::AllReduce(Reduction::Average)), one(), one()),
            Op::AllProduct => (Some(Operation::AllReduce(Reduction::Product)), one(), one()),
            Op::AllGather => (Some(Operation::AllGather), one(), each()),
            Op::AllGatherV => (Some(Operation::AllGatherV), vec![uneven(rank)], (0..ranks).map(uneven).collect()),
            Op::ReduceScatter => (Some(Operation::ReduceScatter(Reduction::Sum)), each(), one()),
            Op::Broadcast => (Some(Operation::Broadcast { root: ROOT }), one(), one()),
            Op::AllToAll => (Some(Operation::AllToAll), each(), each()),
            Op::AllToAllV => {
                let (to, from) = (|to| uneven(2 * rank + to), |from| uneven(2 * from + rank));
                (Some(Operation::AllToAllV), (0..ranks).map(to).collect(), (0..ranks).map(from).collect())
            }
            Op::Reduce => (Some(Operation::Reduce { reduction: Reduction::Sum, root: ROOT }), one(), at_root(one())),
            Op::Gather => (Some(Operation::Gather { root: ROOT }), one(), at_root(each())),
            Op::Scatter => (Some(Operation::Scatter { root: ROOT }), at_root(each()), one()),
            Op::Send | Op::SendReceive => (None, one(), one()),
            Op::Barrier | Op::All => (Some(Operation::Barrier), none(), none()),
        };
        let reference =
            Reference { data_type, ranks, size, multiplies: op == Op::AllProduct, averages: op == Op::AllAverage };
        let length = |counts: &[usize]| counts.iter().sum::<usize>().saturating_mul(data_type.size());
        let (mut input, output) = (buffer(length(&inputs))?, buffer(length(&outputs))?);
        ranges(&inputs, data_type)
            .enumerate()
            .for_each(|(block, range)| reference.fill(rank, block, &mut input[range]));
        Ok(Self { case, group, reference, operation, input, output, counts: [inputs, outputs] })
    }

    /// Runs it once, and checks every byte. Those with counts or a root have no one buffer for all ranks.
    fn is_right(&mut self, is_in_place: bool) -> Result<bool> {
        let Some(operation) = self.operation else { return self.send(true) };
        let has_one_buffer = !matches!(self.case.op, Op::AllGatherV | Op::AllToAllV | Op::Gather | Op::Scatter);
        if !is_in_place || !has_one_buffer {
            self.once()?;
            return Ok(self.output_is_right(&self.output));
        }
        let mut data = buffer(self.input.len().max(self.output.len()))?;
        let (whole, own) = (data.len(), self.group.rank() * self.case.size);
        let within = |length: usize| if length == whole || length == 0 { 0..length } else { own..own + length };
        data[within(self.input.len())].copy_from_slice(&self.input);
        self.group.run(operation, self.case.data_type, None, &mut data)?;
        Ok(self.output_is_right(&data[within(self.output.len())]))
    }

    fn output_is_right(&self, output: &[u8]) -> bool {
        let (reference, rank) = (self.reference, self.group.rank());
        let blocks = ranges(&self.counts[1], self.case.data_type).map(|range| &output[range]);
        blocks.enumerate().all(|(block, bytes)| match self.operation {
            Some(Operation::AllReduce(reduction) | Operation::Reduce { reduction, .. }) => {
                reference.is_reduction(reduction, 0, bytes)
            }
            Some(Operation::ReduceScatter(reduction)) => reference.is_reduction(reduction, rank, bytes),
            Some(Operation::AllToAll | Operation::AllToAllV | Operation::Scatter { .. }) => {
                reference.is_copy(block, rank, bytes)
            }
            // A broadcast's one block is that of the root.
            _ => reference.is_copy(block, 0, bytes),
        })
    }

    fn once(&mut self) -> Result<()> {
        let Some(operation) = self.operation else { return self.send(false).map(drop) };
        let counts = match operation {
            Operation::AllToAllV => Counts { input: &self.counts[0], output: &self.counts[1] },
            Operation::AllGatherV => Counts { input: &[], output: &self.counts[1] },
            _ => Counts::default(),
        };
        Ok(self.group.run_v(operation, self.case.data_type, counts, Some(&self.input), &mut self.output)?)
    }

    fn send(&mut self, checks: bool) -> Result<bool> {
        let (rank, ranks) = (self.group.rank(), self.group.size());
        if self.case.op == Op::Send || ranks == 1 {
            return self.swap_with_neighbours(checks);
        }
        let (to, from) = ((rank + ranks / 2) % ranks, (rank + ranks - ranks / 2) % ranks);
        self.group.send_receive_bytes(self.case.data_type, &self.input, to, &mut self.output, from)?;
        Ok(!checks || self.reference.is_copy(from, 0, &self.output))
    }

    /// Every rank takes its neighbours lowest first, so no cycle of waits can form.
    fn swap_with_neighbours(&mut self, checks: bool) -> Result<bool> {
        let (rank, data_type, mut is_right) = (self.group.rank(), self.case.data_type, true);
        for peer in self.group.neighbours().collect::<Vec<_>>() {
            for sends in [rank < peer, rank > peer] {
                if sends {
                    self.group.run(Operation::Send { to: peer }, data_type, Some(&self.input), &mut [])?;
                } else {
                    self.group.run(Operation::Receive { from: peer }, data_type, None, &mut self.output)?;
                    is_right &= !checks || self.reference.is_copy(peer, 0, &self.output);
                }
            }
        }
        Ok(is_right)
    }

    /// Rank 0 says how many calls each batch has, so that all ranks stop together.
    fn time(&mut self, time: Duration) -> Result<(Histogram<u64>, Duration)> {
        let (mut nanos, mut elapsed, mut batch) = (Histogram::new(3)?, Duration::ZERO, [1u64]);
        // The ranks finish their checks at different times.
        self.group.barrier()?;
        while batch[0] > 0 {
            let mut last = Instant::now();
            for _ in 0..batch[0] {
                self.once()?;
                let now = Instant::now();
                let taken = now - std::mem::replace(&mut last, now);
                nanos.record(taken.as_nanos() as u64)?;
                elapsed += taken;
            }
            let room = time.saturating_sub(elapsed).as_nanos() * u128::from(nanos.len()) / elapsed.as_nanos().max(1);
            batch[0] = room.min(u128::from(nanos.len()) * 2) as u64;
            self.group.broadcast_in_place(&mut batch, 0)?;
        }
        Ok((nanos, elapsed))
    }
}

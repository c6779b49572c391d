//! One operation on one type: checks it in place and not, and then times it.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use clap::ValueEnum;
use hdrhistogram::Histogram;
use serde::Serialize;
use verbcore::Group;
use verbcore::group::{DataType, Operation, Reduction};

use super::reference::Reference;
use super::report::{Link, Outcome};
use crate::tell;

/// What an output holds before an operation, so that a byte which was never written shows.
const STALE: u8 = 0xa5;

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Op {
    #[value(aliases = ["all_reduce", "allreduce", "all-sum", "all_sum"])]
    AllReduce,
    #[value(aliases = ["all_min", "allmin"])]
    AllMin,
    #[value(aliases = ["all_max", "allmax"])]
    AllMax,
    #[value(aliases = ["all_gather", "allgather"])]
    AllGather,
    #[value(aliases = ["reduce_scatter", "reducescatter", "sum_scatter"])]
    ReduceScatter,
    #[value(alias = "bcast")]
    Broadcast,
    #[value(aliases = ["all_to_all", "alltoall"])]
    AllToAll,
    #[value(aliases = ["receive", "recv", "sendrecv"])]
    Send,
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
    /// `None` stands for sends: each two neighbours swap their inputs.
    operation: Option<Operation>,
    input: Vec<u8>,
    output: Vec<u8>,
}

impl Case {
    pub fn run(self, group: &mut Group, time: Duration) -> Result<Outcome> {
        let mut run = Run::new(self, group)?;
        let mut verified = [run.is_right(true)? & run.is_right(false)?];
        let (nanos, elapsed) = run.time(time)?;
        verified[0] &= self.op == Op::Send || run.output_is_right(&run.output);
        if !verified[0] {
            tell(format_args!("rank {} got wrong data", group.rank()));
        }
        // After the next call a neighbour may leave.
        let links = Link::all_of(group)?;
        group.all_reduce_in_place(&mut verified, Reduction::Min)?;
        let micros = |quantile| nanos.value_at_quantile(quantile) as f64 / 1e3;
        // A rank that is alone has nobody to send to.
        let moves_data = self.size > 0 && (self.op != Op::Send || group.size() > 1);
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

fn buffer(size: usize, blocks: usize) -> Result<Vec<u8>> {
    let (mut bytes, length) = (Vec::new(), size.saturating_mul(blocks));
    bytes.try_reserve_exact(length).with_context(|| format!("cannot allocate {length} bytes; lower --size"))?;
    bytes.resize(length, STALE);
    Ok(bytes)
}

impl<'a> Run<'a> {
    fn new(case: Case, group: &'a mut Group) -> Result<Self> {
        let (Case { op, data_type, size }, ranks) = (case, group.size());
        let (operation, inputs, outputs) = match op {
            Op::AllReduce => (Some(Operation::AllReduce(Reduction::Sum)), 1, 1),
            Op::AllMin => (Some(Operation::AllReduce(Reduction::Min)), 1, 1),
            Op::AllMax => (Some(Operation::AllReduce(Reduction::Max)), 1, 1),
            Op::AllGather => (Some(Operation::AllGather), 1, ranks),
            Op::ReduceScatter => (Some(Operation::ReduceScatter(Reduction::Sum)), ranks, 1),
            Op::Broadcast => (Some(Operation::Broadcast { root: 0 }), 1, 1),
            Op::AllToAll => (Some(Operation::AllToAll), ranks, ranks),
            Op::Send => (None, 1, 1),
            Op::Barrier | Op::All => (Some(Operation::Barrier), 0, 0),
        };
        let (reference, mut input) = (Reference { data_type, ranks, size }, buffer(size, inputs)?);
        input.chunks_mut(size.max(1)).enumerate().for_each(|(block, into)| reference.fill(group.rank(), block, into));
        Ok(Self { case, group, reference, operation, input, output: buffer(size, outputs)? })
    }

    /// Runs it once, and checks every byte.
    fn is_right(&mut self, is_in_place: bool) -> Result<bool> {
        let Some(operation) = self.operation else { return self.swap_with_neighbours(true) };
        if !is_in_place {
            self.once()?;
            return Ok(self.output_is_right(&self.output));
        }
        let mut data = buffer(self.input.len().max(self.output.len()), 1)?;
        let (whole, own) = (data.len(), self.group.rank() * self.case.size);
        let within = |length: usize| if length == whole { 0..length } else { own..own + length };
        data[within(self.input.len())].copy_from_slice(&self.input);
        self.group.run(operation, self.case.data_type, None, &mut data)?;
        Ok(self.output_is_right(&data[within(self.output.len())]))
    }

    fn output_is_right(&self, output: &[u8]) -> bool {
        let (reference, rank) = (self.reference, self.group.rank());
        output.chunks(self.case.size.max(1)).enumerate().all(|(block, bytes)| match self.operation {
            Some(Operation::AllReduce(reduction)) => reference.is_reduction(reduction, 0, bytes),
            Some(Operation::ReduceScatter(reduction)) => reference.is_reduction(reduction, rank, bytes),
            Some(Operation::AllToAll) => reference.is_copy(block, rank, bytes),
            // A broadcast's one block is that of rank 0.
            _ => reference.is_copy(block, 0, bytes),
        })
    }

    fn once(&mut self) -> Result<()> {
        match self.operation {
            Some(operation) => {
                Ok(self.group.run(operation, self.case.data_type, Some(&self.input), &mut self.output)?)
            }
            None => self.swap_with_neighbours(false).map(drop),
        }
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

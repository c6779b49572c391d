//! An f32 sum, by `verbcore group` and by Open MPI.

use std::path::PathBuf;

use anyhow::Result;

use super::command::verified_figure;
use crate::place::Place;
use crate::process::{Cpus, Job, beside_this_program, free_port};

#[derive(Clone, Copy)]
pub struct AllReduce {
    pub ranks: usize,
    pub size: usize,
    pub seconds: f64,
}

/// Of one call on rank 0, in microseconds.
#[derive(Clone, Copy)]
pub struct Times {
    pub median: f64,
    pub mean: f64,
}

/// What an MPI rank does while it waits.
#[derive(Clone, Copy)]
pub enum Waiting {
    Spin,
    Yield,
}

/// The program in allreduce.c.
pub struct MpiProgram(PathBuf);

impl MpiProgram {
    pub fn build() -> Result<Self> {
        let program = beside_this_program("mpi-allreduce")?;
        let source = program.with_extension("c");
        std::fs::write(&source, include_str!("../../allreduce.c"))?;
        Job::new("mpicc", Cpus::Both).words("-O2 -Wall -Wextra -o").argument(&program).argument(source).output()?;
        Ok(Self(program))
    }
}

impl AllReduce {
    pub fn verbcore(self) -> Result<Times> {
        let Self { ranks, size, seconds } = self;
        let (coordinator, world) = (format!("{}:{}", Place::current().address(), free_port()?), ranks.to_string());
        let start = |rank: usize| {
            let job = Job::new(beside_this_program("verbcore")?, self.cpus(rank));
            job.variables([
                ("VERBCORE_COORDINATOR", &*coordinator),
                ("WORLD_SIZE", &world),
                ("RANK", &rank.to_string()),
            ])
            .words(format!("group --device soft --op all-reduce --dtype f32 --size {size} --seconds {seconds} --json"))
            .start()
        };
        let running = (0..ranks).map(start).collect::<Result<Vec<_>>>()?;
        // Only rank 0 prints.
        self.times(&running.into_iter().map(|rank| rank.output()).collect::<Result<String>>()?)
    }

    pub fn open_mpi(self, program: &MpiProgram, waiting: Waiting) -> Result<Times> {
        let place = Place::current();
        let mut job = Job::new("mpirun", Cpus::Both)
            .words("--allow-run-as-root --oversubscribe --bind-to none --mca oob_tcp_if_include lo")
            .words(format!("--mca mpi_yield_when_idle {}", u8::from(matches!(waiting, Waiting::Yield))));
        if place != Place::OneHost {
            job = job.words("--mca pml ob1 --mca btl tcp,self --mca btl_tcp_if_include").words(place.interface());
        }
        if let Place::TwoHosts(_) = place {
            // The second rank must reach mpirun from its own namespace.
            job = job.variables([("PMIX_MCA_ptl_base_if_include", place.interface())]);
        }
        for rank in 0..self.ranks {
            job = job.words(if rank > 0 { ":" } else { "" }).words("-np 1").words(place.enter(self.cpus(rank)));
            job = job.words("taskset -c").words(self.cpus(rank).list());
            job = job.argument(&program.0).words(format!("{} {}", self.size, self.seconds));
        }
        self.times(&job.output()?)
    }

    /// Two ranks have a core each. More are left to the scheduler.
    fn cpus(self, rank: usize) -> Cpus {
        if self.ranks == 2 { [Cpus::First, Cpus::Second][rank] } else { Cpus::Both }
    }

    fn times(self, line: &str) -> Result<Times> {
        let mean = self.size as f64 / verified_figure(line, "bytes_per_second")? * 1e6;
        Ok(Times { median: verified_figure(line, "latency_us_p50")?, mean })
    }
}

#[test]
fn the_mean_comes_from_the_rate() {
    let line = r#"{"verified":true,"latency_us_p50":7.5,"bytes_per_second":1e8}"#;
    let Times { median, mean } = AllReduce { ranks: 2, size: 1000, seconds: 1.0 }.times(line).unwrap();
    assert_eq!((median, mean.round()), (7.5, 10.0));
}

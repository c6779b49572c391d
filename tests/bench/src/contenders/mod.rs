//! Each module runs one kind of contender once, and reads its figure.
//!
//! Latencies are in microseconds, and rates in messages a second.

pub mod all_reduce;
pub mod callgrind;
pub mod command;
pub mod libfabric;
pub mod perftest;
pub mod ucx;
pub mod worker;

/// What a contender between two processes does with messages of one size.
#[derive(Clone, Copy)]
pub enum Pattern {
    /// The figure is the median of half a round trip.
    PingPong,
    /// The figure is the rate.
    Stream,
}

#[derive(Clone, Copy)]
pub struct Load {
    pub pattern: Pattern,
    pub size: usize,
    /// About how long it is timed.
    pub seconds: f64,
}

//! The core's group on a virtual clock, where a seed decides every delay.

mod faults;
mod machine;
mod reductions;
mod schedules;
mod sharing;
mod switched;
mod world;

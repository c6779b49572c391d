//! The core's group on a virtual clock, where a seed decides every delay.

mod faults;
mod reductions;
mod schedules;
mod world;

//! The software device, tested through the public API: two devices on a virtual clock.

mod acks;
mod admission;
mod duplicates;
mod failures;
mod forged;
mod harness;
mod lossy;
mod not_ready;
mod operations;
mod retries;
mod segments;
mod unreliable;

//! The software device, tested through the public API: two devices on a virtual clock.

mod acks;
mod admission;
mod bad_requests;
mod batches;
mod duplicates;
mod failures;
mod gaps;
mod harness;
mod held_posts;
mod hidden_ids;
mod limits;
mod multicast;
mod not_ready;
mod operations;
mod pacing;
mod placement;
mod queues;
mod regions;
mod retries;
mod segments;
mod selective;
mod states;
mod unreachable;
mod unreliable;
mod windows;

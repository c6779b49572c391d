//! Two channels on two software devices, on a virtual clock.

mod flow;
mod harness;
mod messages;

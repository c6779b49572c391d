//! The `verbcore` command, run as its users run it.

mod environment;
mod explain;
mod failures;
mod group;
mod launchers;
mod ping;
mod pipe;
mod results;
mod sink;
mod stdio;
mod support;
mod thunderbolt;

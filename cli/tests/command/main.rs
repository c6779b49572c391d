//! The `verbcore` command, run as its users run it.

mod environment;
mod failures;
mod group;
mod launchers;
mod ping;
mod pipe;
mod results;
mod stdio;
mod support;
mod thunderbolt;

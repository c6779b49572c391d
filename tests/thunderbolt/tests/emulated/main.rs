//! The emulator's own strictness, and verbcore on it.

mod choosing;
mod connection;
mod errors;
mod quirks;
mod raw;
mod rules;
mod shim;
mod support;
mod transfers;

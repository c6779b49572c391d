//! The emulator's own strictness, and verbcore on it.

mod connection;
mod support;

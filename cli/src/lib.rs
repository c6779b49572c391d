//! The parts of the `verbcore` command that read untrusted input, as a library so that tests and
//! fuzz targets can call them.
//!
//! This is not a stable API: any release may change it. Programs use the `verbcore` crate.

pub mod capture;
pub mod tables;

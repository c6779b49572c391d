//! `verbcore explain`'s reader, on Soft-RoCE's captures: as they are, with planted faults, and as other tools save them.

mod agreed;
mod bounds;
mod faults;
mod files;
mod icrc;
mod real;
mod support;

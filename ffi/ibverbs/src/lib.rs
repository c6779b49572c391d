//! libibverbs and librdmacm over the software device. `link` makes the two libraries from this crate.
//!
//! Each module uses only those listed before it.
//!
//! | Module | Job |
//! |---|---|
//! | `boundary` | all that follows C's pointers or calls the system, and how failures reach C |
//! | `event_queue` | events behind a descriptor |
//! | `abi` | C's structs, each with our own fields behind it |
//! | `ids` | rdma_cm's ids and ports: the kernel's part, over the core's connection manager |
//! | `process` | the one device of a process, and what it knows of each object |
//! | `verbs` | libibverbs' functions |
//! | `cm` | librdmacm's functions |
//!
//! Every exported function is unsafe to call, under the rules of its manual page. The modules that have them allow
//! `unsafe_code` for `no_mangle` alone.

#![cfg(all(target_os = "linux", target_pointer_width = "64"))]

mod abi;
mod boundary;
mod cm;
mod event_queue;
mod ids;
mod process;
mod unsupported;
mod verbs;

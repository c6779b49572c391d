//! verbcore as a network plugin for NCCL, in versions 8 to 12 of its interface. `docs/nccl.md` is the manual.
//!
//! Each module uses only those below it.
//!
//! | Module | Job |
//! |---|---|
//! | `abi` | the five exported tables, and every pointer that NCCL passes |
//! | `plugin` | the calls, and the objects behind NCCL's handles |
//! | `network` | the devices that the variables choose |
//! | `comm`, `pairing` | NCCL's requests on one connection; connections that are on their way |
//! | `link`, `rendezvous` | a connection's queue pair and stream; the listen handle |
//! | `nic` | an open port, what it can do, and its registrations |
//! | `logger`, `table`, `failure`, `sync` | NCCL's logger; numbered objects; results; locks |

mod abi;
mod comm;
mod failure;
mod link;
mod logger;
mod network;
mod nic;
mod pairing;
mod plugin;
mod rendezvous;
mod sync;
mod table;

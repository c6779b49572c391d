//! verbcore as a network plugin for NCCL, in versions 8 to 12 of its interface. `docs/nccl.md` is the manual.
//!
//! Each module uses only those below it.
//!
//! | Module | Job |
//! |---|---|
//! | `abi` | the five exported tables, and every pointer that NCCL passes |
//! | `plugin` | the calls, and the objects behind NCCL's handles |
//! | `comm` | NCCL's requests on one `verbcore::Connection` |
//! | `pairing` | connections that are on their way |
//! | `network`, `rendezvous` | the devices that the variables choose; the listen handle |
//! | `logger`, `table`, `failure` | NCCL's logger; numbered objects; results |

mod abi;
mod comm;
mod failure;
mod logger;
mod network;
mod pairing;
mod plugin;
mod rendezvous;
mod table;

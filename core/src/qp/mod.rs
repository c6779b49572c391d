//! The queue-pair state machine, which every kind of device shares.
//!
//! A queue pair goes from RESET through INIT and RTR to RTS. [`check`] decides whether a set of
//! [`QpAttrs`] is a legal step, before a device changes anything.

mod attrs;
mod path;
mod settings;
mod state;
mod table;

pub use attrs::{Access, AttrMask, MigrationState, QpAttrs};
pub use path::Path;
pub use settings::QpSettings;
pub use state::QpState;
pub use table::{Refusal, TransitionError, check};

//! Why a group refused a call, or has ended.

use super::Fault;

pub(super) type Result<T> = core::result::Result<T, GroupError>;

/// Why a group refused a call, or has ended. It prints with its cure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum GroupError {
    /// The call was wrong, as the text explains. The other ranks would wait for a refused operation
    /// for ever, so that ends the group too, with [`Cause::Refused`](super::Cause::Refused).
    #[error("{0}")]
    Misuse(&'static str),
    /// The group has ended.
    #[error("{0}")]
    Failed(#[from] Fault),
}

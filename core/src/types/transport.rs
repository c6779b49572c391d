//! The kinds of queue pair.

use core::fmt;

/// The service that a queue pair gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[doc(alias = "ibv_qp_type")]
pub enum Transport {
    /// Reliable connection: every operation, exactly once and in order.
    Rc,
    /// Unreliable connection: SEND and WRITE. A message that loses a packet is dropped.
    Uc,
    /// Unreliable datagram: SENDs of one packet, to any peer.
    Ud,
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Rc => "RC",
            Self::Uc => "UC",
            Self::Ud => "UD",
        })
    }
}

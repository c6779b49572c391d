//! The seven states.

use core::fmt;

/// The state of a queue pair. The discriminant is the code that verbs uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[doc(alias = "ibv_qp_state")]
pub enum QpState {
    /// New or cleared. It takes no requests.
    #[default]
    Reset,
    /// It takes receives, but no packets.
    Init,
    /// Ready to receive.
    Rtr,
    /// Ready to send.
    Rts,
    /// Send queue drained: sends that have started finish, and the others wait.
    Sqd,
    /// Send queue error: a UC or UD send failed. Sends are flushed, and receives still work.
    Sqe,
    /// Failed. Every request is flushed.
    Error,
}

impl QpState {
    /// Every state.
    pub const ALL: [Self; 7] = [Self::Reset, Self::Init, Self::Rtr, Self::Rts, Self::Sqd, Self::Sqe, Self::Error];

    /// Whether a send may be posted. In SQE and ERR it is then flushed.
    pub const fn accepts_sends(self) -> bool {
        !matches!(self, Self::Reset | Self::Init | Self::Rtr)
    }

    /// Whether a receive may be posted. In ERR it is then flushed.
    pub const fn accepts_receives(self) -> bool {
        !matches!(self, Self::Reset)
    }

    /// Whether requests from a peer are executed.
    pub(crate) const fn responds(self) -> bool {
        matches!(self, Self::Rtr | Self::Rts | Self::Sqd | Self::Sqe)
    }

    /// Whether its own requests are under way.
    pub(crate) const fn requests(self) -> bool {
        matches!(self, Self::Rts | Self::Sqd)
    }
}

impl fmt::Display for QpState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"][*self as usize])
    }
}

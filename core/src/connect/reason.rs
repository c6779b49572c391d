//! Why an attempt or a connection ended.

/// Why an attempt or a connection ended. A rejection carries it to the other side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Reason {
    /// The signal's tag does not fit the job's key.
    #[error("the two sides have different job keys; give both the same VERBCORE_KEY")]
    WrongKey = 1,
    /// The signal has another version.
    #[error("the two sides speak different handshake versions; upgrade the older")]
    Version,
    /// The call was meant for another identity.
    #[error("a program with another identity answers at that address; check the address")]
    WrongPeer,
    /// The listener's callback said no.
    #[error("the listener does not admit this identity")]
    Denied,
    /// A table has no room.
    #[error("there is no room for another peer or connection; close some, or raise that limit")]
    Full,
    /// Both sides called at once, and the other call goes on.
    #[error("both sides called at once")]
    Crossed,
    /// The other side has heard from this identity under higher numbers.
    #[error("another program has the same identity; give each its own")]
    Outdated,
    /// The other side no longer has this attempt.
    #[error("the other side abandoned the attempt")]
    Abandoned,
    /// A queue pair could not be made or connected. The rejection's body says why.
    #[error("the queue pairs could not be set up")]
    SetupFailed,
    /// The queue pairs were connected, but nothing came through.
    #[error("no pair of GIDs carried traffic; check the routes, and that no firewall drops RoCE's UDP port")]
    NoTraffic,
    /// The other side did not answer.
    #[error("the other side did not answer in time; check that it runs, and its address")]
    TimedOut,
    /// The other side is a new incarnation.
    #[error("the other side has restarted")]
    Restarted,
    /// One side ended it.
    #[error("the connection was closed")]
    Closed,
    /// It had carried traffic, and then failed.
    #[error("the connection has failed; check that the other side is alive, and that the link is up")]
    Broken,
}

impl Reason {
    const ALL: [Self; 14] = [
        Self::WrongKey,
        Self::Version,
        Self::WrongPeer,
        Self::Denied,
        Self::Full,
        Self::Crossed,
        Self::Outdated,
        Self::Abandoned,
        Self::SetupFailed,
        Self::NoTraffic,
        Self::TimedOut,
        Self::Restarted,
        Self::Closed,
        Self::Broken,
    ];

    /// A code from a later version ends the attempt, and leaves the explanation to the body.
    pub(super) fn from_code(code: u8) -> Self {
        Self::ALL.into_iter().find(|reason| *reason as u8 == code).unwrap_or(Self::SetupFailed)
    }

    /// Whether another attempt would only end the same way.
    pub(super) const fn is_final(self) -> bool {
        matches!(self, Self::WrongKey | Self::Version | Self::WrongPeer | Self::Denied | Self::SetupFailed)
    }
}

//! The settings of a peer table.

use core::fmt;
use core::time::Duration;

use siphasher::sip128::SipHasher24;

use crate::connect::Identity;

/// Who a [`Node`](crate::channel::node::Node) is, how many peers it can know, and how long it tries to reach one.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct TableConfig {
    /// This program's name.
    pub identity: Identity,
    /// Tells this run from earlier ones. Best is the time of day at its start, because a number
    /// below the last run's costs one more attempt with each peer that remembers that run.
    pub incarnation: u64,
    /// Random bytes, from which attempt numbers and first PSNs come.
    pub seed: [u8; 16],
    /// How many peers it can know.
    pub peers: u32,
    /// How long it makes attempts for one connection: 10 s by default.
    pub timeout: Duration,
    /// How long an attempt waits for each message, and then for traffic: 2 s by default.
    pub attempt_timeout: Duration,
    /// How often an unanswered message is sent again: 100 ms by default. Use `None` if the way
    /// that messages travel loses none.
    pub resend: Option<Duration>,
    /// How many pairs of GIDs it tries: 4 by default.
    pub pairs: u8,
    /// Whether peers are known only by the stream or the connection manager's id that their signals come on.
    /// All then have this table's identity on the wire, and the owner adds each caller under a name of its own.
    #[doc(hidden)]
    pub is_anonymous: bool,
    pub(super) key: [u8; 16],
    pub(super) terms: [u8; 4],
}

impl TableConfig {
    /// The default settings. A job without a key has an empty one.
    pub fn new(identity: Identity, incarnation: u64, key: &[u8], seed: [u8; 16], peers: u32) -> Self {
        Self {
            identity,
            incarnation,
            seed,
            peers,
            timeout: Duration::from_secs(10),
            attempt_timeout: Duration::from_secs(2),
            resend: Some(Duration::from_millis(100)),
            pairs: 4,
            is_anonymous: false,
            key: SipHasher24::new().hash(key).as_bytes(),
            terms: [0; 4],
        }
    }
}

/// It leaves the key and the seed out.
impl fmt::Debug for TableConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TableConfig")
            .field("identity", &self.identity)
            .field("peers", &self.peers)
            .finish_non_exhaustive()
    }
}

#[cfg(feature = "defmt")]
impl defmt::Format for TableConfig {
    fn format(&self, f: defmt::Formatter<'_>) {
        defmt::write!(f, "TableConfig {{ identity: {}, peers: {} }}", self.identity, self.peers);
    }
}

//! What the two sides tell each other over TCP.

use std::time::Duration;

use anyhow::{Context as _, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use verbcore::Peer;

pub struct Control {
    pub peer: Peer,
    /// A message that came while we only looked whether the peer lives.
    early: Option<Vec<u8>>,
    timeout: Duration,
    /// How much longer than `timeout` the present case may take, for its size.
    pub allowance: Duration,
}

impl Control {
    pub fn new(peer: Peer, timeout: Duration) -> Self {
        Self { peer, early: None, timeout, allowance: Duration::ZERO }
    }

    /// The longest that one step may take.
    pub fn patience(&self) -> Duration {
        self.timeout.saturating_add(self.allowance)
    }

    /// Sends ours and waits for theirs, so it also keeps the two sides in step.
    pub fn swap<T: Serialize + DeserializeOwned>(&mut self, ours: &T) -> Result<T> {
        let sent = self.peer.send(&serde_json::to_vec(ours)?);
        // A peer that has gone may have left its reason, which says more than a failed send.
        self.listen(self.patience())?;
        sent?;
        let place = self.peer.peer_address().map(|address| format!(" at {address}")).unwrap_or_default();
        let silent = || format!("the peer{place} did not answer in {:?}", self.patience());
        let theirs = self.early.clone().with_context(silent)?;
        self.early = None;
        serde_json::from_slice(&theirs).context("the other side is not `verbcore bench`")
    }

    /// Fails if the peer has exited or given up.
    pub fn check_alive(&mut self) -> Result<()> {
        self.listen(Duration::ZERO)
    }

    fn listen(&mut self, timeout: Duration) -> Result<()> {
        if self.early.is_none() {
            self.early = self.peer.receive_within(timeout)?;
        }
        Ok(())
    }

    /// Returns whether the peer could be told why.
    pub fn give_up(&mut self, error: &anyhow::Error) -> bool {
        self.peer.reject(&error.root_cause().to_string()).is_ok()
    }
}

//! Carries the records of shared memory between two nodes.

use super::*;

impl Node {
    /// Delivers records as one batch, and returns those that the device then sends.
    #[track_caller]
    pub fn feed_records(&mut self, records: &[Record]) -> Vec<Record> {
        self.link_mut().shm.inbox.extend_from_slice(records);
        assert_silent(self.output());
        std::mem::take(&mut self.link_mut().shm.outbox)
    }

    #[track_caller]
    pub fn start_records(&mut self, request: SendRequest<'_>) -> Vec<Record> {
        self.post(request);
        self.feed_records(&[])
    }
}

/// Like [`exchange`], for a request. Returns the records of each round trip's two halves.
pub fn exchange_records(a: &mut Node, b: &mut Node, request: SendRequest<'_>) -> Vec<[Vec<Record>; 2]> {
    let (mut sent, mut rounds) = (a.start_records(request), Vec::new());
    while !sent.is_empty() {
        let answers = b.feed_records(&sent);
        let next = a.feed_records(&answers);
        rounds.push([std::mem::replace(&mut sent, next), answers]);
        assert!(rounds.len() < 1000, "the devices never fall silent");
    }
    rounds
}

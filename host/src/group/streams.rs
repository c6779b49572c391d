//! The star of TCP streams around rank 0, once the group runs. The end of one is a sign that its rank's process
//! has ended, and rank 0 passes that on.

use std::time::Duration;

use verbcore_core::connect::FrameKind;

use crate::bootstrap::tcp::Stream;
use crate::fork::CloseInChild;
use crate::reactor::Io;
use crate::time::Deadline;
use crate::{Peer, Result};

#[derive(Default)]
pub(super) struct Streams {
    /// On rank 0, those to ranks 1 and up. On any other, that to rank 0.
    streams: Vec<Option<(CloseInChild, Stream)>>,
    is_leader: bool,
    pub ready: Vec<u64>,
}

impl Streams {
    pub fn new(io: &mut Io, peers: Vec<Peer>, is_leader: bool) -> Result<Self> {
        let ready = (0..peers.len() as u64).collect();
        for (peer, key) in peers.iter().zip(0..) {
            peer.stream.descriptors().try_for_each(|descriptor| io.watch_for_driver(descriptor, key, false))?;
        }
        let streams = peers.into_iter().map(|peer| Some((CloseInChild::new(&peer.stream.descriptor), peer.stream)));
        Ok(Self { streams: streams.collect(), is_leader, ready })
    }

    /// The next rank that seems to have ended. Once the group has a fault, that is no news to the others.
    #[inline]
    pub fn next_suspect(&mut self, is_news: bool) -> Option<usize> {
        while let Some(place) = self.ready.last().map(|key| *key as usize) {
            let frame = self.streams.get_mut(place).and_then(Option::as_mut).map(|(_, stream)| stream.next_frame());
            match frame {
                Some(Ok(Some((FrameKind::Message, rank)))) if !self.is_leader => {
                    return Some(u32::from_be_bytes(rank.try_into().unwrap_or_default()) as usize);
                }
                Some(Ok(Some((FrameKind::Detach, _)))) => self.streams[place] = None,
                Some(Err(_) | Ok(Some(_))) => {
                    self.streams[place] = None;
                    let rank = if self.is_leader { place + 1 } else { 0 };
                    is_news.then(|| self.tell_all(FrameKind::Message, &(rank as u32).to_be_bytes()));
                    return Some(rank);
                }
                Some(Ok(None)) | None => _ = self.ready.pop(),
            }
        }
        None
    }

    /// Closes them in a way that raises no suspicion.
    pub fn detach(&mut self) {
        self.tell_all(FrameKind::Detach, &[]);
        self.streams.clear();
    }

    fn tell_all(&mut self, kind: FrameKind, body: &[u8]) {
        for (_, stream) in self.streams.iter_mut().flatten() {
            // Its own end is found by reading it.
            _ = stream.send_frame(kind, body, Deadline::after(Duration::ZERO));
        }
    }
}

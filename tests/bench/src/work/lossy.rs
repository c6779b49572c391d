//! A link that loses single packets at random.

use verbcore_core::soft::{Link, Payloads, Transmit, UnreachableSink};
use verbcore_core::types::{GidEntry, Instant, Port};
use verbcore_core::wire::Datagram;

use super::wire::uniform;

/// It loses them as they arrive, after a segmented datagram is split. So the sender has paid for each.
pub struct Lossy<L> {
    link: L,
    dice: Dice,
}

struct Dice {
    share: f64,
    seed: u8,
    losses: u64,
    /// How many packets pass before the next loss. Drawing this, a packet that passes costs nothing.
    gap: u64,
}

impl Dice {
    fn new(share: f64, seed: u8) -> Self {
        let mut dice = Self { share, seed, losses: 0, gap: 0 };
        dice.draw();
        dice
    }

    fn draw(&mut self) {
        let uniform = uniform((self.seed, self.losses));
        self.gap = if self.share > 0.0 { (uniform.ln() / (1.0 - self.share).ln()) as u64 } else { u64::MAX };
    }

    fn passes(&mut self) -> bool {
        if self.gap > 0 {
            self.gap -= 1;
            return true;
        }
        self.losses += 1;
        self.draw();
        false
    }
}

impl<L> Lossy<L> {
    pub fn new(link: L, share: f64, seed: u8) -> Self {
        Self { link, dice: Dice::new(share, seed) }
    }

    pub fn losses(&self) -> u64 {
        self.dice.losses
    }
}

impl<L: Link> Link for Lossy<L> {
    fn receive(&mut self, now: Instant, deliver: &mut dyn FnMut(&Datagram<'_>)) -> bool {
        self.link.receive(now, &mut |datagram| {
            if self.dice.passes() {
                deliver(datagram);
            }
        })
    }

    fn port(&self) -> Port {
        self.link.port()
    }

    fn gid(&self, index: u8) -> Option<GidEntry> {
        self.link.gid(index)
    }

    fn report_unreachable(&mut self, now: Instant, sink: UnreachableSink<'_, '_>) {
        self.link.report_unreachable(now, sink);
    }

    fn is_ready(&mut self) -> bool {
        self.link.is_ready()
    }

    fn send(&mut self, now: Instant, packet: &Transmit<'_>) {
        self.link.send(now, packet);
    }

    fn is_mid_batch(&self) -> bool {
        self.link.is_mid_batch()
    }

    fn room_in_batch(&self) -> u32 {
        self.link.room_in_batch()
    }

    fn flush(&mut self, now: Instant, payloads: Payloads<'_>) -> Option<Instant> {
        self.link.flush(now, payloads)
    }

    fn errors(&self) -> u64 {
        self.link.errors()
    }
}

#[test]
fn it_loses_its_share_and_each_packet_on_its_own() {
    let fates = |share| {
        let mut dice = Dice::new(share, 1);
        (0..1_000_000).map(|_| dice.passes()).collect::<Vec<_>>()
    };
    assert!(!fates(0.0).contains(&false));
    let fates = fates(0.01);
    assert!((9_600..10_400).contains(&fates.iter().filter(|passes| !**passes).count()));
    assert!((60..140).contains(&fates.windows(2).filter(|pair| pair == &[false, false]).count()));
}

//! Two connected sides, the cable between them, and the clock.

use verbcore_core::connect::{ConnectOptions, establish, negotiate};

use super::*;

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub transport: Transport,
    pub is_thunderbolt: bool,
    pub options: [ChannelOptions; 2],
    pub socket_buffer: Option<u32>,
    pub mtu: Mtu,
    /// How many queue pairs each device has.
    pub qps: u32,
    /// Whether each side starts with a small window.
    pub grows: [bool; 2],
    /// Whether that may outgrow its options.
    pub widens: [bool; 2],
    /// Whether each side has room for transfers.
    pub transfers: [bool; 2],
}

/// Options with a short timeout, so that a test of silence has few keep-alives to run through.
pub const fn hasty(frame_size: u32, frames: u32) -> ChannelOptions {
    let mut options = ChannelOptions::new(frame_size, frames);
    options.timeout = Duration::from_millis(3500);
    options
}

pub const RC: Setup = Setup {
    transport: Transport::Rc,
    is_thunderbolt: false,
    options: [hasty(1024, 8); 2],
    socket_buffer: None,
    mtu: Mtu::B1024,
    qps: 1,
    grows: [false; 2],
    widens: [false; 2],
    transfers: [false; 2],
};
pub const UC: Setup = Setup { transport: Transport::Uc, ..RC };
pub const THUNDERBOLT: Setup = Setup { is_thunderbolt: true, options: [hasty(16 << 10, 8); 2], ..UC };
/// It has a queue pair to spare for large frames.
pub const LARGE_FRAMES: Setup = Setup { qps: 2, ..THUNDERBOLT };
pub const GROWING_RC: Setup = Setup { grows: [true; 2], ..RC };
pub const GROWING_UC: Setup = Setup { grows: [true; 2], ..UC };
pub const EVERY_DEVICE: [Setup; 6] = [RC, UC, THUNDERBOLT, LARGE_FRAMES, GROWING_RC, GROWING_UC];

/// May change the packets that one side, 0 or 1, has just sent.
pub type Cable = Box<dyn FnMut(usize, &mut Vec<Frame>)>;

pub struct Pair {
    /// The initiator.
    pub a: Side,
    pub b: Side,
    pub now: Instant,
    pub cable: Cable,
}

pub fn connect(a: (&mut Watched, Qp), b: (&mut Watched, Qp)) {
    let (first, second) = (endpoint(a.0, a.1), endpoint(b.0, b.1));
    establish(a.0, a.1, &negotiate(&first, &second).unwrap(), &ConnectOptions::default()).unwrap();
    establish(b.0, b.1, &negotiate(&second, &first).unwrap(), &ConnectOptions::default()).unwrap();
}

impl Setup {
    /// The queue pairs are connected, and the channels have not started.
    pub fn unstarted(&self) -> Pair {
        let (mut a, mut b) = (Side::new(1, self, &self.options[0]), Side::new(2, self, &self.options[1]));
        connect((&mut a.device, a.qp), (&mut b.device, b.qp));
        Pair { a, b, now: Instant::from_nanos(1 << 40), cable: Box::new(|_, _| {}) }
    }

    pub fn pair(&self) -> Pair {
        let mut pair = self.unstarted();
        pair.start(Role::Responder);
        pair.start(Role::Initiator);
        pair.settle();
        pair
    }
}

impl Pair {
    pub fn start(&mut self, role: Role) {
        let (side, peer) = if role == Role::Initiator { (&mut self.a, &self.b) } else { (&mut self.b, &self.a) };
        side.channel.start(&mut side.device, role, peer.layout.hello(), self.now).unwrap();
        side.deadline = side.channel.progress(&mut side.device, self.now);
    }

    /// Gives each side one turn, and says whether anything happened.
    pub fn turn(&mut self) -> bool {
        let mut is_busy = false;
        for from in 0..2 {
            let (side, peer) = if from == 0 { (&mut self.a, &mut self.b) } else { (&mut self.b, &mut self.a) };
            is_busy |= side.turn(self.now);
            let mut packets = std::mem::take(&mut side.device.inner.link_mut().outbox);
            (self.cable)(from, &mut packets);
            is_busy |= !packets.is_empty();
            peer.device.inner.link_mut().inbox.extend(packets);
        }
        is_busy
    }

    /// Runs until nothing happens, while time stands still.
    pub fn settle(&mut self) {
        assert!((0..100_000).any(|_| !self.turn()), "the two sides never fall silent");
    }

    /// Moves the clock to the next deadline, but not past `limit`.
    pub fn skip(&mut self, limit: Instant) {
        let deadlines = [&self.a, &self.b].into_iter().filter(|side| side.device_runs).flat_map(|side| {
            [side.device_deadline, side.deadline.filter(|_| side.application_runs)].into_iter().flatten()
        });
        self.now = deadlines.fold(limit, Instant::min).max(self.now);
    }

    /// Runs until `is_over`, which may use the channels. Returns how long that took, if it came within `limit`.
    pub fn run(&mut self, limit: Duration, mut is_over: impl FnMut(&mut Self) -> bool) -> Option<Duration> {
        let (start, end) = (self.now, self.now + limit);
        while !is_over(self) {
            if !self.turn() {
                if self.now == end {
                    return None;
                }
                self.skip(end);
            }
        }
        Some(self.now.since(start))
    }

    #[track_caller]
    pub fn until(&mut self, is_over: impl FnMut(&mut Self) -> bool) -> Duration {
        self.run(Duration::from_secs(60), is_over).expect("it did not happen within a minute")
    }

    pub fn wait(&mut self, time: Duration) {
        self.run(time, |_| false);
    }

    /// Streams bytes from `a` to `b`, and returns what came.
    #[track_caller]
    pub fn stream(&mut self, bytes: &[u8]) -> Vec<u8> {
        let (mut sent, mut received) = (0, Vec::new());
        self.until(|pair| {
            sent += pair.a.write(&bytes[sent..]).unwrap();
            pair.b.drain(&mut received).unwrap();
            received.len() >= bytes.len()
        });
        received
    }

    /// Checks that the credits did their job.
    #[track_caller]
    pub fn assert_every_frame_found_a_receive(&self) {
        for side in [&self.a, &self.b] {
            let counters = side.device.counters().unwrap();
            assert_eq!((counters.rnr_naks_sent, counters.dropped(DropReason::NoReceive)), (0, 0));
        }
    }
}

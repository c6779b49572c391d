//! Whatever the stream brings, a run ends without a panic and gives its memory back.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::time::Duration;

use verbcore_conformance::Host as _;
use verbcore_conformance::{End, StdHost, Stream, StreamError, Suite, Summary, Turn};

use crate::network::{Network, VirtualHost, end};

/// Gives out fixed bytes, and takes any.
struct Script {
    bytes: VecDeque<u8>,
    afterwards: Result<usize, StreamError>,
}

impl Stream for Script {
    fn read(&mut self, into: &mut [u8]) -> Result<usize, StreamError> {
        let Some(byte) = self.bytes.pop_front() else { return self.afterwards };
        into[0] = byte;
        Ok(1)
    }

    fn write(&mut self, from: &[u8]) -> Result<usize, StreamError> {
        Ok(from.len().min(3))
    }
}

/// Checks that use every call and every answer between them.
const SAMPLES: [&str; 4] = ["rc/compare-swap", "ud/send-scatter", "rc/write-access", "rc/responder-fails-too"];

fn replay(
    bytes: &[u8],
    afterwards: Result<usize, StreamError>,
    turn: Turn,
    only: &str,
) -> Result<Summary, StreamError> {
    let mut device = Network::default().device(1);
    let (mut end, mut host) = (end(&device, End::MIN_MEMORY), VirtualHost::default());
    let mut suite = Suite::new(&mut host);
    (suite.only, suite.patience) = (only, Duration::from_millis(50));
    let mut script = Script { bytes: bytes.iter().copied().collect(), afterwards };
    let outcome = suite.with_peer(&mut device, &mut end, &mut script, turn, &mut |report| {
        assert!(report.to_string().bytes().all(|byte| matches!(byte, b' '..=b'~')), "{report:?}");
    });
    assert!(end.into_memory().is_some());
    outcome
}

#[test]
fn a_wrong_peer_is_named() {
    for (bytes, error) in [
        (&b"HTTP/1.1 400 Bad Request"[..], StreamError::Malformed),
        (b"vcconfrm\x09\x01", StreamError::Version(9)),
        (b"vcconfrm\x03\x00", StreamError::SameTurn),
        (b"vcconfrm\x03\x01\x01\xff", StreamError::Malformed),
        // A valid answer, to another call.
        (b"vcconfrm\x03\x01\x01\x01", StreamError::Malformed),
        (b"vcconfrm\x03\x01\x09\x03", StreamError::Closed),
    ] {
        assert_eq!(replay(bytes, Err(StreamError::Closed), Turn::First, ""), Err(error));
    }
}

#[test]
fn a_silent_peer_ends_the_run() {
    assert_eq!(replay(b"", Ok(0), Turn::First, ""), Err(StreamError::Silent));
    assert_eq!(replay(b"vcconfrm\x03\x01", Ok(0), Turn::First, ""), Err(StreamError::Silent));
    assert_eq!(replay(b"vcconfrm\x03\x00", Ok(0), Turn::Second, ""), Err(StreamError::Silent));
}

/// One side of a stream between threads, which keeps what it reads.
struct Recorder {
    incoming: Receiver<u8>,
    outgoing: Sender<u8>,
    seen: Vec<u8>,
}

impl Stream for Recorder {
    fn read(&mut self, into: &mut [u8]) -> Result<usize, StreamError> {
        match self.incoming.try_recv() {
            Ok(byte) => into[0] = byte,
            Err(TryRecvError::Empty) => return Ok(0),
            Err(TryRecvError::Disconnected) => return Err(StreamError::Closed),
        }
        self.seen.push(into[0]);
        Ok(1)
    }

    fn write(&mut self, from: &[u8]) -> Result<usize, StreamError> {
        self.outgoing.send(from[0]).map(|()| 1).map_err(|_| StreamError::Closed)
    }
}

/// What each side of a real run reads.
fn record(only: &str) -> [(Turn, Vec<u8>); 2] {
    let ((to_second, from_first), (to_first, from_second)) = (channel(), channel());
    let take_part = |turn, incoming, outgoing| {
        let mut options = verbcore::Options::default();
        (options.device, options.linger) = (verbcore::DeviceChoice::Soft, Duration::ZERO);
        let mut device = verbcore::Context::open(&options).unwrap();
        let (mut end, mut host) = (end(&device, End::MIN_MEMORY), StdHost::default());
        let (mut suite, mut stream) = (Suite::new(&mut host), Recorder { incoming, outgoing, seen: Vec::new() });
        suite.only = only;
        let summary = suite.with_peer(&mut device, &mut end, &mut stream, turn, &mut |_| {}).unwrap();
        assert_eq!((summary.passed, summary.failed), (1, 0));
        (turn, stream.seen)
    };
    std::thread::scope(|scope| {
        let second = scope.spawn(|| take_part(Turn::Second, from_first, to_first));
        [take_part(Turn::First, from_second, to_second), second.join().unwrap()]
    })
}

#[test]
fn damaged_recordings_cause_no_panic() {
    let (mut random, mut rejected) = (VirtualHost::default(), 0);
    for only in SAMPLES {
        for (turn, recording) in record(only) {
            for round in 0..300 {
                let mut damaged = recording.clone();
                // The first messages carry the limits and the sizes, so they get half of the damage.
                let reach = if round % 2 == 0 { damaged.len().min(200) } else { damaged.len() };
                let (start, value) = ((random.random() >> 8) as usize % reach, random.random());
                let byte = [0, 0xff, (value >> 24) as u8][round % 3];
                damaged.iter_mut().skip(start).take(1 + (value >> 16) as usize % 4).for_each(|old| *old = byte);
                let outcome = replay(&damaged, Err(StreamError::Closed), turn, only);
                rejected += u32::from(outcome == Err(StreamError::Malformed));
            }
        }
    }
    assert!(rejected > 100, "only {rejected} runs were rejected");
}

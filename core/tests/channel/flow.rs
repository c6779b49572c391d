//! Credits, and what the copying path costs.

use crate::harness::*;

#[test]
fn a_reader_that_stalls_for_ten_seconds_only_slows_the_sender() {
    for setup in EVERY_DEVICE {
        let (mut pair, bytes) = (setup.pair(), pattern(200_000));
        let mut sent = 0;
        pair.run(10 * SECOND, |pair| {
            sent += pair.a.write(&bytes[sent..]).unwrap();
            false
        });
        assert!((7000..=8 * 4096).contains(&sent), "{sent} bytes are not one window");
        assert_eq!(pair.a.channel.liveness(), Liveness::Stalled);

        // The other direction still flows.
        let (mut answered, mut answer) = (0, Vec::new());
        pair.until(|pair| {
            answered += pair.b.write(&bytes[answered..]).unwrap();
            pair.a.drain(&mut answer).unwrap();
            answer.len() == bytes.len()
        });
        let mut received = Vec::new();
        pair.b.drain(&mut received).unwrap();
        received.extend(pair.stream(&bytes[sent..]));
        assert!(received == bytes && answer == bytes);
        pair.wait(Duration::ZERO);
        assert_eq!(pair.a.channel.liveness(), Liveness::Active);
        pair.assert_every_frame_found_a_receive();
    }
}

//! Layouts, hellos, and many channels on one completion queue.

use crate::harness::*;

#[test]
fn a_thousand_channels_share_one_completion_queue_and_one_region() {
    const PEERS: usize = 1000;
    const BLOCK: usize = ChannelOptions::new(128, 2).block_size();
    let mut devices = [1, 2].map(|host| device(host, &RC, PEERS as u32));
    let layout = Layout::new(&ChannelOptions::new(128, 2), Transport::Rc, &devices[0].info().capabilities).unwrap();
    let homes = devices.each_mut().map(|device| {
        let (pd, cq) = (device.create_pd().unwrap(), device.create_cq(PEERS as u32 * layout.cq_depth()).unwrap());
        (pd, cq, device.register(pd, memory(vec![0; PEERS * BLOCK]), layout.access()).unwrap())
    });
    let (mut channels, now) = ([Vec::new(), Vec::new()], Instant::default());
    for peer in 0..PEERS {
        let qps = [0, 1].map(|side| devices[side].create_qp(&layout.qp_spec(homes[side].0, homes[side].1)).unwrap());
        let [first, second] = &mut devices;
        connect((first, qps[0]), (second, qps[1]));
        for (side, role) in [(1, Role::Responder), (0, Role::Initiator)] {
            let block = Buffer::new(homes[side].2, peer * BLOCK, BLOCK);
            let mut channel = Channel::new(&devices[side], &layout, qps[side], block, peer as u32).unwrap();
            channel.start(&mut devices[side], role, layout.hello(), now).unwrap();
            channels[side].push(channel);
        }
        assert_eq!(channels[0][peer].write(&mut devices[0], &[peer as u8; 200]), Ok(200));
    }
    for side in [0, 1].repeat(200) {
        devices[side].progress(now);
        let packets = std::mem::take(&mut devices[side].inner.link_mut().outbox);
        devices[1 - side].inner.link_mut().inbox.extend(packets);
        let mut completions = [Completion::default(); 256];
        let count = devices[side].poll_cq(homes[side].1, &mut completions).unwrap();
        for completion in &completions[..count] {
            channels[side][token(completion) as usize].handle(&mut devices[side], completion);
        }
    }
    for (peer, channel) in channels[1].iter_mut().enumerate() {
        let mut bytes = [0; 200];
        assert!(ready(channel.read(&mut devices[1], &mut bytes)).is_last);
        assert_eq!(bytes, [peer as u8; 200]);
    }
    assert!(size_of::<Channel>() < 2350, "a channel takes {} bytes", size_of::<Channel>());
}

#[test]
fn frames_may_arrive_before_the_responder_starts() {
    let mut pair = RC.unstarted();
    pair.start(Role::Initiator);
    assert_eq!(pair.a.write(b"early"), Ok(5));
    pair.settle();
    assert_eq!(pair.b.device.usage.sends, 0);
    pair.start(Role::Responder);
    assert_eq!(ready(pair.b.read(&mut [0; 9])).length, 5);
    assert_eq!(pair.b.write(b"late"), Ok(4));
}

#[test]
fn impossible_options_are_refused() {
    let capabilities = device(1, &THUNDERBOLT, 1).info().capabilities;
    let refusal = |options, transport| Layout::new(&options, transport, &capabilities).unwrap_err().to_string();
    assert!(refusal(ChannelOptions::default(), Transport::Rc).contains("one that the device has"));
    for size in [0, 64, 1000, 2 << 20] {
        assert!(refusal(ChannelOptions::new(size, 8), Transport::Uc).contains("power of two"));
    }
    for frames in [0, 129] {
        assert!(refusal(ChannelOptions::new(4096, frames), Transport::Uc).contains("from 1 to 128"));
    }
}

#[test]
fn a_layout_fits_a_shallow_device() {
    let mut capabilities = device(1, &RC, 1).info().capabilities;
    capabilities.max_queue_depth = 20;
    let layout = Layout::new(&ChannelOptions::default(), Transport::Rc, &capabilities).unwrap();
    let spec = layout.qp_spec(Pd::default(), Cq::default());
    assert_eq!((spec.send_depth, spec.recv_depth), (20, 11));
    capabilities.max_queue_depth = 14;
    assert!(Layout::new(&ChannelOptions::default(), Transport::Rc, &capabilities).is_err());
}

#[test]
fn a_bad_hello_is_refused_and_a_future_flag_is_not() {
    let layout = RC.unstarted().a.layout;
    assert_eq!(layout.check_hello([1, 0, 12, 8]), Err(ChannelError::Version(1)));
    for hello in [[2, 0, 6, 8], [2, 0, 21, 8], [2, 0, 255, 8], [2, 0, 12, 0], [2, 0, 12, 129]] {
        assert!(matches!(layout.check_hello(hello), Err(ChannelError::Protocol(_))), "{hello:?}");
    }
    assert_eq!(layout.check_hello([2, 0xfe, 12, 8]), Ok(()));
}

#[test]
fn a_block_or_a_queue_pair_that_is_too_small_is_refused() {
    let mut side = RC.unstarted().a;
    let deeper = Layout::new(&ChannelOptions::new(128, 9), Transport::Rc, &side.device.info().capabilities).unwrap();
    let block = side.register(vec![0; side.layout.block_size() - 1]);
    let refusal = |layout| Channel::new(&side.device, layout, side.qp, block, 0).unwrap_err().to_string();
    assert!(refusal(&side.layout).contains("block is too small"));
    assert!(refusal(&deeper).contains("queue pair does not fit"));
}

#[test]
fn a_former_channels_completion_is_ignored() {
    let mut pair = RC.pair();
    let mut stale = Completion::default();
    (stale.id, stale.status) = (1 << 32, Status::Flushed);
    pair.a.channel.handle(&mut pair.a.device, &stale);
    assert_eq!(pair.stream(b"alive"), b"alive");
}

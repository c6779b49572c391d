//! What the public API cannot stage: nodes with two software devices for NICs, and a peer that breaks the protocol.

use std::net::Ipv4Addr;
use std::time::Duration;

use verbcore_core::connect::Reason;

use super::node::find;
use crate::device::soft;
use crate::time::Deadline;
use crate::transfer::{Audience, Batch, Event, Pending, Piece, Region};
use crate::{Access, Device, DeviceChoice, Error, Node, Options, Reactor, allocate};

const SIZE: usize = 24 << 20;
const WHOLE: [Piece; 1] = [Piece { local: 0, remote: 0, length: SIZE as u64 }];
const BOTH: Access = Access::REMOTE_READ.union(Access::REMOTE_WRITE);

/// Only the test's own calls move packets, so it can act in the middle of a transfer.
fn options() -> Options {
    let mut options =
        Options { device: DeviceChoice::Soft, reactor: Reactor::without_thread().ok(), ..Options::default() };
    (options.links.shm, options.links.tcp, options.timeout) = (false, false, Duration::from_secs(30));
    options
}

fn with_two_nics(rank: u8, options: &Options) -> Node {
    let node = Node::bind("127.0.0.1:0", u32::from(rank).into(), options).unwrap();
    let open =
        |nic| soft::open(&Options { address: (Ipv4Addr::new(127, 20, nic, rank), 0).into(), ..options.clone() }, None);
    let mut nics = vec![open(1).unwrap(), open(2).unwrap()];
    let swapped = node.node.call(|node, io| {
        node.host.devices.release(io);
        node.host.devices.add_rdma(io, &mut nics)
    });
    swapped.map(|()| node).unwrap()
}

fn packets_sent(node: &Node) -> [u64; 2] {
    let count = |nic: usize| node.node.call(|node, io| Ok(io.device(node.host.devices.list[nic]).counters()));
    [0, 1].map(|nic| count(nic).unwrap().unwrap().packets_sent)
}

fn unplug(node: &Node, nic: usize) {
    node.node.update(|node, io| {
        io.devices[node.host.devices.list[nic]].opened.device.selector_mut().unwrap().allowed.udp = false
    });
}

fn turn_until(node: &Node, mut is_done: impl FnMut() -> bool) {
    let deadline = Deadline::after(Duration::from_secs(30));
    while !is_done() {
        assert!(deadline.left().is_some(), "it did not happen");
        node.reactor().progress().unwrap();
    }
}

fn pattern() -> Vec<u8> {
    (0..SIZE as u32 / 4).flat_map(u32::to_ne_bytes).collect()
}

/// The owner, its client, the region that is being filled, and the transfer, of which both NICs have carried a part.
fn under_way(is_write: bool, subnet: u8) -> (Node, Node, Region, Pending) {
    let options = options();
    let [owner, client] = [subnet, subnet + 1].map(|rank| with_two_nics(rank, &options));
    client.add_peer(u32::from(subnet).into(), owner.address()).unwrap();
    let [remote, local] =
        [&owner, &client].map(|node| node.expose(allocate(SIZE).unwrap(), BOTH, Audience::All).unwrap());
    let (sender, source, target) = if is_write { (&client, local, remote) } else { (&owner, remote, local) };
    sender.write_region(source, 0, &pattern()).unwrap();
    let batch = if is_write { Batch::write(local, remote, &WHOLE) } else { Batch::read(local, remote, &WHOLE) };
    let pending = client.start_transfer(u32::from(subnet).into(), &batch.with_notice(b"whole")).unwrap();
    turn_until(&owner, || packets_sent(sender).iter().all(|count| *count > 200));
    assert!(!pending.is_complete().unwrap());
    (owner, client, target, pending)
}

#[test]
fn a_transfer_takes_both_nics_and_arrives_whole_before_its_notice_when_either_fails() {
    for (subnet, (is_write, nic)) in (1..).step_by(2).zip([(true, 0), (true, 1), (false, 0), (false, 1)]) {
        let (owner, client, target, pending) = under_way(is_write, subnet);
        unplug(&client, nic);
        let identity = u32::from(subnet + 1).into();
        assert_eq!(owner.next_event().unwrap(), Event::Connected(identity));
        assert_eq!(owner.next_event().unwrap(), Event::Notice(identity, b"whole".to_vec()));
        let mut arrived = vec![0; SIZE];
        if is_write { &owner } else { &client }.read_region(target, 0, &mut arrived).unwrap();
        assert!(arrived == pattern(), "NIC {nic}");
        pending.wait().unwrap();
        if nic == 0 {
            assert_eq!(owner.next_event().unwrap(), Event::Disconnected(identity, Reason::Broken));
        } else {
            client.send(u32::from(subnet).into(), b"still well").unwrap();
            assert_eq!(owner.receive().unwrap().1, b"still well");
        }
    }
}

#[test]
fn a_transfer_fails_when_its_last_nic_does() {
    let (_owner, client, target, pending) = under_way(false, 11);
    (0..2).for_each(|nic| unplug(&client, nic));
    assert!(matches!(pending.wait(), Err(Error::Disconnected { reason: Reason::Broken, .. })));
    assert_eq!(client.withdraw(target).unwrap().len(), SIZE);
}

#[test]
fn local_ranks_take_turns_on_the_nics() {
    let options = options();
    let listener = with_two_nics(20, &options);
    let nics = [0, 1, 2, 3].map(|rank| {
        let caller = with_two_nics(21 + rank as u8, &Options { local_rank: Some(rank), ..options.clone() });
        caller.add_peer(20.into(), listener.address()).unwrap();
        let entry = caller.connect(20.into()).unwrap().gid(crate::types::PortNumber::FIRST, 0).unwrap().unwrap();
        entry.slot.gid.octets()[14]
    });
    assert_eq!(nics, [1, 2, 1, 2]);
}

#[test]
fn a_peer_that_breaks_the_protocol_loses_its_connection_and_gets_no_byte() {
    let mut options = options();
    options.channel.direct = false;
    let owner = Node::bind("127.0.0.1:0", 0.into(), &options).unwrap();
    let [open, private] = [Audience::All, Audience::Only(2.into())]
        .map(|audience| owner.expose(allocate(4096).unwrap(), Access::REMOTE_READ, audience).unwrap());
    let id = |region: Region| region.to_bytes()[8..16].to_vec();
    let ask = |region| [&[1][..], &id(region), &[0; 4]].concat();
    let copy = |region, direction: u8, offset: u64, length: u32| {
        [&[8][..], &id(region), &[direction], &offset.to_be_bytes(), &length.to_be_bytes()].concat()
    };
    let stream = |messages: &[Vec<u8>]| -> Vec<u8> {
        let framed = messages.iter().flat_map(|message| [&(message.len() as u16).to_be_bytes()[..], message].concat());
        [0; 9].into_iter().chain(framed).collect()
    };
    let not_its = "not its to use";
    for (frame, words) in [
        (stream(&[copy(open, 0, 0, 8)]), not_its),
        (stream(&[ask(private), copy(private, 0, 0, 8)]), not_its),
        (stream(&[ask(open), copy(open, 1, 0, 8)]), not_its),
        (stream(&[ask(open), copy(open, 0, 4090, 8)]), not_its),
        (stream(&[ask(open), copy(open, 0, u64::MAX, 8)]), not_its),
        (stream(&[vec![ask(open)], vec![copy(open, 0, 0, 4096); 129]].concat()), "more requests"),
        (stream(&vec![vec![6, 0]; 65]), "too many notices"),
        (stream(&[vec![7]]), "never sent"),
        (stream(&[vec![9]]), "never sent"),
        (stream(&[vec![11, 0, 0]]), "ports"),
        (stream(&[vec![12, 0, 0, 0, 1]]), "an offer"),
        (stream(&[vec![99]]), "cannot be read"),
        (vec![0, 0, 0, 0, 0, 0, 0, 0, 9, 1], "a gap"),
        (vec![2, 1, 2, 3], "no request"),
    ] {
        let peer = Node::bind("127.0.0.1:0", 1.into(), &options).unwrap();
        peer.add_peer(0.into(), owner.address()).unwrap();
        peer.connect(0.into()).unwrap();
        assert_eq!(owner.next_event().unwrap(), Event::Connected(1.into()));
        // It comes back with the words of the failure.
        owner.send(1.into(), b"unread").unwrap();
        let sent = peer.node.call(|node, io| {
            let id = find(node, 0.into())?;
            node.with_channel(io, id, |channel, device, _| channel.send_sideband(device, &frame, None))
        });
        sent.unwrap();
        assert_eq!(owner.next_event().unwrap(), Event::Disconnected(1.into(), Reason::Broken));
        let failure = owner.drain().unwrap_err().to_string();
        assert!(failure.contains(words), "{failure}");
    }
    assert!(owner.withdraw(open).unwrap().as_slice() == [0; 4096]);
}

#[test]
fn a_live_peer_that_does_not_answer_holds_neither_sides_withdrawal_beyond_the_peer_timeout() {
    let mut options = options();
    (options.channel.direct, options.peer_timeout) = (false, Duration::from_secs(1));
    let [owner, client] = [0, 1].map(|rank| Node::bind("127.0.0.1:0", rank.into(), &options).unwrap());
    client.add_peer(0.into(), owner.address()).unwrap();
    let [remote, local] =
        [&owner, &client].map(|node| node.expose(allocate(4096).unwrap(), BOTH, Audience::All).unwrap());
    let batch = Batch::read(local, remote, &[Piece { local: 0, remote: 0, length: 8 }]);
    client.start_transfer(0.into(), &batch).unwrap().wait().unwrap();

    // An open and a copy have taken 39 bytes. The owner will take the client's next 300 for a repeat of these.
    let frame = [&[0][..], &39_u64.to_be_bytes(), &[0, 1, 15].repeat(100)].concat();
    turn_until(&client, || {
        let sent = client.node.call(|node, io| {
            let id = find(node, 0.into())?;
            node.with_channel(io, id, |channel, device, _| Ok(channel.send_sideband(device, &frame, None).is_ok()))
        });
        sent.unwrap()
    });
    let unanswered = client.start_transfer(0.into(), &batch).unwrap();
    assert!(matches!(unanswered.wait_within(Duration::from_millis(20)), Err(Error::Stalled { .. })));
    assert_eq!([client.withdraw(local).unwrap().len(), owner.withdraw(remote).unwrap().len()], [4096; 2]);
    // So it was not the end of the connection that freed them.
    assert!(!unanswered.is_complete().unwrap());
}

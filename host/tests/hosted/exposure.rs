//! What the peer of a node or a connection can READ, if it knows the key.

use std::net::SocketAddr;
use std::time::Instant;

use verbcore::channel::node::{self, BootstrapMessage, Environment, NodeConfig};
use verbcore::channel::{Buffer, Next};
use verbcore::cm::{Event, Manager};
use verbcore::connect::{Step, TableConfig};
use verbcore::verbs::Memory;
use verbcore::{Access, Completion, ConnectOptions, Context, Device, Limits, Qp, SendRequest, Status, Via, allocate};

use crate::connection::{call, listen, meeting, pair};
use crate::node::bind;
use crate::support::eventually;

const LENGTH: usize = 100_000;

/// The surroundings of a core node, whose owner therefore knows its queue pair.
struct Caller {
    manager: Manager,
    device: Context,
    address: SocketAddr,
    qp: Option<Qp>,
}

impl Environment for Caller {
    fn device(&mut self, _: usize) -> &mut dyn Device {
        &mut self.device
    }

    fn allocate(&mut self, length: usize) -> Option<Memory> {
        allocate(length).ok()
    }

    fn send(&mut self, letter: BootstrapMessage<'_>) {
        if let (Step::Call { .. }, Some(qp)) = (letter.step, letter.qp) {
            self.manager.connect(self.address, qp, letter.bytes, &ConnectOptions::default()).unwrap();
            self.qp = Some(qp);
        }
    }
}

#[test]
fn a_peer_reads_what_was_sent_to_it_and_cannot_read_a_receive_buffer_with_the_right_key() {
    let (options, start) = (meeting(Via::Cm), Instant::now());
    let node = bind(0, &options);
    let (manager, address) = Manager::open_towards(&node.address().to_string(), 0, &options).unwrap();
    let mut caller = Caller { device: manager.context().clone(), manager, address, qp: None };
    let mut config = NodeConfig::new(TableConfig::new(1.into(), 1, &options.key, [7; 16], 1), 1, 1);
    config.uses_manager = true;
    let mut storage = Box::new_uninit_slice(config.storage_size::<&[u8]>());
    let mut peer = node::Node::<&[u8]>::new(&mut storage, &config, &mut caller).unwrap();
    let (id, now) = (peer.add(0.into()).unwrap(), || verbcore::types::Instant::default() + start.elapsed());
    peer.send(&mut caller, now(), id, b"a secret").unwrap();
    eventually("the two are connected", || {
        if let Some(Event::Connected(made)) = caller.manager.poll().unwrap() {
            peer.handle(&mut caller, now(), &made.data, Some(id)).unwrap();
            peer.ready(&mut caller, now(), id);
        }
        peer.progress(&mut caller, now()).unwrap();
        peer.channel(id).is_some() && node.liveness(1.into()).is_some()
    });

    let [source, target] = [(); 2].map(|()| node.register(1.into(), allocate(LENGTH).unwrap()).unwrap());
    assert_eq!(node.receive_into(1.into(), Buffer::new(target, 0, LENGTH)).unwrap(), 8);
    node.send_from(1.into(), Buffer::new(source, 0, LENGTH)).unwrap();
    eventually("the message is read", || {
        peer.progress(&mut caller, now()).unwrap();
        let next = peer.channel(id).unwrap().0.read(&mut caller.device, &mut [0; LENGTH]).unwrap();
        matches!(next, Next::Ready(piece) if piece.is_last)
    });

    let ((pd, cq), mut device) = (peer.domain(0).unwrap(), caller.device.clone());
    let remote = node.connect(1.into()).unwrap().region(target).unwrap().remote;
    let (place, mut done) =
        (device.register(pd, allocate(8).unwrap(), Access::LOCAL_WRITE).unwrap(), [Completion::default()]);
    device.post_send(caller.qp.unwrap(), &[SendRequest::read(7, place.slice(0, 8), remote)]).unwrap();
    eventually("the READ completes", || device.poll_cq(cq, &mut done).unwrap() == 1 && done[0].id == 7);
    assert_eq!(done[0].status, Status::RemoteAccess);
    assert_eq!(device.deregister(place).unwrap().as_slice(), [0; 8]);
}

#[test]
fn a_connection_gives_its_regions_no_remote_right_and_still_copies_no_message() {
    let (a, b) = pair(&meeting(Via::Tcp));
    let [source, target] = [&a, &b].map(|side| side.register(allocate(LENGTH).unwrap()).unwrap());
    a.send_from(Buffer::new(source, 0, LENGTH)).unwrap();
    b.peek().unwrap();
    // Frames would have taken the first bytes along by now. A READ fetches them only when they are received.
    a.context().clone().write_region(source, 0, b"late").unwrap();
    assert_eq!(b.receive_into(Buffer::new(target, 0, LENGTH)).unwrap(), Some(LENGTH));
    for (side, mr) in [(&a, source), (&b, target)] {
        assert_eq!(side.context().region(mr).unwrap().access, Access::LOCAL_WRITE);
    }
    assert_eq!(&b.context().clone().deregister(target).unwrap().as_slice()[..4], b"late");
}

/// A NIC's keys can be guessed, so only a domain keeps one caller from the regions of another.
#[test]
fn each_connection_of_an_acceptor_has_its_own_protection_domain_and_frees_it() {
    let mut options = meeting(Via::Cm);
    (options.limits, options.max_connections) = (Limits::new(8, 128), 4);
    let mut acceptor = listen(&options);
    for _ in 0..options.limits.pds {
        let [(_caller, first), (other_caller, second)] = [(); 2].map(|()| call(&mut acceptor, &options));
        let [foreign, _] = [&first, &second].map(|side| side.register(allocate(LENGTH).unwrap()).unwrap());
        let source = other_caller.register(allocate(LENGTH).unwrap()).unwrap();
        other_caller.send_from(Buffer::new(source, 0, LENGTH)).unwrap();
        let refused = second.receive_into(Buffer::new(foreign, 0, LENGTH)).unwrap_err();
        assert!(refused.to_string().contains("another protection domain"), "{refused}");
    }
}

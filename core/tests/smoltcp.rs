//! Two boards on a cable, each with smoltcp and the software device on one driver, MAC address and IP address.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use smoltcp::iface::{Config, Interface, SocketHandle, SocketSet, SocketStorage};
use smoltcp::phy::{self, DeviceCapabilities, Medium};
use smoltcp::socket::udp;
use smoltcp::wire::{EthernetAddress, IpCidr};
use verbcore_core::connect::{ConnectOptions, Endpoint, establish, negotiate};
use verbcore_core::qp::{Access, QpState};
use verbcore_core::soft::{EthernetConfig, EthernetDevice, Frames, Limits, PollReceive, SharedPhy, SoftConfig};
use verbcore_core::types::{Instant, PortNumber, Psn, Transport};
use verbcore_core::verbs::{Completion, Cq, Device, Mr, Qp, QpSpec, SendRequest, Status};
use verbcore_core::wire::MacAddress;

const LENGTH: usize = 20_000;
const UDP_PORT: u16 = 4790;

type Queue = Rc<RefCell<VecDeque<Vec<u8>>>>;

/// One end of the cable, which has room for four frames each way.
#[derive(Default)]
struct Phy {
    inbox: Queue,
    outbox: Queue,
}

struct Received(Vec<u8>);
struct Room<'a>(&'a Queue);

impl phy::RxToken for Received {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(&self.0)
    }
}

impl phy::TxToken for Room<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, length: usize, fill: F) -> R {
        self.0.borrow_mut().push_back(vec![0; length]);
        fill(self.0.borrow_mut().back_mut().unwrap())
    }
}

impl phy::Device for Phy {
    type RxToken<'a> = Received;
    type TxToken<'a> = Room<'a>;

    fn receive(&mut self, _: smoltcp::time::Instant) -> Option<(Received, Room<'_>)> {
        Some((Received(self.inbox.borrow_mut().pop_front()?), Room(&self.outbox)))
    }

    fn transmit(&mut self, _: smoltcp::time::Instant) -> Option<Room<'_>> {
        (self.outbox.borrow().len() < 4).then_some(Room(&self.outbox))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        (capabilities.medium, capabilities.max_transmission_unit) = (Medium::Ethernet, 1514);
        capabilities.max_burst_size = Some(4);
        capabilities
    }
}

impl PollReceive for Phy {
    fn poll_receive(&mut self, _: &mut Context<'_>) -> Poll<()> {
        if self.inbox.borrow().is_empty() { Poll::Pending } else { Poll::Ready(()) }
    }
}

struct Board {
    device: EthernetDevice<'static, SharedPhy<'static, Phy>>,
    interface: Interface,
    sockets: SocketSet<'static>,
    socket: SocketHandle,
    cq: Cq,
    qp: Qp,
    mr: Mr,
}

impl Board {
    fn new(number: u8, phy: Phy) -> Self {
        let (mac, limits) = ([2, 0, 0, 0, 0, number], Limits::new(1, 2));
        let shared = Box::leak(Box::new(SharedPhy::new(phy, vec![0; 3036].leak()).unwrap()));
        let interface = Interface::new(Config::new(EthernetAddress(mac).into()), shared, smoltcp::time::Instant::ZERO);
        let storage = Box::leak(Box::new_uninit_slice(limits.storage_size_on_ethernet(1500)));
        let (config, addresses) =
            (SoftConfig::new(limits, [number; 16]), EthernetConfig::without_address(MacAddress(mac)));
        let mut device = EthernetDevice::in_place(storage, &config, shared, &addresses).unwrap();
        let (pd, cq) = (device.create_pd().unwrap(), device.create_cq(2).unwrap());
        let qp = device.create_qp(&QpSpec::new(Transport::Rc, pd, cq, 2)).unwrap();
        let bytes: Vec<u8> = (0..LENGTH).map(|at| (at % 251) as u8 ^ number).collect();
        let mr = device.register(pd, bytes.leak().into(), Access::all()).unwrap();

        let buffer = || udp::PacketBuffer::new(vec![udp::PacketMetadata::EMPTY; 32].leak(), vec![0; 32].leak());
        let mut socket = udp::Socket::new(buffer(), buffer());
        socket.bind(UDP_PORT).unwrap();
        let mut sockets = SocketSet::new(vec![SocketStorage::EMPTY].leak());
        let mut board = Self { device, interface, socket: sockets.add(socket), sockets, cq, qp, mr };
        board.move_to(&[&format!("192.0.2.{number}/24")]).unwrap();
        board
    }

    fn move_to(&mut self, addresses: &[&str]) -> verbcore_core::verbs::Result<()> {
        let parsed = addresses.iter().map(|address| address.parse::<IpCidr>().unwrap());
        self.interface.update_ip_addrs(|own| *own = parsed.collect());
        self.device.follow_interface(&self.interface)
    }

    fn table(&self) -> Vec<String> {
        let entries = (0..2).filter_map(|index| self.device.gid(PortNumber::FIRST, index).unwrap());
        entries.map(|entry| entry.slot.gid.to_ip().to_string()).collect()
    }

    fn endpoint(&self) -> Endpoint {
        let source = self.device.gid(PortNumber::FIRST, 0).unwrap().unwrap().slot;
        Endpoint::describe(&self.device, self.qp, PortNumber::FIRST, source, Psn::new(0), &Default::default()).unwrap()
    }

    fn socket(&mut self) -> &mut udp::Socket<'static> {
        self.sockets.get_mut(self.socket)
    }

    fn bytes(&self) -> Vec<u8> {
        let mut bytes = vec![0; LENGTH];
        self.device.read_region(self.mr, 0, &mut bytes).unwrap();
        bytes
    }

    fn poll_stack(&mut self, micros: u32) {
        let now = smoltcp::time::Instant::from_micros(micros);
        self.interface.poll(now, *self.device.link_mut().frames_mut(), &mut self.sockets);
    }
}

fn connected_pair() -> [Board; 2] {
    let near = Phy::default();
    let far = Phy { inbox: near.outbox.clone(), outbox: near.inbox.clone() };
    let mut boards = [Board::new(1, near), Board::new(2, far)];
    let ends = boards.each_ref().map(Board::endpoint);
    for (side, board) in boards.iter_mut().enumerate() {
        let agreement = negotiate(&ends[side], &ends[1 - side]).unwrap();
        establish(&mut board.device, board.qp, &agreement, &ConnectOptions::default()).unwrap();
    }
    boards
}

#[test]
fn both_stacks_move_their_data_at_once_and_lose_nothing() {
    let [mut a, mut b] = connected_pair();
    let remote = b.device.region(b.mr).unwrap().remote;
    a.device.post_send(a.qp, &[SendRequest::write(0, a.mr.slice(0, LENGTH as u32), remote)]).unwrap();
    for turn in 0..200 {
        if turn < 20 {
            a.socket().send_slice(&[turn as u8], (Ipv4Addr::new(192, 0, 2, 2), UDP_PORT)).unwrap();
        }
        for board in [&mut a, &mut b] {
            board.device.progress(Instant::from_nanos(u64::from(turn) * 10_000));
            board.poll_stack(turn * 10);
        }
    }
    let mut completion = [Completion::default()];
    assert_eq!((a.device.poll_cq(a.cq, &mut completion), completion[0].status), (Ok(1), Status::Success));
    assert!(a.bytes() == b.bytes());
    let datagrams: Vec<u8> = std::iter::from_fn(|| Some(b.socket().recv().ok()?.0[0])).collect();
    assert_eq!(datagrams, Vec::from_iter(0..20));
    let counters = a.device.counters().unwrap();
    assert_eq!((counters.retransmits, counters.link_errors), (0, 0));
    assert_eq!(a.device.port(PortNumber::FIRST).unwrap().receive_buffer, Some(6000));
}

#[test]
fn a_frame_of_any_length_keeps_the_task_awake_until_smoltcp_has_it() {
    for length in [0, 60, 9000] {
        let phy = Phy::default();
        phy.inbox.borrow_mut().push_back(vec![0xff; length]);
        let (mut board, context) = (Board::new(1, phy), &mut Context::from_waker(Waker::noop()));
        assert_eq!(board.device.progress(Instant::default()), Some(Instant::default()));
        assert_eq!(board.device.poll_ready(context), Poll::Ready(()));
        board.poll_stack(0);
        assert_eq!(board.device.poll_ready(context), Poll::Pending);
    }
}

#[test]
fn the_device_follows_the_interface() {
    let [mut board, _] = connected_pair();
    let state = |board: &Board| board.device.query_qp(board.qp).unwrap().state;
    board.move_to(&["fe80::1/64", "192.0.2.1/24"]).unwrap();
    assert_eq!((board.table(), state(&board)), (vec!["192.0.2.1".into(), "fe80::1".into()], QpState::Rts));
    board.move_to(&["fe80::1/64", "2001:db8::1/64"]).unwrap();
    assert_eq!((board.table(), state(&board)), (vec!["2001:db8::1".into()], QpState::Error));
    board.move_to(&["0.0.0.0/0"]).unwrap();
    assert!(board.table().is_empty());

    board.interface.routes_mut().add_default_ipv4_route(Ipv4Addr::new(192, 0, 2, 254)).unwrap();
    board.move_to(&["192.0.2.1/24"]).unwrap();
    board.move_to(&["10.0.0.1/8"]).unwrap();
    assert_eq!(board.table(), ["10.0.0.1"], "a router in another subnet is only left out");
    assert!(board.move_to(&["10.0.0.0/8"]).unwrap_err().to_string().contains("cannot be a host's"));
    assert!(board.table().is_empty());
}

#[test]
fn a_short_buffer_is_refused_with_the_size_that_would_do() {
    assert!(SharedPhy::new(Phy::default(), &mut [0; 3035]).unwrap_err().to_string().contains("3036"));
}

#[test]
fn a_frame_that_is_too_long_or_finds_the_driver_full_is_counted() {
    let mut buffer = [0; 3036];
    let mut shared = SharedPhy::new(Phy::default(), &mut buffer).unwrap();
    assert_eq!(shared.send_buffer().map(|buffer| buffer.len()), Some(1518));
    for (length, errors) in [(1514, 0), (1515, 1), (60, 1), (60, 1), (60, 1), (60, 2)] {
        shared.send(length);
        assert_eq!(shared.errors(), errors);
    }
    assert!(shared.send_buffer().is_none() && shared.phy().outbox.borrow().len() == 4);
    assert!(format!("{shared:?}").contains("is_parked: false"));
}

//! The batched link, with and without the kernel's help.

#![cfg(target_os = "linux")]
#![allow(unsafe_code)]

use std::io::Write;
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use verbcore_core::connect::{ConnectOptions, Endpoint, establish, negotiate};
use verbcore_core::qp::Access;
use verbcore_core::soft::{Limits, SoftConfig, SoftDevice};
use verbcore_core::types::{GidEntry, Instant, LinkLayer, Mtu, Port, PortNumber, Psn, Transport};
use verbcore_core::verbs::{Completion, Cq, Device, DropReason, Mr, Pd, Qp, QpSpec, SendRequest, Status};
use verbcore_core::wire::{Datagram, Envelope, MAX_PACKET, portable_crc32};
use verbcore_linux::{BatchedUdp, prepare_socket};

const LOOPBACKS: [&str; 2] = ["127.0.0.1:0", "[::1]:0"];
const PATIENCE: Duration = Duration::from_secs(30);
/// Few enough for the first window, and the smallest socket buffer.
const PACKETS: usize = 10;
const LENGTH: usize = (PACKETS - 1) * 4096 + 1;

struct Side {
    device: SoftDevice<'static, BatchedUdp>,
    /// The link's own socket.
    socket: UdpSocket,
    /// The link's number for it.
    descriptor: RawFd,
    pd: Pd,
    cq: Cq,
    qp: Qp,
    mr: Mr,
    endpoint: Endpoint,
}

fn data() -> Vec<u8> {
    (0..LENGTH).map(|index| (index % 251) as u8).collect()
}

impl Side {
    fn open(address: &str, memory: Vec<u8>) -> Self {
        let socket = UdpSocket::bind(address).unwrap();
        prepare_socket(&socket).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let local = socket.local_addr().unwrap();
        let (mut port, entry) = (Port::new(LinkLayer::Ethernet, Mtu::B4096), GidEntry::new(0, local.ip().into()));
        port.udp_port = local.port();
        let source = entry.slot;
        let for_link = socket.try_clone().unwrap();
        let descriptor = for_link.as_raw_fd();
        let link = BatchedUdp::new(for_link, port, entry, portable_crc32, |_| {}).unwrap();
        let config = SoftConfig::new(Limits::new(2, 4), [1; 16]);
        let storage = Box::leak(Box::new_uninit_slice(config.limits.storage_size()));
        let mut device = SoftDevice::new(storage, &config, link).unwrap();
        let (pd, cq) = (device.create_pd().unwrap(), device.create_cq(8).unwrap());
        let qp = device.create_qp(&QpSpec::new(Transport::Rc, pd, cq, 4)).unwrap();
        let mr = device.register(pd, memory.leak().into(), Access::all()).unwrap();
        let endpoint = Endpoint::describe(&device, qp, PortNumber::FIRST, source, Psn::new(0), &Default::default());
        Self { device, socket, descriptor, pd, cq, qp, mr, endpoint: endpoint.unwrap() }
    }

    /// Returns whether the kernel has the option.
    fn set(&self, level: i32, name: i32, value: i32) -> bool {
        // SAFETY: the pointer and the length describe `value`, which the kernel only reads.
        unsafe { libc::setsockopt(self.socket.as_raw_fd(), level, name, (&raw const value).cast(), 4) == 0 }
    }

    /// Linux refuses to segment for a socket that sends no checksums.
    fn break_segmentation(&self) {
        let is_ipv4 = self.socket.local_addr().unwrap().is_ipv4();
        let (level, name) =
            if is_ipv4 { (libc::SOL_SOCKET, libc::SO_NO_CHECK) } else { (libc::SOL_UDP, libc::UDP_NO_CHECK6_TX) };
        assert!(self.set(level, name, 1));
    }

    fn replace_links_socket(&self, with: &impl AsRawFd) {
        // SAFETY: the link's descriptor stays open, and the link's to close.
        assert_eq!(unsafe { libc::dup2(with.as_raw_fd(), self.descriptor) }, self.descriptor);
    }

    fn start_write(&mut self, to: &Self) {
        let request = SendRequest::write(1, self.mr.slice(0, LENGTH as u32), to.device.region(to.mr).unwrap().remote);
        self.device.post_send(self.qp, &[request]).unwrap();
        self.device.transmit(Instant::default());
    }

    /// The clock stands still, so no timer can make up for a packet that the link loses.
    fn finish_write(&mut self, to: &mut Self) {
        self.expect_to_land(&data(), to);
    }

    fn expect_to_land(&mut self, data: &[u8], to: &mut Self) {
        let (start, mut completions) = (std::time::Instant::now(), [Completion::default()]);
        while self.device.poll_cq(self.cq, &mut completions).unwrap() == 0 {
            assert!(start.elapsed() < PATIENCE);
            to.device.progress(Instant::default());
            self.device.progress(Instant::default());
        }
        assert_eq!(completions[0].status, Status::Success);
        let mut landed = vec![0; LENGTH];
        to.device.read_region(to.mr, 0, &mut landed).unwrap();
        assert!(landed == data);
        let [sent, received] = [self, to].map(|side| side.device.counters().unwrap());
        assert_eq!((sent.link_errors, sent.retransmits, received.dropped(DropReason::BadIcrc)), (0, 0, 0));
    }

    /// Writes enough to earn a ring and go round it, each time with other bytes.
    fn stream(&mut self, to: &mut Self) {
        for round in 0..250 {
            let data: Vec<_> = data().iter().map(|byte| byte ^ round).collect();
            self.device.write_region(self.mr, 0, &data).unwrap();
            self.start_write(to);
            self.expect_to_land(&data, to);
        }
    }

    /// Creates another queue pair for the other methods to use, and returns the last.
    fn switch_to_new_qp(&mut self) -> Qp {
        let qp = self.device.create_qp(&QpSpec::new(Transport::Rc, self.pd, self.cq, 4)).unwrap();
        self.endpoint.qpn = self.device.query_qp(qp).unwrap().qpn;
        std::mem::replace(&mut self.qp, qp)
    }

    /// Whether a thread that sleeps on the socket would be woken within `wait`.
    fn wakes_a_sleeper(&self, wait: Duration) -> bool {
        let mut socket = libc::pollfd { fd: self.socket.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        // SAFETY: the pointer is to one `pollfd`.
        unsafe { libc::poll(&raw mut socket, 1, wait.as_millis() as i32) == 1 }
    }

    /// Moves a virtual clock from deadline to deadline, for less than a second, until a request completes.
    fn next_status(&mut self) -> Status {
        let (mut now, mut completions) = (Instant::default(), [Completion::default()]);
        for _ in 0..1000 {
            let deadline = self.device.progress(now);
            if self.device.poll_cq(self.cq, &mut completions).unwrap() == 1 {
                return completions[0].status;
            }
            now = deadline.unwrap();
            assert!(now.since(Instant::default()) < Duration::from_secs(1));
        }
        panic!("the device asks to be called again and again");
    }

    /// Whether the first datagram that waits holds several packets.
    fn has_coalesced_packets(&self) -> bool {
        self.socket.peek(&mut [0; 65_536]).unwrap() > MAX_PACKET
    }
}

fn pair(address: &str) -> (Side, Side) {
    let (mut a, mut b) = (Side::open(address, data()), Side::open(address, vec![0; LENGTH]));
    connect(&mut a, &mut b);
    (a, b)
}

fn connect(a: &mut Side, b: &mut Side) {
    let options = ConnectOptions::default();
    establish(&mut a.device, a.qp, &negotiate(&a.endpoint, &b.endpoint).unwrap(), &options).unwrap();
    establish(&mut b.device, b.qp, &negotiate(&b.endpoint, &a.endpoint).unwrap(), &options).unwrap();
}

#[test]
fn packets_travel_together_where_the_kernel_can() {
    for address in LOOPBACKS {
        let (mut a, mut b) = pair(address);
        let kernel_can = a.set(libc::SOL_UDP, libc::UDP_SEGMENT, 0) && a.set(libc::SOL_UDP, libc::UDP_GRO, 1);
        a.start_write(&b);
        assert_eq!(b.has_coalesced_packets(), kernel_can);
        a.finish_write(&mut b);
    }
}

#[test]
fn segmented_sends_are_received_without_gro() {
    for address in LOOPBACKS {
        let (mut a, mut b) = pair(address);
        b.set(libc::SOL_UDP, libc::UDP_GRO, 0);
        a.start_write(&b);
        assert!(!b.has_coalesced_packets());
        a.finish_write(&mut b);
    }
}

#[test]
fn no_packet_is_lost_when_segmentation_fails() {
    for address in LOOPBACKS {
        let (mut a, mut b) = pair(address);
        a.break_segmentation();
        // The first finds the failure, and the second follows it.
        for _ in 0..2 {
            a.start_write(&b);
            assert!(!b.has_coalesced_packets());
            a.finish_write(&mut b);
        }
    }
}

/// Linux 6.5 brought both the splice that is needed and this option.
fn kernel_can_splice() -> bool {
    const SO_PASSPIDFD: i32 = 76;
    let (socket, mut value, mut length) = (UnixDatagram::unbound().unwrap(), 0_i32, 4);
    // SAFETY: the pointers are to an `int` and its length.
    unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, SO_PASSPIDFD, (&raw mut value).cast(), &raw mut length)
            == 0
    }
}

/// As a sandbox might, for this thread only.
fn forbid(call: libc::c_long) {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, 1, call as u32),
        step(BPF_RET | BPF_K, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        step(BPF_RET | BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the kernel only reads the filter, which outlives the call.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const filter), 0);
    }
}

#[test]
fn a_stream_is_spliced_where_the_kernel_can() {
    for address in LOOPBACKS {
        let (mut a, mut b) = pair(address);
        a.stream(&mut b);
        assert_eq!(a.device.link().is_splicing(), kernel_can_splice());
    }
}

#[test]
fn a_stream_loses_no_packet_when_a_sandbox_forbids_splicing() {
    for (call, has_begun) in
        [libc::SYS_vmsplice, libc::SYS_splice].into_iter().flat_map(|call| [(call, false), (call, true)])
    {
        let in_sandbox = move || {
            let (mut a, mut b) = pair(LOOPBACKS[0]);
            if has_begun {
                a.stream(&mut b);
            }
            forbid(call);
            a.stream(&mut b);
            assert!(!a.device.link().is_splicing());
        };
        std::thread::spawn(in_sandbox).join().unwrap();
    }
}

/// The kernel reads a spliced packet only when its receiver does.
#[test]
fn packets_that_wait_at_one_peer_survive_a_stream_to_another() {
    let (mut a, mut slow) = pair(LOOPBACKS[0]);
    a.stream(&mut slow);
    a.device.write_region(a.mr, 0, &data()).unwrap();
    a.start_write(&slow);
    let (to_slow, mut quick) = (a.switch_to_new_qp(), Side::open(LOOPBACKS[0], vec![0; LENGTH]));
    connect(&mut a, &mut quick);
    a.stream(&mut quick);
    a.qp = to_slow;
    a.finish_write(&mut slow);
}

/// UDP on loopback is never full, so a TCP stream that nobody reads stands in for the socket.
#[test]
fn packets_that_wait_for_room_no_longer_need_their_region() {
    let (mut a, mut b) = pair(LOOPBACKS[0]);
    let listener = TcpListener::bind(LOOPBACKS[0]).unwrap();
    let mut full = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    // Far less than is about to be queued, so that late ACKs cannot make room again.
    let shrink = |stream: &TcpStream, bytes| socket2::SockRef::from(stream).set_send_buffer_size(bytes).unwrap();
    shrink(&full, 1 << 20);
    full.set_nonblocking(true).unwrap();
    while full.write(&[0; 1 << 16]).is_ok() {}
    shrink(&full, 1);

    a.replace_links_socket(&full);
    a.start_write(&b);
    a.device.write_region(a.mr, 0, &[0; LENGTH]).unwrap();
    a.replace_links_socket(&a.socket);
    a.finish_write(&mut b);
}

/// Our own receiver works the ID out, and would hide an ICRC that a NIC refuses.
#[test]
fn packets_that_then_go_singly_have_the_icrc_of_ipv4_id_0() {
    let (mut a, b) = pair(LOOPBACKS[0]);
    a.break_segmentation();
    a.start_write(&b);
    let mut envelope = Envelope::new(a.endpoint.source.gid, b.endpoint.source.gid);
    (envelope.source_port, envelope.destination_port) = (a.endpoint.udp_port, b.endpoint.udp_port);
    for _ in 0..PACKETS {
        let mut bytes = [0; MAX_PACKET];
        let length = b.socket.recv(&mut bytes).unwrap();
        assert_eq!(Datagram::new(envelope, &bytes[..length]).verify(portable_crc32), Ok(0));
    }
}

#[test]
fn a_peer_whose_port_has_closed_fails_the_request_and_wakes_no_sleeper_afterwards() {
    for address in LOOPBACKS {
        let (mut a, mut b) = pair(address);
        a.start_write(&b);
        a.finish_write(&mut b);
        drop(b);
        a.device.post_send(a.qp, &[SendRequest::send(2, a.mr.slice(0, LENGTH as u32))]).unwrap();
        a.device.transmit(Instant::default());
        assert!(a.wakes_a_sleeper(PATIENCE));
        assert_eq!(a.next_status(), Status::RetryExceeded);
        while a.device.progress(Instant::default()) == Some(Instant::default()) {}
        assert!(!a.wakes_a_sleeper(Duration::ZERO));
        assert_eq!(a.device.counters().unwrap().link_errors, 1, "only the request that came back");
    }
}

#[test]
fn an_error_about_one_peer_loses_no_packet_to_another() {
    for (address, segments) in LOOPBACKS.into_iter().flat_map(|address| [(address, true), (address, false)]) {
        let (mut a, _) = pair(address);
        let (to_closed_port, mut b) = (a.switch_to_new_qp(), Side::open(address, vec![0; LENGTH]));
        connect(&mut a, &mut b);
        if !segments {
            a.break_segmentation();
        }
        // The error is first pending when a call begins, and then arrives in the middle of one.
        for is_sent_apart in [true, false] {
            a.device.post_send(to_closed_port, &[SendRequest::send(2, a.mr.slice(0, 8))]).unwrap();
            if is_sent_apart {
                a.device.transmit(Instant::default());
            }
            a.start_write(&b);
            a.finish_write(&mut b);
            assert!(!a.wakes_a_sleeper(Duration::ZERO));
        }
    }
}

#[test]
fn an_ack_that_came_before_the_error_still_counts() {
    let (mut a, mut b) = pair(LOOPBACKS[0]);
    a.start_write(&b);
    a.finish_write(&mut b);
    let request = SendRequest::write(2, a.mr.slice(0, 8), b.device.region(b.mr).unwrap().remote);
    a.device.post_send(a.qp, &[request, request]).unwrap();
    a.device.transmit(Instant::default());
    assert!(b.wakes_a_sleeper(PATIENCE));
    while b.device.progress(Instant::default()).is_some() {}
    drop(b);
    a.device.post_send(a.qp, &[request]).unwrap();
    a.device.transmit(Instant::default());
    assert_eq!([(); 3].map(|()| a.next_status()), [Status::Success, Status::Success, Status::RetryExceeded]);
}

#[test]
fn a_mark_of_congestion_is_read_and_earns_a_cnp() {
    for (address, traffic_class, cnps) in LOOPBACKS.into_iter().flat_map(|at| [(at, 0b10, 0), (at, 0b11, 1)]) {
        let (mut a, mut b) = (Side::open(address, data()), Side::open(address, vec![0; LENGTH]));
        let mut options = ConnectOptions::default();
        options.traffic_class = traffic_class;
        establish(&mut a.device, a.qp, &negotiate(&a.endpoint, &b.endpoint).unwrap(), &options).unwrap();
        establish(&mut b.device, b.qp, &negotiate(&b.endpoint, &a.endpoint).unwrap(), &options).unwrap();
        a.start_write(&b);
        a.finish_write(&mut b);
        assert_eq!(a.device.counters().unwrap().cnps_received.min(1), cnps, "on {address}");
    }
}

//! The shm link: who gets it, what it lends, and what a peer or a child can do to it.

#![allow(unsafe_code)]

use std::fs::{File, OpenOptions};
use std::io::{IoSlice, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

use rustix::mm::{MapFlags, ProtFlags, mmap};
use rustix::net::{self, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix};
use rustix::process::{Resource, Rlimit, setrlimit};
use verbcore::channel::Buffer;
use verbcore::qp::{QpAttrs, QpState};
use verbcore::types::{Instant, Mtu};
use verbcore::verbs::{LinkKind, Memory};
use verbcore::{Access, Completion, ConnectOptions, Device, Options, SendRequest, Status, Transport, allocate};
use verbcore_linux::shm::{Description, Rings};

use crate::connection::pair;
use crate::handshake::both;
use crate::support::{REGION, Side, alone, connect, eventually, ipv4, pattern, rc_pair};

fn options() -> Options {
    let mut options = crate::support::options(ipv4());
    options.links.shm = true;
    options
}

fn link_of(side: &Side) -> LinkKind {
    side.context.statistics(side.qp).unwrap().link
}

/// The memory files that this process has open.
fn files() -> Vec<PathBuf> {
    let descriptors = std::fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
    descriptors
        .filter(|path| path.read_link().is_ok_and(|file| file.starts_with("/memfd:verbcore (deleted)")))
        .collect()
}

/// How many mappings of a peer's files this process has.
fn borrowed() -> usize {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    maps.lines().filter(|line| line.contains(" r--s ") && line.contains("memfd:verbcore")).count()
}

#[test]
fn it_is_chosen_unless_one_side_leaves_it_out_captures_or_injects_faults() {
    let folder = tempfile::tempdir().unwrap();
    let changes = [
        (&(|_: &mut Options| ()) as &dyn Fn(&mut Options), LinkKind::Shm),
        (&|options| options.links = "shm".parse().unwrap(), LinkKind::Shm),
        (&|options| options.links = "udp".parse().unwrap(), LinkKind::Udp),
        (&|options| options.pcap = Some(folder.path().join("packets.pcap")), LinkKind::Udp),
        (&|options| options.faults.loss = 0.01, LinkKind::Udp),
    ];
    for (change, link) in changes {
        let (plain, mut changed) = (options(), options());
        change(&mut changed);
        let (mut a, mut b) = rc_pair(&plain, &changed);
        a.write_to(&b, 1, 5000);
        b.write_to(&a, 2, 5000);
        assert_eq!([&a, &b].map(link_of), [link; 2]);
    }
}

#[test]
fn every_length_arrives_from_shared_and_from_private_memory() {
    for (mtu, is_private) in [(Mtu::B256, false), (Mtu::B1024, true), (Mtu::B4096, false), (Mtu::B4096, true)] {
        let [a, b] = [(); 2].map(|()| {
            let mut side = Side::open(&options(), Transport::Rc);
            if is_private {
                let odd: Memory = (&mut vec![0; REGION + 3].leak()[3..]).into();
                side.mr = side.context.register(side.pd, odd, Access::all()).unwrap();
                side.remote = side.context.region(side.mr).unwrap().remote;
            }
            side
        });
        let mut connection = ConnectOptions::default();
        connection.max_mtu = mtu;
        let (mut a, mut b) = connect(a, b, &connection);
        let lengths = [0, 1, 35, 36, 37, 2047, 2048, 4097, 32_767, 32_768, 32_769, 100_003, REGION];
        for (seed, length) in (0..).step_by(3).zip(lengths) {
            a.write_to(&b, seed, length);
            a.read_from(&mut b, seed + 1, length);
            a.store(&pattern(seed + 2, length));
            b.post_receive(9, length as u32);
            a.run(SendRequest::send(1, a.mr.slice(0, length as u32)));
            assert_eq!(b.success().length as usize, length);
            assert!(b.load(0, length) == pattern(seed + 2, length), "a SEND of {length} bytes");
        }
        assert_eq!((link_of(&a), a.counters().naks_received, b.counters().link_errors), (LinkKind::Shm, 0, 0));
    }
}

/// Two sides that move only when they are told to, and have met.
fn stepped_pair() -> (Side, Side) {
    let mut options = options();
    options.progress_thread = false;
    let (mut a, mut b) = rc_pair(&options, &options);
    a.post(SendRequest::write(0, a.mr.slice(0, 1), b.remote));
    assert_eq!(next_of(&mut a, &mut b), Status::Success);
    (a, b)
}

fn next_of(own: &mut Side, other: &mut Side) -> Status {
    let mut completions = [Completion::default()];
    eventually("a completion", || {
        other.context.progress(Instant::default());
        own.context.progress(Instant::default());
        own.context.poll_cq(own.cq, &mut completions).unwrap() == 1
    });
    completions[0].status
}

fn step_until_received(side: &mut Side, packets: u64) {
    eventually("the packet is read", || {
        side.context.progress(Instant::default());
        side.counters().packets_received >= packets
    });
}

#[test]
fn a_long_payload_is_copied_only_by_its_receiver() {
    let (mut a, mut b) = stepped_pair();
    a.post(SendRequest::write(1, a.mr.slice(0, 8192), b.remote));
    a.store(&[7; 8192]);
    assert_eq!((next_of(&mut a, &mut b), b.load(0, 8192)), (Status::Success, vec![7; 8192]));
}

#[test]
fn a_payload_is_not_copied_once_its_sender_has_the_memory_back() {
    let endings: [(fn(&mut Side), _); 4] = [
        (|a| a.context.deregister(a.mr).unwrap().as_mut_slice().fill(7), Some(Status::LocalProtection)),
        (
            |a| a.context.modify_qp(a.qp, &QpAttrs::to(QpState::Error)).map(|()| a.store(&[7; 8192])).unwrap(),
            Some(Status::Flushed),
        ),
        (|a| a.context.modify_qp(a.qp, &QpAttrs::to(QpState::Reset)).map(|()| a.store(&[7; 8192])).unwrap(), None),
        (|a| a.context.destroy_qp(a.qp).map(|()| a.store(&[7; 8192])).unwrap(), None),
    ];
    for (end, status) in endings {
        let (mut a, mut b) = stepped_pair();
        let received = b.counters().packets_received;
        a.post(SendRequest::write(1, a.mr.slice(0, 8192), b.remote));
        end(&mut a);
        step_until_received(&mut b, received + 1);
        status.into_iter().for_each(|status| assert_eq!(next_of(&mut a, &mut b), status));
        assert_eq!(b.load(0, 8192), [0; 8192]);
    }
}

#[test]
fn a_read_fails_if_its_region_goes_before_the_copy() {
    let (mut a, mut b) = stepped_pair();
    let received = b.counters().packets_received;
    a.post(SendRequest::read(1, a.mr.slice(0, 8192), b.remote));
    step_until_received(&mut b, received + 1);
    b.context.deregister(b.mr).unwrap().as_mut_slice().fill(7);
    assert_eq!((next_of(&mut a, &mut b), a.load(0, 8192)), (Status::RemoteAccess, vec![0; 8192]));
}

#[test]
fn a_read_outlives_a_bad_request_behind_it() {
    let (mut a, mut b) = stepped_pair();
    let received = b.counters().packets_received;
    b.store(&[7; 8192]);
    a.post(SendRequest::read(1, a.mr.slice(0, 8192), b.remote));
    step_until_received(&mut b, received + 1);
    a.post(SendRequest::write(2, a.mr.slice(0, 8), b.remote.plus(REGION as u64)));
    step_until_received(&mut b, received + 2);
    assert_eq!([(); 2].map(|()| next_of(&mut a, &mut b)), [Status::Success, Status::RemoteAccess]);
    assert_eq!(a.load(0, 8192), [7; 8192]);
}

#[test]
fn a_peer_that_has_gone_fails_a_request_even_without_udp() {
    let mut options = options();
    options.links = "shm".parse().unwrap();
    let (mut a, b) = rc_pair(&options, &options);
    a.write_to(&b, 1, 8);
    let remote = b.remote;
    drop(b);
    a.post(SendRequest::write(1, a.mr.slice(0, REGION as u32), remote));
    assert_eq!((a.next().status, a.counters().timeouts), (Status::RetryExceeded, 0));
}

#[test]
fn a_limit_on_the_size_of_files_only_leaves_udp() {
    alone(&[], || {
        setrlimit(Resource::Fsize, Rlimit { current: Some(4096), maximum: None }).unwrap();
        let (mut a, b) = rc_pair(&options(), &options());
        a.write_to(&b, 1, REGION);
        assert_eq!(link_of(&a), LinkKind::Udp);
    });
}

#[test]
fn many_queue_pairs_share_two_rings_and_all_goes_with_the_peer() {
    alone(&[], || {
        let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
        let b = Side::open(&options(), Transport::Rc);
        let before = descriptors();
        let a = Side::open(&options(), Transport::Rc);
        let exchange = || {
            let [a, b] = [&a, &b].map(|side| Side::on(side.context.clone(), Transport::Rc, 4096));
            let (mut a, mut b) = connect(a, b, &ConnectOptions::default());
            a.write_to(&b, 1, 4096);
            b.write_to(&a, 2, 4096);
        };
        exchange();
        let with_one = descriptors();
        (0..10).for_each(|_| exchange());
        assert_eq!((descriptors(), borrowed()), (with_one, 2));

        let (mut a, b) = connect(a, b, &ConnectOptions::default());
        a.write_to(&b, 1, REGION);
        assert_eq!(borrowed(), 3);
        a.context.deregister(a.mr).unwrap();
        eventually("the region is unmapped", || borrowed() == 2);
        drop(a);
        eventually("the rings and the socket have gone", || (descriptors(), borrowed()) == (before, 0));
    });
}

#[test]
fn a_peer_can_neither_write_nor_resize_a_file() {
    alone(&[], || {
        let (_memory, (_rings, _file)) = (allocate(REGION).unwrap(), Rings::new(1).unwrap());
        assert_eq!(files().len(), 2);
        for path in files() {
            let mut file = OpenOptions::new().read(true).write(true).open(path).unwrap();
            assert!(file.write(b"x").is_err() && file.set_len(0).is_err() && file.set_len(1 << 30).is_err());
            // SAFETY: a new mapping changes no existing memory.
            assert!(unsafe { mmap(std::ptr::null_mut(), 1, ProtFlags::WRITE, MapFlags::SHARED, &file, 0) }.is_err());
        }
    });
}

#[test]
fn a_child_and_its_parent_keep_their_own_bytes() {
    alone(&[], || {
        let mut side = Side::open(&options(), Transport::Rc);
        let [mut plain, mut registered] = [(); 2].map(|()| allocate(REGION).unwrap());
        (plain.as_mut_slice()[REGION / 2], registered.as_mut_slice()[0]) = (1, 1);
        let start = registered.as_ptr();
        let mr = side.context.register(side.pd, registered, Access::all()).unwrap();
        let (mut reader, mut writer) = std::io::pipe().unwrap();
        // SAFETY: the child only reads a pipe, touches the two mappings, and exits.
        let status = unsafe {
            let (child, mut status) = (libc::fork(), -1);
            if child == 0 {
                let has_waited = std::io::Read::read_exact(&mut reader, &mut [0]).is_ok();
                let is_right =
                    has_waited && (plain.as_slice()[REGION / 2], plain.as_slice()[0], start.read()) == (1, 0, 1);
                plain.as_mut_slice().fill(3);
                start.write(3);
                libc::_exit(i32::from(!is_right));
            }
            plain.as_mut_slice().fill(2);
            writer.write_all(b"x").unwrap();
            libc::waitpid(child, &raw mut status, 0);
            status
        };
        assert_eq!((status, plain.as_slice()[0], side.context.deregister(mr).unwrap().as_slice()[0]), (0, 2, 1));
    });
}

#[test]
fn a_process_that_is_short_of_descriptors_keeps_most_and_uses_udp() {
    alone(&[], || {
        setrlimit(Resource::Nofile, Rlimit { current: Some(128), maximum: Some(128) }).unwrap();
        let held: Vec<_> = (0..200).map(|_| allocate(REGION).unwrap()).collect();
        assert_eq!((held.len(), files().len()), (200, 16));
        let mut pairs: Vec<_> = (0..5).map(|_| rc_pair(&options(), &options())).collect();
        pairs.iter_mut().for_each(|(a, b)| a.write_to(b, 1, REGION));
        assert_eq!(link_of(&pairs[4].0), LinkKind::Udp);
    });
}

/// Sends between buffers on the heap that start inside a word, and returns how many packets the receiver had to repeat.
fn transfer_between_private_buffers() -> u64 {
    const LENGTH: usize = 3 << 20 | 5;
    let (a, b) = pair(&options());
    let source = a.register((&mut pattern(1, LENGTH + 1).leak()[1..]).into()).unwrap();
    let target = b.register((&mut vec![0; LENGTH + 3].leak()[3..]).into()).unwrap();
    let (send, receive) =
        (|| a.send_from(Buffer::new(source, 0, LENGTH)), || b.receive_into(Buffer::new(target, 0, LENGTH)));
    assert_eq!(both(|| send().unwrap(), || receive().unwrap()).1, Some(LENGTH));
    assert!(b.context().clone().deregister(target).unwrap().as_slice() == &pattern(1, LENGTH + 1)[1..]);
    b.context().counters().unwrap().retransmits
}

/// Makes `process_vm_readv` fail in this thread, and in those that it starts.
fn forbid_pulls() {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, 1, libc::SYS_process_vm_readv as u32),
        step(BPF_RET | BPF_K, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        step(BPF_RET | BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the kernel copies the filter during the call.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const filter), 0);
    }
}

#[test]
fn a_connection_pulls_from_private_memory_or_gets_copies_where_that_is_forbidden() {
    transfer_between_private_buffers();
    alone(&[], || {
        forbid_pulls();
        assert!(transfer_between_private_buffers() > 0, "no pull was tried");
    });
}

/// Calls a device as its peers do, with any file as the ring.
fn call(side: &Side, file: impl AsFd) -> OwnedFd {
    let socket = net::socket(net::AddressFamily::UNIX, net::SocketType::SEQPACKET, None).unwrap();
    let name = format!("verbcore-shm-1/{}/{}", side.address().ip(), side.address().port());
    net::connect(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes()).unwrap()).unwrap();
    let (mut space, files) = ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [file.as_fd()]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    net::sendmsg(&socket, &[IoSlice::new(&[0; 19])], &mut control, SendFlags::empty()).unwrap();
    socket
}

#[test]
fn a_peer_with_a_bad_ring_is_hung_up_on_and_the_others_go_on() {
    let (mut a, b) = rc_pair(&options(), &options());
    let (mut rings, scribbled) = Rings::new(1).unwrap();
    assert!(rings.push(Description { length: 0, span: 1, traffic_class: 0 }, &[0xff; 48], |_| ()));
    assert!(rings.push(Description { length: 0, span: 1, traffic_class: 0 }, &[], |_| ()));
    rings.publish(|| true);
    rings.scribble(4096 + 64 + 8, &[0xff; 8]);
    let unsealed = File::from(rustix::fs::memfd_create("ring", rustix::fs::MemfdFlags::CLOEXEC).unwrap());
    unsealed.set_len(4096 + (4 << 20)).unwrap();
    for file in [scribbled, unsealed.into()] {
        let socket = call(&b, file);
        let is_closed =
            || net::recv(&socket, &mut [0; 19], net::RecvFlags::DONTWAIT).is_ok_and(|(count, _)| count == 0);
        eventually("the device hangs up", is_closed);
        a.write_to(&b, 1, REGION);
    }
    assert_eq!(link_of(&a), LinkKind::Shm);
}

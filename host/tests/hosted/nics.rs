//! On the fake libibverbs. `tests/nics/run` gives each test a process, and a NIC's habits.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_long};
use std::time::Duration;

use verbcore::cm::Manager;
use verbcore::connect::{Endpoint, establish, negotiate};
use verbcore::types::{PortNumber, Psn, RoceVersion};
use verbcore::verbs::{FileOffset, RegionSource, RegionSpec};
use verbcore::{Acceptor, Access, Completion, ConnectOptions, Connection, Context, Device, Node};
use verbcore::{Options, QpSpec, RecvRequest, SendRequest, Status, Transport};

use crate::node::{deliver, introduce};
use crate::support::pattern;

/// `fake_gpu_memory`.
#[repr(C)]
struct GpuMemory {
    address: usize,
    view: *mut u8,
    length: usize,
    dmabuf: c_int,
}

/// # Safety
///
/// `F` is the type of that function in `tests/nics/fake/control.h`.
unsafe fn fake<F>(name: &CStr) -> F {
    // SAFETY: the name ends in a zero.
    let function = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    assert!(!function.is_null(), "the fake libibverbs is not loaded");
    // SAFETY: the caller's promise.
    unsafe { std::mem::transmute_copy(&function) }
}

fn count(name: &CStr) -> c_long {
    // SAFETY: that is its type, and the name ends in a zero.
    unsafe { fake::<unsafe extern "C" fn(*const c_char) -> c_long>(c"fake_count")(name.as_ptr()) }
}

fn options() -> Options {
    let mut options = Options::default();
    options.device = "fake0".parse().unwrap();
    options.set_timeout(Duration::from_secs(30));
    options
}

#[test]
#[ignore = "tests/nics/run runs it on the fake libibverbs"]
fn nodes_carry_messages_of_every_length_that_could_be_inline() {
    let [a, b] = [0, 1].map(|rank: u32| Node::bind("127.0.0.1:0", rank.into(), &options()).unwrap());
    introduce(&a, 1, &b);
    for length in (0..300).chain([100_000]) {
        deliver(&a, 1, &b, &pattern(7, length));
        deliver(&b, 0, &a, &pattern(9, length));
    }
    assert!(count(c"SENDs") >= 600);
}

#[test]
#[ignore = "tests/nics/run runs it on the fake libibverbs"]
fn connections_share_a_context_and_read_the_gid_table_at_once() {
    const COUNT: c_long = 100;
    let mut acceptor = Acceptor::bind("127.0.0.1:0", &options()).unwrap();
    let address = acceptor.address().to_string();
    let _all: Vec<_> =
        (0..COUNT).map(|_| (Connection::connect(&address, &options()).unwrap(), acceptor.accept().unwrap())).collect();
    let [contexts, queue_pairs, queries] = [c"contexts", c"queue pairs", c"GID queries"].map(count);
    println!("{contexts} contexts, {queue_pairs} queue pairs, {queries} GID queries");
    // Each driver opens the device for a moment. Each end has a queue pair, and one for the probe of its path.
    assert!(contexts <= 6 && queue_pairs <= 2 * 2 * COUNT + 30 && queries <= 2 * 10 * COUNT);
}

#[test]
#[ignore = "tests/nics/run runs it on the fake libibverbs"]
fn a_survey_creates_no_queue_pair_and_lists_the_interfaces_once() {
    let ports = verbcore::survey(&options()).unwrap().ports;
    let slots: Vec<_> = ports[0].gids.iter().map(|entry| (entry.slot.index, entry.slot.version.unwrap())).collect();
    assert_eq!(slots, [(0, RoceVersion::V1), (1, RoceVersion::V2), (2, RoceVersion::V1), (3, RoceVersion::V2)]);
    // A thread that is paused in the middle looks at the interfaces again.
    assert!(count(c"queue pairs") == 0 && count(c"getifaddrs") < 3, "{}", count(c"getifaddrs"));
}

#[test]
#[ignore = "tests/nics/run runs it on the fake libibverbs"]
fn rdma_cms_traffic_class_holds_unless_the_program_has_one() {
    for (own, expected) in [(0, 106), (8, 8)] {
        let (mut manager, peer) = Manager::open_towards("127.0.0.1:7", 0, &options()).unwrap();
        let (mut context, mut connect) = (manager.context().clone(), ConnectOptions::default());
        let (pd, cq) = (context.create_pd().unwrap(), context.create_cq(2).unwrap());
        let qp = context.create_qp(&QpSpec::new(Transport::Rc, pd, cq, 1)).unwrap();
        connect.traffic_class = own;
        let id = manager.connect(peer, qp, b"", &connect).unwrap();
        manager.wait_connected(id).unwrap();
        let path = context.query_qp(qp).unwrap().settings.path;
        assert_eq!((path.traffic_class, path.service_level), (expected, 3));
    }
}

#[test]
#[ignore = "tests/nics/run runs it on the fake libibverbs"]
fn requests_move_a_gpus_bytes_and_the_processor_never_does() {
    let (mut device, connect) = (Context::open(&options()).unwrap(), ConnectOptions::default());
    let (pd, cq) = (device.create_pd().unwrap(), device.create_cq(4).unwrap());
    let mut spec = QpSpec::new(Transport::Rc, pd, cq, 2);
    spec.max_inline = device.info().capabilities.max_inline;
    let (qp, source) = (device.create_qp(&spec).unwrap(), device.gid(PortNumber::FIRST, 3).unwrap().unwrap().slot);
    let own = Endpoint::describe(&device, qp, PortNumber::FIRST, source, Psn::new(1), &connect).unwrap();
    establish(&mut device, qp, &negotiate(&own, &own).unwrap(), &connect).unwrap();

    // SAFETY: that is its type. The memory is never freed, and only requests name it.
    let (gpus, sources) = unsafe {
        let gpus = [4096; 2].map(|length| fake::<extern "C" fn(usize) -> GpuMemory>(c"fake_gpu_allocate")(length));
        let file = FileOffset { descriptor: gpus[1].dmabuf, offset: 0 };
        let sources = [RegionSource::peer(gpus[0].address as u64, gpus[0].length), RegionSource::dmabuf(file, 4096)];
        (gpus, sources)
    };
    let mrs = sources.map(|source| device.register_with(pd, RegionSpec::new(source, Access::all())).unwrap());
    let takes_receives = std::env::var_os("MLX5_SCATTER_TO_CQE").is_some();
    for (length, (from, to)) in (1..=70).flat_map(|length| [(length, (0, 1)), (length, (1, 0))]) {
        let (out, into) = (mrs[from].slice(0, length), mrs[to].slice(0, length));
        let [there, here] = [to, from].map(|side| device.region(mrs[side]).unwrap().remote);
        let mut requests = vec![(SendRequest::write(0, out, there), 1), (SendRequest::read(0, into, here), 1)];
        assert_eq!(device.post_recv(qp, &[RecvRequest::new(0, into)]).is_ok(), takes_receives);
        requests.extend(takes_receives.then_some((SendRequest::send(0, out), 2)));
        for (seed, (request, completions)) in (1..).zip(requests) {
            let bytes = pattern(seed, length as usize);
            // SAFETY: the views have that many bytes, and no request is under way.
            unsafe {
                gpus[from].view.copy_from(bytes.as_ptr(), bytes.len());
                gpus[to].view.write(!bytes[0]);
            }
            device.post_send(qp, &[request]).unwrap();
            for mut done in vec![[Completion::default()]; completions] {
                assert_eq!(
                    (device.wait(cq, &mut done, Duration::from_secs(30)).unwrap(), done[0].status),
                    (1, Status::Success)
                );
            }
            // SAFETY: the request is complete.
            assert_eq!(unsafe { std::slice::from_raw_parts(gpus[to].view, bytes.len()) }, bytes);
        }
        assert!(device.read_region(mrs[from], 0, &mut [0]).is_err() && device.write_region(mrs[to], 0, &[0]).is_err());
    }
}

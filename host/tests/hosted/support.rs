//! Connected queue pairs, and a process of its own for a test that needs one.

use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::process::Command;
use std::time::{Duration, Instant};

use verbcore::connect::{Endpoint, establish, negotiate};
use verbcore::types::{AckTimeout, GidSlot, PortNumber, Psn};
use verbcore::verbs::Counters;
use verbcore::{
    Access, Completion, ConnectOptions, Context, Cq, Device, Limits, Mr, Options, Pd, Qp, QpSpec, RecvRequest,
    RemoteAddress, SendRequest, Status, Transport, allocate,
};

/// Only a test that fails waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// Long enough, as a rule, for another thread to fall asleep. No test fails if it has not.
pub const MOMENT: Duration = Duration::from_millis(30);
pub const REGION: usize = 1 << 20;
pub const IPV6: IpAddr = IpAddr::V6(Ipv6Addr::LOCALHOST);

/// On Linux, a loopback address that no other test has, so that its ports and its packets are ours.
pub fn ipv4() -> IpAddr {
    let [a, b, c, ..] = RandomState::new().hash_one(()).to_ne_bytes();
    if cfg!(target_os = "linux") { Ipv4Addr::new(127, a % 254 + 1, b, c) } else { Ipv4Addr::LOCALHOST }.into()
}

pub fn options(address: IpAddr) -> Options {
    let mut options = Options::default();
    // `Auto` would send from an RDMA port, on a machine that has one.
    options.device = verbcore::DeviceChoice::Soft;
    (options.address, options.timeout, options.linger) = ((address, 0).into(), PATIENCE, Duration::ZERO);
    options.limits = Limits::new(16, 64);
    // tests/host/run sets it for a second pass.
    options.links.shm = std::env::var_os("TEST_WITHOUT_SHM").is_none();
    options
}

pub fn over_udp(mut options: Options) -> Options {
    options.links.shm = false;
    options
}

pub fn without_thread(address: IpAddr) -> Options {
    let mut options = options(address);
    options.progress_thread = false;
    options
}

/// It gives up after seven timeouts of 4.096 µs × 2^`code`.
pub fn impatient(code: u8) -> ConnectOptions {
    let mut options = ConnectOptions::default();
    options.timeout = AckTimeout::new(code).unwrap();
    options
}

pub fn pattern(seed: u8, length: usize) -> Vec<u8> {
    (0..length as u32).map(|index| (index.wrapping_mul(0x9e37_79b9) >> 24) as u8 ^ seed).collect()
}

/// A queue pair with a completion queue and a region of its own.
#[derive(Clone)]
pub struct Side {
    pub context: Context,
    pub pd: Pd,
    pub cq: Cq,
    pub qp: Qp,
    pub mr: Mr,
    pub remote: RemoteAddress,
}

impl Side {
    pub fn open(options: &Options, transport: Transport) -> Self {
        Self::on(Context::open(options).unwrap(), transport, REGION)
    }

    pub fn on(mut context: Context, transport: Transport, region: usize) -> Self {
        let (pd, cq) = (context.create_pd().unwrap(), context.create_cq(64).unwrap());
        let mut spec = QpSpec::new(transport, pd, cq, 32);
        (spec.max_send_sges, spec.max_recv_sges, spec.max_inline) = (2, 2, 64);
        let qp = context.create_qp(&spec).unwrap();
        let mr = context.register(pd, allocate(region).unwrap(), Access::all()).unwrap();
        Self { remote: context.region(mr).unwrap().remote, context, pd, cq, qp, mr }
    }

    pub fn gid(&self) -> GidSlot {
        self.context.gid(PortNumber::FIRST, 0).unwrap().unwrap().slot
    }

    pub fn address(&self) -> SocketAddr {
        SocketAddr::new(self.gid().gid.to_ip(), self.context.port(PortNumber::FIRST).unwrap().udp_port)
    }

    /// The socket of a device that has no thread and no shm link, through which a test can take a packet away from it.
    pub fn socket(&self) -> UdpSocket {
        self.context.descriptor().try_clone_to_owned().unwrap().into()
    }

    pub fn counters(&self) -> Counters {
        self.context.counters().unwrap()
    }

    pub fn store(&mut self, bytes: &[u8]) {
        self.context.write_region(self.mr, 0, bytes).unwrap();
    }

    pub fn load(&self, offset: usize, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.context.read_region(self.mr, offset, &mut bytes).unwrap();
        bytes
    }

    pub fn post(&mut self, request: SendRequest<'_>) {
        self.context.post_send(self.qp, &[request]).unwrap();
    }

    pub fn post_receive(&mut self, id: u64, length: u32) {
        self.context.post_recv(self.qp, &[RecvRequest::new(id, self.mr.slice(0, length))]).unwrap();
    }

    pub fn next(&mut self) -> Completion {
        let (mut completions, start) = ([Completion::default()], Instant::now());
        assert_eq!(self.context.wait(self.cq, &mut completions, PATIENCE).unwrap(), 1, "nothing completed");
        // A wait looks once more at its deadline, which would hide a lost wake-up.
        assert!(start.elapsed() < PATIENCE, "the wait was not woken");
        completions[0]
    }

    pub fn success(&mut self) -> Completion {
        let completion = self.next();
        assert_eq!(completion.status, Status::Success);
        completion
    }

    pub fn run(&mut self, request: SendRequest<'_>) {
        self.post(request);
        let completion = self.success();
        assert_eq!((completion.id, completion.kind), (request.id, request.operation.completion_kind()));
    }

    /// Writes a pattern to the other side, and checks that it landed.
    pub fn write_to(&mut self, other: &Self, seed: u8, length: usize) {
        let data = pattern(seed, length);
        self.store(&data);
        self.run(SendRequest::write(1, self.mr.slice(0, length as u32), other.remote));
        assert!(other.load(0, length) == data, "a WRITE of {length} bytes");
    }

    /// Reads a pattern from the other side, and checks that it landed.
    pub fn read_from(&mut self, other: &mut Self, seed: u8, length: usize) {
        let data = pattern(seed, length);
        other.store(&data);
        self.run(SendRequest::read(2, self.mr.slice(0, length as u32), other.remote));
        assert!(self.load(0, length) == data, "a READ of {length} bytes");
    }
}

pub fn connect(mut a: Side, mut b: Side, options: &ConnectOptions) -> (Side, Side) {
    // The PSNs wrap after a few packets.
    let describe = |side: &Side| {
        Endpoint::describe(&side.context, side.qp, PortNumber::FIRST, side.gid(), Psn::new(0xff_fff0), options).unwrap()
    };
    let (of_a, of_b) = (describe(&a), describe(&b));
    establish(&mut a.context, a.qp, &negotiate(&of_a, &of_b).unwrap(), options).unwrap();
    establish(&mut b.context, b.qp, &negotiate(&of_b, &of_a).unwrap(), options).unwrap();
    (a, b)
}

pub fn rc_pair(a: &Options, b: &Options) -> (Side, Side) {
    connect(Side::open(a, Transport::Rc), Side::open(b, Transport::Rc), &ConnectOptions::default())
}

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Runs `body` in a process that runs no other test, and whose only settings are `variables`.
pub fn alone(variables: &[(&str, &str)], body: impl FnOnce()) {
    const MARK: &str = "TEST_RUNS_ALONE";
    // A test may call this several times, and each process runs the call that started it.
    let call = format!("{variables:?}");
    if let Ok(chosen) = std::env::var(MARK) {
        if chosen == call {
            body();
            println!("{MARK} finished");
        }
        return;
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"VERBCORE_")) {
        command.env_remove(name);
    }
    let output = command.env(MARK, &call).envs(variables.iter().copied()).output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && text.contains(&format!("{MARK} finished")), "with {call}: {text}");
    print!("{text}");
}

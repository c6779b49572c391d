//! `verbcore sink`, against a queue pair that is connected by hand and against forged packets.

use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::path::Path;
use std::process::ChildStdout;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use verbcore::connect::{Endpoint, establish, negotiate};
use verbcore::internal::crc32;
use verbcore::qp::{QpAttrs, QpState};
use verbcore::types::{Mtu, Psn, Qpn, RemoteKey};
use verbcore::{
    Access, Completion, Context, Cq, Device, DeviceChoice, Mr, Options, Qp, QpSpec, RemoteAddress, SendRequest, Status,
    Transport, allocate,
};
use verbcore_core::wire::{Bth, Envelope, Headers, Opcode, Packet};

use crate::explain::explained;
use crate::support::{PATIENCE, Running, run, verbcore};

/// Its first message passes the wrap.
const FIRST_PSN: Psn = Psn::new(0xff_fffe);
const SIZE: usize = 8192;
/// A capture turns the shm link off.
const CAPTURED: (&str, &str) = ("VERBCORE_PCAP", "sink.pcap");

fn data() -> Vec<u8> {
    (0..SIZE).map(|place| (place % 251) as u8).collect()
}

struct Sink {
    running: Running,
    output: BufReader<ChildStdout>,
}

impl Sink {
    /// It ends by itself, so no read waits for ever.
    fn start(arguments: &str, folder: &Path, variable: (&str, &str)) -> Self {
        let mut command = verbcore(&format!("sink --psn 0xFFFFFE --size {SIZE} --seconds 2m {arguments}"));
        let mut running = Running::start(command.current_dir(folder).envs([variable]));
        Self { output: BufReader::new(running.child.stdout.take().unwrap()), running }
    }

    /// Reads up to a line that holds `text`.
    fn line_with(&mut self, text: &str) -> String {
        let mut lines = (&mut self.output).lines().map(Result::unwrap);
        lines.find(|line| line.contains(text)).unwrap_or_else(|| panic!("it never said {text:?}"))
    }

    fn next(&mut self, event: &str) -> Value {
        serde_json::from_str(&self.line_with(&format!("\"event\":\"{event}\""))).unwrap()
    }

    fn interrupt(&self) {
        kill_process(Pid::from_child(&self.running.child), Signal::INT).unwrap();
    }

    fn finish(mut self) -> Value {
        let (summary, ended) = (self.next("summary"), self.running.finish());
        assert_eq!(ended.status, Some(0), "{ended:?}");
        summary
    }
}

fn number(event: &Value, field: &str) -> u64 {
    event[field].as_u64().unwrap_or_else(|| panic!("no {field}: {event}"))
}

/// It knows of the sink only what that prints.
struct Sender {
    context: Context,
    cq: Cq,
    qp: Qp,
    mr: Mr,
    local: Endpoint,
    sink_variable: (&'static str, &'static str),
}

impl Sender {
    fn open(transport: Transport, ip: &str) -> Self {
        let mut options = Options::default();
        options.device = DeviceChoice::SoftAt(ip.parse().unwrap());
        let mut context = Context::open(&options).unwrap();
        let (pd, cq) = (context.create_pd().unwrap(), context.create_cq(4).unwrap());
        let qp = context.create_qp(&QpSpec::new(transport, pd, cq, 2)).unwrap();
        let mr = context.register(pd, allocate(SIZE).unwrap(), Access::LOCAL_WRITE).unwrap();
        context.write_region(mr, 0, &data()).unwrap();
        let port = context.ports().unwrap().remove(0);
        let local = Endpoint::describe(&context, qp, port.number, port.gids[0].slot, FIRST_PSN, &options.connect);
        Self { local: local.unwrap(), context, cq, qp, mr, sink_variable: CAPTURED }
    }

    fn start_sink(&mut self, arguments: &str, folder: &Path) -> (Sink, Value, RemoteAddress) {
        let Endpoint { transport, qpn, source, udp_port, .. } = self.local;
        let peer = SocketAddr::new(source.gid.to_ip(), udp_port);
        let mut sink = Sink::start(
            &format!("--json --peer {peer} --qpn {qpn} --transport {transport} {arguments}"),
            folder,
            self.sink_variable,
        );
        let ready = sink.next("ready");
        self.connect(&ready);
        let region =
            RemoteAddress { address: number(&ready, "address"), key: RemoteKey(number(&ready, "rkey") as u32) };
        (sink, ready, region)
    }

    fn connect(&mut self, ready: &Value) {
        let mut peer = self.local;
        peer.source.gid = ready["ip"].as_str().unwrap().parse().unwrap();
        (peer.qpn, peer.udp_port) = (Qpn::new(number(ready, "qpn") as u32), number(ready, "udp_port") as u16);
        peer.mtu = Mtu::from_bytes(number(ready, "mtu") as u32).unwrap();
        self.context.modify_qp(self.qp, &QpAttrs::to(QpState::Reset)).unwrap();
        establish(&mut self.context, self.qp, &negotiate(&self.local, &peer).unwrap(), &Default::default()).unwrap();
    }

    fn complete(&mut self, request: SendRequest<'_>) -> Status {
        self.context.post_send(self.qp, &[request]).unwrap();
        let mut completion = [Completion::default()];
        assert_eq!(self.context.wait(self.cq, &mut completion, PATIENCE).unwrap(), 1);
        completion[0].status
    }
}

#[test]
fn sends_and_writes_are_reported_and_saved() {
    for (transport, ip) in [(Transport::Rc, "127.0.0.1"), (Transport::Uc, "127.0.0.1"), (Transport::Rc, "::1")] {
        if UdpSocket::bind((ip, 0)).is_err() {
            continue;
        }
        let (folder, mut sender) = (tempfile::tempdir().unwrap(), Sender::open(transport, ip));
        let (mut sink, _, region) = sender.start_sink("--count 3 --save sent --save-region region", folder.path());
        let mr = sender.mr;
        for request in [
            SendRequest::send(0, mr.slice(0, 2501)),
            SendRequest::write(0, mr.slice(0, 5000), region.plus(100)),
            SendRequest::send(0, mr.slice(2501, 3)).with_immediate(7),
            SendRequest::write(0, mr.slice(0, 2), region.plus(8190)).with_immediate(8),
        ] {
            assert_eq!(sender.complete(request), Status::Success);
        }
        for (op, length, immediate, start) in [
            ("send", 2501, None, Some("000102030405060708090a0b0c0d0e0f")),
            ("send", 3, Some(7), Some("f2f3f4")),
            ("write", 2, Some(8), None),
        ] {
            let expected =
                json!({"event": "message", "op": op, "length": length, "immediate": immediate, "start": start});
            assert_eq!(sink.next("message"), expected);
        }
        let summary = sink.finish();
        let totals = ["bytes", "sends", "writes_with_immediate", "failures"].map(|field| number(&summary, field));
        assert_eq!(totals, [7506, 2, 1, 0]);
        let saved = |name| std::fs::read(folder.path().join(name)).unwrap();
        assert!(saved("sent") == data()[..2504]);
        assert!(saved("region") == [&[0; 100], &data()[..5000], &[0; 3090], &data()[..2]].concat());

        // An RC sender resends if the sink is held up.
        let report = explained(&folder.path().join("sink.pcap"));
        let is_clean = transport == Transport::Rc || (report["findings"] == json!([]) && report["packets"] == 10);
        assert!(is_clean && report["flows"][0]["bytes"] == 7506, "{report}");
    }
}

#[test]
fn plain_writes_count_as_bytes_at_a_chosen_address() {
    let (folder, mut sender) = (tempfile::tempdir().unwrap(), Sender::open(Transport::Uc, "127.0.0.1"));
    let (sink, _, region) = sender.start_sink("--bytes 8K --mtu 256 --iova 0x1000 --save-region region", folder.path());
    assert_eq!(region.address, 0x1000);
    assert_eq!(sender.complete(SendRequest::write(0, sender.mr.slice(0, SIZE as u32), region)), Status::Success);
    assert_eq!(sink.finish()["packets"], 32);
    assert!(std::fs::read(folder.path().join("region")).unwrap() == data());
}

#[test]
fn receives_are_posted_again_on_any_link() {
    let (folder, mut sender) = (tempfile::tempdir().unwrap(), Sender::open(Transport::Rc, "127.0.0.1"));
    sender.sink_variable = ("VERBCORE_LINKS", "shm,udp");
    let (sink, ..) = sender.start_sink("--count 9 --receive-size 32M --save sent", folder.path());
    for index in 0..9 {
        assert_eq!(sender.complete(SendRequest::send(0, sender.mr.slice(100 * index, 100))), Status::Success);
    }
    assert_eq!(sink.finish()["sends"], 9);
    assert!(std::fs::read(folder.path().join("sent")).unwrap() == data()[..900]);
}

#[test]
fn after_a_refused_request_the_same_settings_work_again() {
    let (folder, mut sender) = (tempfile::tempdir().unwrap(), Sender::open(Transport::Rc, "127.0.0.1"));
    let (mut sink, ready, region) = sender.start_sink("--receive-size 100", folder.path());
    let mr = sender.mr;
    for (request, status, words) in [
        (SendRequest::write(0, mr.slice(0, 8), region.plus(SIZE as u64)), Status::RemoteAccess, "rkey or range"),
        (SendRequest::send(0, mr.slice(0, 101)), Status::RemoteInvalidRequest, "--receive-size"),
    ] {
        assert_eq!(sender.complete(SendRequest::send(0, mr.slice(0, 10))), Status::Success);
        assert_eq!(sender.complete(request), status);
        let failed = sink.next("failed");
        assert!(failed["message"].as_str().unwrap().contains(words), "{failed}");
        sender.connect(&ready);
    }
    assert_eq!(sender.complete(SendRequest::write(0, mr.slice(0, 8), region)), Status::Success);
    sink.interrupt();
    let summary = sink.finish();
    assert_eq!(["bytes", "sends", "failures"].map(|field| number(&summary, field)), [28, 2, 2]);
    assert!(summary["dropped"]["access_denied"] == 1 && summary["dropped"]["receive_too_small"] == 1, "{summary}");
}

#[test]
fn text_says_what_to_send_to_and_why_each_packet_was_dropped() {
    let (folder, socket) = (tempfile::tempdir().unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let own = socket.local_addr().unwrap();
    let mut sink = Sink::start(&format!("--peer [::ffff:127.0.0.1]:{} --qpn 17", own.port()), folder.path(), CAPTURED);
    let port: u16 = sink.line_with("127.0.0.1, UDP port ").rsplit(' ').next().unwrap().parse().unwrap();
    let qpn = Qpn::new(sink.line_with("QPN").split(['(', ')']).nth(1).unwrap().parse().unwrap());
    let ip: IpAddr = own.ip();
    let mut envelope = Envelope::new(ip.into(), ip.into());
    (envelope.source_port, envelope.destination_port) = (own.port(), port);

    let right = Bth::new(Opcode(0x04), qpn, FIRST_PSN);
    let with = |change: fn(&mut Bth)| {
        let mut bth = right;
        change(&mut bth);
        bth
    };
    for (bth, flip, words) in [
        (right, 1, "dropped 1 packet that had a wrong ICRC: ".into()),
        (with(|bth| bth.destination = Qpn::new(2)), 0, format!("does not exist: send to QPN {qpn}")),
        (with(|bth| bth.opcode = Opcode(0x24)), 0, "--transport is RC".into()),
        (with(|bth| bth.psn = Psn::new(5)), 0, "the first PSN was not 16777214".into()),
        (with(|bth| bth.psn = FIRST_PSN.minus(5)), 0, "did not start at 16777214".into()),
        (right, 0, "SEND of 4 bytes: 1b5b324a".into()),
    ] {
        let mut bytes = [0; 20];
        Packet { headers: Headers::new(bth), payload: b"\x1b[2J" }.emit(&envelope, crc32, &mut bytes).unwrap();
        bytes[12] ^= flip;
        socket.send_to(&bytes, (ip, port)).unwrap();
        sink.line_with(&words);
    }
    sink.interrupt();
    assert_eq!(
        sink.line_with("in all"),
        "in all: 6 packets, 4 bytes, 1 SEND, 0 WRITEs with immediate data; 5 packets dropped"
    );
    assert_eq!(sink.running.finish().status, Some(0));
}

#[test]
fn the_start_of_a_send_does_not_count_as_saved() {
    let (folder, socket) = (tempfile::tempdir().unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let own = socket.local_addr().unwrap();
    let mut sink =
        Sink::start(&format!("--peer {own} --qpn 17 --bytes 1024 --save data --json"), folder.path(), CAPTURED);
    let ready = sink.next("ready");
    let mut envelope = Envelope::new(own.ip().into(), own.ip().into());
    (envelope.source_port, envelope.destination_port) = (own.port(), number(&ready, "udp_port") as u16);
    let first = Headers::new(Bth::new(Opcode(0x00), Qpn::new(number(&ready, "qpn") as u32), FIRST_PSN));
    let mut bytes = [0; 1040];
    Packet { headers: first, payload: &[7; 1024] }.emit(&envelope, crc32, &mut bytes).unwrap();
    socket.send_to(&bytes, (own.ip(), envelope.destination_port)).unwrap();
    assert_eq!(number(&sink.next("progress"), "bytes"), 1024);
    sink.interrupt();
    sink.next("summary");
    let ended = sink.running.finish();
    assert!(ended.status == Some(1) && ended.stderr.contains("only 0 of 1024 bytes"), "{ended:?}");
}

#[test]
fn a_file_is_kept_if_the_other_cannot_be_written() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("kept"), "old").unwrap();
    let mut command = verbcore("sink --peer 127.0.0.1:9 --qpn 17 --save kept --save-region absent/region");
    assert_eq!(run(command.current_dir(&folder)).status, Some(1));
    assert_eq!(std::fs::read(folder.path().join("kept")).unwrap(), b"old");
}

#[test]
fn it_fails_if_too_little_arrives() {
    let ended = run(&mut verbcore("sink --peer 127.0.0.1:9 --qpn 17 --count 2 --seconds 10ms"));
    let says_so = ended.stdout.contains("in all: ") && ended.stderr.contains("only 0 of 2 messages arrived");
    assert!(ended.status == Some(1) && says_so, "{ended:?}");
}

#[test]
fn a_wrong_value_is_named() {
    for (arguments, cause) in [
        ("--peer 127.0.0.1", "--qpn"),
        ("--peer 127.0.0.1 --qpn 0x1000000", "24 bits"),
        ("--peer 127.0.0.1 --qpn 000011", "write 0x000011"),
        ("--peer 0.0.0.0 --qpn 17", "the sender's own address"),
        ("--peer 127.0.0.1.1 --qpn 17", "write IP or IP:PORT"),
        ("--peer 127.0.0.1 --qpn 17 --mtu 1500", "256, 512"),
        ("--peer 127.0.0.1 --qpn 17 --receive-size 0", "at least 1"),
        ("--peer 127.0.0.1 --qpn 17 --transport ud", "rc, uc"),
    ] {
        run(&mut verbcore(&format!("sink {arguments}"))).assert_failed(2, cause);
    }
    let ended = run(&mut verbcore("sink --peer 127.0.0.1:9 --qpn 17 --save /absent/data"));
    assert!(ended.status == Some(1) && ended.stderr.contains("cannot write \"/absent/data\""), "{ended:?}");
}

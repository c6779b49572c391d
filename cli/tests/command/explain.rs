//! `verbcore explain`: its output, its exit status, and verbcore's own captures.

use std::fs::File;
use std::path::Path;

use serde_json::{Value, json};
use verbcore::connect::{Endpoint, establish, negotiate};
use verbcore::{
    Access, Completion, Context, Device, DeviceChoice, Options, QpSpec, SendRequest, Status, Transport, allocate,
};

use crate::support::{PATIENCE, run, verbcore};

const CAPTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../core/tests/captures");

pub fn explained(file: &Path) -> Value {
    let ended = run(verbcore("explain --json --limit 20").arg(file));
    assert!(ended.status == Some(0) && ended.stderr.is_empty(), "{ended:?}");
    serde_json::from_str(&ended.stdout).unwrap()
}

#[test]
fn json_is_one_object_and_a_fault_is_no_failure() {
    let clean = explained(&Path::new(CAPTURES).join("v6-rc-send.pcap"));
    assert_eq!((&clean["packets"], &clean["findings"]), (&json!(24), &json!([])));
    let naks = explained(&Path::new(CAPTURES).join("v4-rc-naks.pcap"));
    assert_eq!(naks["faults"], json!({"nak": 3, "rnr": 1, "retransmission": 2}));
    let finding = &naks["findings"][2];
    assert!(finding["code"] == "rnr" && finding["frame"] == 8 && finding["message"].is_string(), "{naks}");
}

#[test]
fn text_has_the_faults_the_flows_and_the_totals() {
    let input = File::open(Path::new(CAPTURES).join("v4-rc-naks.pcap")).unwrap();
    let ended = run(verbcore("explain - --limit 2").stdin(input));
    for line in [
        "frame 8: rnr: 192.0.2.2 > 192.0.2.1 QP 0x000042 PSN 16777211: RNR NAK",
        "192.0.2.2 > 192.0.2.1 QP 0x000042, frames 2-18: RC, MTU 1024, 10 packets, 4096 bytes, 1 SEND, 2 ACKs, 3 NAKs",
        "18 RoCEv2 packets in 18 frames: 2 retransmission, 3 nak, 1 rnr; raise --limit",
    ] {
        assert!(ended.stdout.contains(line), "no {line:?}: {ended:?}");
    }
    assert!(ended.status == Some(0) && !ended.stdout.contains("frame 18:"), "{ended:?}");
}

#[test]
fn a_file_that_cannot_be_read_is_named_with_the_cause() {
    run(verbcore("explain").arg("absent\x1b[2J")).assert_failed(1, "cannot open \"absent\\u{1b}[2J\": No such file");
    run(verbcore("explain --json").arg(CAPTURES)).assert_failed(1, "Is a directory");
    run(verbcore("explain --json").arg(format!("{CAPTURES}/README.md"))).assert_failed(1, "neither pcap nor pcapng");
    run(&mut verbcore("explain -")).assert_failed(1, "cannot read standard input: it is empty");
}

/// The report on the file that a command writes.
fn own_capture(arguments: &str, loss: &str) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("own.pcap");
    run(verbcore(arguments).env("VERBCORE_PCAP", &file).env("VERBCORE_LOSS", loss)).results();
    let report = explained(&file);
    assert!(report["packets"] == report["frames"] && report["packets"].as_u64() > Some(100), "{report}");
    report
}

fn has_only(report: &Value, codes: &[&str]) -> bool {
    report["faults"].as_object().unwrap().keys().all(|code| codes.contains(&code.as_str()))
}

#[test]
fn verbcore_breaks_no_rule_in_its_own_captures() {
    let report = own_capture("bench --size 10001 --seconds 0.002 --json", "0");
    // On a busy machine an end may really be late, or its socket overflow.
    assert!(has_only(&report, &["retransmission", "rnr", "nak", "psn-gap"]), "{report}");
}

#[test]
fn verbcore_under_loss_shows_the_loss_and_nothing_else() {
    let report = own_capture("bench --mode bandwidth --size 50001 --seconds 0.002 --json", "2%");
    assert!(has_only(&report, &["retransmission", "rnr", "nak", "psn-gap"]), "{report}");
    assert!(report["faults"]["retransmission"].as_u64() > Some(0), "{report}");
}

#[test]
fn a_device_that_sends_to_itself_has_no_retransmission() {
    let (folder, mut options) = (tempfile::tempdir().unwrap(), Options::default());
    (options.device, options.pcap) = (DeviceChoice::Soft, Some(folder.path().join("own.pcap")));
    let mut context = Context::open(&options).unwrap();
    let (pd, cq, port) =
        (context.create_pd().unwrap(), context.create_cq(4).unwrap(), context.ports().unwrap().remove(0));
    let mr = context.register(pd, allocate(20_000).unwrap(), Access::LOCAL_WRITE | Access::REMOTE_WRITE).unwrap();
    let qps = [(); 2].map(|()| context.create_qp(&QpSpec::new(Transport::Uc, pd, cq, 2)).unwrap());
    let ends = qps.map(|qp| {
        Endpoint::describe(&context, qp, port.number, port.gids[0].slot, Default::default(), &options.connect).unwrap()
    });
    for side in 0..2 {
        establish(&mut context, qps[side], &negotiate(&ends[side], &ends[1 - side]).unwrap(), &options.connect)
            .unwrap();
    }
    context.post_recv(qps[1], &[verbcore::RecvRequest::new(0, mr.slice(0, 0))]).unwrap();
    let target = context.region(mr).unwrap().remote.plus(10_000);
    context.post_send(qps[0], &[SendRequest::write(0, mr.slice(0, 10_000), target).with_immediate(1)]).unwrap();
    for _ in 0..2 {
        let mut completion = [Completion::default()];
        assert_eq!((context.wait(cq, &mut completion, PATIENCE).unwrap(), completion[0].status), (1, Status::Success));
    }
    drop(context);
    let report = explained(&options.pcap.unwrap());
    let (packets, frames) = (report["packets"].as_u64().unwrap(), report["frames"].as_u64().unwrap());
    assert!(has_only(&report, &[]) && report["flows"][0]["bytes"] == 10_000 && frames == 2 * packets, "{report}");
}

//! Runs that succeed, and what they print.

use serde_json::{Value, json};

use crate::support::{QUICK_CASE, Running, run, verbcore};

/// The results of two sides, which must print the same.
fn between(host: &str, listener_choices: &str, caller_choices: &str) -> Vec<Value> {
    let (listener, address) =
        Running::listening(&mut verbcore(&format!("bench --json --listen {host}:0 {listener_choices}")));
    let results = run(&mut verbcore(&format!("bench --json --connect {address} {caller_choices}"))).results();
    let theirs = listener.finish().results();
    assert_eq!(cases(&theirs), cases(&results));
    results
}

fn cases(results: &[Value]) -> Vec<Value> {
    results.iter().map(|result| json!([result["op"], result["mode"], result["size"]])).collect()
}

fn verifies(host: &str, sizes: &[u32], ops: &[&str]) {
    for size in sizes {
        let each_op = |mode| ops.iter().map(move |op| json!([op, mode, size]));
        let expected: Vec<_> = each_op("latency").chain(each_op("bandwidth")).collect();
        assert_eq!(cases(&between(host, "", &format!("--size {size} --seconds 0.01"))), expected);
    }
}

/// One mode is enough, because the check that follows the timed run is the same for both.
fn verifies_64_mebibytes(host: &str) {
    let results = between(host, "", "--size 64MiB --mode latency --seconds 0.001");
    assert_eq!(cases(&results), ["send", "write", "read"].map(|op| json!([op, "latency", 64 << 20])));
}

#[test]
fn small_messages_and_atomics_are_verified_over_ipv4_and_ipv6() {
    for host in ["127.0.0.1", "[::1]"] {
        verifies(host, &[0, 1, 4097], &["send", "write", "read"]);
        verifies(host, &[8], &["send", "write", "read", "atomic"]);
    }
}

#[test]
fn large_messages_are_verified_over_ipv4() {
    verifies_64_mebibytes("127.0.0.1");
}

#[test]
fn large_messages_are_verified_over_ipv6() {
    verifies_64_mebibytes("[::1]");
}

#[test]
fn either_side_may_choose_and_the_connecting_side_wins() {
    let results = between("127.0.0.1", QUICK_CASE, "--size 1K");
    assert_eq!(cases(&results), [json!(["write", "latency", 1024])]);
}

#[test]
fn with_no_address_it_runs_a_sweep_and_prints_a_table() {
    let ended = run(&mut verbcore("bench --seconds 0.01"));
    assert_eq!((ended.status, ended.stderr.as_str()), (Some(0), "verbcore: using the software device on 127.0.0.1\n"));
    let rows: Vec<Vec<_>> = ended.stdout.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!((rows.len(), &rows[0][..3]), (9, &["op", "mode", "size"][..]));
    assert_eq!(rows[1][..4], ["send", "latency", "64", "B"]);
    assert_eq!(rows[7][..4], ["read", "bandwidth", "1", "MiB"]);
    assert!(rows[1..].iter().all(|row| row.last() == Some(&"yes")));
}

#[test]
fn json_has_every_field_and_null_for_what_was_not_measured() {
    let results = run(&mut verbcore("bench --json --op send --size 4K --seconds 0.01")).results();
    let [latency, bandwidth] = &results[..] else { panic!("{results:?}") };
    let figure = |result: &Value, name| result[name].as_f64().filter(|figure| *figure > 0.0).unwrap();
    let (median, p99) = (figure(latency, "latency_us_p50"), figure(latency, "latency_us_p99"));
    let (bytes, messages) = (figure(bandwidth, "bytes_per_second"), figure(bandwidth, "messages_per_second"));
    assert!(median <= p99 && (bytes / messages - 4096.0).abs() < 0.01);
    for (result, mode, [median, p99, bytes, messages]) in [
        (latency, "latency", [Some(median), Some(p99), None, None]),
        (bandwidth, "bandwidth", [None, None, Some(bytes), Some(messages)]),
    ] {
        let expected = json!({
            "op": "send", "mode": mode, "size": 4096, "device": "soft", "link": if cfg!(target_os = "linux") { "shm" } else { "udp" }, "mtu": 4096,
            "gid_index": 0, "verified": true,
            "latency_us_p50": median, "latency_us_p99": p99,
            "bytes_per_second": bytes, "messages_per_second": messages,
            "retransmits": result["retransmits"].as_u64().unwrap(),
        });
        assert_eq!(*result, expected);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn both_ends_can_share_one_cpu() {
    let cpu = rustix::thread::sched_getcpu();
    assert_eq!(run(&mut verbcore(&format!("bench --json {QUICK_CASE} --pin {cpu},{cpu}"))).results().len(), 1);
}

#[test]
fn help_goes_to_standard_output() {
    let ended = run(&mut verbcore("bench --help"));
    assert_eq!((ended.status, ended.stderr.as_str()), (Some(0), ""));
    assert!(ended.stdout.contains("--listen") && !ended.stdout.contains("--second-process"));
}

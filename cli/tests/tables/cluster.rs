//! The output of several hosts, as parallel shells print it.

use proptest::prelude::*;
use serde_json::{Value, json};
use verbcore::gid::{Filter, rank};
use verbcore_cli::tables::{self, ReadError};

use crate::support::*;

/// `show_gids` on a host with a NIC for each rail.
fn node(number: usize, rails: usize) -> String {
    let rows = (0..rails).flat_map(|rail| {
        let gids = [format!("fe80::{rail}:{number:x}"), format!("::ffff:10.{rail}.{}.{}", number / 250, number % 250)];
        (0..4)
            .map(move |index| format!("mlx5_{rail}\t1\t{index}\t{}\tv{}\teth{rail}\n", gids[index / 2], index % 2 + 1))
    });
    format!("DEV\tPORT\tINDEX\tGID\tIPv4\tVER\tDEV\n{}n_gids_found={}\n", rows.collect::<String>(), rails * 4)
}

fn only(table: &str, keep: impl Fn(&str) -> bool) -> String {
    table.split_inclusive('\n').filter(|line| keep(line)).collect()
}

/// One line of each host in turn.
fn interleaved(hosts: &[(String, String)]) -> String {
    let lines = hosts.iter().flat_map(|(name, text)| text.lines().enumerate().map(move |(n, line)| (n, name, line)));
    let mut lines: Vec<_> = lines.collect();
    lines.sort_by_key(|line| line.0);
    lines.iter().map(|(_, name, line)| format!("{name}: {line}\n")).collect()
}

fn pdsh(tables: impl IntoIterator<Item = String>) -> String {
    interleaved(&(1..).zip(tables).map(|(number, table)| (format!("node{number}"), table)).collect::<Vec<_>>())
}

#[track_caller]
fn hosts(text: &str) -> Vec<(String, Vec<tables::Port>)> {
    let hosts = tables::parse(text.as_bytes()).unwrap().hosts;
    hosts.into_iter().map(|host| (host.name.to_string(), host.ports.unwrap())).collect()
}

fn doctor(text: &str, status: i32) -> (Value, String) {
    let for_people = run(&mut verbcore(&["doctor", "-"]), text);
    assert_eq!(for_people.status, Some(status), "{for_people:?}");
    (run(&mut verbcore(&["doctor", "-", "--json"]), text).json(status), for_people.stdout)
}

#[test]
fn every_form_is_split_by_host() {
    let named =
        |names: [&str; 6]| names.into_iter().map(String::from).zip(SAMPLES.map(String::from)).collect::<Vec<_>>();
    let nodes = named(["gpu-1", "gpu-2", "gpu-3", "gpu-9", "gpu-10", "gpu-11"]);
    let blocks = |top: &str| nodes.iter().map(|(name, text)| top.replace("HOST", name) + text).collect::<String>();
    let expected: Vec<_> = nodes.iter().map(|(name, text)| (name.clone(), ports(text))).collect();
    for text in [
        interleaved(&nodes),
        format!("[me@login ~]$ pdsh -w gpu-[1-11] show_gids\n{}[me@login ~]$ ", interleaved(&nodes)),
        blocks("----------------\nHOST\n----------------\n"),
        blocks("root@HOST:~# show_gids\n"),
        blocks("(base) [me@HOST src]$ ibv_devinfo -v\n"),
        blocks("me@login:~$ ssh root@HOST show_gids\n"),
        blocks("=== HOST ===\n"),
    ] {
        assert_eq!(hosts(&text), expected, "{text}");
    }
    for names in [
        [" 0", " 1", " 2", " 3", " 9", "10"],
        ["a", "b", "c", "d", "e", "f"],
        ["rdma1", "rdma2", "rdma3", "rdma4", "rdma5", "rdma6"],
        ["10.0.0.1", "10.0.0.2", "10.0.0.3", "10.0.0.4", "10.0.0.5", "10.0.0.10"],
    ] {
        let expected: Vec<_> = named(names).into_iter().map(|(name, text)| (name.trim().into(), ports(text))).collect();
        assert_eq!(hosts(&interleaved(&named(names))), expected);
    }
}

/// What programs put before each line, and the name that it gives to host `N`.
const LABELS: [(&str, &str); 12] = [
    ("nodeN: ", "nodeN"),
    ("nodeN:", "nodeN"),
    ("nodeN\t", "nodeN"),
    ("nodeN ", "nodeN"),
    ("root@nodeN: ", "nodeN"),
    ("[nodeN] ", "nodeN"),
    ("job_worker_N  | ", "job_worker_N"),
    ("[pod/xN/main] ", "pod/xN/main"),
    ("N: ", "N"),
    ("[N] ", "N"),
    ("[rankN]: ", "N"),
    ("[1,N]<stdout>:", "N"),
];

#[test]
fn any_label_names_a_host_and_one_that_failed() {
    for (label, name) in LABELS {
        let outputs = SAMPLES.into_iter().chain(["bash: show_gids: command not found"]).enumerate();
        let lines = outputs.flat_map(|(host, text)| text.lines().map(move |line| (host.to_string(), line)));
        let text: String = lines.map(|(host, line)| format!("{}{line}\n", label.replace('N', &host))).collect();
        let tables = tables::parse(text.as_bytes()).unwrap();
        let read: Vec<_> = tables.hosts.into_iter().map(|host| (host.name.to_string(), host.ports.ok())).collect();
        let expected = (0..7).map(|host| (name.replace('N', &host.to_string()), SAMPLES.get(host).map(ports)));
        assert_eq!(read, expected.collect::<Vec<_>>(), "{label}");
        assert!(tables.notes.is_empty(), "{label}: {:?}", tables.notes);
    }
}

#[test]
fn a_failed_host_counts_whatever_its_name() {
    for (names, line, failed) in [
        (["gpu-a", "gpu-b"], "gpu-c: No IB devices found", &["gpu-c"][..]),
        (["alpha", "beta"], "gamma: bash: show_gids: command not found", &["gamma"]),
        (["w-abcde", "w-fghij"], "pdsh@l: w-klmno: ssh exited with exit code 255", &["w-klmno"]),
        (["gpu1", "gpu2"], "clush: gpu[3-4] (2): exited with exit code 255", &["gpu3", "gpu4"]),
        (["0", "1"], "srun: error: gpu3: task 2: Exited with exit code 127", &["gpu3"]),
        (["0", "1"], "2: not found\nsrun: error: gpu3: task 2: Exited with exit code 127", &["2"]),
        (["0", "1"], "srun: job 7 queued\nsrun: error: Timeout: retrying\nnote: it fails", &[]),
        (["DGXA", "DGXB"], "DGXC: cannot open anything", &["DGXC"]),
        (["gpu1", "gpu2"], "note: after the reboot\nsudo: unable to resolve host\nEDIT2: more\nkernel: 5.15", &[]),
        (["gpu1", "gpu2"], "clush: warning: old ssh\npdsh@login: rcmd: socket: no port", &[]),
        (["gpu1", "gpu2"], "Note: it fails\nGID[3]: is the one\nhttps://example.org\nmlx5_0: is slow", &[]),
    ] {
        let good = [(names[0].into(), node(1, 1)), (names[1].into(), node(2, 1))];
        let (report, _) = doctor(&format!("{}{line}\n", interleaved(&good)), i32::from(!failed.is_empty()));
        assert_eq!(report["hosts"], json!([&names[..], failed].concat()), "{line}");
    }
    // The keys of a table without labels are no hosts.
    assert_eq!(hosts(&(pdsh([node(1, 1), node(2, 1)]) + MLX5)).len(), 3);
}

#[test]
fn a_failed_host_counts_under_a_banner_or_a_prompt_and_beside_blocks() {
    let rule = "----------------";
    for (heading, failure) in [
        ("=== nN ===".into(), "=== n3 ===\nssh: connect to host n3 port 22: No route to host"),
        ("root@nN:~# show_gids".into(), "root@n3:~# show_gids\n-bash: show_gids: command not found"),
        (format!("{rule}\nnN\n{rule}"), "n3: bash: show_gids: command not found"),
    ] {
        let tables = [1, 2].map(|number| format!("{}\n{}", heading.replace('N', &number.to_string()), node(number, 1)));
        let (report, _) = doctor(&format!("{}{failure}\n", tables.concat()), 1);
        assert_eq!(report["hosts"], json!(["n1", "n2", "n3"]), "{failure}");
    }
}

#[test]
fn a_label_that_may_be_a_host_is_named() {
    let text = format!("gamma: something odd\n{}", interleaved(&[("alpha".into(), node(1, 1))]));
    assert_eq!(tables::parse(text.as_bytes()).unwrap().notes[&tables::Note::NotAHost], [1].into());
}

#[test]
fn a_host_whose_name_starts_like_a_devices_is_a_host() {
    let rows =
        |names: [&str; 2]| interleaved(&names.map(|name| (name.into(), "GID[  3]: ::ffff:192.0.2.4, RoCE v2".into())));
    for names in [["roce01", "roce02"], ["rdma-node1", "rdma-node2"]] {
        assert_eq!(hosts(&rows(names)).into_iter().map(|host| host.0).collect::<Vec<_>>(), names);
    }
    assert_eq!(ports(rows(["mlx5_0", "rocep1s0"])).len(), 2);
}

#[test]
fn the_settings_connect_all_hosts_or_say_that_they_cannot() {
    let both = |number| node(number, 1) + &format!("mlx5_9 1 0 fe80::9:{number} v1\n");
    let v1_only = |number| only(&node(number, 1), |line| line.contains("v1"));
    for (third, setting) in
        [(both(3) + "mlx5_9 state: DOWN\n", "-d mlx5_0 -i 1 -x 3"), (v1_only(3), "-d mlx5_0 -i 1 -x 2")]
    {
        let (report, text) = doctor(&pdsh([both(1), both(2), third]), 0);
        let settings = &report["host_settings"][0];
        assert_eq!(json!([settings["hosts"], settings["settings"]["perftest"]]), json!([report["hosts"], setting]));
        assert!(text.contains("so that node3 can connect"), "{text}");
    }
    // Each two hosts have a kind of address in common, but no kind is on all three.
    let of_kinds = |number: usize| {
        let gids = [format!("::ffff:10.0.0.{number}"), format!("fd00::{number}"), format!("fe80::{number}")];
        [number % 3, (number + 1) % 3].map(|index| format!("mlx5_0 1 {index} {} v2 eth0\n", gids[index])).concat()
    };
    assert!(doctor(&pdsh((1..=3).map(of_kinds)), 0).1.contains("these settings cannot connect all hosts"));
}

#[test]
fn one_row_of_each_host_is_enough() {
    let row = |number| only(&node(number, 1), |line| line.contains("ffff") && line.contains("v2"));
    assert_eq!(hosts(&pdsh([row(1), row(2)])).len(), 2);
    assert_eq!(hosts(&format!("0: {}1: {}", row(1), row(2))).len(), 2);
}

#[test]
fn tasks_of_one_node_are_one_host() {
    let tasks = [1, 2, 1, 2].into_iter().enumerate().map(|(task, number)| (task.to_string(), node(number, 1)));
    assert_eq!(doctor(&interleaved(&tasks.collect::<Vec<_>>()), 0).0["hosts"], json!(["0", "1"]));
}

#[test]
fn a_range_speaks_for_each_of_its_hosts() {
    let block = |hosts: &str, text: &str| format!("---------------\n{hosts}\n---------------\n{text}");
    let tables: String = (8..=11).map(|number| block(&format!("n{number:02}"), &node(number, 1))).collect();
    let states = block("n[08-09,11] (3)", "mlx5_0 port 1 ==> eth0 (Up)\n") + "n10: mlx5_0 port 1 ==> eth0 (Down)\n";
    let (report, text) = doctor(&(tables + &states), 1);
    assert_eq!(report["hosts"], json!(["n08", "n09", "n10", "n11"]));
    assert!(text.contains("n10: mlx5_0 port 1's state is down, not active"), "{text}");

    let (report, text) = doctor(&block("r[1-2]n[1-2],login", &node(1, 1)), 1);
    assert_eq!(report["hosts"], json!(["login", "r1n1", "r1n2", "r2n1", "r2n2"]));
    assert!(text.contains("login,r1n[1-2],r2n[1-2] with each other (same-address)"), "{text}");
    for hosts in ["n[1-4097]", "n[0-4294967295]", "a[1-99]b[1-99]"] {
        assert!(matches!(tables::parse(block(hosts, RXE).as_bytes()), Err(ReadError::TooLarge)), "{hosts}");
    }
}

#[test]
fn hosts_that_cannot_connect_are_named_with_the_cause() {
    let mut tables: Vec<_> = (1..=6).map(|number| node(number, 1)).collect();
    tables[1] = only(&tables[1], |line| line.contains("v1"));
    tables[3] = only(&tables[3], |line| line.contains("v2"));
    tables[4] = "n_gids_found=0\n".into();
    tables[5] = "bash: show_gids: command not found\n".into();
    let (report, text) = doctor(&(pdsh(tables) + "pdsh@login: node7: ssh exited with exit code 255\n"), 1);
    let failures = report["cannot_connect"].as_array().unwrap().iter();
    assert_eq!(
        failures.map(|failure| json!([failure["hosts"], failure["peers"], failure["code"]])).collect::<Value>(),
        json!([
            [["node6", "node7"], null, "no-gid-table"],
            [["node5"], null, "no-usable-gid"],
            [["node4"], ["node2"], "no-common-roce-version"],
        ])
    );
    assert_eq!(report["message"], "16 of 21 pairs of hosts cannot connect, or lack a table to tell by");
    assert!(
        text.contains("node4 with node2 (no-common-roce-version)") && text.contains("node[6-7] with any"),
        "{text}"
    );
}

#[test]
fn hosts_that_differ_are_named_with_the_difference() {
    let mut tables: Vec<_> = (1..=9).map(|number| node(number, 2) + "mlx5_0: rate 400 active_mtu 4096\n").collect();
    tables[0] = tables[0].replace("mlx5_1\t1\t3", "mlx5_1\t1\t5");
    tables[1] = tables[1].replace("rate 400", "rate 100");
    tables[2] = tables[2].replace("4096", "1024");
    tables[3] = only(&tables[3], |line| !line.contains("mlx5_1"));
    tables[4] = tables[4].replace("10.0.0.5", "192.0.2.5");
    let (report, text) = doctor(&pdsh(tables), 0);
    let differences = report["differences"].as_array().unwrap().iter();
    assert_eq!(
        differences.map(|d| json!([d["hosts"], d["device"], d["what"], d["value"], d["usual"]])).collect::<Value>(),
        json!([
            [["node3"], "mlx5_0", "mtu", "1024", "4096"],
            [["node2"], "mlx5_0", "rate", "100 Gb/s", "400 Gb/s"],
            [["node5"], "mlx5_0", "subnet", "192.0.0.0/16", "10.0.0.0/16"],
            [["node4"], "mlx5_1", "port", "missing", "present"],
            [["node1"], "mlx5_1", "gid-index", "5", "3"],
        ])
    );
    assert_eq!(report["warnings"], json!(["unequal-mtus"]));
    assert!(text.contains("node1: mlx5_1 port 1's best GID index is 5, not 3"), "{text}");
}

#[test]
fn a_thousand_hosts_get_a_short_answer() {
    let table =
        |number| if number == 777 { only(&node(number, 8), |line| !line.contains("ffff")) } else { node(number, 8) };
    let ended = run(&mut verbcore(&["doctor", "-"]), &pdsh((1..=1000).map(table)));
    assert!(ended.status == Some(0) && ended.stdout.lines().count() < 50, "{ended:?}");
    assert!(ended.stdout.contains("node777 with node[1-776,778-1000] (link-local)"), "{}", ended.stdout);
}

#[test]
fn each_file_may_be_a_host_and_the_device_narrows_all() {
    let folder = tempfile::tempdir().unwrap();
    for (number, rails) in [(1, 2), (2, 2), (3, 1)] {
        std::fs::write(folder.path().join(format!("n{number}")), node(number, rails)).unwrap();
    }
    let doctor =
        |device| run(verbcore(&["doctor", "n1", "n2", "n3", "--json", "--device", device]).current_dir(&folder), "");
    let report = doctor("ETH0").json(0);
    assert_eq!(json!([report["host_settings"][0]["hosts"], report["differences"]]), json!([["n1", "n2", "n3"], []]));
    let report = doctor("mlx5_1:1").json(1);
    assert_eq!(
        json!([report["error"], report["cannot_connect"][0]["hosts"]]),
        json!(["override-matches-nothing", ["n3"]])
    );
}

proptest! {
    #![proptest_config(seeded(25))]

    /// Few addresses, so that hosts often share one.
    #[test]
    fn the_verdicts_are_those_of_ranking_every_pair(
        hosts in prop::collection::vec(prop::collection::vec((0..3usize, 1..4u8, 1..3u8), 1..3), 3..12),
    ) {
        let tables: Vec<String> = hosts.iter().map(|entries| {
            let rows = entries.iter().enumerate().map(|(index, &(kind, address, version))| {
                format!("mlx5_0 1 {index} {}{address} v{version} eth0\n", ["fe80::", "fd00::", "::ffff:10.0.0."][kind])
            });
            rows.collect()
        }).collect();
        let ended = run(&mut verbcore(&["doctor", "-", "--json"]), &pdsh(tables.clone()));
        let report: Value = serde_json::from_str(&ended.stdout).unwrap();
        for (one, other) in (0..tables.len()).flat_map(|one| (0..one).map(move |other| (one, other))) {
            let has = |list: &Value, host: usize| list.as_array().unwrap().contains(&json!(format!("node{}", host + 1)));
            let names = |failure: &&Value| {
                [(one, other), (other, one)].iter().any(|&(a, b)| has(&failure["hosts"], a) && has(&failure["peers"], b))
            };
            let said = report["cannot_connect"].as_array().unwrap().iter().find(names).map(|failure| &failure["code"]);
            let error = rank(&ports(&tables[one]), Some(&ports(&tables[other])), &Filter::default()).err();
            prop_assert_eq!(said.and_then(Value::as_str), error.map(|error| error.code()));
            prop_assert!(error.is_none() || ended.status == Some(1));
        }
    }
}

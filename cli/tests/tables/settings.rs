//! The settings that `verbcore doctor` prints for other tools.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

/// Each row is a device, an index and a RoCE v2 address.
fn settings(rows: &[(&str, u8, &str)]) -> Value {
    let rows: String = rows.iter().map(|(device, index, gid)| format!("{device} 1 {index} {gid} v2 net1\n")).collect();
    run(&mut verbcore(&["doctor", "-", "--json"]), &rows).json(0)["settings"]["local"].clone()
}

#[test]
fn every_equally_good_nic_is_named() {
    let settings =
        settings(&[("mlx5_10", 3, "::ffff:10.0.0.1"), ("mlx5_2", 3, "::ffff:10.0.1.1"), ("mlx5_3", 1, "fe80::1")]);
    assert_eq!(settings["nccl"], "NCCL_IB_HCA==mlx5_2:1,mlx5_10:1 NCCL_IB_GID_INDEX=3");
    assert_eq!(settings["ucx"], "UCX_NET_DEVICES=mlx5_2:1,mlx5_10:1 UCX_IB_GID_INDEX=3");
    assert_eq!(settings["perftest"], "-d mlx5_10 -i 1 -x 3");
}

#[test]
fn a_slower_nic_is_not_named() {
    let table = "mlx5_0 1 3 ::ffff:10.0.0.1 v2 eth0\nmlx5_1 1 3 ::ffff:10.0.1.1 v2 eth1\n";
    let with_rates = format!("{table}CA 'mlx5_0'\nPort 1:\nRate: 25\nCA 'mlx5_1'\nPort 1:\nRate: 400\n");
    assert!(run(&mut verbcore(&["doctor", "-"]), &with_rates).stdout.contains("NCCL_IB_HCA='='mlx5_1:1 NCCL"));
    assert!(run(&mut verbcore(&["doctor", "-"]), table).stdout.contains("no link rates"));
}

#[test]
fn a_slower_nic_is_not_named_if_only_one_end_has_rates() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tables/reports");
    let doctor = |flags| run(verbcore(flags).args(["slow-port-1a.txt", "one-nic-1b.txt"]).current_dir(folder), "");
    let report = doctor(&["doctor", "--json"]).json(0);
    assert_eq!(report["settings"]["local"]["nccl"], "NCCL_IB_HCA==mlx5_0:1 NCCL_IB_GID_INDEX=3");
    assert_eq!(report["settings"]["peer"]["perftest"], "-d roce1 -i 1 -x 3");
    let text = doctor(&["doctor"]).stdout;
    assert!(text.contains("without mlx5_bond_0:1") && text.contains("Faster") && !text.contains("As good"), "{text}");

    let rows = (1..=3).map(|nic| format!("mlx5_{nic} 1 3 ::ffff:10.0.{nic}.1 v2 eth{nic}\n"));
    let table = rows.collect::<String>() + "mlx5_1 rate: 400\nmlx5_2 rate: 25\n";
    let report = run(&mut verbcore(&["doctor", "-", "--json"]), &table).json(0);
    assert_eq!(report["settings"]["local"]["nccl"], "NCCL_IB_HCA==mlx5_1:1,mlx5_3:1 NCCL_IB_GID_INDEX=3");
    assert_eq!(report["equally_good"].as_array().unwrap().len(), 1);
    assert_eq!(report["alternatives"][0]["message"], "a faster link comes first");
}

#[test]
fn no_index_is_set_that_is_wrong_for_a_named_nic() {
    let search = "NCCL_IB_HCA==a0:1,a1:1 NCCL_IB_ROCE_VERSION_NUM=2 NCCL_IB_ADDR_FAMILY=AF_INET";
    let plain = settings(&[("a0", 3, "::ffff:10.0.0.1"), ("a1", 7, "::ffff:10.0.1.1")]);
    assert_eq!(
        json!([plain["nccl"], plain["ucx"]]),
        json!([search, "UCX_NET_DEVICES=a0:1,a1:1 UCX_IB_GID_INDEX=auto"])
    );

    // Both tools' own searches would stop at the link-local address.
    let decoy =
        settings(&[("a0", 3, "::ffff:10.0.0.1"), ("a1", 3, "::ffff:169.254.0.1"), ("a1", 5, "::ffff:10.0.1.1")]);
    assert_eq!(decoy["nccl"], format!("{search} NCCL_IB_ADDR_RANGE=10.0.0.0/23"));
    assert_eq!(decoy["ucx"], "UCX_NET_DEVICES=a0:1 UCX_IB_GID_INDEX=3");

    let ended = run(&mut verbcore(&["doctor", "-"]), "a0 1 1 fe80::1 v2 eth0\na1 1 5 fe80::2 v2 eth1\n");
    assert!(
        ended.stdout.contains("='='a0:1 NCCL_IB_GID_INDEX=1\n") && ended.stdout.contains("without a1:1"),
        "{ended:?}"
    );
}

#[test]
fn a_mac_gets_none_and_a_nameless_device_only_an_index() {
    assert_eq!(run(&mut verbcore(&["doctor", "-", "--json"]), THUNDERBOLT).json(0)["settings"]["local"], json!({}));
    assert!(!run(&mut verbcore(&["doctor", "-"]), THUNDERBOLT).stdout.contains("Settings"));
    let report = run(&mut verbcore(&["doctor", "-", "--json"]), "GID[  3]: ::ffff:192.0.2.4, RoCE v2").json(0);
    assert_eq!(report["settings"]["local"]["nccl"], "NCCL_IB_GID_INDEX=3");
}

#[test]
fn a_shell_takes_every_name_for_text() {
    let port = |name: &str, gid: &str| json!({ "device": name, "gids": [{ "index": 3, "gid": gid }] });
    let table = json!([port("a;echo $0", "::ffff:10.0.0.1"), port("b'`echo b`\"*", "::ffff:10.0.1.1")]);
    let report = run(&mut verbcore(&["doctor", "-", "--json"]), &table.to_string()).json(0);
    let script = format!("{}; printf %s \"$NCCL_IB_HCA\"", report["settings"]["local"]["nccl"].as_str().unwrap());
    assert_eq!(run(Command::new("sh").args(["-c", &script]), "").stdout, "=a;echo $0:1,b'`echo b`\"*:1");
}

//! `verbcore doctor` on saved tables.

use serde_json::{Value, json};

use crate::support::*;

const REPORTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tables/reports");

#[test]
fn every_case_gets_an_accepted_answer() {
    let cases: Vec<Value> = serde_json::from_str(include_str!("../../../core/tests/gid/cases.json")).unwrap();
    assert_eq!(cases.len(), 38);
    let peer_file = tempfile::NamedTempFile::new().unwrap();
    for case in cases {
        let mut command = verbcore(&["doctor", "--json", "-"]);
        if !case["peer"].is_null() {
            std::fs::write(&peer_file, case["peer"].to_string()).unwrap();
            command.arg(peer_file.path());
        }
        let ended = run(&mut command, &case["local"].to_string());
        let report = ended.json(i32::from(!ended.stderr.is_empty()));
        let name = |end: &Value| end.as_object().map(|end| json!([end["device"], end["index"]]));
        let answer = if ended.status == Some(0) {
            let is_raised =
                case["warning"].is_null() || report["warnings"].as_array().unwrap().contains(&case["warning"]);
            assert!(is_raised, "{}", case["name"]);
            json!({ "local": name(&report["local"]), "peer": name(&report["peer"]) })
        } else {
            json!({ "error": report["error"] })
        };
        assert!(case["accept"].as_array().unwrap().contains(&answer), "{}: {answer}", case["name"]);
    }
}

#[test]
fn every_report_gets_its_answer() {
    let cases: Vec<Value> = serde_json::from_str(include_str!("reports/cases.json")).unwrap();
    assert_eq!(cases.len(), 16);
    for case in cases {
        let words = ["files", "flags"].into_iter().filter_map(|key| case[key].as_array()).flatten();
        let mut command = verbcore(&["doctor", "--json"]);
        let ended = run(command.args(words.filter_map(Value::as_str)).current_dir(REPORTS), "");
        let report = ended.json(i32::from(case["error"].is_string()));
        let says = regex_lite::Regex::new(case["says"].as_str().unwrap_or_default()).unwrap();
        let is_right = report["error"] == case["error"]
            && case["device"].as_array().is_none_or(|devices| devices.contains(&report["local"]["device"]))
            && (case["index"].is_null() || case["index"] == report["local"]["index"])
            && report["warnings"][0].is_string() == (case["warns"] == true)
            && says.is_match(&ended.stdout);
        assert!(is_right, "{case}: {report}");
    }
}

#[test]
fn warnings_reach_the_text_and_the_json() {
    for (name, code) in
        [("link-local", "link-local"), ("mtu-differs", "unequal-mtus"), ("mac-two-cables", "cable-guessed")]
    {
        let files = [format!("{name}-1a.txt"), format!("{name}-1b.txt")];
        let doctor = |flags| run(verbcore(flags).args(&files).current_dir(REPORTS), "");
        assert_eq!(doctor(&["doctor", "--json"]).json(0)["warnings"], json!([code]));
        assert!(doctor(&["doctor"]).stdout.contains(&format!("Warning ({code})")), "{name}");
    }
}

#[test]
fn a_line_that_is_not_read_is_named_in_the_text_and_the_json() {
    let table = format!("{SHOW_GIDS}mlx5_0 1 7 ::ffff:10.x.x.x v2 eth0\n");
    assert!(run(&mut verbcore(&["doctor", "-"]), &table).stderr.contains("standard input: line 17: not read"));
    for (device, status) in [("mlx5_0", 0), ("absent9", 1)] {
        let note = &run(&mut verbcore(&["doctor", "-", "--json", "--device", device]), &table).json(status)["notes"][0];
        assert_eq!(json!([note["code"], note["lines"]]), json!(["line-not-read", [17]]));
    }
}

#[test]
fn a_device_is_taken_as_people_type_it() {
    for device in ["MLX5_BOND_0", "mlx5_bond_0:1", "bond0.100", "absent9,mlx5_bond_0", "mlx5_bond_0:1, absent9"] {
        let local = &run(&mut verbcore(&["doctor", "-", "--json", "--device", device]), SHOW_GIDS).json(0)["local"];
        assert_eq!(json!([local["device"], local["index"]]), json!(["mlx5_bond_0", 5]), "{device}");
    }
}

#[test]
fn a_listed_device_that_is_absent_is_named() {
    let ended = run(&mut verbcore(&["doctor", "-", "--json", "--device", "absent9,bond0,mlx5_0:2"]), SHOW_GIDS);
    assert_eq!(ended.json(0)["absent_devices"], json!(["absent9", "mlx5_0:2"]));
    assert!(ended.stderr.contains("is called absent9") && !ended.stderr.contains("bond0"), "{ended:?}");
}

#[test]
fn every_dump_gets_its_answer() {
    let answers = [
        (SHOW_GIDS, "mlx5_2", 0),
        (RXE, "rxe0", 1),
        (MLX5, "mlx5_0", 4),
        (INFINIBAND, "mlx5_0", 0),
        (THUNDERBOLT, "rdma_en3", 2),
    ];
    for (dump, device, index) in answers {
        let local = &run(&mut verbcore(&["doctor", "-", "--json", "--device", "soft"]), dump).json(0)["local"];
        assert_eq!(json!([local["device"], local["port"], local["index"]]), json!([device, 1, index]));
    }
}

#[test]
fn the_text_gives_reasons_and_settings() {
    let ended = run(&mut verbcore(&["doctor", "-"]), MLX5);
    assert_eq!((ended.status, ended.stderr.as_str()), (Some(0), ""));
    for part in [
        "mlx5_0 port 1, GID index 4 (192.0.2.32, roce-v2)",
        "routable IPv4, RoCE v2",
        "NCCL_IB_HCA='='mlx5_0:1 NCCL_IB_GID_INDEX=4",
        "-d mlx5_0 -i 1 -x 4",
        "GID index 2 (192.0.2.32, roce-v1), 200 Gb/s: RoCE v2 comes first",
        "the port is down",
    ] {
        assert!(ended.stdout.contains(part), "{part} in {}", ended.stdout);
    }
}

#[test]
fn a_link_local_choice_gives_the_true_reason() {
    let table = |link_local: &str, other: &str| {
        json!([{ "device": "a", "gids": [{ "index": 0, "gid": link_local }, { "index": 1, "gid": other }] }])
            .to_string()
    };
    let peer_file = tempfile::NamedTempFile::new().unwrap();
    for (peer, reason) in [
        ("2001:db8::1", "as the ends have no routable address family in common"),
        ("::", "for want of a routable address"),
        ("::ffff:10.0.0.1", "as the routable addresses are left out or do not pair"),
    ] {
        std::fs::write(&peer_file, table("fe80::2", peer)).unwrap();
        let ended = run(verbcore(&["doctor", "-"]).arg(peer_file.path()), &table("fe80::1", "::ffff:10.0.0.1"));
        assert!(ended.stdout.contains(&format!("link-local IPv6, {reason}")), "{ended:?}");
    }
}

#[test]
fn a_failure_is_one_line_and_an_object() {
    for (file, input, code, cure) in [
        ("-", "no table here", "no-gid-table", "ibv_devinfo -v"),
        ("-", &SHOW_GIDS[..120], "bad-gid-table", "standard input: line 3"),
        ("-", "[]", "no-usable-gid", "no RDMA port"),
        ("/dev/zero", "", "input-too-large", "64 MiB"),
        ("no such file", "", "unreadable-input", "no such file"),
    ] {
        let ended = run(&mut verbcore(&["doctor", file, "--json"]), input);
        let message = ended.stderr.trim_end().strip_prefix("verbcore: ").unwrap();
        assert_eq!(ended.json(1), json!({ "error": code, "message": message, "notes": [] }));
        assert!(message.contains(cure) && !message.contains('\n'), "{message}");
    }
    assert_eq!(run(&mut verbcore(&["doctor", "-", "-"]), RXE).status, Some(2));
}

#[test]
fn names_cannot_control_the_terminal_or_a_shell() {
    let hostile = [
        JSON.replace("rxe0", r"a\u001b[2J\u009b;b").replace("eth0", r"\u202e\u0007"),
        format!("a\u{9b}@b\u{202e}:~$ ibv_devinfo\n{}", RXE.replace("rxe0", "a$\x1b]0;title\x07\u{9b};b")),
    ];
    for input in hostile {
        let ended = run(&mut verbcore(&["doctor", "-"]), &input);
        assert!(ended.stdout.contains("-d 'a"), "{ended:?}");
        assert!(ended.stdout.chars().all(|c| c == '\n' || c == ' ' || c.is_ascii_graphic()), "{ended:?}");
    }
}

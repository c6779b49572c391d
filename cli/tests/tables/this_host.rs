//! `verbcore devices` and `verbcore doctor` on this host, whatever devices it has.

use serde_json::json;

use crate::support::*;

#[test]
fn the_software_device_is_listed_and_doctor_reads_the_list() {
    let ended = run(&mut verbcore(&["devices", "--json", "--device", "soft"]), "");
    let port = &ended.json(0)[0];
    assert_eq!(json!([port["device"], port["state"], port["gids"][0]["type"]]), json!(["soft", "active", "roce-v2"]));
    let from_list = run(&mut verbcore(&["doctor", "--json", "-"]), &ended.stdout).json(0);
    assert_eq!(run(&mut verbcore(&["doctor", "--json", "--device", "soft"]), "").json(0), from_list);
    assert!(
        run(&mut verbcore(&["devices", "--device", "soft"]), "").stdout.starts_with("soft port 1: ethernet, active")
    );
}

#[test]
fn auto_lists_an_rdma_port_or_says_why_not() {
    let ended = run(&mut verbcore(&["devices", "--json"]), "");
    let lists_only_software = ended.json(0)[0]["device"] == "soft";
    assert!(!lists_only_software || ended.stderr.starts_with("verbcore: "), "{ended:?}");
    assert!(run(&mut verbcore(&["doctor", "--json"]), "").json(0)["local"]["index"].is_u64());
}

#[test]
fn a_device_that_is_not_here_is_a_failure() {
    assert_eq!(run(&mut verbcore(&["devices", "--device", "absent9"]), "").status, Some(1));
    assert_eq!(
        run(&mut verbcore(&["doctor", "--json", "--device", "absent9"]), "").json(1)["error"],
        "device-unavailable"
    );
}

#[test]
fn the_device_and_the_index_narrow_a_saved_table() {
    let doctor = |index| {
        let mut command = verbcore(&["doctor", "-", "--json", "--device", "mlx5_bond_0"]);
        run(command.env("VERBCORE_GID_INDEX", index), SHOW_GIDS)
    };
    let choice = |index| doctor(index).json(0)["local"].clone();
    assert_eq!(json!([choice("")["device"], choice("")["index"], choice("2")["index"]]), json!(["mlx5_bond_0", 5, 2]));
    assert_eq!(doctor("9").json(1)["error"], "override-matches-nothing");
    assert_eq!(doctor("256").status, Some(2));
}

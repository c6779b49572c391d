//! What each form says, when it is whole and clean.

use verbcore::types::{GidEntry, Lid, LinkLayer, Mtu, Name, PortNumber, PortState, RoceVersion};
use verbcore_cli::tables::{self, Port, json};

use crate::support::*;

fn summary(text: &str) -> Vec<String> {
    let line = |port: &Port| {
        let entries = port.gids.iter().map(|entry| format!(" {}:{}", entry.slot.index, json::type_name(port, entry)));
        format!("{} {:?} {:?}{}", port.device, port.link_layer, port.state, entries.collect::<String>())
    };
    ports(text).iter().map(line).collect()
}

#[test]
fn the_stored_json_does_not_change() {
    let gids = vec![GidEntry::new(0, "fe80::200:5eff:fe00:5330".parse().unwrap())];
    let mut infiniband = Port::new(Name::new("ib0"), PortNumber(2), LinkLayer::InfiniBand, gids);
    (infiniband.state, infiniband.lid) = (PortState::Init, Some(Lid(42)));
    let mut entry = GidEntry::new(2, "192.0.2.2".parse().unwrap());
    (entry.slot.version, entry.interface, entry.prefix_length) =
        (Some(RoceVersion::V2), Some(Name::new("eth0")), Some(24));
    let mut roce = Port::new(Name::new("rxe0"), PortNumber::FIRST, LinkLayer::Ethernet, vec![entry]);
    (roce.node_guid, roce.mtu, roce.udp_port) = (Some(0x0200_5eff_fe00_53a0), Some(Mtu::B1024), 50_000);
    let host = [infiniband, roce];

    assert_eq!(serde_json::to_string_pretty(&json::to_records(&host)).unwrap(), JSON.trim_end());
    assert_eq!(ports(JSON), host);
    assert_eq!(ports(JSON.replace('{', r#"{"added_later": [{"a": 1}],"#)), host);
}

#[test]
fn every_sample_survives_being_saved_as_json() {
    for sample in SAMPLES {
        assert_eq!(ports(serde_json::to_string(&json::to_records(&ports(sample))).unwrap()), ports(sample));
    }
}

#[test]
fn show_gids_marks_infiniband_as_v1_with_no_interface() {
    let types = "Ethernet Active 0:roce-v1 1:roce-v2 2:roce-v1 3:roce-v2 4:roce-v1 5:roce-v2";
    let expected = [format!("mlx5_0 {types}"), "mlx5_2 InfiniBand Active 0:ib".into(), format!("mlx5_bond_0 {types}")];
    assert_eq!(summary(SHOW_GIDS), expected);
    assert_eq!(ports(SHOW_GIDS)[2].gids[5].interface, Some(Name::new("bond0.100")));
}

#[test]
fn ibv_devinfo_gives_link_layers_states_and_types() {
    let mlx5 =
        ["mlx5_0 Ethernet Active 0:roce-v1 1:roce-v2 2:roce-v1 4:roce-v2", "mlx5_1 Ethernet Down 0:roce-v1 1:roce-v2"];
    assert_eq!(summary(MLX5), mlx5);
    let mac = ["rdma_en2 Thunderbolt Down 0:unknown", "rdma_en3 Thunderbolt Active 0:unknown 1:unknown 2:unknown"];
    assert_eq!(summary(THUNDERBOLT), mac);
    assert_eq!(ports(RXE.replace("InfiniBand (0)", "iWARP (1)"))[0].link_layer, LinkLayer::Iwarp);
    let port = &ports(INFINIBAND)[0];
    assert_eq!((port.link_layer, port.lid, port.mtu), (LinkLayer::InfiniBand, Some(Lid(42)), Some(Mtu::B4096)));
    assert_eq!(port.node_guid, Some(0x0200_5eff_fe00_5330));
}

#[test]
fn an_old_ibv_devinfo_prints_no_types() {
    assert_eq!(
        summary(&INFINIBAND.replace("\t\tInfiniBand\n", "\t\tEthernet\n")),
        ["mlx5_0 Ethernet Active 0:unknown"]
    );
}

#[test]
fn slots_above_255_are_passed_over() {
    assert_eq!(summary(&RXE.replace("GID[  1]", "GID[257]")), ["rxe0 Ethernet Active 0:roce-v2 2:roce-v2"]);
}

#[test]
fn both_programs_output_for_one_host_is_joined() {
    let rows = "rxe0 1 1 0000:0000:0000:0000:0000:ffff:c000:0202 192.0.2.2 v2 eth0\nn_gids_found=1\n";
    let mut expected = ports(RXE);
    expected[0].gids[1].interface = Some(Name::new("eth0"));
    assert_eq!(ports(format!("{rows}{RXE}")), expected);
}

#[test]
fn rows_picked_by_grep_are_read_with_a_doubt() {
    let rows: String = SHOW_GIDS.split_inclusive('\n').filter(|line| line.contains("v2")).collect();
    let tables = tables::parse(rows.as_bytes()).unwrap();
    assert_eq!((tables.ports.len(), tables.doubts.len()), (2, 1));
}

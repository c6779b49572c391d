//! What each form says, when it is whole and clean.

use verbcore::types::{GidEntry, Lid, LinkLayer, LinkRate, Mtu, Name, PortNumber, PortState, RoceVersion};
use verbcore_cli::tables::{Note, Port, json};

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
    let mut host = [infiniband, roce];
    assert_eq!(ports(include_str!("version-1/two-ports.json")), host);

    host[0].rate = LinkRate::from_megabits(2500);
    assert_eq!(serde_json::to_string_pretty(&json::to_records(&host)).unwrap(), JSON.trim_end());
    assert_eq!(ports(JSON), host);
    assert_eq!(ports(JSON.replace('{', r#"{"added_later": [{"a": 1}],"#)), host);
}

#[test]
fn version_1_loses_nothing_when_it_is_read_and_saved_again() {
    for stored in [include_str!("version-1/soft.json"), include_str!("version-1/two-ports.json")] {
        let saved = serde_json::to_string_pretty(&json::to_records(&ports(stored))).unwrap();
        assert_eq!((saved.replace("    \"rate_mbps\": null,\n", "") + "\n", notes(stored)), (stored.into(), vec![]));
    }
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
fn a_devices_second_port_has_its_guid_and_transport() {
    let second = RXE[RXE.find("port:\t1").unwrap()..].replace("port:\t1", "port:\t2");
    let ports = ports(RXE.replace("InfiniBand (0)", "iWARP (1)") + &second);
    assert_eq!((ports[1].number, ports[1].link_layer), (PortNumber(2), LinkLayer::Iwarp));
    assert!(ports[1].node_guid.is_some() && ports[1].node_guid == ports[0].node_guid);
}

#[test]
fn an_old_ibv_devinfo_prints_no_types() {
    assert_eq!(
        summary(&INFINIBAND.replace("\t\tInfiniBand\n", "\t\tEthernet\n")),
        ["mlx5_0 Ethernet Active 0:unknown"]
    );
}

#[test]
fn slots_above_255_are_noted() {
    assert_eq!(notes(JSON.replace("\"index\": 2", "\"index\": 256")), [(Note::IndexTooHigh, 1)]);
    assert_eq!(notes(RXE.replace("GID[  1]", "GID[257]")), [(Note::IndexTooHigh, 102)]);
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
    assert_eq!((ports(&rows).len(), notes(&rows)), (2, vec![(Note::Partial, 6)]));
}

#[test]
fn a_list_of_ports_does_not_name_the_device_of_the_rows_below_it() {
    for list in ["mlx5_7 port 1 ==> eth7 (Up)", "link mlx5_7/1 state ACTIVE physical_state LINK_UP"] {
        let text = format!("{list}\nGID[  3]: ::ffff:192.0.2.4, RoCE v2");
        assert_eq!(summary(&text), ["(device 1) Ethernet Active 3:roce-v2", "mlx5_7 Ethernet Active"]);
    }
}

#[test]
fn a_program_that_found_nothing_gives_a_host_without_ports() {
    let heading = &SHOW_GIDS[..SHOW_GIDS.find("mlx5_0").unwrap()];
    assert_eq!((ports(heading), notes(heading)), (vec![], vec![(Note::Partial, 1)]));
    assert_eq!(ports("No IB devices found\n"), []);
}

#[test]
fn rates_are_read() {
    let rate = |text: &str| ports(text)[0].rate.map(LinkRate::megabits);
    assert_eq!([INFINIBAND, THUNDERBOLT, SHOW_GIDS].map(rate), [Some(400_000), Some(80_000), None]);
    assert_eq!(rate(&INFINIBAND.replace("100.0 Gbps (128)", "invalid speed (0)")), None);
    let from_old_program = INFINIBAND.replace("100.0 Gbps (128)", "invalid speed (128)");
    assert_eq!(rate(&from_old_program), Some(400_000));
    assert_eq!(rate(&from_old_program.replace("4X (2)", "invalid widthX (16)")), Some(200_000));
    assert_eq!(rate(&format!("{SHOW_GIDS}/sys/class/infiniband/mlx5_0/ports/1/rate:2.5 Gb/sec (1X SDR)")), Some(2500));
}

#[test]
fn a_row_may_come_from_anyones_loop() {
    let expected = ports("mlx5_1 2 3 0000:0000:0000:0000:0000:ffff:c000:0204 192.0.2.4 v2 eth2");
    for form in [
        "mlx5_1 2 3 $GID RoCE v2 eth2",
        "mlx5\\_1\t2\t3\t$GID\t192.0.2.4\tV2\teth2",
        "| mlx5_1 | 2 | 3 | $GID | 10.x.x.x | v2 | eth2 |",
        "mlx5_1/2 gid3 $GID RoCE v2 eth2",
        "mlx5_1 2 3 $GID 192.0.2.4 v2 eth2 ---> we use this",
        "$P/gids/3\n$GID\n$P/gid_attrs/types/3\nRoCE v2\n$P/gid_attrs/ndevs/3\neth2",
        "mlx5_1/2 gid[3]=$GID type=RoCE v2 netdev=eth2",
        "dev=mlx5_1 port=2 index=3 type=RoCEv2 ndev=eth2 gid=$GID",
        "mlx5_1:2 idx 3: ::ffff:192.0.2.4 (RoCE v2, eth2)",
        "=== mlx5_1 port 2 ===\n3 $GID RoCE v2 eth2",
        "Device: mlx5_1\nPort 2:\nGID 3: $GID | RoCE v2 | eth2",
        "mlx5_1/2\n| index | type | GID |\n|---|---|---|\n| 3 | RoCE v2 | ::ffff:c000:0204 | eth2 |",
        "$ for i in 3 4; do echo $i $(cat $P/gids/$i); done # /sys/class/infiniband/mlx5_1/ports/2\n3: $GID RoCE v2 eth2\n\
         cat: gid_attrs/ndevs/4: Invalid argument\n4: 0000:0000:0000:0000:0000:0000:0000:0000",
        "$ ibv_devinfo -v -d mlx5_1 -i 2 | grep GID\nGID[  3]: ::ffff:192.0.2.4, RoCE v2\nmlx5_1 port 2 ==> eth2 (Up)",
        "$P/gid_attrs/ndevs/3:eth2\n$P/gids/3:$GID\n$P/gid_attrs/types/3:RoCE v2\ngrep: $P/gid_attrs/ndevs/4: Invalid argument",
        "# cat $P/gids/3\n$GID\n# cat $P/gid_attrs/types/3\nRoCE v2\n# cat $P/gid_attrs/ndevs/3\neth2",
        "==> $P/gids/3 <==\n$GID\n\n==> $P/gid_attrs/types/3 <==\nRoCE v2\n\n==> $P/gid_attrs/ndevs/3 <==\neth2",
        "$ cd $P\n$ grep -r . gids gid_attrs\ngids/3:$GID\ngid_attrs/types/3:RoCE v2\ngid_attrs/ndevs/3:eth2",
    ] {
        let text = form.replace("$GID", "0000:0000:0000:0000:0000:ffff:c000:0204");
        let text = text.replace("cat $P/gids/$i", "cat gids/$i").replace("$P", "/sys/class/infiniband/mlx5_1/ports/2");
        assert_eq!(ports(&text), expected, "{text}");
    }
}

#[test]
fn a_path_of_sysfs_names_any_device() {
    let text = "P/gids/3:0000:0000:0000:0000:0000:ffff:c000:0204\nP/gid_attrs/types/3:RoCE v2\nP/state:1: DOWN\n";
    assert_eq!(summary(&text.replace("P/", "/sys/class/infiniband/mynic/ports/1/")), ["mynic Ethernet Down 3:roce-v2"]);
}

#[test]
fn gid_lines_with_no_device_start_a_new_one_where_the_index_does() {
    let grep = |parts: &[&str]| -> String {
        MLX5.split_inclusive('\n').filter(|line| parts.iter().any(|part| line.contains(part))).collect()
    };
    let tables = [" Ethernet Active 0:roce-v1 1:roce-v2 2:roce-v1 4:roce-v2", " Ethernet Active 0:roce-v1 1:roce-v2"];
    assert_eq!(summary(&grep(&["GID["])), [format!("(device 1){}", tables[0]), format!("(device 2){}", tables[1])]);
    assert_eq!(notes(grep(&["GID["])), [(Note::NoDeviceName, 1), (Note::NoDeviceName, 5)]);
    assert_eq!(summary(&grep(&["GID[", "hca_id"])), [format!("mlx5_0{}", tables[0]), format!("mlx5_1{}", tables[1])]);
}

#[test]
fn the_programs_that_describe_ports_are_read() {
    let ibstat = "CA 'mlx5_0'\n\tCA type: MT4129\n\tNumber of ports: 1\n\tNode GUID: 0x02005efffe005330\n\tPort 1:\n\
        \t\tState: Active\n\t\tPhysical state: LinkUp\n\t\tRate: 400\n\t\tBase lid: 42\n\t\tSM lid: 1\n\
        \t\tPort GUID: 0x02005efffe005330\n\t\tLink layer: InfiniBand\n";
    let ibstatus = "Infiniband device 'mlx5_0' port 1 status:\n\tdefault gid:\t fe80:0000:0000:0000:0200:5eff:fe00:5330\n\
        \tbase lid:\t 0x2a\n\tsm lid:\t\t 0x1\n\tstate:\t\t 4: ACTIVE\n\tphys state:\t 5: LinkUp\n\
        \trate:\t\t 400 Gb/sec (4X NDR)\n\tlink_layer:\t InfiniBand\n";
    let mut expected = ports(INFINIBAND);
    expected[0].mtu = None;
    assert_eq!((ports(ibstat), notes(ibstat)), (expected.clone(), vec![]));
    expected[0].node_guid = None;
    assert_eq!((ports(ibstatus), notes(ibstatus)), (expected, vec![]));
    assert_eq!(ports(format!("$ ibstat | grep State\nState: Down\nState: Active\n{SHOW_GIDS}")), ports(SHOW_GIDS));
    assert_eq!(ports(&RXE.replace("ACTIVE (4)", "DOWN")[RXE.find("\tstate:").unwrap()..])[0].state, PortState::Down);
    // On RoCE, the default GID is only the first of several.
    assert_eq!(notes(ibstatus.replace("InfiniBand", "Ethernet")), [(Note::Partial, 2)]);

    let states = |more: &str| ports(format!("{SHOW_GIDS}{more}")).iter().map(|port| port.state).collect::<Vec<_>>();
    let (up, down) = (PortState::Active, PortState::Down);
    let rdma_link = "link mlx5_0/1 state DOWN physical_state DISABLED netdev ens1f0np0\n\
        link mlx5_2/1 subnet_prefix fe80:0000:0000:0000 lid 0 sm_lid 0 lmc 0 state INIT physical_state LINK_UP\n";
    assert_eq!(
        (states(rdma_link), notes(format!("{SHOW_GIDS}{rdma_link}"))),
        (vec![down, PortState::Init, up], vec![])
    );
    let ibdev2netdev = "mlx5_2 port 1 ==> ib0 (Down)\n\
        0000:3b:00.0 mlx5_bond_0 (MT4119 - MCX556A) CX556A fw 16.35.2000 port 1 (DOWN  ) ==> bond0 (Down)\n";
    assert_eq!(states(ibdev2netdev), [up, up, down]);
}

#[test]
fn a_link_layer_that_is_not_printed_shows_in_the_rows() {
    for (row, link_layer) in [
        ("irdma0 1 0 0200:5e00:5301:0000:0000:0000:0000:0000 v1", LinkLayer::Iwarp),
        ("rdmap0s6 1 0 fe80:0000:0000:0000:0200:5eff:fe00:5301 v1", LinkLayer::Efa),
        ("mlx4_0 1 0 fe80:0000:0000:0000:0200:5eff:fe00:5301 IB/RoCE v1 eth0", LinkLayer::Ethernet),
        ("hca_id: mlx4_0\nGID[  0]: fe80:0000:0000:0000:0200:5eff:fe00:5301, RoCE v1", LinkLayer::Ethernet),
        ("hca_id: rdmap0s6\ntransport: unspecified (4)\nport: 1\nlink_layer: Unspecified", LinkLayer::Efa),
        ("rdma_en3:\nGID[0] = fe80::200:5eff:fe00:5301 <- no IPv4", LinkLayer::Thunderbolt),
    ] {
        assert_eq!(ports(row)[0].link_layer, link_layer, "{row}");
    }
}

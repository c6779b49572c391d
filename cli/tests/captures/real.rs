//! The captures as they were recorded.

use verbcore_cli::capture::Code;

use crate::support::{check, file, folder, frames, read, snapped};

fn clean_names() -> Vec<String> {
    let names = folder().read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let names = names.filter_map(|name| Some(name.strip_suffix(".pcap")?.to_owned()));
    let names: Vec<_> = names.filter(|name| name != "v4-rc-naks" && name != "v4-cm-reject").collect();
    assert!(names.len() >= 13, "{names:?}");
    names
}

#[test]
fn a_clean_capture_has_no_fault_and_no_note() {
    for name in clean_names() {
        read(&file(&name)).assert_clean(frames(&name).len(), &[]);
    }
}

#[test]
fn a_capture_may_start_and_end_anywhere() {
    for frames in clean_names().iter().map(|name| frames(name)) {
        for cut in 0..frames.len() {
            check(&frames[cut..]).assert_clean(frames.len() - cut, &[]);
            check(&frames[..cut]).assert_clean(cut, &[]);
        }
    }
}

#[test]
fn no_snap_length_makes_a_fault() {
    for (name, mut frames) in clean_names().into_iter().map(|name| (name.clone(), frames(&name))) {
        for udp_checksum in [0, 1] {
            frames.iter_mut().for_each(|frame| frame.envelope.udp_checksum = udp_checksum);
            for snaplen in (20..130).chain([256, 1024]) {
                let explained = snapped(&frames, snaplen);
                let is_cut = frames.iter().any(|frame| frame.ethernet().len() > snaplen as usize);
                let is_said = explained.notes().contains(&"snap-length");
                assert!(explained.findings.is_empty() && is_said == is_cut, "{name} at {snaplen}: {explained:#?}");
            }
        }
    }
}

#[test]
fn the_naks_and_their_resends_are_named() {
    use Code::{Nak, Retransmission, Rnr};
    let explained = read(&file("v4-rc-naks"));
    let resends = [(Retransmission, 3), (Rnr, 8), (Nak, 9), (Retransmission, 15)];
    assert_eq!(explained.faults(), [&[(Nak, 2)], &resends[..], &[(Nak, 18)]].concat());
    for (index, words) in [(0, "PSN 16777210: NAK 0x60, sequence"), (2, "640µs"), (5, "invalid request")] {
        assert!(explained.findings[index].message.contains(words), "{explained:#?}");
    }
}

#[test]
fn a_rejection_has_its_reason() {
    read(&file("v4-cm-reject")).assert_only(Code::Rejected, 2, "nobody listens on that port");
}

#[test]
fn each_flow_is_summarised() {
    let flows = serde_json::to_value(read(&file("v4-rc-write")).summary.flows).unwrap();
    let expected = serde_json::json!({
        "source": "192.0.2.3", "destination": "192.0.2.2", "qpn": 0x14, "transport": "RC", "mtu": 1024,
        "first_frame": 1, "last_frame": 15, "packets": 15, "faults": 0, "bytes": 5 * 2501, "sends": 0, "writes": 5,
        "reads": 0, "read_responses": 0, "atomics": 0, "acks": 0, "naks": 0, "rnr_naks": 0, "cnps": 0, "retransmits": 0,
    });
    assert_eq!((&flows[0], &flows[1]["acks"], flows.get(2)), (&expected, &5.into(), None));
}

//! No capture makes a table grow without end.

use pcap_file::DataLink;
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::interface_description::InterfaceDescriptionBlock;
use verbcore_cli::capture::Code;

use crate::support::{check, frames, read};

#[test]
fn flows_and_findings_beyond_their_limits_are_counted() {
    let mut frames = vec![frames("v4-rc-send").swap_remove(3); 20_000];
    for (frame, qpn) in frames.iter_mut().zip(1000u32..) {
        frame.bytes[4..8].copy_from_slice(&qpn.to_be_bytes());
    }
    let explained = check(&frames);
    let summary = &explained.summary;
    assert_eq!((summary.faults[&Code::BadIcrc], explained.findings.len()), (20_000, 100));
    assert_eq!((summary.flows.len(), summary.notes[0].code, summary.notes[0].count), (16_384, "too-many-flows", 3616));
}

#[test]
fn endless_interfaces_end_the_file() {
    let mut writer = PcapNgWriter::new(Vec::new()).unwrap();
    for _ in 0..60_000 {
        let interface = InterfaceDescriptionBlock { linktype: DataLink::RAW, snaplen: 0, options: vec![] };
        writer.write_pcapng_block(interface).unwrap();
    }
    read(&writer.into_inner()).assert_clean(0, &["damaged-file"]);
}

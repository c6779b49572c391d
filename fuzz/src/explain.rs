//! `verbcore explain`, on any file. A wrong ICRC does not stop its other checks, so none is repaired.

use verbcore_cli::capture::{Settings, explain};

use crate::Corpus;

const CAPTURES: [&[u8]; 7] = [
    include_bytes!("../../core/tests/captures/v4-cm-reject.pcap"),
    include_bytes!("../../core/tests/captures/v4-cm-rping.pcap"),
    include_bytes!("../../core/tests/captures/v4-cm-sidr-udaddy.pcap"),
    include_bytes!("../../core/tests/captures/v4-rc-naks.pcap"),
    include_bytes!("../../core/tests/captures/v4-rc-read.pcap"),
    include_bytes!("../../core/tests/captures/v6-rc-fetch-add.pcap"),
    include_bytes!("../../core/tests/captures/v6-rc-write.pcap"),
];
const LIMIT: u64 = 3;

pub fn check(bytes: &[u8]) {
    let mut findings = Vec::new();
    let outcome = explain(bytes, &Settings { ports: Vec::new(), limit: LIMIT }, |finding| {
        findings.push(finding);
        Ok(())
    });
    let Ok(summary) = outcome else { return assert!(findings.is_empty(), "only a file's header can be refused") };
    assert!(findings.is_sorted_by_key(|finding| finding.frame));
    for finding in &findings {
        assert!((1..=summary.frames).contains(&finding.frame), "{finding:?}");
        assert!(!finding.message.contains(char::is_control), "{finding:?}");
    }
    assert_eq!(findings.len() as u64, summary.faults.values().map(|count| LIMIT.min(*count)).sum::<u64>());
    assert!(summary.flows.iter().map(|flow| flow.packets).sum::<u64>() <= summary.packets);
    serde_json::to_string(&summary).expect("plain data");
}

/// The same frames as pcapng, each on one of two interfaces.
fn as_pcapng(pcap: &[u8]) -> Vec<u8> {
    let block = |kind: u32, words: &[u32], data: &[u8]| {
        let length = (12 + 4 * words.len() + data.len().next_multiple_of(4)) as u32;
        let mut bytes: Vec<_> = [kind, length].iter().chain(words).flat_map(|word| word.to_le_bytes()).collect();
        bytes.extend(data);
        bytes.resize(length as usize - 4, 0);
        bytes.extend(length.to_le_bytes());
        bytes
    };
    let mut blocks =
        vec![block(0x0a0d_0d0a, &[0x1a2b_3c4d, 1, !0, !0], &[]), block(1, &[1, 0], &[]), block(1, &[1, 0], &[])];
    let mut records = &pcap[24..];
    while let Some(([.., a, b, c, d], rest)) = records.split_first_chunk::<16>() {
        let length = u32::from_le_bytes([*a, *b, *c, *d]);
        let (frame, rest) = rest.split_at(length as usize);
        blocks.push(block(6, &[blocks.len() as u32 % 2, 0, 0, length, length], frame));
        records = rest;
    }
    blocks.concat()
}

pub fn corpus() -> Corpus {
    CAPTURES.iter().map(|capture| capture.to_vec()).chain([as_pcapng(CAPTURES[1])]).collect()
}

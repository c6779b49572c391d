//! The capture file, read back by another crate's parser.

use std::fs::{self, File};
use std::net::UdpSocket;
use std::path::Path;

use pcap_file::pcap::PcapReader;
use verbcore::{Context, Error, Options, Transport};
use verbcore_core::wire::{Datagram, Envelope, Packet, WireError, portable_crc32};

use crate::support::{IPV6, Side, eventually, ipv4, options, pattern, rc_pair};

fn capturing(mut options: Options, path: &Path) -> Options {
    options.pcap = Some(path.into());
    options
}

fn records(path: &Path) -> Vec<Vec<u8>> {
    let mut reader = PcapReader::new(File::open(path).unwrap()).unwrap();
    std::iter::from_fn(|| Some(reader.next_packet()?.unwrap().data().to_vec())).collect()
}

/// The payloads, without repeats, of a file whose every packet must be sound.
fn payloads(path: &Path) -> Vec<u8> {
    let mut seen = Vec::new();
    for record in records(path) {
        let datagram = Datagram::parse(&record).unwrap();
        datagram.verify(portable_crc32).unwrap();
        assert!([datagram.envelope.source_port, datagram.envelope.destination_port].contains(&4791));
        let payload = Packet::parse(datagram.payload).unwrap().payload.to_vec();
        if !seen.contains(&payload) {
            seen.push(payload);
        }
    }
    seen.concat()
}

#[test]
fn it_holds_both_directions_with_valid_icrcs() {
    for (address, batching) in [(ipv4(), true), (ipv4(), false), (IPV6, true), (IPV6, false)] {
        let (folder, mut options) = (tempfile::tempdir().unwrap(), options(address));
        options.batching = batching;
        // The first pair may get port 4791, and the second cannot.
        let paths = ["first.pcap", "second.pcap"].map(|name| folder.path().join(name));
        let pairs = paths.each_ref().map(|path| rc_pair(&capturing(options.clone(), path), &options));
        for ((mut a, mut b), path) in pairs.into_iter().zip(&paths) {
            a.write_to(&b, 1, 20_001);
            a.read_from(&mut b, 2, 20_001);
            drop(a);
            assert!(payloads(path) == [pattern(1, 20_001), pattern(2, 20_001)].concat(), "{address}, {path:?}");
        }
    }
}

#[test]
fn it_is_whole_while_the_device_is_open_and_keeps_a_wrong_icrc_wrong() {
    let (folder, address) = (tempfile::tempdir().unwrap(), ipv4());
    let path = folder.path().join("packets.pcap");
    fs::write(&path, [0xff; 9000]).unwrap();
    let side = Side::open(&capturing(options(address), &path), Transport::Rc);
    assert!(records(&path).is_empty());

    UdpSocket::bind((address, 0)).unwrap().send_to(&pattern(1, 64), side.address()).unwrap();
    eventually("the datagram comes", || side.counters().packets_received == 1);
    let [record] = &records(&path)[..] else { panic!("not one record") };
    let datagram = Datagram::parse(record).unwrap();
    assert_eq!((datagram.payload, datagram.verify(portable_crc32)), (&pattern(1, 64)[..], Err(WireError::BadIcrc)));
}

#[test]
fn it_shows_the_id_and_the_flag_that_the_socket_hid() {
    let (folder, address) = (tempfile::tempdir().unwrap(), ipv4());
    let path = folder.path().join("packets.pcap");
    let side = Side::open(&capturing(options(address), &path), Transport::Rc);
    let socket = UdpSocket::bind((address, 0)).unwrap();
    let mut envelope = Envelope::new(address.into(), address.into());
    (envelope.source_port, envelope.destination_port) = (socket.local_addr().unwrap().port(), side.address().port());
    (envelope.ipv4_id, envelope.dont_fragment) = (0x1234, false);
    let mut packet = [0; 64];
    envelope.seal(portable_crc32, &mut packet).unwrap();

    socket.send_to(&packet, side.address()).unwrap();
    eventually("the datagram comes", || side.counters().packets_received == 1);
    let [record] = &records(&path)[..] else { panic!("not one record") };
    let datagram = Datagram::parse(record).unwrap();
    assert_eq!((datagram.verify(portable_crc32), datagram.envelope.dont_fragment), (Ok(0x1234), false));
}

#[test]
fn a_connection_sends_with_the_traffic_class_of_its_options() {
    for via in crate::connection::WAYS {
        let folder = tempfile::tempdir().unwrap();
        let mut options = capturing(crate::connection::meeting(via), &folder.path().join("job.pcap"));
        options.connect.traffic_class = 0x68;
        let (a, b) = crate::connection::pair(&options);
        for (from, to) in [(&a, &b), (&b, &a)] {
            from.send(b"marked").and_then(|()| to.receive()).unwrap();
        }
        drop((a, b));
        let files = fs::read_dir(folder.path()).unwrap().map(|entry| records(&entry.unwrap().path()));
        let marked = files.flatten().filter(|record| record.windows(6).any(|bytes| bytes == b"marked"));
        // Each side's file has the one that it sent. A socket does not tell the class of what it receives.
        assert!(marked.filter(|record| record[1] & 0xfc == 0x68).count() >= 2, "{via:?}");
    }
}

#[test]
fn two_contexts_given_one_name_get_a_file_each() {
    let folder = tempfile::tempdir().unwrap();
    let options = capturing(options(ipv4()), &folder.path().join("job.pcap"));
    let (mut a, b) = rc_pair(&options, &options);
    a.write_to(&b, 1, 5000);
    drop((a, b));
    for name in ["job.pcap".into(), format!("job.{}-1.pcap", std::process::id())] {
        assert!(payloads(&folder.path().join(name)) == pattern(1, 5000));
    }
}

#[test]
fn a_path_that_cannot_be_written_is_named() {
    let folder = tempfile::tempdir().unwrap();
    for path in [folder.path().join("absent/packets.pcap"), folder.path().into()] {
        let error = Context::open(&capturing(options(ipv4()), &path)).unwrap_err();
        assert!(matches!(error, Error::Io { .. }));
        assert!(error.to_string().starts_with(&format!("cannot write the capture file {path:?}")), "{error}");
    }
}

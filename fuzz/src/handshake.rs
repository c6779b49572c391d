//! The handshake's messages. Every parser gets the whole input.

use verbcore_core::connect::{
    ConnectOptions, Endpoint, FrameHeader, FrameKind, Hello, Proof, Role, emit_ports, establish, negotiate, parse_ports,
};
use verbcore_core::gid::{Family, Filter, rank};
use verbcore_core::qp::QpState;
use verbcore_core::types::{PortNumber, Psn, Transport};
use verbcore_core::verbs::{Qp, QpSpec};
use verbcore_sim::{Host, HostConfig, Simulator, Violation};

use crate::Corpus;
use crate::gid_policy::{self, Port};

pub fn check(bytes: &[u8]) {
    check_hello(bytes);
    if let Some((start, Ok(header))) = bytes.first_chunk().map(|start| (start, FrameHeader::parse(*start))) {
        assert!(header.body_length() <= FrameHeader::MAX_BODY && header.to_bytes() == *start);
    }
    if let Ok(offer) = Endpoint::parse(bytes) {
        assert_eq!(offer.to_bytes(), bytes[..Endpoint::LENGTH]);
        check_offer(&offer).unwrap_or_else(|violation| panic!("{violation}"));
    }
    if let Some(ports) = read_ports(bytes) {
        assert_eq!(read_ports(&write_ports(&ports)).as_ref(), Some(&ports));
        if let Ok(ranking) = rank(&ports, Some(&ports), &Filter::default()) {
            assert!(ranking.best().peer.is_some_and(|peer| peer.port < ports.len()));
        }
    }
}

/// How a stream is cut into reads must not matter, and a proof must depend on its key and its role.
fn check_hello(bytes: &[u8]) {
    let whole = Hello::parse(bytes);
    for length in 0..bytes.len().min(Hello::LENGTH + 1) {
        let partial = Hello::parse(&bytes[..length]);
        assert!(partial == Ok(None) || partial == whole);
    }
    let Ok(Some(hello)) = whole else { return };
    let (sent, key) = bytes.split_at(Hello::LENGTH);
    assert_eq!(hello.as_bytes(), sent);
    let proof = |key: &[u8], role| Proof::new(key, role, &hello, &Hello::new([1; 16]));
    assert!(proof(key, Role::Caller).check(&proof(key, Role::Listener)).is_err());
    assert!(proof(key, Role::Caller).check(&proof(&[key, &[0]].concat(), Role::Caller)).is_err());
}

fn local_end(sim: &mut Simulator, transport: Transport, family: Family) -> Result<(Host, Qp, Endpoint), Violation> {
    let host = sim.add_host(&HostConfig::default())?;
    let device = sim.device(host);
    let (pd, cq) = (device.create_pd()?, device.create_cq(2)?);
    let qp = device.create_qp(&QpSpec::new(transport, pd, cq, 1))?;
    let options = ConnectOptions::default();
    Ok((host, qp, Endpoint::describe(device, qp, PortNumber::FIRST, host.gid(family), Psn::new(1), &options)?))
}

/// Both sides must agree, and a device must connect to any offer or refuse it.
fn check_offer(offer: &Endpoint) -> Result<(), Violation> {
    let mut sim = Simulator::new(0);
    let (host, qp, local) = local_end(&mut sim, offer.transport, Family::of(offer.source.gid))?;
    let (here, there) = (negotiate(&local, offer), negotiate(offer, &local));
    assert_eq!(
        here.map(|agreed| (agreed.mtu, agreed.max_rd_atomic, agreed.max_dest_rd_atomic)),
        there.map(|agreed| (agreed.mtu, agreed.max_dest_rd_atomic, agreed.max_rd_atomic)),
    );
    let connected = here.and_then(|agreed| establish(sim.device(host), qp, &agreed, &ConnectOptions::default()));
    assert_eq!(connected.is_ok(), sim.device(host).query_qp(qp)?.state == QpState::Rts);
    Ok(())
}

fn read_ports(bytes: &[u8]) -> Option<Vec<Port>> {
    let mut ports = Vec::new();
    parse_ports(bytes, Vec::push, |port| ports.push(port)).ok().map(|()| ports)
}

fn write_ports(ports: &[Port]) -> Vec<u8> {
    let mut bytes = Vec::new();
    emit_ports(ports, |piece| bytes.extend_from_slice(piece));
    bytes
}

pub fn corpus() -> Corpus {
    let mut corpus = vec![[&Hello::new([7; 16]).as_bytes()[..], b"key"].concat()];
    corpus.extend(FrameHeader::new(FrameKind::Message, 1000).map(|header| header.to_bytes().to_vec()));
    for (transport, family) in [(Transport::Rc, Family::Ipv4), (Transport::Uc, Family::Ipv6)] {
        let (.., offer) = local_end(&mut Simulator::new(1), transport, family).expect("a device with room");
        corpus.push(offer.to_bytes().to_vec());
    }
    let tables = gid_policy::corpus().into_iter().take(4);
    corpus.extend(tables.map(|bytes| write_ports(&gid_policy::host(&mut arbitrary::Unstructured::new(&bytes)))));
    corpus
}

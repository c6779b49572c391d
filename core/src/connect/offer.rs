//! The bodies in which the two sides describe their queue pairs.

use super::handshake::HandshakeError;
use super::ports::{VERSIONS, code, emit_name, parse_name, value};
use super::{Agreement, Endpoint, negotiate};
use crate::gid::{Filter, GidError, Pair, PortTable, rank};
use crate::types::{Gid, GidEntry, GidSlot, Name, PortNumber};
use crate::wire::Reader;

/// The body of a [`Step::Offer`](super::Step::Offer), and the end of an [`Answer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Offer<'a> {
    /// What will run on the queue pair, in at most 255 bytes. Plain verbs have none.
    pub terms: &'a [u8],
    /// The sender's queue pair.
    pub endpoint: Endpoint,
    /// Its device's [`fixed_ipv4_id`](crate::verbs::Capabilities::fixed_ipv4_id).
    pub fixed_ipv4_id: bool,
}

const FIXED_IPV4_ID: u8 = 1;

impl<'a> Offer<'a> {
    /// An offer with these terms.
    pub const fn new(endpoint: Endpoint, terms: &'a [u8], fixed_ipv4_id: bool) -> Self {
        Self { terms, endpoint, fixed_ipv4_id }
    }

    /// As [`negotiate`], for the side that has received this offer and made one for `local`.
    pub fn negotiate(&self, local: &Endpoint) -> crate::verbs::Result<Agreement> {
        Ok(Agreement { peer_fixes_ipv4_id: self.fixed_ipv4_id, ..negotiate(local, &self.endpoint)? })
    }

    /// Passes its bytes to `put`, in pieces.
    pub fn emit(&self, mut put: impl FnMut(&[u8])) {
        let length = u8::try_from(self.terms.len()).unwrap_or(u8::MAX);
        put(&[length]);
        put(&self.terms[..length.into()]);
        put(&[if self.fixed_ipv4_id { FIXED_IPV4_ID } else { 0 }]);
        put(&self.endpoint.to_bytes());
    }

    /// It ignores what follows.
    pub fn parse(body: &'a [u8]) -> Result<Self, HandshakeError> {
        let parts = body.split_first().and_then(|(length, rest)| rest.split_at_checked((*length).into()));
        let Some((terms, [flags, endpoint @ ..])) = parts else { return Err(HandshakeError::Malformed) };
        Ok(Self::new(Endpoint::parse(endpoint)?, terms, flags & FIXED_IPV4_ID != 0))
    }
}

/// One end of a pair of GIDs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Source {
    /// The device that has the port.
    pub device: Name,
    /// The port.
    pub port: PortNumber,
    /// The entry of its GID table.
    pub slot: GidSlot,
}

impl Source {
    /// An entry of this port's table.
    pub fn of<G>(port: &PortTable<G>, slot: GidSlot) -> Self {
        Self { device: port.device.clone(), port: port.number, slot }
    }
}

/// The listener's choice for a [`Step::Call`](super::Step::Call): the pair, and the caller's end of it.
///
/// It passes over `failed` [attempts](crate::gid::Ranking::attempts), and starts again after the last. Only the
/// listener ranks, so two versions of the policy cannot disagree.
pub fn choose_pair<G: AsRef<[GidEntry]>>(
    listener: &[PortTable<G>],
    caller: &[PortTable<G>],
    failed: u8,
) -> Result<(Pair, Source), GidError> {
    let filter = Filter::default();
    let ranking = rank(listener, Some(caller), &filter)?;
    let count = ranking.attempts().take(usize::from(failed) + 1).count();
    let pair = ranking.attempts().nth(usize::from(failed) % count).unwrap_or(ranking.best());
    let end = pair.peer.expect("the ranking was given a peer");
    Ok((pair, Source::of(&caller[end.port], end.slot)))
}

/// The body of a [`Step::Answer`](super::Step::Answer).
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Answer<'a> {
    /// Where the caller is to send from.
    pub source: Source,
    /// The listener's queue pair.
    pub offer: Offer<'a>,
}

impl<'a> Answer<'a> {
    /// `source` comes from [`choose_pair`].
    pub const fn new(source: Source, offer: Offer<'a>) -> Self {
        Self { source, offer }
    }

    /// Passes its bytes to `put`, in pieces.
    pub fn emit(&self, mut put: impl FnMut(&[u8])) {
        emit_name(Some(&self.source.device), &mut put);
        put(&[self.source.port.0, self.source.slot.index, code(&VERSIONS, self.source.slot.version)]);
        put(&self.source.slot.gid.octets());
        self.offer.emit(put);
    }

    /// It ignores what follows.
    pub fn parse(body: &'a [u8]) -> Result<Self, HandshakeError> {
        let mut reader = Reader(body);
        let device = parse_name(&mut reader)?.unwrap_or_default();
        let [port, index, version] = reader.take()?;
        let slot = GidSlot { index, gid: Gid::new(reader.take()?), version: value(&VERSIONS, version) };
        let source = Source { device, port: PortNumber(port), slot };
        Ok(Self { source, offer: Offer::parse(reader.0)? })
    }
}

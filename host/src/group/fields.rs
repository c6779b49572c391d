//! The bytes in which ranks tell each other a list of fields.

use crate::words::printable;

pub(super) fn pack(fields: &[Vec<u8>]) -> Vec<u8> {
    fields
        .iter()
        .flat_map(|field| (field.len() as u32).to_be_bytes().into_iter().chain(field.iter().copied()))
        .collect()
}

pub(super) fn unpack(mut bytes: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let (length, rest) = bytes.split_first_chunk()?;
        let (field, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        fields.push(field.to_vec());
        bytes = rest;
    }
    Some(fields)
}

/// A field that holds either some bytes or the words of a failure.
pub(super) type Verdict = Result<Vec<u8>, String>;

pub(super) fn verdict_to_bytes(verdict: Result<Vec<u8>, impl ToString>) -> Vec<u8> {
    verdict.map_or_else(|words| [&[1], words.to_string().as_bytes()].concat(), |bytes| [&[0], &bytes[..]].concat())
}

pub(super) fn parse_verdict(field: &[u8]) -> Verdict {
    match field {
        [0, bytes @ ..] => Ok(bytes.into()),
        _ => Err(printable(field.get(1..).unwrap_or_default())),
    }
}

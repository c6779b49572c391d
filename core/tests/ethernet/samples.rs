//! Frames between Linux as host 1 and the link as host 9. Linux sent the questions, and accepted
//! the answers.

pub const ARP_REQUEST: &str =
    "ffffffffffff 020000000001 0806 0001080006040001 020000000001 c0000201 000000000000 c0000209";
pub const ARP_REPLY: &str =
    "020000000001 020000000009 0806 0001080006040002 020000000009 c0000209 020000000001 c0000201
    000000000000000000000000000000000000";
pub const SOLICITATION: &str = "3333ff000009 020000000001 86dd 6000000000203aff 20010db8000000000000000000000001
    ff0200000000000000000001ff000009 87001c1900000000 20010db8000000000000000000000009 0101020000000001";
pub const ADVERTISEMENT: &str = "020000000001 020000000009 86dd 6000000000203aff 20010db8000000000000000000000009
    20010db8000000000000000000000001 88008a5c60000000 20010db8000000000000000000000009 0201020000000009";
/// It asks whether 2001:db8::9 is taken, with a nonce option.
pub const PROBE: &str = "3333ff000009 020000000001 86dd 6000000000203aff 00000000000000000000000000000000
    ff0200000000000000000001ff000009 8700074f00000000 20010db8000000000000000000000009 0e0132302189e3cb";
pub const DEFENCE: &str = "333300000001 020000000009 86dd 6000000000203aff 20010db8000000000000000000000009
    ff020000000000000000000000000001 8800f91220000000 20010db8000000000000000000000009 0201020000000009";

pub fn hex(text: &str) -> Vec<u8> {
    let digits: String = text.split_whitespace().collect();
    (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap()).collect()
}

/// A sample with other bytes at one place.
pub fn edited(sample: &str, at: usize, bytes: &[u8]) -> Vec<u8> {
    let mut frame = hex(sample);
    frame[at..][..bytes.len()].copy_from_slice(bytes);
    frame
}

/// Makes the length and the checksum of an ICMPv6 frame right again.
pub fn resealed(mut frame: Vec<u8>) -> Vec<u8> {
    let length = frame.len() as u16 - 54;
    frame[18..20].copy_from_slice(&length.to_be_bytes());
    frame[56..58].fill(0);
    let words = frame[22..].chunks(2).map(|pair| u64::from(pair[0]) << 8 | u64::from(*pair.get(1).unwrap_or(&0)));
    let sum = (words.sum::<u64>() + 58 + u64::from(length)) % 0xffff;
    frame[56..58].copy_from_slice(&(!(sum as u16)).to_be_bytes());
    frame
}

pub fn tagged(frame: &[u8], control: u16) -> Vec<u8> {
    [&frame[..12], &[0x81, 0], &control.to_be_bytes(), &frame[12..]].concat()
}

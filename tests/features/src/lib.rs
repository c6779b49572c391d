//! What is left out of the core is absent from the capabilities and is refused, and the rest still conforms.

#![cfg(test)]

mod cable;
mod conformance;
mod peer;
mod refusals;

const CALLS: bool = cfg!(feature = "stream");
const LISTENS: bool = cfg!(any(feature = "rping", feature = "source"));
const READS: bool = cfg!(feature = "rping");
const IS_READ: bool = cfg!(feature = "source");
const HAS_UD: bool = CALLS || LISTENS;

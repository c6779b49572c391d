//! Writes each target's seed corpus into a folder of its name. The same code gives the same files.

use std::path::PathBuf;
use std::{fs, io};

use verbcore_fuzz::{channel, gid_policy, handshake, scripts, wire};

fn main() -> io::Result<()> {
    let root = PathBuf::from(std::env::args_os().nth(1).ok_or(io::Error::other("usage: write_corpus FOLDER"))?);
    let corpora = [
        ("qp_state", scripts::corpus(scripts::QP_STATE_SEEDS)),
        ("engine_pair", scripts::corpus(scripts::ENGINE_PAIR_SEEDS)),
        ("hostile_peer", scripts::corpus(scripts::HOSTILE_PEER_SEEDS)),
        ("wire", wire::corpus()),
        ("handshake", handshake::corpus()),
        ("channel", channel::corpus()),
        ("peer_table", verbcore_fuzz::peer_table::corpus()),
        ("cm", verbcore_fuzz::cm::corpus()),
        ("shm_ring", verbcore_fuzz::shm_ring::corpus()),
        ("gid_policy", gid_policy::corpus()),
        #[cfg(feature = "dumps")]
        ("dumps", verbcore_fuzz::dumps::corpus()),
        #[cfg(feature = "dumps")]
        ("explain", verbcore_fuzz::explain::corpus()),
    ];
    for (target, corpus) in corpora {
        let folder = root.join(target);
        fs::create_dir_all(&folder)?;
        corpus.iter().enumerate().try_for_each(|(index, bytes)| fs::write(folder.join(index.to_string()), bytes))?;
    }
    Ok(())
}

//! A child that drops the device leaves its parent's connection working.

#![allow(unsafe_code)]

use anyhow::{Result, ensure};
use verbcore::types::Transport;

use super::rig::{Family, Rig};

pub fn run() -> Result<()> {
    let mut rig = Rig::new(Family::V4)?;
    let (one, other) = rig.pair(Transport::Rc)?;
    rig.transfer(one, other, 1, 9000)?;
    // SAFETY: this program has one thread, so the child may do anything.
    let child = unsafe { libc::fork() };
    ensure!(child >= 0, "cannot fork");
    if child == 0 {
        drop(rig);
        std::process::exit(0);
    }
    // Pages that were shared with the child by mistake would come apart at this write.
    rig.transfer(one, other, 2, 9000)?;
    let mut status = -1;
    // SAFETY: the call writes one `int`.
    unsafe { libc::waitpid(child, &raw mut status, 0) };
    assert_eq!(status, 0);
    rig.transfer(other, one, 3, 9000)?;
    println!("fork: ok");
    Ok(())
}

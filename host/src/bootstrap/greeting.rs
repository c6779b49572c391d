//! The start of every stream: two hellos, and two proofs of the job's key.

use std::time::Duration;

use verbcore_core::connect::{Hello, Proof, Role};

use super::tcp::Stream;
use crate::time::Deadline;
use crate::{Result, os};

/// It never waits: a new stream has room for its few bytes.
pub(crate) struct Greeting {
    role: Role,
    ours: Hello,
    has_spoken: bool,
    theirs: Option<Hello>,
}

impl Greeting {
    pub fn new(role: Role) -> Result<Self> {
        Ok(Self { role, ours: Hello::new(os::random()?), has_spoken: false, theirs: None })
    }

    /// Returns whether the other side has proved itself. The stream may still be dialling.
    pub fn advance(&mut self, stream: &mut Stream, key: &[u8]) -> Result<bool> {
        if !stream.is_connected()? {
            return Ok(false);
        }
        if !std::mem::replace(&mut self.has_spoken, true) {
            say(stream, self.ours.as_bytes())?;
        }
        let Some(theirs) = self.theirs else {
            let filled = stream.fill(Hello::LENGTH);
            self.theirs = Hello::parse(&stream.received).map_err(|error| stream.refuse(error))?;
            let Some(theirs) = self.theirs else { return filled };
            stream.received.clear();
            if self.role == Role::Caller {
                say(stream, &Proof::new(key, Role::Caller, &self.ours, &theirs).0)?;
            }
            return self.advance(stream, key);
        };
        if !stream.fill(Proof::LENGTH)? {
            return Ok(false);
        }
        let proof = Proof(std::mem::take(&mut stream.received).try_into().unwrap_or_default());
        let verdict = match self.role {
            Role::Caller => proof.check(&Proof::new(key, Role::Listener, &self.ours, &theirs)),
            Role::Listener => {
                let proof_of = |role| Proof::new(key, role, &theirs, &self.ours);
                let verdict = proof.check(&proof_of(Role::Caller));
                // A stranger gets zeros, which tell it that its key is wrong and nothing about ours.
                say(stream, &verdict.map_or([0; Proof::LENGTH], |()| proof_of(Role::Listener).0))?;
                verdict
            }
        };
        verdict.map(|()| true).map_err(|error| stream.refuse(error))
    }
}

fn say(stream: &mut Stream, bytes: &[u8]) -> Result<()> {
    stream.write_by(bytes, Deadline::after(Duration::ZERO))
}

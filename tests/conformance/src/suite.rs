//! The three ways to run the checks.

use core::fmt;
use core::time::Duration;

use verbcore_core::verbs::Device;

use crate::ends::{Ends, FarEnd};
use crate::protocol::{Call, Session};
use crate::rig::Rig;
use crate::verdict::{Stop, Text};
use crate::{End, Host, Outcome, Report, Stream, StreamError, Summary, checks};

/// When a process runs its own checks. For the rest of the run it is the other's far end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// Before the other process.
    First,
    /// After it.
    Second,
}

/// Runs the checks. Each creates its own objects and destroys them, whatever its outcome.
///
/// Nothing else should use the devices meanwhile: the suite takes their events, and counts on their limits.
#[non_exhaustive]
pub struct Suite<'a> {
    /// How long to wait for what must happen: 5 s by default. An answer on the stream gets twice as long.
    pub patience: Duration,
    /// How long to watch for what must not happen: 20 ms by default.
    pub quiet: Duration,
    /// Runs only the checks whose names contain this. By default it is empty, so all run.
    pub only: &'a str,
    host: &'a mut dyn Host,
}

impl<'a> Suite<'a> {
    /// The default settings.
    pub fn new(host: &'a mut dyn Host) -> Self {
        Self { patience: Duration::from_secs(5), quiet: Duration::from_millis(20), only: "", host }
    }

    /// Puts both ends on one device, which must be able to reach itself.
    pub fn on_one_device(
        &mut self,
        device: &mut dyn Device,
        [near, far]: [&mut End; 2],
        report: &mut dyn FnMut(&Report<'_>),
    ) -> Summary {
        self.drive(device, near, FarEnd::Local(None, far), report).0
    }

    /// Puts each end on its own device. The first is the one under test: to test both, run again
    /// with the two swapped.
    pub fn on_two_devices(
        &mut self,
        (near_device, near): (&mut dyn Device, &mut End),
        (far_device, far): (&mut dyn Device, &mut End),
        report: &mut dyn FnMut(&Report<'_>),
    ) -> Summary {
        self.drive(near_device, near, FarEnd::Local(Some(far_device), far), report).0
    }

    /// Runs with another process, which makes the same call with the other turn. Each process
    /// reports on its own device.
    ///
    /// The other process may read and write `end`'s memory, and have packets sent to any address.
    pub fn with_peer(
        &mut self,
        device: &mut dyn Device,
        end: &mut End,
        stream: &mut dyn Stream,
        turn: Turn,
        report: &mut dyn FnMut(&Report<'_>),
    ) -> Result<Summary, StreamError> {
        self.session(device, stream).greet(turn)?;
        if turn == Turn::Second {
            self.serve(device, end, stream)?;
        }
        let (summary, broken) = self.drive(device, end, FarEnd::Remote(stream), report);
        broken.map_or(Ok(()), Err)?;
        self.session(device, stream).send(&Call::EndTurn)?;
        if turn == Turn::First {
            self.serve(device, end, stream)?;
        }
        Ok(summary)
    }

    fn session<'s>(&'s mut self, device: &'s mut dyn Device, stream: &'s mut dyn Stream) -> Session<'s> {
        Session { stream, host: self.host, device, patience: self.patience.saturating_mul(2) }
    }

    fn serve(&mut self, device: &mut dyn Device, end: &mut End, stream: &mut dyn Stream) -> Result<(), StreamError> {
        let mut session = self.session(device, stream);
        let mut answer_calls = || loop {
            let call = session.receive()?;
            if matches!(call, Call::EndTurn) {
                return Ok(());
            }
            let answer = end.answer(session.device, &call, session.host.now());
            session.send(&answer)?;
        };
        let outcome = answer_calls();
        // Objects remain only if the other process broke off, and then no check is left to fail.
        let _ = end.close(device);
        outcome
    }

    fn drive<'r>(
        &'r mut self,
        device: &'r mut dyn Device,
        near: &'r mut End,
        far: FarEnd<'r>,
        report: &mut dyn FnMut(&Report<'_>),
    ) -> (Summary, Option<StreamError>) {
        let (host, patience, quiet) = (&mut *self.host, self.patience, self.quiet);
        let mut ends = Ends { device, near, far, host, patience, quiet, broken: None };
        let mut summary = Summary::default();
        for (scope, check) in checks::all() {
            let name = Text::new(format_args!("{}/{}", scope.name(), check.name));
            if !name.as_str().contains(self.only) {
                continue;
            }
            let verdict = Rig::new(&mut ends, scope, check.needs).and_then(|mut rig| (check.run)(&mut rig));
            let verdict = match (verdict, ends.close()) {
                (Ok(()) | Err(Stop::NotSupported(_)), Err(stop)) => Err(stop.during(format_args!("cleaning up"))),
                (verdict, _) => verdict,
            };
            if ends.broken.is_some() {
                break;
            }
            let outcome = match &verdict {
                Ok(()) => Outcome::Passed,
                Err(Stop::Failed(why)) => Outcome::Failed(why.as_str()),
                Err(Stop::NotSupported(why)) => Outcome::NotSupported(why.as_str()),
            };
            summary.count(outcome);
            report(&Report { name: name.as_str(), outcome });
        }
        (summary, ends.broken)
    }
}

impl fmt::Debug for Suite<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { patience, quiet, only, .. } = self;
        f.debug_struct("Suite").field("patience", patience).field("quiet", quiet).field("only", only).finish()
    }
}

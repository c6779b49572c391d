//! Carries a call to either end, wherever that is.

use core::fmt;
use core::time::Duration;

use verbcore_core::verbs::Device;

use crate::protocol::{Answer, Call, Session};
use crate::verdict::Verdict;
use crate::{End, Host, Stream, StreamError};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    /// On the device under test, which checks may also call directly.
    Near,
    Far,
}

impl Side {
    pub const fn other(self) -> Self {
        match self {
            Self::Near => Self::Far,
            Self::Far => Self::Near,
        }
    }
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Near => "near end",
            Self::Far => "far end",
        })
    }
}

pub(crate) enum FarEnd<'a> {
    /// With no device of its own, it is on the near end's.
    Local(Option<&'a mut dyn Device>, &'a mut End),
    Remote(&'a mut dyn Stream),
}

pub(crate) struct Ends<'a> {
    pub device: &'a mut dyn Device,
    pub near: &'a mut End,
    pub far: FarEnd<'a>,
    pub host: &'a mut dyn Host,
    pub patience: Duration,
    pub quiet: Duration,
    /// Once the stream has failed, its bytes are out of step for good.
    pub broken: Option<StreamError>,
}

/// Makes a call, and takes the value out of the one kind of answer that fits it.
macro_rules! ask {
    ($ends:expr, $side:expr, $call:expr, $kind:ident) => {
        match $ends.call($side, &$call)? {
            $crate::protocol::Answer::$kind(value) => value,
            _ => return $ends.break_off($crate::StreamError::Malformed),
        }
    };
}
pub(crate) use ask;

impl Ends<'_> {
    pub fn call(&mut self, side: Side, call: &Call) -> Verdict<Answer> {
        let now = self.host.now();
        let answer = match (side, &mut self.far) {
            (Side::Near, _) => Ok(self.near.answer(self.device, call, now)),
            (Side::Far, FarEnd::Local(None, end)) => Ok(end.answer(self.device, call, now)),
            (Side::Far, FarEnd::Local(Some(device), end)) => Ok(end.answer(*device, call, now)),
            (Side::Far, FarEnd::Remote(stream)) => self.broken.map_or(Ok(()), Err).and_then(|()| {
                let patience = self.patience.saturating_mul(2);
                let mut session = Session { stream: *stream, host: self.host, device: self.device, patience };
                session.send(call).and_then(|()| session.receive())
            }),
        };
        match answer {
            Ok(Answer::Failed(why)) => fail!("{side}: {why}"),
            Ok(answer) => Ok(answer),
            Err(error) => self.break_off(error),
        }
    }

    /// Makes a call that returns nothing.
    pub fn tell(&mut self, side: Side, call: Call) -> Verdict {
        match self.call(side, &call)? {
            Answer::Done => Ok(()),
            _ => self.break_off(StreamError::Malformed),
        }
    }

    pub fn break_off<T>(&mut self, error: StreamError) -> Verdict<T> {
        self.broken = Some(error);
        fail!("{error}")
    }

    /// Keeps both devices going until `find` has something, or for `time`.
    pub fn watch<T>(
        &mut self,
        time: Duration,
        mut find: impl FnMut(&mut Self) -> Verdict<Option<T>>,
    ) -> Verdict<Option<T>> {
        let deadline = self.host.now() + time;
        // A pause of this whole process may use up the time, so the devices get some turns after it.
        let mut last_turns = 4;
        while last_turns > 0 {
            last_turns -= u8::from(self.host.now() >= deadline);
            self.tell(Side::Near, Call::Progress)?;
            self.tell(Side::Far, Call::Progress)?;
            if let Some(found) = find(self)? {
                return Ok(Some(found));
            }
            self.host.idle();
        }
        Ok(None)
    }

    pub fn close(&mut self) -> Verdict {
        self.tell(Side::Near, Call::Close).and(self.tell(Side::Far, Call::Close))
    }
}

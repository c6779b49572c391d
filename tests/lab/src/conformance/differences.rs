//! Where rxe in Linux 6.1 differs from what the suite expects.

use anyhow::{Result, ensure};
use verbcore_conformance::{Outcome, Report};

struct Difference {
    checks: &'static [&'static str],
    /// Part of the failure's text, so that another fault cannot hide behind a listed name.
    shows_as: &'static str,
    reason: &'static str,
}

const DIFFERENCES: &[Difference] = &[
    Difference {
        checks: &["rc/drain"],
        shows_as: "expected request 2 to complete, but nothing did",
        reason: "a send that was posted in SQD starts only at the next post, not on the return to RTS",
    },
    Difference {
        checks: &["rc/srq-last-receive"],
        shows_as: "none came",
        reason: "it raises no QP_LAST_WQE_REACHED event",
    },
    Difference { checks: &["rc/event-established"], shows_as: "none came", reason: "it raises no COMM_EST event" },
    Difference {
        checks: &["rc/deregister-under-send"],
        shows_as: "got LocalOperation",
        reason: "a send whose region has gone fails with LOC_QP_OP_ERR, not LOC_PROT_ERR",
    },
    Difference {
        checks: &["rc/silent-peer-seven-retries"],
        shows_as: "nothing did",
        reason: "it takes a retry_cnt of 7 as endless",
    },
    Difference {
        checks: &["rc/short-receive-sender"],
        shows_as: "got RemoteOperation",
        reason: "a SEND that is longer than its receive fails with REM_OP_ERR, not REM_INV_REQ_ERR",
    },
    Difference {
        checks: &["rc/short-receive-receiver", "uc/short-receive", "ud/short-receive"],
        shows_as: "got LocalOperation",
        reason: "a receive that is too short fails with LOC_QP_OP_ERR, not LOC_LEN_ERR",
    },
    Difference {
        checks: &[
            "rc/flush-receive-posted-in-error",
            "uc/flush-receive-posted-in-error",
            "ud/flush-receive-posted-in-error",
        ],
        shows_as: "nothing did",
        reason: "a receive that is posted in ERR is taken, but not flushed",
    },
];

/// Compares each report with the list.
#[derive(Default)]
pub struct Tally {
    ran: Vec<String>,
    surprises: Vec<String>,
}

impl Tally {
    pub fn add(&mut self, report: &Report<'_>) {
        let name = report.name;
        self.ran.push(name.into());
        match (report.outcome, DIFFERENCES.iter().find(|difference| difference.checks.contains(&name))) {
            (Outcome::Passed, None) => {}
            (Outcome::Failed(why), Some(known)) if why.contains(known.shows_as) => {
                println!("known          {name}: {}", known.reason);
            }
            (Outcome::Passed, Some(_)) => self.surprises.push(format!("{name} is listed as a difference, but passed")),
            _ => self.surprises.push(report.to_string()),
        }
    }

    pub fn verdict(mut self, only: &str) -> Result<()> {
        ensure!(!self.ran.is_empty(), "no check has `{only}` in its name");
        let listed = DIFFERENCES.iter().flat_map(|difference| difference.checks);
        for name in listed.filter(|name| name.contains(only) && !self.ran.iter().any(|ran| ran == *name)) {
            self.surprises.push(format!("{name} is listed as a difference, but is not a check"));
        }
        ensure!(self.surprises.is_empty(), "rxe did not do as listed:\n{}", self.surprises.join("\n"));
        Ok(())
    }
}

//! A rank's state machine: a hosted group's router, or a C team's.

use verbcore::group::Counts;
use verbcore::group::router::{GroupId, JobId, Loan, Mode, Network, Router, WORLD};
use verbcore_core::group::{Advance, Blocks, Fault, GroupError, Hop, Links, Neighbour, Request, Team};
use verbcore_core::types::Instant;
use verbcore_core::verbs::Completion;
use verbcore_group_tests::Case;

use super::world::{Setup, Site};

type Buffers = (Option<Vec<u8>>, Vec<u8>);

pub enum Machine {
    Hosted(Box<Router>),
    Team(Box<Team<Vec<Neighbour>, Vec<Hop>, Vec<u8>>>),
}

pub struct Started {
    pub case: Case,
    job: Option<JobId>,
    /// A team keeps neither.
    ends: [Vec<usize>; 2],
    buffers: Buffers,
    is_done: bool,
}

impl Machine {
    pub fn new(setup: &Setup, rank: usize, neighbours: Vec<Neighbour>) -> Self {
        if !setup.is_team {
            return Self::Hosted(Router::new(setup.shape(rank), neighbours, setup.scratch).unwrap().into());
        }
        let hops = vec![Hop::default(); neighbours.len()];
        Self::Team(Team::new(setup.shape(rank), neighbours, hops, vec![0; setup.scratch]).unwrap().into())
    }

    pub fn router(&mut self) -> &mut Router {
        if let Self::Hosted(router) = self { router } else { panic!("a team has no router") }
    }

    pub fn links(&mut self) -> &mut Links<Vec<Neighbour>> {
        match self {
            Self::Hosted(router) => router.links(),
            Self::Team(team) => &mut team.links,
        }
    }

    pub fn fault(&self) -> Option<Fault> {
        match self {
            Self::Hosted(router) => router.fault(),
            Self::Team(team) => team.links.fault(),
        }
    }

    pub fn is_closed(&self) -> bool {
        match self {
            Self::Hosted(router) => router.is_closed(),
            Self::Team(team) => team.links.is_closed(),
        }
    }

    pub fn leave(&mut self, site: &mut Site<'_>) {
        match self {
            Self::Hosted(router) => router.leave(site),
            Self::Team(team) => team.leave(site),
        }
    }

    pub fn time_out(&mut self, site: &mut Site<'_>) {
        match self {
            Self::Hosted(router) => router.time_out(site, WORLD),
            Self::Team(team) => team.time_out(site),
        }
    }

    pub fn handle(&mut self, site: &mut Site<'_>, device: usize, completion: &Completion) {
        match self {
            Self::Hosted(router) => router.handle(site, device, completion),
            Self::Team(team) => team.links.handle(site, device, completion),
        }
    }

    pub fn progress(&mut self, site: &mut Site<'_>, now: Instant) -> Option<Instant> {
        match self {
            Self::Hosted(router) => router.progress(site, now),
            Self::Team(team) => team.links.progress(site, now),
        }
    }

    pub fn take_new_link(&mut self) -> bool {
        if let Self::Hosted(router) = self { router.take_new_link() } else { false }
    }

    pub fn start(
        &mut self,
        site: &mut Site<'_>,
        caller: (GroupId, Mode),
        counts: [Vec<usize>; 2],
        (case, input, output): (Case, Option<Vec<u8>>, Vec<u8>),
    ) -> Result<Started, GroupError> {
        let (Case { operation, data_type, .. }, ends) = (case, counts.each_ref().map(|it| Blocks::ends(it).collect()));
        let mut started = Started { case, job: None, ends, buffers: (input, output), is_done: false };
        match self {
            Self::Hosted(router) => {
                let buffers = std::mem::take(&mut started.buffers);
                let loan = Loan::owning(buffers, |(input, output): &mut Buffers| (input.as_deref(), &mut output[..]));
                let counts = Counts { input: &counts[0], output: &counts[1] };
                started.job = Some(router.start(
                    site,
                    (caller.0, caller.1, Default::default()),
                    (operation, data_type, counts),
                    loan,
                )?);
            }
            Self::Team(team) => {
                let lengths = (started.buffers.0.as_ref().map(Vec::len), started.buffers.1.len());
                let blocks = Blocks { input: &started.ends[0], output: &started.ends[1] };
                team.start(site, &Request { operation, data_type, lengths, blocks })?;
            }
        }
        Ok(started)
    }

    /// Returns when to call again.
    pub fn advance(&mut self, site: &mut Site<'_>, current: Option<&mut Started>) -> Option<Instant> {
        let now = site.now();
        match self {
            Self::Hosted(router) => router.advance(site, now, false),
            Self::Team(team) => {
                let Started { ends: [input, output], buffers, is_done, .. } = current?;
                let advance = team.advance(site, Blocks { input, output }, buffers.0.as_deref(), &mut buffers.1);
                *is_done = advance == Ok(Advance::Done);
                (advance != Ok(Advance::Waiting)).then_some(now)
            }
        }
    }

    /// The output, if the call has ended.
    pub fn finish(&mut self, site: &mut Site<'_>, started: &mut Started) -> Result<Option<Vec<u8>>, GroupError> {
        match (self, started.job) {
            (Self::Hosted(router), Some(job)) => {
                Ok(router.is_done(job)?.then(|| router.remove(site, job).into_owner::<Buffers>().unwrap().1))
            }
            _ if started.is_done => Ok(Some(std::mem::take(&mut started.buffers.1))),
            (team, _) => team.links().check().map(|()| None),
        }
    }
}

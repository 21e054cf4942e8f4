// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One round of sending the profiles that wait. No part is sent again once the server has taken
//! it, and none that is refused holds up the others.

use super::{
    parts::{self, Part, SeriesLabels},
    pyroscope::{Cause, Refusal, Server, CONNECTIONS},
    store::Store,
};
use crate::{directory::Entry, output::Output};
use framewalk::Text;
use framewalk_profile::{format::pprof, profile::Profile};
use std::{
    collections::{BTreeSet, HashSet, VecDeque},
    fs::File,
    io,
    os::unix::fs::OpenOptionsExt,
    sync::Arc,
    thread,
};

/// The limit on a part's size stays between these. By default a tenant may send 2 MiB at once.
const LARGEST_PART: usize = 256 << 10;
const SMALLEST_PART: usize = 8 << 10;
/// A round ends once so many profiles have been rejected, with no part taken.
const MAX_REJECTED: usize = 2;

/// What has become of a profile.
enum Fate {
    Sent,
    /// The server may take its other parts later.
    Postponed(Refusal),
    /// Some of it will never be taken, unless the server is amiss and rejects them all.
    Rejected(Refusal),
    /// It will never be read, unless the disk is amiss and fails them all.
    Unreadable(Refusal),
    /// It is gone, or is no profile.
    Damaged(io::Error),
}

/// What the server has shown in this round.
#[derive(Default)]
pub struct Round {
    /// It has taken a part, and so is in order.
    pub has_taken: bool,
    /// Why a profile was postponed, if one was.
    pub postponement: Option<Refusal>,
    /// The series for which the tenant has no room.
    excess_series: HashSet<SeriesLabels>,
}

pub struct Courier {
    pub server: Server,
    store: Arc<Store>,
    /// The profiles that rounds leave out until [`Self::resume_postponed`].
    postponed: BTreeSet<Entry>,
    max_part: usize,
    /// The size of the largest part that the server has taken.
    largest_taken: usize,
}

impl Courier {
    pub fn new(server: Server, store: Arc<Store>) -> Self {
        Self {
            server,
            store,
            postponed: BTreeSet::new(),
            max_part: LARGEST_PART,
            largest_taken: 0,
        }
    }

    pub fn resume_postponed(&mut self) {
        self.postponed.clear();
    }

    /// Sends the newest profile, and then the others from the oldest on, since the server takes
    /// none that is older than an hour.
    pub fn deliver(&mut self, round: &mut Round) -> Result<(), Refusal> {
        let mut waiting = VecDeque::from(self.store.waiting());
        waiting.retain(|entry| !self.postponed.contains(entry));
        waiting.rotate_right(waiting.len().min(1));

        let (mut doubtful, mut rejected) = (Vec::new(), 0);
        for entry in waiting {
            match self.send_profile(entry, round)? {
                Fate::Sent => self.store.settle(entry, true),
                Fate::Damaged(error) => self.give_up(entry, &error.to_string()),
                Fate::Unreadable(refusal) => doubtful.push((entry, refusal)),
                Fate::Rejected(refusal) => {
                    doubtful.push((entry, refusal));
                    rejected += 1;
                }
                Fate::Postponed(refusal) => {
                    self.postponed.insert(entry);
                    round.postponement.get_or_insert(refusal);
                }
            }
            if round.has_taken {
                (doubtful.drain(..)).for_each(|(entry, refusal)| self.give_up(entry, &refusal.why));
            } else if rejected == MAX_REJECTED {
                break;
            }
        }
        // A limit that an overload has lowered recovers slowly.
        self.max_part = LARGEST_PART.min(self.max_part + self.max_part / 16);
        doubtful.pop().map_or(Ok(()), |(_, refusal)| Err(refusal))
    }

    fn give_up(&self, entry: Entry, why: &str) {
        let path = Text::from(self.store.path(entry).as_path());
        Output::new(false).note("warning", &format!("{path} will not be sent: {why}"));
        self.store.settle(entry, false);
    }

    fn read(&self, entry: Entry) -> io::Result<Profile> {
        let mut options = File::options();
        // A FIFO of that name would block.
        options.read(true).custom_flags(libc::O_NONBLOCK);
        options.open(self.store.path(entry)).and_then(pprof::read)
    }

    fn send_profile(&mut self, entry: Entry, round: &mut Round) -> Result<Fate, Refusal> {
        let profile = match self.read(entry) {
            Ok(profile) => profile,
            Err(error) => {
                let why = format!("a waiting profile cannot be read: {error}");
                return match error.raw_os_error() {
                    None | Some(libc::ENOENT) => Ok(Fate::Damaged(error)),
                    Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM) => {
                        Err(Refusal::unavailable(why))
                    }
                    Some(_) => Ok(Fate::Unreadable(Refusal::new(Cause::Invalid, why))),
                };
            }
        };
        let parts = parts::unsent(&profile, &self.store.sent_parts(entry), self.max_part);
        let mut parts = parts.map_err(Refusal::unavailable)?.into_iter();

        let (mut rejection, mut postponement, mut failure) = (None, None, None);
        // The first request goes alone, since its answer may hold for all.
        let mut width = 1;
        while parts.len() != 0 && failure.is_none() {
            let (excess, batch): (Vec<_>, Vec<_>) = (parts.by_ref().take(width))
                .partition(|part| round.excess_series.contains(&part.labels));
            if !excess.is_empty() {
                postponement.get_or_insert(Refusal::new(Cause::SeriesLimit, "too many series"));
            }
            let mut taken = Vec::new();
            for (part, answer) in batch.iter().zip(self.send_at_once(&batch)) {
                let Err(refusal) = answer else {
                    self.largest_taken = self.largest_taken.max(part.size());
                    round.has_taken = true;
                    taken.push(part.id);
                    continue;
                };
                match refusal.cause {
                    Cause::OutOfWindow => {
                        parts = Vec::new().into_iter();
                        (rejection, postponement) = (Some(refusal), None);
                    }
                    Cause::SeriesLimit => {
                        round.excess_series.insert(part.labels.clone());
                        postponement = Some(refusal);
                    }
                    Cause::Internal if round.has_taken => postponement = Some(refusal),
                    Cause::TooLarge if !self.shrink_below(part) => rejection = Some(refusal),
                    Cause::Invalid => rejection = Some(refusal),
                    Cause::RateLimit if part.size() > self.largest_taken => {
                        self.shrink_below(part);
                        failure = Some(refusal);
                    }
                    _ => failure = Some(refusal),
                }
            }
            self.store.add_sent_parts(entry, &taken);
            if !taken.is_empty() {
                width = CONNECTIONS.min(2 * width);
            }
        }
        match (failure, postponement, rejection) {
            (Some(refusal), ..) => Err(refusal),
            (_, Some(refusal), _) => Ok(Fate::Postponed(refusal)),
            (.., Some(refusal)) => Ok(Fate::Rejected(refusal)),
            _ => Ok(Fate::Sent),
        }
    }

    /// Lowers the limit on the size of parts, and returns whether this one will be cut smaller.
    fn shrink_below(&mut self, part: &Part) -> bool {
        let can_shrink = part.size() > SMALLEST_PART && part.stacks > 1;
        if can_shrink {
            self.max_part = (part.size() / 2).clamp(SMALLEST_PART, self.max_part);
        }
        can_shrink
    }

    fn send_at_once(&self, parts: &[Part]) -> Vec<Result<(), Refusal>> {
        thread::scope(|scope| {
            let start =
                |part| thread::Builder::new().spawn_scoped(scope, move || self.server.send(part));
            let threads: Vec<_> = parts.iter().map(start).collect();
            let answers = threads.into_iter().map(|thread| {
                let answer = thread.map_err(Refusal::unavailable)?.join();
                answer.unwrap_or_else(|_| Err(Refusal::unavailable("the HTTP client has failed")))
            });
            answers.collect()
        })
    }
}

// SPDX-License-Identifier: GPL-2.0

//! Sending the profiles that wait, in a thread of its own, so that no server can hold up sampling.

use super::{
    pyroscope::{Failure, Server},
    store::{Entry, Store},
};
use crate::output::Output;
use framewalk::Text;
use framewalk_profile::format::pprof;
use std::{
    fs::File,
    hash::{BuildHasher, RandomState},
    sync::{
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
        Arc,
    },
    thread,
    time::{Duration, Instant},
};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// How long the last attempt may take.
const FAREWELL: Duration = Duration::from_secs(5);

pub struct Pusher {
    news: Sender<()>,
    ended: Receiver<()>,
}

impl Pusher {
    pub fn start(server: Server, store: Arc<Store>) -> Self {
        let ((news, woken), (alive, ended)) = (mpsc::channel(), mpsc::channel());
        thread::spawn(move || {
            let _alive = alive;
            let out = Output::new(false);
            Sending { server, store, out }.run(&woken);
        });
        Self { news, ended }
    }

    /// Tells it that there is a new profile.
    pub fn wake(&self) {
        let _ = self.news.send(());
    }

    /// Has it try once more.
    pub fn finish(self) {
        drop(self.news);
        let _ = self.ended.recv_timeout(FAREWELL);
    }
}

struct Sending {
    server: Server,
    store: Arc<Store>,
    out: Output,
}

impl Sending {
    fn run(&mut self, woken: &Receiver<()>) {
        let mut pause = FIRST_PAUSE;
        loop {
            let goes_on = match self.send_all() {
                Ok(()) => {
                    pause = FIRST_PAUSE;
                    woken.recv().is_ok()
                }
                Err(failure) => {
                    // A fleet must not come back all at once.
                    let chance = (RandomState::new().hash_one(()) % 256) as u32;
                    let wait = pause.max(failure.pause.min(LONGEST_PAUSE)) * (1024 + chance) / 1024;
                    let (url, why, seconds) = (&self.server.url, failure.why, wait.as_secs());
                    self.out.note(
                        "warning",
                        &format!("cannot push to {url}: {why}; the next try is in {seconds} s"),
                    );
                    pause = LONGEST_PAUSE.min(pause * 2);
                    sleep(woken, Instant::now() + wait)
                }
            };
            if !goes_on {
                let _ = self.send_all();
                return;
            }
        }
    }

    /// Sends them from the oldest on. One that is rejected or unreadable is given up only if the
    /// server has just taken another, since a server or a disk that is amiss fails them all.
    fn send_all(&mut self) -> Result<(), Failure> {
        let mut is_taking = false;
        while let Some((oldest, newest)) = self.store.waiting() {
            match self.send(oldest) {
                Ok(is_taken) => is_taking |= is_taken,
                Err(failure) if failure.is_rejection && is_taking => {
                    self.give_up(oldest, &failure.why)
                }
                Err(failure) if failure.is_rejection && newest != oldest => {
                    is_taking = self.send(newest)?
                }
                Err(failure) => return Err(failure),
            }
        }
        Ok(())
    }

    /// Returns whether the server has taken it. One that is empty, gone or damaged needs no
    /// request.
    fn send(&mut self, entry: Entry) -> Result<bool, Failure> {
        match File::open(self.store.path(entry)).and_then(pprof::read) {
            // A request without samples would be rejected.
            Ok(profile) if profile.stacks.is_empty() => self.store.settle(entry, true),
            Ok(profile) => {
                self.server.send(&profile)?;
                self.store.settle(entry, true);
                return Ok(true);
            }
            Err(error) => match error.raw_os_error() {
                None | Some(libc::ENOENT) => self.give_up(entry, &error.to_string()),
                Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM) => return Err(error.into()),
                Some(_) => {
                    return Err(Failure {
                        is_rejection: true,
                        ..format!("a waiting profile cannot be read: {error}").into()
                    })
                }
            },
        }
        Ok(false)
    }

    fn give_up(&mut self, entry: Entry, why: &str) {
        let path = Text::from(self.store.path(entry).as_path());
        self.out
            .note("warning", &format!("{path} will not be sent: {why}"));
        self.store.settle(entry, false);
    }
}

/// Returns false, and early, once the collector has ended.
fn sleep(woken: &Receiver<()>, until: Instant) -> bool {
    loop {
        match woken.recv_timeout(until.saturating_duration_since(Instant::now())) {
            Ok(()) => {}
            Err(error) => return error == RecvTimeoutError::Timeout,
        }
    }
}

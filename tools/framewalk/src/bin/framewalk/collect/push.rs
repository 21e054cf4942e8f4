// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! When to send the profiles that wait. That is done in a thread of its own, so that no server can
//! hold up sampling.

use super::{
    delivery::{Courier, Round},
    pyroscope::{Cause, Refusal},
};
use crate::output::Output;
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use std::{
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    thread,
    time::{Duration, Instant},
};

/// Chance can double a pause, so that a fleet does not come back all at once.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(150);
/// The longest `Retry-After` that is heeded.
const LONGEST_ASKED_PAUSE: Duration = Duration::from_secs(300);
/// How long the last attempt may take.
const FAREWELL: Duration = Duration::from_secs(5);

pub struct Pusher {
    new_profile: Sender<()>,
    ended: Receiver<()>,
}

impl Pusher {
    pub fn start(courier: Courier) -> Self {
        let ((new_profile, woken), (alive, ended)) = (mpsc::channel(), mpsc::channel());
        thread::spawn(move || {
            let _alive = alive;
            push(courier, &woken);
        });
        Self { new_profile, ended }
    }

    /// Tells it that there is a new profile.
    pub fn wake(&self) {
        let _ = self.new_profile.send(());
    }

    /// Has it try once more.
    pub fn finish(self) {
        drop(self.new_profile);
        let _ = self.ended.recv_timeout(FAREWELL);
    }
}

fn pauses() -> ExponentialBackoff {
    let pauses = ExponentialBuilder::new().with_min_delay(FIRST_PAUSE);
    pauses
        .with_max_delay(LONGEST_PAUSE)
        .with_jitter()
        .without_max_times()
        .build()
}

/// Warns of a refusal, and returns the time of the next try.
fn next_try(pauses: &mut ExponentialBackoff, what: &str, refusal: &Refusal) -> Instant {
    let pause = pauses.next().unwrap_or(LONGEST_PAUSE);
    let pause = pause.max(refusal.pause.min(LONGEST_ASKED_PAUSE));
    let cure = match refusal.cause {
        Cause::SeriesLimit => "; raise the server's max_global_series_per_tenant",
        _ => "",
    };
    let (why, seconds) = (&refusal.why, pause.as_secs());
    let text = format!("{what}: {why}{cure}; the next try is in {seconds} s");
    Output::new(false).note("warning", &text);
    Instant::now() + pause
}

fn push(mut courier: Courier, woken: &Receiver<()>) {
    let url = courier.server.url.clone();
    // A failure holds up everything, and a postponement only the profiles that have met it.
    let (mut after_failure, mut after_postponement) = (pauses(), pauses());
    let mut resumption = None;
    loop {
        if resumption.take_if(|time| *time <= Instant::now()).is_some() {
            courier.resume_postponed();
        }
        let mut round = Round::default();
        let delivered = courier.deliver(&mut round);
        if round.has_taken || delivered.is_ok() {
            after_failure = pauses();
        }
        match round.postponement {
            _ if resumption.is_some() => {}
            None => after_postponement = pauses(),
            Some(refusal) => {
                let what = format!("{url} does not take all series");
                resumption = Some(next_try(&mut after_postponement, &what, &refusal));
            }
        }
        let goes_on = match delivered {
            Ok(()) => {
                let patience = resumption.map_or(Duration::MAX, |it| {
                    it.saturating_duration_since(Instant::now())
                });
                woken.recv_timeout(patience) != Err(RecvTimeoutError::Disconnected)
            }
            Err(refusal) => {
                let what = format!("cannot push to {url}");
                sleep(woken, next_try(&mut after_failure, &what, &refusal))
            }
        };
        if !goes_on {
            let _ = courier.deliver(&mut Round::default());
            return;
        }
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

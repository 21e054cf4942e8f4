// SPDX-License-Identifier: GPL-2.0

//! From a file's bytes, and nothing else, to a shared table or a refusal.

use super::{
    digest::Recorder,
    entry::{Part, Refusal, RetryPolicy, BACK_OFF},
    quota::{Reservation, User},
};
use crate::{
    env::Kernel,
    sys::{time::Instant, worker},
    unwind::{
        self,
        elf::{self, Source},
        FileOffset,
    },
};
use core::ops::Range;

/// What to build, and at whose cost.
pub(crate) struct BuildOrder<'a> {
    pub(crate) mapped: Range<FileOffset>,
    /// Whether the image can start before that, and after the start of the file.
    pub(crate) search_far: bool,
    pub(crate) options: unwind::Options<'a>,
    pub(crate) user: User,
}

/// Finds and compiles the image among the mapped bytes of `source`. In a worker, each allocation is
/// added to `reservation` first, so a build that cannot fit stops before it has read the sections.
pub(crate) fn part(
    source: &(impl Source + ?Sized),
    order: BuildOrder<'_>,
    reservation: &Reservation<'_>,
) -> Part {
    let reach = if order.search_far {
        elf::SEARCH_BYTES
    } else {
        0
    };
    let source = &Recorder::new(source);
    let built = worker::metered(&|bytes| reservation.take(bytes).is_ok(), || {
        let image = elf::Image::<Kernel>::find(source, &order.mapped, reach)?;
        Ok((image.range(), image.compile(source, order.options)?))
    });
    let (error, is_transient) = match built {
        Ok((offsets, table)) => match reservation.charge(table) {
            Ok(charged) => {
                let (table, inputs) = (Ok(charged), source.finish());
                return Part {
                    offsets,
                    table,
                    inputs,
                };
            }
            Err(error) => (error, true),
        },
        Err::<_, unwind::Error>(error) => (error.into(), error.is_transient()),
    };
    let refusal = match reservation.shortage() {
        Some((error, bytes)) => {
            let until = Instant::now().plus(10 * BACK_OFF);
            let retry = RetryPolicy::Room { bytes, until };
            Refusal { error, retry }
        }
        None if is_transient => Refusal::for_now(error, order.user),
        None => {
            let retry = RetryPolicy::Contents;
            Refusal { error, retry }
        }
    };
    Part::refused(order.mapped, refusal)
}

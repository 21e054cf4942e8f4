// SPDX-License-Identifier: GPL-2.0

//! Counting table memory, by user and in all.

use crate::{
    heap::Table,
    settings::Settings,
    sys::{gfp, rcu_map::RcuMap, task},
};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use kernel::{prelude::*, sync::Arc};

/// What a table is taken to cost in the structures that point to it, and in rounding.
const OVERHEAD: usize = 256;

/// Some tables, and a limit on their memory.
pub(crate) struct Account {
    pub(crate) tables: AtomicUsize,
    pub(crate) bytes: AtomicUsize,
    limit: usize,
}

impl Account {
    fn new(limit: usize) -> Result<Arc<Self>> {
        let (tables, bytes) = (AtomicUsize::new(0), AtomicUsize::new(0));
        Ok(Arc::new(
            Self {
                tables,
                bytes,
                limit,
            },
            gfp(),
        )?)
    }
}

/// One table's share of an account, which it gives back in any context but NMI.
struct Charge {
    account: Arc<Account>,
    bytes: usize,
}

impl Charge {
    fn new(account: Arc<Account>, bytes: usize) -> Option<Self> {
        let more = |used: usize| used.checked_add(bytes).filter(|&sum| sum <= account.limit);
        account.bytes.fetch_update(Relaxed, Relaxed, more).ok()?;
        account.tables.fetch_add(1, Relaxed);
        Some(Self { account, bytes })
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.account.tables.fetch_sub(1, Relaxed);
        self.account.bytes.fetch_sub(self.bytes, Relaxed);
    }
}

/// A table that has been paid for.
pub(crate) struct Held {
    pub(crate) table: Table,
    charges: [Charge; 2],
}

impl Held {
    /// The memory that it counts as.
    pub(crate) fn bytes(&self) -> usize {
        let [charge, _] = &self.charges;
        charge.bytes
    }
}

pub(crate) struct Quota {
    pub(crate) total: Arc<Account>,
    users: RcuMap<Account, 256>,
    user_limit: usize,
}

impl Quota {
    pub(crate) fn new(settings: &Settings) -> Result<Self> {
        let (total_limit, user_limit) = (settings.max_total_bytes, settings.max_user_bytes);
        Ok(Self {
            total: Account::new(total_limit)?,
            users: RcuMap::new()?,
            user_limit,
        })
    }

    /// Charges `table` to the current user. If it does not fit, and `make_room` says that it has
    /// freed something, there is a second try.
    pub(crate) fn hold(&self, table: Table, make_room: impl FnOnce() -> bool) -> Result<Arc<Held>> {
        let user = self.users.update(task::paying_uid() as usize, |account| {
            account
                .cloned()
                .map_or_else(|| Account::new(self.user_limit), Ok)
        })?;
        let bytes = table.bytes().saturating_add(OVERHEAD);
        let charge = || -> Result<[Charge; 2]> {
            let user = Charge::new(user.clone(), bytes).ok_or(EDQUOT)?;
            Ok([user, Charge::new(self.total.clone(), bytes).ok_or(ENOSPC)?])
        };
        let charges = charge().or_else(|error| if make_room() { charge() } else { Err(error) })?;
        Ok(Arc::new(Held { table, charges }, gfp())?)
    }
}

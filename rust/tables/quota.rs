// SPDX-License-Identifier: GPL-2.0

//! Counting the memory of tables and of builds, by user and in all.

use crate::{
    env::Table,
    settings::Settings,
    sys::{
        gfp,
        rcu_map::{InRcu, RcuMap},
        task,
    },
};
use core::{
    cell::Cell,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};
use kernel::{
    prelude::*,
    sync::{rcu, Arc},
};

/// What a table is taken to cost in the structures that point to it, and in rounding.
const OVERHEAD: usize = 256;

/// The uid against whose quota something counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct User(pub(crate) u32);

impl User {
    pub(crate) const ROOT: Self = Self(0);

    pub(crate) fn current() -> Self {
        Self(task::paying_uid())
    }
}

/// Whether some bytes fit in a quota.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Room {
    TooLittle,
    /// Once the builds in flight have given back what they have taken.
    AfterBuilds,
    Enough,
}

/// Some memory, and a limit on it.
pub(crate) struct Account {
    pub(crate) tables: AtomicUsize,
    pub(crate) table_bytes: AtomicUsize,
    /// Those, and what builds in flight have allocated.
    bytes: AtomicUsize,
    pub(crate) peak_bytes: AtomicUsize,
    limit: usize,
}

impl Account {
    fn new(limit: usize) -> Result<Arc<Self>> {
        let [tables, table_bytes, bytes, peak_bytes] = Default::default();
        let account = Self {
            tables,
            table_bytes,
            bytes,
            peak_bytes,
            limit,
        };
        Ok(Arc::new(account, gfp())?)
    }

    fn with(&self, used: usize, bytes: usize) -> Option<usize> {
        used.checked_add(bytes).filter(|&sum| sum <= self.limit)
    }

    fn room_for(&self, bytes: usize) -> Room {
        let fits_beside = |used: &AtomicUsize| self.with(used.load(Relaxed), bytes).is_some();
        match (fits_beside(&self.bytes), fits_beside(&self.table_bytes)) {
            (true, _) => Room::Enough,
            (false, true) => Room::AfterBuilds,
            (false, false) => Room::TooLittle,
        }
    }

    fn take(&self, bytes: usize) -> bool {
        let more = |used| self.with(used, bytes);
        let used = self.bytes.fetch_update(Relaxed, Relaxed, more);
        used.map(|used| {
            self.peak_bytes
                .fetch_max(used.saturating_add(bytes), Relaxed)
        })
        .is_ok()
    }

    fn give(&self, bytes: usize) {
        self.bytes.fetch_sub(bytes, Relaxed);
    }
}

/// A user's account, and that of all.
#[derive(Clone)]
struct Accounts([Arc<Account>; 2]);

impl Accounts {
    fn take(&self, bytes: usize) -> Result {
        let [user, total] = &self.0;
        user.take(bytes).then_some(()).ok_or(EDQUOT)?;
        let taken = total.take(bytes).then_some(()).ok_or(ENOSPC);
        taken.inspect_err(|_| user.give(bytes))
    }

    /// Any context but NMI.
    fn give(&self, bytes: usize) {
        self.0.iter().for_each(|account| account.give(bytes));
    }
}

/// A table that has been paid for.
pub(crate) struct ChargedTable {
    pub(crate) table: Table,
    /// The memory that it counts as.
    pub(crate) bytes: usize,
    accounts: Accounts,
}

impl Drop for ChargedTable {
    fn drop(&mut self) {
        for account in &self.accounts.0 {
            account.tables.fetch_sub(1, Relaxed);
            account.table_bytes.fetch_sub(self.bytes, Relaxed);
        }
        self.accounts.give(self.bytes);
    }
}

/// What one build has taken of a user's quota. It is given back when this is dropped.
pub(crate) struct Reservation<'a> {
    accounts: Accounts,
    bytes: Cell<usize>,
    /// Frees what can be freed, and says whether there was any. It is asked once.
    make_room: Cell<Option<&'a dyn Fn() -> bool>>,
    /// Why something did not fit, and the room that would have been enough.
    shortage: Cell<Option<(Error, usize)>>,
}

impl Reservation<'_> {
    pub(crate) fn take(&self, bytes: usize) -> Result {
        let sum = self.bytes.get().saturating_add(bytes);
        let mut taken = self.accounts.take(bytes);
        if taken.is_err() && self.make_room.take().is_some_and(|make_room| make_room()) {
            taken = self.accounts.take(bytes);
        }
        taken.inspect_err(|&error| self.shortage.set(Some((error, sum))))?;
        self.bytes.set(sum);
        Ok(())
    }

    pub(crate) fn shortage(&self) -> Option<(Error, usize)> {
        self.shortage.get()
    }

    /// Pays for `table`, in the first place with what its build has taken.
    pub(crate) fn charge(&self, table: Table) -> Result<Arc<ChargedTable>> {
        let bytes = table.bytes().saturating_add(OVERHEAD);
        self.take(bytes.saturating_sub(self.bytes.get()))?;
        self.bytes.set(self.bytes.get().saturating_sub(bytes));
        for account in &self.accounts.0 {
            account.tables.fetch_add(1, Relaxed);
            account.table_bytes.fetch_add(bytes, Relaxed);
        }
        let accounts = self.accounts.clone();
        let charged = ChargedTable {
            table,
            bytes,
            accounts,
        };
        Ok(Arc::new(charged, gfp())?)
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.accounts.give(self.bytes.get());
    }
}

pub(crate) struct Quota {
    pub(crate) total: Arc<Account>,
    users: RcuMap<Account, 256>,
    user_limit: usize,
}

impl Quota {
    pub(crate) fn new(settings: &Settings) -> Result<Self> {
        Ok(Self {
            total: Account::new(settings.max_total_bytes)?,
            users: RcuMap::new()?,
            user_limit: settings.max_user_bytes,
        })
    }

    /// Whether `user` has room for `bytes`. Does not sleep.
    pub(crate) fn room_for(&self, user: User, bytes: usize) -> Room {
        let guard = rcu::read_lock();
        let own = match self.users.get(user.0 as usize, InRcu::new(&guard)) {
            Some(account) => account.room_for(bytes),
            None if bytes <= self.user_limit => Room::Enough,
            None => Room::TooLittle,
        };
        own.min(self.total.room_for(bytes))
    }

    pub(crate) fn reservation<'a>(
        &self,
        user: User,
        make_room: &'a dyn Fn() -> bool,
    ) -> Result<Reservation<'a>> {
        let own = self.users.update(user.0 as usize, |account| {
            let new = || Account::new(self.user_limit);
            account.cloned().map_or_else(new, Ok)
        })?;
        Ok(Reservation {
            accounts: Accounts([own, self.total.clone()]),
            bytes: Cell::new(0),
            make_room: Cell::new(Some(make_room)),
            shortage: Cell::new(None),
        })
    }
}

// SPDX-License-Identifier: GPL-2.0

//! A process's private tables, by address.
//!
//! This is an AVL tree whose nodes never change. An update copies one path, so a walk can go on
//! reading the old tree, a fork shares it, and a JIT's n-th registration costs O(log n).

use crate::{
    sys::{
        gfp,
        mm::{self, Object},
    },
    tables::{entry::FileEntry, quota::ChargedTable, version::Version},
    unwind::Address,
};
use core::ops::Range;
use kernel::{prelude::*, sync::Arc};

/// The file that was mapped where a private table was registered.
pub(crate) struct Backing {
    pub(crate) version: Arc<Version>,
    /// Where its offset 0 was.
    pub(crate) origin: Address,
    /// The mapping was shared, as a JIT's is, so the file is expected to change.
    pub(crate) shared: bool,
}

/// A table that a caller has supplied. Its offset 0 is at the start of `addresses`.
pub(crate) struct PrivateTable {
    pub(crate) addresses: Range<Address>,
    pub(crate) table: Arc<ChargedTable>,
    /// `None` for anonymous memory.
    pub(crate) backing: Option<Backing>,
}

impl PrivateTable {
    /// Whether `mapping`, of which `entry` is known, maps what this table was registered for.
    #[inline]
    pub(crate) fn applies_to(
        &self,
        mapping: &mm::MappedRange,
        entry: Option<&Arc<FileEntry>>,
    ) -> bool {
        match (&self.backing, entry) {
            (None, _) => mapping.object == Object::ANONYMOUS,
            (Some(backing), Some(entry)) => {
                backing.origin == mapping.origin()
                    && backing.version.file == entry.version.file
                    && (backing.shared || !backing.version.is_stale())
            }
            (Some(_), None) => false,
        }
    }
}

struct Node {
    private: Arc<PrivateTable>,
    /// The lower and the higher addresses.
    children: [PrivateTables; 2],
    height: u8,
    /// The memory of the tables in this subtree.
    bytes: usize,
}

/// Private tables whose ranges do not overlap.
#[derive(Clone, Default)]
pub(crate) struct PrivateTables(Option<Arc<Node>>);

impl PrivateTables {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |node| node.bytes)
    }

    fn height(&self) -> u8 {
        self.0.as_ref().map_or(0, |node| node.height)
    }

    /// The end of the last range that ends at or before `address`, and the first table after that.
    /// Any context.
    #[inline]
    pub(crate) fn around(&self, address: Address) -> (Address, Option<&Arc<PrivateTable>>) {
        let (mut before, mut next, mut tree) = (Address(0), None, self);
        while let Some(node) = &tree.0 {
            let [lower, higher] = &node.children;
            if node.private.addresses.end <= address {
                (before, tree) = (node.private.addresses.end, higher);
            } else {
                (next, tree) = (Some(&node.private), lower);
            }
        }
        (before, next)
    }

    /// The tables that overlap `addresses`, in order.
    pub(crate) fn overlapping(
        &self,
        addresses: Range<Address>,
    ) -> impl Iterator<Item = &Arc<PrivateTable>> {
        let first = self.around(addresses.start).1;
        core::iter::successors(first, |private| self.around(private.addresses.end).1)
            .take_while(move |private| private.addresses.start < addresses.end)
    }

    /// These tables and `private`, which overlaps none of them.
    pub(crate) fn with(&self, private: &Arc<PrivateTable>) -> Result<Self> {
        self.changed_at(private, |_| Self::node(private, Default::default()))
    }

    /// These tables but for `private`.
    pub(crate) fn without(&self, private: &Arc<PrivateTable>) -> Result<Self> {
        self.changed_at(private, |[lower, higher]| {
            match higher.around(Address(0)).1 {
                None => Ok(lower.clone()),
                Some(next) => {
                    let rest = higher.changed_at(next, |[_, higher]| Ok(higher.clone()))?;
                    Self::balanced(next, [lower.clone(), rest])
                }
            }
        })
    }

    /// A copy in which the subtree where `private` is or belongs is what `change` makes of its
    /// children. It is a loop, because recursion would take kilobytes of the kernel's stack.
    fn changed_at(
        &self,
        private: &Arc<PrivateTable>,
        change: impl FnOnce(&[Self; 2]) -> Result<Self>,
    ) -> Result<Self> {
        let (mut path, mut tree) = (KVec::with_capacity(self.height().into(), gfp())?, self);
        let is_higher = |node: &Node| private.addresses.start > node.private.addresses.start;
        while let Some(node) = tree
            .0
            .as_deref()
            .filter(|node| !Arc::ptr_eq(&node.private, private))
        {
            path.push(node, gfp())?;
            let [lower, higher] = &node.children;
            tree = if is_higher(node) { higher } else { lower };
        }

        let none = Default::default();
        let changed = change(tree.0.as_ref().map_or(&none, |node| &node.children))?;
        path.iter().rev().try_fold(changed, |changed, node| {
            let [lower, higher] = &node.children;
            let children = if is_higher(node) {
                [lower.clone(), changed]
            } else {
                [changed, higher.clone()]
            };
            Self::balanced(&node.private, children)
        })
    }

    fn node(private: &Arc<PrivateTable>, children: [Self; 2]) -> Result<Self> {
        let [lower, higher] = &children;
        let node = Node {
            private: private.clone(),
            height: lower.height().max(higher.height()).saturating_add(1),
            bytes: private
                .table
                .bytes
                .saturating_add(lower.bytes())
                .saturating_add(higher.bytes()),
            children,
        };
        Ok(Self(Some(Arc::new(node, gfp())?)))
    }

    /// A tree of `private` and its children, whose heights differ by at most two.
    fn balanced(private: &Arc<PrivateTable>, children: [Self; 2]) -> Result<Self> {
        let [lower, higher] = &children;
        // Turns [lower, higher] into [short side, tall side], and back.
        let flip = lower.height() > higher.height();
        let turn = |[a, b]: [Self; 2]| if flip { [b, a] } else { [a, b] };

        let [short, tall] = turn(children);
        let Some(top) = tall
            .0
            .as_ref()
            .filter(|top| top.height > short.height().saturating_add(1))
        else {
            return Self::node(private, turn([short, tall]));
        };
        let [inner, outer] = turn(top.children.clone());
        match inner
            .0
            .as_ref()
            .filter(|middle| middle.height > outer.height())
        {
            None => Self::node(
                &top.private,
                turn([Self::node(private, turn([short, inner]))?, outer]),
            ),
            Some(middle) => {
                let [near, far] = turn(middle.children.clone());
                let near = Self::node(private, turn([short, near]))?;
                let far = Self::node(&top.private, turn([far, outer]))?;
                Self::node(&middle.private, turn([near, far]))
            }
        }
    }
}

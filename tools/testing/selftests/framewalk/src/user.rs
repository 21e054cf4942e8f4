// SPDX-License-Identifier: GPL-2.0

//! Acting as an ordinary user.

use rustix::{process::Gid, process::Uid, thread};

pub const NOBODY: u32 = 65534;

/// In a script, runs the command that follows as [`NOBODY`].
pub const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

/// Runs `f` in a thread that is the user `id`, with no capabilities.
pub fn as_user<R: Send>(id: u32, f: impl FnOnce() -> R + Send) -> R {
    let run = || {
        let (uid, gid) = (Uid::from_raw(id), Gid::from_raw(id));
        thread::set_thread_res_gid(gid, gid, gid).unwrap();
        thread::set_thread_res_uid(uid, uid, uid).unwrap();
        f()
    };
    std::thread::scope(|scope| scope.spawn(run).join().unwrap())
}

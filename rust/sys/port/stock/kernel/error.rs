// SPDX-License-Identifier: GPL-2.0

//! Errnos.

use crate::{alloc::AllocError, ffi::c_int};
use core::{
    fmt,
    num::{NonZeroI32, TryFromIntError},
};

/// A negative errno.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Error(NonZeroI32);

pub type Result<T = (), E = Error> = core::result::Result<T, E>;

const MAX_ERRNO: isize = 4095;

/// The numbers that x86 and arm64 share.
pub mod code {
    use super::{Error, NonZeroI32};

    macro_rules! codes {
        ($($name:ident = $number:literal),* $(,)?) => {
            $(pub const $name: Error = Error(NonZeroI32::new(-$number).unwrap());)*

            pub(super) fn name(error: Error) -> Option<&'static str> {
                match error {
                    $($name => Some(stringify!($name)),)*
                    _ => None,
                }
            }
        };
    }
    codes! {
        EPERM = 1, ENOENT = 2, ESRCH = 3, EINTR = 4, EIO = 5, ENXIO = 6, E2BIG = 7, ENOEXEC = 8,
        EBADF = 9, EAGAIN = 11, ENOMEM = 12, EACCES = 13, EFAULT = 14, EBUSY = 16, ENODEV = 19,
        EINVAL = 22, ENOTTY = 25, EFBIG = 27, ENOSPC = 28, ENODATA = 61, EBADMSG = 74,
        EOVERFLOW = 75, EPROTONOSUPPORT = 93, EOPNOTSUPP = 95, ETIMEDOUT = 110, EINPROGRESS = 115,
        EDQUOT = 122,
    }
}

impl Error {
    pub fn to_errno(self) -> c_int {
        self.0.get()
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match code::name(*self) {
            Some(name) => f.write_str(name),
            None => write!(f, "error {}", self.0),
        }
    }
}

impl From<AllocError> for Error {
    fn from(_: AllocError) -> Self {
        code::ENOMEM
    }
}

impl From<TryFromIntError> for Error {
    fn from(_: TryFromIntError) -> Self {
        code::EINVAL
    }
}

pub fn to_result(value: c_int) -> Result {
    NonZeroI32::new(value.min(0)).map_or(Ok(()), |errno| Err(Error(errno)))
}

pub fn from_err_ptr<T>(pointer: *mut T) -> Result<*mut T> {
    match pointer.addr() as isize {
        errno if (-MAX_ERRNO..0).contains(&errno) => to_result(errno as c_int).map(|()| pointer),
        _ => Ok(pointer),
    }
}

// SPDX-License-Identifier: GPL-2.0

//! Copying the ioctls' structs, which grow by size.

use crate::sys::user::Plain;
use kernel::{prelude::*, uaccess::UserSlice};

/// Reads a struct of `size` bytes. What this kernel does not know of it must be zero.
pub(crate) fn read_sized<T: Plain>(from: UserPtr, size: usize) -> Result<T> {
    if size < size_of::<T>() {
        return Err(EINVAL);
    }
    let mut reader = UserSlice::new(from, size).reader();
    let mut value = T::default();
    reader.read_slice(value.as_mut_bytes())?;
    while !reader.is_empty() {
        let mut byte = [0];
        reader.read_slice(&mut byte)?;
        if byte != [0] {
            return Err(E2BIG);
        }
    }
    Ok(value)
}

/// Writes a struct of `size` bytes. What this kernel does not know of it becomes zero.
pub(crate) fn write_sized<T: Plain>(to: UserPtr, size: usize, value: &T) -> Result {
    write_grown(to, size, value, size_of::<T>())
}

/// Writes as much as fits of a struct that has grown, and had `first_size` bytes at first.
pub(crate) fn write_grown<T: Plain>(
    to: UserPtr,
    size: usize,
    value: &T,
    first_size: usize,
) -> Result {
    if size < first_size {
        return Err(EINVAL);
    }
    let bytes = value.as_bytes();
    let mut writer = UserSlice::new(to, size).writer();
    writer.write_slice(bytes.get(..size).unwrap_or(bytes))?;
    while !writer.is_empty() {
        writer.write_slice(&[0])?;
    }
    Ok(())
}

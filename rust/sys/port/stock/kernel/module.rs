// SPDX-License-Identifier: GPL-2.0

//! `module!`: the module's description, its parameters, and its start and end.

use crate::{error::Result, ffi::c_void};
use core::cell::UnsafeCell;

pub struct ThisModule;

pub trait Module: Sized + Send + Sync {
    fn init(module: &'static ThisModule) -> Result<Self>;
}

/// A value that is written only while nothing else in the module runs.
#[repr(transparent)]
pub struct Setting<T>(pub UnsafeCell<T>);

// SAFETY: Parameters are written before the module starts, since they are not in sysfs. The module
// itself is written by its start and its end alone.
unsafe impl<T: Send + Sync> Sync for Setting<T> {}

impl<T: Copy> Setting<T> {
    pub fn value(&self) -> T {
        // SAFETY: By the type's description.
        unsafe { *self.0.get() }
    }
}

/// A `struct kernel_param`. `compat/object.c` checks its layout.
#[repr(C)]
pub struct Parameter {
    pub name: *const u8,
    pub module: *const c_void,
    pub ops: *const c_void,
    pub permissions: u16,
    pub level: i8,
    pub flags: u8,
    pub value: *const c_void,
}

// SAFETY: It never changes.
unsafe impl Sync for Parameter {}

extern "C" {
    pub static __this_module: c_void;
    #[link_name = "param_ops_bool"]
    pub static bool: c_void;
    #[link_name = "param_ops_uint"]
    pub static u32: c_void;
}

#[macro_export]
macro_rules! modinfo {
    ($($part:expr),*) => {
        const _: () = {
            const TEXT: &[u8] = concat!($($part,)* "\0").as_bytes();
            #[used]
            #[link_section = ".modinfo"]
            static LINE: [u8; TEXT.len()] = *TEXT.first_chunk().unwrap();
        };
    };
}

#[macro_export]
macro_rules! module {
    (
        type: $type:ident,
        name: $name:literal,
        authors: [$author:literal],
        description: $description:literal,
        license: $license:literal,
        params: {$(
            $parameter:ident: $kind:ident {
                default: $default:expr,
                description: $meaning:literal,
            },
        )*},
    ) => {
        $crate::modinfo!("author=", $author);
        $crate::modinfo!("description=", $description);
        $crate::modinfo!("license=", $license);

        #[allow(non_upper_case_globals)]
        mod module_parameters {$(
            pub(crate) static $parameter: $crate::module::Setting<$kind> =
                $crate::module::Setting(::core::cell::UnsafeCell::new($default));

            $crate::modinfo!("parmtype=", stringify!($parameter), ":", stringify!($kind));
            $crate::modinfo!("parm=", stringify!($parameter), ":", $meaning);
            const _: () = {
                #[used]
                #[link_section = "__param"]
                static PARAMETER: $crate::module::Parameter = $crate::module::Parameter {
                    name: concat!(stringify!($parameter), "\0").as_ptr(),
                    module: &raw const $crate::module::__this_module,
                    ops: &raw const $crate::module::$kind,
                    permissions: 0,
                    level: -1,
                    flags: 0,
                    value: $parameter.0.get().cast(),
                };
            };
        )*}

        const _: () = {
            static MODULE: $crate::module::Setting<Option<$type>> =
                $crate::module::Setting(::core::cell::UnsafeCell::new(None));

            #[no_mangle]
            extern "C" fn framewalk_module_init() -> $crate::ffi::c_int {
                let module = <$type as $crate::Module>::init(&$crate::ThisModule);
                // SAFETY: The kernel calls this once, and the function below only after it.
                let stored = module.map(|module| unsafe { MODULE.0.get().write(Some(module)) });
                stored.map_or_else(|error| error.to_errno(), |()| 0)
            }

            #[no_mangle]
            extern "C" fn framewalk_module_exit() {
                // SAFETY: The kernel calls this once, after the start has returned.
                unsafe { *MODULE.0.get() = None };
            }
        };
    };
}

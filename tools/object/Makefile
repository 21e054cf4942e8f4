# SPDX-License-Identifier: GPL-2.0
# make -f tools/object/Makefile ARCH=x86_64|arm64 O=DIR [CONFIG_FRAMEWALK_...=y|n] [CLIPPY=1]
#
# Builds DIR/ARCH.o_shipped: Rust's core, the stand-in for the kernel crate and the module, as one object
# that imports only C. It takes no kernel's headers, and serves every stock kernel of its architecture.
# CORE names the directory of another such build, which is finished, and whose core is used.

top := $(abspath $(dir $(lastword $(MAKEFILE_LIST)))../..)
out := $(abspath $(O))
CORE ?= $(out)
RUSTC ?= rustc
BINDGEN ?= bindgen
object := $(out)/$(ARCH).o_shipped
stock := $(top)/rust/sys/port/stock

minor := $(shell $(RUSTC) --version | sed -n 's/^rustc 1\.\([0-9]*\).*/\1/p')
from = $(shell [ 0$(minor) -ge $1 ] && echo y)
RUST_LIB_SRC ?= $(shell $(RUSTC) --print sysroot)/lib/rustlib/src/rust/library
missing := $(strip $(if $(call from,85),,rustc (1.85 or later)) \
	$(if $(wildcard $(RUST_LIB_SRC)/core/src/lib.rs),,rust-src) $(if $(shell command -v $(BINDGEN)),,bindgen))
ifneq ($(missing),)
$(error framewalk: the build needs $(missing))
endif

# Each mitigation is always there, since a kernel that lacks one takes no harm from it.
flags := -Cpanic=abort -Copt-level=2 -Ccodegen-units=1 -Crelocation-model=static -Cdebug-assertions=n \
	-Coverflow-checks=y -Cforce-unwind-tables=n -Cforce-frame-pointers=y -Zfunction-sections=n -Zplt=y \
	-Crelro-level=off -Csymbol-mangling-version=v0 -Zunstable-options
ifeq ($(ARCH),x86_64)
target := x86_64-unknown-none
kernel-options := X86_64
features := +retpoline-external-thunk,+retpoline-indirect-branches,+retpoline-indirect-calls,
features := $(features)+harden-sls-ijmp,+harden-sls-ret,
flags += -Zfunction-return=thunk-extern -Zcf-protection=branch -Zpatchable-function-entry=16,16 \
	$(if $(call from,91),-Zindirect-branch-cs-prefix,-Zllvm_module_flag=indirect_branch_cs_prefix:u32:1:override) \
	$(if $(call from,93),-Cjump-tables=n,-Zno-jump-tables)
else ifeq ($(ARCH),arm64)
target := aarch64-unknown-none-softfloat
kernel-options := ARM64 ARM64_PTR_AUTH
flags += -Zbranch-protection=bti,pac-ret -Zfixed-x18
else
$(error framewalk: ARCH is x86_64 or arm64, not "$(ARCH)")
endif

kernel-options += 64BIT COMPAT
$(foreach option,$(kernel-options),$(eval CONFIG_$(option) := y))
include $(top)/Kbuild.external
cfgs := $(rustflags-y) $(addprefix --cfg ,FRAMEWALK_STOCK CONFIG_RUST $(kernel-options:%=CONFIG_%))

rust = RUSTC_BOOTSTRAP=1 FRAMEWALK_GENERATED=$(out) $1 $(flags) --target=$(CORE)/stock-target.json \
	--sysroot=/dev/null -L$(CORE) --remap-path-prefix=$(top)/= --remap-path-prefix=$(out)/=
library = --crate-type rlib --crate-name $(@F:lib%.rlib=%) -Clinker-plugin-lto -o $@
# The patched kernel's build has all of that kernel's lints.
linted = $(call rust,$(if $(CLIPPY),clippy-driver -Dwarnings,$(RUSTC))) --edition=2021 -Dunsafe_op_in_unsafe_fn \
	-Wmissing_docs -Wrust_2018_idioms -Wunreachable_pub -Wclippy::undocumented_unsafe_blocks \
	-Aclippy::needless_lifetimes

# $(call if-different,COMMAND) writes the command's output to the target, but only if that changes it.
if-different = mkdir -p $(@D) && $1 >$@.new && { cmp -s $@.new $@ && rm $@.new || mv $@.new $@; }

$(object): $(out)/libkernel.rlib $(out)/options $(out)/uapi_generated.rs $(out)/shim_generated.rs \
		$(out)/peek_generated.rs $(shell find $(top)/rust/ -name '*.rs')
	$(linted) $(cfgs) -Zcrate-attr=no_std --extern kernel=$< --crate-type staticlib -Clto=fat \
		--emit=$(if $(CLIPPY),metadata,obj)=$@ --out-dir $(out) $(top)/rust/framewalk.rs

$(out)/options: FORCE
	$(call if-different,echo $(cfgs))

$(out)/libkernel.rlib: $(CORE)/libcompiler_builtins.rlib $(out)/helpers_generated.rs $(wildcard $(stock)/kernel/*.rs)
	$(linted) $(library) $(stock)/kernel/lib.rs

# The headers have fixed-width types alone, so those of this machine's C library will do.
bindgen = $(BINDGEN) $< -o $@ --rust-target 1.85 --use-core --formatter none --ctypes-prefix kernel::ffi \
	--no-layout-tests --no-doc-comments --with-derive-default --allowlist-item '(framewalk|FRAMEWALK)_.*' \
	--no-recursive-allowlist --allowlist-type '__[us][0-9]+' -- -w -DFRAMEWALK_STOCK

$(out)/uapi_generated.rs: $(top)/include/uapi/linux/framewalk.h | $(out)/options
	$(bindgen)
$(out)/shim_generated.rs: $(top)/rust/sys/shim.h $(stock)/shim.h | $(out)/options
	$(bindgen)
$(out)/helpers_generated.rs: $(stock)/kernel/helpers.h | $(out)/options
	$(bindgen)
$(out)/peek_generated.rs: $(stock)/compat/peek.rs | $(out)/options
	cp $< $@

# A core that is borrowed is left alone, since its owner may be running too.
ifeq ($(CORE),$(out))
# A new compiler, or a new flag, builds everything again.
$(CORE)/compiler: FORCE
	$(call if-different,{ $(RUSTC) --version && echo $(flags) $(features); })

# rustc takes those features only from a target's description. Stack probes are for user space.
$(CORE)/stock-target.json: $(CORE)/compiler
	RUSTC_BOOTSTRAP=1 $(RUSTC) -Zunstable-options --print target-spec-json --target $(target) | \
		sed 's/"kind": "inline"/"kind": "none"/; s/"features": "/&$(features)/' >$@

# No code is made for a function of core until the module uses it, which halves the time.
$(CORE)/libcore.rlib: $(CORE)/stock-target.json
	$(call rust,$(RUSTC)) $(library) --cap-lints allow --edition=$(if $(call from,87),2024,2021) \
		--cfg no_fp_fmt_parse -Zcross-crate-inline-threshold=always $(RUST_LIB_SRC)/core/src/lib.rs

# rustc insists on this crate. The kernel has memcpy() and the like, and the module needs no more.
$(CORE)/libcompiler_builtins.rlib: $(CORE)/libcore.rlib
	$(call rust,$(RUSTC)) $(library) --cap-lints allow -Zcrate-attr=no_std -Zcrate-attr=compiler_builtins \
		-Zcrate-attr='feature(compiler_builtins)' - </dev/null
endif

.PHONY: FORCE
.DELETE_ON_ERROR:

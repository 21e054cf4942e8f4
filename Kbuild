# SPDX-License-Identifier: GPL-2.0

ifneq ($(KBUILD_EXTMOD),)
include $(src)/Kbuild.external
endif

obj-$(CONFIG_FRAMEWALK) += framewalk.o
framewalk-y := rust/framewalk.o \
	$(patsubst %,rust/sys/%.o,code cpus entry file hidden memory mm notes sample shim worker)

ccflags-y += -I$(src)/rust/sys -I$(src)/include/uapi
# The shims stand for inline functions, and some run for each frame.
ccflags-remove-y += $(CC_FLAGS_FTRACE)

# The headers use fixed-width types alone, so bindgen needs none of the kernel's C flags.
framewalk-bindgen-paths := $(srctree)/arch/$(SRCARCH)/include/uapi \
	$(objtree)/arch/$(SRCARCH)/include/generated/uapi $(srctree)/include/uapi $(srctree)/include

quiet_cmd_framewalk_bindgen = BINDGEN $@
      cmd_framewalk_bindgen = $(BINDGEN) $< -o $@ --rust-target 1.85 --use-core --formatter none \
	--ctypes-prefix kernel::ffi --no-layout-tests --no-doc-comments --with-derive-default \
	--allowlist-item '(framewalk|FRAMEWALK)_.*' --no-recursive-allowlist \
	--allowlist-type '__[us][0-9]+' \
	-- -nostdinc -D__EXPORTED_HEADERS__ -w \
	$(addprefix -I,$(framewalk-bindgen-paths))

$(obj)/uapi_generated.rs: $(src)/include/uapi/linux/framewalk.h FORCE
	$(call if_changed,framewalk_bindgen)

$(obj)/shim_generated.rs: $(src)/rust/sys/shim.h FORCE
	$(call if_changed,framewalk_bindgen)

quiet_cmd_framewalk_cpp = CPP     $@
      cmd_framewalk_cpp = $(CPP) $(c_flags) -xc -P $< | sed '1,/^FRAMEWALK_RUST_FOLLOWS$$/d' >$@

$(obj)/peek_generated.rs: $(src)/rust/sys/peek.in FORCE
	$(call if_changed_dep,framewalk_cpp)

targets += uapi_generated.rs shim_generated.rs peek_generated.rs

$(obj)/rust/framewalk.o: $(obj)/uapi_generated.rs $(obj)/shim_generated.rs
$(obj)/rust/framewalk.o: $(if $(CONFIG_X86_64),$(obj)/peek_generated.rs)
$(obj)/rust/framewalk.o: export FRAMEWALK_GENERATED := $(abspath $(obj))

ifneq ($(framewalk-stock),)
include $(src)/Kbuild.stock
endif

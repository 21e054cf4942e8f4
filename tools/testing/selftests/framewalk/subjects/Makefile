# SPDX-License-Identifier: GPL-2.0
# The test subjects. ../Makefile includes this.

VPATH := subjects
CC := $(TRIPLE)-gcc $(TABLES)
CLANG := clang --target=$(TRIPLE) $(TABLES)
OBJCOPY := $(TRIPLE)-objcopy
CFLAGS := -O2 -Wall -Werror -fomit-frame-pointer -Isubjects -I$(OUTPUT)/include

# The assembler warns of each function that SFrame cannot describe.
SFRAME := -Wa,--gsframe,--no-warn
NO_TABLES := -fno-asynchronous-unwind-tables -fno-unwind-tables
DEBUG_FRAME := -g $(NO_TABLES)
DROP_EH_FRAME = $(OBJCOPY) -R .eh_frame -R .eh_frame_hdr $@

# $(call subject,name,sources,compiler and flags[,command to run afterwards])
define subject_rule
SUBJECTS += $(S)/$(1)
$(S)/$(1): $(2) probe.h cases.h emit.h linked.h functions.inc subjects/Makefile $(HEADER) | $(S)
	$(3) $$(CFLAGS) $$(FLAGS_$(1)) -o $$@ $$(filter %.c %.cc %.S %.o %.so,$$^)
	$(4)
endef
subject = $(eval $(call subject_rule,$(1),$(2),$(3),$(4)))
, := ,

$(S):
	mkdir -p $@

# One program, as every toolchain makes it.
$(call subject,chain,chain.c,$(CC))
$(call subject,chain-no-pie,chain.c,$(CC) -no-pie)
$(call subject,chain-static,chain.c,$(CC) -static)
$(call subject,chain-clang,chain.c,$(CLANG))
$(call subject,chain-lld,chain.c,$(CLANG) -fuse-ld=lld)
$(call subject,chain-mold,chain.c,$(CLANG) -fuse-ld=mold)
$(call subject,chain-no-hdr,chain.c,$(CC) -Wl$$(,)--no-eh-frame-hdr)
$(call subject,chain-segments,chain.c,$(CC) -DFAR -no-pie -Wl$$(,)--section-start=.far=0x2000000)
$(call subject,chain-no-sections,chain.c,$(CC),llvm-objcopy --strip-sections $$@)
$(call subject,chain-32,chain.c,$(CC32) -funwind-tables $$(LINK32))
$(call subject,chain-frame-pointers,chain.c,$(CC) $(NO_TABLES))
FLAGS_chain-frame-pointers := -fno-omit-frame-pointer

# And in every format.
$(foreach version,2 3 4 5,$(call subject,chain-dwarf$(version),chain.c, \
	$(CLANG) $(NO_TABLES) -gdwarf-$(version)))
$(call subject,chain-dwarf-32,chain.c,$(CC32) $(DEBUG_FRAME) $$(LINK32))
$(call subject,chain-debug,chain.c,$(CC) $(DEBUG_FRAME))
$(call subject,chain-zlib,chain.c,$(CC) $(DEBUG_FRAME) -gz=zlib)
$(call subject,chain-zstd,chain.c,$(CC) $(DEBUG_FRAME) -gz=zstd)
SPLIT = $(OBJCOPY) --only-keep-debug $@ $@.debug && $(OBJCOPY) --strip-debug $@
$(call subject,chain-build-id,chain.c,$(CC) $(DEBUG_FRAME) -Wl$$(,)--build-id=0xc0ffee,$$(SPLIT))
$(call subject,chain-debuglink,chain.c,$(CC) $(DEBUG_FRAME) -Wl$$(,)--build-id=none, \
	$$(SPLIT) && $(OBJCOPY) --add-gnu-debuglink=$$@.debug $$@)

# And in none.
$(call subject,chain-bare,chain.c,$(CC) $(NO_TABLES))
$(call subject,chain-bare-clang,chain.c,$(CLANG) $(NO_TABLES))
$(call subject,chain-bare-32,chain.c,$(CC32) $(NO_TABLES) $$(LINK32))
$(call subject,frames-bare,frames.c,$(CC) $(NO_TABLES))
$(call subject,rewrites,rewrites.c,$(CC))

# Hard frames.
$(call subject,liblazy.so,lazy.c,$(CC) -shared -fPIC -Wl$$(,)-soname=liblazy.so)
LAZY = -DLAZY -Wl,-z,lazy,--no-as-needed,-rpath,'$$ORIGIN'
$(call subject,frames,frames.c $(S)/liblazy.so,$(CC) $$(LAZY))
$(call subject,frames-clang,frames.c $(S)/liblazy.so,$(CLANG) $$(LAZY))
$(call subject,frames-32,frames.c,$(CC32) -funwind-tables -g $$(LINK32))
$(call subject,frames-32-static,frames.c,$(CC32) -funwind-tables -g -static)
$(call subject,assembly,assembly.c asm-$(ARCH).S,$(CC))
$(call subject,runtimes,runtimes.c runtimes-$(ARCH).S,$(CC))
$(call subject,runtimes-no-cfi,runtimes.c runtimes-$(ARCH).S,$(CC) $(NO_TABLES))
FLAGS_runtimes-no-cfi := -fno-omit-frame-pointer
$(call subject,throw,throw.cc,$(TRIPLE)-g++)
$(call subject,profiled,profiled.cc,$(TRIPLE)-g++ -g)
$(call subject,chain-split.so,chain.c,$(CC) $(DEBUG_FRAME) -shared -fPIC -Wl$$(,)-Bsymbolic, \
	$$(SPLIT) && $(OBJCOPY) --add-gnu-debuglink=$$@.debug $$@)

# Each binutils is run from its own root, with its own C library.
LIBRARIES = $(addprefix $(BINUTILS)/$*/,lib/x86_64-linux-gnu usr/lib/x86_64-linux-gnu)
$(S)/binutils-%/as: subjects/Makefile | $(S)
	mkdir -p $(@D)
	for tool in ld as; do \
		printf '#!/bin/sh\nexec %s --library-path %s:%s %s "$$@"\n' \
			$(firstword $(wildcard $(LIBRARIES:=/ld-linux-x86-64.so.2))) $(LIBRARIES) \
			$(BINUTILS)/$*/usr/bin/$(TRIPLE)-$$tool >$(@D)/$$tool && \
		chmod +x $(@D)/$$tool || exit; \
	done

# $(call sframe,version,root)
define sframe
$(call subject,frames-sframe$(1),frames.c $(2:%=$(S)/binutils-%/as), \
	$(CC) $(2:%=-B$(S)/binutils-%/) -fno-use-linker-plugin $(SFRAME))
$(call subject,assembly-sframe$(1),assembly.c asm-$(ARCH).S $(2:%=$(S)/binutils-%/as), \
	$(CC) $(2:%=-B$(S)/binutils-%/) -fno-use-linker-plugin $(SFRAME))
endef

# Chains that change method at every frame.
# $(call link,name,next,compiler and flags,flags that override CFLAGS[,command to run afterwards])
link = $(eval FLAGS_$(1).o := $(4))$(call subject,$(1).o,link.c,$(3) -c -DNAME=$(1) -DNEXT=$(2),$(5))
FRAME_POINTER := $(NO_TABLES) -fno-omit-frame-pointer

# The toolchains for 32-bit ARM make none of these.
ifneq ($(ARCH),arm)
$(call subject,chain-static-pie,chain.c,$(CC) -static-pie)
$(call subject,chain-dwarf64,chain.c,$(CLANG) $(DEBUG_FRAME) -gdwarf64)
$(call subject,chain-both,chain.c,$(CC) $(SFRAME))
$(call subject,chain-sframe,chain.c,$(CC) $(SFRAME),$$(DROP_EH_FRAME))
$(call sframe,2,)
ifneq ($(BINUTILS),)
$(call sframe,1,bookworm)
$(call sframe,3,forky)
endif
$(call link,sframe_outer,eh_frame_link,$(CC) $(SFRAME),-DLOCALS=5,$$(DROP_EH_FRAME))
$(call link,eh_frame_link,frame_pointer_link,$(CC),-DLOCALS=9)
$(call link,frame_pointer_link,sframe_inner,$(CC),-DLOCALS=13 $(FRAME_POINTER))
$(call link,sframe_inner,last,$(CC) $(SFRAME),-DLOCALS=3,$$(DROP_EH_FRAME))
$(call subject,mixed,mixed.c $(addprefix $(S)/,sframe_outer.o eh_frame_link.o \
	frame_pointer_link.o sframe_inner.o),$(CC) -DFIRST=sframe_outer)
$(call subject,costly,costly.c,$(CC))
endif

# Work for the judge, as distributions with frame pointers build it.
$(call subject,busy,busy.c,$(CC))
$(call subject,busy-no-cfi,busy.c,$(CC))
FLAGS_busy := -fno-omit-frame-pointer -mno-omit-leaf-frame-pointer
FLAGS_busy-no-cfi := $(FRAME_POINTER)

# Code that comes and goes.
PLUGIN = -shared -nostdlib -fPIC -Wl,-e,plugin,-z,separate-code,-z,max-page-size=4096,--build-id=none
$(call subject,first.so,plugin.c,$(CC) -DLOCALS=3 $$(PLUGIN))
$(call subject,second.so,plugin.c,$(CC) -DLOCALS=9 $$(PLUGIN))
$(call subject,loader,loader.c,$(CC) -Wl$$(,)-z$$(,)separate-code)
$(call subject,loader-32,loader.c,$(CC32) -funwind-tables $$(LINK32))
$(call subject,libconstructor.so,constructor.c,$(CC) -shared -fPIC -Wl$$(,)-soname=libconstructor.so)
BESIDE = -Wl,--no-as-needed,-rpath,'$$ORIGIN'
$(call subject,brief,brief.c $(S)/libconstructor.so,$(CC) $$(BESIDE))

$(call subject,abi,abi.c,$(CC) -static)
$(call subject,abi-32,abi.c,$(CC32) -static)
$(call subject,jit,$(SAMPLES)/jit.c,$(CC))
$(call subject,timed,timed.c,$(CC))
$(call subject,timed-frame-pointers,timed.c,$(CC))
FLAGS_timed-frame-pointers := -fno-omit-frame-pointer
$(call subject,timed-no-cfi,timed.c,$(CC))
FLAGS_timed-no-cfi := -fno-omit-frame-pointer -fno-asynchronous-unwind-tables -fno-unwind-tables
$(call subject,timed-no-rules,timed.c,$(CC))
FLAGS_timed-no-rules := -fomit-frame-pointer -fno-asynchronous-unwind-tables -fno-unwind-tables

ifeq ($(ARCH),arm64)
$(call subject,sve,sve.c,$(CC) -march=armv8.2-a+sve)
$(call subject,sve-clang,sve.c,$(CLANG) -march=armv8.2-a+sve)

KEY_a := -mbranch-protection=pac-ret+leaf
KEY_b := -mbranch-protection=pac-ret+leaf+b-key
$(foreach key,a b, \
	$(call subject,frames-key-$(key),frames.c $(S)/liblazy.so,$(CC) $(KEY_$(key)) $$(LAZY)) \
	$(call subject,frames-key-$(key)-fp,frames.c $(S)/liblazy.so,$(CC) $(KEY_$(key)) $$(LAZY)) \
	$(eval FLAGS_frames-key-$(key)-fp := -fno-omit-frame-pointer))
$(call link,key_a_sframe,unsigned_link,$(CC) $(SFRAME) $(KEY_a),-DLOCALS=5,$$(DROP_EH_FRAME))
$(call link,unsigned_link,key_b_frame_pointer,$(CC) -mbranch-protection=none,-DLOCALS=7)
$(call link,key_b_frame_pointer,key_b_debug_frame,$(CC) $(KEY_b),-DLOCALS=9 $(FRAME_POINTER))
$(call link,key_b_debug_frame,last,$(CC) $(KEY_b) $(DEBUG_FRAME),-DLOCALS=3)
$(call subject,mixed-keys,mixed.c $(addprefix $(S)/,key_a_sframe.o unsigned_link.o \
	key_b_frame_pointer.o key_b_debug_frame.o),$(CC) $(KEY_a) -DFIRST=key_a_sframe)
endif

ifneq ($(ARCH),x86_64)
$(foreach state,arm thumb, \
	$(call subject,busy-$(state),busy.c,$(CC32) -m$(state) $$(LINK32)) \
	$(call subject,busy-$(state)-ehabi,busy.c,$(CC32) -m$(state) -funwind-tables $$(LINK32)))

# GCC's Thumb code has no usable frame record, so that link is clang's.
CLANG32 := clang --target=arm-linux-gnueabihf -fno-exceptions
$(call link,arm_dwarf,thumb_ehabi,$(CC32) -marm $(DEBUG_FRAME),-DLOCALS=5)
$(call link,thumb_ehabi,arm_fp,$(CC32) -mthumb -funwind-tables,-DLOCALS=7)
$(call link,arm_fp,thumb_dwarf,$(CC32) -marm,-DLOCALS=9 $(FRAME_POINTER))
$(call link,thumb_dwarf,arm_ehabi,$(CC32) -mthumb $(DEBUG_FRAME),-DLOCALS=3)
$(call link,arm_ehabi,thumb_fp,$(CC32) -marm -funwind-tables,-DLOCALS=600)
$(call link,thumb_fp,arm_clang_fp,$(CLANG32) -mthumb,-DLOCALS=5 $(FRAME_POINTER))
$(call link,arm_clang_fp,thumb_eh_frame,$(CLANG32) -marm,-DLOCALS=5 $(FRAME_POINTER))
$(call link,thumb_eh_frame,last,$(CLANG32) -mthumb -fdwarf-exceptions -funwind-tables,-DLOCALS=5)
$(call subject,mixed-32,mixed.c $(addprefix $(S)/,arm_dwarf.o thumb_ehabi.o arm_fp.o \
	thumb_dwarf.o arm_ehabi.o thumb_fp.o arm_clang_fp.o thumb_eh_frame.o), \
	$(CC32) -g -DFIRST=arm_dwarf $$(LINK32))
else
$(call subject,widths,widths.S,$(CC) -nostdlib -static)
$(call subject,chain-gold,chain.c,$(CC) -fuse-ld=gold)
$(call subject,chain-musl,chain.c,musl-gcc)
$(call subject,frames-musl,frames.c,musl-gcc -static)
$(call link,i386_frame_pointer,i386_eh_frame,$(CC32) -fno-pic,-DLOCALS=5 $(FRAME_POINTER))
$(call link,i386_eh_frame,last,$(CC32) -fno-pic,-DLOCALS=7)
$(call subject,mixed-32,mixed.c $(S)/i386_frame_pointer.o $(S)/i386_eh_frame.o, \
	$(CC32) -no-pie -DFIRST=i386_frame_pointer)
endif

ifeq ($(ARCH),arm)
# Neither uprobes nor the kernel's own walker know Thumb code, and that walker takes APCS frames.
FLAGS_chain-frame-pointers += -marm -mapcs-frame
# A system call takes Thumb's frame pointer for its number.
$(foreach name,runtimes-no-cfi timed-frame-pointers timed-no-cfi,$(eval FLAGS_$(name) += -marm))
FLAGS_busy := -fno-omit-frame-pointer
FLAGS_rewrites := -marm
$(foreach state,arm thumb, \
	$(call subject,known-$(state)-ehabi,known.c,$(CC32) -m$(state) $(TABLES)) \
	$(call subject,known-$(state)-debug,known.c,$(CC32) -m$(state) -g) \
	$(call subject,known-$(state)-bare,known.c,$(CC32) -m$(state)))
$(call subject,chain-arm,chain.c,$(CC) -marm)
endif

# Other languages.
SUBJECTS += $(S)/words $(S)/pure-go $(S)/cgo-go $(S)/busy-go $(S)/idle-go
$(S)/words: words.rs | $(S)
	rustc --edition 2021 -O -C strip=debuginfo --target $(RUST_TARGET) -C linker=$(TRIPLE)-gcc -o $@ $<
$(S)/%-go: %.go probe.h | $(S)
	CC=$(TRIPLE)-gcc CGO_ENABLED=1 GOARCH=$(subst x86_64,amd64,$(ARCH)) go build -o $@ $<

# Those that serve one group of tests.
include $(wildcard subjects/*.mk)

subjects: $(SUBJECTS)

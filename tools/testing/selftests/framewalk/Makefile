# SPDX-License-Identifier: GPL-2.0
# The kselftests: one program, which cargo builds, and the subjects that it unwinds.
#
#   make OUTPUT=dir [ARCH=...]      builds both into dir
#   make OUTPUT=dir run_tests       runs them, on a kernel that has the module
#
# BINUTILS names a directory with the roots "bookworm" and "forky", whose binutils
# write SFrame versions 1 and 3.

ARCH ?= x86_64
OUTPUT ?= $(CURDIR)/build
export CARGO_TARGET_DIR ?= $(OUTPUT)/target

TOP := $(abspath ../../../..)
SAMPLES := $(TOP)/samples
S := $(OUTPUT)/subjects
PROGRAMS := selftest framewalk examples/jit

all: subjects $(OUTPUT)/selftest

# In a kernel's tree, this adds the targets of every kselftest.
TEST_CUSTOM_PROGS := $(OUTPUT)/selftest
TEST_FILES := $(S) $(OUTPUT)/framewalk $(OUTPUT)/jit
EXTRA_CLEAN := $(TEST_CUSTOM_PROGS) $(TEST_FILES) $(OUTPUT)/include $(OUTPUT)/target
ifneq ($(wildcard ../lib.mk),)
include ../lib.mk
else
run_tests: all
	$(TEST_CUSTOM_PROGS)

clean:
	rm -rf $(EXTRA_CLEAN)
endif

RUST_TARGET = $(subst -linux,-unknown-linux,$(TRIPLE))
override ARCH := $(ARCH:x86=x86_64)
ifeq ($(ARCH),arm)
TRIPLE := arm-linux-gnueabihf
RUST_TARGET := armv7-unknown-linux-gnueabihf
CC32 := $(TRIPLE)-gcc
# C has no unwind tables there unless it asks.
TABLES := -funwind-tables
else ifeq ($(ARCH),arm64)
TRIPLE := aarch64-linux-gnu
CC32 := arm-linux-gnueabihf-gcc
# Its library directory, which has the armhf C library, is copied for the guest.
LINK32 := -Wl,-rpath,/usr/local/lib/armhf,--dynamic-linker=/usr/local/lib/armhf/ld-linux-armhf.so.3
else
TRIPLE := x86_64-linux-gnu
CC32 := i686-linux-gnu-gcc
endif

# A program must see no other header of a kernel's tree.
HEADER := $(OUTPUT)/include/linux/framewalk.h
$(HEADER): $(TOP)/include/uapi/linux/framewalk.h
	install -D -m 644 $< $@

include subjects/Makefile

$(OUTPUT)/selftest: FORCE
	cargo build -q --release --locked --target $(RUST_TARGET) --workspace \
		--bin selftest --bin framewalk --example jit
	install -C -t $(OUTPUT) $(addprefix $(CARGO_TARGET_DIR)/$(RUST_TARGET)/release/,$(PROGRAMS))

.PHONY: all subjects run_tests clean FORCE
.DELETE_ON_ERROR:

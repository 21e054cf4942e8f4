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
TEST_GEN_PROGS := $(OUTPUT)/selftest

TOP := $(abspath ../../../..)
S := $(OUTPUT)/subjects

RUST_TARGET = $(subst -linux,-unknown-linux,$(TRIPLE))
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

all: subjects $(TEST_GEN_PROGS)

include subjects/Makefile

$(OUTPUT)/selftest: FORCE
	cargo build -q --release --locked --target $(RUST_TARGET) --workspace --bins --examples
	install -C -t $(OUTPUT) $(addprefix $(RUST_OUTPUT)/,selftest examples/jit)

RUST_OUTPUT = $(or $(CARGO_TARGET_DIR),$(TOP)/target)/$(RUST_TARGET)/release

run_tests: all
	$(TEST_GEN_PROGS)

clean:
	rm -rf $(S) $(TEST_GEN_PROGS) $(OUTPUT)/jit

.PHONY: all subjects run_tests clean FORCE
.DELETE_ON_ERROR:

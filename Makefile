# SPDX-License-Identifier: GPL-2.0

define HELP
In a Debian 13 tool root and a QEMU guest, which are made on first use:
  make                 build the kernel, the module and the command
  make demo            profile some programs with and without framewalk
  make run [CMD=...] [SHARE=dir] [MEMORY=256M] [SERVER=1] [ICOUNT=1] [TIMEOUT=seconds]
                       run a command in the guest, or get a shell there
  make check           the unit tests, which need no guest
  make test [TESTS=...]  all tests and linters, or only the selftests with these names
  make test-long [PARTS=...]  long windows for the judge, the whole census, every kernel, and each way to install
  make runtimes [PARTS=...] [WALKERS=framewalk,fp,dwarf] [SAMPLES=n] [HOSTED=1] [UPDATE=1]
                       the share of right stacks in Go, the JVM, Python and others
  make bench [PARTS=...] [UPDATE=1]
                       what it costs. UPDATE=1 writes the figures of both into the manual
  make series          write the patches as one would send them, with framewalk, into out/series
  make lint | fuzz | stress | docs | deb | rpm
These take ARCH=arm64, and KERNEL=debian, bookworm, bullseye, backports, cloud, 16k or patched. demo and deb
default to debian, the others to patched, whose source KERNEL_SRC=tree-or-tarball gives in place of Debian's Linux 7.3.
run, test and demo also take ARCH=arm, which is always patched, and with it THUMB=1.

Against your own kernel's headers, or its tree if it is patched:
  make KDIR=dir [CONFIG_FRAMEWALK_...=y|n]       build framewalk.ko
  make install KDIR=dir [PREFIX=] [DESTDIR=]     install it, and the command with its files
endef

# Users' text reaches the scripts through the environment, and is never expanded here.
unexport CMD
override export FRAMEWALK_CMD := $(value CMD)
override export SHARE := $(value SHARE)
override export KERNEL_SRC := $(value KERNEL_SRC)

ENTER := tools/vm/enter
RUNTIMES := $(addprefix python=3.,10 11 12 13t 14 14t) openjdk=17 nodejs=18 nodejs=22 ruby=3.4 $(addprefix php=8.,0 1 5)
PREFIX ?= /usr/local

ifdef KDIR
all: module
else
all:
	@$(ENTER) tools/vm/build
endif

# As Kbuild.external decides. Any other kernel takes the Rust as an object that is built without it.
has-option = $(shell grep -sx 'CONFIG_$1=y' '$(KDIR)/.config')
is-patched = $(and $(call has-option,UNWIND_USER_BACKEND),$(wildcard $(KDIR)/rust/libkernel.rmeta))
kernel-arch = $(if $(call has-option,ARM64),arm64,$(if $(call has-option,X86_64),x86_64,other))

module:
	@test -f '$(KDIR)/.config' || { echo "KDIR must be a kernel's headers, or its configured and built tree" >&2; exit 1; }
	@$(if $(is-patched),:,$(MAKE) -f tools/object/Makefile ARCH=$(kernel-arch) O=prebuilt)
	$(MAKE) -C '$(KDIR)' M='$(CURDIR)' modules

run:
	@$(ENTER) tools/vm/run $${FRAMEWALK_CMD:+"$$FRAMEWALK_CMD"}

demo:
	@KERNEL=$(or $(KERNEL),$(if $(value KERNEL_SRC)$(filter arm armhf,$(ARCH)),patched,debian)) $(ENTER) tools/vm/demo

test:
	@$(ENTER) tools/vm/test $(if $(TESTS),selftests -- $(TESTS),$(PARTS))

check:
	@$(ENTER) tools/vm/test units

test-long:
	@$(if $(filter packages,$(or $(PARTS),packages)),tools/vm/bootstrap system trixie && tools/vm/bootstrap system bookworm)
	@$(if $(filter languages,$(or $(PARTS),languages)),tools/vm/conda $(RUNTIMES))
	@$(ENTER) tools/vm/test $(or $(PARTS),stock series packages arm languages host install in-tree server narrow) -- --long $(TESTS)

lint:
	@$(ENTER) tools/vm/test lint

# Under KASAN a large table takes a minute to build, so the sweep of memory limits is the short one.
stress:
	@DEBUG=1 TIMEOUT=0 $(ENTER) tools/vm/test selftests -- harm. leases. limits.every_allocation
	@DEBUG=1 TIMEOUT=0 $(ENTER) tools/vm/test selftests -- --long --storm $$(($(or $(MINUTES),30) * 60)) storm. hostile.

bench:
	@$(ENTER) tools/vm/bench $(if $(UPDATE),--update) $(PARTS)

runtimes:
	@tools/vm/conda ruby=3.4
	@$(ENTER) tools/vm/runtimes $(if $(UPDATE),--update) $(if $(HOSTED),--hosted) $(if $(WALKERS),--walkers $(WALKERS)) \
		$(if $(SAMPLES),--samples $(SAMPLES)) $(PARTS)

fuzz:
	@$(ENTER) tools/testing/fuzz/run $(or $(SECONDS),600) $(TARGETS)

series:
	@$(ENTER) tools/series/write out/series

docs:
	@$(ENTER) sphinx-build -q -W -d /tmp/doctrees Documentation out/manual

deb:
	@KERNEL=$(or $(KERNEL),$(if $(CONFIG)$(value KERNEL_SRC),patched,debian)) $(ENTER) tools/vm/deb $(if $(CONFIG),- <'$(CONFIG)')

rpm:
	@KERNEL=debian $(ENTER) tools/vm/rpm

install:
	cargo build --release --locked --package framewalk
	tools/framewalk/install "$${CARGO_TARGET_DIR:-target}/release/framewalk" '$(PREFIX)' '$(DESTDIR)'
ifdef KDIR
	$(MAKE) module
	$(MAKE) -C '$(KDIR)' M='$(CURDIR)' INSTALL_MOD_PATH='$(DESTDIR)' modules_install
else
	@echo 'The module is not installed: that takes KDIR=, such as /lib/modules/$$(uname -r)/build.'
endif

clean:
	$(if $(KDIR),$(MAKE) -C '$(KDIR)' M='$(CURDIR)' clean)
	rm -rf out prebuilt target

help:
	@:$(info $(HELP))

.PHONY: all module run demo check test test-long lint stress bench runtimes fuzz series docs deb rpm install clean help

# SPDX-License-Identifier: GPL-2.0
# The workloads of `make runtimes`. ROOT has the packages of tools/vm/packages.runtimes.

O := $(OUTPUT)
LIB := $(ROOT)/usr/lib/x86_64-linux-gnu
IN_ROOT := LD_LIBRARY_PATH=$(LIB) $(ROOT)/usr/bin
CFLAGS := -O2 -Wall -Wextra -Werror -idirafter $(ROOT)/usr/include

LINKED := $(addprefix $O/,dav1d x264 zstd openblas luajit)
COPIED := $(addprefix $O/,chain.js filters.js chain.py work.lua work.rb work.php with)
all: $(LINKED) $(COPIED) $(addprefix $O/,c c-fp c++ rust go-cgo go-copy ocaml Chain.class Filters.class musl upx \
	clip.ivf boost chain.beam ghc ghc-g)

$O/lib:
	mkdir -p $@

$(COPIED): $O/%: % | $O/lib
	cp $< $@

$O/go-%: %.go | $O/lib
	go build -o $@ $<

$O/ocaml: effects.ml | $O/lib
	cp $< $O
	cd $O && OCAMLLIB=$(firstword $(wildcard $(LIB)/ocaml/*)) $(IN_ROOT)/ocamlopt.opt -o $@ $<

$O/%.class: %.java | $O/lib
	$(ROOT)/usr/lib/jvm/java-21-openjdk-amd64/bin/javac -d $O $<

$O/chain.beam: chain.erl | $O/lib
	./with $(ROOT) erlc $< $O

# GHC knows its files by their installed paths.
$O/ghc-g: GHCFLAGS := -g
$O/ghc $O/ghc-g: Mix.hs | $O/lib
	unshare -Urm sh -ec 'mount -t overlay -o lowerdir=/usr:$(ROOT)/usr none /usr; mount -t tmpfs none /var/lib; \
		cp -r $(ROOT)/var/lib/ghc /var/lib; ghc-pkg recache; ghc -v0 -O $(GHCFLAGS) -outputdir $@.objects -o $@ $<'

$O/boost: fiber.cc records.c driver.c driver.h | $O/lib
	$(CC) $(CFLAGS) -Dmain=drive -c -o $@.o driver.c
	$(CC) $(CFLAGS) -o $@ $< records.c $@.o $(LIB)/libboost_context.a -lstdc++

# Only these libraries come along, so that the C library stays the guest's own.
$O/dav1d: LIBS := libdav1d.so.7
$O/x264: LIBS := libx264.so.164
$O/zstd: LIBS := libzstd.so.1
$O/openblas: LIBS := openblas-serial/libopenblas.so.0 libgfortran.so.5
$O/luajit: LIBS := libluajit-5.1.so.2
$(LINKED): $O/%: %.c driver.c driver.h picture.h | $O/lib
	cp $(addprefix $(LIB)/,$(LIBS)) $O/lib
	$(CC) $(CFLAGS) -o $@ $< driver.c $(addprefix $O/lib/,$(notdir $(LIBS))) \
		-Wl,--disable-new-dtags,-rpath,'$$ORIGIN/lib'

$O/c-fp: CFLAGS += -fno-omit-frame-pointer
$O/c $O/c-fp: records.c driver.c driver.h | $O/lib
	$(CC) $(CFLAGS) -o $@ $< driver.c

$O/c++: words.cc driver.c driver.h | $O/lib
	$(CC) $(CFLAGS) -o $@ $< driver.c -lstdc++

$O/rust: words.rs driver.c driver.h | $O/lib
	rustc -O -Dwarnings --edition 2021 --crate-type staticlib -o $@.a $<
	$(CC) $(CFLAGS) -Wl,--gc-sections -o $@ driver.c $@.a

$O/musl: records.c driver.c driver.h | $O/lib
	musl-gcc $(CFLAGS) -o $@ $< driver.c

$O/upx: records.c driver.c driver.h | $O/lib
	$(CC) $(CFLAGS) -static -o $@.unpacked $< driver.c
	nm -S $@.unpacked | awk '$$3 ~ /^[tTW]$$/ { print $$1, $$2, $$4 }' >$@.map
	$(IN_ROOT)/upx-ucl -qq -f -o $@ $@.unpacked >/dev/null

# With low delay, each packet holds one frame.
$O/clip.ivf: clip.c picture.h | $O/lib
	$(CC) $(CFLAGS) -o $O/clip $<
	$O/clip | $(IN_ROOT)/SvtAv1EncApp -i stdin --preset 8 --pred-struct 1 --crf 35 -b $@ 2>$@.log

.DELETE_ON_ERROR:

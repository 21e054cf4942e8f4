# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2034
# Shared by the scripts in this directory, on the host and in the tool root.

set -euo pipefail

VM=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
TOP=${VM%/tools/vm}
CACHE=${FRAMEWALK_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/framewalk}

say() { printf '==> %s\n' "$*" >&2; }
die() { printf 'error: %s\n' "$*" >&2; exit 1; }

export ARCH
case ${ARCH:=x86_64} in
x86_64 | x86)
	ARCH=x86_64 TRIPLE=x86_64-linux-gnu IMAGE=arch/x86/boot/bzImage GUEST_ROOT=/
	DEBIAN_ARCH=amd64 RUST_TARGET=x86_64-unknown-linux-gnu
	;;
arm64 | aarch64)
	ARCH=arm64 TRIPLE=aarch64-linux-gnu IMAGE=arch/arm64/boot/Image
	GUEST_ROOT=$CACHE/roots/arm64 DEBIAN_ARCH=arm64 RUST_TARGET=aarch64-unknown-linux-gnu
	;;
arm | armhf)
	ARCH=arm TRIPLE=arm-linux-gnueabihf IMAGE=arch/arm/boot/zImage GUEST_ROOT=$CACHE/roots/arm
	DEBIAN_ARCH=armhf RUST_TARGET=armv7-unknown-linux-gnueabihf
	;;
*) die "ARCH is x86_64, arm64 or arm, not $ARCH" ;;
esac
[ "${DEBUG:-0}" != 0 ] || DEBUG=
[ "${THUMB:-0}" != 0 ] && [ "$ARCH" = arm ] || THUMB=
[ "$ARCH${DEBUG:+-debug}" != arm-debug ] || die "Linux has no Rust under KASAN on 32-bit ARM"

export KERNEL
case ${KERNEL:=patched}-$ARCH${DEBUG:+-debug} in
patched-*) STOCK= ;;
debian-x86_64 | debian-arm64 | bookworm-x86_64 | bookworm-arm64 | bullseye-x86_64 | backports-x86_64 | \
	cloud-x86_64 | 16k-arm64) STOCK=$CACHE/roots/$KERNEL-$ARCH ;;
*)
	die "KERNEL is patched; on 64 bits debian or bookworm; on x86-64 bullseye, backports or cloud;" \
		"or on arm64 16k. DEBUG=1 takes patched"
	;;
esac

LINUX=$CACHE/linux
PATCHES=$TOP/patches
# Everything built for one guest. $STAGE becomes its /usr/local.
GUEST=$ARCH${THUMB:+-thumb}${DEBUG:+-debug}${STOCK:+-$KERNEL}
OUT=$CACHE/$GUEST
STAGE=$OUT/stage

KBUILD=(make -j"$(nproc)" ARCH="$ARCH" CROSS_COMPILE="$TRIPLE-"
	CROSS_COMPILE_COMPAT=arm-linux-gnueabihf- ${DEBUG:+LLVM=1}
	KBUILD_BUILD_USER=framewalk KBUILD_BUILD_HOST=guest)

# /dev/kvm can exist where the processor cannot virtualise.
has_kvm() { [ "$ARCH" = x86_64 ] && [ -w /dev/kvm ] && grep -qwE 'vmx|svm' /proc/cpuinfo; }

# Holds the named lock until the script exits, or calls unlock.
lock() {
	mkdir -p "$CACHE/locks"
	exec {LOCK}>"$CACHE/locks/$1"
	flock -n "$LOCK" || { say "Waiting for another build ($1)"; flock "$LOCK"; }
}
unlock() { exec {LOCK}>&-; }

# A step is done when its stamp holds the digest of its inputs. The stamp is
# written last, so an interrupted step runs again.
digest() { sha256sum | cut -c1-32; }
is_done() { [ "$(cat "$1" 2>/dev/null)" = "$2" ]; }

# Runs a command with its output in a log, which is shown if it fails.
# Meanwhile one line in $EVERY shows the progress.
logged() {
	local log=$CACHE/logs/$1.log
	shift
	mkdir -p "$CACHE/logs"
	"$@" 2>&1 | tee "$log" |
		sed -un "0~${EVERY:-100}"'s/^\(.\{0,76\}\).*/    \1/p' >&2 && return
	tail -n 40 "$log" >&2
	return 1
}

# Prints the packages of some lists, separated by commas.
packages() { sed 's/#.*//' "$@" | xargs | tr ' ' ,; }

# debian_root DIR SUITE OPTION...: unpacks Debian packages into DIR. The files
# pass through tar, so that they belong to whoever runs this.
debian_root() {
	local dir=$1 suite=$2 hooks=()
	shift 2
	# Backports' perf is for the deferred mode, which 32-bit ARM does not have. A system keeps its own.
	# shellcheck disable=SC2016 # mmdebstrap expands $1
	[ "$suite" != trixie ] || [[ $* = *--arch=armhf* || $dir = */system-* ]] || hooks=(
		--setup-hook="echo '$(<"$VM/apt.preferences")' >\"\$1/etc/apt/preferences.d/backports\""
		--setup-hook='sed -n "s/ trixie / trixie-backports /p" "$1/etc/apt/sources.list" \
			>"$1/etc/apt/sources.list.d/backports.list"')
	rm -rf "$dir" "$dir.tar"
	mkdir -p "$dir"
	mmdebstrap "${hooks[@]}" "$@" "$suite" "$dir.tar" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"} || return
	tar -xf "$dir.tar" -C "$dir" --no-same-owner --exclude='./dev/*' || return
	rm "$dir.tar"
	mkdir -p "$dir/usr/lib/modules" "$dir/usr/local"
}

# check NAME COMMAND...: runs one check and reports it in KTAP. Its output shows if it fails.
check() {
	local name=$1 output
	shift
	CHECKS=$((${CHECKS:-0} + 1))
	set +e
	output=$(set -e; "$@" 2>&1)
	# shellcheck disable=SC2181 # a condition would switch errexit off
	if [ $? = 0 ]; then
		echo "ok $CHECKS $name"
	else
		printf '# %s\n' "${output//$'\n'/$'\n# '}"
		echo "not ok $CHECKS $name"
	fi
	set -e
}

# The commands that the README and the first page of the manual give, without their comments.
# shellcheck disable=SC2016 # the backquotes are Markdown's
documented_commands() {
	{
		sed -En '/^`{3}sh/,/^`{3}/{/^`/!p}' "$TOP/README.md"
		sed -n 's/^    //p' "$TOP/Documentation/getting-started.rst"
	} | sed 's/ *# .*//'
}

# documented START: the command among those that starts so. Lint fails for one that no test asks for.
documented() { documented_commands | awk -v start="$1" 'index($0, start) == 1 && !seen[$0]++ { print; n++ } END { exit n != 1 }'; }

# as_root_on RELEASE: shell functions with which a documented command runs as on a machine with that kernel.
as_root_on() { echo "sudo() { \"\$@\"; }; uname() { echo '$1'; }"; }

# as_documented START [RELEASE]: runs it here, where we are root.
as_documented() {
	local command
	command=$(documented "$1")
	MAKEFLAGS=ENTER= bash -ec "$(as_root_on "${2:-}"); $command"
}

# Copies a benchmark's output, and writes the figures in it into the manual.
write_figures() {
	[ "$ARCH $KERNEL" = 'x86_64 patched' ] || die "the manual's figures choose their own ARCH and KERNEL"
	cargo build -q --release --locked --target "$RUST_TARGET" --workspace --bin figures
	"$CARGO_TARGET_DIR/$RUST_TARGET/release/figures" "$TOP"/Documentation/*.rst
}

# overlay DIR: until the mount namespace ends, changes to DIR go elsewhere.
overlay() {
	local layer
	layer=$(mktemp -d)
	mkdir "$layer"/{upper,work}
	mount -t overlay -o "userxattr,lowerdir=$1,upperdir=$layer/upper,workdir=$layer/work" none "$1"
}

# with_rpm COMMAND...: runs it with rpm's programs, which few users need, behind those of the tool root.
with_rpm() {
	"$VM/roots" rpm
	# shellcheck disable=SC2016 # the inner shell expands them
	unshare -Urm sh -ec 'mount -t overlay -o "lowerdir=/usr:$0/usr" none /usr; exec "$@"' "$CACHE/roots/rpm" "$@"
}

# debian_apt get|cache ARGUMENT...: apt in the tool root, which is read-only. It also knows $ARCH's
# packages. Its lists last until the tool root is left. $SUITE names an older release of Debian.
debian_apt() {
	local state=/tmp/apt-$ARCH${SUITE:-}
	local options=(-qq -o Dir::State::lists="$state/lists" -o Dir::Cache="$state" -o APT::Sandbox::User=root
		-o APT::Architectures::="$DEBIAN_ARCH" -o Acquire::Languages=none)
	[ -z "${SUITE:-}" ] || options+=(-o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts=-
		-o Dir::State::status=/dev/null -o Acquire::Check-Valid-Until=false)
	mkdir -p "$state"/{lists,archives}/partial
	{
		flock 3
		if [ ! -e "$state/done" ]; then
			sed "s/ trixie/ ${SUITE:-trixie}/" /etc/apt/sources.list >"$state/sources.list"
			apt-get "${options[@]}" update && touch "$state/done"
		fi
	} 3<"$state"
	"apt-$1" "${options[@]}" "${@:2}"
}

# Goes to a copy of the source in which packages are built, and which has its own build of the object.
copy_for_packages() {
	lock packages
	mkdir -p "$CACHE/deb" "$TOP/out"
	rm -rf "$CACHE"/deb/framewalk[-_]*
	rsync -a --delete --exclude=.git --filter=':- .gitignore' "$TOP/" "$CACHE/deb/framewalk"
	cd "$CACHE/deb/framewalk" || return
	export OBJECT_DIR=$CACHE/$ARCH/object-packages
}

# Checks the machine code of the guest's module, and prints how much stack it needs.
audit_module() {
	cargo run -q --release --locked --target x86_64-unknown-linux-gnu --bin audit -- \
		"$TRIPLE-objdump" "$OUT/module/framewalk.ko" "$ARCH, $KERNEL"
}

# The release of the guest's kernel, as uname -r gives it.
release() {
	if [ -n "$STOCK" ]; then ls "$STOCK/usr/lib/modules"; else cat "$OUT/kernel/include/config/kernel.release"; fi
}

# module_files DIR NAME...: the files of those modules in a kernel's DIR, each after those that it needs.
# A module that is built in or absent has none.
module_files() {
	local name file
	for name in "${@:2}"; do
		file=$(find "$1/kernel" -name "${name//[-_]/[-_]}.ko*")
		# shellcheck disable=SC2046 # a list of names
		[ -z "$file" ] || { module_files "$1" $(modinfo -F depends "$file" | tr , ' ') && echo "$file"; }
	done | awk '!seen[$0]++'
}

# object_in DIR MAKE-ARGUMENT...: builds the module's Rust for every stock kernel of $ARCH, as DIR/$OBJECT.
OBJECT=$ARCH.o_shipped
object_in() {
	mkdir -p "$1"
	flock "$1" make -s --no-print-directory -f "$TOP/tools/object/Makefile" ARCH="$ARCH" O="$1" "${@:2}"
}

# module_in DIR MAKE-ARGUMENT...: builds the module for the guest's kernel. For a stock one, the object
# is that in $OBJECT_DIR.
module_in() {
	mkdir -p "$1"
	if [ -z "$STOCK" ]; then
		"${KBUILD[@]}" --no-print-directory -s -C "$OUT/kernel" M="$TOP" MO="$1" "${@:2}"
		return
	fi
	# Before Linux 6.13, Kbuild builds only beside the source.
	rsync -a --exclude={'*.o','.*.cmd','*.rs'} "$TOP"/{Kbuild*,include,rust} "$1"
	install -D -C -m 644 -t "$1/prebuilt" "${OBJECT_DIR:-$CACHE/$ARCH/object}/$OBJECT"
	# Debian exports task_work_add() and most others do not, so some guests stand for those.
	[[ $KERNEL != bookworm && $KERNEL != bullseye ]] || set -- "$1" FRAMEWALK_WITHOUT=task_work_add "${@:2}"
	against_headers "$@"
}

# against_headers DIR MAKE-ARGUMENT...: runs Kbuild on DIR, with a stock kernel's headers. Older ones
# name a compiler that the tool root does not have.
against_headers() {
	make -j"$(nproc)" --no-print-directory -s -C "$STOCK"/usr/src/linux-headers-*-common \
		O="$STOCK/usr/src/linux-headers-$(release)" CC="$TRIPLE-gcc" CROSS_COMPILE="$TRIPLE-" M="$1" "${@:2}"
}

# SPDX-License-Identifier: GPL-2.0
# "make rpm" builds this in the source tree, and defines "upstream" as its version.

# The files come stripped, and the module's object must stay as it is.
%global __os_install_post %{_rpmconfigdir}/brp-compress
%global debug_package %{nil}
%global _build_id_links none
%global units framewalk.service framewalk-collect.service
%global helpers /usr/libexec/framewalk

Name:           framewalk
Version:        %{upstream}
Release:        1
Summary:        Whole user stacks for perf, BPF and ftrace
License:        MIT AND Apache-2.0 AND CDDL-1.0 AND ISC AND LGPL-2.1-or-later
Group:          Development/Tools
Packager:       The framewalk project <packages@framewalk.invalid>
ExclusiveArch:  x86_64 aarch64
Requires:       kmod
Recommends:     ca-certificates framewalk-module perf

%description
framewalk unwinds user stacks in the kernel, from DWARF call frame information,
SFrame and ARM exception tables, so that programs without frame pointers get
whole call chains.

This package has the command that attaches processes, records and reports
profiles, collects them all the time, and shows where stacks break.

%package dkms
Summary:        The kernel module of framewalk, for DKMS
License:        GPL-2.0-only
Group:          System Environment/Kernel
Requires:       binutils dkms gcc make
Recommends:     framewalk kernel-devel
Provides:       framewalk-module = %{version}

%description dkms
This package has the kernel module of framewalk. DKMS compiles its C for each
kernel whose headers are installed, links that to the compiled Rust, and signs
the result.

%prep

%build

%install
packaging/stage command %{_target_cpu} %{buildroot}
packaging/stage module %{_target_cpu} %{buildroot} %{version}
install -D -m 644 -t %{buildroot}/usr/share/doc/framewalk-dkms LICENSES/GPL-2.0

%check

%preun
[ "$1" != 0 ] || [ ! -d /run/systemd/system ] || systemctl --quiet disable --now %{units} || :

%posttrans
[ ! -d /run/systemd/system ] || { systemctl daemon-reload && systemctl try-restart %{units}; } || :

%pre dkms
[ "$1" = 1 ] || %{helpers}/module keep

%posttrans dkms
%{helpers}/module install

%preun dkms
[ "$1" != 0 ] || %{helpers}/module remove

%transfiletriggerin dkms -- /lib/modules /usr/lib/modules /usr/src/kernels
cat >/dev/null
%{helpers}/module kernel

%files
%doc /usr/share/doc/framewalk
/usr/bin/framewalk
/usr/include/linux/framewalk.h
/usr/lib/systemd/system/*.service
%dir %{helpers}
%{helpers}/services
/usr/share/bash-completion/completions/framewalk
/usr/share/fish/vendor_completions.d/framewalk.fish
/usr/share/zsh/site-functions/_framewalk
/usr/share/man/man1/*

%files dkms
%doc /usr/share/doc/framewalk-dkms
%dir %{helpers}
%{helpers}/module
%{helpers}/package
/usr/src/framewalk-%{version}

%changelog
* Sun Dec 27 2026 The framewalk project <packages@framewalk.invalid> - 0.2.0-1
- The module for stock kernels, built by DKMS, and the command.

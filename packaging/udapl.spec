# Packs a tree that is already built: `make rpm` defines `tree` and `udapl_version`.
# The payload and digests are ones that Enterprise Linux 7 can read.
%global _binary_payload w6.gzdio
%global _build_id_links none
%global debug_package %{nil}
%global __os_install_post %{nil}

Name: udapl
Version: %{udapl_version}
Release: 1
Summary: DAT 2.0 and 1.2 (uDAPL) over RDMA, shared memory and TCP
License: MIT OR Apache-2.0
Provides: dapl = 2.1.11, dapl-devel = 2.1.11, dapl-utils = 2.1.11, compat-dapl = 1:1.2.20, compat-dapl-devel = 1:1.2.20
Obsoletes: dapl < 2.1.11, dapl-devel < 2.1.11, dapl-static < 2.1.11, dapl-utils < 2.1.11
Obsoletes: compat-dapl < 1:1.2.20, compat-dapl-devel < 1:1.2.20

%description
A drop-in replacement for OFED DAPL: the registry, the scm, ucm, cma and
software providers, the headers, datctl and the test programs.
RDMA needs libibverbs and librdmacm, which are found at run time.

%install
DESTDIR=%{buildroot} PREFIX=/usr LIBDIR=/usr/lib64 "%{_sourcedir}/install-tree" install "%{tree}"
rm -r %{buildroot}/usr/share/udapl

%post -p /sbin/ldconfig
%postun -p /sbin/ldconfig

%files
%defattr(-,root,root)
/usr/bin/*
/usr/include/dat
/usr/include/dat2
/usr/lib64/lib*
/usr/lib64/pkgconfig/*
/usr/lib64/udapl
/usr/libexec/udapl
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/zsh/site-functions/*
%doc /usr/share/doc/udapl
%doc /usr/share/man/man*/*

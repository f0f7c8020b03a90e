# Installing and packaging. Packages land in target/packages.

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
PACKAGES := target/packages
INSTALL_TREE = DESTDIR='$(DESTDIR)' PREFIX='$(PREFIX)' LIBDIR='$(LIBDIR)' packaging/install-tree

# ARCH is the processor that `make portable` builds for. Another than this one needs `rustup target add`.
PORTABLE_NAME := udapl-$(VERSION)-linux-$(ARCH)
PORTABLE_TREE := target/portable/$(PORTABLE_NAME)
PORTABLE_CC := $(CURDIR)/packaging/portable-cc
RUST_TARGET := $(ARCH)-unknown-linux-gnu
PORTABLE_BUILT := $(dir $(BUILT))$(RUST_TARGET)/release
IS_NATIVE := $(filter $(ARCH),$(shell uname -m))

.PHONY: install uninstall deb rpm conda portable portable-tree

# Under sudo there is often no cargo. What `make` has staged is installed then.
install: $(if $(shell command -v $(CARGO)),all) ## Install under PREFIX (/usr/local); DESTDIR and LIBDIR work as usual
	$(INSTALL_TREE) install $(DIST)

uninstall: ## Remove what `make install` put there
	$(INSTALL_TREE) uninstall

deb: all ## A Debian package that replaces libdapl2, libdapl-dev and dapl2-utils
	packaging/make-deb $(DIST) $(VERSION) $(PACKAGES)

# The static libraries do not depend on glibc's version, so this processor's are only linked again. The programs are
# rebuilt.
portable-tree: export PORTABLE_ARCH = $(ARCH)
portable-tree: all
	@$(PORTABLE_CC) -E -xc /dev/null >/dev/null # fetches zig before cargo runs several at once
	$(CARGO) build --release --target $(RUST_TARGET) --config "target.$(RUST_TARGET).linker='$(PORTABLE_CC)'" \
		$(if $(IS_NATIVE),--config profile.release.lto=false -p datctl -p dapl-tests -p conformance,--workspace)
	$(MAKE) -o cargo-build DIST=$(PORTABLE_TREE) BUILT=$(if $(IS_NATIVE),$(BUILT),$(PORTABLE_BUILT)) \
		BUILT_PROGRAMS=$(PORTABLE_BUILT) DATCTL=$(DIST)/bin/datctl CC='$(PORTABLE_CC)' LINK_LIBRARIES=-lunwind all

portable: portable-tree ## A tarball that runs from any folder, on glibc 2.17 or newer; ARCH=aarch64 for Arm
	@mkdir -p $(PACKAGES)
	tar -C $(dir $(PORTABLE_TREE)) --owner=0 --group=0 -czf $(PACKAGES)/$(PORTABLE_NAME).tar.gz $(PORTABLE_NAME)

rpm: portable-tree ## An RPM of the portable build, which replaces dapl and compat-dapl; needs rpmbuild
	rpmbuild -bb --quiet --target $(ARCH) packaging/udapl.spec -D 'udapl_version $(VERSION)' -D 'tree $(CURDIR)/$(PORTABLE_TREE)' \
		-D '_topdir $(CURDIR)/target/rpm' -D '_sourcedir $(CURDIR)/packaging' -D '_rpmdir $(abspath $(PACKAGES))' \
		-D '_rpmfilename %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm'

conda: portable-tree ## A conda package of the portable build; needs rattler-build
	UDAPL_VERSION=$(VERSION) UDAPL_TREE='$(CURDIR)/$(PORTABLE_TREE)' rattler-build build --quiet --test skip \
		--recipe packaging/sites/recipe.yaml --output-dir $(PACKAGES)/conda

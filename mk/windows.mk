# The Windows build, made on Linux with MinGW-w64. As there, cargo makes static libraries and the C compiler links them.

WINDOWS := target/windows
WINDOWS_CC := x86_64-w64-mingw32-gcc
WINDOWS_TARGET := x86_64-pc-windows-gnu
WINDOWS_BUILT := target/for-windows/$(WINDOWS_TARGET)/release
WINDOWS_ZIP := udapl-$(VERSION)-windows-x86_64.zip
# $(call windows_cargo,VERB), for the crates that have a Windows build.
windows_cargo = packaging/with-rust-for $(WINDOWS_TARGET) $(CARGO) $1 --locked --target $(WINDOWS_TARGET) \
	--target-dir target/for-windows $(addprefix -p ,dat-lib-dat1 dat-lib-dat2 dapl-lib-soft datctl dapl-tests conformance)

.PHONY: windows windows-lint windows-cargo windows-linker

windows: windows-cargo ## Cross-build target/windows: DLLs, programs, headers, import libraries and a zip of them
	@install -CD -t $(WINDOWS)/bin $(PROGRAMS:%=$(WINDOWS_BUILT)/%.exe)
	@install -CD -t $(WINDOWS)/libexec $(WINDOWS_BUILT)/conformance.exe
	@install -CD -m 644 -t $(WINDOWS)/doc README.md CHANGELOG.md LICENSE-* examples/hello.c
	@install -CD -m 644 -t $(WINDOWS)/doc/docs $(wildcard docs/*.*)
	@mkdir -p $(WINDOWS)/include && cp -Rp include/dat* $(WINDOWS)/include
	cd $(WINDOWS) && python3 -m zipfile -c $(WINDOWS_ZIP) bin lib libexec include doc

# Even that needs the linker's tools, for the tables of imports.
windows-lint: windows-linker
	$(call windows_cargo,clippy) --quiet -- -D warnings

windows-linker:
	@command -v $(WINDOWS_CC) >/dev/null || { [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null && \
		tests/support/install-packages gcc-mingw-w64-x86-64-win32; } || \
		{ echo 'Install MinGW-w64: gcc-mingw-w64-x86-64-win32 on Debian and Ubuntu, mingw64-gcc on Fedora' >&2; false; }

windows-cargo: windows-linker
	$(call windows_cargo,build) --release

$(WINDOWS_BUILT)/%.a: windows-cargo ;

# $(call dll,NAME,CRATE,VERSION SCRIPT,DLL THAT IT NEEDS,FOLDER FOR ITS IMPORT LIBRARY)
define dll
windows: $(WINDOWS)/bin/$1.dll
$(WINDOWS)/bin/$1.dll: $(WINDOWS_BUILT)/lib$2.a $3 $(4:%=$(WINDOWS)/bin/%.dll) mk/windows.mk
	@mkdir -p $$(@D) $5
	@echo "   Linking $$@"
	@packaging/make-def $1.dll $$< $3 >$5/$1.def
	@$(WINDOWS_CC) -shared -static-libgcc -o $$@ -Wl,--gc-sections,--strip-debug,--undefined=udapl_at_load \
		-Wl,--out-implib=$5/$1.lib $5/$1.def $$< $(4:%=$(WINDOWS)/lib/%.lib) -lws2_32 -lntdll -luserenv
endef

$(eval $(call dll,dat2,dat_lib_dat2,registry/lib/dat2/exports.map,,$(WINDOWS)/lib))
$(eval $(call dll,dat,dat_lib_dat1,registry/lib/dat1/exports.map,,$(WINDOWS)/lib))
$(eval $(call dll,dapl2-soft,dapl_lib_soft,providers/exports.map,dat2,$(WINDOWS_BUILT)))
$(eval $(call dll,dapl-soft,dapl_lib_soft,providers/exports.map,dat,$(WINDOWS_BUILT)))

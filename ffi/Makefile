# Builds and installs verbcore's C libraries, its command, the libraries of `verbcore run` and its NCCL plugin. docs/c.md has the variables.

PREFIX ?= /usr/local
LIBDIR ?= lib
DESTDIR ?=
CARGO ?= cargo
CARGO_FLAGS ?= --locked
CARGO_TARGET_DIR ?= ../target
OBJCOPY ?= objcopy
NCCL_DEFAULT ?=

# The soname's number. It changes only if a program would have to be linked again.
ABI := 0
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' ../Cargo.toml)
BUILD := $(CARGO_TARGET_DIR)/c
RUST := $(CARGO_TARGET_DIR)/release
# Cargo runs only if one of these has changed, so `sudo make install` after `make` needs no Rust.
CRATES := ../core ../host-linux ../host-macos ../host ../cli ../tests/conformance . ibverbs nccl
SOURCES := ../Cargo.toml ../Cargo.lock nccl/build.rs $(addsuffix /Cargo.toml,$(CRATES)) \
	$(shell find $(addsuffix /src,$(CRATES)) -name '*.rs')

ifeq ($(shell uname -s),Darwin)
SHARED := libverbcore.$(ABI).dylib
LINK_NAME := libverbcore.dylib
SYSTEM_LIBS := -liconv
PLUGIN :=
DROP_IN :=
SHARED_FLAGS := -dynamiclib -install_name @rpath/$(SHARED) -current_version $(VERSION) -Wl,-dead_strip
HIDE = $(CC) -r -nostdlib -Wl,-u,_verbcore_version -Wl,-exported_symbol,'_verbcore_*' -o $@ $<
else
SHARED := libverbcore.so.$(ABI)
LINK_NAME := libverbcore.so
SYSTEM_LIBS := -lpthread -ldl -lm
PLUGIN := libnccl-net-verbcore.so
# `verbcore run` looks in ../lib/verbcore from its own folder, here as in an installation.
DROP_IN := $(CARGO_TARGET_DIR)/lib/verbcore
SHARED_FLAGS := -shared -Wl,-soname,$(SHARED) -Wl,--gc-sections -Wl,-z,defs -Wl,-z,nodelete
# A COMDAT group whose symbol was made local would still displace another Rust library's copy.
HIDE = $(LD) -r --force-group-allocation -u verbcore_version -o $@ $< && \
	$(OBJCOPY) -w --keep-global-symbol='verbcore_*' --strip-debug -R .llvmbc -R .llvmcmd $@
endif

export CARGO_TARGET_DIR PREFIX LIBDIR DESTDIR BUILD VERSION SHARED LINK_NAME SYSTEM_LIBS PLUGIN DROP_IN NCCL_DEFAULT

.PHONY: all libraries drop-in install uninstall freestanding vendor
.DELETE_ON_ERROR:

all: libraries drop-in $(addprefix $(BUILD)/,$(PLUGIN))

libraries: $(BUILD)/libverbcore.a $(BUILD)/$(SHARED)

drop-in: $(BUILD)/verbcore $(addsuffix /libibverbs.so.1,$(DROP_IN))

$(BUILD)/rust.a: $(SOURCES)
	$(CARGO) rustc $(CARGO_FLAGS) --release -p verbcore-ffi --features standalone --crate-type staticlib
	mkdir -p $(BUILD)
	cp $(RUST)/libverbcore_ffi.a $@

# Rust's own symbols would clash with those of any other Rust library in the program.
$(BUILD)/verbcore.o: $(BUILD)/rust.a
	$(HIDE)

$(BUILD)/libverbcore.a: $(BUILD)/verbcore.o
	rm -f $@
	$(AR) rcs $@ $<

$(BUILD)/$(SHARED): $(BUILD)/verbcore.o
	$(CC) $(SHARED_FLAGS) $(LDFLAGS) -o $@ $< $(SYSTEM_LIBS)

$(BUILD)/verbcore: $(SOURCES)
	$(CARGO) build $(CARGO_FLAGS) --release -p verbcore-cli
	mkdir -p $(BUILD)
	cp $(RUST)/verbcore $@

$(DROP_IN)/libibverbs.so.1: $(SOURCES) ibverbs/link $(wildcard ibverbs/c/*)
	$(CARGO) rustc $(CARGO_FLAGS) --release -p verbcore-ibverbs --crate-type staticlib
	CC='$(CC)' LD='$(LD)' OBJCOPY='$(OBJCOPY)' LDFLAGS='$(LDFLAGS)' ibverbs/link $(RUST)/libverbcore_ibverbs.a $(DROP_IN)

$(BUILD)/libnccl-net-verbcore.so: $(SOURCES)
	$(CARGO) build $(CARGO_FLAGS) --release -p verbcore-nccl
	mkdir -p $(BUILD)
	cp $(RUST)/libnccl_net_verbcore.so $@

install: all
	packaging/install

uninstall:
	packaging/install --remove

# docs/porting.md describes them. TERSE=1 takes error-text out.
FEATURES = atomics cm-connect cm-listen conformance counters crc-table drivers error-text held-acks ipv6 \
	last-acks peers read-requester read-responder rich-congestion scatter srq uc ud
freestanding:
	$(if $(TARGET),,$(error name a Rust target, as in: make freestanding TARGET=thumbv7em-none-eabihf))
	../.ci/cross-build $(TARGET) $(CARGO_FLAGS) --manifest-path freestanding/Cargo.toml \
		--no-default-features --features '$(filter-out $(if $(filter 1,$(TERSE)),error-text),$(FEATURES))'
	mkdir -p $(BUILD)/$(TARGET)
	cp $(CARGO_TARGET_DIR)/$(TARGET)/release/libverbcore_freestanding.a $(BUILD)/$(TARGET)/libverbcore.a

# A source archive with every crate that the build needs, for a machine with no network.
vendor:
	CARGO='$(CARGO)' packaging/vendor

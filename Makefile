# make install PREFIX=DIR   install into DIR/{bin,include,lib,share}, which may be moved afterwards
# make tarball              pack an installation that runs wherever it is unpacked; see docs/installing.md
# make wheel                pack one for pip
# make run                  build a small C program and run it on four ranks
# make test                 run every test
# make test-packages        install and use the tarball, the wheel and `cargo install --git`
# make test-crates          check that each crate can be packaged
# make simulate SEEDS=0..100000  run random programs on simulated ranks; see docs/simulation.md
# make simulate-deaths SEEDS=0..100000  the same with ranks that die, and survivors that go on
# make simulate-scale       model the collectives on up to 16,384 ranks
# make simulate-links       model long collectives on 16,384 ranks, which takes an hour
# make test-torch           follow the guide to training, with PyTorch from PyPI
# make test-hwloc           test the launcher's hwloc feature, which needs libhwloc-dev
# make test-rdma            test InfiniBand and RoCE in an emulated guest; see docs/rdma.md
# make test-nfs             test MPI-IO on NFS in an emulated guest; see docs/testing.md
# make test-verbs-reference test against the ibverbs crate, which needs libclang-dev
# make test-asan            run the C tests under AddressSanitizer; see docs/testing.md
# make test-aarch64         build for aarch64, and run the C tests under qemu-user
# make fuzz                 fuzz every parser for FUZZ_SECONDS
# make test-faults          inject 1,000 faults into jobs; see docs/testing.md
# make test-kills           kill 1,100 ranks of jobs that recover; see docs/fault-tolerance.md
# make soak                 run a mixed job for 20 minutes, and check that it leaks nothing
# make test-ptx             assemble the GPU kernels with ptxas, which it takes from PyPI
# make gpu-suite            build tests and a benchmark for a host with a GPU; see docs/gpu.md
# make sweep PEERS='NAME=PREFIX ...'  time all message sizes beside other MPI libraries; see bench/sweep
# make lint-python          run ruff and mypy, which it takes from PyPI
# make lint                 check the formatting and run clippy
#
# PROFILE=dev builds sooner and runs slower. DESTDIR stages an installation for a package.
# ABIS=standard leaves out the libraries for programs that were built against MPICH or Open MPI.

PREFIX ?= /usr/local
PROFILE ?= release
ABIS ?= standard mpich openmpi
CARGO ?= cargo
# Without it, mpifort compiles the Fortran modules on first use.
GFORTRAN ?= gfortran
CARGO_TARGET_DIR ?= target

# Conda names a target, even its own, and cargo then builds a folder further down.
built := $(CARGO_TARGET_DIR)/$(addsuffix /,$(CARGO_BUILD_TARGET))$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))
# A shell leaves the tilde of PREFIX=~/mpi alone, unless it is bash.
root := $(DESTDIR)$(if $(filter ~/%,$(firstword $(PREFIX))),$(subst ~/,$(HOME)/,$(PREFIX)),$(PREFIX))
version := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
demo := $(CARGO_TARGET_DIR)/demo

vendors := $(filter mpich openmpi,$(ABIS))
left_out := candor-tests $(addprefix candor-abi-,$(filter-out $(ABIS),mpich openmpi))
# The library names that each family's binaries ask for. All are links to one file.
mpich_names := libmpi.so $(addsuffix .so.12,libmpi libmpich libmpifort libmpichfort)
# Those of MPICH's C++ bindings, which lead to a library apart if there is a C++ compiler to build it.
mpich_cxx_names := libmpicxx.so.12 libmpichcxx.so.12
mpich_cxx := $(if $(filter mpich,$(ABIS)),$(if $(shell command -v $(firstword $(CXX))),libmpi_mpich_cxx.so))
mpich_names += $(if $(mpich_cxx),,$(mpich_cxx_names))
wrappers := mpicxx mpic++ mpiCC mpifort mpif90 mpif77
# Where an ABI's headers lie, below the prefix.
include_of = include$(if $(filter standard,$(1)),,/candor/$(1))
openmpi_names := $(addsuffix .so.40,libmpi libmpi_mpifh libmpi_usempif08 libmpi_usempi_ignore_tkr)
# What makefiles link with after -l. mpirun/src/wrapper has the same list.
link_names := mpi mpich mpicxx mpichcxx mpifort mpichfort mpi_cxx mpi_mpifh mpi_usempi mpi_usempif08 mpi_usempi_ignore_tkr

.DEFAULT_GOAL := build
.PHONY: build install run test test-faults soak test-hwloc test-rdma test-verbs-reference test-ptx gpu-suite sweep lint lint-python clean

# For LD_PRELOAD, each name needs a file of its own: an empty library that loads the real one. The
# linker records a library by its soname, so a stand-in gives it the path to record.
empty_library = $(CC) -shared -nostdlib -Wl,--no-as-needed,-soname,$(2) -o $(1) $(3) -xc /dev/null
.PHONY: $(vendors:%=preload-%)
$(vendors:%=preload-%): preload-%:
	mkdir -p "$(built)/$@"
	$(call empty_library,"$(built)/$@/stand-in",'$$ORIGIN/../libmpi_$*.so')
	for name in $(filter-out libmpi.so,$($*_names)); do \
	    $(call empty_library,"$(built)/$@/$$name",$$name,"$(built)/$@/stand-in") || exit; done

build: $(vendors:%=preload-%)
	$(CARGO) build --profile $(PROFILE) --workspace $(addprefix --exclude ,$(left_out)) --features "$(FEATURES)"
	$(foreach abi,standard $(vendors),"$(built)/candor-generate" headers $(abi) "$(built)/headers/$(abi)" &&) true
ifneq ($(mpich_cxx),)
	$(CXX) -O1 -Wall -Wextra -shared -fPIC -Wl,-soname,libmpicxx.so.12 -Wl,-rpath,'$$ORIGIN' -I"$(built)/headers/mpich" \
	    -o "$(built)/$(mpich_cxx)" mpi-abi/mpich/cxx/bindings.cpp "$(built)/libmpi_mpich.so"
	$(call empty_library,"$(built)/cxx-stand-in",'$$ORIGIN/../$(mpich_cxx)')
	for name in $(mpich_cxx_names); do \
	    $(call empty_library,"$(built)/preload-mpich/$$name",$$name,"$(built)/cxx-stand-in") || exit; done
endif
	$(CC) -O2 -Wall -Wextra -shared -fPIC -nostdlib -ffreestanding -fno-stack-protector \
	    -o "$(built)/libcandor_redirect.so" mpi-abi/redirect/redirect.c
ifneq ($(filter openmpi,$(ABIS)),)
	$(CC) -O2 -Wall -Wextra -shared -fPIC -Wl,-soname,libmpi_cxx.so.40 -Wl,-rpath,'$$ORIGIN' \
	    -o "$(built)/libmpi_cxx.so.40" mpi-abi/openmpi/cxx.c "$(built)/libmpi_openmpi.so"
endif

# `install` replaces a file and does not overwrite it, so that running jobs are unharmed.
# libmpi.a and its like are linker scripts. As libmpi.so, dlopen would take them for a vendor's ABI.
# Meson asks pkg-config for Open MPI's names before it tries mpicc.
install: build $(addprefix headers-,standard $(vendors)) $(vendors:%=linking-%)
	install -d "$(root)/bin" "$(root)/lib/pkgconfig" "$(root)/lib/candor"
	install -C "$(built)/libmpi_abi.so" "$(root)/lib/libmpi_abi.so.1"
	ln -sf libmpi_abi.so.1 "$(root)/lib/libmpi_abi.so"
	echo 'INPUT(libmpi_abi.so)' > "$(built)/link-script"
	for name in $(link_names); do install -C -m 644 "$(built)/link-script" "$(root)/lib/lib$$name.a"; done
	ln -sf ../libmpi_abi.so.1 "$(root)/lib/candor/libmpi_abi.so.1"
	install -C "$(built)/libcandor_redirect.so" $(vendors:%="$(built)/libmpi_%.so") "$(root)/lib/candor"
	$(if $(filter openmpi,$(ABIS)),install -C "$(built)/libmpi_cxx.so.40" "$(root)/lib/candor")
	$(foreach abi,$(vendors),install -C -D -t "$(root)/lib/candor/preload" "$(built)"/preload-$(abi)/lib*;)
	$(if $(filter openmpi,$(ABIS)),ln -sf ../libmpi_cxx.so.40 "$(root)/lib/candor/preload")
	$(foreach abi,$(vendors),for name in $($(abi)_names); do ln -sf libmpi_$(abi).so "$(root)/lib/candor/$$name"; done;)
	$(if $(mpich_cxx),install -C "$(built)/$(mpich_cxx)" "$(root)/lib/candor")
	$(if $(mpich_cxx),for name in $(mpich_cxx_names); do ln -sf $(mpich_cxx) "$(root)/lib/candor/$$name"; done)
	install -C "$(built)/mpirun" "$(built)/mpicc" "$(built)/candor-stacks" "$(root)/bin"
	for name in mpiexec ompi_info mpichversion; do ln -sf mpirun "$(root)/bin/$$name"; done
	for name in $(wrappers); do ln -sf mpicc "$(root)/bin/$$name"; done
	sed 's/@VERSION@/$(version)/' mpirun/candor-mpi.pc > "$(root)/lib/pkgconfig/candor-mpi.pc"
	for name in mpi $(foreach part,c cxx fort,mpi-$(part) ompi-$(part)); do \
	    ln -sf candor-mpi.pc "$(root)/lib/pkgconfig/$$name.pc"; done
	"$(built)/mpirun" --man-page > "$(built)/mpirun.1"
	sed 's/@VERSION@/$(version)/' mpirun/mpicc.1 > "$(built)/mpicc.1"
	install -C -D -m 644 -t "$(root)/share/man/man1" "$(built)/mpirun.1" "$(built)/mpicc.1"
	for name in $(wrappers); do ln -sf mpicc.1 "$(root)/share/man/man1/$$name.1"; done
	install -C -D -m 644 mpirun/packages/modulefile "$(root)/share/modulefiles/candor-mpi/$(version)"
	ln -sf mpirun.1 "$(root)/share/man/man1/mpiexec.1"
	install -C -D -m 644 -t "$(root)/share/doc/candor-mpi" README.md LICENSE-*
	install -C -D -m 644 -t "$(root)/share/doc/candor-mpi/docs" $(wildcard docs/*.*)

.PHONY: $(addprefix headers-,standard $(vendors)) $(vendors:%=linking-%)
$(addprefix headers-,standard $(vendors)): headers-%: build
	if command -v $(GFORTRAN) >/dev/null; then \
	    cd "$(built)/headers/$*" && $(GFORTRAN) -w -fsyntax-only candor_mpi.f90; fi
	install -C -D -m 644 -t "$(root)/$(call include_of,$*)" "$(built)/headers/$*"/*

# What it takes to build for a vendor's ABI. The wrappers' names suit CMake's MPI_EXECUTABLE_SUFFIX.
$(vendors:%=linking-%): linking-%: build
	install -d "$(root)/bin" "$(root)/lib/pkgconfig" "$(root)/lib/candor/$*"
	for name in $(link_names); do echo 'INPUT(libmpi_$*.so)' > "$(root)/lib/candor/$*/lib$$name.a"; done
	for name in mpicc mpicxx mpifort mpif90; do ln -sf mpicc "$(root)/bin/$$name-$*"; done
	ln -sf mpirun "$(root)/bin/mpiexec-$*"
	sed 's/@VERSION@/$(version)/; s/@ABI@/$*/g' mpirun/candor-mpi-vendor.pc > "$(root)/lib/pkgconfig/candor-mpi-$*.pc"

.PHONY: staged tarball wheel test-packages test-crates
packages := $(CARGO_TARGET_DIR)/packages
release := candor-mpi-$(version)-linux-$(shell uname -m)
TARBALL ?= $(packages)/$(release).tar.gz

# Packages are linked with the glibc in SYSROOT, so that they run on older systems than this one. By
# default that is RHEL 8's, from conda-forge.
conda = $(firstword $(foreach name,micromamba mamba conda,$(shell command -v $(name))))
fetched := $(abspath $(CARGO_TARGET_DIR))/glibc-2.28
SYSROOT ?= $(if $(conda),$(fetched)/$(shell uname -m)-conda-linux-gnu/sysroot)
# The compiler's own libraries need this system's glibc, and are not the ones that will be loaded.
old_system = --sysroot=$(SYSROOT) -B$(SYSROOT)/usr/lib64 -L$(SYSROOT)/usr/lib64 -L$(SYSROOT)/lib64 -Wl,--allow-shlib-undefined

staged:
	rm -rf "$(packages)/$(release)"
	$(if $(filter $(fetched)/%,$(SYSROOT)),test -d "$(SYSROOT)" || "$(conda)" create --quiet --yes --prefix "$(fetched)" \
	    --override-channels --channel conda-forge sysroot_linux-$(subst x86_,,$(shell uname -m))=2.28)
	$(if $(SYSROOT),,@echo "Without SYSROOT or conda, the package needs this system's glibc." >&2)
	$(MAKE) --silent install PREFIX="$(packages)/$(release)" DESTDIR= $(if $(SYSROOT), \
	    CARGO_TARGET_DIR="$(CARGO_TARGET_DIR)/portable" CC="$(CC) $(old_system)" CXX="$(CXX) $(old_system)" \
	    RUSTFLAGS="$(RUSTFLAGS) $(addprefix -Clink-arg=,$(old_system))")
	CARGO="$(CARGO)" mpirun/packages/notices --features "$(FEATURES)" \
	    > "$(packages)/$(release)/share/doc/candor-mpi/NOTICES"

tarball: staged
	tar -czf "$(TARBALL)" --sort=name --owner=0 --group=0 --numeric-owner -C "$(packages)" $(release)
	@echo "$(TARBALL)"

wheel: staged
	CC="$(CC)" python3 mpirun/packages/make_wheel.py "$(packages)/$(release)" $(version) "$(packages)"

test-packages:
	CARGO="$(CARGO)" PROFILE=$(PROFILE) tests/packages/run

test-crates:
	$(CARGO) package --workspace --exclude candor-tests

run:
	$(MAKE) --silent install PREFIX="$(demo)" DESTDIR= ABIS=standard
	"$(demo)/bin/mpicc" -o "$(demo)/pi" examples/pi.c
	"$(demo)/bin/mpirun" -n 4 "$(demo)/pi"

test:
	$(CARGO) test --workspace --no-fail-fast
	$(CARGO) test --workspace --features rust-features --test rust_features
	RUSTFLAGS="--cfg loom" $(CARGO) test --target-dir "$(CARGO_TARGET_DIR)/loom" $(addprefix -p candor-,btl pml watch loom) --lib loom

.PHONY: simulate simulate-deaths simulate-scale simulate-links
SEEDS ?= 0..100000
simulator := $(CARGO) test --profile simulation -p candor-tests --test simulated_jobs -- --nocapture
simulate:
	SIMULATOR_SEEDS="$(SEEDS)" $(simulator) --ignored chosen_programs

simulate-deaths:
	SIMULATOR_SEEDS="$(SEEDS)" $(simulator) --ignored chosen_deaths

simulate-scale:
	$(simulator) --include-ignored --test-threads 1 --skip seeds --skip on_16384_ranks_too

COLLECTIVES ?= Bcast Allgather Allreduce Reduce ReduceScatter
simulate-links:
	for name in $(COLLECTIVES); do SIMULATOR_COLLECTIVE=$$name $(simulator) --ignored on_16384_ranks_too || exit; done

# Some jobs end before their fault.
FAULT_SEEDS ?= 0..1075
test-faults:
	FAULT_SEEDS=$(FAULT_SEEDS) $(CARGO) test -p candor-tests --test faults a_fault -- --nocapture

.PHONY: test-kills
KILL_JOBS ?= 200
test-kills:
	KILL_JOBS=$(KILL_JOBS) $(CARGO) test -p candor-tests --test survival kills

# The share is of one core, for all ranks together. The second host is this one under another name.
SOAK_SECONDS ?= 1200
SOAK_SHARE ?= 1
soak:
	$(MAKE) --silent install PREFIX="$(demo)" DESTDIR= ABIS=standard
	"$(demo)/bin/mpicc" -O2 -pthread -Itests/c -o "$(demo)/soak" tests/c/endurance/soak.c
	cd "$(demo)" && bin/mpirun --launcher fork -H localhost:2,b:2 ./soak $(SOAK_SECONDS) $(SOAK_SHARE)

.PHONY: test-torch
test-torch:
	$(CARGO) test --workspace --test manual -- --ignored

test-hwloc:
	$(CARGO) test -p candor-mpirun --features hwloc --lib binding

RDMA_GROUPS ?= paths ofi gpu faults programs ofi_programs $(if $(RDMA_JOBS),own)
test-rdma:
	$(MAKE) --silent install PREFIX="$(demo)" DESTDIR=
	CARGO="$(CARGO)" tests/rdma/units
	tests/rdma/run "$(demo)" $(RDMA_GROUPS)

.PHONY: test-nfs
test-nfs:
	$(MAKE) --silent install PREFIX="$(demo)" DESTDIR= ABIS=standard
	tests/nfs/run "$(demo)" $(NFS_MOUNTS)

test-verbs-reference:
	CARGO="$(CARGO)" CMAKE="$(CURDIR)/tests/rdma/configure-only" tests/rdma/units --features verbs-reference

.PHONY: test-asan test-aarch64 fuzz
test-asan test-aarch64: test-%:
	$(MAKE) --silent install PREFIX="$(demo)" DESTDIR= ABIS=standard PROFILE=dev
	CARGO="$(CARGO)" tests/variants/$* "$(demo)" "$(CARGO_TARGET_DIR)/$*" $(PROGRAMS)

FUZZ_SECONDS ?= 600
fuzz:
	CARGO="$(CARGO)" tests/fuzz/run "$(CARGO_TARGET_DIR)/fuzz" $(FUZZ_SECONDS) $(FUZZ_TARGETS)

# Development tools from PyPI.
tools := $(abspath $(CARGO_TARGET_DIR))/tools
$(tools)/installed: tests/gpu/requirements.txt
	python3 -m venv "$(tools)"
	"$(tools)/bin/pip" install --quiet --disable-pip-version-check --requirement $<
	touch "$@"

test-ptx: $(tools)/installed
	PTXAS="$$(find "$(tools)" -name ptxas -type f)" $(CARGO) test -p candor-tests --test gpu -- --ignored

lint-python: $(tools)/installed
	"$(tools)/bin/ruff" check --no-cache --line-length 100 .
	"$(tools)/bin/ruff" format --no-cache --line-length 100 --check $$(git ls-files '*.py')
	"$(tools)/bin/mypy" --strict --ignore-missing-imports --cache-dir "$(tools)/cache" $$(git ls-files '*.py')

suite := $(CARGO_TARGET_DIR)/gpu-suite
# The wheel of mpi4py needs a vendor's ABI.
gpu-suite:
	rm -rf "$(suite)"
	$(MAKE) --silent install PREFIX="$(suite)" DESTDIR= ABIS="$(filter-out openmpi,$(ABIS))" GFORTRAN=none
	for name in messages collectives kernels windows_and_files busy memory stalled bench; do \
	    "$(suite)/bin/mpicc" -O2 -pthread -o "$(suite)/$$name" tests/c/gpu/$$name.c \
	        -ldl -Wl,-rpath,'$$ORIGIN/lib' || exit; done
	rm -r "$(suite)/include" "$(suite)/share"
	find "$(suite)/bin" "$(suite)/lib" -type f -size +1M -exec strip {} +
	install tests/gpu/run tests/gpu/with_cupy.py "$(suite)"

sweep:
	$(MAKE) --silent install PREFIX="$(demo)" DESTDIR= ABIS=standard
	bench/sweep "$(CARGO_TARGET_DIR)/sweep" "$(demo)" $(PEERS) -- $(SWEEP)

lint:
	$(CARGO) fmt --all --check
	$(CARGO) clippy --workspace --all-targets --features rust-features -- -D warnings
	$(CARGO) fmt --check --manifest-path mpirun/packages/cargo/Cargo.toml
	READY_TARBALL=/dev/null $(CARGO) clippy --manifest-path mpirun/packages/cargo/Cargo.toml \
	    --target-dir "$(CARGO_TARGET_DIR)" -- -D warnings

clean:
	$(CARGO) clean

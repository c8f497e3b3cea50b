# The commands that people type. CMake does the building.

export RAMET_CACHE ?= $(HOME)/.cache/ramet
export RAMET_BUILD ?= $(CURDIR)/build
# Paths reach ccache relative to the build, so that every checkout shares its entries.
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_NOHASHDIR := 1
SOAK_SCHEDULES ?= 1000000
PREFIX ?= /usr/local
RELEASE_URL ?= https://downloads.example
ARCHITECTURES ?= amd64
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo)

.PHONY: build programs plugin install packages checked images demo test test-unit test-e2e test-helm soak lint format bench setup clean
.NOTPARALLEL:

CONFIGURE = cmake -S . -G Ninja -DRAMET_CACHE="$(RAMET_CACHE)" --log-level=WARNING

build: setup programs

# Without what only the lab needs.
programs:
	@hack/setup --no-lab
	@$(CONFIGURE) -B "$(RAMET_BUILD)"
	@cmake --build "$(RAMET_BUILD)" --parallel $$(nproc)

# Only kubectl-ramet.
plugin:
	@hack/setup --no-lab
	@$(CONFIGURE) -B "$(RAMET_BUILD)"
	@cmake --build "$(RAMET_BUILD)" --parallel $$(nproc) --target completer

install: plugin
	$$(mkdir -p "$(DESTDIR)$(PREFIX)/bin" 2>/dev/null && test -w "$(DESTDIR)$(PREFIX)/bin" || echo sudo) \
	  env DESTDIR="$(DESTDIR)" cmake --install "$(RAMET_BUILD)" --prefix "$(PREFIX)" --strip

packages: plugin
	@packaging/build "$(RELEASE_URL)" $(ARCHITECTURES)

# The unit tests and the fuzzers, under ASan and UBSan. CI starts on them while other tests run.
checked: ALONE = flock "$(RAMET_BUILD)/checked"
checked: setup
	@mkdir -p "$(RAMET_BUILD)/checked"
	@$(ALONE) $(CONFIGURE) -B "$(RAMET_BUILD)/checked" -DRAMET_CHECKED=ON -DCMAKE_CXX_COMPILER=clang++-22
	@$(ALONE) cmake --build "$(RAMET_BUILD)/checked" --parallel $$(nproc) --target checks

images: build
	@images/build

# Unless there is a build already, it makes a quick one, while the lab's packages are installed.
demo: export RAMET_BUILD := $(RAMET_BUILD)$(if $(wildcard $(RAMET_BUILD)/build.ninja),,/quick)
demo:
	@hack/setup --no-lab
	@$(CONFIGURE) -B "$(RAMET_BUILD)" -DRAMET_QUICK=$(if $(filter %/quick,$(RAMET_BUILD)),ON,OFF)
	@hack/setup --demo & cmake --build "$(RAMET_BUILD)" --parallel $$(nproc) --target programs; \
	  built=$$?; wait $$! && exit $$built
	@hack/demo

test: test-e2e test-helm test-unit

# As root, since they give files to other users and make network namespaces. ctest's logs go in a
# directory of the caller's, so that `make clean` can remove them.
test-unit: build checked
	@mkdir -p "$(RAMET_BUILD)"/Testing/Temporary "$(RAMET_BUILD)"/checked/Testing/Temporary
	$(AS_ROOT) ctest --test-dir "$(RAMET_BUILD)/checked" --parallel $$(nproc) --output-on-failure --no-tests=error
	$(AS_ROOT) ctest --test-dir "$(RAMET_BUILD)" --output-on-failure --no-tests=error

# The tests start the lab, and stop it again unless it was already up.
test-e2e: build
	"$(RAMET_CACHE)/tools/bin/pytest" -v -m "not soak" $(PYTEST_ARGS)

# In a lab of its own, with a kubelet.
test-helm: build
	"$(RAMET_CACHE)/tools/bin/pytest" -v test/helm $(PYTEST_ARGS)

soak: build
	@hack/setup --soak
	"$(RAMET_CACHE)/tools/bin/pytest" -v -m soak $(PYTEST_ARGS)
	$(if $(PYTEST_ARGS),,"$(RAMET_CACHE)/tools/bin/pytest" -v -m soak test/helm)
	"$(RAMET_BUILD)/test/ramet-sim" $(SOAK_SCHEDULES)

lint: build
	@hack/lint

format: setup
	@hack/lint --fix

bench: build
	@test/bench/run $(BENCH_ARGS)

setup:
	@hack/setup

clean:
	hack/lab down
	rm -rf "$(RAMET_BUILD)"

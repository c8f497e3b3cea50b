# The commands that people type. CMake does the building.

export RAMET_CACHE ?= $(HOME)/.cache/ramet
export RAMET_BUILD ?= $(CURDIR)/build
# Paths reach ccache relative to the build, so that every checkout shares its entries.
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_NOHASHDIR := 1
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo)

.PHONY: build images demo test test-unit test-e2e test-helm soak lint format bench setup clean
.NOTPARALLEL:

build: setup
	@cmake -S . -B "$(RAMET_BUILD)" -G Ninja -DRAMET_CACHE="$(RAMET_CACHE)" --log-level=WARNING
	@cmake --build "$(RAMET_BUILD)" --parallel $$(nproc)

images: build
	@images/build

demo: build
	@hack/demo

test: test-unit test-e2e test-helm

# As root, since they give files to other users and make network namespaces. ctest's logs go in a
# directory of the caller's, so that `make clean` can remove them.
test-unit: build
	@mkdir -p "$(RAMET_BUILD)/Testing/Temporary"
	$(AS_ROOT) ctest --test-dir "$(RAMET_BUILD)" --output-on-failure --no-tests=error

# The tests start the lab, and stop it again unless it was already up.
test-e2e: build
	"$(RAMET_CACHE)/tools/bin/pytest" -v -m "not soak" $(PYTEST_ARGS)

# In a lab of its own, with a kubelet.
test-helm: build
	"$(RAMET_CACHE)/tools/bin/pytest" -v test/helm $(PYTEST_ARGS)

soak: build
	"$(RAMET_CACHE)/tools/bin/pytest" -v -m soak $(PYTEST_ARGS)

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

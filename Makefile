VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
export VERSION
export CGO_ENABLED = 0
export AWS_EC2_METADATA_DISABLED = true

# Packages under test/ run the real binary, which Go's test cache does not see.
UNIT = $(shell go list ./... | grep -v '^etcd-manager/test/')
SYSTEM = $(shell go list ./test/...)
# RACE=1 runs the unit tests under the race detector, which needs a C compiler.
RACE ?=
BENCH ?= .
VM ?= .
SOAK_DURATION ?= 30m
SOAK_MEMBERS ?= 3

.PHONY: build run test test-quick test-unit test-system lint e2e vm-test bench soak fuzz dist image clean

build:
	go build -ldflags '-s -w -X main.version=$(VERSION)' -o bin/etcd-manager ./cmd/etcd-manager

run: build
	exec bin/etcd-manager dev

test: test-unit test-system

# Leaves out what needs root, starts a program or takes long.
test-quick:
	go test -vet=off -short $(UNIT)

# These wait more than they compute, so more run at once than there are cores. make lint vets.
test-unit: etcd-releases
	$(if $(RACE),CGO_ENABLED=1 go test -race,go test) -vet=off -p 3 -parallel 3 -timeout 20m $(UNIT)

test-system: etcd-releases
	go test -vet=off -count 1 -p 2 -parallel 3 -timeout 30m $(SYSTEM)

.PHONY: etcd-releases
etcd-releases:
	go run ./test/etcdbin/prebuild

# The linter's cache names files by their path, and would quote those of another checkout.
lint: export GOLANGCI_LINT_CACHE = $(CURDIR)/bin/lint-cache
lint:
	golangci-lint run ./...
	go vet ./...

e2e:
	test/suites/e2e/run.sh

# With CI set, a test that lacks a program fails instead of skipping.
vm-test: export PATH := $(PATH):$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/etcd-manager-test/tools/bin
vm-test:
	VM_TEST=1 CI=true go test ./test/suites/vm -run '$(VM)' -count 1 -v -timeout 3h

# -v shows what is skipped, and why. The table and the chart are made even if a target is missed.
bench: export PATH := $(PATH):$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/etcd-manager-test/tools/bin
bench: etcd-releases
	mkdir -p bin && : > bin/bench.jsonl
	BENCH_OUT=$(CURDIR)/bin/bench.jsonl go test ./test/suites/bench -v -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 2h; status=$$?; \
	go run ./test/suites/bench/chart < bin/bench.jsonl > bin/benchmarks.svg && \
	go run ./test/suites/bench/table < bin/bench.jsonl > bin/benchmarks.md && exit $$status

soak: etcd-releases
	SOAK_SEED=$${SOAK_SEED:-$$(date +%s)} SOAK_DURATION=$(SOAK_DURATION) SOAK_MEMBERS=$(SOAK_MEMBERS) go test ./test/suites/faults -run '^TestSoak$$' -count 1 -v -timeout 0

fuzz:
	test/fuzz.sh

dist:
	deploy/dist.sh

image:
	deploy/image.sh

clean:
	rm -rf bin dist

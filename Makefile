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
SOAK_DURATION ?= 30m
SOAK_MEMBERS ?= 3

.PHONY: build run test test-unit test-system lint e2e bench soak dist image clean

build:
	go build -ldflags '-s -w -X main.version=$(VERSION)' -o bin/etcd-manager ./cmd/etcd-manager

run: build
	exec bin/etcd-manager dev

test: test-unit test-system

test-unit: etcd-releases
	$(if $(RACE),CGO_ENABLED=1 go test -race,go test) -timeout 20m $(UNIT)

test-system: etcd-releases
	go test -count 1 -p 2 -parallel 3 -timeout 30m $(SYSTEM)

.PHONY: etcd-releases
etcd-releases:
	go run ./test/etcdbin/prebuild

lint:
	golangci-lint run ./...
	go vet ./...

e2e:
	test/e2e/run.sh

bench: etcd-releases
	mkdir -p bin && rm -f bin/bench.jsonl
	BENCH_OUT=$(CURDIR)/bin/bench.jsonl go test ./test/bench -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 2h
	go test ./backup -run '^$$' -bench ManyBackups -benchtime 5x
	go run ./test/bench/chart < bin/bench.jsonl > bin/benchmarks.svg

soak: etcd-releases
	SOAK_DURATION=$(SOAK_DURATION) SOAK_MEMBERS=$(SOAK_MEMBERS) go test ./test/faults -run '^TestSoak$$' -count 1 -v -timeout 0

dist:
	deploy/dist.sh

image:
	deploy/image.sh

clean:
	rm -rf bin dist

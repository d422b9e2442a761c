# BINARY names a static etcd-manager in the build context. With it nothing is pulled,
# and the licence notices are those that deploy/image.sh has put under deploy/image.
ARG BINARY
# BASE names an image to build on, for those who want a real shell in the pod.
ARG BASE=bare
ARG GO_IMAGE=golang:1.26

FROM ${GO_IMAGE} AS binary
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=devel
RUN CGO_ENABLED=0 go build -trimpath -ldflags "-s -w -X main.version=${VERSION}" -o /etcd-manager ./cmd/etcd-manager
WORKDIR /notices/usr/share/doc/etcd-manager
RUN /src/deploy/notices.sh "linux/$(go env GOARCH)" >NOTICES

FROM scratch AS binary-given
ARG BINARY
COPY ${BINARY} /etcd-manager
WORKDIR /notices/usr/share/doc/etcd-manager

FROM binary${BINARY:+-given} AS chosen

# An empty directory cannot be kept in git, and there is no mkdir to run.
FROM scratch AS empty
WORKDIR /empty/tmp

# Older kOps releases start the pod through /bin/sh, whose one script the binary knows.
FROM scratch AS bare
COPY deploy/bare/ /

# The binary holds etcd and the public root CAs, and acts by the name it is run under.
FROM ${BASE}
COPY --from=empty --chmod=1777 /empty/ /
COPY deploy/image/ /
COPY --from=chosen /notices/ /
COPY --from=chosen --chmod=755 /etcd-manager /ko-app/etcd-manager
WORKDIR /var/log
WORKDIR /
ENV PATH=/ko-app:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
ENTRYPOINT ["/ko-app/etcd-manager"]

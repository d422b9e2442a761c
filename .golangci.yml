version: "2"
run:
  timeout: 15m
linters:
  default: standard
  enable: [bodyclose, depguard, errorlint, forbidigo, misspell, unconvert]
  settings:
    # The layers, from the top. Tests may import anything.
    depguard:
      rules:
        program:
          files: ["${base-path}/cmd/**", "!$test"]
          deny:
            - {pkg: etcd-manager/test, desc: imports run down the layers}
        controller:
          files: ["${base-path}/controller/**", "!$test"]
          deny:
            - {pkg: etcd-manager/test, desc: imports run down the layers}
            - {pkg: etcd-manager/cmd, desc: imports run down the layers}
        plan:
          files: ["${base-path}/controller/plan/**", "!$test"]
          list-mode: strict
          allow: [cmp$, crypto/sha256$, encoding/json$, errors$, fmt$, maps$, math$, slices$, strings$, time$, etcd-manager/internal/model, etcd-manager/internal/text]
        member:
          files: ["${base-path}/controller/member/**", "!$test"]
          deny:
            - {pkg: etcd-manager/controller/plan, desc: imports run down the layers}
        volumes:
          files: ["${base-path}/volumes/**", "!$test"]
          deny:
            - {pkg: etcd-manager/test, desc: imports run down the layers}
            - {pkg: etcd-manager/cmd, desc: imports run down the layers}
            - {pkg: etcd-manager/controller, desc: imports run down the layers}
        peers:
          files: ["${base-path}/discovery/**", "${base-path}/gossip/**", "!$test"]
          deny:
            - {pkg: etcd-manager/test, desc: imports run down the layers}
            - {pkg: etcd-manager/cmd, desc: imports run down the layers}
            - {pkg: etcd-manager/controller, desc: imports run down the layers}
            - {pkg: etcd-manager/volumes, desc: imports run down the layers}
        backup:
          files: ["${base-path}/backup/**", "!$test"]
          deny:
            - {pkg: etcd-manager/test, desc: imports run down the layers}
            - {pkg: etcd-manager/cmd, desc: imports run down the layers}
            - {pkg: etcd-manager/controller, desc: imports run down the layers}
            - {pkg: etcd-manager/volumes, desc: imports run down the layers}
            - {pkg: etcd-manager/discovery, desc: imports run down the layers}
            - {pkg: etcd-manager/gossip, desc: imports run down the layers}
        ground-floor:
          files: ["${base-path}/internal/**", "!$test"]
          deny:
            - {pkg: etcd-manager/test, desc: imports run down the layers}
            - {pkg: etcd-manager/cmd, desc: imports run down the layers}
            - {pkg: etcd-manager/controller, desc: imports run down the layers}
            - {pkg: etcd-manager/volumes, desc: imports run down the layers}
            - {pkg: etcd-manager/discovery, desc: imports run down the layers}
            - {pkg: etcd-manager/gossip, desc: imports run down the layers}
            - {pkg: etcd-manager/backup, desc: imports run down the layers}
    forbidigo:
      forbid:
        - {pattern: '^(time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTimer|NewTicker)|fmt\.(Print|Scan).*)$', msg: the planner reads no clock and does no I/O}
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
  exclusions:
    rules:
      - linters: [forbidigo]
        path-except: ^(controller/plan|internal/model)/
      - linters: [forbidigo]
        path: _test\.go$
      # Files that are written are closed with a check, beside their Sync.
      - linters: [errcheck]
        text: "Close` is not checked"
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0

version: "2"
run:
  timeout: 15m
linters:
  default: standard
  enable: [bodyclose, errorlint, misspell, unconvert]
  settings:
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
  exclusions:
    rules:
      # Files that are written are closed with a check, beside their Sync.
      - linters: [errcheck]
        text: "Close` is not checked"
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0

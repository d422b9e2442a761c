# Objects of the CRDs in kinds.yaml.
{apiVersion: example.com/v1, kind: Widget, metadata: {name: one, namespace: shop}, spec: {big: 9007199254740993, ratio: 0.1, huge: 1.5e+300, "on": true, list: [1, "2", {}, []]}}
---
{apiVersion: example.k8s.io/v1, kind: Gadget, metadata: {name: one}, a: b, Kind: other}

# One object of each kind that the API server does not make by itself. Nothing here
# makes it call out: the webhooks have no rules, and the APIService has no Service.
{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {team: a}}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: default, namespace: shop}, automountServiceAccountToken: false, imagePullSecrets: [{name: db}]}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings, namespace: shop}
data:
  "yes": "no"
  "1": "010"
  clock: "12:30:45"
  date: "2026-01-02"
  empty: ""
  script: "#!/bin/sh\n\techo <a> & 'b'  \n\n"
  indented: "  first\nsecond\n"
  terminal: "\e[2J\u202e\u0085\r\n"
  unicode: "größe 🙂"
binaryData: {blob: AAEC/w==, none: ""}
---
{apiVersion: v1, kind: Secret, metadata: {name: db, namespace: shop}, stringData: {password: hunter2, empty: ""}, data: {key: AAEC/w==}}
---
{apiVersion: v1, kind: Endpoints, metadata: {name: outside, namespace: shop}, subsets: [{addresses: [{ip: 192.0.2.7}], ports: [{port: 80}]}]}
---
{apiVersion: v1, kind: Event, metadata: {name: old, namespace: shop}, involvedObject: {kind: Pod, name: web, namespace: shop}, reason: Pulled, count: 2, firstTimestamp: "2026-01-02T03:04:05Z"}
---
{apiVersion: v1, kind: LimitRange, metadata: {name: limits, namespace: shop}, spec: {limits: [{type: PersistentVolumeClaim, max: {storage: 1.5Ti}}]}}
---
{apiVersion: v1, kind: Node, metadata: {name: node1}, spec: {podCIDR: 192.0.2.0/24, taints: [{key: a, effect: NoSchedule}]}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: disk}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  csi: {driver: disks.example.com, volumeHandle: vol-1}
  claimRef: {namespace: shop, name: data}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data, namespace: shop}, spec: {accessModes: [ReadWriteOnce], volumeName: disk, storageClassName: "", resources: {requests: {storage: 1Gi}}}}
---
apiVersion: v1
kind: Pod
metadata: {name: web, namespace: shop}
spec:
  terminationGracePeriodSeconds: 0
  securityContext: {runAsUser: 0, supplementalGroups: [0, 5]}
  containers:
  - name: web
    image: web
    args: ["", "-v"]
    env: [{name: A, valueFrom: {secretKeyRef: {name: db, key: password, optional: false}}}, {name: B, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}]
    resources: {limits: {cpu: 0.5, memory: 129e6}}
    livenessProbe: {httpGet: {port: http}}
    readinessProbe: {tcpSocket: {port: 80}}
  volumes: [{name: a, emptyDir: {}}, {name: b, configMap: {name: settings}}, {name: c, projected: {sources: []}}]
---
{apiVersion: v1, kind: PodTemplate, metadata: {name: web, namespace: shop}, template: {spec: {containers: [{name: web, image: web}]}}}
---
{apiVersion: v1, kind: ReplicationController, metadata: {name: web, namespace: shop}, spec: {replicas: 0, template: {metadata: {labels: {app: rc}}, spec: {containers: [{name: web, image: web}]}}}}
---
{apiVersion: v1, kind: ResourceQuota, metadata: {name: quota, namespace: default}, spec: {hard: {pods: "10"}}}
---
{apiVersion: v1, kind: Service, metadata: {name: web, namespace: shop}, spec: {type: LoadBalancer, externalTrafficPolicy: Local, selector: {app: web}, ports: [{port: 80, targetPort: http}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: headless, namespace: shop}, spec: {clusterIP: None}}
---
{apiVersion: v1, kind: Service, metadata: {name: alias, namespace: shop}, spec: {type: ExternalName, externalName: db.example.com}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {name: hook}, webhooks: [{name: a.example.com, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {service: {namespace: shop, name: none}}}]}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: hook}, webhooks: [{name: a.example.com, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {service: {namespace: shop, name: none}}}]}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: policy}, spec: {matchConstraints: {resourceRules: [{apiGroups: [none], apiVersions: [v1], operations: [CREATE], resources: [none]}]}, validations: [{expression: "true"}]}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: policy}, spec: {policyName: policy, validationActions: [Warn]}}
---
{apiVersion: admissionregistration.k8s.io/v1beta1, kind: MutatingAdmissionPolicy, metadata: {name: policy}, spec: {reinvocationPolicy: Never, matchConstraints: {resourceRules: [{apiGroups: [none], apiVersions: [v1], operations: [CREATE], resources: [none]}]}, mutations: [{patchType: ApplyConfiguration, applyConfiguration: {expression: "Object{}"}}]}}
---
{apiVersion: admissionregistration.k8s.io/v1beta1, kind: MutatingAdmissionPolicyBinding, metadata: {name: policy}, spec: {policyName: policy}}
---
# This comes before its CustomResourceDefinition, for which the API server would make one itself.
{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.example.com}, spec: {group: example.com, version: v1, groupPriorityMinimum: 1000, versionPriority: 100}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: widgets, kind: Widget, shortNames: [wd]}
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    additionalPrinterColumns: [{name: Colour, type: string, jsonPath: .spec.colour}]
    selectableFields: [{jsonPath: .spec.colour}]
    schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, x-kubernetes-preserve-unknown-fields: true, properties: {colour: {type: string, default: red}}}}}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gadgets.example.k8s.io, annotations: {api-approved.kubernetes.io: unapproved}}
spec:
  group: example.k8s.io
  scope: Cluster
  names: {plural: gadgets, kind: Gadget}
  conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {service: {namespace: shop, name: none}}}}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}, additionalPrinterColumns: [{name: A, type: string, jsonPath: .a}]}
  - {name: v1beta1, served: false, storage: false, schema: {openAPIV3Schema: {type: object}}}
---
{apiVersion: apps/v1, kind: ControllerRevision, metadata: {name: web-1, namespace: shop}, revision: 0, data: {spec: {big: 9007199254740993}}}
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: web, namespace: shop}, spec: {selector: {matchLabels: {app: ds}}, template: {metadata: {labels: {app: ds}}, spec: {containers: [{name: web, image: web}]}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, namespace: shop}, spec: {selector: {matchLabels: {app: web}}, template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: web}]}}}}
---
{apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: web, namespace: shop}, spec: {selector: {matchLabels: {app: rs}}, template: {metadata: {labels: {app: rs}}, spec: {containers: [{name: web, image: web}]}}}}
---
{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: web, namespace: shop}, spec: {replicas: 3, persistentVolumeClaimRetentionPolicy: {whenScaled: Delete}, selector: {matchLabels: {app: sts}}, template: {metadata: {labels: {app: sts}}, spec: {containers: [{name: web, image: web}]}}, volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]}}
---
{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: web, namespace: shop}, spec: {maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}, behavior: {scaleUp: {stabilizationWindowSeconds: 0}}}}
---
{apiVersion: batch/v1, kind: CronJob, metadata: {name: report, namespace: shop}, spec: {schedule: "* * * * *", jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: web, image: web}]}}}}}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: report, namespace: shop}, spec: {template: {spec: {restartPolicy: Never, containers: [{name: web, image: web}]}}}}
---
{apiVersion: certificates.k8s.io/v1, kind: CertificateSigningRequest, metadata: {name: request}, spec: {signerName: example.com/signer, usages: [client auth], request: $REQUEST}}
---
{apiVersion: certificates.k8s.io/v1beta1, kind: ClusterTrustBundle, metadata: {name: roots}, spec: {trustBundle: $CA}}
---
{apiVersion: certificates.k8s.io/v1alpha1, kind: PodCertificateRequest, metadata: {name: web, namespace: shop}, spec: {signerName: example.com/signer, podName: web, podUID: pod-1, serviceAccountName: default, serviceAccountUID: account-1, nodeName: node1, nodeUID: node-1, pkixPublicKey: $PUBLIC, proofOfPossession: $PROOF}}
---
{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: lock, namespace: shop}, spec: {holderIdentity: a, renewTime: "2026-01-02T03:04:05.000600Z"}}
---
{apiVersion: coordination.k8s.io/v1beta1, kind: LeaseCandidate, metadata: {name: a, namespace: shop}, spec: {leaseName: other, binaryVersion: 1.0.0, strategy: example.com/own}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: outside, namespace: shop}, addressType: IPv4}
---
{apiVersion: events.k8s.io/v1, kind: Event, metadata: {name: new, namespace: shop}, eventTime: "2026-01-02T03:04:05.000006Z", regarding: {kind: Pod, name: web, namespace: shop}, type: Normal, reason: Pulled, action: Pull, reportingController: example.com/a, reportingInstance: a}
---
{apiVersion: internal.apiserver.k8s.io/v1alpha1, kind: StorageVersion, metadata: {name: example.widgets}, spec: {}}
---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: web, namespace: shop}, spec: {rules: [{http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]}}]}}
---
{apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: public}, spec: {controller: example.com/a}}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: open, namespace: shop}, spec: {podSelector: {}, ingress: [{}, {from: [{namespaceSelector: {}}]}]}}
---
{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: sandbox}, handler: sandbox}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web, namespace: shop}, spec: {maxUnavailable: 0, selector: {}}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: "shop:none"}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: "shop:none"}, roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "shop:none"}, subjects: [{kind: Group, name: a}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: reader, namespace: shop}, rules: [{apiGroups: [""], resources: ["*"], verbs: [get]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: reader, namespace: shop}, roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: reader}}
---
{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: gpu}, spec: {config: [{opaque: {driver: gpu.example.com, parameters: {shares: 2}}}]}}
---
{apiVersion: resource.k8s.io/v1alpha3, kind: DeviceTaintRule, metadata: {name: gpu}, spec: {taint: {key: a, effect: NoSchedule}}}
---
{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: gpu, namespace: shop}, spec: {devices: {requests: [{name: a, exactly: {deviceClassName: gpu}}]}}}
---
{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: gpu, namespace: shop}, spec: {spec: {devices: {requests: [{name: a, exactly: {deviceClassName: gpu}}]}}}}
---
{apiVersion: resource.k8s.io/v1, kind: ResourceSlice, metadata: {name: gpus}, spec: {driver: gpu.example.com, nodeName: node1, pool: {name: a, generation: 0, resourceSliceCount: 1}, devices: [{name: a, attributes: {cores: {int: -1}, fast: {bool: false}}, capacity: {memory: {value: 1Gi}}}]}}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: low}, value: -10}
---
{apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: disks.example.com}, spec: {}}
---
{apiVersion: storage.k8s.io/v1, kind: CSINode, metadata: {name: node1}, spec: {drivers: [{name: disks.example.com, nodeID: a}]}}
---
{apiVersion: storage.k8s.io/v1, kind: CSIStorageCapacity, metadata: {name: room, namespace: shop}, storageClassName: fast, capacity: 1Ti}
---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: fast}, provisioner: disks.example.com}
---
{apiVersion: storage.k8s.io/v1, kind: VolumeAttachment, metadata: {name: disk}, spec: {attacher: disks.example.com, nodeName: node1, source: {persistentVolumeName: disk}}}
---
{apiVersion: storage.k8s.io/v1, kind: VolumeAttributesClass, metadata: {name: fast}, driverName: disks.example.com, parameters: {iops: "500"}}
---
{apiVersion: storagemigration.k8s.io/v1alpha1, kind: StorageVersionMigration, metadata: {name: widgets}, spec: {resource: {group: example.com, version: v1, resource: widgets}}}

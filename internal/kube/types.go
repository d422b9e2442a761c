package kube

import "strings"

// Resource is a collection of objects. The core group is "".
type Resource struct {
	Group  string `json:"group,omitempty"`
	Plural string `json:"plural"`
}

// String is the resource's full name, such as secrets or deployments.apps.
func (r Resource) String() string { return qualified(r.Plural, r.Group) }

func qualified(word, group string) string {
	if group == "" {
		return word
	}
	return word + "." + group
}

// Type is a resource, and the other names by which kubectl knows it.
type Type struct {
	Resource Resource
	// Kind and Singular are empty for a resource that only its keys have shown.
	Kind, Singular string
	Short          []string
	Namespaced     bool
	// Custom resources are defined by a CRD.
	Custom bool
}

// builtins has a line for each resource that kube-apiserver stores: its group, its kind, its
// plural, whether it is in a namespace or the cluster's, and its short names.
const builtins = `core ConfigMap configmaps namespace cm
core Endpoints endpoints namespace ep
core Event events namespace ev
core LimitRange limitranges namespace limits
core Namespace namespaces cluster ns
core Node nodes cluster no
core PersistentVolume persistentvolumes cluster pv
core PersistentVolumeClaim persistentvolumeclaims namespace pvc
core Pod pods namespace po
core PodTemplate podtemplates namespace
core ReplicationController replicationcontrollers namespace rc
core ResourceQuota resourcequotas namespace quota
core Secret secrets namespace
core Service services namespace svc
core ServiceAccount serviceaccounts namespace sa
admissionregistration.k8s.io MutatingAdmissionPolicy mutatingadmissionpolicies cluster
admissionregistration.k8s.io MutatingAdmissionPolicyBinding mutatingadmissionpolicybindings cluster
admissionregistration.k8s.io MutatingWebhookConfiguration mutatingwebhookconfigurations cluster
admissionregistration.k8s.io ValidatingAdmissionPolicy validatingadmissionpolicies cluster
admissionregistration.k8s.io ValidatingAdmissionPolicyBinding validatingadmissionpolicybindings cluster
admissionregistration.k8s.io ValidatingWebhookConfiguration validatingwebhookconfigurations cluster
apiextensions.k8s.io CustomResourceDefinition customresourcedefinitions cluster crd crds
apiregistration.k8s.io APIService apiservices cluster
apps ControllerRevision controllerrevisions namespace
apps DaemonSet daemonsets namespace ds
apps Deployment deployments namespace deploy
apps ReplicaSet replicasets namespace rs
apps StatefulSet statefulsets namespace sts
autoscaling HorizontalPodAutoscaler horizontalpodautoscalers namespace hpa
batch CronJob cronjobs namespace cj
batch Job jobs namespace
certificates.k8s.io CertificateSigningRequest certificatesigningrequests cluster csr
certificates.k8s.io ClusterTrustBundle clustertrustbundles cluster
certificates.k8s.io PodCertificateRequest podcertificaterequests namespace
coordination.k8s.io Lease leases namespace
coordination.k8s.io LeaseCandidate leasecandidates namespace
discovery.k8s.io EndpointSlice endpointslices namespace
flowcontrol.apiserver.k8s.io FlowSchema flowschemas cluster
flowcontrol.apiserver.k8s.io PriorityLevelConfiguration prioritylevelconfigurations cluster
internal.apiserver.k8s.io StorageVersion storageversions cluster
lifecycle.k8s.io Eviction evictions namespace
lifecycle.k8s.io EvictionRequest evictionrequests namespace
networking.k8s.io IPAddress ipaddresses cluster ip
networking.k8s.io Ingress ingresses namespace ing
networking.k8s.io IngressClass ingressclasses cluster
networking.k8s.io NetworkPolicy networkpolicies namespace netpol
networking.k8s.io ServiceCIDR servicecidrs cluster
node.k8s.io RuntimeClass runtimeclasses cluster
policy PodDisruptionBudget poddisruptionbudgets namespace pdb
policy PodSecurityPolicy podsecuritypolicies cluster psp
rbac.authorization.k8s.io ClusterRole clusterroles cluster
rbac.authorization.k8s.io ClusterRoleBinding clusterrolebindings cluster
rbac.authorization.k8s.io Role roles namespace
rbac.authorization.k8s.io RoleBinding rolebindings namespace
resource.k8s.io DeviceClass deviceclasses cluster
resource.k8s.io DeviceTaintRule devicetaintrules cluster
resource.k8s.io ResourceClaim resourceclaims namespace
resource.k8s.io ResourceClaimTemplate resourceclaimtemplates namespace
resource.k8s.io ResourcePoolStatusRequest resourcepoolstatusrequests cluster
resource.k8s.io ResourceSlice resourceslices cluster
scheduling.k8s.io CompositePodGroup compositepodgroups namespace
scheduling.k8s.io PodGroup podgroups namespace
scheduling.k8s.io PriorityClass priorityclasses cluster pc
scheduling.k8s.io Workload workloads namespace
storage.k8s.io CSIDriver csidrivers cluster
storage.k8s.io CSINode csinodes cluster
storage.k8s.io CSIStorageCapacity csistoragecapacities namespace
storage.k8s.io StorageClass storageclasses cluster sc
storage.k8s.io VolumeAttachment volumeattachments cluster
storage.k8s.io VolumeAttributesClass volumeattributesclasses cluster vac
storagemigration.k8s.io StorageVersionMigration storageversionmigrations cluster`

func builtinTypes() (types []Type) {
	for line := range strings.Lines(builtins) {
		words := strings.Fields(line)
		types = append(types, Type{
			Resource: Resource{strings.TrimPrefix(words[0], "core"), words[2]},
			Kind:     words[1], Singular: strings.ToLower(words[1]), Namespaced: words[3] == "namespace", Short: words[4:],
		})
	}
	return types
}

// folder is where a built-in resource's keys lie, below the prefix.
func folder(r Resource) string {
	switch r.Plural {
	case "nodes":
		return "minions"
	case "replicationcontrollers":
		return "controllers"
	case "services":
		return "services/specs"
	case "endpoints":
		return "services/endpoints"
	case "ingresses":
		return "ingress"
	case "podsecuritypolicies":
		return "podsecuritypolicy"
	case "customresourcedefinitions", "apiservices":
		return r.Group + "/" + r.Plural
	}
	return r.Plural
}

// shared reports whether custom resources often have this built-in one's names. Most
// clusters do not serve it, so it must not stand in their way.
func shared(r Resource) bool {
	return r.Group == "lifecycle.k8s.io" || r.Group == "storagemigration.k8s.io" ||
		r.Group == "scheduling.k8s.io" && r.Plural != "priorityclasses"
}

func crds() Resource { return Resource{"apiextensions.k8s.io", "customresourcedefinitions"} }

// CRDOf names the CRD that would define a resource.
func CRDOf(r Resource) Name { return Name{Resource: crds(), Name: r.String()} }

// DefinedBy returns the resource that a CRD defines, and false for any other object.
func DefinedBy(crd Name) (Resource, bool) {
	plural, group, found := strings.Cut(crd.Name, ".")
	if crd.Resource != crds() || !found {
		return Resource{}, false
	}
	return Resource{group, plural}, true
}

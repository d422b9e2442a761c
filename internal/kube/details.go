package kube

import (
	"encoding/json"
	"errors"
	"slices"
)

// Details are the few fields beyond the metadata that decide whether an object can be put back.
type Details struct {
	// ClusterIPs and NodePorts are what a Service holds. A headless one holds no address.
	ClusterIPs []string
	NodePorts  []int
	// Selector says that a Service has one, so that a controller makes its Endpoints.
	Selector bool
	// Claim and ReclaimPolicy are a PersistentVolume's.
	Claim         *ClaimRef
	ReclaimPolicy string
	// Phase is that of a volume, a claim, a Pod or a Namespace.
	Phase string
	// VolumeName is a claim's.
	VolumeName string
	SecretType string
	// Finished says that a Job or Pod has run to its end.
	Finished bool
	// Replicas is a StatefulSet's, and ScaleDeletesClaims says that fewer would delete claims.
	Replicas           int
	ScaleDeletesClaims bool
	// Paused is a Deployment's.
	Paused bool
}

// ClaimRef names the claim to which a volume is bound or promised.
type ClaimRef struct{ Namespace, Name, UID string }

// ReadDetails reads them from a value that is not encrypted. Other kinds have none.
func ReadDetails(plain []byte) (Details, error) {
	meta, err := ReadMeta(plain)
	if err != nil {
		return Details{}, err
	}
	switch qualified(meta.Kind, groupOf(meta.APIVersion)) {
	case "Service", "PersistentVolume", "PersistentVolumeClaim", "Pod", "Namespace", "Secret", "Job.batch", "StatefulSet.apps", "Deployment.apps":
	default:
		return Details{}, nil
	}
	o, err := decode(plain)
	if err != nil {
		return Details{}, err
	}
	var stored struct {
		Type string
		Spec struct {
			ClusterIP                                 string
			ClusterIPs                                []string
			Ports                                     []struct{ NodePort int }
			HealthCheckNodePort                       int
			ClaimRef                                  *ClaimRef
			PersistentVolumeReclaimPolicy, VolumeName string
			Selector                                  map[string]json.RawMessage
			Replicas                                  int
			Paused                                    bool
			PersistentVolumeClaimRetentionPolicy      struct{ WhenScaled string }
		}
		Status struct {
			Phase      string
			Conditions []struct{ Type, Status string }
		}
	}
	if document, err := json.Marshal(o.tree); err != nil || json.Unmarshal(document, &stored) != nil {
		return Details{}, errors.New("its spec or status is damaged")
	}
	spec, status := stored.Spec, stored.Status
	d := Details{Claim: spec.ClaimRef, ReclaimPolicy: spec.PersistentVolumeReclaimPolicy, Phase: status.Phase, VolumeName: spec.VolumeName, SecretType: stored.Type}
	d.Selector = meta.Kind == "Service" && len(spec.Selector) > 0
	d.Paused = spec.Paused
	if meta.Kind == "StatefulSet" {
		d.Replicas, d.ScaleDeletesClaims = spec.Replicas, spec.PersistentVolumeClaimRetentionPolicy.WhenScaled == "Delete"
	}
	for _, address := range append(spec.ClusterIPs, spec.ClusterIP) {
		if address != "" && address != "None" && !slices.Contains(d.ClusterIPs, address) {
			d.ClusterIPs = append(d.ClusterIPs, address)
		}
	}
	for _, port := range append(spec.Ports, struct{ NodePort int }{spec.HealthCheckNodePort}) {
		if port.NodePort != 0 && !slices.Contains(d.NodePorts, port.NodePort) {
			d.NodePorts = append(d.NodePorts, port.NodePort)
		}
	}
	d.Finished = meta.Kind == "Pod" && (status.Phase == "Succeeded" || status.Phase == "Failed")
	for _, c := range status.Conditions {
		d.Finished = d.Finished || meta.Kind == "Job" && c.Status == "True" && (c.Type == "Complete" || c.Type == "Failed")
	}
	return d, nil
}

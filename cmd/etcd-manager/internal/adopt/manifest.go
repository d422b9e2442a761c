package adopt

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"etcd-manager/internal/model"
)

// pod is the part of a manifest that decides how etcd runs.
type pod struct {
	Kind string
	Spec struct {
		HostNetwork    bool     `yaml:"hostNetwork"`
		Security       security `yaml:"securityContext"`
		Containers     []container
		InitContainers []container `yaml:"initContainers"`
		Volumes        []struct {
			Name     string
			HostPath struct{ Path string } `yaml:"hostPath"`
		}
	}
}

type container struct {
	Image         string
	Command, Args []string
	Env           []struct {
		Name, Value string
		ValueFrom   yaml.Node `yaml:"valueFrom"`
	}
	EnvFrom  []yaml.Node `yaml:"envFrom"`
	Security security    `yaml:"securityContext"`
	Mounts   []struct {
		Name    string
		Path    string `yaml:"mountPath"`
		SubPath string `yaml:"subPath"`
	} `yaml:"volumeMounts"`
}

type security struct {
	User int64 `yaml:"runAsUser"`
}

func readPod(content []byte) (p pod, err error) {
	if err := yaml.Unmarshal(content, &p); err != nil {
		return p, fmt.Errorf("it is not a pod's manifest (%.300s): give kubeadm's etcd.yaml", err.Error())
	}
	s := p.Spec
	switch {
	case p.Kind != "Pod" || len(s.Containers) == 0:
		return p, errors.New("it is not a pod's manifest: give kubeadm's etcd.yaml")
	case len(s.Containers) > 1 || len(s.InitContainers) > 0:
		return p, errors.New("it has further containers, which would stop with etcd's: move them to a pod of their own")
	case len(s.Containers[0].Command) == 0 || path.Base(s.Containers[0].Command[0]) != "etcd":
		return p, errors.New("its command is not etcd: give kubeadm's etcd.yaml")
	case !s.HostNetwork:
		return p, errors.New("it lacks hostNetwork, so its addresses are not this node's: give kubeadm's etcd.yaml")
	case s.Security.User != 0 || s.Containers[0].Security.User != 0:
		return p, errors.New("it sets runAsUser, and that user could not read what the daemon writes as root: run the pod as root first")
	case len(s.Containers[0].EnvFrom) > 0:
		return p, errors.New("it sets envFrom, whose variables are not in the file: write them under env")
	}
	return p, nil
}

// version reads the release from an image such as registry.k8s.io/etcd:3.6.5-0.
func (p pod) version() (model.Version, error) {
	image := p.Spec.Containers[0].Image
	named, _, _ := strings.Cut(image, "@")
	_, tag, _ := strings.Cut(path.Base(named), ":")
	release, _, _ := strings.Cut(tag, "-")
	v, err := model.ParseVersion(release)
	if err != nil || v.IsZero() {
		return v, fmt.Errorf("the image %.200q does not say which etcd it is: give it a tag like 3.6.5-0", image)
	}
	if err := v.Supported(); err != nil {
		return v, fmt.Errorf("%w, and move there with kubeadm first", err)
	}
	return v, nil
}

// onHost is the node's path for one of the container's.
func (p pod) onHost(inside string) (string, error) {
	found, depth := "", 0
	for _, m := range p.Spec.Containers[0].Mounts {
		point := strings.TrimSuffix(path.Clean(m.Path), "/") + "/"
		rest, below := strings.CutPrefix(path.Clean(inside)+"/", point)
		if !below || len(point) <= depth {
			continue
		}
		found, depth = "", len(point)
		for _, v := range p.Spec.Volumes {
			if v.Name == m.Name && path.IsAbs(v.HostPath.Path) {
				found = path.Join(v.HostPath.Path, m.SubPath, rest)
			}
		}
	}
	if found == "" {
		return "", fmt.Errorf("%.200q lies on no hostPath volume, so the daemon cannot reach it: mount it from the node", inside)
	}
	return found, nil
}

// setting is one of etcd's flags, or a variable that stands for one.
type setting struct {
	// origin is how the manifest spells it, and variable how etcd's environment does.
	origin, variable, value string
}

// flag is the name without dashes, and for a variable that is not etcd's, that name.
func (s setting) flag() string {
	if key, ours := strings.CutPrefix(s.variable, "ETCD_"); ours {
		return strings.ToLower(strings.ReplaceAll(key, "_", "-"))
	}
	return s.variable
}

// settings lists the variables and flags. The last of a name wins, as in etcd.
func (p pod) settings() (all []setting, err error) {
	c := p.Spec.Containers[0]
	add := func(s setting) {
		if strings.Contains(s.value, "$(") {
			err = errors.Join(err, fmt.Errorf("%.80s refers to a variable: write its value", s.origin))
		}
		all = append(slices.DeleteFunc(all, func(old setting) bool { return old.variable == s.variable }), s)
	}
	for _, e := range c.Env {
		if !e.ValueFrom.IsZero() {
			err = errors.Join(err, fmt.Errorf("%.80s has a valueFrom: write its value", e.Name))
		}
		add(setting{e.Name, e.Name, e.Value})
	}
	for args := slices.Concat(c.Command[1:], c.Args); len(args) > 0; args = args[1:] {
		name, value, assigns := strings.Cut(args[0], "=")
		switch {
		case !strings.HasPrefix(name, "-"):
			return nil, fmt.Errorf("the argument %.40q is no flag: write each as --name=value", name)
		case !assigns && len(args) > 1 && !strings.HasPrefix(args[1], "-"):
			value, args = args[1], args[1:]
		case !assigns:
			value = "true"
		}
		name = strings.TrimLeft(name, "-")
		add(setting{"--" + name, "ETCD_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_")), value})
	}
	return all, err
}

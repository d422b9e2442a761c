# A static pod that runs every cluster of /etc/etcd-manager/config.yaml.
apiVersion: v1
kind: Pod
metadata:
  name: etcd-manager
  namespace: kube-system
  labels:
    app.kubernetes.io/name: etcd-manager
spec:
  hostNetwork: true
  hostPID: true
  priorityClassName: system-node-critical
  terminationGracePeriodSeconds: 60
  containers:
    - name: etcd-manager
      # Put the name under which you pushed the image.
      image: etcd-manager:latest
      imagePullPolicy: IfNotPresent
      command:
        - /etcd-manager
        - --containerized
        - --etcd-dir=/rootfs/opt
        - --etcd-manager-metrics-port=9300
        - --config=/etc/etcd-manager/config.yaml
      ports:
        - {name: metrics, containerPort: 9300}
      # This fails only if a restart could help, and not for lost quorum.
      livenessProbe:
        httpGet: {host: 127.0.0.1, port: 9300, path: /healthz}
        timeoutSeconds: 10
        failureThreshold: 6
      readinessProbe:
        httpGet: {host: 127.0.0.1, port: 9300, path: /readyz}
        timeoutSeconds: 10
      resources:
        requests: {cpu: 200m, memory: 256Mi}
      securityContext:
        privileged: true
      volumeMounts:
        - {name: rootfs, mountPath: /rootfs, mountPropagation: HostToContainer}
        - {name: config, mountPath: /etc/etcd-manager, readOnly: true}
  volumes:
    - name: rootfs
      hostPath: {path: /, type: Directory}
    - name: config
      hostPath: {path: /etc/etcd-manager, type: Directory}

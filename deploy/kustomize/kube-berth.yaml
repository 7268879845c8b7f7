---
# Source: kube-berth/templates/scheduler.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kube-berth
  namespace: kube-system
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: kube-berth}
---
# Source: kube-berth/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kube-berth
  namespace: kube-system
---
# Source: kube-berth/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kube-berth
rules:
  - apiGroups: [""]
    resources: [nodes, namespaces, services, replicationcontrollers]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [replicasets, statefulsets]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceslices, devicetaintrules]
    verbs: [list, watch]
  # For gangs. Volcano's PodGroups have no status subresource, so the scheduler patches the object itself.
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io, scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [get, list, watch]
  - apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io]
    resources: [podgroups/status]
    verbs: [patch]
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [patch]
  # For queues.
  - apiGroups: [scheduling.volcano.sh]
    resources: [queues]
    verbs: [get, list, watch]
  - apiGroups: [scheduling.volcano.sh]
    resources: [queues/status]
    verbs: [patch]
  # Deleting is for preemption.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, delete]
  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [persistentvolumes, persistentvolumeclaims]
    verbs: [get, list, watch, update]
  # Creating and deleting are for extended resources that a DeviceClass backs.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get, list, watch, update, create, delete]
  # Kubernetes 1.36 and later also check resourceclaims/binding.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/status, resourceclaims/binding]
    verbs: [update]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  # To check who reads the metrics.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
# Source: kube-berth/templates/rbac.yaml
# Bind this to whatever scrapes the metrics.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kube-berth-scraper
rules:
  - nonResourceURLs: [/metrics, /metrics/*]
    verbs: [get]
---
# Source: kube-berth/templates/rbac.yaml
# Bind this to people who run explain, shadow or any other command that only reads.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kube-berth-reader
rules:
  - apiGroups: [""]
    resources:
      [nodes, pods, namespaces, services, replicationcontrollers, persistentvolumes, persistentvolumeclaims, limitranges,
        resourcequotas]
    verbs: [list, watch]
  - apiGroups: [apps, batch, policy]
    resources: [deployments, replicasets, statefulsets, daemonsets, jobs, cronjobs, poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [argoproj.io, jobset.x-k8s.io, leaderworkerset.x-k8s.io, kubeflow.org, ray.io]
    resources:
      [rollouts, jobsets, leaderworkersets, pytorchjobs, tfjobs, xgboostjobs, paddlejobs, jaxjobs, mpijobs, rayclusters,
        rayjobs, rayservices]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io, node.k8s.io]
    resources: [priorityclasses, runtimeclasses]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io, scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [list, watch]
  - apiGroups: [scheduling.volcano.sh]
    resources: [queues]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceslices, devicetaintrules, resourceclaims, resourceclaimtemplates]
    verbs: [list, watch]

---
# Source: kube-berth/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kube-berth
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kube-berth}
subjects:
  - {kind: ServiceAccount, name: kube-berth, namespace: kube-system}
---
# Source: kube-berth/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kube-berth
  namespace: kube-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [kube-berth]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [extension-apiserver-authentication]
    verbs: [get]
---
# Source: kube-berth/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kube-berth
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kube-berth}
subjects:
  - {kind: ServiceAccount, name: kube-berth, namespace: kube-system}
---
# Source: kube-berth/templates/scheduler.yaml
apiVersion: v1
kind: Service
metadata:
  name: kube-berth
  namespace: kube-system
  labels: {app.kubernetes.io/name: kube-berth}
spec:
  clusterIP: None
  # A replica that is not ready is the one whose metrics matter most.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: kube-berth}
  ports:
    - {name: https, port: 10259, targetPort: https}

---
# Source: kube-berth/templates/scheduler.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kube-berth
  namespace: kube-system
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: kube-berth}
  template:
    metadata:
      labels: {app.kubernetes.io/name: kube-berth}
    spec:
      serviceAccountName: kube-berth
      priorityClassName: system-cluster-critical
      tolerations:
        - effect: NoSchedule
          key: node-role.kubernetes.io/control-plane
          operator: Exists
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: kube-berth}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: kube-berth
          image: kube-berth:0.1.0
          args:
            - --scheduler-name=kube-berth
            - --leader-elect=true
            - --leader-elect-resource-name=kube-berth
          ports:
            - {name: https, containerPort: 10259}
          livenessProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 50m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}

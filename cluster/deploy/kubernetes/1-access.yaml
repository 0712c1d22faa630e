# All that a person needs to run, submit, watch and cancel sweeps. The pods themselves get no token.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: skysweep-user
  namespace: skysweep
rules:
  - apiGroups: [kubernetes.dask.org]
    resources: [daskjobs]
    verbs: [create, delete]
  - apiGroups: [kubernetes.dask.org]
    resources: [daskclusters]
    verbs: [patch, delete]
  # Each sweep's throwaway TLS keys.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, delete]
  - apiGroups: [""]
    resources: [pods, pods/log]
    verbs: [get, list]
  # For the dashboard, and for a client outside the cluster.
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: skysweep-users
  namespace: skysweep
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: skysweep-user
subjects:
  # Put your own group, user or service account here.
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: skysweep-users

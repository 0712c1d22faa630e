# A sweep's pods take connections only from this namespace. Port-forwarding does not pass through the policy.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: skysweep
  namespace: skysweep
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: skysweep
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}

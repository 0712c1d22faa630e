# A site's settings. Name this file with --cluster or in a plan, or copy it into ~/.config/dask/.
kubernetes:
  namespace: skysweep
  image: registry.example.org/skysweep:0.1.0   # built from cluster/deploy/Dockerfile
  resources:                                   # of each worker
    requests: {cpu: "1", memory: 3Gi}
    limits: {memory: 3Gi}

skysweep:
  cluster: kubernetes
  kubernetes:
    workers: 64               # the most that start when no number is asked for
    pod:                      # merged into the spec of every pod
      containers:
        - envFrom:
            # kubectl create secret generic s3 --from-literal AWS_ACCESS_KEY_ID=... \
            #   --from-literal AWS_SECRET_ACCESS_KEY=... --from-literal AWS_ENDPOINT_URL=...
            - secretRef: {name: s3}

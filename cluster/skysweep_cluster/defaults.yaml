skysweep:
  cluster: null
  storage: {}
  slurm:
    workers: 64
    use-allocation: true
    driver-memory: 8GB
    driver-walltime: null
    driver-queue: null
  kubernetes:
    workers: 16
    pod: {}
    scheduler-host: null
    scheduler-port: 8786
    driver-memory: 8Gi
    start-timeout: 10 minutes
    abandon-timeout: 1 minute

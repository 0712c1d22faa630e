# A site's settings. Name this file with --cluster or in a plan, or copy it into ~/.config/dask/.
skysweep:
  cluster: slurm
  slurm:
    workers: 256              # the most that start when no number is asked for
    driver-walltime: "24:00:00"  # of the job that `submit` leaves; it requeues itself as this runs out
    driver-memory: 8GB

jobqueue:
  slurm:
    queue: compute
    account: astro
    walltime: "02:00:00"      # of a worker job, which is replaced when it ends
    cores: 16                 # a job's, each with one worker
    memory: 48GB              # a job's
    interface: null           # such as ib0, if every node has it
    job-script-prologue: []   # shell lines, such as "module load python"

# One GPU a job. Add hydra.launcher.partition=... and hydra.launcher.account=... as the cluster requires.
defaults:
  - submitit_slurm

gpus_per_node: 1
cpus_per_task: 8  # they read scans while the GPU works
mem_gb: 16
timeout_min: 240
max_num_timeout: 3  # a job that runs out of time is queued again, and resumes

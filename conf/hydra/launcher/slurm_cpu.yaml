# As `slurm`, on nodes without a GPU.
defaults:
  - slurm

gpus_per_node: null

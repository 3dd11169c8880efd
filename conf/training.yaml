# The settings of `facetorch train`. `facetorch train --show` prints them all.
defaults:
  - _self_
  - train: finder

_target_: facetorch.cli.train.TrainConfig

hydra:
  job:
    name: facetorch

# The settings of `facetorch train`. `facetorch train --show` prints them all.
defaults:
  - _self_
  - dataset: auto
  - train: descriptor  # with DATA, fine_tuning

_target_: facetorch.cli.train.TrainConfig

hydra:
  job:
    name: facetorch

# A node's `_target_` names a class of settings. Its other fields, with their defaults, come from that class:
# `facetorch evaluate --show` prints them all.
defaults:
  - _self_
  - dataset: auto
  - protocol: roles
  - normalize: hotelling  # before `method`, so that a method can choose another
  - method: mian

_target_: facetorch.cli.schema.Config

hydra:
  job:
    name: facetorch

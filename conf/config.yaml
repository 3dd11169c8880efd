# A node's `_target_` names a class of settings, or a ready-made instance of one. The fields that the node leaves out
# come from there: `facetorch evaluate --show` prints them all.
defaults:
  - _self_
  - dataset: auto
  - protocol: roles
  - normalize: null  # the method's own
  - method: mian

_target_: facetorch.cli.schema.Config

hydra:
  job:
    name: facetorch

defaults:
  - dlib
  - _self_

_target_: facetorch.methods.learned.LEARNED

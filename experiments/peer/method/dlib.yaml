_target_: facetorch.methods.method.Method
dlib:
  _target_: experiments.peer.channel.Dlib
  dataset: ${dataset}

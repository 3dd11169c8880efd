# The face finder, learnt from simulated scenes. `train.heads` names a clone of ICT-FaceKit.
_target_: facetorch.training.finder.FinderTask

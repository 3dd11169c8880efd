# The learned method's networks, from simulated people. `train.heads` names a clone of ICT-FaceKit.
_target_: facetorch.training.descriptor.DescriptorTask

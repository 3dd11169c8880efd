# The shipped networks of the learned method, trained further on the people in DATA.
_target_: facetorch.training.fine_tuning.FineTuning
dataset: ${dataset}

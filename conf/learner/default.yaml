# The LightningModule that trains the model. If you name a subclass, the YAML's other keys are its arguments.
_target_: permlab.training.Learner

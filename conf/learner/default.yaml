# The LightningModule. A subclass of your own gets its YAML's other keys as arguments.
_target_: permlab.training.Learner

# Cross-entropy in which each class counts equally.
_target_: permlab.training.BalancedCrossEntropy
class_counts: null  # null counts the classes in the training rows

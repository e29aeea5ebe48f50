"""Which reorderings a model cannot see, and the accuracy that this rules out. Works on anyone's model."""

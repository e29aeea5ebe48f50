"""`permlab inspect`: a look inside one trained run."""

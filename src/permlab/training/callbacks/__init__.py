"""Lightning callbacks: those that each Learner brings along, and those that a run adds."""

"""Checkpoints and proofs, in the forms of transparency logs, so that their tools can check ours."""

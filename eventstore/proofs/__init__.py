"""Checkpoints and Merkle proofs, and the tree that they are made from."""

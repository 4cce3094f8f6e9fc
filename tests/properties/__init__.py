"""Tests on generated cases. They are seeded, and `--examples N` sets how many each of them tries."""

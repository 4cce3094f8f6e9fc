"""The parts of setup.py. They are not installed."""

"""The parts of torchvision's R-CNNs that `accelerate` swaps.

On a GPU their time is the host's, so each stage makes few calls of torch, and waits for the device at most once.
"""

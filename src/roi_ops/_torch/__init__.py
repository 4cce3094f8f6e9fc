"""What makes the operators work under vmap, the compilers, TorchScript and torch.jit.trace."""

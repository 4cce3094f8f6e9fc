"""The operators that pool boxes from feature maps."""

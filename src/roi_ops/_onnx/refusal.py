"""The error for what does not export."""


def refusal(case: str, reason: str) -> NotImplementedError:
    return NotImplementedError(f"{case} cannot be exported to ONNX, because {reason}")

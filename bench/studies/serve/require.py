"""Ends scripts/check-gpu at its first failure."""


def require(holds: bool, fault: str) -> None:
    if not holds:
        raise SystemExit(f"FAILED: {fault}")

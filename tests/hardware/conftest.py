from tests.support.machines import install_torch, sysroot

__all__ = ["install_torch", "sysroot"]

from tests.support.installations import paste, plain_shell, wheels
from tests.support.machines import install_torch, sysroot

__all__ = ["install_torch", "paste", "plain_shell", "sysroot", "wheels"]

"""Keeping a launcher's ranks, and a rank's workers, from repeating a warning that their parent has given."""

import os
import zlib

_SAID = "HF_ROCM_PATCHES_SAID"


def is_news(message: str) -> bool:
    """True only the first time that this process, or one that it descends from, asks."""
    digest, said = str(zlib.crc32(ascii(message).encode())), os.environ.get(_SAID, "")
    if digest in said.split(","):
        return False
    os.environ[_SAID] = f"{said},{digest}".lstrip(",")
    return True

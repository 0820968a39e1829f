"""The GPU code in a native library: which architectures it is for, and which HIP can unpack it.

The format is LLVM's: https://clang.llvm.org/docs/ClangOffloadBundler.html
"""

import re
import zlib
from contextlib import suppress
from pathlib import Path

_PLAIN = b"__CLANG_OFFLOAD_BUNDLE__"
_COMPRESSED = re.compile(rb"CCOB([\x02\x03])\0([\0\x01])\0")  # The header's version, then the method.
_HEADER_SIZES = {b"\x02": 24, b"\x03": 32}
_ZLIB, _ZSTD = b"\0", b"\x01"
# HIP 6.2 is the first that unpacks anything. AMD built it without zstd: its compiler, which prefers that, writes zlib.
_OLDEST_HIP = {_ZLIB: (6, 2), _ZSTD: (6, 3)}
_INDEX_SIZE = 4096  # The index of targets comes first, and has room for 60 in the page before the code.


def oldest_hip_for(library: Path) -> tuple[int, int]:
    """An older HIP takes the library's compressed code for an ELF file, and crashes."""
    header = _COMPRESSED.search(_contents(library))
    return _OLDEST_HIP[header[2]] if header else (0, 0)


def architectures_in(library: Path) -> set[str] | None:
    """None where the file cannot tell us, or has generic code, which serves GPUs that it does not name."""
    targets = re.findall(rb"-amd-amdhsa--?([a-z][a-z0-9]*(?:-\d+)?(?:-generic)?)", _index_of(_contents(library)))
    names = {target.decode() for target in targets}
    return names if names and all(re.fullmatch(r"gfx[0-9a-f]+", name) for name in names) else None


def _contents(library: Path) -> bytes:
    with suppress(OSError):
        return library.read_bytes()
    return b""


def _index_of(library: bytes) -> bytes:
    """Of the first bundle. There is one for each source file, all with the same targets."""
    if (header := _COMPRESSED.search(library)) is None:
        return library.partition(_PLAIN)[2][: _INDEX_SIZE - len(_PLAIN)]
    packed = memoryview(library)[header.start() + _HEADER_SIZES[header[1]] :]
    if header[2] == _ZLIB:
        with suppress(zlib.error):
            return zlib.decompressobj().decompress(packed, _INDEX_SIZE)
        return b""
    with suppress(ImportError):  # After an install with --no-deps.
        import zstandard

        with suppress(zstandard.ZstdError):
            return zstandard.ZstdDecompressor().stream_reader(packed).read(_INDEX_SIZE)
    return b""

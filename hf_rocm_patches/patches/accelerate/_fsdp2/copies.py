"""The copies that bring rank 0's sources into a message: few, since each costs Python's time and the GIL."""

from collections.abc import Sequence

import torch

from hf_rocm_patches.patches._staging.copies import CHUNK_BYTES, Copy, is_plain
from hf_rocm_patches.patches.accelerate._fsdp2.parcels import Parcel


def copies_into_pack(rows: torch.Tensor, parcels: Sequence[Parcel], sources: Sequence[torch.Tensor]) -> list[Copy]:
    """A pack has a row for each part, and columns for each parcel. Neighbours that are alike share one copy."""
    copies, runs, start = [], list[tuple[int, int, list[torch.Tensor]]](), 0
    for parcel, source in zip(parcels, sources, strict=True):
        end = start + parcel.part_size
        most = CHUNK_BYTES // max(source.itemsize, rows.itemsize)  # Either dtype may be the one that is staged.
        if parcel.is_padded or parcel.route.dim or not is_plain(source) or source.numel() > most:
            copies += _copies_by_part(rows[:, start:end].view(len(rows), *parcel.part_shape), parcel, source)
        else:
            first, last, run = runs.pop() if runs else (start, start, [])
            fits = last == start and (end - first) * len(rows) <= most
            if run and not (fits and (run[0].dtype, run[0].device) == (source.dtype, source.device)):
                runs.append((first, last, run))
                first, run = start, []
            run.append(source.view(len(rows), parcel.part_size))
            runs.append((first, end, run))
        start = end
    return copies + [Copy(rows[:, first:last], run) for first, last, run in runs]


def padded_copy(place: torch.Tensor, piece: torch.Tensor, dim: int) -> Copy:
    """Zero what a short piece leaves of its place, and return the copy that fills the rest."""
    if piece.shape != place.shape:
        place, rest = place.tensor_split([piece.shape[dim]], dim)
        rest.zero_()
    return Copy(place, [piece])


def _copies_by_part(parts: torch.Tensor, parcel: Parcel, source: torch.Tensor) -> list[Copy]:
    """One copy for the whole parts, however many ranks there are, and one for a short part."""
    dim, length = parcel.route.dim, parcel.part_length
    whole = source.shape[dim] // length if parcel.is_padded else len(parts)
    head, tail = source.tensor_split([whole * length], dim)
    copies = [Copy(parts[:whole], [head.unflatten(dim, (whole, length)).movedim(dim, 0)])]
    if parcel.is_padded:
        parts[whole + 1 :].zero_()
        copies.append(padded_copy(parts[whole], tail, dim))
    return copies
